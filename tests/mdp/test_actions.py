"""No planner names an action that is not allowed."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import quick_jit, random_mdp

import vsrl_jax as vj
from vsrl_jax.agents.catalog import AGENTS, BANDIT_AGENTS

ALLOWED = np.array([[0, 1, 1], [1, 0, 0], [1, 1, 0]], bool)
PLAIN = random_mdp(0, actions=3, horizon=12, reward_range=(0, 1))


def restricted(rewards=PLAIN.rewards, library=np, **options):
    return vj.TabularMDP(PLAIN.transitions, library.where(ALLOWED, rewards, -np.inf), PLAIN.initial, 12, **options)


@pytest.mark.parametrize("scale", [0, 1, -1e20])
def test_the_greedy_policy_is_optimal_among_the_allowed_actions(key, scale):
    rewards = scale * np.asarray(PLAIN.rewards, float)
    values = np.zeros(3)
    for _ in range(12):
        values = np.where(ALLOWED, rewards + np.asarray(PLAIN.transitions, float) @ values, -np.inf).max(1)
    model = restricted(rewards)
    for q in (model.optimal_q(), dataclasses.replace(model, initial=0).optimal_q(), TRACED_Q(rewards)):
        assert np.isfinite(q).all() and not np.asarray(vj.greedy_policy(key, q))[:, ~ALLOWED].any()
        np.testing.assert_allclose(q[0].max(1), values, 1e-5)


TRACED_Q = quick_jit(lambda rewards: restricted(rewards, jnp).optimal_q())


def test_a_beliefs_models_allow_what_the_environment_does(key):
    log = {"state": [1, 0], "action": [0, 1], "reward": [-5.0, -5.0], "next_state": [1, 1]}  # so the untried look best
    fitted = vj.warm_start("gaussian", restricted(), log)
    moved = vj.warm_start(vj.warm_start("gaussian", dataclasses.replace(PLAIN, reward_range=None), log), restricted())
    finite = vj.FiniteBelief([restricted(), restricted(-PLAIN.rewards)])
    for model in (fitted.mean(), moved.mean(), finite.mean(), finite.sample(key)):
        assert not np.asarray(vj.optimal_policy(key, model))[:, ~ALLOWED].any()


def test_a_file_forbids_the_actions_that_it_leaves_out(tmp_path, key):
    (tmp_path / "m.csv").write_text(
        "state,action,next_state,probability,reward\na,go,b,1,0\na,wait,a,1,0\nb,wait,b,1,1\n"
    )
    model = vj.make_env(f"file:path={tmp_path / 'm.csv'},horizon=30")
    assert np.asarray(vj.optimal_policy(key, model))[:, 1, 1].all()


QUICK = ("psrl", "ucbvi", "epsilon_greedy")
SMALL = dict.fromkeys(("boot_dqn", "rd_dqn"), ":members=2,hidden=[4],batch=4,epsilon=0.1")
SMALL |= dict.fromkeys(("compressed_vsrl", "rd_rlsvi"), ":samples=4")


@pytest.mark.parametrize(
    "agent", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in AGENTS.entries]
)
@pytest.mark.slow
def test_an_agent_gives_them_no_chance(key, agent):
    bandit = vj.TabularMDP(np.ones((1, 3, 1)), [[-np.inf, 0, 0.1]], 0, 1, (0, 1))
    model = bandit if agent in BANDIT_AGENTS else restricted(reward_range=(0, 1))

    def named(episode):
        return {"forbidden": (episode.policy * ~ALLOWED[None, : model.spec.states]).sum()}

    found = quick_jit(lambda key: vj.simulate(key, model, agent + SMALL.get(agent, ""), 8, probes=[named])[1])(key)
    assert not found["forbidden"].any() and np.isfinite(found["regret"]).all()


@pytest.mark.slow
def test_the_mean_of_particles_forbids_what_their_models_do(key):
    distrax = pytest.importorskip("distrax")

    def build(scale):
        return restricted(scale * PLAIN.rewards, jnp, reward_range=(0, 1), noise=vj.BernoulliNoise())

    belief = vj.ParametricBelief(distrax.Uniform(0.0, 1.0), build, particles=16)
    mean, drawn = quick_jit(lambda belief: (belief.mean(), belief.sample(key)))(belief)
    assert not np.asarray(vj.optimal_policy(key, mean))[:, ~ALLOWED].any()
    assert jax.tree.structure(mean) == jax.tree.structure(drawn)  # a codebook stacks the two
