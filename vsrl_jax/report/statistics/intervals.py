"""95% intervals for means and ratios over seeds. docs/reports.md gives the method and its measured coverage."""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import special

FEWEST_SEEDS = 5  # with fewer, a bootstrap has too few distinct resamples, and intervals are withheld
ENOUGH_SEEDS = 16  # with fewer, intervals are flagged as rough
ENOUGH_FOR_FINAL = 128  # a few stuck seeds can hold most of the late regret, and a small sample has none of them
GROUPS = 2048  # more seeds than this are resampled in groups of neighbours, which keeps time and memory flat
_RESAMPLES = 2000
_TAIL = 0.025
_POWER = 0.8


class Band(NamedTuple):
    """Estimates and their intervals. A withheld limit is NaN, and one that the data do not bound is infinite."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Estimate(NamedTuple):
    """One number with its interval. A `rough` interval may cover the truth much less often than 95% of the time."""

    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    rough: bool = False

    def columns(self, name: str) -> dict[str, float]:
        """Its four numbers, under the names that tables give them."""
        return dict(zip((name, f"{name}_low", f"{name}_high", f"{name}_rough"), self, strict=True))


@functools.lru_cache(maxsize=4)
def _resamples(groups: int) -> np.ndarray:
    return np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), _RESAMPLES).astype(float)


def _percentiles(tops: np.ndarray, bottoms: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    # Plain percentiles are too narrow for few seeds; these are widened to match Student's t.
    tail = special.ndtr(special.stdtrit(count - 1, _TAIL) * np.sqrt(count / (count - 1)))
    # A resample whose denominator is not positive sets no bound.
    lows = np.where(bottoms > 0, tops / bottoms, np.where(tops > 0, np.inf, -np.inf))
    highs = np.where(bottoms > 0, tops / bottoms, np.where(tops < 0, -np.inf, np.inf))
    return np.quantile(lows, tail, axis=0, method="lower"), np.quantile(highs, 1 - tail, axis=0, method="higher")


def _studentised(residuals: np.ndarray, denominators: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bootstrap-t's limits less the estimate. It follows skew, which percentiles do not."""
    weights = _resamples(len(residuals))
    errors = weights @ residuals
    shifts = errors / (weights @ denominators)
    squares = weights @ residuals**2 - 2 * shifts * (weights @ (residuals * denominators))
    squares += shifts**2 * (weights @ denominators**2)
    spread = np.sqrt((residuals**2).sum(0))
    # A resample of equal values has no spread, which rounding must not turn into a small one.
    scores = errors / np.sqrt(np.where(squares > 1e-12 * spread**2, squares, 0))
    scores = np.where(np.isnan(scores), 0, scores)
    upper, lower = np.quantile(scores, [1 - _TAIL, _TAIL], axis=0, method="nearest")
    return -upper * spread / denominators.sum(0), -lower * spread / denominators.sum(0)


def ratio_of_sums(numerators: np.ndarray, denominators: np.ndarray, studentise: bool = True) -> Band:
    """sum(numerators) / sum(denominators) over the first axis, whose rows are resampled together.

    Each limit is the further of the percentile bootstrap's and, if `studentise`, the bootstrap-t's.
    """
    count = len(numerators)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = numerators.sum(0) / denominators.sum(0)
        if count < FEWEST_SEEDS:
            return Band(mean, mean * np.nan, mean * np.nan)
        low, high = _percentiles(_resamples(count) @ numerators, _resamples(count) @ denominators, count)
        residuals = numerators - mean * denominators
        varies = np.abs(residuals).max(0) > 1e-12 * np.abs(numerators).max(0)
        if studentise:
            below, above = _studentised(residuals, denominators)
            low = np.fmin(low, mean + below)
            high = np.fmax(high, mean + above)
        defined = np.isfinite(mean)
        return Band(mean, *(np.where(defined, np.where(varies, limit, mean), np.nan) for limit in (low, high)))


def group_size(seeds: int) -> int:
    """How many neighbouring seeds are resampled as one."""
    return max(1, math.ceil(seeds / GROUPS))


def estimate(
    values: np.ndarray, over: np.ndarray | None = None, enough: int = ENOUGH_SEEDS, floor: float = -math.inf
) -> Estimate:
    """The mean of one value a seed, or its ratio to the mean of `over` on the same seeds.

    Args:
        values: [seeds].
        over: [seeds]. If its mean is not positive, a ratio would not say which is smaller, so there is none.
        enough: The interval is rough with fewer seeds than this, or if one seed holds most of the variance.
        floor: The least value that the quantity can have.
    """
    over = np.ones(len(values)) if over is None else over
    if not (over.sum() > 0 and np.isfinite(values).all()):
        return Estimate()
    groups = np.arange(len(values)) // group_size(len(values))
    mean, low, high = map(float, ratio_of_sums(np.bincount(groups, values), np.bincount(groups, over)))
    if len(values) < FEWEST_SEEDS:
        return Estimate(mean)
    squares = (values - mean * over) ** 2
    rough = len(values) < enough or (high > low and squares.max() > squares.sum() / 2)
    return Estimate(mean, max(low, min(floor, mean)), high, bool(rough))


def seeds_needed(differences: np.ndarray) -> float:
    """The seeds at which a paired t-test at 5% would show the gap 80% of the time, were the gap seen the true one."""
    if len(differences) < FEWEST_SEEDS or not np.isfinite(differences).all():
        return math.nan
    if differences.mean() == 0:
        return math.inf
    effect = abs(differences.mean()) / differences.std(ddof=1) if np.ptp(differences) else math.inf
    # The normal approximation asks for too few, by at most three, as it takes the deviation for known.
    fewest = np.ceil(((special.ndtri(1 - _TAIL) + special.ndtri(_POWER)) / effect) ** 2)
    counts = max(FEWEST_SEEDS, fewest) + np.arange(4.0)
    missed = special.nctdtr(counts - 1, effect * np.sqrt(counts), special.stdtrit(counts - 1, 1 - _TAIL))
    return float(counts[0] + (missed > 1 - _POWER).sum())
