"""Components that hold code of the user's own."""

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import quick_jit

import vsrl_jax as vj

WAGE = 1.0


@jax.jit
def wage():
    return jnp.float32(WAGE)


@vj.component
class Bonus:
    def observe(self, key, model, trajectory):
        return trajectory.rewards + WAGE


def holding(thing, pay):
    @vj.component
    class Holder:
        held: object
        spec = vj.WorldSpec((), 2, 4)

        def reset(self, key):
            return 0, 0

        def step(self, key, time, action):
            return time + 1, time + 1, pay(self.held), False

    return Holder(thing)


def earned(env):
    return float(vj.run(env, "uniform", seeds=2, episodes=2, progress=False).reward.mean())


@pytest.mark.parametrize(
    "env",
    [vj.TabularMDP(np.ones((1, 1, 1)), [[0]], 0, 4, noise=Bonus()), holding(None, lambda _: wage())],
    ids=["inside our jit", "inside their jit"],
)
@pytest.mark.slow
def test_an_edited_global_is_never_stale(env, key, monkeypatch):
    for value in (1.0, 3.0):
        monkeypatch.setitem(globals(), "WAGE", value)
        assert earned(env) == 4 * value
        assert quick_jit(lambda: vj.simulate(key, env, "uniform", 1)[1]["reward"])() == 4 * value


def test_a_field_may_hold_a_plain_object_or_an_equinox_network(key):
    class Simulator:
        def pay(self):
            return 2.0

    assert earned(holding(Simulator(), lambda simulator: simulator.pay())) == 8
    network = equinox.nn.MLP(2, "scalar", 4, 1, key=key)
    world = holding({"net": network}, lambda held: held["net"](jnp.ones(2)))
    assert earned(world) == pytest.approx(4 * float(network(jnp.ones(2))), rel=1e-5)
    assert len(jax.tree.leaves(world)) == 4  # its weights stay inputs of the program
