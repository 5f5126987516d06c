"""Resample-move sequential Monte Carlo, with tempering (Gilks and Berzuini 2001; Chopin 2002).

New data come in by degrees: the particles follow the old posterior times the new likelihood to the power `heat`,
which rises from 0 to 1. A *round* raises the heat, resamples, and moves each particle a few times. If the particles
have not settled by then, the next round only moves them.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.sampling.bits import fold_in, sample_normal, sample_uniform, split
from vsrl_jax.xla import loops
from vsrl_jax.xla.fusion import unfused

MOST_ROUNDS = 1000
_ALIVE = 0.5  # the least share of effective particles that a rise in heat should leave
_LEAST_RISE = 0.1  # as a share of the heat. Data that lie far out in the prior's tail would take endless smaller ones
_STEP = 2.38  # over the root of the dimension: the best random walk on a Gaussian (Roberts, Gelman and Gilks 1997)
_ACCEPTANCE = 0.3  # between that walk's 0.44 in one dimension and its 0.23 in many
_SEARCHES = 128  # batches of draws from the prior, and then as many from ever wider copies of it


class Target(Protocol):
    """The log densities of one point, each up to a constant."""

    def gain(self, point: Array) -> Array:
        """The log likelihood of the new data."""

    def log_density(self, point: Array, heat: Array) -> Array:
        """That of the old posterior, plus `heat` times the gain."""


def finite_or_impossible(logs: Array) -> Array:
    """Log densities, with minus infinity for each that is not a finite number."""
    return jnp.where(jnp.isfinite(logs), logs, -jnp.inf)


def effective(log_weights: Array) -> Array:
    """How many equal weights these are worth."""
    return 1 / (jax.nn.softmax(log_weights) ** 2).sum()


def systematic(key: Array | None, weights: Array, count: int) -> Array:
    """`count` indices, each taken within one of its expected number of times. With no key, always the same ones."""
    edges = jnp.cumsum(weights)
    offset = 0.5 if key is None else sample_uniform(key)
    marks = (jnp.arange(count) + 1 - offset) / count * edges[-1]
    return jnp.minimum(jnp.searchsorted(edges, marks, method="scan_unrolled"), len(weights) - 1)


def _log_weights(gain: Array, rise: Array) -> Array:
    return jnp.where(jnp.isfinite(gain), rise * (gain - gain.max()), -jnp.inf)


def _next_heat(gain: Array, heat: Array) -> Array:
    """The most that keeps enough of the possible particles alive, by bisection on the rise's exponent."""

    def is_gentle(rise: Array) -> Array:
        return effective(_log_weights(gain, rise)) >= _ALIVE * jnp.isfinite(gain).sum()

    def bisect(turn: Array, exponent: Array) -> Array:
        higher = exponent + 63 * 0.5**turn
        return jnp.where(is_gentle(2**higher), higher, exponent)

    rise = 2 ** loops.fori_loop(0, 9, bisect, jnp.asarray(-126, float))  # from the least that float32 holds
    return jnp.where(is_gentle(1 - heat), 1, jnp.minimum(heat + jnp.maximum(rise, _LEAST_RISE * heat), 1))


def _spread(points: Array) -> Array:
    """Each parameter's deviation as if it were normal, with no square to overflow, and at least a few roundings."""
    centre = points.mean(0, keepdims=True)
    least = 4 * jnp.finfo(points.dtype).eps * jnp.abs(centre[0]) + 1e-30
    return jnp.maximum((jnp.pi / 2) ** 0.5 * jnp.abs(points - centre).mean(0), least)


def _directions(key: Array, points: Array, kind: Array) -> Array:
    """A symmetric random step for each point, about as large as their spread.

    Kind 0 is the difference of two points (ter Braak 2006), which follows a ridge however narrow it is. Kind 1 moves
    each parameter apart, since the differences of a few points span too little, and nothing once they all agree.
    """
    pair_key, normal_key = split(key)
    first, second = points[(sample_uniform(pair_key, (2, len(points))) * len(points)).astype(int)]
    apart = unfused(_spread(points))[None] * sample_normal(normal_key, (points.size,)).reshape(points.shape)
    return jnp.where(kind == 0, (first - second) / 2**0.5, apart)


class _Walk(NamedTuple):
    points: Array
    log_densities: Array
    sizes: Array  # of the two kinds of step, as shares of the best on a Gaussian
    accepted: Array  # moves so far, for the average particle


def _walked(key: Array, log_densities: Callable[[Array], Array], start: _Walk, moves: int) -> _Walk:
    """Some steps of random-walk Metropolis for each point, with sizes that follow how many are accepted."""

    def move(turn: Array, walk: _Walk) -> _Walk:
        step_key, accept_key = split(fold_in(key, turn))
        kind = turn % 2
        size = walk.sizes[kind] * _STEP / start.points.shape[1] ** 0.5
        proposed = walk.points + size * _directions(step_key, start.points, kind)
        logs = log_densities(proposed)
        is_taken = jnp.log(1 - sample_uniform(accept_key, logs.shape)) < logs - walk.log_densities
        share = is_taken.mean(dtype=float)
        factor = jnp.maximum(jnp.sqrt(share / _ACCEPTANCE), 1 / 3)
        return _Walk(
            jnp.where(is_taken[:, None], proposed, walk.points),
            jnp.where(is_taken, logs, walk.log_densities),
            jnp.where(jnp.arange(2) == kind, factor * walk.sizes, walk.sizes),
            walk.accepted + share,
        )

    return loops.fori_loop(0, moves, move, start)


