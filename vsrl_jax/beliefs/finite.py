"""A belief over a given list of models. If they are few, its source is exact."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from vsrl_jax.beliefs.checks import check_range, check_same_table, check_steps, is_invalid
from vsrl_jax.beliefs.logs.reading import Log
from vsrl_jax.beliefs.logs.steps import LoggedSteps
from vsrl_jax.beliefs.protocols import Distribution, plug_in_source
from vsrl_jax.core.components import assign, component, replace, select
from vsrl_jax.core.errors import InputError, check_count, is_concrete
from vsrl_jax.mdp.actions import allowed_in
from vsrl_jax.mdp.names import unnamed
from vsrl_jax.mdp.noise import DistributionNoise
from vsrl_jax.mdp.protocols import MDPSpec, Plannable, Spec, Steps, Trajectory
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.categorical import sample_index

_BATCH = 2**22  # steps x models x stages in one call


def _mask_of(model: TabularMDP) -> Array:
    """Its allowed actions as an array, which may differ between the models of a batch."""
    allowed = allowed_in(model)
    return jnp.ones(model.rewards.shape) if allowed is None else jnp.asarray(allowed, float)


def _stacked(models: Sequence[TabularMDP]) -> TabularMDP:
    if not models or not all(isinstance(model, TabularMDP) for model in models):
        raise InputError("a finite belief needs one or more TabularMDPs")
    models = [model.dense() for model in models]
    if len({model.spec.allowed for model in models}) > 1:
        models = [replace(model, allowed=_mask_of(model)) for model in models]
    if len(set(map(jax.tree.structure, models))) > 1:  # their files may name the same states differently
        models = list(map(unnamed, models))
    for index, model in enumerate(models):
        alike = len({jax.tree.structure(model), jax.tree.structure(models[0])}) == 1
        if not alike or model.rewards.shape != models[0].rewards.shape:
            raise InputError(f"model {index} differs from model 0 in size, horizon, range, terminal states or noise")
    return jax.tree.map(lambda *leaves: jnp.stack([jnp.asarray(leaf) for leaf in leaves]), *models)


def mean_model(models: TabularMDP, average: Callable[[Array], Array]) -> TabularMDP:
    """One model from a batch whose rows line up. It has the first's noise, and allows what any that counts does."""
    mean = replace(select(models, 0), transitions=average(models.transitions), rewards=average(models.rewards))
    return replace(mean, allowed=average(models.allowed)) if isinstance(models.allowed, Array) else mean


