"""The results file: netCDF-4, followed by a checksum that other readers pass over.

HDF5's own checksums would not do. They leave out the heap that holds text, and on a zeroed heap HDF5 never returns.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import h5netcdf
import h5py
import numpy as np

from vsrl_jax.core.errors import InputError
from vsrl_jax.experiments.storage import dataset
from vsrl_jax.experiments.storage.dataset import ATTRS, DIMS, Timings
from vsrl_jax.experiments.storage.manifest import Manifest, check_format
from vsrl_jax.experiments.storage.records import Slab, absent

if TYPE_CHECKING:
    import xarray as xr

_MARK = b"vsrl_jax sha256 "  # and 64 digits
_SEALED = "sealed"  # an empty group, which says that a checksum should follow
_SMALL = 2**26  # a file of fewer bytes is read at once


def _seal(file: BinaryIO, size: int) -> bytes:
    """What follows a file's first `size` bytes."""
    checksum = hashlib.sha256()
    file.seek(0)
    for start in range(0, size, 2**20):
        checksum.update(file.read(min(2**20, size - start)))
    return _MARK + checksum.hexdigest().encode()


def _check(file: BinaryIO) -> None:
    """Raises `ValueError` if a file does not match its checksum."""
    size = max(0, file.seek(0, os.SEEK_END) - len(_MARK) - 64)
    file.seek(size)
    if (seal := file.read()).startswith(_MARK):
        if seal != _seal(file, size):
            raise ValueError("its checksum does not match")
    else:
        # A copy, as by nccopy, keeps the group but has nothing past the end that its superblock gives.
        file.seek(0)
        head = file.read(52).ljust(52)
        place = {0: 40, 1: 44}.get(head[8], 28)
        with h5py.File(file, "r") as raw:
            if _SEALED in raw and int.from_bytes(head[place : place + 8], "little") == size:
                raise ValueError("its checksum is overwritten")
    file.seek(0)


def _reserve(path: Path, size: int) -> None:
    """Meets a limit on file size or a full disk before HDF5 does, since it cannot close a file after that."""
    with path.open("wb") as file:
        file.truncate(size)
    disk = os.statvfs(path) if os.name == "posix" else None
    if disk and disk.f_blocks and disk.f_bavail * disk.f_frsize < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path.parent))


def _write_coordinate(file: h5netcdf.File, name: str, axes: tuple[str, ...], values: np.ndarray) -> None:
    """In the encoding that xarray reads back as the same type."""
    if values.dtype == bool:
        file.create_variable(name, axes, data=values.astype(np.int8)).attrs["dtype"] = "bool"
    elif values.dtype == object:
        file.create_variable(name, axes, h5py.string_dtype(), data=values)
    else:
        file.create_variable(name, axes, data=values, fillvalue=np.nan if values.dtype.kind == "f" else None)


def write(path: Path, manifest: Manifest, slabs: Iterable[Slab], timings: Timings) -> None:
    """Writes results slab by slab, so that memory stays flat."""
    coords = dataset.coordinates(manifest)
    shapes = dataset.variables(manifest)
    attrs = dataset.attributes(manifest, timings)
    finished = np.zeros((len(manifest["configs"]), manifest["seeds"]), bool)
    headers = 2**16 + sum(2**10 + values.nbytes for _, values in coords.values()) + 4 * len(str(attrs["settings"]))
    _reserve(path, dataset.result_bytes(manifest) + finished.nbytes + headers)
    # Nobody else knows of this file, and HDF5's own lock fails where there is no `flock`.
    with h5netcdf.File(path, "w", locking=False) as file:
        file.dimensions = {axis: len(coords[axis][1]) for axis in DIMS}
        for name, (axis, values) in coords.items():
            _write_coordinate(file, name, (axis,), values)
        for name, (axes, dtype) in shapes.items():
            for axis in sorted(axes.keys() - file.dimensions.keys()):
                file.dimensions[axis] = axes[axis]
            array = file.create_variable(name, tuple(axes), dtype, fillvalue=dtype.type(absent(dtype)))
            array.attrs.update(ATTRS.get(name, {}))
            if dtype.kind == "i":  # with this attribute, readers would turn the integers into floats
                del array.attrs["_FillValue"]
        _write_coordinate(file, "finished", DIMS[:2], finished)
        file.attrs.update(attrs, coordinates=" ".join([*sorted(coords.keys() - set(DIMS)), "finished"]))
        file.create_group(_SEALED)
    with h5py.File(path, "r+", locking=False) as raw:
        raw["finished"][...] = dataset.fill({name: raw[name] for name in shapes}, manifest, slabs).astype(np.int8)
    with path.open("rb+") as sealed:
        sealed.write(_seal(sealed, path.stat().st_size))


@contextlib.contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, RuntimeError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not netCDF ({error}); launch again to rebuild it") from None


def read_manifest(path: Path) -> Manifest:
    """That of a results file, which is checked for damage."""
    with _naming_damage(path), path.open("rb") as file:
        _check(file)
        with h5py.File(file, "r") as raw:
            return json.loads(raw.attrs["settings"])


def is_small(path: Path) -> bool:
    """Whether `open_file` reads a file whole, and so does not keep it open."""
    return path.stat().st_size < _SMALL


def open_file(path: Path, check: bool = True) -> xr.Dataset:
    """A results file, checked for damage, and read lazily if it is large. Nothing in it is imported or run."""
    import xarray as xr

    with contextlib.ExitStack() as stack:
        with _naming_damage(path):
            # Through a handle, since libraries take a name that is already open for the same file, even once replaced.
            file = stack.enter_context(path.open("rb"))
            if check:
                _check(file)
            opened = xr.open_dataset(file, engine="h5netcdf", cache=False, decode_times=False, decode_timedelta=False)
            results = dataset.with_window(stack.enter_context(opened).copy())
            small = is_small(path)
            if small:
                results.load()
        check_format(results.attrs.get("format_version"), path)
        if not small:
            results.set_close(stack.pop_all().close)
    return results
