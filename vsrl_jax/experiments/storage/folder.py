"""An output folder: its blocks, the manifest of each launch that has worked in it, and its results file.

Results are read from that file, or else from the blocks of a launch that has published none yet.
"""

from __future__ import annotations

import contextlib
import functools
import json
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vsrl_jax.core.errors import InputError
from vsrl_jax.core.grouping import positions
from vsrl_jax.experiments.storage import dataset, legacy, netcdf
from vsrl_jax.experiments.storage.blocks import Store
from vsrl_jax.experiments.storage.caveats import ResultWarning, warned
from vsrl_jax.experiments.storage.dataset import Timings, manifest_of, slabs_of
from vsrl_jax.experiments.storage.files import RESULTS, PathLike, atomic, remove_abandoned
from vsrl_jax.experiments.storage.manifest import Manifest, check_format, episodes_of, identity, launch_key
from vsrl_jax.experiments.storage.records import Slab, block_slabs

if TYPE_CHECKING:
    import xarray as xr

_OUTPUTS = (".nc", ".png", ".pdf", ".csv", ".html", ".tex")


def slabs_in(store: Store, manifest: Manifest) -> Iterator[Slab]:
    """All that a store holds of a manifest's lanes. Where batches overlap, the one that has come furthest is last."""
    batches = list(store.batches())
    every = manifest["settings"]["record_every"]
    places = positions((entry["key"], episodes_of(entry, manifest)) for entry in manifest["configs"])
    for episodes in sorted({episodes for _, episodes in places}):
        wanted = [batch for batch in batches if any((part.key, episodes) in places for part in batch.lanes)]
        chains = {batch: max(store.chains(batch, episodes).items()) for batch in wanted}
        for batch in sorted(wanted, key=lambda batch: chains[batch][0]):
            owners = [
                (config, range(part.first, min(part.end, manifest["seeds"])), row)
                for part, row in batch.rows()
                for config in places.get((part.key, episodes), ())
            ]
            for block in store.blocks(batch, chains[batch][1]):
                yield from block_slabs(*block, owners, episodes, every)


def _has_all_numbers(new: xr.Dataset, path: Path) -> bool:
    """Whether new results hold every number of the results file at a path."""
    places = positions(map(identity, manifest_of(new)["configs"]))

    def is_at(slab: Slab, config: int) -> bool:
        return all(
            name in new and np.array_equal(new.variables[name][slab._replace(config=config).place(name)], x, True)
            for name, x in slab.records.items()
        )

    try:
        with netcdf.open_file(path) as old:
            manifest = manifest_of(old)
            for config, entry in enumerate(manifest["configs"]):
                for slab in slabs_of(old, manifest, config, range(manifest["seeds"])):
                    if not any(is_at(slab, place) for place in places.get(identity(entry), ())):
                        return False
    except InputError:
        return False
    return True


