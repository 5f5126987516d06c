"""Traces one episode of one seed, to learn what a configuration computes, records and needs."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr
from jax.tree_util import PyTreeDef

from vsrl_jax.agents.base import Agent
from vsrl_jax.agents.traits import traits_of
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.static import traced_anew
from vsrl_jax.experiments.describing.configs import Config
from vsrl_jax.experiments.storage.manifest import ENV_CODE, RecordType
from vsrl_jax.experiments.storage.records import MEASURE_NAMES, measure_of, stored_type
from vsrl_jax.experiments.storage.states import describe_state
from vsrl_jax.experiments.tracing import jaxprs
from vsrl_jax.experiments.tracing.jaxprs import footprint
from vsrl_jax.mdp.products.spec import ProductSpec
from vsrl_jax.mdp.protocols import Environment, MDPSpec
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import fold_in
from vsrl_jax.simulation.episodes import Carry, History, Probe, first_carry, seed_key, simulate

_UNTRACEABLE = 2**32  # bytes a seed, past which tracing may fail


class Signature(NamedTuple):
    """All of a configuration that a program depends on: the structure of (env, agent), and its leaves' shapes."""

    structure: PyTreeDef
    leaves: tuple[jax.ShapeDtypeStruct, ...]


class ConstantLeaf(NamedTuple):
    """A leaf's place in the carry, and the places of the signature's leaves that it is made from."""

    place: int
    sources: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Trace:
    """What tracing one episode shows. Equal traces can share a compiled program.

    Attributes:
        fingerprint: Of the computation, from the agent's first state to the records.
        constants: The leaves of the carry that no seed's key and no episode changes, such as a prior's arrays.
        carry: The shapes of one seed's.
        bytes_per_seed: The most memory that one seed needs at a time.
    """

    shapes: Signature
    fingerprint: jaxprs.Fingerprint
    constants: tuple[ConstantLeaf, ...]
    carry: Carry = dataclasses.field(compare=False)
    bytes_per_seed: int = dataclasses.field(compare=False)
    records: dict[str, RecordType] = dataclasses.field(compare=False)

    @functools.cached_property
    def structure(self) -> str:
        """How the leaves of the agent's state fit together, as JSON."""
        return describe_state(self.carry.state)


_shape = functools.lru_cache(1024)(jax.ShapeDtypeStruct)


def _shape_of(leaf: Array) -> jax.ShapeDtypeStruct:
    traced = jax.typeof(leaf)
    return _shape(traced.shape, traced.dtype)


def tree_bytes(tree: object) -> int:
    """The size of a pytree of arrays or of shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _records(history: History) -> dict[str, RecordType]:
    """What results will hold, the measure first."""
    measure = measure_of(history).name
    for name in history.keys() & MEASURE_NAMES - {measure, "reward"}:
        raise InputError(f"'{name}' and '{measure}' are both recorded, and each names a measure; rename your record")
    names = sorted(history, key=lambda name: name != measure)
    return {n: RecordType(shape=[*history[n].shape[1:]], dtype=stored_type(n, history[n].dtype).name) for n in names}


def _constants(episode: ClosedJaxpr, count: int) -> Iterator[ConstantLeaf]:
    """Of a program from (key, signature, carry) to (first carry, next carry, records). A carry has `count` leaves."""
    jaxpr = jaxprs.opened(episode)[0]
    leaves = zip(jaxprs.sources(episode)[:count], jaxpr.invars[-count:], jaxpr.outvars[count : 2 * count], strict=True)
    for place, (sources, before, after) in enumerate(leaves):
        if after is before and 0 not in sources:
            yield ConstantLeaf(place, tuple(sorted(source - 1 for source in sources)))


def _least_bytes(config: Config, carry: Carry) -> int:
    """A policy, and a state for each sample."""
    spec = config.env.spec
    if not isinstance(spec, MDPSpec | ProductSpec):  # a world has no table, and its agents hold their samples already
        return tree_bytes(carry)
    states = 1 if isinstance(spec, ProductSpec) else spec.states
    return 4 * spec.horizon * states * spec.actions + traits_of(config.agent).samples * tree_bytes(carry)


class Tracer:
    """Traces for one launch, since code and its constants can change while its objects stay the same."""

    def __init__(self, total: int, probes: tuple[Probe, ...] = ()) -> None:
        self._total = total
        self._probes = probes
        self._traces = dict[Signature, Trace]()

    def trace(self, config: Config, check_memory: Callable[[int], None] = lambda _: None) -> Trace:
        """Configurations that differ only in numbers share a trace. `check_memory` may refuse one seed's bytes."""
        leaves, structure = jax.tree.flatten((config.env, config.agent))
        shapes = Signature(structure, tuple(map(_shape_of, leaves)))
        if shapes not in self._traces:
            carry = jax.eval_shape(lambda env, agent: first_carry(env, agent), *jax.tree.unflatten(*shapes))
            carry = jax.tree.map(lambda leaf: _shape(leaf.shape, leaf.dtype), carry)
            if (least := _least_bytes(config, carry)) > _UNTRACEABLE:
                check_memory(least)
            with traced_anew(config.env, config.agent, self._probes):
                self._traces[shapes] = self._trace_episode(shapes, carry)
        check_memory(self._traces[shapes].bytes_per_seed)
        return self._traces[shapes]

    @jax.disable_jit(False)  # or every loop would be written out
    def _trace_episode(self, shapes: Signature, carry: Carry) -> Trace:
        def episode(key: Array, env: Environment, agent: Agent, carry: Carry) -> tuple[Carry, Carry, History]:
            return first_carry(env, agent, key), *simulate(key, env, agent, 1, carry, self._probes, total=self._total)

        traced = jax.jit(episode).trace(jax.ShapeDtypeStruct((2,), jnp.uint32), *jax.tree.unflatten(*shapes), carry)
        records = _records(traced.out_info[2])
        fingerprint = jaxprs.fingerprint(traced.jaxpr, list(records))
        constants = tuple(_constants(traced.jaxpr, len(jax.tree.leaves(carry))))
        return Trace(shapes, fingerprint, constants, carry, footprint(traced.jaxpr), records)


@jax.jit
def _largest_drawn_value(env: Environment, root_seed: Array) -> Array | None:
    return _largest_value(env.sample(fold_in(seed_key(root_seed, 0), 0)))


def resolutions(configs: Sequence[Config], root_seed: int) -> list[float | None]:
    """How coarsely an episode's value is rounded in each true model of seed 0, or `None` if that is not tabular."""
    epsilon = float(jnp.finfo(jnp.result_type(float)).eps)
    sizes = dict[int, float | None]()
    for name, config in {id(config.env): config for config in configs}.items():
        if isinstance(config.env, TabularMDP):
            size = _largest_value(jax.device_get(config.env))
        else:
            with traced_anew(config.env, edition=config.fingerprints[ENV_CODE]):
                size = _largest_drawn_value(config.env, np.uint32(root_seed))
        sizes[name] = epsilon * float(size) if size is not None and np.isfinite(size) else None
    return [sizes[id(config.env)] for config in configs]


def _largest_value(model: object) -> Array | None:
    return model.horizon * abs(model.rewards.max(-1)).max() if isinstance(model, TabularMDP) else None
