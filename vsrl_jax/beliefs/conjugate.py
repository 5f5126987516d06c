"""Independent Dirichlet rows for the transitions, beside a conjugate belief for each mean reward."""

import dataclasses
from typing import Generic, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.beliefs.checks import check_steps
from vsrl_jax.beliefs.counts import CountLayout, DenseCounts
from vsrl_jax.beliefs.logs.reading import Log
from vsrl_jax.beliefs.logs.steps import LoggedSteps
from vsrl_jax.beliefs.options import is_array
from vsrl_jax.beliefs.protocols import BetaShape, Distribution, Marginals, Moments, RewardSpread, plug_in_source
from vsrl_jax.beliefs.tally import Cells
from vsrl_jax.core.components import STORAGE_ONLY, component, replace
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.mdp.columns import columns_of
from vsrl_jax.mdp.noise import RewardNoise
from vsrl_jax.mdp.protocols import MDPSpec, Spec, Steps
from vsrl_jax.mdp.rows import Rows, TableRows
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import split
from vsrl_jax.xla.meshes import per_device

Evidence = TypeVar("Evidence")  # a reward family's sufficient statistics


class RewardFamily(Generic[Evidence]):
    """What a belief asks of its prior: the rows' concentration, and how one family of rewards learns and draws.

    A family subclasses `ConjugatePrior`, which adds the options that all share. Every agent needs `no_evidence`,
    `add_evidence`, `mean_rewards` and `sample_rewards`. The other methods say what needs them. The belief sets a
    terminal state's mean rewards and draws to 0 itself, but a spread or a marginal must call `zero_if_terminal`.
    """

    concentration: float | Array | None

    bounded = False  # whether the family works within the reward range

    def no_evidence(self, shape: tuple[int, ...]) -> Evidence:
        """The family's sufficient statistics before any data."""
        raise NotImplementedError

    def add_evidence(self, key: Array, belief: "ConjugateBelief[Evidence]", cells: Cells, rewards: Array) -> Evidence:
        """The sufficient statistics after one more episode's rewards `[H]`."""
        raise NotImplementedError

    def add_log(self, belief: "ConjugateBelief[Evidence]", steps: LoggedSteps) -> Evidence:
        """The sufficient statistics after a log's rewards. Only a log needs it."""
        raise NotImplementedError

    def reward_totals(self, belief: "ConjugateBelief[Evidence]") -> Array | None:
        """The sum of the rewards that each cell has learned from, or `None` if the family does not keep it."""
        return None

    def mean_rewards(self, belief: "ConjugateBelief[Evidence]") -> Array:
        """The posterior mean of the reward table."""
        raise NotImplementedError

    def sample_rewards(self, key: Array, belief: "ConjugateBelief[Evidence]") -> tuple[Array, RewardNoise | None]:
        """A posterior draw of the reward table, and the noise that the family's likelihood puts on it."""
        raise NotImplementedError

    def reward_spread(self, belief: "ConjugateBelief[Evidence]") -> RewardSpread:
        """The posterior variance of the reward table, for water-filling and the budget agents."""
        raise NotImplementedError

    def reward_marginals(self, belief: "ConjugateBelief[Evidence]") -> Distribution:
        """The posterior of the reward table, for `marginals()`."""
        raise NotImplementedError


