"""From any belief to its backups: by its moments, or estimated from its draws."""

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.beliefs.conjugate import ConjugateBelief
from vsrl_jax.beliefs.product import ProductBelief
from vsrl_jax.beliefs.protocols import Belief, BetaShape, Moments, RewardSpread, plug_in_source
from vsrl_jax.beliefs.summed import SummedBelief
from vsrl_jax.channels.gaussian.backups.cells import CellBackups
from vsrl_jax.channels.gaussian.backups.guides import as_table, guide_of
from vsrl_jax.channels.gaussian.backups.linear import LinearBackups
from vsrl_jax.channels.gaussian.backups.products import ProductBackups
from vsrl_jax.channels.gaussian.backups.protocols import CellwiseBackups, Guide
from vsrl_jax.channels.gaussian.backups.summed import SummedBackups
from vsrl_jax.core.components import replace
from vsrl_jax.mdp.products.parts import map_parts
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import fold_in

SAMPLES = 32
MAX_SAMPLES = 4096
_SAMPLE_STREAM = 2**31  # clear of the children that the guide's draw takes from the same key


def mean_table(belief: Belief) -> TabularMDP:
    """A belief's mean model, as a table."""
    return replace(as_table(belief.mean()), noise=None)


def _ends(mean: TabularMDP) -> BetaShape | None:
    """The reward range, as a shape that says nothing else."""
    if mean.reward_range is None:
        return None
    low, high = mean.reward_range
    one = jnp.ones_like(mean.rewards)
    live = jnp.where(jnp.broadcast_to(mean.terminal[:, None], one.shape), 0, one)
    return BetaShape(low * live, (high - low) * live, one, one)


def sampled_backups(key: Array, belief: Belief, guide: Guide, samples: int, visits: Array | None) -> LinearBackups:
    """For a belief with only `sample` and `mean`: the backups along some draws' principal axes, with correlations.

    Args:
        key: For the draws.
        belief: What to draw from.
        guide: V.
        samples: How many draws.
        visits: Of each cell, if they were counted.
    """
    mean = mean_table(belief)
    draws = jax.vmap(as_table)(plug_in_source(belief, key, samples)[0])
    visits = jnp.zeros(mean.rewards.shape, jnp.int32) if visits is None else visits
    observations = visits + 1.0
    rewards = RewardSpread(((draws.rewards - mean.rewards[None]) ** 2).mean(0), observations, shape=_ends(mean))
    table = CellBackups.of(Moments(mean, observations, rewards, visits), guide)
    loadings = jax.vmap(table.deviations, out_axes=-1)(draws) / samples**0.5
    return LinearBackups.of(table._replace(variances=(loadings**2).sum(-1)), loadings, None)


def knows_variances(belief: Belief) -> bool:
    """Whether a belief's backups follow from its own moments, with no draws."""
    return isinstance(belief, ConjugateBelief | ProductBelief | SummedBelief)


def _of_table(belief: ConjugateBelief, guide: Guide) -> CellwiseBackups:
    moments = belief.moments()
    table = CellBackups.of(moments, guide)
    if moments.rewards.loadings is None:
        return table
    rows_matter = belief.spec.states > 1 and belief.spec.horizon > 1 and moments.strength is not None
    return LinearBackups.of(table, moments.rewards.loadings, table.row_variances if rows_matter else None)


def _of_sum(belief: SummedBelief, guide: Guide) -> SummedBackups:
    mean = belief.mean()
    moments = jax.vmap(lambda part: part.moments())(belief.rows.cells)
    assert moments.strength is not None
    rewards = jax.vmap(RewardSpread)(belief.reward_variances(), moments.strength)
    moments = moments._replace(mean=mean.tables, rewards=rewards)
    return SummedBackups.of(ProductBackups.of(mean, moments, guide), belief.weights.covariance, belief.scales)


def backups_of(
    key: Array, belief: Belief, guide: Guide | None = None, samples: int = SAMPLES, visits: Array | None = None
) -> CellwiseBackups:
    """A belief's backups in uncorrelated coordinates: from its moments, or else estimated from its draws.

    Args:
        key: For any draws. It must not be the key of M*.
        belief: The belief.
        guide: The values to back up; by default the optimal values of one draw.
        samples: How many draws an estimate takes.
        visits: Of each cell, for an estimate.
    """
    guide = guide_of(belief.sample(key)) if guide is None else guide
    if isinstance(belief, ConjugateBelief):
        return _of_table(belief, guide)
    if isinstance(belief, ProductBelief):
        return ProductBackups.of(belief.mean(), map_parts(lambda part: part.moments(), belief.parts), guide)
    if isinstance(belief, SummedBelief):
        return _of_sum(belief, guide)
    return sampled_backups(fold_in(key, _SAMPLE_STREAM), belief, guide, samples, visits)
