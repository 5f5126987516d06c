"""The solver's matrix-vector products, on a stack of matrices `[C, N, M]`.

On a GPU they are plain sums, which fuse with their neighbours as a library's product cannot. Where JAX is slow at
small products on a CPU, their sums are written out in blocks; longer sums would take too long to compile.
"""

import functools
import operator

import jax
import jax.numpy as jnp
from jax import Array, lax

from vsrl_jax.xla.backends import by_backend
from vsrl_jax.xla.compat import SLOW_SMALL_PRODUCTS
from vsrl_jax.xla.fusion import UNROLL, sum_over, unfused

_LONGEST = 9 * UNROLL  # covers 128 samples and their 257 shrunk codewords
_WIDE = 3 * UNROLL  # past this many columns XLA would store each block of a row, and a pass took half as long again


def _written_out(matrix: Array) -> bool:
    return SLOW_SMALL_PRODUCTS and max(matrix.shape) <= _LONGEST


def _short_parts(x: Array, axis: int, length: int = UNROLL) -> list[Array]:
    """One or two arrays, no longer than `length` along an axis, whose sums along it add up to that of `x`."""
    whole, rest = divmod(x.shape[axis], length)
    blocks = [lax.slice_in_dim(x, i * length, (i + 1) * length, axis=axis) for i in range(whole)]
    parts = [functools.reduce(operator.add, blocks)] if whole else []
    return [*parts, lax.slice_in_dim(x, -rest, None, axis=axis)] if rest else parts


def _over_columns_on_cpu(matrix: Array, vector: Array) -> Array:
    if not _written_out(matrix):
        return jnp.einsum("cij,cj->ci", matrix, vector, precision="highest")
    terms = matrix * vector[:, None]
    parts = map(unfused, _short_parts(terms, 2, UNROLL // 2)) if matrix.shape[2] > _WIDE else _short_parts(terms, 2)
    return unfused(functools.reduce(operator.add, [x.sum(2) for x in parts]))


def _over_rows_on_cpu(vector: Array, matrix: Array) -> Array:
    if not _written_out(matrix):
        return jnp.einsum("ci,cij->cj", vector, matrix, precision="highest")
    return unfused(
        functools.reduce(operator.add, [sum_over(x, 1) for x in _short_parts(matrix * vector[..., None], 1)])
    )


@jax.jit
def over_columns(matrix: Array, vector: Array) -> Array:
    """sum_j matrix[c, i, j] vector[c, j]."""
    return by_backend(matrix, vector, cpu=_over_columns_on_cpu, gpu=lambda m, v: (m * v[:, None]).sum(2))


@jax.jit
def over_rows(vector: Array, matrix: Array) -> Array:
    """sum_i vector[c, i] matrix[c, i, j]."""
    return by_backend(vector, matrix, cpu=_over_rows_on_cpu, gpu=lambda v, m: (m * v[..., None]).sum(1))
