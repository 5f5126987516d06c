"""The file of a live agent: NumPy arrays and one JSON header, with no pickle. docs/prior-knowledge.md describes it."""

import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pydantic

from vsrl_jax.agents.base import Agent
from vsrl_jax.agents.catalog import AGENTS
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.static import unwrap_static, wrap_static
from vsrl_jax.experiments.describing.options import describe, flatten, is_key
from vsrl_jax.experiments.storage.files import Arrays, PathLike, atomic, remove_abandoned
from vsrl_jax.experiments.storage.manifest import Options
from vsrl_jax.mdp.protocols import MDPSpec

VERSION = 1
_STATE = "state"  # begins the name of each array of the agent's state
_PROBLEM = ("states", "actions", "horizon", "period", "discount", "reward_range", "terminal_states", "allowed")
# The label changes nothing, and particles that were fitted again differ from one machine to the next.
_IGNORED = (".label", ".pool", ".weighted_parameters", ".reward_scale")
_GROWING = (".counts", ".next_states")  # sparse counts, whose rows get wider as more next states are met


class Step(NamedTuple):
    state: int
    action: int
    reward: float
    following: int


class _Versioned(pydantic.BaseModel):
    live_agent_version: int


class Header(_Versioned):
    """All of a live agent but its arrays.

    Attributes:
        identity: The options of the agent and of its problem.
        episode: How many it has learned from.
        steps: Those of the present episode so far.
        pending: The state and the action of a step whose outcome it has not seen.
        reward_scale: The size of rewards that a default prior is set for.
        key: The words of the key for planning and learning.
        generator: The state of NumPy's PCG64, which draws the actions.
    """

    live_agent_version: int = VERSION
    identity: dict[str, bool | int | float | str | None]
    episode: int
    steps: list[Step]
    pending: tuple[int, int] | None
    reward_scale: float
    key: tuple[int, int]
    generator: dict[str, str | int | dict[str, int]]


def identity_of(agent: Agent, spec: MDPSpec) -> Options:
    """What two live agents must share, for one to go on from the other's file."""
    options: Options = {"precision": jax.dtypes.canonicalize_dtype(float).name}
    for name in _PROBLEM:
        value = vars(spec)[name]
        options |= flatten(name, value) if name != "allowed" else {name: value and repr(value)}
    options |= {f"agent.{name}": value for name, value in describe(AGENTS, agent).items()}
    return {name: value for name, value in options.items() if not name.endswith(_IGNORED)}


def _as_array(leaf: jax.Array) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def _leaves_by_name(state: object) -> dict[str, jax.Array]:
    return {_STATE + jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(wrap_static(state))}


def write(path: PathLike, header: Header, state: object, policy: np.ndarray | None) -> None:
    """Replaces the file only once the new one is whole and on the disk."""
    arrays = {name: _as_array(leaf) for name, leaf in _leaves_by_name(state).items()}
    arrays["header"] = np.array(header.model_dump_json())
    arrays["policy"] = np.zeros(0) if policy is None else policy
    target = Path(path).expanduser()
    with atomic(target) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]
    remove_abandoned(target.parent)


def _arrays_in(path: PathLike) -> Arrays:
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise InputError(f"cannot open the saved agent {path}: {error.strerror}") from None
    try:
        with file:
            if name := zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile(f"{name} fails its checksum")
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return dict(archive)
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is not a saved live agent: {error}") from None


def _header_in(path: PathLike, arrays: Arrays) -> Header:
    try:
        text = str(arrays["header"])
        version = _Versioned.model_validate_json(text).live_agent_version
        header = Header.model_validate_json(text) if version <= VERSION else None
    except (KeyError, pydantic.ValidationError):
        raise InputError(f"{path} is damaged, or is not a saved live agent: it has no sound header") from None
    if header is None:
        raise InputError(f"{path} has version {version}, and this release reads up to {VERSION}; upgrade vsrl_jax")
    return header


def _like(leaf: jax.Array, array: np.ndarray) -> jax.Array:
    """A stored array as the leaf that it replaces. NumPy's files forget keys, and types such as bfloat16."""
    if is_key(leaf):
        return jax.random.wrap_key_data(jax.numpy.asarray(array), impl=jax.random.key_impl(leaf))
    return jax.numpy.asarray(array.view(leaf.dtype) if array.dtype.kind == "V" else array)


def read(path: PathLike, identity: Options, like: object) -> tuple[Header, object, np.ndarray | None]:
    """The header, the state and the policy. Refuses a file of another `identity`, or whose state is not `like` this."""
    arrays = _arrays_in(path)
    header = _header_in(path, arrays)
    # An option that only one side has is one that a release has added since. The state must still fit.
    for name, value in identity.items():
        if (saved := header.identity.get(name, value)) != value:
            raise InputError(f"{path} is another agent's: its {name} is {saved}, and this one's is {value}")

    leaves = _leaves_by_name(like)
    if strangers := sorted({*leaves, "header", "policy"} ^ arrays.keys()):
        raise InputError(f"{path} is damaged or another agent's: only one of the two has {strangers[0]}")
    for name, leaf in leaves.items():
        axes = slice(-1 if name.endswith(_GROWING) else None)
        if arrays[name].shape[axes] != _as_array(leaf).shape[axes]:
            raise InputError(f"{path} is damaged or another agent's: its {name} has the shape {arrays[name].shape}")
    restored = [_like(leaf, arrays[name]) for name, leaf in leaves.items()]
    state = unwrap_static(jax.tree.unflatten(jax.tree.structure(wrap_static(like)), restored))
    return header, state, arrays["policy"] if arrays["policy"].size else None
