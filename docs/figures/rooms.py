"""The manual's maps and frontier: `python docs/figures/rooms.py`. It runs the sweep of docs/reports.md."""

import re
import sys
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt

import vsrl_jax as vj

HERE = Path(__file__).parent
AGENT = "vsrl(scale=1)"

if __name__ == "__main__":
    page = (HERE.parent / "reports.md").read_text().partition("## Maps and the frontier")[2]
    plan = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    results = vj.load(sys.argv[1]) if sys.argv[1:] else vj.sweep(plan, "runs/rooms")
    short, long = (results.isel(config=results.episodes == length) for length in plan["episodes"])
    with plt.rc_context(vj.plot.style(width=3.25, height=2.5)):
        figure = plt.figure()
        for strip, run, length in zip(figure.subfigures(2), (short, long), plan["episodes"], strict=True):
            names = {AGENT: f"vsrl, with a budget of {length} episodes"}
            vj.plot.map(run, AGENT, ax=strip.subplots(1, 3), names=names)
        figure.savefig(HERE / "rooms-map.png", dpi=200)
        vj.plot.frontier(long).figure.savefig(HERE / "rooms-frontier.png", dpi=200)
