"""A whole report: its page, its files, and when it is written again."""

import html
import os
import re
import shutil
import subprocess
import sys

import made_up
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import toys
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from scipy import stats
from toys import FIXTURES

import vsrl_jax as vj
from vsrl_jax.report.figures import pages
from vsrl_jax.report.figures.style import Plot, style
from vsrl_jax.report.statistics.intervals import ratio_of_sums
from vsrl_jax.simulation.episodes import draw_seed

LABEL = '=_<script>document.title="x"</script> $\\frac$ 50% & [b]|*x*'


@pytest.fixture(scope="module")
def results():
    swept = [made_up.config(f"epsilon_greedy(epsilon={x})", agent_epsilon=x) for x in range(2)]
    return made_up.results([made_up.config("psrl"), made_up.config(LABEL, scale=2), *swept], seeds=2100, episodes=20)


@pytest.fixture(scope="module")
def folder(results, tmp_path_factory):
    return vj.write_report(results, tmp_path_factory.mktemp("report")).parent


def test_the_summary_matches_scipys_bootstrap(results):
    row, totals = vj.summary(results).iloc[1], results.regret.sum("episode").values
    options = {"paired": True, "method": "percentile", "n_resamples": 2000, "rng": 0}
    low, high = stats.bootstrap(totals[:2], lambda x, y, axis: y.sum(axis) / x.sum(axis), **options).confidence_interval
    assert row.ratio == pytest.approx(totals[1].sum() / totals[0].sum())
    assert (row.ratio_low, row.ratio_high) == pytest.approx((low, high), abs=0.1 * (high - low))
    assert row.final_regret == pytest.approx(results.regret[1, :, -2:].mean().item())


def test_intervals_cover_the_mean_with_few_seeds():
    band = ratio_of_sums(np.random.default_rng(0).normal(size=(8, 2000)), np.ones((8, 1)))
    assert ((band.low < 0) & (band.high > 0)).mean() == pytest.approx(0.95, abs=4 * np.sqrt(0.95 * 0.05 / 2000))


def test_each_figure_comes_with_its_numbers(results, folder):
    for name in ("regret", "ratios", "option-agent_epsilon"):
        assert all((folder / f"{name}.{kind}").stat().st_size > 100 for kind in ("png", "pdf", "csv"))
    last = pd.read_csv(folder / "regret.csv").query("episode == 20")
    np.testing.assert_allclose(last["mean"], results.regret.sum("episode").mean("seed"))


def test_the_page_opens_with_the_verdict_defines_its_measures_and_lists_what_was_set(results, tmp_path):
    rated = made_up.with_record(results.isel(config=[0, 1, 2], seed=slice(32)), "rate", {2: 1.0})
    page = vj.write_report(rated, tmp_path).read_text()
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("</h1>")[2])).split())
    assert re.match(r"\S+ has the least total regret", text)
    assert text.index("Regret is the") < text.index("Total regret") < text.index("The rate is how much")
    assert "Agent epsilon_greedy epsilon=0 " in text and not re.search("null|None|nan", text)


