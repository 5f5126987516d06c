"""Reads a sweep's settings, from a file or a dictionary, into an experiment.

A list makes an axis, unless the option's one value is a list. `env`, `agent` and `prior` may repeat.
"""

import itertools
import math
import re
import tomllib
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import jax
import numpy as np
import pandas as pd
import xarray as xr

from vsrl_jax.agents.catalog import AGENTS
from vsrl_jax.beliefs.catalog import PRIORS
from vsrl_jax.core.components import alternatives
from vsrl_jax.core.discounting import refuse_discount
from vsrl_jax.core.errors import InputError, check_count, unknown
from vsrl_jax.core.specs import Catalog, convert, is_spec, parameters, parse
from vsrl_jax.envs.catalog import ENVS
from vsrl_jax.experiments.describing.experiment import MAX_CONFIGS, Experiment, Tune, check_grid
from vsrl_jax.experiments.describing.options import NESTED

Array = np.ndarray | jax.Array | pd.Series | pd.Index | pd.api.extensions.ExtensionArray | xr.DataArray
_SCALARS = (bool, int, float, str, Literal)
_LISTS = (list, tuple, Sequence)
_GYM_LISTS = ("desc", "reward_schedule")  # FrozenLake's map and payments
Axes = dict[str, list[object]]
_COUNTS = ("seeds", "root_seed", "record_every")
_SETTINGS = (*_COUNTS, "episodes", "keep_states", "tune")
_CATALOGS: dict[str, Catalog] = {"env": ENVS, "agent": AGENTS, "prior": PRIORS}
_NAMES = ("name", "label")
_MAX_CHARACTERS = 4_000_000  # 400 for each configuration


def _is_sequence(value: object) -> typing.TypeGuard[Sequence[object]]:
    is_record = "_fields" in dir(type(value))  # a named tuple may be a component
    return isinstance(value, Sequence) and not isinstance(value, str | bytes) and not is_record


def _scalar(value: object) -> object:
    """A number from an array as Python's. A float32 0.1 becomes 0.1, as it was typed."""
    if not isinstance(value, np.generic | Array) or np.ndim(value):
        return value
    number = np.asarray(value)
    return float(str(number)) if number.dtype.kind == "f" else number.item()


def as_list(value: object) -> list[object]:
    """The items of a sequence or an array, and anything else as a list of one."""
    if isinstance(value, Array) and value.ndim:
        return list(map(_scalar, as_list(list(np.asarray(value[: MAX_CONFIGS + 1])))))
    if not _is_sequence(value):
        return [value]
    items = list(itertools.islice(value, MAX_CONFIGS + 1))
    if len(items) > MAX_CONFIGS:
        raise InputError(f"a list has too many values: the limit is {MAX_CONFIGS:,} configurations; shorten it")
    return items


def _declared_types(catalog: Catalog, table: Mapping[str, object], key: str) -> set[object]:
    """The types that an option is declared with, by the components that it may belong to."""
    owner, _, option = key.rpartition(".")
    if owner:
        catalog = NESTED.get(owner.rpartition(".")[2], Catalog("", {}, ()))
    names = [parse(name)["name"] for name in as_list(table.get(owner or "name")) if isinstance(name, str)]
    if names == ["gym"] and option in _GYM_LISTS:
        return {list}
    factories = map(catalog.factory, names) if names and catalog.entries else catalog.entries.values()
    hints = [parameters(factory)[option].annotation for factory in factories if option in parameters(factory)]
    return {typing.get_origin(member) or member for hint in hints for member in alternatives(hint)}


def _plain(value: object) -> object:
    """Another library's list as Python's own."""
    return list(map(_plain, as_list(value))) if _is_sequence(value) and not isinstance(value, list | tuple) else value


def values_of(catalog: Catalog, table: Mapping[str, object], key: str) -> list[object]:
    """The values that a table gives an option. A list makes an axis, unless the option's one value is a list."""
    value = table[key]
    if not isinstance(value, Array) and not _is_sequence(value):
        return [value]
    types = _declared_types(catalog, table, key)
    if types - {str} and types.issubset((*_LISTS, str)):
        value = _plain(value)
        is_axis = _is_sequence(value) and (not value or any(map(_is_sequence, value)))
        return list(map(_plain, as_list(value))) if is_axis else [value]
    is_row = not isinstance(value, Array) or value.ndim == 1
    if (types and types.issubset(_SCALARS)) or (is_row and float in types):
        return list(map(_scalar, as_list(value)))
    # An array of numbers may be the one value of any other option.
    is_table = isinstance(value, Array) and (value.ndim != 1 or not any(isinstance(x, str) for x in value[:1]))
    return [value] if is_table else as_list(value)


