"""What is left to play of a launch: the lanes and episodes that it wants, less those stored. And where to play it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vsrl_jax.core.grouping import grouped, spans
from vsrl_jax.experiments.running.launch import Launch
from vsrl_jax.experiments.running.machine import Machine
from vsrl_jax.experiments.storage.blocks import Batch, Lanes, Store
from vsrl_jax.experiments.storage.manifest import Pack

Shard = tuple[int, int]  # the I-th of N, from 1
Marks = dict[str, np.ndarray]  # for each key, one for each seed


class Task(NamedTuple):
    """A batch, to play from episode index `start` up to `episodes`."""

    batch: Batch
    start: int
    episodes: int


class Placement(NamedTuple):
    """Tasks of one program that run side by side, each on one of a machine's `devices`."""

    tasks: list[Task]
    devices: range


def _cut(pack: Pack, marks: Marks) -> Iterator[Batch]:
    """The marked lanes of a pack, in batches. Each but the last is full."""
    parts = list[Lanes]()
    room = pack["block"]
    for key in pack["keys"]:
        for first, end in spans(marks[key]):
            while first < end:
                parts.append(Lanes(key, first, first := min(end, first + room)))
                room -= parts[-1].end - parts[-1].first
                if not room:
                    yield Batch(tuple(parts), pack["block"], tuple(pack["varying"]))
                    parts = []
                    room = pack["block"]
    if parts:
        yield Batch(tuple(parts), pack["block"], tuple(pack["varying"]))


def _mark(marks: Marks, batch: Batch, value: bool) -> None:
    for key, first, end in batch.lanes:
        if key in marks:
            marks[key][first:end] = value


def _has_marked(marks: Marks, batch: Batch) -> bool:
    return any(key in marks and marks[key][first:end].any() for key, first, end in batch.lanes)


def _marks(packs: Iterable[Pack], seeds: int, value: bool) -> Marks:
    return {key: np.full(seeds, value) for pack in packs for key in pack["keys"]}


def _lanes_of(shard: Shard, packs: Sequence[Pack], seeds: int) -> Marks:
    """Those of every N-th batch of the whole launch, so that it does not matter what other shards have done."""
    everything = _marks(packs, seeds, True)
    own = _marks(packs, seeds, False)
    batches = [batch for pack in packs for batch in _cut(pack, everything)]
    for batch in batches[shard[0] - 1 :: shard[1]]:
        _mark(own, batch, True)
    return own


def missing_tasks(launch: Launch, store: Store, episodes: int, shard: Shard = (1, 1)) -> list[Task]:
    """What a store lacks of one length of a launch, or one shard's part of that."""
    packs = [pack for pack in launch.manifest["packs"] if pack["episodes"] == episodes]
    seeds = launch.experiment.seeds
    lacking = _marks(packs, seeds, True)
    own = _lanes_of(shard, packs, seeds)
    needs_final_state = launch.experiment.keep_states and store.folder is not None
    stored = [batch for batch in store.batches() if _has_marked(lacking, batch)]
    done = {batch: store.episodes_done(batch, episodes, needs_final_state) for batch in stored}

    tasks = []
    for batch in sorted(stored, key=done.__getitem__, reverse=True):
        is_finished = done[batch] == episodes
        can_go_on = done[batch] > 0 and all(part.key in lacking for part in batch.lanes)
        if not (is_finished or can_go_on) or not _has_marked(lacking, batch):
            continue
        key, first, _ = next(part for part in batch.lanes if part.first < seeds and part.key in lacking)
        if not is_finished and own[key][first]:
            tasks.append(Task(batch, done[batch], episodes))
        _mark(lacking, batch, False)

    fresh = {key: lacking[key] & own[key] for key in lacking}
    return tasks + [Task(batch, 0, episodes) for pack in packs for batch in _cut(pack, fresh)]


def tasks_by_job(tasks: Sequence[Task], machine: Machine) -> list[list[Task]]:
    """The tasks of each Slurm job, for as many as they can keep busy. Dealt in turn, so that all get a like mix."""
    jobs = min(machine.jobs, -(-len(tasks) // machine.devices))
    return [list(tasks[first::jobs]) for first in range(jobs)]


def placements(launch: Launch, tasks: Sequence[Task], devices: int) -> list[Placement]:
    """The tasks in the order in which they start. Those that leave devices free have others beside them."""
    packs = {
        (key, pack["episodes"]): number for number, pack in enumerate(launch.manifest["packs"]) for key in pack["keys"]
    }

    def kind(task: Task) -> tuple[object, ...]:
        own_packs = frozenset(packs[part.key, task.episodes] for part in task.batch.lanes)
        # A stored batch may have another shape than its pack has now, and then no other is sure to share its inputs.
        pack = launch.manifest["packs"][min(own_packs)]
        is_usual = len(own_packs) == 1 and tuple(pack["varying"]) == task.batch.varying
        return own_packs, task.batch.width, task.start, None if is_usual else task.batch

    lots = [alike[i : i + devices] for alike in grouped(tasks, kind).values() for i in range(0, len(alike), devices)]
    placed = []
    load = [0] * devices
    for lot in sorted(lots, key=len, reverse=True):
        choices = [range(first, first + len(lot)) for first in range(devices - len(lot) + 1)]
        chosen = min(choices, key=lambda choice: max(load[device] for device in choice))
        load[chosen.start : chosen.stop] = [1 + max(load[device] for device in chosen)] * len(lot)
        placed.append(Placement(lot, chosen))
    return placed
