import chex
import cvxpy as cp
import jax
import numpy as np
import pytest
from reference import entropy, mutual_information

import vsrl_jax as vj
from vsrl_jax.rate_distortion.products import over_columns, over_rows

COSTS = np.random.default_rng(0).random((6, 5))


def h(p):
    return entropy([p, 1 - p])


def measured(channel, costs, weights=None):
    """The rate and distortion of the returned probabilities, in float64."""
    probs = np.asarray(channel.probs, float)
    np.testing.assert_allclose(probs.sum(1), 1, atol=1e-5)
    assert probs.min() >= 0
    joint = (np.ones(len(probs)) if weights is None else weights)[:, None] * probs / probs.sum(1, keepdims=True)
    return mutual_information(joint / joint.sum()), (joint * costs).sum() / joint.sum()


def extremes(costs, weights):
    return weights @ costs.min(1), (weights @ costs).min()


def convex_optimum(costs, weights, threshold=None, multiplier=None):
    joint = cp.Variable(costs.shape, nonneg=True)
    rate = cp.sum(cp.rel_entr(joint, weights[:, None] @ cp.sum(joint, axis=0, keepdims=True)))
    distortion, rows = cp.sum(cp.multiply(joint, costs)), [cp.sum(joint, axis=1) == weights]
    if multiplier is not None:
        return cp.Problem(cp.Minimize(rate + multiplier * distortion), rows).solve()
    return cp.Problem(cp.Minimize(rate), [*rows, distortion <= threshold]).solve()


@pytest.mark.parametrize("threshold", [0.0, 0.01, 0.1, 0.25, 0.299])
def test_closed_forms_under_hamming_distortion(threshold):
    coin = vj.blahut_arimoto(1 - np.eye(2), [0.3, 0.7], threshold=threshold, tolerance=5e-4)
    assert coin.rate == pytest.approx(h(0.3) - h(threshold), abs=1e-3)
    die = vj.blahut_arimoto(1 - np.eye(6, 5), [1, 1, 1, 1, 1, 0], threshold=threshold, tolerance=5e-4)
    assert die.rate == pytest.approx(np.log(5) - h(threshold) - threshold * np.log(4), abs=1e-3)


@pytest.mark.parametrize("threshold", [0.05, 0.5, 0.9])
def test_gaussian_source(threshold):
    x = np.linspace(-6, 6, 161)
    channel = vj.blahut_arimoto((x[:, None] - x) ** 2, np.exp(-(x**2) / 2), threshold=threshold, tolerance=5e-4)
    assert channel.rate == pytest.approx(np.log(1 / threshold) / 2, abs=1e-3)


def test_the_inside_of_a_straight_piece():
    # With an erasure symbol and errors ruled out, R(D) = (1 - D) log 2.
    channel = vj.blahut_arimoto([[0, 1e3, 1], [1e3, 0, 1]], threshold=0.4, tolerance=5e-4)
    assert (channel.status, channel.rate) == (0, pytest.approx(0.6 * np.log(2), abs=1e-3))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("limit", [2, 5000])
def test_targets_hold_and_gaps_are_true_against_a_convex_solver(seed, limit):
    rng = np.random.default_rng(seed)
    costs, weights = rng.random((6, 5)) if seed % 2 else rng.integers(0, 4, (6, 5)) * 1.0, rng.dirichlet(np.ones(6))
    low, high = extremes(costs, weights)
    threshold, options = low + rng.uniform(0.1, 0.8) * (high - low), {"tolerance": 1e-3, "max_iterations": limit}
    best = convex_optimum(costs, weights, threshold)

    channel = vj.blahut_arimoto(costs, weights, threshold=threshold, **options)
    rate, distortion = measured(channel, costs, weights)
    assert (channel.rate, channel.distortion) == pytest.approx((rate, distortion), abs=1e-5)
    assert distortion <= threshold + 1e-6 and -1e-5 <= rate - best <= channel.gap + 1e-5
    assert channel.status == int(channel.gap > 1e-3) and (limit == 2 or channel.status == 0)

    channel = vj.blahut_arimoto(costs, weights, rate=best, **options)
    rate, distortion = measured(channel, costs, weights)
    assert rate <= best + 1e-6 and best - convex_optimum(costs, weights, distortion) <= channel.gap + 1e-5
    assert limit == 2 or channel.status == 0

    channel = vj.blahut_arimoto(costs, weights, multiplier=4, **options)
    rate, distortion = measured(channel, costs, weights)
    assert -1e-5 <= rate + 4 * distortion - convex_optimum(costs, weights, multiplier=4) <= channel.gap + 1e-5
    assert limit == 2 or channel.status == 0


