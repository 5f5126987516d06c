"""The backups that beliefs offer, or that are estimated from their draws, against the draws' own covariance."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gaussian_cases import FEATURES, backups
from reference import assert_mean, quick_jit, random_mdp
from scipy import stats

import vsrl_jax as vj
from vsrl_jax.channels.gaussian.backups.sources import backups_of
from vsrl_jax.core.components import replace

GUIDE = np.array([3.0, 0.0, -2.0])


def covariance_of(source):
    axes = np.asarray(source.axes, float)
    return axes * np.asarray(source.variances, float) @ axes.T


def test_linear_backups_hold_the_rewards_and_the_moves(key):
    """A Dirichlet row of strength 1 adds half the variance of the guide."""
    belief = vj.make_prior({"name": "linear", "features": FEATURES}).init(random_mdp(0).spec)
    levels = np.array([[0.1, 5], [1, 0.02], [30, 2]])
    source = quick_jit(lambda guide: backups_of(key, belief, guide))(GUIDE)
    weighted, own_levels = quick_jit(lambda source: source.weighted(jnp.asarray(levels)))(source)
    features = FEATURES.reshape(6, 2)
    expected = features @ features.T + GUIDE.var() / 2 * np.eye(6)
    np.testing.assert_allclose(covariance_of(source), expected, atol=1e-4)
    np.testing.assert_allclose(covariance_of(weighted), expected, atol=1e-3)
    scaled = expected / np.sqrt(np.outer(levels, levels))
    np.testing.assert_allclose(np.sort(weighted.variances / own_levels), np.linalg.eigvalsh(scaled), rtol=1e-3)


def test_a_stacked_product_is_decoded_as_its_components_are(key):
    """The decoder pulls a bounded reward back by an amount that depends on the level, in the component's units."""
    spec = vj.make_env("multi_resolution:components=3,actions=2,horizon=1,planner=additive").spec
    signal, gain = jnp.full((3, 2, 2), 0.4), jnp.full((3, 2, 2), 0.5)

    def rewards(level):
        whole = backups_of(key, vj.BetaPrior().init(spec), jnp.zeros((3, 2))).decoded(signal, gain, level)
        alone = [backups_of(key, vj.BetaPrior().init(part), jnp.zeros(2)) for part in spec.components]
        return whole.rewards, jnp.stack([part.decoded(signal[0], gain[0], level).rewards for part in alone])

    whole, alone = quick_jit(rewards)(0.02)
    np.testing.assert_allclose(whole, alone, rtol=1e-5)
    assert (alone[1:, 0, 0] < np.array([1 / 2, 1 / 3]) - 0.01).all()


def test_draws_give_the_covariance_of_a_finite_belief(key):
    models, weights = [random_mdp(seed, reward_range=(0, 1)) for seed in range(3)], np.array([0.5, 0.3, 0.2])
    belief = vj.FiniteBelief(models, weights)
    each = backups(belief.models, GUIDE)

    def estimate(key):
        source = backups_of(key, belief, jnp.asarray(GUIDE))
        kept = jax.vmap(lambda model: source.decoded(source.deviations(model), 1, 0))(belief.models)
        return (source.axes * source.variances[None]) @ source.axes.T, kept

    covariances, kept = quick_jit(jax.vmap(estimate))(jax.random.split(key, 200))
    assert_mean(covariances, np.cov(each.T, aweights=weights, bias=True))
    kept = jax.tree.map(lambda leaf: leaf[0], kept)
    np.testing.assert_allclose(backups(kept, GUIDE), each, atol=1e-4)
    assert kept.transitions.min() >= 0 and 0 <= kept.rewards.min() <= kept.rewards.max() <= 1


@vj.component
class Arms:
    means: jax.Array

    def optimal_q(self):
        return self.means.reshape(1, 1, -1)


@vj.component
class Seesaw:
    """Two arms whose means are z and -z."""

    def sample(self, key):
        return Arms(jax.random.normal(key) * jnp.array([1, -1]))

    def mean(self):
        return Arms(jnp.zeros(2))

    source = update = None


@pytest.mark.parametrize("name", ["water_filling", "budget_vsrl"])
@pytest.mark.slow
def test_a_belief_over_bandits_of_its_own_keeps_its_correlation(key, name):
    agent = vj.make_agent({"name": name, "prior": Seesaw()} | ({"budget": 9} if "budget" in name else {}))
    state = agent.init(random_mdp(0, 1, 2, 1).spec)
    rewards = quick_jit(jax.vmap(lambda key: agent.decide(key, state).model.rewards[0]))(jax.random.split(key, 50))
    assert rewards.std() > 0.3 and abs(rewards.sum(1)).max() < 1e-2


def test_a_belief_over_other_models_is_refused_by_name():
    @vj.component
    class Sure:
        model: vj.ProductMDP

        def sample(self, key):
            return self.model

        def mean(self):
            return self.model

        source = update = None

    product = vj.ProductMDP([random_mdp(0)] * 2)
    for name in ("water_filling", "budget_vsrl", "budget_ucb"):
        with pytest.raises(vj.InputError, match="this belief draws a ProductMDP of 3"):
            vj.make_agent({"name": name, "prior": Sure(product)}).init(product.spec)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["water_filling", "budget_vsrl", "budget_ucb"])
def test_an_arm_that_tells_the_world_is_used(name):
    """In world k, arm k pays 1 and the others 0, but for the last arm, whose fair reward spells out k."""
    count, seeds = 8, 200
    rewards = np.hstack([np.eye(count), 0.7 + np.arange(count)[:, None] / 100])
    worlds = vj.FiniteBelief([vj.TabularMDP(np.ones((1, count + 1, 1)), row[None], 0, 1, (0, 1)) for row in rewards])

    def regrets(prior):
        agent = vj.make_agent({"name": name, "prior": prior})
        play = jax.vmap(lambda seed: vj.simulate(vj.seed_key(0, seed), worlds, agent, 30)[1]["regret"].sum())
        return np.asarray(quick_jit(play)(jnp.arange(seeds)))

    gains = regrets("revealed") - regrets(worlds)
    assert gains.mean() > 4 * stats.sem(gains)


def test_only_the_first_stage_of_a_start_state_is_met_before_any_data(key):
    spec = random_mdp(0, stage_dependent=True).spec
    belief = vj.GaussianPrior().init(replace(spec, initial=jnp.array([0.0, 1, 0])))
    is_open = quick_jit(lambda: backups_of(key, belief, jnp.zeros((3, 3))).prospects[2])()
    assert np.argwhere(is_open).tolist() == [[0, 1, 0], [0, 1, 1]]
