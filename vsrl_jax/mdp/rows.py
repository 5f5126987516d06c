"""The rows of a table of transitions, with one class for each way to store them.

A *cell* is a state and an action, and its *row* is the distribution of the next state. Models, beliefs and channels
call the methods of `Rows`, and do not ask which layout they have.
"""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.core.components import component, replace
from vsrl_jax.mdp.actions import substituted
from vsrl_jax.mdp.columns import AllStates, Columns, summed_by_state
from vsrl_jax.mdp.protocols import Successors
from vsrl_jax.mdp.validation import Table, check_dense_size
from vsrl_jax.sampling.categorical import invert
from vsrl_jax.xla.backends import weighted_lookup
from vsrl_jax.xla.fusion import contract, unfused
from vsrl_jax.xla.lanes import batch_last, pick


class Moves(NamedTuple):
    """The entries of a table `[*shape, S]` that are not 0, on the host.

    Attributes:
        shape: That of the cells, `[S, A]` or `[H, S, A]`.
        cells: Each entry's flat place among them.
        following: Its next state.
        amounts: Its chance, count or reward.
    """

    shape: tuple[int, ...]
    cells: np.ndarray
    following: np.ndarray
    amounts: np.ndarray

    @classmethod
    def listed(cls, amounts: Table, next_states: Table) -> Self:
        """From a table `[*shape, K]`, and the next states of its entries, which broadcast to it."""
        amounts = np.asarray(amounts, float)
        entries = np.nonzero(amounts)
        cells = np.ravel_multi_index(entries[:-1], amounts.shape[:-1])
        return cls(amounts.shape[:-1], cells, np.broadcast_to(next_states, amounts.shape)[entries], amounts[entries])

    @property
    def places(self) -> np.ndarray:
        """Each entry's flat place in the whole table."""
        return self.cells.astype(np.int64) * self.shape[-2] + self.following

    def where(self, kept: np.ndarray) -> Self:
        """Only the marked entries, or those at some indices."""
        return self._replace(cells=self.cells[kept], following=self.following[kept], amounts=self.amounts[kept])

    def merged(self) -> Self:
        """In order of cell and next state, with repeated moves added up."""
        places, owners = np.unique(self.places, return_inverse=True)
        cells, following = np.divmod(places, self.shape[-2])
        return self._replace(cells=cells, following=following, amounts=np.bincount(owners, self.amounts, len(places)))

    def total(self, values: np.ndarray | None = None) -> np.ndarray:
        """The sum in each cell of one value for each entry, or else the number of its entries."""
        return np.bincount(self.cells, values, math.prod(self.shape)).reshape(self.shape)

    def amounts_at(self, other: "Moves") -> np.ndarray:
        """What this table, which is `merged`, holds at each of another's entries."""
        places = np.append(self.places, np.iinfo(np.int64).max)
        found = np.searchsorted(places, other.places)
        return np.where(places[found] == other.places, np.append(self.amounts, 0)[found], 0)


class Step(NamedTuple):
    """Where an episode stands, and its draws for one move. Each array ends in the batch axes.

    Attributes:
        stage: Whose rows to use, or 0 if all stages have the same.
        state: The state that it leaves.
        cell: Its flat place in `[S, A]` or `[H, S, A]`.
        uniform: A draw from [0, 1), which picks an entry of the row.
        spare_uniform: An independent one, for a layout whose entries stand for several states.
    """

    stage: Array
    state: Array
    cell: Array
    uniform: Array
    spare_uniform: Array


class Spread(NamedTuple):
    """How the value V(s') of the next state varies under a belief's mean rows.

    Attributes:
        rows: The same distributions, with entries of their own for the best and the worst next states.
        offsets: V at each of their entries less its mean, shaped like the chances.
        variances: Of each backup r + P V under the belief.
        within: The part of Var(V(s')) that the offsets hide, where an entry stands for many states.
    """

    rows: "Rows"
    offsets: Array
    variances: Array
    within: Array | None = None


