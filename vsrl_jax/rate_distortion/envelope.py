"""The derivatives of a solved channel's rate and distortion, by the envelope theorem. docs/methods.md derives them."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.scipy.special import xlogy

from vsrl_jax.core.components import replace
from vsrl_jax.core.errors import InputError
from vsrl_jax.rate_distortion.channel import Channel
from vsrl_jax.rate_distortion.status import Status

Solver = Callable[[Array, Array, Array, Array], Channel]
Solved = tuple[Array, Array, Array, Channel]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def differentiable(solver: Solver, kind: str, costs: Array, weights: Array, value: Array, tolerance: Array) -> Channel:
    """What `solver` gives for a target of this `kind` and `value`, with figures that `jax.grad` can follow."""
    return solver(costs, weights, value, tolerance)


def _forward(solver: Solver, kind: str, *inputs: CustomVJPPrimal) -> tuple[Channel, Solved]:
    costs, weights, value, tolerance = (given.value for given in inputs)
    channel = differentiable(solver, kind, costs, weights, value, tolerance)  # so a second derivative is refused
    return channel, (costs, weights, value, channel)


def _stand_in(costs: Array, weights: Array, value: Array, kind: str, channel: Channel, wanted: Channel) -> Array:
    """A sum with the channel and b held fixed, whose derivatives are those of the `wanted` mix of the best figures."""
    fixed_weights = jax.lax.stop_gradient(weights / weights.sum())
    probs = channel.probs
    marginal = jnp.maximum((fixed_weights[:, None] * probs).sum(0, keepdims=True), jnp.finfo(probs.dtype).tiny)
    weights = weights / weights.sum()
    rate = (weights[:, None] * (xlogy(probs, probs) - xlogy(probs, marginal))).sum()
    distortion = (weights[:, None] * probs * costs).sum()
    price = jnp.where(jnp.isinf(channel.multiplier), 0, channel.multiplier)

    if kind == "multiplier":
        return wanted.rate * rate + wanted.distortion * distortion + wanted.multiplier * value
    if kind == "rate":
        all_needed = channel.rate >= value - channel.gap  # or else the least distortion takes less than is allowed
        slope = jnp.where(all_needed & (price > 0), 1 / price, 0)
        return wanted.rate * jnp.where(all_needed, value, rate) + wanted.distortion * (
            distortion + slope * (rate - value)
        )

    # Row minima are taken out first, so that a large common offset cancels before it rounds.
    minima = costs.min(1)
    excess = weights[:, None] * (costs - minima[:, None])
    allowed = value * excess.sum(0).min() if kind == "fraction" else (weights * (value - minima)).sum()
    binds = (channel.multiplier > 0) & (channel.status != Status.INFEASIBLE.value)
    distortion = jnp.where(binds, (weights * minima).sum() + allowed, distortion)
    return wanted.rate * (rate + price * ((probs * excess).sum() - allowed)) + wanted.distortion * distortion


def _check_wanted(kind: str, used: set[str]) -> None:
    if others := sorted(used - {"rate", "distortion", *["multiplier"] * (kind == "multiplier")}):
        raise InputError(
            "of blahut_arimoto's results only the rate and the distortion have derivatives, and only first ones; "
            f"{others[0]} has none. To hold it fixed, wrap it in jax.lax.stop_gradient"
        )
    if kind == "multiplier" and len(used & {"rate", "distortion"}) == 1:
        raise InputError(
            "at a multiplier only rate + multiplier x distortion has a derivative. For that of one of them alone, "
            "give a threshold, a fraction or a rate"
        )


def _backward(solver: Solver, kind: str, solved: Solved, wanted: Channel) -> tuple[Array, Array, Array, None]:
    given = {name: part for name, part in vars(wanted).items() if not isinstance(part, SymbolicZero)}
    _check_wanted(kind, set(given))
    costs, weights, value, channel = solved
    wanted = replace(channel, **{name: given.get(name, 0.0) for name in ("rate", "distortion", "multiplier")})
    by_costs, by_weights, by_value = jax.grad(_stand_in, (0, 1, 2))(costs, weights, value, kind, channel, wanted)

    is_known = channel.status != Status.INVALID.value
    if kind == "multiplier":  # any other mix of the two would need the channel's own derivative
        is_known &= jnp.isclose(wanted.distortion, value * wanted.rate, rtol=1e-4, atol=0)
    elif kind == "rate":  # at rate 0 the solver does not find the slope
        is_level = channel.max_distortion == channel.min_distortion
        by_value = jnp.where((channel.multiplier == 0) & ~is_level & (wanted.distortion != 0), jnp.nan, by_value)
    else:
        vertical = jnp.isinf(channel.multiplier) & (channel.status != Status.INFEASIBLE.value) & (wanted.rate != 0)
        by_value = jnp.where(vertical, -jnp.inf * wanted.rate, by_value)
    by_costs, by_weights, by_value = (jnp.where(is_known, x, jnp.nan) for x in (by_costs, by_weights, by_value))
    return by_costs, by_weights, by_value, None


differentiable.defvjp(_forward, _backward, symbolic_zeros=True)
