"""The store: blocks of records and the states after them, each written once. docs/results.md gives the format."""

import collections
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from vsrl_jax.experiments.storage import files
from vsrl_jax.experiments.storage.manifest import digest
from vsrl_jax.experiments.storage.records import Records

_NAME = re.compile(r"(\w+)\.(\d+|final|checkpoint)-(\d+)\.npz")


class Lanes(NamedTuple):
    """Consecutive seeds of one configuration."""

    key: str
    first: int
    end: int


class Batch(NamedTuple):
    """Lanes that are played together. Its program's shape is part of it, since another shape may round differently.

    Attributes:
        width: The lanes in a call, with any that only fill it up.
        varying: The places of the program's inputs of which each lane has its own.
    """

    lanes: tuple[Lanes, ...]
    width: int
    varying: tuple[int, ...]

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        lanes, width, varying = json.loads(text)
        return cls(tuple(Lanes(*part) for part in lanes), width, tuple(varying))

    @property
    def name(self) -> str:
        return digest(json.dumps(self))

    @property
    def size(self) -> int:
        """Its number of lanes."""
        return sum(part.end - part.first for part in self.lanes)

    def rows(self) -> Iterator[tuple[Lanes, int]]:
        """Each part, with its first row in the batch's arrays."""
        row = 0
        for part in self.lanes:
            yield part, row
            row += part.end - part.first


class Block(NamedTuple):
    """A batch's records from episode index `first` up to `last`."""

    first: int
    last: int
    records: Records


class State(NamedTuple):
    """All that a batch needs in order to go on after some episode.

    Attributes:
        leaves: Those of its carry, each `[lanes, ...]`.
        pending: The totals of the window that is still open.
        structure: How the leaves make up an agent's state, as JSON.
    """

    leaves: list[np.ndarray]
    pending: Records
    structure: str

    @classmethod
    def of(cls, arrays: files.Arrays | None) -> Self | None:
        """The state in a file's arrays, if it has one."""
        if not arrays or "layout" not in arrays:
            return None
        leaves = [x for name, x in arrays.items() if name.startswith("leaf")]
        return cls(leaves, files.unmarked(arrays), arrays["layout"].item().decode())


class Store:
    """The files in one folder, each named `BATCH.START-END.npz`. With no folder, they are held in memory.

    START is a block's first episode, or for a state `final` or `checkpoint`.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._memory = dict[str, files.Arrays]()
        self._spans = collections.defaultdict[str, set[tuple[str, int]]](set)
        self._owners: dict[str, Batch] = {}  # of each file that has been seen to be sound
        self.refresh()

    def refresh(self) -> None:
        """Takes in what other launches have written."""
        for path in self.folder.glob("*.npz") if self.folder else ():
            if found := _NAME.fullmatch(path.name):
                self._spans[found[1]].add((found[2], int(found[3])))

    def _read(self, batch: str, start: int | str, end: int) -> files.Arrays | None:
        name = f"{batch}.{start}-{end}.npz"
        arrays = files.read_archive(self.folder / name) if self.folder else self._memory.get(name)
        if arrays is None or "batch" not in arrays:
            self._owners.pop(name, None)
            return None
        self._owners[name] = Batch.from_json(arrays["batch"].item())
        return arrays

    def _owner(self, batch: str, start: int | str, end: int) -> Batch | None:
        """The batch of a file, if that is there and sound."""
        name = f"{batch}.{start}-{end}.npz"
        if name not in self._owners and (str(start), end) in self._spans[batch]:
            self._read(batch, start, end)
        return self._owners.get(name)

    def _write(self, batch: Batch, start: int | str, end: int, arrays: files.Arrays) -> None:
        name = f"{batch.name}.{start}-{end}.npz"
        arrays = arrays | {"batch": np.array(json.dumps(batch).encode())}
        if self.folder:
            files.write_archive(self.folder / name, arrays)
        else:
            self._memory[name] = arrays
        self._spans[batch.name].add((str(start), end))
        self._owners[name] = batch

    def write(self, batch: Batch, block: Block, state: State | None, is_final: bool) -> None:
        """Stores a block. The state goes first, so that a block is never without it. Older checkpoints then go."""
        if state is not None:
            leaves = {f"leaf{place}": leaf for place, leaf in enumerate(state.leaves)}
            arrays = leaves | files.marked(state.pending) | {"layout": np.array(state.structure.encode())}
            self._write(batch, "final" if is_final else "checkpoint", block.last, arrays)
        self._write(batch, block.first, block.last, files.marked(block.records))
        for start, end in list(self._spans[batch.name]):
            if start == "checkpoint" and end < block.last and self.folder:
                (self.folder / f"{batch.name}.checkpoint-{end}.npz").unlink(missing_ok=True)
                self._spans[batch.name].discard((start, end))
                self._owners.pop(f"{batch.name}.checkpoint-{end}.npz", None)

    def batches(self) -> Iterator[Batch]:
        """All that have a sound first block, in an order that does not depend on when they were written."""
        for name, spans in sorted(self._spans.items()):
            owners = (self._owner(name, 0, end) for start, end in sorted(spans) if start == "0")
            if batch := next(filter(None, owners), None):
                yield batch

    def chains(self, batch: Batch, episodes: int) -> dict[int, list[tuple[int, int]]]:
        """For each episode up to this many that sound blocks lead to from the start, their ranges."""
        name = batch.name
        chains = dict[int, list[tuple[int, int]]]({0: []})
        for first, last in sorted((int(start), end) for start, end in self._spans[name] if start.isdigit()):
            if first in chains and last not in chains and last <= episodes and self._owner(name, first, last):
                chains[last] = [*chains[first], (first, last)]
        return chains

    def episodes_done(self, batch: Batch, episodes: int, needs_final_state: bool) -> int:
        """`episodes` if the batch is finished, and otherwise the latest episode from which it can go on."""
        name = batch.name
        chains = self.chains(batch, episodes)
        if episodes in chains and (not needs_final_state or self._owner(name, "final", episodes)):
            return episodes
        earlier = (end for end in sorted(chains, reverse=True) if end < episodes)
        return next(
            (end for end in earlier if any(self._owner(name, kind, end) for kind in ("final", "checkpoint"))), 0
        )

    def blocks(self, batch: Batch, ranges: Iterable[tuple[int, int]]) -> Iterator[Block]:
        """Those of a chain."""
        for first, last in ranges:
            if (arrays := self._read(batch.name, first, last)) is None:
                raise FileNotFoundError(f"a block in {self.folder} went missing while it was in use; launch again")
            yield Block(first, last, files.unmarked(arrays))

    def state(self, batch: Batch, episode: int) -> State | None:
        """A batch's state after so many episodes, if it is stored and sound."""
        return State.of(self._read(batch.name, "final", episode) or self._read(batch.name, "checkpoint", episode))
