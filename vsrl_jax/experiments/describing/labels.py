"""Readable, unique names for configurations. Choices that are not the paper's are marked `[ours]`."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from vsrl_jax.agents.traits import traits_of
from vsrl_jax.core.capabilities import is_ours
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.grouping import positions
from vsrl_jax.core.specs import parameters
from vsrl_jax.experiments.describing.options import flatten, options_of
from vsrl_jax.experiments.storage.manifest import OURS, Options

_UNSAID = (("prior.known_rewards", False), ("prior.known_transitions", False))  # which would only lengthen a label


class AgentLabel(NamedTuple):
    """An agent's label, and what a report needs to know of it without reading it.

    Attributes:
        text: Unique within its environment.
        stem: The same without the options of its prior.
        ours: Whether it marks something as not from the paper.
    """

    text: str
    stem: str
    ours: bool


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if isinstance(value, bool) or value is None else str(value)


def check_storable(*values: object) -> None:
    """Refuses text that netCDF cannot hold. Python reads bytes that are not UTF-8 as lone surrogates."""
    for value in values:
        if isinstance(value, str) and (found := re.search("[\0\ud800-\udfff]", value)):
            fault = "a NUL character" if found[0] == "\0" else "bytes that are not UTF-8"
            raise InputError(f"the label or option {value[:200]!a} has {fault}, which results cannot hold; change it")


def _pair(key: str, value: object) -> str:
    return f"{key.removeprefix('agent.').removeprefix('env.').removesuffix('.name')}={_text(value)}"


def _call(name: str, parts: Sequence[str]) -> str:
    return f"{name}({', '.join(parts)})" if parts else name


def _briefly(keys: Sequence[str], rows: Sequence[Options]) -> list[str]:
    """The keys, less a log's digest wherever the logs' names tell them apart."""

    def is_needed(key: str) -> bool:
        name = key.removesuffix(".digest")
        return len({(row.get(name), row.get(key)) for row in rows}) > len({row.get(name) for row in rows})

    return [key for key in keys if not key.endswith("prior.log.digest") or is_needed(key)]


def _varying(rows: Sequence[Options], prefix: str) -> list[str]:
    """The options under a prefix that differ among the rows that have them."""
    keys = dict.fromkeys(key for row in rows for key in row if key.startswith(prefix))
    return _briefly([key for key in keys if len({row[key] for row in rows if key in row}) > 1], rows)


def environment_labels(environments: Sequence[tuple[Options, str | None]]) -> list[str]:
    """For each (options, given label): that label or else its name, and the options that tell it from its namesakes."""
    rows = [row for row, _ in environments]
    names = [str(given or row.get("env.id") or row.get("env.path") or row["env.name"]) for row, given in environments]
    shown = {}
    for name, indices in positions(names).items():
        alike = [rows[index] for index in indices]
        keys = dict.fromkeys(key for row in alike for key in row if key.startswith("env."))
        shown[name] = _briefly([key for key in keys if len({row.get(key) for row in alike}) > 1], alike)
    return [
        _call(name, [_pair(key, row[key]) for key in shown[name] if row.get(key) is not None])
        for name, row in zip(names, rows, strict=True)
    ]


def full_label(agent: str, environment: str, environments: int) -> str:
    """A configuration's label, in an experiment with this many environments."""
    return agent if environments == 1 else f"{agent} on {environment}"


def with_length(label: str, episodes: int | None) -> str:
    """A configuration's label in a sweep of several lengths."""
    return label if episodes is None else f"{label}, {episodes} episodes"


@functools.lru_cache(64)
def _defaults(cls: type) -> Options:
    return {key: flatten(key, parameter.default)[key] for key, parameter in parameters(cls).items()}


def _changed(instance: object, skip: Sequence[str] = (), swept: Sequence[str] = ()) -> list[str]:
    """A component's options that are swept, or not at their defaults."""
    parts = []
    fields = options_of(instance)
    cls: type = type(instance)
    usual = dict(traits_of(instance).usual)
    for key, default in (_defaults(cls) | usual).items():
        if key not in skip and key in fields:
            value = flatten(key, fields[key])[key]
            if value is None and key in usual:  # it is filled in only where another option needs it
                continue
            if f"agent.{key}" in swept or value != default:
                parts.append(_pair(key, value))
    return parts


def _marked(text: str, ours: bool) -> str:
    return text + OURS if ours else text


def _agent_label(agent: object, options: Options, swept: Sequence[str]) -> str:
    name = str(options["agent.name"]).rpartition(":")[2]
    traits = traits_of(agent)
    parts = []
    for option, ours in traits.shown:
        if dataclasses.is_dataclass(value := options_of(agent)[option]):
            text = _call(str(options[f"agent.{option}"]).rpartition(":")[2], _changed(value))
        else:
            text = option if value is True else _pair(option, value)
        parts.append(_marked(text, ours))
    skip = ["label", *traits.hidden, *dict(traits.shown), *(["prior"] if traits.takes_prior else [])]
    return _marked(_call(name, parts + _changed(agent, skip, swept)), traits.ours or is_ours(agent))


def _has_mark(agent: object) -> bool:
    traits = traits_of(agent)
    return traits.ours or is_ours(agent) or any(ours for _, ours in traits.shown)


def _kind(options: Options) -> tuple[object, object]:
    """Agents of one kind have the same options, so only they can make a sweep."""
    return options["agent.name"], options.get("agent.channel")


def agent_labels(agents: Sequence[tuple[object, Options, str | None]]) -> list[AgentLabel]:
    """Unique labels for the (agent, options, chosen label or `None`) of one environment."""
    rows = [options for _, options, _ in agents]
    swept = {kind: _varying([row for row in rows if _kind(row) == kind], "agent.") for kind in set(map(_kind, rows))}
    priors = _varying(rows, "prior.")
    labels = []
    for agent, options, chosen in agents:
        if chosen is not None:
            labels.append(AgentLabel(chosen, chosen, ours=False))
            continue
        stem = _agent_label(agent, options, swept[_kind(options)])
        shown = [key for key in priors if options.get(key) is not None and (key, options[key]) not in _UNSAID]
        text = f"{stem} with {', '.join(_pair(key, options[key]) for key in shown)}" if shown else stem
        labels.append(AgentLabel(text, stem, _has_mark(agent)))
    texts = distinct([label.text for label in labels], rows)
    return [label._replace(text=text) for label, text in zip(labels, texts, strict=True)]


def distinct(labels: Sequence[str], rows: Sequence[Options]) -> list[str]:
    """Labels made unique: by the options in which namesakes differ, or else by a number."""
    labels = list(labels)
    for label, twins in positions(labels).items():
        keys = _varying([rows[i] for i in twins], "")
        for i in twins:
            labels[i] = _call(label, [_pair(key, rows[i][key]) for key in keys if rows[i].get(key) is not None])
    taken: set[str] = set()
    copies = dict.fromkeys(labels, 1)
    for i, label in enumerate(labels):
        while labels[i] in taken:
            copies[label] += 1
            labels[i] = f"{label} #{copies[label]}"
        taken.add(labels[i])
    return labels
