"""Agents that compile in a moment, and other things that the tests of the runner share."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import vsrl_jax as vj
from vsrl_jax.experiments.describing.sweep_file import to_experiment
from vsrl_jax.experiments.running.launch import Launch
from vsrl_jax.experiments.running.machine import Machine
from vsrl_jax.experiments.tracing.traces import Tracer

FIXTURES = Path(__file__).parent / "fixtures"
TWO_CORES, GPU = Machine("cpu", 1, 2, 2**32), Machine("gpu", 1, 1, 2**33)
ARMS = vj.TabularMDP(np.ones((1, 2, 1)), [[0, 1]], [1], 1)
SWEEP = """
seeds = 300
episodes = 40
record_every = 7
prior = { name = "gaussian", variance = [1, 2.0] }

[[env]]
name = "riverswim"
states = 3
horizon = 4

[[agent]]
name = "psrl"
"""
CHUNK = 10  # episodes, which cuts that sweep into several calls a batch
# The command, with such calls, a block after each, and then a pause so that a signal lands among them.
SLOW = f"""
import signal, time
from vsrl_jax.cli import main
from vsrl_jax.experiments.running import batching
from vsrl_jax.experiments.running import playing
from vsrl_jax.experiments.storage.blocks import Store
playing.CheckpointClock.is_due = lambda _: True
batching._EPISODES, write = {CHUNK}, Store.write
Store.write = lambda *arguments: (write(*arguments), time.sleep(0.2))
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits an ignored SIGINT
main()
"""

ENV = "riverswim:states=2,horizon=2"
BONUS = 0.0
SCRIPT = """
from __future__ import annotations
import sys, jax, jax.numpy as jnp, vsrl_jax as vj

@vj.component
class Count:
    steps: jax.Array
    name: str = "count"
    squash: object = jnp.tanh

@vj.component
class Mine:
    prior: float = 0.25

    def init(self, spec):
        return Count(jnp.zeros(()))

    def plan(self, key, state):
        info = {name: state.steps + len(name) for name in {"one", "three", "eleven", "ten"} if name not in {"a", "b"}}
        return jnp.full((2, 2, 2), jnp.array([self.prior, 1 - self.prior])), state, info

    def update(self, key, state, trajectory):
        return Count(state.steps + 1)

PLAN = {"env": "riverswim:states=2,horizon=2", "agent": Mine(), "seeds": 2, "episodes": 3}
"""


@vj.component
class Memory:
    key: jax.Array
    earned: jax.Array
    rough: jax.Array
    name: str = "memory"


@vj.component
class Coin:
    """Goes right with a chance that depends on its settings, on its own key and on all that it has earned."""

    tilt: float = 0.0
    prior: float = 1.0  # a number of its own, which the runner must leave alone

    def init(self, spec):
        return Memory(jax.random.key(7), jnp.zeros((spec.horizon, spec.states)), jnp.bfloat16(0))

    def plan(self, key, state):
        noise = (jax.random.key_data(state.key)[0] % 8) / 8
        right = jax.nn.sigmoid(self.tilt + BONUS + self.prior * state.earned + noise)
        return jnp.stack([1 - right, right], -1), state, {"right": right[0]}

    def update(self, key, state, trajectory):
        mixed = jax.random.wrap_key_data(jax.random.key_data(state.key) + jax.random.key_data(key))
        return Memory(mixed, state.earned + trajectory.rewards.sum() / 8, state.rough + 1)


def plan(tilt=(0, 1, 2), **changes):
    """A sweep of three coins, whose seeds are too few to fill a block."""
    agent = {"name": "toys:Coin", "tilt": list(tilt)}
    return {"env": ENV, "agent": agent, "seeds": 3, "episodes": 10, "record_every": 4} | changes


def without_report(monkeypatch):
    """Leaves the figures out of the commands that run something, as they take seconds."""
    monkeypatch.setattr("vsrl_jax.cli.print_report", lambda *_, **__: None)


def sweep(out, **changes):
    return vj.sweep(plan(**changes), out, progress=False)


def launch_of(on=TWO_CORES, **changes):
    return Launch(to_experiment(plan(**changes)), on)


def working_set(config):
    return Tracer(1).trace(config).bytes_per_seed


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def blocks(folder):
    """The files of records."""
    return sorted(folder.glob("blocks/*.[0-9]*-*.npz"))


@vj.component
class Fixed:
    """Pulls the second arm with a fixed chance, so its regret on ARMS is 1 - chance. It records a draw of its key."""

    chance: float = 0.5

    def __post_init__(self):
        if not 0 <= self.chance <= 1:
            raise vj.InputError("chance must be from 0 to 1")

    def init(self, spec):
        return jnp.zeros(())

    def plan(self, key, state):
        return jnp.array([[[1 - self.chance, self.chance]]]), state, {"draw": jax.random.uniform(key)}

    def update(self, key, state, trajectory):
        return state + 1


def fixed(out, chance=(0.25, 0.5), shard=None, **changes):
    agent = {"name": "toys:Fixed", "chance": list(chance)}
    return vj.sweep(
        {"env": ARMS, "agent": agent, "seeds": 4, "episodes": 2} | changes, out, shard=shard, progress=False
    )


def run(env=ARMS, agents=None, **settings):
    return vj.run(env, agents or Fixed(), **{"seeds": 1, "episodes": 2, "progress": False} | settings)
