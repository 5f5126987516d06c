"""Planning for a task that never ends: the best reward per step, and what each action loses against it.

With the optimal *gain* g and *bias* h, every state has g + h(s) = max_a r(s, a) + E[h(s')]. Relative value iteration
solves that by repeating the backup, and subtracting a constant so that h stays bounded.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.core.errors import InputError, check_count
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.xla import loops
from vsrl_jax.xla.fusion import unfused

MAX_ITERATIONS = 200_000
_ROUNDINGS = 16  # of the largest value, within which the equation must hold
_COARSEST = 1e-3  # of the rewards' span. Past that, rounding would hide a second gain
_FIRST_LOOK = 64  # iterations before the first search for a second gain. They double from there


class GainStatus(enum.IntEnum):
    """How `average_reward` ended."""

    CONVERGED = 0
    ITERATION_LIMIT = 1
    SEVERAL_GAINS = 2
    INVALID = 3

    @property
    def message(self) -> str:
        """The outcome in words."""
        return (
            "the gain and the bias solve the optimality equation, up to rounding",
            "the values did not converge, as some states take very many steps to reach from others",
            "the optimal gain differs between states, as some cannot reach what others earn",
            "a reward or a chance was NaN or infinite",
        )[self]


class AverageReward(NamedTuple):
    """What `average_reward` gives.

    Attributes:
        gain: The best mean reward per step in the long run. It is NaN if that differs between states.
        bias: `[S]`: how much more is earned in all by starting in each state than in state 0.
        status: A `GainStatus`, as an integer array.
    """

    gain: Array
    bias: Array
    status: Array


class _Iterate(NamedTuple):
    bias: Array
    q: Array  # the backups of `bias`, `[S, A]`
    iterations: Array

    @property
    def gains(self) -> Array:
        """What one more step adds in each state. The optimal gains lie between the least and the largest."""
        return self.q.max(-1) - self.bias


class _Equation(NamedTuple):
    """The optimality equation of a model, with rewards less `offset`, so that a large one costs no precision."""

    mdp: TabularMDP
    discount: float

    @property
    def offset(self) -> Array:
        return self.mdp.rewards.max()

    def at(self, bias: Array, iterations: Array | int = 0) -> _Iterate:
        q = (self.mdp.rewards - self.offset) + self.discount * self.mdp.rows.expected(bias)
        return _Iterate(bias, unfused(q), jnp.asarray(iterations, jnp.int32))

    def start(self) -> _Iterate:
        return self.at(jnp.zeros_like(self.mdp.rewards[:, 0]))

    def tolerance(self, now: _Iterate) -> Array:
        span = jnp.ptp(self.mdp.rewards)
        rounding = _ROUNDINGS * jnp.finfo(now.q.dtype).eps * jnp.abs(now.q.max(-1)).max()
        return jnp.clip(rounding, jnp.finfo(now.q.dtype).eps * span, _COARSEST * span)

    def is_solved(self, now: _Iterate) -> Array:
        return jnp.ptp(now.gains) <= self.tolerance(now)

    def is_open(self, now: _Iterate) -> Array:
        """Not the opposite of `is_solved`, since NaN is neither."""
        return jnp.ptp(now.gains) > self.tolerance(now)

    def _halfway(self, now: _Iterate) -> _Iterate:
        """Half a backup is the backup of a chain that stays put half of the time, which is never periodic."""
        bias = now.bias + now.gains / 2
        return self.at(bias - bias[0], now.iterations + 1)

    def iterated(self, start: _Iterate, until: Array | int) -> _Iterate:
        """Up to the tolerance, and then a quarter further, which takes the error down to about one rounding."""

        def goes_on(pair: tuple[_Iterate, Array]) -> Array:
            now, end = pair
            return (self.is_open(now) & (now.iterations < until)) | (self.is_solved(now) & (now.iterations < end))

        def step(pair: tuple[_Iterate, Array]) -> tuple[_Iterate, Array]:
            now, end = pair
            return self._halfway(now), jnp.where(self.is_open(now), now.iterations * 5 // 4 + 2, end)

        return loops.while_loop(goes_on, step, (start, start.iterations))[0]

    def _closed_part(self, states: Array, actions: Array) -> Array:
        """The most of some `states` `[S]` that these `actions` `[S, A]` can never leave."""

        def shrink(pair: tuple[Array, Array]) -> tuple[Array, Array]:
            kept, _ = pair
            can_leave = ((self.mdp.rows.expected(jnp.asarray(~kept, float)) > 0) & actions).any(-1)
            return kept & ~can_leave, (kept & can_leave).any()

        return loops.while_loop(lambda pair: pair[1], shrink, (states, jnp.asarray(True)))[0]

    def has_several_gains(self, now: _Iterate) -> Array:
        """Whether it is proved: no policy leaves some states with low gains, and one stays among some with high."""
        gains = now.gains
        third = jnp.ptp(gains) / 3
        greedy = jax.nn.one_hot(now.q.argmax(-1), now.q.shape[-1], dtype=bool)
        low = self._closed_part(gains < gains.min() + third, jnp.ones_like(greedy))
        high = self._closed_part(gains > gains.max() - third, greedy)
        return self.is_open(now) & low.any() & high.any()


def _check_stationary(mdp: TabularMDP) -> None:
    if not isinstance(mdp, TabularMDP):
        raise InputError(f"an average reward needs one TabularMDP, and not a {type(mdp).__name__}")
    if mdp.stage_dependent:
        raise InputError("an average reward needs tables that stay the same, and these are stage-dependent")
    if mdp.rewards.ndim != 2:
        raise InputError(f"expected one model, got rewards of shape {mdp.rewards.shape}; use jax.vmap for a batch")


@jax.jit
def _average_reward(mdp: TabularMDP, max_iterations: int) -> AverageReward:
    equation = _Equation(mdp, 1.0)

    def goes_on(search: tuple[_Iterate, Array]) -> Array:
        now, has_several = search
        return equation.is_open(now) & ~has_several & (now.iterations < max_iterations)

    def look_again(search: tuple[_Iterate, Array]) -> tuple[_Iterate, Array]:
        now, _ = search
        more = jnp.minimum(jnp.maximum(now.iterations, _FIRST_LOOK), max_iterations - now.iterations)
        now = equation.iterated(now, now.iterations + more)
        return now, equation.has_several_gains(now)

    end, has_several = loops.while_loop(goes_on, look_again, (equation.start(), jnp.asarray(False)))
    status = jnp.select(
        [has_several, equation.is_solved(end), equation.is_open(end)],
        [GainStatus.SEVERAL_GAINS.value, GainStatus.CONVERGED.value, GainStatus.ITERATION_LIMIT.value],
        GainStatus.INVALID.value,
    )
    gain = equation.offset + (end.gains.min() + end.gains.max()) / 2
    return AverageReward(jnp.where(has_several, jnp.nan, gain), jnp.where(has_several, jnp.nan, end.bias), status)


def average_reward(mdp: TabularMDP, max_iterations: int = MAX_ITERATIONS) -> AverageReward:
    """The optimal gain and bias of a model that is played for ever. It works under `jit` and `vmap`.

    The model's horizon, start and discount are not read. Periodic chains converge too.

    Args:
        mdp: One model, dense or sparse, whose tables do not depend on the stage.
        max_iterations: The most backups. A model needs some 30 for each step that its best policy takes to mix.

    Returns:
        The `gain`, the `bias` `[S]` and a `status`, which is 0 if they can be trusted.
    """
    _check_stationary(mdp)
    check_count("max_iterations", max_iterations)
    return _average_reward(mdp, max_iterations)


@jax.jit
def endless_gaps(mdp: TabularMDP) -> Array:
    """max Q*(s) - Q*(s, a), `[S, A]`, or NaN if they cannot be found.

    Q* is r + P h for the optimal bias h, or under the model's discount the endless discounted Q*. The same iteration
    finds that up to a constant, which the gaps do not need and float32 could not hold.
    """
    equation = _Equation(mdp, mdp.discount)
    end = equation.iterated(equation.start(), MAX_ITERATIONS)
    return jnp.where(equation.is_solved(end), end.q.max(-1, keepdims=True) - end.q, jnp.nan)