@pytest.mark.parametrize("kind", ["fraction", "rate", "multiplier"])
@pytest.mark.slow
def test_thousands_of_awkward_problems_converge_under_vmap(kind):
    rng, count = np.random.default_rng(1), 4000
    shape = (count // 4, 6, 5)
    families = rng.random(shape), rng.integers(0, 3, shape), np.exp(5 * rng.normal(size=shape)), rng.normal(size=shape)
    costs = np.concatenate(families).astype("f")
    weights = np.float32(rng.dirichlet(np.full(6, 0.3), count) * (rng.random((count, 6)) > 0.1) + np.eye(6)[0] * 1e-3)
    values = np.float32(rng.beta(0.3, 0.5, count) * {"fraction": 1, "rate": 2, "multiplier": 100}[kind])
    solve = jax.vmap(lambda c, w, x: vj.blahut_arimoto(c, w, tolerance=1e-3, **{kind: x}))
    channels = jax.device_get(jax.jit(solve)(costs, weights, values))
    assert not channels.status.any(), np.flatnonzero(channels.status)
    joint = (weights / weights.sum(1, keepdims=True, dtype=float))[..., None] * channels.probs
    if kind == "rate":
        assert np.all(np.array([mutual_information(x) for x in joint]) <= values + 2e-6)
    if kind == "fraction":
        excess = costs - costs.min(2, keepdims=True).astype(float)
        span = np.einsum("ni,nij->nj", joint.sum(2), excess).min(1)
        assert np.all((joint * excess).sum((1, 2)) <= values * span * (1 + 2e-6) + 1e-30)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e4), (1e-8, 0), (1e12, 0), (1, -0.2)])
def test_units_do_not_matter(scale, offset):
    low, high = extremes(COSTS, np.full(6, 1 / 6))
    plain = vj.blahut_arimoto(COSTS, threshold=(low + high) / 2, tolerance=1e-3)
    moved = vj.blahut_arimoto(COSTS * scale + offset, threshold=(low + high) / 2 * scale + offset, tolerance=1e-3)
    assert (moved.status, moved.rate) == (0, pytest.approx(float(plain.rate), abs=5e-3 if offset == 1e4 else 1e-3))


def test_useless_rows_and_columns_change_nothing():
    plain = vj.blahut_arimoto(COSTS[:5, :4], fraction=0.4, tolerance=1e-3)
    for extra in (np.full(6, 1e6), COSTS[:, 0]):
        padded = vj.blahut_arimoto(np.c_[COSTS[:, :4], extra], [1, 1, 1, 1, 1, 0], fraction=0.4, tolerance=1e-3)
        assert (padded.status, padded.rate) == (0, pytest.approx(float(plain.rate), abs=1e-3))
        np.testing.assert_allclose(padded.probs.sum(1), 1, atol=1e-6)


@pytest.mark.parametrize("target", [{"threshold": 5}, {"rate": 1}, {"multiplier": 3}, {"fraction": 0.5}])
def test_nothing_to_compress(target):
    channel = vj.blahut_arimoto(np.zeros((6, 5)), **target)
    assert (channel.rate, channel.distortion, channel.gap, channel.status) == (0, 0, 0, 0)


def test_the_ends_of_the_curve():
    low, high = extremes(COSTS, np.full(6, 1 / 6))
    for target in ({"threshold": high}, {"threshold": 9}, {"fraction": 1}, {"rate": 0}, {"multiplier": 0}):
        channel = vj.blahut_arimoto(COSTS, **target)
        assert channel.rate == 0 and channel.probs[:, COSTS.mean(0).argmin()].min() == 1
    for target, status in (({"threshold": low}, 0), ({"threshold": low / 2}, 2), ({"rate": 9}, 0)):
        channel = vj.blahut_arimoto(COSTS, **target)
        assert (channel.status, channel.distortion) == (status, pytest.approx(low))
    assert vj.blahut_arimoto(COSTS[:, :1], fraction=0.5).probs.min() == 1


def test_ties_at_the_least_distortion_still_minimise_the_rate():
    costs = 1 - np.eye(6, 5)
    costs[[0, 1, 2, 5], 0] = costs[3, 4] = 0
    assert vj.blahut_arimoto(costs, threshold=0, tolerance=1e-3).rate == pytest.approx(h(1 / 3), abs=1e-3)


def test_costs_computed_in_the_same_program_keep_their_exact_minima():
    channel = jax.jit(lambda gaps: vj.blahut_arimoto(gaps**2, fraction=0))(COSTS)
    assert np.array_equal(channel.probs, np.eye(5)[COSTS.argmin(1)])


def test_float64_reaches_a_tight_gap():
    with jax.enable_x64():
        channel = vj.blahut_arimoto(1 - np.eye(2), [0.3, 0.7], threshold=0.1, tolerance=1e-9)
        assert (channel.status, channel.rate) == (0, pytest.approx(h(0.3) - h(0.1), abs=2e-9))


