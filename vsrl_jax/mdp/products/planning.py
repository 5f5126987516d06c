"""The two planners of a product.

The exact one does backward induction over the joint states, without the joint table. Each of its arrays has its
component's states first, and may have lanes last, as under `batch_last`.

The additive one needs no joint states, as it keeps each stage's values a sum of one term for each component. If the
next values are such a sum, so is Q. The best action's value is not, so it is projected back onto those sums, under
uniformly drawn joint states.
"""

import functools
from collections.abc import Callable
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.core.components import component, replace
from vsrl_jax.mdp.kernels import Stages, check_discounted_sum, discounted
from vsrl_jax.sampling.bits import sample_uniform, split
from vsrl_jax.sampling.categorical import sample_index
from vsrl_jax.xla import loops
from vsrl_jax.xla.fusion import contract, max_over, unfused

Kept = TypeVar("Kept")
JOINT_DRAWS = 128  # for each projection; docs/components.md measures what the planner loses


def joint_rewards(rewards: list[Array]) -> Array:
    """The sum of the components' rewards in each joint state, `[S, A]`."""

    def join(left: Array, right: Array) -> Array:
        total = left[:, None] + right[None]
        return total.reshape(-1, *total.shape[2:])

    return unfused(functools.reduce(join, rewards))


def expectation(transitions: list[Array], values: Array) -> Array:
    """E[V(s') | s, a], `[S, A]`. Each pass takes the leading component and puts it back last."""
    table = values[:, None]
    for rows in transitions:
        size = len(rows)
        table = table.reshape(size, -1, 1, *table.shape[1:])  # [t, rest, 1, A]
        table = unfused(contract(jnp.moveaxis(rows, 2, 0)[:, None], table, 0))  # [rest, s, A]
        table = table.reshape(-1, *table.shape[2:])
    return table


def _backward(
    choose: Callable[..., tuple[Array, Kept]],
    stages: Stages,
    transitions: list[Array],
    rewards: list[Array],
    *per_stage: Array,
) -> Kept:
    """From the last stage, `choose` turns a stage's Q, and its part of `per_stage`, into V and something to keep."""
    check_discounted_sum(stages.discount, stages.horizon)
    joint = joint_rewards(rewards)
    lanes = jnp.broadcast_shapes(joint.shape[2:], *(x.shape[3:] for x in (*transitions, *per_stage)))
    last_values = jnp.zeros((len(joint), *lanes), joint.dtype)

    def stage(values: Array, extras: tuple[Array, ...]) -> tuple[Array, Kept]:
        return choose(joint + expectation(transitions, discounted(stages.discount, values)), *extras)

    return loops.scan(stage, last_values, per_stage, stages.horizon, reverse=True)[1]


def backup(transitions: list[Array], rewards: list[Array], values: Array) -> Array:
    """r(s, a) + E[V(s')], `[S, A]`."""
    return joint_rewards(rewards) + expectation(transitions, values)


def optimal_q(stages: Stages, transitions: list[Array], rewards: list[Array]) -> Array:
    """Q*, `[H, S, A]`."""
    return _backward(lambda q: (max_over(q, 1), q), stages, transitions, rewards)


def policy_values(stages: Stages, transitions: list[Array], rewards: list[Array], policy: Array) -> Array:
    """V^pi, `[H, S]`."""

    def follow(q: Array, chances: Array) -> tuple[Array, Array]:
        values = contract(q, chances, 1)
        return values, values

    return _backward(follow, stages, transitions, rewards, policy)


def best_action(key: Array, values: Array) -> Array:
    """The action of the largest of `values` `[A]`, with ties broken uniformly, or -1 if one is NaN."""
    values = unfused(values)
    return jnp.where(jnp.isnan(values).any(), -1, sample_index(key, (values == values.max()).astype(float)))


@component
class AdditivePolicy:
    """Takes the action whose values `q` `[H, C, S, A]` have the largest sum over the components' states."""

    q: Array

    def act(self, key: Array, observation: Array, stage: Array) -> Array:
        return best_action(key, self.q[stage, jnp.arange(len(observation)), observation].sum(0))

    def void_if(self, broken: Array) -> Self:
        return replace(self, q=jnp.where(broken, jnp.nan, self.q))


def _projected(key: Array, q: Array) -> Array:
    """For each component and state, the mean of max_a Q over the other components' states, less a constant."""
    count, states, _ = q.shape
    drawn = (sample_uniform(key, (count, JOINT_DRAWS)) * states).astype(jnp.int32)
    chosen = (drawn[:, None] == jnp.arange(states)[None, :, None]).astype(q.dtype)
    own = unfused(contract(q[..., None], chosen[:, :, None], 1))  # [C, A, draws]
    # Every state of a component meets the same draws of the others, so their difference has little noise.
    others = unfused(own.sum(0, keepdims=True)) - own
    values = max_over(others[:, None] + q[..., None], 2).mean(-1)
    return values - values.mean(1, keepdims=True)


@functools.partial(jax.jit, static_argnums=(3, 4))
def additive_policy(
    key: Array, transitions: Array, rewards: Array, horizon: int, discount: float = 1.0
) -> AdditivePolicy:
    """Backward induction on tables `[C, S, A, S]` and `[C, S, A]`, projecting at each stage."""
    check_discounted_sum(discount, horizon)

    def stage(later: Array, key: Array) -> tuple[Array, Array]:
        values = unfused(discounted(discount, _projected(key, later)))
        q = unfused(rewards + contract(transitions, values[:, None, None], 3))
        return q, q

    if horizon == 1:
        return AdditivePolicy(rewards[None])
    _, earlier = loops.scan(stage, rewards, split(key, horizon - 1), reverse=True)
    return AdditivePolicy(jnp.concatenate([earlier, rewards[None]]))
