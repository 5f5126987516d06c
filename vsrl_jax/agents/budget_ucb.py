"""Optimism that is sized by the information which the budget can buy. docs/channels.md derives it."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from vsrl_jax.agents.base import BeliefAgent, Clock, Info
from vsrl_jax.agents.traits import Traits
from vsrl_jax.beliefs.protocols import belief_info
from vsrl_jax.channels.gaussian.backups.guides import plan_and_guide
from vsrl_jax.channels.gaussian.backups.protocols import Prospects
from vsrl_jax.channels.gaussian.backups.sources import SAMPLES
from vsrl_jax.channels.gaussian.budget import BudgetState, check_budget
from vsrl_jax.core.clock import episodes_left
from vsrl_jax.core.components import component, replace
from vsrl_jax.core.errors import InputError, check_number
from vsrl_jax.mdp.policies import AnyPolicy, optimal_policy
from vsrl_jax.mdp.protocols import Spec, Steps
from vsrl_jax.sampling.bits import split

_FIRST_LOOKS = 3  # that `anytime` expects before it has played; with none, it would start greedy


def _rate_of_discovery(is_open: Array, looks_had: Array) -> Array:
    """The cells that have opened for each look so far: the chance that a cell whose state is unmet gets its share."""
    return jnp.maximum(is_open.sum(), 1) / jnp.maximum(jnp.where(is_open, looks_had, 0).sum(), 1)


@component
class BudgetUCB(BeliefAgent[BudgetState]):
    """Plans for the mean model, raised by what the episodes that are left could still reveal (ours). It is not VSRL.

    T more looks at a cell that has had n can buy R = ln(1 + T / n) / 2 nats about its backup, and R nats can move
    its mean by sqrt(2 R) posterior deviations. On a bandit this is close to Lai's (1987) index, and to MOSS.

    Attributes:
        budget: How many episodes there are to spend. By default the run's length, and then a longer run starts
            again. Past the budget, one episode is always left.
        samples: How many draws stand in for a belief that gives no variances, such as a `FiniteBelief`.
        anytime: Has no budget, and expects as many episodes as it has played.
        deviations: A fixed bonus of this many posterior deviations, in place of the budget's. It is the control.
    """

    _: dataclasses.KW_ONLY
    budget: int | None = None
    samples: int = SAMPLES
    anytime: bool = False
    deviations: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_budget(self.budget, self.samples)
        check_number("deviations", self.deviations, 0)
        rules = {"budget": self.budget is not None, "anytime": self.anytime, "deviations": self.deviations is not None}
        if len(given := [name for name, used in rules.items() if used]) > 1:
            raise InputError(f"{' and '.join(given)} each set the size of the bonus; give one of them")

    def traits(self) -> Traits:
        return Traits(takes_prior=True, ours=True, sparse_rows=True, budget=self.budget)

    def initial_state(self, spec: Spec) -> BudgetState:
        """The prior belief, and the values of its mean."""
        return BudgetState.before_data(self.model_prior.init(spec), spec, self.samples)

    def update(self, key: Array, state: BudgetState, trajectory: Steps) -> BudgetState:
        """The posterior after an episode."""
        return state.after(key, trajectory)

    def looks_left(self, state: BudgetState, prospects: Prospects, clock: Clock | None) -> Array:
        """T. An episode counts as one look, since the bonuses along it add up while independent errors would not."""
        if self.anytime:
            return state.episodes / state.sharers(prospects) + _FIRST_LOOKS
        return episodes_left(self.budget, clock, state.episodes) / state.sharers(prospects)

    def nats(self, state: BudgetState, prospects: Prospects, clock: Clock | None) -> Array:
        """R, for each cell."""
        if self.deviations is not None:
            return jnp.full_like(prospects.variances, self.deviations**2 / 2)
        # n = s^2 / v. It is at least 1, since a look that reveals everything still costs a whole step.
        looks_had = jnp.maximum(prospects.noise / jnp.maximum(prospects.variances, 1e-30), 1)
        looks = self.looks_left(state, prospects, clock)
        looks = jnp.where(prospects.open, looks, looks * _rate_of_discovery(prospects.open, looks_had))
        return jnp.log1p(looks / looks_had) / 2

    def plan(self, key: Array, state: BudgetState, clock: Clock | None = None) -> tuple[AnyPolicy, BudgetState, Info]:
        """The optimal policy of the raised model, with `nats`: the sum of R over the cells that share the budget."""
        backups_key, tie_key = split(key)
        backups = state.backups(backups_key, self.samples)
        prospects = backups.prospects
        nats = self.nats(state, prospects, clock)
        plan, guide = plan_and_guide(backups.raised(jnp.sqrt(2 * nats)))
        info = {"nats": jnp.where(prospects.open, nats, 0).sum()}
        return optimal_policy(tie_key, plan), replace(state, guide=guide), info | belief_info(state.belief)
