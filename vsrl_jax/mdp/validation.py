"""Checks on a user's tables: shapes always, values when they are on the host."""

import inspect
import math
import numbers
import traceback
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from vsrl_jax.core.errors import InputError, check_number, is_concrete

ROW_TOLERANCE = 1e-5  # admits float32 rounding over thousands of entries
_AXES = ("stage", "state", "action")

Table = np.ndarray | Array


def warn(message: str) -> None:
    """Warns about an input, at the line of the user's code that gave it."""
    package = Path(__file__).parents[1]
    stack = traceback.walk_stack(inspect.currentframe())
    inside = [Path(frame.f_code.co_filename).is_relative_to(package) for frame, _ in stack]
    warnings.warn(message, stacklevel=[*inside, False].index(False) + 1)


def library_for(*tables: object) -> ModuleType:
    """NumPy where possible, so that values stay in float64 and can be checked."""
    return np if is_concrete(tables) else jnp


def as_floats(table: Table) -> Array:
    """A table in JAX's precision. NumPy rounds it if it can, as JAX would compile a program for each shape."""
    return jnp.asarray(table.astype(jnp.result_type(float)), float)


def as_numbers(name: str, values: object) -> np.ndarray:
    """A float64 copy of a host array."""
    try:
        table = np.array(values)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from None
    if table.dtype == object:  # as from a DataFrame whose columns differ in type
        for index, entry in np.ndenumerate(table):
            if not isinstance(entry, numbers.Real | np.bool_):
                raise InputError(f"{name} must hold real numbers, and {name}{list(index)} is {entry!r:.60}")
    elif table.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {table.dtype}")
    return table.astype(np.float64)


def check_finite(
    name: str, table: np.ndarray, minus_infinity: bool, index_of: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> None:
    """Refuses an entry that is not finite or, if allowed, -inf. `index_of` says where the user will find it."""
    if len(bad := np.argwhere(~((np.abs(table) <= 1e30) | (minus_infinity & np.isneginf(table))))):
        raise InputError(
            f"{name}{index_of(bad[0]).tolist()} is {table[tuple(bad[0])]}; it must be finite (NaN is not), within 1e30"
        )


def as_table(name: str, values: object, *, minus_infinity: bool = False) -> Table:
    """A float64 copy of a host array, whose entries are finite or, if allowed, -inf. A traced array passes through."""
    if not is_concrete(values):
        return jnp.asarray(values)
    table = as_numbers(name, values)
    check_finite(name, table, minus_infinity)
    return table


def place(index: Sequence[int] | np.ndarray, axes: tuple[str, ...] = _AXES) -> str:
    """An index in words, by the last of the axes' names."""
    names = axes[len(axes) - len(index) :]
    return ", ".join(f"{name} {value}" for name, value in zip(names, index, strict=True))


def check_sums(name: str, sums: Table, has_negative: Table, axes: tuple[str, ...] = _AXES) -> None:
    """Refuses the first row that is no distribution, from each row's sum and whether it has a negative entry."""
    for wrong, fault in ((has_negative, "has a negative entry"), (np.abs(sums - 1) > ROW_TOLERANCE, "")):
        if len(bad := np.argwhere(wrong)):
            index = tuple(bad[0])
            subject = f"the row of {name} for {place(index, axes)}" if index else name
            raise InputError(f"{subject} {fault or f'sums to {sums[index]:.8g}, not 1'}")


def normalised(name: str, rows: Table, axes: tuple[str, ...] = _AXES) -> Table:
    """Probability rows, checked and rid of rounding error."""
    if not is_concrete(rows):
        return rows
    sums = rows.sum(-1)
    check_sums(name, sums, (rows < 0).any(-1), axes)
    return rows / sums[..., None]


def terminal_indices(terminal: ArrayLike | None, states: int) -> tuple[int, ...]:
    """Terminal states from a Boolean mask or a list of indices."""
    if terminal is None:
        return ()
    if not is_concrete(terminal):
        raise InputError("terminal fixes the program's shape, so it cannot be a traced value")
    values = np.atleast_1d(terminal)
    if values.dtype == bool:
        if values.shape != (states,):
            raise InputError(f"a terminal mask must have shape ({states},), got {values.shape}")
        return tuple(np.flatnonzero(values).tolist())
    values = np.asarray(as_table("terminal", values))
    if values.shape == (states,) and np.isin(values, (0, 1)).all():
        if states > 2:  # as indices these would repeat, so it is a mask saved as numbers
            return tuple(np.flatnonzero(values).tolist())
        raise InputError(f"terminal={values.tolist()} could be a mask or a list of states; give a Boolean mask")
    if values.ndim != 1 or not np.isin(values, np.arange(states)).all():
        raise InputError(f"terminal must be a Boolean mask or a list of states from 0 to {states - 1}")
    return tuple(np.unique(values).astype(int).tolist())


def checked_range(reward_range: ArrayLike | None) -> tuple[float, float] | None:
    """A declared reward range as two floats."""
    if reward_range is None:
        return None
    if np.shape(reward_range) != (2,) or not is_concrete(reward_range):
        raise InputError(f"reward_range must be two fixed numbers (low, high), got {reward_range!r}")
    low, high = as_table("reward_range", reward_range).tolist()
    check_number("the width of reward_range", high - low, positive=True)
    return low, high


def check_within(rewards: Table, reward_range: tuple[float, float] | None, terminal: np.ndarray) -> None:
    """Refuses a reward outside the declared range, as float32 sees the two."""
    if reward_range is None or not is_concrete(rewards):
        return
    low, high = np.array(reward_range, np.float32)
    values = np.array(rewards, np.float32)
    if len(bad := np.argwhere(((values < low) | (values > high)) & ~terminal[:, None])):
        index = tuple(bad[0])
        raise InputError(f"the reward for {place(index)} is {rewards[index]:g}, outside reward_range {reward_range}")


def check_dense_size(cells: tuple[int, ...], states: int) -> None:
    """Refuses a table with an entry for every cell and next state, if no index could count them."""
    if math.prod(cells) * states >= 2**31:
        raise InputError(
            f"this needs the dense table of transitions, and at {states:,} states that is past the limit of 2^31 "
            "entries. Lower states, or use an agent and a prior that keep their rows sparse"
        )
