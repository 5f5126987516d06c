"""Configurations: an environment, a prior and an agent, built, checked and labelled."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Hashable, Sequence

import jax
import numpy as np

from vsrl_jax.agents.base import Agent, BeliefAgent
from vsrl_jax.agents.catalog import AGENTS
from vsrl_jax.agents.myopic import Uniform
from vsrl_jax.agents.traits import Declares, has_prior_field, prior_of, traits_of
from vsrl_jax.beliefs.catalog import PRIORS, DefaultPrior, GivenBelief, PriorLike, make_prior
from vsrl_jax.beliefs.logs.reading import Log
from vsrl_jax.beliefs.priors import ConjugatePrior
from vsrl_jax.beliefs.protocols import Prior
from vsrl_jax.core.components import alternatives, replace
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.grouping import positions
from vsrl_jax.core.specs import is_spec, parameters, parse
from vsrl_jax.core.static import wrap_static
from vsrl_jax.envs.catalog import fastest_layout, make_env, spec_for_agents
from vsrl_jax.envs.continuing import tables_of
from vsrl_jax.envs.drawn import RandomMDP
from vsrl_jax.experiments.describing import labels
from vsrl_jax.experiments.describing.environments import (
    BuiltEnvironment,
    build_environment,
    fingerprints,
    given_label,
    under_prior,
)
from vsrl_jax.experiments.describing.experiment import Experiment
from vsrl_jax.experiments.describing.options import describe, fields_of, is_unset
from vsrl_jax.experiments.storage.manifest import Options
from vsrl_jax.mdp.protocols import Environment, MDPSpec, Spec
from vsrl_jax.simulation.episodes import first_state

_UNLABELLED = labels.AgentLabel("", "", ours=False)


@dataclasses.dataclass(frozen=True)
class Config:
    """One curve of an experiment.

    Attributes:
        options: Every resolved option, under `env.`, `prior.` and `agent.`. They identify the configuration.
        fingerprints: Hashes of the environment's tables and of any code of the user's in it, which options do not show.
        given_environment: The label that the user gave the environment, if any.
        given_label: The label that the user gave the agent, if any.
        title: The environment's size, and its options that are not at their defaults.
        environment: The environment's label.
        agent_label: The agent's label, unique within its environment.
        label: Unique within the experiment.
    """

    env: Environment
    agent: Agent
    options: Options
    fingerprints: dict[str, str]
    given_environment: str | None = None
    given_label: str | None = None
    title: tuple[str, ...] = ()
    environment: str = ""
    agent_label: labels.AgentLabel = _UNLABELLED
    label: str = ""


def _check_fit(env: Environment, agent: Agent, spec: Spec, checked: set[Hashable]) -> None:
    """Lets an agent refuse an environment. One check serves settings that differ only in numbers other than 0."""
    leaves, structure = jax.tree.flatten((agent, spec))
    kind = (structure, *(leaf == 0 if isinstance(leaf, float) else np.shape(leaf) for leaf in leaves))
    if kind not in checked:
        jax.eval_shape(lambda: wrap_static(first_state(env, agent, spec, jax.random.key(0))))
        checked.add(kind)


def _config(built: BuiltEnvironment, spec: object, prior: PriorLike, checked: set[Hashable]) -> Config:
    agent = build_agent(spec, prior)
    own_prior = prior_of(agent)
    env = make_env(built.env, own_prior)
    env_spec = built.spec if env is built.env else env.spec
    if isinstance(own_prior, DefaultPrior):
        agent = replace(
            agent, prior=own_prior.resolve(spec_for_agents(env) if env_spec.reward_range is None else env_spec)
        )
    if isinstance(settled := prior_of(agent), ConjugatePrior) and isinstance(env_spec, MDPSpec):
        agent = replace(agent, prior=settled.sized(env_spec))
    _check_fit(env, agent, env_spec, checked)

    options = {f"env.{key}": value for key, value in built.options.items()}
    if own_prior is not None:
        options |= {f"prior.{key}": value for key, value in describe(PRIORS, prior_of(agent)).items()}
    apart = ("label", "prior") if traits_of(agent).takes_prior else ("label",)
    options |= {f"agent.{k}": value for k, value in describe(AGENTS, agent).items() if k.split(".")[0] not in apart}
    fields = parse(spec) if is_spec(spec) else fields_of(agent)
    label = given_label(fields.get("label"))
    return Config(env, agent, options, built.fingerprints, built.label, label, built.title)


def _check_data_is_used(prior: Prior, configs: Sequence[Config], is_drawn_from: bool) -> None:
    """Refuses a run's prior that holds a log, if neither an agent nor the environment starts from it."""
    if isinstance(prior, GivenBelief):
        wanted = describe(PRIORS, prior)
        is_used = any(describe(PRIORS, prior_of(config.agent)) == wanted for config in configs if _learns(config))
    elif isinstance(prior, ConjugatePrior) and isinstance(prior.log, Log):
        is_used = any(
            config.options.get("prior.log.digest") == prior.log.digest for config in configs if _learns(config)
        )
    else:
        return
    if not is_used and not is_drawn_from:
        raise InputError(
            "no agent of this run can use the prior's log or belief: boot_dqn, rd_dqn and uniform learn from no prior, "
            "and an agent with a prior of its own keeps that. Leave it out, or add an agent that uses it"
        )


