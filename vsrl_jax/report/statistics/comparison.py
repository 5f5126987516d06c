"""Means over seeds with 95% intervals, and paired comparisons with a baseline."""

import functools
import math
import warnings
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from vsrl_jax.core import measures
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.grouping import positions
from vsrl_jax.core.measures import Measure
from vsrl_jax.experiments.storage.caveats import Caveat, ResultWarning, caveats_of
from vsrl_jax.report.statistics import baselines, intervals, naming, reading, tidying
from vsrl_jax.report.statistics.intervals import Band, Estimate, estimate, ratio_of_sums

Statistic = Literal["total", "final", "ratio", "difference"]
PARITY: dict[Statistic, int] = {"ratio": 1, "difference": 0}  # the value of one that is as good as its baseline
FURTHER = ("rate", "reward", "simple_regret")  # the records that a summary has beside the measure
_POINTS = 100  # on a curve
_LONGEST_FINAL = 1.5  # tenths of the run; whole records that span more than this do not show its end


def relative(measure: Measure) -> Statistic:
    """How a measure's total is compared with the baseline's."""
    return "ratio" if measure.has_ratios else "difference"


def column_name(statistic: Statistic, measure: Measure) -> str:
    """What the summary calls an estimate."""
    return {"total": measure.name, "final": f"final_{measure.name}"}.get(statistic, statistic)


def _final_episodes(bounds: np.ndarray) -> int:
    """The episodes in the fewest whole records that cover a run's last tenth, or 0 if that is far more than a tenth."""
    tenth = math.ceil((bounds[-1] - bounds[0]) / 10)
    span = int(bounds[-1] - bounds[bounds <= bounds[-1] - tenth][-1])
    return span if span <= _LONGEST_FINAL * tenth else 0


