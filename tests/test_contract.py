"""Every public kernel and agent behaves like the rest of JAX."""

import dataclasses
import functools
import os
import re
import subprocess
import sys

import chex
import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from reference import quick_jit

import vsrl_jax as vj
from vsrl_jax.agents.catalog import AGENTS, BANDIT_AGENTS
from vsrl_jax.beliefs.catalog import PRIORS
from vsrl_jax.core.components import alternatives
from vsrl_jax.core.specs import parameters

RIVER, ARMS = "riverswim:states=3,horizon=2", "bandit:arms=3"
ENDING = vj.TabularMDP(np.full((3, 2, 3), 1 / 3), [[0, 1], [1, 0], [0, 0]], 0, 2, (0, 1), [2])
SMALL = {"samples": 4, "members": 2, "hidden": (2,), "batch": 2, "replay": 4}


def small(name, **options):
    cls = AGENTS.entries[name]
    return cls(**{option: SMALL[option] for option in parameters(cls) if option in SMALL} | options)


def env_for(name):
    return ARMS if name in BANDIT_AGENTS else RIVER


def noisy(key):
    river = vj.make_env(RIVER)
    return dataclasses.replace(river, rewards=jax.random.uniform(key, (3, 2)))


def policy(key):
    return jax.nn.softmax(jax.random.normal(key, (2, 3, 2)))


def shapes(key):
    return 2 * jax.random.uniform(key, (2, 3))


def solved(key, **target):
    return vj.blahut_arimoto(jax.random.uniform(key, (6, 5)), **target, tolerance=1e-4)


def slope(key):
    def distortion(costs):
        return vj.blahut_arimoto(costs, rate=0.3, tolerance=1e-4).distortion

    return jax.grad(distortion)(jax.random.uniform(key, (4, 3)))


def own_loop(name, key, env=None):
    """Two episodes, by the calls that all agents share."""
    agent, model = small(name), vj.make_env(env or env_for(name)).sample(key)
    chosen, state, _ = agent.plan(key, agent.init(model.spec, key), vj.Clock(jnp.int32(0), 5))
    return agent.plan(key, agent.update(key, state, model.rollout(key, chosen)), vj.Clock(jnp.int32(1), 5))[0]


def simulated(env, agent, key):
    return vj.simulate(key, env, agent, 2)[1]["reward"]


KERNELS = {
    "optimal_q": lambda key: vj.optimal_q(noisy(key)),
    "optimal_value, its gradient": lambda key: jax.grad(vj.optimal_value)(noisy(key)).rewards,
    "policy_value": lambda key: vj.policy_value(vj.make_env(RIVER), policy(key)),
    "bellman_operator": lambda key: vj.bellman_operator(noisy(key), jnp.arange(3.0)),
    "rollout": lambda key: vj.rollout(key, vj.make_env(RIVER), policy(key)).states,
    "greedy_policy": lambda key: vj.greedy_policy(key, jnp.zeros((2, 3, 2))),
    "optimal_policy": lambda key: vj.optimal_policy(key, noisy(key)),
    "sample_gamma": lambda key: vj.sample_gamma(key, shapes(key)),
    "sample_log_gamma": lambda key: vj.sample_log_gamma(key, jnp.ones(3)),
    "sample_beta": lambda key: vj.sample_beta(key, shapes(key), 1.0),
    "sample_dirichlet": lambda key: vj.sample_dirichlet(key, shapes(key)),
    "blahut_arimoto at a multiplier": lambda key: solved(key, multiplier=8.0).rate,
    "blahut_arimoto at a fraction": lambda key: solved(key, fraction=0.5).rate,
    "blahut_arimoto, its gradient": slope,
    "compress_values": lambda key: vj.compress_values(key, jax.random.normal(key, (4, 2, 3)), rate=0.5, passes=4)[0],
    "water_fill": lambda key: vj.water_fill(shapes(key), rate=1.0).gain,
    "simulate": functools.partial(simulated, RIVER, "psrl"),
}
RUNS = {
    **{name: functools.partial(simulated, env_for(name), small(name)) for name in AGENTS.entries},
    **{f"{name} by hand": functools.partial(own_loop, name, env=ENDING) for name in ("psrl", "vsrl", "budget_ucb")},
    "whole models": functools.partial(simulated, RIVER, small("vsrl", threshold=0.1)),
    "sparse rows": functools.partial(simulated, "random:states=300,actions=2,horizon=2", "budget_vsrl"),
    "a product": functools.partial(simulated, "multi_resolution:components=2,actions=2,horizon=2", "psrl"),
    "linear rewards": functools.partial(simulated, "linear_bandit:arms=3,dimension=2", "budget_ucb"),
    "a world": functools.partial(simulated, "mountain_car:horizon=70", small("boot_dqn")),
}
MAIN_RUNS = ("vsrl", "sparse rows")
COLLECTIVES = re.compile(r"all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter")


