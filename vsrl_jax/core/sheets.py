"""Reads a log or a list of transitions: its columns, and its numbers and names as people write them.

pandas reads the file or the table.
"""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import itertools
import lzma
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from vsrl_jax.core.errors import InputError

if TYPE_CHECKING:  # slow to load, and most runs read no file
    import pandas as pd

_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is about one or about a thousand
_PLAIN = re.compile(r"-?\d+\.?\d*")
_TRUTHS = {"true": 1.0, "false": 0.0}
FLAGS = ("terminated", "truncated", "done")
# Other names of each column. Headings are compared in lower case, by their letters and digits alone.
_OTHER_NAMES = {
    "stage": "stages",
    "state": "states|obs|observations?|idstatefrom",
    "action": "actions|idaction",
    "reward": "rewards",
    "next_state": "(next|new)(states?|obs|observations?)|idstateto",
    "probability": "probabilities|prob",
    "terminated": "(is|episode)*(terminals?|terminated|terminations?|absorbing)(flags?)?",
    "truncated": "(is|episode|timelimit)*(truncated|truncations?|timeouts?)(flags?)?",
    "done": "(is|episode|game)*(dones?|ended|finished)(flags?)?|(is)?(episode|game)(end|over)|endofepisode",
}
_TEXT = (".csv", ".tsv", ".txt")
_PACKED = (".gz", ".bz2", ".xz", ".zip")
_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xls", ".ods")
_HEADER_LINES = 100  # how far down the header may be
_HEADER_WIDTH = 2**16  # its most characters
_MAX_BYTES = 2**28  # which take minutes and gigabytes to read
_MAX_ROWS = 2**24
_CHUNK = 2**15  # lines between checks of a file's size
_SPARE = 8  # cells past the header's last, which a spreadsheet may pad lines with


@dataclasses.dataclass(frozen=True)
class Notation:
    """How a file writes its numbers. `mark` is its decimal mark, or `None` if the file does not show which."""

    mark: str | None

    @classmethod
    def of(cls, amounts: Iterable[tuple[int, str]], delimiter: str, chances: Iterable[tuple[int, str]] = ()) -> Self:
        """The notation that a file's unambiguous numbers show. Each comes with the number of its line."""
        # A chance is never in the thousands, so any mark in one is decimal.
        clear = ((line, text) for line, text in amounts if not _AMBIGUOUS.fullmatch(_signed(text)))
        shown: dict[str, int] = {}
        for line, text in itertools.chain(chances, clear):
            mark = "," if text.rfind(",") > text.rfind(".") else "."
            if text.count(mark) == 1:
                shown.setdefault(mark, line)
        if len(shown) > 1:
            raise InputError(
                f"line {shown['.']} has a decimal point and line {shown[',']} a decimal comma; "
                "use one of them throughout"
            )
        return cls(next(iter(shown), "." if delimiter == "," else None))

    def read(self, text: str) -> float:
        """The number that a cell spells, which may be a percentage or a fraction. Raises `ValueError` if none."""
        if self.mark == "." and _PLAIN.fullmatch(text):  # nearly every cell, and a log may have millions
            return float(text)
        text = _signed(text)
        if text.endswith("%") and text.count("%") == 1:
            return self.read(text[:-1].strip()) / 100
        if fraction := re.fullmatch(r"([-+]?\d+)/([1-9]\d*)", text):
            return int(fraction[1]) / int(fraction[2])
        if self.mark is None and _AMBIGUOUS.fullmatch(text):
            raise ValueError("could have a decimal mark or a thousands separator; add a 0 to it or remove the mark")
        mark, group = (",", ".") if self.mark == "," else (".", ",")
        if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{group}\s']\d{{3}})+([{mark}]\d*)?", text):
            text = re.sub(rf"[{group}\s']", "", text)
        with contextlib.suppress(ValueError):
            if group not in text and "_" not in text:
                return float(text.replace(mark, "."))
        raise ValueError("is not a number")

    def amount(self, text: str) -> float:
        """As `read`, with true for 1 and false for 0."""
        return _TRUTHS[text.lower()] if text.lower() in _TRUTHS else self.read(text)

    def keys(self, names: Iterable[str]) -> dict[str, float | str]:
        """What each name stands for: its value if all are whole numbers, so that 2.0 is 2, and otherwise itself."""
        names = list(dict.fromkeys(names))
        with contextlib.suppress(ValueError):
            values = {name: self.read(name) for name in names}
            digits = [values[name] for name in names if name.isdigit()]  # 01 beside 1 is a name, as in a tree
            if all(value.is_integer() for value in values.values()) and len(set(digits)) == len(digits):
                return dict(values)
        return {name: name for name in names}


