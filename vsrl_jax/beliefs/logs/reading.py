"""Reads a log, before any environment is known."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.core.sheets import FLAGS, Notation, Sheet, check_file, naming_faults, read_sheet, sheet_of

_REQUIRED = ("action", "reward")  # all that a bandit's log needs
_NAMED = ("stage", "state", "action", "next_state")
_OPTIONAL = ("stage", "state", "next_state", *FLAGS)
_YES = ("1", "1.0", "true", "t", "yes", "y")
_NO = ("0", "0.0", "false", "f", "no", "n", "")


class Column(NamedTuple):
    """A column as its distinct `texts`, and for each row the index of its own."""

    texts: tuple[str, ...]
    codes: np.ndarray

    @classmethod
    def of(cls, sheet: Sheet, name: str) -> Self:
        """A missing value is the empty text."""
        codes, distinct = sheet.cells[name].factorize()
        texts = [str(int(x) if isinstance(x, bool | np.bool_) else x).strip() for x in distinct]
        return cls((*texts, *[""] * bool((codes < 0).any())), np.where(codes < 0, len(texts), codes).astype(np.int32))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Log:
    """Logged steps. They stay on the host, where they are summed in float64, and two logs are equal if their steps are.

    Attributes:
        name: The file's, without its folder; for a table, its number of rows.
        digest: A hash of the steps.
        columns: The stages, states and actions.
        flags: Those of `terminated`, `truncated` and `done` that it has.
        lines: Each step's line in a text file, or its row.
    """

    name: str
    digest: str
    columns: Mapping[str, Column] = dataclasses.field(compare=False, repr=False)
    flags: Mapping[str, np.ndarray] = dataclasses.field(compare=False, repr=False)
    rewards: np.ndarray = dataclasses.field(compare=False, repr=False)
    notation: Notation = dataclasses.field(compare=False, repr=False)
    lines: np.ndarray = dataclasses.field(compare=False, repr=False)
    is_text: bool = dataclasses.field(compare=False, repr=False)

    def refuse(self, wrong: np.ndarray, fault: Callable[[int], str]) -> None:
        """Refuses the first step that is marked `wrong`, by its line or row and by what `fault` says of it."""
        if wrong.any():
            row = int(wrong.argmax())
            where = f"{self.name}: line {self.lines[row]}" if self.is_text else f"row {self.lines[row]} of the log"
            raise InputError(f"{where}: {fault(row)}")

    def text(self, column: str, row: int) -> str:
        """One cell, as it is written. A bandit's log may leave its one state out."""
        return self.columns[column].texts[self.columns[column].codes[row]] if column in self.columns else "0"


class Columns(Protocol):
    """A DataFrame, or a dictionary of arrays."""

    def items(self) -> Iterable[tuple[object, ArrayLike]]: ...


class _Frame(Protocol):
    """A DataFrame of polars."""

    def get_columns(self) -> Sequence[ArrayLike]: ...

    @property
    def columns(self) -> Sequence[str]: ...


LogLike = Log | str | os.PathLike[str] | Columns


def _rewards(sheet: Sheet) -> tuple[np.ndarray, Notation]:
    if sheet.cells["reward"].dtype.kind in "biuf":
        return sheet.cells["reward"].to_numpy(np.float64), Notation(".")
    column = Column.of(sheet, "reward")
    firsts = np.unique(column.codes, return_index=True)[1]
    notation = Notation.of(zip(sheet.cells.index[firsts], column.texts, strict=True), sheet.delimiter or ",")
    values = np.empty(len(column.texts))
    for index, text in enumerate(column.texts):
        try:
            values[index] = notation.amount(text)
        except ValueError as error:
            raise InputError(f"{sheet.place(firsts[index])}: the reward {text!r} {error}") from None
    return values[column.codes], notation


def _flag(sheet: Sheet, name: str) -> np.ndarray:
    column = Column.of(sheet, name)
    for code, text in enumerate(column.texts):
        if text.lower() not in (*_YES, *_NO):
            place = sheet.place(int((column.codes == code).argmax()))
            raise InputError(f"{place}: {sheet.headings[name]} must be true or false, and is {text!r}")
    return np.array([text.lower() in _YES for text in column.texts])[column.codes]


def _log(name: str, sheet: Sheet) -> Log:
    present = list(sheet.cells)
    if sheet.delimiter and sheet.cells.empty:
        raise InputError("it has a header but no steps")
    flags = {flag: _flag(sheet, flag) for flag in FLAGS if flag in present}
    # A step that ends its episode need not say where it led.
    sheet.refuse_missing(x for x in (*_NAMED, "reward") if x in present and not (x == "next_state" and flags))
    rewards, notation = _rewards(sheet)
    columns = {heading: Column.of(sheet, heading) for heading in _NAMED if heading in present}

    hashed = hashlib.sha256(rewards.tobytes())
    for heading, column in columns.items():
        hashed.update(repr((heading, column.texts)).encode() + column.codes.tobytes())
    for heading, marks in flags.items():
        hashed.update(heading.encode() + marks.tobytes())
    lines = sheet.cells.index.to_numpy()
    return Log(name, hashed.hexdigest()[:16], columns, flags, rewards, notation, lines, bool(sheet.delimiter))


@functools.lru_cache(4)  # a run builds its prior anew for each agent and environment
def _with_contents(path: Path, checksum: bytes) -> Log:
    return _log(path.name, read_sheet(path, _REQUIRED, _OPTIONAL))


def _from_file(path: Path) -> Log:
    check_file(path)
    with naming_faults(), path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").digest()
    return _with_contents(path, checksum)


def _columns_in(table: object) -> list[tuple[object, object]]:
    if offers(table, Columns):
        return list(table.items())
    if offers(table, _Frame):
        return list(zip(table.columns, table.get_columns(), strict=True))
    if isinstance(table, np.ndarray) and table.dtype.names:
        return [(name, table[name]) for name in table.dtype.names]
    raise InputError(
        f"it must be a file, a DataFrame of pandas or polars, or a dictionary of arrays, not a {type(table).__name__}"
    )


def read_log(source: LogLike) -> Log:
    """The log in a file, a DataFrame or a dictionary of arrays."""
    if isinstance(source, Log):
        return source
    is_file = isinstance(source, str | os.PathLike)
    try:
        if isinstance(source, str | os.PathLike):
            return _from_file(Path(source).expanduser())
        columns = _columns_in(source)
        if not is_concrete([column for _, column in columns]):
            raise InputError(
                "it is read and checked on the host, so it cannot be traced. Call warm_start outside jit and vmap, "
                "and pass in the belief that it gives. A belief's update can be traced"
            )
        sheet = sheet_of(columns, _REQUIRED, _OPTIONAL)
        return _log(f"{len(sheet.cells)} rows", sheet)
    except InputError as error:
        raise InputError(f"{source if is_file else 'the log'}: {error}") from None
