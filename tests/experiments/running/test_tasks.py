"""How lanes are packed into batches, and shared among cards and jobs."""

import itertools
import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
import toys
from toys import GPU, SWEEP, launch_of

import vsrl_jax as vj
from vsrl_jax.experiments.running import batching
from vsrl_jax.experiments.running.machine import Machine
from vsrl_jax.experiments.running.tasks import missing_tasks, placements, tasks_by_job
from vsrl_jax.experiments.storage.blocks import Block, State, Store

CARD = 2**33


def plan(machine, **changes):
    """For each job, the lanes on each card and the cards of each of its calls."""
    made = launch_of(machine, **{"seeds": 256} | changes)
    return [
        [(tasks[0].batch.width, list(cards)) for tasks, cards in placements(made, share, machine.devices)]
        for share in tasks_by_job(missing_tasks(made, Store(None), 10), machine)
    ]


def test_settings_are_packed_only_where_their_seeds_leave_room():
    def shapes(made):
        return [(len(pack["keys"]), pack["block"], len(pack["varying"])) for pack in made.manifest["packs"]]

    assert shapes(launch_of(tilt=range(64), seeds=4)) == [(64, 128, 1)]
    assert shapes(launch_of(seeds=256)) == [(1, 128, 0)] * 3
    assert shapes(launch_of(GPU, seeds=256)) == [(3, 768, 1)]
    models = [vj.TabularMDP(np.ones((1, 2, 1)), [[0, reward]], [1], 1) for reward in (1, 2)]
    assert shapes(launch_of(env=models, tilt=range(32), seeds=4)) == [(32, 128, 1)] * 2  # each keeps its one model


def test_every_lane_is_in_one_batch_of_one_shard():
    rng, made = np.random.default_rng(0), launch_of(GPU)
    (pack,) = made.manifest["packs"]
    for pack["block"], count in rng.integers(1, 11, (50, 2)).tolist():
        batches = [
            task.batch for shard in range(count) for task in missing_tasks(made, Store(None), 10, (shard + 1, count))
        ]
        lanes = [(key, seed) for batch in batches for key, first, end in batch.lanes for seed in range(first, end)]
        assert sorted(lanes) == sorted((key, seed) for key in pack["keys"] for seed in range(3))
        assert set(batches) == {task.batch for task in missing_tasks(made, Store(None), 10)}


def unfused(folder, batch, *ends):
    """A store with a batch's blocks up to each of these episodes, each as the last of its run."""
    store = Store(folder)
    for first, last in itertools.pairwise((0, *ends)):
        store.write(batch, Block(first, last, {}), State([], {}, "null"), is_final=True)
    return store


def test_a_finished_batch_is_played_again_only_for_a_final_state_that_is_wanted_and_lost(tmp_path):
    (task,) = missing_tasks(launch_of(GPU), Store(None), 10)
    assert missing_tasks(launch_of(GPU), unfused(tmp_path, task.batch, 4, 10), 10) == []
    next(tmp_path.glob("*.final-10.npz")).unlink()
    assert missing_tasks(launch_of(GPU), Store(tmp_path), 10) == [task._replace(start=4)]
    assert missing_tasks(launch_of(GPU, keep_states=False), Store(tmp_path), 10) == []


def test_a_stored_batch_goes_on_only_if_all_of_its_configurations_are_still_asked_for(tmp_path):
    (task,) = missing_tasks(launch_of(GPU), Store(None), 10)
    store = unfused(tmp_path, task.batch, 4)
    assert missing_tasks(launch_of(GPU), store, 10) == [task._replace(start=4)]
    fewer = launch_of(GPU, tilt=(0, 1))
    assert missing_tasks(fewer, store, 10) == missing_tasks(fewer, Store(None), 10)


