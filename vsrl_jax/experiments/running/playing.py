"""Plays tasks: compiles their programs, runs them on every core or device, and stores a block at each checkpoint.

A batch's carry stays on the devices, and only its records come back.
"""

import collections
import contextlib
import functools
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

import jax
import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from vsrl_jax.experiments.running import batching
from vsrl_jax.experiments.running.launch import Launch
from vsrl_jax.experiments.running.machine import Machine, cores
from vsrl_jax.experiments.running.programs import Arrays, CallInputs, Leaves, Program, ProgramSpec, program_for
from vsrl_jax.experiments.running.tasks import Placement, Task, placements
from vsrl_jax.experiments.storage.blocks import Block, State, Store
from vsrl_jax.experiments.storage.records import Records, length, thin, with_near_cap
from vsrl_jax.experiments.tracing.traces import tree_bytes
from vsrl_jax.xla import compat

T = TypeVar("T")
CHECKPOINT_INTERVAL = 75.0  # seconds, so that five minutes of running store the states at most four times
_SHARE = 0.05  # of the time, which checkpoints may take
_SLOW_DISK = 2e8  # bytes a second, assumed until a checkpoint has been timed
_HELD = 2**25  # bytes of records that may wait for a checkpoint, or else four times the states that it would store


class CheckpointClock:
    """Says when a checkpoint of about `size` bytes is due. The agents' states can be a thousand times their records."""

    def __init__(self, size: int, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._wait_after(size / _SLOW_DISK)

    def _wait_after(self, cost: float) -> None:
        self._next = self._now() + max(CHECKPOINT_INTERVAL, cost * (1 / _SHARE - 1))

    def is_due(self) -> bool:
        return self._now() >= self._next

    @contextlib.contextmanager
    def storing(self) -> Iterator[None]:
        """Times a checkpoint, and starts the wait for the next."""
        began = self._now()
        yield
        self._wait_after(self._now() - began)


def _joined(parts: Sequence[T], axis: int = 0) -> T:
    """Pytrees of arrays, one after another."""
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *xs: np.concatenate(xs, axis), *parts)


def _rows(tree: T, rows: slice | np.ndarray | tuple[slice, slice]) -> T:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


class _Recorder:
    """Gathers what some tasks' calls return, and stores it as a block for each."""

    def __init__(self, tasks: list[Task], every: int, caps: np.ndarray | None, pending: Records) -> None:
        self._tasks = tasks
        self._every = every
        self._caps = caps
        self._pending = pending
        self._first = self._reached = tasks[0].start
        self._lanes = slice(sum(task.batch.size for task in tasks))
        self._windows = list[Records]()
        self.bytes_held = 0

    def add(self, histories: Iterable[Records]) -> int:
        """Takes the next chunk. Returns its episodes over all the tasks."""
        history = with_near_cap(_rows(_joined(list(histories)), self._lanes), self._caps)
        if self._windows and self._pending:  # the last window was left open, and comes again
            self._windows[-1] = _rows(self._windows[-1], (slice(None), slice(-1)))
        windows, self._pending = thin(history, self._reached, self._every, self._pending)
        self._windows.append(windows)
        self._reached += length(history)
        self.bytes_held += tree_bytes(windows)
        return len(self._tasks) * length(history)

    def store(self, store: Store, carries: Iterable[Leaves] | None, structure: str) -> None:
        """Writes what has been gathered, with the state after it if that is given."""
        records = _joined(self._windows, 1)
        leaves = None if carries is None else _joined(list(carries))
        end = 0
        for task in self._tasks:
            rows = slice(end, end := end + task.batch.size)
            state = None if leaves is None else State(*_rows((leaves, self._pending), rows), structure)
            block = Block(self._first, self._reached, _rows(records, rows))
            store.write(task.batch, block, state, self._reached == task.episodes)
        self._first = self._reached
        self._windows = []
        self.bytes_held = 0


