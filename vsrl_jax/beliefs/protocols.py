"""What agents need of priors and posteriors, and the forms in which a posterior gives its spread."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.core.capabilities import offers
from vsrl_jax.mdp.protocols import Environment, Model, Plannable, Spec, Steps
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import split

if TYPE_CHECKING:
    import distrax

Distribution: TypeAlias = "distrax.Distribution"


class Belief(Protocol):
    """A distribution over models. It may also define `info()`, which gives arrays to record in each episode."""

    def sample(self, key: Array) -> Plannable:
        """One model."""

    def mean(self) -> Plannable:
        """The model whose tables are the posterior means."""

    def source(self, key: Array, count: int) -> tuple[Plannable, Array]:
        """A batch of models and their weights: `count` draws, or the whole support if that is no larger."""

    def update(self, key: Array, trajectory: Steps) -> Self:
        """The belief after one more episode."""


class Prior(Protocol):
    """Settings that give a belief with no data once the environment's sizes are known."""

    def init(self, spec: Spec) -> Belief:
        """The belief before any episode. Raises `InputError` if the prior does not fit `spec`."""


class HasMean(Protocol):
    """A belief that has a mean. One that only `psrl` and `vsrl` will use can do without."""

    def mean(self) -> Plannable: ...


class Records(Protocol):
    """A belief with something to record."""

    def info(self) -> dict[str, Array]: ...


class HasSpec(Protocol):
    """A belief that knows the sizes of its models."""

    @property
    def spec(self) -> Spec: ...


class DrawsEnvironments(Protocol):
    """A belief whose draws can pay rewards as its likelihood says."""

    def sample_environment(self, key: Array) -> Model: ...


class ChoosesStages(Protocol):
    """A prior that says whether stages are learned apart."""

    @property
    def stage_dependent(self) -> bool | None: ...


class KnowsSuccessors(Protocol):
    """A prior that may need the environment to list each state's successors."""

    @property
    def known_successors(self) -> bool: ...


class ConsultsTruth(Prior, Protocol):
    """A prior that may be told parts of each seed's true model."""

    def with_truth(self, truth: Callable[[], Model]) -> Self:
        """The prior for one seed, just before `init`. It calls `truth` only if it needs the model."""


class ChecksEnvironment(Protocol):
    """A prior that may contradict an environment in ways that its spec does not show."""

    def check_environment(self, env: Environment) -> None: ...


def plug_in_source(belief: Belief, key: Array, count: int) -> tuple[Plannable, Array]:
    """Equally weighted draws that stand in for a belief: the plug-in source of section B.3.

    Args:
        belief: What to draw from.
        key: For the draws.
        count: N, how many.

    Returns:
        The models, as one pytree with a leading axis, and their weights `[N]`.
    """
    return jax.vmap(belief.sample)(split(key, count)), jnp.full(count, 1 / count)


def belief_info(belief: Belief) -> dict[str, Array]:
    """What a belief wants recorded in each episode."""
    return belief.info() if offers(belief, Records) else {}


class BetaShape(NamedTuple):
    """Says that each mean reward is `low` + `width` x Beta(`alpha`, `beta`), with both shapes at least 1."""

    low: Array
    width: Array
    alpha: Array
    beta: Array


class RewardSpread(NamedTuple):
    """The posterior spread of the mean rewards. Each array has the shape of the reward table.

    Attributes:
        variance: Of each mean reward, or for a heavy one the square of its Student-t scale.
        observations: How many observations each posterior is worth: the variance of one observation, over `variance`.
        heavy: Marks the mean rewards whose variance is infinite, if there can be any.
        shape: The posterior's form, if it is bounded.
        is_exact_once_seen: Whether one visit removes all of a reward's variance.
        loadings: If the mean rewards are correlated, a root of their covariance. It has one more axis.
    """

    variance: Array
    observations: Array
    heavy: Array | None = None
    shape: BetaShape | None = None
    is_exact_once_seen: bool = False
    loadings: Array | None = None


class Moments(NamedTuple):
    """A posterior's means and variances, for rewards and Dirichlet rows that are all independent.

    Attributes:
        mean: The posterior-mean model.
        strength: The sum of each row's concentrations, in the shape of the reward table; `None` if the rows are known.
        rewards: The spread of the mean rewards.
        visits: Of each cell.
    """

    mean: TabularMDP
    strength: Array | None
    rewards: RewardSpread
    visits: Array


class Marginals(NamedTuple):
    """A posterior as distrax distributions, each with the batch shape of the reward table.

    Attributes:
        rewards: Of each mean reward.
        transitions: A Dirichlet for each row, unless it is known. An impossible next state has concentration 0.
    """

    rewards: Distribution
    transitions: Distribution
