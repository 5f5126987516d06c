"""The Blahut-Arimoto iteration, constrained and with momentum. docs/methods.md derives it.

Costs here are excesses over each row's minimum. Arrays have a leading axis of independent channels,
which share one multiplier b and one goal. Sums that involve costs are taken of b x cost, which is in
nats, so that the units of the costs never matter.
"""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from vsrl_jax.rate_distortion.products import over_columns, over_rows
from vsrl_jax.xla.backends import repeat_until
from vsrl_jax.xla.fusion import unfused

Constraint = Literal["distortion", "rate", "multiplier"]

_CUTOFF = 80.0  # exp(-80) is still a normal float32
# Together these take a RiverSwim matrix from 40 passes to 15. Nesterov's method is stable below a step of 4/3.
_STEP = 1.3
_MOMENTUM = 0.9
_MOMENTUM_DELAY = 3  # after k moves without a rise, the momentum is k / (k + 3), as in Nesterov's schedule
_PATIENCE = 100  # passes, after which the steps grow ever less bold

# Shares of the tolerance.
_STOP = 0.99  # the gap at which to stop, which leaves room for the rounding of the final measurement
_SETTLED = 0.9  # with less slack than this the marginal is good enough, and only b moves
_MARGIN = 0.05  # how far inside the limit to aim
_RESERVE = 1e-3  # the weight that all codewords keep between them

# The largest moves in one pass, in logarithms. Beyond them the local model that proposed the move is not trusted.
_LONE_MOVE = 2.0  # of b, when it moves alone
_JOINT_MOVE = 0.5  # of b, when the marginal moves too
_PULL = 5.0  # of a codeword's growth, for each unit of log b
_COAST = 2.0  # of a codeword's weight, by momentum

_WIDEST_MARGIN = 0.01  # as a share of the limit, which may be far below the tolerance
_ROUNDING = 16  # the error of a sum of costs, in units of the last place
_CLEARANCE = 3  # the aim is at least this many such errors inside the limit
_NOISE = 1e-6  # a relative change that rounding alone can cause
_LEAST_RATIO = 1e-20
_LEAST_DIVISOR = 1e-30  # keep logarithms and quotients finite


class Point(NamedTuple):
    """What one pass tells about the channel P(j | i) = q_j exp(-b d_ij) / Z_i."""

    growth: Array  # log c, [C, M]: the plain Blahut-Arimoto step multiplies q by c
    pull: Array  # -d log c / d log b, [C, M]
    cost: Array  # b x distortion
    spread: Array  # the mean row variance of b d, which is -b d(distortion) / d log b
    objective: Array  # -E log Z
    shift: Array  # KL(q c || q)
    slack: Array  # log max c

    @property
    def rate(self) -> Array:
        return self.objective - self.cost - self.shift


class State(NamedTuple):
    """The iterate. Once `done`, its marginal and multiplier define the answer."""

    logits: Array  # log q, [C, M]
    anchor: Array  # the last logits before momentum was added
    multiplier: Array
    low: Array  # the multiplier that meets the goal at this marginal lies in (low, high)
    high: Array
    value: Array  # of the quantity being minimised, when the marginal last moved
    streak: Array  # moves since that value last rose
    bound: Array  # rate + b x distortion is at least this, for every channel
    iterations: Array
    done: Array


def exponents(excess: Array, multiplier: Array) -> tuple[Array, Array]:
    """b d and exp(-b d), for costs `excess` and b = `multiplier`. An infinite b marks the row minima."""
    scaled = jnp.where(excess > 0, jnp.minimum(multiplier * excess, _CUTOFF), 0)
    return scaled, unfused(jnp.where(scaled < _CUTOFF, jnp.exp(-scaled), 0))


def _evaluate(excess: Array, weights: Array, marginal: Array, multiplier: Array) -> Point:
    scaled, kernel = exponents(excess, multiplier)
    weights = weights[None]
    first = unfused(kernel * scaled)
    partition = over_columns(kernel, marginal)
    share = weights / partition
    mean = over_columns(first, marginal) / partition
    ratio = jnp.maximum(over_rows(share, kernel), _LEAST_RATIO)
    growth = unfused(jnp.log(ratio))
    return Point(
        growth,
        pull=(over_rows(share, first) - over_rows(share * mean, kernel)) / ratio,
        cost=(weights * mean).sum(),
        spread=jnp.maximum((share * over_columns(first * scaled, marginal) - weights * mean**2).sum(), _LEAST_DIVISOR),
        objective=-(weights * jnp.log(partition)).sum(),
        shift=(marginal * ratio * growth).sum(),
        slack=growth.max(-1).sum(),
    )


class _Standing(NamedTuple):
    """How a point stands against the goal, in nats."""

    solved: Array  # it meets the goal, within the tolerance of the optimum
    miss: Array  # positive when the multiplier should rise
    newton: Array  # the change in log b that should close the miss
    value: Array  # what the search minimises, corrected for the miss


