"""From the words that a user gives a figure to the configurations and options that it shows."""

import math
from collections.abc import Sequence

from vsrl_jax.core.errors import InputError, unknown
from vsrl_jax.report.figures.appearance import Appearance
from vsrl_jax.report.statistics import reading
from vsrl_jax.report.statistics.comparison import PARITY, Comparison, Statistic
from vsrl_jax.report.statistics.reading import ByConfig


def drawable(look: Appearance, environment: str | None = None) -> list[int]:
    """The configurations that have finished seeds, in one environment or in all."""
    comparison = look.comparison
    indices = []
    stored = comparison.environment_labels
    for label, members in comparison.by_environment.items():
        if environment in (None, label, stored[members[0]], look.names.environment(members[0])):
            indices += members
    if not indices:
        raise unknown("environment", str(environment), comparison.by_environment)
    if not (indices := [index for index in indices if comparison.finished[index].any()]):
        raise InputError("no seed has finished yet, so there is nothing to report")
    return indices


def compared(comparison: Comparison, indices: Sequence[int]) -> dict[Statistic, list[int]]:
    """Those that have a ratio, and those that have a difference, to a configuration other than themselves."""
    others = [index for index in indices if comparison.baselines[index] != index]
    found = {show: [i for i in others if math.isfinite(comparison.rows[i][show].mean)] for show in PARITY}
    return {show: members for show, members in found.items() if members}


def _key(name: str, swept: Sequence[str]) -> str:
    whole = [key for key in swept if name in (key, key.replace(".", "_"), key.removeprefix("agent."))]
    found = whole or [key for key in swept if key.endswith(f".{name}")]
    if not found:
        raise unknown("swept option", name, swept)
    if len(found) > 1:
        raise InputError(f"'{name}' could be {' or '.join(found)}")
    return found[0]


def option_keys(rows: ByConfig, name: str | Sequence[str] | None) -> list[str]:
    """The full names of one or two swept options."""
    swept = reading.swept(rows)
    if name is None:
        own = [key for key in swept if not key.startswith("env.")] or swept
        if len(own) == 1 or (len(own) == 2 and reading.families(rows, own)):
            return own
        raise InputError(f"name the option to show: {', '.join(swept)}" if swept else "no numeric option was swept")
    keys = [_key(one, swept) for one in ([name] if isinstance(name, str) else name)]
    if not 1 <= len(set(keys)) == len(keys) <= 2:
        raise InputError(f"give one option, or two different ones for a heatmap; got {name!r}")
    return keys


def one_family(comparison: Comparison, rows: ByConfig, keys: Sequence[str], holding: int | None = None) -> list[int]:
    """The configurations that differ in these options alone. A heatmap has room for one such set."""
    found = [members for members in reading.families(rows, keys) if holding is None or holding in members]
    if not found:
        raise InputError(f"no configurations differ in {' and '.join(keys)} alone")
    if len(found) > 1:
        raise InputError(
            f"{len(found)} sets of configurations sweep {' and '.join(keys)}, such as those of "
            f"'{comparison.labels[found[0][0]]}' and '{comparison.labels[found[1][0]]}'; "
            "choose one with environment= or by selecting from the results"
        )
    return found[0]


def check_one_unit(comparison: Comparison, families: Sequence[Sequence[int]], key: str) -> None:
    """Refuses to put numbers of different units on one axis."""
    examples = {reading.units(comparison.options[first], key): comparison.agent_labels[first] for first, *_ in families}
    if len(examples) > 1:
        raise InputError(
            f"{key} has other units for each of {' and '.join(examples.values())}, so they cannot share an axis. "
            "Draw each on axes of its own, from results.sel(config=[...])"
        )
