"""What a run records, and how records are thinned."""

import json

import numpy as np
import pytest
from toys import Fixed, run, working_set

import vsrl_jax as vj
from vsrl_jax.experiments.describing.configs import configure
from vsrl_jax.experiments.describing.experiment import Experiment
from vsrl_jax.experiments.storage import records


@pytest.mark.parametrize(("chunk", "every"), [(1, 4), (3, 4), (4, 4), (5, 2), (6, 50), (11, 3)])
def test_windows_that_straddle_chunks(chunk, every):
    rng = np.random.default_rng(0)
    history = {name: rng.random((2, 22)) for name in ("regret", "rate", "gap")} | {
        "count": rng.integers(9, size=(2, 22))
    }
    history["shortfall"] = history["regret"] * 10.0 ** rng.integers(-9, 9, (2, 22))
    thinned, pending = {name: np.zeros((2, -(-11 // every))) for name in history}, {}
    for first in range(0, 11, chunk):
        cut = {name: x[:, first : min(first + chunk, 11)] for name, x in history.items()}
        windows, pending = records.thin(cut, first, every, pending)
        for name, x in windows.items():
            thinned[name][:, first // every :][:, : x.shape[1]] = x
    at_once = records.thin({"shortfall": history["shortfall"][:, :11]}, 0, every, {})[0]["shortfall"]
    assert np.array_equal(thinned["shortfall"], at_once) and np.allclose(
        at_once.sum(), history["shortfall"][:, :11].sum()
    )
    for name, reduce in (("regret", np.sum), ("rate", np.mean), ("gap", np.max), ("count", lambda x, axis: x[:, -1])):
        expected = [reduce(history[name][:, i : min(i + every, 11)], axis=1) for i in range(0, 11, every)]
        np.testing.assert_allclose(thinned[name].T, expected)


@pytest.mark.slow
def test_only_a_name_that_these_results_use_is_reserved():
    def recording(name):
        return run(agents=[Fixed(), "uniform"], probes=lambda episode: {name: episode.trajectory.rewards.size})

    results = recording("prior_loss")
    assert (results.prior_loss == 1).all() and vj.summary(results).regret.tolist() == [1, 1]
    for name in ("agent_chance", "baseline", "shortfall"):
        with pytest.raises(vj.InputError, match=f"'{name}'.*rename"):
            recording(name)


def test_each_packed_configuration_is_held_against_its_own_rate_cap():
    @vj.component
    class Capped(Fixed):
        def traits(self):
            return vj.Traits(rate_cap=self.chance)

        def plan(self, key, state):
            return *Fixed.plan(self, key, state)[:2], {"rate": 0.5}

    results = run(agents=[Capped(0.5), Capped(1), Capped(0.6), Capped(0.7)], seeds=2)
    assert len(json.loads(results.settings)["packs"]) == 1
    assert results.near_cap[..., 0].values.tolist() == [[1, 1], [0, 0], [1, 1], [0, 0]]  # 0.5 against 0.8 of each


@pytest.mark.slow
def test_a_product_too_large_for_regret_records_shortfall(tmp_path):
    env = "multi_resolution:components=100,observe=sum,actions=2,horizon=2"
    results = vj.sweep({"env": env, "agent": "uniform", "seeds": 1, "episodes": 2}, tmp_path, progress=False)
    # Acting at random earns less than planning, and no episode earns more than 2 (1 + 1/2 + ... + 1/100).
    assert 0 < vj.summary(results).shortfall.item() == pytest.approx(results.shortfall.sum().item())
    assert (results.shortfall < 10.4).all()
    assert "regret" not in results and results.env_states == 2
    (config,) = configure(Experiment([vj.make_env(env)], ["water_filling"]))
    assert config.options["env.states"] == 2 and working_set(config) < 2**24


@pytest.mark.slow
def test_probes_show_what_was_modelled_and_the_model_that_was_played():
    agents, probes = ["water_filling:threshold=0", "water_filling:threshold=9", "uniform"], ["modelled", "models"]
    results = vj.run("bandit:arms=3", agents, seeds=1, episodes=2, probes=probes, progress=False).isel(seed=0)
    everything, nothing, uniform = (results.isel(config=index) for index in range(3))
    assert (everything.cell_modelled == 1).all() and (nothing.cell_modelled == 0).all()
    np.testing.assert_allclose(everything.played_rewards, everything.sampled_rewards, atol=1e-5)
    np.testing.assert_allclose(nothing.played_rewards[0], 0.5, atol=1e-5)  # the prior's mean
    assert np.ptp(nothing.sampled_rewards[0].values) > 0.01 and uniform.played_rewards.isnull().all()
    assert nothing.played_transitions.shape == (2, 1, 3, 1)


@pytest.mark.parametrize("probe", ["information", "modelled", "models", "parameters", "simple_regret"])
def test_a_probe_that_no_agent_can_supply_is_refused(probe):
    with pytest.raises(vj.InputError, match=f"supply the probe '{probe}'"):
        run(probes=["visits", probe])
