"""A log's steps, numbered and checked for one table.

Most logs flag the steps that end their episodes, where a table has a terminal state for that.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from vsrl_jax.beliefs.checks import outside_range, possible_moves
from vsrl_jax.beliefs.logs.reading import Log
from vsrl_jax.beliefs.options import table_shape
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.sheets import Notation, plain_name
from vsrl_jax.mdp.columns import columns_of
from vsrl_jax.mdp.names import NamedSpec, Names
from vsrl_jax.mdp.protocols import MDPSpec, Spec
from vsrl_jax.mdp.rows import Moves
from vsrl_jax.mdp.validation import Table

UNSAID = -1  # a next state that the log leaves out
_LISTED = 10  # names in a message


def _at_the_horizon(log: Log, horizon: int, here: np.ndarray, following: np.ndarray) -> np.ndarray:
    """Marks the steps that are the last which an episode can have. An episode's steps follow on from each other."""
    is_last = np.any([*log.flags.values(), following != np.roll(here, -1)], 0)
    rows = np.arange(len(here))
    firsts = np.maximum.accumulate(np.where(np.append(True, is_last[:-1]), rows, 0))
    return rows - firsts + 1 == horizon


def _among(moves: frozenset[tuple[int, ...]], spec: MDPSpec, *columns: np.ndarray) -> np.ndarray:
    """Marks the steps whose state, action and perhaps next state are those of one of the moves."""
    sizes = (spec.states, spec.actions, spec.states)[: len(columns)]
    listed = [np.ravel_multi_index(move[: len(columns)], sizes) for move in moves]
    return np.isin(np.ravel_multi_index(columns, sizes, "clip"), listed) & (columns[-1] != UNSAID)


