"""Writes figures as files."""

import functools
import io
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from vsrl_jax.experiments.storage.findings import Finding
from vsrl_jax.report.figures.appearance import Appearance
from vsrl_jax.report.figures.aside import Aside
from vsrl_jax.report.figures.pages import Figures
from vsrl_jax.report.figures.style import Plot, style
from vsrl_jax.report.page import Picture
from vsrl_jax.report.statistics.comparison import Comparison
from vsrl_jax.report.tables import grids

_PIXELS_A_LETTER = 14


def save(drawn: Plot, folder: Path) -> None:
    """Writes a figure as PNG and PDF, and its numbers as CSV."""
    drawn.figure.savefig(folder / f"{drawn.name}.png")
    drawn.figure.set_layout_engine("none")  # laying it out a second time would take as long as drawing it
    drawn.figure.savefig(folder / f"{drawn.name}.pdf")
    grids.write_csv(drawn.numbers, folder / f"{drawn.name}.csv")


def save_all(
    comparison: Comparison, folder: Path, width: float | None, math: bool
) -> tuple[list[Picture], list[Finding]]:
    """Writes every figure of a report. Returns them, and a warning of any text that the font could not draw."""
    settings, look = style(width), Appearance(comparison, math=math)
    figures = Figures(look, width)
    folder.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context(settings), Aside() as aside:
        zoom = _PIXELS_A_LETTER * 72 / settings["font.size"]  # so that all figures show their text at one size
        pictures = []
        for drawn in figures:
            aside.do(functools.partial(save, drawn, folder))
            pictures.append(Picture(folder / f"{drawn.name}.png", drawn.caption, zoom * drawn.figure.get_figwidth()))
    return pictures, look.caveats()


def rehearse() -> None:
    """Loads the fonts and the code for each kind of file, which otherwise make the first figure the slowest by far."""
    with mpl.rc_context(style()):
        figure = Figure()
        figure.text(0, 0, "regret")
        for kind in ("png", "pdf"):
            figure.savefig(io.BytesIO(), format=kind)
