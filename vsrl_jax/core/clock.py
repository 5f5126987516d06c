"""Where a run stands, for the agents that ask."""

import inspect
from collections.abc import Callable
from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import Array

from vsrl_jax.core.errors import InputError


class Clock(NamedTuple):
    """Where a run stands. An agent gets it if its `plan` has a parameter named `clock`.

    Attributes:
        episode: The number of the coming episode, from 0.
        episodes: The length of the whole run. If an agent reads it, a longer run starts again.
    """

    episode: Array
    episodes: int | Array


class OpenClock(Clock):
    """The clock of a `LiveAgent` whose length was not given."""

    @property
    def episodes(self) -> int:  # type: ignore[override]
        raise InputError(
            "this agent reads clock.episodes, the run's length, so give it as LiveAgent(..., episodes=...)"
        )


class ClockOfAPart(Clock):
    """The clock of a call of `simulate` that goes on from a carry, and was not told the whole run's length."""

    @property
    def episodes(self) -> int:  # type: ignore[override]
        raise InputError(
            "this agent plans by the length of the whole run, so give every part of the run that as total=..."
        )


def clock_for(method: Callable[..., object], clock: Clock | None) -> dict[str, Clock | None]:
    """The keyword that gives a method the clock, if it takes one."""
    return {"clock": clock} if "clock" in inspect.signature(method).parameters else {}


def episodes_left(budget: int | None, clock: Clock | None, played: Array) -> Array:
    """Those of a budget or else of the run, with the coming one, and at least 1. `played` stands in for a clock."""
    if clock is None and budget is None:
        raise InputError("this agent needs to know how many episodes there are; give it a clock, or budget=...")
    total = cast(Clock, clock).episodes if budget is None else budget
    return jnp.maximum(total - (played if clock is None else clock.episode), 1).astype(float)
