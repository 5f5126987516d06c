import itertools

import jax
import numpy as np
import pytest
import reference
from reference import decision_rules, entropy, q_values, quick_jit, random_mdp, stacked

import vsrl_jax as vj
from vsrl_jax.channels.models.abstraction import AbstractionDistortion, aggregate
from vsrl_jax.channels.models.distance import sup_distance
from vsrl_jax.core.components import replace, select
from vsrl_jax.rate_distortion.channel import Target
from vsrl_jax.rate_distortion.solver import solve_jointly

RULES = decision_rules(3, 2)
POLICIES = np.random.default_rng(0).dirichlet([1, 1], (2, 3))
VALUES = np.random.default_rng(1).normal(size=(4, 3))


def bellman_error(first, second, rules, values_at):
    """The definition in section 4.2, by enumeration."""
    errors = []
    for h in range(first.horizon):
        (p, r), (other_p, other_r) = reference.tables(first, h), reference.tables(second, h)
        errors += [(rule * (r - other_r + (p - other_p) @ v)).sum(1) for rule in rules for v in values_at(h)]
    return np.abs(errors).max() ** 2


def stage_values(pairs):
    """The values of (model, policy) pairs that the operator of each stage meets."""
    tables = [np.vstack([(q_values(m, pi) * pi).sum(-1), np.zeros(3)]) for m, pi in pairs]
    return lambda h: [v[h + 1] for v in tables] if pairs[0][0].stage_dependent else np.vstack(tables)


def occupancy(model):
    here = [np.asarray(model.initial, float)]
    for h, rule in enumerate(reference.greedy(model)[:-1]):
        here.append(np.einsum("s,sa,sat->t", here[-1], rule, reference.tables(model, h)[0]))
    return np.array(here)


def definitions(sources):
    optimal, held = [reference.greedy(m) for m in sources], [np.tile(rule, (3, 1, 1)) for rule in POLICIES]
    corners, reach = np.array(list(itertools.product((-2, 4), repeat=3))), np.mean([occupancy(m) for m in sources], 0)

    def over(rules, values_at):
        return lambda a, b: bellman_error(a, b, rules, values_at)

    return [
        (vj.QStar(), lambda a, b: np.abs(q_values(a) - q_values(b)).max() ** 2),
        (vj.ReachedQ(), lambda a, b: (reach[..., None] * (q_values(a) - q_values(b)) ** 2).max()),
        (
            vj.Regret(),
            lambda a, b: (reference.value(a, reference.greedy(a)) - reference.value(a, reference.greedy(b))) ** 2,
        ),
        (vj.Bellman(), over(RULES, lambda h: corners)),
        (vj.ValueEquivalence(POLICIES, VALUES), over(POLICIES, lambda h: VALUES)),
        (vj.ValueEquivalence(), over(RULES, stage_values(list(zip(sources, optimal, strict=True))))),
        (vj.Proper(), over(RULES, stage_values(list(itertools.product(sources, optimal))))),
        (vj.Proper(POLICIES), over(POLICIES, stage_values(list(itertools.product(sources, held))))),
    ]


@pytest.mark.parametrize("stage_dependent", [False, True])
@pytest.mark.parametrize("index", range(8))
def test_each_distortion_equals_its_definition(index, stage_dependent):
    models = [random_mdp(seed, stage_dependent=stage_dependent, reward_range=(-1, 2)) for seed in range(5)]
    sources, codewords = models[:3], models[3:]
    distortion, definition = definitions(sources)[index]
    costs = quick_jit(lambda a, b: distortion.costs(a, b))(stacked(sources), stacked(codewords))
    np.testing.assert_allclose(costs, [[definition(a, b) for b in codewords] for a in sources], rtol=1e-4, atol=1e-6)


def test_sup_distance_and_its_gradient():
    left, right = np.random.default_rng(0).normal(size=(2, 4, 61)).astype("f")

    def plain(x, y):
        return abs(x[:, None] - y[None]).max(-1)

    np.testing.assert_array_equal(sup_distance(left, right[:3]), plain(left, right[:3]))
    ours, theirs = (jax.grad(lambda y, f=f: (f(left, y) ** 2).sum())(right[:3]) for f in (sup_distance, plain))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_a_nan_feature_stays_nan_when_sup_distance_is_differentiated():
    left, right = np.float32([[1, np.nan, 2], [1, 5, 2]]), np.zeros((1, 3), "f")
    distances, _ = jax.vjp(sup_distance, left, right)
    np.testing.assert_array_equal(distances, [[np.nan], [5]])


@pytest.mark.parametrize("over", ["inf", "sup"])
def test_all_maps_separate_by_state(over):
    sources, codewords = [random_mdp(seed) for seed in range(2)], [random_mdp(seed, states=2) for seed in range(2, 5)]
    maps, extreme = np.array(list(itertools.product(range(2), repeat=3))), min if over == "inf" else max
    expected = [
        [extreme(np.abs(q_values(a) - q_values(b)[:, m]).max() ** 2 for m in maps) for b in codewords] for a in sources
    ]
    for listed in (None, maps):
        costs = quick_jit(AbstractionDistortion(2, listed, over).costs)(stacked(sources), stacked(codewords))
        np.testing.assert_allclose(costs, expected, rtol=1e-5)


