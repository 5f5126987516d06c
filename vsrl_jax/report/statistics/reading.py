"""Reads tidy results: each configuration's labels, options and records, and which options were swept."""

import json
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from vsrl_jax.experiments.storage.dataset import DIMS as DIMS
from vsrl_jax.experiments.storage.manifest import Entry

ROOTS = "seed_root"  # over (config, seed); unlike an attribute, it survives the joining of runs
EPISODES = "env.episodes"  # where lengths differ, they are compared as environments of different sizes are
LENGTH = "records held"  # over config; no record can have this name
Option = str | float | bool
Options = dict[str, Option]  # of one configuration, by keys such as `agent.threshold`
ByConfig = dict[int, Options]
_SLAB = 2**21  # values read at once


def problems(results: xr.Dataset) -> list[str]:
    """Each configuration's environment, with its episodes where those differ. Only within one are runs compared."""
    ends = results.episode.values[results[LENGTH].values - 1]
    if len(set(ends)) == 1:
        return column(results, "environment")
    return [f"{label}, {end} episodes" for label, end in zip(results.environment.values, ends, strict=True)]


def entries_by_label(results: xr.Dataset) -> dict[str, Entry]:
    """The manifest's configurations, by label. Joined runs keep only the first one's manifest."""
    return {entry["label"]: entry for entry in json.loads(results.attrs.get("settings", "{}")).get("configs", [])}


def column(results: xr.Dataset, name: str) -> list[str]:
    """A coordinate over configurations, as text."""
    return list(map(str, results[name].values))


def under(prefix: str, options: Options) -> Options:
    """The options of one part: `env.`, `prior.` or `agent.`."""
    return {key: value for key, value in options.items() if key.startswith(prefix)}


def option_text(value: Option | None) -> str:
    """An option's value as labels write it."""
    if isinstance(value, bool | None):
        return str(value).lower()
    return value if isinstance(value, str) else f"{value:.12g}"


def option_name(key: str) -> str:
    """An option's key as labels and axes write it."""
    return key.removeprefix("agent.").removeprefix("env.").removesuffix(".name")


def options(results: xr.Dataset) -> list[Options]:
    """Each configuration's options, such as `agent.threshold`, read from the coordinates."""
    known = {
        key: x for entry in entries_by_label(results).values() for key, x in entry["options"].items() if x is not None
    }
    dotted = {key.replace(".", "_"): key for key in known}
    rows: list[Options] = [{} for _ in range(results.sizes["config"])]
    for name in map(str, results.coords):
        if name.startswith(("env_", "prior_", "agent_")) and name not in ("agent_label", "env_label"):
            key = dotted.get(name, name.replace("_", ".", 1))
            for row, value in zip(rows, results[name].values.tolist(), strict=True):
                if not pd.isna(value) and value != "":
                    # Beside a NaN, a truth value is stored as a number.
                    row[key] = bool(value) if isinstance(known.get(key), bool) and value in (0, 1) else value
    return rows


def swept(rows: ByConfig) -> list[str]:
    """The numeric options in which some configurations differ while all their other options agree."""
    keys = dict.fromkeys(key for row in rows.values() for key in row)
    varying = [key for key in keys if len({row[key] for row in rows.values() if key in row}) > 1]
    return [key for key in varying if families(rows, [key])]


def families(rows: ByConfig, keys: Sequence[str]) -> list[list[int]]:
    """Sets of configurations that differ in each of these numeric options and in no other, in their order."""
    # An environment's horizon often follows from its size, and then it is no second difference.
    for ignored in ([], ["env.horizon"]) if any(key.startswith("env.") for key in keys) else ([],):
        alike: dict[str, dict[tuple[Option, ...], int]] = {}
        for index, row in rows.items():
            if not any(isinstance(row.get(key, ""), str | bool) for key in keys):
                rest = sorted(item for item in row.items() if item[0] not in (*keys, *ignored))
                alike.setdefault(repr(rest), {}).setdefault(tuple(row[key] for key in keys), index)
        grids = [grid for grid in alike.values() if all(len(set(axis)) > 1 for axis in zip(*grid, strict=True))]
        if grids:
            return [[grid[place] for place in sorted(grid)] for grid in grids]
    return []


def units(options: Options, key: str) -> tuple[Option | None, ...]:
    """What an option is measured in. Agents may give one name to numbers that cannot share an axis."""
    if key in ("agent.threshold", "agent.multiplier", "agent.scale", "agent.epsilon"):
        return tuple(options.get(f"agent.{name}") for name in ("name", "channel", "distortion"))
    return ()


def slabs(results: xr.Dataset, index: int, name: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A configuration's finished seeds and a record of any shape, a few seeds at a time so that memory stays flat."""
    finished = results.variables["finished"].values[index]
    variable = results.variables[name]
    records = slice(results.variables[LENGTH].values[index] if LENGTH in results.coords else None)
    step = max(1, _SLAB // math.prod(variable.shape[2:]))
    for start in range(0, len(finished), step):
        if (kept := finished[start : start + step]).any():
            yield start + np.flatnonzero(kept), variable[index, start : start + step, records].values[kept]


def makes(results: xr.Dataset, index: int, name: str) -> bool:
    """Whether a configuration makes a record. One that does not has NaN throughout, or -1 for integers."""
    if name not in results.data_vars:
        return False
    return any((x != -1 if x.dtype.kind == "i" else ~np.isnan(x)).any() for _, x in slabs(results, index, name))
