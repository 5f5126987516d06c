"""An agent driven step by step: overruled, asked why, saved and restored."""

import json
import runpy

import distrax
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, stats
from toys import FIXTURES

import vsrl_jax as vj

MADE = runpy.run_path(str(FIXTURES / "make_live.py"))
ENV, make, advance = MADE["ENV"], MADE["make"], MADE["advance"]


def assert_same_state(one, other):
    for x, y in zip(jax.tree.leaves(one.state), jax.tree.leaves(other.state), strict=True):
        np.testing.assert_array_equal(x, y)


@pytest.mark.parametrize(
    "agent",
    ["psrl", "epsilon_greedy:epsilon=0.5", *(pytest.param(x, marks=pytest.mark.slow) for x in ("vsrl", "boot_dqn"))],
)
def test_restored_at_random_points_it_acts_as_if_it_had_never_stopped(agent, tmp_path):
    steady, killed = make(agent), make(agent)
    rng = np.random.default_rng(0)
    for call in range(120):
        assert advance(steady, call) == advance(killed, call)
        if rng.random() < 0.3:
            killed.save(tmp_path / "agent")
            killed = make(agent, seed=call)
            killed.restore(tmp_path / "agent")
    assert steady.episode == killed.episode == 20
    assert_same_state(steady, killed)


@pytest.mark.parametrize("agent", ["psrl", pytest.param("vsrl", marks=pytest.mark.slow)])
def test_a_file_of_version_1_goes_on(agent):
    live = make(agent)
    live.restore(FIXTURES / "live-1" / f"{agent}.npz")
    for call in range(MADE["CALLS"], 24):
        advance(live, call)
    assert live.episode == 4 and getattr(live.state, "belief", live.state).visits.sum() == 8


def test_always_overruled_it_ends_with_the_posterior_of_those_steps_as_a_log():
    live, rng, state, rows = make("psrl"), np.random.default_rng(0), 0, []
    for _ in range(15):
        live.plan()
        for _ in range(2):
            other = 0 if state == 2 else 1 - live.act(state)
            assert state != 2 or live.act(state) == 0
            rows.append((state, other, rng.normal(), rng.integers(3)))
            state = rows[-1][3]
            live.observe(rows[-1][2], state, action=other)
        live.update()
    log = dict(zip(("state", "action", "reward", "next_state"), zip(*rows, strict=True), strict=True))
    fitted = vj.warm_start("gaussian", ENV, log)
    np.testing.assert_array_equal(live.state.counts, fitted.counts)
    np.testing.assert_allclose(live.state.mean().rewards, fitted.mean().rewards, atol=1e-6)


def test_explain_gives_the_posterior_of_a_bandit_and_changes_nothing():
    arms = vj.TabularMDP(np.ones((1, 3, 1)), [[0, 0, -np.inf]], 0, 1, noise=vj.GaussianNoise())
    belief = vj.warm_start("gaussian", arms, {"action": [1] * 3, "reward": [1.0] * 3})
    asked, unasked = (vj.LiveAgent.on(arms, "psrl", belief) for _ in range(2))
    for _ in range(5):
        asked.plan(), unasked.plan()
        table = asked.explain(0)
        assert table.chance[asked.act(0)] == 1 == table.chance[unasked.act(0)]
        for live in (asked, unasked):
            live.observe(0.0, 0, action=1)
            live.update()
    mean, deviation = 3 / 8, 8**-0.5  # after seven rewards that sum to 3
    first_is_best = stats.norm.cdf(-mean / np.hypot(1, deviation))
    expected = [[0, 1, first_is_best], [mean, deviation, 1 - first_is_best], [np.nan, np.nan, 0]]
    np.testing.assert_allclose(table[["value", "deviation", "chance_best"]], expected, atol=4 / 1024**0.5)


def coins(chances):
    return vj.TabularMDP(np.ones((1, 3, 1)), chances[None], 0, 1, (0, 1), noise=vj.BernoulliNoise())


@pytest.mark.parametrize("kind", ["beta", pytest.param("particles", marks=pytest.mark.slow)])
def test_the_constructor_takes_a_fitted_belief(kind, tmp_path):
    prior = "beta" if kind == "beta" else vj.ParametricBelief(distrax.Uniform(jnp.zeros(3), 1), coins)
    log = {"action": np.repeat([0, 1, 2], 100), "reward": 1.0 * (np.arange(100) < [[20], [30], [90]]).ravel()}
    agent = vj.PSRL(vj.warm_start(prior, coins(jnp.zeros(3)), log))
    live = vj.LiveAgent(agent, states=1, actions=3, horizon=1, reward_range=(0, 1))
    for _ in range(5):
        live.plan()
        assert live.act(0) == 2
        live.observe(1.0, 0, terminated=True)
        live.update()
        live.save(tmp_path / "agent.npz")
        live.restore(tmp_path / "agent.npz")
    assert live.state.visits.sum() == 305


