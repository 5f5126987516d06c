"""What each configuration's labels were made from, so that a report can name it without taking them apart.

A run writes that into its manifest. Only where it is missing is it guessed from a label: in results of releases
before 0.3, in runs that xarray has joined, which keep one manifest, and where a user has replaced a label.
"""

import collections
import json
from collections.abc import Sequence
from typing import NamedTuple

import xarray as xr

from vsrl_jax.core.grouping import positions
from vsrl_jax.experiments.storage.manifest import OURS, Choice, Entry
from vsrl_jax.report.statistics.reading import (
    Options,
    column,
    entries_by_label,
    option_name,
    option_text,
    problems,
    under,
)

STAR = "*"


class Naming(NamedTuple):
    """The makings of one configuration's labels.

    Attributes:
        agent: The label that the user gave the agent, or else the name of its kind.
        stem: The agent's label without the options of its prior.
        is_generated: Whether that label was made from options, so that a report may make a shorter one from them.
        is_ours: Whether it marks something as not from the paper.
        given_environment: The label that the user gave the environment, if any.
        title: The environment's options that a title shows, if they are known.
    """

    agent: str
    stem: str
    is_generated: bool
    is_ours: bool
    given_environment: str | None
    title: list[str] | None


def starred(label: str) -> str:
    """A label as tables show it."""
    return label.replace(OURS, STAR)


def agent_kind(options: Options) -> str:
    """Such as `psrl`, or the name of a class of the user's."""
    return str(options.get("agent.name", "")).rpartition(":")[2]


def environment_kind(options: Options) -> str:
    """Such as `riverswim`, Gymnasium's name, or a file's."""
    return str(options.get("env.id") or options.get("env.path") or options.get("env.name", ""))


def _recorded(entry: Entry, options: Options) -> Naming:
    agent = entry.get("given_label", agent_kind(options))
    is_generated = "given_label" not in entry
    return Naming(agent, entry["stem"], is_generated, entry["ours"], entry.get("given_environment"), entry["title"])


def _guessed(entry: Entry | None, options: Options, label: str, environment: str) -> Naming:
    """From as much as the entry says, and for the rest from how the labels look."""
    kind = agent_kind(options)
    given = entry.get("given_label") if entry else None
    title = entry.get("title") if entry else None
    if title is None:
        has_options = len(under("agent.", options)) > 1
        endings = (" [", " with ", "(") if has_options else (" [", " with ")
        is_generated = label == kind or label.startswith(tuple(kind + ending for ending in endings))
    else:
        is_generated = given is None

    given_environment = entry.get("given_environment") if entry else None
    if given_environment is None and not f"{environment}(".startswith(f"{environment_kind(options)}("):
        given_environment = environment
    stem = given or label.partition(" with prior")[0]
    return Naming(given or kind, stem, is_generated, given is None and OURS in label, given_environment, title)


def namings(results: xr.Dataset, options: Sequence[Options]) -> list[Naming]:
    """One for each configuration."""
    entries = entries_by_label(results)
    labels = (column(results, name) for name in ("config", "agent_label", "environment"))
    found = []
    for row, config, agent, environment in zip(options, *labels, strict=True):
        entry = entries.get(config)
        if entry and "stem" in entry and (entry["agent_label"], entry["environment"]) == (agent, environment):
            found.append(_recorded(entry, row))
        else:
            found.append(_guessed(entry, row, agent, environment))
    return found


def tuned(results: xr.Dataset) -> dict[int, Choice]:
    """The choices made for the configurations that are in these results, by their index."""
    entries = {(entry["environment"], entry["label"]): entry for entry in json.loads(results.attrs.get("tuning", "[]"))}
    rows = zip(*(column(results, name) for name in ("environment", "config", "agent_label")), strict=True)
    found = [entries.get((place, label)) or entries.get((place, agent)) for place, label, agent in rows]
    return {index: entry for index, entry in enumerate(found) if entry}


def agents_across(results: xr.Dataset, options: Sequence[Options]) -> list[str]:
    """Each configuration's agent label. A tuned agent has one name, whatever was chosen in each environment."""
    labels = column(results, "agent_label")
    names = list(labels)
    rivals = [[under("prior.", options[i]) for i in indices] for indices in positions(problems(results)).values()]
    varying = list(
        dict.fromkeys(key for rows in rivals for row in rows for key in row if rows[0].get(key, row[key]) != row[key])
    )
    for index, choice in tuned(results).items():
        prior = [f"{option_name(key)}={option_text(options[index][key])}" for key in varying if key in options[index]]
        names[index] = f"{choice['agent']} with {', '.join(prior)}" if prior else choice["agent"]
    counts = collections.Counter(zip(problems(results), names, strict=True))
    shared = {name for (_, name), count in counts.items() if count > 1}
    return [label if name in shared else name for label, name in zip(labels, names, strict=True)]
