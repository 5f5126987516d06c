"""Independent beliefs about the components of a product."""

from typing import ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.checks import check_one_episode, check_rewards, check_steps
from vsrl_jax.beliefs.protocols import Belief, ChoosesStages, KnowsSuccessors, Marginals, Moments, plug_in_source
from vsrl_jax.core.components import component, replace
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.mdp.products.model import ProductMDP, StackedMDP
from vsrl_jax.mdp.products.parts import Parts, ProductTrajectory, map_parts
from vsrl_jax.mdp.products.spec import StackedSpec
from vsrl_jax.mdp.protocols import Spec, Steps, Trajectory
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import split


class CellBelief(Belief, Protocol):
    """A belief about one table, as the conjugate ones are."""

    def sample(self, key: Array) -> TabularMDP: ...

    def sample_environment(self, key: Array) -> TabularMDP: ...

    def mean(self) -> TabularMDP: ...

    def moments(self) -> Moments: ...

    def marginals(self) -> Marginals: ...


class CellPrior(ChoosesStages, KnowsSuccessors, Protocol):
    """A prior that gives such beliefs."""

    def tabular(self, spec: Spec) -> CellBelief: ...

    def with_true_model(self, truth: TabularMDP | None) -> Self: ...


@component
class ProductBelief:
    """One belief a component. It factors because the agent sees each component's reward, which is ours."""

    components: tuple[CellBelief, ...]

    @property
    def parts(self) -> Parts[CellBelief]:
        """The beliefs as they are held, for `map_parts`."""
        return self.components

    def model(self, tables: Parts[TabularMDP]) -> ProductMDP:
        """The product of one table for each belief, in that belief's units."""
        assert isinstance(tables, tuple)
        return ProductMDP(tables)

    def _keys(self, key: Array) -> Array:
        return split(key, len(self.components))

    def sample(self, key: Array) -> ProductMDP:
        """A posterior draw of every component."""
        return self.model(map_parts(lambda part, key: part.sample(key), self.parts, self._keys(key)))

    def sample_environment(self, key: Array) -> ProductMDP:
        """A posterior draw that pays rewards as the likelihood says."""
        return self.model(map_parts(lambda part, key: part.sample_environment(key), self.parts, self._keys(key)))

    def mean(self) -> ProductMDP:
        """The product of the posterior-mean models."""
        return self.model(map_parts(lambda part: part.mean(), self.parts))

    def marginals(self) -> tuple[Marginals, ...]:
        """Each component's posteriors, as distrax distributions."""
        return tuple(belief.marginals() for belief in self.components)

    source = plug_in_source

    def _updated(self, key: Array, trajectory: ProductTrajectory, rewards: Array) -> Parts[CellBelief]:
        """The beliefs after an episode whose `rewards` `[H, C]` are in their units."""

        def update(part: CellBelief, key: Array, states: Array, rewards: Array) -> CellBelief:
            return part.update(key, Trajectory(states, trajectory.actions, rewards, trajectory.valid))

        return map_parts(update, self.parts, self._keys(key), trajectory.component_states.T, rewards.T)

    def update(self, key: Array, trajectory: Steps) -> Self:
        """The posterior after one more episode."""
        assert isinstance(trajectory, ProductTrajectory) and trajectory.component_rewards is not None
        check_one_episode(trajectory)
        return replace(self, components=self._updated(key, trajectory, trajectory.component_rewards))


def _units(spec: StackedSpec, rescaled: bool) -> tuple[Array, Array]:
    lows, highs = np.transpose((rescaled and spec.known_ranges) or [(0.0, 1.0)] * spec.count)
    return jnp.asarray(lows, float), jnp.asarray(highs - lows, float)


@component
class StackedBelief(ProductBelief):
    """The beliefs about a stacked product, along the same array axis.

    Attributes:
        cells: The beliefs, as one with a leading component axis. Bounded ones work on rewards in [0, 1].
        spec: The product's.
        rescaled: Whether they do.
    """

    cells: CellBelief
    spec: StackedSpec
    rescaled: bool

    @classmethod
    def before_data(cls, spec: StackedSpec, prior: CellPrior, bounded: bool, truth: ProductMDP | None = None) -> Self:
        """`truth` is for a prior that declares a part of it known."""
        if prior.stage_dependent or prior.known_successors:
            raise InputError("the components of a product are neither stage-dependent nor sparse; drop that option")
        unit = replace(spec.unit, reward_range=spec.unit.reward_range if bounded else None, reward_scale=None)
        tables = None
        if truth is not None:
            assert isinstance(truth, StackedMDP)
            lows, widths = (ends[:, None, None] for ends in _units(spec, bounded))
            tables = replace(truth.tables, rewards=(truth.rewards - lows) / widths, noise=None)
        cells = jax.vmap(lambda part, table: prior.with_true_model(table).tabular(part))(unit, tables)
        return cls(cells=cells, spec=spec, rescaled=bounded)  # type: ignore[call-arg]

    @property
    def units(self) -> tuple[Array, Array]:
        """The low end and the width, `[C]`, that turn each belief's rewards into its component's."""
        return _units(self.spec, self.rescaled)

    @property
    def parts(self) -> CellBelief:
        return self.cells

    def _keys(self, key: Array) -> Array:
        return split(key, self.spec.count)

    def model(self, tables: Parts[TabularMDP]) -> StackedMDP:
        assert isinstance(tables, TabularMDP)
        return StackedMDP(tables, *self.units, self.spec)

    def unstacked(self) -> tuple[CellBelief, ...]:
        """The beliefs one by one, in their own units."""
        return tuple(jax.tree.map(lambda leaf, c=c: leaf[c], self.cells) for c in range(self.spec.count))

    components: ClassVar[tuple[CellBelief, ...]] = property(unstacked)  # type: ignore[misc, assignment]

    def marginals(self) -> tuple[Marginals, ...]:
        from vsrl_jax.beliefs.distributions import Rescaled

        shape = (self.spec.unit.states, self.spec.actions)
        parts = zip(super().marginals(), *self.units, strict=True)
        return tuple(
            part._replace(rewards=Rescaled(part.rewards, jnp.full(shape, low), jnp.full(shape, width)))
            for part, low, width in parts
        )

    def _check(self, trajectory: ProductTrajectory) -> None:
        actions = trajectory.actions
        valid = trajectory.valid
        for states in np.asarray(trajectory.component_states).T:
            check_steps(self.spec.unit, Trajectory(states, actions, trajectory.rewards, valid))
        if trajectory.component_rewards is not None:
            ranges = (self.rescaled and self.spec.known_ranges) or (None,) * self.spec.count
            for rewards, bounds in zip(np.asarray(trajectory.component_rewards).T, ranges, strict=True):
                check_rewards(rewards, valid, bounds)

    def update(self, key: Array, trajectory: Steps) -> Self:
        assert isinstance(trajectory, ProductTrajectory)
        check_one_episode(trajectory)
        if is_concrete(trajectory):
            self._check(trajectory)
        lows, widths = self.units
        seen = trajectory.component_rewards
        rewards = jnp.zeros((self.spec.horizon, len(lows))) if seen is None else (seen - lows[None]) / widths[None]
        return replace(self, cells=self._updated(key, trajectory, rewards))
