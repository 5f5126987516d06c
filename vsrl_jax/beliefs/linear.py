"""Mean rewards that are linear in known features, with a joint Gaussian posterior over the weights."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.conjugate import ConjugateBelief
from vsrl_jax.beliefs.gaussian import JointGaussian, exact_matmul
from vsrl_jax.beliefs.logs.steps import LoggedSteps
from vsrl_jax.beliefs.options import check_option, fitted, is_array
from vsrl_jax.beliefs.priors import ConjugatePrior
from vsrl_jax.beliefs.protocols import Belief, Distribution, RewardSpread
from vsrl_jax.beliefs.summed import SummedBelief
from vsrl_jax.beliefs.tally import Cells
from vsrl_jax.core.components import assign, component, replace
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.core.static import Constant
from vsrl_jax.mdp.noise import GaussianNoise
from vsrl_jax.mdp.products.spec import ProductSpec, StackedSpec
from vsrl_jax.mdp.protocols import MDPSpec, Spec
from vsrl_jax.mdp.validation import as_table
from vsrl_jax.sampling.bits import sample_normal
from vsrl_jax.xla import loops
from vsrl_jax.xla.small_matrices import times

MAX_DIMENSION = 4096
_MOST_ROUNDING = 0.02  # of a reward's posterior deviation after one observation, as a share of the noise's
LinearBelief = ConjugateBelief[JointGaussian]


def _check_scales(table: Array | np.ndarray, variance: Array | float, noise_variance: Array | float) -> None:
    """Refuses a feature so large that the update, which subtracts prior-sized numbers, would round the noise away."""
    if not is_concrete((table, variance, noise_variance)) or not np.size(table):
        return
    sizes = np.abs(np.atleast_2d(table))
    sizes = sizes.reshape(-1, sizes.shape[-1]).max(0)
    variances = np.broadcast_to(fitted("variance", variance, sizes.shape, "the weights"), sizes.shape)
    precision = np.finfo(jnp.result_type(float))
    noise = float(np.min(noise_variance))
    room = _MOST_ROUNDING / float(precision.eps) * np.sqrt(noise)
    worst = np.argmax(sizes * np.sqrt(variances))
    if variances[worst] and sizes[worst] > (limit := room / np.sqrt(variances[worst])):
        raise InputError(
            f"column {worst} of the features reaches {sizes[worst]:.3g}, and with variance={variances[worst]:g} and "
            f"noise_variance={noise:g}, {precision.dtype} can learn from at most {limit:.3g}. Centre and "
            "rescale that column, lower variance or raise noise_variance"
        )


@component
class LinearPrior(ConjugatePrior[JointGaussian]):
    """Mean rewards are features . weights, with independent normal priors on the weights.

    On a product whose rewards are summed, the features are the components' states, and the prior has the
    means and variances of uniform rewards, which is an approximation.

    Attributes:
        features: `[S, A, d]`, or `[A, d]` for a bandit, or `[H, S, A, d]`. By default the environment's.
        mean: Of each weight: a number, or an array `[d]`.
        variance: Likewise; by default what the environment draws them with, or else 1. A variance of 0 fixes a weight.
        noise_variance: Of an observed reward about its mean; by default 1, or on a product the true one. It
            may be an array that broadcasts to the reward table.
    """

    _: dataclasses.KW_ONLY
    features: Array | None = None
    mean: float | Array = 0.0
    variance: float | Array | None = None
    noise_variance: float | Array | None = None

    cell_options = ("noise_variance",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option(self, "mean")
        check_option(self, "variance", 0)
        check_option(self, "noise_variance", positive=True)
        if self.features is not None and not isinstance(self.features, Constant) and is_concrete(self.features):
            # As a constant of the program, one copy serves every seed.
            assign(self, features=Constant(np.asarray(as_table("features", self.features))))
        if isinstance(self.features, Constant):
            _check_scales(self.features.value, 1.0 if self.variance is None else self.variance, self._noise())

    def init(self, spec: Spec) -> Belief:
        if isinstance(spec, StackedSpec) and spec.summed:
            if self.features is not None or self.variance is not None or (is_concrete(self.mean) and np.any(self.mean)):
                raise InputError("on a summed product the linear prior sets its own features, mean and variance")
            if self.known_parts:
                raise InputError(f"{self.known_parts[0]} is for a product whose rewards are seen; use observe=each")
            if is_array(self.noise_variance):
                raise InputError("on a summed product, noise_variance must be one number")
            self.refuse_log_on_product()
            return SummedBelief.before_data(spec, self, self.noise_variance)
        if isinstance(spec, ProductSpec):
            raise InputError("on a product the linear prior is for observe=sum; where each reward is seen, use beta")
        return self.tabular(spec)

    def before_data(self, spec: MDPSpec) -> LinearBelief:
        belief = super().before_data(spec)
        if self.features is None:
            belief = replace(belief, spec=replace(belief.spec, features=spec.features))
        dimension = self.table(belief).shape[-1]
        if not 0 < dimension <= MAX_DIMENSION:
            raise InputError(f"the linear prior takes 1 to {MAX_DIMENSION:,} features, not {dimension:,}")
        suggested = 1.0 if belief.spec.features is None else belief.spec.features.weight_variance
        variance = suggested if self.variance is None else self.variance
        if belief.spec.features is not None:
            _check_scales(belief.spec.features.table, variance, self._noise())
        mean = jnp.full(dimension, fitted("mean", self.mean, (dimension,), "the weights"), float)
        deviations = jnp.full(dimension, jnp.sqrt(fitted("variance", variance, (dimension,), "the weights")), float)
        weights = JointGaussian.of(mean, jnp.diag(deviations))
        return replace(belief, evidence=weights)

    def no_evidence(self, shape: tuple[int, ...]) -> JointGaussian:
        return JointGaussian.of(jnp.zeros(0), jnp.zeros((0, 0)))

    def table(self, belief: LinearBelief) -> Array:
        """The features, shaped like the reward table with one more axis, and 0 in terminal states."""
        spec = belief.spec
        cells = belief.visits.shape
        if self.features is not None:
            table = jnp.asarray(self.features.value if isinstance(self.features, Constant) else self.features, float)
        elif spec.features is not None:
            table = jnp.asarray(spec.features.table)
        else:
            raise InputError("the linear prior needs features, and this environment has none; give features=...")
        if table.shape[:-1] not in (cells, cells[-2:], cells[-1:] if spec.states == 1 else cells):
            raise InputError(f"features must have shape {cells} and a last axis of features, not {table.shape}")
        table = jnp.broadcast_to(table, (*cells, table.shape[-1]))
        return table * belief.zero_if_terminal(jnp.ones(cells))[..., None] if spec.terminal_states else table

    def loadings(self, belief: LinearBelief) -> Array:
        """G, such that the mean rewards are their posterior mean plus G z, for a standard normal z."""
        table = self.table(belief)
        return times(table.reshape(-1, table.shape[-1]), belief.evidence.factor).reshape(table.shape)

    def _noise(self) -> float | Array:
        return 1.0 if self.noise_variance is None else self.noise_variance

    def add_evidence(self, key: Array, belief: LinearBelief, cells: Cells, rewards: Array) -> JointGaussian:
        table = self.table(belief)
        table = table.reshape(-1, belief.spec.states * belief.spec.actions, table.shape[-1])
        seen = table[jnp.arange(len(rewards)) * cells.stage_dependent, cells.places] * (cells.places >= 0)[:, None]
        noise = self._noise()
        noises = cells.lookup(jnp.broadcast_to(noise, belief.visits.shape)) if is_array(noise) else None

        def step(weights: JointGaussian, observed: tuple[Array, Array, Array | None]) -> tuple[JointGaussian, None]:
            features, reward, own_noise = observed
            return weights.given(features, reward, noise if own_noise is None else own_noise), None

        return loops.scan(step, belief.evidence, (seen, rewards, noises))[0]

    def add_log(self, belief: LinearBelief, steps: LoggedSteps) -> JointGaussian:
        # A cell's n rewards tell as much as their mean would with 1 / n of the noise.
        seen = np.nonzero(visits := steps.visits)
        noise = jnp.broadcast_to(self._noise(), visits.shape)[seen] / visits[seen]
        return belief.evidence.given_all(self.table(belief)[seen], jnp.asarray(steps.averages[seen], float), noise)

    def mean_rewards(self, belief: LinearBelief) -> Array:
        return exact_matmul(self.table(belief), belief.evidence.mean)

    def sample_rewards(self, key: Array, belief: LinearBelief) -> tuple[Array, GaussianNoise]:
        weights = belief.evidence.at(sample_normal(key, belief.evidence.mean.shape))
        return exact_matmul(self.table(belief), weights), GaussianNoise(jnp.sqrt(self._noise()))

    def reward_spread(self, belief: LinearBelief) -> RewardSpread:
        loadings = self.loadings(belief)
        variance = (loadings**2).sum(-1)
        return RewardSpread(variance, self._noise() / jnp.where(variance > 0, variance, 1), loadings=loadings)

    def reward_marginals(self, belief: LinearBelief) -> Distribution:
        from vsrl_jax.beliefs.distributions import normal

        return normal(self.mean_rewards(belief), jnp.sqrt(self.reward_spread(belief).variance))