def read(path: Path) -> dict[str, object]:
    """The settings in a TOML file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_CHARACTERS + 1)
        if len(text) > _MAX_CHARACTERS:
            raise InputError(f"{path} is too long for a sweep file: the limit is {_MAX_CHARACTERS:,} characters")
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} nests its lists or tables too deeply") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it with that encoding") from None
    except tomllib.TOMLDecodeError as error:
        # Escaped, so that curly quotes and odd spaces show.
        line = [ascii(text.split("\n")[int(number) - 1]) for number in re.findall(r"at line (\d+)", str(error))]
        raise InputError(
            f'{path} is not valid TOML: {": ".join([str(error), *line])}. Write plain spaces and quotes: name = "psrl"'
        ) from None


def _axes(kind: str, entry: str | Mapping[str, object]) -> Axes:
    """One table's options, each with all its values."""
    flat = parse(entry)
    axes = {key: values_of(_CATALOGS[kind], flat, key) for key in flat}
    for key, values in axes.items():
        if key in _SETTINGS:
            raise InputError(f"{key} is inside an [[{kind}]] table; move it to the top of the file, above every table")
        if not values:
            raise InputError(f"{kind}.{key} is an empty list; give it a value or remove it")
    return axes


def _tables(kind: str, listed: object) -> tuple[list[object], int]:
    """A sweep's tables of one kind, and how many specs they make. It stops at the first table past the limit."""
    entries = as_list(listed)
    if not entries or (kind != "prior" and entries == [None]):
        raise InputError(f'the sweep has no {kind}; add a table [[{kind}]] with name = "..."')
    tables = []
    count = 0
    for entry in entries:
        table = _axes(kind, entry) if is_spec(entry) else entry
        count += math.prod(map(len, table.values())) if isinstance(table, dict) else 1
        check_grid(count)
        tables.append(table)
    return tables, count


def _product(axes: Axes) -> list[dict[str, object]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _grid_name(setting: Mapping[str, object]) -> object:
    """What `tune.agents` calls the grid of a setting: its label, or else its name."""
    return setting.get("label") or setting.get("name")


def _tune(request: object, tables: Sequence[object]) -> Tune:
    """Each agent table is a grid, or several if it lists names or labels, which are not settings to choose from."""
    if not isinstance(request, Mapping) or "seeds" not in request:
        raise InputError("tune needs a number of seeds, as in: tune = { seeds = 32 }")
    for key in request.keys() - {"seeds", "agents"}:
        raise unknown("tune option", key, ["seeds", "agents"])
    seeds = convert("tune.seeds", request["seeds"], int)
    check_count("tune.seeds", seeds, 1, 2**30)
    all_axes = [table if isinstance(table, dict) else {} for table in tables]
    names = [_grid_name(setting) for table in all_axes for setting in _product(table)]
    chosen = as_list(request.get("agents", names))
    for name in (name for name in chosen if name not in names):
        raise unknown("agent to tune", str(name), dict.fromkeys(map(str, filter(None, names))))
    grids: list[int] = []
    axes: list[Axes] = []
    for table in all_axes:
        numbers: dict[object, int] = {}
        for place, setting in enumerate(_product(table)):
            # A setting of an agent that is not tuned is a grid of one, which has nothing to choose.
            grid = repr([setting.get(key) for key in _NAMES]) if _grid_name(setting) in chosen else place
            grids.append(numbers.setdefault(grid, len(axes) + len(numbers)))
        axes += [{key: values for key, values in table.items() if len(values) > 1 and key not in _NAMES}] * len(numbers)
    return Tune(seeds, grids, axes)


def _lengths(listed: object) -> list[int]:
    """The numbers of episodes, from the least."""
    lengths = sorted({convert("episodes", length, int) for length in as_list(listed)})
    if not lengths:
        raise InputError("episodes is an empty list; give it a value or remove it")
    return lengths


def to_experiment(settings: Mapping[str, object]) -> Experiment:
    """The experiment that a sweep's settings describe. The grid is counted before it is built."""
    refuse_discount(settings)
    for key in settings:
        if key not in (known := (*_SETTINGS, *_CATALOGS, "probes")):
            raise unknown("sweep key", key, known)
    tables = {}
    counts = {}
    for kind in _CATALOGS:
        tables[kind], counts[kind] = _tables(kind, settings.get(kind))
    check_grid(math.prod(counts.values()))
    envs, agents, priors = (
        [spec for table in tables[kind] for spec in (_product(table) if isinstance(table, dict) else [table])]
        for kind in _CATALOGS
    )
    lengths = _lengths(settings.get("episodes", Experiment.episodes))
    return Experiment(
        envs,
        agents,
        priors,
        episodes=lengths[-1],
        lengths=lengths if len(lengths) > 1 else (),
        probes=as_list(settings.get("probes", [])),
        keep_states=convert("keep_states", settings.get("keep_states", True), bool),
        tune=_tune(settings["tune"], tables["agent"]) if "tune" in settings else None,
        **{key: convert(key, settings[key], int) for key in _COUNTS if key in settings},
    )
