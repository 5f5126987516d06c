"""Reads an MDP from an .npz file, or from a CSV file with one transition a line."""

import collections
import contextlib
import difflib
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vsrl_jax.core.discounting import horizon_for, refuse_discount
from vsrl_jax.core.errors import InputError, unknown
from vsrl_jax.core.sheets import Notation, is_sheet, plain_name, read_sheet
from vsrl_jax.core.specs import convert
from vsrl_jax.envs.outcomes import MAX_ENTRIES, MOST_STATES, Outcome, from_outcomes
from vsrl_jax.envs.payments import Payments, paying
from vsrl_jax.mdp.names import Names, named
from vsrl_jax.mdp.tables import AxisOrder
from vsrl_jax.mdp.tabular import TabularMDP, with_discount
from vsrl_jax.mdp.validation import ROW_TOLERANCE, warn

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("state", "action", "next_state", "probability", "reward")
_REQUIRED = ("transitions", "rewards", "initial")
_OPTIONAL = ("horizon", "reward_range", "terminal", "stage_dependent", "layout", "discount")


class Line(NamedTuple):
    """One transition, as it is written."""

    number: int
    state: str
    action: str
    next_state: str
    probability: str
    reward: str


def _check_size(states: int, actions: int) -> None:
    if states > MOST_STATES:
        raise InputError(f"it has at least {states:,} states, past the limit of {MOST_STATES:,}")
    if states * actions > MAX_ENTRIES:
        raise InputError(
            f"it has at least {states:,} states and {actions:,} actions, which need a table past the limit of "
            f"{MAX_ENTRIES:,} entries"
        )


def _rough_key(name: str) -> float | str:
    """The same for 2 and 2.0, before the file's notation is known."""
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(name.replace(",", "."))):
            return value
    return name.strip()


class _SizeWatch:
    """Stops a file as soon as its rows so far are too many for a table."""

    def __init__(self) -> None:
        self._names: dict[str, set[float | str]] = {name: set() for name in _COLUMNS[:3]}

    def __call__(self, rows: "pd.DataFrame") -> None:
        for column, seen in self._names.items():
            seen.update(_rough_key(str(name)) for name in rows[column].dropna().unique())
        states, actions, next_states = map(len, self._names.values())
        _check_size(max(states, next_states), actions)


def _lines(path: Path) -> tuple[list[Line], str]:
    """The transitions and the delimiter."""
    sheet = read_sheet(path, _COLUMNS, ("terminated", "done"), _SizeWatch())
    if flags := [heading for name, heading in sheet.headings.items() if name not in _COLUMNS]:
        raise InputError(
            f"the column '{flags[0]}' is not read. Remove it, and end an episode by leading to a state that "
            "stays where it is and pays 0"
        )
    sheet.refuse_missing(_COLUMNS)
    rows = sheet.cells[list(_COLUMNS)].itertuples()
    lines = [Line(number, *(str(cell).strip() for cell in cells)) for number, *cells in rows]
    if not lines:
        raise InputError("it has a header but no transitions")
    return lines, sheet.delimiter or ","


def _numbering(names: Iterable[str], notation: Notation) -> dict[str, int]:
    """Each name's index. Whole numbers are taken in rising order, and other names as they first appear."""
    keys = notation.keys(names)
    order = list(dict.fromkeys(keys.values()))
    indices = {key: index for index, key in enumerate(order if isinstance(order[0], str) else sorted(order))}
    return {name: indices[key] for name, key in keys.items()}


def _in_order(numbering: dict[str, int], notation: Notation) -> tuple[float | str, ...]:
    """What the file calls each index."""
    keys = notation.keys(numbering)
    return tuple(dict.fromkeys(keys[name] for name in sorted(numbering, key=numbering.__getitem__)))


def _amounts(line: Line, notation: Notation) -> tuple[float, float]:
    """A line's probability and reward."""
    amounts = []
    for column, text in (("probability", line.probability), ("reward", line.reward)):
        try:
            amounts.append(notation.amount(text))
        except ValueError as error:
            raise InputError(f"line {line.number}: the {column} {text!r} {error}") from None
    chance, reward = amounts
    if not 0 <= chance <= 1 + ROW_TOLERANCE:
        raise InputError(f"line {line.number}: the probability {line.probability!r} is not between 0 and 1")
    if not (abs(reward) <= 1e30 or reward == -math.inf):
        raise InputError(f"line {line.number}: the reward {line.reward!r} must be finite, within 1e30, or -inf")
    return chance, reward


