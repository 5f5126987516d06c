"""How a network sees an environment: a world's observations as they are, and a table's states as one-hot vectors."""

import math
from typing import Protocol, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from vsrl_jax.core.components import component
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.core.static import Constant
from vsrl_jax.envs.worlds.protocols import WorldSpec, WorldTrajectory
from vsrl_jax.mdp.actions import allowed_in
from vsrl_jax.mdp.policies import AnyPolicy
from vsrl_jax.mdp.protocols import MDPSpec, Spec, Steps
from vsrl_jax.sampling.categorical import sample_index


class Rule(Protocol):
    """How an agent acts in one episode. It is a pytree."""

    def chances(self, inputs: Array, allowed: Array | None = None) -> Array:
        """Of each action, `[batch, actions]`, with none for those that are not `allowed`. NaN if the networks are."""


@component
class Observing:
    """The `Policy` that follows a rule in a world."""

    rule: Rule

    def act(self, key: Array, observation: Array, stage: Array) -> Array:
        (chances,) = self.rule.chances(jnp.asarray(observation, float).reshape(1, -1))
        return jnp.where(jnp.isnan(chances).any(), -1, sample_index(key, chances))  # which is paid NaN


@component
class WorldView:
    """Observations, flattened."""

    spec: WorldSpec

    @property
    def width(self) -> int:
        """The networks' inputs."""
        return math.prod(self.spec.observation)

    def blank(self) -> Array:
        """An input of the right shape and type."""
        return jnp.zeros(self.width)

    def batch(self, given: ArrayLike) -> Array:
        """A user's observations, or one of them, as a batch of inputs."""
        seen = jnp.asarray(given, float)
        is_one = seen.shape in (self.spec.observation, (self.width,))
        if not is_one and (not seen.ndim or math.prod(seen.shape[1:]) != self.width):
            raise InputError(f"give a batch of observations of shape {self.spec.observation}; got shape {seen.shape}")
        return seen.reshape(-1, self.width)

    def inputs(self, trajectory: Steps) -> Array:
        """What the networks see of an episode, before each step and after the last."""
        return jnp.asarray(trajectory.states, float).reshape(-1, self.width)

    def continues(self, trajectory: Steps) -> Array:
        """For each step, whether anything could follow it, were there no horizon."""
        return ~cast(WorldTrajectory, trajectory).done

    def allowed_at(self, inputs: Array) -> Array | None:
        """The mask `[batch, actions]` of the actions that may be taken, or `None` for all."""
        return None

    def policy(self, rule: Rule) -> AnyPolicy:
        """A rule in the form that the simulator plays."""
        return Observing(rule)


@component
class TableView:
    """States by number, with the methods of `WorldView`.

    Attributes:
        staged: Whether each stage has inputs of its own, and nothing follows the last. Otherwise stages look alike.
        allowed: As in the spec.
    """

    states: int
    horizon: int
    terminal_states: tuple[int, ...]
    staged: bool
    allowed: Constant | None = None

    @property
    def width(self) -> int:
        return self.states * (self.horizon if self.staged else 1)

    def blank(self) -> Array:
        return jnp.int32(0)

    def batch(self, given: ArrayLike) -> Array:
        numbers = jnp.atleast_1d(jnp.asarray(given))
        if numbers.shape[1:] == (self.width,):  # one-hot vectors
            return numbers.astype(float)
        if numbers.ndim > 1 or (is_concrete(numbers) and not np.isin(numbers, np.arange(self.width)).all()):
            raise InputError(f"on this table, give a batch of whole numbers from 0 to {self.width - 1}")
        return numbers.astype(jnp.int32)

    def inputs(self, trajectory: Steps) -> Array:
        stages = jnp.minimum(jnp.arange(self.horizon + 1), self.horizon - 1) if self.staged else 0
        return (stages * self.states + trajectory.states).astype(jnp.int32)

    def continues(self, trajectory: Steps) -> Array:
        terminal = jnp.asarray(np.isin(np.arange(self.states), self.terminal_states))
        is_last = self.staged & (np.arange(self.horizon) == self.horizon - 1)
        return ~(terminal[trajectory.states[1:]] | is_last)

    def allowed_at(self, inputs: Array) -> Array | None:
        allowed = allowed_in(self)
        return None if allowed is None else jnp.asarray(allowed).reshape(self.width, -1)[inputs]

    def policy(self, rule: Rule) -> AnyPolicy:
        inputs = jnp.arange(self.width)
        chances = rule.chances(inputs, self.allowed_at(inputs))
        shape = (self.states, chances.shape[-1])
        return jnp.broadcast_to(chances.reshape(-1, *shape), (self.horizon, *shape))


View = WorldView | TableView


def view_of(spec: Spec) -> View:
    """The view that suits an environment."""
    if isinstance(spec, WorldSpec):
        return WorldView(spec)
    staged = spec.stage_dependent or spec.horizon == 1
    return TableView(spec.states, spec.horizon, spec.terminal_states, staged, MDPSpec.of(spec).allowed)
