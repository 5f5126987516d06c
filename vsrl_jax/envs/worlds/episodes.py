"""One episode in a world. What the world gives is checked while it is traced."""

from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.core.errors import InputError
from vsrl_jax.envs.worlds.protocols import State, World, WorldSpec, WorldTrajectory
from vsrl_jax.mdp.policies import checked_action
from vsrl_jax.mdp.protocols import Policy
from vsrl_jax.sampling.bits import split
from vsrl_jax.xla.backends import scan_while


class Moment(NamedTuple, Generic[State]):
    """Where an episode stands, and what the last step paid."""

    state: State
    observation: Array
    reward: Array
    done: Array


def _kind(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _array(what: str, value: object) -> Array:
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be an array or a number, not a {type(value).__name__}") from None


def _unpacked(method: str, result: object, names: tuple[str, ...]) -> tuple[object, ...]:
    if not isinstance(result, tuple | list) or len(result) != len(names):
        given = f"{len(result)} values" if isinstance(result, tuple | list) else "a single value"
        raise InputError(f"{method} must give ({', '.join(names)}), and it gave {given}")
    return tuple(result)


def _seen(method: str, spec: WorldSpec, state: State, observation: object) -> tuple[State, Array]:
    seen = _array(f"the observation from {method}", observation)
    if seen.shape != spec.observation:
        raise InputError(
            f"the observation from {method} has the shape {seen.shape}, and the spec says {spec.observation}"
        )
    return jax.tree.map(lambda leaf: _array(f"each part of the state from {method}", leaf), state), seen


def _check_alike(what: str, before: object, after: object) -> None:
    kinds = [jax.tree.map(_kind, tree) for tree in (before, after)]
    if jax.tree.flatten(kinds[0]) != jax.tree.flatten(kinds[1]):
        raise InputError(f"{what} must keep its shapes and types, but reset gives {kinds[0]} and step {kinds[1]}")


def checked_reset(world: World[State], key: Array) -> Moment[State]:
    """`world.reset`, refused unless it fits the spec."""
    method = f"{type(world).__name__}.reset"
    state, observation = _unpacked(method, world.reset(key), ("state", "observation"))
    return Moment(*_seen(method, world.spec, state, observation), jnp.zeros((), float), jnp.zeros((), bool))  # type: ignore[arg-type]


def checked_step(world: World[State], key: Array, before: Moment[State], action: Array) -> Moment[State]:
    """`world.step`, refused unless it fits the spec and what `reset` gave."""
    method = f"{type(world).__name__}.step"
    names = ("state", "observation", "reward", "done")
    state, observation, reward, done = _unpacked(method, world.step(key, before.state, action), names)
    state, observation = _seen(method, world.spec, state, observation)
    _check_alike("the state", before.state, state)
    _check_alike("the observation", before.observation, observation)

    reward = _array(f"the reward from {method}", reward)
    done = _array(f"done from {method}", done)
    if reward.shape:
        raise InputError(f"the reward from {method} must be one number, not {_kind(reward)}")
    if done.shape or done.dtype != bool:
        raise InputError(f"done from {method} must be one Boolean, not {_kind(done)}")
    return Moment(state, observation, reward.astype(float), done)  # type: ignore[arg-type]


def rollout(key: Array, world: World[State], policy: Policy) -> WorldTrajectory:
    """One episode under a policy. An action out of range is paid NaN, since any number would be silently wrong."""
    spec = world.spec
    reset_key, *stream_keys = split(key, 3)
    first = checked_reset(world, reset_key)

    def act(now: Moment[State], inputs: tuple[Array, ...]) -> tuple[Moment[State], WorldTrajectory]:
        stage, act_key, step_key = inputs
        action = checked_action(policy, act_key, now.observation, stage)
        after = checked_step(world, step_key, now, action)
        in_range = (action >= 0) & (action < spec.actions)
        reward = jnp.where(in_range, after.reward, jnp.nan)
        return after, WorldTrajectory(after.observation, action, reward, ~now.done, after.done)

    def wait(now: Moment[State], _: tuple[Array, ...]) -> tuple[Moment[State], WorldTrajectory]:
        nothing = jnp.zeros_like(now.reward)
        no = jnp.zeros((), bool)
        return now, WorldTrajectory(now.observation, jnp.zeros((), jnp.int32), nothing, no, no)

    inputs = (jnp.arange(spec.horizon), *(split(key, spec.horizon) for key in stream_keys))
    _, steps = scan_while(lambda now: ~now.done, act, wait, first, inputs)
    return steps._replace(observations=jnp.concatenate([first.observation[None], steps.observations]))
