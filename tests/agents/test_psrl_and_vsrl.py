import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import assert_mean, quick_jit, random_mdp
from scipy import optimize, stats

import vsrl_jax as vj
from vsrl_jax.agents.confidence import optimistic_expectation
from vsrl_jax.agents.counting import adjusted_q
from vsrl_jax.core.components import replace


def totals(results):
    return results.regret.sum("episode").values


@pytest.fixture(scope="module")
def river():
    paper = "vsrl:distortion=q_star,codebook=samples,threshold="
    return vj.run("riverswim", ["psrl", f"{paper}1", f"{paper}0"], prior="gaussian", seeds=256, progress=False)


@pytest.mark.slow
def test_regret_and_rate_agree_with_the_numba_yardstick(river):
    assert_mean(totals(river)[0], 112.3, 0.4)
    assert_mean(totals(river)[1], 98.2, 1.1)
    assert_mean(river.rate[1, :, 0], 3.04, 0.003)
    assert (river.status[1:] == 0).all() and (river.gap[1:] <= 0.01).all()
    assert (river.distortion[1:] <= river.threshold[1:]).all()


@pytest.mark.slow
def test_a_threshold_of_zero_is_psrl(river):
    assert stats.ks_2samp(totals(river)[0], totals(river)[2]).pvalue > 1e-3
    np.testing.assert_allclose(river.rate[2], np.log(32), atol=1e-4)


@pytest.mark.slow
def test_psrl_reproduces_osband_2013():
    results = vj.run("riverswim", "psrl", prior="normal_gamma", seeds=256, episodes=500, progress=False)
    assert 45 < totals(results).mean() < 95


def test_relabelling_actions_leaves_regret_alone():
    mdp = vj.make_env("riverswim:states=3,horizon=4")
    swapped = replace(mdp, transitions=mdp.transitions[:, ::-1], rewards=mdp.rewards[:, ::-1])
    results = totals(vj.run([mdp, swapped], "greedy", seeds=2000, episodes=3, progress=False))
    assert_mean(results[0] - results[1], 0)


def test_the_public_interface_step_by_step(key):
    mdp, agent = random_mdp(0), vj.VSRL(prior="gaussian", threshold=1.0, samples=4)
    policy, state, info = quick_jit(agent.plan)(key, agent.init(mdp.spec))
    state = agent.update(key, state, vj.rollout(key, mdp, policy))
    assert policy.shape == (3, 3, 2) and state.belief.visits.sum() == 3
    assert info.keys() == {"rate", "distortion", "threshold", "gap", "status"}


@pytest.mark.slow
def test_a_capacity_fixes_the_first_episodes_threshold(key):
    agent = vj.VSRL(capacity=0.7, distortion="q_star", samples=8)
    _, history = quick_jit(lambda key: vj.simulate(key, random_mdp(0), agent, 30))(key)
    assert history["rate"][0] == pytest.approx(0.7, abs=0.01) and history["rate"][-1] < 0.3
    assert (history["threshold"] == history["distortion"][0]).all()


def test_the_played_model_follows_the_channels_marginal(key):
    arms = [vj.TabularMDP(np.ones((1, 3, 1)), np.eye(3)[None, best], [1], 1) for best in range(3)]
    belief = vj.FiniteBelief(arms, [0.6, 0.3, 0.1])
    agent = vj.VSRL(belief, threshold=0.25, distortion="q_star", codebook="samples", tolerance=1e-4)
    policies = jax.jit(jax.vmap(lambda key: agent.plan(key, agent.init(belief.spec))[0]))(jax.random.split(key, 4000))
    # Hamming distortion drops the rarest symbol, and leaves the others (p - 0.15) / 0.6.
    assert_mean(policies[:, 0, 0], [0.75, 0.25, 0], 1e-3)


def duplicated():
    groups, rng = np.array([0, 1, 2, 0, 1, 2]), np.random.default_rng(0)
    rows, means = rng.dirichlet(np.full(3, 5), (3, 2)), np.array([[0.1, 0.0], [0.4, 0.5], [1.0, 0.9]])
    return groups, vj.TabularMDP(rows[groups][..., groups] / 2, means[groups], np.ones(6) / 6, 4, (0, 1))


@pytest.mark.slow
def test_compressed_vsrl_finds_the_true_grouping():
    groups, mdp = duplicated()
    agents = ["psrl", "compressed_vsrl:abstract_states=3,fraction=0,samples=8"]
    late = vj.run(mdp, agents, prior="revealed", seeds=16, episodes=300, progress=False).isel(episode=slice(200, None))
    maps = late.abstraction[1].values
    assert ((maps[..., None] == maps[..., None, :]) == (groups[:, None] == groups)).all((-1, -2)).mean() >= 0.9
    assert late.regret[1].mean() <= late.regret[0].mean() + 0.005 * vj.optimal_value(mdp)


