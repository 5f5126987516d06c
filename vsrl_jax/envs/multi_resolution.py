"""The paper's Example 1."""

import dataclasses
from typing import Literal, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.rewards import RevealedPrior
from vsrl_jax.core.components import FIXED, assign, component, replace
from vsrl_jax.core.discounting import horizon_for
from vsrl_jax.core.errors import check_count, unknown
from vsrl_jax.envs.drawn import blank_spec, check_sizes
from vsrl_jax.envs.payments import Payments, paying
from vsrl_jax.mdp.products.model import ProductMDP, StackedMDP
from vsrl_jax.mdp.products.spec import MAX_JOINT_STATES, ProductSpec, StackedSpec
from vsrl_jax.mdp.protocols import MDPSpec
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import fold_in, sample_uniform, split

MAX_COMPONENTS = 1024


@component
class MultiResolution:
    """The paper's Example 1: a product of random MDPs whose n-th has rewards in [0, 1/n].

    Attributes:
        components: C.
        states: Of each component.
        actions: Shared by all.
        horizon: H, which is 4 unless there is a discount.
        rewards: How each component's mean rewards are paid.
        observe: Whether the agent sees `each` component's reward, or as in the paper only their `sum`.
        shuffle: Puts the components in a new order for each seed, and hides which has which scale.
        planner: `auto` plans exactly on up to 65,536 joint states. Past that, or with `additive`, every agent
            gets the additive planner, and runs record `shortfall` in place of `regret`.
        discount: What a reward is worth for each step that it is later.
    """

    components: int = 4
    states: int = 2
    actions: int = 12
    horizon: int | None = None
    rewards: Payments = None
    observe: Literal["each", "sum"] = "each"
    shuffle: bool = False
    planner: Literal["auto", "additive"] = "auto"
    discount: float | None = dataclasses.field(default=None, metadata=FIXED)

    def __post_init__(self) -> None:
        check_count("components", self.components, 1, MAX_COMPONENTS)
        assign(self, horizon=horizon_for(self.horizon, self.discount, 4))
        check_sizes(self.states, self.actions, cast(int, self.horizon))
        for name, choices in (("observe", ("each", "sum")), ("planner", ("auto", "additive"))):
            if vars(self)[name] not in choices:
                raise unknown(f"choice of {name}", vars(self)[name], choices)

    def _blank_spec(self, bounds: tuple[float, float] | None) -> MDPSpec:
        return blank_spec(self.states, self.actions, cast(int, self.horizon), bounds, self.discount)

    @property
    def _stacked_spec(self) -> StackedSpec:
        scales = 1 / np.arange(1, self.components + 1)
        unit = self._blank_spec(None)
        unit = replace(
            unit,
            initial=jnp.tile(unit.initial[None], (self.components, 1)),
            reward_range=None if self.rewards == "gaussian" else (0.0, 1.0),
            random_rewards=self.rewards in ("bernoulli", "gaussian"),
        )
        noise = {"bernoulli": (scales**2).sum() / 6, "gaussian": self.components}.get(self.rewards or "", 0.0)
        ranges = tuple((0.0, scale) for scale in scales.tolist())
        summed = self.observe == "sum"
        additive = self.planner == "additive"
        return StackedSpec(unit, ranges, summed, self.shuffle, additive, noise)  # type: ignore[arg-type]

    @property
    def _listed(self) -> bool:
        """Whether the components are few and plain enough to be kept as a list, which plans faster."""
        plain = self.observe == "each" and not self.shuffle and self.planner == "auto"
        return plain and max(self.states, 2) ** self.components <= MAX_JOINT_STATES

    @property
    def spec(self) -> ProductSpec:
        spec = self._stacked_spec
        return ProductSpec(spec.unstacked()) if self._listed else spec

    def sample(self, key: Array) -> ProductMDP:
        # All components are drawn at once, on [0, 1], since a draw for each would be compiled separately.
        unit = self._blank_spec((0.0, 1.0))
        count = self.components
        drawn = jax.vmap(RevealedPrior().tabular(unit).sample)(split(key, count))
        if self._listed:
            tables = enumerate(zip(drawn.transitions, drawn.rewards, strict=True), 1)
            parts = [
                TabularMDP.from_spec(replace(unit, reward_range=(0.0, 1 / n)), rows, means / n)
                for n, (rows, means) in tables
            ]
            return ProductMDP([paying(part, self.rewards) for part in parts])
        widths = 1 / jnp.arange(1.0, count + 1)
        order = None
        if self.shuffle:
            ranks = jnp.argsort(sample_uniform(fold_in(key, count), (count,)))
            drawn = jax.tree.map(lambda x: x[ranks], drawn)
            widths = widths[ranks]
            order = jnp.argsort(ranks)
        if self.rewards == "gaussian":  # its noise has size 1 in every component
            drawn = replace(drawn, rewards=drawn.rewards * widths[:, None, None])
            widths = jnp.ones(count)
        stacked = paying(drawn, self.rewards)
        if stacked.noise is not None:
            stacked = replace(stacked, noise=jax.tree.map(lambda leaf: jnp.full(count, leaf), stacked.noise))
        return StackedMDP(stacked, jnp.zeros(count), widths, self._stacked_spec, order)
