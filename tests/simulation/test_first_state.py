"""Each seed's first state: its key, its spec, and a carry that is given instead."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from reference import quick_jit

import vsrl_jax as vj
from vsrl_jax.core.components import replace
from vsrl_jax.simulation.episodes import first_carry

LINEAR = "linear_bandit:arms=2,dimension=2"


@vj.component
class Shows(vj.BeliefAgent):
    """Records its first state, which is the features that it was shown."""

    def init(self, spec):
        return {"seen": spec.features.table.ravel()}

    def plan(self, key, state):
        return jnp.full((1, 1, 2), 0.5), state, state

    def update(self, key, state, trajectory):
        return state


@vj.component
class Draws(Shows):
    def init(self, spec, key):
        return super().init(spec) | {"drawn": jax.random.uniform(key)}


@pytest.mark.slow
def test_each_seed_starts_from_its_own_key_and_features():
    def truth(episode):
        return {"truth": episode.model.spec.features.table.ravel()}

    results = vj.run(LINEAR, [Shows(), Draws()], seeds=3, episodes=2, root_seed=5, probes=[truth], progress=False)
    assert np.array_equal(results.seen, results.truth) and len(np.unique(results.seen)) == 12
    keys = [jax.random.fold_in(jax.random.fold_in(jax.random.key(5), seed), 2) for seed in range(3)]
    assert results.drawn[1, :, 1].values.tolist() == [float(jax.random.uniform(key)) for key in keys]


def test_an_agent_that_asks_sees_its_seed_s_start(key):
    plain = vj.make_env("riverswim:states=2,horizon=1")

    @vj.component
    class StartsLast:
        spec = plain.spec

        def sample(self, key):
            return replace(plain, initial=jnp.array([0.0, 1.0]))

    @vj.component
    class Asks(vj.PSRL):
        def init(self, spec, key):
            return super().init(spec)

    starts = [first_carry(StartsLast(), agent, key).state.spec.initial.tolist() for agent in (Asks(), vj.PSRL())]
    assert starts == [[0, 1], [1, 0]]
    assert vj.LiveAgent(Asks(), 2, 2, 1).state.visits.shape == (3, 2)


def test_a_given_carry_is_the_one_that_a_run_goes_on_from(key):
    play = quick_jit(lambda carry: vj.simulate(key, LINEAR, "psrl", 3, carry)[0])
    trained = play(first_carry(vj.make_env(LINEAR), vj.PSRL(), key))
    assert play(trained._replace(episode=0 * trained.episode)).state.visits.sum() == 6


@vj.component
class Descends(Shows):
    """Takes one step down the slope of x^2 / 2 in each episode."""

    optimiser: optax.GradientTransformation = optax.sgd(0.5)
    squash: object = jnp.negative

    def init(self, spec):
        return jnp.ones(()), self.optimiser.init(jnp.ones(()))

    def plan(self, key, state):
        step, moments = self.optimiser.update(*state)
        return jnp.full((1, 1, 2), 0.5), (state[0] + step, moments), {"x": self.squash(state[0])}


@pytest.mark.slow
def test_a_field_may_hold_an_optimiser_or_a_function():
    for rate in (0.5, 0.25):
        results = vj.run(LINEAR, Descends(optimiser=optax.sgd(rate)), seeds=1, episodes=3, progress=False)
        assert results.x.values.ravel().tolist() == [-((1 - rate) ** step) for step in range(3)]
    scaled = Descends(squash=jax.tree_util.Partial(jnp.multiply, 2.0))
    assert jax.tree.leaves(scaled)[-1] == 2.0  # a function that is a pytree keeps its numbers as inputs
