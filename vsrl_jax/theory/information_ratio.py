"""Satisficing regret, information gain and their ratio (section 5.1).

The compressed MDP is the channel's output on the true one. The agent plans for an independent codeword
with the same marginal, so an episode tells it about the compressed MDP only through the true MDP.
"""

import functools
import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import rel_entr

from vsrl_jax.agents.base import Agent
from vsrl_jax.agents.psrl import PSRL
from vsrl_jax.agents.vsrl import VSRL
from vsrl_jax.beliefs.finite import FiniteBelief, is_exact_source
from vsrl_jax.beliefs.protocols import Belief, DrawsEnvironments
from vsrl_jax.channels.models.channel import CompressingState, ModelChannel
from vsrl_jax.core.capabilities import offers, require
from vsrl_jax.core.components import component, select
from vsrl_jax.core.errors import InputError, check_count
from vsrl_jax.mdp.noise import BernoulliNoise, step_cells
from vsrl_jax.mdp.planning import even_greedy_policy, optimal_q, optimal_value
from vsrl_jax.mdp.protocols import HasLikelihood, Model, Plannable, Steps, Trajectory
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import split
from vsrl_jax.sampling.categorical import sample_index
from vsrl_jax.simulation.episodes import Episode

MAX_ENUMERATED = 2**20
_CHEAP = 2**12  # enumerated unasked; more would swamp a run that measures every episode
_RESOLUTION = 1e-6  # of a divergence in float32


class Information(NamedTuple):
    """One episode's quantities, given the history before it.

    Attributes:
        satisficing_regret: The expected regret within the compressed MDP.
        expected_regret: The expected regret within the true MDP.
        information_gain: The mutual information of the compressed MDP with the episode, in nats.
        information_error: Its Monte Carlo standard error; 0 if enumerated.
        information_bias: Its estimated bias from a plug-in source: the change when half the samples are dropped.
        information_ratio: `satisficing_regret`^2 / `information_gain`; NaN for 0 / 0, which is undefined.
    """

    satisficing_regret: Array
    expected_regret: Array
    information_gain: Array
    information_error: Array
    information_bias: Array
    information_ratio: Array


def _divergence(log_likelihoods: Array, weights: Array, probs: Array) -> Array:
    """KL from the codeword's posterior after an episode to its distribution before."""
    posterior = jax.nn.softmax(jnp.log(weights) + log_likelihoods)
    after, before = ((source[:, None] * probs).sum(0) for source in (posterior, weights / weights.sum()))
    return jnp.maximum(jnp.where(before > 0, rel_entr(after, before), 0).sum(), 0)


def _likelihoods(sources: HasLikelihood, trajectory: Steps) -> Array:
    return jax.vmap(lambda model: model.log_likelihood(trajectory))(sources)


def _sampled(key: Array, sources: HasLikelihood, weights: Array, probs: Array, policies: Array) -> tuple[Array, Array]:
    """The divergence of one simulated episode, with all the sources and with the half that holds the truth."""
    truth_key, policy_key, act_key = split(key, 3)
    truth = sample_index(truth_key, weights)
    policy = policies[sample_index(policy_key, (weights[:, None] * probs).sum(0))]
    likelihoods = _likelihoods(sources, select(sources, truth).rollout(act_key, policy))
    half = jnp.where(jnp.arange(len(weights)) % 2 == truth % 2, weights, 0)
    return _divergence(likelihoods, weights, probs), _divergence(likelihoods, half, probs)


def _outcome_shape(belief: Belief) -> tuple[int, ...] | None:
    """The digits that number every (true model, states, actions, coin flips), if they are few enough."""
    if not isinstance(belief, FiniteBelief) or not isinstance(belief.models.noise, BernoulliNoise | None):
        return None
    spec = belief.spec
    faces = 1 if belief.models.noise is None else 2
    steps = (spec.states, spec.actions, faces) * spec.horizon
    return shape if math.prod(shape := (len(belief.weights), spec.states, *steps)) <= MAX_ENUMERATED else None


def _enumerated(shape: tuple[int, ...], sources: TabularMDP, weights: Array, probs: Array, policies: Array) -> Array:
    marginal = (weights[:, None] * probs).sum(0)

    def term(number: Array) -> Array:
        digits = jnp.stack(jnp.unravel_index(number, shape))
        model = select(sources, digits[0])
        states = digits[2::3]
        actions = digits[3::3]
        heads = digits[4::3]
        states = jnp.concatenate([digits[1:2], states])
        trajectory = Trajectory(states, actions, heads, ~jnp.asarray(model.terminal)[states[:-1]])
        cells = step_cells(model, trajectory)
        paid = model.rewards[cells] if model.noise is None else jnp.asarray(model.reward_range)[heads]
        likelihoods = _likelihoods(sources, trajectory._replace(rewards=paid))
        # A step after the end has no likelihood, so just one of its outcomes is counted.
        counted = (trajectory.valid | ((states[1:] == states[:-1]) & (heads == 0))).all()
        choices = policies[:, jnp.arange(model.horizon), states[:-1], actions].prod(1)
        chance = weights[digits[0]] * model.initial[states[0]] * jnp.exp(likelihoods[digits[0]]) * counted
        return jnp.where(chance > 0, chance * (marginal * choices).sum() * _divergence(likelihoods, weights, probs), 0)

    return lax.map(term, jnp.arange(math.prod(shape)), batch_size=math.gcd(math.prod(shape), 2**6 * 3**3)).sum()


