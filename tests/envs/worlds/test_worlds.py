"""Worlds: their episodes, the checks on them, and the two tasks of bsuite."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bsuite.environments import cartpole, mountain_car
from bsuite.experiments.cartpole_swingup import cartpole_swingup
from reference import quick_jit
from small_worlds import Corridor, Fixed, Follows

import vsrl_jax as vj
from vsrl_jax.agents.catalog import AGENTS
from vsrl_jax.envs.worlds.control import Car, Cart
from vsrl_jax.envs.worlds.episodes import rollout


def car_of(env):
    return Car(float(env._position), float(env._velocity), env._timestep)


def cart_of(env):
    return Cart(*map(float, env._state[:4]), round(env._state.time_elapsed * 100))


def compare_steps(key, world, env, state_of, choose):
    """Plays one of bsuite's episodes, and takes each of its steps from the same state. Gives the states and rewards."""
    now, rows = env.reset(), []
    while not now.last():
        state, action = state_of(env), choose(now.observation[0])
        now = env.step(action)
        rows.append((state, action, (state_of(env), now.observation[0], now.reward, now.last())))
    states, actions, expected = jax.tree.map(lambda *leaves: np.array(leaves), *rows)
    ours = quick_jit(jax.vmap(world.step, (None, 0, 0)))(key, states, actions)
    for own, theirs in zip(jax.tree.leaves(ours), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(own, theirs, rtol=1e-6, atol=1e-6)
    return expected[0], expected[2]


def test_mountain_car_follows_bsuite(key):
    rng, world = np.random.default_rng(0), vj.make_env("mountain_car")
    cars, _ = compare_steps(key, world, mountain_car.MountainCar(seed=0), car_of, lambda seen: 2 * int(seen[1] > 0))
    assert cars.position[-1] >= 0.5 and cars.position.min() == -1.2
    cars, _ = compare_steps(key, world, mountain_car.MountainCar(seed=1), car_of, lambda _: rng.integers(3))
    assert len(cars.position) == world.spec.horizon


def test_cartpole_swingup_follows_bsuite(key):
    rng, options = np.random.default_rng(0), {"height_threshold": -0.7, "x_reward_threshold": 0.6, "move_cost": 0.2}

    def pumping(seen):
        return rng.integers(3) if rng.random() < 0.3 else 1 - int(np.sign(seen[0] + seen[1] + 0.1 * seen[4] * seen[3]))

    world = vj.make_env({"name": "cartpole_swingup", **options})
    _, rewards = compare_steps(key, world, cartpole_swingup.CartpoleSwingup(**options, seed=0), cart_of, pumping)
    assert len(rewards) == world.spec.horizon


@pytest.mark.parametrize(
    ("start", "options"),
    [
        ((0.9, 0.47, 0.0, 0.0), {}),
        ((0.0, 0.5, 0.1, 0.0), {}),
        ((0.0, 0.5, 1.0, 0.0), {}),
        ((0.0, 0.47, 0.0, 0.0), {"x_reward_threshold": 0.3}),
        ((0.0, 0.5, 0.1, 0.0), {"height_threshold": 0.99}),
    ],
)
def test_each_condition_for_the_swingups_reward_is_bsuites(key, start, options):
    env = cartpole_swingup.CartpoleSwingup(**options, seed=0)
    first = env.reset()
    env._state, env.reset = cartpole.CartpoleState(*start, 0.0), lambda: first
    carts, rewards = compare_steps(key, vj.make_env({"name": "cartpole_swingup", **options}), env, cart_of, lambda _: 1)
    assert set(rewards) == {0, 1} and carts.position[-1] > 3


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("mountain_car", mountain_car.MountainCar(seed=0)),
        ("cartpole_swingup", cartpole_swingup.CartpoleSwingup(seed=0)),
    ],
)
def test_episodes_begin_as_in_bsuite(key, name, env):
    ours = quick_jit(jax.vmap(vj.make_env(name).reset))(jax.random.split(key, 2000))[1]
    theirs, levels = np.array([env.reset().observation[0] for _ in range(2000)]), [0, 0.5, 1]
    allowance = 5 * np.ptp(theirs, 0) / np.sqrt(2 * 2000) + 1e-6  # five standard errors between two uniform medians
    assert (abs(np.quantile(np.asarray(ours), levels, 0) - np.quantile(theirs, levels, 0)) <= allowance).all()