def test_one_trace_serves_every_threshold_and_trouble_travels_as_a_status():
    solve = jax.jit(chex.assert_max_traces(lambda costs, d: vj.blahut_arimoto(costs, threshold=d), 1))
    assert solve(COSTS, 0.3).rate < solve(COSTS, 0.2).rate
    for broken in (solve(COSTS * np.nan, 0.3), solve(COSTS, -1.0)):
        assert broken.status == vj.Status.INVALID and np.isnan(broken.rate)


@pytest.mark.parametrize(
    ("costs", "options", "message"),
    [
        (COSTS, {}, "one target"),
        (COSTS, {"threshold": 1, "rate": 1}, "threshold and rate"),
        (COSTS, {"threshold": -1}, "at least 0"),
        (COSTS, {"fraction": 1.5}, "between 0 and 1"),
        (COSTS, {"rate": np.nan}, "finite"),
        (COSTS, {"rate": 1, "weights": np.zeros(6)}, "not all 0"),
        (COSTS[0], {"rate": 1}, "matrix"),
        ([[0, np.nan]], {"rate": 1}, r"costs\[0, 1\]"),
    ],
)
def test_bad_input(costs, options, message):
    with pytest.raises(vj.InputError, match=message):
        vj.blahut_arimoto(costs, **options)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 31, 33), (1, 32, 65), (3, 70, 64), (1, 5, 300)])
def test_products_equal_numpy_across_block_edges(shape):
    rng = np.random.default_rng(0)
    matrix, left, right = rng.random(shape), rng.random(shape[:2]), rng.random(shape[::2])
    np.testing.assert_allclose(over_columns(matrix, right), np.einsum("cij,cj->ci", matrix, right), rtol=1e-5)
    np.testing.assert_allclose(over_rows(left, matrix), np.einsum("ci,cij->cj", left, matrix), rtol=1e-5)


def test_a_search_that_is_cut_short_is_mixed_until_its_rate_holds():
    costs, weights, rates = np.random.default_rng(0).random((16, 16)), np.full(16, 1 / 16), np.linspace(0.2, 0.6, 3)
    channels = jax.vmap(lambda rate: vj.blahut_arimoto(costs, weights, rate=rate, max_iterations=1))(rates)
    measured = np.array([mutual_information(probs / 16) for probs in channels.probs])
    assert (channels.status == vj.Status.ITERATION_LIMIT).any() and channels.probs.min() >= 0
    assert (0.9 * rates < measured).all() and (measured <= rates + 1e-6).all()


ERASURE = np.array([[0, np.inf, 1], [np.inf, 0, 1]])  # a fair bit may be erased and never flipped: R = (1 - D) ln 2


@pytest.mark.parametrize("target", [{"threshold": 0.25}, {"fraction": 0.25}, {"rate": 0.75 * np.log(2)}], ids=str)
def test_an_infinite_cost_forbids_its_pair(target):
    channel = vj.blahut_arimoto(ERASURE, **target, tolerance=1e-3)
    np.testing.assert_allclose([channel.rate, channel.distortion], [0.75 * np.log(2), 0.25], atol=3e-3)
    assert channel.probs[0, 1] == channel.probs[1, 0] == 0 and channel.status == vj.Status.CONVERGED


def test_forbidden_pairs_can_leave_no_channel_of_rate_0():
    """Each of three sources has two codewords, so the least rate is ln(3 / 2), with an even choice that costs 1/2."""
    costs = np.array([np.roll([0, 1, np.inf], shift) for shift in range(3)])
    loose = vj.blahut_arimoto(costs, threshold=5, tolerance=1e-3)
    assert loose.rate == pytest.approx(np.log(1.5), abs=2e-3) and loose.max_distortion == np.inf
    assert loose.status == vj.Status.CONVERGED and loose.distortion <= 0.5 + 1e-3
    priced = vj.blahut_arimoto(costs, multiplier=1, tolerance=1e-3)
    assert priced.distortion == pytest.approx(1 / (1 + np.e), abs=1e-3)
    enough = vj.blahut_arimoto(costs, rate=np.log(3) - h(0.2), tolerance=1e-3)
    assert enough.distortion == pytest.approx(0.2, abs=2e-3)
    assert vj.blahut_arimoto(costs, rate=0.2).distortion == np.inf
    with pytest.raises(vj.InputError, match="Dmax is infinite"):
        vj.blahut_arimoto(costs, fraction=0.5)
    with pytest.raises(vj.InputError, match="every cost of source 1"):
        vj.blahut_arimoto([[0, 1], [np.inf, np.inf]], threshold=1)


def test_the_slope_is_known_beside_an_infinite_cost():
    slope = jax.grad(lambda threshold: vj.blahut_arimoto(ERASURE, threshold=threshold, tolerance=1e-4).rate)(0.25)
    assert slope == pytest.approx(-np.log(2), abs=0.01)
