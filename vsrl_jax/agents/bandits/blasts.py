"""The bandit agents that decide what to learn: BLASTS and BLAIDS (Arumugam and Van Roy 2021)."""

import dataclasses
from typing import cast

import jax.numpy as jnp
from jax import Array

from vsrl_jax.agents.bandits.base import check_bandit, over_all_arms, sampled_means, unit_in
from vsrl_jax.agents.bandits.ids import best_arm, gaps_and_gains, least_ratio
from vsrl_jax.agents.base import BeliefAgent, Info
from vsrl_jax.agents.traits import Traits
from vsrl_jax.beliefs.finite import rate_cap
from vsrl_jax.beliefs.protocols import Belief, belief_info
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import component, fill_in
from vsrl_jax.core.errors import InputError, check_count, check_number
from vsrl_jax.mdp.policies import AnyPolicy, void_if
from vsrl_jax.mdp.protocols import Spec
from vsrl_jax.rate_distortion.batched import solve_each
from vsrl_jax.rate_distortion.channel import Target
from vsrl_jax.rate_distortion.solver import MAX_ITERATIONS, TOLERANCE, check_solver, solve

_PASSES = 20  # more gave no less regret
_LEAST_RATIO = 1e-8  # the ratio is 0 once all samples agree on the best arm


@component
class TargetArmAgent(BeliefAgent[Belief]):
    """A base for agents that learn about a good enough arm, chosen by a channel from samples to all arms.

    Attributes:
        samples: N, the posterior samples drawn at each step. A finite belief with no more models gives them all.
        multiplier: b. The channel has the least rate + b x squared regret. Without it, b adapts: it is the step's
            number over the least variance-based information ratio, with regret in units of the rewards' scale.
        growing: Whether the adaptive b has the step's number in it (ours). Its source's has not, and gets stuck.
        passes: Stop the solver after so many plain passes from an even start; by default 20 for the adaptive b.
        tolerance: Solve to this certified gap, in nats. With a fixed multiplier it is 0.01 by default.
        max_iterations: The most passes towards that gap; by default 5,000.
    """

    _: dataclasses.KW_ONLY
    samples: int = 64
    multiplier: float | None = None
    growing: bool = True
    passes: int | None = None
    tolerance: float | None = None
    max_iterations: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("samples", self.samples)
        check_number("multiplier", self.multiplier, 0)
        asks_for_a_gap = self.tolerance is not None or self.max_iterations is not None
        if self.passes is not None and asks_for_a_gap:
            raise InputError("passes fixes the solver's work, so it cannot go with tolerance or max_iterations")
        if self.multiplier is None and not asks_for_a_gap:
            fill_in(self, passes=_PASSES)
        if self.passes is None:
            fill_in(self, tolerance=TOLERANCE, max_iterations=MAX_ITERATIONS)
            check_solver(*self._solver)
        else:
            check_count("passes", self.passes, 1, MAX_ITERATIONS)

    @property
    def _solver(self) -> tuple[float, int]:
        return cast(float, self.tolerance), cast(int, self.max_iterations)

    def traits(self) -> Traits:
        """N samples cap its rate at log N."""
        usual = (
            ("max_iterations", MAX_ITERATIONS),
            ("passes", _PASSES) if self.multiplier is None else ("tolerance", TOLERANCE),
        )
        shown = (("growing", True),) if self.growing and self.multiplier is None else ()
        cap = rate_cap(self.prior, self.samples)
        return Traits(takes_prior=True, rate_cap=cap, samples=self.samples, shown=shown, usual=usual)

    def initial_state(self, spec: Spec) -> Belief:
        """The prior belief. Anything but a bandit is refused."""
        check_bandit(type(self).__name__.lower(), spec)
        return super().initial_state(spec)

    def channel(self, belief: Belief, clock: Clock | None, means: Array, weights: Array) -> tuple[Array, Info]:
        """The channel `[N, A]` from samples of the arms' `means` `[N, A]`, with their `weights` `[N]`, to a target arm.

        With it come its figures.
        """
        multiplier: Array | float | None = self.multiplier
        if multiplier is None:
            ratio = least_ratio(*gaps_and_gains(means, weights, best_arm(means))).ratio
            steps = clock.episode + 1.0 if self.growing and clock is not None else 1.0
            multiplier = steps / (ratio + _LEAST_RATIO) / unit_in(belief) ** 2
        costs = (means.max(1, keepdims=True) - means) ** 2
        if self.passes is None:
            channel = solve(costs, weights, Target("multiplier", multiplier), *self._solver)
            names = ("rate", "distortion", "threshold", "gap", "status", "multiplier")
            return channel.probs, {name: vars(channel)[name] for name in names}
        stopped = solve_each(multiplier * costs.T, weights, self.passes)
        probs = stopped.probs.T
        distortion = (weights * (probs * costs).sum(1)).sum()
        figures = {
            "rate": (weights * stopped.divergences()).sum(),
            "gap": stopped.gap,
            "multiplier": jnp.asarray(multiplier, float),
        }
        return probs, figures | {"distortion": distortion, "threshold": distortion}


@component
class BLASTS(TargetArmAgent):
    """Blahut-Arimoto satisficing Thompson sampling, for bandits (Arumugam and Van Roy 2021).

    It plays each arm with the chance that it is the target. At a huge multiplier that is Thompson sampling.
    """

    def plan(self, key: Array, state: Belief, clock: Clock | None = None) -> tuple[AnyPolicy, Belief, Info]:
        means, weights = sampled_means(key, state, self.samples)
        channel, figures = self.channel(state, clock, means, weights)
        # Drawing a sample, and then an arm from its row, is drawing from the channel's marginal.
        policy = over_all_arms((weights[:, None] * channel).sum(0)[None, None], state)
        return policy, state, figures | belief_info(state)


@component
class BLAIDS(TargetArmAgent):
    """Blahut-Arimoto information-directed sampling, for bandits (Arumugam and Van Roy 2021).

    It is `ids` with the channel's target in place of the best arm, in both the gap and the gain.
    """

    def plan(self, key: Array, state: Belief, clock: Clock | None = None) -> tuple[AnyPolicy, Belief, Info]:
        means, weights = sampled_means(key, state, self.samples)
        channel, figures = self.channel(state, clock, means, weights)
        mixture = least_ratio(*gaps_and_gains(means, weights, channel))
        policy = void_if(jnp.isnan(mixture.ratio), over_all_arms(mixture.policy(means.shape[1]), state))
        return policy, state, figures | belief_info(state) | {"variance_ratio": mixture.ratio}