def test_a_discount_reaches_the_belief_and_gymnasiums_table():
    spec = vj.LiveAgent("psrl", 2, 2, discount=0.5).state.spec
    assert (spec.horizon, spec.discount) == (10, 0.5)
    lake = vj.from_gymnasium(gymnasium.make("FrozenLake-v1"), check=False, discount=0.5)
    endless = vj.from_gymnasium(gymnasium.make("FrozenLake-v1").unwrapped, check=False, discount=0.5)
    assert (lake.horizon, endless.horizon, vj.LiveAgent.on(lake, "psrl").state.spec.discount) == (100, 10, 0.5)


@pytest.mark.slow
def test_sparse_counts_grow_when_the_real_thing_has_more_next_states(tmp_path):
    env = vj.TabularMDP([sparse.eye_array(300, format="csr")], np.zeros(300), 0, 1)
    live = vj.LiveAgent.on(env, "psrl")
    for following in range(3):
        live.plan(), live.act(0), live.observe(0.0, following), live.update()
    live.save(tmp_path / "agent.npz")
    later = vj.LiveAgent.on(env, "psrl")
    later.restore(tmp_path / "agent.npz")
    assert later.state.counts.shape[-1] < 300 and later.state.dense().counts[0, 0, :4].tolist() == [1, 1, 1, 0]


def test_a_bad_step_is_refused_and_can_be_given_again():
    live = make("psrl")
    live.plan()
    live.act(2)
    for options, message in [
        ({"action": 1}, "action 1 is forbidden in state 2"),
        ({"action": 2}, "unknown action 2"),
        ({"action": "order"}, "unknown action 'order'"),
        ({"terminated": True}, "no terminal state"),
    ]:
        with pytest.raises(vj.InputError, match=message):
            live.observe(0.0, 1, **options)
    live.observe(0.0, 1), live.act(1), live.observe(0.0, 1)
    with pytest.raises(vj.InputError, match="at most 2 steps"):
        live.act(1)
    with pytest.raises(vj.InputError, match="prior of its own"):
        vj.LiveAgent.on(ENV, "psrl:prior=normal_gamma", "gaussian")


def test_a_file_that_is_damaged_or_anothers_is_refused_and_nothing_changes(tmp_path):
    path, live = tmp_path / "agent.npz", make("psrl")
    live.save(path)
    for other, message in [
        (make("greedy"), "agent.name is psrl"),
        (vj.LiveAgent.on(ENV, "psrl", "gaussian:variance=2"), "variance is 1"),
        (vj.LiveAgent.on(vj.Continuing(ENV.env, 3), "psrl", "gaussian"), "period is 2"),
        (vj.LiveAgent("psrl:prior=gaussian", 4, 2, 3), "states is 3"),
    ]:
        with pytest.raises(vj.InputError, match=f"another agent's: its .*{message}"):
            other.restore(path)

    whole, arrays, state = path.read_bytes(), dict(np.load(path)), live.state
    for place in range(0, len(whole), 7):
        path.write_bytes(whole[:place])
        with pytest.raises(vj.InputError, match="damaged"):
            live.restore(path)
    assert live.state is state
    for place in range(0, len(whole), 7):  # some bytes, such as a date's, do not matter
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            live.restore(path)
        except vj.InputError as error:
            assert "damaged" in str(error)
        for x, y in zip(jax.tree.leaves(live.state), jax.tree.leaves(state), strict=True):
            np.testing.assert_array_equal(x, y)
    np.savez(path, **arrays | {"state.visits": np.zeros((3, 1), np.int32)})
    with pytest.raises(vj.InputError, match="visits has the shape"):
        live.restore(path)
    np.savez(path, **arrays | {"header": json.dumps({"live_agent_version": 2})})
    with pytest.raises(vj.InputError, match="version 2"):
        live.restore(path)


def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space left")

    live = make("psrl")
    live.save(tmp_path / "agent.npz")
    before = (tmp_path / "agent.npz").read_bytes()
    monkeypatch.setattr(np, "savez_compressed", full_disk)
    with pytest.raises(OSError, match="no space"):
        live.save(tmp_path / "agent.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_going_past_a_budget_warns_once():
    live = make("budget_ucb:budget=1")
    with pytest.warns(UserWarning, match="budget=1") as caught:
        for call in range(18):
            advance(live, call)
        jax.eval_shape(lambda: vj.simulate(vj.seed_key(0, 0), ENV, "budget_ucb:budget=1", 2))
    assert len([x for x in caught if "budget=1" in str(x.message)]) == 2
