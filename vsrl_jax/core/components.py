"""Frozen dataclasses that are pytrees, and whose `help` lists the options that they inherit too."""

import copy
import dataclasses
import inspect
import re
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any, Literal, Protocol, TypeVar, dataclass_transform

import jax
import numpy as np
from jax.typing import ArrayLike

from vsrl_jax.core.errors import InputError, check_number, is_concrete
from vsrl_jax.core.static import COMPONENTS, unwrap_static, wrap_static

T = TypeVar("T")
STORAGE_ONLY = {"storage_only": True}  # marks a field that only says how numbers are stored, and so is no option
FIXED = {"fixed": True}  # marks a float that is part of the program. At its default it is no option either
_STATIC = (int, str, bool, tuple, Literal, Callable)
_SECTION = re.compile(r"\n*^Attributes:\n((?: {4}.*(?:\n|$))+)", re.MULTILINE)
_ENTRY = re.compile(r"^ {4}(\w+):.*(?:\n {8}.*)*", re.MULTILINE)


def alternatives(hint: object) -> tuple[object, ...]:
    """The members of a union other than `None`, or the annotation itself."""
    members = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    return tuple(member for member in members if member is not type(None))


def _holds_arrays(hint: object) -> bool:
    """Whether an annotation inside a tuple's is of arrays, or of pytrees that hold them."""
    kind = typing.get_origin(hint) or hint
    if kind in (tuple, list, dict, typing.Union, types.UnionType):
        return any(map(_holds_arrays, typing.get_args(hint)))
    if not isinstance(kind, type):
        return False
    named_tuple = issubclass(kind, tuple) and any(map(_holds_arrays, typing.get_type_hints(kind).values()))
    return named_tuple or kind in (jax.Array, np.ndarray, *COMPONENTS) or Protocol in kind.__bases__


def _is_static(hint: object) -> bool:
    members = alternatives(hint)
    return all((typing.get_origin(member) or member) in _STATIC and not _holds_arrays(member) for member in members)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def component(cls: type[T]) -> type[T]:
    """Makes a class a frozen dataclass and a pytree.

    Fields annotated `int`, `str`, `bool`, `Literal`, `Callable` or a `tuple` of such things or of floats are
    static: a new value compiles anew. All others are traced, a `tuple[Array, ...]` too, so a sweep over a
    `float` field compiles once. A function, or any other object that holds no array for JAX, is static under any
    annotation, also inside a pytree such as an equinox network.

    Args:
        cls: The class, with its fields annotated as for a dataclass.
    """
    validate = getattr(cls, "__post_init__", None)

    def post_init(self: T) -> None:
        for name in numbers:
            value = vars(self)[name]
            if value is not None and is_concrete(value):
                check_number(name, value)
                # 0.1, 1 and float32(0.1) would each be traced separately.
                object.__setattr__(self, name, float(value))
        if validate:
            validate(self)
        for name in tuples:
            if any(isinstance(item, jax.Array | np.ndarray) for item in jax.tree.leaves(vars(self).get(name))):
                raise InputError(f"{cls.__name__}.{name} holds arrays, so annotate it tuple[jax.Array, ...]")

    cls.__post_init__ = post_init  # type: ignore[attr-defined]
    cls = dataclasses.dataclass(frozen=True, eq=False, kw_only=False)(cls)
    cls.__doc__ = with_inherited_attributes(cls)
    hints = typing.get_type_hints(cls, localns={cls.__name__: cls})
    names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    numbers = [name for name in names if alternatives(hints[name]) == (float,)]
    fixed = [field.name for field in dataclasses.fields(cls) if field.metadata == FIXED]  # type: ignore[arg-type]
    static = [name for name in names if _is_static(hints[name]) or name in fixed]
    tuples = [name for name in static if {tuple, tuple[Any, ...]} & set(alternatives(hints[name]))]
    register(cls, static)
    return cls


def register(cls: type[T], static: list[str]) -> None:
    """Makes a dataclass a pytree, whose other fields are traced."""
    traced = [field.name for field in dataclasses.fields(cls) if field.name not in static]  # type: ignore[arg-type]
    keys = [jax.tree_util.GetAttrKey(name) for name in traced]

    def flatten(self: T) -> tuple[list[tuple[object, object]], tuple[object, ...]]:
        children = (wrap_static(getattr(self, name)) for name in traced)
        return list(zip(keys, children, strict=True)), tuple(getattr(self, name) for name in static)

    def unflatten(values: tuple[object, ...], children: Iterable[object]) -> T:
        self = object.__new__(cls)
        assign(self, **dict(zip(static + traced, (*values, *map(unwrap_static, children)), strict=True)))
        return self

    # Not register_dataclass: on JAX 0.10.2 it lets jit confuse classes that look alike.
    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)  # type: ignore[arg-type]
    COMPONENTS.add(cls)


def assign(instance: object, **fields: object) -> None:
    """Sets fields of a frozen component, for use while it is being built."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def replace(instance: T, **changes: object) -> T:
    """A copy of a component with some fields changed, not validated again."""
    if strangers := changes.keys() - vars(instance).keys():
        raise TypeError(f"{type(instance).__name__} has no field {strangers.pop()!r}")
    changed = copy.copy(instance)
    assign(changed, **changes)
    return changed


def select(batch: T, index: ArrayLike | slice) -> T:
    """One element of a batch of pytrees."""
    return jax.tree.map(lambda leaf: leaf[index], batch)


def fill_in(instance: object, **defaults: object) -> None:
    """In `__post_init__`, sets those of the named fields that are `None`."""
    assign(instance, **{name: value for name, value in defaults.items() if vars(instance)[name] is None})


def with_inherited_attributes(cls: type, *others: type) -> str:
    """A class's docstring, ending in one Attributes section that has the entries of its bases and of `others`."""
    own, *inherited = (inspect.cleandoc(base.__doc__ or "") for base in cls.__mro__)
    borrowed = (inspect.cleandoc(other.__doc__ or "") for other in others)
    sections = [section for text in (*reversed(inherited), *borrowed, own) for section in _SECTION.findall(text)]
    entries = {match[1]: match[0] for section in sections for match in _ENTRY.finditer(section)}
    return "\n".join([_SECTION.sub("\n", own).rstrip(), "", "Attributes:", *entries.values()]) if entries else own
