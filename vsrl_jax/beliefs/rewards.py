"""The reward families of the conjugate priors."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.conjugate import ConjugateBelief, Evidence
from vsrl_jax.beliefs.logs.steps import LoggedSteps
from vsrl_jax.beliefs.options import check_option
from vsrl_jax.beliefs.priors import ConjugatePrior
from vsrl_jax.beliefs.protocols import BetaShape, Distribution, RewardSpread
from vsrl_jax.beliefs.tally import Cells, Sum
from vsrl_jax.core.components import component
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.noise import BernoulliNoise, GaussianNoise
from vsrl_jax.mdp.protocols import MDPSpec
from vsrl_jax.sampling.bits import sample_normal, sample_uniform, split
from vsrl_jax.sampling.gamma import sample_beta, sample_log_gamma


def _range(spec: MDPSpec, prior: str) -> tuple[float, float]:
    if spec.reward_range is None:
        raise InputError(
            f"the {prior} prior needs a reward range that bounds every observed reward, and this environment "
            "has none. Use the gaussian prior, or declare reward_range"
        )
    return spec.reward_range


@component
class BoundedPrior(ConjugatePrior[Evidence]):
    """A family whose posteriors are Betas over a range."""

    bounded = True

    def reward_shape(self, belief: ConjugateBelief[Evidence]) -> BetaShape:
        """The posterior of each mean reward, as if no state were terminal."""
        raise NotImplementedError

    def _live_shape(self, belief: ConjugateBelief[Evidence]) -> BetaShape:
        low, width, alpha, beta = jnp.broadcast_arrays(*self.reward_shape(belief))
        return BetaShape(belief.zero_if_terminal(low), belief.zero_if_terminal(width), alpha, beta)

    def reward_spread(self, belief: ConjugateBelief[Evidence]) -> RewardSpread:
        shape = self._live_shape(belief)
        total = shape.alpha + shape.beta
        variance = shape.width**2 * (shape.alpha / total) * (shape.beta / total) / (total + 1)
        # The noise depends on the mean, so it is not known. As for a row, the flat prior counts as one observation.
        return RewardSpread(variance, total - 1, shape=shape)

    def reward_marginals(self, belief: ConjugateBelief[Evidence]) -> Distribution:
        from vsrl_jax.beliefs.distributions import beta

        return beta(self._live_shape(belief))


class Successes(NamedTuple):
    """The Beta family's evidence after a log whose rewards lie inside their range. The `whole` ones stay exact."""

    whole: Array
    part: Array


def _successes(evidence: Array | Successes) -> tuple[Array, Array | float]:
    return evidence if isinstance(evidence, Successes) else (evidence, 0.0)