def _regret(models: Model, weights: Array, policies: Array, marginal: Array) -> Array:
    values = lax.map(lambda policy: jax.vmap(lambda model: model.policy_value(policy))(models), policies)
    return (marginal[:, None] * weights[None] * (jax.vmap(optimal_value)(models)[None] - values)).sum()


def _supported(agent: object) -> bool:
    return isinstance(agent, PSRL) or (
        isinstance(agent, VSRL) and isinstance(agent.channel, ModelChannel) and not agent.channel.per_component
    )


def _weighable(models: Plannable) -> HasLikelihood:
    return require(models, HasLikelihood, "the information ratio")


@functools.partial(jax.jit, static_argnames=("rollouts", "samples", "exact"))
def information(
    key: Array,
    agent: Agent,
    state: Belief | CompressingState,
    *,
    rollouts: int = 256,
    samples: int = 32,
    exact: bool | None = None,
) -> Information:
    """The quantities of section 5.1 for the next episode of a `PSRL` or `VSRL` agent.

    Args:
        key: For the source's samples and the simulated episodes.
        agent: PSRL counts as the lossless channel.
        state: The agent's state.
        rollouts: Simulated episodes for the Monte Carlo estimate.
        samples: The size of PSRL's plug-in source; VSRL uses its own.
        exact: Whether to enumerate the episodes; by default, if the belief is finite with at most 4,096 cases.
    """
    if not _supported(agent):
        raise InputError(
            "the information ratio is defined for psrl, and for vsrl with one channel over whole models, "
            "such as vsrl:fraction=0.8"
        )
    check_count("rollouts", rollouts, 2)
    source_key, rollout_key = split(key)
    belief = state.belief if isinstance(state, CompressingState) else state
    if isinstance(agent, VSRL):
        assert isinstance(state, CompressingState)
        compression = cast(ModelChannel, agent.channel).compute(source_key, state, None)
        sources = _weighable(compression.sources)
        weights = compression.weights
        codewords = _weighable(compression.codewords)
        probs = compression.channel.probs
    else:
        drawn, weights = belief.source(source_key, samples)
        sources = codewords = _weighable(drawn)
        probs = jnp.eye(len(weights))
    marginal = (weights[:, None] * probs).sum(0)
    policies = even_greedy_policy(jax.vmap(optimal_q)(codewords))
    satisficing = _regret(codewords, marginal, policies, marginal)
    expected = _regret(sources, weights, policies, marginal)

    is_whole = is_exact_source(belief, len(weights))
    shape = _outcome_shape(belief) if is_whole else None
    error = jnp.zeros(())
    bias = jnp.zeros(())
    if exact and shape is None:
        raise InputError(
            "enumeration needs a finite belief of no more models than samples, with exact or Bernoulli rewards and "
            f"at most {MAX_ENUMERATED:,} episodes"
        )
    if shape is not None and (math.prod(shape) <= _CHEAP if exact is None else exact):
        assert isinstance(sources, TabularMDP)
        gain = _enumerated(shape, sources, weights, probs, policies)
    else:
        if offers(belief, DrawsEnvironments):  # the same draws, now with the belief's reward likelihood
            sources = _weighable(jax.vmap(belief.sample_environment)(split(source_key, len(weights))))
        whole, half = jax.vmap(lambda k: _sampled(k, sources, weights, probs, policies))(split(rollout_key, rollouts))
        gain = whole.mean()
        error = whole.std(ddof=1) / math.sqrt(rollouts)
        bias = bias if is_whole else half.mean() - gain

    unresolved = jnp.where(satisficing**2 < _RESOLUTION, jnp.nan, jnp.inf)
    return Information(
        satisficing, expected, gain, error, bias, jnp.where(gain < _RESOLUTION, unresolved, satisficing**2 / gain)
    )


@component
class InformationProbe:
    """Records satisficing regret, information gain and their ratio in each episode, for psrl and the paper's vsrl.

    Attributes:
        rollouts: Simulated episodes for each estimate.
        samples: The size of PSRL's plug-in source; VSRL uses its own.
    """

    rollouts: int = 64
    samples: int = 32

    def __post_init__(self) -> None:
        check_count("rollouts", self.rollouts, 2, 2**16)
        check_count("samples", self.samples, 2, 2**12)

    def __call__(self, episode: Episode) -> dict[str, Array]:
        episode.require_resets("information")
        if not _supported(episode.agent):
            return {}
        figures = information(episode.key, episode.agent, episode.state, rollouts=self.rollouts, samples=self.samples)
        return figures._asdict()
