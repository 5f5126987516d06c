"""A joint Gaussian over weights, updated one linear observation at a time."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from vsrl_jax.beliefs.tally import Sum
from vsrl_jax.xla.fusion import UNROLL, contract


def exact_matmul(matrix: Array, other: Array) -> Array:
    """A matrix product that no device rounds coarsely."""
    return jnp.matmul(matrix, other, precision="highest")


class JointGaussian(NamedTuple):
    """Weights `mean` + `factor` z, for a standard normal z.

    The covariance is kept as a square root (Potter's update), which float32 cannot make indefinite. Both parts
    are compensated sums, since a late update is smaller than their rounding error.
    """

    mean_sum: Sum
    factor_sum: Sum

    @classmethod
    def of(cls, mean: Array, factor: Array) -> "JointGaussian":
        return cls(Sum(mean, jnp.zeros_like(mean)), Sum(factor, jnp.zeros_like(factor)))

    @property
    def mean(self) -> Array:
        """`[d]`."""
        return self.mean_sum.value

    @property
    def factor(self) -> Array:
        """`[d, d]`."""
        return self.factor_sum.value

    @property
    def covariance(self) -> Array:
        """`[d, d]`."""
        return exact_matmul(self.factor, self.factor.mT)

    def at(self, normals: Array) -> Array:
        """The weights for a draw of z."""
        # Not a product and then `sum`: JAX 0.10.2 gets that wrong on a CPU for a large batch of draws of one belief.
        if normals.shape[-1] <= UNROLL:
            return self.mean + contract(self.factor, normals[..., None, :], -1)
        return self.mean + exact_matmul(self.factor, normals[..., None])[..., 0]

    def given(self, features: Array, observed: Array, noise_variance: Array | float) -> "JointGaussian":
        """The posterior after seeing features . weights + noise. Features of zero change nothing."""
        loading = (features[:, None] * self.factor).sum(0)
        spread = (loading**2).sum() + noise_variance
        direction = (self.factor * loading[None]).sum(1) / spread
        shrunk = direction / (1 + jnp.sqrt(noise_variance / spread))
        return JointGaussian(
            self.mean_sum.plus(direction * (observed - (features * self.mean).sum())),
            self.factor_sum.plus(-shrunk[:, None] * loading[None]),
        )

    def given_all(self, features: Array, observed: Array, noise_variances: Array) -> "JointGaussian":
        """`given`, for `[N, d]` features at once. It is least squares by QR, whose errors are not squared."""
        size = len(self.mean)
        weights = (1 / jnp.sqrt(noise_variances))[:, None]
        surprises = observed - exact_matmul(features, self.mean)
        data = weights * jnp.hstack([exact_matmul(features, self.factor), surprises[:, None]])
        triangle = jnp.linalg.qr(jnp.vstack([data, jnp.eye(size, size + 1)]), mode="r")
        factor = solve_triangular(triangle[:size, :size], self.factor.T, trans="T").T
        return JointGaussian.of(self.mean + exact_matmul(factor, triangle[:size, size]), factor)

    def narrowed(self, precisions: Array) -> "JointGaussian":
        """The posterior had each weight's prior, centred on 0, had that much more precision."""
        inner = jnp.eye(len(precisions)) + exact_matmul(self.factor.T, precisions[:, None] * self.factor)
        factor = solve_triangular(jnp.linalg.cholesky(inner), self.factor.T, lower=True).T
        return JointGaussian.of(
            self.mean - exact_matmul(factor, exact_matmul(factor.T, precisions * self.mean)), factor
        )
