"""The figures of a report: the drawings of `plot`, spread over panels and pages to stay readable, and saved."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vsrl_jax.core import measures
from vsrl_jax.core.grouping import positions
from vsrl_jax.experiments.storage.caveats import Caveat
from vsrl_jax.report import glossary, grids, notes
from vsrl_jax.report.figures import frontier, heatmaps, lines, maps
from vsrl_jax.report.figures.appearance import Appearance, add_legend
from vsrl_jax.report.figures.lines import Drawn
from vsrl_jax.report.figures.selection import compared, drawable
from vsrl_jax.report.figures.style import Plot, style
from vsrl_jax.report.page import Picture
from vsrl_jax.report.statistics import reading
from vsrl_jax.report.statistics.comparison import PARITY, Comparison, Statistic

T = TypeVar("T")
_LINES_A_PANEL = 7
_PANELS_A_PAGE = 4
_POINTS_A_PAGE = 40
_PAGES_OF_MAPS = 4  # for each record; a large sweep would have hundreds
_THEORY = ("satisficing_regret", "information_gain", "information_ratio")
_THEORY_CAPTION = (
    "Estimates of the quantities in section 5.1 of the VSRL paper. The satisficing regret is the regret against the "
    "compressed model's policy, and the information ratio is its square over the information gained about that model."
)
_SOLVER = ("rate", "distortion", "threshold", "gap", "status", "near_cap")
_NOT_OWN = (*_THEORY, *_SOLVER, "reward", "information_bias", "unexplained", "unsettled")
_LEGEND_LETTERS = 42  # in one column of a printed legend
_NARROWEST = 2.1  # inches; panels that would be narrower are stacked
_SCREEN_PANEL = 4.2
_SCREEN_LEGEND = 2.8
_SCREEN_HEIGHT = 3.3
_PRINT_HEIGHT = 1.95
_PIXELS_A_LETTER = 14


def _lots(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _pages(name: str, items: Sequence[T], size: int = _PANELS_A_PAGE) -> list[tuple[str, Sequence[T]]]:
    return [(name if number == 1 else f"{name}-{number}", lot) for number, lot in enumerate(_lots(items, size), 1)]


class Figures:
    """Lays figures out for a screen, or for a printed `width` in inches."""

    def __init__(self, look: Appearance, width: float | None) -> None:
        self._look = look
        self._comparison = look.comparison
        self._width = width
        self._indices = drawable(look)
        self._options = {index: self._comparison.options[index] for index in self._indices}
        self._measure = self._comparison.measure_name(self._indices)
        self._swept = reading.swept(self._options)

    def __iter__(self) -> Iterator[Plot]:
        results = self._comparison.results
        known = {*_NOT_OWN, *(measure.name for measure in measures.MEASURES)}
        own = [str(name) for name, values in results.items() if values.dims == reading.DIMS and name not in known]
        first = self._comparison.measures_of(self._indices)[0]
        rate = " and rate" if "rate" in results else ""
        time = "steps" if self._comparison.in_steps(self._indices) else "episodes"
        yield from self._over_episodes(first.name, [None, "rate"], f"Cumulative {self._measure}{rate} over {time}.")
        for show, members in compared(self._comparison, self._indices).items():
            yield from self._versus_baseline(show, members)
        yield from self._against_options()
        yield from self._frontiers()
        yield from self._heatmaps()
        yield from self._over_episodes("information", _THEORY, _THEORY_CAPTION)
        for name, lot in _pages("records", own, 2):
            yield from self._over_episodes(
                name.replace("-", "_"), lot, f"Also measured in each episode: {', '.join(lot)}."
            )
        yield from self._modelled()
        yield from self._maps()

    def _strips(self, count: int, panels: int, legend: int, height: float = 1) -> tuple[Figure, list[list[Axes]]]:
        """A figure of `count` strips, each of some panels and a legend with so many lines of text."""
        if self._width is None:
            beside = _SCREEN_LEGEND if legend else 0
            rows = 1
            size = (_SCREEN_PANEL * max(panels, 1.4) + beside, _SCREEN_HEIGHT * height)
        else:
            rows = 1 if self._width >= _NARROWEST * panels else panels
            below = 0.14 * (1 + legend / max(1, self._width // 2.4)) if legend else 0
            size = (self._width, _PRINT_HEIGHT * height * rows + below)
        figure = Figure(figsize=(size[0], size[1] * count), layout="constrained")
        if self._width is None:
            return figure, [list(row) for row in figure.subplots(count, panels, squeeze=False)]
        strips = [figure] if count == 1 else list(figure.subfigures(count, squeeze=False).flat)
        return figure, [list(np.ravel(strip.subplots(rows, panels // rows, squeeze=False))) for strip in strips]

    def _legend_lines(self, indices: Sequence[int]) -> int:
        """About how many lines these configurations' names take, since a long one wraps."""
        return sum(1 + len(self._look.names.agent(index)) // _LEGEND_LETTERS for index in indices)

    def _legend(self, axes: Axes, panels: Sequence[Drawn]) -> None:
        last = {label: line for drawn in panels for line, label in drawn.entries}
        add_legend(
            self._look, axes, [(x, label) for label, x in last.items()], "beside" if self._width is None else "below"
        )

    def _members(self, indices: Sequence[int]) -> list[list[int]]:
        """The configurations of each strip. An environment's baseline appears in every strip of it."""
        strips = []
        shown = set(indices)
        for members in self._comparison.by_environment.values():
            members = [index for index in members if index in shown]
            base = [index for index in members if self._comparison.baselines[index] == index][:1]
            lots = _lots([index for index in members if index not in base], _LINES_A_PANEL)
            strips += [[*base, *lot] for lot in lots] or [base]
        return list(filter(None, strips))

    def _over_episodes(self, name: str, records: Sequence[str | None], caption: str) -> Iterator[Plot]:
        """One panel a record, where `None` is the cumulative measure."""
        results = self._comparison.results
        makers = {
            record: {i for i in self._indices if record is None or reading.makes(results, i, record)}
            for record in records
            if record is None or (record in results and results[record].dims == reading.DIMS)
        }
        for title, page in _pages(name, self._members(list(set().union(*makers.values())))):
            shown = [record for record in makers if any(makers[record].intersection(members) for members in page)]
            figure, strips = self._strips(len(page), len(shown), max(map(self._legend_lines, page)))
            frames = []
            for strip, members in zip(strips, page, strict=True):
                panels: list[Drawn] = []
                for axes, record in zip(strip, shown, strict=True):
                    if indices := [index for index in members if index in makers[record]]:
                        panels.append(lines.over_episodes(self._look, axes, indices, record, record is None))
                    else:
                        axes.set_axis_off()
                    if len(panels) > 1:
                        axes.set_title("")
                self._legend(strip[-1], panels)
                frames += [drawn.numbers for drawn in panels]
            numbers = pd.concat(frames).drop_duplicates()
            sentences = (caption, notes.band_caption(self._comparison), glossary.explained(shown))
            yield Plot(title, " ".join(filter(None, sentences)), figure, numbers)

    def _versus_baseline(self, show: Statistic, indices: Sequence[int]) -> Iterator[Plot]:
        comparison = self._comparison
        several = len(self._comparison.by_environment) > 1
        pages = []
        agents = list(dict.fromkeys(comparison.agents[i] for i in indices))
        for lot in _lots(agents, _LINES_A_PANEL if several else _POINTS_A_PAGE):
            members = [i for i in indices if comparison.agents[i] in lot]
            places = _lots(list(dict.fromkeys(comparison.environments[i] for i in members)), _POINTS_A_PAGE // len(lot))
            for some in places:
                shown = [index for index in members if comparison.environments[index] in some]
                pages.append((shown, len(some), len(lot), some is places[-1]))
        quantity = notes.statistic_name(comparison, indices, show, comparison.baseline_name)
        side = "Above" if comparison.measures[indices[0]].higher_is_better else "Below"
        caption = f"{quantity} on the same seeds, with 95% intervals. {side} {PARITY[show]} is better."
        name = self._look.names.environment if several else self._look.names.agent
        for title, ((members, environments, count, last),) in _pages(f"{show}s", pages, 1):
            breaks = max(self._look.text(name(i), lines.ROW_LETTERS).count("\n") for i in members)
            row = 1.3 if self._width is None else max(1.3, 1.1 + 0.6 * breaks)
            rows = (environments + last) * max(row, 0.45 * count) if several else row * count + 0.5
            height = max(0.45 + 0.11 * rows, 0.11 * count + 0.2)
            figure, ((axes,),) = self._strips(1, 1, count if several else 0, height)
            drawn = lines.versus_baseline(self._look, axes, members, show, several, overall=last)
            self._legend(axes, [drawn])
            yield Plot(title, caption, figure, drawn.numbers)

    def _against_options(self) -> Iterator[Plot]:
        kinds = [str(row.get("env.name")) for row in self._comparison.options]
        for key in self._swept:
            families = reading.families(self._options, [key])
            panels = kinds if key.startswith("env.") else self._comparison.environments
            groups = positions((panels[first], reading.units(self._options[first], key)) for first, *_ in families)
            most = _LINES_A_PANEL if key.startswith("env.") else _LINES_A_PANEL - 1  # the baseline takes a line
            lots = [lot for places in groups.values() for lot in _lots([families[i] for i in places], most)]
            # Runs with other periods have other numbers of steps, so their totals say nothing.
            show: Statistic = "final" if key == "env.period" and self._comparison.in_steps(lots[0][0]) else "total"
            for title, page in _pages(f"option-{key.replace('.', '_')}", lots):
                legend = max(self._legend_lines([members[0] for members in lot]) for lot in page) + 1
                figure, strips = self._strips(len(page), 1, legend)
                frames = []
                for (axes,), lot in zip(strips, page, strict=True):
                    drawn = lines.against_option(self._look, axes, key, lot, show)
                    self._legend(axes, [drawn])
                    frames.append(drawn.numbers)
                caption = f"{show.title()} {self._measure} against {key}, with 95% intervals, rough at hollow points."
                yield Plot(title, caption, figure, pd.concat(frames))

    def _heatmap_page(self, name: str, caption: str, items: Sequence[T], draw: Callable[..., pd.DataFrame]) -> Plot:
        """The first few heatmaps of a kind, with a sentence on the rest. A large sweep would have hundreds."""
        page = items[:_PANELS_A_PAGE]
        figure, strips = self._strips(len(page), 1, 0, 1.1)
        frames = [draw(self._look, axes, item) for (axes,), item in zip(strips, page, strict=True)]
        if len(items) > len(page):
            caption += f" These are the first {len(page)} of {len(items):,}; vj.plot draws the others."
        return Plot(name.replace(".", "_"), caption, figure, pd.concat(frames))

    def _heatmaps(self) -> Iterator[Plot]:
        for keys in itertools.combinations([key for key in self._swept if not key.startswith("env.")], 2):
            if grids := reading.families(self._options, keys):
                caption = f"Mean total {self._measure} over {' and '.join(keys)}."
                draw = functools.partial(heatmaps.over_two_options, keys=keys, show="total")
                yield self._heatmap_page(f"option-{'-'.join(keys)}", caption, grids, draw)

    def _modelled(self) -> Iterator[Plot]:
        rows = {index: row for index, row in self._options.items() if heatmaps.record_of(self._comparison, index)}
        if rows:
            caption = "What was modelled over episodes, as a mean over seeds."
            yield self._heatmap_page("modelled", caption, list(rows), heatmaps.modelled_over_episodes)
        for key in (key for key in reading.swept(rows) if key.startswith("agent.")):
            caption = f"What was modelled against {key}, as a mean over seeds and episodes."
            draw = functools.partial(heatmaps.modelled_against_option, key=key)
            yield self._heatmap_page(f"modelled-{key}", caption, reading.families(rows, [key]), draw)

    def _frontiers(self) -> Iterator[Plot]:
        comparison = self._comparison
        swept = [x for x in frontier.panels(comparison, self._indices) if frontier.series(comparison, x)[0][0]]
        for title, page in _pages("frontier", swept):
            legend = max(len(frontier.series(comparison, members)) for members in page) + 3
            figure, strips = self._strips(len(page), 1, legend)
            frames = []
            for (axes,), members in zip(strips, page, strict=True):
                drawn = frontier.frontier(self._look, axes, members)
                self._legend(axes, [drawn])
                frames.append(drawn.numbers)
            caption = f"Total {self._measure} against the mean rate, with 95% intervals."
            yield Plot(title, caption, figure, pd.concat(frames))

    def _maps(self) -> Iterator[Plot]:
        comparison = self._comparison
        mapped = [index for index in self._indices if maps.map_of(comparison, index)]
        for record, meaning in maps.RECORDS.items():
            members = [index for index in mapped if reading.makes(comparison.results, index, record)]
            for title, page in _pages(f"map-{record}", members)[:_PAGES_OF_MAPS]:
                width = self._width or 2 * _SCREEN_PANEL
                figure = Figure(figsize=(width, (0.22 * width + 0.5) * len(page)), layout="constrained")
                frames = []
                for strip, index in zip(figure.subfigures(len(page), squeeze=False).flat, page, strict=True):
                    spans = maps.spans_of(comparison, index, None, 3)
                    panels = list(strip.subplots(1, len(spans), squeeze=False)[0])
                    frames.append(maps.on_map(self._look, panels, index, record, spans))
                caption = f"{meaning} at each state, as a mean over seeds. Each row has its own scale."
                yield Plot(title, caption, figure, pd.concat(frames))


@contextlib.contextmanager
def _laid_out(figure: Figure) -> Iterator[None]:
    """Lays a figure out once. While it has an engine, even "none", `savefig` draws it twice for each file."""
    figure.set_dpi(mpl.rcParams["savefig.dpi"])
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    with mpl.rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False}):
        figure.set_layout_engine(None)
        yield


def save(drawn: Plot, folder: Path) -> Path:
    """Writes a figure as PNG and PDF, and its numbers as CSV. Returns the PNG's path."""
    path = folder / f"{drawn.name}.png"
    with _laid_out(drawn.figure):
        drawn.figure.savefig(path)
        drawn.figure.savefig(path.with_suffix(".pdf"))
    grids.write_csv(drawn.numbers, path.with_suffix(".csv"))
    return path


def save_all(
    comparison: Comparison, folder: Path, width: float | None, math: bool
) -> tuple[list[Picture], list[Caveat]]:
    """Writes every figure of a report. Returns them, and a warning of any text that the font could not draw."""
    settings = style(width)
    look = Appearance(comparison, math=math)
    figures = Figures(look, width)
    folder.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context(settings):
        zoom = _PIXELS_A_LETTER * 72 / settings["font.size"]  # so that all figures show their text at one size
        pictures = [Picture(save(x, folder), x.caption, zoom * x.figure.get_figwidth()) for x in figures]
    return pictures, look.caveats()
