import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from reference import assert_mean
from scipy import special, stats

import vsrl_jax as vj
from vsrl_jax.sampling import bits
from vsrl_jax.sampling.categorical import invert
from vsrl_jax.sampling.coefficients import COEFFICIENTS
from vsrl_jax.sampling.fit_coefficients import TERMS, fit
from vsrl_jax.sampling.gamma import normal_to_log_gamma

DRAWS = 100_000
LEVEL = 1e-4


def test_generator_and_key_derivation_are_jaxs(key):
    words, counters = jnp.array([7, 2**31 + 5], jnp.uint32), jnp.arange(8, dtype=jnp.uint32)
    assert np.array_equal(np.ravel(bits.threefry(*words, counters[:4], counters[4:])), threefry_2x32(words, counters))
    assert (bits.split(key, 5) == jax.random.split(key, 5)).all()
    assert bits.fold_in(key, 9) == jax.random.fold_in(key, 9)


def test_each_draw_has_the_counter_of_its_place_in_row_major_order():
    words, places = jnp.array([7, 9], jnp.uint32), jnp.arange(24, dtype=jnp.uint32)
    expected = threefry_2x32(words, jnp.concatenate([jnp.ones_like(places), places]))
    assert np.array_equal(bits.random_words(words, (2, 3, 4)), expected.reshape(2, 2, 3, 4))


def test_gamma_transform_is_within_its_total_variation_for_every_shape():
    edge = -special.ndtri(2.0**-25)  # the largest normal that is drawn
    s, z = np.meshgrid(np.linspace(1e-3, 1, 400), np.linspace(-edge, edge, 4001), indexing="ij")
    with jax.enable_x64():
        y, slope = map(np.asarray, jax.jvp(lambda z: normal_to_log_gamma(z, jnp.asarray(s)), (z,), (np.ones_like(z),)))
    a = s**-2
    density = np.exp(stats.gamma.logpdf(a * np.exp(y), a) + np.log(a) + y) * slope
    outside = special.gammainc(a[:, 0], (a * np.exp(y))[:, 0]) + special.gammaincc(a[:, 0], (a * np.exp(y))[:, -1])
    variation = (np.trapezoid(np.abs(density - stats.norm.pdf(z)), z) + outside + 2 * special.ndtr(-edge)) / 2
    assert slope.min() > 0
    assert variation.max() < 4e-7


@pytest.mark.parametrize("a", [1e-3, 0.02, 1 / 6, 1, 2.5, 40, 1e4, 1e6])
def test_log_gamma_matches_scipy(a):
    draws = vj.sample_log_gamma(jax.random.key(int(a * 1000)), np.full(DRAWS, a))
    assert stats.kstest(np.asarray(draws, float), stats.loggamma(a).cdf).pvalue > LEVEL


@pytest.mark.parametrize("a", [0.5, 3, 1e6])
def test_gamma_matches_scipy(key, a):
    assert stats.kstest(np.asarray(vj.sample_gamma(key, np.full(DRAWS, a)), float), stats.gamma(a).cdf).pvalue > LEVEL


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.1, 2), (30, 4), (1e6, 1e6), (1, 1e6)])
def test_beta_and_dirichlet_marginals_match_scipy(key, a, b):
    beta = vj.sample_beta(key, np.full(DRAWS, a), b)
    marginal = vj.sample_dirichlet(key, np.tile([b / 3, a, 2 * b / 3], (DRAWS, 1)))[:, 1]
    for draws in (beta, marginal):
        assert stats.kstest(np.asarray(draws, float), stats.beta(a, b).cdf).pvalue > LEVEL


def test_dirichlet_entropy_matches_distrax(key):
    concentration = jnp.array([1.5, 4.0, 2.0])
    other = distrax.Dirichlet(concentration[None])
    assert_mean(-other.log_prob(vj.sample_dirichlet(key, jnp.tile(concentration, (DRAWS, 1)))), other.entropy())


def test_tiny_and_zero_concentrations(key):
    corners = np.asarray(vj.sample_dirichlet(key, np.full((DRAWS, 4), 1e-4)))
    np.testing.assert_allclose(corners.sum(1), 1, atol=1e-6)
    assert_mean(corners, 0.25)
    assert_mean(corners**2, (1 + 1e-4) / (4 * (1 + 4e-4)))
    assert_mean(vj.sample_dirichlet(key, np.full((DRAWS, 3), 0.01)) ** 2, 0.01 * 1.01 / (0.03 * 1.03))
    assert not vj.sample_dirichlet(key, np.tile([1, 0, 0, 1], (DRAWS, 1)))[:, 1:3].any()


def test_nested_vmap_equals_one_at_a_time(key):
    keys, rows = jax.random.split(key, (3, 4)), jnp.arange(1.0, 121).reshape(3, 40) / 20
    batched = jax.jit(jax.vmap(jax.vmap(vj.sample_dirichlet, (0, None))))(keys, rows)
    np.testing.assert_allclose(batched[2, 1], vj.sample_dirichlet(keys[2, 1], rows[2]), rtol=1e-4, atol=1e-12)


def test_every_kind_of_key_works(key):
    assert np.array_equal(vj.sample_gamma(jax.random.PRNGKey(0), [1, 2]), vj.sample_gamma(key, [1, 2]))
    assert vj.sample_gamma(jax.random.key(0, impl="rbg"), [1, 2]).min() > 0


@pytest.mark.parametrize("size", [5, 40])
def test_a_weight_of_zero_is_never_drawn(size):
    weights = np.random.default_rng(0).random(size).astype("f") * (np.arange(size) % 3 == 1)
    weights[-1] = 0
    chosen = invert(jnp.asarray(weights)[:, None], jnp.linspace(0, 1 - 2**-24, 20_000))
    np.testing.assert_allclose(np.bincount(chosen, minlength=size) / 20_000, weights / weights.sum(), atol=2e-4)
    assert weights[chosen].all()


@pytest.mark.parametrize("bad", [[1, -1], [1, np.nan], [0, 0], 1.0])
def test_bad_concentrations_are_refused(key, bad):
    with pytest.raises(vj.InputError, match="concentration"):
        vj.sample_dirichlet(key, bad)


@pytest.mark.slow
def test_the_gamma_coefficients_are_those_that_the_fit_gives():
    z, s = np.meshgrid(np.linspace(-4, 4, 17), np.linspace(0.1, 1, 10))

    def polynomial(table):
        return sum(c * z**j * s ** (abs(j - 1) + 2 * k) for j, row in enumerate(table) for k, c in enumerate(row))

    np.testing.assert_allclose(polynomial(fit(TERMS)[0]), polynomial(COEFFICIENTS), atol=1e-7)
