"""The particles' posterior, against conjugate ones, an exact grid and its own prior."""

import importlib.util
import itertools
from pathlib import Path

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_mean, quick_jit
from scipy import special, stats

import vsrl_jax as vj
from vsrl_jax.beliefs.parametric import moves
from vsrl_jax.beliefs.parametric.evidence import Evidence
from vsrl_jax.beliefs.parametric.prior import ParameterPrior
from vsrl_jax.core.components import replace

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
_spec = importlib.util.spec_from_file_location("queue_model", BENCHMARKS / "study" / "queue_model.py")
_spec.loader.exec_module(queue := importlib.util.module_from_spec(_spec))
LEVEL = 1e-4


def coins(means):
    means = jnp.reshape(means, (1, -1))
    return vj.TabularMDP(jnp.ones((*means.shape, 1)), means, 0, 1, (0, 1), noise=vj.BernoulliNoise())


def bell(given):
    return vj.TabularMDP(jnp.ones((1, 1, 1)), given["mean"][None, None], 0, 1, noise=vj.GaussianNoise(given["scale"]))


def meter(levels, noise=1.0):
    levels = jnp.reshape(levels, (1, -1))
    return vj.TabularMDP(jnp.ones((*levels.shape, 1)), levels, 0, 1, noise=vj.GaussianNoise(noise))


def up_to(bound):
    """The next state is uniform below the bound."""
    row = jnp.clip(bound - jnp.arange(12), 0, 1)
    return vj.TabularMDP(jnp.broadcast_to(row / row.sum(), (12, 1, 12)), np.zeros((12, 1)), 0, 1)


def readings(rewards):
    return {"action": np.zeros(len(rewards), int), "reward": np.asarray(rewards, float)}


def assert_moments(points, mean, deviation, effective=256):
    """A pool's 1,024 points are worth at least a quarter as many independent ones."""
    points = np.asarray(points, float)
    np.testing.assert_array_less(np.abs(points.mean(0) - mean) / deviation, 4 / effective**0.5)
    np.testing.assert_allclose(points.std(0), deviation, rtol=4 / effective**0.5)


def on_grid(values, log_weights):
    weights = special.softmax(log_weights)
    return weights @ values, np.sqrt(weights @ (values - weights @ values) ** 2)


def pulls(actions, rewards):
    count = len(actions)
    return vj.Trajectory(
        jnp.zeros(count + 1, int), jnp.array(actions), jnp.array(rewards, float), jnp.ones(count, bool)
    )


def particles_after(belief, episodes, seeds=100):
    """Each seed's, `[seeds, particles, d]`."""

    def learn(key):
        def step(now, given):
            return now.update(*given), None

        return jax.lax.scan(step, belief, (jax.random.split(key, len(episodes.valid)), episodes))[0].points

    return np.asarray(quick_jit(jax.vmap(learn))(jax.random.split(jax.random.key(0), seeds)), float)


def stacked(*episodes):
    return jax.tree.map(lambda *x: jnp.stack(x), *episodes)


@pytest.mark.parametrize("episodes", [pytest.param(50, marks=pytest.mark.slow), 1], ids=["in steps", "tempered"])
def test_on_a_bandit_it_is_the_conjugate_posterior(episodes):
    belief = vj.ParametricBelief(distrax.Beta(jnp.ones(3), jnp.ones(3)), coins, 256)
    each = 50 // episodes
    data = stacked(*[pulls([0, 0, 0, 1] * each, [1, 1, 0, 0] * each)] * episodes)
    points = particles_after(belief, data)
    for arm, law in enumerate([stats.beta(101, 51), stats.beta(1, 51), stats.beta(1, 1)]):
        assert stats.kstest(points[:, 7::128, arm].ravel(), law.cdf).pvalue > LEVEL
        assert points[..., arm].std(1).mean() == pytest.approx(law.std(), rel=0.05)


