"""From each seed's total to the CSV files that the tables and figures are drawn from."""

from pathlib import Path

import numpy as np
import pandas as pd
from parts import RATE_0

from vsrl_jax.report.statistics.intervals import Estimate, estimate

RESULTS = Path(__file__).parent / "results"
MEAN = "geometric mean"
# Each column of ratios, and the agent that it divides by.
RATIOS = {"ratio": "PSRL", "over_control": "tempered_psrl", "over_optimism": "budget_ucb", "over_rate_0": RATE_0}


def paired(top, bottom):
    """The totals of the seeds that both agents ran."""
    return top[: len(bottom)], bottom[: len(top)]


def geometric_mean(pairs):
    """Of several ratios. Problems share seed numbers, so a seed's effects on the logarithms are added, then squared."""
    effects = np.zeros(max(len(top) for top, _ in pairs))
    for top, bottom in pairs:
        effects[: len(top)] += (top / top.sum() - bottom / bottom.sum()) / len(pairs)
    centre = np.mean([np.log(top.sum() / bottom.sum()) for top, bottom in pairs])
    return Estimate(*np.exp(centre + np.array([0, -1.96, 1.96]) * np.linalg.norm(effects)))


def summarise(totals):
    """One row for each problem, length and agent, from `totals[problem][episodes, agent]`.

    `length` numbers a problem's lengths from 0. Where there are several problems, their geometric means follow.
    """
    rows, pairs = [], {}
    for problem, runs in totals.items():
        lengths = sorted({episodes for episodes, _ in runs})
        for (episodes, agent), total in runs.items():
            length = lengths.index(episodes)
            row = {"problem": problem, "length": length, "episodes": episodes, "agent": agent, "seeds": len(total)}
            row |= estimate(total).columns("total")
            for column, other in RATIOS.items():
                if (episodes, other) in runs:
                    pair = paired(total, runs[episodes, other])
                    row |= estimate(*pair, floor=0).columns(column)
                    pairs.setdefault((length, agent), {}).setdefault(column, []).append(pair)
            rows.append(row)
    for (length, agent), columns in pairs.items():
        if len(columns["ratio"]) == len(totals) > 1:
            row = {"problem": MEAN, "length": length, "agent": agent}
            for column, each in columns.items():
                row |= geometric_mean(each).columns(column)
            rows.append(row)
    return pd.DataFrame(rows)


def save(part, rows):
    rows.to_csv(RESULTS / f"{part}.csv", index=False, float_format="%.5g")


def load(part):
    return pd.read_csv(RESULTS / f"{part}.csv", dtype={"problem": str})
