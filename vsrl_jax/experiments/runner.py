"""`run` and `sweep`: make a launch, check it against its folder, compute what that lacks, and publish the results."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import platformdirs

from vsrl_jax.core.errors import InputError, check_count
from vsrl_jax.experiments.describing import sweep_file
from vsrl_jax.experiments.describing.experiment import Experiment
from vsrl_jax.experiments.describing.sweep_file import as_list
from vsrl_jax.experiments.running.estimates import check_limits, estimates
from vsrl_jax.experiments.running.launch import Launch
from vsrl_jax.experiments.running.machine import UNSEEN_GPU_MEMORY, Machine, device_name
from vsrl_jax.experiments.running.playing import execute, say
from vsrl_jax.experiments.running.slurm import Slurm, run_on_slurm
from vsrl_jax.experiments.running.tasks import Shard, missing_tasks
from vsrl_jax.experiments.storage import dataset, legacy, netcdf
from vsrl_jax.experiments.storage.blocks import Store
from vsrl_jax.experiments.storage.caveats import ResultWarning, warned
from vsrl_jax.experiments.storage.dataset import Timings
from vsrl_jax.experiments.storage.files import PathLike
from vsrl_jax.experiments.storage.folder import Folder, slabs_in
from vsrl_jax.experiments.storage.manifest import (
    Manifest,
    changes,
    check_format,
    is_same_command,
    lacking,
    launch_key,
    listed,
    versions,
)
from vsrl_jax.experiments.tuning import Trial
from vsrl_jax.xla.compat import use_compilation_cache

if TYPE_CHECKING:
    import xarray as xr

Stage = Literal["tuning", "running"]  # at which a shard leaves a sweep that others have still to finish
_ROUNDS = 5  # of planning. A second is needed only if another launch has just changed what is stored


def parse_shard(shard: str) -> Shard:
    """`I/N` as two numbers, with I from 1 to N."""
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", str(shard))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"a shard is I/N with I from 1 to N, such as 1/4; got '{shard}'")
    return int(match[1]), int(match[2])


def _timings(launch: Launch, began: float, compiling: float) -> Timings:
    running = time.perf_counter() - began - compiling
    return {
        "compile_seconds": compiling + launch.trace_seconds,
        "run_seconds": running,
        "device": device_name(launch.devices),
    }


def run_in_memory(launch: Launch, progress: bool) -> xr.Dataset:
    """The results of a launch of one length, with no folder."""
    check_limits(launch, None)
    manifest = launch.finished_manifest()
    store = Store(None)
    began = time.perf_counter()
    compiling = execute(launch, missing_tasks(launch, store, launch.experiment.episodes), store, progress)
    results = dataset.in_memory(manifest, slabs_in(store, manifest), {})
    return results.assign_attrs(_timings(launch, began, compiling))


@dataclasses.dataclass(frozen=True)
class Runner:
    """Carries out launches in one output folder: here, as one shard, or on Slurm."""

    folder: Folder
    machine: Machine | None = None
    shard: Shard | None = None
    slurm: Slurm | None = None
    progress: bool = True

    def run(self, experiment: Experiment) -> xr.Dataset | Stage:
        """The results, unless other shards have still to finish."""
        if experiment.tune is None:
            return self.finish(Launch(experiment, self.machine))
        published = self._published()
        trials = Folder(self.folder.path / "tuning")
        trial = Trial(experiment, experiment.tune, published, self.machine)
        if published and published["versions"] != versions():
            return self.finish(trial.winners_as_in(legacy.upgraded(published)))
        if published and ("tuning" not in published or published["settings"]["root_seed"] != experiment.root_seed):
            raise self._other_results("they have another root_seed" if "tuning" in published else "they were not tuned")

        trial_launch = trial.launch()
        if (timings := self._fill(trial_launch, trials)) is None:
            return "tuning"
        outcome = self.finish(trial.winners(trial_launch.manifest, trials.store))
        # Only now, so that a grid whose choice is refused does not replace the trial behind the results.
        if not isinstance(outcome, str) and not _is_published(trial_launch, trials.published()):
            slabs = slabs_in(trials.store, trial_launch.manifest)
            trials.publish(trial_launch.finished_manifest(), slabs, timings).close()
        return outcome

    def finish(self, launch: Launch) -> xr.Dataset | Stage:
        """The same, for a launch that is already made."""
        if (published := self._published()) and published["versions"] != versions():
            return self._of_another_version(launch, published)
        if _is_published(launch, published):
            self.folder.clean()
            return netcdf.open_file(self.folder.results_file, check=False)
        self._check_covers(launch, published)
        if (timings := self._fill(launch, self.folder)) is None:
            return "running"
        self._check_covers(launch, self.folder.published())  # another launch may have finished meanwhile
        return self.folder.publish(launch.finished_manifest(), slabs_in(self.folder.store, launch.manifest), timings)

    def _published(self) -> Manifest | None:
        """The results file's manifest. Refuses a folder that is not ours, or that another version left unfinished."""
        path = self.folder.path
        published = self.folder.published()
        inner = [
            manifest for part in (*path.glob("episodes-*/"), path / "tuning") for manifest in Folder(part).launches()
        ]
        launches = [*self.folder.launches(), *inner]
        if not launches and (published is None or "merged" in published):
            self.folder.check_vacant()
        if published:
            check_format(published.get("format_version"), self.folder.results_file)
        elif stranger := next((other for other in launches if other["versions"] != versions()), None):
            raise self._other_version(stranger)
        return published

    def _other_results(self, reason: str) -> InputError:
        return InputError(f"{self.folder.path} holds other results: {reason}. Choose another output folder")

    def _other_version(self, manifest: Manifest) -> InputError:
        differences = listed(changes(manifest["versions"], versions()))
        return InputError(
            f"{self.folder.path} belongs to another version of the code ({differences}), and versions are never "
            "pooled. It is left as it is, and its results still load. Go on with that version, or give a new output "
            "folder; `vsrl merge` can then join the two"
        )

    def _of_another_version(self, launch: Launch, published: Manifest) -> xr.Dataset:
        """A finished folder of built-in components still answers the command that made it."""
        if not launch.is_built_in or not is_same_command(legacy.upgraded(published), launch.manifest):
            raise self._other_version(published)
        message = f"{self.folder.path} was finished by an earlier version of the code, and is left as it is"
        warnings.warn(message, ResultWarning, stacklevel=5)
        return netcdf.open_file(self.folder.results_file, check=False)

    def _check_covers(self, launch: Launch, published: Manifest | None) -> None:
        if published and (reasons := lacking(published, launch.manifest, launch.entry_at)):
            raise self._other_results(listed(reasons))

    def _fill(self, launch: Launch, folder: Folder) -> Timings | None:
        """Computes what a folder lacks of a launch, or this shard's part. `None` if other shards are unfinished."""
        if self.shard and any(traced.trace.fingerprint.asks_host for traced in launch.traced.values()):
            raise InputError(
                "shards cannot share the results of a callback, as nothing shows that it is the same in each"
            )
        check_limits(launch, folder.path)
        use_compilation_cache(platformdirs.user_cache_dir("vsrl_jax"))
        began = time.perf_counter()
        compiling = sum(self._fill_length(launch, folder, episodes) for episodes in launch.configs)
        timings = _timings(launch, began, compiling)
        folder.store.refresh()
        if any(missing_tasks(launch, folder.store, episodes) for episodes in launch.configs):
            return None
        folder.register(launch.manifest)
        return timings

    def _fill_length(self, launch: Launch, folder: Folder, episodes: int) -> float:
        """Returns the seconds spent compiling."""
        compiling = 0.0
        for _ in range(_ROUNDS):
            # Launches that ask for the same cut their lanes as the first did, so shards agree on any machines.
            launch.manifest["packs"] = (folder.registered(launch.manifest) or launch.manifest)["packs"]
            folder.store.refresh()
            if not (tasks := missing_tasks(launch, folder.store, episodes, self.shard or (1, 1))):
                self._say_if_spare(launch, episodes)
                return compiling

            def register() -> bool:
                return folder.register(launch.manifest)["packs"] == launch.manifest["packs"]

            if self.slurm is None:
                compiling += execute(launch, tasks, folder.store, self.progress, register)
            elif register():
                run_on_slurm(launch, tasks, folder, self.slurm, self.progress)
        raise OSError(f"the blocks that are written to {folder.path} cannot be read back")

    def _say_if_spare(self, launch: Launch, episodes: int) -> None:
        if self.shard and (batches := len(missing_tasks(launch, Store(None), episodes))) < self.shard[0]:
            say(f"The sweep fills only {batches} of the {self.shard[1]} shards.", self.progress)