def test_aggregating_duplicated_states_gives_back_the_small_mdp():
    small, groups = random_mdp(0), np.array([0, 1, 2, 0, 1, 2])
    large = vj.TabularMDP(small.transitions[groups][..., groups] / 2, small.rewards[groups], np.ones(6) / 6, 3)
    back = aggregate(large, groups, 4)
    np.testing.assert_allclose(back.transitions[:3, :, :3], small.transitions, atol=1e-6)
    np.testing.assert_allclose(back.transitions.sum(-1), 1, atol=1e-6)


@pytest.mark.slow
def test_built_in_parts_keep_the_contract():
    for distortion in ("q_star", "bellman", "value_equivalence", "proper", "regret", "reached_q"):
        vj.testing.check_distortion(distortion)
    for codebook in ("samples", "shrunk", "learned"):
        vj.testing.check_codebook(codebook)


def test_contract_checks_catch_faults():
    @vj.component
    class FirstTwo:
        def codewords(self, belief, sources):
            return select(sources, slice(2))

    @vj.component
    class Signed:
        def costs(self, sources, codewords):
            return sources.rewards[:, None, 0, 0] - codewords.rewards[None, :, 0, 0]

    with pytest.raises(AssertionError, match="alike"):
        vj.testing.check_codebook(FirstTwo())
    with pytest.raises(AssertionError, match="negative"):
        vj.testing.check_distortion(Signed())


BELIEF = vj.FiniteBelief([random_mdp(seed) for seed in range(6)], np.arange(1, 7))


def test_lemma_1_smaller_classes_need_less_rate(key):
    options = {"thresholds": np.linspace(0.05, 2, 6), "codebook": "samples"}
    large = vj.theory.curve(key, BELIEF, distortion=vj.ValueEquivalence(RULES, VALUES), **options)
    small = vj.theory.curve(key, BELIEF, distortion=vj.ValueEquivalence(RULES[:2], VALUES[:1]), **options)
    assert (small.rate <= large.rate + small.gap).all() and (small.rate < large.rate - 0.1).any()


def test_lemma_3_models_with_equal_q_merge(key):
    # With equal rewards in both states, the transitions leave Q* alone.
    tables = [(np.tile(row, (2, 1, 1)), np.full((2, 1), r)) for r in (0.25, 0.5) for row in ([1, 0], [0.5, 0.5])]
    belief = vj.FiniteBelief([vj.TabularMDP(p, r, [1, 0], 3) for p, r in tables], [0.1, 0.2, 0.3, 0.4])
    assert vj.theory.curve(key, belief, thresholds=0, codebook="samples").rate[0] == pytest.approx(
        entropy([0.3, 0.7]), abs=1e-3
    )


@pytest.mark.slow
def test_rate_distortion_and_distortion_rate_are_inverses(key):
    rates = np.linspace(0.05, entropy(BELIEF.weights) - 1e-3, 7)
    thresholds = vj.theory.curve(key, BELIEF, rates=rates).distortion
    np.testing.assert_allclose(vj.theory.curve(key, BELIEF, thresholds=thresholds).rate, rates, atol=2e-3)


@pytest.mark.slow
def test_richer_codebooks_need_less_rate_and_learned_codewords_are_valid(key):
    env = vj.make_env("gym:id=FrozenLake-v1,horizon=4", prior := vj.BetaPrior(known_successors=True))

    def compress(codebook, key):
        agent = vj.VSRL(prior, threshold=0.9, distortion="q_star", codebook=codebook, samples=6, tolerance=1e-3)
        return agent.compress(key, agent.init(env.spec))

    plain, shrunk, learned = (quick_jit(compress)(book, key) for book in (vj.Samples(), vj.Shrunk(), vj.Learned()))
    for richer, poorer in ((learned.channel, shrunk.channel), (shrunk.channel, plain.channel)):
        assert richer.rate < poorer.rate - poorer.gap
    words = learned.codewords
    vj.TabularMDP(words.dense().transitions[-1], words.rewards[-1], words.initial[-1], 4, (0, 1))
    np.testing.assert_allclose(words.transitions.sum(-1), 1, atol=1e-5)
    assert words.rewards.min() >= 0 and words.rewards.max() <= 1 and not words.rewards[:, -1].any()
    assert (words.dense().transitions[:, -1, :, -1] == 1).all()


def test_learned_codewords_treat_the_samples_alike(key):
    agent = vj.VSRL(distortion="q_star", codebook="learned:steps=3", samples=4, tolerance=1e-3)
    state = agent.init(random_mdp(0, reward_range=(0, 1)).spec)
    problem, order = agent.rule.problem(key, state), np.array([2, 0, 3, 1])
    refine = quick_jit(lambda p: p.refined(agent.codebook, agent.codebook.codewords(state.belief, p.sources)).rewards)
    first, second = refine(problem), refine(replace(problem, sources=select(problem.sources, order)))
    np.testing.assert_allclose(second[9:], first[9:][np.r_[order, order + 4, 8]], atol=1e-4)


def test_channels_that_share_a_multiplier_do_reverse_water_filling():
    x, variances = np.linspace(-5, 5, 81), np.array([4, 1, 0.25, 0.04])
    costs, weights = np.float32(variances[:, None, None] * (x[:, None] - x) ** 2), np.float32(np.exp(-(x**2) / 2))
    channel, rates = solve_jointly(costs, weights, Target("threshold", np.minimum(variances, 0.5).sum()), 1e-3, 5000)
    np.testing.assert_allclose(rates, np.log(np.maximum(variances / 0.5, 1)) / 2, atol=5e-3)
    assert channel.rate == pytest.approx(float(rates.sum()))
