"""gymnax's environments. It needs JAX below 0.12, so most of these run only on the oldest Python."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import quick_jit
from small_worlds import Fixed

import vsrl_jax as vj
from vsrl_jax.envs.worlds.episodes import rollout
from vsrl_jax.envs.worlds.protocols import WorldSpec


@pytest.fixture
def gymnax():
    with jax.numpy_rank_promotion("allow"):
        yield pytest.importorskip("gymnax")


def test_without_gymnax_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax.environments.environment", None)
    with pytest.raises(vj.InputError, match=r"pip install gymnax.*\[gymnax\]"):
        vj.make_env("gymnax:id=CartPole-v1")


@pytest.mark.parametrize(("limit", "falls"), [(3, False), (30, True)])
def test_an_episode_ends_on_its_own_last_observation_and_a_time_limit_is_not_done(key, gymnax, limit, falls):
    world, (env, params) = (
        vj.make_env(f"gymnax:id=CartPole-v1,max_steps_in_episode={limit}"),
        gymnax.make("CartPole-v1"),
    )
    assert vars(world.spec) == vars(WorldSpec((4,), 2, limit))
    episode = quick_jit(lambda: rollout(key, world, Fixed(1)))()
    state = type(env.reset(key, params)[1])(0, *episode.observations[0])
    step, seen, fallen = jax.jit(env.step_env), [], False
    while len(seen) < limit and not fallen:
        observation, state, _, fallen, _ = step(key, state, 1, params)
        seen.append(observation)
    assert episode.done.any() == fallen == falls and episode.valid.sum() == episode.rewards.sum() == len(seen)
    np.testing.assert_allclose(episode.observations[1 : len(seen) + 1], seen, atol=1e-5)


def test_wrappers_are_kept_and_numbered_states_are_one_hot(key, gymnax):
    from gymnax.wrappers.purerl import StickyActionWrapper

    env, params = gymnax.make("CartPole-v1")
    stuck = vj.from_gymnax(StickyActionWrapper(env, 1.0), params, horizon=3)
    assert quick_jit(lambda: rollout(key, stuck, Fixed(1)))().observations[-1, 1] < -0.4  # pushed left, as at first
    lake = vj.make_env("gymnax:id=FrozenLake-misc,horizon=2")
    np.testing.assert_array_equal(lake.reset(key)[1], jnp.arange(16) == 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("id=Cartpole", "Did you mean 'CartPole-v1'"),
        ("id=Pendulum-v1", "needs Discrete"),
        ("id=CartPole-v1,horizon=501", "resets after 500 steps"),
        ("id=CartPole-v1,gravty=1", "gravty.*gravity"),
        ("id=CartPole-v1,gravity=strong", "gravity='strong'"),
    ],
)
def test_refusals(gymnax, options, message):
    with pytest.raises(vj.InputError, match=message):
        vj.make_env(f"gymnax:{options}")


def test_a_sweep_over_a_parameter_is_stored_and_recognised(gymnax, tmp_path):
    envs = [f"gymnax:id=CartPole-v1,horizon=20,force_mag={force}" for force in (0, 50)]
    results, again = (vj.run(envs, "uniform", seeds=4, episodes=5, out=tmp_path, progress=False) for _ in range(2))
    gentle, rough = results.reward.mean(["seed", "episode"]).values
    assert gentle > rough + 5 and again.reward.equals(results.reward)


def clock_env(**methods):
    """Shows the time, pays 1 a step and stops at 10. Keywords replace its methods."""
    from gymnax.environments import environment, spaces

    def show(self, time):
        return jnp.ones(1) * time

    def step_env(self, key, state, action, params):
        return self.show(state.time + 1), environment.EnvState(time=state.time + 1), 1.0, jnp.array(False), {}

    usual = {"show": show, "step_env": step_env, "default_params": environment.EnvParams(max_steps_in_episode=10)}
    usual["reset_env"] = lambda self, key, params: (self.show(0), environment.EnvState(time=0))
    usual["action_space"] = lambda self, params=None: spaces.Discrete(2)
    return type("Clock", (environment.Environment,), usual | methods)()


def viewed(env, view):
    """Through a wrapper that forgets `final_observation`."""
    from gymnax.wrappers.purerl import GymnaxWrapper

    class Viewed(GymnaxWrapper):
        def reset(self, key, params=None):
            observation, state = self._env.reset(key, params)
            return view(observation), state

        def step(self, key, state, action, params=None):
            observation, *rest = self._env.step(key, state, action, params)
            return view(observation), *rest

    return Viewed(env)


def played(world, action=0):
    return quick_jit(lambda: rollout(jax.random.key(0), world, Fixed(action)))()


def test_observations_are_those_that_the_wrapper_gives(gymnax):
    from gymnax.wrappers import FlattenObservationWrapper, LegacyStepAPIWrapper

    rescaled = played(vj.from_gymnax(viewed(clock_env(), lambda seen: seen / 10 - 1)))
    np.testing.assert_allclose(rescaled.observations[:, 0], np.minimum(np.arange(11), 9) / 10 - 1, atol=1e-6)
    pair = clock_env(show=lambda self, time: {"up": jnp.ones(1) * time, "down": -jnp.ones(1) * time})
    joined = viewed(pair, lambda seen: jnp.concatenate([seen["up"], seen["down"]]))
    assert played(vj.from_gymnax(joined)).observations[2].tolist() == [2, -2]
    for wrapper in (FlattenObservationWrapper, LegacyStepAPIWrapper):
        episode = played(vj.from_gymnax(wrapper(clock_env())))
        assert episode.observations[:, 0].tolist() == list(range(11)) and episode.rewards.sum() == 10


def test_truncation_ends_an_episode(gymnax):
    from gymnax.wrappers import LegacyStepAPIWrapper

    env = clock_env(is_truncated=lambda self, state, params: state.time >= 4)
    for given in (env, LegacyStepAPIWrapper(env)):
        assert played(vj.from_gymnax(given)).rewards.sum() == 4


def test_parameters_without_a_limit_and_gymnasiums_space(gymnax):
    import gymnasium

    env = clock_env(
        is_truncated=lambda self, state, params: jnp.array(False),
        action_space=lambda self, params=None: gymnasium.spaces.Discrete(2),
    )
    assert played(vj.from_gymnax(env, {"wind": 0.0}, horizon=5)).rewards.sum() == 5
    with pytest.raises(vj.InputError, match="needs horizon"):
        vj.from_gymnax(env, {"wind": 0.0})


def test_an_option_takes_the_type_of_its_parameter(gymnax):
    assert played(vj.make_env("gymnax:id=FrozenLake-misc,desc=[SFFFFFG],is_slippery=no"), 2).valid.sum() == 6
    chain = vj.make_env("gymnax:id=DiscountingChain-bsuite,reward_timestep=[1,2,3,4,5],horizon=2")
    assert played(chain, 1).rewards.sum() == 1


def test_a_gymnax_environment_that_cannot_run_in_float64_says_so():
    pytest.importorskip("gymnax")

    def play(name):
        return jax.eval_shape(lambda key: vj.simulate(key, f"gymnax:id={name}", "uniform", 1)[1], jax.random.key(0))

    with jax.enable_x64():
        assert play("CartPole-v1")["reward"].dtype == np.float64
        with pytest.raises(vj.InputError, match="does not run in float64"):
            play("UmbrellaChain-bsuite")


def test_an_environment_with_no_time_limit_needs_a_horizon(key, gymnax):
    env, params = gymnax.make("CartPole-v1")
    endless = params.replace(max_steps_in_episode=jnp.inf)
    assert vj.simulate(key, vj.from_gymnax(env, endless, 3), "uniform", 1)[1]["episode_length"] == 3
    for limit in (jnp.inf, -jnp.inf, jnp.nan, 10**12):
        with pytest.raises(vj.InputError, match="max_steps_in_episode"):
            vj.from_gymnax(env, params.replace(max_steps_in_episode=limit))
        with pytest.raises(vj.InputError, match="max_steps_in_episode"):
            vj.make_env(f"gymnax:id=CartPole-v1,max_steps_in_episode={limit}")