class Comparison:
    """Results with a baseline chosen for each configuration. Every table and figure is made from one.

    Attributes:
        agents: Each configuration's agent, under a name that is the same in every environment.
        namings: What each one's labels were made from.
        baselines: The index of each configuration's baseline.
        environments: Each one's environment, with its episodes where those differ.
        bounds: For each, the episodes played before its first record, and by the end of each record.
        episodes: The episode at which each ends.
        periods: The steps in each one's episodes if it is continuing, and else 1.
        final_episodes: How many episodes each one's final estimate is over; 0 if the records are too coarse.
    """

    def __init__(self, results: xr.Dataset, baseline: str | None = None) -> None:
        results, caveats = tidying.without_absent(tidying.tidy(results))
        self.results = results = tidying.with_unique_labels(results)
        self.labels = reading.column(results, "config")
        self.agent_labels = reading.column(results, "agent_label")
        self.environments = reading.problems(results)
        self.environment_labels = reading.column(results, "environment")
        self.indices = range(len(self.labels))
        self.options = reading.options(results)
        self.agents = naming.agents_across(results, self.options)
        self.namings = naming.namings(results, self.options)
        self.baselines = baselines.choose(results, self.options, baseline)
        self._asked = baseline
        self.finished = results.finished.values
        longest = tidying.boundaries(results)
        self.bounds = [longest[: length + 1] for length in results[reading.LENGTH].values]
        self.episodes = [int(bounds[-1]) for bounds in self.bounds]
        self.lengths_differ = len(set(self.episodes)) > 1
        if self.lengths_differ:
            self.options = [row | {reading.EPISODES: end} for row, end in zip(self.options, self.episodes, strict=True)]
        self.periods = [int(row["env.period"]) if row.get("env.continuing") else 1 for row in self.options]
        self.final_episodes = list(map(_final_episodes, self.bounds))
        self.by_environment = positions(self.environments)
        self.missing = [Caveat(self.labels[index], text) for index, text in caveats]
        self._per_seed = functools.lru_cache(8)(self._read)

    def in_steps(self, indices: Iterable[int]) -> bool:
        """Whether some configurations are all continuing, so that their time is told in steps and not in episodes."""
        return all(self.options[index].get("env.continuing") for index in indices)

    def steps(self, index: int) -> int:
        """The step at which a continuing configuration ends."""
        return self.episodes[index] * self.periods[index]

    @functools.cached_property
    def measures(self) -> list[Measure]:
        """What each configuration is judged by: the first measure that it records, even if only as NaN."""
        present = [measure for measure in measures.MEASURES if measure.name in self.results]
        if not present:
            raise InputError(f"the results hold neither {' nor '.join(measure.name for measure in measures.MEASURES)}")
        entries = reading.entries_by_label(self.results)
        chosen = []
        for index, label in enumerate(self.labels):
            declared = entries[label].get("records", {}) if label in entries else {}
            own = (x for x in present if x.name in declared or reading.makes(self.results, index, x.name))
            chosen.append(next(own, present[0]))
        return chosen

    def measures_of(self, indices: Iterable[int]) -> list[Measure]:
        """What some configurations are judged by, in the catalogue's order."""
        return sorted({self.measures[index] for index in indices}, key=measures.MEASURES.index)

    def measure_name(self, indices: Iterable[int]) -> str:
        """The same in words."""
        return " or ".join(measure.name for measure in self.measures_of(indices))

    @functools.cached_property
    def baseline_name(self) -> str:
        """What captions call the baseline."""
        chosen = {i for i in self.baselines if i is not None}
        if self._asked is None and all(self.options[i].get("agent.name") == "psrl" for i in chosen):
            return "PSRL"
        agents = {self.agents[i] for i in chosen}
        name = agents.pop() if len(agents) == 1 else self._asked or "the baseline"
        return "PSRL" if name == "psrl" else name

    def _read(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Each seed's total, and its mean per episode at the end of the run, or per step if it is continuing."""
        total, late = np.full((2, self.results.sizes["seed"]), np.nan)
        is_late = self.bounds[index][1:] > self.episodes[index] - self.final_episodes[index]
        for seeds, values in reading.slabs(self.results, index, self.measures[index].name):
            total[seeds] = values.sum(1, dtype=float)
            late[seeds] = values[:, is_late].sum(1, dtype=float) / (
                self.final_episodes[index] * self.periods[index] or np.nan
            )
        return total, late

    def _pairing(self, index: int, other: int | None) -> tuple[np.ndarray, str]:
        """The seeds that a configuration shares with another, and why there are none if that is a surprise."""
        none = np.zeros_like(self.finished[index])
        if other is None:
            return none, ""
        if reading.under("env.", self.options[index]) != reading.under("env.", self.options[other]):
            return none, "its environment has other options"
        if self.measures[index] != self.measures[other]:
            return none, f"it has {self.measures[other].name} and not {self.measures[index].name}"
        shared = self.finished[index] & self.finished[other]
        if reading.ROOTS in self.results.coords:
            roots = self.results[reading.ROOTS].values
            if shared.any() and not (shared := shared & (roots[index] == roots[other])).any():
                return none, "it ran under another root seed"
        return shared, ""

    def _pairs(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which seeds are paired, and their totals for a configuration and for its baseline."""
        other = self.baselines[index]
        shared = self._pairing(index, other)[0]
        return shared, self._per_seed(index)[0][shared], self._per_seed(index if other is None else other)[0][shared]

    def _row(self, index: int) -> dict[Statistic, Estimate]:
        total, late = (values[self.finished[index]] for values in self._per_seed(index))
        measure = self.measures[index]
        is_baseline = self.baselines[index] == index
        _, ours, theirs = self._pairs(index)
        versus = estimate(ours, theirs, floor=measure.floor) if measure.has_ratios else estimate(ours - theirs)
        versus = versus._replace(rough=versus.rough and not is_baseline)
        final = estimate(late, enough=intervals.ENOUGH_FOR_FINAL, floor=measure.floor)
        row: dict[Statistic, Estimate] = {"total": estimate(total, floor=measure.floor), "final": final}
        return row | dict.fromkeys(PARITY, Estimate()) | {relative(measure): versus}

    def lead(self, index: int, other: int) -> Estimate:
        """By how much a configuration's total is better than another's, on the seeds that they share."""
        shared = self._pairing(index, other)[0]
        excess = self._per_seed(index)[0][shared] - self._per_seed(other)[0][shared]
        return estimate(excess if self.measures[index].higher_is_better else -excess)

    def further(self, index: int, name: str) -> Estimate:
        """One of `FURTHER`: the mean rate of an episode, the total reward, or the last simple regret."""
        if not reading.makes(self.results, index, name):
            return Estimate()
        lengths = np.diff(self.bounds[index])
        weights = {"rate": lengths / lengths.sum(), "reward": np.ones(len(lengths))}.get(name)
        slabs = (values for _, values in reading.slabs(self.results, index, name))
        return estimate(np.concatenate([x[:, -1] if weights is None else (x * weights).sum(1) for x in slabs]))

    def seeds_needed(self, index: int) -> float:
        """To show a configuration's gap to its baseline."""
        _, ours, theirs = self._pairs(index)
        return math.nan if self.baselines[index] == index else intervals.seeds_needed(ours - theirs)

    @functools.cached_property
    def rows(self) -> list[dict[Statistic, Estimate]]:
        """Each configuration's estimates. Of the ratio and the difference, its measure has one."""
        return [self._row(index) for index in self.indices]

    def summary_caveats(self) -> list[Caveat]:
        """Those of pairing, and the totals that are NaN though their seeds have other records."""
        text = "its {} is NaN in some seeds: it was masked there, or the agent gave NaN"
        broken = [i for i in self.indices if self.finished[i].any() and math.isnan(self.rows[i]["total"].mean)]
        found = [Caveat(self.labels[i], text.format(self.measures[i].name)) for i in broken]
        return self.pairing_caveats() + [
            one for one in found if all(one.label != caveat.label for caveat in self.missing)
        ]

    def run_caveats(self) -> list[Caveat]:
        """What the runs themselves warn of. Each length is looked at alone, lest its end be taken for a failure."""
        lengths = self.results[reading.LENGTH].values
        found = []
        for length in np.unique(lengths):
            members = np.flatnonzero(lengths == length) if np.ptp(lengths) else slice(None)
            found += caveats_of(self.results.isel(config=members, episode=slice(length)))
        return list(dict.fromkeys(found))

    def pairing_caveats(self) -> list[Caveat]:
        """The missing records, and the comparisons that could not be paired or whose pairing cannot be checked."""
        found = list(self.missing)
        stored = reading.entries_by_label(self.results)
        for index, other in enumerate(self.baselines):
            if other is None or other == index:
                continue
            word = relative(self.measures[index])
            same_run = (self.labels[index] in stored) == (self.labels[other] in stored)
            if reason := self._pairing(index, other)[1]:
                found.append(Caveat(self.labels[index], f"there is no {word} to the baseline, as {reason}"))
            elif reading.ROOTS not in self.results.coords and not same_run:
                text = f"so the {word} is paired only if their root seeds are equal"
                found.append(Caveat(self.labels[index], f"the baseline comes from another run, {text}"))
        return found

    def _geometric_mean(self, members: list[int]) -> Estimate:
        ratios = np.array([self.rows[i]["ratio"].mean for i in members])
        if len(members) < len(self.by_environment) or not (ratios > 0).all():
            return Estimate()
        # A seed uses the same keys in every environment, so its effects on the log ratios are added up first.
        effects = np.zeros(self.results.sizes["seed"])
        used = np.zeros(self.results.sizes["seed"], bool)
        for shared, top, bottom in map(self._pairs, members):
            effects[shared] += (top / top.sum() - bottom / bottom.sum()) / len(members)
            used |= shared
        centre = np.log(ratios).mean()
        error = estimate(effects[used] * used.sum())
        if any(math.isnan(self.rows[i]["ratio"].low) for i in members):
            return Estimate(float(np.exp(centre)))
        high = math.inf if any(math.isinf(self.rows[i]["ratio"].high) for i in members) else error.high
        with np.errstate(over="ignore"):
            mean, low, high = np.exp(centre + np.array([0, error.low, high])).tolist()
        return Estimate(mean, low, high, any(self.rows[i]["ratio"].rough for i in members))

    @functools.cached_property
    def geometric_means(self) -> dict[str, Estimate]:
        """Each agent's ratio over the environments. An agent that lacks a ratio in one of them has none."""
        return {x: self._geometric_mean(members) for x, members in positions(self.agents).items()}

    @property
    def has_overall(self) -> bool:
        """Whether there are several environments, and some agent has a mean over them."""
        return len(self.by_environment) > 1 and any(math.isfinite(x.mean) for x in self.geometric_means.values())

    def overall(self) -> pd.DataFrame:
        """The geometric means as a table."""
        rows = [mean.columns("ratio") for mean in self.geometric_means.values()]
        return pd.DataFrame(rows, pd.Index(list(self.geometric_means), name="agent"))

    def table(self) -> pd.DataFrame:
        """The table that `summary` describes."""
        # Scripts rely on the first measure's columns, and on others' staying when configurations are selected.
        first, *rest = measures.MEASURES
        others = [x for x in rest if x in self.measures or (x.has_ratios and x.name in self.results)]
        names = [first.name, column_name("final", first), relative(first)]
        names += [column_name(statistic, x) for x in others for statistic in ("total", "final", relative(x))]
        records = []
        for index, (row, measure, other) in enumerate(zip(self.rows, self.measures, self.baselines, strict=True)):
            estimates = dict.fromkeys(names, Estimate())
            estimates |= {column_name(x, measure): row[x] for x in ("total", "final", relative(measure))}
            record: dict[str, object] = {"environment": self.environment_labels[index]}
            record |= {"agent": self.agent_labels[index], "seeds": int(self.finished[index].sum())}
            if self.lengths_differ:
                record["episodes"] = self.episodes[index]
            if any(self.in_steps([other]) for other in self.indices):
                record["steps"] = self.steps(index) if self.in_steps([index]) else math.nan
            for name, value in estimates.items():
                record |= value.columns(name)
                if name == relative(first):
                    record["baseline"] = "" if other is None else self.labels[other]
            record |= {f"{name}_rough": record.pop(f"{name}_rough") for name in estimates}  # which go last
            record["final_episodes"] = self.final_episodes[index]
            for name in (name for name in FURTHER if name in self.results and name != measure.name):
                record |= self.further(index, name).columns(name)
            records.append(record)
        table = pd.DataFrame(records, pd.Index(self.labels, name="config"))
        return table.assign(seeds_needed=list(map(self.seeds_needed, self.indices)))

    def curve(self, index: int, name: str, cumulative: bool = False) -> tuple[np.ndarray, Band]:
        """Evenly spread episodes, and a record's mean at each over a configuration's finished seeds.

        Undefined values are left out of a plain mean, but make a cumulative one undefined.
        """
        points = np.unique(np.linspace(0, len(self.bounds[index]) - 2, _POINTS).round().astype(int))
        sums, counts = np.zeros((2, intervals.GROUPS, len(points)))
        size = intervals.group_size(self.results.sizes["seed"])
        for seeds, values in reading.slabs(self.results, index, name):
            values = (values.cumsum(1, dtype=float) if cumulative else values)[:, points]
            defined = np.isfinite(values) | cumulative
            np.add.at(sums, seeds // size, np.where(defined, values, 0))
            np.add.at(counts, seeds // size, defined)
        # Early in a run most seeds agree, and there the bootstrap-t would set no bound.
        band = ratio_of_sums(sums[counts.any(1)], counts[counts.any(1)], studentise=False)
        return self.bounds[index][1:][points], band


def warn_of(caveats: Iterable[Caveat]) -> None:
    """Warns at the line that called a public function."""
    for caveat in caveats:
        warnings.warn(str(caveat), ResultWarning, stacklevel=3)


def summary(results: xr.Dataset, baseline: str | None = None) -> pd.DataFrame:
    """One row a configuration, over its finished seeds.

    Args:
        results: From `run`, `sweep` or `load`. They may be transposed, selected from or joined.
        baseline: A configuration's label, an agent's label or an agent's name. Each configuration is compared with
            that agent in its own environment. By default it is the PSRL with the same prior.

    Returns:
        The columns `environment`, `agent`, `seeds` and `baseline`, and three estimates: total `regret`;
        `final_regret`, per episode over the last `final_episodes`, about a tenth of the run; and `ratio`, the
        total over the baseline's on the same seeds. A model too large for exact regret has `shortfall` and
        `final_shortfall` in their place. Each estimate has `_low` and `_high` for its 95% interval, which is NaN
        below 5 seeds, and `_rough`, which is true where the interval may be too narrow. `seeds_needed` is how many
        seeds would show the gap to the baseline four times in five, if the gap seen is the true one. Runs of several
        lengths also have `episodes`. Where they were recorded, `rate` is the mean per episode, `reward` the total,
        and `simple_regret` that after the last episode. A continuing task also has its `steps`, and its
        `final_regret` is per step, so that different periods can be compared.
    """
    comparison = Comparison(results, baseline)
    warn_of(comparison.summary_caveats())
    return comparison.table()


def geometric_mean(results: xr.Dataset, baseline: str | None = None) -> pd.DataFrame:
    """One row an agent: the geometric mean over environments of its ratio to the baseline.

    Args:
        results: As for `summary`.
        baseline: As for `summary`.

    Returns:
        The columns `ratio`, `ratio_low`, `ratio_high` and `ratio_rough`. The interval is over seeds, for these
        environments. An agent that lacks a positive ratio in one of them has NaN.
    """
    comparison = Comparison(results, baseline)
    warn_of(comparison.summary_caveats())
    return comparison.overall()
