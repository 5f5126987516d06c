"""Posterior sampling (Algorithm 1), and its two variants that explore less and more."""

import dataclasses

import jax
from jax import Array

from vsrl_jax.agents.base import BeliefAgent, Decision, Info
from vsrl_jax.agents.traits import Traits
from vsrl_jax.beliefs.protocols import Belief, belief_info, plug_in_source
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import component
from vsrl_jax.core.errors import check_count, check_number
from vsrl_jax.mdp.planning import greedy_policy, optimal_q
from vsrl_jax.mdp.policies import AnyPolicy, optimal_policy
from vsrl_jax.sampling.bits import split


@component
class PSRL(BeliefAgent[Belief]):
    """Posterior sampling: plan for one model drawn from the belief (Algorithm 1)."""

    def traits(self) -> Traits:
        return Traits(takes_prior=True, sparse_rows=True)

    def decide(self, key: Array, state: Belief) -> Decision:
        """The optimal policy of one posterior sample."""
        model_key, tie_key = split(key)
        model = state.sample(model_key)
        return Decision(model, model, optimal_policy(tie_key, model))

    def plan(self, key: Array, state: Belief, clock: Clock | None = None) -> tuple[AnyPolicy, Belief, Info]:
        """The policy of `decide`."""
        return self.decide(key, state).policy, state, belief_info(state)


@component
class TemperedPSRL(BeliefAgent[Belief]):
    """PSRL on a sample mixed with the posterior mean (ours). It explores less, and compresses nothing.

    Attributes:
        shrinkage: The mean's weight. At 0 this is `psrl`, and at 1 `greedy`.
    """

    _: dataclasses.KW_ONLY
    shrinkage: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("shrinkage", self.shrinkage, 0, 1)

    def traits(self) -> Traits:
        return Traits(takes_prior=True, shown=(("shrinkage", False),), ours=True, sparse_rows=True)

    def decide(self, key: Array, state: Belief) -> Decision:
        model_key, tie_key = split(key)
        truth = state.sample(model_key)
        model = truth.mix(state.mean(), self.shrinkage)
        return Decision(truth, model, optimal_policy(tie_key, model))

    def plan(self, key: Array, state: Belief, clock: Clock | None = None) -> tuple[AnyPolicy, Belief, Info]:
        """The policy of `decide`."""
        return self.decide(key, state).policy, state, belief_info(state)


@component
class OptimisticPSRL(BeliefAgent[Belief]):
    """Acts on the largest Q* among `samples` posterior draws, as in Osband's TabulaRL. One sample is PSRL.

    Attributes:
        samples: How many models to draw in each episode.
    """

    _: dataclasses.KW_ONLY
    samples: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("samples", self.samples)

    def traits(self) -> Traits:
        return Traits(takes_prior=True, samples=self.samples, sparse_rows=True)

    def plan(self, key: Array, state: Belief, clock: Clock | None = None) -> tuple[Array, Belief, Info]:
        model_key, tie_key = split(key)
        models, _ = plug_in_source(state, model_key, self.samples)
        return greedy_policy(tie_key, jax.vmap(optimal_q)(models).max(0)), state, belief_info(state)
