"""Joins the results of several runs: further configurations on the same seeds, or further seeds of the same ones."""

import collections
import contextlib
import itertools
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from vsrl_jax.core.errors import InputError
from vsrl_jax.core.grouping import grouped, positions, spans
from vsrl_jax.experiments.describing import labels
from vsrl_jax.experiments.storage import legacy
from vsrl_jax.experiments.storage.caveats import warned
from vsrl_jax.experiments.storage.dataset import manifest_of, slabs_of
from vsrl_jax.experiments.storage.files import PathLike
from vsrl_jax.experiments.storage.folder import Folder, opened
from vsrl_jax.experiments.storage.manifest import (
    ENV_CODE,
    FORMAT_VERSION,
    TABLES,
    Entry,
    Manifest,
    Source,
    changes,
    conflicts,
    identity,
    listed,
)
from vsrl_jax.experiments.storage.records import Slab, window_count

_OWN_NAME = re.compile(r"(?!vsrl_jax\.)[\w.]+:[\w<>.]+")  # an option that names a class or function of the user's


class Run:
    """One of the runs to merge. `places` has the position of each of its configurations, by what it is."""

    def __init__(self, path: PathLike, data: xr.Dataset) -> None:
        self.path = Folder(path).path
        self.data = data
        self.manifest = legacy.upgraded(manifest_of(data))
        manifest = self.manifest
        settings = self.manifest["settings"]
        has_configs = data.config.values.tolist() == [entry["label"] for entry in manifest["configs"]]
        has_episodes = data.sizes["episode"] == window_count(settings["episodes"], settings["record_every"])
        if not (has_configs and has_episodes and np.array_equal(data.seed.values, np.arange(manifest["seeds"]))):
            raise InputError(f"{path} holds only a selection from a run; merge the run's own folder")

        self.roots = dict(manifest.get("root_seeds") or [(settings["root_seed"], manifest["seeds"])])
        itself = Source(path=str(self.path), created=manifest["created"], versions=manifest["versions"])
        self.sources = manifest.get("merged") or [itself]
        alike = positions((identity(entry), entry.get("episodes")) for entry in manifest["configs"])
        self.places: dict[Hashable, int] = {
            (*kind, n): place for kind, places in alike.items() for n, place in enumerate(places)
        }

    def entry(self, kind: Hashable) -> Entry:
        return self.manifest["configs"][self.places[kind]]


class Copy(NamedTuple):
    """Consecutive seeds of a run's configuration, and where they go."""

    run: Run
    config: int
    seeds: range
    to_config: int
    to_seed: int

    def slabs(self) -> Iterator[Slab]:
        for slab in slabs_of(self.run.data, self.run.manifest, self.config, self.seeds):
            first = self.to_seed + slab.seeds.start - self.seeds.start
            yield slab._replace(config=self.to_config, seeds=range(first, first + len(slab.seeds)))


def _check_alike(first: Run, second: Run) -> list[Hashable]:
    """Refuses two runs whose numbers are not of the same things. Returns what could not be compared."""
    free = {"root_seed": 0, "probes": []}
    found = changes({**first.manifest["settings"], **free}, {**second.manifest["settings"], **free})
    same_version = len({repr(source["versions"]) for source in (*first.sources, *second.sources)}) == 1
    peers = {identity(entry, "env."): entry for entry in first.manifest["configs"]}
    unchecked: list[Hashable] = []
    for kind in () if found else second.places:
        entry = second.entry(kind)
        is_twin = kind in first.places
        if is_twin:
            found += conflicts(first.entry(kind), entry, same_version)
            if first.entry(kind)["records"] != entry["records"]:
                found.append(f"'{entry['label']}' does not make the same records in both")
        elif peer := peers.get(identity(entry, "env.")):
            found += conflicts(peer, entry, same_version, (TABLES, ENV_CODE))
        else:
            continue
        shared = identity(entry) if is_twin else identity(entry, "env.")
        if not same_version and any(_OWN_NAME.fullmatch(str(value)) for _, value in shared):
            unchecked.append(kind)
    if found:
        raise InputError(
            f"{first.path} and {second.path} cannot be merged. From the first to the second, {listed(found)}"
        )
    return unchecked


