"""Dirichlet posteriors over the rows of a table, with one class for each way to store their counts.

Sparse counts cost the same however many states there are, and docs/methods.md derives them. A row's posterior,
Dirichlet(c / S + counts), is a mix of Dirichlet(counts), over the few next states that were seen, and a draw from the
prior. Breaking a stick gives that draw to float32's precision, as a few more next states.
"""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.logs.steps import LoggedSteps
from vsrl_jax.beliefs.options import is_array, table_shape
from vsrl_jax.beliefs.tally import Cells
from vsrl_jax.core.components import component, replace
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.mdp.columns import columns_of, summed_by_state
from vsrl_jax.mdp.protocols import MDPSpec, Steps
from vsrl_jax.mdp.rows import ScatteredRows, TableRows
from vsrl_jax.mdp.sparse import apart_from_hubs, hubs_in, side_by_side
from vsrl_jax.mdp.validation import check_dense_size
from vsrl_jax.sampling.bits import fold_in, split
from vsrl_jax.sampling.gamma import sample_dirichlet, sample_with_sticks
from vsrl_jax.xla.fusion import UNROLL, sum_over
from vsrl_jax.xla.lanes import batch_last

PseudoCounts = Array | float | None  # the prior's `concentration`
_OVERFLOWED = -(2**30)  # a count that makes every draw NaN


@component
class DenseCounts:
    """A belief's `counts` `[..., S, A, K]` have a column for each state, or for each successor that its spec lists."""

    may_rule_out_moves = True

    @classmethod
    def before_data(cls, spec: MDPSpec) -> tuple[Self, Array]:
        """The layout, and counts of 0."""
        if spec.successors is None:
            check_dense_size(table_shape(spec), spec.states)
        return cls(), jnp.zeros((*table_shape(spec), columns_of(spec).is_real.shape[1]), jnp.int32)

    def dense(self, counts: Array) -> Array:
        """The counts as `DenseCounts` holds them."""
        return counts

    def with_room(self, counts: Array, entries: int, hubs: tuple[int, ...]) -> tuple[Self, Array]:
        """The layout and the counts, where a row can take so many further next states, and the `hubs` any."""
        return self, counts

    def concentration(self, spec: MDPSpec, counts: Array, prior: PseudoCounts) -> Array:
        """The Dirichlet parameters of every row."""
        if is_array(prior):
            return counts.astype(float) + prior
        possible = columns_of(spec).is_real
        if spec.terminal_states and spec.successors is None:  # a list of successors says so already
            possible = np.where(spec.terminal[:, None], np.eye(spec.states, dtype=bool), True)
        pseudo = possible / possible.sum(-1, keepdims=True) if prior is None else jnp.where(possible, prior, 0)
        shape = (1,) * spec.stage_dependent + (len(possible), 1, -1)
        return counts.astype(float) + jnp.asarray(pseudo, float).reshape(shape)

    def mean(self, spec: MDPSpec, counts: Array, prior: PseudoCounts) -> tuple[TableRows, Array]:
        """The mean rows, and the sums of their concentrations."""
        axis = counts.ndim - 1

        def kernel(concentration: Array) -> tuple[Array, Array]:
            strength = sum_over(concentration, axis)
            return concentration / jnp.expand_dims(strength, axis), strength

        chances, strength = batch_last(kernel)(self.concentration(spec, counts, prior))
        return TableRows(chances, columns_of(spec)), strength

    def sample(self, key: Array, spec: MDPSpec, counts: Array, prior: PseudoCounts) -> TableRows:
        """A posterior draw of the rows."""
        if counts.shape[-1] == 1:  # one next state, as in a bandit, leaves nothing to draw
            return TableRows(jnp.ones(counts.shape), columns_of(spec))
        return TableRows(sample_dirichlet(key, self.concentration(spec, counts, prior)), columns_of(spec))

    @jax.jit
    def after(self, spec: MDPSpec, counts: Array, trajectory: Steps) -> tuple[Self, Array]:
        """The layout and the counts after an episode."""
        column = columns_of(spec).column_of(trajectory.states[:-1], trajectory.states[1:])
        return self, Cells.of(spec, trajectory).subdivided(jnp.asarray(column), counts.shape[-1]).count_into(counts)

    def after_log(self, counts: Array, steps: LoggedSteps) -> tuple[Self, Array]:
        """The same after a log."""
        return self, counts + steps.counts(counts.shape[-1])


def sticks_for(strength: float) -> int:
    """Enough that the last, which takes what is left of the stick, has 2^-23 of it on average."""
    return 1 + math.ceil(23 / math.log2(1 + 1 / strength))


def is_faster(spec: MDPSpec, entries: int) -> bool:
    """Whether rows of so many entries beat dense ones, as `benchmarks/large_tables.py rule` measures.

    An entry costs about the same in either layout, except in a dense row so short that its sums are written out.
    """
    return spec.states > UNROLL and entries < spec.states


