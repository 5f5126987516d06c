"""Gives the options of another library's environment the types that it declares."""

import inspect
from collections.abc import Mapping

from vsrl_jax.core.errors import InputError
from vsrl_jax.core.specs import convert


def as_declared(options: Mapping[str, object], cls: type) -> dict[str, object]:
    """Options for a class's constructor. Left as text, even "no" would count as true."""
    declared: dict[str, inspect.Parameter] = {}
    for base in reversed(cls.__mro__):
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            declared |= inspect.signature(constructor).parameters
    typed = dict(options)
    for key in options.keys() & declared.keys():
        value = options[key]
        default = declared[key].default
        is_flag = isinstance(default, bool) or declared[key].annotation in (bool, "bool", bool | None)
        if is_flag and isinstance(value, str | list | tuple):
            typed[key] = convert(key, value, bool)
        elif type(default) in (int, float) and isinstance(value, str):
            typed[key] = convert(key, value, type(default))
        elif isinstance(default, list | tuple) and isinstance(value, str):
            raise InputError(f"{key}={value} must be a list in square brackets, such as {key}={list(default)}")
    return typed
