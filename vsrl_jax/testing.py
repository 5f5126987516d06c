"""Contract checks for your own components; the built-in ones pass the same. Each raises `AssertionError`."""

from collections.abc import Mapping
from typing import Protocol, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from vsrl_jax.agents.base import Agent
from vsrl_jax.agents.catalog import make_agent
from vsrl_jax.agents.traits import prior_of
from vsrl_jax.agents.vsrl import VSRL
from vsrl_jax.beliefs.catalog import PriorLike, make_prior
from vsrl_jax.beliefs.protocols import Belief, ConsultsTruth
from vsrl_jax.channels.catalog import ChannelLike
from vsrl_jax.channels.models.catalog import CODEBOOKS, DISTORTIONS
from vsrl_jax.channels.models.codebooks import Codebook
from vsrl_jax.channels.models.distortions import Distortion
from vsrl_jax.core.capabilities import offers, require
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import select
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.measures import MEASURES
from vsrl_jax.envs.catalog import EnvLike, make_env
from vsrl_jax.envs.worlds.episodes import rollout
from vsrl_jax.envs.worlds.protocols import World, WorldSpec, WorldTrajectory
from vsrl_jax.mdp.planning import greedy_policy, optimal_q, optimal_value
from vsrl_jax.mdp.policies import RandomPolicy, tabulated
from vsrl_jax.mdp.products.model import ProductMDP
from vsrl_jax.mdp.protocols import Environment, HasBackup, HasPolicyValues, Model, Plannable, Policy, Spec, Steps
from vsrl_jax.simulation.episodes import first_carry, simulate

__all__ = [
    "check_agent",
    "check_belief",
    "check_channel",
    "check_codebook",
    "check_distortion",
    "check_environment",
    "check_model",
    "check_policy",
    "check_world",
]

_ENV = "riverswim:states=3,horizon=4"
Named = str | Mapping[str, object]


class CellModel(Protocol):
    """A model given by tables."""

    @property
    def transitions(self) -> Array: ...

    @property
    def rewards(self) -> Array: ...


def _close(left: ArrayLike, right: ArrayLike) -> np.ndarray:
    return np.isclose(left, right, rtol=1e-4, atol=1e-5)


def _require(condition: ArrayLike, message: str) -> None:
    if not np.all(condition):
        raise AssertionError(message)


def _check_models(models: Plannable, what: str) -> None:
    """A batch of models has finite tables whose rows are distributions."""
    for part in models.components if isinstance(models, ProductMDP) else [models]:
        _require(all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(part)), f"{what} must be finite")
        if offers(part, CellModel):
            rows = np.asarray(part.transitions)
            _require((rows >= 0).all() and np.allclose(rows.sum(-1), 1, atol=1e-4), f"rows of {what} must sum to 1")


def _uniform(spec: Spec) -> Array:
    return jnp.full((spec.horizon, spec.states, spec.actions), 1 / spec.actions)


def _belief_and_sources(env: EnvLike) -> tuple[Belief, Plannable]:
    belief = make_prior().init(make_env(env).spec)
    return belief, jax.jit(lambda belief: belief.source(jax.random.key(0), 4)[0])(belief)


def check_environment(env: EnvLike) -> None:
    """Its draws are valid models that match its spec, and their optimal policies reach V*.

    Args:
        env: The environment, or its spec. Its states must fit in a table.
    """
    env = make_env(env)
    spec = env.spec

    def examine(key: Array) -> tuple[Model, Array, Array, Steps]:
        model = require(env.sample(key), Model, "a true model")
        sizes = [(s.states, s.actions, s.horizon, s.reward_range, s.random_rewards) for s in (model.spec, spec)]
        _require(sizes[0] == sizes[1], f"a drawn model must match the spec: {sizes[0]} is not {sizes[1]}")
        value = model.policy_value(greedy_policy(key, optimal_q(model)))
        return model, value, optimal_value(model), model.rollout(key, _uniform(spec))

    models, value, best, episodes = jax.jit(jax.vmap(examine))(jax.random.split(jax.random.key(0), 4))
    _check_models(models, "the true model")
    _require(_close(value, best), "the greedy policy of Q* must have the value V*")
    _require((episodes.states >= 0) & (episodes.states < spec.states), "a rollout must stay among the states")
    if spec.reward_range is not None:
        low, high = np.array(spec.reward_range, np.float32)
        paid = np.asarray(episodes.rewards)[np.asarray(episodes.valid)]
        _require((low <= paid) & (paid <= high), "every reward must lie in the declared range")


