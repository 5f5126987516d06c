"""Chooses the shape of each batch: its lanes and the episodes in one call, from the backend and the model's size.

Configurations that share a program are packed together where their own seeds would not fill a batch.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence

import jax
import numpy as np

from vsrl_jax.agents.traits import traits_of
from vsrl_jax.beliefs.counts import SparseCounts
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.grouping import grouped
from vsrl_jax.experiments.describing.configs import Config
from vsrl_jax.experiments.describing.options import is_key
from vsrl_jax.experiments.running.machine import Machine, size_text
from vsrl_jax.experiments.running.programs import raw
from vsrl_jax.experiments.storage.manifest import TABLES, Entry, Pack
from vsrl_jax.experiments.tracing.traces import Trace, tree_bytes
from vsrl_jax.mdp.products.spec import ProductSpec
from vsrl_jax.mdp.protocols import MDPSpec

_CPU_CACHE = 9 * 2**17  # about a core's L2; a batch this size ran fastest
_CPU_LANES = (8, 128)  # one vector at least; past 128 seeds nothing was gained
# The bytes of working set that a call goes through in about a second.
_CPU_CHUNK = 2**31
_GPU_CHUNK = 2**37
# A batch with less of both leaves most of a card idle, so it is not split.
_FULL_LANES = 256
_FULL_BYTES = 2**28
MOST_LANES = 2**16  # in one batch on a card
_EPISODES = 10_000  # the most in a call, since an episode takes some time however few the seeds
_SIZES = (  # the options that memory grows with
    *("agent.samples", "agent.members", "agent.hidden", "agent.replay", "agent.batch"),
    *("env.states", "env.size", "env.arms", "env.components", "env.actions", "env.horizon"),
)
_HISTORY = 2**24  # the most numbers that one call records


def check_fits(config: Config, bytes_per_seed: int, machine: Machine) -> None:
    """Refuses a configuration of which one seed does not fit, even with the other threads idle."""
    if bytes_per_seed <= (limit := machine.memory * machine.threads):
        return
    sizes = [key.partition(".")[2] for key in _SIZES if key in config.options] or ["its sizes"]
    sparse = (
        ", or use a prior with known_successors=true" if config.options.get("prior.known_successors") is False else ""
    )
    raise InputError(
        f"one seed of {config.label} needs about {size_text(bytes_per_seed)} of memory, and the limit here is "
        f"{size_text(limit)}. Lower {' or '.join(sizes)}{sparse}"
    )


def _cpu_width(bytes_per_seed: int, seeds: int, machine: Machine, samples: int) -> int:
    in_cache, near_cache = (2 ** round(math.log2(size * _CPU_CACHE / bytes_per_seed)) for size in (1, 2))
    # Where samples fill the vector lanes, a batch far past the cache only loses: a third of the time.
    least = min(_CPU_LANES[0], math.ceil(near_cache)) if samples >= _CPU_LANES[0] else _CPU_LANES[0]
    share = math.ceil(seeds / (machine.devices * machine.threads))
    return int(min(max(least, min(in_cache, _CPU_LANES[1])), share, max(1, machine.memory // bytes_per_seed)))


def _card_width(bytes_per_seed: int, seeds: int, machine: Machine, programs: int) -> int:
    """As many seeds as a card holds. Only to occupy further cards are batches made smaller, while they stay full."""
    fewest = math.ceil(seeds / min(max(1, machine.memory // bytes_per_seed), MOST_LANES))
    cards = max(1, machine.devices * machine.jobs // programs)
    full = seeds // min(_FULL_LANES, math.ceil(_FULL_BYTES / bytes_per_seed))
    return math.ceil(seeds / max(fewest, min(cards * math.ceil(fewest / cards), full)))


def choose_width(bytes_per_seed: int, seeds: int, machine: Machine, samples: int = 1, programs: int = 1) -> int:
    """The seeds in one call on one device, for one of a launch's `programs`.

    Results repeat bit for bit only for the same width.
    """
    if machine.backend == "cpu":
        return _cpu_width(bytes_per_seed, seeds, machine, samples)
    return _card_width(bytes_per_seed, seeds, machine, programs)


def choose_chunk(
    bytes_per_seed: int, width: int, episodes: int, machine: Machine, numbers: int = 2, least: int = 1
) -> int:
    """The episodes in one call, for a run that records so many `numbers` in each."""
    work = _CPU_CHUNK if machine.backend == "cpu" else _GPU_CHUNK
    longest = max(
        1, min(max(least, work // (width * bytes_per_seed)), _HISTORY // (width * numbers), _EPISODES, episodes)
    )
    # A run stops at its last episode exactly, so a chunk that does not divide it costs a second program.
    divisors = (chunk for chunk in range(longest, longest // 4, -1) if episodes % chunk == 0)
    return next(divisors, -(-episodes // -(-episodes // longest)))


@dataclasses.dataclass(frozen=True)
class TracedConfig:
    """A configuration at one length of run, what tracing it showed, and its entry in the manifest."""

    config: Config
    trace: Trace
    entry: Entry
    episodes: int

    @functools.cached_property
    def leaves(self) -> list[jax.Array]:
        """Its program's inputs."""
        return jax.tree.leaves((self.config.env, self.config.agent))

    def on_host(self, place: int) -> np.ndarray:
        """One of them."""
        leaf = self.leaves[place]
        like = self.trace.shapes.leaves[place]
        return np.asarray(raw(leaf)) if is_key(like) else np.asarray(leaf, like.dtype)

    def bytes_per_lane(self, varying: Sequence[int]) -> int:
        """The memory of a lane that has its own inputs at these places."""
        return self.trace.bytes_per_seed + tree_bytes([self.trace.shapes.leaves[place] for place in varying])

    @property
    def _is_sparse(self) -> bool:
        parts = jax.tree.leaves(self.trace.carry, lambda part: isinstance(part, SparseCounts))
        return any(isinstance(part, SparseCounts) for part in parts)

    def side_by_side(self) -> int:
        """How many alike things one seed works on at a time: its samples, or the states of its sparse rows."""
        return self.config.env.spec.states if self._is_sparse else traits_of(self.config.agent).samples

    def chunk(self, width: int, varying: Sequence[int], start: int, machine: Machine) -> int:
        """The episodes in one call, for a batch that goes on from `start`."""
        numbers = sum(math.prod(kind["shape"]) for kind in self.trace.records.values())
        spec = self.config.env.spec
        work = self.bytes_per_lane(varying)
        if not isinstance(spec, MDPSpec | ProductSpec):  # in a world, an agent may learn at every step
            work += spec.horizon * tree_bytes(self.trace.carry)
        # Each call draws the true model again and plans in it, which in a large table takes longer than an episode.
        least = 16 if self._is_sparse else 1
        for_run = functools.partial(choose_chunk, work, width, machine=machine, numbers=numbers, least=least)
        usual = for_run(self.episodes)
        return for_run(self.episodes - start) if start % usual else usual


