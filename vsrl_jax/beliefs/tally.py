"""Adds an episode's observations to tables, in the same order on every device.

Floating-point scatter-add is not deterministic on a GPU, so sums go through comparisons instead.
"""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from vsrl_jax.mdp.protocols import MDPSpec, Steps
from vsrl_jax.xla.fusion import sum_of_terms, unfused
from vsrl_jax.xla.lanes import batch_last, with_trailing_axes


class Cells(NamedTuple):
    """The table cell that each step of an episode fell in."""

    places: Array  # [H], flat within a stage; negative for a step that does not count
    shape: tuple[int, ...]  # of one stage's table
    stage_dependent: bool

    @classmethod
    def of(cls, spec: MDPSpec, trajectory: Steps) -> Self:
        """The (state, action) cells of `trajectory`, in the tables of `spec`."""
        stages = (spec.horizon,) * spec.stage_dependent
        return cls.in_table((*stages, spec.states, spec.actions), trajectory.states, trajectory)

    @classmethod
    def in_table(cls, shape: tuple[int, ...], states: Array, trajectory: Steps) -> Self:
        """Those of its actions at `states` `[H + 1]`, in a table of `shape` `[S, A]` or `[H, S, A]`."""
        index = jnp.where(trajectory.valid, states[:-1] * shape[-1] + trajectory.actions, -1)
        return cls(index, shape[-2:], len(shape) == 3)

    @property
    def flat(self) -> Array:
        """Each step's flat place in the whole table, if it counts."""
        return self.places + jnp.arange(len(self.places)) * self.stage_dependent * math.prod(self.shape)

    def subdivided(self, column: Array, width: int) -> Self:
        """The cells of a table with one more axis of length `width`, on which the steps fell in `column` `[H]`."""
        return self._replace(places=self.places * width + column, shape=(*self.shape, width))

    def total(self, values: Array) -> Array:
        """The sum in each cell of `values` `[H]`, as a table."""

        def kernel(index: Array, values: Array) -> Array:
            cells = with_trailing_axes(jnp.arange(math.prod(self.shape), dtype=index.dtype), index.ndim - 1)

            def in_cells(index: Array, values: Array) -> Array:
                return jnp.where(index[:, None] == cells[None], values[:, None], 0)

            if self.stage_dependent:
                hits = in_cells(unfused(index), unfused(values))
                return hits.reshape(len(index), *self.shape, *hits.shape[2:])
            totals = sum_of_terms(in_cells, index, values)
            return totals.reshape(*self.shape, *totals.shape[1:])

        return batch_last(kernel)(self.places, values)

    def lookup(self, table: Array) -> Array:
        """Each step's entry of `table`, `[H]`."""
        rows = table.reshape(-1, math.prod(self.shape))
        return rows[jnp.arange(len(self.places)) * self.stage_dependent, self.places]

    def count_into(self, counts: Array) -> Array:
        """`counts` with one added for each step. Integer scatters are deterministic."""
        if math.prod(self.shape) <= 128:
            return counts + self.total(jnp.ones(len(self.places), counts.dtype))
        ones = (self.places >= 0).astype(counts.dtype)
        return counts.ravel().at[jnp.maximum(self.flat, 0)].add(ones).reshape(counts.shape)


class Sum(NamedTuple):
    """A running sum with its rounding error (Kahan), so that float32 keeps counting past 2^24."""

    value: Array
    excess: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> Self:
        """An empty sum of `shape`."""
        return cls(jnp.zeros(shape), jnp.zeros(shape))

    def plus(self, addend: Array) -> "Sum":
        """The sum with one more term, `addend`."""
        corrected = addend - self.excess
        value = self.value + corrected
        return Sum(value, (value - self.value) - corrected)
