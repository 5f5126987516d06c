"""Brings the forms in which people write an MDP's tables to the one that `TabularMDP` holds.

`arranged` settles the shapes. What it gives can then be `checked`, once the terminal states are known.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from vsrl_jax.core.components import replace
from vsrl_jax.core.errors import InputError, is_concrete, unknown
from vsrl_jax.mdp import validation
from vsrl_jax.mdp.actions import stand_ins, substituted
from vsrl_jax.mdp.columns import AllStates
from vsrl_jax.mdp.noise import RaggedOutcomeNoise, RewardNoise, TransitionNoise, substituted_noise
from vsrl_jax.mdp.rows import Moves, Rows, TableRows
from vsrl_jax.mdp.sparse import SparseMatrix, SparseTable, is_sparse, sparse_rows
from vsrl_jax.mdp.validation import Table, as_floats, library_for
from vsrl_jax.xla.meshes import on_host

AxisOrder = Literal["state_first", "action_first"]
Given = ArrayLike | SparseMatrix | Sequence["Given"]
_SMALL_TABLE = 2**20  # entries. Up to there, rewards for transitions are kept whole, which mixing and particles need


class Checked(NamedTuple):
    """A model's tables, in which terminal states absorb and each forbidden action acts as its stand-in.

    Attributes:
        extremes: Tables shaped like the `means`, which hold each cell's least and largest reward.
        forbidden: A mask of the cells.
    """

    rows: Rows
    means: Table
    extremes: tuple[Table, ...]
    noise: RewardNoise | None
    forbidden: Table


def _warn_of_dropped(states: np.ndarray) -> None:
    if len(states):
        validation.warn(
            f"the rewards in the rows of the terminal states {np.unique(states).tolist()} are dropped, since an "
            "episode ends on entering one. To pay for arriving there, put the reward on the transitions that lead to "
            "it; otherwise set those rewards to 0"
        )


def _paying_nothing(rewards: Table, terminal: np.ndarray) -> Table:
    """Rewards `[..., S, A]`, with 0 in the states of the mask `terminal`."""
    if not terminal.any():
        return rewards
    if is_concrete(rewards):
        _warn_of_dropped(np.nonzero(terminal[:, None] & (rewards != 0) & np.isfinite(rewards))[-2])
    return library_for(rewards).where(np.broadcast_to(terminal[:, None], rewards.shape), 0.0, rewards)


def expected_rewards(chances: Table, rewards: Table) -> tuple[Table, Table, Table]:
    """The mean, least and largest reward over the last axis, counting only outcomes that can happen."""
    library = library_for(chances, rewards)
    least = library.where(chances > 0, rewards, np.inf).min(-1)
    most = library.where(chances > 0, rewards, -np.inf).max(-1)
    means = (chances * library.where(rewards == -np.inf, 0, rewards)).sum(-1)
    # Rounding must not move a sure reward, or take a mean outside the declared range.
    return np.clip(means, least, most) if library is np else means, least, most


class DenseTables(NamedTuple):
    """Transitions `[..., S, A, S]`, and rewards either `[..., S, A]` or shaped like the transitions."""

    transitions: Table
    rewards: Table

    @property
    def cells(self) -> tuple[int, ...]:
        """`[S, A]` or `[H, S, A]`."""
        return self.transitions.shape[:-1]

    @property
    def _pays_by_transition(self) -> bool:
        return self.rewards.ndim == self.transitions.ndim

    def _absorbing(self, terminal: np.ndarray) -> "DenseTables":
        if not terminal.any():
            return self
        is_over = np.broadcast_to(terminal[:, None, None], self.transitions.shape)
        stay = np.broadcast_to(np.eye(len(terminal))[:, None], self.transitions.shape)
        transitions = library_for(self.transitions).where(is_over, stay, self.transitions)
        if not self._pays_by_transition:
            return DenseTables(transitions, _paying_nothing(self.rewards, terminal))
        if is_concrete(self):
            is_paid = (self.rewards != 0) & np.isfinite(self.rewards) & (self.transitions > 0)
            _warn_of_dropped(np.nonzero(is_over & is_paid)[-3])
        return DenseTables(transitions, library_for(self.rewards).where(is_over, 0.0, self.rewards))

    def _forbidden(self) -> Table:
        marked = self.rewards == -np.inf
        if not self._pays_by_transition or (is_concrete(marked) and not marked.any()):
            return marked.reshape(*self.cells, -1)[..., 0]
        # A reward on a transition that cannot happen forbids nothing, unless the action leads nowhere at all.
        possible = self.transitions > 0
        return (marked & possible).any(-1) | (marked.any(-1) & ~possible.any(-1))

    def checked(self, terminal: np.ndarray, forbidden: Table, noise: RewardNoise | None) -> Checked:
        """With these `terminal` states, and these cells `forbidden` beside those whose reward is -inf."""
        tables = self._absorbing(terminal)
        moves, paid = tables
        forbidden = forbidden | tables._forbidden()
        if (actions := stand_ins(forbidden)) is not None:
            if not is_concrete(actions):
                moves = validation.normalised("transitions", moves)  # the last chance to check rows on the host
            moves = substituted(moves, actions)
            paid = substituted(paid, actions)
            noise = substituted_noise(noise, actions)
        moves = validation.normalised("transitions", moves)
        rows = TableRows(as_floats(moves), AllStates(len(terminal)))
        if not self._pays_by_transition:
            return Checked(rows, paid, (paid,), noise, forbidden)
        means, least, most = expected_rewards(moves, paid)
        if not is_concrete(means) or (least < most).any():
            noise = TransitionNoise(jnp.where(paid == -np.inf, 0, jnp.asarray(paid, float)), noise)
        return Checked(rows, means, (least, most), noise, forbidden)


def _acting_as(moves: Moves, actions: np.ndarray) -> Moves:
    """Moves in order of their cells, where each cell has the entries of the action that it acts as."""
    sources = substituted(np.arange(actions.size).reshape(actions.shape), actions).ravel()
    counts = moves.total().ravel()[sources]
    cells = np.repeat(np.arange(actions.size), counts)
    within = np.arange(len(cells)) - np.searchsorted(cells, cells)
    return moves.where(np.searchsorted(moves.cells, sources)[cells] + within)._replace(cells=cells)


def outcome_rewards(outcomes: Moves, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`expected_rewards`, for listed outcomes and the reward of each."""
    least = np.full(outcomes.shape, np.inf)
    most = np.full(outcomes.shape, -np.inf)
    np.minimum.at(least.reshape(-1), outcomes.cells, rewards)
    np.maximum.at(most.reshape(-1), outcomes.cells, rewards)
    means = outcomes.total(outcomes.amounts * rewards) / np.maximum(outcomes.total(outcomes.amounts), 1e-30)
    return np.clip(means, least, most), least, most


