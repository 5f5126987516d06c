"""An ensemble of value networks, compressed at each state, after Arumugam, Kumar, Gummadi and Van Roy (2024)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.agents.base import Info
from vsrl_jax.agents.neural.boot_dqn import BootDQN, DQNState, Ensemble
from vsrl_jax.agents.neural.views import Rule
from vsrl_jax.agents.traits import Traits
from vsrl_jax.core.components import component
from vsrl_jax.core.errors import check_number
from vsrl_jax.mdp.actions import dithered, ranked_last
from vsrl_jax.mdp.protocols import Steps
from vsrl_jax.rate_distortion.channel import Channel, Target
from vsrl_jax.rate_distortion.solver import MAX_ITERATIONS, check_solver, solve
from vsrl_jax.xla.fusion import unfused


@component
class RDDQN(BootDQN):
    """`boot_dqn`, compressed: at each state the members merge their choices of action where that costs little.

    Blahut-Arimoto finds a channel from members to actions under the cost (max Q - Q(a))^2, and the episode's member
    acts by its row. The records are of the steps played: the mean `rate` and `distortion`, and the worst `gap` and
    `status`.

    Attributes:
        multiplier: The nats that one unit of cost is worth, where a table's values are in units of its rewards' scale.
            A huge one gives `boot_dqn`, and 0 the same action for all.
        tolerance: The gap at which the solver stops, in nats.
        max_iterations: The most passes that it makes.
    """

    _: dataclasses.KW_ONLY
    multiplier: float = 100.0
    tolerance: float = 0.001
    max_iterations: int = MAX_ITERATIONS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("multiplier", self.multiplier, 0)
        check_solver(self.tolerance, self.max_iterations)

    def traits(self) -> Traits:
        return super().traits()._replace(shown=(("multiplier", False),))

    def channels(self, q: Array, allowed: Array | None = None) -> Channel:
        """One for each state, from action values `[states, members, actions]`."""
        q = unfused(ranked_last(q, None if allowed is None else allowed[:, None]))
        target = Target("multiplier", self.multiplier)
        costs = (q.max(-1, keepdims=True) - q) ** 2
        weights = jnp.ones(self.members)
        return jax.vmap(lambda costs: solve(costs, weights, target, self.tolerance, self.max_iterations))(costs)

    def rule(self, ensemble: Ensemble, member: Array) -> Rule:
        return CompressedRule(self, ensemble, member)

    def review(self, state: DQNState, trajectory: Steps) -> Info:
        """The channels at the states where it acted."""
        valid = trajectory.valid
        inputs = state.view.inputs(trajectory)[:-1]
        q = jnp.where(valid[:, None, None], state.ensemble.values(inputs), 0)  # equal values take the solver no pass
        channels = self.channels(q, state.view.allowed_at(inputs))
        played = jnp.maximum(valid.sum(), 1)
        means = {"rate": channels.rate.sum() / played, "distortion": state.unit**2 * channels.distortion.sum() / played}
        return means | {"gap": channels.gap.max(), "status": channels.status.max()}


@component
class CompressedRule:
    """Acts by one member's row of each state's channel."""

    agent: RDDQN
    ensemble: Ensemble
    member: Array

    def chances(self, inputs: Array, allowed: Array | None = None) -> Array:
        channels = self.agent.channels(self.ensemble.values(inputs), allowed)
        return dithered(channels.probs[:, self.member], self.agent.epsilon, allowed)
