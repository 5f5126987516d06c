"""Measured Bayesian regret beside each bound, and the information ratio against H and S.

`python docs/figures/bounds.py` writes bounds.png and .csv here. The priors are finite, so sources are exact.
Each bound is fed the largest mean information ratio over the episodes, which makes it an estimate.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import vsrl_jax as vj
from vsrl_jax import theory
from vsrl_jax.report.figures.style import COLOURS, STYLE

MODELS = 16
ACTIONS = 2
SEEDS = 128
EPISODES = 20
THRESHOLD = 0.02
OUT = Path(__file__).parent


def prior(states, horizon, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.dirichlet(np.ones(states), (MODELS, states, ACTIONS))
    means = rng.random((MODELS, states, ACTIONS))
    start = np.eye(states)[0]
    noise = vj.BernoulliNoise()
    return vj.FiniteBelief(
        [vj.TabularMDP(p, r, start, horizon, (0, 1), noise=noise) for p, r in zip(rows, means, strict=True)]
    )


def regret_and_bounds(distortion):
    """At 3 states and H = 3. Theorems 3 and 5 are for D = 0, so they get a run of their own."""
    belief = prior(3, 3)
    rows = []
    k = np.arange(1, EPISODES + 1)
    agents = [vj.VSRL(belief, threshold=d, distortion=distortion, codebook="shrunk") for d in (THRESHOLD, 0)]
    results = vj.run(belief, agents, seeds=SEEDS, episodes=EPISODES, probes="information", progress=False).mean("seed")
    ratios = (results.satisficing_regret**2 / results.information_gain).max("episode").values
    shared = {"episodes": k, "horizon": 3, "threshold": THRESHOLD}
    learning = {"ratio": ratios[0], "rate": results.rate[0, 0].item()}
    satisficing = results.satisficing_regret[0].values.cumsum()
    lossless = {"ratio": ratios[1], "episodes": k, "states": 3, "actions": ACTIONS, "width": 0.1}
    if distortion == "bellman":
        bounds = [theory.theorem_1(satisficing_regret=satisficing, **shared), theory.theorem_3(**lossless)]
        bounds += [theory.corollary_1(**learning, **shared), theory.theorem_2(**learning, episodes=k)]
    else:
        bounds = [theory.theorem_4(satisficing_regret=satisficing, **shared), theory.theorem_5(**lossless, horizon=3)]
        bounds += [theory.corollary_2(**learning, **shared)]
    curves = {f"Bayesian regret, D = {d}": results.regret[i].values.cumsum() for i, d in enumerate((THRESHOLD, 0))}
    for label, values in (curves | {bound.label: bound.value for bound in bounds}).items():
        rows.append(pd.DataFrame({"panel": distortion, "series": label, "x": k, "y": np.asarray(values), "error": 0.0}))
    return pd.concat(rows)


def first_ratio(states, horizon):
    """PSRL's information ratio in the first episode, over 16 random priors."""
    beliefs = [prior(states, horizon, seed) for seed in range(16)]
    measure = functools.partial(theory.information, jax.random.key(0), exact=False, rollouts=1024)
    ratios = np.array([measure(vj.PSRL(belief), belief).information_ratio for belief in beliefs])
    return ratios.mean(), ratios.std(ddof=1) / 4


def ratio_growth(name, values, sizes):
    y, error = np.array([first_ratio(*size) for size in sizes]).T
    print(f"log-log slope of the ratio in {name}: {np.polyfit(np.log(values), np.log(y), 1)[0]:.2f}")
    return pd.DataFrame({"panel": name, "series": "PSRL, first episode", "x": values, "y": y, "error": error})


def draw(table):
    figure = Figure(figsize=(12, 9), layout="constrained")
    for axes, (panel, rows) in zip(figure.subplots(2, 2).flat, table.groupby("panel", sort=False), strict=True):
        for index, (label, series) in enumerate(rows.groupby("series", sort=False)):
            style = "o-" if panel in ("H", "S") else "-" if label.startswith("Bayesian") else "--"
            axes.errorbar(series.x, series.y, 2 * series.error, fmt=style, color=COLOURS[index], label=label)
        if panel in ("H", "S"):
            axes.set(xlabel=panel, ylabel="Information ratio", ylim=0, xticks=rows.x)
        else:
            axes.set(xlabel="Episodes", ylabel="Total regret", title=f"{panel} distortion", xticks=[1, 5, 10, 15, 20])
        axes.legend()
    figure.savefig(OUT / "bounds.png", dpi=90)


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        parts = [pool.submit(regret_and_bounds, distortion) for distortion in ("bellman", "q_star")]
        parts.append(pool.submit(ratio_growth, "H", [2, 4, 8, 16], [(3, h) for h in (2, 4, 8, 16)]))
        parts.append(pool.submit(ratio_growth, "S", [2, 3, 6, 12], [(s, 4) for s in (2, 3, 6, 12)]))
    table = pd.concat([part.result() for part in parts])
    table.to_csv(OUT / "bounds.csv", index=False, float_format="%.4g")
    with mpl.rc_context(STYLE):
        draw(table)