class SparseTables(NamedTuple):
    """The chances of the `merged` moves that can happen, and rewards either `[..., S, A]` or for some moves."""

    chances: Moves
    rewards: Table | Moves

    @property
    def cells(self) -> tuple[int, ...]:
        return self.chances.shape

    def _absorbing(self, terminal: np.ndarray) -> Moves:
        is_over = np.broadcast_to(terminal[:, None], self.cells).ravel()
        ends = np.flatnonzero(is_over)
        _, cells, following, amounts = self.chances.where(~is_over[self.chances.cells])
        own_states = np.unravel_index(ends, self.cells)[-2]
        stays = (np.append(cells, ends), np.append(following, own_states), np.append(amounts, np.ones(len(ends))))
        return Moves(self.cells, *stays).merged()

    def _rows(self, moves: Moves, forbidden: Table) -> tuple[Moves, Table | None]:
        """The moves, checked and normalised, and the stand-ins. Those that can be read are already applied."""
        actions = stand_ins(forbidden)
        if actions is not None and is_concrete(actions):
            moves = _acting_as(moves, np.asarray(actions))
        sums = moves.total(moves.amounts)
        validation.check_sums("transitions", sums, moves.total(moves.amounts < 0) > 0)
        return moves._replace(amounts=moves.amounts / sums.ravel()[moves.cells]), actions

    def checked(self, terminal: np.ndarray, forbidden: Table, noise: RewardNoise | None) -> Checked:
        if isinstance(self.rewards, Moves):
            return self._paid_by_transition(self.rewards, terminal, forbidden, noise)
        means = _paying_nothing(self.rewards, terminal)
        forbidden = forbidden | (means == -np.inf)
        moves, actions = self._rows(self._absorbing(terminal), forbidden)
        rows = sparse_rows(moves)
        if actions is not None:
            rows = rows if is_concrete(actions) else rows.acting_as(actions)
            means = substituted(means, actions)
            noise = substituted_noise(noise, actions)
        return Checked(rows, means, (means,), noise, forbidden)

    def _paid_by_transition(
        self, rewards: Moves, terminal: np.ndarray, forbidden: Table, noise: RewardNoise | None
    ) -> Checked:
        states = np.unravel_index(rewards.cells, self.cells)[-2]
        is_paid = np.isfinite(rewards.amounts) & (self.chances.amounts_at(rewards) > 0)
        _warn_of_dropped(states[terminal[states] & is_paid])
        rewards = rewards.where(~terminal[states])

        moves = self._absorbing(terminal)
        leads_nowhere = (rewards.total(np.isneginf(rewards.amounts)) > 0) & (moves.total() == 0)
        forbidden = forbidden | leads_nowhere | (moves.total(np.isneginf(rewards.amounts_at(moves))) > 0)
        moves, actions = self._rows(moves, forbidden)
        if actions is not None:
            rewards = _acting_as(rewards, np.asarray(actions))
            noise = substituted_noise(noise, actions)
        paid = rewards.amounts_at(moves)
        means, least, most = outcome_rewards(moves, paid)
        if (least < most).any():
            noise = _transition_noise(moves, paid, noise)
        return Checked(sparse_rows(moves), means, (least, most), noise, forbidden)


