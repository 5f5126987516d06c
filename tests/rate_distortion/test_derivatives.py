"""The kernels' derivatives, against closed forms and finite differences in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import quick_jit

import vsrl_jax as vj

HAMMING = 1 - np.eye(2)


def assert_gradients(function, arguments, step=1e-4, atol=1e-3):
    gradients = quick_jit(jax.grad(function, range(len(arguments))))(*arguments)
    compiled, rng = quick_jit(function), np.random.default_rng(0)
    for place, gradient in enumerate(gradients):
        for _ in range(3):
            direction = rng.normal(size=np.shape(gradient))
            up, down = (
                compiled(*[x + sign * step * direction if i == place else x for i, x in enumerate(arguments)])
                for sign in (1, -1)
            )
            assert float(np.sum(gradient * direction)) == pytest.approx(float(up - down) / (2 * step), abs=atol)
    return gradients


@pytest.mark.parametrize(("kind", "value"), [("threshold", 0.4), ("fraction", 0.4), ("rate", 0.3), ("rate", 2)])
def test_the_rate_follows_the_costs_the_weights_and_the_target(kind, value):
    rng = np.random.default_rng(1)
    costs, weights = 1 - np.eye(3, 4) + 0.3 * rng.random((3, 4)), 1 + rng.random(3)

    def rate(costs, weights, value):
        return vj.blahut_arimoto(costs, weights, **{kind: value}, tolerance=1e-10).rate

    with jax.enable_x64():
        slope = assert_gradients(rate, [costs, weights, np.float64(value)])[2]
        assert slope == 0 if value == 2 else abs(slope) > 0.3  # ln 3 nats are enough for the least distortion


@pytest.mark.parametrize(
    ("kind", "value"),
    [("multiplier", 3), ("rate", 0.3), ("rate", 2), ("threshold", 0.4), ("threshold", 2), ("fraction", 0.4)],
)
@pytest.mark.slow
def test_the_distortion_and_the_objective_follow_them_too(kind, value):
    rng = np.random.default_rng(1)
    costs, weights = 1 - np.eye(3, 4) + 0.3 * rng.random((3, 4)), 1 + rng.random(3)

    def figure(costs, weights, value):
        channel = vj.blahut_arimoto(costs, weights, **{kind: value}, tolerance=1e-10)
        return channel.rate + channel.multiplier * channel.distortion if kind == "multiplier" else channel.distortion

    with jax.enable_x64():
        assert any(np.abs(x).max() > 0.1 for x in assert_gradients(figure, [costs, weights, np.float64(value)]))


def test_a_slope_that_the_theorem_does_not_give_is_nan():
    def mixed(b):
        channel = vj.blahut_arimoto(HAMMING, multiplier=b)
        return channel.rate + channel.distortion

    assert np.isnan(quick_jit(jax.grad(mixed))(3.0))
    slopes = quick_jit(jax.vmap(jax.grad(lambda r: vj.blahut_arimoto(HAMMING, rate=r, tolerance=1e-6).distortion)))
    at_a_tenth = np.log(2) + 0.1 * np.log(0.1) + 0.9 * np.log(0.9)
    np.testing.assert_allclose(slopes(jnp.array([0, at_a_tenth, 1])), [np.nan, -1 / np.log(9), 0], rtol=2e-3)


def test_values_follow_a_models_tables():
    rng = np.random.default_rng(0)
    logits, rewards, policy = rng.normal(size=(3, 2, 3)), rng.normal(size=(3, 2)), rng.dirichlet([1, 1], (4, 3))

    def values(logits, rewards):
        model = vj.TabularMDP(jax.nn.softmax(logits), rewards, 0, 4)
        return vj.optimal_value(model) + 2 * vj.policy_value(model, policy)

    with jax.enable_x64():
        assert_gradients(values, [logits, rewards], atol=1e-6)


def test_the_slope_of_a_fair_coin_along_its_whole_curve():
    slope = jax.grad(lambda d: vj.blahut_arimoto(HAMMING + 1, threshold=d, tolerance=1e-4).rate)
    slopes = quick_jit(jax.vmap(slope))(jnp.array([0.5, 1, 1.1, 1.2, 1.7, -1]))
    np.testing.assert_allclose(slopes, [0, -np.inf, -np.log(9), -np.log(4), 0, np.nan], rtol=2e-3)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: vj.blahut_arimoto(HAMMING, threshold=x).multiplier,
        lambda x: vj.blahut_arimoto(x * HAMMING, fraction=0.5).probs[0, 0],
        lambda x: vj.blahut_arimoto(HAMMING, multiplier=x).rate,
        jax.grad(lambda x: vj.blahut_arimoto(HAMMING, threshold=x).rate),
    ],
)
def test_any_other_derivative_is_refused(loss):
    with pytest.raises(vj.InputError, match="derivative"):
        jax.eval_shape(jax.grad(jax.jit(loss)), 0.2)


def test_a_channel_can_be_held_fixed_and_forward_mode_is_refused():
    def loss(x):
        channel = vj.blahut_arimoto(x * HAMMING, threshold=0.2)
        return channel.rate + x * jax.lax.stop_gradient(channel.probs).sum(), channel

    assert jax.eval_shape(jax.grad(loss, has_aux=True), 1.0)[0].shape == ()
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jit(jax.jacfwd(lambda x: loss(x)[0])).lower(1.0)


@pytest.mark.parametrize(
    ("target", "variances", "rate", "distortion"),
    [
        ({"threshold": 1.0}, [4, 2, 0], [1 / 8, 1 / 4, 1], [0, 0, 0]),  # L = 1/2
        ({"multiplier": 1.0}, [4, 2, 0], [1 / 8, 1 / 4, 0], [0, 0, 1]),
        ({"rate": np.log(32) / 2}, [4, 2, 0], [0, 0, 0], [1 / 8, 1 / 4, 1]),
        ({"threshold": 9.0}, [2, 2, 2], [0, 0, 0], [1, 1, 1]),
        ({"threshold": 1.0}, [0, 0, 0], [0, 0, 0], [1, 1, 1]),
    ],
)
def test_water_filling_has_derivatives_at_a_variance_of_zero_and_at_ties(target, variances, rate, distortion):
    found = quick_jit(jax.jacrev(lambda v: vj.water_fill(v, **target)))(np.array(variances, "f"))
    np.testing.assert_allclose([found.rate, found.distortion], [rate, distortion], atol=1e-5)
    assert np.isfinite(found.gain).all() and np.isfinite(found.level).all()
