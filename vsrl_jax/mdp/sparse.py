"""Reads sparse matrices of SciPy or JAX, and packs listed moves into rows, without ever making a dense table."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np

from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.mdp import validation
from vsrl_jax.mdp.columns import AllStates, SuccessorLists
from vsrl_jax.mdp.rows import Moves, Rows, ScatteredRows, TableRows
from vsrl_jax.mdp.validation import as_floats

MOST_NUMBERS = 2**28  # in the rows of a sparse model
_NARROW = 32  # rows of so many entries are never worth splitting
_SMALL = 2**16  # nor is a table of so many


class _Coordinates(Protocol):
    coords: tuple[np.ndarray, ...]
    data: np.ndarray
    shape: tuple[int, ...]


class SciPyMatrix(Protocol):
    """A sparse matrix or array of SciPy's, in any format."""

    def tocoo(self) -> _Coordinates: ...


class BCOO(Protocol):
    """That of `jax.experimental.sparse`."""

    indices: np.ndarray
    data: np.ndarray
    shape: tuple[int, ...]

    def update_layout(self, *, n_batch: int, n_dense: int) -> Self: ...


class BCSR(Protocol):
    """Likewise."""

    def to_bcoo(self) -> BCOO: ...


SparseMatrix = SciPyMatrix | BCOO | BCSR


def _is_matrix(values: object) -> bool:
    return any(offers(values, kind) for kind in (SciPyMatrix, BCOO, BCSR))


def _items(values: object) -> Sequence[object]:
    """What a list holds, if it may hold matrices."""
    if isinstance(values, np.ndarray) and values.dtype == object:
        return list(values) if values.ndim else ()
    return values if isinstance(values, list | tuple) and values and not np.isscalar(values[0]) else ()


def is_sparse(values: object) -> bool:
    """Whether a table is a sparse matrix, or lists some."""
    items = _items(values)
    return any(map(is_sparse, items)) if items else _is_matrix(values)


class SparseTable(NamedTuple):
    """The stored entries of a table of any shape.

    Attributes:
        indices: `[axes, entries]`.
        lists_matrices: Whether it was given as lists of matrices, which hold one for each action.
    """

    shape: tuple[int, ...]
    indices: np.ndarray
    amounts: np.ndarray
    lists_matrices: bool = False

    @classmethod
    def of(cls, name: str, values: object, *, minus_infinity: bool = False) -> Self:
        """From a sparse matrix, a dense one, or lists of those."""
        if not is_concrete(values):
            raise InputError(
                f"sparse {name} are read on the host, so they cannot be traced. Build the model outside jit and vmap "
                "and pass it in, or give a dense array"
            )
        table = cls._read(name, values)
        validation.check_finite(name, table.amounts, minus_infinity, lambda entry: table.indices[:, entry[0]])
        return table

    @classmethod
    def _read(cls, name: str, values: object) -> Self:
        if offers(values, BCSR):
            values = values.to_bcoo()
        if offers(values, SciPyMatrix):
            listed = values.tocoo()
            return cls(listed.shape, np.array(listed.coords, np.int64), validation.as_numbers(name, listed.data))
        if offers(values, BCOO):
            flat = values.update_layout(n_batch=0, n_dense=0)
            indices = np.asarray(flat.indices, np.int64)
            is_real = (indices < flat.shape).all(1)  # it pads with indices that are out of bounds
            return cls(flat.shape, indices[is_real].T, validation.as_numbers(name, flat.data)[is_real])
        if not is_sparse(values):
            dense = np.atleast_1d(validation.as_numbers(name, values))
            return cls(dense.shape, np.argwhere(dense).T, dense[dense != 0])
        parts = [cls._read(name, item) for item in _items(values)]
        if len(shapes := {part.shape for part in parts}) > 1:
            raise InputError(f"the matrices of {name} must have one shape, and they have {sorted(shapes)}")
        owners = np.repeat(np.arange(len(parts)), [len(part.amounts) for part in parts])
        indices = np.vstack([owners, np.hstack([part.indices for part in parts])])
        lists_matrices = len(parts[0].shape) == 2 or parts[0].lists_matrices
        return cls((len(parts), *parts[0].shape), indices, np.hstack([part.amounts for part in parts]), lists_matrices)

    def reshape(self, shape: tuple[int, ...]) -> Self:
        """As NumPy reshapes an array."""
        places = np.ravel_multi_index(tuple(self.indices), self.shape)
        return self._replace(shape=shape, indices=np.array(np.unravel_index(places, shape)))

    def dense(self) -> np.ndarray:
        """The whole table, for one that is no larger than what is dense already."""
        table = np.zeros(self.shape)
        np.add.at(table, tuple(self.indices), self.amounts)
        return table

    def moves(self, action_first: bool) -> Moves:
        """The entries of a table `[..., S, A, S]`, or `[..., A, S, S]`."""
        order = list(range(len(self.shape) - 1))
        if action_first:
            order[-2:] = order[-1], order[-2]
        shape = tuple(self.shape[axis] for axis in order)
        cells = np.ravel_multi_index(tuple(self.indices[order]), shape)
        moves = Moves(shape, cells, self.indices[-1], self.amounts).merged()
        return moves.where(moves.amounts != 0)


