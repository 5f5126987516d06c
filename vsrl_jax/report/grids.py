"""The summary as text, Markdown, LaTeX and CSV. A user's labels stay plain text in each."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from rich.table import Table
from rich.text import Text

from vsrl_jax.report import latex, notes
from vsrl_jax.report.names import STAR_NOTE, Names
from vsrl_jax.report.numbers import column_text
from vsrl_jax.report.statistics import naming
from vsrl_jax.report.statistics.comparison import Comparison, relative
from vsrl_jax.report.statistics.intervals import Estimate
from vsrl_jax.report.statistics.reading import option_text


class Grid(NamedTuple):
    """A table as text. Its first `labels` columns hold words, and the rest numbers."""

    title: str
    headers: list[str]
    rows: list[list[str]]
    labels: int
    caption: str


def _line(text: str) -> str:
    return " ".join(text.split())


def _star_note(shown: Sequence[str], labels: Iterable[str]) -> str:
    """What a caption must add, if a star was put in any of these labels."""
    return f" {STAR_NOTE}" if list(shown) != list(labels) else ""


def summary_grid(comparison: Comparison) -> Grid:
    """One row a configuration. Different measures never share a column."""
    used = comparison.measures_of(comparison.indices)
    baseline = _line(notes.baseline_name(comparison))
    agents = list(map(Names(comparison).in_full, comparison.indices, comparison.agent_labels))
    note = _star_note(agents, comparison.agent_labels)
    columns = {"Environment": comparison.environments, "Agent": agents}
    columns["Seeds"] = list(map(str, comparison.finished.sum(1)))
    for measure in used:
        members = {index for index in comparison.indices if comparison.measures[index] == measure}
        for show in ("total", "final"):
            own = [row[show] if i in members else Estimate() for i, row in enumerate(comparison.rows)]
            columns[notes.statistic_name(comparison, members, show, baseline)] = column_text(own)
    for show in dict.fromkeys(map(relative, used)):
        header = f"Ratio to {baseline}" if show == "ratio" else f"Difference from {baseline}"
        columns[header] = column_text([row[show] for row in comparison.rows])
    rows = [list(map(_line, cells)) for cells in zip(*columns.values(), strict=True)]
    return Grid("Summary", list(columns), rows, 2, notes.caption(comparison) + note)


def further_grids(comparison: Comparison) -> list[Grid]:
    """The geometric means and the tuned settings, where there are any."""
    grids = []
    count = len(comparison.by_environment)
    if comparison.has_overall:
        means = comparison.geometric_means
        agents = list(map(Names(comparison).across, map(comparison.agents.index, means)))
        note = _star_note(agents, means)
        rows = [list(cells) for cells in zip(map(_line, agents), column_text(list(means.values())), strict=True)]
        caption = f"The geometric mean of an agent's {count} ratios, with a 95% interval over seeds.{note}"
        headers = ["Agent", f"Ratio to {notes.baseline_name(comparison)}"]
        grids.append(Grid("Over all environments", headers, rows, 1, caption))
    tuned = naming.tuned(comparison.results)
    rows = [
        [
            *map(_line, (entry["environment"], entry["agent"], option)),
            option_text(value) + (" (at the edge)" if option in entry["edge"] else ""),
            ", ".join(map(option_text, entry["grid"][option])),
            str(entry["seeds"]),
            str(entry["episodes"]),
        ]
        for entry in tuned.values()
        for option, value in entry["chosen"].items()
    ]
    if rows:
        caption = "Settings were chosen on seeds of their own. Beyond an edge of its grid, an agent may do better."
        if any(entry["episodes"] != comparison.episodes[i] for i, entry in tuned.items()):
            caption += " The choice was made at another number of episodes than is shown here, and may not suit it."
        headers = ["Environment", "Agent", "Option", "Chosen", "Grid", "Seeds", "Episodes"]
        grids.append(Grid("Tuning", headers, rows, 5, caption))
    return grids


def for_terminal(grid: Grid) -> Table:
    """The table that the commands print. What all rows have in common moves into its title."""
    shown = []
    common = []
    for place, header in enumerate(grid.headers):
        if header in ("Environment", "Seeds") and len({row[place] for row in grid.rows}) == 1:
            common.append(grid.rows[0][place] if header == "Environment" else f"{int(grid.rows[0][place]):,} seeds")
        else:
            shown.append(place)
    title = ", ".join(common if common and grid.title == "Summary" else [grid.title, *common])
    table = Table(title=Text(title), caption=Text(grid.caption))
    for place in shown:
        table.add_column(Text(grid.headers[place]), justify="left" if place < grid.labels else "right", overflow="fold")
    for row in grid.rows:
        table.add_row(*(Text(row[place]) for place in shown))
    return table


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it stands."""
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", _line(text))


def markdown(grid: Grid) -> str:
    """A GitHub table."""
    header, *body = (f"| {' | '.join(map(markdown_text, row))} |" for row in [grid.headers, *grid.rows])
    rule = "|" + "---|" * grid.labels + "--:|" * (len(grid.headers) - grid.labels)
    return "\n".join([header, rule, *body, "", markdown_text(grid.caption), ""])


def tabular(grid: Grid, math: bool = False) -> str:
    """A `tabular` that needs no package."""
    header, *rows = (" & ".join(latex.escape(x, math) for x in row) + r" \\" for row in [grid.headers, *grid.rows])
    columns = "l" * grid.labels + "r" * (len(grid.headers) - grid.labels)
    body = [r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([f"% {_line(grid.caption)}", rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", ""])


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Writes a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    frame.map(inert).to_csv(path, index=False)
