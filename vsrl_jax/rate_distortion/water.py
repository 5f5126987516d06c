"""Reverse water-filling: the rate-distortion problem of independent Gaussians under summed squared error.

Every coordinate gets the same error, the level L, or its whole variance if that is less (Cover and Thomas,
theorem 10.3.3). docs/methods.md derives the search for L.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from vsrl_jax.core.components import component
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.rate_distortion.channel import Target
from vsrl_jax.xla import loops
from vsrl_jax.xla.backends import by_backend
from vsrl_jax.xla.fusion import LONG, max_over, sum_over, summed_in_blocks, unfused
from vsrl_jax.xla.lanes import batch_last


@component
class Fill:
    """A point on the rate-distortion curve of independent Gaussians.

    Its channel sends a coordinate y of mean m to m + a (y - m) + N(0, a L). For a source of any shape with
    these variances, that has the same distortion and at most this rate.

    Attributes:
        level: L. Coordinates whose variance is at most L are not sent.
        rate: The sum of max(0, ln(variance / L)) / 2, in nats. It is infinite at threshold 0.
        distortion: The sum of min(variance, L).
        gain: a = max(0, 1 - L / variance), in the shape of the variances.
    """

    level: Array
    rate: Array
    distortion: Array
    gain: Array


def water_fill(
    variances: ArrayLike,
    *,
    threshold: ArrayLike | None = None,
    rate: ArrayLike | None = None,
    multiplier: ArrayLike | None = None,
    fraction: ArrayLike | None = None,
) -> Fill:
    """Reverse water-filling. Give one target. Under `jit` or `vmap`, bad values give NaN in place of an error.

    Every result can be differentiated in the variances and the target, at a variance of 0 too, wherever the
    rate is finite.

    Args:
        variances: Of independent coordinates, in any shape. They share one level.
        threshold: D. The least rate with summed squared error at most D.
        rate: R, in nats. The least distortion with rate at most R.
        multiplier: b. The least rate + b x distortion, which is at the level 1 / (2 b).
        fraction: f. The threshold that is f times the sum of the variances.
    """
    target = Target.one_of(threshold=threshold, rate=rate, multiplier=multiplier, fraction=fraction)
    if is_concrete(variances):
        try:
            values = np.asarray(variances)
        except ValueError as error:
            raise InputError(f"variances is not a rectangular array: {error}") from None
        if values.dtype.kind not in "iuf":
            raise InputError(f"variances must hold real numbers, not {values.dtype}")
        if len(bad := np.argwhere(~((values >= 0) & (values <= 1e30)))):
            raise InputError(f"variances{bad[0].tolist()} is {values[tuple(bad[0])]}; it must be from 0 to 1e30")
    variances = jnp.asarray(variances, float)
    if not variances.size:
        raise InputError(f"variances is empty: its shape is {variances.shape}")
    return fill_to(variances, target.kind, jnp.asarray(target.value, float))


@functools.partial(jax.jit, static_argnums=1)
def fill_to(variances: Array, kind: str, value: Array) -> Fill:
    """`water_fill` without the checks on the host."""
    return fill_at(variances, log_level_for(variances, kind, value))


def _nonzero(x: Array) -> Array:
    """1 in place of 0, for a logarithm that will be masked there: a masked infinity still makes a gradient NaN."""
    return jnp.where(x == 0, 1, x)


def cell_rates(variances: Array, log_level: Array) -> Array:
    """max(0, ln(variance / L)) / 2 for each coordinate; NaN if the level is."""
    known = (variances == 0) & ~jnp.isnan(log_level)
    excess = jnp.log(_nonzero(variances)) - log_level
    return jnp.where(known | (excess <= 0), 0, excess) / 2


def fill_at(variances: Array, log_level: Array) -> Fill:
    """The fill at a level. That comes as its logarithm, since a large rate makes the level itself underflow."""

    def kernel(variances: Array, log_level: Array) -> tuple[Array, Array, Array, Array]:
        level = jnp.exp(log_level)
        rates = unfused(cell_rates(variances, log_level[None]))
        errors = jnp.where(rates == 0, variances, level[None])  # a minimum would split its gradient at a tie
        return level, sum_over(rates, 0), sum_over(errors, 0), -jnp.expm1(-2 * rates)

    level, rate, distortion, gain = batch_last(kernel)(variances.ravel(), log_level)
    return Fill(level, rate, distortion, gain.reshape(variances.shape))


def _climb(term: Callable[[Array, Array], Array], goal: Array, heights: Array, start: Array) -> Array:
    """The level at which the sum of `term(height, level)` reaches a goal, by Newton's method from below.

    The sum is a concave broken line, whose slope is the number of `heights` above the level. Each step passes a
    corner or lands on the root, and divides shortfall x slope by at least 4.
    """
    count = len(heights)
    steps = min(count, math.ceil(jnp.finfo(heights.dtype).nmant / 2 + math.log2(count)))

    def search(total: Callable[[Callable[[Array], Array]], Array]) -> Array:
        def step(_: Array, level: Array) -> Array:
            slope = total(lambda heights: (heights > level[None]).astype(level.dtype))
            return level + (goal - total(lambda heights: term(heights, level[None]))) / jnp.maximum(slope, 1)

        return loops.fori_loop(0, steps, step, start)

    def whole() -> Array:
        return search(lambda f: sum_over(f(heights), 0))

    return whole() if count <= LONG else by_backend(cpu=lambda: search(summed_in_blocks(heights)), gpu=whole)


def log_level_for(variances: Array, kind: str, value: Array) -> Array:
    """The logarithm of the level that meets a target, or NaN if a value is out of range."""

    def kernel(variances: Array, value: Array) -> Array:
        variances = unfused(variances)
        largest = max_over(variances, 0)
        total = sum_over(variances, 0)
        valid = (max_over(-variances, 0) <= 0) & jnp.isfinite(total) & (value >= 0)
        zero = jnp.zeros(jnp.broadcast_shapes(largest.shape, value.shape), total.dtype)
        if kind == "multiplier":
            log_level = zero - jnp.log(2 * value)
        elif kind == "rate":
            shares = variances / _nonzero(largest)[None]
            logs = unfused(jnp.where(shares > 0, jnp.log(_nonzero(shares)), -jnp.inf))
            depth = _climb(lambda log, at: jnp.minimum(at - log, 0), -2 * value, logs, zero - 2 * value)
            log_level = jnp.where(largest > 0, jnp.log(_nonzero(largest)) + depth, -jnp.inf)
        else:
            goal = value * total if kind == "fraction" else value
            level = _climb(jnp.minimum, goal, variances, zero)
            level = jnp.where(goal < total, jnp.minimum(level, largest), _nonzero(largest))
            log_level = jnp.where(largest > 0, jnp.log(level), -jnp.inf)
            valid &= (value <= 1) | (kind != "fraction")
        return jnp.where(valid, log_level, jnp.nan)

    return batch_last(kernel)(variances.ravel(), value)
