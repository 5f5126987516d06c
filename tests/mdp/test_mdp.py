import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import assert_mean, random_mdp, stacked

import vsrl_jax as vj
from vsrl_jax.core.components import replace


def random_policy(spec, seed=0):
    return np.random.default_rng(seed).dirichlet(np.ones(spec.actions), (spec.horizon, spec.states))


def rollouts(mdp, policy, count=20_000):
    return jax.jit(jax.vmap(lambda key: vj.rollout(key, mdp, policy)))(jax.random.split(jax.random.key(1), count))


@pytest.mark.filterwarnings("ignore:the rewards in the rows of the terminal")
@pytest.mark.parametrize("options", [{}, {"stage_dependent": True}, {"terminal": [1]}, {"states": 40, "actions": 9}])
def test_planning_evaluation_and_rollout_match_float64(options):
    mdp = random_mdp(0, **options)
    policy = random_policy(mdp.spec)
    np.testing.assert_allclose(vj.optimal_q(mdp), reference.q_values(mdp), atol=1e-5)
    assert vj.policy_value(mdp, policy) == pytest.approx(reference.value(mdp, policy), abs=1e-5)
    episodes = rollouts(mdp, policy)
    assert_mean(episodes.rewards.sum(1), reference.value(mdp, policy))
    assert np.array_equal(episodes.valid, ~mdp.terminal[episodes.states[:, :-1]])
    assert not episodes.rewards[~episodes.valid].any()


def test_optimal_value_is_the_best_of_all_deterministic_policies(key):
    mdp = random_mdp(3)
    best = max(reference.value(mdp, policy) for policy in itertools.product(reference.decision_rules(3, 2), repeat=3))
    assert vj.optimal_value(mdp) == pytest.approx(best, abs=1e-6)
    assert vj.policy_value(mdp, vj.greedy_policy(key, vj.optimal_q(mdp))) == pytest.approx(best, abs=1e-6)


def test_bellman_operator():
    mdp, values = random_mdp(1, stage_dependent=True), np.array([1.0, -2, 3])
    (p, r), rule = reference.tables(mdp, 2), random_policy(mdp.spec)[0]
    np.testing.assert_allclose(vj.bellman_operator(mdp, values, stage=2), (r + p @ values).max(1), atol=1e-6)
    np.testing.assert_allclose(vj.bellman_operator(mdp, values, rule, 2), ((r + p @ values) * rule).sum(1), atol=1e-6)


def test_ties_are_broken_evenly_and_independently(key):
    q = jnp.tile(jnp.array([1.0, 0, 1, 1]), (1, 2, 1))
    policies = jax.vmap(vj.greedy_policy, (0, None))(jax.random.split(key, 20_000), q)[:, 0]
    assert np.isin(policies, (0, 1)).all()
    assert_mean(policies, np.array([1, 0, 1, 1]) / 3)
    assert_mean((policies[:, 0] * policies[:, 1]).sum(1), 1 / 3)


def test_kernels_compose_with_jit_vmap_and_grad(key):
    models = [random_mdp(seed) for seed in range(3)]

    def value(transitions, rewards):
        mdp = vj.TabularMDP(transitions, rewards, models[0].initial, 3)
        return vj.policy_value(mdp, vj.greedy_policy(key, vj.optimal_q(mdp)))

    batch = stacked(models)
    values, visits = jax.jit(jax.vmap(jax.value_and_grad(value, 1)))(batch.transitions, batch.rewards)
    np.testing.assert_allclose(values, [reference.value(m, reference.greedy(m)) for m in models], atol=1e-5)
    outer = jax.grad(lambda r: jax.vmap(vj.optimal_value)(replace(batch, rewards=r)).sum())(batch.rewards)
    np.testing.assert_allclose(outer, visits, atol=1e-5)
    np.testing.assert_allclose((visits * batch.rewards).sum((1, 2)), values, atol=1e-5)


