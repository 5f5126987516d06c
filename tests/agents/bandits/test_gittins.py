"""The optimistic Gittins index, against SciPy's solution of its equation in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import quick_jit
from scipy import optimize, stats

import vsrl_jax as vj
from vsrl_jax.agents.bandits.gittins import beta_bonus, normal_bonus

STEPS = (2, 10, 1000, 10**6)


def beta_index(a, b, steps):
    def excess(x):
        shortfall = x * stats.beta.cdf(x, a, b) - a / (a + b) * stats.beta.cdf(x, a + 1, b)  # E[max(x - R, 0)]
        return a / (a + b) + (1 - 1 / steps) * shortfall - x

    return optimize.brentq(excess, 0, 1, xtol=1e-15)


def normal_index(steps):
    return optimize.brentq(lambda x: (1 - 1 / steps) * (x * stats.norm.cdf(x) + stats.norm.pdf(x)) - x, -1, 10)


@pytest.mark.parametrize("steps", STEPS)
def test_the_bonus_solves_the_papers_equation_also_after_a_long_log(steps):
    a, b = np.array([(1, 1), (2, 9), (400, 30), (1, 1e3), (1e3, 1), (1, 1e6), (3e6, 7e6), (1.5, 2.5)]).T
    expected = [beta_index(*shapes, steps) for shapes in zip(a, b, strict=True)] - a / (a + b)
    np.testing.assert_allclose(quick_jit(beta_bonus)(a, b, float(steps)), expected, rtol=0.005)
    np.testing.assert_allclose(quick_jit(normal_bonus)(float(steps)), normal_index(steps), rtol=0.005)


@pytest.mark.parametrize("prior", ["beta", "gaussian:variance=100,noise_variance=100"])
def test_it_tries_a_new_arm_only_while_there_are_steps_left_to_gain_from(prior, key):
    env = vj.TabularMDP(np.ones((1, 3, 1)), [[9.0, 5, -np.inf]], 0, 1, (0, 10), noise=vj.BernoulliNoise())
    agent = vj.OptimisticGittins(vj.warm_start(prior, env, {"action": [0] * 400, "reward": [10, 10, 10, 0] * 100}))
    choose = quick_jit(jax.vmap(lambda left: agent.plan(key, agent.init(env.spec), vj.Clock(100 - left, 100))[0]))
    lefts = np.arange(2, 60)
    if prior == "beta":
        expected = [beta_index(1, 1, left) > beta_index(301, 101, left) for left in lefts]
    else:
        expected = [10 * normal_index(left) > 3000 / 401 + 10 / 401**0.5 * normal_index(left) for left in lefts]
    assert 0 < sum(expected) < len(lefts)
    np.testing.assert_array_equal(choose(jnp.arange(1, 60)).argmax(-1).ravel(), [0, *expected])


def test_what_it_cannot_index_is_refused(key):
    spec = vj.make_env("bandit:arms=2").spec
    with pytest.raises(vj.InputError, match="give it a clock"):
        vj.OptimisticGittins().plan(key, vj.OptimisticGittins().init(spec))
    model = vj.TabularMDP(np.ones((1, 2, 1)), [[0.0, 1]], 0, 1)
    with pytest.raises(vj.InputError, match="gittins needs moments, which a FiniteBelief lacks"):
        vj.OptimisticGittins(vj.FiniteBelief([model, model])).init(model.spec)
