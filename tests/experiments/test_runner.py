"""What a launch reuses, adds and refuses in a folder that holds results."""

import importlib
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from toys import SCRIPT, SLOW, TWO_CORES, Fixed, blocks, contents, fixed, run, sweep

import vsrl_jax as vj
from vsrl_jax import final_state
from vsrl_jax.experiments.describing import sweep_file
from vsrl_jax.experiments.running.machine import Machine
from vsrl_jax.experiments.running.programs import Program
from vsrl_jax.experiments.storage.folder import Folder


def test_a_changed_constant_is_never_given_the_old_results(tmp_path, monkeypatch):
    before = sweep(tmp_path)
    monkeypatch.setattr(toys, "BONUS", 1.0)
    with pytest.raises(vj.InputError, match=r"the program of 'Coin\(tilt=0\)' changed"):
        sweep(tmp_path)
    np.testing.assert_allclose(sweep(tmp_path / "new").regret[:2], before.regret[1:], 1e-5)


def test_the_code_that_runs_counts_and_not_the_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (file := tmp_path / "edited.py").write_text(SCRIPT)
    module = importlib.import_module("edited")
    file.write_text(changed := SCRIPT.replace("steps + 1", "steps + 2"))  # which this process does not see
    vj.sweep(module.PLAN, tmp_path / "out", progress=False)
    with pytest.raises(vj.InputError, match="the program of 'Mine' changed"):
        vj.sweep(importlib.reload(module).PLAN, tmp_path / "out")
    file.write_text(changed.replace("steps + 2", "steps + 1") + "class Unrelated: ...\n")
    assert vj.sweep(importlib.reload(module).PLAN, tmp_path / "out", progress=False).one[0, 0, -1] == 5
    del sys.modules["edited"]


def test_a_changed_input_file_or_component_is_refused(tmp_path):
    def save(reward):
        np.savez(tmp_path / "mdp.npz", transitions=np.ones((1, 2, 1)), rewards=[[0, reward]], initial=[1], horizon=1)

    save(1)
    source = "import jax, vsrl_jax as vj\n@vj.component\nclass Mine(vj.Uniform): ...\n"
    (tmp_path / "mine.py").write_text(source)
    (tmp_path / "s.toml").write_text('seeds = 1\nepisodes = 2\nenv = "file:path=mdp.npz"\nagent = "mine:Mine"')
    vj.sweep(tmp_path / "s.toml", tmp_path / "out", progress=False).close()
    save(2)
    with pytest.raises(vj.InputError, match=r"tables \(mdp.npz\) changed"):
        vj.sweep(tmp_path / "s.toml", tmp_path / "out")
    save(1)
    (tmp_path / "mine.py").write_text(
        f"{source}Mine.update = lambda self, key, state, episode: jax.tree.map(abs, state)\n"
    )
    del sys.modules["mine"]
    with pytest.raises(vj.InputError, match="the program of 'Mine' changed"):
        vj.sweep(tmp_path / "s.toml", tmp_path / "out")
    del sys.modules["mine"]
    assert vj.load(tmp_path / "out").regret.sum() == 1 and "mine" not in sys.modules


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"episodes": 39}, "episodes was 40 and is now 39"),
        ({"root_seed": 1}, "root_seed was 0"),
        ({"seeds": 10}, "may only grow"),
        ({"env": "riverswim:states=4,horizon=4"}, "env.states was 3 and is now 4"),
    ],
)
def test_different_settings_are_refused(whole, change, message):
    with pytest.raises(vj.InputError, match=message):
        vj.sweep(sweep_file.read(whole[0]) | change, whole[1])


def test_more_seeds_and_configurations_reuse_what_is_there(whole, tmp_path):
    before = contents(shutil.copytree(whole[1], out := tmp_path / "out") / "blocks")
    settings = sweep_file.read(whole[0]) | {"seeds": 556, "prior": {"name": "gaussian", "variance": [3, 1, 2]}}
    with vj.sweep(settings, out, progress=False) as grown:
        assert grown.finished.all() and np.array_equal(grown.regret[1:, :300], vj.load(whole[1]).regret)
    assert before.items() <= contents(out).items() and len(list(out.glob("*.nc"))) == 1
    assert sum(batch.size for batch in Folder(out).store.batches()) == 3 * 556


def test_an_extended_run_equals_one_long_run(out, tmp_path, played):
    batches = len(list(Folder(out).store.batches()))
    extended = sweep(out, episodes=27)
    assert sum(played) == 17 * batches
    assert extended.equals(sweep(tmp_path / "long", episodes=27)) and extended.episode[-1] == 27
    ours, theirs = (final_state(folder, "Coin(tilt=1)", 2) for folder in (out, tmp_path / "long"))
    assert ours.rough == 27 and np.array_equal(ours.earned, theirs.earned) and ours.key == theirs.key


def test_deleting_the_blocks_loses_no_result(first, out, played):
    shutil.rmtree(out / "blocks")
    assert sweep(out).equals(vj.load(first)) and not played and not (out / "blocks").exists()
    np.testing.assert_allclose(sweep(out, seeds=6).regret[:, :3], vj.load(first).regret, 1e-6)


