"""Environments by name, and how each is prepared for a run and its prior."""

from collections.abc import Mapping
from typing import Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.catalog import make_prior
from vsrl_jax.beliefs.protocols import ChecksEnvironment, KnowsSuccessors, Prior
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import component, replace, select
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.core.specs import Catalog
from vsrl_jax.envs.classic import chain, deep_sea, inventory, riverswim, six_arms
from vsrl_jax.envs.continuing import Continuing, continuing_options
from vsrl_jax.envs.drawn import LinearBandit, RandomMDP, bandit
from vsrl_jax.envs.files import from_file
from vsrl_jax.envs.gridworld import gridworld
from vsrl_jax.envs.gym import gym
from vsrl_jax.envs.multi_resolution import MultiResolution
from vsrl_jax.envs.worlds.control import CartpoleSwingup, MountainCar
from vsrl_jax.envs.worlds.gymnax import gymnax
from vsrl_jax.envs.worlds.protocols import World, WorldSpec
from vsrl_jax.mdp.columns import SuccessorLists
from vsrl_jax.mdp.products.model import ProductMDP, StackedMDP
from vsrl_jax.mdp.protocols import Environment, MDPSpec, Model, Spec, Successors, largest_size, reward_unit
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import split
from vsrl_jax.xla.meshes import on_host

ENVS = Catalog(
    "environment",
    {
        "riverswim": riverswim,
        "deep_sea": deep_sea,
        "chain": chain,
        "six_arms": six_arms,
        "inventory": inventory,
        "gridworld": gridworld,
        "random": RandomMDP,
        "bandit": bandit,
        "linear_bandit": LinearBandit,
        "multi_resolution": MultiResolution,
        "gym": gym,
        "file": from_file,
        "mountain_car": MountainCar,
        "cartpole_swingup": CartpoleSwingup,
        "gymnax": gymnax,
    },
    methods=("spec", "sample"),
    advice=". Gymnasium's are written gym:id=FrozenLake-v1, and a file is file:path=mine.npz",
)

_SCALE_DRAWS = 8  # of an environment, to find the size of its rewards

EnvLike = Environment | Model | World | str | Mapping[str, object]
_SUCCESSOR_DRAWS = 16  # of an environment, which must all have the same successors


@component
class Always:
    """Lets a model or a world with no `sample` serve as an environment."""

    model: Model

    @property
    def spec(self) -> Spec:
        return self.model.spec

    def sample(self, key: Array) -> Model:
        return self.model


class DrawsFromPrior(Protocol):
    """An environment whose true models come from the run's prior."""

    def with_prior(self, prior: Prior | None) -> Environment: ...


class _Stepped(Protocol):
    """What is meant as a world, whatever else it lacks."""

    def step(self, key: Array, state: object, action: Array) -> object: ...


class HasSparseForm(Protocol):
    """An environment that can store only each state's successors."""

    def sparse(self) -> Environment: ...


def _check_world(given: object) -> None:
    world = Catalog("World", {}, ("spec", "reset", "step")).build(given)
    if not isinstance(world.spec, WorldSpec):
        raise InputError(f"the spec of {type(world).__name__} must be a WorldSpec, not a {type(world.spec).__name__}")


def _environment(given: object) -> Environment:
    if isinstance(given, str | Mapping):
        given, continuing = continuing_options(given, ENVS)
        if continuing is not None:
            return Continuing(given, **continuing)
        name, options = ENVS.arguments(given)
        given = ENVS.factory(name)(**options)
    if offers(given, _Stepped) and not (offers(given, Model) or offers(given, Environment)):
        _check_world(given)
    if (offers(given, Model) or offers(given, World)) and not offers(given, Environment):
        given = Always(cast(Model, given))
    return ENVS.build(given)


