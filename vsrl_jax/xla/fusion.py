"""Tells XLA what to fuse: short reductions are written out so that they do, and some values kept apart."""

import functools
import itertools
import math
import operator
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from vsrl_jax.xla.compat import BARRIERS_KEEP_ANY_LAYOUT, barrier

UNROLL = 32  # longer axes are reduced by XLA; unrolling them costs more compile time than it saves
_MOST_PIECES = 8
LONG = 512  # past this length, a CPU sums a batch up to five times as fast in blocks
_BLOCKS = 8


def unfused(x: Array) -> Array:
    """`x`, computed once. XLA would otherwise fuse it into each consumer and recompute it there."""
    return barrier(x)


def unfused_in_order(x: Array) -> Array:
    """`unfused`, with its last axis contiguous. XLA may otherwise keep an earlier layout, and not vectorise lanes."""
    return unfused(x.ravel()).reshape(x.shape) if BARRIERS_KEEP_ANY_LAYOUT else unfused(x)


def slices(x: Array, axis: int) -> list[Array]:
    """The slices of `x` along `axis`."""
    return list(jnp.unstack(x, axis=axis))


def _slabs(x: Array, axis: int) -> list[Array]:
    """Slices that keep their axis. XLA would move the reshapes of `slices` along a sum, one term in each pass."""
    return list(lax.split(x, (1,) * x.shape[axis], axis % x.ndim))


def sum_over(x: Array, axis: int) -> Array:
    """`x.sum(axis)`, unrolled if the axis is short so that it fuses with its neighbours."""
    return functools.reduce(lax.add, _slabs(x, axis)).squeeze(axis) if x.shape[axis] <= UNROLL else x.sum(axis)


def max_over(x: Array, axis: int) -> Array:
    """`x.max(axis)`, unrolled if the axis is short."""
    return functools.reduce(lax.max, _slabs(x, axis)).squeeze(axis) if x.shape[axis] <= UNROLL else x.max(axis)


def min_over(x: Array, axis: int) -> Array:
    """`x.min(axis)`, unrolled if the axis is short."""
    return functools.reduce(lax.min, _slabs(x, axis)).squeeze(axis) if x.shape[axis] <= UNROLL else x.min(axis)


def contract(x: Array, y: Array, axis: int) -> Array:
    """`(x * y).sum(axis)` with broadcasting. Never a matrix product, which a GPU rounds coarsely."""
    if x.shape[axis] > UNROLL:
        return (x * y).sum(axis)
    products = [a * b for a, b in zip(_slabs(x, axis), _slabs(y, axis), strict=True)]
    return functools.reduce(lax.add, products).squeeze(axis)


def sum_of_terms(terms: Callable[..., Array], *arguments: Array) -> Array:
    """`terms(*arguments).sum(0)`, where each term is far larger than its arguments, and must not go through memory.

    XLA fuses a sum with its terms only up to a length, so a longer one is cut into pieces. Past a few pieces they
    would take longer to compile than they save.
    """
    length = len(arguments[0])
    count = math.ceil(length / UNROLL) if length <= _MOST_PIECES * UNROLL else 1
    pieces = zip(*(jnp.array_split(unfused(x), count) for x in arguments), strict=True)
    totals = [unfused(each.sum(0, each.dtype)) for each in itertools.starmap(terms, pieces)]
    return functools.reduce(lax.add, totals)


def summed_in_blocks(x: Array) -> Callable[[Callable[[Array], Array]], Array]:
    """Gives `f(x).sum(0)` for any elementwise `f`, where `x` is long. It is cut up once, for use in a loop."""
    size = len(x) // _BLOCKS
    *blocks, rest = map(unfused, jnp.split(x, [size * (i + 1) for i in range(_BLOCKS)]))

    def total(f: Callable[[Array], Array]) -> Array:
        return unfused(functools.reduce(operator.add, map(f, blocks))).sum(0) + f(rest).sum(0)

    return total