def test_labels_stay_text(folder):
    assert (
        html.escape(LABEL) in (folder / "report.html").read_text()
        and "<script" not in (folder / "report.html").read_text()
    )
    assert pd.read_csv(folder / "summary.csv").agent[1] == f"'{LABEL}"
    assert r"\$\textbackslash{}frac\$ 50\% \& {[}b{]}\textbar{}" in (folder / "summary.tex").read_text()
    assert r"\<script\>" in (folder / "summary.md").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_loads_in_a_browser(folder, tmp_path):
    probe = (
        "<script>onload = () => document.title += [...document.images].map(i => ' ' + i.naturalWidth).join('')</script>"
    )
    (tmp_path / "alone.html").write_text((folder / "report.html").read_text() + probe)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, "--dump-dom", (tmp_path / "alone.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert re.search(r"<title>vsrl_jax report( [1-9]\d\d+){3}</title>", page)
    assert html.escape(LABEL, quote=False) in page


def test_a_report_never_replaces_that_of_another_run(vsrl, tmp_path):
    ours, theirs = (made_up.results([made_up.config("psrl")], root_seed=n) for n in (0, 1))
    ours.to_netcdf(tmp_path / "a.nc")
    (other := tmp_path / "b").mkdir()
    (other / "report.html").write_text("precious")
    theirs.to_netcdf(other / "results.nc")
    for _ in ("without its manifest", "with it"):
        result = vsrl("report", tmp_path / "a.nc", "--out", other)
        assert result.exit_code == 2 and "holds another run" in result.stderr
        with pytest.raises(vj.InputError, match="holds another run"):
            vj.write_report(ours, other)
        (other / "manifest.json").write_text(theirs.attrs["settings"])
    assert (other / "report.html").read_text() == "precious"
    assert "Total regret" in vj.write_report(theirs, other).read_text()


def test_a_report_for_print_follows_its_baseline_and_shows_shortfall_and_own_records(vsrl, tmp_path):
    results = made_up.results([made_up.config("psrl"), made_up.config("mine")], episodes=10)
    results = made_up.with_record(results, "surprise", {1: 2.0})
    results = made_up.with_record(results, "cell_modelled", {1: np.eye(2)}, ["state", "action"])
    results.rename(regret="shortfall").to_netcdf(tmp_path / "results.nc")
    result = vsrl("report", tmp_path, "--baseline", "mine", "--width", 3.25)
    assert "Ratio to mine" in result.stdout and "Total shortfall" in result.stdout and not result.stderr
    page = re.sub(r'src="[^"]*"', "", (tmp_path / "report.html").read_text())
    assert "relative to mine" in page and "PSRL" not in page and "regret" not in page
    assert {path.stem for path in tmp_path.glob("*.pdf")} == {"shortfall", "ratios", "records", "modelled"}
    assert all(b"/MediaBox [ 0 0 234 " in path.read_bytes() for path in tmp_path.glob("*.pdf"))
    assert pd.read_csv(tmp_path / "records.csv")["mean"].tolist() == [2] * 10


@pytest.mark.slow
def test_a_tuned_runs_report_shows_the_choice_and_keeps_the_environments_label(tmp_path):
    plan = {"env": "bandit:arms=3,label=bandit", "seeds": 5, "episodes": 20, "tune": {"seeds": 5}}
    with pytest.warns(vj.ResultWarning, match="end of its grid"):
        vj.sweep(plan | {"agent": {"name": "epsilon_greedy", "epsilon": [1.0, 0.1]}}, tmp_path, progress=False)
    page = vj.write_report(tmp_path).read_text()
    assert "0.1 (at the edge)" in page and page.count("widen the grid") == 1
    assert r"Agent & bandit \\" in (tmp_path / "table.tex").read_text()


@pytest.mark.slow
def test_the_water_filling_curve_of_a_linear_bandit_has_no_cap(vsrl, tmp_path):
    env = "linear_bandit:arms=4,dimension=2"
    assert vsrl("curve", "--env", env, "--samples", 4, "--codebook", "samples", "--out", tmp_path).exit_code == 0
    points = pd.read_csv(tmp_path / "curve.csv")
    features = draw_seed(vj.seed_key(0, 0), vj.make_env(env)).model.spec.features.table[0]
    small, large = 10 * np.linalg.eigvalsh(np.float64(features).T @ np.float64(features))
    thresholds = points.fraction[1:] * (small + large)
    levels = np.maximum(thresholds / 2, thresholds - small)
    rates = np.log(large / levels) / 2 + np.maximum(np.log(small / levels), 0) / 2
    np.testing.assert_allclose(points.water_filling_threshold[1:], thresholds, rtol=1e-4)
    np.testing.assert_allclose(points.water_filling_rate[1:], rates, atol=1e-4)
    assert points.water_filling_rate[0] == np.inf and points.rate.max() < np.log(4) + 1e-3 < rates.max()


def test_a_product_too_large_for_the_solver_gets_the_water_filling_curve(vsrl, tmp_path):
    result = vsrl("curve", "--env", "multi_resolution:components=17,actions=2,observe=sum", "--out", tmp_path)
    assert result.exit_code == 0 and "only water-filling's curve" in result.stderr
    points = pd.read_csv(tmp_path / "curve.csv")[1:]
    rates = points.filter(regex=r"^water_filling_rate_\d+$")
    np.testing.assert_allclose(rates.sum(axis=1), points.water_filling_rate, rtol=1e-3, atol=1e-4)
    assert "rate" not in points and rates.shape[1] == 17 and rates.iloc[12, 0] > 0.1 > rates.iloc[12, -1]


def test_a_table_says_ours_once_and_its_labels_name_a_baseline(tmp_path):
    agents = {"psrl": {}, "vsrl(channel=statewise [ours])": {"agent_channel": "statewise"}, "budget_ucb [ours]": {}}
    results = made_up.results([made_up.config(x, env, **agents[x]) for env in ("bandit", "chain") for x in agents])
    vj.write_report(results, tmp_path, baseline="vsrl(channel=statewise*)")
    first, second = (tmp_path / "summary.md").read_text().split("\n| Agent |")
    for table in (first, second):
        assert table.count("not in the VSRL paper") == 1 and "ours" not in table and r"budget\_ucb\*" in table
    assert (tmp_path / "table.tex").read_text().count("not in the VSRL paper") == 1
    assert pd.read_csv(tmp_path / "summary.csv").ratio[1] == 1


def test_a_figure_is_saved_as_matplotlib_would_but_laid_out_once(tmp_path, monkeypatch):
    def plot():
        figure = Figure()
        figure.subplots().set(ylabel="AVA", title="\u03b2 = 2")
        return Plot("ours", "", figure, pd.DataFrame({"x": [1]}))

    layouts, lay_out = [], ConstrainedLayoutEngine.execute
    with mpl.rc_context(style()):
        plot().figure.savefig(tmp_path / "plain.png")
        monkeypatch.setattr(ConstrainedLayoutEngine, "execute", lambda *x: layouts.append(lay_out(*x)))
        assert pages.save(plot(), tmp_path).read_bytes() == (tmp_path / "plain.png").read_bytes()
    assert len(layouts) == 1


@pytest.mark.slow
def test_the_command_draws_again_only_for_new_results(tmp_path, vsrl):
    def launch(episodes):
        options = (f"--env={toys.ENV}", "--agent=toys:Coin", "--seeds=2", f"--episodes={episodes}")
        assert "Total regret" in vsrl("run", *options, "--out", tmp_path).stdout
        return (tmp_path / "report.html").stat().st_mtime_ns

    assert launch(2) == launch(2) < launch(3)


@pytest.mark.slow
def test_a_report_needs_no_jax(tmp_path):
    script = "import sys, atexit; from vsrl_jax.cli import main; atexit.register(lambda: print(*sys.modules)); main()"
    command = [sys.executable, "-c", script, "report", FIXTURES / "format-3", "--out", "./-a b"]
    assert "jax" not in subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert (tmp_path / "-a b" / "regret.pdf").exists()
