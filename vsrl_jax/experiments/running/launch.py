"""A launch: an experiment made ready to run, with each configuration traced, keyed and written into a manifest."""

import dataclasses
import datetime
import functools
import json
import math
import time
import uuid
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp

from vsrl_jax.agents.traits import traits_of
from vsrl_jax.core.grouping import grouped
from vsrl_jax.core.static import holds_own_code
from vsrl_jax.experiments.describing.configs import Config, configure
from vsrl_jax.experiments.describing.experiment import Experiment
from vsrl_jax.experiments.describing.labels import with_length
from vsrl_jax.experiments.describing.options import data_digest, flatten
from vsrl_jax.experiments.describing.probes import check_supplied, make_probes
from vsrl_jax.experiments.running import batching
from vsrl_jax.experiments.running.batching import TracedConfig, plan_packs
from vsrl_jax.experiments.running.machine import Machine
from vsrl_jax.experiments.running.programs import Program, ProgramSpec
from vsrl_jax.experiments.storage.manifest import (
    FORMAT_VERSION,
    PROGRAM,
    Choice,
    Entry,
    Manifest,
    Settings,
    digest,
    versions,
)
from vsrl_jax.experiments.tracing.traces import Trace, Tracer, resolutions
from vsrl_jax.mdp.names import NamedMDP
from vsrl_jax.xla import compat

_HEADROOM = 1.1  # a batch of another width may take a little more for each lane than the one that was compiled


