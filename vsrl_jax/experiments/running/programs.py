"""Compiled programs. Configurations that differ only in numbers share one."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled, Wrapped

from vsrl_jax.agents.base import Agent
from vsrl_jax.core.static import traced_anew
from vsrl_jax.experiments.describing.options import is_key
from vsrl_jax.experiments.storage.records import Records
from vsrl_jax.experiments.storage.states import key_generator
from vsrl_jax.experiments.tracing.traces import Trace
from vsrl_jax.mdp.protocols import Environment
from vsrl_jax.simulation.batch import fills_a_core, simulate_batch
from vsrl_jax.simulation.episodes import History, Probe, first_carry, seed_key
from vsrl_jax.xla import compat

Leaf = TypeVar("Leaf")
Tree = TypeVar("Tree")
Leaves = list[np.ndarray]
Arrays = Sequence[np.ndarray | Array]  # on the host or on the devices
Shapes = Sequence[jax.ShapeDtypeStruct]


@dataclasses.dataclass(frozen=True)
class ProgramSpec:
    """All that a program is made from.

    Attributes:
        varying: For each leaf of the signature, whether each lane has its own.
        total: The episodes of the whole run. If an agent reads it, that shows in the trace's fingerprint.
    """

    trace: Trace
    varying: tuple[bool, ...]
    width: int  # lanes on each device
    chunk: int  # episodes
    total: int = dataclasses.field(compare=False)
    probes: tuple[Probe, ...]
    devices: tuple[jax.Device, ...]
    jax_settings: compat.JaxSettings = dataclasses.field(default_factory=compat.thread_settings)


class CallInputs(NamedTuple):
    """What a call is given besides its carry. `shared` ends with the root seed, and the others have a row a lane."""

    shared: Arrays
    own: Arrays
    seeds: np.ndarray


def raw(leaf: Array) -> Array:
    """A leaf that NumPy can hold: a typed key becomes its words."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def _typed(leaves: Sequence[Array], shapes: Shapes) -> list[Array]:
    pairs = zip(leaves, shapes, strict=True)
    return [jax.random.wrap_key_data(x, impl=key_generator(like.dtype)) if is_key(like) else x for x, like in pairs]


def _keys(shared: Sequence[Array], seeds: Array) -> Array:
    """The words of each lane's key."""
    return jax.random.key_data(jax.vmap(seed_key, (None, 0))(shared[-1], seeds))


def raw_shapes(shapes: Shapes, *lanes: int) -> list[jax.ShapeDtypeStruct]:
    """Shapes as NumPy holds them, behind an axis of lanes if one is given."""
    plain = (jax.eval_shape(raw, x) if is_key(x) else x for x in shapes)
    return [jax.ShapeDtypeStruct((*lanes, *x.shape), x.dtype) for x in plain]


