"""The shape of results: an `xarray.Dataset` over (config, seed, episode), filled from slabs."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from vsrl_jax.core.errors import InputError
from vsrl_jax.core.measures import MEASURES
from vsrl_jax.experiments.storage.manifest import Entry, Manifest, Option, episodes_of
from vsrl_jax.experiments.storage.records import Slab, absent, window_count, window_ends

if TYPE_CHECKING:  # slow to load, so a run has begun before it is
    import xarray as xr

Timings = Mapping[str, float | str]
DIMS = ("config", "seed", "episode")
WINDOW = "episodes_per_record"  # a coordinate over config
ATTRS: dict[str, dict[str, object]] = {
    "reward": {"long_name": "observed reward, summed since the previous record"},
    **{measure.name: {"long_name": f"{measure.meaning}, summed since the previous record"} for measure in MEASURES},
    "rate": {"units": "nats"},
    "gap": {"units": "nats"},
    "status": {
        "flag_values": np.arange(-1, 4, dtype=np.int8),
        "flag_meanings": "absent converged iteration_limit infeasible invalid",
    },
}
_SLAB = 2**21  # records read at once
_NAMED_AXES = {
    "component_rate": ("component",),
    "abstraction": ("state",),
    "state_rate": ("state",),
    "visits": ("state",),
}
_NAMED_AXES |= dict.fromkeys(("parameter_mean", "parameter_deviation"), ("parameter",))


class Variable(NamedTuple):
    """A record's axes and type in results."""

    axes: dict[str, int]
    dtype: np.dtype


class Writable(Protocol):
    """An array in memory or in a file."""

    @property
    def dtype(self) -> np.dtype: ...

    def __setitem__(self, place: tuple[int | slice, ...], values: np.ndarray, /) -> None: ...


def _column(values: Sequence[Option]) -> np.ndarray:
    """One option across configurations: NaN or empty text where a configuration lacks it."""
    if any(isinstance(value, str) for value in values):
        return np.array(["" if value is None else str(value) for value in values], object)
    return np.array([np.nan if value is None else value for value in values])


def _baselines(entries: Sequence[Entry]) -> list[Option]:
    """The label of the PSRL to pair each with: in the same environment, with the same prior if there is one."""

    def problem(entry: Entry) -> tuple[str, int | None]:
        return entry["environment"], entry.get("episodes")

    def setting(entry: Entry) -> tuple[object, ...]:
        return problem(entry), frozenset(item for item in entry["options"].items() if item[0].startswith("prior."))

    psrl = [entry for entry in reversed(entries) if entry["options"]["agent.name"] == "psrl"]
    alike = {setting(e): e["label"] for e in psrl}
    first = {problem(e): e["label"] for e in psrl}
    return [alike.get(setting(entry), first.get(problem(entry), "")) for entry in entries]


def _columns(entries: Sequence[Entry]) -> dict[str, list[Option]]:
    """The coordinates along `config`."""
    columns: dict[str, list[Option]] = {
        "environment": [entry["environment"] for entry in entries],
        "agent_label": [entry["agent_label"] for entry in entries],
        "rate_cap": [entry["rate_cap"] for entry in entries],
        "baseline": _baselines(entries),
    }
    if "version" in entries[0]:
        columns["version"] = [entry["version"] for entry in entries]
    if "episodes" in entries[0]:
        columns["episodes"] = [entry["episodes"] for entry in entries]
    for key in dict.fromkeys(key for entry in entries for key, value in entry["options"].items() if value is not None):
        columns[key.replace(".", "_")] = [entry["options"].get(key) for entry in entries]
    return columns


def coordinates(manifest: Manifest) -> dict[str, tuple[str, np.ndarray]]:
    """Each coordinate's axis and values."""
    entries = manifest["configs"]
    settings = manifest["settings"]
    coords = {
        "config": ("config", _column([entry["label"] for entry in entries])),
        "seed": ("seed", np.arange(manifest["seeds"])),
        "episode": ("episode", window_ends(settings["episodes"], settings["record_every"])),
    }
    coords |= {name: ("config", _column(values)) for name, values in _columns(entries).items()}
    if len(roots := manifest.get("root_seeds", [])) > 1:
        coords["seed_root"] = ("seed", np.concatenate([np.full(count, root) for root, count in roots]))
        coords["seed_index"] = ("seed", np.concatenate([np.arange(count) for _, count in roots]))
    return coords