def _world_episodes(env: Environment, policy: Policy) -> WorldTrajectory:
    """Eight episodes. Each call traces anew, and so shows what the code draws or counts in Python."""

    def episode(key: Array) -> WorldTrajectory:
        world_key, episode_key = jax.random.split(key)
        return rollout(episode_key, require(env.sample(world_key), World, "a world"), policy)

    return jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 8))


def check_world(world: World | Environment | Named) -> None:
    """It is a pytree and runs under `jit`. What it gives fits its spec, is finite, and depends on its keys alone.

    Args:
        world: The world, its spec, or an environment that draws worlds. It is played with random actions.
    """
    try:
        env = make_env(world)
        _require(
            isinstance(env.spec, WorldSpec), "a world's spec must be a WorldSpec; for a table use check_environment"
        )
        episodes, again = (_world_episodes(env, RandomPolicy(env.spec.actions)) for _ in range(2))
    except InputError as error:
        raise AssertionError(str(error)) from error
    except TypeError as error:
        raise AssertionError(f"reset(key) and step(key, state, action) must trace under jit: {error}") from error
    for what, values, first in (("observation", episodes.observations, 0), ("reward", episodes.rewards, 1)):
        broken = np.flatnonzero(~np.isfinite(values).reshape(*values.shape[:2], -1).all((0, 2))) + first
        if len(broken):
            raise AssertionError(f"the {what} from {f'step {broken[0]}' if broken[0] else 'reset'} is NaN or infinite")
    _require(
        all(map(np.array_equal, episodes, again)), "the same keys must give the same episode; draw from `key` alone"
    )


def check_model(model: Model) -> None:
    """Its Q*, its values of policies, its episodes and its mixtures agree with one another.

    Args:
        model: One model. If it has `backup` or `policy_values`, those are checked too.
    """
    _require(offers(model, Model), "a model needs spec, optimal_q, policy_value, rollout and mix")
    _require(not jax.tree_util.all_leaves([model]), "a model must be a pytree; decorate its class with @component")
    spec = model.spec
    count = 2048
    key = jax.random.key(0)
    q = jax.jit(optimal_q)(model)
    uniform = _uniform(spec)
    _require(q.shape == uniform.shape, f"Q* must have the shape [H, S, A] = {uniform.shape}, not {q.shape}")
    value_of = jax.jit(lambda model, policy: model.policy_value(policy))
    best = optimal_value(model)
    value = value_of(model, uniform)
    _require(_close(value_of(model, greedy_policy(key, q)), best), "the greedy policy of Q* must have the value V*")
    _require(_close(model.mix(model, 0.3).optimal_q(), q), "a model mixed with itself must not change")
    episodes = jax.jit(jax.vmap(lambda key: model.rollout(key, uniform)))(jax.random.split(key, count))
    _require(episodes.states.shape == (count, spec.horizon + 1), "an episode must have H + 1 states")
    returns = np.asarray(episodes.rewards, float).sum(1)
    # A reward too rare to be seen adds nothing to the standard error, hence the allowance.
    allowance = 5 * returns.std() / np.sqrt(count) + 0.01 * np.abs(q).max()
    _require(abs(returns.mean() - value) <= allowance + 1e-5, "episodes' returns must average to the policy's value")
    if offers(model, HasBackup):
        following = q[1].max(-1) if spec.horizon > 1 else jnp.zeros(spec.states)
        _require(_close(model.backup(following, 0), q[0]), "backing up the next stage's V* must give Q*")
    if offers(model, HasPolicyValues):
        start = (model.policy_values(uniform)[0] * spec.initial).sum()
        _require(_close(start, value), "policy_values must agree with policy_value")


