"""The water-filling agent's channel, measured from the models that it draws."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from gaussian_cases import CASES, DRAWS, backups, squared_errors
from reference import assert_mean, quick_jit, random_mdp
from scipy import integrate, stats

import vsrl_jax as vj
from vsrl_jax.channels.gaussian.backups.cells import least_gap
from vsrl_jax.channels.gaussian.channel import HEAVY_NATS


@functools.cache
def measured(case):
    """For the fractions 0.3, 0 and 0.9: the channel, many M* and their compressions, all under one guide."""
    env, prior = CASES[case]
    agent = vj.WaterFilling(prior, fraction=0.3)
    env = vj.make_env(env, agent.prior)

    def measure(agent, key):
        model = env.sample(jax.random.key(1))
        spec, state = model.spec, agent.init(model.spec)
        if "heavy" not in case:
            episode = model.rollout(key, jnp.full((spec.horizon, spec.states, spec.actions), 1 / spec.actions))
            state = agent.update(key, state, episode)
        channel, keys = agent.compress(key, state).filled, jax.random.split(jax.random.key(2), (2, DRAWS))
        truths = jax.vmap(state.belief.sample)(keys[0])
        signals = jax.vmap(channel.signal)(keys[1], truths) - jax.vmap(channel.backups.deviations)(truths)
        return channel, channel.backups.guide, truths, jax.vmap(channel.draw)(keys[1], truths), signals

    run = quick_jit(measure)
    return [run(dataclasses.replace(agent, fraction=fraction), jax.random.key(3)) for fraction in (0.3, 0.0, 0.9)]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_monte_carlo_agrees_with_the_recorded_distortion(case):
    channel, guide, truths, models, signal_errors = measured(case)[0]
    errors, recorded = squared_errors(case, guide, truths, models), float(channel.distortion)
    assert 0 < channel.rate < np.inf
    assert_mean((np.asarray(signal_errors) ** 2).reshape(DRAWS, -1).sum(1), recorded)
    if case.startswith(("beta", "revealed")):  # a bounded reward is pulled back into its range, which only helps
        assert 0.85 * recorded < errors.mean() < recorded + 3 * stats.sem(errors)
    else:
        assert_mean(errors, recorded)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_at_threshold_zero_the_backups_are_those_of_the_sample(case):
    channel, guide, truths, models, _ = measured(case)[1]
    assert channel.distortion == 0 and channel.rate == np.inf
    sizes = 1 + (backups(truths, guide) ** 2).sum(1)
    assert (squared_errors(case, guide, truths, models) <= 1e-10 * sizes).all()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_compressed_models_are_valid(case):
    for _, _, _, models, _ in measured(case):
        for part in models.components if isinstance(models, vj.ProductMDP) else [models]:
            rows, rewards = np.asarray(part.transitions), np.asarray(part.rewards)
            assert rows.min() >= 0 and np.abs(rows.sum(-1) - 1).max() < 1e-5 and np.isfinite(rewards).all()
            assert not rewards[..., part.terminal, :].any()
            if case.startswith(("beta", "revealed")):
                assert part.reward_range[0] <= rewards.min() and rewards.max() <= part.reward_range[1]


@pytest.mark.slow
def test_cells_below_the_level_take_the_posterior_mean():
    channel, _, _, models, _ = measured("beta, stages, terminal")[2]
    mean, left = channel.backups.moments.mean, ~np.asarray(channel.modelled)
    assert left[:, :2].any() and not left.all()
    assert (np.asarray(models.rewards)[:, left] == np.asarray(mean.rewards)[left]).all()
    assert (np.asarray(models.transitions)[:, left] == np.asarray(mean.transitions)[left]).all()


@pytest.mark.parametrize(
    ("prior", "source"),
    [("gaussian", stats.norm()), ("beta", stats.uniform()), ("normal_gamma", stats.cauchy(1, 1))],
    ids=["gaussian", "beta", "cauchy"],
)
def test_the_rate_bounds_the_true_information(key, prior, source):
    """One arm. The output is gain x reward + noise, so its density is an integral."""
    agent, spec = vj.WaterFilling(prior, fraction=0.2), random_mdp(0, 1, 1, 1, reward_range=(0, 1)).spec

    def outputs(key):
        state, keys = agent.init(spec), jax.random.split(key, (2, DRAWS))
        channel, truths = agent.compress(key, state).filled, jax.vmap(state.belief.sample)(keys[0])
        return channel.rate, channel.gain, channel.level, truths.rewards, jax.vmap(channel.signal)(keys[1], truths)

    rate, gain, level, rewards, signals = (np.asarray(x, float).squeeze() for x in quick_jit(outputs)(key))
    noise = stats.norm(0, np.sqrt(gain * level))
    assert stats.kstest(rewards, source.cdf).pvalue > 1e-3
    assert stats.kstest(signals - gain * (rewards - source.median()), noise.cdf).pvalue > 1e-3

    grid, shifts = np.sinh(np.linspace(-13, 13, 2001)) * 0.2, np.linspace(-7, 7, 1001) * noise.std()
    inputs = source.median() + (grid[:, None] - shifts) / gain
    density = integrate.trapezoid(source.pdf(inputs) / gain * noise.pdf(shifts), shifts)
    information = integrate.trapezoid(-density * np.log(np.maximum(density, 1e-300)), grid) - noise.entropy()
    slack = {"gaussian": 1e-3, "beta": 0.05, "normal_gamma": 0.5}[prior]
    assert rate - slack < information <= rate + 1e-3
    assert prior != "normal_gamma" or rate == pytest.approx(HEAVY_NATS + np.log(5) / 2, rel=1e-5)


def test_the_decoders_bound_holds_for_the_conditional_mean():
    rng, u = np.random.default_rng(0), np.linspace(0, 1, 20001)[1:-1]
    near, far = 1 + rng.exponential(4, (2, 200)) * (rng.random((2, 200)) < 0.7)
    precision, seen = np.exp(rng.uniform(-3, 7, 200)), rng.uniform(-0.5, 1.5, 200)
    logs = stats.beta.logpdf(u[:, None], near, far) - precision * (u[:, None] - seen) ** 2 / 2
    weights = np.exp(logs - logs.max(0))
    means = u @ weights / weights.sum(0)
    bounds = np.asarray(least_gap(near, far, precision, -seen * precision))
    assert (bounds <= means + 1e-5).all() and np.median(bounds / means) > 0.5


def test_each_target_is_met_and_the_decision_is_what_was_played(key):
    def shown(episode):
        decision = episode.decision()
        return {"q": vj.optimal_q(decision.model), "played": episode.policy, "share": decision.modelled.mean()}

    def play(agent):
        return vj.simulate(key, mdp, agent, 40, probes=[shown])[1]

    mdp = vj.make_env("riverswim:states=3,horizon=4")
    history = quick_jit(play)(vj.WaterFilling(capacity=1.5))
    assert history["rate"][0] == pytest.approx(1.5, rel=1e-4) and history["rate"][-1] < 0.5
    assert (history["threshold"] == history["distortion"][0]).all()
    assert (history["distortion"] <= history["threshold"] * (1 + 1e-5)).all()
    np.testing.assert_allclose((history["q"] * history["played"]).sum(-1), history["q"].max(-1), atol=1e-6)
    np.testing.assert_allclose(history["share"], history["modelled"], atol=1e-6)


def test_the_default_level_fades_and_is_lower_where_visits_reveal(key):
    """Before any data, every arm has variance 1/12."""
    spec = random_mdp(0, 1, 4, 1, reward_range=(0, 1)).spec
    for prior, share in (("beta", 0), ("revealed", 1)):
        agent = vj.WaterFilling(prior)
        state = agent.init(spec)._replace(episodes=jnp.int32(100))
        lowered = (1 + (100 / (agent.fade * 4)) ** 8) * (1 + agent.curiosity * share)
        level = quick_jit(lambda state, agent=agent: agent.compress(key, state).filled.level)(state)
        assert level == pytest.approx(agent.fraction / 12 / lowered, rel=1e-5)
    assert vj.WaterFilling(threshold=1).fade is None


def test_vsrl_shows_the_models_behind_its_policy(key):
    arms = [vj.TabularMDP(np.ones((1, 3, 1)), np.eye(3)[None, best], [1], 1) for best in range(3)]
    agent = vj.VSRL(vj.FiniteBelief(arms, [0.6, 0.3, 0.1]), threshold=0.25, codebook="samples", tolerance=1e-4)
    state = agent.init(arms[0].spec)
    both = quick_jit(jax.vmap(lambda key: (agent.decide(key, state), agent.plan(key, state)[0])))
    decision, policy = both(jax.random.split(key, DRAWS))
    assert np.array_equal(policy[:, 0], decision.model.rewards)
    assert_mean(decision.truth.rewards[:, 0], [0.6, 0.3, 0.1])
    assert_mean(abs(decision.truth.rewards - decision.model.rewards).max((1, 2)), 0.25, 1e-3)


def test_tempered_psrl_plans_for_the_mixture(key):
    agent = vj.make_agent("tempered_psrl:prior=gaussian")
    belief = agent.init(random_mdp(0).spec)
    truth, model, policy, *_ = quick_jit(agent.decide)(key, belief)
    np.testing.assert_allclose(model.transitions, 0.7 * truth.transitions + 0.1, atol=1e-6)
    np.testing.assert_allclose(model.rewards, 0.7 * truth.rewards, atol=1e-6)
    assert np.array_equal(policy, reference.greedy(model))


@pytest.mark.parametrize(("target", "sent"), [({"rate": 1.0}, 0), ({"rate": 4.0}, 2), ({"capacity": 4.0}, 2)])
@pytest.mark.slow
def test_a_rate_is_met_although_variances_are_infinite(key, target, sent):
    """Each of the six cells costs 1.5 nats before any of its precision, so they take turns."""
    agent, (allowed,) = vj.WaterFilling("normal_gamma", **target), target.values()
    state = agent.init(random_mdp(0).spec)

    def episode(number):
        now = state._replace(episodes=number)
        return agent.plan(key, now), agent.decide(key, now).modelled

    (policy, after, info), modelled = quick_jit(jax.vmap(episode))(jnp.arange(3))
    np.testing.assert_allclose(info["rate"], allowed if sent else 0, rtol=1e-5)
    assert (modelled.sum((1, 2)) == sent).all() and (modelled.sum(0) == sent // 2).all()
    assert np.isposinf(info["distortion"]).all() and (policy.sum(-1) == 1).all()
    assert after.capacity is None or not after.capacity.fixed.any()


def test_a_rate_pays_for_infinite_variances_first(key):
    """Six cells of squared scale 1 cost 9 nats, which leaves half a nat for each."""
    agent = vj.WaterFilling("normal_gamma", rate=12)
    channel = quick_jit(lambda key: agent.compress(key, agent.init(random_mdp(0, horizon=1).spec)).filled)(key)
    assert channel.level == pytest.approx(np.exp(-1), rel=1e-4)


def test_an_infinite_variance_is_sent_whole(key):
    agent = vj.WaterFilling("normal_gamma", fraction=0.5)
    channel = quick_jit(lambda key: agent.compress(key, agent.init(random_mdp(0, horizon=1).spec)).filled)(key)
    assert (channel.gain == 1).all() and channel.rate == pytest.approx(6 * (1.5 + np.log(2) / 2), rel=1e-5)


def test_each_component_pays_for_its_infinite_variances(key):
    product = vj.ProductMDP([random_mdp(0, states, horizon=1) for states in (1, 4)])
    agent = vj.WaterFilling("normal_gamma", fraction=0.5)
    info = quick_jit(lambda key: agent.plan(key, agent.init(product.spec))[2])(key)
    np.testing.assert_allclose(info["component_rate"], np.array([2, 8]) * (1.5 + np.log(2) / 2), rtol=1e-5)


def test_padding_is_not_counted_as_unmodelled(key):
    product = vj.ProductMDP([random_mdp(0, states, reward_range=(0, 1)) for states in (1, 4)])
    agent = vj.WaterFilling(fraction=0.1)
    assert quick_jit(lambda key: agent.plan(key, agent.init(product.spec))[2]["modelled"])(key) == 1


@pytest.mark.parametrize(
    ("prior", "seen", "unseen"),
    [
        ("beta", stats.beta(2, 1, -1, 3), stats.uniform(-1, 3)),
        ("gaussian:variance=3", stats.norm(1.5, 0.75**0.5), stats.norm(0, 3**0.5)),
        ("normal_gamma:shape=2", stats.t(5, 1.5, 0.15**0.5), stats.t(4, 1, 0.5)),
        ("revealed", None, stats.uniform(-1, 3)),
    ],
    ids=["beta", "gaussian", "normal_gamma", "revealed"],
)
@pytest.mark.slow
def test_marginals_are_the_closed_form_posteriors(key, prior, seen, unseen):
    import distrax

    def measure(key):
        steps = vj.Trajectory(jnp.array([0, 1]), jnp.array([1]), jnp.array([2.0]), jnp.array([True]))
        spec = random_mdp(0, horizon=1, terminal=[2], reward_range=(-1, 2)).spec
        rewards, rows = vj.make_prior(prior).init(spec).update(key, steps).marginals()
        assert isinstance(rewards, distrax.Distribution) and isinstance(rows, distrax.Dirichlet)
        point = jnp.array([[[0.2, 0.5, 0.3]], [[0.2, 0.5, 0.3]], [[0, 0, 1]]])
        return rewards.mean(), rewards.variance(), rewards.log_prob(0.3), rows.mean(), rows.log_prob(point)

    mean, variance, density, row_mean, row_density = quick_jit(measure)(key)
    for action, posterior in enumerate((unseen, seen)):
        expected = (2, 0, -np.inf) if posterior is None else (posterior.mean(), posterior.var(), posterior.logpdf(0.3))
        np.testing.assert_allclose([x[0, action] for x in (mean, variance, density)], expected, atol=1e-5)
    assert not mean[2].any() and not variance[2].any() and (row_density[2] == 0).all()
    np.testing.assert_allclose(row_mean[0, 1], [1 / 6, 2 / 3, 1 / 6], rtol=1e-6)
    assert row_density[0, 1] == pytest.approx(stats.dirichlet([1 / 3, 4 / 3, 1 / 3]).logpdf([0.2, 0.5, 0.3]), abs=1e-5)


@pytest.mark.slow
def test_a_bandits_marginals_can_be_sampled(key):
    rewards, rows = vj.BetaPrior().init(vj.make_env("bandit:arms=2").spec).marginals()
    assert_mean(rewards.sample(seed=key, sample_shape=2000) ** 2, 1 / 3)
    assert (rows.sample(seed=key) == 1).all() and not rows.variance().any()
