"""The distrax distributions behind `marginals()`. Only that imports this module, as distrax is slow to load."""

import distrax
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special, stats

from vsrl_jax.beliefs.protocols import BetaShape, Distribution
from vsrl_jax.sampling.gamma import sample_dirichlet


class Rescaled(distrax.Distribution):
    """`loc` + `scale` x a scalar distribution. Unlike `distrax.Transformed`, it has a variance and allows scale 0."""

    def __init__(self, base: Distribution, loc: Array, scale: Array) -> None:
        self.base = base
        self.loc = loc
        self.scale = scale

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.loc.shape

    def _sample_n(self, key: Array, n: int) -> Array:
        with jax.numpy_rank_promotion("allow"):  # distrax's samplers rely on it
            return self.loc + self.scale * self.base.sample(seed=key, sample_shape=n)

    def log_prob(self, value: Array) -> Array:
        """The log density; where the value is known, 0 at it and minus infinity elsewhere."""
        value, loc, scale = jnp.broadcast_arrays(value, self.loc, self.scale)
        density = self.base.log_prob((value - loc) / scale) - jnp.log(scale)
        return jnp.where(scale > 0, density, jnp.log(value == loc))

    def mean(self) -> Array:
        return self.loc + jnp.where(self.scale > 0, self.scale * self.base.mean(), 0)

    def variance(self) -> Array:
        return jnp.where(self.scale > 0, self.scale**2 * self.base.variance(), 0)


class _Beta(distrax.Beta):
    def log_prob(self, value: Array) -> Array:
        # distrax gives NaN, or for a shape of 1 a finite number, outside [0, 1].
        return stats.beta.logpdf(value, self.alpha, self.beta)


class _StudentT(distrax.Distribution):
    """The standard Student t, which distrax lacks."""

    def __init__(self, degrees: Array) -> None:
        self.degrees = degrees

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    def _sample_n(self, key: Array, n: int) -> Array:
        shape = (n, *self.degrees.shape)
        return jax.random.t(key, jnp.broadcast_to(self.degrees, shape), shape)

    def log_prob(self, value: Array) -> Array:
        return stats.t.logpdf(value, jnp.broadcast_to(self.degrees, value.shape))

    def mean(self) -> Array:
        return jnp.where(self.degrees > 1, 0.0, jnp.nan)

    def variance(self) -> Array:
        return jnp.where(self.degrees > 2, self.degrees / (self.degrees - 2), jnp.inf)


class SparseDirichlet(distrax.Dirichlet):
    """A Dirichlet over the entries whose concentration is positive; the others are 0."""

    def __init__(self, concentration: Array) -> None:
        super().__init__(jnp.ones(2))  # it would refuse a bandit's single next state
        self._concentration = concentration

    def _sample_n(self, key: Array, n: int) -> Array:
        return sample_dirichlet(key, jnp.broadcast_to(self.concentration, (n, *self.concentration.shape)))

    def log_prob(self, value: Array) -> Array:
        value, shapes = jnp.broadcast_arrays(value, self.concentration)
        terms = jnp.where(shapes > 0, special.xlogy(shapes - 1, value) - special.gammaln(shapes), jnp.log(value == 0))
        return terms.sum(-1) + special.gammaln(shapes.sum(-1))

    def entropy(self) -> Array:
        shapes = self.concentration
        total = self.concentration.sum(-1, keepdims=True)
        terms = special.gammaln(shapes) - (shapes - 1) * (special.digamma(shapes) - special.digamma(total))
        return jnp.where(shapes > 0, terms, 0).sum(-1) - special.gammaln(total[..., 0])


def certain_rows(rows: Array) -> distrax.Independent:
    """Rows of transitions that are known."""
    return distrax.Independent(distrax.Deterministic(rows), 1)


def beta(shape: BetaShape) -> Rescaled:
    """A Beta stretched over a range."""
    return Rescaled(_Beta(shape.alpha, shape.beta), shape.low, shape.width)


def normal(mean: Array, deviation: Array) -> Rescaled:
    """A normal whose deviation may be 0."""
    return Rescaled(distrax.Normal(jnp.zeros_like(mean), jnp.ones_like(mean)), mean, deviation)


def student(degrees: Array, loc: Array, scale: Array) -> Rescaled:
    """A Student t."""
    return Rescaled(_StudentT(degrees), loc, scale)
