"""Agents' states on the disk: their arrays, and a description in JSON of how these fit together.

Rebuilding a state imports nothing and calls no constructor. It only fills in classes that are already loaded.
"""

import collections
import dataclasses
import json
import sys
import types
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from vsrl_jax.beliefs.conjugate import ConjugateBelief
from vsrl_jax.beliefs.parametric.belief import ParametricBelief
from vsrl_jax.channels.gaussian.budget import BudgetState
from vsrl_jax.channels.visits import TableVisits
from vsrl_jax.core.components import assign
from vsrl_jax.core.errors import InputError, check_count, unknown
from vsrl_jax.core.specs import class_name
from vsrl_jax.core.static import Constant, unwrap_static, wrap_static
from vsrl_jax.experiments.describing.options import fields_of, is_key, stable_repr
from vsrl_jax.experiments.storage import legacy, netcdf
from vsrl_jax.experiments.storage.blocks import State
from vsrl_jax.experiments.storage.files import PathLike
from vsrl_jax.experiments.storage.folder import Folder
from vsrl_jax.experiments.storage.manifest import Entry, Manifest, Option, episodes_of
from vsrl_jax.mdp.rows import ScatteredRows
from vsrl_jax.mdp.tabular import TabularMDP


class Node(TypedDict):
    """A part of a state: a `value`, `array`, `key`, `constant`, `tuple`, `list`, `dict`, `ordered` or `object`."""

    kind: str
    value: NotRequired[Option]
    leaf: NotRequired[int]
    numbers: NotRequired[list[object]]  # a constant's, as nested lists
    type: NotRequired[str]  # an array's dtype, a key's generator or an object's class
    names: NotRequired[list["Node"]]
    parts: NotRequired[list["Node"]]


def key_generator(dtype: np.dtype) -> str:
    """The name of the generator behind a type of random key."""
    names = []
    jax.eval_shape(lambda key: names.append(str(jax.random.key_impl(key))), jax.ShapeDtypeStruct((), dtype))
    return names[0]


def describe_state(shapes: object) -> str:
    """The structure of a state, from the shapes of its leaves, which are numbered in JAX's order."""
    leaves, structure = jax.tree.flatten(wrap_static(shapes))
    leaves = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]  # so that each is its own object
    numbers = {id(leaf): number for number, leaf in enumerate(leaves)}

    def named(parts: Mapping[str, object]) -> Node:
        return {"kind": "dict", "names": list(map(node, parts)), "parts": list(map(node, parts.values()))}

    def node(part: object) -> Node:
        is_named_tuple = isinstance(part, tuple) and "_fields" in dir(part)
        if is_named_tuple or dataclasses.is_dataclass(type(part)):
            return {**named(fields_of(part)), "kind": "object", "type": class_name(type(part))}
        match part:
            case jax.ShapeDtypeStruct() if is_key(part):
                return {"kind": "key", "leaf": numbers[id(part)], "type": key_generator(part.dtype)}
            case jax.ShapeDtypeStruct():
                return {"kind": "array", "leaf": numbers[id(part)], "type": part.dtype.name}
            case None | bool() | int() | float() | str():
                return {"kind": "value", "value": part}
            case Constant():
                return {"kind": "constant", "numbers": part.value.tolist(), "type": part.value.dtype.name}
            case np.generic():
                return node(part.item())
            case list():
                return {"kind": "list", "parts": list(map(node, part))}
            case tuple():
                return {"kind": "tuple", "parts": list(map(node, part))}
            case collections.OrderedDict():  # which JAX tells from a dict
                return {**named(part), "kind": "ordered"}
            case dict():
                return named(part)
            case jax.stages.Wrapped():  # its copy on a cluster's node has lost its name
                return node("<jitted function>")
        if jax.tree_util.all_leaves([part]):  # such as a function, which only code could rebuild
            return node(stable_repr(part))
        return named({jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(part)})

    return json.dumps(node(unwrap_static(jax.tree.unflatten(structure, leaves))))


def _with_todays_layout(cls: type, fields: dict[str, object]) -> dict[str, object]:
    """Release 0.2.0 kept the layout of a model's rows and of a belief's counts in other fields, and visits bare."""
    fields = dict(fields)
    if issubclass(cls, TabularMDP):
        listed = [fields.pop(name, None) for name in ("next_states", "shared_rows")]
        if listed[0] is not None:
            fields["row_layout"] = ScatteredRows(None, *listed)  # type: ignore[arg-type]
    if issubclass(cls, ConjugateBelief) and (sparse := fields.pop("sparse", None)) is not None:
        fields["count_layout"] = sparse
    if issubclass(cls, ParametricBelief) and "parameters" in fields:
        fields["weighted_parameters"] = fields.pop("parameters")
    if issubclass(cls, BudgetState) and isinstance(visits := fields["visits"], jax.Array | np.ndarray):
        fields["visits"] = TableVisits(jnp.asarray(visits))
    return fields