class Folder:
    """One experiment's output folder."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        self.results_file = self.path / RESULTS

    @functools.cached_property
    def store(self) -> Store:
        return Store(self.path / "blocks")

    def _launch_file(self, manifest: Manifest) -> Path:
        return self.path / "launches" / f"{launch_key(manifest)}.json"

    def registered(self, manifest: Manifest) -> Manifest | None:
        """That of the first launch which asked for the same."""
        return _read_manifest(self._launch_file(manifest))

    def register(self, manifest: Manifest) -> Manifest:
        """Stores a launch's manifest, so that its blocks can be read while it is unfinished. An earlier one stands."""
        if earlier := self.registered(manifest):
            return earlier
        with atomic(self._launch_file(manifest)) as partial:
            partial.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        return manifest

    def launches(self) -> list[Manifest]:
        """The manifests of all that have worked here, the latest first. A folder of format 1 or 2 has one."""
        manifests = filter(None, map(_read_manifest, self.path.glob("launches/*.json")))
        return [
            *sorted(manifests, key=lambda manifest: manifest["created"], reverse=True),
            *legacy.manifests_in(self.path),
        ]

    def published(self) -> Manifest | None:
        """The manifest of the results file, if that is there and sound."""
        with contextlib.suppress(InputError):
            return netcdf.read_manifest(self.results_file)
        return None

    def check_vacant(self) -> None:
        """Refuses a folder that holds something which results or their report might overwrite."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; the output needs a folder")
        for path in sorted(self.path.glob("*")):
            if path.suffix in _OUTPUTS or path.name in ("launches", "pieces", "states", "manifest.json", "summary.md"):
                raise InputError(f"{self.path} already holds other results ({path.name}); choose another output folder")

    def clean(self) -> None:
        """Deletes what launches that were killed left half written, here and in the trials of tuning."""
        for root in (self.path, self.path / "tuning"):
            for part in (root, root / "blocks", root / "launches"):
                remove_abandoned(part)

    def publish(self, manifest: Manifest, slabs: Iterable[Slab], timings: Timings) -> xr.Dataset:
        """Writes the results file, and opens it. An earlier one with numbers that it lacks is kept beside it."""
        self.clean()
        with atomic(self.results_file) as partial:
            netcdf.write(partial, manifest, slabs, timings)
            is_in_memory = netcdf.is_small(partial)
            with netcdf.open_file(partial, check=False) as results:  # closed again, as Windows renames no open file
                if not results.finished.all():
                    raise InputError(f"blocks went missing from {self.path} while it was running; launch again")
                if self.results_file.exists() and not _has_all_numbers(results, self.results_file):
                    self._set_results_aside()
        return results if is_in_memory else netcdf.open_file(self.results_file, check=False)

    def _set_results_aside(self) -> None:
        published = self.published()
        stem = f"results-{published['settings']['episodes']}-episodes" if published else "results-damaged"
        free = (path for number in range(1, 10**6) if not (path := self.path / f"{stem}-{number}.nc").exists())
        with contextlib.suppress(FileNotFoundError):  # another launch has just done so
            self.results_file.rename(next(free))


def _read_manifest(path: Path) -> Manifest | None:
    try:
        manifest: Manifest = json.loads(path.read_bytes())
        is_sound = path.stem == launch_key(manifest)
    except (OSError, ValueError, LookupError, TypeError):
        return None
    check_format(manifest["format_version"], path)
    return manifest if is_sound else None


class Unpublished(NamedTuple):
    """A launch whose results must be read from its blocks."""

    folder: Folder
    manifest: Manifest

    def slabs(self) -> Iterator[Slab]:
        if self.manifest["format_version"] < 3:
            return legacy.slabs_in(self.folder.path, self.manifest)
        return slabs_in(self.folder.store, self.manifest)

    def is_finished(self) -> bool:
        finished = np.zeros((len(self.manifest["configs"]), self.manifest["seeds"]), bool)
        for slab in self.slabs():
            finished[slab.config, slab.seeds] |= slab.final
        return bool(finished.all())


def _check_against_pieces(source: Unpublished) -> None:
    """Format 1 has no checksum."""
    with netcdf.open_file(source.folder.results_file) as results:
        for slab in source.slabs():
            for name, values in slab.records.items():
                stored = results.variables[name][slab.place(name)].values
                if not np.allclose(stored, values.astype(stored.dtype), 1e-6, 0, equal_nan=True):
                    raise InputError(
                        f"{source.folder.results_file} is damaged (its {name} differs from that of the pieces)"
                    )


def locate(path: PathLike) -> Path | Unpublished:
    """The results file at a path, or else the launch to read: the latest, or a finished one if that is damaged."""
    folder = Folder(path)
    if folder.path.is_file():
        return folder.path
    has_blocks = (folder.path / "blocks").exists() or (folder.path / "pieces").exists()
    launches = [Unpublished(folder, manifest) for manifest in folder.launches()]
    if not folder.results_file.exists() and not (launches and has_blocks):
        raise InputError(f"{folder.path} holds no results{' yet' if launches else ''}")
    if not folder.results_file.exists():
        return launches[0]
    if not (launches and has_blocks):
        return folder.results_file
    try:
        published = netcdf.read_manifest(folder.results_file)
        if published["format_version"] < 3 and published != launches[0].manifest:  # an extension was under way
            return launches[0]
        if published["format_version"] == 1:
            _check_against_pieces(launches[0])
    except InputError as error:
        warnings.warn(f"{error}. These results were read from the blocks", ResultWarning, stacklevel=3)
        return next(filter(Unpublished.is_finished, launches), launches[0])
    return folder.results_file


@contextlib.contextmanager
def opened(path: PathLike, scratch: Path | None = None) -> Iterator[xr.Dataset]:
    """Results, read lazily. Those of a sweep in progress are first assembled into a temporary file in `scratch`."""
    with contextlib.ExitStack() as stack:
        if isinstance(found := locate(path), Unpublished):
            file = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=scratch))) / RESULTS
            netcdf.write(file, found.manifest, found.slabs(), {})
        yield stack.enter_context(netcdf.open_file(file if isinstance(found, Unpublished) else found))


def load(path: PathLike) -> xr.Dataset:
    """Reads results into memory, with the warnings that their run gave.

    Of a sweep in progress, what is not yet computed is NaN, and `finished` says which seeds are whole.

    Args:
        path: An output folder or a netCDF file.
    """
    if isinstance(found := locate(path), Path):
        with netcdf.open_file(found) as results:
            return warned(results.load())
    results = dataset.in_memory(found.manifest, found.slabs(), {})
    if not results.finished.all():
        message = f"{path} is unfinished: sums would skip the missing episodes, so select on `finished`"
        warnings.warn(message, ResultWarning, stacklevel=2)
    return warned(results)
