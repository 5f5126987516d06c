"""The Gaussian channel that gives each cell its own level, from the episodes that are left. See docs/channels.md."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.beliefs.protocols import Belief, belief_info
from vsrl_jax.channels.gaussian.backups.guides import guide_of, plan_and_guide
from vsrl_jax.channels.gaussian.backups.protocols import CellwiseBackups, Guide, Prospects
from vsrl_jax.channels.gaussian.backups.sources import MAX_SAMPLES, SAMPLES, backups_of, knows_variances, mean_table
from vsrl_jax.channels.gaussian.channel import FilledChannel
from vsrl_jax.channels.protocols import Decision, Info
from vsrl_jax.channels.visits import CountsVisits, TableVisits, table_visits_before
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.clock import Clock, episodes_left
from vsrl_jax.core.components import component, replace
from vsrl_jax.core.errors import check_count
from vsrl_jax.mdp.policies import AnyPolicy, optimal_policy
from vsrl_jax.mdp.protocols import Plannable, Spec, Steps, steps_per_episode
from vsrl_jax.sampling.bits import split

# The least level, as a share of a cell's variance. A gap of 0 would ask for an infinite rate; this gives 4.6 nats.
FLOOR = 1e-4
_HOPELESS = 3  # deviations below the best action, at which an action has about one chance in a thousand


def _hopeless(key: Array, backups: CellwiseBackups) -> Array:
    gaps = backups.gaps(key)
    variances = backups.prospects.variances
    of_best = jnp.where(gaps == gaps.min(-1, keepdims=True), variances, 0).max(-1, keepdims=True)
    return gaps - gaps.min(-1, keepdims=True) > _HOPELESS * jnp.sqrt(variances + of_best)


@component
class BudgetState:
    """The state of an agent that knows its budget.

    Attributes:
        belief: The posterior.
        guide: The optimal values of the model that was played last, or at first of the prior's mean.
        episodes: How many it has played.
        visits: Of each cell, unless the belief is about a product's components.
        horizon: The steps in an episode: H, or a continuing task's period.
        hopeless: In a table, marks the actions that the prior or its log already rules out.
    """

    belief: Belief
    guide: Guide
    episodes: Array
    visits: TableVisits | None
    horizon: int
    hopeless: Array | bool = False

    @classmethod
    def before_data(cls, belief: Belief, spec: Spec, samples: int) -> Self:
        """The belief, and the values of its mean."""
        state = cls(belief, guide_of(belief.mean()), jnp.zeros((), jnp.int32), None, steps_per_episode(spec))
        if knows_variances(belief) and not offers(belief, CountsVisits):  # it is about components
            return state
        visits = table_visits_before(belief, jax.eval_shape(lambda: mean_table(belief).rewards).shape)
        key = jax.random.key(0)  # for the draws that estimate a variance
        return replace(state, visits=visits, hopeless=_hopeless(key, state.backups(key, samples)))

    def backups(self, key: Array, samples: int) -> CellwiseBackups:
        """The belief's backups of the guide. If it gives no variances, so many `samples` stand in for it."""
        return backups_of(key, self.belief, self.guide, samples, None if self.visits is None else self.visits.counts)

    def sharers(self, prospects: Prospects) -> Array:
        """How many cells share the budget with each.

        Those are the open cells that are not hopeless. But a state that gets more than an even share of the steps
        keeps its share, or it would give up exploring for the sake of many states that are seldom met.
        """
        if self.visits is None:
            return prospects.sharers
        shares = self.visits.own_shares()[..., None]
        if shares.ndim == 3:  # the open cells are those of all the stages
            shares = shares / self.horizon
        rivals = (prospects.open & jnp.logical_not(self.hopeless)).sum(-1, keepdims=True)
        evenly = jnp.minimum(prospects.sharers, jnp.maximum(rivals.sum(), 1))
        return jnp.minimum(evenly, jnp.maximum(rivals, 1) / shares)

    def after(self, key: Array, trajectory: Steps) -> Self:
        """The state after an episode."""
        belief = self.belief.update(key, trajectory)
        visits = None if self.visits is None else self.visits.after(trajectory, belief)
        return replace(self, belief=belief, episodes=self.episodes + 1, visits=visits)


def check_budget(budget: int | None, samples: int) -> None:
    """Refuses options that an agent with a budget cannot use."""
    if budget is not None:
        check_count("budget", budget)
    check_count("samples", samples, 1, MAX_SAMPLES)


class Planned(NamedTuple):
    """A compressed `model`, with the two things that `plan_and_guide` gives of it."""

    model: Plannable
    plan: Plannable
    guide: Guide

    def best_policy(self, key: Array) -> AnyPolicy:
        return optimal_policy(key, self.plan)


class BudgetFilling(NamedTuple):
    """One episode's channel, `filled` for a `state`. The values of its codeword are the next guide."""

    state: BudgetState
    filled: FilledChannel

    def sample(self, key: Array) -> Plannable:
        return self.state.belief.sample(key)

    def draw(self, key: Array, source: Plannable) -> Planned:
        model = self.filled.draw(key, source)
        return Planned(model, *plan_and_guide(model))

    def decision(self, source: Plannable, codeword: Planned, policy: AnyPolicy) -> Decision:
        return self.filled.decision(source, codeword.model, policy)

    def outcome(self, codeword: Planned) -> tuple[BudgetState, Info]:
        return replace(self.state, guide=codeword.guide), self.filled.records() | belief_info(self.state.belief)


@component
class BudgetChannel:
    """Water-fills each cell to its own level, L = g s / sqrt(T).

    Attributes:
        budget: How many episodes there are to spend. By default the run's length, and then a longer run starts
            again. Past the budget, one episode is always left.
        samples: How many draws stand in for a belief that gives no variances, such as a `FiniteBelief`.
    """

    _: dataclasses.KW_ONLY
    budget: int | None = None
    samples: int = SAMPLES

    def __post_init__(self) -> None:
        check_budget(self.budget, self.samples)

    def init(self, belief: Belief, spec: Spec) -> BudgetState:
        return BudgetState.before_data(belief, spec, self.samples)

    def compute(self, key: Array, state: BudgetState, clock: Clock | None) -> BudgetFilling:
        backups_key, gap_key = split(key)
        backups = state.backups(backups_key, self.samples)
        prospects = backups.prospects
        looks = episodes_left(self.budget, clock, state.episodes) * state.horizon / state.sharers(prospects)
        levels = backups.gaps(gap_key) * jnp.sqrt(prospects.noise / looks)
        levels = jnp.maximum(levels, FLOOR * prospects.variances)
        return BudgetFilling(state, FilledChannel.at(*backups.weighted(levels)))

    def update(self, key: Array, state: BudgetState, trajectory: Steps) -> BudgetState:
        return state.after(key, trajectory)
