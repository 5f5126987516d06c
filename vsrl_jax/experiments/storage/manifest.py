"""The manifest: all that a launch asked for, as stored with its results. And how two manifests differ."""

import functools
import hashlib
import importlib.metadata
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NotRequired, TypedDict

import vsrl_jax
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.grouping import positions

Option = bool | int | float | str | None
Options = dict[str, Option]
FORMAT_VERSION = 3
# The names of fingerprints: of all that a configuration computes, and of its environment alone.
PROGRAM = "program"
TABLES = "the environment's tables"
ENV_CODE = "the environment's code"
OURS = " [ours]"  # in a label, follows what is not from the paper
BUILT_IN = "built in"  # stands for the hash of an environment's code if none of it is the user's
_LISTED = 5  # the reasons in one message
_FROM_OUTSIDE = ("file", "gridworld", "gym")  # environments whose options do not fix their tables


class RecordType(TypedDict):
    """One episode's worth of a record."""

    shape: list[int]
    dtype: str


class Entry(TypedDict):
    """One configuration. Those with one `key` compute the same, and share their blocks."""

    key: str
    label: str
    environment: str
    agent_label: str
    options: Options
    fingerprints: dict[str, str]
    rate_cap: float | None
    records: dict[str, RecordType]
    given_environment: NotRequired[str]  # the label that the user gave the environment
    given_label: NotRequired[str]  # and the agent
    stem: NotRequired[str]  # the agent's label without the options of its prior
    ours: NotRequired[bool]  # whether that label has the mark of a choice that is not the paper's
    title: NotRequired[list[str]]  # the environment's size, and its options that are not at their defaults
    map: NotRequired[list[str]]  # the environment's rows, whose cells other than # are the first states
    episodes: NotRequired[int]  # in a sweep over the number of episodes, where the settings give the largest
    version: NotRequired[str]  # after a merge of several: those that made its seeds
    resolution: NotRequired[float]  # the rounding of one episode's value


class Pack(TypedDict):
    """Configurations whose lanes share the calls of one program.

    Attributes:
        block: The width of its batches: the lanes in a call.
        varying: The places of the program's inputs in which the configurations differ.
    """

    keys: list[str]
    episodes: int
    block: int
    varying: list[int]


class Settings(TypedDict):
    """What all configurations have in common."""

    episodes: int
    root_seed: int
    record_every: int
    precision: str
    probes: list[Options]


class Choice(TypedDict):
    """What tuning chose for one agent in one environment."""

    environment: str
    agent: str
    label: str
    chosen: Options
    grid: dict[str, list[Option]]
    edge: list[str]
    seeds: int
    episodes: int


class Source(TypedDict):
    """One of the runs that were merged."""

    path: str
    created: str
    versions: dict[str, str]


class Manifest(TypedDict):
    """What a launch asks for. Results hold it as their attribute `settings`."""

    format_version: int
    created: str
    seeds: int
    settings: Settings
    versions: dict[str, str]
    configs: list[Entry]
    packs: list[Pack]
    earlier_versions: NotRequired[dict[str, str]]  # in format 2: of the code that began the folder
    unchecked: NotRequired[list[str]]  # the keys whose code of the user's own could not be compared
    tuning: NotRequired[list[Choice]]
    merged: NotRequired[list[Source]]
    root_seeds: NotRequired[list[tuple[int, int]]]  # of merged results: each root seed, and how many seeds it gave


def digest(*parts: str | bytes) -> str:
    """A short hash."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.cache
def _own_source() -> str:
    """A hash of the code that makes the numbers, since a version number does not change with every edit."""
    root = Path(vsrl_jax.__file__).parent
    drawing = ("report", "plot.py", "cli.py")
    files = sorted(path for path in root.rglob("*.py") if path.relative_to(root).parts[0] not in drawing)
    return digest(*(path.read_text(encoding="utf-8") for path in files))


def versions() -> dict[str, str]:
    """The versions of the code that is running."""
    found = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "optax")}
    return found | {"vsrl_jax": vsrl_jax.__version__, "vsrl_jax source": _own_source()}


def check_format(version: object, where: Path) -> None:
    """Refuses results that this release cannot read."""
    if version is None:
        raise InputError(f"{where} does not hold vsrl_jax results")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{where} has format version {version}, and this release reads up to {FORMAT_VERSION}; upgrade it"
        )


def episodes_of(entry: Entry, manifest: Manifest) -> int:
    """The length of a configuration's run."""
    return entry.get("episodes", manifest["settings"]["episodes"])


def launch_key(manifest: Manifest) -> str:
    """A hash of what was asked for, whenever and on whichever machine."""
    configs = [(entry["key"], entry["label"]) for entry in manifest["configs"]]
    return digest(json.dumps([manifest["seeds"], manifest["settings"], configs, manifest.get("tuning")]))


