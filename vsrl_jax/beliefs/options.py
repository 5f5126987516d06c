"""A prior's options that are one number, or an array with an entry for each cell, row or weight."""

import math
from typing import TypeGuard, TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.core.components import assign
from vsrl_jax.core.errors import InputError, check_number, is_concrete
from vsrl_jax.mdp.columns import columns_of
from vsrl_jax.mdp.protocols import MDPSpec
from vsrl_jax.mdp.validation import Table, as_table, place

_TINY = 1e-30
Numbers = TypeVar("Numbers", bound=float | Table | None)


def is_array(option: object) -> TypeGuard[Table]:
    """Whether a checked option is more than one number."""
    return isinstance(option, np.ndarray | Array) and option.ndim > 0


def check_option(
    prior: object, name: str, low: float = -math.inf, *, positive: bool = False, zeros: bool = False
) -> None:
    """Checks an option while its prior is being built, and stores it as a float or a float64 array.

    Args:
        prior: The prior.
        name: The option.
        low: Its least value.
        positive: Whether it must be above 0.
        zeros: Whether an array may hold zeros all the same.
    """
    value = vars(prior)[name]
    if value is None:
        return
    if not is_concrete(value):
        assign(prior, **{name: jnp.asarray(value)})
    elif isinstance(value, list | tuple) or np.ndim(value):
        table = np.asarray(as_table(name, value))
        if table.size:
            index = np.unravel_index(table.argmin(), table.shape)
            least = table[index] if abs(table[index]) >= _TINY else _TINY * np.sign(table[index])
            check_number(f"{name}{list(map(int, index))}", least, 0 if zeros else low, positive=positive and not zeros)
        # The far tail of a distribution would round to 0 in float32, which has a meaning of its own.
        assign(prior, **{name: np.where(table > 0, np.maximum(table, _TINY), table)})
    else:
        check_number(name, value, low, positive=positive)
        assign(prior, **{name: float(value)})  # 0.1, 1 and float32(0.1) would each be traced separately


def fitted(name: str, option: Numbers, shape: tuple[int, ...], axes: str) -> Numbers:
    """An option with as many axes as `shape`, to which it must broadcast. One number stays as it is."""
    if not is_array(option):
        return option
    own = (1,) * (len(shape) - option.ndim) + option.shape
    if len(own) != len(shape) or any(size not in (1, wanted) for size, wanted in zip(own, shape, strict=True)):
        hint = "; for one value for each state, give shape (S, 1)" if option.shape == shape[-2:-1] else ""
        raise InputError(f"{name} has shape {option.shape}, which does not broadcast to {axes} = {shape}{hint}")
    return cast(Numbers, option.reshape(own))


def table_shape(spec: MDPSpec) -> tuple[int, ...]:
    """The shape of the reward table."""
    return (spec.horizon,) * spec.stage_dependent + (spec.states, spec.actions)


def for_cells(name: str, option: Numbers, spec: MDPSpec) -> Numbers:
    """An option that broadcasts to the reward table."""
    return fitted(name, option, table_shape(spec), "[H, S, A]" if spec.stage_dependent else "[S, A]")


def pseudo_counts(concentration: Table, spec: MDPSpec) -> Table:
    """An array of concentrations in the layout of the transitions. A terminal state leads to itself alone."""
    cells = table_shape(spec)
    library = np if is_concrete(concentration) else jnp
    axes = "[H, S, A, S]" if spec.stage_dependent else "[S, A, S]"
    rows = library.asarray(fitted("concentration", concentration, (*cells, spec.states), axes))
    lead = (1,) * spec.stage_dependent
    if spec.terminal_states:
        stays = np.eye(spec.states).reshape(*lead, spec.states, 1, -1)
        rows = library.where(spec.terminal.reshape(*lead, -1, 1, 1), stays, rows)
    rows = columns_of(spec).packed(rows)
    if is_concrete(rows) and len(empty := np.argwhere(~np.any(rows, -1))):
        raise InputError(f"concentration rules out every move from {place(empty[0])}")
    return rows
