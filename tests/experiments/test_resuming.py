"""Kills, full disks, damaged blocks and shards: each ends in the results of an unbroken run."""

import contextlib
import errno
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import toys
from toys import (
    SLOW,
    SWEEP,
    blocks,
    sweep,
    without_report,
)

import vsrl_jax as vj
from vsrl_jax import final_state
from vsrl_jax.experiments.running import batching, playing
from vsrl_jax.experiments.running.machine import Machine
from vsrl_jax.experiments.storage import files


def assert_same(first, second):
    first, second = vj.load(first), vj.load(second)
    assert first.finished.all() and first.equals(second)


@pytest.mark.slow
def test_chunks_and_thinning_keep_total_regret(whole):
    stored = vj.load(whole[1])
    assert len(blocks(whole[1])) >= 18 and stored.episode.values.tolist() == [7, 14, 21, 28, 35, 40]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batching, "_EPISODES", 40)
        plain = vj.run("riverswim:states=3,horizon=4", "psrl", prior="gaussian", seeds=300, episodes=40, progress=False)
    windows = np.add.reduceat(plain.regret[0].values, np.arange(0, 40, 7), 1)
    np.testing.assert_allclose(stored.regret[0], windows, atol=1e-5)
    assert stored.prior_variance.values.tolist() == [1, 2] and stored.run_seconds > 0


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", [0, 1, 3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (2, 4, 5, 6, 7))])
@pytest.mark.slow
def test_any_sequence_of_launches_kills_and_extensions_shows_an_unbroken_run(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(batching, "_EPISODES", 1)
    monkeypatch.setattr(batching, "choose_width", lambda *_, **__: 2)
    monkeypatch.setattr(Machine, "here", lambda *_: Machine("cpu", 1, 1, 2**30))
    rng, write, out = random.Random(seed), files.write_archive, tmp_path / "out"
    monkeypatch.setattr(playing.CheckpointClock, "is_due", lambda _: rng.random() < 0.4)
    size, shown = {"settings": 2, "seeds": 2, "episodes": 3}, None

    def launch(folder, settings, shard=None, **counts):
        return vj.sweep(toys.plan(range(settings), **counts), folder, shard=shard, progress=False)

    def dying(*arguments):
        if rng.random() < 0.15:
            raise Killed
        write(*arguments)

    for step in range(8):
        wanted = {name: count + rng.choice([0, 0, 1, 3]) for name, count in size.items()}
        if (stored := sorted(out.glob("blocks/*"))) and rng.random() < 0.3:
            (damaged := rng.choice(stored)).write_bytes(damaged.read_bytes()[: rng.randrange(400)])
        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            if step < 7 and rng.random() < 0.5:
                patch.setattr(files, "write_archive", dying)
            if launch(out, **wanted, shard=rng.choice([None, None, "1/2", "2/2"]) if step < 7 else None) is not None:
                patch.undo()
                shown = launch(whole := tmp_path / str(step), **wanted)
                if wanted != size:  # or nothing was launched, and a damaged state stays damaged
                    ours, theirs = (final_state(x, "Coin(tilt=1)", wanted["seeds"] - 1) for x in (out, whole))
                    assert np.array_equal(ours.earned, theirs.earned) and ours.key == theirs.key
                size = wanted
        assert shown is None or vj.load(out).equals(shown)
    assert shown is not None


@pytest.mark.slow
def test_killed_at_random_moments_and_resumed(whole, tmp_path, vsrl, monkeypatch):
    without_report(monkeypatch)
    rng, out, kept = random.Random(0), tmp_path / "out", {}
    (half := tmp_path / "half.toml").write_text(SWEEP.replace("episodes = 40", "episodes = 20"))
    # Twice in a run of half the length, and more often while that run is extended.
    for sign, file in ((signal.SIGINT, half), (signal.SIGTERM, half), *[(signal.SIGKILL, whole[0])] * 3):
        if file != half and not (out / "results.nc").exists():
            with pytest.warns(vj.ResultWarning, match="unfinished|seeds are missing"):
                midway = vj.load(out)
            shorter = vj.sweep(half, out, progress=False)
            assert midway.regret.notnull().any() and np.array_equal(
                midway.regret.fillna(shorter.regret), shorter.regret
            )
        process = subprocess.Popen([sys.executable, "-c", SLOW, "sweep", file, "--out", out], stderr=subprocess.PIPE)
        before = len(blocks(out))
        while len(blocks(out)) == before:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.25))
        process.send_signal(sign)
        assert b"Traceback" not in process.communicate()[1] and process.returncode in (-9, 130)
        kept = {path: path.stat().st_mtime_ns for path in blocks(out)} | kept
    assert vj.load(out).equals(shorter) and vsrl("sweep", whole[0], "--out", out).exit_code == 0
    assert_same(out, whole[1])
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in kept.items())  # so none was computed twice


def test_a_full_disk_and_damaged_blocks(whole, tmp_path, vsrl, monkeypatch):
    save = np.savez

    def filling(file, **arrays):
        save(file, **arrays)
        if len(blocks(tmp_path)) >= 9:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", filling)
        result = vsrl("sweep", whole[0], "--out", tmp_path)
    assert result.exit_code == 1 and "free some space" in result.stderr
    first, second, third, *_ = blocks(tmp_path)
    first.write_bytes(first.read_bytes()[:100])
    second.write_bytes(second.read_bytes()[:900] + b"damage" + second.read_bytes()[906:])
    shutil.copy(third, blocks(tmp_path)[-1])
    vj.sweep(whole[0], tmp_path, progress=False).close()
    assert_same(tmp_path, whole[1])


def test_a_limit_on_file_size_gives_one_message(out, vsrl, monkeypatch):
    (out / "results.nc").unlink()
    monkeypatch.setattr("vsrl_jax.experiments.describing.sweep_file.read", lambda _: toys.plan())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # the limit would cut short that of a late import
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, limits[1]))
    try:
        ended = vsrl("sweep", out / "s.toml", "--out", out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ended.exit_code == 1 and "File too large" in ended.stderr and "run the same command" in ended.stderr
    assert not list(out.glob(".*")) and sweep(out).finished.all()


def test_shards_equal_the_whole_and_can_be_reported_midway(whole, tmp_path, vsrl):
    assert vj.sweep(whole[0], tmp_path, shard="2/3", progress=False) is None
    assert "seeds are missing" in vsrl("report", tmp_path).stderr
    assert vj.sweep(whole[0], tmp_path, shard="1/3", progress=False) is None
    vj.sweep(whole[0], tmp_path, shard="3/3", progress=False).close()
    assert_same(tmp_path, whole[1])


@pytest.mark.parametrize("seeds", [3, 6])
def test_a_launch_clears_what_a_kill_left_long_ago_and_nothing_else(out, seeds):
    ending = f"{'5c' * 16}.partial"
    old = [out / f".results.nc.{ending}", out / "blocks" / f".a.0-4.npz.{ending}", out / ".my-notes.partial"]
    being_written = out / "blocks" / f".b.0-4.npz.{ending}"
    for path in (*old, being_written):
        path.write_text("half of a file")
    for path in old:
        os.utime(path, (time.time() - 3 * 86_400,) * 2)
    sweep(out, seeds=seeds)
    assert set(out.rglob("*.partial")) == {old[-1], being_written}
