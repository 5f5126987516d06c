"""A belief's Bellman backups y = r + P V of a guide V, as the source that water-filling compresses."""

from typing import NamedTuple, Protocol

from jax import Array

from vsrl_jax.mdp.protocols import Plannable

Guide = Array | tuple[Array, ...]  # values `[S]` or `[H, S]`; in a product, one for each component


class Backups(Protocol):
    """Uncorrelated coordinates whose summed squared error is that of the backups. Arrays have one entry for each."""

    @property
    def variances(self) -> Array:
        """Under the belief."""

    @property
    def heavy(self) -> Array | None:
        """Marks those whose variance is infinite, and stands in `variances` as a squared scale."""

    @property
    def size(self) -> int:
        """How many there are, without the padding of a product whose components differ in size."""

    @property
    def cells(self) -> int:
        """How many the agent must explore one at a time: those of one component, in a product."""

    @property
    def exact_variance(self) -> Array:
        """The part of the summed variance that lies in rewards which one visit reveals exactly."""

    @property
    def guide(self) -> Guide:
        """The values that are backed up."""

    def deviations(self, model: Plannable) -> Array:
        """A posterior draw's coordinates, less their posterior means."""

    def decoded(self, signal: Array, gain: Array, level: Array) -> Plannable:
        """A valid model from the channel's output, which is likewise less the means."""

    def by_cell(self, values: Array) -> Array:
        """For each cell, the mean of `values` over the coordinates that it lies along."""

    def by_component(self, values: Array) -> Array | None:
        """In a product, the sum of `values` over each component's coordinates."""


class Prospects(NamedTuple):
    """What there is to learn about each cell. Where rewards are summed, a cell is an action.

    Attributes:
        variances: v, of its backup.
        noise: s^2, the variance of one observation of it.
        open: Whether it is uncertain, and its state has been met. Only such cells take a share of the budget.
        sharers: How many cells share its budget, at least 1. It broadcasts against the others.
    """

    variances: Array
    noise: Array
    open: Array
    sharers: Array


class CellwiseBackups(Backups, Protocol):
    """Backups that can be weighed cell by cell. Arrays here are shaped like those of `prospects`."""

    @property
    def prospects(self) -> Prospects: ...

    def gaps(self, key: Array) -> Array:
        """How much worse each cell's action is than the best, under the posterior-mean model."""

    def weighted(self, levels: Array) -> tuple[Backups, Array]:
        """Coordinates, and a level for each, that water-fill each cell's squared error over its own level."""

    def raised(self, deviations: Array) -> Plannable:
        """The posterior-mean model, with each backup higher by that many of its posterior deviations."""
