"""Runs the shop with one unknown parameter of docs/prior-knowledge.md: `python docs/figures/demand.py`.

It prints that row of the table, and draws the figure.
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import vsrl_jax as vj

HERE = Path(__file__).parent

if __name__ == "__main__":
    names = {"np": np, "vj": vj}
    page = (HERE.parent / "prior-knowledge.md").read_text().partition("## One unknown parameter")[2]
    exec(re.search(r"```python\n(.*?)results =", page, re.DOTALL)[1], names)
    agents = ["psrl", "budget_vsrl", "budget_ucb"]
    settings = {"seeds": 64, "episodes": 100, "progress": False}
    results = vj.run("inventory", agents, prior=names["belief"], probes="parameters", **settings)
    cells = (f"{x.regret:,.0f} ({x.regret_low:,.0f}, {x.regret_high:,.0f})" for x in vj.summary(results).itertuples())
    print(f"| One unknown parameter | {' | '.join(cells)} |")

    first = results.isel(config=0, seed=0, parameter=0)
    mean = first.parameter_mean
    deviation = first.parameter_deviation
    with plt.rc_context(vj.plot.style(width=3.25, height=2)):
        figure, ax = plt.subplots()
        ax.fill_between(first.episode, mean - 2 * deviation, mean + 2 * deviation, alpha=0.25, linewidth=0)
        ax.plot(first.episode, mean, label="Posterior mean, with two deviations")
        ax.axhline(3, color="black", linestyle=":", label="True demand")
        ax.set(xscale="log", xlabel="Episode", ylabel="Mean demand a day", title="One seed of psrl", xlim=(1, 100))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.legend()
        figure.savefig(HERE / "demand.png", dpi=200)
