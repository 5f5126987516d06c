"""Draws where compression pays: `vsrl` against the better of keeping all of a draw and keeping none of it."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm
from worlds import ACTIONS, HORIZON

import vsrl_jax as vj

WIDEST = 1.35  # the ratio at either end of the colours


def cells(rows):
    """The rows of `vsrl`, with its ratio to the `better` of its two ends, and whether the intervals settle that.

    A win is settled only if the intervals against both ends show it, and a loss if either does.
    """
    ours = rows[rows.agent == "vsrl"]
    wins = (ours.ratio_high < 1) & (ours.over_rate_0_high < 1)
    loses = (ours.ratio_low > 1) | (ours.over_rate_0_low > 1)
    return ours.assign(
        states=ours.problem.astype(int),
        episodes=ours.episodes.astype(int),
        over_better=np.maximum(ours.ratio, ours.over_rate_0),
        better=np.where(ours.ratio > ours.over_rate_0, "PSRL", "rate 0"),
        is_settled=wins | loses,
    )


def draw(rows, path):
    shown = cells(rows)
    ratios = shown.pivot(index="states", columns="episodes", values="over_better")
    with plt.rc_context(vj.plot.style()):
        figure, axes = plt.subplots(figsize=(7.6, 4.4))
        image = axes.imshow(ratios, cmap="RdBu_r", norm=LogNorm(1 / WIDEST, WIDEST), origin="lower", aspect="auto")
        for cell in shown.itertuples():
            x = ratios.columns.get_loc(cell.episodes)
            y = ratios.index.get_loc(cell.states)
            colour = "white" if abs(np.log(cell.over_better)) > 0.65 * np.log(WIDEST) else "black"
            visits = cell.episodes * HORIZON / (cell.states * ACTIONS)
            ratio = f"{cell.over_better:.2f}" + ("" if cell.is_settled else " ?")
            axes.text(x, y + 0.17, ratio, ha="center", va="center", color=colour, fontsize=11)
            detail = f"over {cell.better}\n{float(f'{visits:.2g}'):,g} visits"
            axes.text(x, y - 0.2, detail, ha="center", va="center", color=colour, fontsize=7)
        axes.set_xticks(range(ratios.shape[1]), [f"{episodes:,}" for episodes in ratios.columns])
        axes.set_yticks(range(len(ratios)), [f"{states:,}" for states in ratios.index])
        axes.set(xlabel="Budget, in episodes", ylabel="States")
        axes.set_title("Regret of vsrl over the better of PSRL and rate 0 (? = not settled)")
        axes.grid(False)
        bar = figure.colorbar(image, ticks=[0.8, 0.9, 1, 1.1, 1.25], format="%g", label="Below 1, compression pays")
        bar.minorticks_off()
        figure.savefig(path, dpi=130)
