"""Optimistic posterior sampling (Tiapkin et al. 2022)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.agents.base import BeliefAgent, Info
from vsrl_jax.agents.counting import table_belief
from vsrl_jax.agents.traits import Traits
from vsrl_jax.beliefs.conjugate import ConjugateBelief, PartlyKnownBelief
from vsrl_jax.beliefs.options import is_array
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import component
from vsrl_jax.core.discounting import require_undiscounted
from vsrl_jax.core.errors import InputError, check_count, check_number
from vsrl_jax.mdp.actions import allowed_by_stage
from vsrl_jax.mdp.columns import columns_of
from vsrl_jax.mdp.kernels import Stages
from vsrl_jax.mdp.planning import greedy_policy
from vsrl_jax.mdp.protocols import MDPSpec, Spec
from vsrl_jax.mdp.rows import TableRows
from vsrl_jax.sampling.bits import split
from vsrl_jax.sampling.gamma import sample_dirichlet
from vsrl_jax.xla.lanes import batch_last


@component
class OPSRL(BeliefAgent[ConjugateBelief]):
    """Takes the largest of several posterior samples inside each backup (Tiapkin et al. 2022).

    Before any data, every action leads to a pseudo-state that pays `high` at each step that remains. That
    replaces the prior's `concentration`; the prior supplies the rewards.

    Attributes:
        samples: J, the draws of each state and action in an episode.
        pseudo_count: n0, the imagined transitions from each state and action to the pseudo-state.
        high: r0, the pseudo-state's reward. By default the top of the reward range, or where there is no
            range, the largest mean reward drawn in the episode.
    """

    _: dataclasses.KW_ONLY
    samples: int = 8
    pseudo_count: float = 1.0
    high: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("samples", self.samples)
        check_number("pseudo_count", self.pseudo_count, positive=True)

    def traits(self) -> Traits:
        return Traits(takes_prior=True, samples=self.samples)

    def initial_state(self, spec: Spec) -> ConjugateBelief:
        require_undiscounted(spec, "opsrl")
        belief = table_belief("opsrl", self.model_prior, spec)
        if is_array(belief.prior.concentration):
            raise InputError("opsrl has its own prior over transitions, so it cannot use an array for concentration")
        if isinstance(belief, PartlyKnownBelief) and belief.transitions is not None:
            raise InputError("opsrl has its own prior over transitions, so it cannot use known_transitions")
        return belief

    def draw(self, key: Array, state: ConjugateBelief) -> tuple[Array, Array]:
        """Rows `[..., S, J, A, K + 1]`, whose last column is the pseudo-state, and mean rewards `[..., S, J, A]`."""
        concentration = jnp.concatenate([state.counts, jnp.full((*state.visits.shape, 1), self.pseudo_count)], -1)

        def one(key: Array) -> tuple[Array, Array]:
            row_key, reward_key = split(key)
            rows = (
                sample_dirichlet(row_key, concentration)
                * state.zero_if_terminal(jnp.ones(state.visits.shape))[..., None]
            )
            return rows, state.zero_if_terminal(state.sample_rewards(reward_key)[0])

        return jax.vmap(one, out_axes=state.visits.ndim - 1)(split(key, self.samples))

    def _pseudo_reward(self, spec: MDPSpec, rewards: Array) -> Array | float:
        if self.high is not None:
            return self.high
        high = rewards.max() if spec.reward_range is None else spec.reward_range[1]
        return jnp.maximum(high, 0) if spec.terminal_states else high

    def optimistic_q(self, spec: MDPSpec, rows: Array, rewards: Array) -> Array:
        """Q(s, a) = max over j of r_j(s, a) + P_j V(s, a), `[H, S, A]`, from the tables of `draw`."""
        # The maximum is over samples and actions alike, so the samples are planned for as more actions.
        cells = (*rewards.shape[:-2], self.samples * spec.actions)
        rows = rows.reshape(*cells, -1)
        rewards = rewards.reshape(cells)
        pseudo_values = self._pseudo_reward(spec, rewards) * jnp.arange(spec.horizon - 1, -1, -1.0)
        offsets = pseudo_values[:, None, None] * rows[..., -1].reshape(-1, *cells[-2:])
        unbounded = jnp.full((spec.horizon, 1, 1), jnp.inf)
        allowed = allowed_by_stage(spec, spec.horizon)
        allowed = None if allowed is None else jnp.tile(allowed, (1, 1, self.samples))
        real_rows = TableRows(rows[..., :-1], columns_of(spec))
        q = batch_last(Stages.of(spec).adjusted_q)(real_rows, rewards, offsets, unbounded, allowed)
        return q.reshape(spec.horizon, spec.states, self.samples, spec.actions).max(2)

    def plan(
        self, key: Array, state: ConjugateBelief, clock: Clock | None = None
    ) -> tuple[Array, ConjugateBelief, Info]:
        draw_key, tie_key = split(key)
        return greedy_policy(tie_key, self.optimistic_q(state.spec, *self.draw(draw_key, state))), state, {}