def test_an_episode_that_says_little_changes_only_the_weights_and_draws_follow_them(key):
    update = quick_jit(lambda belief, episode: belief.update(key, episode))
    before = update(vj.ParametricBelief(distrax.Normal(0.0, 1.0), meter), pulls([0], [0.0]))
    after = update(before, pulls([0], [0.7]))
    points = np.asarray(before.points[:, 0], float)
    weights = special.softmax(stats.norm.logpdf(0.7, points))
    np.testing.assert_array_equal(after.weighted_parameters, before.parameters)
    np.testing.assert_allclose(special.softmax(after.log_weights), weights, rtol=1e-4)
    assert_mean(quick_jit(jax.vmap(after.sample))(jax.random.split(key, 4000)).rewards.ravel(), weights @ points)
    assert after.parameters.mean() == pytest.approx(weights @ points, abs=0.4 * abs(weights @ points - points.mean()))
    surprised = update(after, pulls([0], [4.0]))
    assert not surprised.log_weights.any() and not np.isin(surprised.parameters, points).all()


@pytest.mark.slow
def test_a_dictionary_with_a_bounded_noise_scale_matches_a_grid_also_from_a_log():
    rewards = np.random.default_rng(0).normal(1003, 0.5, 40)
    prior = {"mean": distrax.Normal(1000.0, 5.0), "scale": distrax.Gamma(1.0, 1.0)}
    means, scales = np.meshgrid(np.linspace(1002, 1004, 300), np.linspace(0.2, 1, 300))
    logs = stats.norm.logpdf(rewards[:, None, None], means, scales).sum(0) - (means - 1000) ** 2 / 50 - scales
    weights = np.exp(logs - logs.max())
    expected = [np.average(x, weights=weights) for x in (means, scales)]

    belief = vj.ParametricBelief(prior, bell, 256)
    points = particles_after(belief, stacked(*(pulls([0] * 10, part) for part in rewards.reshape(4, 10))), 32)
    assert_mean(points.mean(1), expected)
    logged = vj.warm_start(
        belief, bell(jax.tree.map(lambda x: x[0], belief.parameters)), {"action": [0] * 40, "reward": rewards}
    )
    assert logged.parameters["scale"].shape == (256,)
    np.testing.assert_allclose(logged.pool.mean(0), expected, atol=5 * 0.07 / 32)


def test_systematic_resampling_keeps_each_share_and_drops_a_weight_of_0(key):
    weights = jnp.array([0, 0.5, 0.26, 0, 0.24, 0])
    picks = quick_jit(jax.vmap(lambda key: moves.systematic(key, weights, 10)))(jax.random.split(key, 2000))
    counts = np.eye(6)[picks].sum(1)
    assert (np.abs(counts - 10 * weights[None]) < 1).all()
    assert_mean(counts, 10 * weights)


@pytest.fixture(scope="module")
def grid():
    """The queue's exact posterior at 2 parameters, with two actions that share one service rate."""
    axis = 0.05 + 0.9 * (np.arange(40) + 0.5) / 40
    points = np.array(list(itertools.product(axis, axis)), np.float32)

    def build(rates):
        return queue.build(jnp.array([rates[0], rates[1], 0.5]))

    prior = distrax.Uniform(jnp.full(2, 0.05), 0.95)
    return points, vj.FiniteBelief(jax.vmap(build)(points)), vj.ParametricBelief(prior, build)


@pytest.mark.slow
def test_on_a_queue_it_matches_an_exact_grid(grid, key):
    points, exact, belief = grid
    truth, keys = exact.sample(key), jax.random.split(key, 10)
    episodes = jax.vmap(truth.rollout, (0, None))(keys, jnp.full((20, 8, 2), 0.5))
    weights = np.asarray(jax.lax.scan(lambda now, x: (now.update(key, x), None), exact, episodes)[0].weights, float)
    mean, found = weights @ points, particles_after(belief, episodes)
    spread = np.sqrt(weights @ (points - mean) ** 2)
    np.testing.assert_allclose((found.mean((0, 1)) - mean) / spread, 0, atol=0.1)
    np.testing.assert_allclose(found.std(1).mean(0), spread, rtol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["bandit", "queue"])
