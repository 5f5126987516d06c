"""Writes a report: its page, and each figure and table as files of their own."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import xarray as xr

from vsrl_jax.core.errors import InputError
from vsrl_jax.experiments.storage.caveats import Caveat
from vsrl_jax.experiments.storage.folder import Folder, opened
from vsrl_jax.report import glossary, grids, notes
from vsrl_jax.report.latex import booktabs
from vsrl_jax.report.names import Names
from vsrl_jax.report.page import Summary, as_html
from vsrl_jax.report.statistics.comparison import Comparison, warn_of
from vsrl_jax.report.verdict import verdict

_PAGE = "report.html"
Show = Callable[[Summary], None]


class Options(NamedTuple):
    """What a user may choose about a report. `write_report` describes them, and `print_report` the last."""

    baseline: str | None = None
    width: float | None = None
    math: bool = False
    keep: bool = False


class Report(NamedTuple):
    """A written report: its page, its first figure, and a warning of any text that could not be drawn."""

    page: Path
    figure: Path
    undrawn: list[Caveat]


def _check_owner(folder: Path, results: xr.Dataset) -> None:
    """Refuses the folder of another run, whose own report this one would replace."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; the report needs a folder")
    ours = json.loads(results.attrs.get("settings", "{}"))
    there = Folder(folder)
    known = [published] if (published := there.published()) else there.launches()
    if (known or there.results_file.exists()) and ours not in known:
        raise InputError(f"{folder} holds another run, whose report would be overwritten; choose another output folder")


def _summary(comparison: Comparison) -> Summary:
    shown = [grids.summary_grid(comparison), *grids.further_grids(comparison)]
    caveats = notes.said_once([*comparison.run_caveats(), *comparison.pairing_caveats()])
    return Summary(verdict(comparison), glossary.definitions(comparison), shown, notes.seeds_line(comparison), caveats)


def _write_tables(comparison: Comparison, summary: Summary, folder: Path, math: bool) -> None:
    frames = {"summary.csv": comparison.table()}
    if len(comparison.by_environment) > 1 and any(measure.has_ratios for measure in comparison.measures):
        frames["geometric-mean.csv"] = comparison.overall()
    texts = {
        "summary.md": "\n".join([*map(grids.markdown, summary.grids), grids.markdown_text(summary.advice), ""]),
        "summary.tex": grids.tabular(summary.grids[0], math),
        "table.tex": booktabs(comparison, Names(comparison), "total", intervals=True, math=math),
    }
    for name, frame in frames.items():
        grids.write_csv(frame.reset_index(), folder / name)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def _is_newer(path: Path, than: Path) -> bool:
    return path.exists() and than.exists() and path.stat().st_mtime_ns > than.stat().st_mtime_ns


def _write(results: xr.Dataset, folder: Path, options: Options, show: Show) -> Report:
    comparison = Comparison(results, options.baseline)
    show(summary := _summary(comparison))
    first = folder / f"{comparison.measures_of(comparison.indices)[0].name}.png"
    if options.keep and first.exists() and _is_newer(folder / _PAGE, Folder(folder).results_file):
        return Report(folder / _PAGE, first, [])

    from vsrl_jax.report.figures.pages import save_all  # late, as loading matplotlib takes longer than all the above

    pictures, undrawn = save_all(comparison, folder, options.width, options.math)
    _write_tables(comparison, summary, folder, options.math)
    (folder / _PAGE).write_text(as_html(comparison, summary, pictures, undrawn), encoding="utf-8")
    return Report(folder / _PAGE, pictures[0].path, undrawn)


def build(
    source: xr.Dataset | str | os.PathLike[str], out: str | os.PathLike[str] | None, options: Options, show: Show
) -> Report:
    """Writes the report of some results. `show` gets the summary before any drawing."""
    if isinstance(source, xr.Dataset):
        if out is None:
            raise InputError("a report of results in memory needs out=, the folder to write it to")
        _check_owner(folder := Path(out).expanduser(), source)
        return _write(source, folder, options, show)
    path = Path(source).expanduser()
    with opened(path, scratch=path) as results:
        folder = Path(out).expanduser() if out else path if path.is_dir() else path.parent
        if folder.resolve() != path.resolve():
            _check_owner(folder, results)
        return _write(results, folder, options, show)


def write_report(
    source: xr.Dataset | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    baseline: str | None = None,
    width: float | None = None,
    math: bool = False,
) -> Path:
    """Writes `report.html`, the figures and the tables of some results, and returns the page's path.

    Args:
        source: Results, or their folder, even of a sweep in progress.
        out: Where to write; by default the results' folder. The folder of another run is refused.
        baseline: As for `summary`.
        width: The figures' width on the printed page, in inches. By default they are sized for a screen.
        math: Whether what lies between dollar signs in a label is TeX, in the figures and the LaTeX tables.
    """
    report = build(source, out, Options(baseline, width, math), show=lambda _: None)
    warn_of(report.undrawn)
    return report.page
