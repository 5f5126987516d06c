"""What is traced and compiled, and under which of JAX's settings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from toys import Fixed, run

import vsrl_jax as vj
from vsrl_jax.experiments.running import playing
from vsrl_jax.experiments.running.programs import program_for


@pytest.mark.slow
def test_a_second_run_with_other_numbers_traces_one_episode_and_compiles_nothing(caplog):
    traces = []

    @vj.component
    class Counted(toys.Coin):
        def plan(self, key, state):
            traces.append(1)
            return super().plan(key, state)

    def run(tilt, root_seed):
        traces.clear()
        caplog.clear()
        with jax.log_compiles():
            return vj.run("bandit:arms=2", Counted(tilt), seeds=2, episodes=2, root_seed=root_seed, progress=False)

    first = run(0.5, 0)
    assert len(traces) == 2 and "Compiling" in caplog.text  # one seed for its identity, and then the block
    assert (run(1.5, 1).right > first.right).all() and len(traces) == 1 and "Compiling" not in caplog.text


def test_the_shortest_program_is_traced_first_and_then_the_longest(monkeypatch):
    sizes = []

    def note(spec):
        sizes.append(spec.trace.fingerprint.operations)
        return program_for(spec)

    monkeypatch.setattr(playing, "program_for", note)
    vj.run("bandit:arms=2", ["psrl", "greedy", "uniform"], seeds=1, episodes=1, progress=False)
    assert sizes[0] < sizes[2] < sizes[1]


def test_a_debug_callback_that_is_added_or_replaced_is_called():
    logs = [None]

    def probe(episode):
        if (log := logs[0]) is not None:
            jax.debug.callback(lambda state: log.append(float(state)), episode.state)
        return {}

    run(probes=probe)
    for logs[0] in ([], []):
        run(probes=probe)
        assert sorted(logs[0]) == [0, 1]


def test_settings_of_a_with_block_reach_every_thread():
    with jax.enable_x64(True):
        results = run(vj.TabularMDP(np.ones((1, 2, 1)), [[0, 1 + 1e-10]], [1], 1), seeds=2)
    np.testing.assert_allclose(results.regret, 0.5 + 5e-11, 1e-14)


@pytest.mark.slow
def test_an_agent_can_be_debugged_without_jit_and_with_debug_nans():
    seen = []

    @vj.component
    class Watched(Fixed):
        def plan(self, key, state):
            if not isinstance(state, jax.core.Tracer):
                seen.append(float(state))
            return *Fixed.plan(self, key, state)[:2], {"root": jnp.sqrt(self.chance - 0.4), "draw": state}

    with jax.disable_jit():
        assert (run(agents=Watched(), seeds=4).regret == 0.5).all() and seen == [0, 1] * 4
    with jax.debug_nans(True):
        assert (run(agents=Watched()).regret == 0.5).all()
        with pytest.raises(FloatingPointError, match="nan"):
            run(agents=Watched(0.25))