def attributes(manifest: Manifest, timings: Timings) -> dict[str, float | str]:
    """What results say of themselves as a whole."""
    settings = manifest["settings"]
    attrs = {"format_version": manifest["format_version"], "settings": json.dumps(manifest), **timings}
    attrs |= {f"{name}_version": manifest["versions"][name] for name in ("vsrl_jax", "jax")}
    attrs |= {"root_seed": settings["root_seed"], "record_every": settings["record_every"]}
    if "tuning" in manifest:
        attrs["tuning"] = json.dumps(manifest["tuning"])
    return attrs


def variables(manifest: Manifest) -> dict[str, Variable]:
    """Each record's axes and type, wide enough for every configuration that makes it."""
    settings = manifest["settings"]
    taken = _columns(manifest["configs"])
    merged = {}
    sizes = (len(manifest["configs"]), manifest["seeds"], window_count(settings["episodes"], settings["record_every"]))
    for name in dict.fromkeys(name for entry in manifest["configs"] for name in entry["records"]):
        if name in taken:
            raise InputError(f"'{name}' cannot name a record, as a coordinate has that name; rename it")
        kinds = [entry["records"][name] for entry in manifest["configs"] if name in entry["records"]]
        if len({len(kind["shape"]) for kind in kinds}) > 1:
            raise InputError(f"agents record '{name}' with different numbers of axes; rename one")
        extra = [max(lengths) for lengths in zip(*(kind["shape"] for kind in kinds), strict=True)]
        names = _NAMED_AXES.get(name, ()) if len(extra) == 1 else ()
        axes = (*DIMS, *(names or (f"{name}_axis_{i}" for i in range(len(extra)))))
        dtype = np.result_type(*{kind["dtype"] for kind in kinds})
        merged[name] = Variable(dict(zip(axes, (*sizes, *extra), strict=True)), dtype)
    for variable in merged.values():  # records that share an axis may come from tables of different sizes
        for axis in variable.axes:
            variable.axes[axis] = max(other.axes.get(axis, 0) for other in merged.values())
    return merged


def result_bytes(manifest: Manifest) -> int:
    """The size of the assembled results."""
    return sum(math.prod(axes.values()) * dtype.itemsize for axes, dtype in variables(manifest).values())


def manifest_of(results: xr.Dataset) -> Manifest:
    """The manifest that results carry."""
    return json.loads(results.attrs["settings"])


def slabs_of(results: xr.Dataset, manifest: Manifest, config: int, seeds: range) -> Iterator[Slab]:
    """A configuration's own records, a few seeds at a time, without what pads them to the shapes of others'."""
    entry = manifest["configs"][config]
    windows = window_count(episodes_of(entry, manifest), manifest["settings"]["record_every"])
    step = max(1, _SLAB // windows)
    for part in (seeds[first : first + step] for first in range(0, len(seeds), step)):
        where = (config, slice(part.start, part.stop), slice(windows))
        shapes = {name: kind["shape"] for name, kind in entry["records"].items()}
        records = {name: results.variables[name][*where, *map(slice, shapes[name])].values for name in shapes}
        yield Slab(config, part, 0, records, True)


def fill(arrays: Mapping[str, Writable], manifest: Manifest, slabs: Iterable[Slab]) -> np.ndarray:
    """Copies slabs into arrays, one at a time. Returns which seeds of each configuration are finished."""
    finished = np.zeros((len(manifest["configs"]), manifest["seeds"]), bool)
    for slab in slabs:
        for name, values in slab.records.items():
            arrays[name][slab.place(name)] = values.astype(arrays[name].dtype, copy=False)
        finished[slab.config, slab.seeds.start : slab.seeds.stop] = slab.final
    return finished


def with_window(results: xr.Dataset) -> xr.Dataset:
    """Results with `record_every` as a coordinate too, since joining runs keeps only the first one's attributes."""
    if WINDOW in results.variables or "record_every" not in results.attrs or "config" not in results.coords:
        return results
    config = results["config"]
    return results.assign_coords({WINDOW: (config.dims, np.full(config.shape, results.attrs["record_every"]))})


def in_memory(manifest: Manifest, slabs: Iterable[Slab], timings: Timings) -> xr.Dataset:
    """The results that the slabs make up."""
    import xarray as xr

    shapes = variables(manifest)
    arrays = {name: np.full(tuple(axes.values()), absent(dtype), dtype) for name, (axes, dtype) in shapes.items()}
    finished = fill(arrays, manifest, slabs)
    data = {name: (tuple(shapes[name].axes), array, ATTRS.get(name, {})) for name, array in arrays.items()}
    coords = {**coordinates(manifest), "finished": (DIMS[:2], finished)}
    return with_window(xr.Dataset(data, coords, attributes(manifest, timings)))
