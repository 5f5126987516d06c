"""What an agent knows of a product."""

import functools
import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from vsrl_jax.core.components import component, replace
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.protocols import MDPSpec, largest_size, reward_unit

MAX_JOINT_STATES = 2**16
Ranges = tuple[tuple[float, float], ...]


class TooManyStates(InputError):
    """Something needs a table over the joint states of a product that is too large for one."""


@component
class ProductSpec:
    """What an agent knows of a product: each component's spec, and the joint sizes."""

    components: tuple[MDPSpec, ...]

    terminal_states: ClassVar[tuple[int, ...]] = ()
    stage_dependent: ClassVar[bool] = False
    successors: ClassVar[None] = None

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of states of each component."""
        return tuple(part.states for part in self.components)

    @property
    def fits_a_table(self) -> bool:
        """Whether the joint states are few enough to plan on."""
        return math.prod(self.sizes) <= MAX_JOINT_STATES

    @property
    def states(self) -> int:
        """The number of joint states. Anything that needs it is refused if there are too many."""
        if not self.fits_a_table:
            raise TooManyStates(
                f"a table over this product needs about 10^{sum(map(math.log10, self.sizes)):.0f} joint states, and "
                f"the limit is {MAX_JOINT_STATES:,}. Use fewer components, or one of psrl, vsrl with its "
                "default channel, tempered_psrl, water_filling, budget_vsrl, budget_ucb, greedy, epsilon_greedy and "
                "uniform"
            )
        return math.prod(self.sizes)

    @property
    def _kinds(self) -> tuple[MDPSpec, ...]:
        return self.components

    @property
    def actions(self) -> int:
        return self._kinds[0].actions

    @property
    def horizon(self) -> int:
        return self._kinds[0].horizon

    @property
    def discount(self) -> float:
        return self._kinds[0].discount

    @property
    def initial(self) -> Array:
        states = self.states
        return functools.reduce(jnp.kron, [part.initial for part in self.components]).reshape(states)

    @property
    def random_rewards(self) -> bool:
        return any(part.random_rewards for part in self._kinds)

    @property
    def reward_range(self) -> tuple[float, float] | None:
        ranges = [part.reward_range for part in self.components if part.reward_range is not None]
        if len(ranges) < len(self.components):
            return None
        return sum(low for low, _ in ranges), sum(high for _, high in ranges)

    @property
    def reward_scale(self) -> Array | None:
        """Where there is no range: that of the component with the largest rewards."""
        return None if self.reward_range else largest_size([reward_unit(part) for part in self._kinds])

    def observations(self) -> Array:
        """Each joint state as its components' states, `[S, C]`."""
        return jnp.stack(jnp.unravel_index(jnp.arange(self.states), self.sizes), -1)


@component
class StackedSpec(ProductSpec):
    """What an agent knows of a stacked product.

    Attributes:
        unit: The spec of every component, with `initial` as `[C, S]`. If rewards are bounded, its range is (0, 1).
        ranges: Bounds on each component's mean rewards, if known, and on its rewards if `unit` has a range.
        summed: Whether only the sum of the components' rewards is seen.
        shuffled: Whether the ranges belong to the components in an unknown order.
        additive: Whether to use the additive planner even if the joint states would fit in a table.
        noise_variance: Of a summed reward about its mean, on average.
    """

    unit: MDPSpec
    ranges: Ranges | None
    summed: bool = False
    shuffled: bool = False
    additive: bool = False
    noise_variance: float = 0.0

    @property
    def count(self) -> int:
        """C."""
        return self.unit.initial.shape[-2]

    @property
    def known_ranges(self) -> Ranges | None:
        """The bounds on each component's rewards that an agent may use."""
        if self.ranges is None or self.unit.reward_range is None:
            return None
        widest = min(low for low, _ in self.ranges), max(high for _, high in self.ranges)
        return (widest,) * self.count if self.shuffled else self.ranges

    def unstacked(self) -> tuple[MDPSpec, ...]:
        """The components' specs one by one."""
        ranges = self.known_ranges or (None,) * self.count
        unit = replace(self.unit, reward_scale=None if self.unit.reward_scale is None else self.reward_scale)
        return tuple(replace(unit, initial=unit.initial[..., c, :], reward_range=ends) for c, ends in enumerate(ranges))

    components: ClassVar[tuple[MDPSpec, ...]] = property(unstacked)  # type: ignore[misc, assignment]

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.unit.states,) * self.count

    @property
    def _kinds(self) -> tuple[MDPSpec, ...]:
        return (self.unit,)

    @property
    def reward_range(self) -> tuple[float, float] | None:
        if self.ranges is None or self.unit.reward_range is None:
            return None
        return sum(low for low, _ in self.ranges), sum(high for _, high in self.ranges)

    @property
    def exact(self) -> bool:
        """Whether agents plan on the joint states, and regret is exact."""
        return self.fits_a_table and not self.additive
