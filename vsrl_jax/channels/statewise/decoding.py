"""Turns compressed values into a model: the mean transitions, with the rewards that give those values."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import component, replace
from vsrl_jax.mdp.planning import QFunction
from vsrl_jax.mdp.protocols import HasBackup, MDPSpec, Plannable, Steps, Trajectory
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.xla import loops


@component
class WithRewards:
    """A model that moves as `base` does, and pays `rewards` `[H, S, A]`. Its transitions need no table."""

    base: HasBackup
    rewards: Array

    @property
    def spec(self) -> MDPSpec:
        return replace(MDPSpec.of(self.base.spec), reward_range=None, stage_dependent=True, random_rewards=False)

    def backup(self, values: Array, stage: int | Array = 0) -> Array:
        return self.rewards[stage] + _expected(self.base, values, stage)

    def _action_values(self, policy: Array | None) -> Array:
        """Of a policy, or else of the best one."""

        def step(values: Array, stage: Array) -> tuple[Array, Array]:
            q = self.backup(values, stage)
            return q.max(-1) if policy is None else (q * policy[stage]).sum(-1), q

        stages, states, _ = self.rewards.shape
        return loops.scan(step, jnp.zeros(states), jnp.arange(stages), reverse=True)[1]

    def optimal_q(self) -> Array:
        return self._action_values(None)

    def policy_value(self, policy: Array) -> Array:
        return (self.spec.initial[:, None] * policy[0] * self._action_values(policy)[0]).sum()

    def rollout(self, key: Array, policy: Array) -> Steps:
        moved = self.base.rollout(key, policy)
        paid = self.rewards[jnp.arange(len(self.rewards)), moved.states[:-1], moved.actions]
        return Trajectory(moved.states, moved.actions, paid, moved.valid)

    def mix(self, other: Self, weight: Array | float) -> Self:
        rewards = self.rewards + weight * (other.rewards - self.rewards)
        return replace(self, base=self.base.mix(other.base, weight), rewards=rewards)


def _expected(model: HasBackup, values: Array, stage: int | Array) -> Array:
    """E[V(s')], `[S, A]`."""
    return model.backup(values, stage) - model.backup(jnp.zeros_like(values), stage)


def model_with_values(mean: Plannable, q: Array) -> Plannable:
    """A model whose Q* is `q` `[H, S, A]`. If `mean` has no transitions to lend, the values stand in for it."""
    if not offers(mean, HasBackup):
        return QFunction(q)
    following = jnp.concatenate([q[1:].max(-1), jnp.zeros((1, q.shape[1]))])
    rewards = q - jax.vmap(_expected, (None, 0, 0))(mean, following, jnp.arange(len(q)))
    model = WithRewards(mean, rewards)
    if not isinstance(mean, TabularMDP):
        return model
    rows = mean.rows
    if not mean.stage_dependent:
        rows = jax.tree.map(lambda table: jnp.broadcast_to(table, (len(q), *table.shape)), rows)
    return TabularMDP.from_spec(model.spec, rows, rewards)
