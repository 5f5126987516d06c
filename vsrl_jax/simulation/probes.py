"""The probes that show what an agent decided to model, where it went, and what it would recommend."""

import jax.numpy as jnp
from jax import Array

from vsrl_jax.agents.base import Decides
from vsrl_jax.beliefs.protocols import Belief
from vsrl_jax.channels.protocols import HoldsBelief
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import component
from vsrl_jax.mdp.planning import even_greedy_policy
from vsrl_jax.simulation.episodes import Episode
from vsrl_jax.simulation.scorers import ExactRegret


@component
class ModelledProbe:
    """Records what each episode modelled: the nats of each state as `state_rate`, or the cells as `cell_modelled`."""

    def __call__(self, episode: Episode) -> dict[str, Array]:
        if not offers(episode.agent, Decides):
            return {}
        decision = episode.decision()
        records = {"cell_modelled": decision.modelled, "state_rate": decision.state_rate}
        return {name: values for name, values in records.items() if values is not None}


@component
class VisitsProbe:
    """Records `visits`: how many of an episode's steps were taken from each state."""

    def __call__(self, episode: Episode) -> dict[str, Array]:
        steps = episode.trajectory
        counts = (
            jnp.zeros(episode.model.spec.states, jnp.int32).at[steps.states[:-1]].add(steps.valid.astype(jnp.int32))
        )
        return {"visits": counts.astype(float)}


@component
class SimpleRegretProbe:
    """Records `simple_regret`: the regret of the best policy for the posterior mean, after each episode."""

    def __call__(self, episode: Episode) -> dict[str, Array]:
        episode.require_resets("simple_regret")
        belief = episode.state.belief if offers(episode.state, HoldsBelief) else episode.state
        if not offers(belief, Belief):
            return {}
        policy = even_greedy_policy(belief.update(episode.key, episode.trajectory).mean().optimal_q())
        scorer = ExactRegret.of(episode.model)
        return {"simple_regret": scorer.best - scorer.centred.policy_value(policy)}
