"""The field's usual small tables: RiverSwim, the chain, SixArms, DeepSea and an inventory."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.core.components import component, replace
from vsrl_jax.core.discounting import horizon_for
from vsrl_jax.core.errors import check_count, check_number
from vsrl_jax.envs.payments import Payments, paying
from vsrl_jax.mdp.noise import GaussianNoise
from vsrl_jax.mdp.protocols import MDPSpec
from vsrl_jax.mdp.tabular import TabularMDP, with_discount
from vsrl_jax.sampling.bits import sample_uniform

MAX_STATES = 4096  # a dense table of this many states and two actions takes 268 MB to build
MAX_CAPACITY = 255  # its tables then have 2^24 entries


def _walk(states: int, back: float, stay: float, forward: float) -> np.ndarray:
    """Transitions on a line where left always steps back; a step off either end stays."""
    check_count("states", states, 2, MAX_STATES)
    table = np.zeros((states, 2, states))
    here = np.arange(states)
    table[here, 0, np.maximum(here - 1, 0)] = 1
    for step, chance in ((-1, back), (0, stay), (1, forward)):
        table[here, 1, np.clip(here + step, 0, states - 1)] += chance
    return table


def riverswim(
    states: int = 6, horizon: int | None = None, rewards: Payments = None, discount: float | None = None
) -> TabularMDP:
    """RiverSwim (Osband, Russo and Van Roy 2013): a large reward upstream, a small one at the start. H is 20."""
    transitions = _walk(states, 0.05, 0.6, 0.35)
    means = np.zeros((states, 2))
    transitions[0, 1, :2] = transitions[-1, 1, -2:] = 0.4, 0.6
    means[0, 0] = 0.005
    means[-1, 1] = 1
    horizon = horizon_for(horizon, discount, 20)
    return paying(TabularMDP(transitions, means, np.arange(states) == 0, horizon, (0, 1), discount=discount), rewards)


def chain(states: int = 8, rewards: Payments = None, discount: float | None = None) -> TabularMDP:
    """The chain of Osband and Van Roy (2017): only going right at every step pays, and the ends are noisy."""
    check_count("states", states, 2, MAX_STATES)
    means = np.zeros((states, 2))
    scales = np.zeros((states, 2))
    means[-1, 1] = scales[0, 0] = scales[-1, 1] = 1
    transitions = _walk(states, 1 / states, 0, 1 - 1 / states)
    model = TabularMDP(
        transitions, means, np.arange(states) == 0, states, noise=GaussianNoise(scales), discount=discount
    )
    return paying(model, rewards, (0.0, 1.0))


def six_arms(horizon: int | None = None, rewards: Payments = None, discount: float | None = None) -> TabularMDP:
    """SixArms (Strehl and Littman): six rooms off a hub, and the hardest to enter pays most. H is 20."""
    transitions = np.zeros((7, 6, 7))
    means = np.zeros((7, 6))
    chances = (1, 0.15, 0.10, 0.05, 0.03, 0.01)
    payments = (50, 133, 300, 800, 1660, 6000)
    for arm, (chance, payment) in enumerate(zip(chances, payments, strict=True)):
        room = arm + 1
        stays = np.arange(6) != 4 if arm == 0 else np.arange(6) == arm
        transitions[0, arm, [0, room]] = 1 - chance, chance
        transitions[room, :, room] = stays
        transitions[room, :, 0] = ~stays
        means[room] = payment * stays
    horizon = horizon_for(horizon, discount, 20)
    return paying(TabularMDP(transitions, means, np.arange(7) == 0, horizon, (0, 6000), discount=discount), rewards)


@component
class DeepSea:
    """Draws, for each seed, which action means right in each cell of `plain`, where it is always action 1.

    The row is the stage, and the column is the state.
    """

    plain: TabularMDP

    @property
    def spec(self) -> MDPSpec:
        return self.plain.spec

    def with_actions(self, right: Array) -> TabularMDP:
        """The model in which `right[row, column]` is the action that goes right."""
        kept = jnp.asarray(right)[:, :, None] == 1
        plain = self.plain
        transitions = jnp.where(kept[..., None], plain.transitions, plain.transitions[:, :, ::-1])
        return replace(plain, transitions=transitions, rewards=jnp.where(kept, plain.rewards, plain.rewards[..., ::-1]))

    def sample(self, key: Array) -> TabularMDP:
        return self.with_actions(sample_uniform(key, self.plain.rewards.shape[:2]) < 0.5)

    def sparse(self) -> Self:
        """The same environment, drawing sparse models."""
        return replace(self, plain=self.plain.sparse())


def deep_sea(
    size: int = 10, stochastic: bool = False, rewards: Payments = None, discount: float | None = None
) -> DeepSea:
    """DeepSea (bsuite): an N x N grid where only N costly steps to the right reach the treasure."""
    check_count("size", size, 2, 256)
    column = np.arange(size)
    slip = stochastic / size
    cost = 0.01 / size
    transitions = np.zeros((size, size, 2, size))
    means = np.zeros((size, size, 2))
    transitions[:, column, 0, np.maximum(column - 1, 0)] = 1
    transitions[:, column, 1, column] = slip
    transitions[:, column, 1, np.minimum(column + 1, size - 1)] += 1 - slip
    means[..., 1] = (column == size - 1) - cost
    scales = np.zeros_like(means)
    bounds = (-cost, 1.0)
    scales[-1, [0, -1]] = 1
    noise, declared = (GaussianNoise(scales), None) if stochastic else (None, bounds)
    plain = TabularMDP(transitions, means, column == 0, size, declared, stage_dependent=True, noise=noise)
    return DeepSea(with_discount(paying(plain, rewards, bounds), discount))


def inventory(
    capacity: int = 10,
    demand: float = 3.0,
    price: float = 8.0,
    unit_cost: float = 4.0,
    order_cost: float = 5.0,
    holding_cost: float = 0.5,
    horizon: int | None = None,
    rewards: Payments = None,
    discount: float | None = None,
) -> TabularMDP:
    """A shop with lost sales and Poisson demand. The state is the stock, and the action the units to order.

    Each day the order arrives at once, cut to what fits, and then customers buy what there is. The reward is that
    day's profit. Episodes start with no stock, and what is left at the end is worth nothing.

    Args:
        capacity: The most units in stock, and in an order.
        demand: The mean number of units that are asked for in a day.
        price: Of a unit that is sold.
        unit_cost: Of a unit that is delivered.
        order_cost: Of a delivery, whatever its size.
        holding_cost: Of a unit that is left overnight.
        horizon: The days in an episode: 10, unless there is a discount.
        rewards: How the mean profit is paid, if not as the day's sales make it.
        discount: What a profit is worth for each day that it is later.
    """
    import scipy.special  # slow to load, and few runs need it

    check_count("capacity", capacity, 1, MAX_CAPACITY)
    check_number("demand", demand, positive=True)
    check_number("price", price, positive=True)
    for name, cost in (("unit_cost", unit_cost), ("order_cost", order_cost), ("holding_cost", holding_cost)):
        check_number(name, cost, 0)

    stock, order, left = np.ogrid[: capacity + 1, : capacity + 1, : capacity + 1]
    shelf = np.minimum(stock + order, capacity)
    delivered = shelf - stock
    sold = np.maximum(shelf - left, 0)
    possible = left <= shelf
    exactly = np.exp(sold * np.log(demand) - demand - scipy.special.gammaln(sold + 1))
    at_least = np.where(sold > 0, scipy.special.pdtrc(np.maximum(sold - 1, 0), demand), 1)
    transitions = np.where(left == 0, at_least, exactly) * possible
    profits = (price * sold - unit_cost * delivered - order_cost * (delivered > 0) - holding_cost * left) * possible
    horizon = horizon_for(horizon, discount, 10)
    bounds = (profits.min(), profits.max())
    return paying(TabularMDP(transitions, profits, 0, horizon, bounds, discount=discount), rewards)
