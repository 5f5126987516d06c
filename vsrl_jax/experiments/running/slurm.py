"""Runs a launch's shards as a Slurm job array, through submitit."""

import contextlib
import dataclasses
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import platformdirs

from vsrl_jax.core.errors import InputError, JobsFailed, check_count, missing_extra
from vsrl_jax.experiments.running.launch import Launch
from vsrl_jax.experiments.running.machine import UNSEEN_GPU_MEMORY, Machine
from vsrl_jax.experiments.running.playing import execute, progress_bar, say
from vsrl_jax.experiments.running.tasks import Task, tasks_by_job
from vsrl_jax.experiments.storage.folder import Folder
from vsrl_jax.experiments.storage.manifest import Manifest, launch_key
from vsrl_jax.xla.compat import use_compilation_cache

_WARNING = 90  # seconds before a job's time limit at which it stores its states and stops
_OF_A_JOB = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_")  # how the variables that describe a job begin
_OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


@dataclasses.dataclass(frozen=True)
class Slurm:
    """How to submit a sweep.

    Attributes:
        jobs: The most jobs in the array; each runs one shard.
        partition: By default the cluster's own.
        minutes: Each job's time limit.
        gpus: For each job.
        cpus: For each job.
        memory_gb: For each job; by default the cluster's own.
        account: The account to charge; by default your own.
        qos: The quality of service; by default the cluster's own.
        gpu_type: The kind of GPU, as the cluster names it, such as `a100`. It needs `gpus`.
    """

    jobs: int = 8
    partition: str | None = None
    minutes: int = 60
    gpus: int = 0
    cpus: int = 2
    memory_gb: int | None = None
    account: str | None = None
    qos: str | None = None
    gpu_type: str | None = None

    def __post_init__(self) -> None:
        check_count("jobs", self.jobs, 1, 1000)
        check_count("minutes", self.minutes)
        check_count("gpus", self.gpus, 0)
        check_count("cpus", self.cpus)
        if self.memory_gb is not None:
            check_count("memory_gb", self.memory_gb)
        for name in ("partition", "account", "qos", "gpu_type"):
            if vars(self)[name] is not None and not str(vars(self)[name]).isprintable():
                raise InputError(f"{name} has a line break or another control character: {vars(self)[name]!r}")
        if self.gpu_type and not self.gpus:
            raise InputError(f"a GPU type ({self.gpu_type}) needs a number of GPUs too, such as gpus=1")

    def parameters(self) -> dict[str, object]:
        """The request, as submitit takes it. It quotes what it writes into the script."""
        gpus = f"{self.gpu_type}:{self.gpus}" if self.gpu_type else self.gpus
        return {
            "job_name": "vsrl",
            "partition": self.partition,
            "account": self.account,
            "qos": self.qos,
            "time": self.minutes,
            "signal_delay_s": min(_WARNING, self.minutes * 60 // 4),
            "ntasks_per_node": 1,  # or a cluster's defaults may start a shard twice
            "wckey": None,  # submitit sets one, which some clusters reject
            "cpus_per_task": self.cpus,
            "srun_args": [f"--cpus-per-task={self.cpus}"],  # in Slurm 22.05 and 23.02, srun does not inherit it
            "gpus_per_node": gpus or None,
            "mem": self.memory_gb and f"{self.memory_gb}G",
            # A login node often pins JAX to its CPU, and jobs inherit the launcher's variables.
            "setup": ["unset JAX_PLATFORMS JAX_PLATFORM_NAME"] if self.gpus else None,
            "additional_parameters": {"export": f"ALL,PYTHONPATH={os.pathsep.join(filter(None, sys.path))}"},
        }

    def machine(self) -> Machine:
        """What each job will have, for choosing batch shapes."""
        if self.gpus:
            return Machine("gpu", self.gpus, 1, UNSEEN_GPU_MEMORY, self.jobs)
        memory = self.memory_gb * 2**29 // self.cpus if self.memory_gb else Machine.here().memory
        return Machine("cpu", 1, self.cpus, memory, self.jobs)


def _run_shard(parcel: bytes, manifest: Manifest, tasks: Sequence[Task], out: str, wants_gpu: bool) -> None:
    from vsrl_jax.experiments.running.shipping import from_bytes

    if wants_gpu and jax.default_backend() == "cpu":
        raise InputError("this job asked for a GPU, but JAX found only the CPU. Run `vsrl check` on such a node")
    jax.config.update("jax_enable_x64", manifest["settings"]["precision"] == "float64")
    # A cancelled job stores its states, as on Ctrl-C. At the warning of the time limit, submitit raises an error.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    launch = from_bytes(parcel)
    if launch_key(launch.manifest) != launch_key(manifest):
        raise InputError("this node's code or libraries trace another program than the launcher's; install the same")
    launch.manifest["packs"] = manifest["packs"]
    use_compilation_cache(platformdirs.user_cache_dir("vsrl_jax"))
    execute(launch, tasks, Folder(out).store, progress=False)


@contextlib.contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hides the job that this launch may be running in, whose sizes and bindings the new jobs would take as theirs."""
    names = [name for name in os.environ if name.startswith(_OF_A_JOB) and name not in _OF_THE_CLUSTER]
    hidden = {name: os.environ.pop(name) for name in names} if "SLURM_JOB_ID" in os.environ else {}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _last_error(log: Path) -> str:
    """The last exception in a job's log, as a sentence."""
    errors = re.findall(r"^[\w.]*Error: .*", log.read_text(errors="replace") if log.exists() else "", re.MULTILINE)
    return f" {errors[-1].rstrip('.')}." if errors else ""


def _queued(array: str) -> set[str] | None:
    """The array's jobs that have not ended, or `None` if Slurm did not answer. It needs no accounting database."""
    listing = subprocess.run(["squeue", "-h", "-r", "-o", "%i", "-j", array], capture_output=True, text=True)
    return set(listing.stdout.split()) if not listing.returncode or "Invalid job id" in listing.stderr else None


def run_on_slurm(launch: Launch, tasks: Sequence[Task], folder: Folder, slurm: Slurm, progress: bool) -> None:
    """Shares the tasks among jobs, and waits. Raises `JobsFailed`, naming each job that did not finish."""
    try:
        import submitit

        from vsrl_jax.experiments.running.shipping import to_bytes
    except ImportError:
        raise missing_extra("Slurm", "submitit", "slurm") from None
    if submitit.SlurmExecutor.affinity() < 0:
        raise InputError("Slurm's commands (srun, sbatch) are not on this machine; launch from a login node")
    parts = tasks_by_job(tasks, slurm.machine())
    logs = folder.path / "slurm"
    if len(parts) < slurm.jobs:
        say(f"The work fills only {len(parts)} of the {slurm.jobs} jobs, so no more are submitted.", progress)
    executor = submitit.SlurmExecutor(logs)
    parcel = to_bytes(launch)
    executor.update_parameters(**slurm.parameters())  # jobs start in the launcher's folder
    try:
        with _outside_any_job(), executor.batch():
            jobs = [
                executor.submit(_run_shard, parcel, launch.manifest, x, str(folder.path), slurm.gpus > 0) for x in parts
            ]
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {error}") from None
    _wait([str(entry.job_id) for entry in jobs], progress)

    folder.store.refresh()
    is_done = [all(task.episodes in folder.store.chains(task.batch, task.episodes) for task in part) for part in parts]
    if failed := {number: entry for number, entry in enumerate(jobs, 1) if not is_done[number - 1]}:
        names = ", ".join(f"{entry.job_id} (shard {number}/{len(parts)})" for number, entry in failed.items())
        cause = next(filter(None, (_last_error(entry.paths.stderr) for entry in failed.values())), "")
        raise JobsFailed(
            f"these Slurm jobs failed or were cancelled: {names}.{cause} Their logs are in {logs}. Launch again to run "
            "what is missing"
        )


def _wait(ids: list[str], progress: bool) -> None:
    array = ids[0].partition("_")[0]
    pause = 0.5
    with progress_bar(progress) as bar:
        waiting = bar.add_task(f"job {array}", total=len(ids))
        try:
            while (queued := _queued(array)) != set():
                bar.update(waiting, completed=len(ids) - len(queued or ids))
                time.sleep(pause := min(pause * 1.1, 30))
        except KeyboardInterrupt:
            subprocess.run(["scancel", array], check=False)
            raise
        bar.update(waiting, completed=len(ids))
