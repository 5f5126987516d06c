"""All that some steps say of a model, in tables that do not grow with the data."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.logs.steps import LoggedSteps
from vsrl_jax.beliefs.options import table_shape
from vsrl_jax.beliefs.tally import Cells
from vsrl_jax.mdp.noise import BernoulliNoise, GaussianNoise
from vsrl_jax.mdp.protocols import MDPSpec, Steps
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.xla.fusion import unfused


def _log_ratio_of_counts(counts: Array, chances: Array, reference: Array) -> Array:
    """The sum of counts x ln(chances / reference), over rows along the last axis. A reference of 0 counts as 1."""
    has_reference = reference > 0
    reference = jnp.where(has_reference, reference, 1)
    expected = counts.sum(-1, keepdims=True) * reference
    ratios = (chances * (1 / reference)).ravel()  # flat, so that the sum fills the vector lanes
    logs = jnp.where(counts.ravel() > 0, counts.ravel() * jnp.log(ratios), 0)
    # Rows sum to 1, so this term is a constant. It cancels their rounding, which large counts would multiply.
    excess = expected.ravel() * (ratios - has_reference.ravel())
    return unfused(logs - excess).sum()  # fused with the sum, the logarithms take twice as long on a CPU


def _of_moves(moves: Array, model: TabularMDP, reference: TabularMDP | None) -> Array:
    rows = model.rows.dense()
    return _log_ratio_of_counts(moves, rows, jnp.zeros_like(rows) if reference is None else reference.rows.dense())


def _coin_chances(model: TabularMDP) -> Array:
    """The chances of the range's high and low ends, along a last axis."""
    assert model.reward_range is not None
    low, high = model.reward_range
    return jnp.stack([model.rewards - low, high - model.rewards], -1) / (high - low)


def noise_scales(model: TabularMDP) -> Array:
    """The deviation of each cell's Gaussian noise, or 0 if it has none."""
    scale = model.noise.scale if isinstance(model.noise, GaussianNoise) else 0
    return jnp.broadcast_to(jnp.asarray(scale, float), model.rewards.shape)


class Evidence(NamedTuple):
    """The sufficient statistics of some steps.

    Attributes:
        moves: How often each cell led to each state.
        averages: Each cell's mean reward, or 0.
        squares: The sum of its rewards' squared differences from that.
    """

    moves: Array
    averages: Array
    squares: Array

    @classmethod
    def none(cls, spec: MDPSpec) -> Self:
        cells = table_shape(spec)
        return cls(jnp.zeros((*cells, spec.states), jnp.int32), jnp.zeros(cells), jnp.zeros(cells))

    @classmethod
    def of_episode(cls, spec: MDPSpec, trajectory: Steps) -> Self:
        cells = Cells.of(spec, trajectory)
        moves = cells.subdivided(trajectory.states[1:], spec.states).count_into(cls.none(spec).moves)
        averages = cells.total(trajectory.rewards) / jnp.maximum(moves.sum(-1), 1)
        return cls(moves, averages, cells.total((trajectory.rewards - cells.lookup(averages)) ** 2))

    @classmethod
    def of_log(cls, steps: LoggedSteps) -> Self:
        squares = steps.total(np.square(steps.log.rewards - steps.lookup(steps.averages)))
        moves = jnp.asarray(steps.counts(steps.spec.states))
        return cls(moves, jnp.asarray(steps.averages, float), jnp.asarray(squares, float))

    @property
    def visits(self) -> Array:
        return self.moves.sum(-1)

    def plus(self, other: Self) -> "Evidence":
        """Those of both, by the update of Chan, Golub and LeVeque (1979), which loses no precision to an offset."""
        share = other.visits / jnp.maximum(self.visits + other.visits, 1)
        gap = other.averages - self.averages
        squares = self.squares + other.squares + gap**2 * self.visits * share
        return Evidence(self.moves + other.moves, self.averages + share * gap, squares)

    def log_likelihood(self, model: TabularMDP, reference: TabularMDP | None = None) -> Array:
        """Up to a constant. Rewards without noise add nothing, as they are the same under all parameters.

        The log likelihood of a long log is in the millions, where float32 cannot tell two good models apart. Given
        a `reference` model near them, its log likelihood is subtracted term by term, before anything is rounded.
        """
        return _of_moves(self.moves, model, reference) + self._of_rewards(model, reference)

    def log_likelihood_of_episode(self, trajectory: Steps, model: TabularMDP) -> Array:
        """The same, if this is the evidence of that one episode. It reads only the moves made, and not every row."""
        moves = Cells.of(model.spec, trajectory).subdivided(trajectory.states[1:], model.spec.states)
        chances = model.rows.dense().ravel()[moves.flat]
        return jnp.where(moves.places >= 0, jnp.log(chances), 0).sum() + self._of_rewards(model, None)

    def tempered_log_likelihood(self, new: Self, heat: Array, model: TabularMDP, reference: TabularMDP) -> Array:
        """Its own, plus `heat` times that of `new` evidence, in one pass over the rows."""
        of_rewards = self._of_rewards(model, reference) + heat * new._of_rewards(model, reference)
        return _of_moves(self.moves + heat * new.moves, model, reference) + of_rewards

    def _of_rewards(self, model: TabularMDP, reference: TabularMDP | None) -> Array:
        if isinstance(model.noise, BernoulliNoise):
            return self._of_coins(model, reference)
        if isinstance(model.noise, GaussianNoise):
            return self._of_gaussians(model, reference)
        return jnp.zeros(())

    def _of_coins(self, model: TabularMDP, reference: TabularMDP | None) -> Array:
        assert model.reward_range is not None
        low, high = model.reward_range
        wins = jnp.round(self.visits * (self.averages - low) / (high - low))
        chances = _coin_chances(model)
        reference_chances = jnp.zeros_like(chances) if reference is None else _coin_chances(reference)
        return _log_ratio_of_counts(jnp.stack([wins, self.visits - wins], -1), chances, reference_chances)

    def _of_gaussians(self, model: TabularMDP, reference: TabularMDP | None) -> Array:
        scales = noise_scales(model)
        reference_means = self.averages if reference is None else reference.rewards
        reference_scales = jnp.ones_like(scales) if reference is None else noise_scales(reference)
        ratios = reference_scales / scales
        scatter = self.squares / reference_scales**2 * (ratios - 1) * (ratios + 1)
        # The average's distance from the mean, in deviations, is `error` for the reference and `error + shift` here.
        error = (self.averages - reference_means) / reference_scales
        shift = (reference_means - model.rewards) / scales + error * (ratios - 1)
        logs = self.visits * (jnp.log(ratios) - shift * (error + shift / 2)) - scatter / 2
        return jnp.where((self.visits > 0) & (scales != 0), logs, 0).sum()