def _allowed(line: Line, row: Sequence[Outcome]) -> bool:
    """Whether the action of a row, which starts at `line`, may be taken. If so, its chances must sum to 1."""
    total = sum(outcome.chance for outcome in row)
    if any(outcome.reward == -math.inf and (outcome.chance or not total) for outcome in row):
        return False
    if abs(total - 1) > ROW_TOLERANCE:
        hint = "; if they were rounded on saving, save more digits" if abs(total - 1) < 0.05 else ""
        raise InputError(
            f"the probabilities for state {line.state}, action {line.action} (from line {line.number}) "
            f"sum to {total:.8g}, not 1{hint}"
        )
    return True


def _caseless(name: str) -> str:
    return plain_name(name).casefold()


def _refuse_alike(kind: str, names: Iterable[str], appearance: Callable[[str], str]) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        other = spellings.setdefault(appearance(name), name)
        if other != name:
            raise InputError(f"the {kind} {other!a} and {name!a} look alike; spell them the same, or rename one")


def _check_spelling(lines: Sequence[Line]) -> None:
    """Looks for a name written in two ways, which would split its state or action in two."""
    offered = collections.defaultdict(set)
    entered = dict.fromkeys(line.next_state for line in lines)
    for line in lines:
        offered[line.state].add(line.action)
    _refuse_alike("states", (*offered, *entered), _caseless)
    _refuse_alike("actions", dict.fromkeys(line.action for line in lines), plain_name)
    for name in [name for name in offered if name not in entered and re.search(r"[^\d.,+-]", name)][:10]:
        others = [other for other in offered if not offered[other] & offered[name]]
        if alike := difflib.get_close_matches(name, others, n=1, cutoff=0.55):
            warn(f"no line leads to the state {name!r}, and it has actions that {alike[0]!r} lacks; is it misspelt?")


def _start(initial: int | str | None, states: dict[str, int], notation: Notation) -> int:
    if initial is None:
        return 0
    keys = notation.keys([*states, str(initial)])
    given = str(initial)
    for name, index in states.items():
        if keys[name] == keys[given] or plain_name(name) == plain_name(given):
            return index
    raise unknown("initial state", given, sorted(states, key=states.__getitem__)[:20])


def from_csv(path: Path, horizon: int, initial: int | str | None = None) -> TabularMDP:
    """The MDP that a CSV file lists. `initial` is a state as the file writes it, by default the first."""
    lines, delimiter = _lines(path)
    chances = ((line.number, line.probability) for line in lines)
    notation = Notation.of(((line.number, line.reward) for line in lines), delimiter, chances)
    states = _numbering([line.state for line in lines] + [line.next_state for line in lines], notation)
    actions = _numbering((line.action for line in lines), notation)
    names = {index: name for name, index in states.items()}
    sizes = len(names), len(set(actions.values()))

    rows: dict[tuple[int, int], list[Outcome]] = collections.defaultdict(list)
    firsts: dict[tuple[int, int], Line] = {}
    for line in lines:
        cell = (states[line.state], actions[line.action])
        chance, reward = _amounts(line, notation)
        rows[cell].append(Outcome(chance, states[line.next_state], reward))
        firsts.setdefault(cell, line)
    _check_size(*sizes)
    _check_spelling(lines)
    try:
        outcomes = {cell: [o for o in row if o.chance] for cell, row in rows.items() if _allowed(firsts[cell], row)}
    except InputError:
        _refuse_alike("actions", actions, _caseless)  # a and A may be two actions, but not if a row is then short
        raise
    leaving = {state for state, _ in rows}
    if stuck := leaving - {state for state, _ in outcomes}:
        raise InputError(f"no action is allowed in state {names[min(stuck)]}, as every one has a reward of -inf")
    start = _start(initial, states, notation)
    terminal = sorted(names.keys() - leaving)
    if start in terminal:
        raise InputError(f"episodes would start in state {names[start]}, which has no line; give another as initial=")
    reached = {outcome.following for (state, _), row in outcomes.items() if state == start for outcome in row}
    if initial is None and reached == {start} and len(names) > 1:
        raise InputError(
            f"episodes would start in the first state, {names[start]}, which nothing leaves; say where they start "
            "with initial="
        )
    if terminal:
        warn(
            f"{path}: no line starts from {', '.join(repr(names[state]) for state in terminal[:10])}, so episodes end "
            "there. If that is meant, a line on which the state stays where it is and pays 0 says so"
        )
    model = from_outcomes(outcomes, *sizes, start, horizon, terminal)
    return named(model, Names(_in_order(states, notation), _in_order(actions, notation)))


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            refuse_discount(set(archive) - {"discount"})
            arrays = {}
            for name in archive:
                if name not in _REQUIRED + _OPTIONAL:
                    raise unknown("array", name, _REQUIRED + _OPTIONAL)
                try:
                    arrays[name] = np.asarray(archive[name])
                except ValueError as error:
                    raise InputError(
                        f"{name} is not an array of numbers; leave out a key whose value is None, and save sparse "
                        f"matrices as dense ones ({error})"
                    ) from None
            return arrays
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it cannot be read as an .npz file, such as numpy.savez writes: {error}") from None