def _check_choices(first: Run, second: Run) -> None:
    """Refuses further seeds of a tuned sweep whose tuning, on other draws, chose other settings."""
    earlier = grouped(first.manifest.get("tuning", []), lambda choice: (choice["environment"], choice["agent"]))
    for choice in second.manifest.get("tuning", []) if first.roots.keys() != second.roots.keys() else ():
        others = [other["chosen"] for other in earlier.get((choice["environment"], choice["agent"]), [])]
        if others and choice["chosen"] not in others:
            raise InputError(
                f"{first.path} and {second.path} cannot be merged. Each root seed was tuned on its own, and tuning "
                f"chose differently for '{choice['agent']}' on {choice['environment']}: "
                f"{listed(changes(others[0], choice['chosen']))}. Run further root seeds with the chosen values and "
                "no tune, or raise seeds in the first sweep"
            )


def _relabel(entries: list[Entry]) -> None:
    """Keeps the stored labels as far as they still tell the configurations apart."""
    # An environment that one run named is the same environment in a run that did not.
    given = {identity(x, "env."): x["given_environment"] for x in reversed(entries) if "given_environment" in x}
    names = labels.environment_labels([(x["options"], given.get(identity(x, "env."))) for x in entries])
    for (name, episodes), places in positions(zip(names, (x.get("episodes") for x in entries), strict=True)).items():
        alike = [entries[place] for place in places]
        agents = labels.distinct([entry["agent_label"] for entry in alike], [entry["options"] for entry in alike])
        for entry, agent in zip(alike, agents, strict=True):
            entry["environment"] = name
            entry["agent_label"] = agent
            if identity(entry, "env.") in given:
                entry["given_environment"] = given[identity(entry, "env.")]
            entry["label"] = labels.with_length(labels.full_label(agent, name, len(set(names))), episodes)


def _seed_ranges(roots: Iterable[tuple[int, int]]) -> dict[int, range]:
    """Where the seeds of each root seed lie."""
    ranges = {}
    end = 0
    for root, count in roots:
        ranges[root] = range(end, end + count)
        end = end + count
    return ranges


def _copies(runs: Sequence[Run], entries: dict[Hashable, Entry], roots: dict[int, int]) -> Iterator[Copy]:
    """What to copy so that every configuration has every seed, once."""
    missing = []
    for (target, kind), (root, merged) in itertools.product(enumerate(entries), _seed_ranges(roots.items()).items()):
        owners = np.full(len(merged), -1)  # the run that gives each seed
        label = entries[kind]["label"]
        for number, run in enumerate(runs):
            if kind not in run.places or root not in run.roots:
                continue
            config = run.places[kind]
            seeds = _seed_ranges(run.roots.items())[root]
            done = run.data.variables["finished"].values[config, seeds.start : seeds.stop]
            taken = owners[: len(seeds)]
            for other in (runs[owner] for owner in np.unique(taken[done & (taken >= 0)])):
                # Runs of different agents may each have the same baseline, which is kept once.
                if other.places.keys() <= run.places.keys() or run.places.keys() <= other.places.keys():
                    raise InputError(
                        f"{other.path} and {run.path} both hold seeds of '{label}' under root seed {root}, which would "
                        "count twice. For further seeds, give each run its own root seed"
                    )
            for low, high in spans(done & (taken < 0)):
                yield Copy(run, config, seeds[low:high], target, merged[low])
                taken[low:high] = number
        if lacking := int((owners < 0).sum()):
            missing.append(f"'{label}' lacks {lacking:,} of the {len(merged):,} seeds of root seed {root}")
    if missing:
        for first, second in itertools.combinations(runs, 2):
            _check_choices(first, second)
        raise InputError(f"the runs cannot be paired, since all must have the same seeds: {listed(missing)}")


