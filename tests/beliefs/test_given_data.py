"""What users hand to a belief, and what an agent does with a belief that has data."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from reference import quick_jit, random_mdp

import vsrl_jax as vj

ARMS = vj.TabularMDP(np.ones((1, 3, 1)), [[2, 4, 2]], 0, 1, (2, 4))


def pull(arm, reward, valid=True):
    return vj.Trajectory(np.zeros(2, int), np.array([arm]), np.array([reward], float), np.array([valid]))


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        (pull(3, 2), "action at step 0 is 3"),
        (pull(-1, 2), "action at step 0 is -1"),
        (pull(0.5, 2), "action at step 0 is 0.5"),
        (pull(0, np.nan), "reward at step 0 is nan"),
        (pull(0, 2)._replace(states=np.array([0, 1])), "next state at step 0 is 1"),
        (pull(0, 2)._replace(states=np.array([0])), "needs 2 states"),
    ],
)
def test_data_that_cannot_have_happened_is_refused(key, episode, message):
    for prior in ("beta", "gaussian", {"name": "linear", "features": np.eye(3)}, vj.FiniteBelief([ARMS])):
        with pytest.raises(vj.InputError, match=message):
            vj.make_prior(prior).init(ARMS.spec).update(key, episode)


def test_rewards_must_be_in_range_and_moves_possible_on_valid_steps_only(key):
    belief = vj.BetaPrior().init(ARMS.spec)
    with pytest.raises(vj.InputError, match=r"reward at step 0 is 50.*\(2, 4\)"):
        belief.update(key, pull(1, 50))
    assert belief.update(key, pull(7, 50, valid=False)).visits.sum() == 0
    river = vj.make_env("riverswim:states=3,horizon=1").sparse()
    for spec, known in ((river.spec, True), (random_mdp(0, terminal=[0]).spec, False)):
        with pytest.raises(vj.InputError, match="rules out"):
            vj.GaussianPrior(known_successors=known).init(spec).update(
                key, pull(0, 0)._replace(states=np.array([0, 2]))
            )


@pytest.mark.parametrize("option", ["observe=each", "planner=additive", "observe=sum"])
def test_a_product_checks_its_data_too(key, option):
    env = vj.make_env(f"multi_resolution:components=2,actions=2,horizon=1,{option}")
    episode = jax.device_get(quick_jit(lambda key: env.sample(key).rollout(key, jax.numpy.full((1, 4, 2), 0.5)))(key))
    belief = vj.make_prior().init(env.spec)
    for kind, message in (("i", "state at step 0"), ("f", "reward at step 0")):
        wrong = jax.tree.map(
            lambda x, kind=kind: x + {"i": 5, "f": np.inf}[kind] if x.dtype.kind == kind else x, episode
        )
        with pytest.raises(vj.InputError, match=message):
            belief.update(key, wrong)


@pytest.mark.parametrize("prior", ["beta", "gaussian", "normal_gamma", "revealed"])
def test_counting_agents_start_from_the_data_in_a_belief(key, prior):
    belief = vj.make_prior(prior).init(ARMS.spec)
    for arm in (0, 1, 1):
        belief = belief.update(key, pull(arm, ARMS.rewards[0, arm]))
    for counts in (
        vj.UCBVI(belief).init(ARMS.spec),
        vj.UCRL2(belief).init(ARMS.spec),
        vj.RLSVI(belief).init(ARMS.spec).counts,
    ):
        assert counts.visits.tolist() == counts.counts[..., 0].tolist() == [[1, 2, 0]]
        assert counts.evidence.value.tolist() == [[2, 8, 0]]


def test_counting_agents_refuse_a_belief_that_they_cannot_read():
    linear = vj.make_prior({"name": "linear", "features": np.eye(3)}).init(ARMS.spec)
    with pytest.raises(vj.InputError, match="counts and reward totals"):
        vj.RLSVI(linear).init(ARMS.spec)
    with pytest.raises(vj.InputError, match="states, actions and horizon"):
        vj.UCBVI(vj.GaussianPrior().init(random_mdp(0).spec)).init(ARMS.spec)


def test_features_may_be_a_data_frame_of_mixed_columns():
    frame = pd.get_dummies(pd.DataFrame({"kind": list("aba"), "price": [1.5, 2, 3]})).convert_dtypes()
    features = vj.make_prior({"name": "linear", "features": frame}).features
    assert np.asarray(features).tolist() == [[1.5, 1, 0], [2, 0, 1], [3, 1, 0]]
    with pytest.raises(vj.InputError, match=r"features\[0, 3\] is 'a'"):
        vj.make_prior({"name": "linear", "features": frame.assign(kind=list("aba"))})


@pytest.mark.parametrize(
    "options",
    [
        {"features": [[1, 1.7e9 + 86400 * day] for day in range(3)]},
        {"features": [[0.5, 1]] * 3, "variance": 1e16},
        {"features": [[0.5, 1]] * 3, "noise_variance": 1e-16},
    ],
)
def test_a_feature_too_large_for_float32_is_refused_by_its_column(options):
    with pytest.raises(vj.InputError, match="column 1 of the features"):
        vj.make_prior({"name": "linear", **options})


def test_the_largest_features_that_pass_are_learned_rightly(key):
    features, rewards = np.array([[1, 1.6e5], [1, 0.7e5], [1, 0.1e5]]), np.array([10.0, 20, 30])
    belief, arms = vj.make_prior({"name": "linear", "features": features}).init(ARMS.spec), [0, 1, 2] * 4
    for arm in arms:
        belief = belief.update(key, pull(arm, rewards[arm]))
    covariance = np.linalg.inv(np.eye(2) + features[arms].T @ features[arms])
    means = features @ covariance @ features[arms].T @ rewards[arms]
    variances = np.diag(features @ covariance @ features.T)
    assert (np.abs(belief.mean().rewards[0] - means) < 0.1 * np.sqrt(variances)).all()
    np.testing.assert_allclose(belief.moments().rewards.variance[0], variances, rtol=0.02)


@pytest.mark.parametrize("env", ["riverswim", "multi_resolution:components=2", "multi_resolution:observe=sum"])
def test_a_batch_of_episodes_is_refused_as_a_batch(key, env):
    env = vj.make_env(env)
    belief, spec = vj.warm_start(None, env), env.spec
    policy = jax.numpy.full((spec.horizon, spec.states, spec.actions), 1 / spec.actions)

    def learn(keys):
        return belief.update(key, jax.vmap(lambda key: env.sample(key).rollout(key, policy))(keys))

    with pytest.raises(vj.InputError, match=f"a batch of 3 episodes of {spec.horizon} steps"):
        jax.eval_shape(learn, jax.random.split(key, 3))


def test_a_traced_log_is_refused_with_the_reason():
    log = {"action": np.zeros(2, int), "reward": np.ones(2)}
    for use in (lambda log: vj.warm_start("gaussian", "bandit", log), lambda log: vj.GaussianPrior(log=log)):
        with pytest.raises(vj.InputError, match="outside jit"):
            jax.eval_shape(lambda rewards, use=use: use(log | {"reward": rewards}), log["reward"])


@pytest.mark.parametrize("family", [vj.GaussianPrior, functools.partial(vj.LinearPrior, features=np.eye(2))])
def test_a_variance_of_0_says_that_the_mean_is_known(key, family):
    bandit = vj.TabularMDP(np.ones((1, 2, 1)), [[0, 1]], 0, 1)
    belief = vj.warm_start(family(mean=0.4, variance=0), bandit, {"action": [1], "reward": [1.0]})
    found = jax.jit(lambda belief: (belief.mean(), belief.sample(key), belief.moments().rewards.variance))(belief)
    np.testing.assert_allclose([found[0].rewards, found[1].rewards, found[2] + 0.4], 0.4, 1e-6)
    with pytest.raises(vj.InputError, match="at least 0"):
        family(variance=-1)
