"""What a launch would run and store: for `--dry-run`, and to refuse one that cannot fit."""

import collections
import shutil
from pathlib import Path

from vsrl_jax.core.errors import InputError
from vsrl_jax.experiments.running.batching import TracedConfig
from vsrl_jax.experiments.running.launch import Launch
from vsrl_jax.experiments.running.machine import host_memory, size_text
from vsrl_jax.experiments.running.playing import CHECKPOINT_INTERVAL
from vsrl_jax.experiments.running.tasks import missing_tasks, placements, tasks_by_job
from vsrl_jax.experiments.storage.blocks import Store
from vsrl_jax.experiments.storage.dataset import result_bytes
from vsrl_jax.experiments.storage.manifest import Pack
from vsrl_jax.experiments.tracing.traces import tree_bytes

MAX_CALLS = 5_000_000


def _first(launch: Launch, pack: Pack) -> TracedConfig:
    return launch.traced[pack["keys"][0], pack["episodes"]]


def _chunk(launch: Launch, pack: Pack) -> int:
    return _first(launch, pack).chunk(pack["block"], pack["varying"], 0, launch.machine)


def _space(launch: Launch, keeps_states: bool) -> tuple[int, int]:
    """The bytes of the blocks with their results file, and of the final states."""
    states = sum(tree_bytes(traced.trace.carry) for traced in launch.traced.values())
    return 2 * result_bytes(launch.manifest), launch.experiment.seeds * states if keeps_states else 0


def check_limits(launch: Launch, folder: Path | None) -> None:
    """Refuses a launch whose results would not fit in its folder or in memory, or that would never end."""
    results, states = _space(launch, folder is not None and launch.experiment.keep_states)
    if folder is None:
        room = host_memory()
        where = "memory (give out= to use the disk)"
    else:
        room = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
        where = "disk"
        room += sum(path.stat().st_size for path in folder.glob("blocks/*.npz")) if results + states > room else 0
    if results + states > room:
        advice = "Lower seeds or episodes, or raise record_every"
        if states > results:
            advice = f"The agents' final states are {size_text(states)} of that; turn keep_states off"
        raise InputError(
            f"the results need {size_text(results + states)} of {where}, and {size_text(room)} is free. {advice}"
        )

    count = 0
    for pack in launch.manifest["packs"]:
        batches = -(-len(pack["keys"]) * launch.experiment.seeds // pack["block"])
        count += batches * -(-pack["episodes"] // _chunk(launch, pack))
    if count > MAX_CALLS:
        raise InputError(
            f"the launch is {count:,} calls of about a second, and the limit is {MAX_CALLS:,}. Lower seeds or episodes"
        )


def _calls(launch: Launch, episodes: int) -> list[str]:
    """The jobs of one length, and the calls of each shape that they make."""
    machine = launch.machine
    counts = collections.Counter[tuple[int, int]]()
    jobs = tasks_by_job(missing_tasks(launch, Store(None), episodes), machine)
    for tasks, devices in (placed for own in jobs for placed in placements(launch, own, machine.devices)):
        batch = tasks[0].batch
        chunk = launch.traced[batch.lanes[0].key, episodes].chunk(batch.width, batch.varying, 0, machine)
        counts[batch.width, len(devices)] += -(-episodes // chunk)
    unit = "core" if machine.backend == "cpu" else "card"
    lines = [f"each: {launch.experiment.seeds:,} seeds x {episodes:,} episodes"]
    if machine.jobs > 1:
        lines.append(f"jobs: {len(jobs)} of the {machine.jobs} asked for")
    for (lanes, used), count in counts.items():
        where = f"one {unit}" if used == 1 else f"each of {used} {unit}s"
        lines.append(f"calls: {count:,} with {lanes:,} lanes on {where}")
    return lines


def estimates(launch: Launch) -> str:
    """The configurations, the calls, and the memory and disk that the whole launch needs."""
    packs = launch.manifest["packs"]
    machine = launch.machine
    lines = []
    programs = dict[object, int]()
    for pack in packs:
        chunk = _chunk(launch, pack)
        others = len(pack["keys"]) - 1
        shape = (_first(launch, pack).trace, *pack["varying"], pack["block"], chunk)
        number = programs.setdefault(shape, len(programs) + 1)
        call = f"program {number}, {pack['block']} seeds x {chunk} episodes a call"
        call += f", packed with {others} more" if others else ""
        lines += [f"{call}: {launch.traced[key, pack['episodes']].entry['label']}" for key in pack["keys"]]

    largest = max(pack["block"] * _first(launch, pack).bytes_per_lane(pack["varying"]) for pack in packs)
    memory = max(largest, min(largest, machine.memory) * machine.threads * machine.devices)
    checkpoint = max(pack["block"] * tree_bytes(_first(launch, pack).trace.carry) for pack in packs)
    results, states = _space(launch, launch.experiment.keep_states)
    lines += [f"configurations: {len(launch.manifest['configs'])}", f"programs: {len(programs)}"]
    lines += [line for episodes in launch.configs for line in _calls(launch, episodes)]
    lines += [
        f"memory: about {size_text(memory)} beyond JAX itself",
        f"disk: about {size_text(results)} of results, {size_text(states)} of final states",
        f"written: about {size_text(results + states)}, and a checkpoint of up to {size_text(checkpoint)} each time "
        f"that a batch has run for {CHECKPOINT_INTERVAL:.0f} seconds",
    ]
    return "\n".join(lines)
