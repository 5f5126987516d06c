"""How small any agent's Bayesian regret can be on `bandit`: exactly for two arms, and a lower bound for more."""

import math
from typing import Literal, NamedTuple

import numpy as np

from vsrl_jax.core.errors import InputError, check_count, unknown

MAX_EXACT_STEPS = 500  # the work grows as steps^4, and the memory as steps^3
MAX_STEPS = 20_000
MAX_WORK = 10**12  # arms x steps^2 x samples
_BATCH = 32  # samples side by side, few enough to stay in the cache

Means = Literal["uniform", "gaussian"]


class Floor(NamedTuple):
    """A Monte Carlo estimate of a lower bound on total Bayesian regret.

    Attributes:
        value: The estimate.
        error: Its standard error.
    """

    value: float
    error: float


def optimal_regret(steps: int) -> float:
    """The least total Bayesian regret on `bandit:arms=2`, by dynamic programming over the posteriors.

    Args:
        steps: The length of the run, which the optimal agent knows. At most 500.
    """
    check_count("steps", steps, 1, MAX_EXACT_STEPS)
    # values[n][i, j] is the reward to come after n pulls of the first arm with i successes, and j of the second.
    values = [np.zeros((pulls + 1, steps - pulls + 1)) for pulls in range(steps + 1)]
    for step in reversed(range(steps)):
        for pulls in range(step + 1):
            first, second = ((np.arange(n + 1) + 1) / (n + 2) for n in (pulls, step - pulls))
            after_first = values[pulls + 1]
            after_second = values[pulls]
            values[pulls] = np.maximum(
                after_first[:-1] + first[:, None] * (1 + np.diff(after_first, axis=0)),
                after_second[:, :-1] + second * (1 + np.diff(after_second, axis=1)),
            )
    return 2 / 3 * steps - values[0].item()  # the larger of two uniform means is 2/3 on average


def _expected_estimates(truth: np.ndarray, steps: int, means: Means) -> np.ndarray:
    """The mean, given an arm's true mean `[n]`, of the sum of its first `steps` posterior means."""
    pulls = np.arange(steps)[:, None]
    return ((1 + pulls * truth) / (2 + pulls) if means == "uniform" else pulls * truth / (1 + pulls)).sum(0)


def _earnings(rng: np.random.Generator, truth: np.ndarray, steps: int, means: Means) -> np.ndarray:
    """`[steps + 1, n]`: what 0, 1, 2, ... pulls of an arm earn, if each pays the posterior mean before it."""
    shape = (steps, len(truth))
    pulls = np.arange(steps)[:, None]
    rewards = rng.random(shape) < truth if means == "uniform" else truth + rng.standard_normal(shape)
    seen = rewards.cumsum(0) - rewards
    estimates = (1 + seen) / (2 + pulls) if means == "uniform" else seen / (1 + pulls)
    return np.pad(estimates.cumsum(0), ((1, 0), (0, 0)))


def best_split(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each number of pulls, the most earned by sharing them between two sets of arms.

    Args:
        first: `[steps + 1, n]`, what each number of pulls earns from one set, starting with 0 for none.
        second: Likewise for the other.
    """
    best = first.copy()
    for pulls in range(1, len(first)):
        np.maximum(best[pulls:], first[:-pulls] + second[pulls], out=best[pulls:])
    return best


def _relaxed_regrets(rng: np.random.Generator, arms: int, steps: int, means: Means, count: int) -> np.ndarray:
    truths = rng.random((arms, count)) if means == "uniform" else rng.standard_normal((arms, count))
    largest, *others = np.sort(truths, 0)[::-1]
    best = _earnings(rng, largest, steps, means)
    # The best arm's luck has mean 0 and is most of the noise, so it is taken out.
    luck = best[-1] - _expected_estimates(largest, steps, means)
    for truth in others:
        best = best_split(best, _earnings(rng, truth, steps, means))
    return steps * largest - best[-1] + luck


def regret_floor(arms: int, steps: int, means: Means = "uniform", *, samples: int = 256, seed: int = 0) -> Floor:
    """A lower bound on every agent's total Bayesian regret on `bandit`, by information relaxation.

    It is the V-Zero bound of Min, Maglaras and Moallemi (2019). An agent that foresees all rewards shares the
    pulls out as well as it can, but each pull pays only the posterior mean that the earlier ones gave.

    Args:
        arms: How many.
        steps: The length of the run. At most 20,000.
        means: As for `bandit`: `uniform` for Bernoulli arms, or `gaussian`.
        samples: How many bandits to average over. The time grows as arms x steps^2 x samples, at most 10^12.
        seed: For the draws.
    """
    check_count("arms", arms, 1, 10**5)
    check_count("steps", steps, 1, MAX_STEPS)
    check_count("samples", samples, 2, 10**7)
    check_count("seed", seed, 0, 2**32 - 1)
    if means not in ("uniform", "gaussian"):
        raise unknown("kind of means", means, ("uniform", "gaussian"))
    if (work := int(arms) * int(steps) ** 2 * int(samples)) > MAX_WORK:
        raise InputError(f"arms x steps^2 x samples is {work:.1e}, and the limit is {MAX_WORK:.0e}; use fewer samples")
    rng = np.random.default_rng(seed)
    counts = np.diff([*range(0, samples, _BATCH), samples])
    regrets = np.concatenate([_relaxed_regrets(rng, arms, steps, means, count) for count in counts])
    return Floor(float(regrets.mean()), float(regrets.std(ddof=1)) / math.sqrt(samples))