def fastest_layout(env: Environment) -> Environment:
    """A sparse copy of a model whose states have few successors; its episodes are the same."""
    if isinstance(env, Continuing):
        return replace(env, env=fastest_layout(env.env))
    if not isinstance(env, TabularMDP) or env.spec.states <= 8 or not is_concrete(env):
        return env
    with on_host():
        sparse = env.sparse()
    return sparse if 3 * sparse.transitions.shape[-1] <= env.spec.states else env


def spec_for_agents(env: Environment) -> Spec:
    """The environment's spec. If that says nothing of the rewards' size, some fixed draws supply it."""
    spec = env.spec
    if not isinstance(spec, MDPSpec) or spec.reward_range is not None or spec.reward_scale is not None:
        return spec

    def size_in(key: Array) -> Array | float:
        model = env.sample(key)
        is_told = isinstance(model, TabularMDP)
        return reward_unit(model.spec) if is_told else largest_size([model.optimal_q()[-1]])

    return replace(spec, reward_scale=largest_size([jax.vmap(size_in)(split(jax.random.key(0), _SCALE_DRAWS))]))


def make_env(spec: EnvLike, prior: Prior | str | Mapping[str, object] | None = None) -> Environment:
    """The environment that a spec names.

    Args:
        spec: Text such as `"riverswim:states=12"`, or a dictionary. An environment, a model or a world needs none.
            Any table also takes `continuing=true` and `period=`, which make it a `Continuing` task.
        prior: The prior that agents will use, or its spec. `random` draws from it, and if it has `known_successors`
            the environment lists them.
    """
    if isinstance(prior, str | Mapping):
        prior = make_prior(prior)
    env = _environment(spec)
    if isinstance(env, Continuing):
        tables = make_env(env.env, prior)
        return env if tables is env.env else Continuing(tables, env.period)
    if type(env) is ProductMDP and not env.spec.fits_a_table:
        env = StackedMDP.of(env)
    if offers(env, DrawsFromPrior):
        env = env.with_prior(prior)
    if offers(prior, ChecksEnvironment):
        prior.check_environment(env)
    if (
        offers(prior, KnowsSuccessors)
        and prior.known_successors
        and is_concrete(env)
        and not isinstance(env.spec, WorldSpec)
    ):
        if offers(env, HasSparseForm):
            return env.sparse()
        return env if isinstance(env, WithSuccessors | RandomMDP | MultiResolution) else with_successors(env)
    return env


@component
class WithSuccessors:
    """An environment whose spec lists successors that were found on the host, where its numbers are known.

    It cannot list them itself if its tables depend on a float field, which a run traces.
    """

    env: Environment
    successors: Successors

    @property
    def spec(self) -> MDPSpec:
        return replace(MDPSpec.of(self.env.spec), successors=self.successors)

    def sample(self, key: Array) -> TabularMDP:
        """The environment's draw. One that leaves the listed successors gets NaN rewards, and so NaN regret."""
        model = self.env.sample(key)
        assert isinstance(model, TabularMDP)
        model = model.dense()
        columns = SuccessorLists(self.successors)
        listed = np.zeros((len(self.successors),) * 2, bool)
        listed[np.nonzero(columns.is_real)[0], columns.next_states[columns.is_real]] = True
        strays = ((model.transitions > 0) & np.broadcast_to(~listed[:, None], model.transitions.shape)).any()
        return replace(model, rewards=jnp.where(strays, jnp.nan, model.rewards))


def with_successors(env: Environment) -> Environment:
    """The environment, listing its successors if its draws are tables that all have the same ones."""
    listed = env.spec.successors
    if listed is None:
        draws = jax.vmap(env.sample)(jax.random.split(jax.random.key(0), _SUCCESSOR_DRAWS))
        if not isinstance(draws, TabularMDP):
            return env
        found = {select(draws, index).sparse().successors for index in range(_SUCCESSOR_DRAWS)}
        listed = found.pop() if len(found) == 1 else None
    elif not isinstance(jax.eval_shape(env.sample, jax.random.key(0)), TabularMDP):
        return env
    return env if listed is None else WithSuccessors(env, listed)
