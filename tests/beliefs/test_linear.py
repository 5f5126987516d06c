"""The linear beliefs, against batch regression in float64."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_mean, quick_jit, random_mdp
from scipy import stats

import vsrl_jax as vj
from vsrl_jax.beliefs.gaussian import JointGaussian
from vsrl_jax.core.components import replace
from vsrl_jax.mdp.products.parts import ProductTrajectory


def regression(features, rewards, mean, variance, noise):
    """The posterior mean and covariance of the weights."""
    features, precision = np.asarray(features, float), np.ones(features.shape[1]) / variance
    covariance = np.linalg.inv(np.diag(precision) + features.T @ features / noise)
    return covariance @ (precision * mean + features.T @ np.asarray(rewards, float) / noise), covariance


def played(key, env, agent, episodes):
    """The last state, and the steps of every episode."""

    def seen(episode):
        return {f"seen_{name}": x for name, x in episode.trajectory._asdict().items() if x is not None}

    carry, history = quick_jit(lambda key: vj.simulate(key, env, agent, episodes, probes=[seen]))(key)
    return carry.state, {name.removeprefix("seen_"): np.asarray(x) for name, x in history.items()}


def test_it_equals_a_batch_regression(key):
    mdp = random_mdp(0, 4, stage_dependent=True, terminal=[3], noise=vj.GaussianNoise())
    table = np.random.default_rng(0).normal(size=(3, 4, 2, 5))
    prior = {"name": "linear", "features": table, "mean": 0.5, "variance": 2, "noise_variance": 0.7}
    belief, seen = played(key, mdp, vj.PSRL(prior), 30)
    features = table[np.arange(3), seen["states"][:, :-1], seen["actions"]][seen["valid"]]
    mean, covariance = regression(features, seen["rewards"][seen["valid"]], 0.5, 2, 0.7)
    assert not seen["valid"].all()
    np.testing.assert_allclose(belief.mean().rewards[:, :3], table[:, :3] @ mean, atol=1e-5)
    draws = quick_jit(lambda key: belief.source(key, 4000)[0].rewards)(key)
    errors, rows = np.asarray(draws[:, 0, 0]) - table[0, 0] @ mean, table[0, 0]
    assert_mean(errors[:, :, None] * errors[:, None], rows @ covariance @ rows.T)
    np.testing.assert_allclose(belief.evidence.covariance, covariance, atol=1e-6)
    assert max(np.size(leaf) for leaf in jax.tree.leaves(belief)) < table.size  # no seed holds the features


def test_it_is_stable_over_100_000_updates(key):
    """Nearly parallel features, and one arm played almost always, make the covariance ill-conditioned."""
    rng, count = np.random.default_rng(0), 100_000
    table = (1 + 0.1 * rng.normal(size=(8, 5))).astype("f")
    arms = np.where(rng.random(count) < 0.999, 0, rng.integers(0, 8, count))
    rewards = (table[arms] @ (3 * rng.normal(size=5)) + rng.normal(size=count)).astype("f")
    belief = vj.make_prior({"name": "linear", "features": table, "variance": 100}).init(random_mdp(0, 1, 8, 1).spec)
    steps = vj.Trajectory(np.zeros((count, 2), int), arms[:, None], rewards[:, None], np.ones((count, 1), bool))
    weights = jax.lax.scan(lambda belief, step: (belief.update(key, step), None), belief, steps)[0].evidence
    mean, covariance = regression(table[arms], rewards, 0, 100, 1)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    factor = whiten @ np.asarray(weights.factor, float)
    assert np.abs(whiten @ (weights.mean - mean)).max() < 0.01  # in posterior standard deviations
    np.testing.assert_allclose(factor @ factor.T, np.eye(5), atol=1e-3)


@pytest.mark.slow
def test_it_is_calibrated_on_the_linear_bandit():
    def errors(episode):
        belief, table = episode.state, episode.model.spec.features.table[0]
        weights = jnp.linalg.lstsq(table, episode.model.rewards[0])[0]
        return {"z": jnp.linalg.solve(belief.evidence.factor, weights - belief.evidence.mean), "table": table}

    def play(index):
        return vj.simulate(vj.seed_key(0, index), "linear_bandit:arms=8,dimension=3", "psrl", 30, probes=[errors])[1]

    history = jax.jit(jax.vmap(play))(jnp.arange(1000))
    for episode in (0, 29):
        assert stats.kstest((np.asarray(history["z"][:, episode]) ** 2).sum(1), stats.chi2(3).cdf).pvalue > 1e-3
    assert stats.kstest(np.ravel(history["table"][:, 0]) * 3**0.5, stats.uniform(-1, 2).cdf).pvalue > 1e-3
    assert history["regret"][:, -1].mean() < 0.2 * history["regret"][:, 0].mean()


@pytest.mark.slow
def test_on_a_summed_product_it_is_a_regression_on_every_cell(key):
    """The reference has one weight for each component, state and action, with a uniform reward's moments."""
    env = "multi_resolution:components=3,states=3,actions=2,horizon=3,observe=sum,rewards=bernoulli"
    belief, seen = played(key, env, "psrl", 8)

    def indicators(states, actions):
        return (np.eye(3)[states][..., None] * np.eye(2)[actions][:, None, None]).reshape(len(actions), -1)

    widths = np.repeat(1 / np.arange(1, 4), 6)
    features = indicators(seen["component_states"][:, :-1].reshape(-1, 3), seen["actions"].ravel())
    noise = (1 + 1 / 4 + 1 / 9) / 6  # E[p (1 - p)] = 1/6 for a uniform p
    mean, covariance = regression(features, seen["rewards"].ravel(), widths / 2, widths**2 / 12, noise)
    joint = np.array(list(itertools.product(range(3), range(3), range(3), range(2))))
    sums = indicators(joint[:, :3], joint[:, 3])
    np.testing.assert_allclose(sums @ np.ravel(belief.mean().rewards), sums @ mean, atol=1e-5)
    draws = np.asarray(quick_jit(lambda key: belief.source(key, 4000)[0].rewards)(key)).reshape(4000, -1)
    errors, sums = (draws - mean) @ sums[::5].T, sums[::5]
    assert_mean(errors[:, :, None] * errors[:, None], sums @ covariance @ sums.T)


