"""Builds an MDP from lists of outcomes, the form in which Gymnasium and CSV files give one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp import tables
from vsrl_jax.mdp.noise import OutcomeNoise, RaggedOutcomeNoise
from vsrl_jax.mdp.rows import Moves
from vsrl_jax.mdp.tabular import TabularMDP

MAX_ENTRIES = 2**26  # of a table, which then takes 537 MB in float64. One that would have more is stored sparsely
MOST_STATES = 100_000


class Outcome(NamedTuple):
    """One thing that an action can lead to."""

    chance: float
    following: int
    reward: float


Outcomes = Mapping[tuple[int, int], Sequence[Outcome]]


def _bounds(low: float, high: float) -> tuple[float, float]:
    """The range of the rewards, widened to 0 or to (0, 1) if they are all equal."""
    if low < high:
        return low, high
    return (0.0, 1.0) if low == 0 else (min(low, 0.0), max(low, 0.0))


def _padded_noise(outcomes: Moves, rewards: np.ndarray) -> OutcomeNoise:
    entries = np.arange(len(rewards)) - np.searchsorted(outcomes.cells, outcomes.cells)
    places = (*np.unravel_index(outcomes.cells, outcomes.shape), entries)
    chances, paid = np.zeros((2, *outcomes.shape, entries.max() + 1))
    next_states = np.full(chances.shape, outcomes.shape[0] - 1)
    chances[places] = outcomes.amounts
    next_states[places] = outcomes.following
    paid[places] = rewards
    return OutcomeNoise(*map(jnp.asarray, (chances, next_states, paid)))


def from_outcomes(
    outcomes: Outcomes,
    states: int,
    actions: int,
    initial: ArrayLike,
    horizon: int,
    terminal: Sequence[int],
    *,
    sparse: bool = False,
) -> TabularMDP:
    """The MDP that pays the listed rewards as they are realised. A state and action with no list is not allowed."""
    if not outcomes:
        raise InputError("there is no allowed action in any state")
    rows = sorted(outcomes.items())
    listed_cells = [state * actions + action for (state, action), _ in rows]
    cells = np.repeat(listed_cells, [len(row) for _, row in rows])
    chances, following, rewards = np.array([outcome for _, row in rows for outcome in row], float).reshape(-1, 3).T
    listed = Moves((states, actions), cells, following.astype(int), chances)

    means, least, most = tables.outcome_rewards(listed.where(chances > 0), rewards[chances > 0])
    is_allowed = np.isin(np.arange(states * actions), listed_cells).reshape(states, actions)
    means = np.where(is_allowed, np.where(least > most, 0, means), -np.inf)  # an empty row is refused for its sum
    is_random = (least < most).any()
    mask = np.isin(np.arange(states), terminal)
    bounds = _bounds(float(least.min()), float(most.max()))

    noise: OutcomeNoise | None
    if sparse or states * actions * states > MAX_ENTRIES:
        from scipy.sparse import coo_array  # slow to load, and few runs need it

        transitions = coo_array((chances, (cells, listed.following)), (states * actions, states))
        noise = RaggedOutcomeNoise.of(listed, rewards) if is_random else None
    else:
        transitions = np.bincount(listed.places, chances, states * actions * states).reshape(states, actions, states)
        noise = _padded_noise(listed, rewards) if is_random else None
    return TabularMDP(transitions, means, initial, horizon, bounds, mask, noise=noise, layout="state_first")
