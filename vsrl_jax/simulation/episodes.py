"""The episode loop: one seed's whole run as one `lax.scan`."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import GetAttrKey

from vsrl_jax.agents.base import (
    Agent,
    Decides,
    Decision,
    State,
    asks_for_key,
    clock_for,
    informed,
    init_with_key,
    plan_with_clock,
)
from vsrl_jax.agents.catalog import AGENTS, WORLD_AGENTS, make_agent
from vsrl_jax.agents.traits import prior_of, traits_of
from vsrl_jax.beliefs.catalog import belief_in
from vsrl_jax.beliefs.protocols import ChoosesStages, HasSpec
from vsrl_jax.core.capabilities import offers, require
from vsrl_jax.core.clock import Clock, ClockOfAPart
from vsrl_jax.core.components import component, replace
from vsrl_jax.core.errors import InputError, check_count, is_concrete
from vsrl_jax.core.measures import EPISODE_LENGTH
from vsrl_jax.core.static import traced_anew, unwrap_static, wrap_static
from vsrl_jax.envs.catalog import EnvLike, fastest_layout, make_env, spec_for_agents
from vsrl_jax.envs.continuing import period_of, tables_of
from vsrl_jax.envs.worlds.protocols import NoTable, WorldSpec, WorldTrajectory
from vsrl_jax.mdp import validation
from vsrl_jax.mdp.policies import AnyPolicy
from vsrl_jax.mdp.products.model import StackedMDP
from vsrl_jax.mdp.products.spec import TooManyStates
from vsrl_jax.mdp.protocols import Environment, MDPSpec, Model, Spec, Steps
from vsrl_jax.mdp.tabular import TabularMDP, check_precision
from vsrl_jax.sampling.bits import fold_in, key_words, split
from vsrl_jax.simulation.scorers import NOT_STARTED, GapRegret, Scorer, scorer_of
from vsrl_jax.xla import loops
from vsrl_jax.xla.meshes import on_host, per_device

History = dict[str, Array]
_BY_COMPONENT = ("component_rate", "cell_modelled")


class Carry(NamedTuple, Generic[State]):
    """All that a run needs in order to go on.

    Attributes:
        state: The agent's.
        episode: How many have been played.
        position: In a task that never resets, the state in which the last one ended.
    """

    state: State
    episode: Array
    position: Array | None = None


# A state may hold leaves that are no arrays, as an equinox network does. They stay as they are.
jax.tree_util.register_pytree_with_keys(
    Carry,
    lambda carry: ([(GetAttrKey(name), wrap_static(part)) for name, part in carry._asdict().items()], None),
    lambda _, parts: Carry(*map(unwrap_static, parts)),  # type: ignore[arg-type]
)


@component
class Episode(Generic[State]):
    """What a probe sees of one episode.

    Attributes:
        key: For the probe's own draws.
        model: The true model, or the world.
        agent: The agent.
        state: Its state before it planned.
        policy: The policy that it played: probabilities `[H, S, A]`, or in a world or a large product a `Policy`.
        trajectory: What happened.
        plan_key: The key that it planned with.
        clock: Where the run stood.
        is_continuing: Whether it is a period of a task that never resets. Its later steps are then not `valid`.
    """

    key: Array
    model: Model
    agent: Agent[State]
    state: State
    policy: AnyPolicy
    trajectory: Steps
    plan_key: Array | None = None
    clock: Clock | None = None
    is_continuing: bool = False

    def require_resets(self, probe: str) -> None:
        """Refuses a continuing task, for a probe whose quantity is defined for episodes that start afresh."""
        if self.is_continuing:
            raise InputError(f"the probe '{probe}' is for episodes that reset, and this task is continuing")

    def decision(self) -> Decision:
        """The posterior sample `truth` (M*) that the agent drew, and the `model` that it then planned for."""
        assert self.plan_key is not None
        decide = require(self.agent, Decides, "showing an agent's models").decide
        return decide(self.plan_key, self.state, **clock_for(decide, self.clock))


Probe = Callable[[Episode], History]


class Reviews(Protocol):
    """An agent with records that depend on where an episode went."""

    def review(self, state: object, trajectory: Steps) -> History:
        """Arrays to record, from the state that `plan` gave and the episode that followed."""


class Seed(NamedTuple):
    """What stays fixed through one seed's run.

    Attributes:
        model: Its true model.
        scorer: What plays and judges its episodes.
        streams: Its raw keys for planning, acting, updating and probing.
    """

    model: Model
    scorer: Scorer
    streams: Array


def seed_key(root: int | Array, index: int | Array) -> Array:
    """The key of one seed, as `run` uses it.

    Args:
        root: The run's root seed, below 2^32.
        index: The seed's number, from 0 and below 2^32.
    """
    for name, value in (("the root seed", root), ("the seed index", index)):
        if is_concrete(value):
            check_count(name, np.asarray(value).tolist(), 0, 2**32 - 1)
    return fold_in(jnp.stack([jnp.uint32(0), jnp.asarray(root, jnp.uint32)]), index)


def _true_model(key: Array, env: Environment) -> Model:
    model = env.sample(fold_in(key, 0))
    check_precision(model)
    return model


def draw_seed(key: Array, env: Environment) -> Seed:
    """Draws the true model and the keys of one seed."""
    model = _true_model(key, env)
    streams = jax.random.key_data(split(fold_in(key, 1), 4))
    # The planner's key is the same for every seed, so that seeds which share a model share its scorer.
    return Seed(model, scorer_of(seed_key(0, 0), model, period_of(env)), streams)


@contextlib.contextmanager
def _naming_in_errors(agent: object) -> Iterator[None]:
    """Says which agent it was that needed a table, of a large product or of a world."""
    try:
        yield
    except TooManyStates as error:
        raise InputError(f"{AGENTS.name_of(agent)} cannot run here: {error}") from error
    except NoTable as error:
        advice = f"Use {', '.join(WORLD_AGENTS)}, or an agent of your own whose plan gives a Policy"
        raise InputError(f"{AGENTS.name_of(agent)} cannot run here: {error}. {advice}") from error


def play_episode(
    seed: Seed, agent: Agent[State], carry: Carry[State], total: int | None, probes: Sequence[Probe]
) -> tuple[Carry[State], History]:
    """One episode of a run of `total`, if that is known."""
    model = seed.model
    scorer = seed.scorer
    if isinstance(scorer, GapRegret):
        if carry.position is None:
            raise InputError("this task is continuing, and the carry is from one that resets")
        scorer = scorer.starting_at(carry.position)
    plan_key, act_key, update_key, probe_key = jax.vmap(fold_in, (0, None))(seed.streams, carry.episode)
    clock = ClockOfAPart(carry.episode, 0) if total is None else Clock(carry.episode, total)
    with _naming_in_errors(agent):
        policy, state, info = plan_with_clock(agent, plan_key, carry.state, clock)
        policy, trajectory, score = scorer.play(act_key, policy)
    record = {scorer.measure.name: score, "reward": trajectory.rewards.sum()}
    if isinstance(trajectory, WorldTrajectory):
        record[EPISODE_LENGTH] = trajectory.valid.sum(dtype=float)

    review = agent.review(state, trajectory) if offers(agent, Reviews) else {}
    is_continuing = isinstance(scorer, GapRegret)
    episode = Episode(probe_key, model, agent, carry.state, policy, trajectory, plan_key, clock, is_continuing)
    for extra in (info, review, *(probe(episode) for probe in probes)):
        if taken := record.keys() & extra.keys():
            raise InputError(f"'{taken.pop()}' is recorded twice; rename it in the agent's info or the probe")
        record |= {name: jnp.asarray(value) for name, value in extra.items()}
    if isinstance(model, StackedMDP) and model.order is not None:  # in order of scale, so that seeds can be averaged
        record |= {name: record[name][model.order] for name in _BY_COMPONENT if name in record}

    position = trajectory.states[-1] if is_continuing else carry.position
    return Carry(agent.update(update_key, state, trajectory), carry.episode + 1, position), record


def _seed_spec(key: Array, env: Environment, agent: Agent[State]) -> Spec:
    """The spec of a seed's true model, if the agent asks for it or has features to see. Else the environment's."""
    shared = spec_for_agents(env)
    if not isinstance(shared, MDPSpec):
        return _true_model(key, env).spec if asks_for_key(agent) else shared
    if shared.features is None and not asks_for_key(agent):
        return shared
    own = MDPSpec.of(_true_model(key, env).spec)
    return replace(own, successors=shared.successors, reward_scale=shared.reward_scale, period=shared.period)


def _with_widest_row(spec: MDPSpec, env: Environment, agent: Agent[State]) -> MDPSpec:
    """Only an agent that can work with sparse rows is told how wide they need be."""
    if not traits_of(agent).sparse_rows:
        return replace(spec, widest_row=None)
    if spec.widest_row is None and isinstance(env, TabularMDP):  # as in a run, so that both make the same draws
        return replace(spec, widest_row=MDPSpec.of(fastest_layout(env).spec).widest_row)
    return spec


def check_stages_are_pooled(agent: Agent[State]) -> None:
    """Refuses an agent that would learn a table for each stage, for a task that never resets."""
    prior = prior_of(agent)
    belief = belief_in(prior)
    has_stages = offers(prior, ChoosesStages) and prior.stage_dependent
    if has_stages or (offers(belief, HasSpec) and belief.spec.stage_dependent):
        raise InputError("a stage-dependent prior learns the stages apart, and a continuing task has none")


def first_state(env: Environment, agent: Agent[State], spec: Spec, key: Array) -> State:
    """`agent.init` for the seed with this key, once its prior has been told what it declares known."""
    if isinstance(spec, MDPSpec):
        spec = _with_widest_row(spec, tables_of(env), agent)
    if period_of(env) is not None:
        check_stages_are_pooled(agent)
    with _naming_in_errors(agent):
        if not isinstance(spec, WorldSpec):
            return init_with_key(informed(agent, lambda: _true_model(key, env)), spec, key)
        if type(agent) in AGENTS.entries.values() and type(agent) not in WORLD_AGENTS.values():
            raise NoTable  # before it asks for something that would not help, such as a reward range
        return init_with_key(agent, spec, key)


def first_carry(env: Environment, agent: Agent[State], key: Array | None = None) -> Carry[State]:
    """The carry before any episode of the seed with this key. With no key it is no seed's, but has their shapes."""
    check_precision(agent)
    spec = spec_for_agents(env) if key is None else _seed_spec(key, env, agent)
    state = first_state(env, agent, spec, seed_key(0, 0) if key is None else key)
    position = None if period_of(env) is None else jnp.full((), NOT_STARTED, jnp.int32)
    return jax.tree.map(jnp.asarray, Carry(state, jnp.zeros((), jnp.int32), position))


