"""Names, colours and legends on the user's axes, in the user's matplotlib style."""

import functools
import itertools
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Literal

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like, to_hex
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser
from matplotlib.transforms import ScaledTranslation, Transform
from matplotlib.typing import ColorType

from vsrl_jax.core.errors import InputError
from vsrl_jax.core.grouping import positions
from vsrl_jax.experiments.storage.caveats import Caveat
from vsrl_jax.report import latex
from vsrl_jax.report.figures.style import Stroke, cycled, dashes, ink, ordered
from vsrl_jax.report.names import STAR_NOTE, Names
from vsrl_jax.report.statistics import reading
from vsrl_jax.report.statistics.comparison import Comparison

Given = Mapping[str, str] | None
Colours = Mapping[str, ColorType] | None
_FEWEST_ORDERED = 3
_UNDRAWN = "the font cannot draw some of these characters, so figures show '?' for them; choose another label or font"
_AS_MATH = dict(zip("_{}\\~^<>|", [r"\_", r"\{", r"\}", r"\backslash", r"\sim", r"\wedge", *"<>|"], strict=True))
Place = Literal["inside", "beside", "below"]
OWN_FIGURE = "vsrl_jax"  # marks a figure that we made, and so may make taller
_MOST_TAKEN = 0.25  # of such a figure's height, by a legend below the axes


def _drawable(character: str) -> bool:
    """Whether the first font that has a glyph for a character has the right one."""
    for family in mpl.rcParams["font.family"]:
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
        if font.get_char_index(ord(character)):
            # TeX's own fonts, such as cmr10, have accents and Greek letters in the places of many signs.
            is_texs = font.get_glyph_name(font.get_char_index(ord("_"))) == "dotaccent"
            return not is_texs or (character.isascii() and character not in (*_AS_MATH, '"'))
    return character == "\n"


class Appearance:
    """The names and colours in the figures of one comparison, so that an agent looks the same in each."""

    def __init__(self, comparison: Comparison, names: Given = None, colors: Colours = None, math: bool = False) -> None:
        self.comparison = comparison
        self.names = Names(comparison, names)
        self._colors = colors or {}
        self._math = math
        self._undrawn: dict[str, None] = {}
        for name, colour in self._colors.items():
            if not is_color_like(colour):
                raise InputError(f"the colour of '{name}', {colour!r}, is not one that matplotlib knows")

    def text(self, text: str, width: int = 44) -> str:
        """A user's text, broken into short lines, in the form in which matplotlib will draw it as it stands."""
        if mpl.rcParams["text.usetex"]:
            return latex.escape(text, self._math)
        if self._math and text.count("$") >= 2:
            try:
                MathTextParser("path").parse(text)
            except ValueError as error:
                raise InputError(f"'{text}' is not valid TeX math: {str(error).strip().splitlines()[-1]}") from None
            pieces = re.split(r"(\$[^$]+\$)", text)
            return "".join(piece if place % 2 else self._literal(piece, text) for place, piece in enumerate(pieces))
        line = " ".join(text.split())
        # A space before the options lets a long label break there, and not inside a word.
        if len(line) > width:
            line = re.sub(r"(?<=\w)\(", " (", line)
        return self._literal(textwrap.fill(line, width, max_lines=4) or " ", text)

    def _literal(self, piece: str, whole: str) -> str:
        """Part of a text, with each character in a form that the font draws, or else as a question mark."""
        has_math = mpl.rcParams["text.parse_math"]
        forms = {"$": r"\$"} if has_math else {}
        for character in itertools.filterfalse(_drawable, set(piece)):
            if has_math and character in _AS_MATH:
                forms[character] = f"${{{_AS_MATH[character]}}}$"
            else:
                forms[character] = "?"
                self._undrawn[whole] = None
        return piece.translate(str.maketrans(forms))

    def caveats(self) -> list[Caveat]:
        """One warning for all the text that the font could not draw."""
        return [Caveat("; ".join(self._undrawn), _UNDRAWN)] if self._undrawn else []

    @functools.cached_property
    def _strokes(self) -> dict[str, Stroke]:
        comparison = self.comparison
        base = dict.fromkeys(comparison.agents[i] for i in comparison.baselines if i is not None)
        members = positions(comparison.agents)
        firsts = {index: comparison.options[index] for index, *_ in members.values()}
        rows = {index: reading.under("prior.", row) | reading.under("agent.", row) for index, row in firsts.items()}
        found = [family for key in reading.swept(rows) for family in reading.families(rows, [key])]
        strokes = dict[str, Stroke]()
        count = 0
        for family in sorted(found, key=len, reverse=True):
            agents = [comparison.agents[i] for i in family]
            if len(agents) >= _FEWEST_ORDERED and strokes.keys().isdisjoint(agents):
                strokes |= {agent: ordered(count, rank, len(agents)) for rank, agent in enumerate(agents)}
                count += 1
        strokes |= {agent: Stroke(ink(), dashes(place)) for place, agent in enumerate(base)}
        rest = [agent for agent in members if agent not in strokes]
        # The first ramp is blue and green, like the first colour of most styles.
        return strokes | {agent: cycled(place + (count > 0)) for place, agent in enumerate(rest)}

    def recoloured(self, stroke: Stroke, keys: Sequence[str]) -> Stroke:
        """A stroke in the colour that the user gave to one of these names."""
        return stroke._replace(colour=next((self._colors[key] for key in keys if key in self._colors), stroke.colour))

    def stroke(self, index: int) -> Stroke:
        """How a configuration's agent is drawn."""
        return self.recoloured(self._strokes[self.comparison.agents[index]], self.names.keys(index))

    def title(self, axes: Axes, indices: Sequence[int], more: str = "", share: float = 1) -> None:
        """Names the environment, if there is only one, within a share of the axes' width."""
        places = {self.names.environment(i) for i in indices}
        if parts := list(filter(None, [places.pop() if len(places) == 1 else "", more])):
            axes.set_title(self.text(": ".join(parts), int(share * letters(axes, "axes.titlesize"))))