def test_a_run_without_states_is_made_longer_from_its_start(tmp_path):
    sweep(out := tmp_path / "out", keep_states=False)
    assert sorted(out.glob("blocks/*")) == blocks(out)
    with pytest.raises(vj.InputError, match="no final state"):
        final_state(out, "Coin(tilt=0)")
    assert sweep(out, episodes=20, keep_states=False).equals(sweep(tmp_path / "long", episodes=20))


def test_an_agent_that_reads_the_length_starts_again_and_the_shorter_results_stay(tmp_path):
    @vj.component
    class Timed(toys.Coin):
        def plan(self, key, state, clock):
            policy, state, _ = super().plan(key, state)
            return policy, state, {"time": clock.episode / clock.episodes}

    shorter, longer = (sweep(tmp_path, agent=Timed(), seeds=1, episodes=n, record_every=1) for n in (5, 10))
    np.testing.assert_allclose(longer.time[0, 0], np.arange(10) / 10, 1e-6)
    np.testing.assert_allclose(shorter.time[0, 0], np.arange(5) / 5, 1e-6)
    (kept,) = tmp_path.glob("results-5-episodes-*.nc")
    assert vj.load(kept).equals(shorter) and (final_state(kept).rough, final_state(tmp_path).rough) == (5, 10)


@pytest.mark.parametrize("then", [{}, {"seeds": 6}, {"episodes": 3}, {"seeds": 8, "episodes": 400}])
@pytest.mark.slow
def test_an_abandoned_extension_blocks_nothing(tmp_path, monkeypatch, then):
    monkeypatch.setattr(Machine, "here", lambda *_: TWO_CORES)
    first = fixed(out := tmp_path / "out")
    assert fixed(out, shard="1/2", seeds=8, episodes=400) is None
    assert vj.load(out).equals(first) and final_state(out, "Fixed(chance=0.5)") == 2
    assert fixed(out, **then).equals(fixed(tmp_path / "fresh", **then))


def test_an_unfinished_launch_blocks_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(Machine, "here", lambda *_: TWO_CORES)
    assert fixed(tmp_path / "out", shard="1/2", episodes=400, root_seed=9) is None
    assert fixed(tmp_path / "out").equals(fixed(tmp_path / "fresh"))


@pytest.mark.slow
def test_two_identical_launches_at_once_both_give_the_numbers_of_one(whole, tmp_path):
    command = [sys.executable, "-c", SLOW, "sweep", whole[0], "--out", tmp_path]
    launches = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in range(2)]
    first, second = (launch.communicate()[0] for launch in launches)
    assert [launch.returncode for launch in launches] == [0, 0] and first == second
    assert vj.load(tmp_path).equals(vj.load(whole[1])) and len(list(tmp_path.glob("*.nc"))) == 1
    assert {x.name for x in tmp_path.glob("blocks/*final*")} == {x.name for x in whole[1].glob("blocks/*final*")}


@pytest.mark.slow
def test_another_versions_folder_answers_its_own_command_and_pools_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(Machine, "here", lambda *_: TWO_CORES)
    for name, shard in (("finished", None), ("begun", "1/2")):
        fixed(tmp_path / name, agent="uniform", shard=shard)
    fixed(tmp_path / "own")
    before = contents(tmp_path)
    monkeypatch.setattr(vj, "__version__", "9.0")
    with pytest.warns(vj.ResultWarning, match="finished by an earlier version"):
        assert fixed(tmp_path / "finished", agent="uniform").vsrl_jax_version != "9.0"
    for name, changes in (
        ("finished", {"agent": "uniform", "seeds": 8}),
        ("finished", {"agent": "uniform", "episodes": 3}),
        ("finished", {"agent": ["uniform", Fixed()]}),
        ("begun", {"agent": "uniform"}),
        ("own", {}),  # its code may have been edited
    ):
        with pytest.raises(vj.InputError, match=r"another version .* is now '9\.0'.* new output folder"):
            fixed(tmp_path / name, **changes)
    assert contents(tmp_path) == before


def test_a_launch_that_is_refused_once_compiled_changes_nothing(tmp_path, monkeypatch):
    fixed(tmp_path / "old")
    before = contents(tmp_path)
    monkeypatch.setattr(Program, "bytes_per_lane", lambda _: 2**60)
    for name in ("old", "new"):
        with pytest.raises(vj.InputError, match="of memory"):
            fixed(tmp_path / name, seeds=8)
    assert contents(tmp_path) == before


def test_what_a_callback_gave_is_never_reused(tmp_path):
    weight = [2]

    def probe(episode):
        def ask(x):
            return np.asarray(weight[0] * x, np.float32)

        return {"seen": jax.pure_callback(ask, jnp.float32(0), jnp.float32(1), vmap_method="expand_dims")}

    assert run(probes=probe, out=tmp_path).seen[0, 0, 0] == 2
    weight[0] = 3
    assert run(probes=probe).seen[0, 0, 0] == 3 == run(probes=probe, out=tmp_path).seen[0, 0, 0]
    assert vj.load(tmp_path / "results-2-episodes-1.nc").seen[0, 0, 0] == 2
    with pytest.raises(vj.InputError, match="shards cannot share"):
        fixed(tmp_path / "shards", probes=[probe], shard="1/2")