def warn_past_budget(agent: Agent[State], episodes: int) -> None:
    """Warns if so many episodes are more than the agent was told to plan for."""
    budget = traits_of(agent).budget
    if budget is not None and episodes > budget:
        validation.warn(
            f"{AGENTS.name_of(agent)} plans for budget={budget} episodes and is given more. Past its budget it takes "
            "each episode for the last, and hardly explores"
        )


def simulate(
    key: Array,
    env: EnvLike,
    agent: Agent | str | Mapping[str, object],
    episodes: int,
    carry: Carry | None = None,
    probes: Sequence[Probe] = (),
    *,
    total: int | None = None,
) -> tuple[Carry, History]:
    """Plays `episodes` episodes of one seed. It composes with `jit` (`episodes` static) and `vmap`.

    Args:
        key: The seed's key. Every draw derives from it, a stream and the episode's number.
        env: An environment, a model, a world or a spec.
        agent: An agent or a spec.
        episodes: How many to play.
        carry: From an earlier call with the same key, to continue that run.
        probes: Functions from an `Episode` to a dictionary of arrays to record.
        total: The whole run's episodes, for `clock.episodes`. By default a run with no `carry` ends with this
            call. If an agent reads it, every part of a run needs it.

    Returns:
        The carry, and arrays `[episodes, ...]`: exact `regret`, `reward`, and the agent's and probes' records.
        A product too large for exact regret has `shortfall` in its place, and a world has `episode_length`.
        In a `Continuing` task, the carry's `position` is the state in which the last episode ended.
    """
    check_count("episodes", episodes)
    agent = make_agent(agent)
    # Under `jit` too, a spec's tables can then be read, to choose the layouts that a run would.
    with on_host() if isinstance(env, str | Mapping) else contextlib.nullcontext():
        env = make_env(env, prior_of(agent))
    if total is not None:
        check_count("total", total, episodes)
    elif carry is None:
        total = episodes
    if carry is None:  # so that a run in several parts warns once
        warn_past_budget(agent, total or episodes)

    @per_device
    def run(key: Array, env: Environment, agent: Agent, carry: Carry | None) -> tuple[Carry, History]:
        seed = draw_seed(key_words(key), env)
        carry = first_carry(env, agent, key) if carry is None else carry
        return loops.scan(lambda carry, _: play_episode(seed, agent, carry, total, probes), carry, length=episodes)

    with traced_anew(env, agent, probes):
        return run(key, env, agent, carry)
