"""LaTeX: users' text escaped, and the table for a paper, with agents as rows and environments as columns."""

import re
import unicodedata
from collections.abc import Mapping
from math import inf, isfinite
from typing import NamedTuple, get_args

import xarray as xr
from pylatexenc.latexencode import get_builtin_uni2latex_dict

from vsrl_jax.core import measures
from vsrl_jax.core.errors import InputError, unknown
from vsrl_jax.report import notes
from vsrl_jax.report.names import STAR_NOTE, Names
from vsrl_jax.report.numbers import column_parts
from vsrl_jax.report.statistics import intervals as limits
from vsrl_jax.report.statistics.comparison import PARITY, Comparison, Statistic, relative, warn_of
from vsrl_jax.report.statistics.intervals import Estimate

# A bracket or a star after a row's `\\` would be read as its argument.
_RESERVED = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
# Where pylatexenc's command needs a package or a font and LaTeX has one of its own, we use LaTeX's.
_OWN = {"†": r"{}^\dagger", "∅": r"\emptyset", "⊨": r"\models", "√": r"\surd", "→": r"\rightarrow", "\xd7": r"\times"}
_COMMANDS = {
    code: command.replace(r"\mathscr", r"\mathcal").replace(r"\mathbb", r"\providecommand{\mathbb}{\mathbf}\mathbb")
    for code, command in get_builtin_uni2latex_dict().items()
}
_COMMANDS |= {ord(character): rf"\ensuremath{{{command}}}" for character, command in _OWN.items()}


def _symbol(character: str, in_math: bool) -> str:
    """A sign's command. Latin and Cyrillic letters stay, as the paper's own encoding and fonts know them best."""
    if character.isascii():
        return character if in_math else _RESERVED.get(character, character)
    if ord(character) not in _COMMANDS or unicodedata.name(character, "").startswith(("LATIN", "CYRILLIC")):
        return character
    command = _COMMANDS[ord(character)]
    if command.startswith(r"\ensuremath"):
        return f"{{{command}}}" if in_math else command
    return rf"\mbox{{{command}}}" if in_math else f"{{{command}}}"


