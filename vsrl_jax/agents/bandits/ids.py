"""Information-directed sampling (Russo and Van Roy 2018), in memory that is linear in the arms."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from vsrl_jax.agents.bandits.base import check_bandit, over_all_arms, sampled_means
from vsrl_jax.agents.base import BeliefAgent, Info
from vsrl_jax.agents.traits import Traits
from vsrl_jax.beliefs.gaussian import exact_matmul
from vsrl_jax.beliefs.protocols import Belief, belief_info
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import component
from vsrl_jax.core.errors import check_count
from vsrl_jax.mdp.policies import AnyPolicy, void_if
from vsrl_jax.mdp.protocols import Spec
from vsrl_jax.xla import loops

_TINY = 1e-30


class Mixture(NamedTuple):
    """Plays the arm `second` with chance `share`, and else `first`. `ratio` is its gap^2 / gain."""

    first: Array
    second: Array
    share: Array
    ratio: Array

    def policy(self, arms: int) -> Array:
        """The chance of each of the `arms`, as a policy `[1, 1, A]`."""
        index = jnp.arange(arms)
        return ((1 - self.share) * (index == self.first) + self.share * (index == self.second))[None, None]


def best_arm(means: Array) -> Array:
    """The channel `[N, A]` from each sample of `means` `[N, A]` to its best arm."""
    return (means.argmax(1)[:, None] == jnp.arange(means.shape[1])[None]).astype(means.dtype)


def gaps_and_gains(means: Array, weights: Array, target: Array) -> tuple[Array, Array]:
    """For each arm, E[target's mean - arm's mean] and Var(E[arm's mean given the target]).

    Args:
        means: `[N, A]`, the arms' means in each sample.
        weights: `[N]`, the samples' probabilities.
        target: `[N, A]`, the chance that each arm is the one to learn about, given each sample.
    """
    samples, arms = means.shape
    # Each sample's own shortfall, so that an arm which is always the target has a gap of exactly 0.
    gaps = (weights[:, None] * ((target * means).sum(1, keepdims=True) - means)).sum(0)
    joint = weights[:, None] * target
    scaled = joint * lax.rsqrt(joint.sum(0, keepdims=True) + _TINY)
    centred = means - (weights[:, None] * means).sum(0, keepdims=True)
    if arms <= samples:
        return gaps, (exact_matmul(scaled.T, centred) ** 2).sum(0)
    # The same quadratic form, through an [N, N] matrix in place of an [A, A] one.
    return gaps, jnp.maximum((centred * exact_matmul(exact_matmul(scaled, scaled.T), centred)).sum(0), 0)


def _best_partner(arm: Array, gaps: Array, gains: Array) -> Mixture:
    """The best mixture that includes `arm`. The ratio is convex in the share, with its least value in closed form."""
    more_gap = gaps - gaps[arm]
    more_gain = gains - gains[arm]
    trade_off = jnp.sign(more_gap) * jnp.sign(more_gain) > 0
    stationary = jnp.clip(gaps[arm] / more_gap - 2 * gains[arm] / more_gain, 0, 1)
    shares = jnp.where(trade_off, stationary, (more_gap < 0) | (more_gain > 0))
    gap, gain = ((1 - shares) * x[arm] + shares * x for x in (gaps, gains))
    ratios = gap**2 / (gain + _TINY)
    partner = ratios.argmin()
    return Mixture(arm, partner, shares[partner], ratios[partner])


def least_ratio(gaps: Array, gains: Array) -> Mixture:
    """The distribution over arms with the least gap^2 / gain. Two arms always suffice.

    Each pass keeps one arm of the pair and finds its best partner. The ratio is convex in (gap, gain), so a pair
    that neither arm can improve on is the best of all.

    Args:
        gaps: `[A]`. If any is 0 or less, the arm with the least is played.
        gains: `[A]`, not negative.
    """
    greedy = gaps.argmin()
    gaps = jnp.maximum(gaps, 0)

    def improve(pair: tuple[Mixture, Mixture]) -> tuple[Mixture, Mixture]:
        return pair[1], _best_partner(pair[1].second, gaps, gains)

    alone = Mixture(greedy, greedy, jnp.zeros_like(gaps[0]), gaps[greedy] ** 2 / (gains[greedy] + _TINY))
    return loops.while_loop(lambda pair: pair[1].ratio < pair[0].ratio, improve, improve((alone, alone)))[0]


@component
class IDS(BeliefAgent[Belief]):
    """Variance-based information-directed sampling, for bandits (Russo and Van Roy 2018).

    It plays the mixture of arms with the least gap^2 / gain. An arm's gap is its expected regret, and its gain
    is the variance of its expected reward given which arm is best.

    Attributes:
        samples: N, the posterior samples drawn at each step. A finite belief with no more models gives them all.
    """

    _: dataclasses.KW_ONLY
    samples: int = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("samples", self.samples)

    def traits(self) -> Traits:
        return Traits(takes_prior=True, samples=self.samples)

    def initial_state(self, spec: Spec) -> Belief:
        """The prior belief. Anything but a bandit is refused."""
        check_bandit("ids", spec)
        return super().initial_state(spec)

    def plan(self, key: Array, state: Belief, clock: Clock | None = None) -> tuple[AnyPolicy, Belief, Info]:
        means, weights = sampled_means(key, state, self.samples)
        mixture = least_ratio(*gaps_and_gains(means, weights, best_arm(means)))
        policy = void_if(jnp.isnan(mixture.ratio), over_all_arms(mixture.policy(means.shape[1]), state))
        return policy, state, {"variance_ratio": mixture.ratio} | belief_info(state)