def _transition_noise(moves: Moves, paid: np.ndarray, noise: RewardNoise | None) -> RewardNoise:
    shape = (*moves.shape, moves.shape[-2])
    if math.prod(shape) > _SMALL_TABLE:
        return RaggedOutcomeNoise.of(moves, paid, noise)
    table = np.zeros(shape)
    table.flat[moves.places] = paid
    return TransitionNoise(as_floats(table), noise)


class PackedTables(NamedTuple):
    """Rows that already have a layout, and mean rewards `[..., S, A]`. They are checked, but not rearranged."""

    rows: Rows
    rewards: Table

    @property
    def cells(self) -> tuple[int, ...]:
        return self.rewards.shape

    def checked(self, terminal: np.ndarray, forbidden: Table, noise: RewardNoise | None) -> Checked:
        chances = validation.normalised("transitions", validation.as_table("transitions", self.rows.chances))
        rows = replace(self.rows, chances=as_floats(chances))
        means = self.rewards
        if terminal.any() and is_concrete(self):
            ends = np.nonzero(np.broadcast_to(terminal[:, None], self.cells))
            with on_host():
                stays = np.asarray(rows.chance_of(tuple(map(jnp.asarray, ends)), jnp.asarray(ends[-2])))
            if (stays < 1 - validation.ROW_TOLERANCE).any() or means[ends].any():
                raise InputError("a sparse model's terminal states must stay put and pay 0; call .dense() first")
        if (actions := stand_ins(forbidden)) is not None:
            means = substituted(means, actions)
        return Checked(rows, means, (means,), noise, forbidden)


def in_layout(rows: Rows, rewards: Given, stages: tuple[int, ...]) -> PackedTables:
    """The tables of a model whose rows are given as an object."""
    means = validation.as_table("rewards", rewards)
    if means.shape != rows.chances.shape[:-1] or means.shape[:-2] != stages:
        raise InputError(
            f"a sparse model needs rewards of shape {(*stages, *rows.chances.shape[-3:-1])}, one for each row of its "
            f"transitions {rows.chances.shape}, got {means.shape}; call .dense() first"
        )
    return PackedTables(rows, means)


def _check_transitions(shape: tuple[int, ...], stages: tuple[int, ...], action_first: bool) -> None:
    wanted = f"[{'H, ' * len(stages)}{'A, S, S' if action_first else 'S, A, S'}]"
    if len(shape) != len(stages) + 3:
        hint = "; for a leading H axis, set stage_dependent" if len(shape) == 4 else ""
        raise InputError(f"transitions must be {wanted}, got shape {shape}{hint}")
    if 0 in shape:
        raise InputError(f"transitions has an empty axis: shape {shape}")
    if shape[:-3] != stages:
        raise InputError(f"transitions has {shape[0]} stages, but the horizon is {stages[0]}")
    if shape[-2 if action_first else -3] != shape[-1]:
        hint = ""
        if shape[-2] == shape[-1]:
            hint = "; this looks like [A, S, S], so give layout='action_first'"
        elif shape[-3] == shape[-1]:
            hint = "; this looks like [S, A, S], so leave layout out"
        elif shape[-3] == shape[-2]:
            hint = f"; this looks like [S, S, A], so use np.moveaxis(transitions, -1, {-3 if action_first else -2})"
        raise InputError(f"transitions must be {wanted}, got shape {shape}{hint}")


