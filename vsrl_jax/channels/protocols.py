"""What Algorithm 2 needs of a channel, and the targets that tell a channel how much to keep."""

import dataclasses
from typing import NamedTuple, Protocol, TypeVar

from jax import Array

from vsrl_jax.beliefs.protocols import Belief
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import component
from vsrl_jax.mdp.policies import AnyPolicy, PlansItself
from vsrl_jax.mdp.protocols import Plannable, Spec, Steps
from vsrl_jax.rate_distortion.channel import Target

TARGETS = ("threshold", "capacity", "rate", "multiplier", "fraction")

Info = dict[str, Array]
State = TypeVar("State")
NextState = TypeVar("NextState", covariant=True)
Source = TypeVar("Source")
Codeword = TypeVar("Codeword", bound=Plannable | PlansItself)


class Decision(NamedTuple):
    """What an agent decided to model in one episode.

    Attributes:
        truth: M*, its draw from the posterior, which it treats as if it were true. It is not the real environment.
        model: The model that it planned for: M*, or its compression.
        policy: That model's optimal policy.
        modelled: For `water_filling` and `budget_vsrl`, a mask of the cells above the level, shaped like the
            rewards. Where cells are correlated, it is the share of each that lies along the modelled directions.
        guide: For those agents, the values whose backups were compressed.
        state_rate: For the statewise channel, the nats sent of each state, as a mean over the stages, `[S]`.
    """

    truth: Plannable
    model: Plannable | PlansItself
    policy: AnyPolicy
    modelled: Array | None = None
    guide: Array | tuple[Array, ...] | None = None
    state_rate: Array | None = None


class HoldsBelief(Protocol):
    """The state of an agent with a channel. What else it holds is the channel's own."""

    @property
    def belief(self) -> Belief: ...


class EpisodeChannel(Protocol[NextState, Source, Codeword]):
    """One episode's channel, from M* to its compression. Each kind holds those two in the form that suits it."""

    def sample(self, key: Array) -> Source:
        """M*."""

    def draw(self, key: Array, source: Source) -> Codeword:
        """The compression of M*, which `optimal_policy` can plan for."""

    def decision(self, source: Source, codeword: Codeword, policy: AnyPolicy) -> Decision:
        """The two as models. Only a probe or a user asks for these."""

    def outcome(self, codeword: Codeword) -> tuple[NextState, Info]:
        """The agent's next state, and what it records."""


class ChannelRule(Protocol[State]):
    """A channel as an agent holds it: the rule by which each episode's channel follows from the belief."""

    def init(self, belief: Belief, spec: Spec) -> State:
        """The agent's state before any episode."""

    def compute(self, key: Array, state: State, clock: Clock | None) -> EpisodeChannel:
        """The coming episode's channel."""

    def update(self, key: Array, state: State, trajectory: Steps) -> State:
        """The state after an episode."""


class ReviewsEpisodes(Protocol):
    """A rule with records that depend on where an episode went."""

    def review(self, state: object, trajectory: Steps) -> Info: ...


class Compresses(Protocol):
    """A channel of the user's own."""

    def compress(self, key: Array, belief: Belief, truth: Plannable) -> tuple[Plannable | Array, Info]:
        """The compression of M*, as a model or as action values `[H, S, A]`, and arrays to record.

        It may take a further parameter, `clock`.
        """


def given_targets(channel: object) -> list[str]:
    """The names of the targets that a channel has been given."""
    return [name for name in TARGETS if vars(channel).get(name) is not None]


@component
class Targets:
    """The five ways to tell a channel how much to keep. Give at most one.

    Attributes:
        threshold: D. The least rate with expected distortion at most D (Algorithm 2).
        capacity: R, in nats. D is fixed at the first episode's distortion-rate value (section 5.3).
        rate: R, in nats. The least distortion at rate at most R, in every episode (ours).
        multiplier: b. The least rate + b x distortion (ours).
        fraction: f. D = Dmin + f (Dmax - Dmin), anew in each episode (ours).
    """

    _: dataclasses.KW_ONLY
    threshold: float | None = None
    capacity: float | None = None
    rate: float | None = None
    multiplier: float | None = None
    fraction: float | None = None

    def __post_init__(self) -> None:
        if given_targets(self):
            self.given_target()

    def given_target(self) -> Target:
        """The one that is set."""
        return Target.one_of(**{name: vars(self)[name] for name in TARGETS})
