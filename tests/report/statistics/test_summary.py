"""The summary's numbers, on results made with NumPy."""

import json
import re

import made_up
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from made_up import config
from scipy import stats

import vsrl_jax as vj
from vsrl_jax.experiments.storage.caveats import Caveat
from vsrl_jax.report import grids, notes
from vsrl_jax.report.numbers import column_text, interval_text
from vsrl_jax.report.statistics.comparison import Comparison
from vsrl_jax.report.statistics.intervals import Estimate, estimate, ratio_of_sums, seeds_needed

AGENTS = [config("psrl"), config("ucbvi", scale=2), config("greedy", scale=0.5)]
GRID = [config(a, env, s * k) for env, k in (("bandit", 1), ("chain", 9)) for a, s in (("psrl", 1), ("ucbvi", k + 1))]


@pytest.fixture(scope="module")
def results():
    return made_up.results(AGENTS, seeds=50)  # as many as the episodes, so that a transposition fits


def totals(results, name="regret"):
    return results[name].values.sum(2)


def printed(results, **options):
    return grids.markdown(grids.summary_grid(Comparison(results, **options)))


def covered(band, truth):
    return ((band.low <= truth) & (truth <= band.high)).mean()


@pytest.mark.parametrize(("every", "span"), [(1, 20), (20, 20), (7, 25), (25, 25), (40, 0), (200, 0)])
def test_final_regret_is_over_the_episodes_that_its_caption_names(every, span):
    fine, coarse = (made_up.results(AGENTS, episodes=200, every=n) for n in (1, every))
    table = vj.summary(coarse)
    np.testing.assert_allclose(
        table.final_regret, fine.regret[..., -span:].mean(["seed", "episode"]) if span else np.nan
    )
    np.testing.assert_allclose(table.regret, totals(fine).mean(1))
    assert (f"last {span} of 200 episodes" if span else "too coarse") in printed(coarse)


def test_the_order_of_axes_and_of_their_values_does_not_matter(results):
    backwards = results.isel(seed=slice(None, None, -1), episode=slice(None, None, -1))
    joined = xr.concat(
        [results.isel(seed=slice(20, None)), results.isel(seed=slice(20))], "seed", coords="minimal", compat="override"
    )
    stacked = xr.concat([results.isel(config=i) for i in range(3)], "config", coords="all")
    for other in (results.transpose("config", "episode", "seed"), results.transpose(), backwards, joined, stacked):
        pd.testing.assert_frame_equal(vj.summary(other), vj.summary(results))


def test_a_selection_is_summarised_as_what_it_holds(results):
    assert vj.summary(results.sel(config="ucbvi")).regret.item() == pytest.approx(totals(results)[1].mean())
    np.testing.assert_allclose(vj.summary(results.sel(seed=3)).regret, totals(results)[:, 3])
    late = results.sel(episode=slice(31, None))
    np.testing.assert_allclose(vj.summary(late).final_regret, results.regret[..., -2:].mean(["seed", "episode"]))
    assert "episodes 31 to 50" in printed(late)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r.isel(seed=[0, 1, 1]), "seed 1 more than once"),
        (lambda r: r.isel(seed=[0, 1, 1]).drop_vars("seed_root"), "seed 1 more than once"),
        (lambda r: r.isel(config=[0, 1, 1]), "'ucbvi on bandit' twice"),
        (lambda r: r.isel(episode=slice(None, None, 2)), "gaps"),
        (lambda r: r.coarsen(episode=5).sum(), "regrouped"),
        (lambda r: r.mean("seed"), "no 'seed'"),
        (lambda r: r.expand_dims(run=2), "has the axes"),
        (lambda r: r.regret, "xarray.Dataset"),
    ],
)
def test_what_would_be_miscounted_is_refused(results, change, message):
    with pytest.raises(vj.InputError, match=message):
        vj.summary(change(results))


def test_runs_of_different_root_seeds_pool_but_do_not_pair(results):
    other = made_up.results(AGENTS, seeds=50, root_seed=1)
    pooled = vj.summary(xr.concat([results, other], "seed", coords="minimal", compat="override"))
    np.testing.assert_allclose(pooled.regret, np.hstack([totals(results), totals(other)]).mean(1))
    with pytest.warns(vj.ResultWarning, match="another root seed"):
        table = vj.summary(xr.concat([results.isel(config=[0, 1]), other.isel(config=[2])], "config"))
    assert np.isfinite(table.ratio).tolist() == [True, True, False]
    unmarked = [made_up.results([agent]).drop_vars("seed_root") for agent in AGENTS[:2]]
    with pytest.warns(vj.ResultWarning, match="only if their root seeds are equal"):
        vj.summary(xr.concat(unmarked, "config", coords="all"))


def test_joined_runs_are_compared_within_their_own_environments_and_shared_seeds():
    first, second = made_up.results(GRID[:2]), made_up.results(GRID[2:], seeds=10)
    table = vj.summary(xr.concat([first, second], "config", join="outer", coords="all"))
    assert table.seeds.tolist() == [20, 20, 10, 10] and table.baseline.iloc[3] == "psrl on chain"
    assert table.ratio.iloc[3] == pytest.approx(totals(second)[1].sum() / totals(second)[0].sum())
    namesakes = made_up.results([config("psrl", env_arms=5), config("ucbvi", env_arms=50)])
    with pytest.warns(vj.ResultWarning, match="other options"):
        assert np.isnan(vj.summary(namesakes).ratio["ucbvi"])


