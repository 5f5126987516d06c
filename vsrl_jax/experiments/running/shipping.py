"""Carries a launch to another process, with the classes that only a script or a notebook defines.

cloudpickle copies such a class, but JAX has never heard of the copy, so it is registered as a pytree again.
"""

import dataclasses
import io
import pickle
import typing

import cloudpickle
import jax

from vsrl_jax.core.components import assign, register
from vsrl_jax.experiments.running.launch import Launch


class _Collector(cloudpickle.Pickler):
    """Notes the classes that cannot be imported, which are copied."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.copied: list[type] = []

    def reducer_override(self, value: object) -> object:
        if isinstance(value, type) and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
            self.copied.append(value)
        return super().reducer_override(value)


def _static_fields(cls: type) -> list[str]:
    """Those that are not among the leaves, when each field holds its own number."""
    numbers = {field.name: number for number, field in enumerate(dataclasses.fields(cls))}
    instance: object = object.__new__(cls)
    assign(instance, **numbers)
    leaves = jax.tree.leaves(instance)
    return [name for name, number in numbers.items() if number not in leaves]


def to_bytes(launch: Launch) -> bytes:
    """A launch as bytes, for `from_bytes` in a process of the same user."""
    recipe = launch.recipe()
    collector = _Collector()
    collector.dump(recipe)
    static: dict[type, list[str] | None] = {}  # each pytree's static fields, unless it flattens itself
    for cls in filter(jax.tree_util.is_tree_node, collector.copied):
        if "tree_unflatten" in dir(cls):
            static[cls] = None
        elif dataclasses.is_dataclass(cls):
            static[cls] = _static_fields(cls)
    # An annotation written as text names things in the script, which the other process does not have.
    hints = {
        cls: typing.get_type_hints(cls, localns={cls.__name__: cls})
        for cls in collector.copied
        if cls in static and dataclasses.is_dataclass(cls)
    }
    return cloudpickle.dumps((recipe, static, hints))


def from_bytes(data: bytes) -> Launch:
    """The launch that `to_bytes` was given, traced again here."""
    recipe, static, hints = pickle.loads(data)
    for cls, annotations in hints.items():
        cls.__annotations__ = annotations
    for cls, names in static.items():
        if jax.tree_util.is_tree_node(cls):
            continue
        if names is None:
            jax.tree_util.register_pytree_node_class(cls)
        else:
            register(cls, names)
    return recipe()