@component
class ConjugateBelief(Generic[Evidence]):
    """A conjugate posterior over tabular models. Counts are int32, so they stay exact.

    Attributes:
        counts: Observed transitions, `[S, A, S]` unless successors are known or the table is large.
        visits: Observations of each state and action.
        evidence: The reward family's sufficient statistics.
        count_layout: Which next state each count is of. `dense()` gives the belief with a column for each.
    """

    prior: RewardFamily[Evidence]
    spec: MDPSpec
    counts: Array
    visits: Array
    evidence: Evidence
    count_layout: CountLayout = dataclasses.field(default=DenseCounts(), kw_only=True, metadata=STORAGE_ONLY)

    def dense(self) -> Self:
        """The same posterior, without sparse counts."""
        return replace(self, counts=self.count_layout.dense(self.counts), count_layout=DenseCounts())

    def with_room(self, entries: int, hubs: tuple[int, ...] = ()) -> Self:
        """The same posterior, whose sparse counts can take so many further next states, and any in the `hubs`."""
        layout, counts = self.count_layout.with_room(self.counts, entries, hubs)
        return replace(self, counts=counts, count_layout=layout)

    @property
    def concentration(self) -> Array:
        """The Dirichlet parameters of every transition row."""
        return self.count_layout.concentration(self.spec, self.counts, self.prior.concentration)

    def zero_if_terminal(self, table: Array) -> Array:
        """A table shaped like the rewards, with zeros for the terminal states."""
        if not self.spec.terminal_states:
            return table
        ended = self.spec.terminal.reshape((1,) * self.spec.stage_dependent + (-1, 1))
        return jnp.where(ended, jnp.zeros((), table.dtype), table)

    def _model(self, transitions: Rows, rewards: Array) -> TabularMDP:
        return TabularMDP.from_spec(self.spec, transitions, self.zero_if_terminal(rewards))

    def _mean_rows(self) -> tuple[Rows, Array | None]:
        """The mean of each row, and the sum of its concentrations unless it is known."""
        return self.count_layout.mean(self.spec, self.counts, self.prior.concentration)

    def _sample_rows(self, key: Array) -> Rows:
        return self.count_layout.sample(key, self.spec, self.counts, self.prior.concentration)

    def _mean_rewards(self) -> Array:
        return self.prior.mean_rewards(self)

    def _reward_spread(self) -> RewardSpread:
        return self.prior.reward_spread(self)

    def sample_rewards(self, key: Array) -> tuple[Array, RewardNoise | None]:
        """A posterior draw of the reward table, and the noise that the family's likelihood puts on it."""
        return self.prior.sample_rewards(key, self)

    @jax.jit
    def sample_environment(self, key: Array) -> TabularMDP:
        """A posterior draw that pays rewards as the family's likelihood says."""
        transition_key, reward_key = split(key)
        rewards, noise = self.sample_rewards(reward_key)
        return replace(self._model(self._sample_rows(transition_key), rewards), noise=noise)

    def sample(self, key: Array) -> TabularMDP:
        """A posterior draw of the transitions and mean rewards."""
        return replace(self.sample_environment(key), noise=None)

    def mean(self) -> TabularMDP:
        """The posterior-mean model."""
        return self._model(self._mean_rows()[0], self._mean_rewards())

    def moments(self) -> Moments:
        """The posterior's means and variances."""
        rows, strength = self._mean_rows()
        mean = self._model(rows, self._mean_rewards())
        return Moments(mean, strength, self._reward_spread(), self.visits)

    def marginals(self) -> Marginals:
        """The posteriors of the mean `rewards` and of the rows of `transitions`, as distrax distributions."""
        from vsrl_jax.beliefs.distributions import SparseDirichlet

        return Marginals(self.prior.reward_marginals(self), SparseDirichlet(self.concentration))

    source = plug_in_source

    @per_device
    def update(self, key: Array, trajectory: Steps) -> Self:
        """The posterior after one more episode."""
        check_steps(self.spec, trajectory, self.prior.bounded)
        visits, evidence = self._statistics_after(key, trajectory)
        layout, counts = self.count_layout.after(self.spec, self.counts, trajectory)
        return replace(self, counts=counts, visits=visits, evidence=evidence, count_layout=layout)

    def after(self, log: Log, environment: Spec) -> Self:
        """The posterior after a log, whose states and actions may have the names that the `environment` gives them."""
        steps = LoggedSteps.of(log, self.spec, environment)
        if is_array(pseudo := self.prior.concentration) and is_concrete(pseudo):
            steps.check_allowed(pseudo)
        layout, counts = self.count_layout.after_log(self.counts, steps)
        visits = self.visits + steps.visits.astype("int32")
        evidence = self.prior.add_log(self, steps)
        return replace(self, counts=counts, visits=visits, evidence=evidence, count_layout=layout)

    @jax.jit
    def _statistics_after(self, key: Array, trajectory: Steps) -> tuple[Array, Evidence]:
        """Only what changes. Had the prior passed through `jit`, the runner could not see that seeds may share it."""
        cells = Cells.of(self.spec, trajectory)
        return cells.count_into(self.visits), self.prior.add_evidence(key, self, cells, trajectory.rewards)


@component
class PartlyKnownBelief(ConjugateBelief[Evidence]):
    """What is known has no variance and is not sampled. Its observations are still counted.

    Attributes:
        rewards: The true mean rewards, if they are known.
        transitions: Likewise.
    """

    rewards: Array | None
    transitions: Array | None

    @classmethod
    def of(cls, belief: ConjugateBelief[Evidence], truth: TabularMDP, rewards: bool, transitions: bool) -> Self:
        """`belief`, once it knows these parts of the true model."""
        spec = belief.spec
        cells = belief.visits.shape
        if truth.stage_dependent and not spec.stage_dependent:
            raise InputError(
                "the true tables differ between stages, so what is known cannot be pooled; drop stage_dependent"
            )
        rows = None
        if transitions:
            rows = jnp.asarray(columns_of(spec).packed(jnp.broadcast_to(truth.rows.dense(), (*cells, spec.states))))
        means = jnp.broadcast_to(truth.rewards, cells) if rewards else None
        return cls(**vars(belief), rewards=means, transitions=rows)

    def _mean_rows(self) -> tuple[Rows, Array | None]:
        return (
            super()._mean_rows()
            if self.transitions is None
            else (TableRows(self.transitions, columns_of(self.spec)), None)
        )

    def _sample_rows(self, key: Array) -> Rows:
        return super()._sample_rows(key) if self.transitions is None else self._mean_rows()[0]

    def _mean_rewards(self) -> Array:
        return super()._mean_rewards() if self.rewards is None else self.rewards

    def _reward_spread(self) -> RewardSpread:
        if self.rewards is None:
            return super()._reward_spread()
        # A shape of width 0 keeps a compressed model from moving the rewards.
        zeros = jnp.zeros_like(self.rewards)
        ones = jnp.ones_like(self.rewards)
        return RewardSpread(zeros, zeros, shape=BetaShape(self.zero_if_terminal(self.rewards), zeros, ones, ones))

    def sample_rewards(self, key: Array) -> tuple[Array, RewardNoise | None]:
        drawn, noise = super().sample_rewards(key)  # the compiler drops a draw that is not used
        return drawn if self.rewards is None else self.rewards, noise

    def marginals(self) -> Marginals:
        from vsrl_jax.beliefs.distributions import certain_rows, normal

        rewards, rows = super().marginals()
        return Marginals(
            rewards
            if self.rewards is None
            else normal(self.zero_if_terminal(self.rewards), jnp.zeros_like(self.rewards)),
            rows if self.transitions is None else certain_rows(self.transitions),
        )
