"""Tasks that never reset."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_mean, quick_jit
from scipy import sparse

import vsrl_jax as vj
from vsrl_jax.mdp.policies import RandomPolicy

RIVER = "riverswim:horizon=5,continuing=true,period=3"
TWO_GAINS = {"transitions": np.eye(2)[:, None], "rewards": [[0.0], [1]], "initial": 0, "horizon": 4}


@vj.component
class Fixed:
    """Plays its `first` stage, and would swim left at the others."""

    first: jax.Array

    def init(self, spec):
        return ()

    def plan(self, key, state):
        return jnp.zeros((5, 6, 2)).at[..., 0].set(1).at[0].set(self.first), state, {}

    def update(self, key, state, trajectory):
        return state


def path(episode):
    return {"path": episode.trajectory.states, "valid": episode.trajectory.valid}


@pytest.fixture(scope="module")
def play():
    """The records of 500 seeds and 200 periods of a stationary policy."""
    env = vj.make_env(RIVER)
    keys = jax.random.split(jax.random.key(0), 500)
    run = quick_jit(jax.vmap(lambda key, first: vj.simulate(key, env, Fixed(first), 200, probes=[path])[1], (0, None)))
    return lambda right: jax.device_get(run(keys, jnp.tile(jnp.array([[1.0 - right, right]]), (6, 1))))


def test_the_optimal_stationary_policy_has_no_regret(play):
    history = play(1.0)
    assert not history["regret"].any() and history["reward"].mean() > 1


@pytest.mark.parametrize("right", [0.0, 0.9])
def test_regret_is_steps_times_gain_less_reward_up_to_the_bias(play, right):
    gain, bias, _ = vj.average_reward(vj.make_env("riverswim:horizon=5"))
    history = play(right)
    excess = history["regret"].sum(1) - (600 * gain - history["reward"].sum(1))
    assert history["regret"].sum(1).mean() > 3 * np.ptp(bias)
    assert abs(excess.mean()) <= np.ptp(bias) + 4 * excess.std() / 500**0.5
    # More exactly, the difference is the bias of where it began less that of where it ended.
    assert_mean(excess + (bias[history["path"][:, -1, -1]] - bias[history["path"][:, 0, 0]]), 0, 600 * 1e-5)


def test_a_period_starts_where_the_last_one_ended(play):
    history = play(0.9)
    np.testing.assert_array_equal(history["path"][:, 1:, 0], history["path"][:, :-1, 3])
    assert (history["valid"] == (np.arange(5) < 3)).all() and len(np.unique(history["path"][:, -1, 0])) == 6


def test_a_policy_object_draws_anew_at_each_step(key):
    @vj.component
    class Coin(Fixed):
        def plan(self, key, state):
            return RandomPolicy(2), state, {}

    env = vj.Continuing(vj.TabularMDP(np.ones((1, 2, 1)), [[0, 1]], 0, 50))
    regret = quick_jit(lambda key: vj.simulate(key, env, Coin(None), 20)[1]["regret"])(key)
    assert_mean((regret - 25) ** 2, 50 / 4)


@pytest.mark.slow
def test_a_run_resumes_bit_for_bit_and_is_reported_in_steps(tmp_path):
    settings = {"seeds": 5, "progress": False, "probes": [path]}
    whole = vj.run(RIVER, "psrl", episodes=20, **settings)
    for episodes in (10, 20):
        resumed = vj.run(RIVER, "psrl", episodes=episodes, out=tmp_path, **settings)
    for name in ("regret", "reward", "path"):
        np.testing.assert_array_equal(whole[name], resumed[name])
    paths = resumed["path"].values[0]
    np.testing.assert_array_equal(paths[:, 1:, 0], paths[:, :-1, -1])
    assert paths[:, 10, 0].any() and vj.final_state(tmp_path).visits.sum() == 60

    row = vj.summary(resumed).iloc[0]
    assert row.steps == 60 and row.final_regret == pytest.approx(resumed.regret[0, :, -2:].mean() / 3)
    axes = vj.plot.regret(resumed)
    assert axes.get_xlabel() == "Step" and axes.lines[0].get_xdata()[-1] == axes.get_xlim()[1] == 60


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["vsrl", "water_filling", "budget_ucb", "ucrl2", "rlsvi", "opsrl", "boot_dqn"])
def test_other_agents_can_be_traced_in_it(agent, key):
    assert jax.eval_shape(lambda: vj.simulate(key, RIVER, agent, 2)[1])["regret"].shape == (2,)


def test_an_agent_with_a_budget_counts_the_periods_steps():
    assert jax.eval_shape(vj.BudgetVSRL().init, vj.make_env(RIVER).spec).horizon == 3


def test_a_discount_allows_two_gains_and_a_users_own_period_stays_theirs():
    assert vj.Continuing(vj.TabularMDP(**TWO_GAINS, discount=0.9)).period == 4
    assert vj.make_env(f"{__name__}:seasons:period=7").horizon == 7


def seasons(period: int):
    return vj.TabularMDP(np.ones((1, 1, 1)), [[0]], 0, period)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: vj.Continuing(vj.TabularMDP(**TWO_GAINS)), "gain differs between states"),
        (lambda: vj.Continuing("riverswim:horizon=5", 6), "period=6 is longer than the horizon, 5"),
        (lambda: vj.Continuing("riverswim", 0), "period must be at least 1"),
        (lambda: vj.make_env("riverswim:period=3"), "needs continuing=true"),
        (lambda: vj.make_env("mountain_car:continuing=true"), "a world cannot"),
        (lambda: vj.Continuing(vj.ProductMDP([seasons(2), seasons(2)])), "a product cannot"),
        (lambda: vj.Continuing(vj.TabularMDP(np.ones((2, 1, 1, 1)), [[[0]]] * 2, 0, 2, stage_dependent=True)), "stage"),
        (lambda: vj.simulate(vj.seed_key(0, 0), RIVER, "psrl:prior.stage_dependent=true", 1), "stage-dependent prior"),
        (lambda: vj.run(RIVER, "psrl", probes="simple_regret", progress=False), "for episodes that reset"),
    ],
    ids=range(9),
)
def test_what_cannot_be_continuing_is_refused_by_name(make, message):
    with pytest.raises(vj.InputError, match=message):
        make()


@pytest.mark.slow
def test_drawn_and_sparse_tables_and_a_sweep_over_the_period(tmp_path):
    ring = vj.TabularMDP(
        [sparse.eye_array(9, format="csr"), sparse.csr_array(np.roll(np.eye(9), 1, 1))], range(9), 0, 4
    )
    history = vj.simulate(vj.seed_key(0, 0), vj.Continuing(ring, 2), "uniform", 30, probes=[path])[1]
    assert len(np.unique(history["path"])) == 9 and history["regret"].sum() > 0

    text = "agent = 'psrl'\nseeds = 5\nepisodes = 10\n[env]\nname = 'random'\nstates = 3\nhorizon = 4\n"
    (tmp_path / "s.toml").write_text(text + "continuing = true\nperiod = [2, 4]")
    results = vj.sweep(tmp_path / "s.toml", tmp_path / "out", progress=False)
    assert vj.summary(results).steps.tolist() == [20, 40] and (results.regret >= 0).all()


@pytest.mark.slow
def test_psrl_on_riverswim_has_the_regret_of_a_separate_implementation():
    """One in plain JAX, with its own draws and value iteration, had 86.8 +- 2.4 over 48 seeds."""
    results = vj.run("riverswim:horizon=40,continuing=true,period=20", "psrl", seeds=128, episodes=300, progress=False)
    assert_mean(results.regret[0].sum("episode"), 86.8, 2.4)
