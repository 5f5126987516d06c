"""All that a first run on a card should do: `python benchmarks/gpu.py [--out FOLDER]`.

It runs `vsrl check` and the GPU's tests, and times four agents on RiverSwim from 256 to 65,536 seeds, beside the CPU
and the Numba yardstick. It times PSRL and VSRL again with XLA's command buffers for loops, which launch many kernels
at once. Each line of gpu.md is written as it is measured, and `profile/` gets a trace of PSRL. Every step has a
process of its own, so that one which fails, crashes XLA or runs out of time costs only its own lines.

At the small size of `sizes.py` it needs no GPU.
"""

import argparse
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

from sizes import SMALL, sized

ROOT = Path(__file__).resolve().parents[1]
EPISODES = sized({"psrl": 200, "vsrl": 100, "budget_ucb": 200, "boot_dqn": 4}, small={"psrl": 2})
SEEDS = sized((256, 4096, 65_536), small=(4,))
SECONDS = 450  # for the whole script
COMMAND_BUFFERS = {
    "loops in command buffers": "--xla_gpu_enable_command_buffer=+WHILE",
    "loops unrolled in command buffers": "--xla_gpu_command_buffer_unroll_loops=true",
}


def time_agent(options):
    """Prints a row for each number of seeds. It waits for a line of input once its programs are compiled."""
    import jax

    import vsrl_jax as vj

    def run(seeds):
        episodes = EPISODES[options.agent]
        return vj.run("riverswim", options.agent, prior="gaussian", seeds=seeds, episodes=episodes, progress=False)

    sizes = SEEDS[: 1 if jax.default_backend() == "cpu" else None]
    early = sizes[:2] if options.agent == "boot_dqn" else sizes  # its largest run is too long to make twice
    compiling = {seeds: run(seeds).compile_seconds for seeds in early}
    print("ready", flush=True)
    input()
    for seeds in sizes:
        results = run(seeds)
        speed = results.regret.size / results.run_seconds
        seconds = compiling.get(seeds, results.compile_seconds)
        device = f"{results.device}, {options.setting}" if options.setting else results.device
        print(f"| `{options.agent}` | {device} | {seeds:,} | {speed:,.0f} | {seconds:.0f} |", flush=True)
    if options.agent == "psrl" and not options.setting and (SMALL or jax.default_backend() != "cpu"):
        with jax.profiler.trace(options.out / "profile"):
            run(sizes[len(sizes) // 2])


def time_yardstick(options):
    import yardstick

    world = yardstick.riverswim()
    cores = f"{os.cpu_count()} cores"
    yardstick.simulate(*world, 20, 2, 2, 1, 0.0)  # which compiles it
    print("ready", flush=True)
    input()
    for agent, samples, target in (("psrl", 1, 0.0), ("vsrl", 16, yardstick.STATEWISE))[: len(EPISODES)]:
        began = time.perf_counter()
        seeds = SEEDS[0]
        yardstick.simulate(*world, 20, seeds, EPISODES[agent], samples, target)
        speed = seeds * EPISODES[agent] / (time.perf_counter() - began)
        print(f"| `{agent}` in Numba | {cores} | {seeds:,} | {speed:,.0f} | |", flush=True)


class Session:
    """Starts the steps, stops them at the deadline, and keeps the page."""

    def __init__(self, options):
        options.out.mkdir(parents=True, exist_ok=True)
        self.page = options.out / "gpu.md"
        self.failed = False
        self.deadline = time.monotonic() + SECONDS
        self.page.write_text("")

    def say(self, text):
        print(text, flush=True)
        with self.page.open("a") as page:
            print(text, file=page)

    def start(self, *arguments, **variables):
        # The processes share the card, so none may claim most of its memory.
        variables = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | variables
        command = ["timeout", str(max(1, int(self.deadline - time.monotonic()))), sys.executable, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=ROOT, env=variables, text=True, **pipes)

    def finish(self, process, indent=""):
        for line in process.stdout:
            self.say(indent + line.rstrip())
        if process.wait():
            self.failed = True
            self.say(f"{indent}FAILED with status {process.returncode}: {' '.join(process.args[3:])}")


def main(options):
    session = Session(options)
    own = [__file__, f"--out={options.out}", "--agent"]
    platforms = [{}] if SMALL else [{"JAX_PLATFORMS": "cpu"}, {}]

    # Everything compiles side by side. Only then is anything timed, and that one at a time.
    timers = [session.start(*own, "yardstick")]
    timers += [session.start(*own, agent, **platform) for platform, agent in itertools.product(platforms, EPISODES)]
    for (setting, flag), agent in itertools.product(COMMAND_BUFFERS.items(), sized(("psrl", "vsrl"), small=["psrl"])):
        flags = f"{os.environ.get('XLA_FLAGS', '')} {flag}"
        timers.append(session.start(*own, agent, f"--setting={setting}", XLA_FLAGS=flags))
    tests = session.start("-m", "pytest", "-q", "-n0", "-m", "gpu", "tests/simulation")
    for process in (session.start("-m", "vsrl_jax", "check", "--seconds=0"), tests):
        session.finish(process, indent="    ")
    are_ready = [timer.stdout.readline() == "ready\n" for timer in timers]

    session.say("\n| agent | device | seeds | episodes a second | compile, s |\n|---|---|--:|--:|--:|")
    for timer, is_ready in zip(timers, are_ready, strict=True):
        if is_ready:
            print(file=timer.stdin, flush=True)
        session.finish(timer)
    sys.exit(session.failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), default="runs/gpu")
    parser.add_argument("--agent", help=argparse.SUPPRESS)
    parser.add_argument("--setting", help=argparse.SUPPRESS)
    given = parser.parse_args()
    {None: main, "yardstick": time_yardstick}.get(given.agent, time_agent)(given)
