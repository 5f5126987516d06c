"""Estimates as text, to the digits that their intervals support, and to the same digits down a column."""

import math
from collections.abc import Sequence

from vsrl_jax.report import notes
from vsrl_jax.report.statistics.intervals import Estimate

# Outside these sizes, numbers are written with an exponent.
_SMALL = 1e-3
_LARGE = 1e9


def _has_width(value: Estimate) -> bool:
    return value.high - value.low > 0


def _precision(value: Estimate, figures: int) -> tuple[int, int]:
    """The exponent and the decimals that give two digits of an interval, or some `figures` of a mean that has none."""
    mean, low, high, _ = value
    # The nearer limit sets the digits of a lopsided interval, so that the far one does not round the mean away.
    scales = [x for x in (high - low, 4 * (mean - low), 4 * (high - mean)) if 0 < x < math.inf]
    if not (mean or _has_width(value)):
        return 0, 0
    place = math.floor(math.log10(min(scales, default=abs(mean) or 1))) - (1 if _has_width(value) else figures - 1)
    size = abs(mean) or min(scales, default=1)
    exponent = 0 if _SMALL <= size < _LARGE or -4 <= place <= 0 else math.floor(math.log10(size))
    return exponent, min(8, max(0, exponent - place))


def _written(number: float, exponent: int, decimals: int, separator: str) -> str:
    if math.isinf(number):
        return "∞" if number > 0 else "-∞"
    return f"{number / 10.0**exponent:z{separator}.{decimals}f}" + (f"e{exponent}" if exponent and number else "")


def column_parts(values: Sequence[Estimate]) -> list[list[str]]:
    """Each mean with its limits, or alone if they have no width. All without an exponent have the finest's decimals."""
    has_intervals = any(map(_has_width, values))
    figures, separator = (2, "") if has_intervals else (4, ",")  # a comma would be taken for that between the limits
    precisions = {i: _precision(value, figures) for i, value in enumerate(values) if math.isfinite(value.mean)}
    common = max((decimals for exponent, decimals in precisions.values() if not exponent), default=0)
    cells = [["n/a"] for _ in values]
    for index, (exponent, decimals) in precisions.items():
        numbers = values[index][:3] if _has_width(values[index]) else values[index][:1]
        cells[index] = [_written(x, exponent, decimals if exponent else common, separator) for x in numbers]
    return cells


def column_text(values: Sequence[Estimate]) -> list[str]:
    """`mean (low, high)` for each, with a dagger if the interval is rough."""
    texts = [f"{mean} ({', '.join(limits)})" if limits else mean for mean, *limits in column_parts(values)]
    return [text + notes.ROUGH if value.rough else text for text, value in zip(texts, values, strict=True)]


def interval_text(mean: float, low: float, high: float, rough: bool = False) -> str:
    """One estimate on its own."""
    return column_text([Estimate(mean, low, high, rough)])[0]
