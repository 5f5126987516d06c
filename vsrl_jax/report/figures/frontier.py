"""Draws the trade of information against regret."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from vsrl_jax.core.grouping import grouped
from vsrl_jax.report.figures.appearance import Appearance
from vsrl_jax.report.figures.lines import Drawn
from vsrl_jax.report.figures.style import Stroke, cycled, ink, marker
from vsrl_jax.report.notes import statistic_name
from vsrl_jax.report.statistics import reading
from vsrl_jax.report.statistics.comparison import Comparison, column_name
from vsrl_jax.report.statistics.intervals import Estimate

_GAUSSIAN = ("water_filling", "budget_vsrl")
_ENDS = {"greedy": "no information", "psrl": "no compression"}


def _meaning(options: reading.Options) -> tuple[object, ...]:
    """What an agent's rate is the information of. A sum over states is not that of one whole model."""
    name = options.get("agent.name")
    channel = options.get("agent.channel", "models")
    if name in _GAUSSIAN or channel == "gaussian":
        return ("gaussian",)
    return name, channel, options.get("agent.per_component") is True


def _problem(comparison: Comparison, index: int) -> tuple[object, ...]:
    return comparison.environments[index], *reading.under("prior.", comparison.options[index]).items()


def panels(comparison: Comparison, indices: Sequence[int]) -> list[list[int]]:
    """The configurations that record a rate, in sets that may share an axis: one problem, and one kind of rate."""
    rated = [index for index in indices if math.isfinite(comparison.further(index, "rate").mean)]
    kinds = grouped(rated, lambda index: (_problem(comparison, index), _meaning(comparison.options[index])))
    return list(kinds.values())


def series(comparison: Comparison, members: Sequence[int]) -> list[tuple[list[str], list[int]]]:
    """Each line's swept option and its configurations. One that is part of no sweep stands alone."""
    rows = {index: comparison.options[index] for index in members}
    found = list[tuple[list[str], list[int]]]()
    for key in reading.swept(rows):
        for family in reading.families(rows, [key]):
            found.append(([key], family))
            rows = {index: row for index, row in rows.items() if index not in family}
    return found + [([], [index]) for index in rows]


def _errors(estimates: Sequence[Estimate]) -> np.ndarray:
    """How far each interval reaches below and above; NaN where it has no end."""
    lengths = np.abs([(x.mean - x.low, x.high - x.mean) for x in estimates]).T
    return np.where(np.isfinite(lengths), lengths, np.nan)


def _ends(look: Appearance, axes: Axes, index: int) -> Drawn:
    """PSRL and the greedy agent on the same problem, as levels. PSRL has no rate, since it keeps all of its sample."""
    comparison = look.comparison
    entries = []
    rows = []
    alike = [i for i in comparison.indices if _problem(comparison, i) == _problem(comparison, index)]
    for side, (name, meaning) in enumerate(_ENDS.items()):
        for end in [i for i in alike if comparison.options[i].get("agent.name") == name][:1]:
            total = comparison.rows[end]["total"]
            shape = "<>"[side]
            axes.axhspan(total.low, total.high, color=ink(), alpha=0.1, linewidth=0)
            line = axes.axhline(total.mean, color=ink(), linestyle=":-"[side], marker=shape, markevery=[side])
            line.set(clip_on=False, linewidth=0.8)
            entries.append((line, f"{look.names.agent(end)}: {meaning}"))
            rows.append(
                {"config": comparison.labels[end], **total.columns(column_name("total", comparison.measures[end]))}
            )
    return Drawn(entries, pd.DataFrame(rows))


def frontier(look: Appearance, axes: Axes, members: Sequence[int]) -> Drawn:
    """Total regret against the mean rate, with a line through each agent's settings."""
    comparison = look.comparison
    entries = []
    rows = []
    measure = column_name("total", comparison.measures[members[0]])
    for place, (keys, family) in enumerate(series(comparison, members)):
        rates = [comparison.further(i, "rate") for i in family]
        totals = [comparison.rows[i]["total"] for i in family]
        name = look.names.lines(family, keys)[family[0]] if keys else look.names.agent(family[0])
        stroke: Stroke = look.recoloured(cycled(place), [name, *look.names.keys(family[0])])
        x = [rate.mean for rate in rates]
        y = [total.mean for total in totals]
        axes.errorbar(x, y, _errors(totals), _errors(rates), "none", ecolor=stroke.colour, elinewidth=0.7)
        (line,) = axes.plot(x, y, color=stroke.colour, linestyle=stroke.dashes, marker=marker(place))
        entries.append((line, name))
        for index, rate, total in zip(family, rates, totals, strict=True):
            rows.append({"config": comparison.labels[index], **rate.columns("rate"), **total.columns(measure)})
            if keys and index in (family[0], family[-1]):
                text = f"{reading.option_name(keys[0])}={reading.option_text(comparison.options[index][keys[0]])}"
                note = axes.annotate(look.text(text), (rate.mean, total.mean), (0, 4), textcoords="offset points")
                note.set(size="small", color=stroke.colour, ha="left" if rate.mean <= np.mean(x) else "right")
    ends = _ends(look, axes, members[0])
    axes.set(xlabel="Mean rate (nats per episode)", ylabel=statistic_name(comparison, members, "total", ""))
    axes.margins(y=0.12)
    look.title(axes, members)
    return Drawn(entries + ends.entries, pd.concat([pd.DataFrame(rows), ends.numbers]))