def _signed(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")


def plain_name(name: str) -> str:
    """A name as it looks, whatever Unicode characters and spaces spell it."""
    return " ".join(unicodedata.normalize("NFKC", name).split())


class Sheet(NamedTuple):
    """The wanted columns under our names for them, with NaN for a missing value.

    Attributes:
        cells: Indexed by each row's line in a text file, or else by its number from 0.
        headings: What each column was called.
        delimiter: Of a text file, whose cells are all text.
    """

    cells: pd.DataFrame
    headings: dict[str, str]
    delimiter: str | None = None

    def place(self, row: int) -> str:
        """A row, for a message."""
        return f"{'line' if self.delimiter else 'row'} {self.cells.index[row]}"

    def refuse_missing(self, columns: Iterable[str]) -> None:
        """Refuses the first row that lacks a value in one of these."""
        for name in columns:
            if (missing := self.cells[name].isna().to_numpy()).any():
                raise InputError(f"{self.place(int(missing.argmax()))} has no {name}")


def is_sheet(path: Path) -> bool:
    """Whether a file's name says that it has rows and columns."""
    inner = path.with_suffix("") if path.suffix.lower() in _PACKED else path
    return inner.suffix.lower() in (*_TEXT, *_PARQUET, *_WORKBOOKS)


def _places(headings: Iterable[object], wanted: Sequence[str]) -> dict[str, list[int]]:
    """Where each column that is there stands. Another name counts only where ours is absent."""
    plain = [re.sub(r"[\W_]", "", str(heading)).lower() for heading in headings]
    places = {}
    for name in wanted:
        exact = [place for place, heading in enumerate(plain) if heading == name.replace("_", "")]
        places[name] = exact or [i for i, heading in enumerate(plain) if re.fullmatch(_OTHER_NAMES[name], heading)]
    return {name: found for name, found in places.items() if found}


def _one_each(headings: Sequence[object], wanted: Sequence[str]) -> dict[str, int]:
    places = _places(headings, wanted)
    if twice := [name for name, found in places.items() if len(found) > 1]:
        raise InputError(f"it has two columns for {twice[0]}")
    return {name: place for name, (place,) in places.items()}


def sheet_of(columns: Sequence[tuple[object, object]], required: Sequence[str], optional: Sequence[str]) -> Sheet:
    """The sheet of some (heading, values). Masked values are missing, and rows with no value are left out."""
    import numpy as np
    import pandas as pd

    places = _one_each([heading for heading, _ in columns], (*required, *optional))
    if missing := [name for name in required if name not in places]:
        raise InputError(f"it has no column for {' or '.join(missing)}")
    arrays = {name: np.asanyarray(columns[place][1]) for name, place in places.items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    if set(shapes.values()) != {(arrays[required[0]].size,)}:
        raise InputError(f"its columns must be flat and of one length, and their shapes are {shapes}")
    cells = pd.DataFrame({name: pd.Series(array) for name, array in arrays.items()}).dropna(how="all")
    return Sheet(cells, {name: str(columns[place][0]) for name, place in places.items()})


class _Header(NamedTuple):
    """A text file's headings and its delimiter. No line down to the header has more than `widest` cells."""

    headings: list[str]
    delimiter: str
    widest: int
    quotes_first_cell: bool


def _header(path: Path, required: Sequence[str]) -> _Header:
    """From the first line that names all the required columns. A title may stand above it."""
    import pandas as pd

    whole_lines = {"sep": "\x1f", "quoting": csv.QUOTE_NONE, "names": ["line"], "dtype": str, "na_filter": False}
    lines = [line[:_HEADER_WIDTH] for line in pd.read_csv(path, nrows=_HEADER_LINES + 1, **whole_lines).line]
    nearest: list[str] = []
    for number, line in enumerate(lines[:_HEADER_LINES]):
        for delimiter in ",;\t| ":
            headings = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            nearest = max(nearest, list(_places(headings, required)), key=len)
            is_title = delimiter == " " and not _splits_alike(lines[number + 1 :], len(headings))
            if len(_places(headings, required)) == len(required) and not is_title:
                widest = max(above.count(delimiter) + 1 for above in lines[: number + 1])
                return _Header(headings, delimiter, widest, "".join(lines[number + 1 : number + 2]).startswith('"'))
    lacking = [name for name in required if name not in nearest] or required
    raise InputError(
        f"it needs a header with the columns {', '.join(required)}, separated by commas, semicolons, tabs or spaces; "
        f"it lacks {', '.join(lacking)}"
    )


def _splits_alike(lines: Sequence[str], width: int) -> bool:
    """Whether words that name the columns are a header, with numbers under them, and not a sentence."""
    words = lines[0].split() if lines else []
    return len(words) in (width, width + 1) and any(
        re.fullmatch(r"[-+]?[\d.]+|true|false", word.lower()) for word in words
    )


def _without_row_names(rows: pd.DataFrame, header: _Header) -> pd.DataFrame:
    """R starts each line with the row's name, and gives that no heading. Any other cell past the header is refused."""
    width = len(header.headings)
    if not (too_long := rows.iloc[:, width:].notna().any(axis=1)).any():
        return rows
    # An unquoted comma may instead be a decimal mark.
    could_be_names = header.quotes_first_cell or header.delimiter != ","
    if could_be_names and too_long.all() and rows[0].is_unique and rows.iloc[:, width + 1 :].isna().all(axis=None):
        return rows.iloc[:, 1:]
    raise InputError(
        f"line {too_long.idxmax()} has more cells than the header; is a '{header.delimiter}' inside a value, or do "
        "row names lack a heading?"
    )


def _header_rows(rows: pd.DataFrame, names: Sequence[str], places: dict[str, int]) -> pd.Series:
    """Marks the header, and its repeats in files that were joined."""
    marks = True
    for name in names:
        column = rows[places[name]]
        words = [text for text in column.dropna().unique() if not text.lstrip("-")[:1].isdigit()]
        marks = marks & column.isin([word for word in words if _places([word], [name])])
    return marks


def _text_sheet(
    path: Path, required: Sequence[str], optional: Sequence[str], watch: Callable[[pd.DataFrame], None]
) -> Sheet:
    import pandas as pd

    header = _header(path, required)
    places = _one_each(header.headings, (*required, *optional))
    needed = [places[name] for name in required]
    kept = []
    has_begun = False
    as_text = {"dtype": object, "keep_default_na": False, "na_values": [""], "skipinitialspace": True}
    layout = {"sep": header.delimiter, "names": range(header.widest + _SPARE), "skip_blank_lines": False}
    with pd.read_csv(path, chunksize=_CHUNK, **as_text, **layout) as chunks:
        for rows in chunks:
            rows = rows.set_axis(rows.index + 1).dropna(how="all")
            is_header = _header_rows(rows, required[-2:], places)
            if not has_begun:
                _refuse_data_above(rows.loc[: is_header.idxmax()].iloc[:-1], needed)
                rows = rows.loc[is_header.idxmax() :]
                has_begun = True
            is_comment = rows[0].str.startswith("#", na=False) & rows[needed].isna().any(axis=1)
            rows = _without_row_names(rows[~(is_header.loc[rows.index] | is_comment)], header)
            kept.append(rows.iloc[:, list(places.values())].set_axis(list(places), axis=1))
            if _CHUNK * (len(kept) - 1) >= _MAX_ROWS:
                raise InputError(f"it has more than {_MAX_ROWS:,} lines, which is the limit")
            watch(kept[-1])
    return Sheet(pd.concat(kept), {name: header.headings[place] for name, place in places.items()}, header.delimiter)


def _refuse_data_above(rows: pd.DataFrame, needed: list[int]) -> None:
    for line, *cells in rows[needed].dropna().itertuples():
        if re.fullmatch(r"[-+\N{MINUS SIGN}]?[\d.,]+", cells[-1].strip()):
            raise InputError(f"line {line} is a transition above the header; move the header to the top")


@contextlib.contextmanager
def naming_faults() -> Iterator[None]:
    """Turns a failure to read a file into a refusal."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text; save it as CSV UTF-8") from None
    except ImportError:
        raise InputError("reading Parquet needs pyarrow. Install it with: pip install pyarrow") from None
    except (OSError, ValueError, EOFError, csv.Error, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"it cannot be read: {str(error).strip()}") from None


def check_file(path: Path) -> None:
    """Refuses a workbook, and a file past the limit."""
    if path.suffix.lower() in _WORKBOOKS:
        raise InputError("a workbook cannot be read; save the sheet as CSV")
    with naming_faults():
        if (size := path.stat().st_size) > _MAX_BYTES:
            raise InputError(f"it has {size:,} bytes, and the limit is {_MAX_BYTES:,}; give its numbers as arrays")


def read_sheet(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str],
    watch: Callable[[pd.DataFrame], None] = lambda _: None,
) -> Sheet:
    """The sheet in a Parquet file, or in a text file that may be compressed.

    Args:
        path: The file.
        required: Two or more columns. The last holds numbers.
        optional: Further columns to take if they are there.
        watch: Sees the rows as they are read, and may refuse them.
    """
    import pandas as pd

    check_file(path)
    with naming_faults():
        if path.suffix.lower() not in _PARQUET:
            return _text_sheet(path, required, optional, watch)
        sheet = sheet_of(list(pd.read_parquet(path).items()), required, optional)
    watch(sheet.cells)
    return sheet