def _has_settled(start: _Walk, end: _Walk, moves: int) -> Array:
    """Whether the particles did move, and yet neither climbed nor spread out, as they would on their way somewhere."""
    count, size = start.points.shape
    climb = (end.log_densities - start.log_densities).mean()
    is_level = climb < 4 * (size / count) ** 0.5  # four standard errors, under a Gaussian
    is_as_wide = (_spread(end.points) < 1.5 * _spread(start.points)).all()
    return is_level & is_as_wide & (end.accepted > moves * _ACCEPTANCE / 3)


class _Progress(NamedTuple):
    points: Array
    best: Array  # the likeliest of them
    heat: Array
    sizes: Array
    is_settled: Array
    rounds: Array

    @property
    def is_done(self) -> Array:
        return self.is_settled & (self.heat == 1)


def tempered(
    key: Array, target_near: Callable[[Array], Target], points: Array, gain: Array, moves: int
) -> tuple[Array, Array]:
    """Equally weighted points of the posterior after new data, from those of the one before.

    Args:
        key: For all the draws.
        target_near: Gives log densities that are precise near a point. Their constants may depend on that point.
        points: `[N, d]`.
        gain: Their log likelihoods, roughly. If none is finite, the points stay as they are.
        moves: Metropolis steps in each round.

    Returns:
        The points, and whether they reached the posterior within `MOST_ROUNDS`.
    """
    is_possible = jnp.isfinite(gain)

    def one_round(now: _Progress) -> _Progress:
        resample_key, move_key = split(fold_in(key, now.rounds))
        target = target_near(now.best)
        gain = finite_or_impossible(jax.vmap(target.gain)(now.points))
        gain = jnp.where(is_possible | (now.rounds > 0), gain, -jnp.inf)
        heat = jnp.where(now.is_settled, _next_heat(gain, now.heat), now.heat)
        weights = jax.nn.softmax(_log_weights(gain, heat - now.heat))
        resampled = now.points[systematic(resample_key, weights, len(weights))]

        def log_densities(points: Array) -> Array:
            return finite_or_impossible(jax.vmap(target.log_density, (0, None))(points, heat))

        start = _Walk(resampled, log_densities(resampled), now.sizes, jnp.zeros(()))
        end = _walked(move_key, log_densities, start, moves)
        best = end.points[jnp.argmax(end.log_densities)]
        sizes = jnp.minimum(end.sizes, 1)  # the next round's spread takes over any growth
        return _Progress(end.points, best, heat, sizes, _has_settled(start, end, moves), now.rounds + 1)

    heat = jnp.where(is_possible.any(), 0, jnp.ones(()))
    start = _Progress(points, points[jnp.argmax(gain)], heat, jnp.ones(2), jnp.asarray(True), jnp.int32(0))
    end = loops.while_loop(lambda now: ~now.is_done & (now.rounds < MOST_ROUNDS), one_round, start)
    return end.points, end.is_done


def possible_draws(
    key: Array,
    draw: Callable[[Array], Array],
    log_likelihood: Callable[[Array], Array],
    pool: Array,
    count: int,
    is_needed: Array,
) -> tuple[Array, Array]:
    """Draws from the prior, of which some explain the data if any can be found.

    Args:
        key: For all the draws.
        draw: From a key to a point of the prior.
        log_likelihood: Of a point, and minus infinity if it is impossible.
        pool: Points that show where the prior lies.
        count: N, how many to give.
        is_needed: If it is false, nothing is drawn. Under `vmap` a loop then costs nothing, where a `cond` would.

    Returns:
        The points `[N, d]`, and their log likelihoods.
    """

    def goes_on(search: tuple[Array, Array, Array]) -> Array:
        _, logs, batch = search
        wanted = jnp.where(batch < _SEARCHES, count // 4, 1)
        return is_needed & (jnp.isfinite(logs).sum() < wanted) & (batch < 2 * _SEARCHES)

    def draw_again(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        points, logs, batch = search
        drawn = jax.vmap(draw)(split(fold_in(key, batch), count))
        widening = 16 ** jnp.maximum(batch / _SEARCHES - 1, 0) - 1
        drawn += widening * (drawn - pool.mean(0, keepdims=True))
        is_kept = jnp.isfinite(logs)
        points = jnp.where(is_kept[:, None], points, drawn)
        return points, jnp.where(is_kept, logs, jax.vmap(log_likelihood)(drawn)), batch + 1

    points, logs, _ = loops.while_loop(goes_on, draw_again, (pool[:count], jnp.full(count, -jnp.inf), jnp.int32(0)))
    return points, logs
