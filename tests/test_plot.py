"""What the figures hold, read from their axes; few are rendered. And the table for a paper."""
# ruff: noqa: RUF001

import io
import shutil
import subprocess
import warnings

import made_up
import matplotlib as mpl
import numpy as np
import pytest
from made_up import config
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser

import vsrl_jax as vj
from vsrl_jax import latex_table, plot
from vsrl_jax.report import grids
from vsrl_jax.report.statistics.comparison import Comparison

THRESHOLDS = (1, 0.1, 10)
PRODUCT = {"env": "multi_resolution", "env_components": 100}
GREEK = "".join(map(chr, [*range(0x3B1, 0x3CA), *range(0x391, 0x3A2), *range(0x3A3, 0x3AA)]))
SYMBOLS = "ℓ ∈ A ∝ n⁻¹ x₁₂ ∑∇∂∫ ≪ ⊂ ⊤ ‖⟨⟩ ∼ ⋅ ∀∃∅ ⇒ ↦ ≡ ∧ ∪ √ − ℝ 𝔼 ℳ ⊨"


def vsrl(threshold, samples=32):
    label = f"vsrl(threshold={threshold:g}, q_star, shrunk [ours], samples={samples})"
    options = {"threshold": threshold, "distortion": "q_star", "codebook": "shrunk", "samples": samples}
    return config(label, scale=threshold + samples / 32, **{f"agent_{k}": v for k, v in options.items()}, **PRODUCT)


@pytest.fixture(scope="module")
def results():
    results = made_up.results([config("psrl", **PRODUCT), *map(vsrl, THRESHOLDS)])
    rates = {i: np.arange(50, 0, -1)[:, None] / np.arange(1, 101) / d for i, d in enumerate(THRESHOLDS, 1)}
    rates[0] = np.full((50, 256), np.nan)
    return made_up.with_record(results, "component_rate", rates, ["component"])


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def image(ax):
    return ax.collections[0].get_array()


def test_regret_is_drawn_with_only_what_differs_in_the_legend(results, ax):
    assert plot.regret(results.transpose(), ax=ax) is ax
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], results.regret.cumsum("episode").mean("seed"))
    assert legend(ax) == ["psrl", "vsrl(threshold=1)*", "vsrl(threshold=0.1)*", "vsrl(threshold=10)*"]
    assert ax.get_legend().get_title().get_text().count("not in the VSRL paper") == 1
    assert (
        np.argsort([sum(to_rgb(line.get_color())) for line in ax.lines[1:]]).tolist() == np.argsort(THRESHOLDS).tolist()
    )


@pytest.mark.parametrize(
    ("env", "options", "title"),
    [
        ("bandit", {"env_arms": 50}, "bandit(arms=50)"),
        ("riverswim", {"env_states": 6, "env_horizon": 40}, "riverswim(states=6, horizon=40)"),
        ("my arms (many)", {"env_name": "bandit", "env_arms": 50}, "my arms (many)"),
    ],
)
def test_titles_give_the_size_and_users_labels_stay_whole(ax, env, options, title):
    plot.regret(made_up.results([config("vsrl(mine)", env, **options)]), ax)
    assert ax.get_title() == title and legend(ax) == ["vsrl(mine)"]


def test_a_legend_takes_a_swept_default_from_the_options(ax):
    labels = {5: "vsrl(learned(steps=5) [ours])", 20: "vsrl(learned [ours])"}
    agents = [config(label, agent_codebook="learned", agent_codebook_steps=n) for n, label in labels.items()]
    for agent in agents:
        agent["options"]["agent.codebook.steps"] = agent["options"].pop("agent.codebook_steps")
    results = made_up.results([*agents, config("water_filling(capacity=1 [ours])", agent_capacity=1)])
    plot.regret(results, ax)
    assert legend(ax) == ["vsrl(codebook.steps=5)*", "vsrl(codebook.steps=20)*", "water_filling*"]
    assert vj.summary(results).agent.tolist() == results.agent_label.values.tolist()


def test_figures_follow_the_users_style_names_and_colours(ax):
    results = made_up.results([config("psrl"), config("ucbvi"), config("greedy")])
    with mpl.rc_context({"axes.prop_cycle": mpl.cycler(color=["pink"]), "text.color": "white", "lines.linewidth": 7}):
        plot.regret(results, ax, names={"psrl": "TS", "bandit": "Arms"}, colors={"greedy": "teal"})
    assert [(line.get_color(), line.get_linewidth()) for line in ax.lines] == [("white", 7), ("pink", 7), ("teal", 7)]
    assert legend(ax) == ["TS", "ucbvi", "greedy"] and ax.get_title() == "Arms"


def test_an_option_is_drawn_in_order_over_the_baselines_band(results, ax):
    plot.option(results, "threshold", ax)
    table, (band,) = vj.summary(results), ax.patches
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [sorted(THRESHOLDS), table.regret.iloc[[2, 1, 3]]])
    np.testing.assert_allclose(band.get_bbox().intervaly, table.loc["psrl", ["regret_low", "regret_high"]].tolist())
    assert legend(ax) == ["vsrl*", "psrl"]


