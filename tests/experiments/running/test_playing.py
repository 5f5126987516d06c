"""What a run writes, and when."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys

import vsrl_jax as vj
from vsrl_jax.experiments.running import batching, playing
from vsrl_jax.experiments.running.machine import Machine
from vsrl_jax.experiments.running.programs import Program
from vsrl_jax.experiments.storage import files

pytestmark = pytest.mark.filterwarnings("error:.*donated")


@vj.component
class Heavy(toys.Coin):
    """A coin with a state far larger than its records."""

    def init(self, spec):
        return super().init(spec), jnp.zeros(100_000)

    def plan(self, key, state):
        policy, _, info = super().plan(key, state[0])
        return policy, state, info

    def update(self, key, state, trajectory):
        return super().update(key, state[0], trajectory), state[1] + 1


def sweep(out):
    return toys.sweep(out, agent=Heavy(), seeds=2, episodes=30)


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """The carries that were given to each call. One block plays an episode a call, and each takes 10 seconds."""
    given, advance = [], Program.advance
    monkeypatch.setattr(batching, "_EPISODES", 1)
    monkeypatch.setattr(batching, "choose_width", lambda *_, **__: 2)
    monkeypatch.setattr(Program, "advance", lambda self, *x: (given.append(x[1]), advance(self, *x))[1])
    monkeypatch.setattr(playing.CheckpointClock.__init__, "__defaults__", (lambda: 10.0 * len(given),))
    return given


def test_five_minutes_write_at_most_four_times_what_is_kept(tmp_path, monkeypatch, calls):
    written, write = {}, files.write_archive
    monkeypatch.setattr(files, "write_archive", lambda to, x: (write(to, x), written.update({to: to.stat().st_size})))
    sweep(tmp_path)
    assert [path.stem.partition("checkpoint-")[2] for path in written if "checkpoint" in path.name] == ["8", "16", "24"]
    assert sum(written.values()) <= 4 * sum(size for path, size in written.items() if path.exists())
    assert all("checkpoint" in path.name for path in written if not path.exists())
    assert all(isinstance(leaf, jax.Array) and leaf.is_deleted() for leaf in calls[1])  # on the device, and donated


@pytest.mark.parametrize("cost", [0.1, 20])
def test_checkpoints_take_at_most_a_twentieth_of_the_time(cost):
    now, stored = 0.0, []
    clock = playing.CheckpointClock(int(cost * 2e8), lambda: now)
    while (now := now + 1) < 5000:
        if clock.is_due():
            with clock.storing():
                now += cost
            stored.append(now)
            assert len(stored) * cost <= 0.05 * now
    assert np.diff([0, *stored]).max() <= max(77, 20 * cost + 1)


@pytest.mark.parametrize(("ending", "lost"), [("a crash", 4), ("Ctrl-C", 0)])
def test_a_run_goes_on_bit_for_bit_from_its_last_checkpoint(tmp_path, monkeypatch, calls, ending, lost):
    advance, stops, in_threads = Program.advance, [], playing._in_threads

    def ended(self, *arguments):
        if len(calls) == 20 and ending == "a crash":
            raise KeyboardInterrupt
        if len(calls) == 19 and ending == "Ctrl-C":
            stops[-1].set()
        return advance(self, *arguments)

    def watched(work, items, threads, stop):
        stops.append(stop)
        in_threads(work, items, threads, stop)
        if stop.is_set():
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Program, "advance", ended)
        patch.setattr(playing, "_in_threads", watched)
        sweep(tmp_path / "out")
    assert [path.suffixes[0] for path in tmp_path.glob("out/blocks/*checkpoint*")] == [f".checkpoint-{20 - lost}"]
    resumed = sweep(tmp_path / "out")
    assert len(calls) == 30 + lost and resumed.equals(sweep(tmp_path / "whole"))
    assert np.array_equal(*(vj.final_state(tmp_path / name)[0].earned for name in ("out", "whole")))


def test_a_block_that_runs_in_parts_is_checkpointed_whole(tmp_path, monkeypatch):
    whole = sweep(tmp_path / "whole")
    monkeypatch.setattr(Program, "bytes_per_lane", lambda _: 2**30)
    monkeypatch.setattr(Machine, "here", lambda *_: Machine("cpu", 1, 1, 2**30))
    np.testing.assert_allclose(sweep(tmp_path / "parts").regret, whole.regret, 1e-6)
    assert (vj.final_state(tmp_path / "parts", seed=1)[1] == 30).all()
