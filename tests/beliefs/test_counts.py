"""A belief with sparse rows is the dense belief."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_mean, quick_jit
from scipy import stats

import vsrl_jax as vj
from vsrl_jax.beliefs import counts, priors
from vsrl_jax.beliefs.logs.reading import read_log
from vsrl_jax.channels.gaussian.backups.sources import backups_of
from vsrl_jax.core.components import replace
from vsrl_jax.envs import drawn, outcomes
from vsrl_jax.experiments.describing.configs import Experiment, configure
from vsrl_jax.experiments.tracing.traces import Tracer
from vsrl_jax.sampling.gamma import sample_with_sticks

S, A, H = 7, 2, 12
LEVEL = 1e-4


@pytest.fixture
def always_sparse(monkeypatch):
    """Wherever an agent allows it, however few the states."""
    monkeypatch.setattr(priors, "is_faster", lambda spec, _: spec.widest_row is not None)


def is_sparse(belief):
    return isinstance(belief.count_layout, counts.SparseCounts)


def world(**options):
    rng = np.random.default_rng(0)
    table = np.zeros((S, A, S))
    for state in range(S):
        table[state][:, (state + np.array([0, 1, 3])) % S] = rng.dirichlet(np.ones(3), A)
    rewards = rng.uniform(size=(S, A))
    rewards[list(options.get("terminal", ()))] = 0
    return vj.TabularMDP(table, rewards, 0, H, (0, 1), **options)


def both(prior, env, episodes=3):
    """The sparse and the dense posterior after the same episodes."""
    sparse, dense = (vj.make_prior(prior).init(model.spec) for model in (env.sparse(), env))
    assert is_sparse(sparse) and not is_sparse(dense)

    def learn(beliefs, key):
        episode = env.rollout(key, jnp.full((H, S, A), 1 / A))
        return [belief.update(key, episode) for belief in beliefs], None

    keys = jax.random.split(jax.random.key(1), episodes)
    return quick_jit(lambda beliefs: jax.lax.scan(learn, beliefs, keys)[0])([sparse, dense])


LOG = {"state": [0, 0, 0, 2], "action": [1, 1, 1, 0], "reward": [0, 1, 1, 0], "next_state": [5, 5, 1, 2]}
CASES = {
    "plain": ("beta", {}),
    "terminal, stages, stronger": ("gaussian:stage_dependent=true,concentration=0.4", {"terminal": [4]}),
    "log": ({"name": "beta", "log": LOG}, {}),
    "hubs": ({"name": "beta", "log": LOG}, {}),
    "hubs, stages": (
        {"name": "gaussian", "stage_dependent": True, "log": LOG | {"stage": [0, 0, 3, 1]}},
        {"terminal": [4]},
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_counts_means_variances_and_decoded_models_are_the_dense_ones(always_sparse, monkeypatch, key, case):
    monkeypatch.setattr(counts, "hubs_in", lambda _: (1, 4) if "hubs" in case else ())
    sparse, dense = both(CASES[case][0], world(**CASES[case][1]), 6)
    assert np.array_equal(sparse.dense().counts, dense.counts)
    guide = jnp.broadcast_to(jnp.array([2, 0.5, 2, 0, 1, 0, 1.5]), dense.visits.shape[:-1])  # with ties at both ends
    signal, drawn = jax.random.normal(key, dense.visits.shape), sparse.sample(key)

    def figures(belief, drawn):
        backups, ones = backups_of(key, belief, guide), jnp.ones_like(signal)
        models = (belief.mean(), backups.raised(2 * ones), backups.decoded(signal, ones, jnp.ones(())))
        tables = [(model.dense().transitions, model.rewards, model.optimal_q()) for model in models]
        return tables, backups.variances, backups.deviations(drawn)

    found, expected = quick_jit(figures)(sparse, drawn), quick_jit(figures)(dense, drawn.dense())
    jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, 1e-5, 2e-5), found, expected)


@pytest.mark.parametrize("concentration", [None, 0.02, 0.6])
def test_draws_have_the_dirichlets_marginals_covariances_and_values(always_sparse, key, concentration):
    sparse, dense = both(vj.BetaPrior(concentration=concentration), world(), 1)
    if concentration == 0.02:  # the most visited cell becomes a hub, with what it has counted
        sparse = sparse.with_room(0, (int(dense.visits.argmax()),))

    def draws(belief):
        def one(key):
            model = belief.sample(key)
            return model.dense().transitions, vj.optimal_value(model)

        return jax.vmap(one)(jax.random.split(key, 10_000))

    (rows, values), shapes = jax.device_get(quick_jit(draws)(sparse)), np.asarray(dense.concentration, float)
    for cell in (np.unravel_index(pick(dense.visits), (S, A)) for pick in (np.argmin, np.argmax)):
        own, total, row = shapes[cell], shapes[cell].sum(), rows[:, *cell].astype(float)
        for state in range(S):
            # A Beta of such small shapes has much of its mass nearer to 0 and 1 than float32 can see.
            law = stats.beta(own[state], total - own[state])
            inner, (low, high) = row[(row[:, state] > 1e-3) & (row[:, state] < 0.999), state], law.cdf([1e-3, 0.999])
            assert stats.kstest((law.cdf(inner) - low) / (high - low), "uniform").pvalue > LEVEL
            assert stats.binomtest(len(inner), len(row), high - low).pvalue > LEVEL
        mean, errors = own / total, row - own / total
        assert_mean(errors[:, :, None] * errors[:, None], (np.diag(mean) - np.outer(mean, mean)) / (total + 1))
    assert stats.ks_2samp(values, quick_jit(draws)(dense)[1]).pvalue > LEVEL


@pytest.mark.parametrize("strength", [0.25, 1, 4])
def test_the_last_piece_of_the_stick_is_below_float32s_precision(key, strength):
    """Each break keeps a Beta(c, 1) part, whose mean is c / (c + 1) and whose log has the mean -1 / c."""
    sticks = counts.sticks_for(strength)
    assert (strength / (strength + 1)) ** (sticks - 1) <= np.finfo(np.float32).eps
    chances, _ = sample_with_sticks(*jax.random.split(key), *jnp.zeros((2, 4000, 1), int), strength, sticks, 10**6)
    assert_mean(np.log(np.asarray(chances[:, -1], float) + 1e-37), -(sticks - 1) / strength)
    # Pieces land on distinct states here, so a draw is as uneven as one from the Dirichlet process.
    assert_mean((np.asarray(chances, float) ** 2).sum(1), 1 / (strength + 1))


def test_one_cell_with_many_next_states_widens_no_other(key):
    states, seen = 3000, np.arange(1000)
    log = {"state": 7 + 0 * seen, "action": 1 + 0 * seen, "reward": 0.0 * seen, "next_state": seen}
    belief = vj.warm_start("gaussian", f"random:states={states},actions=2,horizon=3", log)
    belief = belief.after(read_log({name: column[:100] for name, column in log.items()}), belief.spec)
    assert belief.count_layout.hubs == (15,) and belief.counts.shape[-1] == 24
    values = np.arange(states, dtype=float)
    found = quick_jit(lambda belief: belief.mean().backup(values))(belief)
    np.testing.assert_allclose(found[7], [values.mean(), (seen.sum() + seen[:100].sum() + values.mean()) / 1101], 1e-5)


@pytest.mark.slow
def test_it_is_calibrated_in_scattered_worlds(always_sparse, monkeypatch, key):
    monkeypatch.setattr(drawn, "_DENSE_STATES", 2)
    env = vj.make_env("random:states=6,actions=2,horizon=4", "beta")

    def rank(key):
        belief, truth = vj.simulate(key, env, "psrl:prior=beta", 8)[0].state, env.sample(jax.random.fold_in(key, 0))
        assert is_sparse(belief) and truth.row_layout is not None
        models = jax.vmap(belief.sample)(jax.random.split(jax.random.fold_in(key, 9), 9))
        above = jax.vmap(vj.optimal_value)(models) > vj.optimal_value(truth)
        further = models.dense().transitions[:, 0, 0, :3].sum(1) > truth.dense().transitions[0, 0, :3].sum()
        return above.sum(), further.sum()

    for ranks in jax.jit(jax.vmap(rank))(jax.random.split(key, 3000)):
        assert stats.chisquare(np.bincount(ranks, minlength=10)).pvalue > LEVEL


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["psrl", "vsrl", "tempered_psrl", "budget_vsrl", "budget_ucb"])
def test_regret_agrees_between_the_layouts(always_sparse, key, agent):
    def totals(env, keeps_sparse):
        def one(key, env):
            carry, history = vj.simulate(key, env, agent, 30)
            assert is_sparse(getattr(carry.state, "belief", carry.state)) == keeps_sparse
            return history["regret"].sum()

        return np.asarray(jax.jit(jax.vmap(one, (0, None)))(jax.random.split(key, 1024), env))

    assert_mean(totals(world().sparse(), True) - totals(world(), False), 0)


def test_a_row_that_overflows_is_refused_or_gives_nan(always_sparse, key):
    belief = vj.BetaPrior().init(replace(world().spec, widest_row=1))
    episode = vj.Trajectory(jnp.array([0, 0, 1]), jnp.zeros(2, int), jnp.zeros(2), jnp.ones(2, bool))
    with pytest.raises(vj.InputError, match=r"use belief\.dense"):
        belief.update(key, episode)
    after = jax.jit(lambda belief: belief.update(key, episode))(belief)
    assert np.isnan(after.mean().transitions[0, 0]).all() and np.isnan(after.sample(key).transitions[0, 0]).any()
    assert belief.with_room(1).update(key, episode).dense().counts[0, 0, :2].tolist() == [1, 1]


@pytest.mark.slow
def test_only_agents_that_can_use_them_get_sparse_rows_and_the_others_say_why_not():
    def widths(env, agents, prior=None):
        configs = configure(Experiment([env], agents, [prior]))
        states = [Tracer(1).trace(config).carry.state for config in configs]
        return [getattr(state, "belief", state).counts.shape[-1] for state in states]

    river = "riverswim:states=300,horizon=2"
    assert widths(river, ["psrl", "greedy", "ucbvi", "vsrl:fraction=0.8,samples=2"]) == [3, 3, 300, 300]
    assert widths(river, ["psrl:prior.concentration=0.005", "psrl:prior.concentration=1"], "beta") == [3, 300]
    assert widths("random:states=100000,actions=2,horizon=2", ["psrl", "budget_vsrl"], "beta") == [24, 24]
    with pytest.raises(vj.InputError, match="needs the dense table"):
        widths("random:states=100000", ["ucbvi"])
    with pytest.raises(vj.InputError, match="at most 100,000"):
        vj.make_env("random:states=100001")


@pytest.mark.slow
def test_a_run_makes_the_draws_of_simulate_and_keeps_its_sparse_posterior(tmp_path):
    env, agent = "riverswim:states=200,horizon=5", "psrl:prior.concentration=0.004"
    results = vj.run(env, agent, seeds=2, episodes=4, out=tmp_path, progress=False)
    carry, history = jax.jit(lambda key: vj.simulate(key, env, agent, 4))(vj.seed_key(0, 1))
    np.testing.assert_allclose(results.regret[0, 1], history["regret"], atol=1e-6)
    belief = vj.final_state(tmp_path, seed=1)
    assert belief.counts.shape[-1] == 3 and np.array_equal(belief.dense().counts, carry.state.dense().counts)
    again = vj.run(env, ["psrl", "ucbvi"], prior=belief, seeds=1, episodes=2, progress=False)
    assert np.isfinite(again.regret).all()


def test_a_file_too_large_for_a_dense_table_gives_the_same_model(tmp_path, monkeypatch):
    lines = ["a,go,b,0.25,1", "a,go,b,0.25,3", "a,go,end,0.5,0", "a,wait,a,1,0.5", "b,go,a,1,-1"]
    (path := tmp_path / "m.csv").write_text("\n".join(["state,action,next_state,probability,reward", *lines]))

    def read():
        with pytest.warns(UserWarning, match="episodes end"):
            return vj.make_env(f"file:path={path},horizon=3")

    monkeypatch.setattr(outcomes, "MAX_ENTRIES", 17)
    path.write_text(path.read_text().replace("a,wait,a", "a,wait,b"))
    found = read()
    monkeypatch.undo()
    expected = read().sparse()
    assert found.spec.allowed == expected.spec.allowed and found.successors == expected.successors
    policy, keys = jnp.full((3, 3, 2), 0.5), jax.random.split(jax.random.key(0), 50)
    play = quick_jit(lambda model: (model.transitions, model.rewards, jax.vmap(model.rollout, (0, None))(keys, policy)))
    jax.tree.map(np.testing.assert_array_equal, play(found), play(expected))