def on_two_devices(names):
    """Runs in a process of its own, since the number of devices is fixed when JAX starts."""
    keys, split, failed = jax.random.split(jax.random.key(0), 4), jax.P("seeds"), []
    for name in names:
        batched = jax.vmap((KERNELS | RUNS)[name])
        expected = quick_jit(batched)(keys)
        with jax.set_mesh(jax.make_mesh((2,), ("seeds",))):
            ways = {"jit": batched, "shard_map": jax.shard_map(batched, in_specs=split, out_specs=split)}
            for way, function in ways.items():
                try:
                    compiled = quick_jit(function).lower(placed := jax.device_put(keys, split)).compile()
                    np.testing.assert_allclose(compiled(placed), expected, atol=1e-3)
                    assert not COLLECTIVES.search(compiled.as_text()), "the devices communicate"
                except Exception as error:
                    failed.append(f"{name} under {way}: {error!r:.300}")
    sys.exit("\n".join(failed) or None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [KERNELS, MAIN_RUNS, pytest.param(sorted(RUNS.keys() - MAIN_RUNS), marks=pytest.mark.exhaustive)],
    ids=["kernels", "main runs", "other runs"],
)
def test_seeds_split_over_a_mesh_give_the_same_numbers_without_communication(names):
    variables = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run([sys.executable, __file__, *names], env=os.environ | variables, stderr=subprocess.PIPE)
    assert ended.returncode == 0, ended.stderr.decode()


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_is_traced_once_and_maps_as_it_runs_alone(name, key):
    chex.clear_trace_counter()
    alone, keys = quick_jit(chex.assert_max_traces(lambda key: KERNELS[name](key), n=1)), jax.random.split(key)
    np.testing.assert_allclose(quick_jit(jax.vmap(KERNELS[name]))(keys), [alone(key) for key in keys], atol=1e-3)


@pytest.mark.parametrize("name", [*KERNELS, *(pytest.param(name, marks=pytest.mark.slow) for name in RUNS)])
def test_float64_stays_float64(name):
    with jax.enable_x64():
        found = jax.eval_shape((KERNELS | RUNS)[name], jax.random.key(0))
    assert found.dtype == np.float64 or (name == "rollout" and found.dtype == np.int32)


@pytest.mark.parametrize("name", AGENTS.entries)
def test_every_agent_has_a_public_class_and_is_called_alike(name, key):
    cls = AGENTS.entries[name]
    assert cls.__name__ in dir(vj) and getattr(vj, cls.__name__) is cls
    assert jax.eval_shape(functools.partial(own_loop, name), key).dtype == np.float32
    assert jax.eval_shape(lambda: small(name).init(vj.make_env(env_for(name)).spec)) is not None


def float_options(cls):
    return [name for name, option in parameters(cls).items() if float in alternatives(option.annotation)]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*AGENTS.entries, *PRIORS.entries])
@pytest.mark.exhaustive
def test_every_float_option_can_be_mapped_over(name, key):
    def regrets(option, value):
        if name in AGENTS.entries:
            options = {"low": 0.0, "high": 2.0} if name != "opsrl" and option in ("low", "high") else {}
            if name == "vsrl" and option in ("fade", "curiosity"):
                options = {"channel": "gaussian"}
            return vj.simulate(key, env_for(name), small(name, **options | {option: value}), 2)[1]["regret"]
        env = "linear_bandit:arms=3,dimension=2" if name == "linear" else RIVER
        return vj.simulate(key, env, vj.PSRL(PRIORS.entries[name](**{option: value})), 2)[1]["regret"]

    for option in float_options((AGENTS.entries | PRIORS.entries)[name]):
        assert jax.eval_shape(jax.vmap(functools.partial(regrets, option)), jnp.ones(3)).shape == (3, 2), option