class Program:
    """Plays one chunk of episodes for one batch of lanes on each device.

    Creating it traces and lowers the run, which holds Python's lock. `compile` builds it.
    A call returns at once, and its arrays stay on the devices. Of a leaf of the carry in which all lanes agree, such
    as a prior's array, each device holds one row. On a CPU the carry and the records keep their lanes last, as the
    episodes have them, since the transposes would take a seventh of XLA's time to compile.
    """

    def __init__(self, spec: ProgramSpec) -> None:
        self.spec = spec
        self._common = {x.place for x in spec.trace.constants if not any(spec.varying[i] for i in x.sources)}
        is_one_cpu = len(spec.devices) == 1 and spec.devices[0].platform == "cpu"
        _, agent = jax.tree.unflatten(*spec.trace.shapes)
        self._lane_axis = -1 if is_one_cpu and not fills_a_core(agent) else 0
        self._mesh = Mesh(spec.devices, ("lanes",))

        numbers, self._carry = self._input_shapes()
        self._functions = [self._jitted(self._start, len(numbers)), self._jitted(self._play, len(numbers) + 1)]
        with jax.disable_jit(False), self._traced_anew():
            pairs = zip(self._functions, [numbers, (*numbers, self._carry)], strict=True)
            self._lowered = [] if compat.is_debugging() else [function.lower(*given) for function, given in pairs]
        self._compiled: list[Compiled] = []
        self._bytes = 0

    def _input_shapes(self) -> tuple[tuple[object, ...], Shapes]:
        """Those of a call's `CallInputs`, and of its carry."""
        spec = self.spec
        devices = len(self.spec.devices)
        width = spec.width * devices
        leaves = list(zip(spec.trace.shapes.leaves, spec.varying, strict=True))
        shared = [*raw_shapes([leaf for leaf, varies in leaves if not varies]), np.uint32(0)]
        own = raw_shapes([leaf for leaf, varies in leaves if varies], width)

        carry = raw_shapes(jax.tree.leaves(spec.trace.carry), width)
        carry = self._with_common(lambda leaf: jax.ShapeDtypeStruct((devices, *leaf.shape[1:]), leaf.dtype), carry)
        return (shared, own, np.zeros(width, np.uint32)), jax.eval_shape(self._as_held, carry)

    def _configuration(self, shared: Sequence[Array], own: Sequence[Array]) -> tuple[Environment, Agent]:
        shapes = self.spec.trace.shapes
        sources = (iter(shared), iter(own))
        leaves = [next(sources[varies]) for varies in self.spec.varying]
        return jax.tree.unflatten(shapes.structure, _typed(leaves, shapes.leaves))

    def _start(self, shared: list[Array], own: list[Array], seeds: Array) -> list[Array]:
        def of_one_lane(own: list[Array], words: Array) -> list[Array]:
            key = jax.random.wrap_key_data(words, impl="threefry2x32")
            return list(map(raw, jax.tree.leaves(first_carry(*self._configuration(shared, own), key))))

        carry = jax.vmap(of_one_lane)(own, _keys(shared, seeds))
        return self._as_held(self._with_common(lambda leaf: leaf[:1], carry))

    def _play(
        self, shared: list[Array], own: list[Array], seeds: Array, carry: list[Array]
    ) -> tuple[list[Array], History]:
        spec = self.spec
        env, agent = self._configuration(shared, own)
        shapes, structure = jax.tree.flatten(spec.trace.carry)
        carry = self._with_common(lambda leaf: leaf[0], [jnp.moveaxis(leaf, self._lane_axis, 0) for leaf in carry])
        before = jax.tree.unflatten(structure, _typed(carry, shapes))

        after, history = simulate_batch(
            _keys(shared, seeds), env, agent, spec.chunk, before, spec.total, spec.probes, spec.varying, self._common
        )
        carry = self._with_common(lambda leaf: leaf[None], map(raw, jax.tree.leaves(after)))
        return self._as_held((carry, history))

    def _with_common(self, change: Callable[[Leaf], Leaf], carry: Iterable[Leaf]) -> list[Leaf]:
        """A carry's leaves, with a change to those that the lanes share."""
        return [change(leaf) if place in self._common else leaf for place, leaf in enumerate(carry)]

    def _as_held(self, tree: Tree) -> Tree:
        """Arrays with a row for each lane, as the devices hold them."""
        return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, self._lane_axis), tree)

    def _by_lane(self, held: np.ndarray) -> np.ndarray:
        """Contiguous, since NumPy's sums round by the order in memory."""
        return np.ascontiguousarray(np.moveaxis(held, self._lane_axis, 0))

    def _traced_anew(self) -> contextlib.AbstractContextManager[None]:
        return traced_anew(jax.tree.unflatten(*self.spec.trace.shapes), self.spec.probes, edition=self)

    def _shardings(self, inputs: int) -> list[NamedSharding]:
        """The first input goes to every device whole. The others, and the outputs, are split by lane."""
        whole = PartitionSpec()
        split = PartitionSpec("lanes")
        return [NamedSharding(self._mesh, spec) for spec in (whole, *(split,) * (inputs - 1))]

    def _is_on_default_device(self) -> bool:
        return list(self.spec.devices) == jax.local_devices()[:1]

    def _jitted(self, function: Callable[..., object], inputs: int) -> Wrapped:
        options = compat.compiler_options(self.spec.devices[0].platform)
        # The next carry takes the last one's memory. To find a NaN, JAX needs the inputs for a second call.
        donated = () if compat.is_debugging() else tuple(range(len(CallInputs._fields), inputs))
        jit = functools.partial(jax.jit, donate_argnums=donated, compiler_options=options)
        if self._is_on_default_device():
            return jit(function)
        shardings = self._shardings(inputs)
        if len(self.spec.devices) > 1:
            specs = tuple(sharding.spec for sharding in shardings)
            # The check would refuse a user's own `lax.scan` whose carry starts as zeros.
            function = jax.shard_map(function, mesh=self._mesh, in_specs=specs, out_specs=specs[-1], check_vma=False)
        return jit(function, in_shardings=tuple(shardings), out_shardings=shardings[-1])

    def compile(self) -> None:
        """Builds the executables, once."""
        if self._compiled or compat.is_debugging():
            return
        self._compiled = [lowered.compile() for lowered in self._lowered]
        self._lowered = []
        if usage := self._compiled[1].memory_analysis():  # which takes milliseconds, so not once a task
            self._bytes = usage.temp_size_in_bytes + usage.output_size_in_bytes

    def bytes_per_lane(self) -> int:
        """The memory that the compiled program takes for each lane, or 0 if the backend does not say."""
        return self._bytes // self.spec.width

    def _call(self, which: int, *inputs: object) -> Any:
        if compat.is_debugging():
            with self._traced_anew():
                return self._functions[which](*jax.tree.map(jnp.asarray, inputs))
        return self._compiled[which](*inputs)

    def placed(self, numbers: CallInputs) -> CallInputs:
        """The numbers on the devices, so that they are not sent again with each call."""
        if self._is_on_default_device():
            return jax.device_put(numbers)
        return CallInputs(*map(jax.device_put, numbers, self._shardings(len(numbers))))

    def start(self, numbers: CallInputs) -> Arrays:
        """The carry before any episode."""
        return self._call(0, *numbers)

    def restored(self, leaves: Leaves) -> Arrays:
        """A stored carry. NumPy's files forget types that it does not know, such as bfloat16."""
        leaves = self._with_common(lambda leaf: leaf[:: self.spec.width], leaves)
        pairs = zip(leaves, self._carry, strict=True)
        return [np.moveaxis(leaf.view(like.dtype), 0, self._lane_axis) for leaf, like in pairs]

    def fetched(self, carry: Arrays) -> Leaves:
        """A carry as it is stored, with a row of every leaf for each lane."""
        leaves = map(self._by_lane, jax.device_get(carry))
        return self._with_common(lambda leaf: leaf.repeat(self.spec.width, 0), leaves)

    def records(self, history: History) -> Records:
        """A chunk's records on the host, with a row for each lane."""
        return jax.tree.map(self._by_lane, jax.device_get(history))

    def advance(self, numbers: CallInputs, carry: Arrays) -> tuple[Arrays, History]:
        """The carry after one more chunk, and the chunk's records. The carry that is given is used up."""
        return self._call(1, *numbers, carry)


_recent = functools.lru_cache(maxsize=32)(Program)


def program_for(spec: ProgramSpec) -> Program:
    """A traced program. Recent ones are kept, so that a second `run` in a notebook starts at once."""
    # A program holds on to the very functions that it calls on the host, and these may since have been replaced.
    return Program(spec) if spec.trace.fingerprint.calls_host else _recent(spec)
