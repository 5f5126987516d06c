"""Channels by name, and the channel that an agent's flat options make."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TypeVar, cast

from vsrl_jax.channels.gaussian.channel import GaussianChannel
from vsrl_jax.channels.models.channel import ModelChannel
from vsrl_jax.channels.protocols import TARGETS, ChannelRule, Compresses
from vsrl_jax.channels.statewise.channel import StatewiseChannel
from vsrl_jax.core.capabilities import offers, require
from vsrl_jax.core.errors import InputError, unknown
from vsrl_jax.core.specs import Catalog, parameters, parse

CHANNELS = Catalog(
    "channel",
    {"statewise": StatewiseChannel, "models": ModelChannel, "gaussian": GaussianChannel},
    methods=(),
    advice=", or module:Class for your own",
)
ChannelLike = ChannelRule | Compresses | str | Mapping[str, object] | None
Built = TypeVar("Built")


def _given(options: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def with_options(kind: Callable[..., Built], channel: Built | None, options: Mapping[str, object]) -> Built:
    """A new channel of this `kind`, or else the given one with some options changed. A new target ends the old."""
    defaults = {name: parameter.default for name, parameter in parameters(kind).items()}
    given = _given(options)
    for name in given.keys() - defaults.keys():
        raise unknown("option", name, defaults)
    if channel is None:
        return kind(**given)
    ended = TARGETS if given.keys() & TARGETS else ()
    cleared = {name: default for name, default in defaults.items() if name in options or name in ended}
    return dataclasses.replace(channel, **cleared | given)  # type: ignore[type-var]


def _implied_name(options: Mapping[str, object]) -> str:
    """A target, or any other option of the channel over whole models, chooses that one."""
    return "models" if options.keys() & parameters(ModelChannel).keys() - {"samples"} else "statewise"


def _refuse_strangers(name: str, options: Mapping[str, object]) -> None:
    own = parameters(CHANNELS.factory(name))
    for option in (option for option in options if option not in own):
        owners = [other for other, kind in CHANNELS.entries.items() if option in parameters(kind)]
        if not owners:
            raise unknown("option", option, own)
        hint = ". For a target of the statewise channel, write channel=statewise" if owners == ["statewise"] else ""
        raise InputError(
            f"{option} is an option of the channel {owners[0]}, and the channel here is {name}, which takes "
            f"{', '.join(own)}{hint}"
        )


def _built_in(name: str, channel: ChannelLike, options: Mapping[str, object]) -> ChannelRule:
    kind = cast(Callable[..., ChannelRule], CHANNELS.factory(name))
    given = _given(options)
    _refuse_strangers(name, given)
    if not isinstance(channel, str | Mapping):
        return with_options(kind, cast(ChannelRule, channel), options)
    nested = CHANNELS.arguments(channel)[1]
    for option in nested.keys() & given.keys():
        raise InputError(f"give {option} either to the agent or to its channel, not both")
    return kind(**nested, **given)


def make_channel(channel: ChannelLike, options: Mapping[str, object]) -> ChannelRule | Compresses:
    """The channel of `vsrl`, from its option `channel` and its others."""
    given = _given(options)
    if channel is None:
        channel = _implied_name(given)
    name = parse(channel).get("name", "") if isinstance(channel, str | Mapping) else CHANNELS.name_of(channel)
    if name in CHANNELS.entries:
        return _built_in(name, channel, options)
    own = CHANNELS.build(channel)
    for option in given:
        raise InputError(f"{option} is an option of a built-in channel. Set one of your own as channel.{option}=...")
    return own if offers(own, ChannelRule) else require(own, Compresses, "a channel")
