"""Channels from samples of action values to an action, one for each place. docs/channels.md explains them.

Below `compress_values`, samples are `[A, N, ...]`, so that the places fill the vector lanes. Sample 0 is M*.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from vsrl_jax.core.components import component
from vsrl_jax.core.errors import InputError, check_count, is_concrete
from vsrl_jax.rate_distortion.batched import solve_each
from vsrl_jax.rate_distortion.channel import Target
from vsrl_jax.sampling.bits import sample_uniform
from vsrl_jax.sampling.categorical import invert
from vsrl_jax.xla import loops
from vsrl_jax.xla.fusion import contract, max_over, sum_over, unfused
from vsrl_jax.xla.lanes import elementwise, with_trailing_axes

PASSES = 32  # where the rate and the distortion are themselves the result
_HALVINGS = 18  # of the bracket on ln b. If the costs span 1e12, they leave b within 0.02%
# The bracket's ends, as b x cost: at the largest cost too small to tell anything, and at the least one decisive.
_FEWEST_NATS = 1e-4
_MOST_NATS = 100.0


class ActionChannels(NamedTuple):
    """One channel for each place.

    Attributes:
        probs: `[A, N, ...]`, the chance of each action's message given each sample.
        rate: In nats, a bound on what the message tells of M*.
        distortion: The mean cost of the action that is sent.
        gap: In nats, a bound on how far the channel is from the best one.
    """

    probs: Array
    rate: Array
    distortion: Array
    gap: Array

    def figures(self) -> dict[str, Array]:
        """What an agent records of each."""
        return {"rate": self.rate, "distortion": self.distortion, "gap": self.gap}


def regrets(samples: Array) -> Array:
    """How much worse each action is than the best, in each sample."""
    return elementwise(lambda samples: max_over(samples, 0)[None] - samples, 2)(samples)


def _solve(fresh: int, passes: int, costs: Array, multiplier: Array) -> ActionChannels:
    nats = jnp.where(costs == 0, 0, multiplier[None, None] * costs)  # the multiplier may be infinite
    channels = solve_each(nats, None, passes, double_steps=True)
    # M* is one of the fresh samples, so only their rows bound what the message tells of it.
    rate = sum_over(channels.divergences(slice(fresh)), 0) / fresh
    distortion = sum_over(contract(channels.probs, costs, 0), 0) / costs.shape[1]
    return ActionChannels(channels.probs, jnp.where(multiplier == 0, 0, rate), distortion, channels.gap)


def _send_nothing(costs: Array) -> ActionChannels:
    """Every sample sends the action of least mean cost. The solver only nears this, as the multiplier nears 0."""
    means = costs.mean(1)
    probs = jnp.broadcast_to(jax.nn.one_hot(means.argmin(0), len(means), axis=0)[:, None], costs.shape)
    zero = 0 * means.min(0)  # and NaN where a sample is
    return ActionChannels(probs, zero, means.min(0), zero)


def solve_near(costs: Array, multiplier: Array, fresh: int, passes: int) -> ActionChannels:
    """The channels of least rate + multiplier x cost, as near as so many passes come.

    Args:
        costs: `[A, N, ...]`, such as regrets. Each sample's least must be 0.
        multiplier: For each place, or one for all.
        fresh: How many of the samples, from the first, M* is as likely to be.
        passes: Of Blahut-Arimoto.
    """
    multiplier = jnp.broadcast_to(multiplier, costs.shape[2:])
    return elementwise(functools.partial(_solve, fresh, passes), 2, 0)(costs, multiplier)


def solve_at(costs: Array, multiplier: Array, fresh: int, passes: int) -> ActionChannels:
    """`solve_near`, but exact where the multiplier is 0."""
    solved = solve_near(costs, multiplier, fresh, passes)

    def chosen(exact: Array, near: Array) -> Array:
        return jnp.where(jax.lax.broadcast_to_rank(multiplier == 0, near.ndim), exact, near)

    return jax.tree.map(chosen, _send_nothing(costs), solved)


class Fit(NamedTuple):
    """The `channels` at the one `multiplier` that meets a target.

    `miss` is how far their total is from the target, as a share of it. It is 0 if the target leaves room to spare.
    """

    channels: ActionChannels
    multiplier: Array
    miss: Array


def solve_for(costs: Array, target: Target, fresh: int, passes: int) -> Fit:
    """The channels that meet a `threshold` or a `rate` between them. A shared multiplier splits it best."""
    limit = jnp.asarray(target.value, float)
    limits_rate = target.kind == "rate"

    def total(channels: ActionChannels) -> Array:
        return (channels.rate if limits_rate else channels.distortion).sum()

    def halved(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        within, beyond = bracket
        middle = (within + beyond) / 2
        is_within = total(solve_near(costs, jnp.exp(middle), fresh, passes)) <= limit
        return jnp.where(is_within, middle, within), jnp.where(is_within, beyond, middle)

    largest = jnp.where(costs.max() > 0, costs.max(), 1)
    low = jnp.log(_FEWEST_NATS) - jnp.log(largest)
    high = jnp.log(_MOST_NATS) - jnp.log(jnp.where(costs > 0, costs, largest).min())
    within, _ = loops.fori_loop(0, _HALVINGS, halved, (low, high) if limits_rate else (high, low))

    if limits_rate:
        needs_nothing = within == low
        takes_all = total(solve_near(costs, jnp.asarray(jnp.inf), fresh, passes)) <= limit
        has_room = takes_all
    else:
        needs_nothing = total(_send_nothing(costs)) <= limit
        takes_all = limit <= 0
        has_room = needs_nothing
    multiplier = jnp.where(needs_nothing, 0, jnp.where(takes_all, jnp.inf, jnp.exp(within)))
    multiplier = jnp.where(jnp.isnan(limit), jnp.nan, multiplier)
    channels = solve_at(costs, multiplier, fresh, passes)
    miss = jnp.where(has_room | (limit == 0), 0, jnp.abs(total(channels) / limit - 1))
    return Fit(channels, multiplier, miss)


def _decoded(samples: Array, probs: Array, uniform: Array) -> Array:
    message = unfused(invert(probs[:, 0], uniform))
    is_sent = with_trailing_axes(jnp.arange(len(probs)), probs.ndim - 1) == message[None, None]
    weights = unfused(sum_over(jnp.where(is_sent, probs, 0), 0))
    return unfused(contract(samples, weights[None], 1) / sum_over(weights, 0)[None])


def decoded(samples: Array, probs: Array, uniform: Array) -> Array:
    """The mean of Q* given the message that M* sends, `[A, ...]`. A `uniform` draw picks each message."""
    return elementwise(_decoded, 2, 2, 0)(samples, probs, uniform)


@component
class ValueChannel:
    """The channels that `compress_values` found, one for each place in `...`.

    Attributes:
        probs: `[N, ..., A]`, the chance that each sample sends each action as its message.
        rate: `[...]`, the mutual information of sample and message, in nats.
        distortion: `[...]`, the mean cost of the message.
        gap: `[...]`, a bound in nats on how far rate + multiplier x distortion is above the least possible.
        multiplier: The one that was given, or the one that meets the target.
        miss: How far the total is from a `rate` or a `threshold`, as a share of it. It is 0 at a multiplier, and
            where the target leaves room to spare.
    """

    probs: Array
    rate: Array
    distortion: Array
    gap: Array
    multiplier: Array
    miss: Array


def _check_finite(name: str, values: Array) -> None:
    if is_concrete(values) and not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        raise InputError(f"{name}{place} is NaN or infinite. To forbid an action, make it finite and much the worst")


def _checked_multiplier(multiplier: ArrayLike, places: tuple[int, ...]) -> Array:
    multiplier = jnp.asarray(multiplier, float)
    if multiplier.shape not in ((), places):
        raise InputError(f"multiplier must be one number, or one for each place {places}; got {multiplier.shape}")
    if is_concrete(multiplier) and not (multiplier >= 0).all():
        raise InputError(f"multiplier must be at least 0, got {multiplier.min():g}")
    return multiplier


def compress_values(
    key: Array,
    q: ArrayLike,
    *,
    multiplier: ArrayLike | None = None,
    rate: ArrayLike | None = None,
    threshold: ArrayLike | None = None,
    cost: Callable[[Array], Array] | None = None,
    passes: int = PASSES,
) -> tuple[Array, ValueChannel]:
    """Compresses one sample of action values, through a channel from samples to actions at each place.

    This is the statewise channel of `vsrl`, where a place is a stage and a state. Give one target.

    Args:
        key: For the messages.
        q: `[N, ..., A]`, equally likely samples of the values of A actions at each place. Sample 0 is M*.
        multiplier: b, for all the places or for each. Each channel has the least rate + b x distortion.
        rate: R, in nats. The least total distortion whose total rate is at most R.
        threshold: D. The least total rate whose total distortion is at most D, or else the least distortion.
        cost: From `q` to costs of its shape. By default an action costs its regret, max q - q.
        passes: Of Blahut-Arimoto. More make `gap` smaller.

    Returns:
        The mean of `q` given the message that M* sends, `[..., A]`, and the channels.
    """
    q = jnp.asarray(q, float)
    if q.ndim < 2 or 0 in q.shape:
        raise InputError(f"q must be [samples, ..., actions], got shape {q.shape}")
    costs = -q if cost is None else jnp.asarray(cost(q), float)
    if costs.shape != q.shape:
        raise InputError(f"cost must give an array of q's shape {q.shape}, not {costs.shape}")
    _check_finite("q", q)
    _check_finite("cost(q)", costs)
    check_count("passes", passes)
    if multiplier is not None and rate is None and threshold is None:
        target = Target("multiplier", _checked_multiplier(multiplier, q.shape[1:-1]))
    else:
        target = Target.one_of(multiplier=multiplier, rate=rate, threshold=threshold)
    least = jnp.zeros(q.shape[1:-1]) if cost is None else costs.min(-1).mean(0)
    return _compress(key, q, costs, least, target, passes)


@functools.partial(jax.jit, static_argnames="passes")
def _compress(
    key: Array, q: Array, costs: Array, least: Array, target: Target, passes: int
) -> tuple[Array, ValueChannel]:
    """The solver sees a cost as a regret, which is the cost less its row's minimum. Those minima average to `least`."""
    q, costs, least, target = jax.lax.stop_gradient((q, costs, least, target))
    excess = regrets(jnp.moveaxis(-costs, -1, 0))
    value = jnp.asarray(target.value, float)
    value = jnp.where(value >= 0, value, jnp.nan)
    if target.kind == "multiplier":
        channels, multiplier, miss = Fit(solve_at(excess, value, len(q), passes), value, jnp.zeros(()))
    elif target.kind == "rate":
        channels, multiplier, miss = solve_for(excess, Target("rate", value), len(q), passes)
    else:
        channels, multiplier, miss = solve_for(excess, Target("threshold", value - least.sum()), len(q), passes)
        miss = jnp.where(miss == 0, 0, jnp.abs((channels.distortion + least).sum() / value - 1))
    values = decoded(jnp.moveaxis(q, -1, 0), channels.probs, sample_uniform(key, least.shape))
    probs = jnp.moveaxis(channels.probs, 0, -1)
    channel = ValueChannel(probs, channels.rate, channels.distortion + least, channels.gap, multiplier, miss)
    return jnp.moveaxis(values, 0, -1), channel
