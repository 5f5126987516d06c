"""Choosing each agent's setting on seeds of its own."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import ARMS, Fixed, contents, fixed, sweep

import vsrl_jax as vj
from vsrl_jax.core import measures
from vsrl_jax.experiments.storage import caveats, records
from vsrl_jax.experiments.tracing import traces

pytestmark = pytest.mark.filterwarnings("ignore:.*at an end of its grid")


def test_tuning_chooses_on_seeds_of_its_own_for_each_environment(tmp_path):
    pays = {"left": [[1, 0]], "right": [[0, 1]]}
    for name, rewards in pays.items():
        np.savez(tmp_path / name, transitions=np.ones((1, 2, 1)), rewards=rewards, initial=[1], horizon=1)
    envs = [{"name": "file", "path": str(tmp_path / f"{name}.npz"), "label": name} for name in pays]
    agents = [{"name": "toys:Coin", "tilt": [-1, -2, 0], "label": "coin"}, {"name": "toys:Coin", "tilt": 5}]
    settings = {"env": envs, "agent": agents, "tune": {"seeds": 4}, "record_every": 1}
    with pytest.warns(vj.ResultWarning, match="at an end of its grid"):
        results, longer = sweep(tmp_path / "out", **settings), sweep(tmp_path / "out", **settings, episodes=20)
    assert results.agent_tilt.values.tolist() == [-2, 5, 0, 5] and results.sizes["seed"] == 3
    assert json.loads(results.tuning)[1] == {
        **{"environment": "right", "agent": "coin", "label": "coin on right", "chosen": {"tilt": 0}},
        **{"grid": {"tilt": [-1, -2, 0]}, "edge": ["tilt"], "seeds": 4, "episodes": 10},
    }
    trial = vj.load(tmp_path / "out" / "tuning")
    assert dict(trial.regret.sizes) == {"config": 6, "seed": 4, "episode": 1} and longer.tuning == results.tuning
    assert not np.isin(trial.regret[1].values, results.regret[0].sum("episode").values).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tune": 32}, "tune = { seeds = 32 }"),
        ({"tune": {"seeds": 0}}, "at least 1"),
        ({"tune": {"seeds": 1, "sedes": 2}}, "unknown tune option"),
        ({"tune": {"seeds": 2}, "agent": {"name": ["psrl", "uniform"]}}, "nothing to choose"),
        ({"keep_states": "perhaps"}, "keep_states"),
    ],
)
def test_bad_requests_to_tune_or_keep_states(tmp_path, change, message):
    with pytest.raises(vj.InputError, match=message):
        sweep(tmp_path / "out", **change)


@pytest.mark.slow
def test_a_refused_grid_changes_no_results_and_an_accepted_one_is_kept(tmp_path):
    first, before = fixed(tmp_path, tune={"seeds": 4}), contents(tmp_path)
    with pytest.raises(vj.InputError, match="no longer asked for"):
        fixed(tmp_path, (0.25, 0.5, 0.75, 0.8), tune={"seeds": 4})
    assert before.items() <= contents(tmp_path).items() and fixed(tmp_path, tune={"seeds": 4}).equals(first)
    wider = fixed(tmp_path, (0, 0.1, 0.25, 0.5), tune={"seeds": 4}, episodes=4)
    assert vj.load(tmp_path / "tuning").regret[:, 0, 0].values == pytest.approx([2, 1.8, 1.5, 1])
    assert json.loads(wider.tuning)[0]["episodes"] == 2


@pytest.mark.slow
def test_a_tuned_folder_of_another_version_answers_only_its_own_command(tmp_path, monkeypatch):
    settings = {"agent": {"name": "epsilon_greedy", "epsilon": [0.1, 1.0]}, "tune": {"seeds": 4}}
    first, before = fixed(tmp_path, **settings), contents(tmp_path)
    monkeypatch.setattr(vj, "__version__", "9.0")
    with pytest.warns(vj.ResultWarning, match="finished by an earlier version|end of its grid"):
        assert fixed(tmp_path, **settings).equals(first)
    with pytest.raises(vj.InputError, match="another version"):
        fixed(tmp_path, **settings | {"tune": {"seeds": 8}})
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_tuning_goes_by_the_mean_over_all_its_seeds(tmp_path):
    @vj.component
    class Mostly:
        """The second arm is the better, except in one seed."""

        spec = ARMS.spec

        def sample(self, key):
            odd = jax.random.fold_in(vj.seed_key(2**31, 0), 0)
            is_odd = (jax.random.key_data(key) == jax.random.key_data(odd)).all()
            return vj.TabularMDP(np.ones((1, 2, 1)), jnp.array([[2.0 * is_odd, 1]]), [1], 1)

    results = fixed(tmp_path, (0, 1), env=Mostly(), tune={"seeds": 4})
    assert vj.load(tmp_path / "tuning").regret[..., 0].values.tolist() == [[0, 2, 2, 2], [2, 0, 0, 0]]
    assert results.agent_chance.item() == 1
    assert json.loads(results.tuning)[0]["edge"] == []  # no chance is above 1


def test_one_agent_is_tuned_while_another_is_shown_at_each_setting(tmp_path):
    shown = {"name": "toys:Fixed", "chance": [0.1, 0.2]}
    agents = [shown, shown | {"chance": [0.5, 0.75], "label": "best"}]
    results = fixed(tmp_path / "out", agent=agents, tune={"seeds": 4, "agents": ["best"]})
    assert results.agent_chance.values.tolist() == [0.1, 0.2, 0.75]
    assert [choice["agent"] for choice in json.loads(results.tuning)] == ["best"]
    assert vj.load(tmp_path / "out" / "tuning").agent_chance.values.tolist() == [0.5, 0.75]
    with pytest.raises(vj.InputError, match="Did you mean 'best'"):
        fixed(tmp_path / "other", agent=agents, tune={"seeds": 4, "agents": "bset"})


def test_a_merge_of_root_seeds_that_were_tuned_differently_says_so(tmp_path):
    for root, chances in enumerate([(0.25, 0.5), (0.25, 0.75)]):
        results = fixed(tmp_path / str(root), chances, tune={"seeds": 4}, root_seed=root)
        assert json.loads(results.tuning)[0]["edge"] == ["chance"]
    with pytest.raises(vj.InputError, match=r"tuning chose differently .* chance was 0\.5 and is now 0\.75"):
        vj.merge([tmp_path / "0", tmp_path / "1"], tmp_path / "all")


def test_tuning_and_warnings_follow_the_catalogue_of_measures(tmp_path, monkeypatch):
    reward = measures.Measure("reward", "observed reward", higher_is_better=True, has_ratios=False)
    for module in (records, caveats):
        monkeypatch.setattr(module, "MEASURES", (*measures.MEASURES, reward))
    results = fixed(tmp_path / "regret")
    results.regret[0, 1] = np.nan
    assert [str(x) for x in caveats.caveats_of(results)] == [
        "Fixed(chance=0.25): in 1 seeds the agent gave NaN or a policy that does not sum to 1, so its regret is NaN"
    ]
    monkeypatch.setattr(records, "MEASURES", (reward,))
    monkeypatch.setattr(traces, "MEASURE_NAMES", {"reward"})
    assert fixed(tmp_path / "reward", (0, 1), tune={"seeds": 4}).agent_chance.item() == 1


@vj.component
class Own(Fixed):
    ours = True


def test_a_tuned_agent_keeps_its_star_and_a_label_that_only_looks_marked_gets_none(tmp_path):
    agents = [{"name": f"{__name__}:Own", "chance": [0.0, 1.0]}, {"name": "toys:Fixed", "label": "Fixed [ours]"}]
    envs = [{"name": ARMS, "label": "one"}, vj.TabularMDP(np.ones((1, 2, 1)), [[1, 0.5]], [1], 1)]
    results = vj.sweep({"env": envs, "agent": agents, "seeds": 2, "episodes": 2, "tune": {"seeds": 1}}, tmp_path)
    table = vj.latex_table(results)
    assert "Own{*} &" in table and "Fixed {[}ours{]} &" in table and "not in the VSRL paper" in table
