"""Thins per-episode records to one for every `record_every` episodes, on the host and in float64.

A window may straddle chunks, so the totals of the window that a chunk leaves open are handed to the next.
"""

from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vsrl_jax.core.errors import InputError
from vsrl_jax.core.measures import MEASURES, Measure

Records = dict[str, np.ndarray]  # each [lanes, windows, ...]

MEASURE_NAMES = {measure.name for measure in MEASURES}
SUMMED = {*MEASURE_NAMES, "reward"}
WORST = ("status", "gap")  # so that thinning hides no trouble
LAST = ("simple_regret",)  # and all whole numbers
NEAR_CAP = 0.8  # of log N
_RESERVED = ("config", "seed", "episode", "finished", "near_cap", "seed_root", "seed_index", "version")


class Slab(NamedTuple):
    """Records of one configuration, to copy into results.

    Attributes:
        config: Its position there.
        records: Each `[seeds, windows, ...]`.
        final: Whether these seeds have no later records.
    """

    config: int
    seeds: range
    first_window: int
    records: Records
    final: bool

    def place(self, name: str) -> tuple[int | slice, ...]:
        """Where one of its records goes."""
        _, windows, *others = self.records[name].shape
        seeds = slice(self.seeds.start, self.seeds.stop)
        return self.config, seeds, slice(self.first_window, self.first_window + windows), *map(slice, others)


def block_slabs(
    first: int, last: int, records: Records, owners: Iterable[tuple[int, range, int]], episodes: int, every: int
) -> Iterator[Slab]:
    """The slabs of a block from episode index `first` up to `last`. Each owner is (config, seeds, their first row)."""
    windows = length(records) - (last % every != 0 and last < episodes)  # the next block ends a window left open
    for config, seeds, row in owners:
        if seeds and windows:
            own = {name: x[row : row + len(seeds), :windows] for name, x in records.items()}
            yield Slab(config, seeds, first // every, own, last == episodes)


def measure_of(records: Container[str]) -> Measure:
    """What judges a configuration that makes these records."""
    return next(measure for measure in MEASURES if measure.name in records)


def stored_type(name: str, dtype: np.dtype) -> np.dtype:
    """The type of a record in results. Truth values become fractions of a window."""
    if name in _RESERVED or not name.isidentifier():
        raise InputError(f"'{name}' cannot name a record, as results use it or cannot hold it; rename it")
    if name in SUMMED or dtype == np.float64:
        return np.dtype(np.float64)
    if dtype.kind in "iu":
        return np.dtype(np.int8 if name == "status" else np.int32 if dtype == np.int32 else np.int64)
    return np.dtype(np.float32)


def absent(dtype: np.dtype) -> float:
    """Marks a record that an agent does not make, or that is not yet computed."""
    return -1 if np.dtype(dtype).kind == "i" else np.nan


def window_ends(episodes: int, every: int) -> np.ndarray:
    """The number, from 1, of each window's last episode."""
    return np.minimum(np.arange(every, episodes + every, every), episodes)


def window_count(episodes: int, every: int) -> int:
    return -(-episodes // every)


def length(records: Records) -> int:
    """How many episodes or windows the records cover."""
    return next(iter(records.values())).shape[1]


def with_near_cap(history: Records, caps: np.ndarray | None) -> Records:
    """Records in types that NumPy knows. If lanes have caps, also whether each episode's rate is near its own."""
    history = {name: x.astype(np.float32) if x.dtype.kind == "V" else x for name, x in history.items()}
    if caps is not None:
        rates = history["component_rate"].max(-1) if "component_rate" in history else history["rate"]
        history["near_cap"] = rates >= NEAR_CAP * caps[:, None]
    return history


def _totals(name: str, values: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Each window's sum, worst or last value, where `windows` numbers the window of each column from 0."""
    starts = np.flatnonzero(np.diff(windows, prepend=-1))
    if name in WORST:
        return np.maximum.reduceat(values, starts, 1)
    if name in LAST or values.dtype.kind in "iu":
        return values[:, np.append(starts[1:], len(windows)) - 1]
    # `bincount` adds strictly in order, so a sum is the same to the last bit wherever the chunks were cut.
    rows = np.moveaxis(values, 1, -1)
    count = rows.size // len(windows)
    bins = np.arange(count)[:, None] * len(starts) + windows
    sums = np.bincount(bins.ravel(), rows.ravel().astype(float), count * len(starts))
    return np.moveaxis(sums.reshape(*rows.shape[:-1], len(starts)), -1, 1)


def _as_stored(name: str, sums: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Windows' totals as results hold them: most records become means."""
    if name in (*SUMMED, *WORST, *LAST) or sums.dtype.kind in "iu":
        return sums
    return sums / lengths.reshape(1, -1, *(1,) * (sums.ndim - 2))


def thin(history: Records, first: int, every: int, pending: Records) -> tuple[Records, Records]:
    """A chunk's windows, the last as it stands if the run ends here, and the totals of a window left open.

    Args:
        history: The chunk's records, one per episode.
        first: The index of its first episode.
        every: The episodes in a window.
        pending: The totals of the window that the previous chunk left open, if any.
    """
    last = first + length(history)
    return joined(history, np.arange(first, last) // every - first // every, first, last, every, pending)


def joined(
    parts: Records, windows: np.ndarray, first: int, last: int, every: int, pending: Records
) -> tuple[Records, Records]:
    """As `thin`, from totals of any parts of windows. `windows` numbers the window of each column from 0."""
    if every == 1:
        return parts, {}
    if pending:
        parts = {name: np.concatenate([pending[name], x], 1) for name, x in parts.items()}
        windows = np.append(0, windows)
    sums = {name: _totals(name, x, windows) for name, x in parts.items()}
    lengths = np.minimum(every, last - every * (first // every + np.arange(windows[-1] + 1)))
    still_open = {name: x[:, -1:] for name, x in sums.items()} if last % every else {}
    return {name: _as_stored(name, x, lengths) for name, x in sums.items()}, still_open