@component
class BetaPrior(BoundedPrior[Array | Successes]):
    """A Beta over the declared reward range, on Bernoullised rewards.

    Attributes:
        alpha: The prior successes, at least 1, which is the default. An array broadcasts to the reward table.
        beta: The prior failures; likewise.
    """

    _: dataclasses.KW_ONLY
    alpha: float | Array | None = None
    beta: float | Array | None = None

    cell_options = ("alpha", "beta")

    def __post_init__(self) -> None:
        super().__post_init__()
        # Below 1 the density is unbounded, and water-filling's decoding does not hold.
        check_option(self, "alpha", 1)
        check_option(self, "beta", 1)

    def check(self, spec: MDPSpec) -> None:
        _range(spec, "beta")

    def no_evidence(self, shape: tuple[int, ...]) -> Array:
        return jnp.zeros(shape, jnp.int32)

    def add_evidence(self, key: Array, belief: ConjugateBelief, cells: Cells, rewards: Array) -> Array | Successes:
        # A coin with the reward's mean makes the Beta update exact for any bounded reward.
        low, high = _range(belief.spec, "beta")
        success = sample_uniform(key, rewards.shape) * (high - low) < rewards - low
        whole = _successes(belief.evidence)[0] + cells.total((success | (rewards >= high)).astype(jnp.int32))
        return belief.evidence._replace(whole=whole) if isinstance(belief.evidence, Successes) else whole

    def add_log(self, belief: ConjugateBelief, steps: LoggedSteps) -> Array | Successes:
        # Each reward counts as its coin's chance. One fixed set of flips would put the same error in every seed.
        low, high = _range(belief.spec, "beta")
        rewards = steps.log.rewards
        chances = np.clip((rewards - low) / (high - low), 0, 1)
        at_an_end = np.isin(rewards.astype(np.float32), np.array([low, high], np.float32))
        part, whole = np.modf(steps.total(np.where(at_an_end, chances.round(), chances)))
        before, earlier_part = _successes(belief.evidence)
        after = before + whole.astype(np.int32)
        if not part.any() and not isinstance(belief.evidence, Successes):
            return after
        return Successes(after, earlier_part + jnp.asarray(part, float))

    def reward_totals(self, belief: ConjugateBelief) -> Array:
        low, high = _range(belief.spec, "beta")
        whole, part = _successes(belief.evidence)
        return low * belief.visits + (high - low) * (whole + part)

    @property
    def _first_shapes(self) -> tuple[float | Array, float | Array]:
        return 1.0 if self.alpha is None else self.alpha, 1.0 if self.beta is None else self.beta

    def _shapes(self, belief: ConjugateBelief) -> tuple[Array, Array]:
        alpha, beta = self._first_shapes
        whole, part = _successes(belief.evidence)
        return whole + (alpha + part), belief.visits - whole + (beta - part)

    def mean_rewards(self, belief: ConjugateBelief) -> Array:
        low, high = _range(belief.spec, "beta")
        alpha, beta = self._first_shapes
        return low + (high - low) * self._shapes(belief)[0] / (belief.visits + (alpha + beta))

    def sample_rewards(self, key: Array, belief: ConjugateBelief) -> tuple[Array, BernoulliNoise]:
        low, high = _range(belief.spec, "beta")
        return low + (high - low) * sample_beta(key, *self._shapes(belief)), BernoulliNoise()

    def reward_shape(self, belief: ConjugateBelief) -> BetaShape:
        low, high = _range(belief.spec, "beta")
        return BetaShape(jnp.asarray(low, float), jnp.asarray(high - low, float), *self._shapes(belief))


@component
class GaussianPrior(ConjugatePrior[Sum]):
    """A normal prior on each mean reward, with known noise variance.

    Each option is a number, or an array that broadcasts to the reward table.

    Attributes:
        mean: The prior mean of each mean reward.
        variance: Its prior variance. A variance of 0 says that the mean reward is known.
        noise_variance: Of an observed reward about its mean.
    """

    _: dataclasses.KW_ONLY
    mean: float | Array = 0.0
    variance: float | Array = 1.0
    noise_variance: float | Array = 1.0

    cell_options = ("mean", "variance", "noise_variance")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option(self, "mean")
        check_option(self, "variance", 0)
        check_option(self, "noise_variance", positive=True)

    def no_evidence(self, shape: tuple[int, ...]) -> Sum:
        return Sum.zeros(shape)

    def add_evidence(self, key: Array, belief: ConjugateBelief, cells: Cells, rewards: Array) -> Sum:
        return belief.evidence.plus(cells.total(rewards))

    def add_log(self, belief: ConjugateBelief, steps: LoggedSteps) -> Sum:
        return belief.evidence.plus(jnp.asarray(steps.total(steps.log.rewards), float))

    def reward_totals(self, belief: ConjugateBelief) -> Array:
        return belief.evidence.value

    def _unless_known(self, uncertain: Array | float, known: Array | float) -> Array:
        """`known` in the cells whose prior variance is 0, and `uncertain` in the others."""
        return jnp.where(self.variance > 0, uncertain, known)

    @property
    def _pseudo_count(self) -> Array | float:
        """How many observations the prior is worth, where it is uncertain."""
        return self.noise_variance / self._unless_known(self.variance, 1.0)

    def mean_rewards(self, belief: ConjugateBelief) -> Array:
        pseudo = self._pseudo_count
        means = (pseudo * self.mean + belief.evidence.value) / (pseudo + belief.visits)
        return self._unless_known(means, self.mean)

    def sample_rewards(self, key: Array, belief: ConjugateBelief) -> tuple[Array, GaussianNoise]:
        spread = jnp.sqrt(self._variances(belief))
        draws = self.mean_rewards(belief) + spread * sample_normal(key, spread.shape)
        return draws, GaussianNoise(jnp.sqrt(self.noise_variance))

    def _variances(self, belief: ConjugateBelief) -> Array:
        return self._unless_known(self.noise_variance / (self._pseudo_count + belief.visits), 0.0)

    def reward_spread(self, belief: ConjugateBelief) -> RewardSpread:
        return RewardSpread(belief.zero_if_terminal(self._variances(belief)), self._pseudo_count + belief.visits)

    def reward_marginals(self, belief: ConjugateBelief) -> Distribution:
        from vsrl_jax.beliefs.distributions import normal

        return normal(belief.zero_if_terminal(self.mean_rewards(belief)), jnp.sqrt(self.reward_spread(belief).variance))


