"""Draws curves and intervals on given axes. Each function returns the numbers that it drew."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from vsrl_jax.report.figures.appearance import Appearance, labelled_lines, letters
from vsrl_jax.report.figures.style import Stroke, cycled, dashes, draw_band, ink, marker, plain_log_axis
from vsrl_jax.report.names import STAR_NOTE
from vsrl_jax.report.notes import statistic_name
from vsrl_jax.report.statistics.comparison import PARITY, Statistic, column_name
from vsrl_jax.report.statistics.intervals import Band, Estimate
from vsrl_jax.report.statistics.reading import option_name

TITLES = {
    "rate": "Rate (nats)",
    "modelled": "Share modelled",
    "information_gain": "Information gain (nats)",
    "information_ratio": "Information ratio, where defined",
}
_SPAN = 10  # values this many times apart get a logarithmic axis
_MOST_TICKS = 7
ROW_LETTERS = 26  # a longer name of a row of ratios wraps


class Drawn(NamedTuple):
    """What a panel holds: its lines with their names, for a legend, and its numbers."""

    entries: list[tuple[Line2D, str]]
    numbers: pd.DataFrame


def episode_axis(look: Appearance, axes: Axes, indices: Sequence[int]) -> None:
    """Whole episodes along the bottom, or steps if all the configurations are continuing."""
    comparison = look.comparison
    in_steps = comparison.in_steps(indices)
    times = np.array([comparison.bounds[i][[0, -1]] * (comparison.periods[i] if in_steps else 1) for i in indices])
    axes.set(xlabel="Step" if in_steps else "Episode", xlim=(times.min(), times.max()))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def _rate_axis(look: Appearance, axes: Axes, bands: dict[int, Band]) -> None:
    """Marks the caps that rates come near, and keeps a capped rate readable beside a far larger one."""
    peaks = {index: np.nanmax(band.mean, initial=0) for index, band in bands.items()}
    results = look.comparison.results
    caps = results.rate_cap.values if "rate_cap" in results.coords else np.full(results.sizes["config"], np.nan)
    # The cap holds for each component of a product, so the sum may pass it.
    for cap in {caps[index] for index, peak in peaks.items() if caps[index] / 2 < peak <= caps[index]}:
        axes.axhline(cap, color=ink(), linewidth=0.6, linestyle=":")
        place = axes.get_yaxis_transform()
        axes.text(0.99, cap, "log N", transform=place, horizontalalignment="right", va="bottom", fontsize="small")
    positive = [peak for peak in peaks.values() if peak > 0]
    if positive and max(positive) > _SPAN / 2 * min(positive):
        knee = 10.0 ** math.floor(math.log10(max(min(positive), max(positive) / 1e4)))
        axes.set_yscale("symlog", linthresh=knee, linscale=0.7)
        ticks = [knee * step * 10**power for power in range(6) for step in (1, 3)]
        plain_log_axis(axes.yaxis, [0, *(tick for tick in ticks if tick <= 1.5 * max(positive))])
        axes.set_ylabel("Rate (nats, log scale)")


def over_episodes(look: Appearance, axes: Axes, indices: Sequence[int], record: str | None, cumulative: bool) -> Drawn:
    """A record's mean against episodes. With no record, each configuration's own measure."""
    comparison = look.comparison
    entries = []
    frames = []
    bands = {}
    places = list(dict.fromkeys(comparison.environments[i] for i in indices))
    measure = comparison.measure_name(indices) if record is None else record
    for index in indices:
        name = record or comparison.measures[index].name
        stroke = look.stroke(index)
        label = look.names.agent(index)
        if len(places) > 1:
            stroke = stroke._replace(dashes=dashes(places.index(comparison.environments[index])))
            label = f"{look.names.environment(index)}: {label}"
        episodes, bands[index] = comparison.curve(index, name, cumulative)
        if name not in (record, comparison.measures_of(indices)[0].name):
            label = f"{name}: {label}"
        times = {"episode": episodes}
        if comparison.in_steps(indices):
            times["step"] = episodes * comparison.periods[index]
        entries.append((draw_band(axes, times.get("step", episodes), bands[index], stroke), label))
        columns = {"config": comparison.labels[index], "quantity": f"cumulative_{name}" if cumulative else name}
        frames.append(pd.DataFrame({**columns, **times, **bands[index]._asdict()}).dropna(subset="mean"))
    words = measure.replace("_", " ")
    heading = f"Cumulative {words}" if cumulative else TITLES.get(measure, words[0].upper() + words[1:])
    axes.set_ylabel(look.text(heading))
    episode_axis(look, axes, indices)
    if record == "rate" and not cumulative:
        _rate_axis(look, axes, bands)
    if axes.dataLim.y0 >= 0:
        axes.set_ylim(bottom=0, auto=None)
    look.title(axes, indices)
    return Drawn(entries, pd.concat(frames))


def _interval(axes: Axes, place: float, value: Estimate, stroke: Stroke, shape: str) -> None:
    """A point and its interval. A rough point is hollow, and an end with no bound is an arrow at the edge."""
    ends = np.clip([value.low, value.high], *axes.get_xlim())
    axes.plot(ends, [place, place], color=stroke.colour, linestyle="-", marker="", solid_capstyle="butt")
    for end, limit, arrow in zip(ends, (value.low, value.high), "<>", strict=True):
        if end != limit and not math.isnan(limit):
            axes.plot(end, place, color=stroke.colour, marker=arrow, clip_on=False)
    face = axes.get_facecolor() if value.rough else stroke.colour
    axes.plot(value.mean, place, color=stroke.colour, linestyle="", marker=shape, markerfacecolor=face)


def _ratio_axis(axes: Axes, values: Sequence[Estimate], show: Statistic) -> None:
    means = np.array([PARITY[show], *(value.mean for value in values)])
    limits = np.array([x for value in values for x in value[:3] if math.isfinite(x)] + [PARITY[show]])
    if means.min() > 0 and means.max() > _SPAN / 2 * means.min():
        axes.set_xscale("log")
        low = max(limits.min(), means.min() / 3)
        high = min(limits.max(), means.max() * 3)
        steps = (1, 2, 3, 5, 7) if high < 20 * low else (1, 2, 5) if high < 300 * low else (1,)
        axes.xaxis.set_major_locator(LogLocator(subs=steps))
        plain_log_axis(axes.xaxis)
        axes.set_xlim(low / 1.15, high * 1.15)
    else:
        margin = 2 if show == "ratio" else math.inf  # a difference has no scale of its own
        low = max(limits.min(), means.min() - margin)
        high = min(limits.max(), means.max() + margin)
        axes.set_xlim(low - 0.06 * (high - low or 1), high + 0.06 * (high - low or 1))


def versus_baseline(
    look: Appearance, axes: Axes, indices: Sequence[int], show: Statistic, several: bool, overall: bool
) -> Drawn:
    """Ratios or differences: a row an agent, or a row an environment if there are `several`, and one `overall`."""
    comparison = look.comparison
    names = look.names
    examples = {comparison.agents[index]: index for index in indices}
    agents = [agent for agent in dict.fromkeys(comparison.agents) if agent in examples]
    row_of, name_of = (comparison.environments, names.environment) if several else (comparison.agents, names.agent)
    rows = {row_of[index]: name_of(index) for index in indices}
    points = [(row_of[index], index, comparison.rows[index][show]) for index in indices]
    numbers = [(comparison.labels[i], comparison.labels[comparison.baselines[i] or 0], *x) for _, i, x in points]
    for agent in agents if several and overall else ():
        if math.isfinite((mean := comparison.geometric_means[agent]).mean):
            rows[""] = "Geometric mean"
            points.append(("", examples[agent], mean))
            numbers.append((f"{agent}, geometric mean", comparison.baseline_name, *mean))

    if "" in rows:
        axes.axhline(len(rows) - 1.5, color=ink(), linewidth=0.5, linestyle="-")
    _ratio_axis(axes, [value for *_, value in points], show)
    axes.axvline(PARITY[show], color=ink(), linewidth=0.8, linestyle="-")
    for row, index, value in points:
        turn = agents.index(comparison.agents[index]) if several else 0
        offset = 0.7 * ((turn + 0.5) / len(agents) - 0.5) if several else 0
        _interval(axes, list(rows).index(row) + offset, value, look.stroke(index), marker(turn))

    width = max(ROW_LETTERS, letters(axes, "ytick.labelsize") // 2)
    axes.set_yticks(range(len(rows)), [look.text(text, width) for text in rows.values()])
    axes.grid(False, axis="y")
    caption = [look.text(statistic_name(comparison, indices, show, names.baseline()), width + 6)]
    if not several and names.starred.intersection(rows.values()):
        caption.append(STAR_NOTE)
    if any(value.rough for *_, value in points):
        caption.append("hollow: a rough interval")
    axes.set(xlabel="\n".join(caption), ylim=(len(rows) - 0.5, -0.5))
    if not several:
        look.title(axes, indices, share=0.65)  # the rows' names take the rest
    entries = []
    for turn, index in enumerate(examples[agent] for agent in agents if several):
        (line,) = axes.plot([], [], color=look.stroke(index).colour, linestyle="-", marker=marker(turn))
        entries.append((line, names.agent(index)))
    return Drawn(entries, pd.DataFrame(numbers, columns=["config", "baseline", *Estimate().columns(show)]))


def estimates(look: Appearance, indices: Sequence[int], show: Statistic, keys: Sequence[str]) -> pd.DataFrame:
    """Some configurations' estimates beside their options, under the summary's column names."""
    comparison = look.comparison
    records = []
    for index in indices:
        values = comparison.rows[index][show].columns(column_name(show, comparison.measures[index]))
        options = {key: comparison.options[index][key] for key in keys if key in comparison.options[index]}
        records.append({"config": comparison.labels[index], **values, **options})
    return pd.DataFrame(records)


def _series(axes: Axes, x: np.ndarray, values: Sequence[Estimate], stroke: Stroke, shape: str) -> Line2D:
    """Estimates as a line with its band. Rough points are hollow."""
    band = Band(*np.array([value[:3] for value in values]).T)
    line = draw_band(axes, x, band, stroke, shape)
    if any(rough := [value.rough for value in values]):
        axes.plot(x[rough], band.mean[rough], color=stroke.colour, ls="", marker=shape, mfc=axes.get_facecolor())
    return line


def against_option(look: Appearance, axes: Axes, key: str, series: Sequence[Sequence[int]], show: Statistic) -> Drawn:
    """An estimate against one option: a line for each series, and the baseline's band if the option is an agent's."""
    comparison = look.comparison
    names = look.names
    of_agents = not key.startswith("env.")
    firsts = [members[0] for members in series]
    everyone = [index for members in series for index in members]
    places = list(dict.fromkeys(names.environment(index, [key]) for index in firsts))
    line_names = names.lines(firsts, [key])
    named = []
    earlier = [line for line in labelled_lines(axes) if line.get_transform() is axes.transData]  # not the baselines
    for turn, (first, members) in enumerate(zip(firsts, series, strict=True)):
        label = names.agent(first)
        stroke = look.stroke(first)
        if of_agents:
            label = line_names[first]
            keys = [names.unstarred(label), str(comparison.options[first].get("agent.name"))]
            stroke = look.recoloured(cycled(len(earlier) + turn), keys)
        x = np.array([comparison.options[index][key] for index in members])
        shape = marker(places.index(names.environment(first, [key])))
        named.append((_series(axes, x, [comparison.rows[i][show] for i in members], stroke, shape), label, first))

    bases = [i for i in dict.fromkeys(comparison.baselines[first] for first in firsts) if i is not None and of_agents]
    for turn, index in enumerate(bases):
        value = comparison.rows[index][show]
        colour = look.stroke(index).colour
        if math.isfinite(value.high - value.low):
            axes.axhspan(value.low, value.high, color=colour, alpha=0.12, linewidth=0)
        named.append((axes.axhline(value.mean, color=colour, linestyle=dashes(turn)), names.agent(index), index))

    drawn_at = [x for line in earlier for x in np.ravel(line.get_xdata())]
    values = sorted(set(map(float, drawn_at + [comparison.options[i][key] for i in everyone])))
    if values[0] > 0 and values[-1] >= _SPAN * values[0]:
        axes.set_xscale("log")
        plain_log_axis(axes.xaxis, values[:: math.ceil(len(values) / _MOST_TICKS)])
    elif all(value.is_integer() for value in values):
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    quantity = statistic_name(comparison, everyone, show, names.baseline())
    axes.set(xlabel=look.text(option_name(key)), ylabel=look.text(quantity, 30))
    if len(places) == 1:
        axes.set_title(look.text(places[0], letters(axes, "axes.titlesize")))
    entries = [(line, x if len(places) == 1 else f"{names.environment(i, [key])}: {x}") for line, x, i in named]
    return Drawn(entries, estimates(look, list(dict.fromkeys([*everyone, *bases])), show, [key]))
