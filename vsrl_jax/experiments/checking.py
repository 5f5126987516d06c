"""`vsrl check`: whether this machine gives the right numbers, and how fast."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr

from vsrl_jax.envs.classic import riverswim
from vsrl_jax.experiments.describing.experiment import Experiment
from vsrl_jax.experiments.runner import run_in_memory
from vsrl_jax.experiments.running.launch import Launch
from vsrl_jax.experiments.running.machine import Machine, device_name, size_text

# Each with its seeds for an accelerator, which is idle with few.
_AGENTS = {"psrl": 16_384, "water_filling": 16_384, "vsrl": 2_048}
_SEEDS = 256
_EPISODES = 50
_ERRORS = 4.5  # standard errors that a mean may be off by; chance does that less than once in 100,000
_ALIKE = 0.9  # the least share of seeds whose first episodes agree; rounding flips a few near ties


class Verdict(NamedTuple):
    """The outcome of one check, and its figures."""

    passed: bool
    text: str


def _run(agent: str, seeds: int, devices: Sequence[jax.Device]) -> xr.Dataset:
    with jax.default_device(devices[0]):
        launch = Launch(Experiment(["riverswim"], [agent], seeds=seeds, episodes=_EPISODES), devices=devices)
        return run_in_memory(launch, progress=False).isel(config=0)


def _within_error(differences: np.ndarray) -> bool:
    return bool(abs(differences.mean()) <= _ERRORS * differences.std(ddof=1) / np.sqrt(differences.size) + 1e-4)


def exact_values() -> tuple[float, float]:
    """RiverSwim's optimal value, and that of acting at random, in float64 NumPy."""
    model = riverswim()
    transitions, rewards, initial = (np.asarray(x, float) for x in (model.transitions, model.rewards, model.initial))
    best = random = np.zeros(len(initial))
    for _ in range(model.horizon):
        best = (rewards + transitions @ best).max(1)
        random = (rewards + transitions @ random).mean(1)
    return float(initial @ best), float(initial @ random)


def plans_exactly(uniform: xr.Dataset) -> Verdict:
    """Whether the regret of acting at random is NumPy's."""
    best, random = exact_values()
    error = float(np.abs(uniform.regret.values - (best - random)).max())
    return Verdict(error <= 1e-4, f"regret differs from float64 NumPy's by {error:.1g}")


def earns_its_values(results: xr.Dataset) -> Verdict:
    """Whether the rewards of sampled episodes average to the policies' exact values."""
    values = exact_values()[0] - results.regret.values
    passed = _within_error((results.reward.values - values).mean(1))
    return Verdict(passed, f"rewards average {results.reward.values.mean():.3f}, and exact values {values.mean():.3f}")


def agrees(results: xr.Dataset, reference: xr.Dataset) -> Verdict:
    """Whether two devices begin alike, and end alike on average. Seeds part ways once rounding flips a tie."""
    ours = results.regret.values[:_SEEDS]
    theirs = reference.regret.values
    alike = np.isclose(ours[:, 0], theirs[:, 0], 1e-3, 1e-4).mean()
    totals = f"total regret {ours.sum(1).mean():.2f} against {theirs.sum(1).mean():.2f}"
    passed = bool(alike >= _ALIKE) and _within_error((ours - theirs).sum(1))
    return Verdict(passed, f"{alike:.0%} of first episodes match the CPU's; {totals}")


def _speed(agent: str, first: xr.Dataset, devices: Sequence[jax.Device], seconds: float) -> float:
    """Episodes a second in the fastest of as many repeats as fit."""
    times = [first.attrs["run_seconds"]]
    while sum(times) + min(times) < seconds and len(times) < 10:
        times.append(_run(agent, first.sizes["seed"], devices).attrs["run_seconds"])
    return first.regret.size / min(times)


def _devices_by_kind() -> dict[str, Sequence[jax.Device]]:
    """The CPU first, unless `JAX_PLATFORMS` leaves it out."""
    default = {jax.default_backend(): jax.local_devices()}
    try:
        return {"cpu": jax.local_devices(backend="cpu"), **default}
    except RuntimeError:
        return {**default}


def check_machine(say: Callable[[str], object], seconds: float) -> bool:
    """Runs the checks on RiverSwim and tells of each. Returns whether all passed."""
    kinds = _devices_by_kind()
    say(f"JAX {jax.__version__}")
    for kind, devices in kinds.items():
        machine = Machine.here(devices)
        calls = machine.threads * machine.devices
        say(f"{kind}: {device_name(devices)}, {calls} calls at a time, each within {size_text(machine.memory)}")
    if "cpu" not in kinds:
        say("JAX has no CPU backend, so nothing is compared with a CPU. For that, add cpu to JAX_PLATFORMS.")
    elif len(kinds) == 1:
        pinned = os.environ.get("JAX_PLATFORMS")
        hint = f"JAX_PLATFORMS is set to {pinned}" if pinned else "if there is one, install JAX with CUDA"
        say(f"JAX found no GPU ({hint}), so only the CPU is checked.")
    passed: list[bool] = []

    def tell(subject: str, verdict: Verdict) -> None:
        say(f"{'ok' if verdict.passed else 'FAILED':6} {subject}: {verdict.text}")
        passed.append(verdict.passed)

    on_cpu = {}
    for kind, devices in kinds.items():
        tell(f"uniform on {kind}", plans_exactly(_run("uniform", _SEEDS, devices)))
        for agent, wide in _AGENTS.items():
            subject = f"{agent} on {kind}"
            seeds = _SEEDS if kind == "cpu" else wide
            results = _run(agent, seeds, devices)
            tell(subject, earns_its_values(results))
            if kind == "cpu":
                on_cpu[agent] = results
            elif agent in on_cpu:
                tell(subject, agrees(results, on_cpu[agent]))
            say(f"speed  {subject}: {_speed(agent, results, devices, seconds):,.0f} episodes a second, {seeds:,} seeds")
    return all(passed)
