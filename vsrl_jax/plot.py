"""Figures of results, drawn on your own axes and in your own matplotlib style. The report is made of the same ones.

Each function returns its axes. It draws every configuration that it is given, so choose among them with `environment=`
or with `results.sel(config=[...])`. Names are plain text unless `math=True`. See docs/reports.md.
"""

from collections.abc import Mapping, Sequence

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from vsrl_jax.core.errors import InputError, check_count, unknown
from vsrl_jax.report.figures import frontier as frontiers
from vsrl_jax.report.figures import heatmaps, lines, maps
from vsrl_jax.report.figures.appearance import OWN_FIGURE, Appearance, add_legend
from vsrl_jax.report.figures.selection import check_one_unit, compared, drawable, one_family, option_keys
from vsrl_jax.report.figures.style import style
from vsrl_jax.report.latex import check_statistic
from vsrl_jax.report.statistics import reading
from vsrl_jax.report.statistics.comparison import Comparison, Statistic, warn_of

__all__ = ["frontier", "map", "modelled", "option", "ratios", "record", "regret", "style"]


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # here, so that a report never starts a window system

    return pyplot.subplots(layout="constrained", gid=OWN_FIGURE)[1]


def regret(
    results: xr.Dataset,
    ax: Axes | None = None,
    *,
    environment: str | None = None,
    baseline: str | None = None,
    names: Mapping[str, str] | None = None,
    colors: Mapping[str, ColorType] | None = None,
    legend: bool = True,
    math: bool = False,
) -> Axes:
    """Cumulative regret against episodes, with pointwise 95% bands. Where there is no regret, it is the shortfall.

    Args:
        results: As for `vj.summary`.
        ax: Where to draw; by default, on a new figure.
        environment: The label of the only environment to show.
        baseline: As for `vj.summary`. It is drawn in the colour of the text.
        names: New names for agents and environments. A key is a stored label or the name that the figure shows.
        colors: Colours for agents, with the same keys.
        legend: Whether to draw a legend. Lines are labelled either way, so that panels can share one.
        math: Whether what lies between dollar signs in a name is TeX.
    """
    look = Appearance(Comparison(results, baseline), names, colors, math)
    indices = drawable(look, environment)
    ax = _axes(ax)
    drawn = lines.over_episodes(look, ax, indices, None, cumulative=True)
    add_legend(look, ax, drawn.entries, "inside" if legend else None)
    warn_of([*look.comparison.missing, *look.caveats()])
    return ax


def record(
    results: xr.Dataset,
    name: str,
    ax: Axes | None = None,
    *,
    cumulative: bool = False,
    environment: str | None = None,
    baseline: str | None = None,
    names: Mapping[str, str] | None = None,
    colors: Mapping[str, ColorType] | None = None,
    legend: bool = True,
    math: bool = False,
) -> Axes:
    """A record's mean against episodes, with pointwise 95% bands. Agents that do not make the record are left out.

    Args:
        results: As for `vj.summary`.
        name: A record with one number per episode, such as `"rate"` or one from your own agent's info.
        ax: Where to draw; by default, on a new figure.
        cumulative: Whether to add the stored records up over the run.

    The other arguments are as for `regret`.
    """
    look = Appearance(Comparison(results, baseline), names, colors, math)
    stored = look.comparison.results
    if name not in stored.data_vars or stored[name].ndim != len(reading.DIMS):
        raise unknown("record of one number", name, (str(key) for key in stored if stored[key].dims == reading.DIMS))
    if not (indices := [index for index in drawable(look, environment) if reading.makes(stored, index, name)]):
        raise InputError(f"none of these configurations records '{name}'")
    drawn = lines.over_episodes(look, ax := _axes(ax), indices, name, cumulative)
    add_legend(look, ax, drawn.entries, "inside" if legend else None)
    warn_of([*look.comparison.missing, *look.caveats()])
    return ax