def _is_published(launch: Launch, published: Manifest | None) -> bool:
    return published is not None and launch_key(published) == launch_key(launch.manifest)


def run(
    env: object = "riverswim",
    agents: object = ("psrl", "vsrl"),
    *,
    prior: object = None,
    seeds: int = 256,
    episodes: int = 200,
    root_seed: int = 0,
    record_every: int = 1,
    probes: object = (),
    out: PathLike | None = None,
    progress: bool = True,
    keep_states: bool = True,
) -> xr.Dataset:
    """Runs every agent on every environment, over paired seeds, on all cores or devices.

    Args:
        env: A spec, an environment or a model, or a list of them. `{"name": model, "label": "Mine"}` names an object.
        agents: Specs or agents.
        prior: For the agents that have none of their own; a list makes an axis.
        seeds: How many; seed i uses `seed_key(root_seed, i)`.
        episodes: For each seed.
        root_seed: From 0 to 2^32 - 1.
        record_every: Episodes to a record. Total regret stays exact.
        probes: More to record: names from `vsrl list probes`, such as `"visits"`, or functions of an `Episode`.
        out: A folder to store the results in, and to resume from.
        progress: Whether to show a progress bar.
        keep_states: Whether `out` keeps each agent's final state, for `final_state` and for more episodes later.

    Returns:
        The results over (config, seed, episode), in memory.
    """
    lists = (as_list(env), as_list(agents), as_list(prior))
    launch = Launch(Experiment(*lists, seeds, episodes, root_seed, record_every, as_list(probes), keep_states))
    if out is None:
        return warned(run_in_memory(launch, progress))
    results = Runner(Folder(out), progress=progress).finish(launch)
    assert not isinstance(results, str)  # only a shard leaves work to others
    with results:
        return warned(results.load())


