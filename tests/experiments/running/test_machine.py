"""A machine's limits, and the batches that are sized for it."""

import threading
import time
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from toys import GPU, launch_of, sweep

import vsrl_jax as vj
from vsrl_jax.experiments.running import batching, machine
from vsrl_jax.experiments.running.machine import Machine
from vsrl_jax.experiments.running.playing import Player
from vsrl_jax.experiments.running.programs import Program
from vsrl_jax.experiments.storage.folder import Folder
from vsrl_jax.experiments.tracing import traces


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": "2000", "job/step/memory.max": "max", "cpu.max": "50000 100000"}),
        (
            "4:memory:/elsewhere\n2:cpu,cpuacct:/\n0::/",
            {"memory/memory.limit_in_bytes": "2000", "cpu/cpu.cfs_quota_us": "9", "cpu/cpu.cfs_period_us": "10"},
        ),
    ],
)
def test_the_limits_of_a_container_are_seen(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    assert Machine.here(jax.devices("cpu")[:1]) == Machine("cpu", 1, 1, 1000)


def test_a_gpu_without_statistics_and_few_seeds_still_get_checkpoints():
    card = Machine.here([types.SimpleNamespace(platform="gpu", memory_stats=lambda: None)])
    assert card.memory == machine.UNSEEN_GPU_MEMORY
    assert batching.choose_width(8000, 4, card) == 4 and batching.choose_chunk(8000, 4, 500_000, card) == 10_000


def test_the_compiled_program_has_the_last_word_on_memory(tmp_path, monkeypatch):
    @vj.component
    class Wide(toys.Coin):
        def plan(self, key, state):
            return *super().plan(key, state)[:2], {"least": jnp.sort(jnp.arange(1e4) * state.earned[0, 0])[0]}

    widths, advance = [], Program.advance
    monkeypatch.setattr(Program, "advance", lambda self, *x: (widths.append(self.spec.width), advance(self, *x))[1])
    monkeypatch.setattr(traces, "footprint", lambda _: 100)  # an estimate that is far too low
    monkeypatch.setattr(Machine, "here", lambda *_: Machine("cpu", 1, 1, 50_000))
    assert sweep(tmp_path / "out", agent=Wide(), seeds=2).finished.all() and widths == [1, 1]
    monkeypatch.setattr(Machine, "here", lambda *_: Machine("cpu", 1, 1, 30_000))
    with pytest.raises(vj.InputError, match=r"one seed of Wide needs about 4\d\.\d kB"):
        sweep(tmp_path / "small", agent=Wide(), seeds=1)


def test_a_cards_batches_are_as_wide_as_the_compiled_program_allows(tmp_path, monkeypatch):
    widths, advance = [], Program.advance
    monkeypatch.setattr(Program, "advance", lambda self, *x: (widths.append(self.spec.width), advance(self, *x))[1])
    monkeypatch.setattr(traces, "footprint", lambda _: 3000)  # by which 4 seeds fit
    monkeypatch.setattr(Program, "bytes_per_lane", lambda _: 1000)
    monkeypatch.setattr(Machine, "here", lambda *_: Machine("gpu", 1, 1, 12_000))
    assert sweep(tmp_path / "out", agent=toys.Coin(), seeds=20).finished.all() and widths == [10, 10]


@pytest.mark.parametrize(
    ("bytes_per_seed", "samples", "block"), [(2**10, 1, 128), (2**24, 1, 8), (2**18, 32, 8), (2**24, 32, 1)]
)
def test_a_cpu_width_fills_the_lanes_with_seeds_or_samples(bytes_per_seed, samples, block):
    machine = batching.Machine("cpu", devices=1, threads=2, memory=2**32)
    assert batching.choose_width(bytes_per_seed, 1000, machine, samples) == block


def test_a_seed_too_large_for_one_threads_share_runs_on_fewer_threads(tmp_path, monkeypatch):
    size, playing, at_once, play = 10**6, set(), [], Player.play

    def watched(self, *arguments):
        playing.add(threading.get_ident())
        time.sleep(0.05)
        at_once.append(len(playing))
        play(self, *arguments)
        playing.remove(threading.get_ident())

    monkeypatch.setattr(Player, "play", watched)
    monkeypatch.setattr("vsrl_jax.experiments.tracing.traces.footprint", lambda _: size)
    monkeypatch.setattr(Program, "bytes_per_lane", lambda _: size)
    monkeypatch.setattr(Machine, "here", lambda *_: Machine("cpu", 1, 4, size // 3))
    assert toys.sweep(tmp_path / "out", tilt=[0]).finished.all() and at_once == [1, 1, 1]
    monkeypatch.setattr(Machine, "here", lambda *_: Machine("cpu", 1, 4, size // 5))
    with pytest.raises(vj.InputError, match=r"the limit here is 800\.0 kB"):
        toys.sweep(tmp_path / "small", tilt=[0])


def test_a_batch_too_large_for_this_machine_is_resumed_in_parts(tmp_path, monkeypatch):
    large = launch_of(GPU)
    Folder(tmp_path / "out").register(large.manifest)
    (pack,), traced = large.manifest["packs"], next(iter(large.traced.values()))
    whole, widths, advance = sweep(tmp_path / "whole"), set(), Program.advance
    monkeypatch.setattr(Program, "advance", lambda self, *x: (widths.add(self.spec.width), advance(self, *x))[1])
    monkeypatch.setattr(Machine, "here", lambda *_: Machine("cpu", 1, 1, 5 * traced.bytes_per_lane(pack["varying"])))
    monkeypatch.setattr(Program, "bytes_per_lane", lambda _: 0)  # so that the estimate alone decides
    np.testing.assert_allclose(sweep(tmp_path / "out").regret, whole.regret, 1e-6)
    assert widths == {5} and [batch.size for batch in Folder(tmp_path / "out").store.batches()] == [9]
