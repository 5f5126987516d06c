"""Users' own components work as written, or are refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import assert_mean, quick_jit, random_mdp

import vsrl_jax as vj
from vsrl_jax.core.components import replace


@vj.component
class Bare:
    """Has what `Model` asks for, and no more."""

    inner: vj.TabularMDP

    @property
    def spec(self):
        return self.inner.spec

    def optimal_q(self):
        return self.inner.optimal_q()

    def policy_value(self, policy):
        return self.inner.policy_value(policy)

    def rollout(self, key, policy):
        return self.inner.rollout(key, policy)

    def mix(self, other, weight):
        return Bare(self.inner.mix(other.inner, weight))


@vj.component
class BareBelief:
    inner: vj.Belief

    def sample(self, key):
        return Bare(self.inner.sample(key))

    def mean(self):
        return Bare(self.inner.mean())

    def source(self, key, count):
        return vj.plug_in_source(self, key, count)

    def update(self, key, trajectory):
        return BareBelief(self.inner.update(key, trajectory))


def bare_agent(distortion):
    belief = BareBelief(vj.GaussianPrior().init(random_mdp(0).spec))
    return vj.VSRL(belief, distortion=distortion, samples=2)


@pytest.mark.parametrize("distortion", ["q_star", "regret", "reached_q", "bellman", "value_equivalence", "proper"])
def test_a_bare_model_serves_each_distortion_or_is_refused_by_name(key, distortion):
    def trace():
        return jax.eval_shape(lambda key: vj.simulate(key, Bare(random_mdp(0)), bare_agent(distortion), 1)[1], key)

    if distortion in ("q_star", "regret"):
        assert trace()["regret"].shape == (1,)
    else:
        with pytest.raises(vj.InputError, match="Bare"):
            trace()


@pytest.mark.parametrize("distortion", [vj.ReachedQ(), vj.ValueEquivalence()], ids=str)
def test_a_model_with_a_backup_has_the_costs_of_its_table(key, distortion):
    @vj.component
    class Backed(Bare):
        def backup(self, values, stage=0):
            return self.inner.backup(values, stage)

    tables, costs = reference.stacked([random_mdp(seed) for seed in range(3)]), quick_jit(distortion.costs)
    np.testing.assert_allclose(costs(Backed(tables), Backed(tables)), costs(tables, tables), atol=1e-6)


def test_information_names_what_a_bare_model_lacks(key):
    agent = bare_agent("q_star")
    with pytest.raises(vj.InputError, match="log_likelihood, which a Bare lacks"):
        jax.eval_shape(lambda key: vj.theory.information(key, agent, agent.init(random_mdp(0).spec)), key)


@vj.component
class Coin:
    """Takes the action of the stage's parity with chance 0.8 in state 0, and otherwise action 0."""

    def act(self, key, observation, stage):
        return jnp.where((observation == 0) & jax.random.bernoulli(key, 0.8), stage % 2, 0)


@vj.component
class Fixed:
    policy: vj.Policy
    tables: tuple[jax.Array, ...] = ()

    def init(self, spec):
        return ()

    def plan(self, key, state, clock):
        return self.policy, state, {"now": clock.episode, "end": clock.episodes, "sum": sum(map(jnp.sum, self.tables))}

    def update(self, key, state, trajectory):
        return state


def test_a_random_policy_has_the_regret_of_its_probabilities_and_sees_the_clock(key):
    mdp, table = random_mdp(0), np.tile([1.0, 0], (3, 3, 1))
    table[1, 0] = 0.2, 0.8
    agent = Fixed(Coin(), (jnp.ones(2), jnp.ones(3)))
    history = quick_jit(lambda agent: vj.simulate(key, mdp, agent, 2000, total=5000)[1])(agent)
    assert_mean(history["regret"], reference.value(mdp, reference.greedy(mdp)) - reference.value(mdp, table))
    assert_mean(history["reward"], reference.value(mdp, table))
    assert np.array_equal(history["now"], np.arange(2000)) and (history["end"] == 5000).all()
    assert (history["sum"] == 5).all()


def test_an_action_out_of_range_has_no_regret(key):
    @vj.component
    class Wild:
        def act(self, key, observation, stage):
            return observation

    assert np.isnan(quick_jit(lambda key: vj.simulate(key, random_mdp(0), Fixed(Wild()), 1))(key)[1]["regret"]).all()
    with pytest.raises(AssertionError, match="from 0 to 1"):
        vj.testing.check_policy(Wild())


def test_the_model_check_catches_a_wrong_q():
    @vj.component
    class Wrong(Bare):
        def optimal_q(self):
            return self.inner.optimal_q() + 0.1

    with pytest.raises(AssertionError, match="must have the value V"):
        vj.testing.check_model(Wrong(random_mdp(0)))


@pytest.mark.slow
def test_an_environment_with_a_float_field_gives_its_successors():
    @vj.component
    class Slippery:
        slip: float = 0.2

        @property
        def spec(self):
            return self.sample(None).spec

        def sample(self, key):
            stay = jnp.eye(3)
            moves = jnp.stack([stay, self.slip * stay + (1 - self.slip) * jnp.roll(stay, 1, 1)], 1)
            return vj.TabularMDP(moves, np.array([0, 0, 1.0]), 0, 4, (0, 1)).sparse()

    def width(episode):
        return {"width": episode.state.counts.shape[-1]}

    prior = "beta:known_successors=true"
    results = vj.run(Slippery(), "psrl", prior=prior, seeds=4, episodes=60, probes=[width], progress=False)
    assert (results.width == 2).all() and results.regret[..., -10:].mean() < 0.3 * results.regret[..., :3].mean()


def test_an_offset_in_the_rewards_cancels(key):
    """Both rivers have rewards that float32 holds exactly, and the policies are the same."""
    river = vj.make_env("riverswim")
    river = replace(river, rewards=jnp.round(river.rewards * 256) / 256, reward_range=None)
    regret = quick_jit(lambda mdp, table: vj.simulate(key, mdp, Fixed(table), 1)[1]["regret"][0])
    best = reference.greedy(river)
    for table in (best, 0.999 * best + 0.0005, np.full_like(best, 0.5)):
        expected = reference.value(river, best) - reference.value(river, table)
        assert regret(replace(river, rewards=river.rewards + 1e4), table) == pytest.approx(expected, abs=2e-5)