def test_intervals_cover_a_skewed_mean_and_a_ratio():
    rng, margin = np.random.default_rng(0), 3 * np.sqrt(0.95 * 0.05 / 1000)
    skewed, shared = rng.gamma(0.5, 2, (16, 1000)), rng.gamma(4, size=(16, 1000))
    assert covered(ratio_of_sums(skewed, np.ones((16, 1))), 1) == pytest.approx(0.95, abs=margin)
    assert covered(ratio_of_sums(skewed, np.ones((16, 1)), studentise=False), 1) < 0.95 - margin
    assert covered(ratio_of_sums(shared * rng.gamma(3, size=shared.shape), shared), 3) == pytest.approx(
        0.95, abs=margin
    )


def test_intervals_on_few_seeds_are_withheld_or_flagged_in_the_table():
    flags = ["regret_rough", "final_regret_rough", "ratio_rough"]
    few, some, more, many = (made_up.results(AGENTS, seeds=n) for n in (3, 8, 32, 128))
    assert vj.summary(few).filter(regex="_low|_high").isna().all(axis=None) and "withheld" in printed(few)
    assert [vj.summary(r).loc["ucbvi", flags].tolist() for r in (some, more, many)] == [[1, 1, 1], [0, 1, 0], [0, 0, 0]]
    assert printed(some).count(")†") == 8 and "†" not in printed(many)
    assert estimate(np.append(np.linspace(1, 2, 200), 50)).rough


def test_a_ratio_to_a_baseline_that_is_mostly_zero_has_no_upper_bound():
    ratio = estimate(np.linspace(1, 2, 20), np.eye(20)[0], floor=0)
    assert ratio.mean == 30 and ratio.high == np.inf and "∞)" in interval_text(*ratio)
    assert np.isnan(estimate(np.ones(20), -np.ones(20)).mean)


def test_printed_intervals_keep_their_digits_at_every_size():
    assert interval_text(1.23e-6, 1.01e-6, 1.46e-6) == "1.23e-6 (1.01e-6, 1.46e-6)"
    assert interval_text(45.02, 42.91, 47.33) == "45.0 (42.9, 47.3)"
    assert interval_text(0.021, 0.002, 120) == "0.021 (0.002, 120.000)"
    rng = np.random.default_rng(0)
    for size, share in 10 ** rng.uniform([-12, -4], [12, 1], (500, 2)):
        values = size * np.array([1, 1 - share, 1 + share]) * rng.choice([1, 1.7])
        read = [float(x) for x in re.split(r"[(), ]+", interval_text(*values)) if x]
        np.testing.assert_allclose(read, values, atol=0.11 * (values[2] - values[1]), rtol=0)


def test_a_column_has_the_digits_of_its_finest_interval():
    values = [Estimate(1, 1, 1), Estimate(0.5123, 0.48, 0.55), Estimate(31.26, 12, 55, True), Estimate()]
    assert column_text(values) == ["1.000", "0.512 (0.480, 0.550)", "31.260 (12.000, 55.000)†", "n/a"]
    assert column_text([Estimate(2345.678), Estimate(12.3456), Estimate(0)]) == ["2,345.68", "12.35", "0.00"]
    table = vj.latex_table(made_up.results([config("psrl"), config("ucbvi", scale=100)]))
    assert len({len(decimals) for decimals in re.findall(r"\d\.(\d+)", table)}) == 1 and table.count(".") >= 6


@pytest.mark.parametrize("baseline", ["ucbvi", "ucbvi on chain"])
def test_any_agent_can_be_the_baseline(baseline):
    results = made_up.results(GRID)
    table, sums = vj.summary(results, baseline=baseline), totals(results).sum(1)
    np.testing.assert_allclose(table.ratio, sums / sums[[1, 1, 3, 3]])
    text = printed(results, baseline=baseline)
    assert "Ratio to ucbvi" in text and "divided by that of ucbvi" in text and "PSRL" not in text


def test_a_baseline_is_found_by_name_and_prior_or_refused():
    agents = [config(f"{a} with v={v}", prior_variance=v) for v in (1, 2) for a in ("psrl", "ucbvi")]
    assert (
        vj.summary(made_up.results(agents), "ucbvi").baseline.tolist()
        == ["ucbvi with v=1"] * 2 + ["ucbvi with v=2"] * 2
    )
    swept = made_up.results([config(f"ucbvi(scale={x})", agent_scale=x) for x in (1, 2)])
    with pytest.raises(vj.InputError, match="could be any of"):
        vj.summary(swept, "ucbvi")
    with pytest.raises(vj.InputError, match="unknown baseline 'ucb'"):
        vj.summary(swept, "ucb")


