"""The two ways to hold a product's components, behind one way to work on them and to play an episode.

A tuple holds components of any sizes. One pytree with a leading axis holds alike ones, and its program does not
grow with their number.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.protocols import Trajectory
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.categorical import invert
from vsrl_jax.xla.backends import scan_stages

T = TypeVar("T")
Parts: TypeAlias = tuple[T, ...] | T


def map_parts(function: Callable[..., T], parts: object, *others: object) -> Parts[T]:
    """A function's result for each component, held as `parts` is. `others` have one entry for each."""
    if type(parts) is tuple:
        return tuple(function(*row) for row in zip(parts, *others, strict=True))  # type: ignore[call-overload]
    return jax.vmap(function)(parts, *others)


def _padded(*tables: Array) -> Array:
    shape = np.max([table.shape for table in tables], 0)
    return jnp.stack([lax.pad(x, x.dtype.type(0), [(0, short, 0) for short in shape - x.shape]) for x in tables])


def stack_parts(function: Callable[..., T], parts: object, *others: object) -> T:
    """The same, but always along a leading axis. Arrays are padded with zeros to one shape."""
    results = map_parts(function, parts, *others)
    return jax.tree.map(_padded, *cast(tuple[T, ...], results)) if type(parts) is tuple else cast(T, results)


class ProductTrajectory(NamedTuple):
    """One episode of a product.

    Attributes:
        states: The joint states `[H + 1]`, or where those are too many to number, `component_states`.
        actions: `[H]`.
        rewards: Their sum over the components, `[H]`.
        valid: `[H]`; false from an action that was out of range.
        component_states: `[H + 1, C]`.
        component_rewards: `[H, C]`, or `None` if only the sum is seen.
    """

    states: Array
    actions: Array
    rewards: Array
    valid: Array
    component_states: Array
    component_rewards: Array | None

    @property
    def components(self) -> tuple[Trajectory, ...]:
        """Each component's own episode."""
        if self.component_rewards is None:
            raise InputError("only the sum of the rewards was seen; read component_states and rewards")
        states, rewards = (jnp.unstack(table, axis=-1) for table in (self.component_states, self.component_rewards))
        return tuple(Trajectory(own, self.actions, paid, self.valid) for own, paid in zip(states, rewards, strict=True))


def numbered(states: Array, sizes: Sequence[int]) -> Array:
    """The joint states of the components' states `[..., C]`, which count in row-major order."""
    return jnp.ravel_multi_index(jnp.unstack(states, axis=-1), sizes, mode="clip")


def walk(
    parts: Parts[TabularMDP], uniforms: Array, act: Callable[[Array, Array, Array], Array], draws: Array
) -> tuple[Array, Array, Array]:
    """States `[H + 1, C]`, actions `[H]`, and which actions were in range.

    Args:
        parts: The components.
        uniforms: `[H + 1, C]`, for the moves and lastly the start, so that policies can share them.
        act: Gives the action from a stage's draw, the components' states and the stage.
        draws: One for each stage.
    """
    transitions = stack_parts(lambda part: part.transitions, parts)
    count, _, actions, _ = transitions.shape
    horizon = len(draws)

    def step(states: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        draw, stage, uniform = inputs
        action = act(draw, states, stage)
        moved = invert(transitions[jnp.arange(count), states, jnp.clip(action, 0, actions - 1)].T, uniform)
        return moved, (moved, action)

    start = invert(stack_parts(lambda part: part.initial, parts).T, uniforms[-1])
    path, chosen = scan_stages(step, start, (draws, jnp.arange(horizon), uniforms[:-1]), horizon)[1]
    taken = jnp.clip(chosen, 0, actions - 1)
    return jnp.concatenate([start[None], path]), taken, jnp.cumsum(taken != chosen) == 0


def paid(part: TabularMDP, key: Array, states: Array, actions: Array, valid: Array) -> Array:
    """What one component pays along its states, `[H]`."""
    episode = Trajectory(states, actions, part.rewards[states[:-1], actions], valid)
    return episode.rewards if part.noise is None else part.noise.observe(key, part, episode)
