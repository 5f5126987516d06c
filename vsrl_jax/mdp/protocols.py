"""What agents and the simulator need of a model and of an environment, and what an agent is told of them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import FIXED, STORAGE_ONLY, component
from vsrl_jax.core.discounting import discount_of
from vsrl_jax.core.errors import is_concrete
from vsrl_jax.core.static import Constant

Successors = tuple[tuple[int, ...], ...]


class Trajectory(NamedTuple):
    """One episode.

    Attributes:
        states: `[H + 1]`, from the start state on.
        actions: `[H]`.
        rewards: `[H]`, as observed.
        valid: `[H]`, false once a terminal state has been entered.
    """

    states: Array
    actions: Array
    rewards: Array
    valid: Array


class Features(NamedTuple):
    """Says that the mean rewards are `table` `[S, A, d]` . weights, with weights drawn at this variance."""

    table: Array | np.ndarray
    weight_variance: Array | float = 1.0


@component
class MDPSpec:
    """What an agent knows before it acts: never the true transitions or rewards.

    Attributes:
        states: S.
        actions: A.
        horizon: H.
        initial: The start distribution `[S]`, which the paper takes as known (section 3).
        reward_range: Bounds on every observed reward, if there are any.
        terminal_states: States that absorb with reward 0.
        stage_dependent: Whether the tables change within an episode.
        random_rewards: Whether a state and action can pay different rewards.
        successors: For each state, those that some action can lead to; known only for sparse models.
        features: Of the mean rewards, where they are linear: `features.table` is `[S, A, d]`. If each seed
            draws its own, an agent's `init` gets that seed's.
        reward_scale: Where there is no range, the largest size of a mean reward or of its noise's deviation. If an
            environment gives neither, a run finds this from some of its draws.
        widest_row: A bound on the next states of any one state and action, if a belief may size sparse rows by it.
            It changes how a posterior is stored, and never what it believes.
        hubs: The flat places in `[S, A]` of the few cells that this bound does not hold for.
        allowed: If some actions are forbidden, `allowed.value` is the mask `[S, A]` or `[H, S, A]` of the others.
        discount: What a reward is worth for each step that it is later.
        period: In a task that never resets, the steps in an episode. H is then only how far ahead to plan.
    """

    states: int
    actions: int
    horizon: int
    initial: Array
    reward_range: tuple[float, float] | None = None
    terminal_states: tuple[int, ...] = ()
    stage_dependent: bool = False
    random_rewards: bool = False
    successors: Successors | None = None
    features: Features | None = None
    reward_scale: Array | float | None = None
    widest_row: int | None = dataclasses.field(default=None, kw_only=True, metadata=STORAGE_ONLY)
    hubs: tuple[int, ...] = dataclasses.field(default=(), kw_only=True, metadata=STORAGE_ONLY)
    allowed: Constant | None = dataclasses.field(default=None, kw_only=True, metadata=FIXED)
    discount: float = dataclasses.field(default=1.0, kw_only=True, metadata=FIXED)
    period: int | None = dataclasses.field(default=None, kw_only=True, metadata=FIXED)

    @classmethod
    def of(cls, spec: "Spec") -> Self:
        """Any spec as that of a plain table."""
        if isinstance(spec, cls):
            return spec
        return cls(
            spec.states,
            spec.actions,
            spec.horizon,
            spec.initial,
            spec.reward_range,
            spec.terminal_states,
            spec.stage_dependent,
            spec.random_rewards,
            spec.successors,
            reward_scale=spec.reward_scale if offers(spec, HasRewardScale) else None,
            discount=discount_of(spec),
        )

    @property
    def terminal(self) -> np.ndarray:
        """The terminal states as a mask `[S]`."""
        return np.isin(np.arange(self.states), self.terminal_states)


class Spec(Protocol):
    """What an agent knows of any environment before it acts. `MDPSpec` explains each member."""

    @property
    def states(self) -> int: ...

    @property
    def actions(self) -> int: ...

    @property
    def horizon(self) -> int: ...

    @property
    def initial(self) -> Array: ...

    @property
    def reward_range(self) -> tuple[float, float] | None: ...

    @property
    def terminal_states(self) -> tuple[int, ...]: ...

    @property
    def stage_dependent(self) -> bool: ...

    @property
    def random_rewards(self) -> bool: ...

    @property
    def successors(self) -> Successors | None: ...


def steps_per_episode(spec: Spec) -> int:
    """The period of a task that never resets, and else the horizon."""
    return spec.period if isinstance(spec, MDPSpec) and spec.period else spec.horizon


class HasRewardScale(Protocol):
    """A spec that may say how large its rewards are, though they have no range."""

    @property
    def reward_scale(self) -> Array | float | None: ...


class Steps(Protocol):
    """What the trajectories of all models have. `Trajectory` gives the shapes."""

    @property
    def states(self) -> Array: ...

    @property
    def actions(self) -> Array: ...

    @property
    def rewards(self) -> Array: ...

    @property
    def valid(self) -> Array: ...


class Policy(Protocol):
    """A rule for acting, for when a table `[H, S, A]` is too large or too awkward. It must be a pytree."""

    def act(self, key: Array, observation: Array, stage: Array) -> Array:
        """An action, as one integer.

        Args:
            key: For the policy's own draws.
            observation: The state's number, or in a product each component's, `[C]`.
            stage: The step within the episode, from 0.
        """


class Plannable(Protocol):
    """All that agents need of what a belief draws. A batch of them is one pytree with a leading axis."""

    def optimal_q(self) -> Array:
        """Q*, `[H, S, A]`."""

    def mix(self, other: Self, weight: Array | float) -> Self:
        """The model `weight` of the way from this one to `other`."""


class Model(Plannable, Protocol):
    """A finite-horizon MDP that can be planned in, acted in and mixed. Policies are `[H, S, A]`.

    Some distortions and estimates also need `backup`, `policy_values` or `log_likelihood`, and say so.
    """

    @property
    def spec(self) -> Spec:
        """Sizes and what else an agent may know."""

    def policy_value(self, policy: Array) -> Array:
        """The expected return of a policy from the start distribution."""

    def rollout(self, key: Array, policy: Array) -> Steps:
        """One episode under a policy."""


class HasBackup(Model, Protocol):
    """A model whose Bellman operator can be applied."""

    def backup(self, values: Array, stage: int | Array = 0) -> Array:
        """r(s, a) + E[V(s')], `[S, A]`, from values `[S]`."""


class HasPolicyValues(Model, Protocol):
    """A model that gives a policy's values everywhere."""

    def policy_values(self, policy: Array) -> Array:
        """V^pi, `[H, S]`."""


class HasLikelihood(Model, Protocol):
    """A model that can weigh an episode."""

    def log_likelihood(self, trajectory: Steps) -> Array:
        """The log chance of an episode's rewards and next states, given its actions."""


class Environment(Protocol):
    """A distribution over true models. A model is one that always draws itself."""

    @property
    def spec(self) -> Spec:
        """Sizes and what else an agent may know."""

    def sample(self, key: Array) -> Model:
        """The true model of one seed."""


def largest_size(tables: Sequence[Array | np.ndarray | float]) -> Array:
    """Of any entry, or 1 if all are 0. Numbers that are known stay on the host, where nothing need be compiled."""
    library = np if is_concrete(tables) else jnp
    size = library.stack([library.abs(library.asarray(table)).max() for table in tables]).max()
    return library.where(size > 0, size, 1).astype(jax.dtypes.canonicalize_dtype(float))


def reward_unit(spec: Spec) -> Array | float:
    """The largest size of a reward, as far as an agent is told, and otherwise 1.

    Defaults are set in this unit, so that paying in cents changes no policy.
    """
    if spec.reward_range is not None:
        return max(map(abs, spec.reward_range))
    if offers(spec, HasRewardScale) and spec.reward_scale is not None:
        return largest_size([spec.reward_scale])
    return 1.0