@pytest.mark.exhaustive
def test_psrls_regret_is_within_15_percent_of_the_exact_posteriors(grid, problem):
    _, exact, belief = grid
    if problem == "bandit":
        exact, belief = "beta", vj.ParametricBelief(distrax.Beta(jnp.ones(4), jnp.ones(4)), coins)
    episodes = 100 if problem == "bandit" else 30
    results = vj.run(belief, [vj.PSRL(belief), vj.PSRL(exact)], seeds=2304, episodes=episodes, progress=False)
    ours, theirs = results.regret.sum("episode").values
    error = (ours - theirs).std() / 48
    assert abs(ours.mean() - theirs.mean()) + 2 * error < 0.15 * theirs.mean()


@pytest.mark.slow
def test_it_is_calibrated_at_10_parameters(key):
    belief = queue.belief()

    def ranks(key):
        truth = belief.family.prior.draw(jax.random.fold_in(key, 7))
        after = vj.simulate(key, queue.build(truth), vj.PSRL(belief), 20)[0].state
        return (after.points[3::7] < truth[None]).sum(0)

    found = np.asarray(jax.jit(lambda keys: jax.lax.map(ranks, keys, batch_size=8))(jax.random.split(key, 600)))
    assert min(stats.chisquare(np.bincount(column, minlength=10)).pvalue for column in found.T) > LEVEL


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "build", "steps"),
    [
        (distrax.Normal(jnp.zeros(2), jnp.array([1e5, 1])), meter, 20),
        (distrax.Beta(jnp.array([0.5, 1]), jnp.array([1, 20])), coins, 100),
        (distrax.Uniform(jnp.zeros(2), 1), coins, 100_000),
    ],
    ids=["wide", "bounded", "long"],
)
def test_it_is_calibrated_on_hard_priors_and_long_data(prior, build, steps, key):
    belief = vj.ParametricBelief(prior, build)

    def ranks(key):
        truth_key, reward_key, update_key = jax.random.split(key, 3)
        truth = belief.family.prior.draw(truth_key)
        episode = pulls(jnp.arange(steps) % 2, jnp.zeros(steps))
        episode = episode._replace(rewards=truth[episode.actions])
        model = replace(build(truth), horizon=steps)
        after = belief.update(update_key, episode._replace(rewards=model.noise.observe(reward_key, model, episode)))
        return (after.points[3::7] < truth[None]).sum(0), after.unsettled

    found, unsettled = jax.jit(lambda keys: jax.lax.map(ranks, keys))(jax.random.split(key, 400))
    assert min(stats.chisquare(np.bincount(column, minlength=10)).pvalue for column in np.asarray(found).T) > LEVEL
    assert not unsettled.any()


def test_a_second_log_adds_to_the_first_and_a_chance_stays_below_1():
    belief = vj.ParametricBelief(distrax.Normal(0.5, 0.15), coins, log=readings([1] * 50))
    belief = vj.warm_start(belief, coins(jnp.ones(1)), readings([1] * 10))
    chances = (np.arange(10_000) + 0.5) / 10_000
    assert belief.visits.tolist() == [[60]] and belief.pool.max() <= 1
    assert_moments(belief.pool, *on_grid(chances, stats.norm.logpdf(chances, 0.5, 0.15) + 60 * np.log(chances)))


def test_evidence_in_two_parts_is_that_of_the_whole():
    rewards = np.random.default_rng(0).normal([0] * 5 + [10] * 5)
    spec = meter(0.0).spec
    first, second = (Evidence.of_episode(spec, pulls([0] * 5, part)) for part in rewards.reshape(2, 5))
    both = first.plus(second)
    np.testing.assert_allclose([both.averages.item(), both.squares.item() / 10], [rewards.mean(), rewards.var()], 1e-5)