def _version(run: Run, entry: Entry) -> str:
    versions = run.manifest["versions"]
    return entry.get("version", f"{versions['vsrl_jax']}+{versions['vsrl_jax source'][:8]}, jax {versions['jax']}")


def _manifest(runs: Sequence[Run], entries: dict[Hashable, Entry], unchecked: list[Hashable]) -> Manifest:
    sources = [source for run in runs for source in run.sources]
    roots = collections.Counter[int]()
    first = runs[0].manifest
    manifest: Manifest = {**first, "format_version": FORMAT_VERSION, "configs": list(entries.values()), "packs": []}
    doubted = {entries[kind]["key"] for kind in unchecked}
    choices = {}
    for run in runs:
        roots |= collections.Counter(run.roots)  # the most seeds that any run has of each
        now = {run.entry(kind)["label"]: entries[kind] for kind in run.places}
        doubted |= {
            now[x["label"]]["key"] for x in run.manifest["configs"] if x["key"] in run.manifest.get("unchecked", [])
        }
        for choice in run.manifest.get("tuning", []):
            entry = now[choice["label"]]
            choices[entry["label"]] = choice.copy()
            choices[entry["label"]].update({"label": entry["label"], "environment": entry["environment"]})
        if "earlier_versions" in run.manifest:
            manifest["earlier_versions"] = run.manifest["earlier_versions"]
    manifest.update({"created": max(source["created"] for source in sources), "merged": sources})
    manifest.update({"seeds": roots.total(), "root_seeds": list(roots.items()), "unchecked": sorted(doubted)})
    if choices:
        manifest["tuning"] = list(choices.values())
    return manifest


def merged(folders: Sequence[PathLike], out: PathLike) -> xr.Dataset:
    """`merge`, without its warnings."""
    if isinstance(folders, str | os.PathLike) or len(folders) < 2:
        raise InputError("merge needs a list of at least two output folders")
    with contextlib.ExitStack() as stack:
        runs = [Run(path, stack.enter_context(opened(path))) for path in folders]
        folder = Folder(out)
        unchecked = [kind for pair in itertools.combinations(runs, 2) for kind in _check_alike(*pair)]
        entries: dict[Hashable, Entry] = {}
        for run in runs:
            in_order = sorted(run.places, key=run.places.__getitem__)
            entries |= {kind: run.entry(kind).copy() for kind in in_order if kind not in entries}
        _relabel(list(entries.values()))
        manifest = _manifest(runs, entries, unchecked)
        copies = list(_copies(runs, entries, dict(manifest["root_seeds"])))

        if len({_version(run, entry) for run in runs for entry in run.manifest["configs"]}) > 1:
            for target, alike in grouped(copies, lambda copy: copy.to_config).items():
                versions = (_version(copy.run, copy.run.manifest["configs"][copy.config]) for copy in alike)
                manifest["configs"][target]["version"] = "; ".join(dict.fromkeys(versions))
        if (published := folder.published()) is None or published.get("merged") != manifest[
            "merged"
        ]:  # which may be made again
            folder.check_vacant()
        return folder.publish(manifest, (slab for copy in copies for slab in copy.slabs()), {})


def merge(folders: Sequence[PathLike], out: PathLike) -> xr.Dataset:
    """Joins runs into one set of results. The runs themselves are only read.

    Runs with one root seed give further configurations, and runs of the same configurations with different root
    seeds give further seeds. What could not be paired, or would count a seed twice, is refused.

    Args:
        folders: Two or more output folders or results files.
        out: A new folder for the merged results.

    Returns:
        The merged results. If several versions made them, the coordinate `version` says which made what.
    """
    return warned(merged(list(folders) if isinstance(folders, Iterator) else folders, out))