def test_the_geometric_mean_matches_scipys_bootstrap():
    results = made_up.results([*GRID, config("greedy", "chain")], seeds=300, episodes=4)

    def statistic(a, b, c, d, axis=-1):
        return np.sqrt(b.sum(axis) / a.sum(axis) * d.sum(axis) / c.sum(axis))

    low, high = stats.bootstrap(
        totals(results)[:4], statistic, paired=True, n_resamples=2000, rng=0
    ).confidence_interval
    table = vj.geometric_mean(results)
    assert table.ratio["ucbvi"] == pytest.approx(statistic(*totals(results)[:4]))
    assert (table.ratio_low["ucbvi"], table.ratio_high["ucbvi"]) == pytest.approx((low, high), abs=0.1 * (high - low))
    assert table.ratio["psrl"] == 1 and np.isnan(table.ratio["greedy"])


@pytest.mark.parametrize("effect", [0.2, 0.7, -1.0, 1.3])
def test_the_seeds_needed_are_the_fewest_that_show_the_gap_four_times_in_five(effect):
    rng, margin = np.random.default_rng(0), 3 * np.sqrt(0.16 / 10_000)
    needed = int(seeds_needed(effect + stats.zscore(np.arange(9.0), ddof=1)))
    draws = rng.normal(effect, 1, (needed, 10_000))
    assert (stats.ttest_1samp(draws, 0).pvalue < 0.05).mean() > 0.8 - margin
    assert (stats.ttest_1samp(draws[1:], 0).pvalue < 0.05).mean() < 0.8 + margin


def test_the_seeds_needed_at_the_extremes_and_in_words():
    spread = stats.zscore(np.arange(9.0), ddof=1)
    assert seeds_needed(np.ones(9)) == seeds_needed(1e4 + spread) == 5
    assert seeds_needed(1e-9 + spread) == pytest.approx(7.849e18, rel=1e-3)
    close = Comparison(made_up.results([*AGENTS, config("twin")]))
    assert re.match(r"twin is not told apart from PSRL. It would need about [\d,]+ seeds", notes.seeds_line(close))


def test_shortfall_is_summarised_under_its_own_name():
    exact = made_up.results(GRID)
    values = exact.regret - 0.3
    mixed = exact.assign(regret=exact.regret.where(exact.environment == "bandit"))
    mixed["shortfall"] = values.where(exact.environment == "chain")
    table, sums = vj.summary(mixed), values.sum("episode").mean("seed").values
    np.testing.assert_allclose(table.shortfall, [np.nan, np.nan, *sums[2:]])
    np.testing.assert_allclose(table.final_shortfall[2:], values[2:, :, -5:].mean(["seed", "episode"]))
    assert table.regret.isna().tolist() == [0, 0, 1, 1] and table.ratio.iloc[3] == pytest.approx(sums[3] / sums[2])
    alone = exact.assign(shortfall=values - 10).drop_vars("regret")
    assert "regret" not in printed(alone) and (vj.summary(alone).shortfall_high[:2] < 0).all()
    assert vj.summary(alone).ratio[:2].isna().all()


def test_tuned_agents_are_matched_across_environments_and_edges_are_flagged():
    chosen = {"bandit": 1, "chain": 2}
    agents = [
        c for env, x in chosen.items() for c in (config("psrl", env), config(f"ucbvi(scale={x})", env, agent_scale=x))
    ]
    entries = [
        {"environment": env, "agent": "ucbvi", "label": f"ucbvi(scale={x})", "chosen": {"scale": x}}
        | {"grid": {"scale": [1, 2, 4]}, "edge": ["scale"] * (x == 1), "seeds": 32, "episodes": 30}
        for env, x in chosen.items()
    ]
    comparison = Comparison(made_up.results(agents).assign_attrs(tuning=json.dumps(entries)), "ucbvi")
    overall, tuning = grids.further_grids(comparison)
    assert [row[0] for row in overall.rows] == ["psrl", "ucbvi"] and re.fullmatch(r"1\.0+", overall.rows[1][1])
    assert [row[3] for row in tuning.rows] == ["1 (at the edge)", "2"]
    assert (tuning.headers[-1], tuning.rows[0][-1]) == ("Episodes", "30")
    assert "another number of episodes" in tuning.caption


def test_a_repeated_warning_is_said_once():
    repeats = [
        Caveat(label, f"in {n:,} of 2,000 records it stopped")
        for label, n in zip("abcd", (9, 1200, 30, 9), strict=True)
    ]
    said = list(map(str, notes.said_once([*repeats, Caveat("e", "3 seeds are missing")])))
    assert said == ["a; b; c and 1 more: in 9 to 1,200 of 2,000 records it stopped", "e: 3 seeds are missing"]


def test_an_interval_mirrors_with_its_data():
    """So a long lower tail is covered as well as a long upper one."""
    skewed, ones = np.random.default_rng(0).gamma(0.5, 2, (16, 50)), np.ones((16, 1))
    band, mirrored = ratio_of_sums(skewed, ones), ratio_of_sums(-skewed, ones)
    np.testing.assert_allclose([mirrored.low, mirrored.high], [-band.high, -band.low], rtol=1e-6)
