"""Time and memory as problems grow: `python benchmarks/scaling.py [growth] [large] [start]`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sizes import SMALL, sized

import vsrl_jax as vj

KNOWN = "--prior beta:known_successors=true --agent psrl --seeds 8 --episodes 1000"
LARGE = {
    "PSRL, 10,000 seeds x 200 episodes": "--agent psrl --seeds 10000",
    "PSRL, 100,000 seeds x 200 episodes": "--agent psrl --seeds 100000",
    "PSRL, 256 seeds x 10,000 episodes": "--agent psrl --episodes 10000",
    "PSRL, 256 seeds x 100,000 episodes": "--agent psrl --episodes 100000",
    "PSRL, DeepSea 50, 8 seeds x 1,000 episodes": f"--env deep_sea:size=50 {KNOWN}",
    "PSRL, Taxi, 8 seeds x 1,000 episodes": f"--env gym:id=Taxi-v4 {KNOWN}",
    "VSRL (q_star), 10 components, 8 seeds x 100 episodes": (
        "--env multi_resolution:components=10,actions=4 --prior revealed --agent vsrl:distortion=q_star "
        "--seeds 8 --episodes 100"
    ),
}
TINY = "--env bandit --agent uniform --seeds 2 --episodes 2"
if SMALL:
    LARGE = {"A tiny run": TINY}


def growth():
    """Each row changes one size of the first of its agent."""
    print("| agent | states | actions | horizon | microseconds per episode | ratio |\n|---|--:|--:|--:|--:|--:|")
    sizes = [(6, 2, 20), (24, 2, 20), (6, 8, 20), (6, 2, 80)]
    rows = [("psrl", 1024, size) for size in sizes]
    rows += [(f"vsrl:fraction=0.8,samples={n}", 16, sizes[0]) for n in (32, 128)]
    first = {}
    for agent, seeds, (states, actions, horizon) in sized(rows, small=[("uniform", 2, (2, 2, 2))]):
        env = f"random:states={states},actions={actions},horizon={horizon}"
        each = vj.run(env, agent, seeds=seeds, episodes=100, progress=False).run_seconds / (seeds * 100) * 1e6
        print(
            f"| {agent} | {states} | {actions} | {horizon} | {each:.1f} | {each / first.setdefault(seeds, each):.1f} |"
        )


def command(arguments, **environment):
    """The wall time and the peak memory in MB of one `vsrl` command."""
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "vsrl_jax", *arguments], env=os.environ | environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"vsrl {' '.join(arguments)} failed")
    return time.perf_counter() - began, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def large():
    print("| job | run s | whole command s | peak MB |\n|---|--:|--:|--:|")
    for name, options in LARGE.items():
        with tempfile.TemporaryDirectory() as out:
            seconds, peak = command(["run", *options.split(), "--out", out])
            print(f"| {name} | {attributes(out)['run_seconds']:.1f} | {seconds:.0f} | {peak:,.0f} |", flush=True)


def attributes(out):
    import h5netcdf

    with h5netcdf.File(Path(out) / "results.nc") as file:
        return dict(file.attrs)


def start():
    print(f"vsrl --help: {command(['--help'])[0]:.2f} s")
    with tempfile.TemporaryDirectory() as root:

        def compile_seconds(launch):
            out = f"{root}/{launch}"
            command(
                ["run", *sized("--agent vsrl --seeds 16", small=TINY).split(), f"--out={out}"],
                JAX_COMPILATION_CACHE_DIR=f"{root}/cache",
            )
            return attributes(out)["compile_seconds"]

        cold, *cached = map(compile_seconds, range(sized(6, small=2)))
        print(f"default VSRL compiles in {cold:.1f} s cold")
        print(f"and from the cache in {statistics.median(cached):.2f} s ({min(cached):.2f} to {max(cached):.2f})")
        if SMALL:  # the demo has one size, and CI runs it from a wheel
            return
        demo, _ = command(["run", f"--out={root}/demo"], JAX_COMPILATION_CACHE_DIR=f"{root}/empty")
        print(f"the demo, cold: {demo:.0f} s", flush=True)


if __name__ == "__main__":
    # The commands go first: a child's peak memory starts from its parent's.
    for part in (start, large, growth):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
