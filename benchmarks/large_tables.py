"""Sparse rows on large tables: `python benchmarks/large_tables.py [growth] [taxi] [numba] [rule]`.

growth  time and memory from 1,000 to 100,000 states
taxi    both layouts on Taxi
numba   beside the dense and the sparse Numba loops
rule    both layouts near the point at which a belief changes between them

Times are on all cores, without compilation, and each is the least of two runs.
"""

import sys
import time
from unittest import mock

import jax
import numpy as np
from sizes import sized

import vsrl_jax as vj
from vsrl_jax.beliefs import priors
from vsrl_jax.beliefs.counts import is_faster, sticks_for
from vsrl_jax.xla.compat import compiler_options

TINY = "riverswim:states=10"


def milliseconds(env, agent, seeds, episodes, prior=None):
    """For one episode of one seed."""
    runs = (vj.run(env, agent, prior=prior, seeds=seeds, episodes=episodes, progress=False) for _ in range(2))
    return 1e3 * min(run.run_seconds for run in runs) / seeds / episodes


def in_layout(sparse, *arguments):
    with mock.patch.object(priors, "is_faster", lambda *_: sparse):
        return milliseconds(*arguments)


def megabytes(env, agent):
    """What XLA allocates for one seed."""
    run = jax.jit(lambda key: vj.simulate(key, env, agent, 2), compiler_options=compiler_options())
    usage = run.lower(jax.random.key(0)).compile().memory_analysis()
    return (usage.temp_size_in_bytes + usage.output_size_in_bytes) / 1e6


def growth():
    print("| agent | states | ms per episode | over the row above | MB a seed | over the row above |")
    print("|---|--:|--:|--:|--:|--:|")
    for agent in sized(("psrl", "budget_ucb"), small=["psrl"]):
        before = None
        for states in sized((1000, 10_000, 100_000), small=[2]):
            env = f"random:states={states}"
            now = np.array(
                [milliseconds(env, agent, sized(2 * max(1, 20_000 // states), small=2), 16), megabytes(env, agent)]
            )
            ratios = ("", "") if before is None else [f"{ratio:.1f}" for ratio in now / before]
            print(f"| `{agent}` | {states:,} | {now[0]:,.1f} | {ratios[0]} | {now[1]:,.1f} | {ratios[1]} |", flush=True)
            before = now


def taxi():
    print("| agent | dense, ms per episode | sparse | ratio |\n|---|--:|--:|--:|")
    for agent in sized(("psrl", "budget_ucb", "budget_vsrl"), small=["psrl"]):
        dense, sparse = (
            in_layout(x, sized("gym:id=Taxi-v4,horizon=20", small=TINY), agent, 16, 10) for x in (False, True)
        )
        print(f"| `{agent}` | {dense:.2f} | {sparse:.2f} | {dense / sparse:.1f} |", flush=True)


def numba():
    import sparse_yardstick
    import yardstick

    def timed(simulate, seeds, episodes):
        simulate(2, 1)
        began = time.perf_counter()
        simulate(seeds, episodes)
        return 1e3 * (time.perf_counter() - began) / seeds / episodes

    print("| world | ms per episode | times as fast as dense Numba | as sparse Numba | regret: ours, sparse Numba |")
    print("|---|--:|--:|--:|--:|")
    for spec in sized(("riverswim:states=2000", "random:states=2000,rewards=deterministic"), small=[TINY]):
        model = vj.make_env(spec).sample(jax.random.key(0)).sparse()
        listed = model.next_states
        rows = model.transitions, np.broadcast_to(listed, model.transitions.shape), model.rewards
        table = np.array(model.dense().transitions, float), np.array(model.rewards, float)

        ours = milliseconds(model, "psrl", 16, 40, "gaussian")
        dense = timed(lambda *counts, table=table: yardstick.simulate(*table, 20, *counts, 1, 0.0), 2, 8)
        sparse = timed(lambda *counts, rows=rows: sparse_yardstick.simulate(*rows, 20, *counts), 16, 40)
        results = vj.run(model, "psrl", prior="gaussian", seeds=16, episodes=40, progress=False)
        totals = results.regret[0].values.sum(1), sparse_yardstick.simulate(*rows, 20, 16, 40).sum(1)
        regrets = ", ".join(f"{x.mean():.2f} ± {x.std(ddof=1) / 4:.2f}" for x in totals)
        print(f"| `{spec}` | {ours:.2f} | {dense / ours:.0f} | {sparse / ours:.2f} | {regrets} |", flush=True)


def rule():
    print("| environment | dense over sparse | the rule chooses |\n|---|--:|---|")
    rivers = [
        f"riverswim:states={states},horizon={horizon}" for states, horizon in ((16, 20), (32, 20), (36, 20), (36, 100))
    ]
    for spec in sized((*rivers, "riverswim:states=100", "deep_sea:size=8"), small=[TINY]):
        env = vj.make_env(spec).sparse()
        dense, sparse = (in_layout(x, env, "psrl", *sized((64, 50), small=(16, 10))) for x in (False, True))
        choice = "sparse" if is_faster(env.spec, env.spec.widest_row + sticks_for(1)) else "dense"
        print(f"| `{spec}` | {dense / sparse:.2f} | {choice} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (growth, taxi, numba, rule)}
    for name in sys.argv[1:] or parts:
        parts[name]()
        print()
