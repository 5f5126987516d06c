"""Keeps batch axes last inside hot kernels, where they fill the vector lanes.

`jax.vmap` puts its axis first, so a 6-state model would be vectorised over 6 states rather than over
hundreds of seeds. A kernel wrapped in `batch_last` still takes one model, and each `vmap` around it adds
a trailing axis instead. XLA cancels the transposes between consecutive kernels.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

from vsrl_jax.xla.fusion import unfused
from vsrl_jax.xla.meshes import on_each_device, with_derivative

Result = TypeVar("Result")
_VECTOR = 16  # numbers in the widest


def batch_last(kernel: Callable[..., Result]) -> Callable[..., Result]:
    """Wraps `kernel`, which treats any trailing axes of its array arguments as broadcast batch axes.

    The result composes with `jit`, `vmap` and `grad`. The kernel must not close over traced values.
    """
    return with_derivative(_with_lanes(kernel, 0), kernel)


def _with_lanes(kernel: Callable[..., Result], lanes: int) -> Callable[..., Result]:
    function = custom_vmap(lambda *arguments: kernel(*arguments))

    @function.def_vmap
    def add_lane(size: int, batched: list[object], *arguments: object) -> tuple[Result, object]:
        axis = -1 - lanes

        def moved_last(size: int, arguments: tuple[object, ...]) -> Result:
            arguments = jax.tree.map(
                lambda x, mapped: jnp.moveaxis(x, 0, axis) if mapped else jnp.expand_dims(x, axis),
                arguments,
                tuple(batched),
            )
            results = jax.tree.map(lambda x: jnp.moveaxis(x, axis, 0), _with_lanes(kernel, lanes + 1)(*arguments))
            return jax.tree.map(lambda x: jnp.broadcast_to(x, (size, *x.shape[1:])), results)

        results = on_each_device(moved_last, arguments, batched)
        return results, jax.tree.map(lambda _: True, results)

    return function


def in_one_lane(kernel: Callable[..., Array], lanes: int, *arguments: Array) -> Array:
    """Calls an elementwise `kernel` with its arguments' `lanes` trailing axes merged, if the last is short.

    A CPU vectorises only the last axis. Four posterior samples do not fill it, where seeds times samples do.
    """
    shape = jnp.broadcast_shapes(*(x.shape[x.ndim - lanes :] for x in arguments))
    if lanes < 2 or shape[-1] >= _VECTOR:
        return kernel(*arguments)

    def merged(x: Array) -> Array:
        own = x.shape[:-lanes]
        return unfused(jnp.broadcast_to(x, (*own, *shape)).reshape(*own, -1))

    result = kernel(*map(merged, arguments))
    return result.reshape(*result.shape[:-1], *shape)


def elementwise(kernel: Callable[..., Result], *leading: int) -> Callable[..., Result]:
    """`batch_last` for a kernel that solves many small problems alike. It sees them along one last axis.

    A CPU vectorises only an array's last axis. A few seeds do not fill it, where seeds times states do.

    Args:
        kernel: Its results end in that axis too.
        leading: For each argument, the number of axes that belong to one problem. The others broadcast.
    """

    def flattened(*arguments: Array) -> Result:
        pairs = [(x, x.shape[:axes]) for x, axes in zip(arguments, leading, strict=True)]
        problems = jnp.broadcast_shapes(*(x.shape[len(own) :] for x, own in pairs))
        results = kernel(*(unfused(jnp.broadcast_to(x, (*own, *problems)).reshape(*own, -1)) for x, own in pairs))
        return jax.tree.map(lambda x: unfused(x).reshape(*x.shape[:-1], *problems), results)

    return batch_last(flattened)


def with_trailing_axes(x: ArrayLike, lanes: int) -> Array:
    """`x` with `lanes` more axes of length 1 at its end."""
    return jnp.reshape(x, (*jnp.shape(x), *(1,) * lanes))


def pick(table: Array, index: Array, lanes: int) -> Array:
    """`table[index]` lane by lane, `[*where, *row, *lanes]`.

    Args:
        table: `[n, *row, *lanes]`.
        index: `[*where, *lanes]`, each from 0 to n - 1.
        lanes: The number of trailing batch axes.
    """
    where = index.shape[: index.ndim - lanes]
    row = table.shape[1 : table.ndim - lanes]
    flat = index.reshape(-1, *(1,) * len(row), *index.shape[len(where) :])
    picked = jnp.take_along_axis(table, flat.astype(jnp.uint32), 0, mode="promise_in_bounds")
    return picked.reshape(*where, *picked.shape[1:])
