"""Actions that are not allowed in some states.

A model's tables stay finite: a forbidden action has the row and the reward of its *stand-in*, the state's first
allowed action. A mask says which are allowed, and planners rank the others last, so that no policy names one.
"""

from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.core.static import Constant
from vsrl_jax.mdp.protocols import Spec
from vsrl_jax.mdp.validation import Table, library_for, place
from vsrl_jax.xla.meshes import per_device

_MARGIN = 2.0**-10  # relative, and far above rounding, so that an average of Q functions keeps the ranking


class Restricts(Protocol):
    """A spec or a model that may forbid some actions."""

    @property
    def allowed(self) -> Constant | Array | None: ...


def _mask(allowed: Constant | Array) -> Table:
    return allowed.value if isinstance(allowed, Constant) else allowed > 0


def allowed_in(problem: object) -> Table | None:
    """The mask `[S, A]` or `[H, S, A]` of a spec's or a model's allowed actions, or `None` if all are."""
    return _mask(problem.allowed) if offers(problem, Restricts) and problem.allowed is not None else None


def allowed_by_stage(problem: object, horizon: int) -> Array | None:
    """The same mask as `[H, S, A]`, which the planners take."""
    allowed = allowed_in(problem)
    return None if allowed is None else jnp.broadcast_to(allowed, (horizon, *allowed.shape[-2:]))


def forbidden_cells(allowed: Constant | Array | None, cells: tuple[int, ...], terminal: np.ndarray) -> Table:
    """The mask of what a model's `allowed` forbids outside the `terminal` states, when it is built again."""
    if allowed is None:
        return np.zeros(cells, bool)
    mask = _mask(allowed)
    if mask.shape not in (cells, cells[-2:]):
        raise InputError(f"this model forbids some actions in a table of shape {mask.shape}; give allowed=None too")
    library = library_for(mask)
    return ~library.broadcast_to(mask, cells) & np.broadcast_to(~terminal[:, None], cells)


def as_field(forbidden: Table) -> Constant | Array | None:
    """A model's `allowed`. A traced mask is held as floats, so that the model can still be differentiated."""
    if not is_concrete(forbidden):
        return jnp.asarray(~forbidden, float)
    return Constant(~np.asarray(forbidden)) if forbidden.any() else None


def ranked_last(q: Array, allowed: Table | None, axis: int = -1) -> Array:
    """Action values, with a forbidden action's just below the state's worst allowed one.

    With -inf in their place, every mean and difference of action values would be NaN.
    """
    if allowed is None:
        return q
    q, allowed = jnp.broadcast_arrays(q, allowed)
    worst = jnp.where(allowed, q, jnp.inf).min(axis, keepdims=True)
    return jnp.where(allowed, q, worst - jnp.maximum(_MARGIN * jnp.abs(worst), 1e-30))


def dithered(chances: Array, epsilon: float, allowed: Table | None = None) -> Array:
    """Chances `[..., A]`, of which a share `epsilon` is spread evenly over the allowed actions."""
    if allowed is None:
        return (1 - epsilon) * chances + epsilon / chances.shape[-1]
    even = jnp.broadcast_to(allowed / allowed.sum(-1, keepdims=True), chances.shape)
    kept = chances * (even > 0)
    return (1 - epsilon) * kept / kept.sum(-1, keepdims=True) + epsilon * even


def uniform_policy(spec: Spec) -> Array:
    """The policy `[H, S, A]` that gives each allowed action the same chance."""
    shape = (spec.horizon, spec.states, spec.actions)
    if (allowed := allowed_in(spec)) is None:
        return jnp.full(shape, 1 / spec.actions)
    return jnp.broadcast_to(jnp.asarray(allowed / allowed.sum(-1, keepdims=True), float), shape)


def stand_ins(forbidden: Table) -> Table | None:
    """For each cell, the action that it acts as: itself, or the state's first allowed one. `None` if all are."""
    if is_concrete(forbidden):
        if not forbidden.any():
            return None
        if len(stuck := np.argwhere(forbidden.all(-1))):
            raise InputError(
                f"no action is allowed in {place(stuck[0], ('stage', 'state'))}, as every one has a reward of "
                "-inf. Allow one, or list the state as terminal"
            )
    return library_for(forbidden).where(forbidden, forbidden.argmin(-1)[..., None], np.arange(forbidden.shape[-1]))


@per_device
def substituted(table: Table, actions: Table) -> Table:
    """A table whose leading axes are cells, with each cell's entries taken from the action that it acts as."""
    index = actions.reshape(*actions.shape, *[1] * (table.ndim - actions.ndim))
    return library_for(table, actions).take_along_axis(table, index, actions.ndim - 1)
