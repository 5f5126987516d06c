"""Puts results that a user has transposed, selected, joined or masked back into the form that a run gives.

Joining and masking leave NaN, which may stand for a shorter run, a lost seed, or a gap that spoils a total.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from vsrl_jax.core import measures
from vsrl_jax.core.errors import InputError
from vsrl_jax.experiments.storage.dataset import DIMS, WINDOW
from vsrl_jax.report.statistics.reading import LENGTH, ROOTS, problems, slabs

# How the coordinates' names begin.
_ABOUT = ("env", "prior_", "agent_", "baseline", "rate_cap", "finished", "seed_", "episodes")
_GAPS = (
    "in {seeds:,} seeds some records are NaN and later ones are not, or the seeds end apart, so it has no totals. "
    "Runs joined along 'config' must share record_every, and along 'seed' also their episodes; "
    "to leave out the first episodes, use sel and not where"
)


def _one_a_config(name: str, values: xr.DataArray) -> xr.Variable:
    """A coordinate without the axes that joining runs along them has given it."""
    others = [dim for dim in values.dims if dim != "config"]
    first = values.variable.isel(dict.fromkeys(others, 0))
    if others and not values.variable.broadcast_equals(first):
        raise InputError(f"the runs joined along '{others[0]}' differ in {name}; join them along 'config'")
    return first


def _with_axes(results: xr.Dataset) -> xr.Dataset:
    """Brings back the axes that selecting one value has dropped, in their usual order."""
    about = [name for name in map(str, results) if name.startswith(_ABOUT) and "episode" not in results[name].dims]
    results = results.set_coords(about)  # undoes reset_coords
    for dim in DIMS:
        if dim not in results.coords:
            raise InputError(f"the results have no '{dim}' coordinate; pass them before summing or averaging over it")
        if dim not in results.dims:
            results = results.expand_dims(dim)
        if not results.sizes[dim]:
            raise InputError(f"the selection leaves no {dim}")
    if any(tuple(d for d in x.dims if d in DIMS) != x.dims[:3] or x.dims[:3] != DIMS for x in results.values()):
        results = results.transpose(*DIMS, ...)
    for name in (measure.name for measure in measures.MEASURES):
        if name in results and results[name].dims != DIMS:
            raise InputError(f"{name} has the axes {results[name].dims}; join runs along 'config' or 'seed' only")
    return results


def _with_coordinates(results: xr.Dataset) -> xr.Dataset:
    sizes = {dim: results.sizes[dim] for dim in DIMS[:2]}
    coords = {"finished": xr.Variable(DIMS[:2], np.ones(tuple(sizes.values()), bool))}
    for name, values in results.coords.items():
        if name in ("finished", ROOTS):
            coords[str(name)] = values.variable.set_dims(sizes)
        elif name != "seed_index" and (str(name).startswith(_ABOUT) or not values.dims):
            coords[str(name)] = _one_a_config(str(name), values).set_dims({"config": sizes["config"]})
    coords["finished"] = coords["finished"] == 1  # joining runs of unequal seeds leaves NaN here
    for name in ("environment", "agent_label"):
        if name not in results.coords:
            raise InputError(f"the results have no '{name}' coordinate; pass what vj.run, vj.sweep or vj.load gave")
    return results.assign_coords(coords)


def with_unique_labels(results: xr.Dataset) -> xr.Dataset:
    """Runs of one environment each share labels such as `psrl`; joined, they are named as one run would be."""
    if results.indexes["config"].is_unique:
        return results
    pairs = zip(results.agent_label.values, problems(results), strict=True)
    labels = pd.Index([f"{agent} on {problem}" for agent, problem in pairs])
    if not labels.is_unique:
        raise InputError(
            f"the results hold '{labels[labels.duplicated()][0]}' twice. Keep one with drop_duplicates('config'), "
            "or give the runs whose options differ their own labels, with label= in the agent or the environment"
        )
    return results.assign_coords(config=labels.to_numpy(object))


def _check_seeds(results: xr.Dataset) -> None:
    if results.indexes["seed"].is_unique:
        return
    roots = results[ROOTS].values if ROOTS in results.coords else np.zeros(results.finished.shape)
    for finished, root in zip(results.finished.values, roots, strict=True):
        seeds = pd.MultiIndex.from_arrays([results.seed.values[finished], root[finished]])
        if not seeds.is_unique:
            raise InputError(
                f"the results hold seed {seeds[seeds.duplicated()][0][0]} more than once, which would count it twice; "
                "keep one with drop_duplicates('seed')"
            )


def boundaries(results: xr.Dataset) -> np.ndarray:
    """The episodes played before the first record, and by the end of each record."""
    ends = results.episode.values
    every = int(results.attrs.get("record_every", ends[1] - ends[0] if len(ends) > 1 else ends[0]))
    if WINDOW in results.coords:
        every, *others = sorted({int(size) for size in results[WINDOW].values if np.isfinite(size)}) or [every]
        if others:
            raise InputError(
                f"the runs that were joined have a record_every of {every} and of {others[0]}, so totals would be "
                "wrong. Summarise each on its own, or run them with the same record_every"
            )
    starts = (ends - 1) // every * every
    if (ends % 1).any() or (starts[1:] != ends[:-1]).any():
        raise InputError(
            "the episodes have gaps or repeats, or were regrouped, so totals would be wrong. Select an unbroken range, "
            "and join only runs that share record_every and end on a multiple of it"
        )
    return np.append(starts[0], ends).astype(int)


def tidy(results: xr.Dataset) -> xr.Dataset:
    """The results over (config, seed, episode), or a refusal of what would be miscounted. Records are not read."""
    if not isinstance(results, xr.Dataset):
        raise InputError(f"expected results as an xarray.Dataset, got {type(results).__name__}; vj.load opens a folder")
    results = _with_coordinates(_with_axes(results))
    for dim in ("seed", "episode"):
        if not results.indexes[dim].is_monotonic_increasing:
            results = results.sortby(dim)
    _check_seeds(results)
    return results


class _Extent(NamedTuple):
    """What one configuration holds: each seed's count of records, where the last ends, and of how many quantities."""

    counts: np.ndarray
    length: int
    quantities: int