def test_packed_models_and_agents_make_the_draws_of_simulate():
    models = [vj.TabularMDP(np.full((2, 2, 2), 0.5), [[0, 1], [reward, 0]], [1, 0], 2) for reward in (1, 2, 3)]
    agents = [toys.Coin(0), toys.Coin(1), toys.Coin(0)]
    results = vj.run(models, agents, seeds=3, episodes=6, root_seed=5, progress=False)
    assert len(json.loads(results.settings)["packs"]) == 1
    one = jax.jit(lambda seed, env, agent: vj.simulate(vj.seed_key(5, seed), env, agent, 6)[1])
    for config, seed in np.ndindex(9, 3):
        for name, values in one(seed, models[config // 3], agents[config % 3]).items():
            np.testing.assert_allclose(results[name][config, seed], values, 1e-5, 1e-6)


@pytest.mark.parametrize(("cards", "lanes"), [(1, 2048), (4, 512), (8, 256)])
def test_eight_settings_are_one_call_on_all_cards(cards, lanes):
    assert plan(Machine("gpu", cards, 1, CARD), tilt=range(8)) == [[(lanes, list(range(cards)))]]


def test_different_programs_run_on_different_cards():
    envs = [f"riverswim:states=2,horizon={horizon}" for horizon in (2, 3)]
    assert plan(Machine("gpu", 8, 1, CARD), env=envs, tilt=[0]) == [[(256, [0]), (256, [1])]]
    assert plan(Machine("gpu", 8, 1, CARD), env=envs, tilt=range(8)) == [[(512, [0, 1, 2, 3]), (512, [4, 5, 6, 7])]]


@pytest.mark.parametrize(("settings", "jobs", "lanes"), [(1, 1, 256), (8, 8, 256), (16, 16, 256), (64, 16, 1024)])
def test_sixteen_jobs_get_full_blocks_or_are_fewer(settings, jobs, lanes):
    assert plan(vj.Slurm(jobs=16, gpus=1).machine(), tilt=range(settings)) == [[(lanes, [0])]] * jobs


def test_batches_fit_their_card_and_no_job_idles_beside_a_busy_one():
    rng, made = np.random.default_rng(0), launch_of(GPU, seeds=100)
    for _ in range(300):
        size, seeds = int(2 ** rng.uniform(8, 32)), int(2 ** rng.uniform(0, 13))
        machine = Machine("gpu", int(rng.choice([1, 4, 8])), 1, CARD, int(rng.choice([1, 16])))
        block = batching.choose_width(size, seeds, machine)
        assert block * size <= CARD and (block >= min(seeds, 256) or block * size >= 2**28)
        made.manifest["packs"][0]["block"] = int(rng.integers(1, 300))
        tasks = [task._replace(start=int(rng.integers(3))) for task in missing_tasks(made, Store(None), 10)]
        sizes = [len(share) for share in tasks_by_job(tasks, machine)]
        assert min(sizes) >= max(1, max(sizes) - 1) and (len(sizes) == machine.jobs or max(sizes) <= machine.devices)
        placed = [call for share in tasks_by_job(tasks, machine) for call in placements(made, share, machine.devices)]
        assert sorted(task for call in placed for task in call.tasks) == sorted(tasks)
        assert all(len(lot) == len(cards) and len({task.start for task in lot}) == 1 for lot, cards in placed)


def test_shards_on_cards_share_the_blocks_and_a_spare_one_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Machine, "here", lambda *_: Machine("gpu", 1, 1, CARD))
    assert vj.sweep(toys.plan(seeds=256), tmp_path, shard="4/4") is None
    assert "fills only 3 of the 4 shards" in capsys.readouterr().err


def test_a_dry_run_plans_for_gpus_that_are_not_there(tmp_path, vsrl, monkeypatch):
    monkeypatch.setattr("vsrl_jax.experiments.describing.sweep_file.read", lambda _: toys.plan(range(8), seeds=256))
    command = ("sweep", tmp_path / "s.toml", "--out", tmp_path / "out")
    text = vsrl(*command, "--dry-run", "--gpus=8").stdout
    # For each lane, twice 3 windows of 24 bytes, and a state of 30.
    assert "calls: 1 with 256 lanes on each of 8 cards" in text and f"written: about {2048 * 174 / 1e3:.1f} kB" in text
    text = vsrl(*command, "--dry-run", "--gpus=1", "--slurm", "--jobs=16").stdout
    assert "jobs: 8 of the 16 asked for" in text and "calls: 8 with 256 lanes on one card" in text
    assert "need --slurm" in vsrl(*command, "--gpus=8").stderr and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_programs_on_some_of_four_devices_resume_and_give_the_results_of_one(tmp_path):
    envs = [toys.ENV, "riverswim:states=2,horizon=3"]
    script = f"""
import toys
from vsrl_jax.experiments.running import batching, programs
batching.choose_width, batching._EPISODES, used, advance = lambda *_, **__: 5, 5, set(), programs.Program.advance
def watched(self, numbers, carry):
    after = advance(self, numbers, carry)
    used.add(tuple(sorted(device.id for device in after[0][0].devices())))
    return after
programs.Program.advance = watched
for episodes in (5, 15):
    toys.sweep("out", env={envs}, tilt=(0, 1), seeds=4, episodes=episodes)
assert used == {{(0, 1), (2, 3)}}, used
"""
    variables = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | variables, check=True)
    alone = toys.sweep(tmp_path / "alone", env=envs, tilt=(0, 1), seeds=4, episodes=15)
    np.testing.assert_allclose(vj.load(tmp_path / "out").regret, alone.regret, atol=1e-5)


def test_dry_run(whole, tmp_path, vsrl):
    text = vsrl("sweep", whole[0], "--out", tmp_path / "out", "--dry-run").stdout
    assert all(part in text for part in ("configurations: 2", "programs: 1", "memory: ", "disk: about 115.2 kB"))
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_four_devices_give_each_seed_once(whole, tmp_path):
    (tmp_path / "s.toml").write_text(SWEEP.replace("300", "13").replace("[1, 2.0]", "[1, 2, 3, 4, 5]"))
    script = "import sys, vsrl_jax as vj; vj.sweep(*sys.argv[1:])"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "s.toml", tmp_path / "out"], env=environment, check=True)
    results = vj.load(tmp_path / "out")
    assert results.device == "cpu x 4" and len(json.loads(results.settings)["packs"]) == 1
    np.testing.assert_allclose(results.regret[:2], vj.load(whole[1]).regret[:, :13], atol=1e-5)
    # Another process, with other devices, takes the folder for its own.
    assert vj.sweep(tmp_path / "s.toml", tmp_path / "out", progress=False).equals(results)