@pytest.mark.parametrize("env", ["riverswim:states=7,horizon=9", "deep_sea:size=4,stochastic=true"])
@pytest.mark.slow
def test_sparse_models_equal_dense_ones(key, env):
    dense = vj.make_env(env).sample(key)
    sparse, policy = dense.sparse(), random_policy(dense.spec)
    assert sparse.transitions.shape[-1] == 3
    assert np.array_equal(sparse.dense().transitions, dense.transitions)
    np.testing.assert_allclose(vj.optimal_q(sparse), vj.optimal_q(dense), atol=1e-6)
    assert np.array_equal(rollouts(sparse, policy, 50).states, rollouts(dense, policy, 50).states)


def test_a_product_equals_its_expanded_table():
    parts = [random_mdp(seed, states) for seed, states in enumerate((2, 3, 2))]
    product = vj.ProductMDP(parts)
    p = np.einsum("iax,jay,kaz->ijkaxyz", *(part.transitions for part in parts)).reshape(12, 2, 12)
    r = np.array([a + b + c for a in parts[0].rewards for b in parts[1].rewards for c in parts[2].rewards])
    table, policy = vj.TabularMDP(p, r, np.ones(12) / 12, 3), random_policy(product.spec)
    np.testing.assert_allclose(product.expand().transitions, p, atol=1e-6)
    np.testing.assert_allclose(vj.optimal_q(product), reference.q_values(table), atol=1e-5)
    assert vj.policy_value(product, policy) == pytest.approx(reference.value(table, policy), abs=1e-5)
    episodes = rollouts(product, policy)
    np.testing.assert_allclose(episodes.rewards, r[episodes.states[:, :-1], episodes.actions], atol=1e-6)
    assert_mean(np.eye(12)[episodes.states[:, 1]], np.einsum("sa,sat->t", policy[0], p) / 12, sigmas=4.5)


def test_rounding_is_accepted_and_float64_is_kept():
    rows = np.full((3, 2, 3), 1 / 3)
    for table in (rows * (1 + 2e-16), rows.astype("f")):
        assert vj.optimal_value(vj.TabularMDP(table, np.ones((3, 2)), [1, 0, 0], 2)) == pytest.approx(2)
    with jax.enable_x64():
        mdp = random_mdp(0)
        np.testing.assert_allclose(vj.optimal_q(mdp), reference.q_values(mdp), atol=1e-14)


def changed(table, index, value):
    table = np.array(table)
    table[index] = value
    return table


GOOD = {"transitions": np.full((3, 2, 3), 1 / 3), "rewards": np.zeros((3, 2)), "initial": [1, 0, 0], "horizon": 2}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": changed(GOOD["transitions"], (2, 1), 0.6)}, "state 2, action 1 sums to 1.8"),
        ({"transitions": changed(GOOD["transitions"], (1, 0), (2, -1, 0))}, "state 1, action 0 has a negative"),
        ({"transitions": np.full((2, 3, 3), 1 / 3)}, r"looks like \[A, S, S\]"),
        ({"transitions": np.full((2, 3, 2, 3), 1 / 3)}, "set stage_dependent"),
        ({"rewards": changed(GOOD["rewards"], (0, 1), np.nan)}, r"rewards\[0, 1\] is nan"),
        ({"rewards": np.zeros((2, 3))}, "transpose"),
        ({"initial": [1, 1, 0]}, "initial sums to 2"),
        ({"horizon": 2.5}, "whole number"),
        ({"reward_range": (1, 2)}, "outside reward_range"),
        ({"terminal": [7]}, "from 0 to 2"),
        ({"noise": vj.BernoulliNoise()}, "need a reward_range"),
    ],
)
def test_bad_tables_name_the_cause(change, message):
    with pytest.raises(vj.InputError, match=message):
        vj.TabularMDP(**GOOD | change)


def test_bad_policies_are_refused():
    for policy in (np.zeros((2, 3), int), np.ones((2, 3, 2))):
        with pytest.raises(vj.InputError, match="policy"):
            vj.policy_value(vj.TabularMDP(**GOOD), policy)
