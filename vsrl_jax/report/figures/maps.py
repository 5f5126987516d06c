"""Draws a record over states on the environment's map."""

import itertools
import numbers
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from vsrl_jax.core.errors import InputError
from vsrl_jax.report.figures.appearance import Appearance, letters
from vsrl_jax.report.statistics import reading
from vsrl_jax.report.statistics.comparison import Comparison

RECORDS = {"state_rate": "Rate (nats)", "cell_modelled": "Share modelled", "visits": "Visits"}
Span = tuple[int, int]  # the first and the last episode, from 1
_MOST_MARKED = 2500  # cells; in a larger map, letters and hatches are too small to see


def map_of(comparison: Comparison, index: int) -> list[str]:
    """The rows of a configuration's map, or none."""
    entry = reading.entries_by_label(comparison.results).get(comparison.labels[index])
    return entry.get("map", []) if entry else []


def chosen(look: Appearance, indices: Sequence[int], config: str | None, record: str) -> int:
    """The one configuration that a user means."""
    comparison = look.comparison
    if not (mapped := [index for index in indices if map_of(comparison, index)]):
        raise InputError("none of these environments has a map, as gridworld, FrozenLake and CliffWalking do")
    making = [index for index in mapped if reading.makes(comparison.results, index, record)]
    if not making or comparison.results[record].ndim <= len(reading.DIMS):
        raise InputError(f"nothing here records '{record}' for each state; run with the probe 'modelled' or 'visits'")
    kinds = {index: [*look.names.keys(index), comparison.options[index].get("agent.name")] for index in making}
    if len(found := [index for index in making if config is None or config in kinds[index]]) != 1:
        labels = [comparison.labels[index] for index in found or making]
        raise InputError(f"say which config to draw: {'; '.join(labels[:50])}")
    return found[0]


def spans_of(comparison: Comparison, index: int, episodes: int | Span | None, panels: int) -> list[Span]:
    """One episode, some or all, cut into about equal runs of whole records."""
    bounds = comparison.bounds[index]
    ends = np.ravel(np.array((bounds[0] + 1, bounds[-1]) if episodes is None else episodes, object))
    if len(ends) not in (1, 2) or not all(isinstance(end, numbers.Real) for end in ends):
        raise InputError(f"episodes must be one episode's number or (first, last); got {episodes!r}")
    first = ends[0]
    last = ends[-1]
    if first - 1 not in bounds or last not in bounds or first > last:
        raise InputError(
            f"episodes must be (first, last), from {bounds[0] + 1} to {bounds[-1]}, and cover whole records of "
            f"{bounds[1] - bounds[0]} episodes; got {episodes}"
        )
    edges = bounds[(first - 1 <= bounds) & (bounds <= last)]
    cuts = edges[np.unique(np.linspace(0, len(edges) - 1, panels + 1).round().astype(int))].tolist()
    return [(start + 1, end) for start, end in itertools.pairwise(cuts)]


def _over_states(comparison: Comparison, index: int, record: str) -> np.ndarray:
    """The mean over seeds, `[records, states]`. A record of cells is averaged over actions, and any stages."""
    total = np.zeros(())
    count = 0
    for seeds, values in reading.slabs(comparison.results, index, record):
        if values.ndim > 3:
            values = np.moveaxis(values, -2, 2).reshape(*values.shape[:2], values.shape[-2], -1).mean(3)
        total = total + values.sum(0, dtype=float)
        count = count + len(seeds)
    return total / count


def _draw(axes: Axes, cells: np.ndarray, values: np.ndarray, norm: PowerNorm, points: float) -> AxesImage:
    colours = mpl.colormaps["YlOrRd"].with_extremes(bad="0.6")  # light to dark, so that it reads in grey too
    image = axes.imshow(values, colours, norm, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(True)
    for row, column in np.argwhere(cells != ".") if cells.size <= _MOST_MARKED else ():
        letter = cells[row, column]
        if letter == "#":
            axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, hatch="//////", color="white", lw=0))
        else:
            colour = "white" if norm(values[row, column]) > 0.6 else "black"
            axes.text(column, row, letter, color=colour, size=points, ha="center", va="center_baseline", weight="bold")
    return image


def on_map(look: Appearance, panels: Sequence[Axes], index: int, record: str, spans: Sequence[Span]) -> pd.DataFrame:
    """A panel for each span of episodes, all on one scale of colours."""
    comparison = look.comparison
    cells = np.array([list(row) for row in map_of(look.comparison, index)])
    is_open = cells != "#"
    bounds = comparison.bounds[index]
    by_record = _over_states(comparison, index, record)[:, : is_open.sum()]
    grids = np.full((len(spans), *cells.shape), np.nan)
    for grid, (first, last) in zip(grids, spans, strict=True):
        is_within = (first <= bounds[1:]) & (bounds[1:] <= last)
        grid[is_open] = np.average(by_record[is_within], 0, np.diff(bounds)[is_within])

    # Most visits are to a few states, which would leave the others blank on an even scale.
    norm = PowerNorm(0.5 if record == "visits" else 1, min(0, np.nanmin(grids)), np.nanmax(grids) or 1)
    for axes, grid, (first, last) in zip(panels, grids, spans, strict=True):
        room = 0.75 * axes.bbox.width * 72 / axes.figure.dpi / cells.shape[1]
        image = _draw(axes, cells, grid, norm, min(room, mpl.rcParams["font.size"]))
        heading = "Episodes " if axes is panels[0] else ""
        axes.set_xlabel(f"{heading}{first:,}\N{EN DASH}{last:,}", fontsize="small")
    bar = panels[0].figure.colorbar(image, ax=list(panels), shrink=0.8, aspect=12, ticks=MaxNLocator(3))
    bar.set_label(look.text(RECORDS.get(record, record)))
    agent = look.names.unstarred(look.names.agent(index))
    title = f"{look.names.environment(index)}: {agent}" if len(comparison.by_environment) > 1 else agent
    title = look.text(title, len(panels) * letters(panels[0], "axes.titlesize"))
    panels[len(panels) // 2].set_title(title, loc="center", x=len(panels) % 2 / 2)  # over the middle of the row

    span, row, column = np.nonzero(~np.isnan(grids))
    places = {"first_episode": np.array(spans)[span, 0], "last_episode": np.array(spans)[span, 1], "row": row}
    return pd.DataFrame(
        {"config": comparison.labels[index], **places, "column": column, record: grids[span, row, column]}
    )