def test_nothing_counts_after_done_and_a_time_limit_is_no_ending(key):
    play = quick_jit(lambda action: rollout(key, Corridor(), Fixed(action)))
    right, left, astray = play(1), play(0), play(2)
    assert right.observations[:, 0].tolist() == [0, 1, 2, 2, 2] and right.rewards.tolist() == [0, 1, 0, 0]
    assert right.valid.tolist() == [1, 1, 0, 0] and right.done.tolist() == [0, 1, 0, 0]
    assert left.valid.all() and not left.done.any()
    assert np.isnan(astray.rewards.sum())


def test_uniform_earns_what_a_random_walk_does(key):
    history = quick_jit(lambda: vj.simulate(key, Corridor(), "uniform", 4000)[1])()
    assert history.keys() == {"reward", "episode_length"}
    # Half of the 16 sequences of four moves have two in a row to the right: 4 by step two, and 2 by each later one.
    assert history["reward"].mean() == pytest.approx(0.5, abs=4 * 0.5 / np.sqrt(4000))
    assert history["episode_length"].mean() == pytest.approx((4 * 2 + 2 * 3 + 10 * 4) / 16, abs=4 / np.sqrt(4000))


@pytest.mark.parametrize("name", sorted(AGENTS.entries.keys() - {"boot_dqn", "rd_dqn", "uniform"}))
def test_an_agent_that_needs_a_table_is_refused_by_name(name):
    with pytest.raises(vj.InputError, match=f"{name} cannot run here.*boot_dqn, rd_dqn, uniform"):
        vj.run(Corridor(), name, seeds=1, episodes=1)


def test_a_plan_that_gives_a_table_is_refused(key):
    with pytest.raises(vj.InputError, match=r"Follows cannot run here.*needs a Policy"):
        vj.simulate(key, Corridor(), Follows(jnp.ones((4, 3, 2)) / 2), 1)


def test_sound_worlds_and_policies_pass():
    vj.testing.check_world(Corridor())
    vj.testing.check_agent(Follows(Fixed(1)), "small_worlds:Corridor")
    with pytest.raises(AssertionError, match="from 0 to 1"):
        vj.testing.check_policy(Fixed(2), Corridor())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s, o, r, d: (s, o, r), r"must give \(state, observation, reward, done\), and it gave 3"),
        (lambda s, o, r, d: (s, o[0], r, d), r"shape \(\), and the spec says \(1,\)"),
        (lambda s, o, r, d: (s, {"x": o}, r, d), "observation from Spoiled.step must be an array"),
        (lambda s, o, r, d: (s + 0.5, o, r, d), r"state must keep.*int32\[\] and step float32\[\]"),
        (lambda s, o, r, d: ((s, s), o, r, d), "state must keep"),
        (lambda s, o, r, d: (s, o.astype(int), r, d), "observation must keep"),
        (lambda s, o, r, d: (s, o, o, d), r"reward.*one number, not float32\[1\]"),
        (lambda s, o, r, d: (s, o, r, 1.0 * d), "done.*one Boolean, not float32"),
        (lambda s, o, r, d: (s, o, r, True if d else None), "must trace under jit"),
        (lambda s, o, r, d: (s, o, jnp.nan, d), "reward from step 1 is NaN"),
        (lambda s, o, r, d: (s, o / (2 - s), r, d), "observation from step 2 is NaN or infinite"),
        (lambda s, o, r, d: (s, o, np.random.default_rng().random(), d), "same keys must give the same"),
    ],
)
@pytest.mark.slow
def test_check_world_names_the_fault(spoil, message):
    @vj.component
    class Spoiled(Corridor):
        def step(self, key, state, action):
            return spoil(*Corridor.step(self, key, state, action))

    with pytest.raises(AssertionError, match=message):
        vj.testing.check_world(Spoiled())


@pytest.mark.parametrize(
    ("members", "decorate", "message"),
    [
        ({"spec": Corridor.spec, "reset": Corridor.reset}, lambda cls: cls, "decorate the class"),
        ({"spec": Corridor.spec}, vj.component, "is no World: it lacks reset"),
        ({"spec": (1, 2, 4), "reset": Corridor.reset}, vj.component, "must be a WorldSpec, not a tuple"),
    ],
)
def test_half_a_world_is_refused(members, decorate, message):
    with pytest.raises(vj.InputError, match=message):
        vj.make_env(decorate(type("Half", (), {"step": Corridor.step, **members}))())


@pytest.mark.parametrize("sizes", [(4, 2, 3), ((0,), 2, 3), ((4,), 0, 3), ((4,), 2, 2.5)])
def test_bad_sizes_are_refused(sizes):
    with pytest.raises(vj.InputError, match="must be"):
        vj.WorldSpec(*sizes)
