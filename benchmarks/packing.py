"""Many settings with few seeds, against one setting with as many seeds in all: `python benchmarks/packing.py`.

Each time is the median of whole calls of `vj.run`, so it includes building and checking every configuration, tracing,
and assembling the results. Programs are compiled beforehand, and the two shapes take turns.
"""

import argparse
import itertools
import statistics
import time

import jax
import numpy as np
from sizes import sized

import vsrl_jax as vj

# For each agent: the rest of its spec, and the option that is swept, with its ends.
GRIDS = {
    "psrl": ("prior=gaussian,prior.variance", 0.5, 2),
    "water_filling": ("threshold", 0.5, 2),
    "vsrl": ("threshold", 0.5, 2),
}


def timed(agents, seeds, episodes):
    """The seconds of a whole call, and of its running alone."""
    began = time.perf_counter()
    results = vj.run("riverswim", agents, seeds=seeds, episodes=episodes, progress=False)
    return time.perf_counter() - began, results.run_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "agents", nargs="*", default=sized(["psrl", "water_filling"], small=["psrl"]), help=", ".join(GRIDS)
    )
    parser.add_argument("--settings", type=int, default=sized(256, small=2))
    parser.add_argument("--seeds", type=int, default=4, help="for each setting")
    parser.add_argument("--episodes", type=int, nargs="+", default=sized([200, 1000], small=[2]))
    parser.add_argument("--repeats", type=int, default=sized(5, small=1))
    args = parser.parse_args()
    lanes = args.settings * args.seeds
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; RiverSwim\n")
    print(f"| agent | episodes | {args.settings} x {args.seeds}, s | 1 x {lanes:,}, s | ratio | ratio, running alone |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, episodes in itertools.product(args.agents, args.episodes):
        option, low, high = GRIDS[name]
        grid = [f"{name}:{option}={value}" for value in np.geomspace(low, high, args.settings)]
        shapes = ((grid, args.seeds), ([grid[len(grid) // 2]], lanes))
        _, *turns = [[timed(*shape, episodes) for shape in shapes] for _ in range(1 + args.repeats)]
        (packed, packed_run), (single, single_run) = (
            map(statistics.median, zip(*times, strict=True)) for times in zip(*turns, strict=True)
        )
        cells = (packed, single, packed / single, packed_run / single_run)
        print(f"| `{name}` | {episodes:,} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main()