def check_policy(policy: Policy, env: EnvLike = _ENV) -> None:
    """It is a pytree, acts under `jit`, and gives an action in range at every stage and state.

    Args:
        policy: An object with `act(key, observation, stage)`.
        env: Where to try it: a table, or a world, where it is tried on the states that it reaches.
    """
    env = make_env(env)
    spec = env.spec
    _require(offers(policy, Policy), "a policy needs act(key, observation, stage)")
    _require(not jax.tree_util.all_leaves([policy]), "a policy must be a pytree; decorate its class with @component")
    try:
        if isinstance(spec, WorldSpec):
            chosen = jax.nn.one_hot(_world_episodes(env, policy).actions, spec.actions)
        else:
            chosen = jax.jit(lambda policy: tabulated(jax.random.key(0), policy, spec))(policy)
    except (InputError, TypeError) as error:
        raise AssertionError(f"act must trace, and give one integer: {error}") from error
    _require(chosen.sum(-1) == 1, f"every action must be from 0 to {spec.actions - 1}")


def check_belief(prior: PriorLike, env: EnvLike = _ENV) -> None:
    """After an update its shapes are unchanged, its draws are valid, and they average to its mean.

    Args:
        prior: The belief, or a prior that gives it, or a spec.
        env: Where to try it.
    """
    prior = make_prior(prior)
    count = 512
    env = make_env(env, prior)

    def examine(belief: Belief, key: Array) -> tuple[Belief, Plannable, tuple[Plannable, Array], Plannable]:
        updated = belief.update(key, env.sample(key).rollout(key, _uniform(env.spec)))
        return updated, updated.mean(), updated.source(key, 4), jax.vmap(updated.sample)(jax.random.split(key, count))

    truth = env.sample(jax.random.key(0))
    told = prior.with_truth(lambda: truth) if offers(prior, ConsultsTruth) else prior
    belief = jax.tree.map(jnp.asarray, told.init(truth.spec))
    updated, mean, (sources, weights), draws = jax.jit(examine)(belief, jax.random.key(0))
    chex.assert_trees_all_equal_shapes_and_dtypes(belief, updated)
    for what, models in (("the mean", mean), ("the source", sources), ("a sample", draws)):
        _check_models(models, what)
    _require(weights.shape == jax.tree.leaves(sources)[0].shape[:1], "a source needs one weight for each model")
    _require((weights >= 0).all() and np.isclose(weights.sum(), 1, atol=1e-4), "a source's weights must sum to 1")
    if offers(mean, CellModel):
        # No variance of a probability exceeds 1/4, so this is at least five standard errors.
        error = np.abs(draws.transitions.mean(0) - mean.transitions)
        _require(error <= 2.5 / np.sqrt(count), "sampled transitions must average to those of the mean")


def check_distortion(distortion: Distortion | Named, env: EnvLike = _ENV) -> None:
    """Its costs are `[N, M]`, finite, not negative, 0 from a model to itself, and blind to order.

    Args:
        distortion: The distortion, or its spec.
        env: Whose default prior gives the models to try it on.
    """
    distortion = DISTORTIONS.build(distortion)
    _, sources = _belief_and_sources(env)
    costs_of = jax.jit(lambda d, sources, codewords: d.costs(sources, codewords))
    order = np.array([2, 0, 3, 1])
    costs = np.asarray(costs_of(distortion, sources, select(sources, slice(3))))
    _require(costs.shape == (4, 3), f"4 sources and 3 codewords must give costs of shape (4, 3), not {costs.shape}")
    _require(np.isfinite(costs) & (costs >= 0), "costs must be finite and not negative")
    _require(np.diag(costs) <= 1e-6 * (1 + costs.max()), "the cost from a model to itself must be 0")
    shuffled = costs_of(distortion, select(sources, order), select(sources, np.array([2, 1, 0])))
    _require(_close(shuffled, costs[order, ::-1]), "costs must not depend on the models' order")


