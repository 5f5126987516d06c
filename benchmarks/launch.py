"""The wall time of a whole command, beside that of an earlier release.

    python benchmarks/launch.py [--turns 5] [--release 9524379] [--demo]

The release is taken from git, and runs with this environment's libraries. The two take turns, so that a change in the
machine's load meets both alike. Python's bytecode is cached, as it is after `pip install`.
"""

import argparse
import collections
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sizes import SMALL, sized

ROOT = Path(__file__).resolve().parents[1]
COMPARISON = ("--env=riverswim", "--agent=psrl", "--agent=water_filling", "--seeds=64", "--episodes=200")
# Each case with its output folder. They share one cache of compiled programs, which starts empty.
CASES = {"nothing cached": "first", "programs cached": "second", "already finished": "second"}
if SMALL:
    COMPARISON = ("--env=bandit", "--agent=uniform", "--seeds=2", "--episodes=2")
    CASES = {"nothing cached": "first"}


class Seconds(NamedTuple):
    """What one launch took. The CPU time is that of all its threads and processes."""

    wall: float
    cpu: float


def check_out(release: str, folder: Path) -> Path:
    """A folder that holds the release's package."""
    folder.mkdir()
    archive = subprocess.run(["git", "archive", release, "vsrl_jax"], cwd=ROOT, check=True, stdout=subprocess.PIPE)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def timed(command: Sequence[str], folder: str, variables: dict[str, str]) -> Seconds:
    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    wall = time.perf_counter()
    before = cpu()
    ended = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if ended.returncode or "Report:" not in ended.stdout:
        sys.exit(f"{' '.join(command)} failed:\n{ended.stderr}")
    return Seconds(time.perf_counter() - wall, cpu() - before)


def turn(package: Path, arguments: Sequence[str], python: dict[str, str]) -> Iterator[Seconds]:
    """Launches each case in order."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_PERSIST", "PYTHON"))}
    with tempfile.TemporaryDirectory() as folder:
        variables = inherited | python | {"PYTHONPATH": str(package), "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
        for out in CASES.values():
            yield timed([sys.executable, "-m", "vsrl_jax", "run", *arguments, "--out", out], folder, variables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=sized(5, small=1), help="launches of each case by each version")
    parser.add_argument("--release", default=sized("9524379", small="HEAD"), help="the commit to compare with")
    parser.add_argument("--demo", action="store_true", help="time each version's bare `vsrl run`")
    parser.add_argument("--no-bytecode", action="store_true", help="write none, as in a read-only install without it")
    options = parser.parse_args()
    arguments = () if options.demo else COMPARISON
    times = collections.defaultdict[tuple[str, Path], list[Seconds]](list)

    with tempfile.TemporaryDirectory() as scratch:
        packages = [check_out(options.release, Path(scratch) / "release"), ROOT]
        python = {"PYTHONPYCACHEPREFIX": f"{scratch}/bytecode"}
        if options.no_bytecode or SMALL:
            python = {"PYTHONDONTWRITEBYTECODE": "1"}
        for package in sized(packages, small=[]):  # untimed, to fill the caches of bytecode, fonts and files
            next(turn(package, ("--agent=psrl", "--seeds=8", "--episodes=2"), python))
        for number in range(options.turns):
            order = packages[:: -1 if number % 2 else 1]
            launches = zip(*(turn(package, arguments, python) for package in order), strict=True)
            for case, pair in zip(CASES, launches, strict=True):
                for package, seconds in zip(order, pair, strict=True):
                    times[case, package].append(seconds)

    print(f"Medians of {options.turns} turns, and the range of the turns' ratios.\n")
    print(f"| Launch | {options.release} | Now | Ratio | Ratio of CPU time |\n|---|--:|--:|--:|--:|")
    for case in CASES:
        then, now = (times[case, package] for package in packages)
        walls = " | ".join(f"{statistics.median(x.wall for x in version):.1f} s" for version in (then, now))
        ratios = [new.wall / old.wall for old, new in zip(then, now, strict=True)]
        cpu = statistics.median(new.cpu / old.cpu for old, new in zip(then, now, strict=True))
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| {case} | {walls} | {statistics.median(ratios):.2f} ({spread}) | {cpu:.2f} |")


if __name__ == "__main__":
    main()