def ratios(
    results: xr.Dataset,
    ax: Axes | None = None,
    *,
    environment: str | None = None,
    baseline: str | None = None,
    names: Mapping[str, str] | None = None,
    colors: Mapping[str, ColorType] | None = None,
    legend: bool = True,
    math: bool = False,
) -> Axes:
    """Total regret over the baseline's on the same seeds, with 95% intervals. Below 1 is better.

    With several environments there is a row for each, and one for the geometric mean. A hollow point has a rough
    interval, and an arrow stands for a limit beyond the axis. A measure that has no ratios gets differences.

    Args:
        results: As for `vj.summary`.
        ax: Where to draw; by default, on a new figure.

    The other arguments are as for `regret`.
    """
    look = Appearance(Comparison(results, baseline), names, colors, math)
    if not (found := compared(look.comparison, drawable(look, environment))):
        raise InputError(
            f"no configuration has a ratio to {look.comparison.baseline_name}; name another with baseline="
        )
    several = environment is None and len(look.comparison.by_environment) > 1
    show = next(iter(found))
    drawn = lines.versus_baseline(look, ax := _axes(ax), found[show], show, several, overall=True)
    add_legend(look, ax, drawn.entries, "inside" if legend else None)
    warn_of([*look.comparison.pairing_caveats(), *look.caveats()])
    return ax


def option(
    results: xr.Dataset,
    name: str | Sequence[str] | None = None,
    ax: Axes | None = None,
    *,
    show: Statistic = "total",
    environment: str | None = None,
    baseline: str | None = None,
    names: Mapping[str, str] | None = None,
    colors: Mapping[str, ColorType] | None = None,
    legend: bool = True,
    math: bool = False,
) -> Axes:
    """Regret against a swept option, with 95% bands and the baseline's band; or a heatmap over two options.

    A hollow point has a rough interval.

    Args:
        results: As for `vj.summary`.
        name: An option, such as `"threshold"`, `"prior.variance"`, `"env.states"` or `"episodes"`, or a pair for
            the heatmap's x and y. By default, the one or two that were swept.
        ax: Where to draw; by default, on a new figure.
        show: The `"total"` regret, the `"final"` regret per episode, or the `"ratio"` to the baseline.

    The other arguments are as for `regret`.
    """
    look = Appearance(Comparison(results, baseline), names, colors, math)
    check_statistic(look.comparison, show)
    rows = {index: look.comparison.options[index] for index in drawable(look, environment)}
    keys = option_keys(rows, name)
    if len(keys) == 2:
        members = one_family(look.comparison, rows, keys)
        heatmaps.over_two_options(look, ax := _axes(ax), members, keys, show)
    else:
        families = reading.families(rows, keys)
        check_one_unit(look.comparison, families, keys[0])
        drawn = lines.against_option(look, ax := _axes(ax), keys[0], families, show)
        add_legend(look, ax, drawn.entries, "inside" if legend else None)
    warn_of([*look.comparison.pairing_caveats(), *look.caveats()])
    return ax


def modelled(
    results: xr.Dataset,
    ax: Axes | None = None,
    *,
    config: str | None = None,
    against: str | None = None,
    by: heatmaps.Rows | None = None,
    environment: str | None = None,
    names: Mapping[str, str] | None = None,
    math: bool = False,
) -> Axes:
    """A heatmap of what an agent modelled: `cell_modelled` if it was recorded, or else `component_rate`.

    Args:
        results: As for `vj.summary`.
        ax: Where to draw; by default, on a new figure.
        config: The label of the configuration or agent to show. By default, the first that makes either record.
        against: An option, such as `"threshold"`, to show in place of episodes. Each column is then one
            configuration's mean over the episodes in `results`.
        by: What a row is: a `"component"`, `"stage"`, `"state"`, `"action"`, or a `"cell"`, which is a state and an
            action. The other axes are averaged. By default it is components for a product, cells for a small model
            and states for a large one.

    The other arguments are as for `regret`.
    """
    look = Appearance(Comparison(results), names, math=math)
    comparison = look.comparison
    records = {i: comparison.options[i] for i in drawable(look, environment) if heatmaps.record_of(comparison, i)}
    if not records:
        raise InputError(
            "none of these configurations records cell_modelled or component_rate; run with the probe 'modelled'"
        )
    chosen = [index for index in records if config is None or config in look.names.keys(index)]
    if not chosen:
        raise unknown("configuration with such a record", str(config), (comparison.labels[i] for i in records))
    if against is None:
        heatmaps.modelled_over_episodes(look, ax := _axes(ax), chosen[0], by)
    else:
        (key,) = option_keys(records, against)
        members = one_family(comparison, records, [key], None if config is None else chosen[0])
        heatmaps.modelled_against_option(look, ax := _axes(ax), members, key, by)
    warn_of([*look.comparison.missing, *look.caveats()])
    return ax


