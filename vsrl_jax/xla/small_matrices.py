"""Products and eigenvalues of small matrices, across the lanes. LAPACK takes one matrix at a time."""

import itertools

import jax.numpy as jnp
from jax import Array, lax

from vsrl_jax.xla import loops
from vsrl_jax.xla.backends import by_backend
from vsrl_jax.xla.compat import as_one_cpu_kernel
from vsrl_jax.xla.fusion import UNROLL, contract, unfused, unfused_in_order
from vsrl_jax.xla.lanes import batch_last, with_trailing_axes

Entries = dict[tuple[int, int], Array]  # of a symmetric matrix, on and above its diagonal
SMALL = 6
# Sweeps beyond one for each row. Tied eigenvalues need the most, and a test holds those to LAPACK.
_MORE_SWEEPS = {"float32": 0, "float64": 3}


def times(left: Array, right: Array) -> Array:
    """The product of two matrices, which no device rounds coarsely."""
    sizes = (*left.shape, right.shape[1])
    if max(sizes) > UNROLL or sorted(sizes)[1] > SMALL:
        return jnp.matmul(left, right, precision="highest")

    def kernel(left: Array, right: Array) -> Array:
        return unfused(contract(unfused_in_order(left)[:, :, None], unfused_in_order(right)[None], 1))

    return batch_last(kernel)(left, right)


def _rotate(entries: Entries, vectors: list[Array], p: int, q: int) -> None:
    """Turns axes p and q, so that the entry between them becomes 0."""
    spread = (entries[q, q] - entries[p, p]) / 2
    coupling = entries[p, q]
    reach = jnp.abs(spread) + jnp.sqrt(spread**2 + coupling**2)
    tangent = unfused(jnp.where(spread < 0, -coupling, coupling) / jnp.maximum(reach, jnp.abs(coupling) + 1e-30))
    cosine = unfused(lax.rsqrt(1 + tangent**2))

    def turned(first: Array, second: Array) -> tuple[Array, Array]:
        c = jnp.broadcast_to(cosine, first.shape)
        t = jnp.broadcast_to(tangent, first.shape)
        return unfused(c * (first - t * second)), unfused(c * (t * first + second))

    entries[p, p] = unfused(entries[p, p] - tangent * coupling)
    entries[q, q] = unfused(entries[q, q] + tangent * coupling)
    entries[p, q] = jnp.zeros_like(coupling)
    for other in sorted(set(range(len(vectors))) - {p, q}):
        with_p = (min(other, p), max(other, p))
        with_q = (min(other, q), max(other, q))
        entries[with_p], entries[with_q] = turned(entries[with_p], entries[with_q])
    vectors[p], vectors[q] = turned(vectors[p], vectors[q])


def _jacobi(matrix: Array) -> tuple[Array, Array]:
    """Jacobi's method, entry by entry, for a matrix with any number of trailing batch axes."""
    axes = range(len(matrix))

    def sweep(_: Array, state: tuple[Entries, list[Array]]) -> tuple[Entries, list[Array]]:
        entries = dict(state[0])
        vectors = list(state[1])
        for p, q in itertools.combinations(axes, 2):
            _rotate(entries, vectors, p, q)
        return entries, vectors

    scale = jnp.maximum(jnp.stack([matrix[p, p] for p in axes]).max(0), 1e-30)  # so that no square overflows
    entries = {(p, q): matrix[p, q] / scale for p, q in itertools.combinations_with_replacement(axes, 2)}
    identity = jnp.broadcast_to(
        with_trailing_axes(jnp.eye(len(axes), dtype=matrix.dtype), matrix.ndim - 2), matrix.shape
    )
    sweeps = len(axes) + _MORE_SWEEPS[matrix.dtype.name]
    entries, vectors = loops.fori_loop(0, sweeps, sweep, (entries, list(identity)))
    return jnp.stack([scale * entries[p, p] for p in axes]), jnp.stack(vectors, 1)


def _by_library(covariance: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(covariance)
    return values, vectors


def eigen(covariance: Array) -> tuple[Array, Array]:
    """The eigenvalues of a covariance `[d, d]`, in no particular order, and its eigenvectors as columns."""
    if len(covariance) > SMALL:
        return _by_library(covariance)
    jacobi = batch_last(as_one_cpu_kernel(_jacobi))  # or calling its hundreds of kernels takes longer than they do
    return by_backend(covariance, cpu=jacobi, gpu=_by_library)  # a GPU's library takes a whole batch