def _whole(name: str, array: np.ndarray) -> int:
    if array.size != 1 or array.dtype.kind not in "biuf" or not float(array.item()).is_integer():
        raise InputError(f"{name} must be one whole number, got {array.tolist()!r}")
    return int(array.item())


def _from_npz(
    path: Path, horizon: int | None, initial: int | str | None, layout: AxisOrder | None, discount: float | None
) -> TabularMDP:
    arrays = _arrays(path)
    if initial is not None:
        arrays["initial"] = np.asarray(convert("initial", initial, int))
    if missing := [name for name in _REQUIRED if name not in arrays]:
        raise InputError(f"it has no {' or '.join(missing)} array")
    counts = {name: _whole(name, arrays[name]) for name in ("horizon", "stage_dependent") if name in arrays}
    if discount is None and "discount" in arrays:
        discount = convert("discount", arrays["discount"].squeeze().tolist(), float)
    if (horizon := horizon_for(counts.get("horizon") if horizon is None else horizon, discount)) is None:
        raise InputError("it has no horizon, so give horizon=...")
    if layout is None and "layout" in arrays:
        layout = convert("layout", arrays["layout"].astype(str).squeeze().tolist(), AxisOrder)
    return TabularMDP(
        arrays["transitions"],
        arrays["rewards"],
        arrays["initial"],
        horizon,
        arrays.get("reward_range"),
        arrays.get("terminal"),
        bool(counts.get("stage_dependent")),
        layout=layout,
        discount=discount,
    )


def from_file(
    path: str,
    horizon: int | None = None,
    rewards: Payments = None,
    initial: int | str | None = None,
    layout: AxisOrder | None = None,
    discount: float | None = None,
) -> TabularMDP:
    """An .npz file whose keys are `TabularMDP`'s arguments, or a CSV file with one transition a line.

    Args:
        path: The file. It lists transitions if it is .csv, .tsv or .txt, perhaps compressed, or .parquet.
        horizon: The steps in an episode. It overrides an .npz file's.
        rewards: How the mean rewards are paid, if not as the file has it.
        initial: The state in which episodes start, as the file numbers or names it. It overrides an .npz file's.
        layout: `action_first` if an .npz file's transitions are `[A, S, S]`. It overrides the file's.
        discount: What a reward is worth for each step that it is later. It overrides an .npz file's.
    """
    file = Path(path).expanduser()
    try:
        is_misnamed = file.suffix.lower() in (".csv", ".tsv", ".txt") and zipfile.is_zipfile(file)
        if is_misnamed or not is_sheet(file):
            return paying(_from_npz(file, horizon, initial, layout, discount), rewards)
        if (horizon := horizon_for(horizon, discount)) is None:
            raise InputError("a CSV file has no horizon, so give horizon=...")
        if layout is not None:
            raise InputError("a CSV file names its columns, so it takes no layout")
        return paying(with_discount(from_csv(file, horizon, initial), discount), rewards)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