def test_a_likelihood_ratio_keeps_its_precision_after_ten_million_steps():
    def model(chance, mean, scale):
        rows = jnp.broadcast_to(jnp.stack([chance, 1 - chance]), (2, 1, 2))
        return vj.TabularMDP(rows, jnp.full((2, 1), mean), 0, 1, noise=vj.GaussianNoise(scale))

    def exact(chance, mean, scale):
        squares = 4e7 + 1e7 * (7 - mean) ** 2
        return 3e6 * np.log(chance) + 7e6 * np.log1p(-chance) - 1e7 * np.log(scale) - squares / 2 / scale**2

    evidence = Evidence(jnp.array([[[3e6, 7e6]], [[0, 0]]], int), jnp.array([[7.0], [0]]), jnp.array([[4e7], [0]]))
    one, other = np.float32([[0.3003, 7.001, 2.001], [0.2999, 6.9995, 1.9999]])
    found = quick_jit(lambda x, y: evidence.log_likelihood(model(*x), model(*y)))(one, other)
    assert found == pytest.approx(exact(*one.astype(float)) - exact(*other.astype(float)), abs=0.01)


@pytest.mark.slow
def test_tempering_finds_a_narrow_ridge_in_a_very_wide_prior():
    prior = distrax.Normal(jnp.zeros(3), jnp.array([10, 10, 1e9]))
    log = {"action": [0, 1] * 10_000, "reward": [3, -5] * 10_000}
    belief = vj.ParametricBelief(prior, lambda x: meter(jnp.stack([x[0] + x[1], x[2]]), 0.1), log=log)
    turned = np.asarray(belief.pool, float) @ np.array([[1, 1, 0], [1, -1, 0], [0, 0, 1]])
    assert_moments(turned, [3, 0, -5], [1e-3, 200**0.5, 1e-3])


@pytest.mark.slow
def test_data_far_out_in_the_priors_tail_are_reached_or_refused():
    belief = vj.ParametricBelief(distrax.Normal(0.0, 1.0), meter)
    assert_moments(vj.warm_start(belief, meter(0.0), readings([500] * 99)).pool, 495, 0.1)
    with pytest.raises(vj.InputError, match="did not reach the posterior"):
        vj.warm_start(belief, meter(0.0), readings([1e6] * 99))
    with pytest.warns(vj.ResultWarning, match="did not reach the posterior"):
        vj.run(meter(1e6), "psrl", prior=belief, seeds=1, episodes=2, progress=False)


@pytest.mark.slow
def test_when_every_particle_is_ruled_out_it_starts_again_with_all_the_data():
    belief = vj.ParametricBelief(distrax.Normal(3.0, 0.8), up_to)  # state 7 needs a bound five deviations out
    episodes = stacked(*(pulls([0], [0])._replace(states=jnp.array([0, state])) for state in [0] * 30 + [7]))
    bounds = np.linspace(7, 8, 10_000)[1:]
    mean, deviation = on_grid(bounds, stats.norm.logpdf(bounds, 3, 0.8) + np.log(bounds - 7) - 31 * np.log(bounds))
    assert_moments(particles_after(belief, episodes, 16).ravel(), mean, deviation)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_agents_sweeps_probes_and_final_states(tmp_path):
    (tmp_path / "mine.py").write_text((BENCHMARKS / "study" / "queue_model.py").read_text() + "ready = belief(3, 16)\n")
    agents = ["psrl", "vsrl:samples=4", "tempered_psrl", "greedy", "budget_vsrl:samples=4", "budget_ucb:samples=4"]
    text = (
        f"env = 'mine:ready'\nprior = 'mine:ready'\nagent = {agents}\nprobes = ['parameters']\nseeds = 2\nepisodes = 6"
    )
    (tmp_path / "s.toml").write_text(text)
    results = vj.sweep(tmp_path / "s.toml", tmp_path / "out", progress=False)
    arrivals = results.parameter_deviation.isel(parameter=0).mean("seed")
    assert (results.regret > -1e-5).all() and (arrivals[..., -1] < arrivals[..., 0]).all()
    first, second = (vj.final_state(tmp_path / "out", "psrl", seed).parameters for seed in (0, 1))
    assert first.shape == (16, 3) and not np.isin(first, second).any()


