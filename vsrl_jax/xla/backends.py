"""Ways to run one computation differently on a CPU and on a GPU, with the same result.

A CPU pays for arithmetic. A GPU pays for each kernel that it launches, and for each condition that the host must
read back from it. The choice is made when a program is lowered, so one trace serves either.
"""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from vsrl_jax.xla import loops
from vsrl_jax.xla.fusion import contract
from vsrl_jax.xla.meshes import on_each_device, split_of

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
Carry = TypeVar("Carry")
Inputs = TypeVar("Inputs")

# Compile time grows with the stages written out, so a longer scan stays a loop over a few of them at a time.
_WHOLE_SCAN = 32
_STAGES_A_TRIP = 8
_ROWS_A_PASS = 4  # that a CPU adds before it stores their total
# A check costs a wait for the host, and passes after the last one needed are wasted: 1.5 of them on average.
PASSES_A_CHECK = 4
Step = Callable[[Carry, Inputs], tuple[Carry, Result]]

STEPS_A_CHECK = 32  # a check makes a GPU wait for the host, which costs about as much as one step


def by_backend(
    *arguments: *Arguments, cpu: Callable[[*Arguments], Result], gpu: Callable[[*Arguments], Result]
) -> Result:
    """`cpu(*arguments)` on a CPU, and `gpu(*arguments)` on any accelerator."""
    mark = loops.varying_like(lambda: (cpu(*arguments), gpu(*arguments)))
    return lax.platform_dependent(*arguments, cpu=lambda *x: mark(cpu(*x)), default=lambda *x: mark(gpu(*x)))


def scan_stages(
    step: Callable[[Carry, Inputs], tuple[Carry, Result]],
    start: Carry,
    inputs: Inputs,
    length: int,
    *,
    reverse: bool = False,
) -> tuple[Carry, Result]:
    """`lax.scan` for a cheap step. A GPU gets it written out, as each trip of a loop launches kernels of its own.

    Args:
        step: From the carry and one stage's inputs to the next carry and that stage's outputs.
        start: The first carry.
        inputs: Arrays with a leading axis of stages, or `None`.
        length: The number of stages.
        reverse: Whether to begin at the last stage.
    """
    unroll = max(length, 1) if length <= _WHOLE_SCAN else _STAGES_A_TRIP
    return by_backend(
        cpu=lambda: loops.scan(step, start, inputs, length, reverse),
        gpu=lambda: loops.scan(step, start, inputs, length, reverse, unroll),
    )


def repeat_until(done: Callable[[Carry], Array], step: Callable[[Carry], Carry], start: Carry) -> Carry:
    """Applies `step` to `start` until `done` says so. A GPU makes several passes between the host's checks."""
    jitted = jax.jit(step)  # so that the two versions share one trace

    def unless_done(_: Array, state: Carry) -> Carry:
        finished = done(state)
        return jax.tree.map(lambda old, new: jnp.where(finished, old, new), state, jitted(state))

    def several(state: Carry) -> Carry:
        return loops.fori_loop(0, PASSES_A_CHECK, unless_done, state)

    return loops.while_loop(lambda state: ~done(state), lambda state: by_backend(state, cpu=jitted, gpu=several), start)


def skipped_on_cpu(work: Callable[[Array], Array], x: Array, unless: Callable[[Array], Array]) -> Array:
    """`work(x)`, for costly work that seldom changes `x`. A CPU asks first; a GPU would have to wait for the answer.

    Args:
        work: The function to apply.
        x: Its argument.
        unless: Gives one Boolean from `x`. Where that is false, `work(x)` must equal `x`.
    """
    return by_backend(x, cpu=lambda x: loops.batch_wide_cond(unless(x), work, lambda x: x, x), gpu=work)


def map_rows(work: Callable[[Array, Array], Array], table: Array) -> Array:
    """`work(number, row)` for each row of a `table` `[K, ...]`. A CPU skips a row of zeros, which must give zeros."""
    numbers = jnp.arange(len(table))
    like = jax.eval_shape(work, jax.ShapeDtypeStruct((), numbers.dtype), table.sum(0))
    if not len(table):
        return jnp.zeros((0, *like.shape), like.dtype)

    def unless_empty(_: None, given: tuple[Array, Array]) -> tuple[None, Array]:
        is_used = (given[1] != 0).any()
        return None, loops.batch_wide_cond(is_used, work, lambda *_: jnp.zeros(like.shape, like.dtype), *given)

    return by_backend(
        cpu=lambda: loops.scan(unless_empty, None, (numbers, table))[1], gpu=lambda: jax.vmap(work)(numbers, table)
    )