def _varying(group: Sequence[TracedConfig]) -> list[int]:
    """The places of the inputs in which some configurations differ."""
    first, *others = group

    def differs(other: TracedConfig, place: int) -> bool:
        is_shared = other.leaves[place] is first.leaves[place]
        return not is_shared and other.on_host(place).tobytes() != first.on_host(place).tobytes()

    return [place for place in range(len(first.leaves)) if any(differs(other, place) for other in others)]


def _smallest_full_groups(alike: list[TracedConfig], seeds: int, lanes: int) -> list[list[TracedConfig]]:
    """The smallest groups that fill a call's lanes, since a number that lanes share costs less than one for each."""
    if seeds >= lanes:
        return [[traced] for traced in alike]
    by_tables = list(grouped(alike, lambda traced: traced.config.fingerprints[TABLES]).values())
    return by_tables if min(map(len, by_tables)) * seeds >= lanes else [alike]


def plan_packs(configs: Iterable[TracedConfig], seeds: int, machine: Machine) -> list[Pack]:
    """The packs of a launch. They do not depend on what is stored, so a resumed run has an unbroken one's shapes."""
    kinds = grouped(configs, lambda traced: (traced.trace, traced.episodes, traced.entry["rate_cap"] is None))
    packs = []
    for (trace, episodes, _), alike in kinds.items():
        programs = sum(kind[1] == episodes for kind in kinds)
        samples = alike[0].side_by_side()
        width_for = functools.partial(
            choose_width, seeds=len(alike) * seeds, machine=machine, samples=samples, programs=programs
        )
        for group in _smallest_full_groups(alike, seeds, width_for(trace.bytes_per_seed) * machine.devices):
            varying = _varying(group)
            lanes = len(group) * seeds
            width = width_for(group[0].bytes_per_lane(varying))
            if machine.backend != "cpu":  # even batches, so that the last is not mostly padding
                width = math.ceil(lanes / math.ceil(lanes / width))
            packs.append(Pack(keys=[x.entry["key"] for x in group], episodes=episodes, block=width, varying=varying))
    return packs
