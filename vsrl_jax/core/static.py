"""The parts of a component that belong to the compiled program, and not to its inputs.

Those are things that are no arrays, such as a function or a simulator, and arrays that `vmap` and the runner must not
copy. JAX knows a function by its identity, and so misses an edit to its globals: see `traced_anew`.
"""

import contextlib
import dataclasses
import hashlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import PyTreeDef

# JAX puts objects of its own in a pytree's leaves for a moment, such as shapes and shardings. Those stay leaves.
_LEAVES_OF = ("builtins", "numpy", "ml_dtypes", "jax", "jaxlib")
COMPONENTS: set[type] = set()  # each wraps what is in its own fields
_EDITION = jax.make_user_context(None)  # part of the key of each of JAX's caches


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Opaque:
    """Makes a leaf part of its pytree's structure."""

    value: object


class _PartlyOpaque(NamedTuple):
    tree: object


def _is_opaque(leaf: object) -> bool:
    library = type(leaf).__module__.partition(".")[0]
    return callable(leaf) or isinstance(leaf, str) or (library not in _LEAVES_OF and "__array__" not in dir(leaf))


def _is_component(value: object) -> bool:
    return type(value) in COMPONENTS


def wrap_static(value: object) -> object:
    """A field's value, with nothing but arrays for leaves."""
    if value is None or isinstance(value, jax.Array | float) or _is_component(value):
        return value
    leaves, structure = jax.tree.flatten(value, _is_component)
    marks = [not _is_component(leaf) and _is_opaque(leaf) for leaf in leaves]
    if not any(marks):
        return value
    return _PartlyOpaque(
        jax.tree.unflatten(structure, [Opaque(x) if mark else x for x, mark in zip(leaves, marks, strict=True)])
    )


def unwrap_static(value: object) -> object:
    """Undoes `wrap_static`."""
    if not isinstance(value, _PartlyOpaque):
        return value
    leaves, structure = jax.tree.flatten(value.tree, lambda part: isinstance(part, Opaque) or _is_component(part))
    return jax.tree.unflatten(structure, [leaf.value if isinstance(leaf, Opaque) else leaf for leaf in leaves])


@jax.tree_util.register_static
class Constant:
    """Holds an array in a pytree that has no leaves. Two are equal if their arrays are."""

    def __init__(self, value: np.ndarray) -> None:
        self.value = value
        self._name = f"data {list(value.shape)} {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.value, dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._name == other._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return self._name


def _is_own(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("vsrl_jax", "builtins", "jax", "numpy")


def _structure_holds_own_code(structure: PyTreeDef) -> bool:
    if (node := structure.node_data()) is None:
        return False
    cls, static = node
    in_fields = cls is Opaque or any(map(callable, jax.tree.leaves(static)))
    return _is_own(cls) or in_fields or any(map(_structure_holds_own_code, structure.children()))


def holds_own_code(*trees: object) -> bool:
    """Whether some pytrees have a class or a function that may be the user's."""
    leaves, structure = jax.tree.flatten(trees)
    return any(map(callable, leaves)) or _structure_holds_own_code(structure)


@contextlib.contextmanager
def traced_anew(*trees: object, edition: Hashable = None) -> Iterator[None]:
    """If the trees hold code of the user's own, no `jit` inside this reuses a trace from outside it.

    Args:
        trees: Components, or functions.
        edition: Blocks with the same one may share their traces. By default each block has its own.
    """
    is_needed = _EDITION.value is None and holds_own_code(*trees)
    with _EDITION(edition or object()) if is_needed else contextlib.nullcontext():
        yield
