"""Algorithm 2's loop. Every agent that compresses a posterior sample runs it, with a channel of its own."""

import dataclasses
from typing import cast

import jax.numpy as jnp
from jax import Array

from vsrl_jax.agents.base import BeliefAgent, State
from vsrl_jax.channels.own import OwnRule
from vsrl_jax.channels.protocols import ChannelRule, Compresses, Decision, EpisodeChannel, Info, ReviewsEpisodes
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import component
from vsrl_jax.mdp.policies import AnyPolicy, optimal_policy, void_if
from vsrl_jax.mdp.protocols import Spec, Steps
from vsrl_jax.sampling.bits import split


@component
class Algorithm2(BeliefAgent[State]):
    """Plans for a lossy compression of a posterior sample, which its `channel` makes."""

    _: dataclasses.KW_ONLY
    channel: ChannelRule | Compresses

    @property
    def rule(self) -> ChannelRule[State]:
        """How each episode's channel follows from the belief."""
        return self.channel if offers(self.channel, ChannelRule) else OwnRule(cast(Compresses, self.channel))  # type: ignore[return-value]

    def initial_state(self, spec: Spec) -> State:
        """The prior belief, and whatever the channel keeps beside it."""
        return self.rule.init(self.model_prior.init(spec), spec)

    def compress(self, key: Array, state: State, clock: Clock | None = None) -> EpisodeChannel:
        """The channel that achieves the rate-distortion limit of the current belief (equation 1)."""
        return self.rule.compute(key, state, clock)

    def _one_pass(
        self, key: Array, state: State, clock: Clock | None
    ) -> tuple[EpisodeChannel, object, object, AnyPolicy]:
        channel_key, source_key, codeword_key, tie_key = split(key, 4)
        channel = self.compress(channel_key, state, clock)  # compute the channel
        source = channel.sample(source_key)  # sample M*
        codeword = channel.draw(codeword_key, source)  # sample its compression M_k
        policy = optimal_policy(tie_key, codeword)  # compute the optimal policy of M_k
        return channel, source, codeword, policy

    def plan(self, key: Array, state: State, clock: Clock | None = None) -> tuple[AnyPolicy, State, Info]:
        """The episode's policy, with the channel's figures."""
        channel, _, codeword, policy = self._one_pass(key, state, clock)
        state, info = channel.outcome(codeword)
        return void_if(jnp.isnan(info["rate"]), policy) if "rate" in info else policy, state, info

    def decide(self, key: Array, state: State, clock: Clock | None = None) -> Decision:
        """The models behind what `plan` decides with the same arguments."""
        channel, source, codeword, policy = self._one_pass(key, state, clock)
        return channel.decision(source, codeword, policy)

    def review(self, state: State, trajectory: Steps) -> Info:
        """The figures of a channel that is solved only where the episode went."""
        return self.rule.review(state, trajectory) if offers(self.rule, ReviewsEpisodes) else {}

    def update(self, key: Array, state: State, trajectory: Steps) -> State:
        """The posterior after an episode."""
        return self.rule.update(key, state, trajectory)
