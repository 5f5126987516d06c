import made_up
import numpy as np
import pytest
from made_up import config
from matplotlib.figure import Figure

import vsrl_jax as vj


@pytest.fixture(scope="module")
def results():
    agents, probes = (
        ["psrl", "greedy", "vsrl:samples=4,scale=0", "vsrl:samples=4,scale=2"],
        ["modelled", "visits", "simple_regret"],
    )
    settings = {"seeds": 6, "episodes": 10, "record_every": 4, "probes": probes, "progress": False}
    return vj.run("gridworld:map=[S#2,..G],horizon=4", agents, **settings)


def test_a_map_of_one_episode():
    results = vj.run("gridworld:map=[SG],horizon=3", "uniform", seeds=2, episodes=3, probes="visits", progress=False)
    drawn = vj.plot.map(results, record="visits", episodes=2, ax=Figure().subplots()).images[0].get_array()
    np.testing.assert_allclose(drawn[0], results.visits[0].sel(episode=2).mean("seed"))
    for episodes in (0, 4, 1.5, "2", (1, 2, 3), (1, None), slice(1, 2)):
        with pytest.raises(vj.InputError, match="episodes must"):
            vj.plot.map(results, record="visits", episodes=episodes)


@pytest.mark.slow
def test_a_map_shows_each_states_mean_in_its_cell(results):
    axes = vj.plot.map(results, "psrl", "visits", ax=Figure().subplots(1, 2))
    visits = results.visits[0].mean("seed").values
    for ax, expected in zip(axes, [(visits[0] + visits[1]) / 2, visits[2]], strict=True):
        np.testing.assert_allclose(ax.images[0].get_array().filled(-1).ravel(), np.insert(expected, 1, -1), 1e-6)
        assert expected.sum() == pytest.approx(4) and [text.get_text() for text in ax.texts] == ["S", "2", "G"]
    whole = vj.plot.map(results, "psrl", "visits", ax=Figure().subplots()).images[0].get_array()
    assert whole[0, 0] == pytest.approx(np.average(visits[:, 0], weights=[4, 4, 2]))
    for arguments, message in (
        ((), "which config"),
        (("psrl", "regret"), "each state"),
        (("psrl", "visits", (2, 8)), "whole"),
    ):
        with pytest.raises(vj.InputError, match=message):
            vj.plot.map(results, *arguments)


@pytest.mark.slow
def test_the_summary_the_frontier_and_the_report(results, tmp_path):
    table, ax = vj.summary(results), vj.plot.frontier(results, Figure().subplots())
    np.testing.assert_allclose(table.rate, np.average(results.rate.values.mean(1), 1, [4, 4, 2]), 1e-6)
    np.testing.assert_allclose(table.reward, results.reward.sum("episode").mean("seed"))
    np.testing.assert_allclose(table.simple_regret, results.simple_regret[..., -1].mean("seed"), 1e-6)
    line, greedy, psrl = ax.get_legend_handles_labels()[0]
    np.testing.assert_allclose(line.get_xydata(), table[["rate", "regret"]][2:])
    assert [psrl.get_ydata()[0], greedy.get_ydata()[0]] == table.regret[:2].tolist()
    vj.write_report(results, tmp_path)
    assert {"frontier", "map-state_rate", "map-visits"} <= {path.stem for path in tmp_path.glob("*.pdf")}


def test_simple_regret_is_that_of_the_final_posterior_means_policy(tmp_path):
    env, settings = vj.make_env("riverswim:states=3,horizon=4"), {"seeds": 2, "episodes": 6, "record_every": 6}
    found = vj.run(env, "psrl", prior="gaussian", probes="simple_regret", out=tmp_path, progress=False, **settings)
    for seed in (0, 1):
        q = vj.final_state(tmp_path, seed=seed).mean().optimal_q()
        best = np.asarray(q == q.max(-1, keepdims=True))
        regret = vj.optimal_value(env) - vj.policy_value(env, best / best.sum(-1, keepdims=True))
        assert found.simple_regret[0, seed, 0] == pytest.approx(float(regret), abs=1e-6)


def test_rates_of_different_channels_never_share_an_axis():
    agents = [config("vsrl", agent_channel="statewise"), config("water_filling"), config("budget_vsrl")]
    rated = made_up.with_record(made_up.results(agents), "rate", dict.fromkeys(range(3), np.ones((20, 50))))
    with pytest.raises(vj.InputError, match="cannot share an axis"):
        vj.plot.frontier(rated)
    assert len(vj.plot.frontier(rated.isel(config=[1, 2]), Figure().subplots()).get_legend().get_texts()) == 2
