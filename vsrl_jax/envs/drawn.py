"""Random MDPs and bandits. Each seed draws its true model from a prior, so that mean regret is Bayesian regret."""

import dataclasses
import math
from typing import Literal, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.catalog import DefaultPrior, GivenBelief, PriorLike, make_prior
from vsrl_jax.beliefs.checks import check_same_table
from vsrl_jax.beliefs.conjugate import ConjugateBelief
from vsrl_jax.beliefs.counts import sticks_for
from vsrl_jax.beliefs.gaussian import exact_matmul
from vsrl_jax.beliefs.priors import ConjugatePrior
from vsrl_jax.beliefs.protocols import Prior
from vsrl_jax.beliefs.rewards import BetaPrior, GaussianPrior
from vsrl_jax.core.components import FIXED, assign, component, replace
from vsrl_jax.core.discounting import checked_discount, horizon_for
from vsrl_jax.core.errors import InputError, check_count, unknown
from vsrl_jax.envs.classic import MAX_STATES
from vsrl_jax.envs.outcomes import MOST_STATES
from vsrl_jax.envs.payments import Payments, paying
from vsrl_jax.mdp.noise import GaussianNoise
from vsrl_jax.mdp.protocols import Features, MDPSpec, largest_size
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import sample_normal, sample_uniform, split

_DENSE_STATES = 256  # a world with more is drawn as a scattered model
WEIGHT_VARIANCE = 10.0


def _first_state(states: int) -> Array:
    return (jnp.arange(states) == 0).astype(float)


def blank_spec(
    states: int, actions: int, horizon: int, reward_range: tuple[float, float] | None, discount: float | None = None
) -> MDPSpec:
    scale = 1.0 if reward_range is None else None
    discount = checked_discount(discount)
    return MDPSpec(states, actions, horizon, _first_state(states), reward_range, reward_scale=scale, discount=discount)


