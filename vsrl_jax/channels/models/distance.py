"""The largest absolute difference between every pair of feature vectors."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from vsrl_jax.xla import loops
from vsrl_jax.xla.backends import by_backend
from vsrl_jax.xla.fusion import unfused

_CHUNK = 24  # features folded in for each pass over the [N, M] result


def _gap_bits(x: Array, y: Array) -> Array:
    # Non-negative floats order like their bits, NaN highest, and an integer max is one instruction.
    return lax.bitcast_convert_type(jnp.abs(x - y), _bits_of(x))


def _bits_of(x: Array) -> DTypeLike:
    return jnp.int64 if x.dtype == jnp.float64 else jnp.int32


def _in_chunks(left: Array, right: Array) -> Array:
    """For a CPU, which vectorises over the result and keeps it in cache."""
    left = unfused(left.T)
    right = unfused(right.T)

    def fold(largest: Array, start: Array | int, count: int) -> Array:
        rows = (lax.dynamic_slice_in_dim(table, start, count) for table in (left, right))
        gaps = (_gap_bits(x[:, None], y[None]) for x, y in zip(*rows, strict=True))
        return functools.reduce(jnp.maximum, gaps, largest)

    passes, rest = divmod(len(left), _CHUNK)
    largest = fold(jnp.zeros((left.shape[1], right.shape[1]), _bits_of(left)), 0, rest)
    if passes:
        largest = loops.fori_loop(0, passes, lambda i, largest: fold(largest, rest + i * _CHUNK, _CHUNK), largest)
    return lax.bitcast_convert_type(largest, left.dtype)


def _at_once(left: Array, right: Array) -> Array:
    """For a GPU, which fuses the differences into one reduction."""
    gaps = _gap_bits(unfused(left)[:, None], unfused(right)[None])
    return lax.bitcast_convert_type(gaps.max(-1, initial=0), left.dtype)


def _widest_by_row(left: Array, right: Array) -> Array:
    """The first feature with the largest gap, `[N, M]`. On a CPU, `argmax` does not vectorise."""
    features = left.shape[1]

    def widest(row: Array) -> Array:
        gaps = unfused(jnp.abs(row[None] - right))
        is_largest = jnp.isnan(gaps) | (gaps == gaps.max(-1, keepdims=True))
        return jnp.where(is_largest, jnp.arange(features)[None], features).min(-1)

    return lax.map(widest, left)


def _widest_at_once(left: Array, right: Array) -> Array:
    return jnp.abs(left[:, None] - right[None]).argmax(-1)


def _gathered(where: Array, x: Array, y: Array) -> Array:
    """x[i, f] - y[j, f] at f = where[i, j]."""
    return x[jnp.arange(len(x))[:, None], where] - y[jnp.arange(len(y))[None], where]


def _masked(where: Array, x: Array, y: Array) -> Array:
    """The same as a sum. The gradient of a gather is a scatter, which a GPU adds up in no fixed order."""
    chosen = where[..., None] == jnp.arange(x.shape[1])[None, None]
    return jnp.where(chosen, x[:, None] - y[None], 0).sum(-1)


@jax.custom_jvp
def _distance(left: Array, right: Array) -> Array:
    return by_backend(left, right, cpu=_in_chunks, gpu=_at_once)


@_distance.defjvp
def _derivative(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    where = by_backend(*primals, cpu=_widest_by_row, gpu=_widest_at_once)
    gap = _gathered(where, *primals)
    return jnp.abs(gap), jnp.sign(gap) * by_backend(where, *tangents, cpu=_gathered, gpu=_masked)


@jax.jit
def sup_distance(left: Array, right: Array) -> Array:
    """max |left[i] - right[j]|, `[N, M]`, with no N x M x F array.

    Args:
        left: N sets of F features, `[N, ...]`.
        right: M sets of the same shape, `[M, ...]`.
    """
    if left.shape[1:] != right.shape[1:]:
        raise ValueError(f"features must have one shape, got {left.shape[1:]} and {right.shape[1:]}")
    return _distance(left.reshape(len(left), -1).astype(float), right.reshape(len(right), -1).astype(float))
