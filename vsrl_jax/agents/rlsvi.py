"""Randomised least-squares value iteration, and its compressed form (the direction of section B.3)."""

import dataclasses
from typing import Self, cast

import jax.numpy as jnp
from jax import Array

from vsrl_jax.agents.algorithm_2 import Algorithm2
from vsrl_jax.agents.base import BeliefAgent, Info
from vsrl_jax.agents.counting import adjusted_q, first_counts
from vsrl_jax.agents.options import model_traits, takes_options_of
from vsrl_jax.agents.traits import Traits
from vsrl_jax.beliefs.catalog import PriorLike
from vsrl_jax.beliefs.conjugate import ConjugateBelief
from vsrl_jax.beliefs.protocols import Belief, plug_in_source
from vsrl_jax.beliefs.tally import Sum
from vsrl_jax.channels.catalog import with_options
from vsrl_jax.channels.models.channel import CompressingState, ModelChannel
from vsrl_jax.channels.models.codebooks import Refines
from vsrl_jax.channels.models.distortions import ModelDistortion
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import assign, component, replace
from vsrl_jax.core.errors import InputError, check_number
from vsrl_jax.mdp.planning import QFunction, greedy_policy
from vsrl_jax.mdp.protocols import Spec, Steps, reward_unit
from vsrl_jax.sampling.bits import sample_normal, split


@component
class RandomisedValues:
    """RLSVI's distribution over Q functions: ridge regression on the targets r + V(s'), plus noise."""

    counts: ConjugateBelief[Sum]
    scale: Array | float

    @classmethod
    def before_data(cls, prior: object, spec: Spec, scale: float | None) -> Self:
        return cls(first_counts(prior, spec), reward_unit(spec) if scale is None else scale)

    def _fitted(self, noise: Array) -> QFunction:
        divisor = self.counts.visits + 1.0
        unbounded = jnp.full(self.counts.spec.horizon, jnp.inf)
        offsets = self.scale * noise / jnp.sqrt(divisor).reshape(-1, *divisor.shape[-2:])
        return QFunction(adjusted_q(self.counts, divisor, offsets, unbounded))

    def sample(self, key: Array) -> QFunction:
        spec = self.counts.spec
        return self._fitted(sample_normal(key, (spec.horizon, spec.states, spec.actions)))

    def mean(self) -> QFunction:
        """The fit without noise."""
        return self._fitted(jnp.zeros(()))

    source = plug_in_source

    def update(self, key: Array, trajectory: Steps) -> Self:
        return replace(self, counts=self.counts.update(key, trajectory))


@component
class RLSVI(BeliefAgent[Belief]):
    """Tabular RLSVI: acts on one Q function, with noise N(0, scale^2 / (n + 1)) in each backup.

    Departures: the scale is constant, not a schedule from a regret proof, and stages share their data
    unless the tables are stage-dependent.

    Attributes:
        scale: The standard deviation of the noise in a backup with no data; by default the rewards' scale.
    """

    _: dataclasses.KW_ONLY
    scale: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("scale", self.scale, 0)

    def initial_state(self, spec: Spec) -> RandomisedValues:
        return RandomisedValues.before_data(self.prior, spec, self.scale)

    def plan(self, key: Array, state: Belief, clock: Clock | None = None) -> tuple[Array, Belief, Info]:
        noise_key, tie_key = split(key)
        return greedy_policy(tie_key, state.sample(noise_key).optimal_q()), state, {}


@takes_options_of(ModelChannel)
@component
class RDRLSVI(Algorithm2[CompressingState]):
    """VSRL's compression applied to RLSVI's sampled Q functions (ours). With no target, `fraction` is 0.8.

    Attributes:
        scale: As for `rlsvi`.
    """

    _: dataclasses.KW_ONLY
    scale: float | None = None

    def __init__(
        self,
        prior: PriorLike = None,
        *,
        label: str | None = None,
        channel: ModelChannel | None = None,
        scale: float | None = None,
        **options: object,
    ) -> None:
        channel = with_options(ModelChannel, channel, options)
        if isinstance(channel.distortion, ModelDistortion) or offers(channel.codebook, Refines):
            raise InputError("rd_rlsvi has Q functions and no models, so it takes only q_star, with samples or shrunk")
        check_number("scale", scale, 0)
        assign(self, scale=scale)
        super().__init__(prior, label=label, channel=channel)

    def traits(self) -> Traits:
        traits = model_traits(self.prior, cast(ModelChannel, self.channel))
        return traits._replace(ours=True, options={**(traits.options or {}), "scale": self.scale})

    def initial_state(self, spec: Spec) -> CompressingState:
        """The distribution over Q functions takes the belief's place."""
        return self.rule.init(RandomisedValues.before_data(self.prior, spec, self.scale), spec)
