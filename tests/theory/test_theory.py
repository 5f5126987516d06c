import itertools

import jax
import numpy as np
import pytest
import reference
from reference import entropy, mutual_information, random_mdp

import vsrl_jax as vj
from vsrl_jax import theory


def finite_prior(seed, noise=None, spread=1.0, **options):
    models = [random_mdp(10 * seed + i, 2, 2, 2, reward_range=(0, 1), noise=noise, **options) for i in range(4)]
    return vj.FiniteBelief(
        [m.mix(models[0], 1 - spread) for m in models], np.random.default_rng(seed).dirichlet([3] * 4)
    )


def episode_chances(belief, policy):
    """[models, episodes]: the chance of every episode with Bernoulli rewards, by brute force."""
    p, r, rows = np.asarray(belief.models.transitions, float), np.asarray(belief.models.rewards, float), []
    for s, a, x, t, b, y, u in itertools.product(range(2), repeat=7):
        first = policy[0, s, a] * p[:, s, a, t] * (r[:, s, a] if x else 1 - r[:, s, a])
        rows.append(first * policy[1, t, b] * p[:, t, b, u] * (r[:, t, b] if y else 1 - r[:, t, b]) / 2)
    return np.array(rows).T


def models_of(batch):
    return [jax.tree.map(lambda leaf, i=i: leaf[i], batch) for i in range(len(batch.rewards))]


def agent_for(belief, **target):
    agent = vj.VSRL(belief, distortion="bellman", codebook="samples", tolerance=1e-4, **target)
    return agent, agent.init(belief.spec)


compress = jax.jit(lambda agent, state: agent.compress(jax.random.key(0), state))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_enumeration_matches_brute_force_and_monte_carlo(key, seed):
    belief = finite_prior(seed, vj.BernoulliNoise())
    agent, state = agent_for(belief, threshold=0.3)
    joint = np.asarray(belief.weights[:, None] * compress(agent, state).channel.probs, float)
    models, marginal = models_of(belief.models), joint.sum(0)
    policies = [reference.greedy(model) for model in models]
    gain = marginal @ [mutual_information(joint.T @ episode_chances(belief, policy)) for policy in policies]
    values = np.array([[reference.value(model, policy) for policy in policies] for model in models])
    regret = marginal @ (np.diag(values)[:, None] - values) @ marginal
    exact, sampled = (
        theory.information(key, agent, state),
        theory.information(key, agent, state, exact=False, rollouts=4000),
    )
    assert (exact.information_gain, exact.satisficing_regret) == pytest.approx((gain, regret), abs=1e-5)
    assert exact.information_ratio == pytest.approx(regret**2 / gain, rel=1e-3) and exact.information_error == 0
    assert 0 < abs(sampled.information_gain - gain) < 4 * sampled.information_error < 0.1 * gain


def test_exact_rewards_terminal_states_and_zero_over_zero(key):
    belief = finite_prior(0, terminal=np.array([False, True]))
    exact = theory.information(key, vj.PSRL(belief), belief)
    # Half the episodes start in the terminal state, and the rest reveal the model.
    assert exact.information_gain == pytest.approx(entropy(belief.weights) / 2, abs=1e-5)
    certain = vj.FiniteBelief(belief.models, [0, 1, 0, 0])
    assert np.isnan(theory.information(key, vj.PSRL(certain), certain).information_ratio)


@pytest.mark.slow
def test_the_probe_estimates_a_conjugate_beliefs_information(tmp_path):
    probe = "information:rollouts=64,samples=64"
    results = vj.run("bandit:arms=2", ["psrl", "uniform"], seeds=128, episodes=2, probes=probe, progress=False)
    first = results.isel(config=0, episode=0)
    # One coin flip tells log 2 - 1/2 nats about a uniform mean, and the best of two arms gains 1/6.
    reference.assert_mean(first.information_gain - first.information_bias, np.log(2) - 0.5)
    reference.assert_mean(first.satisficing_regret * 64 / 63, 1 / 6)
    assert np.isnan(results.information_gain[1]).all()
    assert vj.write_report(results, tmp_path).with_name("information.png").exists()


def test_theorem_1_holds_and_needs_its_satisficing_term(key):
    needed = 0
    for seed, threshold in itertools.product(range(12), (0, 1e-5, 1e-3, 0.03, 0.3)):
        figures = theory.information(key, *agent_for(finite_prior(seed, vj.BernoulliNoise()), threshold=threshold))
        options = {"episodes": 1, "horizon": 2, "threshold": threshold, "exact": True}
        bound = theory.theorem_1(satisficing_regret=figures.satisficing_regret, **options)
        assert figures.expected_regret <= bound.value + 1e-6
        needed += figures.expected_regret > theory.theorem_1(satisficing_regret=0, **options).value
    assert needed >= 20