def escape(text: str, math: bool = False) -> str:
    """Text that LaTeX prints as it stands. With `math`, what lies between two dollar signs is left as TeX."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    pieces = re.split(r"(\$[^$]+\$)", text) if math else [text]
    return "".join(_symbol(character, place % 2 == 1) for place, piece in enumerate(pieces) for character in piece)


class _Column(NamedTuple):
    header: str
    cells: dict[str, Estimate]  # by agent
    higher_is_better: bool


def check_statistic(comparison: Comparison, show: str) -> None:
    """Refuses a `show` that names no estimate, or one that these results cannot give."""
    if show not in get_args(Statistic):
        raise unknown("statistic", show, get_args(Statistic))
    if show == "final" and not any(comparison.final_episodes):
        raise InputError("the records are too coarse to show the last tenth of the run; lower record_every")
    if show in PARITY and not any(isfinite(row[show].mean) for row in comparison.rows):
        kinds = set(map(relative, comparison.measures))
        advice = "name another with baseline=" if show in kinds else f"use show='{kinds.pop()}' for this measure"
        raise InputError(f"no configuration has a {show} to {comparison.baseline_name}; {advice}")


def _number(text: str) -> str:
    text = re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", text.replace(",", "{,}"))
    return text.replace("∞", r"\infty")


def _cell(value: Estimate, parts: list[str], best: float, intervals: bool) -> str:
    if not isfinite(value.mean):
        return "--"
    mean, *ends = map(_number, parts)
    text = rf"$\mathbf{{{mean}}}$" if value.mean == best else f"${mean}$"
    if intervals and ends:
        text += rf" {{\scriptsize $({ends[0]}, {ends[1]})$}}"
    return text + escape(notes.ROUGH) if intervals and value.rough else text


def _columns(comparison: Comparison, names: Names, show: Statistic) -> list[_Column]:
    """One for each environment and measure, and one for the geometric means if there are any."""
    columns = []
    for members in comparison.by_environment.values():
        for measure in comparison.measures_of(members):
            own = [index for index in members if comparison.measures[index] == measure]
            header = names.environment(own[0]) + ("" if measure == measures.MEASURES[0] else f", {measure.name}")
            cells = {comparison.agents[index]: comparison.rows[index][show] for index in own}
            columns.append(_Column(header, cells, measure.higher_is_better))
    if comparison.has_overall:
        header = "Geometric mean" if show == "ratio" else "Overall ratio"
        columns.append(_Column(header, comparison.geometric_means, comparison.measures[0].higher_is_better))
    return columns


def booktabs(comparison: Comparison, names: Names, show: Statistic, intervals: bool, math: bool) -> str:
    """The `tabular`, under a comment that can serve as its caption."""
    columns = _columns(comparison, names, show)
    agents = {x: names.agent(i) for i, x in enumerate(comparison.agents)}
    texts = [[escape(name, math) for name in ("Agent", *agents.values())]]
    for header, cells, higher_is_better in columns:
        best = (max if higher_is_better else min)((x.mean for x in cells.values() if isfinite(x.mean)), default=inf)
        values = [cells.get(agent, Estimate()) for agent in agents]
        pairs = zip(values, column_parts(values), strict=True)
        texts.append([escape(header, math), *(_cell(value, parts, best, intervals) for value, parts in pairs)])

    quantity = notes.statistic_name(comparison, comparison.indices, show, names.baseline())
    caption = [f"{quantity}: means over seeds{', with 95% intervals' if intervals else ''}."]
    best_word = "best" if any(column.higher_is_better for column in columns) else "lowest"
    caption.append(f"The {best_word} mean of each column is in bold.")
    if show == "final":
        caption.append(f"It is over {notes.final_span(comparison)}.")
    if comparison.has_overall:
        caption.append(f"The last column is the geometric mean of the totals' ratios to {names.baseline()}.")
    caption += notes.measure_notes(comparison)
    if intervals and notes.too_few(comparison, limits.FEWEST_SEEDS):
        caption.append(notes.WITHHELD_NOTE)
    footnotes = []
    if intervals and any(x.rough for column in columns for x in column.cells.values()):
        footnotes.append(f"{notes.ROUGH}The interval may be too narrow.")
    if names.starred.intersection(agents.values()):
        footnotes.append(STAR_NOTE)

    header, *body = (" & ".join(row) + r" \\" for row in zip(*texts, strict=True))
    lines = [f"% {escape(' '.join(caption), math)}", rf"\begin{{tabular}}{{l{'r' * len(columns)}}}"]
    lines += [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    lines += [rf"\multicolumn{{{len(columns) + 1}}}{{l}}{{\scriptsize {escape(note)}}} \\" for note in footnotes]
    return "\n".join([*lines, r"\end{tabular}", ""])


def latex_table(
    results: xr.Dataset,
    *,
    show: Statistic = "total",
    baseline: str | None = None,
    names: Mapping[str, str] | None = None,
    intervals: bool = True,
    math: bool = False,
) -> str:
    """A LaTeX `tabular` with agents as rows and environments as columns. It needs the booktabs package.

    The best mean of each column is in bold. With several environments, a last column gives the geometric mean of
    the ratios to the baseline. The first line is a comment that can serve as the caption.

    Args:
        results: As for `summary`.
        show: The `"total"` regret, the `"final"` regret per episode, or the `"ratio"` to the baseline.
        baseline: As for `summary`.
        names: New names for agents and environments, by their labels.
        intervals: Whether each mean has its 95% interval beside it.
        math: Whether what lies between dollar signs in a name is TeX. Otherwise names are plain text.
    """
    comparison = Comparison(results, baseline)
    check_statistic(comparison, show)
    warn_of(comparison.summary_caveats())
    return booktabs(comparison, Names(comparison, names), show, intervals, math)