def letters(axes: Axes, size: Literal["axes.titlesize", "legend.fontsize", "ytick.labelsize"]) -> int:
    """About how many letters fit across the axes."""
    points = font_manager.FontProperties(size=mpl.rcParams[size]).get_size_in_points()
    return max(16, int(axes.bbox.width * 72 / axes.figure.dpi / (0.52 * points)))


def labelled_lines(axes: Axes) -> list[Line2D]:
    """The lines on the axes that matplotlib would list in a legend."""
    return [line for line in axes.lines if not str(line.get_label()).startswith("_")]


def _covers_lines(axes: Axes, legend: Legend) -> bool:
    axes.figure.figure.draw_without_rendering()  # only then are the places known
    box = legend.get_window_extent()
    paths = (line.get_transform().transform_path(line.get_path()) for line in axes.lines)
    return any(len(path) and path.intersects_bbox(box, filled=False) for path in paths)


def _under(axes: Axes) -> Transform:
    """The axes' own coordinates, moved down past their ticks and label."""
    lowest = (axes.xaxis.get_tightbbox() or axes.bbox).y0
    return axes.transAxes + ScaledTranslation(0, (lowest - axes.bbox.y0) / axes.figure.dpi, axes.figure.dpi_scale_trans)


def _has_note(legend: Legend | None) -> bool:
    return legend is not None and legend.get_title().get_text() == STAR_NOTE


def _explained(axes: Axes) -> bool:
    """Whether another legend of the figure already says what the star means."""
    figure = axes.figure.figure
    legends = [other.get_legend() for other in figure.axes if other is not axes]
    legends += [legend for part in figure.subfigs for legend in part.legends]
    return any(map(_has_note, legends))


def _style_note(legend: Legend, alignment: Literal["left", "center"]) -> None:
    legend.set_alignment(alignment)
    legend.get_title().set(fontsize=legend.get_texts()[0].get_fontsize(), fontstyle="italic")


def add_legend(look: Appearance, axes: Axes, entries: Sequence[tuple[Line2D, str]], place: Place | None) -> None:
    """Labels the lines, so that the user can make a legend of their own, and draws one if it has a place."""
    width = 40 if place == "beside" else letters(axes, "legend.fontsize")
    for line, label in entries:
        line.set_label(look.text(label, width))
    if place is None or not entries:
        return
    lines = [line for line, _ in entries]
    starred = bool(look.names.starred & {label for _, label in entries})
    if place == "inside":
        # A second drawing on these axes adds to the legend. A baseline that both have is listed once.
        listed = [line for line in labelled_lines(axes) if line not in lines] + lines
        lines = list({(line.get_label(), to_hex(line.get_color())): line for line in listed}.values())
        starred |= _has_note(axes.get_legend())
    texts = [str(line.get_label()) for line in lines]
    note = STAR_NOTE if starred and not _explained(axes) else None
    columns = max(1, min(len(lines), width // (max(map(len, texts)) + 6)))

    if place == "below":
        legend = axes.figure.legend(lines, texts, loc="outside lower center", ncols=columns, title=note)
    elif place == "beside":
        legend = axes.legend(lines, texts, loc="upper left", bbox_to_anchor=(1.02, 1), handlelength=3, title=note)
    else:
        legend = axes.legend(lines, texts, title=note)
    _style_note(legend, "center" if place == "below" else "left")
    # Only a layout engine makes room for a legend outside the axes.
    if place == "inside" and axes.figure.figure.get_layout_engine() and _covers_lines(axes, legend):
        legend = axes.legend(lines, texts, loc="upper center", ncols=columns, borderaxespad=0.2, title=note)
        legend.set_bbox_to_anchor((0.5, 0), _under(axes))
        _style_note(legend, "center")
        figure = axes.figure.figure
        if figure.get_gid() == OWN_FIGURE:
            excess = legend.get_window_extent().height / figure.dpi - _MOST_TAKEN * mpl.rcParams["figure.figsize"][1]
            figure.set_figheight(mpl.rcParams["figure.figsize"][1] + max(0, excess))
