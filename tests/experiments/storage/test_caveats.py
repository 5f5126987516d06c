"""The caveats of results."""

import jax
import numpy as np
import pytest
import toys
from toys import fixed, launch_of

import vsrl_jax as vj
from vsrl_jax.experiments.storage import caveats, dataset
from vsrl_jax.experiments.storage.records import Slab


def test_rounding_that_swamps_regret_is_a_finding():
    river = vj.make_env(toys.ENV)
    models = [
        vj.TabularMDP(river.transitions, np.asarray(river.rewards) + offset, river.initial, 2) for offset in (0, 1e6)
    ]
    with pytest.warns(vj.ResultWarning, match="values are rounded by about 0.24"):
        results = vj.run(models, toys.Coin(), seeds=1, episodes=2, progress=False)
    assert [caveat.label for caveat in caveats.caveats_of(results)] == [results.config[1]]
    drawn = launch_of(env="bandit:arms=2", agent="uniform")
    best = vj.make_env("bandit:arms=2").sample(jax.random.fold_in(vj.seed_key(0, 0), 0)).rewards.max()
    assert drawn.finished_manifest()["configs"][0]["resolution"] == pytest.approx(2**-23 * float(best))


def test_configurations_may_differ_in_the_measure_that_they_record():
    manifest = launch_of().manifest
    for entry in manifest["configs"][1:]:
        entry["records"] = {"shortfall": entry["records"]["regret"]}
    ones = np.ones((3, 3))
    values = [{"regret": ones}, {"shortfall": ones}, {"shortfall": np.where(np.eye(3)[1], np.nan, ones)}]
    results = dataset.in_memory(manifest, [Slab(i, range(3), 0, x, True) for i, x in enumerate(values)], {})
    (caveat,) = caveats.caveats_of(results)
    assert caveat.label == "Coin(tilt=2)" and "in 3 seeds" in caveat.text and "shortfall" in caveat.text
    assert (
        "estimate" in results.shortfall.long_name
        and len(caveats.caveats_of(results.drop_vars("regret")[{"config": [1]}])) == 0
    )


def test_loading_gives_the_warnings_that_the_run_gave(tmp_path):
    with pytest.warns(vj.ResultWarning) as given:
        fixed(tmp_path, tune={"seeds": 2})
    with pytest.warns(vj.ResultWarning, match="at an end of its grid") as loaded:
        vj.load(tmp_path)
    assert [str(x.message) for x in loaded] == [str(x.message) for x in given]


@pytest.mark.parametrize("name", ["vsrl", "budget_vsrl", "budget_ucb"])
def test_a_run_past_its_agents_budget_is_a_caveat(name):
    launch = launch_of(env="bandit:arms=2", agent=[f"{name}:samples=2,budget={n}" for n in (4, 5)], episodes=5)
    entries = {entry["label"]: entry for entry in launch.manifest["configs"]}
    ((place, text),) = caveats._past_budget(launch.manifest, list(entries), entries)
    assert place == 0 and "5 episodes go past its budget of 4" in text
