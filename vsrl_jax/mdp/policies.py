"""Policies that are not tables, and the one planner that agents call for any model."""

from typing import Protocol, Self, cast

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import component
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.planning import greedy_policy
from vsrl_jax.mdp.products.spec import ProductSpec
from vsrl_jax.mdp.protocols import Plannable, Policy, Spec
from vsrl_jax.sampling.bits import sample_uniform, split

AnyPolicy = Array | Policy
POLICY_STREAM = 2**31  # folded into a key whose first few children are already in use


class PlansItself(Protocol):
    """A model that may be too large for a table of Q*, and so has its own planner."""

    def best_policy(self, key: Array) -> AnyPolicy: ...


class Voidable(Protocol):
    """A policy that can be marked as broken."""

    def void_if(self, broken: Array) -> Self: ...


@component
class RandomPolicy:
    """Takes each action with the same chance."""

    actions: int

    def act(self, key: Array, observation: Array, stage: Array) -> Array:
        return (sample_uniform(key) * self.actions).astype(jnp.int32)


@component
class Dithered:
    """Follows `policy`, except that with chance `epsilon` it follows `other`."""

    policy: Policy
    other: Policy
    epsilon: float

    def act(self, key: Array, observation: Array, stage: Array) -> Array:
        coin_key, act_key = split(key)
        usual, other = (policy.act(act_key, observation, stage) for policy in (self.policy, self.other))
        return jnp.where(sample_uniform(coin_key) < self.epsilon, other, usual)


def optimal_policy(key: Array, model: Plannable | PlansItself) -> AnyPolicy:
    """The best policy that we can find for a model, with ties broken uniformly.

    Args:
        key: For breaking ties, and for the draws of an approximate planner.
        model: One model. Where Q* fits in a table, the result is exact, as probabilities `[H, S, A]`.
            For a large product it is a `Policy`, from the additive planner.
    """
    if offers(model, PlansItself):
        return model.best_policy(key)
    return greedy_policy(key, cast(Plannable, model).optimal_q())


def void_if(broken: Array, policy: AnyPolicy) -> AnyPolicy:
    """The policy, or if `broken` one whose regret is NaN: a broken channel must not pass for a decision."""
    if isinstance(policy, Array):
        return jnp.where(broken, jnp.nan, policy)
    return policy.void_if(broken) if offers(policy, Voidable) else policy  # type: ignore[return-value]


def checked_action(policy: Policy, key: Array, observation: Array, stage: Array) -> Array:
    """`policy.act`, refused unless it gives one whole number."""
    action = jnp.asarray(policy.act(key, observation, stage))
    if action.shape or not jnp.issubdtype(action.dtype, jnp.integer):
        raise InputError(f"{type(policy).__name__}.act must give one integer, not {action.dtype}{list(action.shape)}")
    return action.astype(jnp.int32)


def tabulated(key: Array, policy: AnyPolicy, spec: Spec) -> Array:
    """A policy as probabilities `[H, S, A]`. A `Policy` is asked once for each stage and state.

    An episode meets each of those at most once, so playing the answers is the same as asking on the way.
    An action out of range gives a row of zeros.
    """
    shape = (spec.horizon, spec.states, spec.actions)
    if not offers(policy, Policy):
        if jnp.shape(policy) != shape:  # type: ignore[arg-type]
            raise InputError(f"plan must give a Policy or probabilities [H, S, A] = {shape}, not {jnp.shape(policy)}")  # type: ignore[arg-type]
        return jnp.asarray(policy, float)
    observations = spec.observations() if isinstance(spec, ProductSpec) else jnp.arange(shape[1])

    def at_stage(key: Array, stage: Array) -> Array:
        return jax.vmap(lambda key, seen: checked_action(policy, key, seen, stage))(split(key, shape[1]), observations)

    return jax.nn.one_hot(jax.vmap(at_stage)(split(key, shape[0]), jnp.arange(shape[0])), shape[2])


@component
class _AtFirstStage:
    policy: Policy

    def act(self, key: Array, observation: Array, stage: Array) -> Array:
        return self.policy.act(key, observation, jnp.zeros_like(stage))


def first_stage_throughout(key: Array, policy: AnyPolicy, spec: Spec) -> Array:
    """The table `[H, S, A]` that plays a policy's first stage at every step. A `Policy` draws anew for each."""
    if offers(policy, Policy):
        return tabulated(key, _AtFirstStage(policy), spec)
    table = tabulated(key, policy, spec)
    return jnp.broadcast_to(table[:1], table.shape)