@pytest.mark.parametrize("seed", range(8))
def test_lemma_5_holds_at_a_fixed_multiplier(seed):
    belief, multiplier = finite_prior(seed, vj.BernoulliNoise()), 1.0 + seed
    costs, weights = vj.Bellman().costs(belief.models, belief.models), np.asarray(belief.weights, float)
    chances = weights[:, None] * episode_chances(belief, reference.greedy(models_of(belief.models)[seed % 4]))
    chances = chances[:, chances.sum(0) > 0]
    solve = jax.vmap(lambda w: vj.blahut_arimoto(costs, w, multiplier=multiplier, tolerance=1e-4))
    channels = solve(np.vstack([weights, chances.T]))
    objective = np.asarray(channels.rate + multiplier * channels.distortion)
    gain = mutual_information(np.asarray(channels.probs[0], float).T @ chances)
    assert chances.sum(0) @ objective[1:] <= objective[0] - gain + 1e-4


def test_lemma_5_fails_at_a_fixed_threshold():
    costs, weights = np.array([[0, 10, 10], [10, 0, 1], [10, 1, 0]]), np.array([0.5, 0.25, 0.25])
    before, *after = (
        vj.blahut_arimoto(costs, w, threshold=0.1, tolerance=1e-4) for w in (weights, [1, 0, 0], [0, 1, 1])
    )
    gain = mutual_information(np.array([[1, 0, 0], [0, 1, 1]]) @ (weights[:, None] * before.probs))
    following = (after[0].rate + after[1].rate) / 2
    assert (before.rate, gain, following) == pytest.approx((0.7895, 0.6931, 0.1840), abs=3e-4)
    assert following > before.rate - gain + 0.08


def test_theorem_4_fails(key):
    def model(first, paid):
        return vj.TabularMDP(np.eye(3)[[[first] * 2, [1, 1], [2, 2]]], [[0, 0], [1, 1], paid], [1, 0, 0], 2)

    @vj.component
    class FirstAndThird:
        def codewords(self, belief, sources):
            return jax.tree.map(lambda leaf: leaf[::2], sources)

    belief = vj.FiniteBelief([model(1, [1, 0]), model(2, [1, 0]), model(2, [0, 1])])
    agent = vj.VSRL(belief, threshold=0, distortion="q_star", codebook=FirstAndThird())
    figures = theory.information(key, agent, agent.init(belief.spec))
    bound = theory.theorem_4(
        satisficing_regret=figures.satisficing_regret, episodes=1, horizon=2, threshold=0, exact=True
    )
    assert (figures.expected_regret, bound.value) == pytest.approx((1 / 3, 2 / 9))
    assert bound.label == "Theorem 4 (Theorem 4 fails)"


def test_bounds_by_hand():
    shared = {"ratio": 2, "rate": 2, "episodes": 25, "horizon": 3, "threshold": 0.04}
    names = ("corollary_1", "corollary_2", "corollary_3", "corollary_4", "conjecture_1")
    assert [getattr(theory, name)(**shared).value for name in names] == pytest.approx([40, 50, 40, 50, 50])
    assert jax.jit(lambda rate: theory.theorem_2(ratio=2, rate=rate, episodes=25))(2.0).value == pytest.approx(10)
    sizes = {"ratio": 1, "episodes": 1, "states": 2, "actions": 3, "width": 0.5}
    assert theory.theorem_3(**sizes).value ** 2 == pytest.approx(18 * np.log(9))
    assert theory.theorem_5(**sizes, horizon=4).value ** 2 == pytest.approx(24 * np.log(33))
    assert theory.lemma_2(rate=np.log(2), delta=1 / 16).value == pytest.approx(0.5)
    assert theory.threshold_for_loss(1.2, 3).value == pytest.approx(0.04)
    assert theory.threshold_for_loss(1.6, 3, "q_star").value == pytest.approx(0.04)
    assert theory.corollary_1(**shared).label == "Corollary 1 (estimate; Lemma 5 fails)"
    with pytest.raises(vj.InputError, match="threshold"):
        theory.corollary_1(**shared | {"threshold": -1})


@pytest.mark.slow
def test_the_curve_command(vsrl, tmp_path):
    arguments = ("curve", "--env", "multi_resolution:components=2,actions=2", "--samples", 6, "--out", tmp_path)
    assert vsrl(*arguments).exit_code == 0 and (tmp_path / "curve.png").exists()
    points = np.genfromtxt(tmp_path / "curve.csv", delimiter=",", names=True)
    np.testing.assert_allclose(points["rate_1"] + points["rate_2"], points["rate"], atol=1e-5)
    assert (
        points["rate"][[0, -1]] == pytest.approx([2 * np.log(6), 0], abs=1e-3) and (np.diff(points["rate"]) < 0).all()
    )
    assert "already holds" in vsrl(*arguments).stderr
