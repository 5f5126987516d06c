"""The statewise channel as a kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_mean, mutual_information, quick_jit

import vsrl_jax as vj

KEY = jax.random.key(0)
SAMPLES = np.random.default_rng(0).normal(size=(6, 12, 2, 3)) * [[1.0], [4.0]] + [0.5, 0, 0]  # 6 problems of 2 places


def regrets(q):
    return q.max(-1, keepdims=True) - q


def at(q=SAMPLES[0], **target):
    return jax.device_get(vj.compress_values(KEY, q, **target)[1])


@quick_jit
def exact(costs, multiplier):
    return vj.blahut_arimoto(costs, multiplier=multiplier, tolerance=1e-5)


@pytest.mark.parametrize("multiplier", [0.0, 0.2, 1.0, 5.0, 300.0])
def test_it_agrees_with_blahut_arimoto_to_within_its_gap(multiplier):
    for q in SAMPLES:
        found = vj.compress_values(KEY, q, multiplier=multiplier)[1]
        assert found.gap.max() < 0.02
        for place in range(2):
            best = exact(regrets(q[:, place]), multiplier)
            excess = found.rate[place] - best.rate + multiplier * (found.distortion[place] - best.distortion)
            assert -1e-4 <= excess <= found.gap[place] + 1e-4
            probs = np.asarray(found.probs[:, place], float)
            assert found.rate[place] == pytest.approx(mutual_information(probs / 12), abs=1e-5)
            assert found.distortion[place] == pytest.approx((probs * regrets(q[:, place])).sum() / 12, abs=1e-5)


def test_a_total_threshold_or_rate_is_met_within_2_percent():
    for q in SAMPLES:
        nothing = regrets(q).mean(0).min(-1).sum()
        everything = float(at(q, multiplier=np.inf).rate.sum())
        for share in (0.001, 0.05, 0.5, 0.95):
            by_threshold = at(q, threshold=share * nothing)
            by_rate = at(q, rate=share * everything)
            for channel, ratio in (
                (by_threshold, by_threshold.distortion.sum() / (share * nothing)),
                (by_rate, by_rate.rate.sum() / (share * everything)),
            ):
                assert 0.98 <= ratio <= 1 + 1e-4
                assert channel.miss == pytest.approx(abs(ratio - 1), abs=1e-5)


@pytest.mark.slow
def test_no_other_split_between_two_places_does_better():
    costs = regrets(SAMPLES[0]).swapaxes(0, 1)
    splits = np.stack([np.linspace(0, 1, 41), np.linspace(1, 0, 41)], 1)

    def totals(kind, figure, total):
        one = lambda costs, part: vars(vj.blahut_arimoto(costs, **{kind: part}, tolerance=1e-4))[figure]  # noqa: E731
        return quick_jit(jax.vmap(jax.vmap(one), (None, 0)))(costs, total * splits).sum(1)

    rates = totals("threshold", "rate", 0.2)
    assert at(threshold=0.2).rate.sum() <= rates.min() + 2e-3
    distortions = totals("rate", "distortion", 0.6)
    assert at(rate=0.6).distortion.sum() <= distortions.min() + 2e-3 < distortions[20] - 0.01


def test_targets_past_the_ends_of_the_curve_give_its_ends():
    least_regret = regrets(SAMPLES[0]).mean(0).min(-1)
    for channel in (at(threshold=100.0), at(rate=0.0), at(multiplier=0.0)):
        assert not channel.rate.any() and channel.multiplier == 0 and channel.miss == 0
        np.testing.assert_allclose(channel.distortion, least_regret, rtol=1e-5)
    for channel in (at(threshold=0.0), at(rate=100.0)):
        assert not channel.distortion.any() and channel.multiplier == np.inf and channel.miss == 0
        assert np.array_equal(channel.probs.argmax(-1), SAMPLES[0].argmax(-1))


def test_the_values_are_the_mean_given_the_message_of_sample_0():
    q = SAMPLES[0][:, 0]
    values, channels = quick_jit(jax.vmap(lambda key: vj.compress_values(key, q, multiplier=2.0)))(
        jax.random.split(KEY, 3000)
    )
    probs = np.asarray(channels.probs[0], float)
    means = probs.T @ q / probs.sum(0)[:, None]
    is_of = np.isclose(np.asarray(values)[:, None], means, atol=1e-4).all(2)
    assert is_of.any(1).all()
    assert_mean(is_of, probs[0])


def test_a_cost_of_ones_own_counts_whole():
    def cost(q):
        return regrets(q) ** 2 + 3

    found = at(multiplier=np.array([0.5, 0.1]), cost=cost)
    for place, multiplier in enumerate([0.5, 0.1]):
        best = exact(cost(SAMPLES[0][:, place]), multiplier)
        ours = found.rate[place] + multiplier * found.distortion[place]
        assert ours == pytest.approx(
            float(best.rate + multiplier * best.distortion), abs=float(found.gap[place]) + 1e-4
        )
    assert at(threshold=7.0, cost=cost).distortion.sum() == pytest.approx(7, rel=1e-3)
    infeasible = at(threshold=4.0, cost=cost)
    assert infeasible.distortion.sum() == pytest.approx(6) and infeasible.miss == pytest.approx(0.5)


@pytest.mark.parametrize("unit", [2.0**-70, 2.0**70])
def test_the_units_of_the_values_do_not_matter(unit):
    scaled = vj.compress_values(KEY, SAMPLES[0] * unit, threshold=0.8 * unit)[1]
    np.testing.assert_allclose(scaled.rate, at(threshold=0.8).rate, atol=1e-3)


def test_bad_input_under_jit_gives_nan():
    compress = quick_jit(lambda q, threshold: vj.compress_values(KEY, q, threshold=threshold)[1].rate.sum())
    assert np.isnan(compress(SAMPLES[0], -1.0)) and np.isnan(compress(SAMPLES[0], np.nan))
    assert np.isnan(compress(jnp.asarray(SAMPLES[0]).at[3, 0, 1].set(np.nan), 0.5))


@pytest.mark.parametrize(
    ("q", "options", "words"),
    [
        (np.ones((4, 2)), {}, "give one target"),
        (np.ones((4, 2)), {"rate": 1, "multiplier": 1}, "give one target"),
        (np.ones((4, 2)), {"multiplier": -1}, "at least 0"),
        (np.ones((4, 2)), {"threshold": -1}, "at least 0"),
        (np.ones((4, 3, 2)), {"multiplier": np.ones(2)}, "one for each place"),
        (np.ones(4), {"rate": 1}, "samples, ..., actions"),
        ([[0, -np.inf]], {"rate": 1}, r"q\[0, 1\] is NaN or infinite"),
        (np.ones((4, 2)), {"rate": 1, "cost": lambda q: q[0]}, "q's shape"),
    ],
)
def test_bad_input_is_refused(q, options, words):
    with pytest.raises(vj.InputError, match=words):
        vj.compress_values(KEY, q, **options)
