"""Gamma, Dirichlet and Beta draws with no rejection loop.

For a >= 1, log Gamma(a) is a smooth function of a standard normal z and s = a^(-1/2), which a polynomial
matches to a total variation below 3e-7 for every a (docs/methods.md). Smaller shapes follow exactly from
Gamma(a) = Gamma(a + 1) U^(1/a), applied to all so that nothing branches. Working in log space keeps tiny
concentrations from underflowing.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.sampling.bits import key_words, random_words, to_normal, to_uniform
from vsrl_jax.sampling.coefficients import COEFFICIENTS
from vsrl_jax.xla import loops
from vsrl_jax.xla.backends import map_rows, skipped_on_cpu
from vsrl_jax.xla.fusion import max_over, sum_over, unfused
from vsrl_jax.xla.lanes import batch_last, in_one_lane

_LONG = 512  # so many draws fill the vectors on their own, if they lie along one axis


def _horner(coefficients: Sequence[ArrayLike], x: Array) -> Array:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = lax.add(lax.mul(total, x), coefficient)
    return jnp.asarray(total)


def normal_to_log_gamma(z: Array, s: Array) -> Array:
    """log(X / a) for X ~ Gamma(a), from a standard normal `z` and `s` = a^(-1/2) <= 1."""
    inverse = s * s
    terms = [_horner(row, inverse) for row in COEFFICIENTS]
    return _horner([inverse * terms[0], *terms[1:]], z * s)


@jax.jit
def _log_ratio(words: Array, concentration: Array) -> Array:
    """log(X / (a + 1)) for X ~ Gamma(a). Without the large term log(a + 1), it keeps its precision."""
    return in_one_lane(_log_ratio_in_lanes, words.ndim - 1, words, concentration)


def _log_ratio_in_lanes(words: Array, concentration: Array, row: Array | None = None) -> Array:
    shape = concentration.shape[: concentration.ndim - (words.ndim - 1)]
    first, second = random_words(words, shape, row)
    boost = jnp.log(1 - to_uniform(second)) / concentration
    ratio = normal_to_log_gamma(to_normal(first), lax.rsqrt(concentration + 1))
    # The floor keeps the draw of a positive concentration apart from that of a zero one.
    positive = ratio + jnp.maximum(boost, jnp.finfo(boost.dtype).min)
    return unfused(jnp.where(concentration > 0, positive, jnp.where(concentration == 0, -jnp.inf, jnp.nan)))


def _checked(concentration: ArrayLike, rows: bool = False) -> Array:
    if is_concrete(concentration):
        values = np.asarray(concentration)
        if not np.all(np.isfinite(values) & (values >= 0)):
            raise InputError("a concentration must be finite and not negative")
        if rows and not np.all(values.sum(-1) > 0):
            raise InputError("each Dirichlet row needs at least one positive concentration")
    return jnp.asarray(concentration, float)


def sample_log_gamma(key: Array, concentration: ArrayLike) -> Array:
    """Logarithms of independent Gamma(concentration, 1) draws, in the shape of `concentration`.

    Args:
        key: One random key, typed or raw.
        concentration: The shape parameter of each draw, finite and not negative. At 0 the logarithm is -inf.
    """
    shapes = _checked(concentration)
    return batch_last(_log_ratio)(key_words(key), shapes) + jnp.log1p(shapes)


def sample_gamma(key: Array, concentration: ArrayLike) -> Array:
    """Independent Gamma(concentration, 1) draws. Below about 0.1 they can underflow; use the log form.

    Args:
        key: One random key, typed or raw.
        concentration: The shape parameter of each draw, finite and not negative.
    """
    shapes = _checked(concentration)
    return jnp.exp(batch_last(_log_ratio)(key_words(key), shapes)) * (shapes + 1)


def sample_dirichlet(key: Array, concentration: ArrayLike) -> Array:
    """Dirichlet draws over the last axis of `concentration`. A zero concentration gives an exact zero.

    Args:
        key: One random key, typed or raw.
        concentration: `[..., K]`, finite and not negative, with a positive entry in each row.
    """
    if np.ndim(concentration) == 0:
        raise InputError("a Dirichlet concentration needs at least one axis")
    return _dirichlet(key_words(key), _checked(concentration, rows=True))


def _dirichlet_over(axis: int, words: Array, shapes: Array) -> Array:
    """The kernel of `sample_dirichlet`, over any axis and with lanes last."""
    logs = _log_ratio(words, shapes)
    weights = unfused(jnp.exp(logs - jnp.expand_dims(unfused(max_over(logs, axis)), axis)) * (shapes + 1))
    return unfused(weights / jnp.expand_dims(unfused(sum_over(weights, axis)), axis))


@jax.jit
def _dirichlet(words: Array, shapes: Array) -> Array:
    draw = functools.partial(_dirichlet_over, shapes.ndim - 1)
    return batch_last(lambda words, shapes: in_one_lane(draw, words.ndim - 1, words, shapes))(words, shapes)


def sample_beta(key: Array, successes: ArrayLike, failures: ArrayLike) -> Array:
    """Independent Beta(successes, failures) draws, in the broadcast shape of the two.

    Args:
        key: One random key, typed or raw.
        successes: The first parameter, which pulls a draw towards 1.
        failures: The second parameter, which pulls it towards 0.
    """
    first, second = jnp.broadcast_arrays(_checked(successes), _checked(failures))
    if first.size < _LONG:
        return batch_last(_beta)(key_words(key), first, second)
    return batch_last(_beta)(key_words(key), unfused(first.ravel()), unfused(second.ravel())).reshape(first.shape)


@jax.jit
def _beta(words: Array, first: Array, second: Array) -> Array:
    logs = _log_ratio(words, jnp.stack(jnp.broadcast_arrays(first, second)))
    return unfused(1 / (1 + jnp.exp(logs[1] - logs[0]) * ((second + 1) / (first + 1))))


def _seen_and_unseen(words: Array, counts: Array, strength: Array) -> tuple[Array, Array]:
    """A draw from Dirichlet(`counts`, `strength`), as the shares of the `counts` `[K, n]` and the last share `[n]`."""

    def draw_row(number: Array, shapes: Array) -> Array:
        log_ratio = functools.partial(_log_ratio_in_lanes, row=number)
        return jnp.exp(in_one_lane(log_ratio, words.ndim - 1, words, shapes)) * (shapes + 1)

    # Most of the K places are still free in every row. A whole count's draw cannot underflow, so logs are not needed.
    seen = map_rows(draw_row, counts)
    strengths = jnp.broadcast_to(strength, (counts.shape[1], *strength.shape))
    unseen = unfused(draw_row(jnp.asarray(len(counts)), strengths))
    of_seen = unfused(sum_over(seen, 0)) if len(seen) else jnp.zeros_like(unseen)
    unseen = jnp.where(of_seen == 0, 1, unseen)
    total = unfused(of_seen + unseen)
    return seen / total[None], unseen / total


@functools.partial(jax.jit, static_argnums=(5, 6))
def sample_with_sticks(
    share_key: Array, stick_key: Array, counts: Array, seen: Array, strength: Array | float, sticks: int, outcomes: int
) -> tuple[Array, Array]:
    """Draws from Dirichlet(`strength` / `outcomes` + counts), for `counts` `[..., K]` of the outcomes `seen`.

    The prior's share is spread over the outcomes by breaking a stick (Sethuraman 1994).

    Returns:
        Chances `[..., K + sticks]`, and the outcomes that they are of.
    """
    *rows, width = counts.shape

    def kernel(
        share_words: Array, stick_words: Array, counts: Array, seen: Array, strength: Array
    ) -> tuple[Array, Array]:
        shares, unseen = _seen_and_unseen(share_words, counts, strength)
        for_length, for_outcome = random_words(stick_words, (sticks, counts.shape[1]))
        uniforms = 1 - to_uniform(for_length)
        kept = skipped_on_cpu(  # Beta(strength, 1)
            lambda uniforms: jnp.exp(jnp.log(uniforms) / strength[None, None]),
            unfused(jnp.broadcast_to(uniforms, jnp.broadcast_shapes(uniforms.shape, strength.shape))),
            unless=lambda _: (strength != 1).any(),
        )

        def snap(rest: Array, kept: Array) -> tuple[Array, Array]:
            return rest * kept, rest * (1 - kept)

        rest, pieces = loops.scan(snap, jnp.broadcast_to(unseen, (unseen * kept[0]).shape), kept[:-1])
        drawn = unfused((for_outcome % jnp.uint32(outcomes)).astype(jnp.int32))

        def joined(*parts: Array) -> Array:
            return unfused(jnp.concatenate([jnp.broadcast_to(part, (len(part), *rest.shape)) for part in parts]))

        return joined(shares, pieces, rest[None]), joined(seen, drawn)

    # With the rows along the last axis, even one seed fills the vectors.
    size = math.prod(rows)
    counts, seen = (table.reshape(size, width).T for table in (counts.astype(float), seen))
    words = (key_words(share_key), key_words(stick_key))
    chances, following = batch_last(kernel)(*words, counts, seen, jnp.asarray(strength, float))
    return chances.T.reshape(*rows, -1), following.T.reshape(*rows, -1)
