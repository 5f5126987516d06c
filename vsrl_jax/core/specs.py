"""Specs: components named in text, such as `vsrl:threshold=1,samples=32` or `my.module:Class:scale=2`."""

import ast
import dataclasses
import functools
import importlib
import inspect
import os
import re
import textwrap
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeGuard

import jax
import numpy as np
import pydantic

from vsrl_jax.core.components import alternatives
from vsrl_jax.core.discounting import refuse_discount
from vsrl_jax.core.errors import InputError, is_concrete, unknown
from vsrl_jax.core.static import COMPONENTS

_OPTION = re.compile(r"""\s*([\w.]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(.*?))\s*(?:,?\s*$|,(?=\s*[\w.]+\s*=))""", re.DOTALL)
_PLAIN = (int, float, bool, str)
_LEADING = {"gym": "id", "file": "path"}  # options whose key people leave out


def is_spec(value: object) -> TypeGuard[str | Mapping[str, object]]:
    """Whether a value names a component, and is not the component itself."""
    return isinstance(value, str | Mapping)


def parse(spec: str | Mapping[str, object]) -> dict[str, Any]:
    """A spec as a flat dictionary: `name`, and options with nested ones dotted."""
    if isinstance(spec, Mapping):
        flat: dict[str, Any] = {}
        for key, value in spec.items():
            if key == "name" and isinstance(value, str):
                flat |= parse(value)
            elif isinstance(value, Mapping):
                flat |= {key if inner == "name" else f"{key}.{inner}": item for inner, item in parse(value).items()}
            else:
                flat[key] = value
        return flat
    name, _, rest = (part.strip() for part in spec.partition(":"))
    if name in _LEADING and rest and "=" not in (first := rest.partition(",")[0]) and first != _LEADING[name]:
        raise InputError(
            f"'{first}' needs its key: write {name}:{_LEADING[name]}={rest}. `vsrl list {name}` shows its options"
        )
    attribute, _, after = rest.partition(":")
    if attribute.isidentifier():
        name = f"{name}:{attribute}"
        rest = after
    if "=" in name or "," in name:
        raise InputError(
            f"cannot read the spec '{spec}'; write one name:key=value,key=value. For several, repeat the flag or "
            "give a list"
        )
    flat = {"name": name}
    position = 0
    while position < len(rest):
        match = _OPTION.match(rest, position)
        if not match:
            raise InputError(
                f"cannot read '{rest[position:]}' in '{spec}'; options are written key=value,key=value, "
                f"and `vsrl list {name}` shows their keys"
            )
        if match[1] in flat:
            raise InputError(f"'{match[1]}' is given twice in '{spec}'")
        flat[match[1]] = next(group for group in match.groups()[1:] if group is not None)
        position = match.end()
    return flat


