"""Draws heatmaps on given axes: an estimate over two options, and what an agent modelled."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import QuadMesh
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.ticker import MaxNLocator

from vsrl_jax.core.errors import InputError
from vsrl_jax.report.figures.appearance import Appearance, letters
from vsrl_jax.report.figures.lines import episode_axis, estimates
from vsrl_jax.report.figures.style import component_axis
from vsrl_jax.report.notes import statistic_name
from vsrl_jax.report.statistics import reading
from vsrl_jax.report.statistics.comparison import Comparison, Statistic
from vsrl_jax.report.statistics.reading import option_name

Rows = Literal["component", "stage", "state", "action", "cell"]
RECORDS = {"cell_modelled": "Share modelled", "component_rate": "Rate (nats)"}  # the first is preferred
_COLUMNS = 200  # more records than this are averaged in groups of neighbours
_MOST_CELLS = 48  # more cells than this are shown by state
_MOST_TICKS = 8


class Modelled(NamedTuple):
    """A record's mean over seeds, [records, rows], and what its rows are."""

    record: str
    values: np.ndarray
    rows: Rows
    actions: int


def _ticks(axis: Axis, values: Sequence[float]) -> None:
    step = math.ceil(len(values) / _MOST_TICKS)
    axis.set_ticks(range(0, len(values), step), [f"{value:g}" for value in values[::step]])


def _mesh(
    look: Appearance, axes: Axes, x: np.ndarray, y: np.ndarray, values: np.ndarray, norm: Normalize, label: str
) -> QuadMesh:
    axes.grid(False)
    # As vectors, thousands of cells make a slow PDF with seams between them.
    mesh = axes.pcolormesh(x, y, values, norm=norm, rasterized=values.size > 400)
    bar = axes.figure.colorbar(mesh, ax=axes, label=look.text(label, 30))
    if isinstance(norm, PowerNorm):
        bar.locator = MaxNLocator(4, steps=[1, 2, 5, 10])
    return mesh


def _edges(count: int, first: int = 0) -> np.ndarray:
    return np.arange(count + 1) + first - 0.5


def _title(look: Appearance, axes: Axes, members: Sequence[int], keys: Sequence[str]) -> None:
    """Names the agent by the options that these configurations share and its other configurations do not."""
    alike = [i for i, row in enumerate(look.comparison.options) if all(key in row for key in keys)]
    look.title(axes, members, look.names.unstarred(look.names.lines(alike, keys)[members[0]]))


def over_two_options(
    look: Appearance, axes: Axes, members: list[int], keys: Sequence[str], show: Statistic
) -> pd.DataFrame:
    """An estimate over a grid of two options, with the best in bold."""
    comparison = look.comparison
    places = np.array([[comparison.options[i][key] for key in keys] for i in members], float)
    (xs, columns), (ys, rows) = (np.unique(values, return_inverse=True) for values in places.T)
    grid = np.full((len(ys), len(xs)), np.nan)
    grid[rows, columns] = [comparison.rows[i][show].mean for i in members]
    best = (np.fmax if comparison.measures[members[0]].higher_is_better else np.fmin).reduce(grid, None)
    label = statistic_name(comparison, members, show, look.names.baseline())
    mesh = _mesh(look, axes, _edges(len(xs)), _edges(len(ys)), grid, Normalize(), label)
    if len(ys) <= _MOST_TICKS and 7 * len(xs) <= letters(axes, "ytick.labelsize"):
        for row, column in np.argwhere(np.isfinite(grid)):
            value = grid[row, column]
            dark = np.dot(mesh.cmap(mesh.norm(value))[:3], (0.3, 0.59, 0.11)) < 0.5
            text = axes.text(column, row, f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}", fontsize="small")
            text.set(color="white" if dark else "black", horizontalalignment="center", verticalalignment="center")
            text.set_fontweight("bold" if value == best else mpl.rcParams["font.weight"])
    for axis, values, key in zip((axes.xaxis, axes.yaxis), (xs, ys), keys, strict=True):
        _ticks(axis, values.tolist())
        axis.set_label_text(look.text(option_name(key)))
    _title(look, axes, members, keys)
    return estimates(look, members, show, keys)


def record_of(comparison: Comparison, index: int) -> str | None:
    """The record that shows what a configuration modelled, if it makes one."""
    return next((name for name in RECORDS if reading.makes(comparison.results, index, name)), None)


def _axis_names(comparison: Comparison, index: int, record: str) -> list[Rows]:
    extra = comparison.results[record].dims[3:]
    if record == "component_rate":
        return ["component"]
    if len(extra) == 2:
        return ["state", "action"]
    product = "env.components" in comparison.options[index] or reading.makes(
        comparison.results, index, "component_rate"
    )
    return ["component" if product or extra[0] == "component" else "stage", "state", "action"]


