"""Satisficing Thompson sampling (Russo and Van Roy 2022)."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from vsrl_jax.agents.bandits.base import arm_means, check_bandit, unit_in
from vsrl_jax.agents.base import BeliefAgent, Info
from vsrl_jax.beliefs.protocols import Belief, belief_info
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import component
from vsrl_jax.core.errors import check_number
from vsrl_jax.mdp.planning import greedy_policy
from vsrl_jax.mdp.protocols import Spec, Steps
from vsrl_jax.sampling.bits import split


class SatisficingState(NamedTuple):
    """A belief, and for each arm how many others were tried before it: A, the number of arms, if it never was."""

    belief: Belief
    order: Array


@component
class SatisficingTS(BeliefAgent[SatisficingState]):
    """Satisficing Thompson sampling, for bandits (Russo and Van Roy 2022).

    It plays the earliest-tried arm that is within `epsilon` of the best in a posterior sample, or else that best.

    Attributes:
        epsilon: The regret that it will settle for at each step; by default 0.05 of the rewards' scale. At 0 this
            is Thompson sampling.
    """

    _: dataclasses.KW_ONLY
    epsilon: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("epsilon", self.epsilon, 0)

    def initial_state(self, spec: Spec) -> SatisficingState:
        """The prior belief, with no arm tried. Anything but a bandit is refused."""
        check_bandit("satisficing_ts", spec)
        return SatisficingState(self.model_prior.init(spec), jnp.full(spec.actions, spec.actions, jnp.int32))

    def plan(
        self, key: Array, state: SatisficingState, clock: Clock | None = None
    ) -> tuple[Array, SatisficingState, Info]:
        model_key, tie_key = split(key)
        means = arm_means(state.belief.sample(model_key))
        epsilon = 0.05 * unit_in(state.belief) if self.epsilon is None else self.epsilon
        good_enough = (state.order < len(means)) & (means >= means.max() - epsilon)
        preference = jnp.where(good_enough.any(), jnp.where(good_enough, -state.order, -jnp.inf), means)
        return greedy_policy(tie_key, preference[None, None]), state, belief_info(state.belief)

    def update(self, key: Array, state: SatisficingState, trajectory: Steps) -> SatisficingState:
        """The posterior after a step, with a new arm put last in the order."""
        arms = len(state.order)
        tried = state.order < arms
        is_new = ~tried & (jnp.arange(arms) == trajectory.actions[0])
        order = jnp.where(is_new, tried.sum(dtype=jnp.int32), state.order)
        return SatisficingState(state.belief.update(key, trajectory), order)
