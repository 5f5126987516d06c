"""Draws the worked example of docs/idea.md: `python docs/figures/idea.py`."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import vsrl_jax as vj

VARIANCES = np.array([4, 1, 0.25, 0.05])
THRESHOLD = 1.3

if __name__ == "__main__":
    fill = vj.water_fill(VARIANCES, threshold=THRESHOLD)
    thresholds = np.linspace(0.1, VARIANCES.sum(), 200)
    with plt.rc_context(vj.plot.style()):
        figure, (bars, curve) = plt.subplots(1, 2, figsize=(8.5, 3.2), layout="constrained")
        arms = ["1", "2", "3", "4"]
        left = np.minimum(VARIANCES, fill.level)
        bars.bar(arms, VARIANCES - left, bottom=left, color="#d55e00", label="Modelled, at a cost in rate")
        bars.bar(arms, left, color="#56b4e9", label="Left as error: the distortion")
        bars.axhline(fill.level, color="black", linestyle="--", linewidth=1, label=f"The level, {fill.level:.1f}")
        bars.set(xlabel="Arm", ylabel="Posterior variance")
        bars.legend()
        curve.plot(thresholds, jax.vmap(lambda d: vj.water_fill(VARIANCES, threshold=d).rate)(thresholds), "k")
        curve.plot(THRESHOLD, fill.rate, "o", color="#d55e00")
        curve.text(THRESHOLD + 0.15, fill.rate + 0.1, f"D = {THRESHOLD}: {fill.rate:.2f} nats")
        curve.set(xlabel="Threshold D", ylabel="Least rate R(D), nats", xlim=(0, None))
        figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
