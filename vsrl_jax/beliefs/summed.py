"""The linear belief about a product whose agent sees only the sum of the rewards.

For one action, the summed reward is a constant plus, for each component, a contrast between its states.
Those 1 + C (S - 1) weights are all that data can tell, and all that matters to a plan. An observation involves
one action, so the posterior has one independent block for each.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.checks import check_one_episode
from vsrl_jax.beliefs.gaussian import JointGaussian, exact_matmul
from vsrl_jax.beliefs.priors import ConjugatePrior
from vsrl_jax.beliefs.product import StackedBelief
from vsrl_jax.beliefs.protocols import Marginals, plug_in_source
from vsrl_jax.beliefs.rewards import GaussianPrior
from vsrl_jax.core.components import component, replace, select
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.products.model import ProductMDP, StackedMDP
from vsrl_jax.mdp.products.parts import ProductTrajectory
from vsrl_jax.mdp.products.spec import StackedSpec
from vsrl_jax.mdp.protocols import Steps
from vsrl_jax.sampling.bits import sample_normal, split
from vsrl_jax.xla import loops
from vsrl_jax.xla.lanes import with_trailing_axes

MAX_WEIGHTS = 4096  # for one action
_LEAST_NOISE = 1e-6  # of the sum's prior variance; exact rewards would make the posterior singular
_SCALE_PSEUDO_COUNT = 0.5  # how many well-determined weights the first guess at a hidden scale is worth


def weight_variances(spec: StackedSpec) -> np.ndarray:
    """The prior variance of a weight, for uniform rewards in each of the ranges."""
    return np.array([high - low for low, high in spec.ranges or ()]) ** 2 / 12 / spec.unit.states


class Contrasts(NamedTuple):
    """Maps between the components' tables `[C, S, A]` and the weights `[A, 1 + C (S - 1)]` of their sum.

    The weights' sum of squares is the mean, over joint states, of the squared sum of the tables.
    """

    basis: np.ndarray  # [S, S - 1], with columns of mean 0 and mean square 1
    means: np.ndarray  # [C], of a uniform reward
    variances: np.ndarray  # [C], of a weight
    shares: np.ndarray  # [C], of the constant

    @classmethod
    def of(cls, spec: StackedSpec) -> Self:
        import scipy.linalg  # slow to load, and few runs need it

        states = spec.unit.states
        lows, highs = np.transpose(spec.ranges or ())
        means = (lows + highs) / 2
        variances = weight_variances(spec)
        if spec.shuffled:
            means = np.full_like(means, means.mean())
            variances = np.full_like(variances, variances.mean())
        return cls(scipy.linalg.helmert(states).T * np.sqrt(states), means, variances, variances / variances.sum())

    def each_weight(self, values: Array | np.ndarray, constant: float) -> Array:
        """One value for the constant, then each component's value for each of its contrasts."""
        return jnp.append(jnp.asarray(constant, float), jnp.repeat(jnp.asarray(values, float), self.basis.shape[1]))

    def by_component(self, values: Array) -> Array:
        """`[..., C]`: the sum over each component's contrasts of values for each weight."""
        return values[..., 1:].reshape(*values.shape[:-1], len(self.means), self.basis.shape[1]).sum(-1)

    def features(self, states: Array) -> Array:
        """Of the components' states `[C]`."""
        return jnp.append(1.0, jnp.asarray(self.basis, float)[states])

    def weights(self, tables: Array) -> Array:
        """The weights of the tables' sum."""
        contrasts = jnp.einsum("csa,sj->acj", tables, self.basis / len(self.basis), precision="highest")
        return jnp.hstack([tables.mean(1).sum(0)[:, None], contrasts.reshape(len(contrasts), -1)])

    def tables(self, weights: Array) -> Array:
        """Tables whose sum has these weights."""
        contrasts = weights[:, 1:].reshape(len(weights), len(self.means), self.basis.shape[1])
        constants = self.shares[:, None, None] * weights[None, None, :, 0]
        return constants + jnp.einsum("acj,sj->csa", contrasts, self.basis, precision="highest")

    def covariance(self, variances: Array) -> Array:
        """Of the weights, `[A, d, d]`, for tables whose entries are independent with these variances."""
        states = len(self.basis)
        count = len(self.means)
        spread = np.hstack([np.ones((count * states, 1)), np.kron(np.eye(count), self.basis)]) / states
        by_action = variances.reshape(count * states, -1).T
        return exact_matmul(spread.T[None] * by_action[:, None], jnp.asarray(spread, float))