def _judge(point: Point, constraint: Constraint, goal: Array, multiplier: Array, tolerance: Array) -> _Standing:
    gap = point.slack - point.shift
    zero = jnp.zeros_like(point.cost)
    unconstrained = _Standing(gap <= tolerance, zero, zero, point.objective)
    if constraint == "multiplier":
        return unconstrained

    limit = multiplier * goal if constraint == "distortion" else goal
    # Aim a little inside the limit, so that the last Newton step lands within it despite rounding.
    rounding = _ROUNDING * jnp.finfo(limit.dtype).eps * limit
    aim = limit - jnp.maximum(jnp.minimum(_MARGIN * tolerance, _WIDEST_MARGIN * limit), _CLEARANCE * rounding)
    if constraint == "distortion":
        room = limit - point.cost
        miss = point.cost - aim
        cost = jnp.maximum(point.cost, _LEAST_DIVISOR)
        # Distortion falls about exponentially in b, so Newton's method works on its logarithm.
        newton = jnp.log(cost / aim) * cost / point.spread
        gap = jnp.minimum(gap + room, point.rate)
        value = point.objective - aim + miss * newton / 2
        free = goal <= 0
    else:
        room = limit - point.rate
        miss = aim - point.rate - point.shift
        newton = miss / point.spread
        gap = gap + room
        value = (point.cost - miss) / multiplier
        free = (point.cost <= 0) & (room >= 0)  # the least distortion needs less than the allowed rate
    standing = _Standing((gap <= tolerance) & (room >= rounding), miss, newton, value)
    return _Standing(*(jnp.where(free, a, b) for a, b in zip(unconstrained, standing, strict=True)))


def iterate(
    excess: Array,
    weights: Array,
    constraint: Constraint,
    goal: Array,
    start: Array,
    skip: Array,
    tolerance: Array,
    max_iterations: int,
) -> State:
    """Searches for the best channel, from the uniform marginal.

    Args:
        excess: `[C, N, M]`, the costs less each row's minimum.
        weights: `[N]`, the source's probabilities.
        constraint: What `goal` limits or, for the multiplier, fixes.
        goal: The most excess distortion, the most rate in nats, or the multiplier.
        start: The first multiplier.
        skip: Whether to return the first iterate as it is.
        tolerance: The gap at which to stop, in nats.
        max_iterations: The most passes to make.
    """
    channels, _, codewords = excess.shape
    # Every codeword keeps a little weight, so that no Z is 0 and a dropped one can return.
    floor = jnp.log(_RESERVE * tolerance / (channels * codewords))

    def step(state: State) -> State:
        b = state.multiplier
        marginal = unfused(jnp.exp(state.logits))
        point = _evaluate(excess, weights, marginal, b)
        solved, miss, newton, value = _judge(point, constraint, goal, b, _STOP * tolerance)
        done = solved | (state.iterations + 1 >= max_iterations)

        # Far from the goal, or with a good enough marginal, only b moves, by bracketed Newton.
        low = jnp.where(miss > 0, b, state.low)
        high = jnp.where(miss > 0, state.high, b)
        alone = b * jnp.exp(jnp.clip(newton, -_LONE_MOVE, _LONE_MOVE))
        alone = jnp.where((low < alone) & (alone < high), alone, jnp.sqrt(low) * jnp.sqrt(high))
        # Bold steps can cycle, so a long search insists ever more on fitting b first, as the plain method does.
        boldness = jnp.minimum(_PATIENCE / (state.iterations + 1.0), 1)
        near = (jnp.abs(miss) <= boldness**2 * point.slack) & (jnp.abs(newton) < _JOINT_MOVE)
        near = (near & (point.slack > _SETTLED * tolerance)) | (miss == 0) | (high <= low * (1 + _NOISE))

        # Otherwise q takes the step that it would at the corrected b, and b anticipates that step.
        streak = jnp.where(value > state.value + _NOISE * jnp.abs(state.value), 0, state.streak)
        plain = point.growth - jnp.clip(newton, -_JOINT_MOVE, _JOINT_MOVE) * jnp.clip(point.pull, -_PULL, _PULL)
        anchor = unfused(jnp.maximum(state.logits + (1 + boldness * (_STEP - 1)) * plain, floor))
        momentum = jnp.minimum(streak / (streak + _MOMENTUM_DELAY), _MOMENTUM)
        logits = anchor + momentum * jnp.clip(anchor - state.anchor, -_COAST, _COAST)
        logits = unfused(logits - jnp.log(jnp.exp(logits).sum(-1, keepdims=True)))
        response = ((jnp.exp(logits) - marginal) * jnp.exp(point.growth) * point.pull).sum() / point.spread
        together = b * jnp.exp(jnp.where(miss == 0, 0, jnp.clip(newton + response, -_JOINT_MOVE, _JOINT_MOVE)))

        return State(
            logits=jnp.where(near & ~done, logits, state.logits),
            anchor=jnp.where(near, anchor, state.anchor),
            multiplier=jnp.where(done, b, jnp.where(near, together, alone)),
            low=jnp.where(near, 0, low),
            high=jnp.where(near, jnp.inf, high),
            value=jnp.where(near, value, state.value),
            streak=jnp.where(near, streak + 1, state.streak),
            bound=point.objective - point.slack,
            iterations=state.iterations + 1,
            done=done,
        )

    uniform = jnp.full((channels, codewords), -jnp.log(codewords), excess.dtype)
    zero = jnp.zeros((), excess.dtype)
    state = State(uniform, uniform, start, zero, zero + jnp.inf, zero + jnp.inf, zero, zero, jnp.int32(0), skip)
    return repeat_until(lambda state: state.done, step, state)
