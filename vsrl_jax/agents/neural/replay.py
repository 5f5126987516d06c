"""A replay buffer of fixed size, which forgets its oldest steps."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.sampling.bits import key_words, random_words
from vsrl_jax.xla.backends import by_backend
from vsrl_jax.xla.lanes import with_trailing_axes


class Transitions(NamedTuple):
    """Steps, one a row. The prior networks never change, so their outputs are kept and not computed again.

    Attributes:
        inputs: What the networks saw before the step.
        actions: What was done.
        rewards: What it paid.
        continues: False if nothing follows.
        next_inputs: What they saw after it.
        priors: The scaled prior networks' values of the action taken, `[steps, members]`.
        next_priors: Theirs of every next action, `[steps, members, actions]`.
    """

    inputs: Array
    actions: Array
    rewards: Array
    continues: Array
    next_inputs: Array
    priors: Array
    next_priors: Array


class Replay(NamedTuple):
    """A ring of `rows`. The first `size` are filled, and the next step goes to `position`."""

    rows: Transitions
    size: Array
    position: Array

    @classmethod
    def empty(cls, capacity: int, inputs: Array, members: int, actions: int) -> Self:
        """A buffer for inputs like this one."""
        step = Transitions(inputs, jnp.int32(0), 0.0, False, inputs, jnp.zeros(members), jnp.zeros((members, actions)))  # type: ignore[arg-type]
        rows = jax.tree.map(lambda x: jnp.zeros((capacity, *jnp.shape(x)), jnp.result_type(x)), step)
        return cls(rows, jnp.int32(0), jnp.int32(0))

    def add(self, steps: Transitions, count: Array) -> Self:
        """The buffer with the first `count` of some steps. If those do not fit, it has the last of them."""
        capacity = len(self.rows.actions)
        skipped = jnp.maximum(count - capacity, 0)
        kept = count - skipped

        def scattered(rows: Array, new: Array) -> Array:
            order = jnp.arange(len(new)) - skipped
            places = jnp.where((order >= 0) & (order < kept), (self.position + order) % capacity, capacity)
            return rows.at[places].set(new, mode="drop")

        def selected(rows: Array, new: Array) -> Array:
            order = (jnp.arange(capacity) - self.position) % capacity
            return jnp.where(
                with_trailing_axes(order < kept, rows.ndim - 1), new.at[skipped + order].get(mode="clip"), rows
            )

        def written(rows: Array, new: Array) -> Array:
            return by_backend(rows, jnp.asarray(new, rows.dtype), cpu=scattered, gpu=selected)

        rows = jax.tree.map(written, self.rows, steps)
        return type(self)(rows, jnp.minimum(self.size + kept, capacity), (self.position + kept) % capacity)

    def sample(self, key: Array, batch: int) -> Transitions:
        """Steps drawn uniformly, with replacement."""
        places = random_words(key_words(key), (batch,))[0] % self.size.astype(jnp.uint32)
        return jax.tree.map(lambda rows: rows.at[places].get(mode="clip"), self.rows)
