"""From a cost matrix and a target to a certified channel."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import xlogy
from jax.typing import ArrayLike

from vsrl_jax.core.components import replace
from vsrl_jax.core.errors import InputError, check_count, check_number, is_concrete
from vsrl_jax.rate_distortion.channel import Capacity, Channel, Target
from vsrl_jax.rate_distortion.envelope import differentiable
from vsrl_jax.rate_distortion.iteration import Constraint, exponents, iterate
from vsrl_jax.rate_distortion.status import Status
from vsrl_jax.xla import loops
from vsrl_jax.xla.backends import in_turn_on_cpu
from vsrl_jax.xla.fusion import unfused

TOLERANCE = 0.01
MAX_ITERATIONS = 5000


def blahut_arimoto(
    costs: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    threshold: ArrayLike | None = None,
    rate: ArrayLike | None = None,
    multiplier: ArrayLike | None = None,
    fraction: ArrayLike | None = None,
    tolerance: ArrayLike = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Channel:
    """The channel on the rate-distortion curve of a cost matrix (section 4.1). Give one target.

    `jax.grad` gives the derivatives of its `rate` and `distortion` in the costs, the weights and the target. At a
    multiplier it gives those of rate + multiplier x distortion. They are as accurate as the channel, so tighten
    `tolerance`. Any other derivative is refused.

    Args:
        costs: `[N, M]`, the distortion between each source symbol and each codeword. An infinite one forbids the
            pair. If a `rate` is too small to avoid every such pair, the distortion is infinite.
        weights: `[N]`, the source's probabilities, up to a factor; uniform by default.
        threshold: D. The least rate with expected distortion at most D.
        rate: R, in nats. The least distortion with rate at most R.
        multiplier: b. The least rate + b x distortion.
        fraction: f. The threshold Dmin + f (Dmax - Dmin).
        tolerance: The gap at which to stop, in nats.
        max_iterations: The most passes to make. The channel meets a feasible target even so.
    """
    target = Target.one_of(threshold=threshold, rate=rate, multiplier=multiplier, fraction=fraction)
    check_solver(tolerance, max_iterations)
    costs = jnp.asarray(costs, float)
    if costs.ndim != 2 or 0 in costs.shape:
        raise InputError(f"costs must be a matrix [sources, codewords], got shape {costs.shape}")
    weights = jnp.ones(len(costs)) if weights is None else jnp.asarray(weights, float)
    if weights.shape != costs.shape[:1]:
        raise InputError(f"weights must have one entry for each of the {len(costs)} sources, got {weights.shape}")
    if is_concrete(costs) and not (costs > -np.inf).all():
        raise InputError(f"costs{np.argwhere(~(costs > -np.inf))[0].tolist()} is NaN or minus infinity")
    if is_concrete(weights) and not (np.min(weights) >= 0 and 0 < np.sum(weights) < np.inf):
        raise InputError("weights must be finite, not negative and not all 0")

    def solver(costs: Array, weights: Array, value: Array, tolerance: Array) -> Channel:
        return solve(costs, weights, replace(target, value=value), tolerance, max_iterations)

    forbidden = (costs == jnp.inf) & (weights[:, None] > 0)
    finite = jnp.where(costs == jnp.inf, _prohibitive(costs), costs)
    value = jnp.where(_has_answer(forbidden, target.kind), jnp.asarray(target.value, float), jnp.nan)
    inputs = finite, weights, value, jnp.asarray(tolerance, float)
    mark = loops.varying_like(lambda: inputs)  # so that the devices' gradients of a shared input are added
    return _with_infinities(differentiable(solver, target.kind, *mark(inputs)), forbidden, target.kind)


def _prohibitive(costs: Array) -> float:
    """Stands for an infinite cost. It gets a chance of exactly 0, and unlike infinity it can be multiplied by that."""
    return float(jnp.finfo(costs.dtype).max) / 256


def _has_answer(forbidden: Array, kind: str) -> Array:
    """Whether the `forbidden` pairs leave a problem to solve. Where that can be seen on the host, it is required."""
    is_stranded = forbidden.all(1)
    lacks_dmax = forbidden.any(0).all() & (kind == "fraction")
    if is_concrete(is_stranded) and is_stranded.any():
        raise InputError(f"every cost of source {is_stranded.argmax()} is infinite, so no channel can serve it")
    if is_concrete(lacks_dmax) and lacks_dmax:
        raise InputError(
            "every codeword has an infinite cost, so Dmax is infinite and has no fraction; give a threshold"
        )
    return ~is_stranded.any() & ~lacks_dmax


def _with_infinities(channel: Channel, forbidden: Array, kind: str) -> Channel:
    """The channel, with infinity for each figure that counts a `forbidden` pair."""
    uses_one = (forbidden & (channel.probs > 0)).any()
    return replace(
        channel,
        distortion=jnp.where(uses_one, jnp.inf, channel.distortion),
        threshold=jnp.where(uses_one & (kind != "threshold"), jnp.inf, channel.threshold),
        max_distortion=jnp.where(forbidden.any(0).all(), jnp.inf, channel.max_distortion),
    )


def check_solver(tolerance: ArrayLike, max_iterations: int) -> None:
    """Refuses a `tolerance` or `max_iterations` that cannot work."""
    check_number("tolerance", tolerance, low=1e-12)
    check_count("max_iterations", max_iterations)


def solve(costs: Array, weights: Array, target: Target, tolerance: ArrayLike, max_iterations: int) -> Channel:
    """`blahut_arimoto` with one `target` and no checks on the host. To `jax.grad` its result is a constant."""
    channel, _ = solve_jointly(costs[None], weights, target, tolerance, max_iterations)
    return replace(channel, probs=channel.probs[0])


def solve_jointly(
    costs: Array, weights: Array, target: Target, tolerance: ArrayLike, max_iterations: int
) -> tuple[Channel, Array]:
    """Independent channels for costs `[C, N, M]`, whose rates and distortions add. Also gives each one's rate.

    Args:
        costs: One matrix for each channel.
        weights: `[N]`, the source's probabilities, up to a factor.
        target: What the channels must meet between them.
        tolerance: The gap at which to stop, in nats.
        max_iterations: The most passes to make.
    """
    value = target.value if isinstance(target.value, Capacity) else jnp.asarray(target.value, costs.dtype)
    tolerance = jnp.asarray(tolerance, costs.dtype)
    return _compiled(costs, weights.astype(costs.dtype), value, tolerance, target.kind, max_iterations)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _compiled(costs: Array, weights: Array, value: Array | Capacity, tolerance: Array, kind: str, limit: int) -> tuple:
    def kernel(costs: Array, weights: Array, value: Array | Capacity, tolerance: Array) -> tuple[Channel, Array]:
        if not isinstance(value, Capacity):
            return _solve(costs, weights, value, tolerance, kind, limit)
        # A GPU runs both branches of a batched condition. At rate 0 the unwanted search takes no pass.
        rate = jnp.where(value.fixed, 0, value.rate)
        return loops.cond(
            value.fixed,
            lambda: _solve(costs, weights, value.threshold, tolerance, "threshold", limit),
            lambda: _solve(costs, weights, rate, tolerance, "rate", limit),
        )

    return in_turn_on_cpu(kernel)(*lax.stop_gradient((costs, weights, value, tolerance)))


def _rates(probs: Array, weights: Array) -> Array:
    marginal = (weights[None, :, None] * probs).sum(1)
    rates = (weights[None, :, None] * xlogy(probs, probs)).sum((1, 2)) - xlogy(marginal, marginal).sum(1)
    return jnp.maximum(rates, 0)


def _solve(
    costs: Array, weights: Array, value: Array, tolerance: Array, kind: str, max_iterations: int
) -> tuple[Channel, Array]:
    weights = unfused(weights)  # or XLA would fold equal weights into constants, slowly in a large batch
    valid = jnp.isfinite(costs).all() & (weights.min() >= 0) & (value >= 0) & (tolerance > 0)
    weights = weights / weights.sum()
    valid &= jnp.isfinite(weights.sum() + value) & ((value <= 1) | (kind != "fraction"))
    eps = jnp.finfo(costs.dtype).eps

    # Were the costs recomputed inside a fused multiply-add, a row's least excess would not be exactly 0.
    costs = unfused(costs)
    minima = unfused(costs.min(-1))
    excess = unfused(costs - minima[..., None])
    column_means = (weights[None, :, None] * excess).sum(1)
    least = (weights[None] * minima).sum()
    span = column_means.min(-1).sum()
    single = jnp.arange(costs.shape[-1])[None, None] == column_means.argmin(-1)[:, None, None]

    # `trivial` marks a target that the best single codeword meets, at rate 0.
    constraint: Constraint
    infeasible = jnp.zeros((), bool)
    if kind in ("threshold", "fraction"):
        constraint = "distortion"
        goal = value * span
        if kind == "threshold":
            # Subtracting row by row keeps the precision that a large common offset would take.
            goal = (weights * (value - minima.sum(0))).sum()
            infeasible = goal < -4 * eps * (weights[None] * jnp.abs(minima)).sum()
        goal = jnp.maximum(goal, 0)
        start = 1 / goal
        trivial = goal >= span * (1 - 4 * eps)
    elif kind == "rate":
        # A smaller rate than this is lost in rounding.
        trivial = (value <= 16 * eps) | (span <= 0)
        # The span gives the costs' size, unless it counts one that stands for infinity.
        largest = jnp.where(excess < _prohibitive(costs) / 2, excess, 0).max((1, 2)).sum()
        constraint = "rate"
        goal = value
        start = 2 / jnp.where(largest > 0, jnp.minimum(span, largest), span)
    else:
        against_single = excess - (excess * single).sum(-1, keepdims=True)
        gains = jnp.where(weights[None, :, None] > 0, weights[None, :, None] * jnp.exp(-value * against_single), 0)
        constraint = "multiplier"
        goal = value
        start = value
        trivial = gains.sum(1).max() <= 1 + 8 * eps

    state = iterate(excess, weights, constraint, goal, start, trivial | ~valid, tolerance, max_iterations)
    b = state.multiplier
    marginal = jnp.exp(state.logits)[:, None]

    def normalised(kernel: Array) -> Array:
        return unfused(marginal * kernel / (marginal * kernel).sum(-1, keepdims=True))

    def measure(probs: Array) -> tuple[Array, Array, Array]:
        return probs, _rates(probs, weights), (weights[None, :, None] * probs * excess).sum()

    probs, rates, loss = measure(unfused(jnp.where(trivial, single, normalised(exponents(excess, b)[1]))))
    if constraint != "multiplier":
        # Short of convergence, mix in the extreme channel until the target holds. Both measures are convex.
        used = loss if constraint == "distortion" else rates.sum()

        def repair() -> tuple[Array, Array, Array]:
            extreme = normalised(excess <= 0) if constraint == "distortion" else single
            kept = goal / used * (1 - 16 * eps)
            return measure(kept * probs + (1 - kept) * extreme)

        probs, rates, loss = loops.cond((used > goal) & ~trivial, repair, lambda: (probs, rates, loss))

    rates = jnp.where(trivial, 0, rates)
    rate = rates.sum()
    spent = goal if constraint == "distortion" else loss
    price = jnp.where(spent > 0, b * spent, 0)
    if constraint == "distortion":
        gap = rate - jnp.maximum(state.bound - price, 0)
    else:
        gap = jnp.where((constraint == "rate") & (loss > 0), goal, rate) - (state.bound - price)
    gap = jnp.where(trivial, 0, jnp.maximum(gap, 0) + 4 * eps * (1 + rate + price))

    status = jnp.where(gap <= tolerance, Status.CONVERGED.value, Status.ITERATION_LIMIT.value)
    status = jnp.where(valid, jnp.where(infeasible, Status.INFEASIBLE.value, status), Status.INVALID.value)
    distortion = least + loss
    threshold = {"threshold": value, "fraction": least + goal}.get(kind, distortion)
    # The target was met in terms of the excess; adding Dmin back can round past it.
    distortion = jnp.where(infeasible, distortion, jnp.minimum(distortion, threshold))
    slope = jnp.where(trivial & (kind != "multiplier"), 0, b)
    probs, rate, distortion, gap, rates = (jnp.where(valid, x, jnp.nan) for x in (probs, rate, distortion, gap, rates))
    figures = (threshold, slope, least, least + span, state.iterations)
    return Channel(probs, rate, distortion, gap, status.astype(jnp.int32), *figures), rates
