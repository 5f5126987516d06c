"""A known discount, against linear solves, a published example, and the same problem with an ending."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_mean, quick_jit, random_mdp

import vsrl_jax as vj
from vsrl_jax.agents.catalog import AGENTS, BANDIT_AGENTS
from vsrl_jax.channels.gaussian.backups.sources import backups_of
from vsrl_jax.experiments.describing.sweep_file import to_experiment
from vsrl_jax.mdp.products.model import StackedMDP


def test_the_forest_of_the_mdp_toolbox_has_its_published_values():
    """pymdptoolbox's documentation gives these for `example.forest()` at a discount of 0.9."""
    moves = [[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3]
    forest = vj.TabularMDP(moves, [[0, 0], [0, 1], [4, 2]], 0, 200, layout="action_first", discount=0.9)
    np.testing.assert_allclose(forest.optimal_q()[0].max(1), [26.244, 29.484, 33.484], atol=1e-3)


@pytest.mark.parametrize("kind", ["dense", "sparse", "scattered", "product"])
@pytest.mark.slow
def test_a_policys_values_are_those_of_a_linear_solve(key, kind):
    model = {
        "dense": lambda: random_mdp(0, horizon=60, discount=0.7),
        "sparse": lambda: vj.make_env("riverswim:horizon=60,discount=0.7").sparse(),
        "scattered": lambda: vj.make_env("random:states=257,actions=2,horizon=60,discount=0.7").sample(key),
        "product": lambda: vj.ProductMDP([random_mdp(seed, horizon=60) for seed in (0, 1)], discount=0.7),
    }[kind]()
    table = model.expand() if kind == "product" else model.dense()
    rows, rewards = np.asarray(table.transitions, float), np.asarray(table.rewards, float)
    values = np.linalg.solve(np.eye(len(rows)) - 0.7 * rows.mean(1), rewards.mean(1))
    np.testing.assert_allclose(model.policy_values(jnp.full((60, *rewards.shape), 0.5))[0], values, atol=1e-5)
    np.testing.assert_allclose(model.backup(jnp.asarray(values)), rewards + 0.7 * rows @ values, atol=1e-5)
    q = np.asarray(model.optimal_q()[0], float)
    np.testing.assert_allclose(q, rewards + 0.7 * rows @ q.max(1), atol=1e-5)


def test_a_large_product_plans_and_scores_with_it(key):
    product = vj.ProductMDP([random_mdp(0)], discount=0.3)
    stacked = StackedMDP.of(product)
    stacked = dataclasses.replace(stacked, known=dataclasses.replace(stacked.known, additive=True))
    policy, q = stacked.best_policy(key), product.optimal_q()
    np.testing.assert_allclose(np.diff(policy.q[:, 0]), np.diff(q), atol=1e-5)  # one component's plan is exact
    returns = quick_jit(jax.vmap(stacked.mean_return, (0, None)))(jax.random.split(key, 4000), policy)
    assert_mean(returns, vj.optimal_value(product))


def test_the_channels_compress_discounted_backups(key):
    belief = vj.BetaPrior().init(vj.make_env("riverswim:states=3,horizon=2,discount=0.5").spec)

    def figures(key):
        truth, backups = belief.sample(key), backups_of(key, belief)
        later = truth.optimal_q()[1].max(1) / 2  # the mean over the two stages, as nothing follows the last
        models = jax.vmap(belief.sample)(jax.random.split(key))
        bellman = vj.Bellman().costs(models, models)[0, 1]
        return backups.deviations(truth), truth.backup(later) - belief.mean().backup(later), models, bellman

    found, expected, models, bellman = quick_jit(figures)(key)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    rewards, rows = (np.abs(np.diff(table, axis=0)[0]) for table in (models.rewards, models.transitions))
    assert bellman == pytest.approx((rewards + 0.5 * rows.sum(-1) / 2).max() ** 2, 1e-5)


NOW_OR_LATER = functools.partial(vj.TabularMDP, [[[1, 0], [0, 1]], [[0, 1]] * 2], [[0.4, 0], [1, 1]], 0, 3, (0, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent", ["psrl", "vsrl", "budget_vsrl", "budget_ucb", "rlsvi:scale=0.3", "boot_dqn:members=8,hidden=[8],batch=16"]
)
def test_agents_learn_to_take_what_pays_now(key, agent):
    """Waiting earns 2 against 1.2, but at this discount 0.11 against 0.444."""
    run = jax.vmap(lambda key: vj.simulate(key, NOW_OR_LATER(discount=0.1), agent, 300)[1])
    history = jax.jit(run)(jax.random.split(key, 4))
    assert history["regret"][:, -50:].mean() < 0.08 and history["regret"].min() > -1e-6


@pytest.mark.parametrize("name", sorted(AGENTS.entries.keys() - BANDIT_AGENTS.keys()))
def test_an_agent_takes_it_or_refuses_it_by_name(name):
    def start():
        return vj.make_agent(name).init(NOW_OR_LATER(discount=0.5).spec)

    if name in ("ucbvi", "ucrl2", "opsrl", "k_learning"):
        with pytest.raises(vj.InputError, match=f"{name} has no discounted form"):
            start()
    else:
        assert jax.tree.leaves(jax.eval_shape(start))


def test_every_table_takes_it_and_has_the_horizon_that_it_implies(tmp_path):
    np.savez(tmp_path / "m.npz", transitions=np.ones((1, 1, 1)), rewards=[[1]], initial=[1], discount=0.5)
    (tmp_path / "m.csv").write_text("state,action,next_state,probability,reward\n0,0,0,1,1\n")
    names = ["riverswim:", "six_arms:", "inventory:", "random:", "multi_resolution:", "gym:id=FrozenLake-v1,"]
    specs = [f"{name}discount=0.5" for name in (*names, f"file:path={tmp_path}/m.csv,")]
    for spec in (*specs, f"file:path={tmp_path}/m.npz"):
        known = vj.make_env(spec).spec
        assert (known.discount, known.horizon) == (0.5, 10), spec
    assert [vj.make_env(f"riverswim:discount={x}").horizon for x in (0.1, 0.9, 1)] == [4, 66, 20]
    assert {vj.make_env(f"{name}:discount=0.5").spec.discount for name in ("chain", "deep_sea")} == {0.5}


@pytest.mark.parametrize(
    ("options", "horizon"),
    [
        ("discount=0.9,max_episode_steps=5", 5),
        ("discount=0.5,max_episode_steps=30", 30),
        ("discount=0.99", 100),  # the registered limit, where the discount alone would imply 688
        ("discount=0.9,max_episode_steps=5,horizon=3", 3),
    ],
)
def test_a_time_limit_wins_over_the_implied_horizon(options, horizon):
    assert vj.make_env(f"gym:id=FrozenLake-v1,{options}").horizon == horizon


@pytest.mark.parametrize("offset", [30_000, -65_000])
def test_regret_survives_an_offset_in_the_rewards(key, offset):
    moves, rewards = np.array([[[1, 0], [0.75, 0.25]], [[1, 0], [0, 1]]]), np.array([[0.125, 0], [0.25, 1]])
    best = uniform = np.zeros(2)
    for _ in range(60):
        best, uniform = (rewards + 0.9 * moves @ best).max(1), (rewards + 0.9 * moves @ uniform).mean(1)
    model = vj.TabularMDP(moves, rewards + offset, 0, 60, discount=0.9)
    assert REGRET_OF_UNIFORM(key, model) == pytest.approx(best[0] - uniform[0], 1e-5)


REGRET_OF_UNIFORM = quick_jit(lambda key, model: vj.simulate(key, model, "uniform", 1)[1]["regret"][0])


def test_near_1_a_value_is_right_or_refused(key):
    def model(discount, horizon=None):
        return vj.TabularMDP([[[0.25, 0.75]], [[0.5, 0.5]]], [[0.3], [1]], 0, horizon, discount=discount)

    near = model(0.99994)
    moves, rewards = np.asarray(near.transitions[:, 0], float), np.asarray(near.rewards[:, 0], float)
    endless = np.linalg.solve(np.eye(2) - 0.99994 * moves, rewards)[0]
    assert vj.optimal_value(near) == pytest.approx(endless * (1 - 0.99994**near.horizon), 1e-3)
    assert vj.optimal_value(model(0.999999, 1)) == pytest.approx(0.3)
    for nearer in (model(0.99995), model(0.999999, 20_000), vj.ProductMDP([model(0.99999)])):
        with pytest.raises(vj.InputError, match="so near 1 that float32"):
            vj.optimal_value(nearer)


def test_reached_q_weights_a_stage_by_its_discount():
    models = [
        vj.TabularMDP(np.ones((2, 1, 1, 1)), [[[-r / 4]], [[r]]], 0, 2, stage_dependent=True, discount=0.25)
        for r in (0, 1)
    ]
    batch = jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)  # their Q* differ by 1, in the second stage alone
    assert quick_jit(vj.ReachedQ().costs)(batch, batch)[0, 1] == pytest.approx(0.25)


def test_a_discount_of_1_is_the_same_program(key):
    def program(env):
        return str(jax.make_jaxpr(lambda key: vj.simulate(key, env, "psrl", 1))(key)).count("\n")

    assert jax.tree.structure(vj.make_env("riverswim:discount=1")) == jax.tree.structure(vj.make_env("riverswim"))
    assert program("riverswim:discount=1") == program("riverswim") < program("riverswim:horizon=20,discount=0.9")


def test_a_discount_in_the_wrong_place_is_refused():
    belief = vj.warm_start("beta", "riverswim")
    for build, message in (
        (lambda: vj.make_env("gym:id=FrozenLake-v1,gamma=0.9"), "riverswim:discount=0.9"),
        (lambda: vj.make_env("mountain_car:discount=0.9"), "with a table"),
        (lambda: to_experiment({"env": "riverswim", "agent": "psrl", "discount": 0.9}), "option of an environment"),
        (lambda: vj.make_agent("psrl:gamma=0.9"), "no gamma here"),
        (lambda: vj.TabularMDP([[[1]]], [[1]], 0), "needs a horizon"),
        (lambda: vj.make_env("riverswim:discount=1.1"), "between 0 and 1"),
        (lambda: vj.warm_start(belief, "riverswim:horizon=20,discount=0.9"), "belief's discount is 1"),
    ):
        with pytest.raises(vj.InputError, match=message):
            build()