@pytest.mark.slow
def test_an_impossible_episode_is_counted_and_changes_nothing(key):
    belief = queue.belief(2, 8)
    jump = vj.Trajectory(jnp.array([0, 5]), jnp.zeros(1, int), jnp.ones(1), jnp.ones(1, bool))
    after = quick_jit(lambda belief: belief.update(key, jump))(belief)
    assert after.unexplained == 1 and not after.evidence.moves.any() and np.isfinite(after.points).all()


class Bare:
    def sample(self, *, seed):
        return jax.random.uniform(seed, (2,))


class Exponential:
    """As in TensorFlow Probability, its formula goes on below its start."""

    def __init__(self, start, claimed_rate=1):
        self.start = start
        self.claimed_rate = claimed_rate

    def sample(self, *, seed):
        return self.start + jax.random.exponential(seed)

    def log_prob(self, value):
        return -self.claimed_rate * (value - self.start)


class LikeNumPyros(Exponential):
    def sample(self, key, sample_shape=()):
        return super().sample(seed=key)

    def support(self, value):
        return value > self.start


@pytest.mark.parametrize("given", [Exponential(2.5), LikeNumPyros(2.345678)], ids=["round", "declared"])
def test_a_bound_that_log_prob_ignores_is_kept(given):
    density = ParameterPrior(given).log_density
    assert density(jnp.array([given.start - 1e-6])) == -np.inf < density(jnp.array([given.start + 1e-6]))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (distrax.Bernoulli(probs=0.5, dtype=float), "continuous.*Bernoulli"),
        (distrax.ClippedNormal(0.5, 0.17, 0.0, 1.0), "continuous.*ClippedNormal"),
        ({"rate": distrax.Gamma(0.01, 0.01)}, "rate .Gamma. underflow"),
        (distrax.MixtureOfTwo(0.99, distrax.Gamma(3.0, 1.0), distrax.Normal(-2.0, 1.0)), "MixtureOfTwo. is NaN"),
        (Exponential(2.345678), "stop near 2.345"),
        (Exponential(0, claimed_rate=2), "not the density of its draws"),
    ],
    ids=range(6),
)
def test_a_prior_that_particles_cannot_move_in_is_refused_by_name(prior, message):
    with pytest.raises(vj.InputError, match=message):
        ParameterPrior(prior)


UNIT = distrax.Uniform(jnp.zeros(2), 1.0)


@pytest.mark.parametrize(
    ("prior", "build", "message"),
    [
        (Bare(), coins, "needs log_prob"),
        (distrax.Dirichlet(jnp.ones(3)), coins, "fixed by the others"),
        (distrax.Bernoulli(probs=jnp.full(2, 0.5)), coins, "continuous"),
        (distrax.Normal(jnp.full(2, 0.5), 0.25), coins, "invalid model .* outside reward_range"),
        (UNIT, lambda x: vj.TabularMDP(x[:1, None, None], [[0]], 0, 1), "invalid model .* sums to"),
        (UNIT, lambda x: coins(jnp.full(1 + int(1000 * x[0]), 0.5)), "changes the model's sizes"),
        (UNIT, lambda x: coins(x if x[0] > 0 else -x), "must work under jit"),
        (UNIT, lambda x: vj.TabularMDP(jnp.ones((1, 2, 1)), x[None], 0, 1), "without noise depends"),
    ],
    ids=range(8),
)
@pytest.mark.slow
def test_what_it_cannot_learn_is_refused(prior, build, message):
    with pytest.raises(vj.InputError, match=message):
        vj.ParametricBelief(prior, build)