@pytest.mark.slow
def test_an_infeasible_threshold_is_reported_with_the_least_feasible_value():
    agent = vj.CompressedVSRL(abstractions=[[0, 0, 1], [0, 1, 1]], over="sup", threshold=1e-6, samples=2)
    with pytest.warns(vj.ResultWarning, match="least feasible value") as caught:
        results = vj.run(random_mdp(0), agent, seeds=1, episodes=2, progress=False)
    assert (results.status == vj.Status.INFEASIBLE).all()
    assert f"{results.distortion.max().item():.4g}" in str(caught[0].message)


@pytest.mark.slow
def test_per_component_rates_add_up(key):
    agent = vj.VSRL("revealed", distortion="bellman", per_component=True, fraction=0.1, samples=4)
    _, history = quick_jit(lambda key: vj.simulate(key, "multi_resolution:components=2", agent, 2))(key)
    np.testing.assert_allclose(history["component_rate"].sum(1), history["rate"], rtol=1e-5)
    assert history["rate"][0] > np.log(4) and np.isfinite(history["regret"]).all()


@pytest.mark.parametrize("seed", range(5))
def test_ucrl2s_inner_maximum_solves_its_linear_program(seed):
    rng = np.random.default_rng(seed)
    row, values, radius = rng.dirichlet(np.ones(4)), rng.normal(size=4), rng.uniform(0, 2.5)
    constraints = {"A_ub": [np.ones(8)], "b_ub": [radius], "A_eq": [[1] * 4 + [-1] * 4], "b_eq": [0]}
    moved = optimize.linprog(np.r_[-values, values], bounds=[(0, None)] * 4 + [(0, p) for p in row], **constraints)
    assert optimistic_expectation(row, values, np.array(radius / 2)) == pytest.approx(
        row @ values - moved.fun, abs=1e-5
    )


def test_rlsvi_is_ridge_regression_with_noise(key):
    mdp, agent = random_mdp(0), vj.RLSVI(scale=2.0)
    state = quick_jit(lambda key: vj.simulate(key, mdp, agent, 20))(key)[0].state
    counts, divisor = state.counts, np.asarray(state.counts.visits) + 1.0
    ridge = replace(mdp, transitions=counts.counts / divisor[..., None], rewards=counts.evidence.value / divisor)
    np.testing.assert_allclose(state.mean().q, reference.q_values(ridge), atol=1e-5)
    last = jax.jit(lambda key: state.source(key, 4000))(key)[0].q[:, -1]
    assert_mean((last - ridge.rewards[None]) ** 2, 4 / divisor)
    assert adjusted_q(counts, divisor, jnp.inf, jnp.array([3.0, 2, 1]))[:, 0, 0].tolist() == [3, 2, 1]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ucbvi:scale=0.003", "ucrl2:scale=0.1", "optimistic_psrl", "rd_rlsvi:samples=8"])
def test_explorers_cross_the_river(key, agent):
    mdp = vj.make_env("riverswim:states=4,horizon=8")
    regret = jax.jit(lambda key: vj.simulate(key, mdp, agent, 1500))(key)[1]["regret"]
    assert regret[-100:].mean() < 0.1 * vj.optimal_value(mdp) < regret[:5].mean()


def test_dithering_agents_have_the_regret_of_their_policies(key):
    mdp = random_mdp(0)
    expected = reference.value(mdp, reference.greedy(mdp)) - reference.value(mdp, np.full((3, 3, 2), 0.5))
    for agent in ("uniform", "epsilon_greedy:epsilon=1"):
        regret = quick_jit(lambda key, agent=agent: vj.simulate(key, mdp, agent, 2))(key)[1]["regret"]
        np.testing.assert_allclose(regret, expected, atol=1e-5)


def test_a_new_threshold_does_not_trace_again():
    trace = jax.jit(chex.assert_max_traces(lambda agent: agent.threshold * 2, 1))
    for threshold in (0.1, 1, np.float32(0.1), jnp.float32(2), np.int64(3)):
        assert trace(vj.VSRL(threshold=threshold)) == pytest.approx(2 * float(threshold))


@pytest.mark.slow
def test_the_contract_check_catches_a_bad_policy():
    @vj.component
    class Unnormalised(vj.BeliefAgent):
        def plan(self, key, state):
            return jnp.ones((4, 3, 2)), state, {}

    vj.testing.check_agent("psrl")
    with pytest.raises(AssertionError, match="sum to 1"):
        vj.testing.check_agent(Unnormalised())