def _arranged_rewards(rewards: Table | SparseTable, cells: tuple[int, ...], action_first: bool) -> Table:
    """Rewards for each cell, or for each cell and next state. The number of axes alone decides what they mean."""
    *stages, states, actions = cells
    shape = rewards.shape
    moves = (*stages, actions, states, states) if action_first else (*cells, states)
    if stages and shape == (*stages, states) == (states, actions):
        raise InputError(f"rewards of shape {shape} could be [H, S] or [S, A]; give them as [H, S, A]")
    if shape in (cells, moves, (states,), (*stages, states)):
        table = rewards.dense() if isinstance(rewards, SparseTable) else rewards
        if shape == moves:
            return table.swapaxes(-3, -2) if action_first else table
        return table if shape == cells else library_for(table).broadcast_to(table[..., None], cells)
    lead = "H, " * len(stages)
    hint = ""
    if shape == (*stages, actions, states):
        hint = "; this looks like [A, S], so transpose it"
    elif len(shape) == len(moves) and sorted(shape) == sorted(moves):
        hint = "; rewards for transitions take the same layout as transitions"
    raise InputError(
        f"rewards must be [{lead}S, A] = {cells}, [{lead}S] = {(*stages, states)} or "
        f"[{lead}{'A, S, S' if action_first else 'S, A, S'}] = {moves}, got shape {shape}{hint}"
    )


def _unstacked(table: SparseTable, layout: AxisOrder | None) -> SparseTable:
    """One matrix with a row for each pair of a state and an action, as `[S, A, S]` or `[A, S, S]`."""
    *stages, pairs, states = table.shape
    if layout is None or not states or pairs % states:
        raise InputError(
            f"a sparse matrix of shape {table.shape} needs a row for each pair of a state and an action, and their "
            "order: layout='state_first' if a state's actions are adjacent, or layout='action_first' if it stacks a "
            "matrix for each action. Or give a list of those matrices"
        )
    cells = (states, pairs // states) if layout == "state_first" else (pairs // states, states)
    return table.reshape((*stages, *cells, states))


def _read(name: str, values: Given) -> Table | SparseTable:
    read = SparseTable.of if is_sparse(values) else validation.as_table
    return read(name, values, minus_infinity=name == "rewards")


def arranged(
    transitions: Given, rewards: Given, stages: tuple[int, ...], layout: AxisOrder | None
) -> DenseTables | SparseTables:
    """A user's tables, with the state before the action. Sparse transitions stay sparse."""
    if layout not in (None, "state_first", "action_first"):
        raise unknown("layout", str(layout), ("state_first", "action_first"))
    moves = _read("transitions", transitions)
    paid = _read("rewards", rewards)
    are_lists = [
        isinstance(x, SparseTable) and x.lists_matrices and len(x.shape) > len(stages) + 2 for x in (moves, paid)
    ]
    action_first = are_lists[0] if layout is None else layout == "action_first"
    if any(are_lists) and not action_first:
        raise InputError("a list of sparse matrices holds one for each action, so it needs layout='action_first'")
    if isinstance(moves, SparseTable) and len(moves.shape) == len(stages) + 2:
        stacked = moves.shape
        moves = _unstacked(moves, layout)
        if paid.shape == stacked and stacked[-1] != stacked[-2]:
            paid = paid.reshape(moves.shape)
        elif paid.shape == stacked[:-1]:
            paid = (paid.dense() if isinstance(paid, SparseTable) else paid).reshape(moves.shape[:-1])
            paid = paid.swapaxes(-2, -1) if action_first else paid
    _check_transitions(moves.shape, stages, action_first)

    if isinstance(moves, SparseTable):
        chances = moves.moves(action_first)
        if paid.shape != moves.shape:
            return SparseTables(chances, _arranged_rewards(paid, chances.shape, action_first))
        if is_concrete(paid):
            listed = paid if isinstance(paid, SparseTable) else SparseTable.of("rewards", paid, minus_infinity=True)
            return SparseTables(chances, listed.moves(action_first))
        moves = moves.dense()  # traced rewards for transitions are a dense table of that size already
    moves = moves.swapaxes(-3, -2) if action_first else moves
    return DenseTables(moves, _arranged_rewards(paid, moves.shape[:-1], action_first))


def start_distribution(initial: ArrayLike, states: int) -> Table:
    """The start distribution `[S]`, from itself or from one state's number."""
    table = validation.as_table("initial", initial)
    if table.shape == (states,):
        return validation.normalised("initial", table)
    if table.shape != ():
        raise InputError(
            f"initial must be one state's number or a distribution over the {states} states, got shape {table.shape}"
        )
    if is_concrete(table) and (np.asarray(initial).dtype == bool or table not in np.arange(states)):
        raise InputError(f"initial is {initial!s}, but the states are numbered from 0 to {states - 1}")
    chosen = library_for(table).arange(states) == table
    return chosen / chosen.sum()  # NaN for a traced number that is no state