class Launch:
    """All that one call of `run` or `sweep` asks for.

    Making one compiles nothing, so that refusals come at once, unless its batches may not fit on this machine's GPU.

    Args:
        experiment: What to run.
        machine: What to size the batches for, if not this machine.
        devices: What to run on, if not JAX's default devices.
        configs: For each length of run, if they are not all those of the experiment.
        tuning: What tuning chose, to store with the results.
        salt: Goes into the key of a program that asks Python for numbers. No hash can vouch for such a program, so
            by default each launch has its own, and no other reuses its blocks.

    Attributes:
        traced: The distinct configurations, by key and length.
    """

    def __init__(
        self,
        experiment: Experiment,
        machine: Machine | None = None,
        devices: Sequence[jax.Device] = (),
        *,
        configs: Mapping[int, Sequence[Config]] | None = None,
        tuning: Sequence[Choice] = (),
        salt: str | None = None,
    ) -> None:
        self.experiment = experiment
        self.configs = configs or dict.fromkeys(experiment.all_lengths, configure(experiment))
        self._salt = salt or uuid.uuid4().hex
        self.devices = tuple(devices or jax.local_devices())[: 1 if compat.is_debugging() else None]
        self.machine = machine or Machine.here(self.devices)
        self.probes = make_probes(experiment.probes)
        self._tracer = functools.cache(lambda episodes: Tracer(episodes, self.probes))
        self._env_digests: dict[int, str] = {}
        self._settings = Settings(
            episodes=max(self.configs),
            root_seed=self.experiment.root_seed,
            record_every=self.experiment.record_every,
            precision=jnp.result_type(float).name,
            probes=[flatten("probe", probe) for probe in self.probes],
        )

        began = time.perf_counter()
        self._all = [self._traced_config(config, n) for n, configs in self.configs.items() for config in configs]
        self.trace_seconds = time.perf_counter() - began
        check_supplied(self.probes, {name for traced in self._all for name in traced.trace.records})
        if self.machine.backend != "cpu" and dataclasses.replace(self.machine, jobs=1) == Machine.here(self.devices):
            self._all = self._with_compiled_sizes(self._all)
        self.traced = {(traced.entry["key"], traced.episodes): traced for traced in self._all}

        self.manifest = Manifest(
            format_version=FORMAT_VERSION,
            created=datetime.datetime.now(datetime.UTC).isoformat(),
            seeds=self.experiment.seeds,
            settings=self._settings,
            versions=versions(),
            configs=[traced.entry for traced in self._all],
            packs=plan_packs(self.traced.values(), self.experiment.seeds, self.machine),
        )
        if tuning:
            self.manifest["tuning"] = list(tuning)

    def recipe(self) -> Callable[[], "Launch"]:
        """Makes the same launch again, in another process and for that one's devices."""
        tuning = self.manifest.get("tuning", ())
        return functools.partial(Launch, self.experiment, configs=self.configs, tuning=tuning, salt=self._salt)

    def _key(self, config: Config, trace: Trace, program: str, cap: float | None) -> str:
        """From all that decides a lane's numbers. The run's length is in the program only if an agent reads it."""
        if id(config.env) not in self._env_digests:
            self._env_digests[id(config.env)] = data_digest(config.env)
        common = json.dumps([{**self._settings, "episodes": 0}, versions(), cap])
        salt = self._salt if trace.fingerprint.asks_host else ""
        return digest(program, self._env_digests[id(config.env)], trace.structure, common, salt)

    def _traced_config(self, config: Config, episodes: int) -> TracedConfig:
        trace = self._tracer(episodes).trace(config, lambda size: batching.check_fits(config, size, self.machine))
        program = digest(trace.fingerprint.digest, data_digest(config.agent))
        cap = traits_of(config.agent).rate_cap if "rate" in trace.records else None
        cap = None if cap is None else float(cap)
        has_lengths = len(self.configs) > 1
        entry = Entry(
            key=self._key(config, trace, program, cap),
            label=with_length(config.label, episodes if has_lengths else None),
            environment=config.environment,
            agent_label=config.agent_label.text,
            stem=config.agent_label.stem,
            ours=config.agent_label.ours,
            options=config.options,
            fingerprints=config.fingerprints | {PROGRAM: program},
            rate_cap=cap,
            records=trace.records | ({} if cap is None else {"near_cap": {"shape": [], "dtype": "float32"}}),
            title=list(config.title),
        )
        if isinstance(config.env, NamedMDP) and config.env.names.grid:
            entry["map"] = list(config.env.names.grid)
        if has_lengths:
            entry["episodes"] = episodes
        if config.given_environment is not None:
            entry["given_environment"] = config.given_environment
        if config.given_label is not None:
            entry["given_label"] = config.given_label
        return TracedConfig(config, trace, entry, episodes)

    def _with_compiled_sizes(self, configs: list[TracedConfig]) -> list[TracedConfig]:
        """Asks the compiler wherever memory would limit a batch. A trace's estimate is often three times too large."""
        traces = dict[Trace, Trace]()
        for trace, alike in grouped(configs, lambda traced: traced.trace).items():
            width = max(1, self.machine.memory // trace.bytes_per_seed)
            if width < min(len(alike) * self.experiment.seeds, batching.MOST_LANES):
                chunk = alike[0].chunk(width, (), 0, self.machine)
                shared = (False,) * len(trace.shapes.leaves)
                spec = ProgramSpec(trace, shared, width, chunk, alike[0].episodes, self.probes, self.devices[:1])
                program = Program(spec)
                with compat.healing_cache():
                    program.compile()
                size = math.ceil(_HEADROOM * program.bytes_per_lane())
                traces[trace] = dataclasses.replace(trace, bytes_per_seed=size or trace.bytes_per_seed)
        return [dataclasses.replace(traced, trace=traces.get(traced.trace, traced.trace)) for traced in configs]

    def entry_at(self, place: int, episodes: int) -> Entry:
        """One of the manifest's configurations, in a run of another length."""
        traced = self._all[place]
        return traced.entry if traced.episodes == episodes else self._traced_config(traced.config, episodes).entry

    @property
    def is_built_in(self) -> bool:
        """Whether it has no code of the user's own."""
        probes = [probe for probe in self.probes if not type(probe).__module__.startswith("vsrl_jax.")]
        return not holds_own_code([(traced.config.env, traced.config.agent) for traced in self._all], probes)

    def finished_manifest(self) -> Manifest:
        """With how coarsely each configuration's values are rounded. A drawn environment is drawn once for that."""
        sizes = resolutions([traced.config for traced in self._all], self.experiment.root_seed)
        entries = self.manifest["configs"]
        with_sizes: list[Entry] = [
            x if size is None else {**x, "resolution": size} for x, size in zip(entries, sizes, strict=True)
        ]
        return {**self.manifest, "configs": with_sizes}
