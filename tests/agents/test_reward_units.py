"""Under defaults, multiplying the rewards by c multiplies regret by c. A power of 2 rounds nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import quick_jit, random_mdp

import vsrl_jax as vj
from vsrl_jax.agents.catalog import AGENTS, BANDIT_AGENTS
from vsrl_jax.envs.catalog import spec_for_agents

QUICK = ("psrl", "rlsvi", "k_learning", "boot_dqn", "blasts", "satisficing_ts")
SMALL = dict.fromkeys(("boot_dqn", "rd_dqn"), "members=3,hidden=[4],batch=4,replay=32")


def paying(factor, model, bounded=False):
    bounds, noise = ((-factor, factor), None) if bounded else (None, vj.GaussianNoise(factor / 2))
    return vj.TabularMDP(model.transitions, factor * model.rewards, 0, model.horizon, bounds, noise=noise)


def regrets(env, agent):
    return vj.simulate(jax.random.key(0), env, agent, 25)[1]["regret"]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK))
        for name in AGENTS.entries
        if name not in ("ucbvi", "ucrl2")
    ],
)
def test_every_agent_on_a_table_with_no_range(name):
    model = random_mdp(3, states=1, actions=5, horizon=1) if name in BANDIT_AGENTS else random_mdp(3)
    agent = vj.make_agent(f"{name}:{SMALL.get(name, '')}")
    play = quick_jit(lambda env: regrets(env, agent))
    plain = play(paying(1.0, model))
    assert plain.sum() > 0
    for factor in (128.0, 1 / 128):
        np.testing.assert_allclose(play(paying(factor, model)) / factor, plain, rtol=0.02, atol=1e-3)


@pytest.mark.parametrize("name", ["boot_dqn", "rlsvi", pytest.param("ucbvi", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_range_sets_the_unit_too(name):
    play = quick_jit(lambda env: regrets(env, f"{name}:{SMALL.get(name, '')}"))
    plain, cents = (play(paying(factor, random_mdp(3), bounded=True)) for factor in (1.0, 128.0))
    np.testing.assert_allclose(cents / 128, plain, atol=1e-4)


def test_what_an_agent_is_told():
    moves, paid = np.full((2, 1, 2), 0.5), np.array([[[-8.0, 4]], [[0, 0]]])
    small, large = (vj.TabularMDP(moves, factor * paid.mean(-1), 0, 2) for factor in (1, 3))

    @vj.component
    class Drawn:
        spec = vj.MDPSpec(2, 1, 2, jnp.array([1.0, 0]))

        def sample(self, key):
            return jax.tree.map(lambda a, b: jnp.where(jax.random.bernoulli(key), a, b), small, large)

    sizes = [
        (small, 2),
        (vj.TabularMDP(moves, paid, 0, 2), 8),
        (vj.TabularMDP(moves, paid.mean(-1), 0, 2, noise=vj.GaussianNoise(5.0)), 5),
        (vj.TabularMDP(moves, 0 * paid, 0, 2), 1),
        *((env, 6) for env in (vj.FiniteBelief([small, large]), vj.ProductMDP([small, large]), Drawn())),
        *((spec, 1) for spec in ("chain", "bandit:means=gaussian", "deep_sea:stochastic=true")),
        ("random:prior=gaussian,prior.variance=9", 3),
    ]
    for env, size in sizes:
        assert spec_for_agents(vj.make_env(env)).reward_scale == size
    assert vj.warm_start("default", large).prior.variance == 36
    assert vj.warm_start("gaussian", large).prior.variance == 1


def test_a_live_agents_default_prior_widens_to_the_rewards_that_it_sees():
    for prior, variance in (("default", 300**2), ("gaussian", 1)):
        agent = vj.LiveAgent(f"psrl:prior={prior}", 3, 2, horizon=2)
        agent.plan()
        agent.act(np.array([0]))
        agent.observe(np.array([-300.0]), np.array([1]), np.array([False]))
        agent.update()
        assert agent.state.prior.variance == agent.state.prior.noise_variance == variance
        assert agent.state.visits.sum() == 1