@component
class Rows:
    """The base of all layouts. A new one adds its arrays as fields, and defines `expectation` and `landing`.

    The other methods then work through the dense table, unless it overrides them. If the rows depend on the stage,
    every array has a leading axis H. Inside a planner every array also has trailing batch axes, the *lanes*.

    Attributes:
        chances: `[S, A, K]`, of each row's K entries. A model shows them as its `transitions`.
    """

    chances: Array

    lands_cheaply: ClassVar[bool] = False  # whether a GPU can afford to draw a move from every state at once

    def expectation(self, lanes: tuple[int, ...]) -> Callable[[Array], Array]:
        """For one stage's rows: from values `[S, *lanes]` to their means after each cell, `[S, A, *lanes]`."""
        raise NotImplementedError

    def landing(self, step: Step, entry: Array, rank: int) -> Array:
        """The next state of a step that has picked this entry of its row. There are `rank` batch axes."""
        raise NotImplementedError

    def expected(self, values: Array) -> Array:
        """E[V(s')], `[S, A]`, from values `[S]`, for one stage's rows. It works under `vmap`."""
        return batch_last(lambda rows, values: rows.expectation(lanes_of(values.ndim - 1, rows, values))(values))(
            self, values
        )

    def sampler(self, rank: int) -> Callable[[Step], Array]:
        """What draws a step's next state, with `rank` batch axes."""
        table = by_row(self.chances, rank)

        def draw(step: Step) -> Array:
            chances = jnp.moveaxis(pick(table, step.cell, rank), step.cell.ndim - rank, 0)
            return self.landing(step, invert(chances, step.uniform), rank)

        return draw

    @property
    def states(self) -> int:
        return self.chances.shape[-3]

    @property
    def is_whole(self) -> bool:
        """Whether the chances have the shape that the rest of the layout needs."""
        return self.chances.ndim >= 3

    def dense(self) -> Array:
        """The table `[..., S, A, S]`."""
        check_dense_size(self.chances.shape[:-1], self.states)
        if self.chances.ndim > 3:
            return jax.vmap(type(self).dense)(self)
        return jax.vmap(self.expected, out_axes=-1)(jnp.eye(self.states))

    def over_all_states(self) -> "TableRows":
        """The same rows, with a column for every state."""
        return TableRows(self.dense(), AllStates(self.states))

    def aligned(self) -> "TableRows":
        """The same rows in a layout where a batch of them can be averaged entry by entry."""
        return self.over_all_states()

    def scattered(self) -> "ScatteredRows":
        """The same rows, with a next state beside each chance."""
        return self.over_all_states().scattered()

    def moves(self) -> Moves:
        """The moves that can happen. The rows must not be traced."""
        return self.over_all_states().moves()

    def chance_of(self, cells: tuple[Array, ...], following: Array) -> Array:
        """The chance of each of a vector of next states, in the rows that `cells` index."""
        return self.dense()[(*cells, following)]

    def mix(self, other: "Rows", weight: Array | float) -> "Rows":
        """Rows `weight` of the way from these to the `other`'s."""
        return self.over_all_states().mix(other.over_all_states(), weight)

    def acting_as(self, actions: Table) -> "Rows":
        """Each cell takes the row of another of its state's actions, as `actions` `[..., S, A]` say."""
        return self.over_all_states().acting_as(actions)

    def spread(self, values: Array, strength: Array, reward_variance: Array) -> Spread:
        """Of `values` `[S]` or `[H, S]`, if these are means of Dirichlets whose concentrations sum to `strength`."""
        return self.over_all_states().spread(values, strength, reward_variance)

    def surprise(self, drawn: "Rows", values: Array, offsets: Array) -> Array:
        """E[V(s')] under the `drawn` rows less that under these, which `spread` gave with those `offsets`."""
        return ((drawn.dense() - self.dense()) * values[..., None, None, :]).sum(-1)

    @property
    def successors(self) -> Successors | None:
        """For each state, those that can follow it, if the layout lists them."""
        return None

    @property
    def widest_row(self) -> int | None:
        """A bound on the next states of any cell but the `hubs`, if it is known to be below S."""
        return None

    @property
    def hub_cells(self) -> tuple[int, ...]:
        """The flat places in `[S, A]` of the few cells that have more next states than that."""
        return ()

    @property
    def without_chances(self) -> "Rows | None":
        """What a model must keep beside its `transitions` and `successors`, to put the rows together again."""
        return replace(self, chances=None)