@component
class NormalGammaPrior(ConjugatePrior[tuple[Sum, Sum]]):
    """Unknown mean and variance for each reward, with the defaults of Osband et al. (2013).

    Each option is a number, or an array that broadcasts to the reward table.

    Attributes:
        mean: The prior centre of each mean reward.
        pseudo_count: How many observations that is worth.
        shape: Of the Gamma prior on the noise's precision; at least 1/2.
        rate: Of the same.
    """

    _: dataclasses.KW_ONLY
    mean: float | Array = 1.0
    pseudo_count: float | Array = 1.0
    shape: float | Array = 0.5
    rate: float | Array = 0.5

    cell_options = ("mean", "pseudo_count", "shape", "rate")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option(self, "mean")
        check_option(self, "pseudo_count", positive=True)
        check_option(self, "rate", positive=True)
        # Below this, draws of the mean reward overflow float32 once squared.
        check_option(self, "shape", low=0.5)

    def no_evidence(self, shape: tuple[int, ...]) -> tuple[Sum, Sum]:
        return Sum.zeros(shape), Sum.zeros(shape)

    def _mean(self, total: Sum, visits: Array) -> Array:
        return (self.pseudo_count * self.mean + total.value) / (self.pseudo_count + visits)

    def add_evidence(self, key: Array, belief: ConjugateBelief, cells: Cells, rewards: Array) -> tuple[Sum, Sum]:
        # Squares are taken about means, since raw sums of squares cancel in float32.
        seen = cells.total(jnp.ones_like(rewards))
        paid = cells.total(rewards)
        average = paid / jnp.maximum(seen, 1)
        return self._pooled(belief, seen, paid, average, cells.total((rewards - cells.lookup(average)) ** 2))

    def add_log(self, belief: ConjugateBelief, steps: LoggedSteps) -> tuple[Sum, Sum]:
        rewards = steps.log.rewards
        average = steps.averages
        tables = (steps.visits, steps.total(rewards), average, steps.total((rewards - steps.lookup(average)) ** 2))
        return self._pooled(belief, *(jnp.asarray(table, float) for table in tables))

    def _pooled(
        self, belief: ConjugateBelief, seen: Array, paid: Array, average: Array, within: Array
    ) -> tuple[Sum, Sum]:
        """The evidence with more rewards, from their number, sum, mean and squares about that mean in each cell."""
        total, scatter = belief.evidence
        weight = self.pseudo_count + belief.visits
        between = weight * seen / (weight + seen) * (average - self.mean_rewards(belief)) ** 2
        return total.plus(paid), scatter.plus(within + between)

    def reward_totals(self, belief: ConjugateBelief) -> Array:
        return belief.evidence[0].value

    def mean_rewards(self, belief: ConjugateBelief) -> Array:
        return self._mean(belief.evidence[0], belief.visits)

    def sample_rewards(self, key: Array, belief: ConjugateBelief) -> tuple[Array, GaussianNoise]:
        precision_key, mean_key = split(key)
        rate = self.rate + belief.evidence[1].value / 2
        scale = jnp.sqrt(rate) * jnp.exp(-sample_log_gamma(precision_key, self.shape + belief.visits / 2) / 2)
        spread = scale / jnp.sqrt(self.pseudo_count + belief.visits)
        return self.mean_rewards(belief) + spread * sample_normal(mean_key, scale.shape), GaussianNoise(scale)

    def _student(self, belief: ConjugateBelief) -> tuple[Array, Array]:
        """The degrees of freedom and the squared scale of each mean reward's Student t."""
        degrees = 2 * self.shape + belief.visits
        scatter = 2 * self.rate + belief.evidence[1].value
        return degrees, belief.zero_if_terminal(scatter / (degrees * (self.pseudo_count + belief.visits)))

    def reward_spread(self, belief: ConjugateBelief) -> RewardSpread:
        degrees, square = self._student(belief)
        heavy = degrees <= 2
        variance = jnp.where(heavy, square, square * degrees / (degrees - 2))
        return RewardSpread(variance, self.pseudo_count + belief.visits, heavy=belief.zero_if_terminal(heavy))

    def reward_marginals(self, belief: ConjugateBelief) -> Distribution:
        from vsrl_jax.beliefs.distributions import student

        degrees, square = self._student(belief)
        return student(degrees, belief.zero_if_terminal(self.mean_rewards(belief)), jnp.sqrt(square))