def _strength(spec: MDPSpec, prior: PseudoCounts) -> Array | float:
    """The sum of the prior's concentrations in a row."""
    return 1.0 if prior is None else prior * spec.states


@component
class SparseCounts:
    """A belief's `counts` list the next states that each cell has met. It has the methods of `DenseCounts`.

    An entry whose count is 0 is free. The few cells that meet many states, the *hubs*, keep theirs apart.

    Attributes:
        next_states: Shaped like the counts.
        sticks: How many further next states stand for the prior in a draw.
        hubs: Their flat places in `[S, A]`, in rising order.
        hub_counts: `[..., M, S]`, if there are any.
    """

    next_states: Array
    sticks: int
    hubs: tuple[int, ...] = ()
    hub_counts: Array | None = None

    may_rule_out_moves = False

    @classmethod
    def before_data(cls, spec: MDPSpec, sticks: int, entries: int, hubs: tuple[int, ...]) -> tuple[Self, Array]:
        counts = jnp.zeros((*table_shape(spec), entries), jnp.int32)
        return cls(counts, sticks)._with_hubs(counts, hubs)

    def _hub_cells(self) -> tuple[np.ndarray, ...]:
        """The states and the actions of the hubs."""
        return np.divmod(np.array(self.hubs, int), self.next_states.shape[-2])

    def _hub_numbers(self) -> np.ndarray:
        """`[S, A]`: each cell's place among the hubs, or -1."""
        numbers = np.full(self.next_states.shape[-3:-1], -1, np.int32)
        numbers[self._hub_cells()] = np.arange(len(self.hubs))
        return numbers

    def _with_hubs(self, counts: Array, hubs: tuple[int, ...]) -> tuple[Self, Array]:
        """With these cells among the hubs, which take over what they have counted."""
        if set(hubs) <= set(self.hubs):
            return self, counts
        wider = replace(self, hubs=tuple(sorted({*self.hubs, *hubs})))
        rows = (..., *wider._hub_cells(), slice(None))
        hub_counts = summed_by_state(counts[rows], self.next_states[rows], counts.shape[-3])
        if self.hub_counts is not None:
            hub_counts = hub_counts.at[..., np.searchsorted(wider.hubs, self.hubs), :].add(self.hub_counts)
        return replace(wider, hub_counts=hub_counts), counts.at[rows].set(0)

    def _joined(self, counts: Array, next_states: np.ndarray, more: np.ndarray) -> tuple[Self, Array]:
        """With `more` counts of further `next_states` in each row."""
        listed = jnp.concatenate([self.next_states, next_states], -1)
        return replace(self, next_states=listed), jnp.concatenate([counts, more], -1)

    def dense(self, counts: Array) -> Array:
        states = counts.shape[-3]
        check_dense_size(counts.shape[:-1], states)
        table = summed_by_state(counts, self.next_states, states)
        return table if self.hub_counts is None else table.at[..., *self._hub_cells(), :].add(self.hub_counts)

    def with_room(self, counts: Array, entries: int, hubs: tuple[int, ...]) -> tuple[Self, Array]:
        blank = np.zeros((*counts.shape[:-1], entries), np.int32)
        layout, counts = self._with_hubs(counts, hubs)
        return layout._joined(counts, blank, blank)

    def concentration(self, spec: MDPSpec, counts: Array, prior: PseudoCounts) -> Array:
        return DenseCounts().concentration(spec, self.dense(counts), prior)

    def _ending(self, spec: MDPSpec, next_states: Array) -> Array:
        """Every entry of a terminal state leads to that state."""
        if not spec.terminal_states:
            return next_states
        shape = (1,) * spec.stage_dependent + (-1, 1, 1)
        own_states = jnp.arange(spec.states, dtype=jnp.int32).reshape(shape)
        return jnp.where(spec.terminal.reshape(shape), own_states, next_states)

    def _at_hubs(self, at_hubs: np.ndarray | Array, elsewhere: Array) -> Array:
        """A table of entries from two, of which the first broadcasts to the second."""
        is_hub = np.broadcast_to(self._hub_numbers()[..., None] >= 0, (*elsewhere.shape[:-1], 1))
        return jnp.where(is_hub, jnp.broadcast_to(at_hubs, elsewhere.shape), elsewhere)

    def sample(self, key: Array, spec: MDPSpec, counts: Array, prior: PseudoCounts) -> ScatteredRows:
        strength = _strength(spec, prior)
        chances, next_states = sample_with_sticks(
            *split(key), counts, self.next_states, strength, self.sticks, spec.states
        )
        if self.hub_counts is None:
            return ScatteredRows(chances, self._ending(spec, next_states))
        shared = sample_dirichlet(fold_in(key, 2), self.hub_counts + strength / spec.states)
        only_the_last = (jnp.arange(chances.shape[-1]) == chances.shape[-1] - 1).astype(float)
        next_states = self._at_hubs(spec.states + self._hub_numbers()[..., None], next_states)
        return ScatteredRows(self._at_hubs(only_the_last, chances), self._ending(spec, next_states), shared, self.hubs)

    def mean(self, spec: MDPSpec, counts: Array, prior: PseudoCounts) -> tuple[ScatteredRows, Array]:
        """Each row's last entry stands for the uniform row, or in a hub for its own mean."""
        strength = _strength(spec, prior)
        one_more = (*counts.shape[:-1], 1)
        last_weight = jnp.full(one_more, strength, float)
        last_state = jnp.full(one_more, spec.states, jnp.int32)
        shared = jnp.full((*counts.shape[:-3], 1, spec.states), 1 / spec.states)
        if self.hub_counts is not None:
            hub_totals = self.hub_counts.sum(-1, keepdims=True) + strength
            shared = jnp.concatenate([shared, (self.hub_counts + strength / spec.states) / hub_totals], -2)
            numbers = self._hub_numbers()
            last_weight = self._at_hubs(hub_totals[..., np.maximum(numbers, 0), :], last_weight)
            last_state = self._at_hubs(spec.states + 1 + numbers[..., None], last_state)
        weights = jnp.concatenate([jnp.where(counts < 0, jnp.nan, counts), last_weight], -1)
        next_states = jnp.concatenate([self.next_states, last_state], -1)
        totals = weights.sum(-1)
        return ScatteredRows(weights / totals[..., None], self._ending(spec, next_states), shared), totals

    def after_log(self, counts: Array, steps: LoggedSteps) -> tuple[Self, Array]:
        moves = steps.moves
        layout, counts = self._with_hubs(counts, hubs_in(moves))
        others, at_hubs = apart_from_hubs(moves, layout.hubs)
        if layout.hub_counts is not None:
            layout = replace(layout, hub_counts=layout.hub_counts + at_hubs.astype(np.int32))
        more, next_states = side_by_side(others)
        return layout._joined(counts, next_states, more.astype(np.int32))

    def after(self, spec: MDPSpec, counts: Array, trajectory: Steps) -> tuple[Self, Array]:
        cells = Cells.of(spec, trajectory)
        following = trajectory.states[1:]
        if self.hub_counts is None:
            return self._listing(counts, cells, following)
        hub = jnp.where(cells.places >= 0, jnp.asarray(self._hub_numbers()).ravel()[cells.places], -1)
        at_hubs = Cells(hub, (len(self.hubs),), cells.stage_dependent).subdivided(following, spec.states)
        layout = replace(self, hub_counts=at_hubs.count_into(self.hub_counts))
        return layout._listing(counts, cells._replace(places=jnp.where(hub >= 0, -1, cells.places)), following)

    def _listing(self, counts: Array, cells: Cells, following: Array) -> tuple[Self, Array]:
        """After steps that fell in `cells`, none of them a hub, and led to `following` `[H]`."""
        width = counts.shape[-1]
        steps = jnp.arange(len(following))
        is_valid = cells.places >= 0
        row = jnp.maximum(cells.flat, 0)
        listed = self.next_states.reshape(-1, width)
        used = counts.reshape(-1, width)[row] != 0
        holds = used & (listed[row] == following[:, None])

        # The first step to make a new move takes its row's next free entry, and later ones follow it there.
        same_row = is_valid[None] & (row[:, None] == row[None])
        leader = jnp.argmax(same_row & (following[:, None] == following[None]), 1)
        is_new = (leader == steps) & ~holds.any(1)
        new_before = (same_row & is_new[None] & (steps[None] < leader[:, None])).sum(1)
        takes = ~used & (jnp.cumsum(~used, 1) == new_before[:, None] + 1)

        fitting = jnp.where(holds.any(1, keepdims=True), holds, takes)
        has_room = fitting.any(1)
        entry = jnp.argmax(fitting, 1)
        if is_concrete(has_room) and not (has_room | ~is_valid).all():
            raise InputError("this episode has more next states than the belief's environment; use belief.dense()")

        row = jnp.where(is_valid, row, len(listed))  # which drops the step
        counted = counts.reshape(-1, width).at[row, entry].add(1, mode="drop")
        counted = counted.at[jnp.where(has_room, len(listed), row), entry].set(_OVERFLOWED, mode="drop")
        listed = listed.at[row, entry].set(following.astype(jnp.int32), mode="drop")
        return replace(self, next_states=listed.reshape(counts.shape)), counted.reshape(counts.shape)


CountLayout = DenseCounts | SparseCounts
