"""The sentences that go with a table: its caption, the seeds that a comparison would need, and the warnings."""

import math
import re
from collections.abc import Iterable, Sequence

from vsrl_jax.core.grouping import grouped
from vsrl_jax.experiments.storage.caveats import Caveat
from vsrl_jax.report.names import Names
from vsrl_jax.report.statistics import intervals
from vsrl_jax.report.statistics.comparison import PARITY, Comparison, Statistic, relative

ROUGH = "†"
ROUGH_NOTE = f"{ROUGH} marks an interval that may be too narrow, as it rests on too few seeds or on one unusual seed."
WITHHELD_NOTE = f"Intervals are withheld below {intervals.FEWEST_SEEDS} seeds."
_NUMBER = re.compile(r"(\d(?:[\d,]*\d)?(?:\.\d+)?(?:e[-+]\d+)?%?)")
_NAMED = 3  # configurations in one warning
_VERSUS: dict[Statistic, str] = {
    "ratio": "A ratio is an agent's mean total divided by that of {} on the same seeds, so below 1 is better.",
    "difference": "A difference is an agent's total less that of {} on the same seeds.",
}


def too_few(comparison: Comparison, limit: int) -> bool:
    """Whether some configuration has finished seeds, but fewer than this."""
    return any(0 < count < limit for count in comparison.finished.sum(1))


def baseline_name(comparison: Comparison) -> str:
    """The baseline, for a heading or a sentence."""
    first = next((index for index in comparison.baselines if index is not None), 0)
    return Names(comparison).in_full(first, comparison.baseline_name)


def statistic_name(comparison: Comparison, indices: Iterable[int], show: Statistic, baseline: str) -> str:
    """What an estimate of some configurations is, for an axis or a caption."""
    indices = list(indices)
    units = dict.fromkeys("step" if comparison.in_steps([index]) else "episode" for index in indices)
    forms = {"total": "Total {}", "final": f"Final {{}} per {' or '.join(units)}", "ratio": "Total {} relative to {}"}
    return forms.get(show, "Total {} less that of {}").format(comparison.measure_name(indices), baseline)


def measure_notes(comparison: Comparison) -> list[str]:
    """What a reader must know of the measures."""
    used = comparison.measures_of(comparison.indices)
    return [x.note for x in used if x.note] + [f"Higher {x.name} is better." for x in used if x.higher_is_better]


def final_span(comparison: Comparison) -> str:
    """Says which episodes or steps are the final ones."""
    in_steps = comparison.in_steps(comparison.indices)
    sizes = comparison.periods if in_steps else [1] * len(comparison.periods)
    runs = zip(comparison.final_episodes, comparison.episodes, sizes, strict=True)
    spans = sorted({(final * size, end * size) for final, end, size in runs if final})
    return (
        f"the last {' or '.join(f'{final:,} of {end:,}' for final, end in spans)} {'steps' if in_steps else 'episodes'}"
    )


def caption(comparison: Comparison) -> str:
    """Says what the summary's numbers are."""
    measure = comparison.measure_name(comparison.indices)
    first = comparison.bounds[0][0] + 1
    sentences = ["Means over seeds, with 95% bootstrap intervals."]
    if first > 1:
        ends = " or ".join(f"{end:,}" for end in sorted(set(comparison.episodes)))
        sentences.append(f"Totals are over episodes {first:,} to {ends}.")
    if steps := sorted({comparison.steps(i) for i in comparison.indices if comparison.in_steps([i])}):
        ends = " or ".join(f"{end:,}" for end in steps)
        sentences.append(f"Continuing tasks end after {ends} steps, and their final {measure} is per step.")
    for show, sentence in _VERSUS.items():
        if any(math.isfinite(row[show].mean) for row in comparison.rows):
            sentences.append(sentence.format(baseline_name(comparison)))
    if any(comparison.final_episodes):
        sentences.append(f"Final {measure} is over {final_span(comparison)}.")
    else:
        sentences.append(f"Final {measure} is left out: the records are too coarse to show the last tenth of the run.")
    sentences += measure_notes(comparison)
    if too_few(comparison, intervals.FEWEST_SEEDS):
        sentences.append(WITHHELD_NOTE)
    if any(value.rough for row in comparison.rows for value in row.values()):
        sentences.append(ROUGH_NOTE)
    return " ".join(sentences)


def band_caption(comparison: Comparison) -> str:
    """Says what the bands of a curve are."""
    if too_few(comparison, intervals.FEWEST_SEEDS):
        return f"Means over seeds. {WITHHELD_NOTE}"
    rough = " With so few seeds they may be too narrow." if too_few(comparison, intervals.ENOUGH_SEEDS) else ""
    return f"Means over seeds, with pointwise 95% bootstrap bands.{rough}"


def seeds_line(comparison: Comparison) -> str:
    """How many seeds the open comparisons would need, or else the closest settled one. Empty if there is none."""
    kinds = list(map(relative, comparison.measures))
    needed = list(map(comparison.seeds_needed, comparison.indices))
    gaps = [row[kind] for row, kind in zip(comparison.rows, kinds, strict=True)]
    order = sorted((i for i, x in enumerate(gaps) if needed[i] > 0 and math.isfinite(x.mean)), key=lambda i: needed[i])
    if not order:
        return ""
    unsettled = [i for i in order if gaps[i].low <= PARITY[kinds[i]] <= gaps[i].high]
    index = unsettled[0] if unsettled else order[-1]
    label = Names(comparison).in_full(index, comparison.labels[index])
    count = needed[index]
    baseline = baseline_name(comparison)
    seeds = f"about {float(f'{count:.2g}'):,.0f} seeds" if count < 1e6 else "over a million seeds"
    rule = "in all for an 80% chance of showing the gap, if the gap seen is the true one."
    if not unsettled:
        claims = (f"Every {kind}'s interval excludes {PARITY[kind]}." for kind in dict.fromkeys(kinds))
        return f"{' '.join(claims)} The hardest to tell from {baseline} is {label}. A run needs {seeds} {rule}"
    if len(unsettled) == 1:
        return f"{label} is not told apart from {baseline}. It would need {seeds} {rule}"
    tally = f"{len(unsettled)} of {len(order)} configurations are not told apart from {baseline}."
    return f"{tally} The easiest of them, {label}, would need {seeds} {rule}"


def _span(numbers: Sequence[str]) -> str:
    low, *_, high = sorted(numbers, key=lambda text: float(text.replace(",", "").rstrip("%")))
    return low if low == high else f"{low} to {high}"


def said_once(caveats: Sequence[Caveat]) -> list[Caveat]:
    """Joins warnings that differ only in their numbers into one, which gives each number's range."""
    joined = []
    for group in grouped(caveats, lambda caveat: tuple(_NUMBER.split(caveat.text)[::2])).values():
        if len(group) == 1:
            joined += group
            continue
        columns = zip(*(_NUMBER.split(caveat.text) for caveat in group), strict=True)
        text = "".join(_span(texts) if place % 2 else texts[0] for place, texts in enumerate(columns))
        more = f" and {len(group) - _NAMED:,} more" if len(group) > _NAMED else ""
        joined.append(Caveat("; ".join(f.label for f in group[:_NAMED]) + more, text, any(f.serious for f in group)))
    return joined
