"""Reads formats 1 and 2, which nothing writes any more. docs/results.md describes them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from vsrl_jax.core.errors import InputError
from vsrl_jax.core.grouping import positions
from vsrl_jax.experiments.storage.blocks import Block, State
from vsrl_jax.experiments.storage.files import read_archive, unmarked
from vsrl_jax.experiments.storage.manifest import Entry, Manifest, Option, Options, check_format
from vsrl_jax.experiments.storage.records import Records, Slab, block_slabs, joined, length

_MOVED = {  # each class's module, as it was stored and as it is now
    "beliefs.stacked:StackedBelief": "beliefs.product",
    "mdp.additive:AdditivePolicy": "mdp.products.planning",
    "agents.rlsvi:QFunction": "mdp.planning",
    "agents.compressing:CompressingState": "channels.models.channel",
    "agents.water_filling:WaterState": "channels.gaussian.channel",
    "agents.budget:BudgetState": "channels.gaussian.budget",
    "channels.statewise.visits:TableVisits": "channels.visits",
    "channels.statewise.visits:ProductVisits": "channels.visits",
    "mdp.product:ProductMDP": "mdp.products.model",
    "mdp.stacked:StackedMDP": "mdp.products.model",
    **dict.fromkeys(("mdp.product:ProductSpec", "mdp.stacked:StackedSpec"), "mdp.products.spec"),
}
_UNKNOWING: Options = {"known_rewards": False, "known_transitions": False}
_GAINED: dict[Option, Options] = {  # the options that a component has gained, at the values that it always had
    "bandit": {"means": "uniform"},
    "multi_resolution": {"observe": "each", "shuffle": False, "planner": "auto"},
    **dict.fromkeys(("default", "beta", "gaussian", "normal_gamma", "revealed", "linear"), _UNKNOWING),
    "water_filling": {"samples": 32},
    "vsrl": {"channel": "models"},
}

_JOINED = {  # modules that held stored classes, and those that they became part of
    "mdp.values": "mdp.planning",
    "mdp.products.additive": "mdp.products.planning",
    "mdp.products.episodes": "mdp.products.parts",
    "mdp.products.stacked": "mdp.products.model",
    "beliefs.known": "beliefs.conjugate",
    "beliefs.moments": "beliefs.protocols",
    "beliefs.sparse_rows": "beliefs.counts",
    "envs.bandits": "envs.drawn",
    "envs.deep_sea": "envs.classic",
    "envs.successors": "envs.catalog",
    "channels.gaussian.backups.joint_bonus": "channels.gaussian.backups.summed",
}
_RENAMED = {"SparseRows": "SparseCounts", "KnowingBelief": "PartlyKnownBelief"}


def current_name(stored: str) -> str:
    """What the class with a stored name is called now, and where it is."""
    if not stored.startswith("vsrl_jax.") or ":" not in stored:
        return stored
    module, _, name = stored.removeprefix("vsrl_jax.").partition(":")
    module = _MOVED.get(f"{module}:{name}", module)
    return f"vsrl_jax.{_JOINED.get(module, module)}:{_RENAMED.get(name, name)}"


def _with_todays_names(entry: Entry) -> Entry:
    return {
        **entry,
        "options": {key: current_name(x) if isinstance(x, str) else x for key, x in entry["options"].items()},
    }


def _with_todays_options(entry: Entry) -> Entry:
    options = _with_todays_names(entry)["options"]
    for key, name in entry["options"].items():
        for option, value in _GAINED.get(name, {}).items() if key.endswith((".name", ".prior")) else ():
            options.setdefault(f"{key.removesuffix('.name')}.{option}", value)
    return {**entry, "options": options}


def upgraded(manifest: Manifest) -> Manifest:
    """Any manifest, with its options as this release names them."""
    upgrade = _with_todays_names if manifest["format_version"] > 2 else _with_todays_options
    return {**manifest, "configs": list(map(upgrade, manifest["configs"]))}


def manifests_in(folder: Path) -> list[Manifest]:
    """That of a folder of format 1 or 2, or none."""
    if not (path := folder / "manifest.json").exists():
        return []
    try:
        manifest = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged or not ours ({error}); choose another output folder") from None
    check_format(manifest.get("format_version"), path)
    return [cast(Manifest, manifest)]


class _Pack(NamedTuple):
    """Its lanes list every seed of its first configuration, then every seed of the next, and are cut into blocks."""

    name: str
    keys: list[str]
    first_seed: int
    seeds: int
    block: int
    chunk: int

    def owners(self, number: int) -> Iterator[tuple[str, range, int]]:
        """The key, the seeds and the first row of each configuration in a block."""
        first = number * self.block
        end = min((number + 1) * self.block, len(self.keys) * self.seeds)
        for member in range(first // self.seeds, -(-end // self.seeds)):
            low = max(first, member * self.seeds)
            high = min(end, (member + 1) * self.seeds)
            seed = self.first_seed + low % self.seeds
            yield self.keys[member], range(seed, seed + high - low), low - first


def _blocks(manifest: Manifest) -> Iterator[tuple[_Pack, int]]:
    stored = json.loads(json.dumps(manifest))  # its packs are not today's
    if manifest["format_version"] == 1:
        packs = [_Pack(x["key"], [x["key"]], 0, manifest["seeds"], x["block"], x["chunk"]) for x in stored["configs"]]
    else:
        packs = [_Pack(**pack) for pack in stored["packs"]]
    return ((pack, number) for pack in packs for number in range(-(-len(pack.keys) * pack.seeds // pack.block)))


def _pieces_of_format_1(folder: Path, manifest: Manifest, pack: _Pack, number: int) -> Iterator[Block]:
    """Each held sums, and windows were joined on reading."""
    episodes = manifest["settings"]["episodes"]
    every = manifest["settings"]["record_every"]
    names = next(entry["records"].keys() for entry in manifest["configs"] if entry["key"] == pack.name)
    pending: Records = {}
    for index, first in enumerate(range(0, episodes, pack.chunk)):
        records = unmarked(read_archive(folder / "pieces" / pack.name / f"{number}-{index}.npz") or {})
        if records.keys() != names:
            return
        last = min(first + pack.chunk, episodes)
        records, pending = joined(records, np.arange(length(records)), first, last, every, pending)
        yield Block(first, last, records)


def _pieces_of_format_2(folder: Path, manifest: Manifest, pack: _Pack, number: int) -> Iterator[Block]:
    first = 0
    while arrays := read_archive(folder / "pieces" / pack.name / f"{number}-{first}.npz"):
        records = unmarked(arrays)
        last = int(arrays.get("last", 0))
        if len(records) != arrays.get("count") or not first < last <= manifest["settings"]["episodes"]:
            return
        yield Block(first, last, records)
        first = last


def slabs_in(folder: Path, manifest: Manifest) -> Iterator[Slab]:
    """All that the sound pieces hold."""
    settings = manifest["settings"]
    places = positions(entry["key"] for entry in manifest["configs"])
    pieces = _pieces_of_format_1 if manifest["format_version"] == 1 else _pieces_of_format_2
    for pack, number in _blocks(manifest):
        owners = [(config, seeds, row) for key, seeds, row in pack.owners(number) for config in places[key]]
        for piece in pieces(folder, manifest, pack, number):
            yield from block_slabs(*piece, owners, settings["episodes"], settings["record_every"])


def final_state(folder: Path, manifest: Manifest, key: str, seed: int) -> tuple[State, int] | None:
    """The state of the block that holds a seed, and the seed's row in it."""
    for pack, number in _blocks(manifest):
        for row in (row + seeds.index(seed) for own, seeds, row in pack.owners(number) if own == key and seed in seeds):
            path = folder / "states" / pack.name / f"{number}-{manifest['settings']['episodes']}.npz"
            return (state, row) if (state := State.of(read_archive(path))) else None
    return None