def _instance(name: str, fields: dict[str, object]) -> object:
    """An object of a loaded class with these fields, or for a class of the user's a plain namespace."""
    module, _, attribute = legacy.current_name(name).partition(":")
    found = vars(sys.modules[module]).get(attribute) if module in sys.modules else None
    cls = found if isinstance(found, type) else object
    fields = _with_todays_layout(cls, fields)
    if issubclass(cls, tuple) and getattr(cls, "_fields", None) == tuple(fields):
        return tuple.__new__(cls, fields.values())
    if dataclasses.is_dataclass(cls):  # a field that the class has gained since takes its default
        whole = {field.name: fields.get(field.name, field.default) for field in dataclasses.fields(cls)}
        if fields.keys() <= whole.keys() and all(value is not dataclasses.MISSING for value in whole.values()):
            assign(instance := object.__new__(cls), **whole)
            return instance
    if module.startswith("vsrl_jax."):
        raise InputError(f"this release cannot rebuild the stored {name}; a later one may have written it, so upgrade")
    return types.SimpleNamespace(**fields)


def _rebuild(node: Node, leaves: Sequence[np.ndarray]) -> object:
    parts = [_rebuild(part, leaves) for part in node.get("parts", [])]
    names = [_rebuild(name, leaves) for name in node.get("names", [])]
    match node["kind"]:
        case "array":
            array = leaves[node["leaf"]].view(jnp.dtype(node["type"]))
            # Without 64-bit mode, JAX would round the state of a float64 run.
            return jnp.asarray(array) if jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype else array
        case "key":
            return jax.random.wrap_key_data(jnp.asarray(leaves[node["leaf"]]), impl=node["type"])
        case "constant":
            return Constant(np.array(node["numbers"], node["type"]))
        case "tuple":
            return tuple(parts)
        case "list":
            return parts
        case "dict":
            return dict(zip(names, parts, strict=True))
        case "ordered":
            return collections.OrderedDict(zip(names, parts, strict=True))
        case "object":
            return _instance(node["type"], dict(zip(map(str, names), parts, strict=True)))
    return node["value"]


def _entry(manifest: Manifest, config: str | None) -> Entry:
    entries = manifest["configs"]
    found = [entry for entry in entries if entry["label"] == config]
    found = found or [entry for entry in entries if config in (None, entry["agent_label"])]
    found = found or [entry for entry in entries if entry["options"]["agent.name"] == config]
    if not found:
        raise unknown("config", str(config), [entry["label"] for entry in entries[:50]])
    if len(found) > 1:
        raise InputError(f"say which config you mean: {'; '.join(entry['label'] for entry in found[:50])}")
    return found[0]


def _stored_state(folder: Folder, manifest: Manifest, entry: Entry, seed: int) -> tuple[State, int] | None:
    """The final state of the batch that holds a seed, and the seed's row in it."""
    if manifest["format_version"] < 3:
        return legacy.final_state(folder.path, manifest, entry["key"], seed)
    episodes = episodes_of(entry, manifest)
    for batch in reversed(list(folder.store.batches())):  # as in the results file, the last one counts
        for part, row in batch.rows():
            is_there = part.key == entry["key"] and part.first <= seed < part.end
            if is_there and (state := folder.store.state(batch, episodes)):
                return state, row + seed - part.first
    return None


def final_state(path: PathLike, config: str | None = None, seed: int = 0) -> object:
    """An agent's state after its last episode, such as PSRL's posterior. No stored code is imported or run.

    A class of your own is rebuilt if its module is already imported. Otherwise you get its fields in a
    `types.SimpleNamespace`.

    Args:
        path: The output folder of a run, or one of the results files in it.
        config: A configuration's label, or an agent's label or name if only one has it. It may be left out if the
            folder holds one configuration.
        seed: The seed's number, from 0.
    """
    given = Folder(path).path
    folder = Folder(given.parent if given.is_file() else given)
    if not folder.launches():
        raise InputError(f"{folder.path} is not the output folder of a run. Merged results keep no states")
    manifest = netcdf.read_manifest(given) if given.is_file() else folder.published() or folder.launches()[0]
    entry = _entry(manifest, config)
    check_count("seed", seed, 0, manifest["seeds"] - 1)
    if stored := _stored_state(folder, manifest, entry, int(seed)):
        state, row = stored
        return _rebuild(json.loads(state.structure), [leaf[row, ...] for leaf in state.leaves])
    if not folder.results_file.exists():
        raise InputError(f"seed {seed} of '{entry['label']}' has not finished; launch the run again")
    raise InputError(
        f"{folder.path} holds no final state for seed {seed} of '{entry['label']}'. It was not kept, or it was deleted "
        "or damaged. Run the same settings into a new output folder, with keep_states on"
    )