def check_sizes(states: int, actions: int, horizon: int) -> None:
    check_count("states", states, 1, MAX_STATES)
    check_count("actions", actions, 1, 2**28 // states**2)
    check_count("horizon", horizon)


@component
class RandomMDP:
    """An MDP drawn for each seed from the run's prior, or from its own. Episodes start in state 0, and H is 20.

    A world of more than 256 states is a scattered model, where the prior allows that.
    """

    states: int = 10
    actions: int = 5
    horizon: int | None = None
    prior: PriorLike = None
    rewards: Payments = None
    discount: float | None = dataclasses.field(default=None, metadata=FIXED)

    def __post_init__(self) -> None:
        assign(self, horizon=horizon_for(self.horizon, self.discount, 20))
        check_count("states", self.states, 1, MOST_STATES)
        entries = self.states if self.states <= _DENSE_STATES else sticks_for(1)
        check_count("actions", self.actions, 1, 2**28 // (self.states * entries))
        check_count("horizon", self.horizon)
        if self.prior is not None:
            refusal = "random draws from a built-in prior; give it one with prior="
            assign(self, prior=self._source(make_prior(self.prior), refusal))

    def _blank_spec(self, bounds: tuple[float, float] | None) -> MDPSpec:
        spec = blank_spec(self.states, self.actions, cast(int, self.horizon), bounds, self.discount)
        return spec if self.states <= _DENSE_STATES else replace(spec, widest_row=0)  # as no episode will be counted

    def _source(self, prior: Prior, refusal: str) -> Prior:
        """What to draw models from. That an agent will be told a part of the draw does not change it."""
        if isinstance(prior, ConjugatePrior):
            return replace(prior, known_rewards=False, known_transitions=False).sized(self._blank_spec(None))
        if isinstance(prior, GivenBelief) and isinstance(prior.belief, ConjugateBelief):
            return prior
        raise InputError(refusal)

    def with_prior(self, prior: Prior | None) -> Self:
        """The environment that draws from `prior`, unless it has its own."""
        if self.prior is not None or prior is None:
            return self
        refusal = "random can draw only from a built-in prior; give it its own, as in random:prior=beta"
        return replace(self, prior=self._source(prior, refusal))

    def _belief(self) -> ConjugateBelief:
        if isinstance(self.prior, GivenBelief) and isinstance(belief := self.prior.belief, ConjugateBelief):
            blank = self._blank_spec(None)
            check_same_table(belief.spec, replace(blank, terminal_states=belief.spec.terminal_states))
            return replace(belief, spec=replace(belief.spec, initial=_first_state(self.states)))
        prior = replace(self.prior if isinstance(self.prior, ConjugatePrior) else BetaPrior(), known_successors=False)
        bounds = (0.0, 1.0) if prior.bounded or isinstance(prior, DefaultPrior) else None
        spec = self._blank_spec(bounds)
        return (prior.resolve(spec) if isinstance(prior, DefaultPrior) else prior).tabular(spec)

    def sample(self, key: Array) -> TabularMDP:
        return paying(self._belief().sample_environment(key), self.rewards)

    @property
    def spec(self) -> MDPSpec:
        shapes = jax.eval_shape(self.sample, jax.ShapeDtypeStruct((2,), jnp.uint32)).spec
        scale = self._reward_scale() if shapes.reward_range is None else None
        return replace(shapes, initial=_first_state(self.states), reward_scale=scale)

    def _reward_scale(self) -> Array | float:
        """That of the prior, and not of a draw, which would tell an agent of its own seed."""
        if isinstance(prior := self.prior, GaussianPrior):
            return largest_size([prior.mean, prior.variance**0.5, prior.noise_variance**0.5])
        return 1.0


def bandit(arms: int = 50, rewards: Payments = None, means: Literal["uniform", "gaussian"] = "uniform") -> RandomMDP:
    """A bandit drawn for each seed: Bernoulli arms with uniform means, or N(0, 1) means with unit noise."""
    check_count("arms", arms)
    if means not in ("uniform", "gaussian"):
        raise unknown("kind of means", means, ("uniform", "gaussian"))
    return RandomMDP(1, arms, 1, BetaPrior() if means == "uniform" else GaussianPrior(), rewards)


@component
class FeaturedMDP(TabularMDP):
    """A tabular model that tells the agent the features of its mean rewards."""

    features: Features

    @property
    def spec(self) -> MDPSpec:
        return replace(super().spec, features=self.features)


@component
class LinearBandit:
    """Arm means are features . weights, with weights from N(0, 10 I) and unit noise. The agent sees the features.

    Attributes:
        arms: How many.
        dimension: Of the features. Each seed draws them uniformly within 1 / sqrt(dimension) of 0.
    """

    arms: int = 30
    dimension: int = 5

    def __post_init__(self) -> None:
        check_count("dimension", self.dimension, 1, 4096)
        check_count("arms", self.arms, 1, 2**28 // self.dimension)

    @property
    def spec(self) -> MDPSpec:
        """Its features are NaN, as each seed has its own: see `sample(key).spec`."""
        # Made by NumPy, since under JAX's debug_nans making a NaN is an error.
        unknown_table = np.broadcast_to(np.array(np.nan, jnp.result_type(float)), (1, self.arms, self.dimension))
        features = Features(unknown_table, WEIGHT_VARIANCE)
        return replace(blank_spec(1, self.arms, 1, None), random_rewards=True, features=features)

    def sample(self, key: Array) -> FeaturedMDP:
        feature_key, weight_key = split(key)
        table = (2 * sample_uniform(feature_key, (1, self.arms, self.dimension)) - 1) / math.sqrt(self.dimension)
        means = exact_matmul(table, math.sqrt(WEIGHT_VARIANCE) * sample_normal(weight_key, (self.dimension,)))
        plain = replace(TabularMDP.from_spec(self.spec, jnp.ones((1, self.arms, 1)), means), noise=GaussianNoise())
        return FeaturedMDP(**vars(plain), features=Features(table, WEIGHT_VARIANCE))
