"""What the columns of a table of transitions stand for: all the states, or each state's own successors."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.mdp.protocols import Spec, Successors
from vsrl_jax.mdp.validation import Table, library_for
from vsrl_jax.xla import loops
from vsrl_jax.xla.backends import by_backend
from vsrl_jax.xla.fusion import unfused


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class AllStates:
    """Column k is state k."""

    states: int
    successors = None

    @property
    def next_states(self) -> np.ndarray:
        """The state that each column stands for. It broadcasts to `[S, K]`."""
        return np.arange(self.states, dtype=np.int32)[None]

    @property
    def is_real(self) -> np.ndarray:
        """Marks the columns that are not padding. It broadcasts to `[S, K]`."""
        return np.ones((1, self.states), bool)

    def values_at(self, values: Array, axis: int = 0) -> Array:
        """Each column's value, from values whose `axis` is of the states. It becomes two that broadcast to `[S, K]`."""
        return jnp.expand_dims(values, axis)

    def state_at(self, here: Array, column: Array) -> Array:
        """The next state that a column stands for, in the rows of the state `here`."""
        return column

    def column_of(self, here: Table, following: Table) -> Table:
        """The column of each move, from a vector of states to one of next states."""
        return following

    def lists(self, here: np.ndarray, following: np.ndarray) -> np.ndarray:
        """Marks the moves that have a column."""
        return np.ones(len(here), bool)

    def packed(self, table: Table) -> Table:
        """A table that broadcasts to `[..., S, A, S]`, as one that broadcasts to `[..., S, A, K]`."""
        return table

    def unpacked(self, table: Array) -> Array:
        """A table `[..., S, A, K]` as `[..., S, A, S]`."""
        return table


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class SuccessorLists:
    """In the rows of state s, column k is `successors[s][k]`. It has the methods of `AllStates`."""

    successors: Successors

    @property
    def next_states(self) -> np.ndarray:
        return successor_table(self.successors)[0]

    @property
    def is_real(self) -> np.ndarray:
        return successor_table(self.successors)[1]

    def values_at(self, values: Array, axis: int = 0) -> Array:
        return unfused(values[:, self.next_states] if axis else _successor_values(self.successors, values))

    def state_at(self, here: Array, column: Array) -> Array:
        return jnp.asarray(self.next_states)[here, column]

    def column_of(self, here: Table, following: Table) -> Table:
        listed = library_for(here).asarray(self.next_states)[here]
        return (listed == following[:, None]).argmax(1).astype(np.int32)

    def lists(self, here: np.ndarray, following: np.ndarray) -> np.ndarray:
        return (self.is_real[here] & (self.next_states[here] == following[:, None])).any(1)

    def packed(self, table: Table) -> Table:
        library = library_for(table)
        states = len(self.successors)
        shape = (*(1,) * (table.ndim - 3), states, 1, -1)
        whole = library.broadcast_to(table, (*table.shape[:-3], states, table.shape[-2], states))
        return library.take_along_axis(whole, self.next_states.reshape(shape), -1) * self.is_real.reshape(shape)

    def unpacked(self, table: Array) -> Array:
        return summed_by_state(table, jnp.broadcast_to(self.next_states[:, None], table.shape), len(self.successors))


Columns = AllStates | SuccessorLists


def columns_for(states: int, successors: Successors | None) -> Columns:
    """The columns of a table of so many states, which lists their successors if they are given."""
    return AllStates(states) if successors is None else SuccessorLists(successors)


def columns_of(spec: Spec) -> Columns:
    """Those of the tables that a spec describes."""
    return columns_for(spec.states, spec.successors)


@functools.partial(jax.jit, static_argnums=2)
def summed_by_state(amounts: Array, next_states: Array, states: int) -> Array:
    """`[..., states]`: the sum for each state of the `amounts` `[..., K]` whose entries name it.

    It adds one column at a time, as a GPU would add up a scatter in no fixed order.
    """
    everywhere = jax.lax.broadcast_to_rank(jnp.arange(states), amounts.ndim)

    def add(table: Array, column: tuple[Array, Array]) -> tuple[Array, None]:
        amount, state = column
        return table + jnp.where(state[..., None] == everywhere, amount[..., None], 0), None

    columns = (jnp.moveaxis(amounts, -1, 0), jnp.moveaxis(next_states, -1, 0))
    return loops.scan(add, jnp.zeros((*amounts.shape[:-1], states), amounts.dtype), columns)[0]


@functools.lru_cache(maxsize=32)
def successor_table(successors: Successors) -> tuple[np.ndarray, np.ndarray]:
    """`successors` as a padded table `[S, K]`, and the mask of its real entries."""
    width = max(map(len, successors))
    table = np.array([row + (-1,) * (width - len(row)) for row in successors], np.int32)
    return np.maximum(table, 0), table >= 0


@functools.lru_cache(maxsize=32)
def _mentions(successors: Successors) -> np.ndarray:
    """`[S, P]`: the flat places in the table that name each state, padded with distinct places past its end."""
    table, real = successor_table(successors)
    places = np.flatnonzero(real)
    named = table.ravel()[places]
    counts = np.bincount(named, minlength=len(table))
    mentions = table.size + np.arange(len(table) * counts.max(), dtype=np.int32).reshape(len(table), -1)
    mentions[np.arange(counts.max()) < counts[:, None]] = places[np.argsort(named, kind="stable")]
    return mentions


def _gathered(successors: Successors, values: Array) -> Array:
    return values[successor_table(successors)[0]]


def _handed_out(successors: Successors, values: Array) -> Array:
    """The same, but 0 in the padding, whose chance is 0. Each state writes its value to the places that name it."""
    table = successor_table(successors)[0]
    mentions = _mentions(successors)
    lanes = values.shape[1:]
    copies = jnp.broadcast_to(values[:, None], (*mentions.shape, *lanes))
    flat = jnp.zeros((table.size, *lanes), values.dtype).at[mentions].add(copies, mode="drop", unique_indices=True)
    return flat.reshape(*table.shape, *lanes)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _successor_values(successors: Successors, values: Array) -> Array:
    """The value of each state's k-th successor, `[S, K, *lanes]`.

    Args:
        successors: For each state, the states that can follow it.
        values: `[S, *lanes]`.
    """
    return _gathered(successors, values)


@_successor_values.defjvp
def _derivative(successors: Successors, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # A gradient transposes this. A gather would become a scatter, which a GPU adds up in no fixed order;
    # handing out becomes a gather and a sum.
    cpu, gpu = (functools.partial(form, successors) for form in (_gathered, _handed_out))
    return _successor_values(successors, *primals), by_backend(*tangents, cpu=cpu, gpu=gpu)
