"""Optimism from confidence bounds: UCBVI (Azar, Osband and Munos 2017) and UCRL2 (Jaksch, Ortner and Auer 2010)."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from vsrl_jax.agents.base import BeliefAgent, Info
from vsrl_jax.agents.counting import adjusted_q, first_counts
from vsrl_jax.beliefs.conjugate import ConjugateBelief
from vsrl_jax.beliefs.tally import Sum
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import component
from vsrl_jax.core.discounting import require_undiscounted
from vsrl_jax.core.errors import InputError, check_number
from vsrl_jax.mdp.actions import allowed_by_stage, ranked_last
from vsrl_jax.mdp.columns import columns_of
from vsrl_jax.mdp.planning import greedy_policy
from vsrl_jax.mdp.protocols import MDPSpec, Spec
from vsrl_jax.xla import loops


@component
class OptimisticAgent(BeliefAgent[ConjugateBelief[Sum]]):
    """A base for agents that plan with confidence bounds.

    Attributes:
        scale: Multiplies every bonus or confidence radius; 1 is the paper's.
        delta: The confidence level's failure probability.
        low: The least mean reward; by default from the environment's range.
        high: The largest mean reward; likewise.
    """

    _: dataclasses.KW_ONLY
    scale: float = 1.0
    delta: float = 0.05
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("scale", self.scale, 0)
        check_number("delta", self.delta, 0, 1, positive=True)
        if (self.low is None) != (self.high is None):
            raise InputError("give both low and high, or neither")
        if self.low is not None and self.high is not None:
            check_number("high - low", self.high - self.low, positive=True)

    def initial_state(self, spec: Spec) -> ConjugateBelief[Sum]:
        require_undiscounted(spec, type(self).__name__.lower())
        if self.low is None and spec.reward_range is None:
            raise InputError(
                f"{type(self).__name__} needs bounded rewards, and this environment declares no range. "
                "Give the bounds of the mean rewards as low=...,high=..."
            )
        return first_counts(self.prior, spec)

    def bounds(self, spec: MDPSpec) -> tuple[Array | float, Array | float]:
        """The least and the largest reward of a step, counting the 0 of a terminal state."""
        ends = spec.reward_range if self.low is None or self.high is None else (self.low, self.high)
        assert ends is not None  # `init` refuses the rest
        low, high = ends
        return (jnp.minimum(low, 0), jnp.maximum(high, 0)) if spec.terminal_states else (low, high)


def steps_so_far(counts: ConjugateBelief) -> Array:
    """The number of the coming time step, from 1."""
    return counts.visits.sum().astype(float) + 1


@component
class UCBVI(OptimisticAgent):
    """Value iteration with the Hoeffding bonus 7 H L / sqrt(n), where L = ln(5 S A T / delta).

    Departures: rewards are learned rather than known; T is the time so far; Q is capped by the reward that
    remains rather than by H; and it is not capped by the last episode's Q, which at a tuned scale locks in errors.
    """

    def plan(
        self, key: Array, state: ConjugateBelief, clock: Clock | None = None
    ) -> tuple[Array, ConjugateBelief, Info]:
        spec = state.spec
        low, high = self.bounds(state.spec)
        visits = jnp.maximum(state.visits, 1).astype(float)
        confidence = jnp.log(5.0 * spec.states * spec.actions * steps_so_far(state) / self.delta)
        bonus = self.scale * 7 * spec.horizon * (high - low) * confidence / jnp.sqrt(visits)
        ceilings = high * jnp.arange(spec.horizon, 0, -1.0)
        q = adjusted_q(state, visits, jnp.where(state.visits > 0, bonus, jnp.inf), ceilings)
        return greedy_policy(key, q), state, {}


def optimistic_expectation(rows: Array, values: Array, mass: Array) -> Array:
    """The largest E[values] after moving up to `mass` of each row's probability, worst states first.

    `rows` is `[..., K]`, `values` broadcasts against it and `mass` is `[...]`.
    """
    order = jnp.argsort(values, -1)
    values = jnp.take_along_axis(values, order, -1)
    rows = jnp.take_along_axis(rows, order, -1)
    kept = jnp.clip(jnp.cumsum(rows, -1) - mass[..., None], 0, rows)
    # Written as a shortfall from the best value, so that rows with nothing left tie exactly.
    return values[..., -1] - (kept * (values[..., -1:] - values)).sum(-1)


@component
class UCRL2(OptimisticAgent):
    """Plans for the best model within confidence sets on rewards and on each transition row.

    Departures: backward induction replaces extended value iteration, and it replans in every episode
    rather than when a count doubles.
    """

    def plan(
        self, key: Array, state: ConjugateBelief, clock: Clock | None = None
    ) -> tuple[Array, ConjugateBelief, Info]:
        spec = state.spec
        low, high = self.bounds(state.spec)
        time = steps_so_far(state)
        seen = state.visits > 0
        visits = jnp.maximum(state.visits, 1).astype(float)
        reward_radius = jnp.sqrt(3.5 * jnp.log(2.0 * spec.states * spec.actions * time / self.delta) / visits)
        row_radius = jnp.sqrt(14 * spec.states * jnp.log(2.0 * spec.actions * time / self.delta) / visits)
        rewards = jnp.minimum(state.evidence.value / visits + self.scale * (high - low) * reward_radius, high)
        tables = (state.counts / visits[..., None], jnp.where(seen, rewards, high), self.scale * row_radius / 2)

        columns = columns_of(spec)

        def stage(values: Array, inputs: tuple[tuple[Array, Array, Array] | None, Array | None]) -> tuple[Array, Array]:
            staged, allowed = inputs
            rows, rewards, mass = staged or tables
            following = columns.values_at(values)
            if not columns.is_real.all():  # no chance may move to the padding
                following = jnp.where(columns.is_real, following, values.min())
            q = jnp.where(spec.terminal[:, None], 0, rewards + optimistic_expectation(rows, following[:, None], mass))
            q = ranked_last(q, allowed)
            return q.max(-1), q

        inputs = (tables if spec.stage_dependent else None, allowed_by_stage(spec, spec.horizon))
        _, q = loops.scan(stage, jnp.zeros(spec.states), inputs, spec.horizon, True)
        return greedy_policy(key, q), state, {}