class Player:
    """The tasks of one placement, and the programs that play them."""

    def __init__(self, launch: Launch, placement: Placement, machine: Machine) -> None:
        self._launch = launch
        self.placement = placement
        self._machine = machine
        self._batch, self._start, self._episodes = placement.tasks[0]
        self._traced = launch.traced[self._batch.lanes[0].key, self._episodes]
        self._chunk = self._traced.chunk(self._batch.width, self._batch.varying, self._start, machine)
        self._bytes_per_lane = self._traced.bytes_per_lane(self._batch.varying)

    @property
    def _width(self) -> int:
        """The lanes on each device. A batch that is too large for this machine is run in several parts."""
        # Without `jit`, one lane at a time shows an agent its numbers, which `vmap` would hide.
        widest = 1 if compat.is_eager() else max(1, self._machine.memory // self._bytes_per_lane)
        return math.ceil(self._batch.width / math.ceil(self._batch.width / widest))

    @property
    def threads(self) -> int:
        """How many threads' shares of the memory it takes."""
        return min(math.ceil(self._width * self._bytes_per_lane / self._machine.memory), self._machine.threads)

    def specs(self) -> list[ProgramSpec]:
        """A program for each length of chunk."""
        launch = self._launch
        trace = self._traced.trace
        left = self._episodes - self._start
        devices = tuple(launch.devices[number] for number in self.placement.devices)
        varying = tuple(place in self._batch.varying for place in range(len(trace.shapes.leaves)))
        lengths = {min(self._chunk, left), left % self._chunk} - {0}
        return [ProgramSpec(trace, varying, self._width, n, self._episodes, launch.probes, devices) for n in lengths]

    def accept(self, programs: Sequence[Program]) -> bool:
        """Takes its compiled programs, unless they need too much memory. Then `specs` gives narrower ones."""
        width = self._width
        needed = max(program.bytes_per_lane() for program in programs)
        batching.check_fits(self._traced.config, needed, self._machine)
        self._bytes_per_lane = max(self._bytes_per_lane, needed)
        self._programs = {program.spec.chunk: program for program in programs}
        return self._width == width

    def _lanes(self) -> tuple[CallInputs, np.ndarray | None]:
        """The inputs of all the lanes, and each one's largest possible rate if they have one."""
        parts = [part for task in self.placement.tasks for part in task.batch.lanes]
        group = [self._launch.traced[part.key, self._episodes] for part in parts]
        sizes = [part.end - part.first for part in parts]
        varying = self._batch.varying
        shared = [self._traced.on_host(place) for place in range(len(self._traced.leaves)) if place not in varying]
        own = [np.repeat([traced.on_host(place) for traced in group], sizes, 0) for place in varying]
        seeds = np.concatenate([np.arange(part.first, part.end, dtype=np.uint32) for part in parts])
        caps = [traced.entry["rate_cap"] for traced in group]
        root_seed = np.array(self._launch.experiment.root_seed, np.uint32)
        return CallInputs([*shared, root_seed], own, seeds), None if caps[0] is None else np.repeat(
            np.array(caps), sizes
        )

    def _begin(self, store: Store) -> tuple[list[CallInputs], list[Arrays], _Recorder] | None:
        """The numbers and the carry of each part. `None` if another launch has just moved on from their checkpoint."""
        lanes, caps = self._lanes()
        program = next(iter(self._programs.values()))
        width = self._width * len(self.placement.devices)
        count = len(lanes.seeds)
        # Each part has the same width. Spare places repeat the last lane, and their results are dropped.
        parts = [np.minimum(np.arange(first, first + width), count - 1) for first in range(0, count, width)]
        numbers = [CallInputs(lanes.shared, *_rows((lanes.own, lanes.seeds), rows)) for rows in parts]
        if len(parts) == 1 and self._start + self._chunk < self._episodes:  # or placing them costs more than it saves
            numbers = [program.placed(numbers[0])]

        pending: Records = {}
        if self._start:
            states = [state for task in self.placement.tasks if (state := store.state(task.batch, task.start))]
            if len(states) < len(self.placement.tasks):
                return None
            leaves, pending = _joined([(state.leaves, state.pending) for state in states])
            carries = [program.restored(_rows(leaves, rows)) for rows in parts]
        else:
            carries = [_off_device(program.start(part), len(parts)) for part in numbers]
        return numbers, carries, _Recorder(self.placement.tasks, self._launch.experiment.record_every, caps, pending)

    def play(self, store: Store, stop: threading.Event, advance_bar: Callable[[int], None]) -> None:
        """Runs to the last episode, or until `stop` is set. Stores a block then, and at each checkpoint."""
        if (beginning := self._begin(store)) is None:
            return
        numbers, carries, recorder = beginning
        has_folder = store.folder is not None
        clock = CheckpointClock(tree_bytes(carries))
        most_held = max(_HELD, 4 * tree_bytes(carries))
        histories: Iterable[Records] | None = None

        for first in range(self._start, self._episodes, self._chunk):
            program = self._programs[min(self._chunk, self._episodes - first)]
            played = [_advanced(program, part, carries, place) for place, part in enumerate(numbers)]
            if histories:  # those of the last chunk, while the devices work on this one
                advance_bar(recorder.add(histories))
            histories = map(program.records, played)

            is_last = first + self._chunk >= self._episodes
            is_stopping = stop.is_set()
            is_due = has_folder and (clock.is_due() or recorder.bytes_held > most_held)
            if is_last or is_stopping or is_due:
                advance_bar(recorder.add(histories))
                keeps_state = has_folder and (self._launch.experiment.keep_states or not is_last)
                with clock.storing():
                    recorder.store(
                        store, map(program.fetched, carries) if keeps_state else None, self._traced.trace.structure
                    )
                histories = None
            if is_stopping:
                return


def _advanced(program: Program, numbers: CallInputs, carries: list[Arrays], place: int) -> dict[str, jax.Array]:
    """One part's next records. Its carry is replaced."""
    carry, history = program.advance(numbers, carries[place])
    carries[place] = _off_device(carry, len(carries))
    return history


def _off_device(carry: Arrays, parts: int) -> Arrays:
    """A carry between calls. The parts of a batch do not fit on the device together, so they wait on the host."""
    return carry if parts == 1 else jax.device_get(carry)


def progress_bar(visible: bool) -> Progress:
    """A progress display on standard error."""
    columns = (TextColumn("{task.description:10}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    return Progress(*columns, console=Console(stderr=True, force_jupyter=False, quiet=not visible), disable=not visible)


def say(text: str, visible: bool) -> None:
    """Tells how the work was shared out, where progress is shown."""
    if visible:
        print(text, file=sys.stderr)


def _in_threads(work: Callable[[T], None], items: Iterable[T], threads: int, stop: threading.Event) -> None:
    """Applies `work` to each item as it comes. An error or Ctrl-C sets `stop`, and is raised once all are idle."""
    if compat.is_debugging():  # in the caller's thread, where a debugger can stop
        collections.deque(map(work, items), maxlen=0)
        return
    callers = compat.thread_settings()

    def guarded(item: T) -> None:
        with compat.with_settings(callers):
            if not stop.is_set():
                work(item)

    with ThreadPoolExecutor(threads) as pool:
        try:
            for future in as_completed([pool.submit(guarded, item) for item in items]):
                future.result()
        except BaseException:
            stop.set()
            raise


class _FreeThreads:
    """How many more threads each device has memory for."""

    def __init__(self, machine: Machine) -> None:
        self._free = [machine.threads] * machine.devices
        self._changed = threading.Condition()

    def _add(self, devices: range, threads: int) -> None:
        for device in devices:
            self._free[device] += threads

    @contextlib.contextmanager
    def taken(self, devices: range, threads: int) -> Iterator[None]:
        """Waits for so many threads' room on each of these devices, and holds it."""
        with self._changed:
            self._changed.wait_for(lambda: all(self._free[device] >= threads for device in devices))
            self._add(devices, -threads)
        try:
            yield
        finally:
            with self._changed:
                self._add(devices, threads)
                self._changed.notify_all()


def _compile(players: list[Player], bar: Progress, stop: threading.Event) -> None:
    """Gives each player programs that fit in memory. One is traced while those before it compile."""
    program_of = functools.cache(program_for)
    compiling = bar.add_task("compiling")

    def build(program: Program) -> None:
        program.compile()
        bar.advance(compiling)

    while players:
        specs = dict.fromkeys(spec for player in players for spec in player.specs())
        # The other cores wait for the first to be traced, so it is the shortest. The longest is next, to end in time.
        shortest, *others = sorted(specs, key=lambda spec: spec.trace.fingerprint.operations)
        bar.update(compiling, total=len(specs), completed=0)
        _in_threads(build, map(program_of, [shortest, *reversed(others)]), min(cores(), 8), stop)
        players = [player for player in players if not player.accept(list(map(program_of, player.specs())))]


def execute(
    launch: Launch, tasks: Sequence[Task], store: Store, progress: bool, register: Callable[[], bool] = lambda: True
) -> float:
    """Compiles what the tasks need, and plays them. Returns the seconds spent compiling.

    `register` is called between the two. It stores the launch's manifest, and says whether the tasks still stand.
    """
    began = time.perf_counter()
    machine = Machine.here(launch.devices)
    stop = threading.Event()
    players = [Player(launch, placement, machine) for placement in placements(launch, tasks, machine.devices)]
    room = _FreeThreads(machine)

    def play(player: Player) -> None:
        with room.taken(player.placement.devices, player.threads):
            if not stop.is_set():
                player.play(store, stop, functools.partial(bar.advance, running))

    with progress_bar(progress) as bar:
        with compat.healing_cache():
            _compile(players, bar, stop)
        compile_seconds = time.perf_counter() - began
        if register():
            running = bar.add_task("running", total=sum(task.episodes - task.start for task in tasks))
            _in_threads(play, players, machine.threads * machine.devices, stop)
    return compile_seconds
