"""Joining runs."""

import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import toys
from toys import ARMS, Fixed, contents, fixed, run, sweep

import vsrl_jax as vj
from vsrl_jax import merge
from vsrl_jax.experiments.running.machine import Machine
from vsrl_jax.experiments.storage import dataset


def test_merging_further_configurations(first, tmp_path, vsrl, monkeypatch):
    toys.without_report(monkeypatch)
    more = sweep(tmp_path / "more", tilt=(0, 3, 4))
    assert vsrl("merge", first, tmp_path / "more", "--out", tmp_path / "all").exit_code == 0
    merged = vj.load(tmp_path / "all")
    assert merged.agent_tilt.values.tolist() == [0, 1, 2, 3, 4] and merged.finished.all()
    assert np.array_equal(merged.right, np.concatenate([vj.load(first).right, more.right[1:]]))
    sweep(tmp_path / "far", env=f"{toys.ENV},label=Far", tilt=(5, 6, 7))
    assert set(merge([tmp_path / "all", tmp_path / "far"], tmp_path / "named").environment.values) == {"Far"}
    with pytest.raises(vj.InputError, match="already holds other results"):
        merge([first, tmp_path / "far"], tmp_path / "all")


def test_merging_further_seeds_or_shards(first, tmp_path):
    other = sweep(tmp_path / "other", root_seed=1, tilt=(2, 1, 0))
    merged = merge([first, tmp_path / "other"], tmp_path / "all")
    assert np.array_equal(merged.regret, np.hstack([vj.load(first).regret, other.regret[::-1]]))
    assert merged.seed_root.values.tolist() == [0, 0, 0, 1, 1, 1] and vj.summary(merged).seeds.tolist() == [6] * 3
    with pytest.raises(vj.InputError, match="under root seed 1, which would count twice"):
        merge([tmp_path / "all", tmp_path / "other"], tmp_path / "again")
    for part in (1, 2):
        vj.sweep(toys.plan(), tmp_path / f"shard{part}", shard=f"{part}/2", progress=False)
    assert merge([tmp_path / "shard1", tmp_path / "shard2"], tmp_path / "shards").equals(vj.load(first))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "would count twice"),
        ({"tilt": (3, 4, 5), "root_seed": 1}, "cannot be paired.* lacks 3 of the 3 seeds of root seed 1"),
        ({"tilt": (3, 4, 5), "record_every": 5}, "record_every was 4 and is now 5"),
        ({"tilt": (3, 4, 5), "episodes": 5}, "episodes was 10 and is now 5"),
        ({"root_seed": 1, "bonus": 1.0}, "the program of 'Coin.*' changed"),
    ],
)
def test_merges_that_would_mislead_are_refused(first, tmp_path, monkeypatch, change, message):
    monkeypatch.setattr(toys, "BONUS", change.get("bonus", 0.0))
    sweep(tmp_path / "other", **{key: value for key, value in change.items() if key != "bonus"})
    with pytest.raises(vj.InputError, match=message):
        merge([first, tmp_path / "other"], tmp_path / "all")
    assert not (tmp_path / "all").exists()


def test_a_merge_that_is_cut_short_loses_nothing(first, tmp_path, monkeypatch):
    sweep(tmp_path / "more", tilt=(3, 4, 5))
    folders, before = [first, tmp_path / "more"], contents(first) | contents(tmp_path / "more")
    with monkeypatch.context() as patch:
        patch.setattr(dataset, "fill", lambda *_: sys.exit())
        patch.setattr(Path, "unlink", lambda *_, **__: None)  # as after a kill, nothing is cleared up
        with pytest.raises(SystemExit):
            merge(folders, tmp_path / "all")
    with pytest.raises(vj.InputError, match="holds no results"):
        vj.load(tmp_path / "all")
    assert merge(folders, tmp_path / "all").equals(merge(folders, tmp_path / "all"))
    assert contents(first) | contents(tmp_path / "more") == before


def arms(best):
    @vj.component
    class Arms:
        spec = ARMS.spec

        def sample(self, key):
            return vj.TabularMDP(np.ones((1, 2, 1)), np.array([[0, best]]), [1], 1)

    return Arms()


@pytest.mark.slow
def test_environments_of_one_label_and_different_code_are_never_paired(tmp_path):
    for name, best, chance in (("a", 1, 0.25), ("b", 2, 0.5), ("c", 1, 0.5)):
        run(arms(best), Fixed(chance), out=tmp_path / name)
    with pytest.raises(vj.InputError, match=r"the environment's code \(.*Arms\) changed"):
        vj.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "all")
    assert vj.merge([tmp_path / "a", tmp_path / "c"], tmp_path / "all").regret[:, 0, 0].values.tolist() == [0.75, 0.5]
    together = run([arms(1), arms(2)])
    assert len(set(together.environment.values)) == 2 and together.regret[:, 0, 0].values.tolist() == [0.5, 1]


@pytest.mark.slow
def test_every_merged_seed_is_the_one_that_its_coordinates_name(tmp_path, monkeypatch):
    monkeypatch.setattr(Machine, "here", lambda *_: Machine("cpu", 1, 2, 2**30))
    for root in (0, 1):
        fixed(tmp_path / f"root{root}", [0.5], root_seed=root)
    for part in (1, 2):
        fixed(tmp_path / f"shard{part}", [0.5], f"{part}/2", root_seed=2)
    vj.merge([tmp_path / "root0", tmp_path / "root1"], tmp_path / "both")
    merged = vj.merge([tmp_path / "both", tmp_path / "shard2", tmp_path / "shard1"], tmp_path / "all")
    draws = jax.jit(lambda root, seed: vj.simulate(vj.seed_key(root, seed), ARMS, Fixed(), 2)[1]["draw"])
    assert np.array_equal(merged.draw[0], [draws(root, seed) for root in range(3) for seed in range(4)])
