"""Lets Algorithm 2 run a channel of the user's own, which has only `compress`."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.protocols import Belief, belief_info
from vsrl_jax.channels.protocols import Compresses, Decision, Info
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.clock import Clock, clock_for
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.planning import QFunction
from vsrl_jax.mdp.policies import AnyPolicy, PlansItself, optimal_policy
from vsrl_jax.mdp.protocols import Plannable, Spec, Steps


class Compressed(NamedTuple):
    """The `model` that a channel gave, with its `records`."""

    model: Plannable | PlansItself
    records: Info

    def best_policy(self, key: Array) -> AnyPolicy:
        return optimal_policy(key, self.model)


def _as_model(name: str, compressed: object, truth: Plannable) -> Plannable | PlansItself:
    if offers(compressed, Plannable) or offers(compressed, PlansItself):
        return compressed
    if not isinstance(compressed, Array | np.ndarray):
        raise InputError(f"{name} must give a model or action values [H, S, A], not a {type(compressed).__name__}")
    shape = jax.eval_shape(truth.optimal_q).shape
    if compressed.shape != shape:
        raise InputError(f"{name} must give action values of shape [H, S, A] = {shape}, not {compressed.shape}")
    return QFunction(jnp.asarray(compressed, float))


def _checked(name: str, result: object, truth: Plannable) -> Compressed:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError(f"{name} must give two things: a model or action values, and a dictionary to record")
    records = dict(result[1])
    if "rate" in records:
        records["rate"] = jnp.asarray(records["rate"], float)
        if records["rate"].shape:
            raise InputError(f"{name} must record one number as its rate, not shape {records['rate'].shape}; sum it")
    return Compressed(_as_model(name, result[0], truth), records)


class OwnEpisode(NamedTuple):
    """One episode's `channel`."""

    channel: Compresses
    belief: Belief
    clock: Clock | None

    def sample(self, key: Array) -> Plannable:
        return self.belief.sample(key)

    def draw(self, key: Array, source: Plannable) -> Compressed:
        compress = self.channel.compress
        result = compress(key, self.belief, source, **clock_for(compress, self.clock))
        return _checked(f"{type(self.channel).__name__}.compress", result, source)

    def decision(self, source: Plannable, codeword: Compressed, policy: AnyPolicy) -> Decision:
        return Decision(source, codeword.model, policy)

    def outcome(self, codeword: Compressed) -> tuple[Belief, Info]:
        return self.belief, belief_info(self.belief) | codeword.records


class OwnRule(NamedTuple):
    """The rule of a `channel` that keeps nothing between episodes. So the agent's state is the belief."""

    channel: Compresses

    def init(self, belief: Belief, spec: Spec) -> Belief:
        return belief

    def compute(self, key: Array, state: Belief, clock: Clock | None) -> OwnEpisode:
        return OwnEpisode(self.channel, state, clock)

    def update(self, key: Array, state: Belief, trajectory: Steps) -> Belief:
        return state.update(key, trajectory)