def _read(comparison: Comparison, index: int, record: str, by: Rows | None) -> Modelled:
    total = sum(values.sum(0, dtype=float) for _, values in reading.slabs(comparison.results, index, record))
    values = np.asarray(total) / comparison.finished[index].sum()
    # Configurations of different sizes share one array, padded with NaN.
    values = values[:, *(slice(places.max() + 1) for places in np.isfinite(values).any(0).nonzero())]
    axes = _axis_names(comparison, index, record)
    actions = values.shape[-1]
    if by is None and axes[0] == "component":
        by = "component"
    elif by is None:
        states = values.shape[-2]
        by = "action" if states == 1 else "cell" if states * actions <= _MOST_CELLS else "state"
    kept = ["state", "action"] if by == "cell" else [by]
    if not set(kept) <= set(axes):
        choices = [*axes, "cell"] if len(axes) > 1 else axes
        raise InputError(f"{record} has no {by} axis here; by may be {' or '.join(choices)}")
    others = tuple(place for place, name in enumerate(axes, 1) if name not in kept)
    with np.errstate(invalid="ignore"):
        values = np.nansum(values, others) / np.isfinite(values).sum(others)
    return Modelled(record, values.reshape(len(values), -1), by, actions)


def _draw_rows(look: Appearance, axes: Axes, x: np.ndarray, found: Modelled, values: np.ndarray) -> np.ndarray:
    """Draws `values`, [rows, columns], and returns the rows' numbers. As in the paper, components count from 1."""
    first = int(found.rows == "component")
    count = len(values)
    # Rates fall steeply with the component, and on a linear scale all but the first few would look like 0.
    norm = Normalize(0, 1) if found.record == "cell_modelled" else PowerNorm(0.5, 0, np.nanmax(values, initial=0) or 1)
    y = np.arange(count + 1) / found.actions - 0.5 if found.rows == "cell" else _edges(count, first)
    _mesh(look, axes, x, y, values, norm, RECORDS[found.record])
    if found.rows == "component":
        component_axis(axes, count)
    else:
        ticks = MaxNLocator(_MOST_TICKS - 1, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1).tick_values(y[0], y[-1])
        axes.set_yticks([tick for tick in ticks if 0 <= tick < y[-1]])
        label = "State, one row per action" if found.rows == "cell" else found.rows.capitalize()
        axes.set(ylabel=label, ylim=y[[-1, 0]])
    return np.arange(count) + first


def modelled_over_episodes(look: Appearance, axes: Axes, index: int, by: Rows | None = None) -> pd.DataFrame:
    """What one configuration modelled, against episodes."""
    comparison = look.comparison
    record = str(record_of(look.comparison, index))
    found = _read(comparison, index, record, by)
    bounds = comparison.bounds[index]
    starts = np.arange(0, len(found.values), math.ceil(len(found.values) / _COLUMNS))
    edges = np.append(bounds[starts], bounds[-1])
    values = np.add.reduceat(found.values.T * np.diff(bounds), starts, 1) / np.diff(edges)
    rows = _draw_rows(look, axes, edges * comparison.periods[index], found, values)
    episode_axis(look, axes, [index])
    look.title(axes, [index], look.names.unstarred(look.names.agent(index)))
    numbers = pd.Series(values.ravel(), pd.MultiIndex.from_product([rows, edges[1:]], names=[found.rows, "episode"]))
    return numbers.rename(record).reset_index().assign(config=comparison.labels[index])


def modelled_against_option(
    look: Appearance, axes: Axes, members: Sequence[int], key: str, by: Rows | None = None
) -> pd.DataFrame:
    """What configurations that differ in one option modelled, as a mean over the episodes."""
    comparison = look.comparison
    makers = {name: [i for i in members if reading.makes(comparison.results, i, name)] for name in RECORDS}
    record = max(makers, key=lambda name: len(makers[name]))
    members = makers[record]
    first = _read(comparison, members[0], record, by)
    found = [first, *(_read(comparison, index, record, first.rows) for index in members[1:])]
    means = [
        pd.Series(np.average(x.values, 0, np.diff(comparison.bounds[i]))) for i, x in zip(members, found, strict=True)
    ]
    values = pd.concat(means, axis=1).to_numpy()
    settings = [float(comparison.options[i][key]) for i in members]
    rows = _draw_rows(look, axes, _edges(len(members)), first, values)
    _ticks(axes.xaxis, settings)
    axes.set_xlabel(look.text(option_name(key)))
    _title(look, axes, members, [key])
    labels = [comparison.labels[i] for i in members]
    numbers = pd.Series(values.ravel(), pd.MultiIndex.from_product([rows, labels], names=[first.rows, "config"]))
    return numbers.rename(record).reset_index().assign(**{key: np.tile(settings, len(rows))})
