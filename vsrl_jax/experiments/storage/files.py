"""Files that are written whole or not at all, and are checked when they are read."""

import contextlib
import os
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

PathLike = str | os.PathLike[str]
Arrays = dict[str, np.ndarray]
RESULTS = "results.nc"
_ABANDONED = 86_400  # seconds without a write, after which no launch is still at work on a temporary file


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path that replaces `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """Deletes the temporary files that `atomic` left in a folder when its process was killed."""
    for partial in folder.glob(f".*.{'[0-9a-f]' * 32}.partial"):
        with contextlib.suppress(OSError):  # another launch was first, or the folder is only for reading
            if time.time() - partial.stat().st_mtime > _ABANDONED:
                partial.unlink()


def _own_name(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def write_archive(path: Path, arrays: Arrays) -> None:
    """With its name and its number of arrays, which zip's checksums do not cover."""
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays, name=_own_name(path), arrays=len(arrays))  # type: ignore[arg-type]


def read_archive(path: Path) -> Arrays | None:
    """A file's arrays, or `None` if it is missing, damaged or misplaced."""
    try:
        with path.open("rb") as file:
            if zipfile.ZipFile(file).testzip():
                return None
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
        name = arrays.pop("name")
        count = arrays.pop("arrays", None)
        return arrays if name == _own_name(path) and count in (None, len(arrays)) else None
    except (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return None


def marked(records: Arrays) -> Arrays:
    """A prefix keeps records' names apart from a file's own."""
    return {f"_{name}": x for name, x in records.items()}


def unmarked(arrays: Arrays) -> Arrays:
    """The records among a file's arrays."""
    return {name[1:]: x for name, x in arrays.items() if name.startswith("_")}
