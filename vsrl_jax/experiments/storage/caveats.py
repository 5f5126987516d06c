"""What a reader must know before trusting a set of results."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vsrl_jax.core.measures import BELIEF_FAULTS, MEASURES, REGRET, REWARD
from vsrl_jax.experiments.storage.manifest import Choice, Entry, Manifest, episodes_of
from vsrl_jax.experiments.storage.records import NEAR_CAP, measure_of
from vsrl_jax.rate_distortion.status import Status

if TYPE_CHECKING:
    import xarray as xr

_SLAB = 2**21  # records read at once
_SWAMPED = 0.05  # rounding that is this share of the regret is worth a warning
_NEGLIGIBLE = 1e-3  # rounding below this casts no doubt on a regret of exactly 0
_HAVE_BUDGETS = ("vsrl", "budget_vsrl", "budget_ucb")
UNCHECKED = "its components of your own cannot be compared across versions, and are taken to be unchanged"


class ResultWarning(UserWarning):
    """Some results are missing, or do not mean what they seem to."""


class Caveat(NamedTuple):
    """What to tell the reader about one configuration. A serious one is also a Python warning."""

    label: str
    text: str
    serious: bool = True

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


def _fold(results: xr.Dataset, combine: np.ufunc, of_seed: Callable[..., np.ndarray], *names: str) -> np.ndarray:
    """For each configuration, a number that is not negative, combined over its finished seeds.

    `of_seed` reduces the named records over their episodes. Small configurations are read many at a time.
    """
    finished = results.finished.transpose("config", "seed").values
    records = [results.variables[name].transpose("config", "seed", "episode") for name in names]
    rows = max(1, _SLAB // results.sizes["episode"])
    step = max(1, rows // max(1, finished.shape[1]))
    folded = np.zeros(len(finished))
    for first in range(0, len(finished), step):
        for start in range(0, finished.shape[1], rows):
            where = (slice(first, first + step), slice(start, start + rows))
            values = np.where(finished[where], of_seed(*(record[where].values for record in records)), 0)
            folded[where[0]] = combine(folded[where[0]], combine.reduce(values, 1, float))
    return folded


Flagged = Iterator[tuple[int, str]]  # a configuration's position, and what to say of it


def _undefined(results: xr.Dataset, labels: list[str], entries: dict[str, Entry]) -> Flagged:
    names = [measure.name for measure in MEASURES if measure.name in results]
    broken = {name: _fold(results, np.add, lambda x: ~np.isfinite(x).all(2), name) for name in names}
    for index, label in enumerate(labels if names else ()):
        # A measure that a configuration does not record is NaN throughout.
        name = measure_of(entries[label]["records"]).name if "records" in entries.get(label, {}) else None
        name = name if name in broken else min(names, key=lambda name: broken[name][index])
        if count := broken[name][index]:
            cause = "the agent gave NaN or a policy that does not sum to 1"
            if name == REWARD.name:
                cause = "the world gave NaN, or the agent gave NaN or an action out of range"
            if label in entries and "env.period" in entries[label].get("options", {}):
                cause += ", or the true model has no single gain that could be found"
            yield index, f"in {count:,.0f} seeds {cause}, so its {name} is NaN"


def _channels(results: xr.Dataset, records: np.ndarray) -> Flagged:
    if not {"status", "distortion", "gap"} <= results.keys():
        return
    if not _fold(results, np.add, lambda status: (status > 0).any(2), "status").any():
        return
    details = {
        Status.ITERATION_LIMIT: ("gap", "the solver stopped short, with gaps up to {:.3g} nats; raise max_iterations"),
        Status.INFEASIBLE: (
            "distortion",
            "the threshold was infeasible, so the least-distortion channel was used; "
            "the least feasible value reached {:.4g}",
        ),
        Status.INVALID: ("gap", Status.INVALID.message),
    }
    for code, (name, detail) in details.items():
        counts = _fold(results, np.add, lambda status, code=code: (status == code).sum(2), "status")
        if counts.any():
            worst = _fold(results, np.maximum, lambda s, x, code=code: np.where(s == code, x, 0).max(2), "status", name)
            for i in np.flatnonzero(counts):
                yield int(i), f"in {counts[i]:,.0f} of {records[i]:,} records {detail.format(worst[i])}"


def _belief_faults(results: xr.Dataset) -> Flagged:
    for name, text in BELIEF_FAULTS.items():
        if name in results:
            for index in np.flatnonzero(_fold(results, np.add, lambda x: (x > 0).any(2), name)):
                yield int(index), text


def _near_cap(results: xr.Dataset, records: np.ndarray) -> Flagged:
    if "near_cap" in results:
        shares = _fold(results, np.add, lambda x: x.sum(2, float), "near_cap") / np.maximum(records, 1)
        for index, (share, cap) in enumerate(zip(shares, results.rate_cap.values, strict=True)):
            if np.isfinite(cap) and share >= 0.005:
                text = f"in {share:.0%} of episodes the rate is above {NEAR_CAP:g} log N (log N = {cap:.2f})"
                yield index, f"{text}, so it understates the belief's; raise samples"


def _rounding(results: xr.Dataset, manifest: Manifest, labels: list[str], records: np.ndarray) -> Flagged:
    sizes = {entry["label"]: entry.get("resolution", 0.0) for entry in manifest["configs"]}
    if REGRET.name not in results or not any(sizes.values()):
        return
    # Each record's episodes, from the run's own settings, since some records may have been left out.
    lengths = (results.episode.values - 1) % manifest["settings"]["record_every"] + 1
    total = _fold(results, np.add, lambda x: np.abs(x.sum(2)), REGRET.name)
    for index, label in enumerate(labels):
        size = sizes.get(label, 0.0)
        regret = total[index] / max(records[index] * lengths.mean(), 1)
        if records[index] and size > (_SWAMPED * regret if regret else _NEGLIGIBLE):
            text = f"values are rounded by about {size:.2g} per episode, against a regret of {regret:.2g} per episode"
            yield index, f"{text}; centre the rewards on 0, or set JAX_ENABLE_X64=1"


def _edges(choices: list[Choice], labels: list[str]) -> Flagged:
    places = {label: index for index, label in enumerate(labels)}
    for choice in choices:
        for option in choice["edge"] if choice["label"] in places else ():
            text = f"tuning chose {option}={choice['chosen'][option]}, at an end of its grid"
            yield places[choice["label"]], f"{text}, so a better value may lie beyond; widen the grid"


def _past_budget(manifest: Manifest, labels: list[str], entries: dict[str, Entry]) -> Flagged:
    for index, label in enumerate(labels):
        options = entries[label]["options"] if label in entries else {}
        budget = options.get("agent.budget") if options.get("agent.name") in _HAVE_BUDGETS else None
        if isinstance(budget, int) and budget < (episodes := episodes_of(entries[label], manifest)):
            text = f"its {episodes:,} episodes go past its budget of {budget:,}, after which it all but stops exploring"
            yield index, f"{text}; raise budget, or leave it out"


def caveats_of(results: xr.Dataset) -> list[Caveat]:
    """The caveats of some results, in the order of their configurations."""
    labels = list(map(str, results.config.values))
    seeds = results.sizes["seed"]
    done = results.finished.sum("seed").values
    records = done * results.sizes["episode"]
    serious = [
        (i, f"{seeds - count:,} of {seeds:,} seeds are missing") for i, count in enumerate(done) if count < seeds
    ]
    manifest: Manifest | None = json.loads(results.attrs.get("settings", "null"))
    entries = {entry["label"]: entry for entry in manifest["configs"]} if manifest else {}
    serious += [*_undefined(results, labels, entries), *_channels(results, records), *_belief_faults(results)]
    serious += _edges(json.loads(results.attrs.get("tuning", "[]")), labels)
    general = []
    if manifest:
        unchecked = set(manifest.get("unchecked", []))
        serious += [(i, UNCHECKED) for i, x in enumerate(labels) if x in entries and entries[x].get("key") in unchecked]
        serious += _past_budget(manifest, labels, entries)
        serious += _rounding(results, manifest, labels, records)
        if any(source["versions"] != manifest["versions"] for source in manifest.get("merged", [])):
            general.append(Caveat("merged results", "the runs were made by different versions of the code"))
        if "earlier_versions" in manifest:
            general.append(Caveat("these results", "some seeds were computed by an earlier version of the code"))
    found = [(index, Caveat(labels[index], text)) for index, text in serious]
    found += [(index, Caveat(labels[index], text, serious=False)) for index, text in _near_cap(results, records)]
    return general + [caveat for _, caveat in sorted(found, key=lambda pair: pair[0])]


def _of_each_length(results: xr.Dataset) -> list[xr.Dataset]:
    """A sweep's results without the NaN that follows its shorter runs."""
    if "episodes" not in results.coords:
        return [results]
    lengths = results["episodes"].values
    return [results.isel(config=lengths == end).sel(episode=slice(end)) for end in np.unique(lengths)]


def warned(results: xr.Dataset) -> xr.Dataset:
    """The results, after a warning to the caller's caller for each serious caveat."""
    for caveat in dict.fromkeys(caveat for part in _of_each_length(results) for caveat in caveats_of(part)):
        if caveat.serious:
            warnings.warn(str(caveat), ResultWarning, stacklevel=3)
    return results
