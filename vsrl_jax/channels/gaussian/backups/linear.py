"""The backups of one table whose cells are correlated. The coordinates are their covariance's eigenvectors."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from vsrl_jax.beliefs.gaussian import exact_matmul
from vsrl_jax.channels.gaussian.backups.cells import CellBackups
from vsrl_jax.channels.gaussian.backups.protocols import Prospects
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.protocols import Plannable
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.xla.small_matrices import eigen, times

MAX_CELLS = 4096  # whose covariance is decomposed in every episode
_TINY = 1e-30


def decomposed(covariance: Array) -> tuple[Array, Array]:
    """The eigenvalues of a covariance, and its eigenvectors as columns."""
    variances, axes = jnp.linalg.eigh(covariance)
    # An eigenvalue below the decomposition's rounding is noise, and may have either sign.
    return jnp.maximum(variances, jnp.finfo(variances.dtype).eps * variances[..., -1:]), axes


def _principal_axes(loadings: Array, apart: Array | None) -> tuple[Array, Array]:
    """`decomposed` for the covariance `loadings` x its transpose + diag(`apart`), leaving out its null space."""
    if apart is not None:
        if len(loadings) > MAX_CELLS:
            raise InputError(f"the linear prior's backups take {MAX_CELLS:,} cells, not {len(loadings):,}")
        return decomposed(exact_matmul(loadings, loadings.T) + jnp.diag(apart))
    if len(loadings) <= loadings.shape[1]:
        return decomposed(exact_matmul(loadings, loadings.T))
    # Not the SVD, which a GPU batches only up to 32 x 32.
    variances, turns = eigen(times(loadings.T, loadings))
    real = variances > len(variances) * jnp.finfo(variances.dtype).eps * variances.max()
    lengths = jnp.sqrt(jnp.where(real, variances, 1))
    return jnp.where(real, variances, 0), times(loadings, turns * (real / lengths)[None])


class LinearBackups(NamedTuple):
    """Backups that differ from their means by `loadings` times a standard normal vector, plus independent parts.

    Attributes:
        table: The backups cell by cell.
        loadings: `[cells, d]`.
        apart: The variances of the independent parts, `[cells]`, if there are any.
        axes: Each coordinate's direction among the cells, as unit columns `[cells, K]`.
        readers: The columns that read the coordinates off the cells. They are `axes`, unless cells are weighted.
        variances: Of the coordinates, `[K]`.
    """

    table: CellBackups
    loadings: Array
    apart: Array | None
    axes: Array
    readers: Array
    variances: Array

    @classmethod
    def of(cls, table: CellBackups, loadings: Array, apart: Array | None) -> Self:
        loadings = loadings.reshape(table.cells, -1)
        apart = None if apart is None else apart.ravel()
        variances, axes = _principal_axes(loadings, apart)
        return cls(table, loadings, apart, axes, axes, variances)

    @property
    def heavy(self) -> None:
        return None

    @property
    def size(self) -> int:
        return self.variances.size

    @property
    def cells(self) -> int:
        return self.size

    @property
    def exact_variance(self) -> Array:
        return jnp.zeros(())

    @property
    def guide(self) -> Array:
        return self.table.guide

    def deviations(self, model: Plannable) -> Array:
        return times(self.table.deviations(model).reshape(1, -1), self.readers)[0]

    def decoded(self, signal: Array, gain: Array, level: Array) -> TabularMDP:
        spread = times(self.axes, signal[:, None]).reshape(self.table.variances.shape)
        return self.table.decoded(jnp.where(self.table.variances > 0, spread, 0), jnp.ones_like(spread), jnp.zeros(()))

    def by_cell(self, values: Array) -> Array:
        shares = exact_matmul(self.axes**2, values.astype(float)) / jnp.maximum((self.axes**2).sum(1), _TINY)
        return shares.reshape(self.table.variances.shape)

    def by_component(self, values: Array) -> None:
        return None

    @property
    def prospects(self) -> Prospects:
        """Many cells that lie along few directions take only as many shares as there are directions."""
        cells = self.table.prospects
        return cells._replace(sharers=jnp.minimum(cells.sharers, self.size))

    def gaps(self, key: Array) -> Array:
        return self.table.gaps(key)

    def weighted(self, levels: Array) -> tuple[Self, Array]:
        """In units of the root of its own level, every cell has the level 1. The axes are found in those units."""
        units = jnp.sqrt(jnp.maximum(levels.ravel(), _TINY))[:, None]
        apart = None if self.apart is None else self.apart / units[:, 0] ** 2
        variances, axes = _principal_axes(self.loadings / units, apart)
        lengths = jnp.sqrt(jnp.maximum(((units * axes) ** 2).sum(0, keepdims=True), _TINY))
        turned = self._replace(axes=units * axes / lengths, readers=axes / units * lengths)
        return turned._replace(variances=variances * lengths[0] ** 2), lengths[0] ** 2

    def raised(self, deviations: Array) -> TabularMDP:
        return self.table.raised(deviations)