def lanes_of(rank: int, *trees: object) -> tuple[int, ...]:
    """The broadcast shape of the last `rank` axes of some arrays."""
    return jnp.broadcast_shapes(*(x.shape[x.ndim - rank :] for x in jax.tree.leaves(trees)))


def by_row(table: Array, rank: int) -> Array:
    """A table `[..., K, *lanes]` with its leading axes as one, for `pick`."""
    return table.reshape(-1, *table.shape[-1 - rank :])


@component
class TableRows(Rows):
    """Rows whose `columns` are fixed: all the states, which is the dense layout, or each state's successors."""

    columns: Columns

    lands_cheaply = True

    def expectation(self, lanes: tuple[int, ...]) -> Callable[[Array], Array]:
        return lambda values: contract(self.chances, self.columns.values_at(values)[:, None], 2)

    def landing(self, step: Step, entry: Array, rank: int) -> Array:
        return self.columns.state_at(step.state, entry)

    def dense(self) -> Array:
        if self.successors is not None:
            check_dense_size(self.chances.shape[:-1], self.states)
        return self.columns.unpacked(self.chances)

    @property
    def is_whole(self) -> bool:
        listed = self.columns.next_states
        return super().is_whole and listed.shape in ((self.states, self.chances.shape[-1]), (1, self.states))

    def aligned(self) -> Self:
        return self

    def scattered(self) -> "ScatteredRows":
        return ScatteredRows(self.chances, jnp.broadcast_to(self.columns.next_states[:, None], self.chances.shape))

    def moves(self) -> Moves:
        return Moves.listed(self.chances, self.columns.next_states[:, None])

    def chance_of(self, cells: tuple[Array, ...], following: Array) -> Array:
        here = cells[-2]
        column = jnp.asarray(self.columns.column_of(here, following))
        return jnp.where(self.columns.state_at(here, column) == following, self.chances[(*cells, column)], 0)

    def _lines_up_with(self, other: Rows) -> bool:
        return isinstance(other, TableRows) and other.columns == self.columns

    def mix(self, other: Rows, weight: Array | float) -> Rows:
        if not self._lines_up_with(other):
            return self.scattered().mix(other, weight)
        return replace(self, chances=self.chances + weight * (other.chances - self.chances))

    def acting_as(self, actions: Table) -> Self:
        return replace(self, chances=substituted(self.chances, actions))

    def spread(self, values: Array, strength: Array, reward_variance: Array) -> Spread:
        columns = self.columns
        axis = strength.ndim

        def kernel(rows: Array, strength: Array, reward_variance: Array, values: Array) -> tuple[Array, Array]:
            following = jnp.expand_dims(columns.values_at(values, axis - 2), axis - 1)
            rows = unfused(rows)
            offsets = unfused(following - jnp.expand_dims(unfused(contract(rows, following, axis)), axis))
            return offsets, unfused(reward_variance + contract(rows, offsets**2, axis) / (strength + 1))

        return Spread(self, *batch_last(kernel)(self.chances, strength, reward_variance, values))

    def surprise(self, drawn: Rows, values: Array, offsets: Array) -> Array:
        chances = drawn.chances if self._lines_up_with(drawn) else self.columns.packed(drawn.dense())
        axis = offsets.ndim - 1
        return batch_last(lambda rows, offsets: unfused(contract(rows, offsets, axis)))(chances, offsets)

    @property
    def successors(self) -> Successors | None:
        return self.columns.successors

    @property
    def widest_row(self) -> int | None:
        return None if self.successors is None else self.chances.shape[-1]

    @property
    def without_chances(self) -> None:
        return None


