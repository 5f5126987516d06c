"""The bandit agents against plain NumPy on fixed draws, and against closed forms."""

import itertools
import re

import jax
import numpy as np
import pytest
import scipy.stats
from reference import assert_mean, quick_jit

import vsrl_jax as vj
from vsrl_jax.agents.bandits.ids import gaps_and_gains, least_ratio
from vsrl_jax.agents.bandits.satisficing import SatisficingState
from vsrl_jax.core.components import replace
from vsrl_jax.mdp.protocols import Trajectory

SAMPLES, ARMS = 6, 4
TEMPLATE = vj.FiniteBelief([vj.TabularMDP(np.ones((1, ARMS, 1)), np.zeros((1, ARMS)), [1], 1)] * SAMPLES)
plan = quick_jit(lambda agent, state: agent.plan(jax.random.key(0), state)[::2])


def fixed_draws(seed):
    """A belief whose samples are known: the arms' means in each, their weights, and the belief."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(SAMPLES, ARMS)) * rng.uniform(0.1, 1.5, ARMS)
    weights = rng.dirichlet(np.full(SAMPLES, 3))
    models = replace(TEMPLATE.models, rewards=means[:, None])
    return means, weights, replace(TEMPLATE, models=models, log_weights=np.log(weights))


def by_definition(means, weights, target):
    """Each arm's gap and gain."""
    joint, overall = weights[:, None] * target, weights @ means
    gains = sum(chance.sum() * (chance @ means / chance.sum() - overall) ** 2 for chance in joint.T if chance.any())
    return (joint * means).sum() - overall, gains


def searched(gaps, gains):
    """The least ratio on a grid of mixtures of each pair of arms."""
    share = np.linspace(0, 1, 2001)
    pairs = itertools.combinations(zip(gaps, gains, strict=True), 2)
    return min(((a + share * (b - a)) ** 2 / (g + share * (h - g))).min() for (a, g), (b, h) in pairs)


def plain_channel(means, weights, multiplier):
    kernel, marginal = np.exp(-multiplier * (means.max(1, keepdims=True) - means) ** 2), np.ones(ARMS)
    for _ in range(3000):
        channel = marginal * kernel / (kernel @ marginal)[:, None]
        marginal = weights @ channel
    return channel


@pytest.mark.parametrize("shape", [(7, 3), (3, 7)])
def test_gaps_and_gains_with_more_samples_or_more_arms(shape):
    rng = np.random.default_rng(0)
    means, weights = rng.normal(size=shape), rng.dirichlet(np.ones(shape[0]))
    target = np.pad(rng.dirichlet(np.ones(shape[1] - 1), shape[0]), ((0, 0), (0, 1)))
    found = quick_jit(gaps_and_gains)(means, weights, target)
    np.testing.assert_allclose(found, by_definition(means, weights, target), atol=1e-5)


def test_the_search_finds_the_best_pair():
    rng = np.random.default_rng(0)
    gains = rng.uniform(0.01, 1, (60, 12)) ** 2
    gaps = 0.05 + gains**0.8 * rng.uniform(0.6, 1.4, gains.shape)  # close to the frontier, so that many pairs compete
    gaps[:10], gains[:10] = gaps[:10].round(1) + 0.1, gains[:10].round(1) + 0.01  # ties
    found = jax.tree.map(np.asarray, quick_jit(jax.vmap(least_ratio))(gaps, gains))
    np.testing.assert_allclose(found.ratio, list(map(searched, gaps, gains)), rtol=1e-4)
    assert ((found.share > 0) & (found.share < 1)).sum() > 10


@pytest.mark.parametrize("name", ["ids", "blaids"])
def test_information_directed_agents_play_the_least_ratio(name):
    agent = vj.make_agent("ids" if name == "ids" else "blaids:multiplier=8,tolerance=1e-5")
    for seed in range(8):
        means, weights, belief = fixed_draws(seed)
        target = np.eye(ARMS)[means.argmax(1)] if name == "ids" else plain_channel(means, weights, 8)
        gaps, gains = by_definition(means, weights, target)
        policy, info = plan(agent, belief)
        policy = np.asarray(policy).ravel()
        assert policy.sum() == pytest.approx(1)
        for ratio in ((policy @ gaps) ** 2 / (policy @ gains), info["variance_ratio"]):
            assert ratio == pytest.approx(searched(gaps, gains), rel=5e-3)


def test_blaids_with_nothing_to_learn_is_greedy():
    for seed in range(8):
        means, weights, belief = fixed_draws(seed)
        policy, info = plan(vj.make_agent("blaids:multiplier=0"), belief)
        assert info["rate"] == 0
        np.testing.assert_array_equal(policy[0, 0], np.eye(ARMS)[(weights @ means).argmax()])


