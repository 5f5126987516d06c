"""A world drawn as a map."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from vsrl_jax.core.components import replace
from vsrl_jax.core.discounting import horizon_for
from vsrl_jax.core.errors import InputError, check_number
from vsrl_jax.envs.outcomes import MOST_STATES, Outcome, from_outcomes
from vsrl_jax.envs.payments import Payments, paying
from vsrl_jax.mdp.names import WALL, Names, named
from vsrl_jax.mdp.tabular import TabularMDP, with_discount
from vsrl_jax.mdp.validation import warn

FOUR_ROOMS = ("S..#...", "..2....", "...#...", "#.###.#", "...#...", ".......", "...#..G")
_PAYS = {"S": 0.0, ".": 0.0, "G": 1.0, **{str(digit): digit / 10 for digit in range(10)}}
_MOVES = {"left": (0, -1), "down": (1, 0), "right": (0, 1), "up": (-1, 0)}  # in FrozenLake's order
_LONGEST_FILE = 4 * MOST_STATES  # characters, which leaves room for walls
_MOST_DISTANCES = 2**24  # that are measured to choose a horizon, which takes some seconds


def _lines_in(path: str) -> list[str]:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(_LONGEST_FILE + 1)
    except (OSError, UnicodeError) as error:
        raise InputError(f"map is a list of rows, as in map=[S.,.G], or a UTF-8 text file: {error}") from None
    if len(text) > _LONGEST_FILE:
        raise InputError(f"the map {path} is past the limit of {_LONGEST_FILE:,} characters")
    return text.splitlines()


def _without_margins(lines: Sequence[str]) -> dict[int, str]:
    """The rows that are not blank, by their number as written. Spaces around them go only if no column moves."""
    written = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    margins = {number: len(line) - len(line.lstrip()) for number, line in written.items()}
    if len(set(margins.values())) > 1:
        raise InputError(
            f"row {max(margins, key=margins.__getitem__)} of the map begins with more spaces than another, so its "
            "columns do not line up. A space is no cell: write . for an open cell and # for a wall"
        )
    if padded := [number for number, line in enumerate(lines, 1) if line != line.strip()]:
        warn(f"spaces around the map's rows are left out, first in row {padded[0]}; write . for an open cell")
    return {number: line.strip() for number, line in written.items()}


def _checked(lines: Sequence[str]) -> tuple[str, ...]:
    """The map's rows, or a refusal that counts them as they were written."""
    rows = _without_margins([str(line).rstrip("\r\n") for line in lines])
    width = len(next(iter(rows.values()), ""))
    for number, row in rows.items():
        for column, letter in enumerate(row, 1):
            if letter != WALL and letter not in _PAYS:
                raise InputError(f"row {number}, column {column} of the map is {letter!r}; use S, G, #, . or a digit")
        if len(row) != width:
            raise InputError(f"row {number} of the map ends at column {len(row)}, and the first row at column {width}")
    letters = "".join(rows.values())
    if set(letters) - {"S", "G"} == {"0", "1"}:
        raise InputError(
            "this map is drawn in 0 and 1: is it a maze? Then write # for a wall and . for an open cell. If each 1 "
            "is a prize of a tenth, write . for each 0"
        )
    if "S" not in letters:
        raise InputError(f"none of the map's {len(rows)} rows and {width} columns has a start; mark one with S")
    if (states := len(letters) - letters.count(WALL)) > MOST_STATES:
        raise InputError(f"the map has {states:,} open cells, past the limit of {MOST_STATES:,}")
    return tuple(rows.values())


def _neighbours(is_open: np.ndarray) -> np.ndarray:
    """`[S, 4]`: the state that each move leads to."""
    ys, xs = np.nonzero(is_open)
    own = np.arange(len(ys))
    states = np.full(np.add(is_open.shape, 2), -1)  # with a border of walls
    states[ys + 1, xs + 1] = own
    ahead = np.stack([states[ys + 1 + dy, xs + 1 + dx] for dy, dx in _MOVES.values()], 1)
    return np.where(ahead < 0, own[:, None], ahead)


def _farthest_prize(neighbours: np.ndarray, starts: np.ndarray, prizes: np.ndarray) -> int:
    """The most moves from a start to a prize that can be reached from it."""
    from scipy.sparse import csgraph, csr_matrix

    states = len(neighbours)
    sources, targets = sorted((starts, prizes), key=len)  # a path is as long in either direction
    if len(sources) * states > _MOST_DISTANCES:
        raise InputError("the map has too many starts and prizes to measure the paths between them; give horizon=...")
    moves = csr_matrix((np.ones(neighbours.size), (np.arange(states).repeat(4), neighbours.ravel())), (states, states))
    distances = csgraph.dijkstra(moves, indices=sources, unweighted=True)[:, targets]
    return int(distances.max(initial=0, where=np.isfinite(distances)))


def _time_to_collect(distance: int, slip: float) -> int:
    """Steps enough to walk this far and then be paid: twice the distance, or half again the expected walk."""
    chance_ahead = max(1 - slip, 1 / 3)  # past a slip of 2/3, a move sideways is the likeliest to go ahead
    return max(2 * distance, math.ceil(1.5 * distance / chance_ahead))


def gridworld(
    map: str | tuple[str, ...] | None = None,
    slip: float = 0.1,
    horizon: int | None = None,
    rewards: Payments = None,
    discount: float | None = None,
) -> TabularMDP:
    """A map with walls and prizes. By default, four rooms with a near small prize and a far large one.

    The states are the open cells, row by row. The actions are left, down, right and up, and a move into a wall or
    off the map stays put.

    Args:
        map: Its rows, as a list, a text of several lines or a text file. `S` starts, `#` is a wall, `G` pays 1 for
            each step that is taken from it, a digit pays that many tenths, and `.` nothing.
        slip: The chance of moving at a right angle to the chosen way, half to each side.
        horizon: The steps in an episode; by default twice the sum of the rows and the columns, or what the discount
            implies. If the farthest prize needs more, it is twice the moves to that, or more if they often slip.
        rewards: How the mean rewards are paid, if not exactly.
        discount: What a reward is worth for each step that it is later.
    """
    check_number("slip", slip, 0, 1)
    rows = _checked(FOUR_ROOMS if map is None else _lines_in(map) if isinstance(map, str) else map)
    drawing = np.array([list(row) for row in rows])
    neighbours = _neighbours(drawing != WALL)
    letters = drawing[drawing != WALL]
    pays = [_PAYS[letter] for letter in letters]
    is_start = letters == "S"

    steps = cast(int, horizon_for(horizon, discount, 2 * sum(drawing.shape)))
    if horizon is None:
        distance = _farthest_prize(neighbours, np.flatnonzero(is_start), np.flatnonzero(pays))
        steps = max(steps, _time_to_collect(distance, slip))

    turns = {0: 1 - slip, 1: slip / 2, 3: slip / 2}  # in right angles, each with its chance
    outcomes = {
        (state, action): [Outcome(chance, ahead[(action + turn) % 4], pays[state]) for turn, chance in turns.items()]
        for state, ahead in enumerate(neighbours.tolist())
        for action in range(4)
    }
    model = from_outcomes(outcomes, len(letters), 4, is_start / is_start.sum(), steps, (), sparse=True)
    model = with_discount(paying(replace(model, reward_range=(0.0, 1.0)), rewards), discount)
    return named(model, Names(tuple(range(len(letters))), tuple(_MOVES), grid=rows))