@contextlib.contextmanager
def _opened(source: PathLike | Mapping[str, object]) -> Iterator[Experiment]:
    """A sweep's experiment. While it is open, paths and modules are looked up beside the sweep file."""
    with contextlib.ExitStack() as stack:
        if not isinstance(source, Mapping):
            path = Path(source).expanduser().absolute()
            source = sweep_file.read(path)
            stack.enter_context(contextlib.chdir(path.parent))
            sys.path.append(str(path.parent))
            stack.callback(sys.path.remove, str(path.parent))
        yield sweep_file.to_experiment(source)


def _machine(shard: str | None, slurm: Slurm | None, gpus: int = 0) -> Machine:
    """What a sweep is planned for: Slurm's jobs, or for each shard this machine or one with so many GPUs."""
    if shard is not None and slurm is not None:
        raise InputError("give a shard or Slurm settings, not both; Slurm's jobs are the shards")
    if slurm:
        return slurm.machine()
    check_count("gpus", gpus, 0, 1024)
    one = Machine("gpu", gpus, 1, UNSEEN_GPU_MEMORY) if gpus else Machine.here()
    return one if shard is None else dataclasses.replace(one, jobs=parse_shard(shard)[1])


def dry_run(
    source: PathLike | Mapping[str, object], out: PathLike, shard: str | None, slurm: Slurm | None, gpus: int = 0
) -> str:
    """What a sweep would run."""
    folder = Folder(out)
    machine = _machine(shard, slurm, gpus)
    with _opened(source) as experiment:
        if experiment.tune is None:
            launch = Launch(experiment, machine)
            after = ""
        else:
            launch = Trial(experiment, experiment.tune, folder.published(), machine).launch()
            after = f"\nThat is the tuning. Each agent's best setting then runs on {experiment.seeds:,} seeds."
    check_limits(launch, folder.path)
    return estimates(launch) + after


def run_sweep(
    source: PathLike | Mapping[str, object], out: PathLike, shard: str | None, slurm: Slurm | None, progress: bool
) -> xr.Dataset | Stage:
    """Runs a sweep, or one shard of it. Returns its results, or else the stage that it is at."""
    runner = Runner(Folder(out), _machine(shard, slurm), None if shard is None else parse_shard(shard), slurm, progress)
    with _opened(source) as experiment:
        return runner.run(experiment)


def sweep(
    source: PathLike | Mapping[str, object],
    out: PathLike,
    *,
    shard: str | None = None,
    slurm: Slurm | None = None,
    progress: bool = True,
) -> xr.Dataset | None:
    """Runs a grid of configurations into a folder. Calling it again resumes, or adds seeds, episodes or configurations.

    Args:
        source: A TOML file, or the same settings as a dictionary.
        out: The output folder.
        shard: `"I/N"`, to run only the I-th of N parts, from 1.
        slurm: Submits the parts as a Slurm job array, and waits for them.
        progress: Whether to show a progress bar.

    Returns:
        The results, read lazily from the disk if they are large; `None` while other shards are unfinished.
    """
    results = run_sweep(source, out, shard, slurm, progress)
    return None if isinstance(results, str) else warned(results)
