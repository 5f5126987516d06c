"""The backups of a belief that is independent across cells, and how a channel's output becomes a valid model.

That decoding does not see M*, so it adds no information. Nor does it add distortion: an output is moved only onto an
interval that holds the backup's conditional mean. docs/methods.md derives the bounds.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from vsrl_jax.beliefs.protocols import BetaShape, Moments
from vsrl_jax.channels.gaussian.backups.guides import as_table
from vsrl_jax.channels.gaussian.backups.protocols import Guide, Prospects
from vsrl_jax.core.components import replace
from vsrl_jax.mdp.protocols import Plannable
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.xla.fusion import max_over, sum_over, unfused
from vsrl_jax.xla.lanes import batch_last

_TINY = 1e-30
_LEAST_LEVEL = 1e-14  # in squared widths of the range; keeps the lossless channel's precision finite


class CellBackups(NamedTuple):
    """One coordinate for each cell.

    Attributes:
        moments: The belief's.
        guide: V, `[S]` or `[H, S]`.
        offsets: V(s') less its mean under the mean row, shaped like the transitions.
        variances: Var(r) + Var(V(s')) / (row strength + 1), shaped like the rewards.
        within: The part of Var(V(s')) that the offsets hide, where an entry stands for many states.
    """

    moments: Moments
    guide: Array
    offsets: Array
    variances: Array
    within: Array | None = None

    @classmethod
    def of(cls, moments: Moments, guide: Guide) -> Self:
        guide = jnp.asarray(guide)
        if moments.strength is None:  # a known row adds no variance, and with offsets of 0 decoding leaves it alone
            return cls(moments, guide, jnp.zeros_like(moments.mean.transitions), moments.rewards.variance)
        rows, offsets, variances, within = moments.mean.rows.spread(guide, moments.strength, moments.rewards.variance)
        return cls(moments._replace(mean=moments.mean.with_rows(rows)), guide, offsets, variances, within)

    @property
    def row_variances(self) -> Array:
        """The transitions' part of `variances`."""
        if self.moments.strength is None:
            return jnp.zeros_like(self.variances)
        spread = (self.moments.mean.transitions * self.offsets**2).sum(-1)
        return (spread if self.within is None else spread + self.within) / (self.moments.strength + 1)

    @property
    def _reward_share(self) -> Array:
        return self.moments.rewards.variance / jnp.maximum(self.variances, 1e-30)

    @property
    def heavy(self) -> Array | None:
        return self.moments.rewards.heavy

    @property
    def size(self) -> int:
        return self.variances.size

    @property
    def cells(self) -> int:
        return self.variances.size

    @property
    def exact_variance(self) -> Array:
        return self.moments.rewards.is_exact_once_seen * self.moments.rewards.variance.sum()

    def deviations(self, model: Plannable) -> Array:
        drawn = as_table(model)
        mean = self.moments.mean
        return drawn.rewards - mean.rewards + mean.rows.surprise(drawn.rows, self.guide, self.offsets)

    def decoded(self, signal: Array, gain: Array, level: Array) -> TabularMDP:
        mean = self.moments.mean
        ends = self.moments.rewards.shape
        return model_with_backups(mean, ends, self.offsets, self._reward_share, signal, gain, level)

    def by_cell(self, values: Array) -> Array:
        return values

    def by_component(self, values: Array) -> None:
        return None

    @property
    def prospects(self) -> Prospects:
        """A state is met once it has been visited, or if episodes can start in it."""
        moments = self.moments
        axis = self.variances.ndim - 1
        starts = moments.mean.initial > 0
        if moments.mean.stage_dependent:
            starts = (jnp.arange(moments.mean.horizon) == 0)[:, None] & starts[None]

        def kernel(variances: Array, visits: Array, starts: Array) -> tuple[Array, Array]:
            met = unfused(starts | (max_over(visits, axis) > 0))
            is_open = jnp.expand_dims(met, axis) & (variances > 0)
            count = sum_over(is_open.astype(variances.dtype), axis).sum(range(axis))
            return is_open, unfused(jnp.maximum(count, 1))

        own = moments.rewards.variance
        noise = own * moments.rewards.observations
        if moments.strength is not None:
            noise += jnp.maximum(self.variances - own, 0) * moments.strength
        return Prospects(self.variances, noise, *batch_last(kernel)(self.variances, moments.visits, starts))

    def gaps(self, key: Array) -> Array:
        """Where the stages share their cells, these are means over the stages."""
        mean = self.moments.mean

        def kernel(q: Array) -> Array:
            gaps = unfused(max_over(q, 2))[:, :, None] - q
            return unfused(gaps if mean.stage_dependent else sum_over(gaps, 0) / len(gaps))

        return batch_last(kernel)(mean.optimal_q())

    def weighted(self, levels: Array) -> tuple[Self, Array]:
        return self, levels

    def raised(self, deviations: Array) -> TabularMDP:
        """The row's share goes to the row. Paid as a reward, it would feed the next guide's spread without bound."""
        mean = self.moments.mean
        bonus = deviations * jnp.sqrt(self.variances)
        by_reward = bonus * jnp.minimum(self._reward_share, 1)
        rows = raised_rows(mean.transitions, self.offsets, bonus - by_reward)
        return replace(mean, transitions=rows, rewards=mean.rewards + by_reward)


def least_gap(near: Array, far: Array, precision: Array, pull: Array) -> Array:
    """A lower bound on E[u | z], where u ~ Beta(near, far) and z ~ N(u, 1 / precision). `pull` is -z x precision."""
    square = (1 + 1 / near) * (precision + jnp.maximum(-pull, 0))
    linear = near + far + pull
    root = jnp.sqrt(linear**2 + 4 * square * near)
    return jnp.where(linear > 0, 2 * near / (linear + root), (root - linear) / (2 * square))


def _plausible_rise(
    size: Array, up: Array, room: Array, row_room: Array, gain: Array, level: Array, shape: BetaShape
) -> Array:
    """How far a reward's conditional mean can be from its posterior mean, given an output of magnitude `size`.

    `room` is the distance to the end of its range, and `row_room` the most that the row can add to the backup.
    """
    width = jnp.where(shape.width > 0, shape.width, 1)
    noise = jnp.maximum(level / width**2, _LEAST_LEVEL)
    near = jnp.where(up, shape.beta, shape.alpha)
    far = jnp.where(up, shape.alpha, shape.beta)
    pull = jnp.clip((size - gain * (row_room + room)) / width / noise, -1e18, 1e18)
    return jnp.maximum(room - shape.width * least_gap(near, far, gain / noise, pull), 0)


def _along_rows(table: Array, axis: int) -> Array:
    return jnp.expand_dims(unfused(table), axis)


def _moved(rows: Array, ahead: Array, furthest: Array, distance: Array, axis: int) -> Array:
    """Rows whose mean of `ahead` is `distance` higher, by a shift towards the next states where it is `furthest`."""
    moved = _along_rows(distance / jnp.maximum(furthest, _TINY), axis)
    goal = jnp.where(ahead == _along_rows(furthest, axis), rows, 0)
    return (1 - moved) * rows + moved * goal / _along_rows(sum_over(goal, axis), axis)


def raised_rows(rows: Array, offsets: Array, rise: Array) -> Array:
    """Rows whose backups are higher by `rise`, or else lead surely to their best possible next states."""
    axis = rise.ndim

    def kernel(rows: Array, offsets: Array, rise: Array) -> Array:
        ahead = unfused(jnp.where(rows > 0, offsets, -jnp.inf))
        furthest = unfused(max_over(ahead, axis))
        return unfused(_moved(rows, ahead, furthest, jnp.clip(furthest, 0, rise), axis))

    return batch_last(kernel)(rows, offsets, rise)


def model_with_backups(
    mean: TabularMDP, ends: BetaShape | None, offsets: Array, share: Array, signal: Array, gain: Array, level: Array
) -> TabularMDP:
    """The model whose backups differ from the posterior mean's by `signal`, or by less where that is implausible.

    The reward takes its `share` of the variance, within its `ends`. The row takes the rest, by moving towards
    the possible next states of the highest or the lowest value. What either cannot take goes to the other.
    """
    axis = signal.ndim

    def kernel(
        rows: Array,
        rewards: Array,
        offsets: Array,
        share: Array,
        signal: Array,
        gain: Array,
        level: Array,
        ends: BetaShape | None,
    ) -> tuple[Array, Array]:
        signal = unfused(signal)
        up = signal > 0
        size = jnp.abs(signal)
        sign = jnp.sign(signal)
        ahead = unfused(jnp.where(rows > 0, offsets * _along_rows(sign, axis), -jnp.inf))
        furthest = unfused(max_over(ahead, axis))
        row_room = jnp.maximum(furthest, 0)
        room = jnp.full_like(size, jnp.inf)
        if ends is not None:
            room = jnp.maximum(jnp.where(up, ends.low + ends.width - rewards, rewards - ends.low), 0)
            room = unfused(_plausible_rise(size, up, room, row_room, gain, level, ends))
            size = jnp.minimum(size, row_room + room)
        by_row = unfused(jnp.minimum(size - jnp.minimum(share * size, room), row_room))
        rows = _moved(rows, ahead, furthest, by_row, axis)
        rewards = rewards + sign * (size - by_row)
        return unfused(rows), unfused(rewards if ends is None else jnp.clip(rewards, ends.low, ends.low + ends.width))

    level = jnp.expand_dims(level, range(axis - jnp.ndim(level)))
    rows, rewards = batch_last(kernel)(mean.transitions, mean.rewards, offsets, share, signal, gain, level, ends)
    return replace(mean, transitions=rows, rewards=rewards)
