"""Derives the coefficient table of the Gamma sampler: `python -m vsrl_jax.sampling.fit_coefficients`.

With z standard normal and s = a^(-1/2), X = a exp(s g(z, s)) is Gamma(a) for exactly one increasing g.
Its expansion in s has the terms z^j s^(|j - 1| + 2k), so those are the basis. The coefficients minimise
the first-order error in the density of X, in weighted least squares, over all a >= 1.
"""

import numpy as np
from scipy import special, stats

TERMS = [5] * 11 + [4] * 4 + [3] * 4  # how many powers of 1/a go with each power of z


def fit(terms: list[int]) -> tuple[list[np.ndarray], float]:
    """The rows of the table, and the largest total variation from the true distribution."""
    nodes = np.sin(np.linspace(0.01, np.pi / 2, 80))
    s, z = np.meshgrid(nodes, np.linspace(-5.45, 5.45, 1091), indexing="ij")
    a = s**-2
    x = np.where(z < 0, special.gammaincinv(a, special.ndtr(z)), special.gammainccinv(a, special.ndtr(-z)))
    g = np.log(x / a) / s
    normal = stats.norm.pdf(z)
    slope = normal / (stats.gamma.pdf(x, a) * x * s)
    score = (1 - x / a) / s

    # The leading term, z itself, is fixed so that the limit of large a is exact.
    powers = [(j, abs(j - 1) + 2 * k) for j, n in enumerate(terms) for k in range(j == 1, n)]
    design = np.stack([s**m * (j * z ** max(j - 1, 0) / slope + score * z**j) for j, m in powers], -1)
    wanted = 1 - 1 / slope + score * (g - z)
    weight = normal**0.6
    matrix = (design * weight[..., None]).reshape(-1, len(powers))
    scale = np.linalg.norm(matrix, axis=0)
    solution = np.linalg.lstsq(matrix / scale, (wanted * weight).ravel(), rcond=1e-15)[0] / scale
    error = (np.abs(design @ solution - wanted) * normal).sum(1).max() * (z[0, 1] - z[0, 0]) / 2
    return np.split(np.insert(solution, terms[0], 1.0), np.cumsum(terms)[:-1]), error


if __name__ == "__main__":
    table, error = fit(TERMS)
    print(f"# total variation, to first order: {error:.2e}")
    for row in table:
        print("    (" + ", ".join(f"{value:.11e}" for value in row) + "),")
