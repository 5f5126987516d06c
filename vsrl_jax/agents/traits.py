"""What an agent tells the runner about itself, so that the runner never reads its fields."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np

from vsrl_jax.beliefs.protocols import Prior
from vsrl_jax.core.components import alternatives

_NUMERIC = (float, int, bool, tuple, jax.Array, np.ndarray)


class Traits(NamedTuple):
    """What an agent's optional `traits()` gives.

    Attributes:
        takes_prior: Whether its field `prior` is a prior over models. If that is unset, it gets the run's.
        rate_cap: The largest rate that it can record, in nats. Rates near it are flagged.
        samples: How many models it handles side by side, which helps to choose a batch's size.
        shown: Options that its label always shows, each with whether the value is a choice of ours.
        hidden: Options that its label leaves out unless they are in `shown`.
        ours: Whether the whole agent is labelled `[ours]`.
        usual: Options whose default it fills in itself, each with that value. Its label leaves them out at it.
        sparse_rows: Whether it works with a belief that keeps a large table's rows sparse, and draws scattered models.
        options: What results record as its options, if that is not its fields.
        budget: The episodes that it plans for, if it was told. A longer run gets a warning.
    """

    takes_prior: bool = False
    rate_cap: float | None = None
    samples: int = 1
    shown: tuple[tuple[str, bool], ...] = ()
    hidden: tuple[str, ...] = ()
    ours: bool = False
    usual: tuple[tuple[str, float | bool | str], ...] = ()
    sparse_rows: bool = False
    options: Mapping[str, object] | None = None
    budget: int | None = None


@runtime_checkable
class Declares(Protocol):
    """An agent that states its traits."""

    def traits(self) -> Traits: ...


def has_prior_field(cls: type) -> bool:
    """Whether a class has a field `prior` that is not annotated as numbers."""
    if not dataclasses.is_dataclass(cls) or "prior" not in (field.name for field in dataclasses.fields(cls)):
        return False
    hints = alternatives(typing.get_type_hints(cls, localns={cls.__name__: cls})["prior"])
    return not all((typing.get_origin(hint) or hint) in _NUMERIC for hint in hints)


def traits_of(agent: object) -> Traits:
    """An agent's traits. One that states none takes the run's prior if it has a field for it."""
    return agent.traits() if isinstance(agent, Declares) else Traits(takes_prior=has_prior_field(type(agent)))


def prior_of(agent: object) -> Prior | None:
    """An agent's prior over models, if it has one."""
    return vars(agent)["prior"] if traits_of(agent).takes_prior else None
