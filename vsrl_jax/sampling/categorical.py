"""Draws from finite distributions by inverting the cumulative sum."""

import itertools

import jax.numpy as jnp
from jax import Array, lax

from vsrl_jax.sampling.bits import sample_uniform
from vsrl_jax.xla.fusion import slices
from vsrl_jax.xla.lanes import with_trailing_axes

SHORT = 8  # a draw from at most so many weights is written out


def invert(weights: Array, uniform: Array) -> Array:
    """The index that a uniform draw selects; never one of weight 0.

    Args:
        weights: `[n, ...]`, proportional to the chances of the n indices.
        uniform: On [0, 1). It broadcasts with one slice of `weights`.
    """
    rank = max(weights.ndim - 1, jnp.ndim(uniform))
    weights = jnp.expand_dims(weights, range(1, 2 + rank - weights.ndim))
    uniform = lax.broadcast_to_rank(uniform, rank)
    if len(weights) <= SHORT:
        *partial, total = itertools.accumulate(slices(weights, 0))
        point = uniform * total
        return sum(((edge <= point).astype(jnp.int32) for edge in partial), jnp.zeros(point.shape, jnp.int32))
    # A parallel cumulative sum can step up by rounding where the weight is 0, hence the mask.
    edges = jnp.cumsum(weights, 0)
    reached = (weights > 0) & (edges - weights <= (uniform * edges[-1])[None])
    return jnp.where(reached, with_trailing_axes(jnp.arange(len(weights), dtype=jnp.int32), weights.ndim - 1), 0).max(0)


def sample_index(key: Array, weights: Array) -> Array:
    """An index drawn with `key`, in proportion to a vector of `weights`."""
    return invert(weights, sample_uniform(key))