def _flagged(log: Log, spec: MDPSpec, at_horizon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps that surely end an episode, and those that may only have been cut short."""
    none = np.zeros(len(log.rewards), bool)
    if "terminated" in log.flags:
        return log.flags["terminated"], none
    done = log.flags.get("done", none)
    if "truncated" in log.flags:
        return done & ~log.flags["truncated"], none
    return none, done & ~at_horizon & bool(spec.terminal_states)


def with_endings(
    log: Log, spec: MDPSpec, names: Names | None, here: np.ndarray, taken: np.ndarray, following: np.ndarray
) -> np.ndarray:
    """The next states, with the terminal state for each step that ends its episode."""
    at_horizon = _at_the_horizon(log, spec.horizon, here, following)
    ends, perhaps = _flagged(log, spec, at_horizon)
    if names and names.endings:  # the table says which moves end an episode, so a flag is needed only after a reset
        was_reset = (following == UNSAID) | np.isin(following, names.starts)
        could_end = _among(names.endings, spec, here, taken)
        is_listed, may_go_on = (_among(x, spec, here, taken, following) for x in (names.endings, names.unsure))
        if not log.flags.keys() & {"terminated", "done"}:
            log.refuse(may_go_on, lambda _: "this move may or may not end the episode, so it needs a column terminated")
        ends = ends | (is_listed & ~may_go_on) | (perhaps & could_end & (was_reset | may_go_on))
    else:
        ends = ends | perhaps

    ends = ends & ~np.isin(following, spec.terminal_states)
    if len(spec.terminal_states) == 1:
        following = np.where(ends, spec.terminal_states[0], following)
    elif spec.terminal_states:
        log.refuse(ends, lambda _: "it ends its episode, so its next_state must say in which of the terminal states")
    else:
        log.refuse(ends & ~at_horizon, lambda _: "it is terminated early, but the environment has no terminal state")
    log.refuse(following == UNSAID, lambda _: "it has no next_state")
    return following


def _number(text: str, notation: Notation) -> float | None:
    with contextlib.suppress(ValueError):
        return notation.amount(text)
    return None


def _indices(names: Sequence[float | str], notation: Notation) -> dict[float | str | None, int]:
    """The index behind each name. Where no name looks like a number, an index also stands for itself."""
    indices: dict[float | str | None, int] = {
        plain_name(name) if isinstance(name, str) else name: index for index, name in enumerate(names)
    }
    if all(isinstance(name, str) and _number(name, notation) is None for name in names):
        indices |= {index: index for index in range(len(names))}
    return indices


def _choices(names: Sequence[float | str]) -> str:
    if isinstance(names, range):
        return f"a whole number from 0 to {len(names) - 1}"
    texts = [repr(name) if isinstance(name, str) else f"{name:.0f}" for name in names[:_LISTED]]
    return f"one of the environment's: {', '.join(texts)}{', ...' if len(names) > _LISTED else ''}"


def _numbered(log: Log, heading: str, names: Sequence[float | str]) -> np.ndarray:
    """A column as indices into `names`. It may be left out if there is only one."""
    if heading not in log.columns:
        if len(names) > 1:
            reason = "stages are learned apart" if heading == "stage" else "the environment has several states"
            raise InputError(f"the log ({log.name}) needs a column {heading}, since {reason}")
        return np.zeros(len(log.rewards), int)
    column = log.columns[heading]
    indices = _indices(names, log.notation)
    found = [indices.get(plain_name(text), indices.get(_number(text, log.notation), UNSAID)) for text in column.texts]
    numbers = np.array(found, int)[column.codes]
    is_blank = np.array([not text for text in column.texts], bool)[column.codes]
    log.refuse(
        (numbers == UNSAID) & ~is_blank,
        lambda row: f"the {heading} {log.text(heading, row)!r} must be {_choices(names)}",
    )
    return numbers


class LoggedSteps(NamedTuple):
    """Each array has an entry for each row of `log`.

    Attributes:
        spec: The layout of the tables that the steps are counted in.
        stages: 0, unless they are learned apart.
        valid: False for a step from a terminal state, which as in an episode does not count.
    """

    log: Log
    spec: MDPSpec
    stages: np.ndarray
    states: np.ndarray
    actions: np.ndarray
    following: np.ndarray
    valid: np.ndarray

    @classmethod
    def of(cls, log: Log, spec: MDPSpec, environment: Spec) -> Self:
        """Refuses a step that cannot have happened. The `environment` may have names for its states and actions."""
        names = environment.names if isinstance(environment, NamedSpec) else None
        states, actions = (names.states, names.actions) if names else (range(spec.states), range(spec.actions))
        here = _numbered(log, "state", states)
        taken = _numbered(log, "action", actions)
        stages = _numbered(log, "stage", range(spec.horizon)) if spec.stage_dependent else np.zeros_like(here)
        following = with_endings(log, spec, names, here, taken, _numbered(log, "next_state", states))
        steps = cls(log, spec, stages, here, taken, following, ~spec.terminal[here])

        rewards = log.rewards
        log.refuse(~(np.abs(rewards) <= 1e30), lambda row: f"the reward {rewards[row]} must be finite, within 1e30")
        if (bounds := spec.reward_range) is not None:
            outside = steps.valid & outside_range(rewards, bounds)
            log.refuse(outside, lambda row: f"the reward {rewards[row]:.8g} is outside the reward range {bounds}")
        steps._refuse_moves(~possible_moves(spec, here, steps.following), "the environment")
        return steps

    def check_allowed(self, concentration: Table) -> None:
        """Refuses a move whose concentration is 0. That is in the layout of the transitions, or broadcasts to it."""
        width = columns_of(self.spec).is_real.shape[1]
        allowed = np.broadcast_to(np.asarray(concentration) > 0, (*self.shape, width)).reshape(-1, width)
        self._refuse_moves(~allowed[self.cells, self.columns], "the prior's concentration")

    def _refuse_moves(self, wrong: np.ndarray, source: str) -> None:
        """Refuses the first of the marked moves, as one that `source` rules out."""

        def fault(row: int) -> str:
            state, action, following = (self.log.text(name, row) for name in ("state", "action", "next_state"))
            return f"{source} rules out the move from state {state} to state {following} under action {action}"

        self.log.refuse(wrong, fault)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the reward table."""
        return table_shape(self.spec)

    @property
    def cells(self) -> np.ndarray:
        """Each step's flat place in the reward table."""
        return (self.stages * self.spec.states + self.states) * self.spec.actions + self.actions

    @property
    def columns(self) -> np.ndarray:
        """Each step's place in its row of transitions."""
        return np.asarray(columns_of(self.spec).column_of(self.states, self.following))

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum in each cell of one value for each step, in float64."""
        sums = np.bincount(self.cells[self.valid], values[self.valid], math.prod(self.shape))
        return sums.reshape(self.shape)

    def lookup(self, table: np.ndarray) -> np.ndarray:
        """Each step's entry of a table shaped like the rewards."""
        return table.ravel()[self.cells]

    def counts(self, width: int) -> np.ndarray:
        """The transitions, in rows of this width."""
        places = (self.cells * width + self.columns)[self.valid]
        return np.bincount(places, minlength=math.prod(self.shape) * width).astype(np.int32).reshape(*self.shape, width)

    @property
    def moves(self) -> Moves:
        """The next states that each cell led to, and how often."""
        return Moves(self.shape, self.cells, self.following, np.ones(len(self.valid))).where(self.valid).merged()

    @property
    def visits(self) -> np.ndarray:
        """Of each cell, in float64."""
        return self.total(np.ones(len(self.valid)))

    @property
    def averages(self) -> np.ndarray:
        """The mean reward in each cell, or 0 where there is none."""
        return self.total(self.log.rewards) / np.maximum(self.visits, 1)
