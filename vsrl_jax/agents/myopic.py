"""Baselines with no deep exploration."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from vsrl_jax.agents.base import BeliefAgent, Info
from vsrl_jax.agents.traits import Traits
from vsrl_jax.beliefs.protocols import Belief, belief_info
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import component
from vsrl_jax.core.errors import check_number
from vsrl_jax.envs.worlds.protocols import WorldSpec
from vsrl_jax.mdp.actions import allowed_in, dithered, uniform_policy
from vsrl_jax.mdp.policies import AnyPolicy, Dithered, RandomPolicy, optimal_policy
from vsrl_jax.mdp.products.planning import AdditivePolicy
from vsrl_jax.mdp.products.spec import StackedSpec
from vsrl_jax.mdp.protocols import Spec, Steps


@component
class Greedy(BeliefAgent[Belief]):
    """Plans for the posterior-mean model."""

    def traits(self) -> Traits:
        return Traits(takes_prior=True, sparse_rows=True)

    def plan(self, key: Array, state: Belief, clock: Clock | None = None) -> tuple[AnyPolicy, Belief, Info]:
        return optimal_policy(key, state.mean()), state, belief_info(state)


@component
class EpsilonGreedy(Greedy):
    """`greedy`, but each action is uniformly random with probability `epsilon`.

    Attributes:
        epsilon: From 0 to 1.
    """

    _: dataclasses.KW_ONLY
    epsilon: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("epsilon", self.epsilon, 0, 1)

    def plan(self, key: Array, state: Belief, clock: Clock | None = None) -> tuple[AnyPolicy, Belief, Info]:
        model = state.mean()
        policy = optimal_policy(key, model)
        info = belief_info(state)
        if isinstance(policy, AdditivePolicy):
            return Dithered(policy, RandomPolicy(policy.q.shape[-1]), self.epsilon), state, info
        return dithered(jnp.asarray(policy), self.epsilon, allowed_in(model)), state, info


@component
class Uniform(BeliefAgent[AnyPolicy]):
    """Acts uniformly at random and never learns, so its prior has no effect."""

    def initial_state(self, spec: Spec) -> AnyPolicy:
        if isinstance(spec, WorldSpec) or (isinstance(spec, StackedSpec) and not spec.exact):
            return RandomPolicy(spec.actions)
        return uniform_policy(spec)

    def plan(self, key: Array, state: AnyPolicy, clock: Clock | None = None) -> tuple[AnyPolicy, AnyPolicy, Info]:
        return state, state, {}

    def update(self, key: Array, state: AnyPolicy, trajectory: Steps) -> AnyPolicy:
        return state