def test_a_second_option_on_the_same_axes_adds_to_the_legend(results, ax):
    other = [config(f"ucbvi(scale={x})", agent_scale=x, **PRODUCT) for x in (1, 2)]
    plot.option(results, "threshold", ax)
    plot.option(made_up.results([config("psrl", **PRODUCT), *other]), "scale", ax)
    assert legend(ax) == ["vsrl*", "psrl", "ucbvi"] and "VSRL paper" in ax.get_legend().get_title().get_text()
    assert len({line.get_color() for line in ax.get_legend().get_lines()}) == 3


def test_a_legend_covers_no_curve_in_one_column_and_stays_on_the_page():
    agents = [config(f"an agent with a long name, number {n}", scale=n) for n in range(1, 7)]
    with mpl.rc_context(plot.style(width=3.25)):
        ax = plot.regret(made_up.results(agents), (figure := Figure()).subplots())
        figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert not any(box.count_contains(ax.transData.transform(line.get_xydata())) for line in ax.lines)
    assert not box.overlaps(ax.xaxis.label.get_window_extent())
    assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)


def test_only_a_figure_of_ours_grows_for_a_long_legend():
    results = made_up.results([config(f"an agent with a long name, number {n}", scale=n) for n in range(1, 11)])
    with mpl.rc_context(plot.style(width=3.25)):
        ours, theirs = plot.regret(results), plot.regret(results, Figure().subplots())
        ours.figure.draw_without_rendering()
    pyplot.close(ours.figure)
    assert ours.figure.get_figwidth() == 3.25 and ours.bbox.height / ours.figure.dpi > 1
    assert theirs.figure.get_figheight() == 2.4


def test_two_options_get_a_heatmap(ax):
    results = made_up.results([vsrl(d, n) for d in (0.1, 1, 10) for n in (8, 64)])
    plot.option(results, ax=ax)
    np.testing.assert_allclose(image(ax), results.regret.sum("episode").mean("seed").values.reshape(3, 2).T)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("threshold", "samples")


def test_ratios_follow_the_baseline_and_end_in_the_geometric_mean(ax):
    results = made_up.results([config(a, env, s) for env in "ab" for a, s in (("psrl", 1), ("ucbvi", 2))])
    plot.ratios(results, ax, baseline="ucbvi")
    sums = results.regret.sum(["seed", "episode"]).values
    points = [line.get_xdata()[0] for line in ax.lines if line.get_linestyle() == "None"]
    np.testing.assert_allclose(points, [*sums[::2] / sums[1::2], np.prod(sums[::2] / sums[1::2]) ** 0.5])
    assert "relative to ucbvi" in ax.get_xlabel() and ax.get_yticklabels()[-1].get_text() == "Geometric mean"


def test_a_capped_rate_stays_readable_beside_a_large_one(results, ax):
    rates = made_up.with_record(results, "rate", {1: 3.0, 2: 400.0})
    plot.record(rates.assign_coords(rate_cap=("config", [np.nan, np.log(32), np.nan, np.nan])), "rate", ax)
    ax.get_ylim()  # scales the axes
    height = (ax.transData + ax.transAxes.inverted()).transform((1, 3))[1]
    assert len(legend(ax)) == 2 and height > 0.25 and [text.get_text() for text in ax.texts] == ["log N"]


def test_components_are_drawn_against_episodes_and_against_a_target(results):
    first, second = Figure().subplots(2)
    plot.modelled(results, first, config="vsrl(threshold=10)")
    np.testing.assert_allclose(image(first), results.component_rate[3, 0, :, :100].T)
    assert first.get_yticks().tolist() == [1, 2, 5, 10, 20, 50, 100] and first.get_yscale() == "log"
    plot.modelled(results, second, against="threshold")
    np.testing.assert_allclose(image(second), results.component_rate[[2, 1, 3], 0, :, :100].mean("episode").T)


@pytest.mark.parametrize(
    ("shape", "product", "by", "averaged", "rows"),
    [
        ((6, 2), False, None, (), "State"),
        ((40, 2), False, None, (2,), "State"),
        ((5, 6, 2), False, None, (1,), "State"),
        ((5, 6, 2), False, "stage", (2, 3), "Stage"),
        ((5, 6, 2), True, None, (2, 3), "Component"),
    ],
)
def test_modelled_cells_are_drawn_by_the_axis_that_fits(ax, shape, product, by, averaged, rows):
    results = made_up.results([config("psrl"), config("mine", **PRODUCT if product else {})], seeds=3, episodes=4)
    cells = np.random.default_rng(0).random((3, 4, *shape))
    plot.modelled(made_up.with_record(results, "cell_modelled", {1: cells}, "abc"[: len(shape)]), ax, by=by)
    np.testing.assert_allclose(image(ax), cells.mean(0).mean(averaged).reshape(4, -1).T)
    assert ax.get_ylabel().startswith(rows)


