"""The default multiplier, b = scale x sqrt(T / s^2). docs/channels.md derives it.

T is how often a place will still be met, and s^2 the variance of one observation there. Too small a b can end
exploration for good, whereas too large a one only gives PSRL. So of two estimates, the one with the larger b is taken.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from vsrl_jax.channels.statewise.kernel import ActionChannels, regrets, solve_at, solve_near
from vsrl_jax.core.components import component
from vsrl_jax.xla.fusion import contract, max_over, min_over, sum_over, unfused
from vsrl_jax.xla.lanes import elementwise

PASSES = 4  # acting on the mean given a message needs only a rough channel


def _derived_scale(actions: Array) -> Array:
    """The scale that minimises the bound sqrt(2 A s^2 T rate) + T distortion, where the rate is ln A."""
    actions = jnp.maximum(actions, 2)
    return jnp.sqrt(2 * jnp.log(actions) / actions)


class Doubt(NamedTuple):
    """What is in doubt among the contenders, which are the actions that are best in some sample.

    Attributes:
        plausible: `[A, ...]`, marks the actions that in some sample have no more regret than the best contender has
            on average. Few samples show few of many equal actions as contenders, and most of them as plausible.
        deviation: The root of the mean variance of their values, without what they share.
        observations: The harmonic mean of their visits + 1. If each has the variance s^2 / (visits + 1), then s^2
            is this times the mean variance.
    """

    plausible: Array
    deviation: Array
    observations: Array


def _doubt(costs: Array, visits: Array) -> Doubt:
    count = costs.shape[1]
    least = unfused(min_over(costs, 1))
    means = unfused(sum_over(costs, 1) / count)
    contends = least == 0
    contenders = sum_over(contends.astype(costs.dtype), 0)
    plausible = least <= min_over(jnp.where(contends, means, jnp.inf), 0)[None]

    # In units of the largest mean regret, so that no square overflows or vanishes. Each contender's regret is 0 in
    # some sample, so a mean square less a squared mean loses little to rounding.
    unit = unfused(max_over(jnp.where(contends, means, 0), 0))
    weights = unfused(contends / jnp.where(unit > 0, unit, 1)[None])
    scaled = costs * weights[:, None]
    scaled_means = means * weights
    variances = unfused(contract(scaled, scaled, 1) / count - scaled_means**2)
    totals = sum_over(scaled, 0)
    shared = unfused(contract(totals, totals, 0) / count - sum_over(scaled_means, 0) ** 2) / contenders
    # Taking out what K actions share leaves K - 1 independent variances.
    variance = jnp.maximum(sum_over(variances, 0) - shared, 0) / jnp.maximum(contenders - 1, 1)
    return Doubt(plausible, unit * jnp.sqrt(variance), contenders / sum_over(contends / (visits + 1), 0))


def doubt_of(costs: Array, visits: Array) -> Doubt:
    """At each place, from the samples' regrets `costs` `[A, N, ...]` and each action's `visits` `[A, ...]`."""
    return elementwise(_doubt, 2, 1)(costs, visits)


class Past(NamedTuple):
    """What the samples have shown so far at each place.

    Attributes:
        widest: `[...]`, the largest deviation that they have had.
        plausible: `[A, ...]`, whether each action has ever been plausible.
    """

    widest: Array | float = 0.0
    plausible: Array | bool = False


@component
class Solver:
    """Finds the channels of least rate + b x regret.

    Attributes:
        fresh: How many of the samples, from the first, are of the present belief.
        multiplier: b, if it is fixed.
        scale: Of the default b, unless it is to be derived.
        episodes_left: With the coming one.
    """

    fresh: int
    multiplier: Array | float | None
    scale: Array | float | None
    episodes_left: Array

    def solve(self, samples: Array, visits: Array, shares: Array, past: Past) -> tuple[ActionChannels, Past]:
        """The channels, and the past with these samples in it.

        Args:
            samples: `[A, N, ...]`.
            visits: `[A, ...]`, of each action.
            shares: `[...]`, of the coming episodes that can be expected to meet each place.
            past: Before these samples.
        """
        costs = regrets(samples)
        if self.multiplier is not None:
            return solve_at(costs, jnp.asarray(self.multiplier, float), self.fresh, PASSES), past
        doubt = doubt_of(costs, visits)
        widest = jnp.maximum(past.widest, doubt.deviation)
        plausible = doubt.plausible | past.plausible
        # Doubt that comes from later states does not fall with the visits here, and would otherwise pass for noise.
        noise = jnp.minimum(doubt.deviation * jnp.sqrt(doubt.observations), widest)
        scale = _derived_scale(sum_over(plausible.astype(float), 0)) if self.scale is None else self.scale
        multiplier = jnp.where(scale == 0, 0, scale * jnp.sqrt(self.episodes_left * shares) / noise)
        return solve_near(costs, multiplier, self.fresh, PASSES), Past(widest, plausible)
