"""Reading a sweep's settings, and telling an axis from an option's one value."""

import array
import collections

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import toys
from toys import SWEEP

import vsrl_jax as vj
from vsrl_jax.experiments.describing import labels, sweep_file
from vsrl_jax.experiments.describing.configs import configure
from vsrl_jax.experiments.storage import manifest

CONTAINERS = [np.array, jnp.array, pd.Series, pd.Index, collections.UserList, collections.deque]


def options_in(tmp_path, data):
    (tmp_path / "s.toml").write_bytes(data)
    experiment = sweep_file.to_experiment(sweep_file.read(tmp_path / "s.toml"))
    return experiment.seeds, [config.options for config in configure(experiment)]


def test_sweep_files_as_people_save_them(tmp_path):
    variants = [
        SWEEP.replace("\n", "\r\n").encode("utf-8-sig"),
        SWEEP.replace("[1, 2.0]", "[1.0, 2]").replace("300", "300.0").replace("states = 3", "states = [3.0]").encode(),
        SWEEP.replace("[[agent]]", "[agent]").encode(),
    ]
    assert all(options_in(tmp_path, data) == options_in(tmp_path, SWEEP.encode()) for data in variants)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (SWEEP.replace("seeds", "seed").encode(), "Did you mean 'seeds'"),
        ((SWEEP + "episodes = 5").encode(), "move it to the top"),
        (SWEEP.replace("states = 3", "states = []").encode(), "env.states is an empty list"),
        (SWEEP.replace('"psrl"', "psrl").encode(), "line 13"),
        (SWEEP.encode("utf-16"), "not UTF-8"),
        (SWEEP.partition("[[agent]]")[0].encode(), r"add a table \[\[agent\]\]"),
        ((SWEEP + "".join(f"x{i} = {list(range(100))}\n" for i in range(9))).encode(), "the limit is 10,000"),
    ],
    ids=range(7),
)
def test_sweep_file_errors_name_the_key_and_the_fix(tmp_path, data, message):
    with pytest.raises(vj.InputError, match=message):
        options_in(tmp_path, data)


def options(**settings):
    return [config.options for config in configure(sweep_file.to_experiment({"env": toys.ENV} | settings))]


@pytest.mark.parametrize("container", [*CONTAINERS, lambda x: array.array("d", x), lambda x: list(jnp.array(x))])
def test_any_sequence_makes_the_axis_that_a_list_does(container):
    def grid(make):
        agent = {"name": "epsilon_greedy", "epsilon": make([0.1, 0.3]), "prior.concentration": make([0.2, 2.0])}
        return options(env={"name": "riverswim", "states": make([2, 3])}, agent=agent)

    assert grid(container) == grid(list) and len(grid(list)) == 8


def test_names_may_come_in_an_array_and_an_array_option_stays_one_value():
    assert len(options(agent=np.array(["psrl", "greedy"]), prior={"name": pd.Series(["beta", "gaussian"])})) == 4
    assert len(options(env="bandit:arms=2", agent="psrl", prior={"name": "linear", "features": np.eye(2)})) == 1
    lake = {"name": "gym", "id": "FrozenLake-v1", "horizon": 3, "desc": collections.UserList(["SF", "FG"])}
    assert [row["env.desc"] for row in options(env=lake, agent="uniform")] == ["['SF', 'FG']"]


@pytest.mark.parametrize(("label", "fault"), [("a\0b", "NUL"), ("caf\udce9", "not UTF-8")])
def test_a_label_that_results_cannot_hold_is_refused_before_the_run(tmp_path, label, fault):
    for change in ({"agent": {"name": "psrl", "label": label}}, {"env": {"name": "chain", "label": label}}):
        with pytest.raises(vj.InputError, match=fault):
            toys.sweep(tmp_path / "out", **change)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("huge", [range(10**30), np.broadcast_to(0.5, 10**12)], ids=["range", "array"])
def test_a_huge_axis_is_refused_without_being_listed(huge):
    for settings in ({"agent": {"name": "epsilon_greedy", "epsilon": huge}}, {"agent": huge}):
        with pytest.raises(vj.InputError, match="the limit is 10,000"):
            options(**settings)
    with pytest.raises(vj.InputError, match="the limit is 10,000"):
        vj.run(toys.ENV, huge)


def test_many_tables_and_huge_files_are_refused_before_they_are_read_whole(tmp_path):
    with pytest.raises(vj.InputError, match="has 20,000 configurations"):
        options(agent=[{"name": "vsrl", "samples": range(10_000)}] * 10_000)
    with (tmp_path / "huge.toml").open("wb") as file:
        file.truncate(2**28)
    (tmp_path / "deep.toml").write_text("env = " + "[" * 5000)
    for name, message in (("huge", "too long for a sweep file"), ("deep", "too deeply")):
        with pytest.raises(vj.InputError, match=message):
            sweep_file.read(tmp_path / f"{name}.toml")


def test_a_changed_grid_is_refused_without_comparing_all_pairs(monkeypatch):
    def of(first):
        entries = [{"label": str(x), "options": {"env.x": x}} for x in range(first, first + 200)]
        return {"settings": {"episodes": 1}, "versions": {}, "seeds": 1, "configs": entries}

    calls, changes = [], manifest.changes
    monkeypatch.setattr(manifest, "changes", lambda *pair: calls.append(1) or changes(*pair))
    assert len(manifest.lacking(of(0), of(200), None)) == 200 and len(calls) < 2000
    assert labels.distinct(["a", "a #2", "a", "a"], [{}] * 4) == ["a", "a #2", "a #3", "a #4"]