@component
class SummedBelief:
    """Dirichlet rows for each component, and for each action a joint Gaussian over the summed reward's weights.

    Attributes:
        rows: The belief about the transitions.
        observed: The weights' posterior, less their prior means, with a leading action axis.
        noise_variance: Of a summed reward.
        scales: Where scales are hidden, each component's estimated prior variance of a weight, `[C]`.
        narrowed: There, `observed` starts every component at the largest scale, and this applies `scales`.
    """

    rows: StackedBelief
    observed: JointGaussian
    noise_variance: Array
    scales: Array | None
    narrowed: JointGaussian | None

    @classmethod
    def before_data(cls, spec: StackedSpec, prior: ConjugatePrior, noise_variance: float | Array | None) -> Self:
        if spec.ranges is None:
            raise InputError("the linear prior on a summed product needs the ranges of the components' rewards")
        if (count := 1 + spec.count * (spec.unit.states - 1)) > MAX_WEIGHTS:
            raise InputError(f"the summed reward has {count:,} weights an action, and the limit is {MAX_WEIGHTS:,}")
        layout = {name: vars(prior)[name] for name in ("concentration", "stage_dependent", "known_successors")}
        rows = StackedBelief.before_data(spec, GaussianPrior(**layout), False)
        contrasts = Contrasts.of(spec)
        total = contrasts.variances.sum()
        starts = np.full(spec.count, weight_variances(spec).max()) if spec.shuffled else contrasts.variances
        factor = jnp.diag(jnp.sqrt(contrasts.each_weight(starts, total)))
        weights = JointGaussian.of(jnp.zeros((spec.actions, count)), jnp.tile(factor[None], (spec.actions, 1, 1)))
        noise = jnp.maximum(spec.noise_variance, _LEAST_NOISE * total) if noise_variance is None else noise_variance
        belief = cls(rows, weights, jnp.asarray(noise, float), None, None)
        return belief._rescaled(jnp.asarray(contrasts.variances, float)) if spec.shuffled else belief

    @property
    def spec(self) -> StackedSpec:
        return self.rows.spec

    @property
    def contrasts(self) -> Contrasts:
        return Contrasts.of(self.spec)

    @property
    def weights(self) -> JointGaussian:
        """The posterior that the agent acts on."""
        return self.observed if self.narrowed is None else self.narrowed

    def _rescaled(self, scales: Array) -> Self:
        precisions = self.contrasts.each_weight(jnp.maximum(1 / scales - 1 / weight_variances(self.spec).max(), 0), 0)
        return replace(self, scales=scales, narrowed=jax.vmap(lambda block: block.narrowed(precisions))(self.observed))

    def _refitted(self, scales: Array) -> Array:
        """One step of MacKay's fixed point towards the scales that make the data likeliest (empirical Bayes)."""
        contrasts = self.contrasts
        weights = self.weights
        possible = weight_variances(self.spec)
        squares = contrasts.by_component(weights.mean**2).sum(0)
        left = contrasts.by_component((weights.factor**2).sum(-1)).sum(0) / scales
        determined = jnp.maximum(self.spec.actions * (self.spec.unit.states - 1) - left, 0)
        estimate = (squares + _SCALE_PSEUDO_COUNT * contrasts.variances) / (determined + _SCALE_PSEUDO_COUNT)
        return jnp.clip(estimate, possible.min(), possible.max())

    def _with_rewards(self, model: ProductMDP, weights: Array) -> StackedMDP:
        rewards = self.contrasts.means[:, None, None] + self.contrasts.tables(weights)
        return self.rows.model(replace(model.parts, rewards=rewards))

    def sample(self, key: Array) -> StackedMDP:
        """A posterior draw. Only the sum of its components' rewards is meaningful."""
        row_key, reward_key = split(key)
        normals = sample_normal(reward_key, self.weights.mean.shape)
        return self._with_rewards(self.rows.sample(row_key), self.weights.at(normals))

    def mean(self) -> StackedMDP:
        """The posterior-mean model."""
        return self._with_rewards(self.rows.mean(), self.weights.mean)

    def reward_variances(self) -> Array:
        """Of the rewards of `sample`, `[C, S, A]`."""
        return (jax.vmap(self.contrasts.tables, -1)(self.weights.factor) ** 2).sum(0)

    def marginals(self) -> tuple[Marginals, ...]:
        """Each component's posteriors, as distrax distributions."""
        from vsrl_jax.beliefs.distributions import normal

        parts = zip(self.rows.marginals(), self.mean().rewards, self.reward_variances(), strict=True)
        return tuple(rows._replace(rewards=normal(mean, jnp.sqrt(variance))) for rows, mean, variance in parts)

    source = plug_in_source

    def update(self, key: Array, trajectory: Steps) -> Self:
        """The posterior after one more episode."""
        assert isinstance(trajectory, ProductTrajectory)
        check_one_episode(trajectory)
        contrasts = self.contrasts

        def step(blocks: JointGaussian, seen: tuple[Array, Array, Array, Array]) -> tuple[JointGaussian, None]:
            states, action, reward, valid = seen
            surplus = reward - contrasts.means.sum()
            block = select(blocks, action).given(contrasts.features(states) * valid, surplus, self.noise_variance)

            def placed(whole: Array, one: Array) -> Array:
                # Not an indexed update, which over seeds would be a floating-point scatter.
                return jnp.where(with_trailing_axes(jnp.arange(len(whole)) == action, one.ndim), one[None], whole)

            return jax.tree.map(placed, blocks, block), None

        steps = (trajectory.component_states[:-1], trajectory.actions, trajectory.rewards, trajectory.valid)
        belief = replace(
            self, rows=self.rows.update(key, trajectory), observed=loops.scan(step, self.observed, steps)[0]
        )
        return belief if self.scales is None else belief._rescaled(self._refitted(self.scales))
