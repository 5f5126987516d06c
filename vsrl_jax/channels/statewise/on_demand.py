"""The statewise channel on a product too large for a table. It is solved only at the states that are met."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.channels.protocols import Info
from vsrl_jax.channels.statewise.kernel import ActionChannels, decoded
from vsrl_jax.channels.statewise.multiplier import Past, Solver
from vsrl_jax.channels.visits import ProductVisits
from vsrl_jax.core.components import component
from vsrl_jax.mdp.products.parts import ProductTrajectory
from vsrl_jax.mdp.products.planning import best_action
from vsrl_jax.sampling.bits import sample_uniform
from vsrl_jax.xla.fusion import unfused


def _norm(x: Array, axes: tuple[int, ...]) -> Array:
    """The root of the sum of squares, in units where no square overflows or vanishes."""
    unit = jnp.abs(x).max(axes, keepdims=True)
    return unit.squeeze(axes) * jnp.sqrt(((x / jnp.where(unit > 0, unit, 1)) ** 2).sum(axes))


def term_deviations(samples: Array) -> Array:
    """Of each term's action values, without what they share: `[H, C, S]` from `samples` `[H, C, S, A, N]`."""
    actions, count = samples.shape[-2:]
    centred = samples - samples.mean(-1, keepdims=True)
    return _norm(centred - centred.mean(-2, keepdims=True), (3, 4)) / (count * max(actions - 1, 1)) ** 0.5


@component
class OnDemand:
    """The channels of every stage and joint state, none of them solved yet.

    Attributes:
        solver: For any one of them.
        samples: `[H, C, S, A, N]`, the additive planner's terms. Their sum at a joint state is its Q.
        visits: Of each component.
        widest: `[H, C, S]`, the largest deviation that each term has had.
    """

    solver: Solver
    samples: Array
    visits: ProductVisits
    widest: Array

    def at(self, observation: Array, stage: Array) -> tuple[Array, ActionChannels]:
        """The samples `[A, N]` and their channel, at the components' states `[C]`."""
        terms = (stage, jnp.arange(len(observation)), observation)
        samples = unfused(self.samples[terms].sum(0))
        widest = _norm(self.widest[terms], (0,))  # as if the terms were independent
        return samples, self.solver.solve(samples, *self.visits.at(observation), Past(widest, plausible=True))[0]

    def sent(self, key: Array) -> "DecodedValues":
        """The compression of M*."""
        return DecodedValues(self, sample_uniform(key, self.samples.shape[:3]))

    def figures_along(self, trajectory: ProductTrajectory) -> Info:
        """Summed over the states of an episode."""
        stages = jnp.arange(len(trajectory.actions))
        _, channels = jax.vmap(self.at)(trajectory.component_states[:-1], stages)
        return {name: values.sum() for name, values in channels.figures().items()}


@component
class DecodedValues:
    """A compressed model, known by its action values. It is also the `Policy` that is greedy on them.

    Attributes:
        channels: What it came through.
        uniforms: `[H, C, S]`. The fractional part of their sum at a joint state is the draw of that state's message.
    """

    channels: OnDemand
    uniforms: Array

    def q(self, observation: Array, stage: Array) -> Array:
        """The action values `[A]` at the components' states `[C]`, up to a constant for each stage."""
        samples, channel = self.channels.at(observation, stage)
        uniform = self.uniforms[stage, jnp.arange(len(observation)), observation].sum() % 1
        return decoded(samples, channel.probs, uniform)

    def act(self, key: Array, observation: Array, stage: Array) -> Array:
        return best_action(key, self.q(observation, stage))

    def best_policy(self, key: Array) -> Self:
        return self
