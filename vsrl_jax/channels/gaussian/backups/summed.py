"""The backups of a product whose rewards are summed. The coordinates are the eigenvectors of each action's block.

A bonus there belongs to the joint state, and so is no sum over the components.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.beliefs.gaussian import exact_matmul
from vsrl_jax.beliefs.summed import Contrasts
from vsrl_jax.channels.gaussian.backups.linear import decomposed
from vsrl_jax.channels.gaussian.backups.products import ProductBackups
from vsrl_jax.channels.gaussian.backups.protocols import Guide, Prospects
from vsrl_jax.core.components import assign, component, replace
from vsrl_jax.mdp.planning import greedy_policy
from vsrl_jax.mdp.policies import AnyPolicy
from vsrl_jax.mdp.products.model import StackedMDP
from vsrl_jax.mdp.products.parts import stack_parts
from vsrl_jax.mdp.products.planning import JOINT_DRAWS, additive_policy, best_action
from vsrl_jax.mdp.products.spec import StackedSpec
from vsrl_jax.mdp.protocols import Plannable
from vsrl_jax.sampling.bits import sample_uniform


@component
class JointBonus:
    """Pays each action sqrt(x . `covariance` x), where x are the features of the joint state.

    Attributes:
        spec: The product's.
        covariance: `[A, d, d]`.
    """

    spec: StackedSpec
    covariance: Array

    @property
    def additive_part(self) -> Array:
        """As weights `[A, d]`: the root's tangent at the mean of its argument, without the products of contrasts."""
        typical = jnp.sqrt(jnp.trace(self.covariance, axis1=1, axis2=2))[:, None]
        return jnp.hstack([typical, self.covariance[:, 0, 1:] / jnp.maximum(typical, 1e-30)])

    def rest(self, states: Array) -> Array:
        """Each action's bonus at the components' states `[C]`, less its additive part."""
        features = Contrasts.of(self.spec).features(states)
        squares = exact_matmul(exact_matmul(self.covariance, features), features)
        return jnp.sqrt(jnp.maximum(squares, 0)) - exact_matmul(self.additive_part, features)


@component
class _BonusPolicy:
    """As `AdditivePolicy`, with the rest of the bonus added at the state where it acts."""

    q: Array
    bonus: JointBonus

    def act(self, key: Array, observation: Array, stage: Array) -> Array:
        planned = self.q[stage, jnp.arange(len(observation)), observation].sum(0)
        return best_action(key, planned + self.bonus.rest(observation))


@component
class RaisedProduct(StackedMDP):
    """A product with a bonus beside it. It plans with the bonus's additive part, and acts on the whole.

    Its own tables are left as they are, so that the bonus cannot feed the next guide.
    """

    bonus: JointBonus

    @classmethod
    def by(cls, bonus: JointBonus, mean: StackedMDP) -> Self:
        model = object.__new__(cls)
        assign(model, **vars(mean), bonus=bonus)
        return model

    def best_policy(self, key: Array) -> AnyPolicy:
        rewards = self.rewards + Contrasts.of(self.spec).tables(self.bonus.additive_part)
        if not self.spec.exact:
            plan = additive_policy(key, self.transitions, rewards, self.spec.horizon, self.discount)
            return _BonusPolicy(plan.q, self.bonus)
        q = self.with_parts(replace(self.tables, rewards=rewards)).optimal_q()
        return greedy_policy(key, q + jax.vmap(self.bonus.rest)(self.spec.observations())[None])


class SummedBackups(NamedTuple):
    """Of a product whose rewards are summed, `[A, d]`. `axes` `[A, d, d]` rotates the weights of their sum.

    Their squared error is S times the mean over joint states of that of the joint backups. That is the
    sum over the components' cells when their errors are independent, so thresholds mean the same either way.
    """

    table: ProductBackups[StackedMDP]
    scales: Array | None
    covariance: Array
    axes: Array
    variances: Array

    @classmethod
    def of(cls, table: ProductBackups[StackedMDP], covariance: Array, scales: Array | None) -> Self:
        """From the `covariance` of the rewards' weights, and the components' `scales` if those are estimated."""
        spec = table.mean.spec
        covariance += Contrasts.of(spec).covariance(stack_parts(lambda part: part.row_variances, table.parts))
        variances, axes = decomposed(covariance)
        return cls(table, scales, covariance, axes, spec.unit.states * variances)

    @property
    def _contrasts(self) -> Contrasts:
        return Contrasts.of(self.table.mean.spec)

    @property
    def _states(self) -> int:
        return self.table.mean.spec.unit.states

    @property
    def heavy(self) -> None:
        return None

    @property
    def size(self) -> int:
        return self.variances.size

    @property
    def cells(self) -> int:
        return self.table.cells

    @property
    def exact_variance(self) -> Array:
        return jnp.zeros(())

    @property
    def guide(self) -> Guide:
        return self.table.guide

    def deviations(self, model: Plannable) -> Array:
        weights = self._contrasts.weights(self.table.deviations(model))
        return self._states**0.5 * exact_matmul(weights[:, None], self.axes)[:, 0]

    def decoded(self, signal: Array, gain: Array, level: Array) -> StackedMDP:
        weights = exact_matmul(self.axes, signal[:, :, None])[:, :, 0] / self._states**0.5
        spread = self._contrasts.tables(weights)
        return self.table.decoded(spread, jnp.ones_like(spread), jnp.zeros(()))

    def _by_weight(self, values: Array) -> Array:
        # At threshold 0 a rate is infinite, and must not meet a loading of exactly 0.
        return jnp.where(self.axes != 0, self.axes**2 * values[:, None], 0).sum(2)

    def by_cell(self, values: Array) -> Array:
        states = self._states
        shares = self._contrasts.by_component(self._by_weight(values)).T / max(states - 1, 1)
        return jnp.repeat(shares[:, None], states, 1)

    def by_component(self, values: Array) -> Array:
        totals = self._by_weight(values).sum(0)
        contrasts = self._contrasts
        scales = self.scales
        return contrasts.by_component(totals) + totals[0] * (
            contrasts.shares if scales is None else scales / scales.sum()
        )

    @property
    def prospects(self) -> Prospects:
        """A step informs all its action's weights, so an action is one cell, with a joint state's mean variance."""
        variances = jnp.trace(self.covariance, axis1=1, axis2=2)
        observations = stack_parts(lambda part: part.moments.visits, self.table.parts)[0].sum(0) + 1
        return Prospects(variances, variances * observations, variances > 0, jnp.asarray(len(variances), float))

    def gaps(self, key: Array) -> Array:
        """The means over joint states that are drawn uniformly."""
        q = self.table.action_values()
        states = (sample_uniform(key, (JOINT_DRAWS, len(q))) * self._states).astype(jnp.int32)
        joint = jnp.einsum("ncs,csa->na", jax.nn.one_hot(states, self._states), q, precision="highest")
        return (joint.max(1, keepdims=True) - joint).mean(0)

    def weighted(self, levels: Array) -> tuple[Self, Array]:
        """An action's level is the error allowed in its backup. Its coordinates share that as they share the variance.

        One level for the whole block would send little but the action's constant. An action would then be tried for
        a whole episode or not at all, and not in the joint states where trying it costs least.
        """
        allowed = levels / jnp.maximum(self.prospects.variances, 1e-30)
        return self, allowed[:, None] * self.variances

    def raised(self, deviations: Array) -> RaisedProduct:
        mean = self.table.mean
        return RaisedProduct.by(JointBonus(mean.spec, deviations[:, None, None] ** 2 * self.covariance), mean)
