"""What an array prior costs beside a scalar one, and how long a log of a million rows takes to learn.

Each array holds its scalar's value in every cell, so both priors play the same episodes. The two are timed in
turns, and the figure is the median of the rounds' ratios.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sizes import SMALL, sized

import vsrl_jax as vj

ROUNDS = sized(11, small=1)
SEEDS = sized(256, small=2)
ROWS = sized(1_000_000, small=100)
CASES = [
    ("riverswim", "psrl", vj.BetaPrior, {"alpha": 2.0, "beta": 3.0}, 1500),
    ("inventory", "budget_ucb", vj.GaussianPrior, {"mean": 1.0, "variance": 64.0, "noise_variance": 200.0}, 200),
]
if SMALL:
    CASES = [("riverswim:states=2,horizon=2", "greedy", vj.BetaPrior, {"alpha": 2.0}, 2)]


def seconds(env, agent, prior, episodes):
    return vj.run(env, agent, prior=prior, seeds=SEEDS, episodes=episodes, progress=False).attrs["run_seconds"]


def compare(env, agent, family, numbers, episodes):
    model = vj.make_env(env)
    arrays = {name: np.full(model.rewards.shape, value) for name, value in numbers.items()}
    priors = family(concentration=0.2, **numbers), family(concentration=np.full(model.transitions.shape, 0.2), **arrays)
    # The first round compiles.
    scalar, array = np.transpose([[seconds(env, agent, p, episodes) for p in priors] for _ in range(1 + ROUNDS)][1:])
    return f"| {env} | {agent} | {np.median(scalar):.3f} | {np.median(array):.3f} | {np.median(array / scalar):.2f} |"


def log_seconds():
    rng = np.random.default_rng(0)
    log = dict(zip(("state", "action", "next_state"), rng.integers(0, [[6], [2], [6]], (3, ROWS)), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(log | {"reward": rng.random(ROWS)}).to_csv(path := Path(folder) / "log.csv", index=False)
        began = time.perf_counter()
        assert vj.warm_start("normal_gamma", "riverswim", path).visits.sum() == ROWS
        return time.perf_counter() - began


if __name__ == "__main__":
    print("| Environment | Agent | Scalar prior, s | Array prior, s | Ratio |\n|---|---|--:|--:|--:|")
    for case in CASES:
        print(compare(*case), flush=True)
    print(f"\nA CSV file of {ROWS:,} steps, no two rewards alike, is read and learned in {log_seconds():.1f} s.")