@component
class RevealedPrior(BoundedPrior[Array]):
    """The paper's deterministic rewards: uniform over the range until seen once, exact after."""

    def check(self, spec: MDPSpec) -> None:
        _range(spec, "revealed")
        if spec.random_rewards:
            raise InputError("the revealed prior needs deterministic rewards, and these are random. Use beta")
        if spec.stage_dependent and self.stage_dependent is False:
            raise InputError("the revealed prior cannot pool stages whose rewards may differ; drop stage_dependent")

    def no_evidence(self, shape: tuple[int, ...]) -> Array:
        return jnp.zeros(shape)

    def add_evidence(self, key: Array, belief: ConjugateBelief, cells: Cells, rewards: Array) -> Array:
        # Only a cell's first visit is summed, so that the reward is kept exactly.
        if not cells.stage_dependent:
            stages = jnp.arange(len(rewards), dtype=jnp.int32)
            first = jnp.full(belief.visits.size + 1, len(rewards), jnp.int32).at[cells.places + 1].min(stages)
            rewards = jnp.where(first[cells.places + 1] == stages, rewards, 0)
        return jnp.where(belief.visits > 0, belief.evidence, cells.total(rewards))

    def add_log(self, belief: ConjugateBelief, steps: LoggedSteps) -> Array:
        rewards = steps.log.rewards
        table = np.zeros(steps.shape)
        cells, firsts = np.unique(steps.cells, return_index=True)
        table.flat[cells] = rewards[firsts]
        first = steps.lookup(table)
        steps.log.refuse(
            steps.valid & ~np.isclose(rewards, first, 0, 1e-6 * np.abs(rewards).max()),
            lambda row: (
                f"the reward is {rewards[row]:.8g}, but this state and action paid {first[row]:.8g} before, and the "
                "revealed prior needs deterministic rewards. Use beta"
            ),
        )
        return jnp.where(belief.visits > 0, belief.evidence, belief.zero_if_terminal(jnp.asarray(table, float)))

    def reward_totals(self, belief: ConjugateBelief) -> Array:
        return belief.evidence * belief.visits

    def mean_rewards(self, belief: ConjugateBelief) -> Array:
        return jnp.where(belief.visits > 0, belief.evidence, sum(_range(belief.spec, "revealed")) / 2)

    def sample_rewards(self, key: Array, belief: ConjugateBelief) -> tuple[Array, None]:
        low, high = _range(belief.spec, "revealed")
        guess = low + (high - low) * sample_uniform(key, belief.visits.shape)
        return jnp.where(belief.visits > 0, belief.evidence, guess), None

    def reward_shape(self, belief: ConjugateBelief[Array]) -> BetaShape:
        low, high = _range(belief.spec, "revealed")
        seen = belief.visits > 0
        one = jnp.ones(())
        return BetaShape(jnp.where(seen, belief.evidence, low), jnp.where(seen, 0, jnp.asarray(high - low)), one, one)

    def reward_spread(self, belief: ConjugateBelief[Array]) -> RewardSpread:
        return (
            super().reward_spread(belief)._replace(observations=jnp.zeros(belief.visits.shape), is_exact_once_seen=True)
        )
