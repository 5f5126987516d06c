"""Scorers. Each plays an agent's policy in the true model, and says by its measure how good that was."""

from typing import ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.core.capabilities import offers, require
from vsrl_jax.core.components import component, replace
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.measures import REGRET, REWARD, SHORTFALL, Measure
from vsrl_jax.envs.worlds.episodes import rollout
from vsrl_jax.envs.worlds.protocols import NoTable, World
from vsrl_jax.mdp.average_reward import endless_gaps
from vsrl_jax.mdp.planning import optimal_value
from vsrl_jax.mdp.policies import POLICY_STREAM, AnyPolicy, first_stage_throughout, tabulated
from vsrl_jax.mdp.products.model import ProductMDP, StackedMDP
from vsrl_jax.mdp.protocols import Model, Policy, Steps, Trajectory
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import fold_in, split
from vsrl_jax.xla.fusion import max_over, sum_over, unfused
from vsrl_jax.xla.lanes import batch_last, pick

SHORTFALL_EPISODES = 16  # simulated for each estimate; the agent does not see them
NOT_STARTED = -1  # where a continuing task stands before its first step


class Scorer(Protocol):
    """Judges the episodes of one true model by its `measure`. It is a pytree."""

    measure: ClassVar[Measure]

    def play(self, key: Array, policy: AnyPolicy) -> tuple[AnyPolicy, Steps, Array]:
        """The policy in the form that was played, one episode under it, and its score."""


def scorer_of(key: Array, model: Model, period: int | None = None) -> Scorer:
    """The scorer of one true model, which has a `period` if it never resets. The key is for a planner's draws."""
    if period is not None:
        assert isinstance(model, TabularMDP)
        return GapRegret(model, endless_gaps(model), period)
    if offers(model, World):
        return Reward(model)
    if isinstance(model, StackedMDP) and not model.spec.exact:
        return Shortfall(model, require(model.best_policy(key), Policy, "shortfall"))
    return ExactRegret.of(model)


def _centred(model: Model) -> Model:
    """A model with the same regrets and values near 0, so that an offset in the rewards cancels before it rounds."""
    if type(model) is ProductMDP:
        return ProductMDP([replace(part, rewards=part.rewards - part.rewards.max()) for part in model.components])
    if isinstance(model, TabularMDP):
        discount = model.discount
        steps = model.horizon if discount == 1 else (1 - discount**model.horizon) / (1 - discount)  # as they count
        return replace(model, rewards=model.rewards - unfused(optimal_value(model) / steps))
    return model


def _is_policy(policy: Array) -> Array:
    """Whether `[H, S, A]` are probabilities. Anything else has no regret, and a number would be silently wrong."""
    wrong = jnp.maximum(jnp.abs(sum_over(policy, 2) - 1), max_over(-policy, 2))
    return unfused(~(wrong <= 1e-4)).any((0, 1)) == 0


def _policy_key(key: Array, policy: AnyPolicy) -> Array:
    """For a `Policy`'s own draws. A table makes none, and is spared the work."""
    return fold_in(key, POLICY_STREAM) if offers(policy, Policy) else key


@component
class ExactRegret:
    """V* less the value of the policy played. Both are taken in `centred`."""

    model: Model
    centred: Model
    best: Array
    measure: ClassVar[Measure] = REGRET

    @classmethod
    def of(cls, model: Model) -> Self:
        centred = _centred(model)
        return cls(model, centred, optimal_value(centred))

    def play(self, key: Array, policy: AnyPolicy) -> tuple[Array, Steps, Array]:
        table = tabulated(_policy_key(key, policy), policy, self.model.spec)
        regret = jnp.where(batch_last(_is_policy)(table), self.best - self.centred.policy_value(table), jnp.nan)
        return table, self.model.rollout(key, table), regret


def _total_at(gaps: Array, states: Array, actions: Array) -> Array:
    """The sum of a table `[S, A]` over some steps, with any trailing batch axes."""
    cells = gaps.reshape(-1, *gaps.shape[2:])
    return sum_over(pick(cells, states * gaps.shape[1] + actions, states.ndim - 1), 0)


def _padded(steps: Trajectory, horizon: int) -> Trajectory:
    """Fewer steps than the horizon as the whole episode that agents expect. The rest stay put, and are not valid."""
    missing = horizon - len(steps.actions)

    def kernel(steps: Trajectory) -> Trajectory:
        def extended(values: Array, filler: Array) -> Array:
            return jnp.concatenate([values, jnp.broadcast_to(filler, (missing, *values.shape[1:]))])

        rest = (extended(values, jnp.zeros((), values.dtype)) for values in steps[1:])
        return Trajectory(extended(steps.states, steps.states[-1:]), *rest)

    return batch_last(kernel)(steps) if missing else steps


@component
class GapRegret:
    """In a task that never resets, the sum of the true model's `gaps` `[S, A]` over one period's steps."""

    model: TabularMDP
    gaps: Array
    period: int
    measure: ClassVar[Measure] = REGRET

    def starting_at(self, position: Array) -> Self:
        """The scorer of a period that starts in this state, or from the start distribution if `NOT_STARTED`."""
        here = jax.nn.one_hot(position, len(self.gaps))
        initial = jnp.where(position == NOT_STARTED, self.model.initial, here)
        return replace(self, model=replace(self.model, initial=initial))

    def play(self, key: Array, policy: AnyPolicy) -> tuple[Array, Steps, Array]:
        table = first_stage_throughout(_policy_key(key, policy), policy, self.model.spec)
        steps = replace(self.model, horizon=self.period).rollout(key, table[: self.period])
        regret = batch_last(_total_at)(self.gaps, steps.states[:-1], steps.actions)
        regret = jnp.where(batch_last(_is_policy)(table[:1]), regret, jnp.nan)
        return table, _padded(steps, self.model.horizon), regret


@component
class Shortfall:
    """What stands in for regret on a product too large to plan in exactly.

    It is the return of the planner's policy for the true model less the agent's, on common random numbers.
    """

    model: StackedMDP
    best: Policy
    measure: ClassVar[Measure] = SHORTFALL

    def play(self, key: Array, policy: AnyPolicy) -> tuple[AnyPolicy, Steps, Array]:
        if not offers(policy, Policy):
            raise InputError(
                "this product is planned additively, so the agent must give a Policy and not a table. Use psrl, vsrl "
                "with its default channel, tempered_psrl, water_filling, budget_vsrl, budget_ucb, greedy, "
                "epsilon_greedy or uniform, or call optimal_policy in your own"
            )
        keys = split(fold_in(key, POLICY_STREAM), SHORTFALL_EPISODES)
        returns_of = jax.vmap(self.model.mean_return, (0, None))
        best = returns_of(keys, self.best)
        own = returns_of(keys, policy)
        return policy, self.model.rollout(key, policy), (best - own).mean()


@component
class Reward:
    """What one episode paid. In a world no best policy is known, so nothing can be subtracted from it."""

    world: World
    measure: ClassVar[Measure] = REWARD

    def play(self, key: Array, policy: AnyPolicy) -> tuple[AnyPolicy, Steps, Array]:
        if not offers(policy, Policy):
            raise NoTable("its plan gives a table, and a World needs a Policy, with act(key, observation, stage)")
        trajectory = rollout(key, self.world, policy)
        return policy, trajectory, trajectory.rewards.sum()
