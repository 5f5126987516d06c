"""What never resetting costs, and how fast a live agent acts: `python benchmarks/continuing.py`.

The two kinds of run take turns, on all cores. Times are medians, without compilation.
"""

import statistics
import time

import numpy as np
from sizes import sized

import vsrl_jax as vj

EPISODIC = "riverswim:horizon=40"
CONTINUING = f"{EPISODIC},continuing=true,period=20"
SEEDS = sized({"psrl": 2048, "vsrl": 256}, small={"psrl": 8})
EPISODES = sized(300, small=3)  # which are 6,000 steps with no resets
TURNS = sized(3, small=1)
WEEKS = sized(100, small=2)


def runs():
    print("| agent | episodic, s | continuing, s | ratio | continuing regret |")
    print("|---|--:|--:|--:|--:|")
    for agent, seeds in SEEDS.items():
        seconds = {EPISODIC: [], CONTINUING: []}
        for _ in range(TURNS):
            for env, times in seconds.items():
                results = vj.run(env, agent, seeds=seeds, episodes=EPISODES, progress=False)
                times.append(results.run_seconds)
        episodic, continuing = map(statistics.median, seconds.values())
        totals = results.regret[0].sum("episode").values
        regret = f"{totals.mean():.1f} ± {totals.std(ddof=1) / seeds**0.5:.1f}"
        print(f"| {agent} | {episodic:.2f} | {continuing:.2f} | {continuing / episodic:.2f} | {regret} |")


def acting():
    """On the shop. `act` only reads the table that `plan` made, so the agent and its prior do not matter."""
    shop = vj.Continuing("inventory", period=7)
    live = vj.LiveAgent.on(shop, sized("vsrl", small="psrl"), episodes=WEEKS)
    rng = np.random.default_rng(0)
    stock = 0
    seconds = []
    for _ in range(WEEKS):
        live.plan()
        for _ in range(shop.period):
            began = time.perf_counter()
            order = live.act(stock)
            seconds.append(time.perf_counter() - began)
            profit = shop.env.rewards[stock, order]
            stock = max(min(stock + order, 10) - rng.poisson(3), 0)
            live.observe(profit, stock)
        live.update()
    median, slow = np.quantile(seconds[1:], [0.5, 0.99]) * 1e6
    print(f"act: {median:.0f} microseconds, and 99% of calls within {slow:.0f}")


if __name__ == "__main__":
    runs()
    acting()