@component
class FiniteBelief:
    """Weights over given models, updated by likelihood. It is also an environment that draws one of them.

    Args:
        models: `TabularMDP`s that differ only in transitions and rewards, as a list or one batch.
        weights: Prior probabilities, up to a factor; uniform by default.
        likelihood: Maps mean rewards to a distrax distribution of the observed ones. By default each
            model's own `noise` is used, and without that its rewards are taken as exact.
        log_weights: Their logarithms, if `weights` are not given.
        unexplained: How many episodes had likelihood 0 under every model. They leave the weights unchanged.
    """

    models: TabularMDP
    log_weights: Array
    unexplained: Array

    def __init__(
        self,
        models: Sequence[TabularMDP] | TabularMDP,
        weights: ArrayLike | None = None,
        likelihood: Callable[[Array], Distribution] | None = None,
        *,
        log_weights: Array | None = None,
        unexplained: ArrayLike = 0,
    ) -> None:
        if weights is None and log_weights is not None:
            weights = jax.nn.softmax(log_weights)
        else:
            log_weights = None
        batch = models if isinstance(models, TabularMDP) else _stacked(models)
        batch = batch.with_rows(batch.rows.aligned())
        if batch.initial.ndim != 2:
            raise InputError("a finite belief needs a list of models, or one batch with a leading model axis")
        if is_concrete(batch.initial) and not np.allclose(batch.initial, batch.initial[0]):
            raise InputError("the models must share one initial distribution, which agents take as known")
        weights = jnp.ones(len(batch.initial)) if weights is None else jnp.asarray(weights, float)
        if weights.shape != batch.initial.shape[:1]:
            raise InputError(f"there are {len(batch.initial)} models, but weights has shape {weights.shape}")
        if is_concrete(weights) and not (np.min(weights) >= 0 and 0 < np.sum(weights) < np.inf):
            raise InputError("weights must be finite, not negative and not all 0")
        if likelihood is not None:
            batch = replace(batch, noise=DistributionNoise(likelihood))
        logs = jnp.log(weights / weights.sum()) if log_weights is None else jax.nn.log_softmax(log_weights)
        assign(self, models=batch, log_weights=logs, unexplained=jnp.asarray(unexplained, jnp.int32))

    @classmethod
    def from_distrax(
        cls,
        key: Array,
        prior: Distribution,
        build: Callable[[Array], TabularMDP],
        count: int,
        likelihood: Callable[[Array], Distribution] | None = None,
    ) -> Self:
        """`count` equally weighted models, each built from one draw of a distrax `prior` over parameters."""
        check_count("count", count)
        draws = prior.sample(seed=key, sample_shape=(count,))
        models = jax.vmap(build)(draws)
        if is_concrete(models):  # `vmap` hid the numbers from the checks
            for index in np.flatnonzero(is_invalid(models))[:1]:
                build(select(draws, index))
        return cls(models, likelihood=likelihood)

    @property
    def weights(self) -> Array:
        """The probability of each model."""
        return jnp.exp(self.log_weights)

    @property
    def spec(self) -> MDPSpec:
        """What an agent may know of any of the models."""
        return select(self.models.spec, 0)

    def init(self, spec: Spec) -> Self:
        """Itself, once its models are seen to fit the environment."""
        check_same_table(self.spec, spec)
        if spec.reward_range is not None:
            check_range(self.spec, spec)
        return self

    def sample(self, key: Array) -> TabularMDP:
        """One of the models, by weight."""
        return select(self.models, sample_index(key, self.weights))

    def mean(self) -> TabularMDP:
        """The model whose tables are the weighted means."""
        return mean_model(self.models, lambda table: jnp.tensordot(self.weights, table, 1, precision="highest"))

    def source(self, key: Array, count: int) -> tuple[Plannable, Array]:
        """All the models and their weights if there are at most `count`, and otherwise that many draws."""
        return (self.models, self.weights) if self.fits_in(count) else plug_in_source(self, key, count)

    def fits_in(self, count: int) -> bool:
        """Whether a source of `count` models is exact."""
        return self.log_weights.shape[-1] <= count

    def update(self, key: Array, trajectory: Steps) -> Self:
        """The posterior after one more episode."""
        # A move that no model allows is counted as unexplained, so only its numbers are checked.
        check_steps(replace(self.spec, terminal_states=(), successors=None), trajectory)
        likelihoods = jax.vmap(lambda model: model.log_likelihood(trajectory))(self.models)
        joint = self.log_weights + jnp.where(jnp.isnan(likelihoods), -jnp.inf, likelihoods)
        explained = jnp.isfinite(joint.max())
        log_weights = jnp.where(explained, jax.nn.log_softmax(joint), self.log_weights)
        return replace(self, log_weights=log_weights, unexplained=self.unexplained + ~explained)

    def after(self, log: Log, environment: Spec) -> Self:
        """The posterior after a log, summed in float64. The first step that leaves no model is refused."""
        import scipy.special  # slow to load, and few runs need it

        steps = LoggedSteps.of(log, self.spec, environment)
        models = self.models if self.models.stage_dependent else replace(self.models, horizon=1)
        columns = (steps.stages, steps.states, steps.actions, log.rewards, steps.following, steps.valid)
        total = np.asarray(self.log_weights, float)
        rows = len(log.rewards)
        size = max(_BATCH // (len(total) * models.horizon), 1)
        for first in range(0, rows, size):
            found = np.asarray(_likelihoods(models, tuple(column[first : first + size] for column in columns)), float)
            running = total + np.cumsum(np.where(np.isnan(found), -np.inf, found), 0)
            unexplained = np.append(np.zeros(first, bool), np.isneginf(running).all(1))
            log.refuse(unexplained, lambda row: "no model of the belief explains the steps up to this one")
            total = running[-1]
        return replace(self, log_weights=jnp.asarray(scipy.special.log_softmax(total), float))

    def info(self) -> dict[str, Array]:
        """What agents record about this belief in each episode."""
        return {"unexplained": self.unexplained}


def is_exact_source(belief: object, samples: int) -> bool:
    """Whether so many samples hold a belief whole, or the one that a prior gives."""
    return isinstance(belief, FiniteBelief) and belief.fits_in(samples)


def rate_cap(prior: object, samples: int) -> float | None:
    """The most nats that a channel from so many draws can carry, or `None` if they are no mere draws."""
    return None if is_exact_source(prior, samples) else math.log(samples)


@jax.jit
def _likelihoods(models: TabularMDP, steps: tuple[Array, ...]) -> Array:
    """`[N, models]`: the log chance of each step, as the only valid one of an episode."""

    def one(stage: Array, state: Array, action: Array, reward: Array, following: Array, valid: Array) -> Array:
        stages = jnp.arange(models.horizon + 1)
        states = jnp.where(stages > stage, following, state)
        now = valid & (stages[:-1] == stage)
        episode = Trajectory(states, jnp.full(models.horizon, action), jnp.full(models.horizon, reward), now)
        return jax.vmap(lambda model: model.log_likelihood(episode))(models)

    return jax.vmap(one)(*steps)