def _learns(config: Config) -> bool:
    return prior_of(config.agent) is not None and not isinstance(config.agent, Uniform)


def configure(experiment: Experiment) -> list[Config]:
    """Builds every configuration, refusing any whose parts do not fit. Nothing is compiled."""
    configs = []
    checked = set[Hashable]()
    traced = dict[object, str]()
    variants: dict[str, list[dict[str, str]]] = {}
    for base in map(build_environment, experiment.envs):
        if experiment.episodes * base.spec.horizon >= 2**31:
            raise InputError("episodes x horizon must stay below 2^31, where the counts would overflow; lower episodes")
        base.fingerprints = hashes = fingerprints(base, traced)

        # Environments that their options cannot tell apart must not share a label, or their agents would be paired.
        namesakes = variants.setdefault(repr(base.options), [])
        if hashes not in namesakes:
            namesakes.append(hashes)
        if variant := namesakes.index(hashes):
            base.options["variant"] = variant + 1

        if (fastest := fastest_layout(base.env)) is not base.env:
            base.env = fastest
            base.spec = fastest.spec
        for prior in typing.cast(Sequence[PriorLike], experiment.priors):
            built = under_prior(base, prior)
            alike = [_config(built, spec, prior, checked) for spec in experiment.agents]
            tables = tables_of(base.env)
            _check_data_is_used(make_prior(prior), alike, isinstance(tables, RandomMDP) and tables.prior is None)
            configs += alike
    return labelled(configs)


def labelled(configs: Sequence[Config]) -> list[Config]:
    """The configurations, with labels that tell them from each other."""
    names = labels.environment_labels([(config.options, config.given_environment) for config in configs])
    environments = positions(names)
    named = list(configs)
    for environment, indices in environments.items():
        agents = [(configs[i].agent, configs[i].options, configs[i].given_label) for i in indices]
        for i, name in zip(indices, labels.agent_labels(agents), strict=True):
            label = labels.full_label(name.text, environment, len(environments))
            labels.check_storable(label, environment, *configs[i].options.values())
            named[i] = dataclasses.replace(configs[i], environment=environment, agent_label=name, label=label)
    return named


@functools.lru_cache(64)
def _prior_parameter(factory: Callable[..., Agent]) -> inspect.Parameter | None:
    """A factory's parameter `prior`, unless its annotation says that it is no prior over models."""
    parameter = parameters(factory).get("prior")
    if parameter is None:
        return None
    if isinstance(factory, type) and dataclasses.is_dataclass(factory):
        return parameter if has_prior_field(factory) else None
    return None if set(alternatives(parameter.annotation)) <= {float, int, bool} else parameter


def build_agent(spec: object, prior_spec: PriorLike) -> Agent:
    """The agent, with the run's prior unless it has its own."""
    if not is_spec(spec):
        agent = AGENTS.build(spec)
        if prior_spec is not None and traits_of(agent).takes_prior and is_unset(prior_of(agent)):
            return replace(agent, prior=make_prior(prior_spec))
        return agent
    name, options = AGENTS.arguments({key: value for key, value in parse(spec).items() if key != "label"})
    factory = AGENTS.factory(name)
    if (parameter := _prior_parameter(factory)) is None:
        return AGENTS.build(factory(**options))
    if isinstance(factory, type) and issubclass(factory, Declares) and not issubclass(factory, BeliefAgent):
        agent = AGENTS.build(factory(**options))  # only an instance can say what its `prior` is
        if not traits_of(agent).takes_prior:
            return agent
    own = options.get("prior", prior_spec)
    if isinstance(own, dict) and "name" not in own and "prior" in options and is_spec(prior_spec):
        own = parse(prior_spec) | own  # `prior.variance=2` adjusts the run's prior
    return AGENTS.build(factory(**options | {"prior": make_prior(parameter.default if own is None else own)}))
