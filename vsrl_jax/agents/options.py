"""A channel's options as its agent's own: in the agent's signature and `help`, in results and in its label."""

import inspect
from collections.abc import Callable
from typing import TypeVar

from vsrl_jax.agents.algorithm_2 import Algorithm2
from vsrl_jax.agents.traits import Traits
from vsrl_jax.beliefs.finite import rate_cap
from vsrl_jax.channels.models.channel import ModelChannel
from vsrl_jax.channels.protocols import TARGETS, given_targets
from vsrl_jax.core.capabilities import is_ours
from vsrl_jax.core.components import with_inherited_attributes
from vsrl_jax.core.specs import parameters

AgentClass = TypeVar("AgentClass", bound=type[Algorithm2])
_PAPERS_TARGETS = ("threshold", "capacity")


def channel_options(channel: object) -> dict[str, object]:
    """A built-in channel's options, by name."""
    kind: type = type(channel)
    return {name: getattr(channel, name) for name in parameters(kind)}


def _option_of_channel(name: str) -> property:
    return property(lambda agent: (agent.traits().options or {}).get(name), doc=f"The channel's `{name}`.")


def takes_options_of(*channels: type) -> Callable[[AgentClass], AgentClass]:
    """Says which keywords an agent's `__init__` takes as `**options`. Each can then be read as an attribute too."""
    options: dict[str, inspect.Parameter] = {}
    for channel in channels:
        for name, parameter in parameters(channel).items():
            # Among several channels, a default depends on which one is chosen.
            options[name] = parameter.replace(default=None) if len(channels) > 1 else parameter

    def decorate(agent: AgentClass) -> AgentClass:
        signature = inspect.signature(agent.__init__)
        named = [parameter for parameter in signature.parameters.values() if parameter.name != "options"]
        place = list(signature.parameters).index("channel")
        # Where there is no choice, `channel` is there only for `dataclasses.replace`.
        choice = [named[place]] if len(channels) > 1 else []
        listed = [*named[:place], *choice, *options.values(), *named[place + 1 :]]
        agent.__init__.__signature__ = signature.replace(parameters=listed)  # type: ignore[attr-defined]
        agent.__doc__ = with_inherited_attributes(agent, *channels)
        for name in options:
            setattr(agent, name, _option_of_channel(name))
        return agent

    return decorate


def target_traits(channel: object) -> Traits:
    """Those of an agent whose label shows its channel's target."""
    shown = tuple((name, name not in _PAPERS_TARGETS) for name in given_targets(channel))
    return Traits(takes_prior=True, shown=shown, hidden=TARGETS, options=channel_options(channel))


def model_traits(prior: object, channel: ModelChannel) -> Traits:
    """The label also shows the distortion and the codebook, and N samples cap the rate at log N."""
    traits = target_traits(channel.with_defaults())
    parts = [name for name in ("distortion", "codebook") if name in channel_options(channel)]
    shown = (*traits.shown, *((name, is_ours(getattr(channel, name))) for name in parts))
    return traits._replace(
        rate_cap=rate_cap(prior, channel.samples),
        samples=channel.samples,
        shown=(*shown, ("per_component", True)) if channel.per_component else shown,
        hidden=(*TARGETS, "per_component"),
    )
