"""How often the 95% intervals hold the truth, on real runs: `python benchmarks/intervals.py [POOL] [TRIALS]`.

Each problem is run on a large pool of seeds, whose mean stands for the truth. A trial draws a few seeds from the pool,
with replacement, and makes the interval that a run of that size would print.
"""

import sys

import numpy as np
import pandas as pd
from sizes import SMALL, sized

import vsrl_jax as vj
from vsrl_jax.report.statistics.intervals import ratio_of_sums

PROBLEMS = {
    "riverswim": "greedy",
    "bandit": "greedy",
    "random": "epsilon_greedy",
    "chain": "greedy",
    "deep_sea:size=5": "greedy",
}
SEEDS = (5, 8, 16, 32, 64, 128, 256)
EPISODES = 200
POOL = sized(2048, small=16)
TRIALS = sized(500, small=2)
if SMALL:
    PROBLEMS = {"bandit": "greedy"}


def cases(problem, rival, pool):
    """For each estimate of a problem: its name, its agent, and every seed's numerator and denominator."""
    regret = vj.run(problem, ["psrl", rival], seeds=pool, episodes=EPISODES, progress=False).regret.values
    totals = regret.sum(2)
    finals = regret[:, :, -EPISODES // 10 :].mean(2)
    ones = np.ones(pool)
    for agent, total, final in zip(("psrl", rival), totals, finals, strict=True):
        yield "total regret", agent, total, ones
        yield "final regret", agent, final, ones
        yield "a curve's band, at its end", agent, total, ones
    yield "ratio", rival, totals[1], totals[0]


def coverage(top, bottom, seeds, trials, studentise, rng):
    drawn = rng.integers(len(top), size=(seeds, trials))
    truth = top.sum() / bottom.sum()
    band = ratio_of_sums(top[drawn], bottom[drawn], studentise)
    rounding = 1e-9 * abs(truth)
    return 100 * np.mean((band.low - rounding <= truth) & (truth <= band.high + rounding))


def main(pool=POOL, trials=TRIALS):
    rng = np.random.default_rng(0)
    rows = {}
    for problem, rival in PROBLEMS.items():
        for name, agent, top, bottom in cases(problem, rival, pool):
            rows[name, problem, agent] = [coverage(top, bottom, n, trials, "band" not in name, rng) for n in SEEDS]
            print(f"{problem}, {agent}, {name}:", *(f"{x:.0f}" for x in rows[name, problem, agent]), flush=True)
    table = pd.DataFrame(rows, SEEDS).T
    print(table.groupby(level=0).agg(lambda x: f"{x.mean():.0f} ({x.min():.0f})").to_string())
    print("Percent of trials covered, by seeds: the mean over the cases above, and the lowest.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
