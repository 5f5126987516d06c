"""What tracing shows of a configuration: its fingerprint and its memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from toys import TWO_CORES, Fixed, launch_of, run, working_set

import vsrl_jax as vj
from vsrl_jax.experiments.describing.configs import configure
from vsrl_jax.experiments.describing.experiment import Experiment
from vsrl_jax.experiments.running import batching
from vsrl_jax.experiments.running.programs import Program
from vsrl_jax.experiments.tracing import jaxprs
from vsrl_jax.experiments.tracing.jaxprs import footprint


def test_a_fingerprint_sees_every_constant_and_no_order():
    def of(function):
        return jaxprs.fingerprint(jax.make_jaxpr(function)(1.0), []).digest

    table = np.arange(5000.0)
    edited = np.where(table == 2500, 0, table)
    different = [
        *(lambda x, t=t: jax.lax.scan(lambda c, _: (c + (x * t).sum(), None), x, length=2)[0] for t in (table, edited)),
        *(lambda x, n=n: jax.lax.fori_loop(0, n, lambda _, c: c * c, x) for n in (2, 3)),
        *(jax.jit(lambda x, c=c: x + c) for c in (1.0, 1.0 + 1e-7)),
        *(lambda x: x - 2, lambda x: 2 - x),
    ]
    assert len(set(map(of, different))) == len(different)
    assert of(lambda x: (jnp.sin(x), jnp.cos(x))) == of(lambda x: (jnp.exp(x), jnp.cos(x), jnp.sin(x))[:0:-1])


def test_agents_that_options_cannot_tell_apart_get_their_own_results():
    def made(tilt):
        @vj.component
        class Twin(toys.Coin):
            def plan(self, key, state):
                return toys.Coin(tilt).plan(key, state)

        return Twin()

    entries = launch_of(agent=[made(0), made(1), made(0)]).manifest["configs"]
    assert entries[0]["key"] == entries[2]["key"] != entries[1]["key"]


def test_memory_is_read_from_the_program(monkeypatch):
    @vj.component
    class Hungry(toys.Coin):
        def plan(self, key, state):
            return *super().plan(key, state)[:2], {"sorted": jnp.sort(jax.random.normal(key, (40_000, 40_000)))[0, 0]}

    monkeypatch.delattr(Program, "compile")
    with pytest.raises(vj.InputError, match=r"one seed of Hungry needs about \d+\.\d GB"):
        launch_of(agent=Hungry())
    drawn = configure(Experiment(["random:states=100,actions=5,horizon=2"], ["uniform"]))[0]
    assert working_set(drawn) >= 4 * 100 * 5 * 100  # the true model's transitions


def test_pairs_that_are_only_summed_take_no_memory():
    def of(function):
        return footprint(
            jax.make_jaxpr(lambda x: function(jnp.where(x[None] > 0, x[:, None] - x[None], 0)))(np.ones(1000))
        )

    assert of(lambda pairs: pairs.sum(0)) < 40_000 and of(lambda pairs: jnp.sort(pairs).sum(0)) >= 4_000_000
    (config,) = configure(Experiment(["riverswim"], ["vsrl"]))
    assert batching.choose_width(working_set(config), 256, TWO_CORES, 32) == 8


def test_an_agents_numbers_count_where_its_options_do_not_show_them(tmp_path):
    @vj.component
    class Scaled(Fixed):
        scale: object = None

        def plan(self, key, state):
            return Fixed.plan(self, key, state)[0], state, {"scaled": self.scale(1.0)}

    agents = [Scaled(scale=jax.tree_util.Partial(jnp.multiply, factor)) for factor in (2.0, 3.0)]
    assert run(agents=agents).scaled[:, 0, 0].values.tolist() == [2, 3]