def in_turn_on_cpu(kernel: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
    """Makes `vmap` run `kernel` one element at a time on a CPU, and all at once elsewhere.

    For kernels with data-dependent loops: a vectorised loop waits for its slowest element, which
    only a GPU has the width to make up for.
    """
    jitted = jax.jit(kernel)  # so that the two versions share one trace
    function = custom_vmap(lambda *arguments: jitted(*arguments))

    @function.def_vmap
    def loop(size: int, batched: list[object], *arguments: object) -> tuple[Result, object]:
        def in_turn(size: int, arguments: tuple[object, ...]) -> Result:
            arguments = jax.tree.map(
                lambda x, mapped: x if mapped else jnp.broadcast_to(x, (size, *jnp.shape(x))), arguments, tuple(batched)
            )
            return by_backend(
                arguments,
                cpu=lambda xs: lax.map(lambda x: function(*x), xs),
                gpu=lambda xs: jax.vmap(jitted)(*xs),
            )

        results = on_each_device(in_turn, arguments, batched)
        return results, jax.tree.map(lambda _: True, results)

    return lambda *arguments: function(*arguments)


@custom_vmap
def _in_any_lane(flag: Array) -> Array:
    return flag


@_in_any_lane.def_vmap
def _over_lanes(size: int, batched: list[object], flags: Array) -> tuple[Array, bool]:
    if split_of((flags,), batched):  # the devices would have to ask each other, so no stretch is skipped
        return flags, True
    return _in_any_lane(flags.any()), False


def scan_while(
    goes_on: Callable[[Carry], Array],
    step: Step[Carry, Inputs, Result],
    idle: Step[Carry, Inputs, Result],
    start: Carry,
    inputs: Inputs,
) -> tuple[Carry, Result]:
    """`lax.scan` of `step` for as long as the carry `goes_on`, and of `idle` after that.

    It stops early also under `vmap`, where a plain `lax.cond` would run both branches to the end.

    Args:
        goes_on: Once false, it must stay so.
        step: A costly step.
        idle: A cheap one, which reads no inputs and changes nothing if it is repeated.
        start: The first carry.
        inputs: Arrays with a leading axis of steps.
    """
    step = jax.jit(step)  # so that all uses share one trace
    length = len(jax.tree.leaves(inputs)[0])
    size = STEPS_A_CHECK

    def either(carry: Carry, one: Inputs) -> tuple[Carry, Result]:
        def selected() -> tuple[Carry, Result]:
            return jax.tree.map(lambda x, y: lax.select(goes_on(carry), x, y), step(carry, one), idle(carry, one))

        return by_backend(cpu=lambda: loops.cond(goes_on(carry), step, idle, carry, one), gpu=selected)

    def idle_throughout(carry: Carry, some: Inputs) -> tuple[Carry, Result]:
        carry, result = idle(carry, jax.tree.map(lambda x: x[0], some))
        return carry, jax.tree.map(lambda x: jnp.broadcast_to(x, (size, *x.shape)), result)

    def stretch(carry: Carry, some: Inputs) -> tuple[Carry, Result]:
        return loops.batch_wide_cond(
            _in_any_lane(goes_on(carry)), lambda *given: loops.scan(either, *given), idle_throughout, carry, some
        )

    if length <= 2 * STEPS_A_CHECK:
        return loops.scan(either, start, inputs)
    odd = length % size  # these come first, where they are least likely to be wasted
    carry, first = loops.scan(either, start, jax.tree.map(lambda x: x[:odd], inputs))
    carry, rest = loops.scan(stretch, carry, jax.tree.map(lambda x: x[odd:].reshape(-1, size, *x.shape[1:]), inputs))
    return carry, jax.tree.map(lambda x, y: jnp.concatenate([x, y.reshape(-1, *y.shape[2:])]), first, rest)


def _looked_up(values: Array, places: Array) -> Array:
    return values.at[places].get(mode="promise_in_bounds")


def _at_once(weights: Array, places: Array, values: Array) -> Array:
    return contract(weights, _looked_up(values, places), 0)


def _row_by_row(weights: Array, places: Array, values: Array, is_used: Array) -> Array:
    """A CPU then reads its memory in order, which is up to 1.7 times as fast, and passes over the empty rows."""
    rows = jnp.argsort(~is_used, stable=True)

    def add(turn: Array, total: Array) -> Array:
        return total + weights[rows[turn]] * _looked_up(values, places[rows[turn]])

    def add_several(group: Array, total: Array) -> Array:
        for turn in range(_ROWS_A_PASS):
            total = add(_ROWS_A_PASS * group + turn, total)
        return total

    groups = is_used.sum() // _ROWS_A_PASS
    total = loops.fori_loop(0, groups, add_several, jnp.zeros(weights.shape[1], jnp.result_type(weights, values)))
    return loops.fori_loop(_ROWS_A_PASS * groups, is_used.sum(), add, total)


@jax.custom_jvp
def weighted_lookup(weights: Array, places: Array, values: Array, is_used: Array) -> Array:
    """sum_k weights[k] x values[places[k]], for rows `[K, n]`. A row that is not `is_used` has weights of 0.

    This is nearly all of the time in a large table.
    """
    return by_backend(
        cpu=lambda: _row_by_row(weights, places, values, is_used), gpu=lambda: _at_once(weights, places, values)
    )


@weighted_lookup.defjvp
def _derivative(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    weights, places, values, _ = primals
    by_weights, _, by_values, _ = tangents
    return weighted_lookup(*primals), _at_once(by_weights, places, values) + _at_once(weights, places, by_values)
