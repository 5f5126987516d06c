"""Slurm: what is asked of it, and real jobs where `.ci/with-slurm` has started one."""

import os
import subprocess
import sys
import time

import jax
import pytest
from toys import SCRIPT, SLOW

import vsrl_jax as vj
from vsrl_jax.experiments.running import slurm
from vsrl_jax.experiments.storage.folder import Folder

real = pytest.mark.skipif(not os.environ.get("VSRL_TEST_SLURM"), reason="needs the Slurm of .ci/with-slurm")


def test_a_slurm_job_for_a_gpu_never_falls_back_to_the_cpu(tmp_path, monkeypatch):
    from submitit.slurm.slurm import _make_sbatch_string

    request = vj.Slurm(gpus=2, gpu_type="a100", account="our lab", qos="long").parameters()
    script = _make_sbatch_string("true", tmp_path, **request)
    assert all(part in script for part in ("--gpus-per-node=a100:2", "--account='our lab'", "--qos=long"))
    assert "unset JAX_PLATFORMS" in script and vj.Slurm().parameters()["setup"] is None
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    with pytest.raises(vj.InputError, match="asked for a GPU"):
        slurm._run_shard(b"", {}, [], str(tmp_path), wants_gpu=True)
    with pytest.raises(vj.InputError, match="needs a number of GPUs"):
        vj.Slurm(gpu_type="a100")


def test_a_slurm_job_is_one_task_and_inherits_nothing_of_the_launchers_job(tmp_path, monkeypatch):
    from submitit.slurm.slurm import _make_sbatch_string

    script = _make_sbatch_string("true", tmp_path, **vj.Slurm().parameters())
    assert "--ntasks-per-node=1" in script and "wckey" not in script and "--signal=USR2@90" in script
    assert "--cpus-per-task=2" in next(line for line in script.splitlines() if line.startswith("srun"))
    ours = {"SLURM_JOB_ID": "1", "SLURM_CPU_BIND": "x", "SLURM_CONF": "file", "SBATCH_ACCOUNT": "lab"}
    for name, value in ours.items():
        monkeypatch.setenv(name, value)
    with slurm._outside_any_job():
        assert ours.keys() & os.environ.keys() == {"SLURM_CONF", "SBATCH_ACCOUNT"}
    assert ours.items() <= os.environ.items()


@pytest.mark.parametrize("name", ["partition", "account", "qos", "gpu_type"])
def test_no_line_break_reaches_the_script(name):
    with pytest.raises(vj.InputError, match=f"{name} has a line break"):
        vj.Slurm(gpus=1, **{name: "main\necho x"})


@pytest.mark.slow
def test_a_script_runs_in_a_process_with_another_hash_seed_and_without_its_classes(tmp_path):
    launcher = """
import pickle
from vsrl_jax.experiments.running import shipping
from vsrl_jax.experiments.describing.sweep_file import to_experiment
from vsrl_jax.experiments.running import launch, tasks
from vsrl_jax.experiments.storage.folder import Folder
made, folder = launch.Launch(to_experiment(PLAN)), Folder("out")
given = shipping.to_bytes(made), folder.register(made.manifest), tasks.missing_tasks(made, folder.store, 3)
with open("parcel", "wb") as file:
    pickle.dump(given, file)
"""
    worker = "import pickle; from vsrl_jax.experiments.running import slurm\n"
    worker += "slurm._run_shard(*pickle.load(open('parcel', 'rb')), 'out', False)"
    for seed, script in (("1", SCRIPT + launcher), ("2", worker)):
        variables = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=variables, check=True)
    assert vj.load(tmp_path / "out").three[0, 1].values.tolist() == [5, 6, 7]


@real
def test_slurm_with_a_cancelled_job(whole, tmp_path):
    arguments = ["sweep", whole[0], "--out", tmp_path, "--slurm", "--jobs=2", "--partition=main", "--time=5"]
    arguments += ["--account=our lab", "--qos=normal"]
    process = subprocess.Popen([sys.executable, "-c", SLOW, *arguments], stderr=subprocess.PIPE, text=True)
    while len(jobs := subprocess.check_output(["squeue", "-h", "-r", "-o", "%i"], text=True).split()) < 2:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.1)
    assert "our lab" in subprocess.check_output(["squeue", "-h", "-o", "%a"], text=True)
    subprocess.run(["scancel", max(jobs)], check=True)
    assert f"cancelled: {max(jobs)} (shard 2/2)." in process.communicate()[1] and process.returncode == 1
    subprocess.run([sys.executable, "-c", SLOW, *arguments], check=True)
    assert vj.load(tmp_path).equals(vj.load(whole[1]))


@real
def test_slurm_runs_the_classes_of_a_script(tmp_path):
    launcher = "vj.sweep(PLAN | {'agent': [Mine(), Mine(0.5), Mine(1)]}, 'out', slurm=vj.Slurm(jobs=2, minutes=5))"
    subprocess.run([sys.executable, "-c", SCRIPT + launcher], cwd=tmp_path, check=True)
    assert vj.load(tmp_path / "out").three[2, 1].values.tolist() == [5, 6, 7]


@real
def test_slurm_from_inside_a_job_submits_only_the_jobs_that_have_work(tmp_path):
    launcher = "vj.sweep(PLAN, 'out', slurm=vj.Slurm(jobs=16, minutes=5, cpus=1, memory_gb=2))"
    command = ["srun", "--cpus-per-task=1", "--mem=1G", sys.executable, "-c", SCRIPT + launcher]
    ended = subprocess.run(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    assert ended.returncode == 0 and "fills only 1 of the 16 jobs" in ended.stderr, ended.stderr
    assert vj.load(tmp_path / "out").three[0, 1].values.tolist() == [5, 6, 7]


@real
@pytest.mark.parametrize("stop", [["--signal=USR2"], []], ids=["warned of the time limit", "cancelled"])
def test_slurm_jobs_store_their_states_when_they_are_stopped(tmp_path, stop):
    launcher = """
def signs(episode):
    sign = lambda: jax.debug.callback(lambda: open("playing", "w").close())
    jax.lax.cond(episode.state.steps == 1, sign, lambda: None)
    return {}
PLAN |= {"seeds": 1, "episodes": 10**8, "record_every": 10**5, "probes": [signs]}
vj.sweep(PLAN, "out", slurm=vj.Slurm(jobs=1, minutes=5))
"""
    process = subprocess.Popen([sys.executable, "-c", SCRIPT + launcher], cwd=tmp_path, stderr=subprocess.PIPE)
    while not (tmp_path / "playing").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.1)
    subprocess.run(["scancel", *stop, subprocess.check_output(["squeue", "-h", "-o", "%i"]).strip()], check=True)
    assert b"JobsFailed" in process.communicate()[1]
    store = Folder(tmp_path / "out").store
    (batch,) = store.batches()
    assert 0 < store.episodes_done(batch, 10**8, True) == max(store.chains(batch, 10**8))