@functools.lru_cache(64)  # a grid asks about one class thousands of times
def parameters(factory: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    """A factory's options, with their annotations resolved."""
    hints = typing.get_type_hints(factory)
    declared = inspect.signature(factory).parameters
    for name, parameter in declared.items():  # of a class, these may be more than its fields
        is_resolved = parameter.annotation is not parameter.empty and not isinstance(parameter.annotation, str)
        hints.setdefault(name, parameter.annotation if is_resolved else object)
    return {name: parameter.replace(annotation=hints[name]) for name, parameter in declared.items()}


def _listed(text: str) -> object:
    """The list that a text in brackets spells. Words need no quotes, which a shell would remove."""
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        if re.search(r"""[][()'"]""", inside := text[1:-1]):
            raise InputError(f'cannot read the list {text}; write it as [1, 2] or ["a", "b"]') from None
        return [_guess(item.strip()) for item in inside.removesuffix(",").split(",")]


def _guess(text: str) -> object:
    """The number, truth value or list that a text spells, for options with no declared type."""
    if text[:1] + text[-1:] in ("[]", "()"):
        return _listed(text)
    try:
        return pydantic.TypeAdapter(bool | int | float).validate_json(text.lower(), strict=True)
    except pydantic.ValidationError:
        return text


def _read_array(name: str, path: str) -> np.ndarray:
    try:
        with Path(path).expanduser().open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{name} must be an array or a .npy file, and '{path}' cannot be read: {error}") from None


def _number_or_array(name: str, value: object) -> object:
    if isinstance(value, list | tuple) or (isinstance(value, str) and value.startswith(("[", "("))):
        # In a sweep, a list is an axis, so a nested one would silently become an axis of rows.
        raise InputError(f"{name} takes one number, a .npy file or a NumPy array, and not a list")
    if isinstance(value, str) and Path(value).suffix[1:].isalpha():
        return _read_array(name, value)
    return convert(name, value, float) if np.isscalar(value) else value


def _rows(text: str) -> str | tuple[str, ...]:
    """The items of a list in brackets, or the lines of an indented block. Any other text stays as it is."""
    if text.startswith("[") and text.endswith("]"):
        return tuple(item.strip().strip("'\"") for item in text[1:-1].split(","))
    lines = textwrap.dedent(text).splitlines()
    return tuple(lines) if re.search("[\r\n]", text) else text


def convert(name: str, value: object, hint: Any) -> Any:
    """An option's value as its declared type. Text for an array names a .npy file."""
    if not is_concrete(value):
        return value
    members = alternatives(hint)
    if isinstance(value, os.PathLike) and str in members:
        value = os.fspath(value)
    if members == (float, jax.Array):
        return _number_or_array(name, value)
    if all(member in _PLAIN or typing.get_origin(member) is Literal for member in members):
        if isinstance(value, bool) and bool not in members:
            raise InputError(f"{name} cannot be {str(value).lower()}")
        try:
            adapter = pydantic.TypeAdapter(hint, config=pydantic.ConfigDict(coerce_numbers_to_str=True))
            return adapter.validate_python(value.item() if isinstance(value, np.generic) else value)
        except pydantic.ValidationError as error:
            raise InputError(f"{name}={value!r}: {error.errors()[0]['msg'].lower()}") from None
    if not isinstance(value, str):
        return value
    if members == (jax.Array,):
        return _read_array(name, value)
    if members == (str, tuple[str, ...]):  # such as a map, whose rows may look like numbers
        return _rows(value)
    guess = _guess(value)
    is_tuple = all((typing.get_origin(member) or member) is tuple for member in members)
    return tuple(guess) if is_tuple and isinstance(guess, list) else guess


def class_name(cls: type) -> str:
    """A class as a spec names it: `module:Class`."""
    return f"{cls.__module__}:{cls.__name__}"


@dataclasses.dataclass(frozen=True)
class Catalog:
    """The named components of one kind, and the methods that any object of that kind has."""

    kind: str
    entries: Mapping[str, Callable[..., object]]
    methods: tuple[str, ...]
    advice: str = ""  # added to the refusal of an unknown name

    def factory(self, name: str) -> Callable[..., object]:
        """The class or function behind a name. `module:Class` is imported, and so is an object that is ready made."""
        module, _, attribute = str(name).partition(":")
        if not attribute:
            if name not in self.entries:
                raise InputError(f"{unknown(self.kind, name, self.entries)}{self.advice}")
            return self.entries[name]
        if module in self.entries:
            raise InputError(f"the option '{attribute}' of {module} needs a value: {attribute}=...")
        try:
            imported = importlib.import_module(module)
        except (ImportError, SyntaxError, TypeError, ValueError) as error:
            raise InputError(f"cannot import the {self.kind} '{name}': {error}") from None
        found = getattr(imported, attribute, None)
        if type(found) in COMPONENTS and not callable(found):
            return lambda: found
        if not callable(found):
            raise unknown(f"name in {module}", attribute, [n for n in vars(imported) if not n.startswith("_")])
        return found

    def name_of(self, instance: object) -> str:
        """The name that would build an object's class."""
        cls = type(instance)
        return next((n for n, entry in self.entries.items() if entry is cls), class_name(cls))

    def arguments(self, spec: str | Mapping[str, object], default: str | None = None) -> tuple[str, dict[str, Any]]:
        """A spec's name and its options, checked and converted to their declared types."""
        flat = parse(spec)
        name = flat.pop("name", default)
        if name is None:
            raise InputError(f"the {self.kind} needs a name, one of: {', '.join(self.entries)}")
        declared = parameters(self.factory(name))
        open_ended = any(p.kind is p.VAR_KEYWORD for p in declared.values())
        declared = {key: p for key, p in declared.items() if p.kind is not p.VAR_KEYWORD}
        options = {key: value for key, value in flat.items() if "." not in key}
        for dotted in sorted(flat.keys() - options.keys()):
            key, _, inner = dotted.partition(".")
            outer = options.get(key, {})
            options[key] = {**(outer if isinstance(outer, dict) else {"name": outer}), inner: flat[dotted]}
        if not open_ended or name in self.entries:  # a function of the user's may take any option
            refuse_discount(options.keys() - declared.keys())
        for key in options:
            if key not in declared and not open_ended:
                raise unknown(f"{name} option", key, declared)
        if missing := [key for key, p in declared.items() if p.default is p.empty and key not in options]:
            raise InputError(f"{name} needs {' and '.join(f'{key}=...' for key in missing)}")
        hints = {key: p.annotation for key, p in declared.items()}
        return name, {key: convert(key, value, hints.get(key, object)) for key, value in options.items()}

    def build(self, spec: object, default: str | None = None) -> Any:
        """The object that a spec names. An object passes through, once it is seen to fit."""
        if is_spec(spec):
            name, options = self.arguments(spec, default)
            spec = self.factory(name)(**options)
        if isinstance(spec, type):
            raise InputError(f"the {self.kind} must be an object, not a class: write {spec.__name__}()")
        if missing := [method for method in self.methods if method not in dir(spec)]:
            raise InputError(f"a {type(spec).__name__} is no {self.kind}: it lacks {' and '.join(missing)}")
        if jax.tree_util.all_leaves([spec]):
            raise InputError(f"{type(spec).__name__} is not a pytree; decorate the class with @vsrl_jax.component")
        return spec
