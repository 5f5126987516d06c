"""What the simulator needs of an agent, and what the built-in ones share."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar, cast

from jax import Array

from vsrl_jax.agents.traits import Traits, prior_of
from vsrl_jax.beliefs.catalog import PriorLike, make_prior
from vsrl_jax.beliefs.protocols import Belief, ConsultsTruth, Prior
from vsrl_jax.channels.protocols import Decision, Info
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.clock import Clock, clock_for
from vsrl_jax.core.components import assign, component, replace
from vsrl_jax.mdp.policies import AnyPolicy
from vsrl_jax.mdp.protocols import Model, Spec, Steps
from vsrl_jax.sampling.bits import fold_in

State = TypeVar("State")
DecidedFrom = TypeVar("DecidedFrom", contravariant=True)


class Agent(Protocol[State]):
    """Plans a policy for each episode and learns from the outcome. Its state is any pytree.

    `init` may take a second parameter, `key`, and then gets each seed's own key and that seed's spec.
    `plan` may take a third parameter, `clock`, and then gets a `Clock`. Every built-in agent takes both.
    """

    def init(self, spec: Spec) -> State:
        """The state before any episode. Raises `InputError` if the agent cannot run on `spec`."""

    def plan(self, key: Array, state: State) -> tuple[AnyPolicy, State, Info]:
        """A policy, as probabilities `[H, S, A]` or a `Policy`; the new state; and arrays to record."""

    def update(self, key: Array, state: State, trajectory: Steps) -> State:
        """The state after an episode."""


class Decides(Protocol[DecidedFrom]):
    """An agent that can show the models behind its policy."""

    def decide(self, key: Array, state: DecidedFrom) -> Decision:
        """What `plan` decides with the same key and state. Like `plan`, it may take a `clock`."""


def asks_for_key(agent: Agent[State]) -> bool:
    """Whether each seed's first state is the agent's own draw. `BeliefAgent.init` takes a key and draws nothing."""
    return "key" in inspect.signature(agent.init).parameters and type(agent).init is not BeliefAgent.init


def init_with_key(agent: Agent[State], spec: Spec, key: Array) -> State:
    """`agent.init`, with a key of its own from the seed's `key` if it takes one."""
    keyed = {"key": fold_in(key, 2)} if asks_for_key(agent) else {}  # 0 draws the true model, and 1 the episodes
    return agent.init(spec, **keyed)


def informed(agent: Agent[State], truth: Callable[[], Model]) -> Agent[State]:
    """The agent to start one seed with: its prior has been told what it declares known of the true model."""
    prior = prior_of(agent)
    if not offers(prior, ConsultsTruth) or (for_seed := prior.with_truth(truth)) is prior:
        return agent
    return replace(agent, prior=for_seed)


def plan_with_clock(agent: Agent[State], key: Array, state: State, clock: Clock) -> tuple[AnyPolicy, State, Info]:
    """`agent.plan`, with the clock if it takes one."""
    return agent.plan(key, state, **clock_for(agent.plan, clock))


@component
class BeliefAgent(Generic[State]):
    """A base for agents with a prior; a subclass adds `plan`. The state is the belief, unless it overrides `init`.

    Attributes:
        prior: A spec, a prior or a belief. By default `linear` if there are features or a summed reward, else
            `beta` if rewards are bounded, else `gaussian`.
        label: The agent's name in results.
    """

    prior: PriorLike = None
    _: dataclasses.KW_ONLY
    label: str | None = None

    def __post_init__(self) -> None:
        assign(self, prior=make_prior(self.prior))

    @property
    def model_prior(self) -> Prior:
        """`prior`, which by now is an object and no spec."""
        return cast(Prior, self.prior)

    def traits(self) -> Traits:
        """What the runner needs to know of this agent."""
        return Traits(takes_prior=True)

    def init(self, spec: Spec, key: Array | None = None) -> State:
        """The state before any episode. It needs no key, and takes one so that every agent can be called alike."""
        return self.initial_state(spec)

    def initial_state(self, spec: Spec) -> State:
        """The prior belief."""
        return cast(State, self.model_prior.init(spec))

    def update(self, key: Array, state: State, trajectory: Steps) -> State:
        """The posterior after an episode."""
        return cast(State, cast(Belief, state).update(key, trajectory))