def _widths(moves: Moves) -> np.ndarray:
    """`[S x A]`: each cell's most entries at any stage."""
    return moves.total().reshape(-1, math.prod(moves.shape[-2:])).max(0)


def hubs_in(moves: Moves) -> tuple[int, ...]:
    """The flat places in `[S, A]` of the cells with so many next states that each had better have a dense row.

    For each state, listed rows take 2 A K numbers, where K is the most entries in any, and a hub takes one more.
    There are hubs only if they at least halve that.
    """
    widths = _widths(moves)
    widest_first = np.argsort(-widths, kind="stable")
    costs = 2 * moves.shape[-1] * np.append(widths[widest_first], 1) + np.arange(len(widths) + 1)
    if widths.max() <= _NARROW or 2 * costs.min() > costs[0]:
        return ()
    return tuple(np.sort(widest_first[: costs.argmin()]).tolist())


def apart_from_hubs(moves: Moves, hubs: tuple[int, ...]) -> tuple[Moves, np.ndarray]:
    """The moves of the other cells, and the rows `[..., M, S]` of the `hubs`, which are in rising order."""
    *stages, states, actions = moves.shape
    stage, cell = np.divmod(moves.cells, states * actions)
    is_hub = np.isin(cell, hubs)
    rows = np.zeros((math.prod(stages), len(hubs), states))
    rows[stage[is_hub], np.searchsorted(hubs, cell[is_hub]), moves.following[is_hub]] = moves.amounts[is_hub]
    return moves.where(~is_hub), rows.reshape(*stages, len(hubs), states)


def side_by_side(moves: Moves, least_width: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The amounts and the next states of `merged` moves, in rows `[..., S, A, K]` that are just wide enough."""
    entries = np.arange(len(moves.cells)) - np.searchsorted(moves.cells, moves.cells)
    width = max(entries.max(initial=-1) + 1, least_width)
    amounts = np.zeros((math.prod(moves.shape), width))
    next_states = np.zeros(amounts.shape, np.int32)
    amounts[moves.cells, entries] = moves.amounts
    next_states[moves.cells, entries] = moves.following
    return amounts.reshape(*moves.shape, width), next_states.reshape(*moves.shape, width)


def _over_successors(moves: Moves, pairs: np.ndarray, pair_of: np.ndarray, firsts: np.ndarray) -> TableRows:
    """`pairs` are the flat places in `[S, S]` of the moves, and each state's begin at its entry of `firsts`."""
    states, actions = moves.shape[-2:]
    width = np.diff(firsts).max()
    chances = np.zeros((math.prod(moves.shape), width))
    if width == states:  # the dense layout is then no larger
        chances[moves.cells, moves.following] = moves.amounts
        return TableRows(as_floats(chances.reshape(*moves.shape, width)), AllStates(states))
    chances[moves.cells, pair_of - firsts[moves.cells // actions % states]] = moves.amounts
    successors = tuple(tuple(row.tolist()) for row in np.split(pairs % states, firsts[1:-1]))
    return TableRows(as_floats(chances.reshape(*moves.shape, width)), SuccessorLists(successors))


def _scattered(moves: Moves, hubs: tuple[int, ...]) -> ScatteredRows:
    states, actions = moves.shape[-2:]
    others, shared = apart_from_hubs(moves, hubs)
    chances, next_states = side_by_side(others, least_width=1)
    last_entries = (..., *np.divmod(np.array(hubs, int), actions), -1)
    chances[last_entries] = 1
    next_states[last_entries] = states + np.arange(len(hubs))
    return ScatteredRows(as_floats(chances), jnp.asarray(next_states), as_floats(shared) if hubs else None, hubs)


def sparse_rows(moves: Moves) -> Rows:
    """Rows with these `merged` chances. They list each state's successors, unless scattered ones are far smaller."""
    *stages, states, actions = moves.shape
    pairs, pair_of = np.unique(moves.cells // actions % states * states + moves.following, return_inverse=True)
    firsts = np.searchsorted(pairs, np.arange(states + 1) * states)
    hubs = hubs_in(moves)

    most_successors = int(np.diff(firsts).max())
    widest_row = int(np.delete(_widths(moves), hubs).max(initial=1))
    listed = math.prod(moves.shape) * most_successors
    scattered = math.prod(stages) * states * (2 * actions * widest_row + len(hubs))
    if min(listed, scattered) > MOST_NUMBERS:
        raise InputError(
            f"the rows of {states:,} states and {actions:,} actions, with up to {_widths(moves).max():,} next states "
            f"each, are past the limit of {MOST_NUMBERS:,} numbers"
        )
    if listed <= MOST_NUMBERS and (most_successors <= _NARROW or listed <= max(_SMALL, 2 * scattered)):
        return _over_successors(moves, pairs, pair_of, firsts)
    return _scattered(moves, hubs)