def frontier(
    results: xr.Dataset,
    ax: Axes | None = None,
    *,
    environment: str | None = None,
    names: Mapping[str, str] | None = None,
    colors: Mapping[str, ColorType] | None = None,
    legend: bool = True,
    math: bool = False,
) -> Axes:
    """Total regret against the mean rate, with 95% intervals and a line through each agent's settings.

    `greedy` and `psrl`, if they ran, are drawn as the two ends. Rates that mean different things are refused.

    Args:
        results: As for `vj.summary`.
        ax: Where to draw; by default, on a new figure.

    The other arguments are as for `regret`.
    """
    look = Appearance(Comparison(results), names, colors, math)
    if not (sets := frontiers.panels(look.comparison, drawable(look, environment))):
        raise InputError("none of these configurations records a rate")
    if len(sets) > 1:
        first, second = (look.comparison.labels[members[0]] for members in sets[:2])
        raise InputError(
            f"the rates of '{first}' and '{second}' are of different problems or channels, so they cannot share an "
            "axis. Choose with environment=, or with results.sel(config=[...])"
        )
    drawn = frontiers.frontier(look, ax := _axes(ax), sets[0])
    add_legend(look, ax, drawn.entries, "inside" if legend else None)
    warn_of([*look.comparison.missing, *look.caveats()])
    return ax


def map(
    results: xr.Dataset,
    config: str | None = None,
    record: str = "state_rate",
    episodes: int | tuple[int, int] | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    *,
    panels: int = 1,
    environment: str | None = None,
    names: Mapping[str, str] | None = None,
    math: bool = False,
) -> Axes | list[Axes]:
    """A record over states, as a mean over seeds, on the map of `gridworld`, FrozenLake or CliffWalking.

    Args:
        results: As for `vj.summary`.
        config: The label of the configuration or agent to show. It may be left out if only one makes the record.
        record: `"state_rate"` or `"cell_modelled"` from the probe `modelled`, `"visits"` from the probe of that name,
            or one of your own with a number for each state.
        episodes: One episode, or the first and the last to average over, from 1. By default, all.
        ax: Where to draw. With several, each gets an equal part of those episodes, and a list of them is returned.
        panels: If no axes are given, how many to make in a row.

    The other arguments are as for `regret`.
    """
    look = Appearance(Comparison(results), names, math=math)
    index = maps.chosen(look, drawable(look, environment), config, record)
    check_count("panels", panels, 1, 20)
    given = [] if ax is None else list(np.ravel(np.array(ax, object)))
    spans = maps.spans_of(look.comparison, index, episodes, len(given) or panels)
    if len(spans) < (len(given) or panels):
        raise InputError(f"these episodes have only {len(spans)} records, so they cannot fill more panels")
    if not given:
        from matplotlib import pyplot

        width, height = mpl.rcParams["figure.figsize"]
        size = (width, min(height, 0.7 * width / panels + 0.45))
        given = list(pyplot.subplots(1, panels, figsize=size, layout="constrained", squeeze=False)[1][0])
    maps.on_map(look, given, index, record, spans)
    warn_of([*look.comparison.missing, *look.caveats()])
    return given[0] if len(given) == 1 else given
