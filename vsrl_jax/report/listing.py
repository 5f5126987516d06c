"""`vsrl list`: the components on one screen, a kind of them, or one with its options. All is taken from the code."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Literal, get_args, get_origin

from vsrl_jax.agents.catalog import AGENTS
from vsrl_jax.beliefs.catalog import PRIORS
from vsrl_jax.channels.catalog import CHANNELS
from vsrl_jax.channels.models.catalog import CODEBOOKS, DISTORTIONS
from vsrl_jax.core.components import alternatives
from vsrl_jax.core.errors import unknown
from vsrl_jax.core.specs import Catalog, parameters
from vsrl_jax.envs.catalog import ENVS
from vsrl_jax.experiments.describing.probes import PROBES

_KINDS = {f"{catalog.kind}s": catalog for catalog in (AGENTS, ENVS, PRIORS, PROBES, CHANNELS, DISTORTIONS, CODEBOOKS)}
_MAIN_AGENTS = {
    "vsrl": "Plans for a compression of a posterior sample",
    "psrl": "Plans for the sample itself: the baseline",
    "budget_ucb": "Optimism that knows how many episodes are left",
}
_MARGIN = 19
_WIDTH = 79


def _beside(heading: str, text: str) -> str:
    """Text in a column to the right of its heading."""
    return textwrap.fill(text, _WIDTH, initial_indent=heading.ljust(_MARGIN), subsequent_indent=" " * _MARGIN)


def _option(parameter: inspect.Parameter) -> str:
    if parameter.kind is parameter.VAR_KEYWORD:
        return "..."
    if parameter.default is parameter.empty:
        return f"{parameter.name} (required)"
    text = parameter.name if parameter.default is None else f"{parameter.name}={str(parameter.default).lower()}"
    choices = [x for hint in alternatives(parameter.annotation) if get_origin(hint) is Literal for x in get_args(hint)]
    return f"{text} ({' or '.join(choices)})" if choices else text


def _options(factory: Callable[..., object]) -> str:
    return ", ".join(map(_option, parameters(factory).values())) or "none"


def _description(factory: Callable[..., object]) -> str:
    return (inspect.getdoc(factory) or "").replace("`", "")


def _overview() -> str:
    lines = [_beside(name, text) for name, text in _MAIN_AGENTS.items()]
    lines += ["", _beside("other agents", ", ".join(name for name in AGENTS.entries if name not in _MAIN_AGENTS))]
    lines += [_beside(kind, ", ".join(catalog.entries)) for kind, catalog in _KINDS.items() if catalog is not AGENTS]
    lines += ["", "For the options, add a kind or a name: vsrl list agents, vsrl list vsrl"]
    return "\n".join(lines)


def _of_kind(catalog: Catalog) -> str:
    entries = []
    for name, factory in catalog.entries.items():
        summary = _description(factory).partition("\n")[0]
        entries.append(f"{_beside(name, summary)}\n{_beside('', f'Options: {_options(factory)}')}")
    return "\n\n".join(entries)


def _in_full(name: str, catalog: Catalog) -> str:
    factory = catalog.entries[name]
    return f"{name} ({catalog.kind})\n\n{_description(factory)}\n\n{_beside('Options, defaults', _options(factory))}"


def listing(topic: str | None) -> str:
    """Every name, or the detail of one kind, or of each component that has this name."""
    if topic is None:
        return _overview()
    if topic in _KINDS:
        return _of_kind(_KINDS[topic])
    found = [_in_full(topic, catalog) for catalog in _KINDS.values() if topic in catalog.entries]
    if not found:
        names = [name for catalog in _KINDS.values() for name in catalog.entries]
        raise unknown("kind or name", topic, dict.fromkeys([*_KINDS, *names]))
    return "\n\n".join(found)
