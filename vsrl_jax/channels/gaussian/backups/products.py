"""The backups of a product whose components are learned apart, each under its own guide."""

from collections.abc import Callable
from typing import Generic, NamedTuple, Self, TypeVar

import jax.numpy as jnp
from jax import Array

from vsrl_jax.beliefs.protocols import Moments
from vsrl_jax.channels.gaussian.backups.cells import CellBackups
from vsrl_jax.channels.gaussian.backups.protocols import Guide, Prospects
from vsrl_jax.mdp.products.model import ProductMDP, StackedMDP
from vsrl_jax.mdp.products.parts import Parts, map_parts, stack_parts
from vsrl_jax.mdp.protocols import Plannable
from vsrl_jax.mdp.tabular import TabularMDP

Product = TypeVar("Product", bound=ProductMDP)


class ProductBackups(NamedTuple, Generic[Product]):
    """They are `[C, S, A]`, padded with variance 0. `parts` are in each belief's units, which `widths` scale."""

    mean: Product
    parts: Parts[CellBackups]
    widths: Array  # [C, 1, 1]

    @classmethod
    def of(cls, mean: Product, moments: Parts[Moments], guide: Guide) -> Self:
        widths = mean.widths if isinstance(mean, StackedMDP) else jnp.ones(len(mean.components))
        return cls(mean, map_parts(CellBackups.of, moments, guide), widths[:, None, None])

    def _model(self, make: Callable[..., TabularMDP], *tables: Array) -> Product:
        """The product of what each part makes from its share of `tables`, less the padding."""
        made = map_parts(lambda part, *own: make(part, *(x[: len(part.variances)] for x in own)), self.parts, *tables)
        return self.mean.with_parts(made)

    @property
    def variances(self) -> Array:
        return self.widths**2 * stack_parts(lambda part: part.variances, self.parts)

    @property
    def heavy(self) -> Array | None:
        return stack_parts(lambda part: part.heavy, self.parts)

    @property
    def size(self) -> int:
        return sum(self.mean.spec.sizes) * self.mean.spec.actions

    @property
    def cells(self) -> int:
        return max(self.mean.spec.sizes) * self.mean.spec.actions

    @property
    def exact_variance(self) -> Array:
        return (self.widths.ravel() ** 2 * stack_parts(lambda part: part.exact_variance, self.parts)).sum()

    @property
    def guide(self) -> Guide:
        return map_parts(lambda part, width: width * part.guide, self.parts, self.widths.ravel())

    def deviations(self, model: Plannable) -> Array:
        assert isinstance(model, ProductMDP)
        return self.widths * stack_parts(CellBackups.deviations, self.parts, model.parts)

    def decoded(self, signal: Array, gain: Array, level: Array) -> Product:
        levels = jnp.broadcast_to(level / self.widths**2, signal.shape)
        return self._model(CellBackups.decoded, signal / self.widths, gain, levels)

    def by_cell(self, values: Array) -> Array:
        return values

    def by_component(self, values: Array) -> Array:
        return values.sum((1, 2))

    @property
    def prospects(self) -> Prospects:
        """Every step observes every component, so each has the whole budget."""
        own = stack_parts(lambda part: part.prospects, self.parts)
        return Prospects(self.variances, self.widths**2 * own.noise, own.open, own.sharers[:, None, None])

    def action_values(self) -> Array:
        """Each component's own Q* under the posterior mean, averaged over the stages."""
        return self.widths * stack_parts(lambda part: part.optimal_q().mean(0), self.mean.parts)

    def gaps(self, key: Array) -> Array:
        """The product's gaps, averaged over the other components' states."""
        q = self.action_values()
        means = q.sum(1, keepdims=True) / jnp.asarray(self.mean.spec.sizes)[:, None, None]
        joint = q - means + means.sum(0, keepdims=True)
        return joint.max(2, keepdims=True) - joint

    def weighted(self, levels: Array) -> tuple[Self, Array]:
        return self, levels

    def raised(self, deviations: Array) -> Product:
        return self._model(CellBackups.raised, deviations)
