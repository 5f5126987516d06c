"""Deep exploration on DeepSea, and Table 1 of Osband et al. (2013): `python benchmarks/exploration.py`.

A seed has solved DeepSea once over 10% of its episodes so far reached the treasure. Each cell is the median over
seeds; a run stops when that is known, or at the cap.
"""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from sizes import SMALL, sized

import vsrl_jax as vj
from vsrl_jax.simulation.episodes import first_carry

SIZES = sized((5, 10, 15, 20), small=(2,))
SEEDS = 7
CAP = sized(10_000, small=100)  # episodes
STEP = 100
ROWS = [("rlsvi", "gaussian", SIZES)] + [
    # That channel draws 32 dense models an episode, which past size 10 would take most of an hour.
    (agent, prior, SIZES[:2] if agent == "vsrl:fraction=0.8" else SIZES)
    for prior in ("gaussian", "beta")
    for agent in ("psrl", "epsilon_greedy", "vsrl:fraction=0.8")
]
if SMALL:
    ROWS = ROWS[1:2]


def episodes_to_solve(agent, prior, size):
    env = vj.make_env(f"deep_sea:size={size}").sparse()
    agent = vj.make_agent(f"{agent}:prior={prior}")
    keys = jax.vmap(vj.seed_key, (None, 0))(0, np.arange(SEEDS))
    advance = jax.jit(jax.vmap(lambda key, carry: vj.simulate(key, env, agent, STEP, carry)))
    carry = jax.vmap(lambda _: first_carry(env, agent))(keys)
    found = np.zeros((SEEDS, 0))
    while found.shape[1] < CAP:
        carry, history = advance(keys, carry)
        found = np.hstack([found, history["reward"] > 0.5])
        solved = found.cumsum(1) > 0.1 * np.arange(1, found.shape[1] + 1)
        if solved.any(1).mean() > 0.5:
            return np.median(np.where(solved.any(1), solved.argmax(1) + 1, np.inf))
    return np.inf


def deep_sea():
    print(f"| agent | prior | {' | '.join(f'size {size}' for size in SIZES)} | log-log slope |\n|---|---|" + "--:|" * 5)
    with ThreadPoolExecutor(2) as pool:
        rows = [pool.map(functools.partial(episodes_to_solve, agent, prior), sizes) for agent, prior, sizes in ROWS]
        for (agent, prior, sizes), row in zip(ROWS, rows, strict=True):
            times = np.array(list(row))
            cells = [f"{x:,.0f}" if x < np.inf else "unsolved" for x in times] + ["not run"] * (len(SIZES) - len(sizes))
            has_slope = len(times) > 1 and np.isfinite(times).all()
            slope = f"{np.polyfit(np.log(sizes), np.log(times), 1)[0]:.1f}" if has_slope else ""
            print(f"| {agent} | {prior} | {' | '.join(cells)} | {slope} |", flush=True)


if __name__ == "__main__":
    agents = ["psrl", "ucrl2", "ucrl2:scale=0.53"]  # sqrt(4 / 14): about TabulaRL's radius for transitions
    env = sized("riverswim", small="riverswim:states=2,horizon=2")
    table = vj.summary(vj.run(env, agents, prior="normal_gamma", episodes=sized(500, small=2), progress=False))
    print(table[["regret", "regret_low", "regret_high"]].round(1), end="\n\n")
    deep_sea()