def test_a_mapped_option_gives_what_each_value_does(key):
    def rates(scale):
        return vj.simulate(key, ARMS, vj.VSRL(scale=scale, samples=4), 3)[1]["rate"]

    found = quick_jit(jax.vmap(rates))(jnp.array([0.0, 2.0]))
    np.testing.assert_allclose(found, [np.zeros(3), quick_jit(lambda: rates(2.0))()], atol=1e-5)


def things():
    river, paying = vj.make_env(RIVER), vj.TabularMDP(np.full((2, 1, 2), 0.5), np.eye(2)[:, None], 0, 2)
    specs = ["random:states=300,actions=1", "multi_resolution:components=2", "multi_resolution:components=20", "chain"]
    yield from (vj.make_env(spec).sample(jax.random.key(0)) for spec in specs)
    yield from (river, river.sparse(), paying, vj.make_env("gym:id=FrozenLake-v1").sparse(), vj.FiniteBelief([river]))
    yield from (cls() for cls in (*AGENTS.entries.values(), *PRIORS.entries.values()))
    yield from (vj.VSRL(threshold=1), vj.LinearPrior(features=np.eye(2)), vj.BetaPrior().init(river.spec))
    yield vj.BetaPrior(log={"action": [0], "reward": [1]})


@pytest.mark.slow
def test_replace_keeps_all_that_it_is_not_given():
    for thing in things():
        again = dataclasses.replace(thing)
        assert jax.tree.structure(again) == jax.tree.structure(thing), type(thing)
        chex.assert_trees_all_close(jax.tree.leaves(again), jax.tree.leaves(thing), atol=1e-6)


def test_replace_changes_a_field_and_checks_it():
    river, paying = vj.make_env(RIVER), vj.TabularMDP(np.full((2, 1, 2), 0.5), np.eye(2)[:, None], 0, 2)
    longer = vj.optimal_value(vj.make_env("riverswim:states=3,horizon=7"))
    assert all(
        vj.optimal_value(dataclasses.replace(x, horizon=7)) == pytest.approx(longer) for x in (river, river.sparse())
    )
    assert dataclasses.replace(vj.VSRL(threshold=1), threshold=2).threshold == 2
    assert dataclasses.replace(vj.FiniteBelief([river] * 2), weights=[1, 3]).weights[1] == pytest.approx(0.75)
    for model, change, message in (
        (river, {"rewards": 2 * river.rewards}, "outside reward_range"),
        (river.sparse(), {"terminal_states": (1,)}, "must stay put"),
        (river.sparse(), {"transitions": np.ones((3, 2, 1))}, r"call \.dense"),
        (paying, {"rewards": paying.rewards + 1}, "noise=None"),
    ):
        with pytest.raises(vj.InputError, match=message):
            dataclasses.replace(model, **change)


@vj.component
class Network:
    """Its state has an equinox network, which holds functions, and a text."""

    def init(self, spec, key):
        return {
            "network": equinox.nn.MLP(spec.states, 2, 4, 1, key=key),
            "states": jnp.eye(spec.states),
            "name": "mine",
        }

    def plan(self, key, state):
        with jax.numpy_rank_promotion("allow"):
            chances = jax.nn.softmax(jax.vmap(state["network"])(state["states"]))
        return jnp.stack([chances] * 2), state, {}

    def update(self, key, state, trajectory):
        network = jax.tree.map(lambda x: 2 * x if equinox.is_array(x) else x, state["network"])
        return state | {"network": network}


@pytest.mark.slow
def test_a_state_may_hold_a_network_and_resumes(tmp_path):
    carry, history = vj.simulate(vj.seed_key(0, 1), toys.ENV, Network(), 4)
    assert isinstance(carry.state["network"], equinox.nn.MLP) and len(set(history["regret"].tolist())) == 4
    for episodes in (2, 4):
        results = vj.run(toys.ENV, Network(), seeds=2, episodes=episodes, out=tmp_path, progress=False)
    np.testing.assert_allclose(results.regret[0, 1], history["regret"], atol=1e-6)
    stored = vj.final_state(tmp_path, seed=1)
    np.testing.assert_allclose(stored["network"].layers[0].weight, carry.state["network"].layers[0].weight, 1e-6)
    live = vj.LiveAgent(Network(), 2, 2, 2)
    live.plan(), live.act(0), live.observe(0.0, 1), live.update()
    assert live.state["name"] == "mine"


if __name__ == "__main__":
    on_two_devices(sys.argv[1:])