@component
class ScatteredRows(Rows):
    """Rows that list a next state beside each chance, so that a table takes S A K numbers.

    Attributes:
        next_states: `[S, A, K]`. A state may be listed more than once. S + m stands for a draw from `shared[m]`.
        shared: `[M, S]`, distributions that are too wide to list: the uniform one, or the row of a hub.
        hubs: The flat places in `[S, A]` of the cells that draw from `shared`, if only a few do.
    """

    next_states: Array
    shared: Array | None = None
    hubs: tuple[int, ...] = ()

    def expectation(self, lanes: tuple[int, ...]) -> Callable[[Array], Array]:
        # The cells and the lanes are laid along one axis, once for all stages, so that even one seed fills the vectors.
        states, actions, width = self.chances.shape[:3]
        count = math.prod(lanes)

        def flattened(table: Array) -> Array:
            whole = jnp.broadcast_to(table, (states, actions, width, *lanes))
            return unfused(jnp.moveaxis(whole, 2, 0).reshape(width, -1))

        own_lane = jnp.arange(count, dtype=jnp.int32).reshape(1, 1, 1, *lanes)
        chances = flattened(self.chances)
        targets = states + (0 if self.shared is None else len(self.shared))
        index_type = jnp.uint16 if targets * count <= 2**16 else jnp.uint32  # the narrower saves a quarter of the time
        places = flattened((self.next_states * count + own_lane).astype(index_type))
        is_used = unfused(jnp.abs(chances).sum(1) != 0)

        def mean_of(values: Array) -> Array:
            values = jnp.broadcast_to(values, (states, *lanes))
            if self.shared is not None:
                values = jnp.concatenate([values, (self.shared * values[None]).sum(1)])
            return unfused(weighted_lookup(chances, places, values.ravel(), is_used)).reshape(states, actions, *lanes)

        return mean_of

    def landing(self, step: Step, entry: Array, rank: int) -> Array:
        shape = self.next_states.shape
        listed = self.next_states.reshape(-1, *shape[len(shape) - rank :])
        state = pick(listed, step.cell * shape[-1 - rank] + entry, rank)
        if self.shared is None:
            return state
        count, states = self.shared.shape[-2 - rank :][:2]
        row = pick(by_row(self.shared, rank), step.stage * count + jnp.maximum(state - states, 0), rank)
        return jnp.where(state < states, state, invert(row, step.spare_uniform))

    def dense(self) -> Array:
        check_dense_size(self.chances.shape[:-1], self.states)
        if self.shared is None:
            return summed_by_state(self.chances, self.next_states, self.states)
        table = summed_by_state(self.chances, self.next_states, self.states + self.shared.shape[-2])
        own, drawing = jnp.split(table, [self.states], -1)
        return own + jnp.einsum("...sam,...mt->...sat", drawing, self.shared, precision="highest")

    @property
    def is_whole(self) -> bool:
        return self.chances.shape == self.next_states.shape

    def scattered(self) -> Self:
        return self

    def moves(self) -> Moves:
        listed = Moves.listed(self.chances, np.asarray(self.next_states))
        if self.shared is None:
            return listed
        drawing = listed.where(listed.following >= self.states)
        stages = drawing.cells // math.prod(listed.shape[-2:])
        shared = np.asarray(self.shared).reshape(-1, *self.shared.shape[-2:])[stages, drawing.following - self.states]
        owners, following = np.nonzero(shared)
        drawn = (drawing.cells[owners], following, drawing.amounts[owners] * shared[owners, following])
        own = listed.where(listed.following < self.states)
        return Moves(listed.shape, *(np.concatenate(pair) for pair in zip(own[1:], drawn, strict=True)))

    def chance_of(self, cells: tuple[Array, ...], following: Array) -> Array:
        listed = self.next_states[cells]
        lands = (listed == following[:, None]).astype(float)
        if self.shared is not None:
            stages = [stage[:, None] for stage in cells[:-2]]
            drawn = self.shared[(*stages, jnp.maximum(listed - self.states, 0), following[:, None])]
            lands = jnp.where(listed < self.states, lands, drawn)
        return (self.chances[cells] * lands).sum(1)

    def mix(self, other: Rows, weight: Array | float) -> "ScatteredRows":
        """They list the entries of both."""
        other = other.scattered()
        theirs = other.next_states
        if self.shared is not None:
            theirs = jnp.where(theirs < self.states, theirs, theirs + self.shared.shape[-2])
        sharing = [rows for rows in (self, other) if rows.shared is not None]
        hubs = {*self.hubs, *other.hubs} if all(rows.hubs for rows in sharing) else set()
        return ScatteredRows(
            jnp.concatenate([(1 - weight) * self.chances, weight * other.chances], -1),
            jnp.concatenate([self.next_states, theirs], -1),
            jnp.concatenate([jnp.asarray(rows.shared) for rows in sharing], -2) if sharing else None,
            tuple(sorted(hubs)),
        )

    def acting_as(self, actions: Table) -> Self:
        # Any action of a hub's state may now lead where the hub does.
        count = actions.shape[-1]
        hubs = {hub - hub % count + action for hub in self.hubs for action in range(count)}
        chances = substituted(self.chances, actions)
        next_states = substituted(self.next_states, actions)
        return replace(self, chances=chances, next_states=next_states, hubs=tuple(sorted(hubs)))

    def _values_of_entries(self, values: Array) -> Array:
        """V at each entry, `[..., S, A, K]`, from values `[..., S]`."""
        if self.shared is not None:
            values = jnp.concatenate([values, (self.shared * values[..., None, :]).sum(-1)], -1)
        return _looked_up(values, self.next_states)

    def _split_by_value(self, values: Array) -> tuple["ScatteredRows", Array, Array]:
        """The same rows, with each shared one split into its states of the highest value, of the lowest, and between.

        A decoder moves chance towards the first or the second kind, and so needs entries for them. Only the last entry
        of a row may stand for a shared row, as in a belief's mean.

        Returns:
            The rows, V at each of their entries, and the variance of V that each row has within its entries.
        """
        if self.shared is None:
            return self, self._values_of_entries(values), jnp.zeros(self.chances.shape[:-1])
        stages = values.shape[:-1]
        states = self.states
        spread_out = values[..., None, None, :]  # against the parts of the shared rows, `[..., M, 3, S]`
        highest = spread_out.max(-1, keepdims=True)
        lowest = spread_out.min(-1, keepdims=True)
        is_high = spread_out == highest
        is_low = (spread_out == lowest) & ~is_high
        parts = self.shared[..., None, :] * jnp.concatenate([is_high, is_low, ~is_high & ~is_low], -2)
        sizes = parts.sum(-1, keepdims=True)
        parts = parts / jnp.maximum(sizes, 1e-30)

        between = parts[..., 2:, :]
        middle = jnp.clip((between * spread_out).sum(-1, keepdims=True), lowest, highest)
        variance = (between * (spread_out - middle) ** 2).sum(-1)
        of_parts = jnp.concatenate(jnp.broadcast_arrays(highest, lowest, middle), -1).reshape(*stages, -1)

        last = self.next_states[..., -1:]
        is_shared = last >= states
        which = jnp.maximum(last - states, 0)

        def for_each_cell(table: Array) -> Array:
            """From `[..., M, n]` to what broadcasts to `[..., S, A, n]`."""
            table = table[..., None, :, :]
            return table if table.shape[-2] == 1 else jnp.take_along_axis(table, which, -2)

        chances = self.chances[..., -1:] * for_each_cell(sizes[..., 0])
        part = jax.lax.broadcast_to_rank(jnp.arange(3, dtype=jnp.int32), last.ndim)
        split = ScatteredRows(
            jnp.concatenate([self.chances[..., :-1], chances], -1),
            jnp.concatenate([self.next_states[..., :-1], last + is_shared * (2 * which + part)], -1),
            parts.reshape(*stages, -1, states),
        )
        following = _looked_up(jnp.concatenate([values, of_parts], -1), split.next_states)
        return split, following, is_shared[..., 0] * chances[..., 2] * for_each_cell(variance)[..., 0]

    def spread(self, values: Array, strength: Array, reward_variance: Array) -> Spread:
        rows, following, within = self._split_by_value(unfused(values))
        offsets = unfused(following - unfused((rows.chances * following).sum(-1, keepdims=True)))
        of_rows = ((rows.chances * offsets**2).sum(-1) + within) / (strength + 1)
        return Spread(rows, offsets, unfused(reward_variance + of_rows), within)

    def surprise(self, drawn: Rows, values: Array, offsets: Array) -> Array:
        drawn = drawn.scattered()
        centre = (self.chances * self._values_of_entries(values)).sum(-1, keepdims=True)
        return (drawn.chances * (drawn._values_of_entries(values) - centre)).sum(-1)

    @property
    def widest_row(self) -> int | None:
        return self.chances.shape[-1] if self.shared is None or self.hubs else None

    @property
    def hub_cells(self) -> tuple[int, ...]:
        return self.hubs


def _looked_up(table: Array, index: Array) -> Array:
    flat = index.reshape(*table.shape[:-1], -1)
    return jnp.take_along_axis(table, flat, -1, mode="promise_in_bounds").reshape(index.shape)