def test_shortfall_is_never_called_regret(results, ax):
    plot.regret(results.assign(shortfall=results.regret - 1).drop_vars("regret"), ax)
    assert ax.get_ylabel() == "Cumulative shortfall" and ax.get_ylim()[0] < 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r, ax: plot.record(r, "rate", ax), "unknown record"),
        (lambda r, ax: plot.option(r, "treshold", ax), "Did you mean 'agent.threshold'"),
        (lambda r, ax: plot.regret(r, ax, environment="chain"), "unknown environment"),
        (lambda r, ax: plot.regret(r, ax, colors={"psrl": "bleu"}), "colour of 'psrl'"),
        (lambda r, ax: plot.regret(r, ax, names={"psrl": r"$\frac$"}, math=True), "not valid TeX"),
        (lambda r, ax: plot.ratios(r.isel(config=[1, 2]), ax), "baseline="),
        (lambda r, ax: plot.modelled(r.isel(config=0), ax), "probe 'modelled'"),
        (lambda r, ax: plot.modelled(r, ax, by="state"), "no state axis"),
        (lambda r, ax: plot.style(width=0), "width"),
    ],
)
def test_what_cannot_be_drawn_is_refused_by_name(results, ax, call, message):
    with pytest.raises(vj.InputError, match=message):
        call(results, ax)


def test_labels_are_text_unless_math_is_asked_for_and_a_missing_glyph_warns_once():
    first, second = (figure := Figure()).subplots(2)
    results = made_up.results([config(r"$\frac$ costs $5"), config("_hidden"), config("探索"), config("利用")])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        plot.regret(results, first)
        plot.regret(results.isel(config=1), second, names={"_hidden": r"$\beta$"}, math=True)
        with mpl.rc_context({"svg.fonttype": "none"}):
            figure.savefig(drawn := io.StringIO(), format="svg")
    assert [warning.category for warning in caught] == [vj.ResultWarning] and "探索; 利用" in str(caught[0].message)
    assert all(text in drawn.getvalue() for text in (r">$\frac$ costs $5<", ">_hidden<", "β"))


@pytest.mark.parametrize("math", [False, True])
def test_a_font_in_texs_encoding_draws_the_labels_own_signs(math):
    label = "a_b<{c}>|" + " $x$" * math
    with mpl.rc_context({"font.family": "cmr10", "axes.formatter.use_mathtext": True}):
        ax = plot.regret(made_up.results([config(label)]), Figure().subplots(), math=math)
        (text,) = ax.get_legend().get_texts()
        glyphs = MathTextParser("path").parse(text.get_text(), prop=text.get_fontproperties()).glyphs
    drawn = [font.get_glyph_name(font.get_char_index(code)) for font, _, code, *_ in glyphs]
    assert drawn[:9] == ["a", "underscore", "b", "less", "braceleft", "c", "braceright", "greater", "bar"]


def test_the_paper_table_has_environments_as_columns_and_the_best_in_bold():
    scales = {"a": (1, 3), "b": (5, 2)}
    results = made_up.results(
        [config(x, env, s) for env in "ab" for x, s in zip(("psrl", "ucbvi"), scales[env], strict=True)]
    )
    lines = latex_table(results, intervals=False, names={"b": "B & co"}).splitlines()
    assert lines[3] == r"Agent & a & B \& co & Overall ratio \\"
    cells = [line.split(" & ")[1:3] for line in lines[5:7]]
    assert [["mathbf" in cell for cell in row] for row in cells] == [[True, False], [False, True]]
    assert float(cells[1][0].strip("$")) == pytest.approx(results.regret[1].sum("episode").mean().item(), abs=0.5)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX, with booktabs")
def test_the_tables_compile(tmp_path):
    labels = ["psrl", GREEK, r"[a]_b^c & 5% #1 {~} $\frac$ <é> ≤ 3", "*x\n\ny", SYMBOLS]
    agents = [config(label, env, scale) for env, scale in (("ε²", 1e-7), ("b_c", 1e4)) for label in labels]
    results = made_up.results([*agents, vsrl(1)], seeds=8)
    results.regret[len(labels), 1:] = 0  # so that some ratios have no upper bound
    parts = [latex_table(results, show=show) for show in ("total", "final", "ratio")]
    parts += [latex_table(results, names={labels[2]: r"$\beta_1 = ε × x₁₂$ at 5%"}, math=True)]
    parts += [grids.tabular(grids.summary_grid(Comparison(results)))]
    assert r"\infty" in parts[2] and r"10^{-" in parts[0] and r"$\beta_1" in parts[3]
    head = r"\documentclass{article}\usepackage{booktabs}\tracinglostchars=3\begin{document}"
    (tmp_path / "paper.tex").write_text("\n\n".join([head, *parts, r"\end{document}"]), encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=120)
    assert done.returncode == 0 and (tmp_path / "paper.pdf").exists(), done.stdout


def test_thresholds_of_different_units_never_share_an_axis(ax):
    agents = [config(f"{name}(threshold={x})", agent_threshold=x) for name in ("vsrl", "water_filling") for x in (1, 2)]
    with pytest.raises(vj.InputError, match="cannot share an axis"):
        plot.option(made_up.results(agents), "threshold", ax=ax)
    assert plot.option(made_up.results(agents[:2]), "threshold", ax=ax).lines