def _extent(results: xr.Dataset, index: int) -> _Extent:
    # An agent that fails has NaN for its measure but still has a reward or a length; an absent record has none.
    names = {measure.name for measure in measures.MEASURES} | {measures.EPISODE_LENGTH}
    readers = {name: slabs(results, index, name) for name in names if name in results}
    counts = np.zeros(results.sizes["seed"], int)
    length = 0
    recorded = set()
    for parts in zip(*readers.values(), strict=True):
        present = {name: ~np.isnan(values) for name, (_, values) in zip(readers, parts, strict=True)}
        held = np.any(list(present.values()), 0)
        counts[parts[0][0]] = held.sum(1)
        length = max(length, int(np.flatnonzero(held.any(0)).max(initial=-1)) + 1)
        recorded |= {name for name in present if present[name].any()}
    return _Extent(counts, length, len(recorded))


def without_absent(results: xr.Dataset) -> tuple[xr.Dataset, list[tuple[int, str]]]:
    """Tidy results that know each configuration's length and seeds, and what to say of which configuration."""
    ends = boundaries(results)[1:]
    extents = [_extent(results, index) for index in range(results.sizes["config"])]
    longest = max(extent.length for extent in extents) or results.sizes["episode"]
    declared = results["episodes"].values if "episodes" in results.coords else np.zeros(len(extents))
    finished = results.finished.values.copy()
    caveats = []
    for index, (counts, length, quantities) in enumerate(extents):
        if empty := (finished[index] & (counts == 0)).sum():
            caveats.append((index, f"{empty:,} seeds hold only NaN, as after masking with where, and are left out"))
        finished[index] &= counts > 0
        if gapped := (finished[index] & (counts < length)).sum():
            caveats.append((index, _GAPS.format(seeds=gapped)))
        # With a single quantity, a run that turned to NaN looks like one that ended.
        elif quantities == 1 and ends[length - 1] not in (ends[-1], declared[index]):
            caveats.append((index, f"the rest is NaN, so it is taken for a run of {ends[length - 1]:,} episodes"))
    lengths = [extent.length or longest for extent in extents]
    coords = {"finished": (DIMS[:2], finished), LENGTH: ("config", lengths)}
    return results.assign_coords(coords).isel(episode=slice(longest)), caveats