def changes(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    """A phrase for each key whose value differs."""
    keys = (key for key in {**old, **new} if old.get(key) != new.get(key))
    return [f"{key} was {old.get(key)!r} and is now {new.get(key)!r}" for key in keys]


def listed(reasons: list[str]) -> str:
    """The first few reasons, for a message."""
    reasons = list(dict.fromkeys(reasons))
    more = f"; and {len(reasons) - _LISTED} more" if len(reasons) > _LISTED else ""
    return "; ".join(reasons[:_LISTED]) + more


def identity(entry: Entry, *parts: str) -> frozenset[tuple[str, object]]:
    """A configuration's options that are set, or those of some parts such as `env.`."""
    options = entry["options"].items()
    return frozenset((key, value) for key, value in options if value is not None and key.startswith(parts or ""))


def conflicts(
    old: Entry, new: Entry, same_version: bool, names: tuple[str, ...] = (TABLES, ENV_CODE, PROGRAM)
) -> list[str]:
    """A phrase for each of these fingerprints that differs. Two versions may trace the same code differently."""
    if not same_version:
        names = (TABLES,) if old["options"].get("env.name") in _FROM_OUTSIDE else ()
    source = old["options"].get("env.path") or old["environment"]
    program = f"the program of '{old['label']}' changed: its code, or a constant that it reads, is not the same"
    changed = [name for name in names if old["fingerprints"].get(name) != new["fingerprints"].get(name)]
    return [program if name == PROGRAM else f"{name} ({source}) changed" for name in changed]


def _nearest(stored: Entry, entries: list[Entry]) -> str:
    """How the most similar entry differs from a stored one, if it does so in few options."""
    nearest = min((changes(stored["options"], entry["options"]) for entry in entries), key=len)
    return f" ({'; '.join(nearest)})" if 0 < len(nearest) <= 3 else ""


def _lengths(manifest: Manifest) -> set[int]:
    return {episodes_of(entry, manifest) for entry in manifest["configs"]}


def _settings_lacking(published: Manifest, wanted: Manifest) -> list[str]:
    found = changes({**published["settings"], "episodes": 0}, {**wanted["settings"], "episodes": 0})
    counts = {
        "seeds": (published["seeds"], wanted["seeds"]),
        "episodes": (max(_lengths(published)), max(_lengths(wanted))),
    }
    found += [
        f"{name} was {was} and is now {now} (it may only grow)" for name, (was, now) in counts.items() if now < was
    ]
    if len(_lengths(published)) > 1:
        found += [f"its length of {n} episodes is no longer asked for" for n in _lengths(published) - _lengths(wanted)]
    return found


def lacking(published: Manifest, wanted: Manifest, at_length: Callable[[int, int], Entry]) -> list[str]:
    """Why a launch does not cover what a results file holds. More seeds, episodes or configurations are no reason.

    Args:
        published: The results file's manifest.
        wanted: The launch's, of the same version.
        at_length: From the place of a wanted configuration and a number of episodes, its entry in a run that long.
    """
    if found := _settings_lacking(published, wanted):
        return found
    places = positions(map(identity, wanted["configs"]))
    peers = {identity(entry, "env."): entry for entry in wanted["configs"]}
    for old in published["configs"]:
        peer = peers.get(identity(old, "env."))
        if peer and (changed := conflicts(old, peer, same_version=True, names=(TABLES, ENV_CODE))):
            found += changed  # the cause, where a default prior has changed along with the tables
        elif identity(old) not in places:
            detail = _nearest(old, wanted["configs"]) if len(found) < _LISTED else ""
            found.append(f"its configuration '{old['label']}' is no longer asked for{detail}")
        else:
            twins = (at_length(place, episodes_of(old, published)) for place in places[identity(old)])
            differences = [conflicts(old, twin, same_version=True) for twin in twins]
            found += differences[0] if all(differences) else []
    return found


def _is_same_command(old: Entry, new: Entry) -> bool:
    """A later version may have further options, and its label shows each that is not at its default."""
    before = dict(identity(old))
    now = dict(identity(new))
    agents_agree = before == now or (
        old["label"] == new["label"] and all(before.get(k, x) == x for k, x in now.items())
    )
    problems_agree = identity(old, "env.", "prior.") == identity(new, "env.", "prior.")
    return agents_agree and problems_agree and not conflicts(old, new, same_version=False)


def is_same_command(published: Manifest, wanted: Manifest) -> bool:
    """Whether a launch of built-in components asks for just what another version's results file holds."""
    sizes = [(each["seeds"], each["settings"], _lengths(each), len(each["configs"])) for each in (published, wanted)]
    grids = [[(choice["grid"], choice["seeds"]) for choice in each.get("tuning", [])] for each in (published, wanted)]
    pairs = map(_is_same_command, published["configs"], wanted["configs"])
    return sizes[0] == sizes[1] and grids[0] == grids[1] and all(pairs)
