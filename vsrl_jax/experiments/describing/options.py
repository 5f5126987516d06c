"""Turns components into flat options that JSON can hold, and hashes their numbers."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Mapping

import jax
import numpy as np

from vsrl_jax.agents.traits import traits_of
from vsrl_jax.beliefs.catalog import PRIORS, DefaultPrior
from vsrl_jax.beliefs.logs.reading import Log
from vsrl_jax.beliefs.options import is_array
from vsrl_jax.beliefs.priors import ConjugatePrior
from vsrl_jax.channels.models.catalog import CODEBOOKS, DISTORTIONS
from vsrl_jax.core.components import FIXED, STORAGE_ONLY
from vsrl_jax.core.specs import Catalog
from vsrl_jax.experiments.storage.manifest import Option, Options, digest
from vsrl_jax.mdp.names import unnamed

NESTED: dict[str, Catalog] = {"prior": PRIORS, "distortion": DISTORTIONS, "codebook": CODEBOOKS}


def stable_repr(value: object) -> str:
    """`repr` without memory addresses, which differ between processes."""
    return re.sub(r" at 0x\w+", "", repr(value))


def is_key(leaf: object) -> bool:
    """Whether a leaf is a typed random key, or stands for one. NumPy cannot hold these."""
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


_type_name = functools.cache(str)  # NumPy takes longer to name a type than to hash a small array


def data_digest(tree: object) -> str:
    """A hash of the numbers in a pytree."""
    parts = []
    for leaf in jax.tree.leaves(tree):
        x = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
        data = stable_repr(leaf).encode() if x.dtype.hasobject else x.tobytes()
        parts.append(f"{x.shape}{_type_name(x.dtype)}{hashlib.sha256(data).hexdigest()}")
    return digest(*parts)


def fields_of(instance: object) -> dict[str, object]:
    """The fields of a dataclass or a named tuple, or the attributes of another object."""
    if dataclasses.is_dataclass(instance):
        return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}
    if isinstance(instance, tuple):
        return dict(zip(getattr(instance, "_fields", ()), instance, strict=False))
    return dict(getattr(instance, "__dict__", {}))


def options_of(component: object) -> Mapping[str, object]:
    """A component's fields, unless its traits state its options."""
    stated = traits_of(component).options
    return fields_of(component) if stated is None else stated


def _ordered(leaf: object) -> object:
    return sorted(leaf, key=repr) if isinstance(leaf, set | frozenset) else leaf


def _is_unsaid(field: dataclasses.Field, instance: object) -> bool:
    return field.metadata == STORAGE_ONLY or (field.metadata == FIXED and vars(instance)[field.name] == field.default)


def _flatten_component(name: str, instance: object, catalog: Catalog) -> Options:
    options: Options = {name: catalog.name_of(instance)}
    unsaid = {field.name for field in dataclasses.fields(instance) if _is_unsaid(field, instance)}  # type: ignore[arg-type]
    for key, item in options_of(instance).items():
        if key in unsaid:
            continue
        if isinstance(instance, ConjugatePrior) and is_array(item):
            shape = "x".join(map(str, item.shape))
            options[f"{name}.{key}"] = f"array {shape} {data_digest(item)[:8]}"
        else:
            options |= flatten(f"{name}.{key}", item)
    return options


def flatten(name: str, value: object) -> Options:
    """A value as options. A component's own options are dotted under its name, and a list becomes text."""
    if isinstance(value, Option):
        return {name: value}
    if isinstance(value, Log):
        return {name: value.name, f"{name}.digest": value.digest}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _flatten_component(name, unnamed(value), NESTED.get(name.rpartition(".")[2], Catalog("", {}, ())))
    if callable(value):
        return {name: f"{value.__module__}:{getattr(value, '__qualname__', type(value).__name__)}"}
    if any(isinstance(leaf, set | frozenset) for leaf in jax.tree.leaves(value)):
        value = jax.tree.map(_ordered, value)  # a set's order changes from one process to the next
    if all(isinstance(leaf, bool | int | float | str) for leaf in jax.tree.leaves(value)):
        return {name: text if len(text := stable_repr(value)) <= 60 else f"data {digest(text)}"}
    return {name: f"data {data_digest(value)}"}


def describe(catalog: Catalog, instance: object) -> Options:
    """A component's `name` and all its options."""
    instance = unnamed(instance)
    flat = _flatten_component("", instance, catalog) if dataclasses.is_dataclass(instance) else flatten("", instance)
    return {"name": catalog.name_of(instance), **{key.removeprefix("."): value for key, value in flat.items() if key}}


def is_unset(prior: object) -> bool:
    """Whether a prior leaves the choice to the run."""
    if isinstance(prior, DefaultPrior):
        return describe(PRIORS, prior) == describe(PRIORS, DefaultPrior())
    return prior is None
