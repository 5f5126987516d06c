"""Stored results of every format load, report and merge.

The folders `a48df26*` are of format 2, from PLAN.
"""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import toys
from toys import FIXTURES, contents, sweep

import vsrl_jax as vj
from vsrl_jax import final_state, merge
from vsrl_jax.experiments.running.programs import Program

PLAN = {"env": toys.ENV, "agent": ["psrl", "toys:Coin"], "seeds": 2, "episodes": 10, "record_every": 4}
RIVER = {"env": "riverswim:states=3,horizon=4", "seeds": 4, "episodes": 5, "record_every": 2}
pytestmark = pytest.mark.filterwarnings("ignore::vsrl_jax.ResultWarning")


@pytest.fixture(autouse=True)
def a_later_release(monkeypatch):
    monkeypatch.setattr(vj, "__version__", "9.0")


def copied(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / name)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("name", ["", "/results.nc", "-unfinished"])
def test_stored_results_of_every_format_open(version, name):
    results = vj.load(FIXTURES / f"format-{version}{name}")
    assert results.format_version == version and dict(results.sizes) == {"config": 2, "seed": 4, "episode": 3}
    assert results.agent_name.values.tolist() == ["psrl", "vsrl"] and results.agent_threshold[1] == 0.5
    assert results.finished.sum() == (4 if "unfinished" in name else 8)
    assert results.regret[:, 0].sum("episode").values.tolist() == pytest.approx([2.697, 2.72025], abs=1e-6)
    assert results.status[:, 0, 0].values.tolist() == [-1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("name", [f"format-{n}{state}" for n in (1, 2, 3) for state in ("", "-unfinished")])
def test_each_is_reported_and_left_as_it_is(tmp_path, vsrl, name):
    before = contents(out := copied(name, tmp_path))
    ended = vsrl("report", out)
    assert ended.exit_code == 0 and ("seeds are missing" in ended.stderr) == ("unfinished" in name)
    assert (out / "regret.png").exists() and before.items() <= contents(out).items()


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.slow
def test_each_merges_with_todays(tmp_path, version):
    old, begun = FIXTURES / f"format-{version}", FIXTURES / f"format-{version}-unfinished"
    sweep(tmp_path / "new", tilt=[1], **RIVER)
    with pytest.warns(vj.ResultWarning, match="different versions"):
        merged, stored = merge([old, tmp_path / "new"], tmp_path / "all"), vj.load(old)
    assert merged.config.values.tolist() == [*stored.config.values, "Coin(tilt=1)"] and merged.baseline[2] == "psrl"
    assert all(np.array_equal(merged[name][:2], stored[name], equal_nan=True) for name in stored)
    assert merged.version[0] == merged.version[1] != merged.version[2]
    with pytest.raises(vj.InputError, match="lacks 2 of the 4 seeds"):
        merge([begun, tmp_path / "new"], tmp_path / "part")


@pytest.mark.slow
def test_an_unfinished_folder_merges_with_a_run_of_what_it_lacks(tmp_path):
    begun = vj.load(old := FIXTURES / "9524379" / "unfinished")
    rest = vj.run(toys.ENV, "water_filling", seeds=1, episodes=6, out=tmp_path / "rest", progress=False)
    merged = merge([old, tmp_path / "rest"], tmp_path / "all")
    assert np.array_equal(merged.regret, [begun.regret[0], rest.regret[0]])


@pytest.mark.slow
def test_further_seeds_merge_and_code_that_cannot_be_compared_is_named(tmp_path):
    old, new = vj.load(FIXTURES / "a48df26"), vj.sweep(PLAN | {"root_seed": 1}, tmp_path / "new", progress=False)
    with pytest.warns(vj.ResultWarning, match="Coin: its components of your own cannot be compared"):
        merged = merge([FIXTURES / "a48df26", tmp_path / "new"], tmp_path / "all")
    assert np.array_equal(merged.regret, np.hstack([old.regret, new.regret]))
    begun = vj.load(FIXTURES / "a48df26-unfinished")
    assert np.array_equal(begun.regret[..., 0], old.regret[..., 0]) and not begun.finished.any()


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.slow
def test_a_finished_folder_answers_its_command_and_any_other_launch_changes_nothing(tmp_path, monkeypatch, version):
    monkeypatch.delattr(Program, "compile")
    settings = RIVER | {"agent": ["psrl", "vsrl:threshold=0.5,samples=4"]}
    done, begun = (copied(f"format-{version}{state}", tmp_path) for state in ("", "-unfinished"))
    before = contents(tmp_path)
    with pytest.warns(vj.ResultWarning, match="finished by an earlier version"):
        assert vj.sweep(settings, done, progress=False).equals(vj.load(done))
    for out, change in ((begun, {}), (done, {"seeds": 8}), (done, {"agent": ["psrl", "vsrl:threshold=1,samples=4"]})):
        with pytest.raises(vj.InputError, match="another version"):
            vj.sweep(settings | change, out, progress=False)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("version", [2, 3])
def test_stored_states_open(version):
    belief = final_state(FIXTURES / f"format-{version}", "psrl", seed=3)
    assert belief.visits.sum() == 5 * 4  # a visit for every step
    np.testing.assert_allclose(belief.mean().transitions.sum(-1), 1, 1e-6)


@pytest.mark.parametrize("version", [1, 2])
def test_damage_to_an_earlier_formats_results_is_noticed(tmp_path, version):
    out = copied(f"format-{version}", tmp_path)
    shutil.copytree(FIXTURES / f"format-{version}-unfinished" / "pieces", out / "pieces", dirs_exist_ok=True)
    data, values = (out / "results.nc").read_bytes(), vj.load(out).regret.values[0, 0].tobytes()
    (out / "results.nc").write_bytes(data.replace(values, bytes(len(values))))
    with pytest.warns(vj.ResultWarning, match="damaged"):
        assert vj.load(out).regret[0, 0].sum() == pytest.approx(2.697, abs=1e-6)


def test_a_copy_of_format_2_without_its_checksum_is_sound(tmp_path):
    data = (FIXTURES / "format-2" / "results.nc").read_bytes()
    (tmp_path / "trimmed.nc").write_bytes(data[: data.rindex(b"vsrl_jax sha256 ")])
    assert vj.load(tmp_path / "trimmed.nc").equals(vj.load(FIXTURES / "format-2"))


def test_an_environment_that_gained_options_merges_with_format_1(tmp_path):
    for name, tilt in (("old", 0), ("new", 1)):
        sweep(tmp_path / name, env="bandit:arms=2", tilt=[tilt], seeds=1)
    stored = vj.load(tmp_path / "old")
    settings = stored.settings.replace(', "env.means": "uniform"', "")
    stored.attrs["settings"] = json.dumps(json.loads(settings) | {"format_version": 1})
    assert "env.means" not in stored.settings
    stored.to_netcdf(tmp_path / "old.nc", engine="h5netcdf")
    assert set(merge([tmp_path / "old.nc", tmp_path / "new"], tmp_path / "all").environment.values) == {"bandit"}


def test_results_load_without_jax():
    script = """
import sys, vsrl_jax as vj
from vsrl_jax.experiments.storage.caveats import caveats_of
for path in sys.argv[1:]:
    caveats_of(vj.load(path))
assert "jax" not in sys.modules
"""
    folders = [FIXTURES / name for name in ("a48df26", "format-1-unfinished", "format-3", "format-3-unfinished")]
    subprocess.run([sys.executable, "-W", "ignore", "-c", script, *folders], check=True)
