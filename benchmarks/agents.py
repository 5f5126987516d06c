"""Our agents' time and memory over PSRL's: `python benchmarks/agents.py [PROBLEM...]`.

The agents take turns in one process, on all cores. Times are medians of three turns, without compilation. Memory is
what XLA allocates for 8 seeds of one run, which leaves out the several hundred MB that JAX itself takes.
"""

import statistics
import sys

import jax
import jax.numpy as jnp
from sizes import SMALL

import vsrl_jax as vj

KNOWN = "beta:known_successors=true"
WORKLOADS = {  # environment, prior, seeds, episodes; long enough that a call's fixed cost hides no ratio
    "RiverSwim": ("riverswim", "beta", 1024, 1000),
    "random": ("random", "beta", 512, 500),
    "Linear bandit": ("linear_bandit", "linear", 1024, 5000),
    "DeepSea 50": ("deep_sea:size=50", KNOWN, 16, 100),
    "Taxi": ("gym:id=Taxi-v4", KNOWN, 16, 10),
}
AGENTS = ("psrl", "vsrl", "water_filling", "budget_vsrl", "budget_ucb")
if SMALL:
    WORKLOADS = {"Bandit": ("bandit:arms=2", "beta", 8, 10)}
    AGENTS = ("psrl", "greedy")


def megabytes(env, agent, prior):
    agent = vj.make_agent({"name": agent, "prior": prior})
    env = vj.make_env(env, agent.prior)
    run = jax.jit(jax.vmap(lambda index, env: vj.simulate(vj.seed_key(0, index), env, agent, 10), (0, None)))
    used = run.lower(jnp.arange(8), env).compile().memory_analysis()
    return (used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes) / 1e6


def microseconds(env, agent, prior, seeds, episodes):
    results = vj.run(env, agent, prior=prior, seeds=seeds, episodes=episodes, progress=False)
    return results.run_seconds / (seeds * episodes) * 1e6


if __name__ == "__main__":
    print(f"| problem | PSRL | {' | '.join(f'`{agent}`' for agent in AGENTS[1:])} |\n|---|" + "--:|" * len(AGENTS))
    for name in sys.argv[1:] or WORKLOADS:
        env, prior, *size = WORKLOADS[name]
        turns = [[microseconds(env, agent, prior, *size) for agent in AGENTS] for _ in range(3)]
        base, *times = map(statistics.median, zip(*turns, strict=True))
        least, *sizes = (megabytes(env, agent, prior) for agent in AGENTS)
        ratios = " | ".join(f"{time / base:.2f} ({size / least:.2f})" for time, size in zip(times, sizes, strict=True))
        print(f"| {name} | {base:,.1f} ({least:.2f}) | {ratios} |", flush=True)