@pytest.mark.parametrize(
    ("env", "prior", "message"),
    [
        ("riverswim", "linear", "needs features"),
        ("riverswim", {"name": "linear", "features": np.ones((2, 6, 3))}, r"shape \(6, 2\)"),
        ("bandit:arms=2", {"name": "linear", "features": [[1.0], [np.nan]]}, "features"),
        ("bandit:arms=2", {"name": "linear", "features": np.ones((2, 5000))}, "4,096 features"),
        ("multi_resolution", "linear", "observe=sum"),
        ("multi_resolution:observe=sum", "beta", "only their sum"),
        ("multi_resolution:observe=sum", "linear:variance=2", "sets its own"),
    ],
)
def test_a_prior_that_does_not_fit_is_refused(env, prior, message):
    with pytest.raises(vj.InputError, match=message):
        vj.make_prior(prior).init(vj.make_env(env).spec)


@pytest.mark.slow
def test_hidden_scales_are_found(key):
    env = vj.make_env("multi_resolution:components=20,observe=sum,shuffle=true")
    model, agent = quick_jit(env.sample)(key), vj.PSRL()
    assert len(set(model.spec.known_ranges)) == 1 and not np.array_equal(model.order, np.arange(20))
    belief = jax.jit(lambda model: vj.simulate(key, model, agent, 150)[0].state)(replace(model, order=None))
    assert np.ptp(agent.init(env.spec).scales) == 0
    assert np.argmax(belief.scales) == model.order[0]
    assert stats.spearmanr(belief.scales, model.widths).statistic > 0.8


@pytest.mark.slow
def test_hidden_scales_take_one_step_of_mackay_s_rule(key):
    """With two states, a component has one weight for each action: half the difference between its states."""
    env = vj.make_env("multi_resolution:components=2,actions=2,horizon=12,observe=sum,shuffle=true")
    belief, seen = played(key, env, "psrl:prior=linear,prior.noise_variance=0.01", 1)
    possible = np.array([1, 1 / 4]) / 12 / 2  # a weight's variance at each of the two scales
    first, squares, determined = possible.mean(), 0, 0
    for action in range(2):
        taken = seen["actions"][0] == action
        features = np.c_[np.ones(taken.sum()), 1 - 2 * seen["component_states"][0, :-1][taken]]
        mean, covariance = regression(
            features, seen["rewards"][0, taken] - 0.75, 0, np.r_[2 * first, belief.scales], 0.01
        )
        squares, determined = squares + mean[1:] ** 2, determined + 1 - np.diag(covariance)[1:] / belief.scales
    # A step starts from the weights before its episode, so one with no data shows that for the first.
    nothing = ProductTrajectory(*(seen[name][0] for name in ProductTrajectory._fields[:-1]), None)
    after = quick_jit(lambda belief: belief.update(key, nothing._replace(valid=np.zeros(12, bool))))(belief)
    expected = (squares + 0.5 * first) / (determined + 0.5)
    assert ((possible.min() < expected) & (expected < possible.max())).any()
    np.testing.assert_allclose(after.scales, np.clip(expected, possible.min(), possible.max()), rtol=1e-3)


@pytest.mark.parametrize("size", [5, 40])
def test_a_large_batch_of_draws_from_one_belief_is_the_float64_product(size):
    rng = np.random.default_rng(0)
    factor, normals = rng.normal(size=(3, size, size)), rng.normal(size=(4000, 3, size))
    weights = JointGaussian.of(jnp.zeros((3, size)), jnp.asarray(factor, float))
    drawn = jax.jit(jax.vmap(JointGaussian.at, (None, 0)))(weights, normals)
    np.testing.assert_allclose(drawn, np.einsum("aij,naj->nai", factor, normals), atol=1e-4)
