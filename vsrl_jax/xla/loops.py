"""`lax`'s loops and its condition, in forms that also work inside `jax.shard_map`.

There a value's type says whether it differs between devices, and a loop may not change a type. So a carry that starts
as zeros must be marked as differing beforehand. Anywhere else these are `lax`'s own.
"""

from collections.abc import Callable, Hashable
from typing import TypeVar, TypeVarTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

Carry = TypeVar("Carry")
Inputs = TypeVar("Inputs")
Result = TypeVar("Result")
Operands = TypeVarTuple("Operands")


def _axes_in(tree: object) -> set[Hashable]:
    return {axis for leaf in jax.tree.leaves(tree) for axis in jax.typeof(leaf).manual_axis_type.varying}


def varying_like(make: Callable[[], object]) -> Callable[[Result], Result]:
    """What marks a pytree as differing between devices wherever any part of `make()` does. That is only traced."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return lambda tree: tree
    axes = set[Hashable]()
    jax.eval_shape(lambda: axes.update(_axes_in(make())))

    def marked(leaf: Array) -> Array:
        missing = tuple(sorted(axes - _axes_in(leaf), key=str))
        return lax.pcast(jnp.asarray(leaf), missing, to="varying") if missing else leaf

    return lambda tree: jax.tree.map(marked, tree)


def scan(
    step: Callable[[Carry, Inputs], tuple[Carry, Result]],
    start: Carry,
    inputs: Inputs | None = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int = 1,
) -> tuple[Carry, Result]:
    """`lax.scan`."""

    def once() -> object:
        is_empty = any(not len(leaf) for leaf in jax.tree.leaves(inputs))
        return start, inputs, None if is_empty else step(start, jax.tree.map(lambda leaf: leaf[0], inputs))

    mark = varying_like(once)

    def marked_step(carry: Carry, one: Inputs) -> tuple[Carry, Result]:
        carry, result = step(carry, one)
        return mark(carry), result

    return lax.scan(marked_step, mark(start), inputs, length, reverse, unroll)


def fori_loop(lower: int | Array, upper: int | Array, step: Callable[[Array, Carry], Carry], start: Carry) -> Carry:
    """`lax.fori_loop`."""
    mark = varying_like(lambda: (upper, start, step(jnp.asarray(lower), start)))
    return lax.fori_loop(lower, upper, lambda index, carry: mark(step(index, carry)), mark(start))


def while_loop(goes_on: Callable[[Carry], Array], step: Callable[[Carry], Carry], start: Carry) -> Carry:
    """`lax.while_loop`."""
    mark = varying_like(lambda: (start, goes_on(start), step(start)))
    return lax.while_loop(goes_on, lambda carry: mark(step(carry)), mark(start))


def batch_wide_cond(
    flag: Array, if_so: Callable[[*Operands], Result], if_not: Callable[[*Operands], Result], *operands: *Operands
) -> Result:
    """`lax.cond`, for a flag that no `vmap` maps over."""
    mark = varying_like(lambda: (flag, if_so(*operands), if_not(*operands)))
    return lax.cond(flag, lambda *given: mark(if_so(*given)), lambda *given: mark(if_not(*given)), *operands)


def cond(
    flag: Array, if_so: Callable[[*Operands], Result], if_not: Callable[[*Operands], Result], *operands: *Operands
) -> Result:
    """`lax.cond`. JAX cannot `vmap` one whose flag differs between devices, so there both branches are computed."""
    if not _axes_in(flag):
        return batch_wide_cond(flag, if_so, if_not, *operands)
    return jax.tree.map(lambda x, y: jnp.where(flag, x, y), if_so(*operands), if_not(*operands))