@pytest.mark.parametrize("adaptive", [False, True])
def test_blasts_plays_the_channels_marginal(adaptive):
    agent = vj.make_agent("blasts:tolerance=1e-5" + ",multiplier=2" * (not adaptive))
    for seed in range(8):
        means, weights, belief = fixed_draws(seed)
        multiplier = 1 / searched(*by_definition(means, weights, np.eye(ARMS)[means.argmax(1)])) if adaptive else 2
        multiplier /= np.abs(means).max() ** 2 if adaptive else 1
        policy, info = plan(agent, belief)
        assert info["multiplier"] == pytest.approx(multiplier, rel=1e-3)
        np.testing.assert_allclose(policy[0, 0], weights @ plain_channel(means, weights, multiplier), atol=5e-3)


def test_blasts_at_a_huge_multiplier_is_thompson_sampling(key):
    agent = vj.make_agent("blasts:multiplier=1e12,samples=4,prior=gaussian")
    belief, visits, totals = agent.init(TEMPLATE.spec), np.array([0, 3, 8, 24]), np.array([0.0, 2, 4, -5])
    belief = replace(belief, visits=visits[None], evidence=belief.evidence._replace(value=totals[None]))
    policies = quick_jit(jax.vmap(lambda key: agent.plan(key, belief)[0][0, 0]))(jax.random.split(key, 4000))
    grid, step = np.linspace(-7, 7, 4001, retstep=True)
    arms = scipy.stats.norm((totals / (visits + 1))[:, None], (visits + 1.0)[:, None] ** -0.5)
    others_below = np.exp(arms.logcdf(grid).sum(0) - arms.logcdf(grid))
    assert_mean(policies, (arms.pdf(grid) * others_below).sum(1) * step)


def test_satisficing_settles_for_the_earliest_good_arm(key):
    agent, rng = vj.make_agent("satisficing_ts:epsilon=0.8"), np.random.default_rng(0)
    update, settled = quick_jit(lambda state, step: agent.update(key, state, step).order), 0
    for seed in range(30):
        means, _, belief = fixed_draws(seed)
        belief = replace(belief, log_weights=np.where(np.arange(SAMPLES) == 0, 0, -np.inf))
        order, tried = np.full(ARMS, ARMS, np.int32), rng.integers(ARMS, size=seed % 6)
        for arm in tried:
            step = Trajectory(np.zeros(2, int), np.array([arm]), np.zeros(1), np.ones(1, bool))
            order = update(SatisficingState(belief, order), step)
        expected = next((arm for arm in tried if means[0, arm] >= means[0].max() - 0.8), means[0].argmax())
        settled += expected != means[0].argmax()
        assert plan(agent, SatisficingState(belief, order))[0][0, 0, expected] == 1
    assert settled > 5


def test_nothing_has_a_row_and_a_column_for_each_arm(key):
    agent = vj.make_agent("blaids:prior=gaussian")  # with an adaptive multiplier, it uses all that the others do
    belief = agent.init(replace(TEMPLATE.spec, actions=10_000))
    program = str(jax.make_jaxpr(agent.plan)(key, belief))
    assert "[64,10000]" in program
    assert not re.search(r"10000,[\d,]*10000|100000000\]", program)


@pytest.mark.parametrize(
    "spec",
    [
        *("blasts:multiplier=-1", "blaids:tolerance=0", "ids:samples=0", "satisficing_ts:epsilon=-1"),
        *("opsrl:pseudo_count=0", "k_learning:scale=0"),
    ],
)
def test_a_bad_option_is_named(spec):
    with pytest.raises(vj.InputError, match=spec.split(":")[1].split("=")[0]):
        vj.make_agent(spec)


def test_the_adaptive_multiplier_grows_with_the_step_and_the_default_makes_twenty_passes(key):
    (means, weights, belief), agent = fixed_draws(0), vj.make_agent("blasts")
    policy, _, info = quick_jit(agent.plan)(key, belief, vj.Clock(6, 100))
    multiplier = 7 / searched(*by_definition(means, weights, np.eye(ARMS)[means.argmax(1)])) / np.abs(means).max() ** 2
    assert info["multiplier"] == pytest.approx(multiplier, rel=1e-3)
    marginal = np.full(ARMS, 1 / ARMS)
    for _ in range(21):
        joint = marginal * np.exp(-multiplier * (means.max(1, keepdims=True) - means) ** 2)
        marginal = weights @ (joint / joint.sum(1, keepdims=True))
    np.testing.assert_allclose(policy[0, 0], marginal, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["bandit:arms=10", "bandit:arms=10,means=gaussian"])
def test_the_default_blasts_is_not_far_behind_thompson_sampling(env):
    results = vj.run(env, ["psrl", "blasts"], seeds=64, episodes=1000, progress=False)
    thompson, blasts = results.regret.sum("episode").values
    excess = blasts - 1.5 * thompson
    assert excess.mean() + 2 * excess.std() / 8 < 0