def check_codebook(codebook: Codebook | Named, env: EnvLike = _ENV) -> None:
    """Its codewords are valid models, and reordering the sources gives the same set.

    Args:
        codebook: The codebook, or its spec.
        env: Whose default prior gives the models to try it on.
    """
    codebook = CODEBOOKS.build(codebook)
    belief, sources = _belief_and_sources(env)
    build = jax.jit(lambda codebook, sources: codebook.codewords(belief, sources))
    batches = [build(codebook, select(sources, np.array(order))) for order in ([0, 1, 2, 3], [2, 0, 3, 1])]
    _check_models(batches[0], "a codeword")
    first, second = (np.hstack([x.reshape(len(x), -1) for x in jax.tree.leaves(batch)]) for batch in batches)
    same = _close(first[:, None], second[None]).all(-1)
    _require(same.any(0) & same.any(1), "a codebook must treat the sources alike, since any of them may be M*")


def check_agent(agent: Agent | Named, env: EnvLike = _ENV) -> None:
    """It runs under `jit`, plays valid policies, keeps its state's shapes, and depends on its key alone.

    Args:
        agent: The agent, or its spec.
        env: Where to try it.
    """
    agent = make_agent(agent)
    env = make_env(env, prior_of(agent))
    play = jax.jit(lambda agent, key: simulate(key, env, agent, 3))
    try:
        (_, history), (_, again) = (play(agent, jax.random.key(0)) for _ in range(2))
    except TypeError as error:
        raise AssertionError(f"the agent must trace, and keep the shapes and types of its state: {error}") from error
    measure = next(measure for measure in MEASURES if measure.name in history)
    score = history[measure.name]
    _require(np.isfinite(score), "a policy must be probabilities that sum to 1 over the actions, or act within them")
    _require(score >= measure.floor - 1e-4 * (1 + np.abs(score).max()), "no policy can beat V*")
    _require(np.array_equal(score, again[measure.name]), "the same key must give the same run")


def check_channel(channel: ChannelLike, env: EnvLike = _ENV, prior: PriorLike = None) -> None:
    """It runs in Algorithm 2, gives valid models or finite values, depends on its key alone, and records a sound rate.

    Args:
        channel: An object with `compress(key, belief, truth)`, a built-in channel, or a spec.
        env: Where to try it.
        prior: Whose beliefs to try it on; by default the environment's default prior.
    """

    try:
        agent = VSRL(prior, channel=channel)
        model, records = _compression(agent, make_env(env, agent.model_prior))
        again = _compression(agent, make_env(env, agent.model_prior))
    except InputError as error:
        raise AssertionError(str(error)) from error
    except TypeError as error:
        raise AssertionError(f"compress(key, belief, truth) must trace under jit: {error}") from error
    _check_models(model, "the compressed model")
    _require(records.get("rate", 0) >= 0, "a record named rate is in nats, so it cannot be NaN or below 0")
    pairs = zip(jax.tree.leaves((model, records)), jax.tree.leaves(again), strict=True)
    is_same = all(np.array_equal(first, second, equal_nan=True) for first, second in pairs)
    _require(is_same, "the same key must give the same compression; draw from `key` alone")
    try:
        check_agent(agent, env)
    except InputError as error:
        raise AssertionError(str(error)) from error


def _compression(agent: VSRL, env: Environment) -> tuple[Plannable, dict[str, Array]]:
    """The first episode's model and records. Each call traces anew, and so shows what the code draws in Python."""

    def compress(key: Array) -> tuple[Plannable, dict[str, Array]]:
        state = first_carry(env, agent, key).state
        clock = Clock(jnp.zeros((), jnp.int32), 3)
        return cast(Plannable, agent.decide(key, state, clock).model), agent.plan(key, state, clock)[2]

    return jax.jit(compress)(jax.random.key(0))
