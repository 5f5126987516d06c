"""Dynamic programming and rollout on bare tables, with any number of trailing batch axes."""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.core.discounting import discount_of
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.actions import ranked_last
from vsrl_jax.mdp.protocols import Spec
from vsrl_jax.mdp.rows import Rows, Step, by_row, lanes_of
from vsrl_jax.sampling.bits import random_words, to_uniform
from vsrl_jax.sampling.categorical import SHORT, invert
from vsrl_jax.xla import loops
from vsrl_jax.xla.backends import by_backend, scan_stages
from vsrl_jax.xla.fusion import contract, max_over, unfused
from vsrl_jax.xla.lanes import pick, with_trailing_axes

Kept = TypeVar("Kept")
Path = tuple[Array, tuple[Array, Array]]  # the last state, and the states and actions before it
_MOST_ROUNDING = 1e-3  # of a value, relative to its size


def discounted(discount: float, values: Array) -> Array:
    """What the next stage's values are worth now."""
    return values if discount == 1 else discount * values


def check_discounted_sum(discount: float, horizon: int) -> None:
    """Refuses a discount so near 1 that a value would be lost to rounding.

    Each backup rounds the discount and the value by up to half of eps, and some 1 / (1 - discount) backups count.
    """
    precision = jnp.finfo(jnp.result_type(float))
    most_steps = int(_MOST_ROUNDING / (float(precision.eps) / 2))
    if discount < 1 and min(horizon, 1 / (1 - discount)) > most_steps:
        raise InputError(
            f"discount={discount!r} is so near 1 that {precision.dtype} cannot sum its {horizon:,} steps to within "
            f"{_MOST_ROUNDING:.1%}. Lower the discount, give a horizon of at most {most_steps:,}, or set "
            "JAX_ENABLE_X64=1 for float64"
        )


class Stages(NamedTuple):
    """How an episode's stages follow each other. Its methods are the kernels, and share the arguments below.

    - `rows`, and `rewards` `[S, A]`, each with a leading `H` axis if stages differ.
    - `policy`, action probabilities `[H, S, A]`, and `initial`, the start distribution `[S]`.
    - `allowed`, a mask `[H, S, A]` of the actions that may be taken, or `None` for all.

    Attributes:
        horizon: H.
        stage_dependent: Whether the tables change within an episode.
        discount: Multiplies the next stage's values in every backup.
    """

    horizon: int
    stage_dependent: bool = False
    discount: float = 1.0

    @classmethod
    def of(cls, spec: Spec) -> Self:
        return cls(spec.horizon, spec.stage_dependent, discount_of(spec))

    def backup(self, rows: Rows, rewards: Array, values: Array) -> Array:
        """r(s, a) + discount x sum_t P(t | s, a) V(t), for one stage's tables and the next `values` `[S]`."""
        mean_of = rows.expectation(lanes_of(values.ndim - 1, rows, values))
        return rewards + mean_of(discounted(self.discount, values))

    def _backward(
        self, step: Callable[..., tuple[Array, Kept]], rows: Rows, rewards: Array, *per_stage: Array | None
    ) -> tuple[Array, Kept]:
        """Backward induction. `step` turns a stage's Q, and its slice of each `per_stage`, into V and what to keep."""
        check_discounted_sum(self.discount, self.horizon)
        cells = rewards.shape[self.stage_dependent :]
        lanes = lanes_of(len(cells) - 2, rows, rewards, per_stage)
        in_every_stage = None if self.stage_dependent else rows.expectation(lanes)

        def stage(
            values: Array, inputs: tuple[tuple[Rows, Array] | None, tuple[Array | None, ...]]
        ) -> tuple[Array, Kept]:
            tables, extras = inputs
            own_rows, means = tables or (rows, rewards)
            mean_of = in_every_stage or own_rows.expectation(lanes)
            return step(means + mean_of(discounted(self.discount, values)), *extras)

        dtype = jnp.result_type(*jax.tree.leaves((rows, rewards, per_stage)))
        inputs = ((rows, rewards) if self.stage_dependent else None, per_stage)
        return scan_stages(stage, jnp.zeros((cells[0], *lanes), dtype), inputs, self.horizon, reverse=True)

    def optimal_q(self, rows: Rows, rewards: Array, allowed: Array | None = None) -> Array:
        """Q*, `[H, S, A]`."""
        return self._backward(_best_allowed, rows, rewards, allowed)[1]

    def adjusted_q(
        self, rows: Rows, rewards: Array, offsets: Array, ceilings: Array, allowed: Array | None = None
    ) -> Array:
        """Backward induction with `offsets` added at each stage and `ceilings` imposed; both broadcast to Q."""

        def step(q: Array, offset: Array, ceiling: Array, allowed: Array | None) -> tuple[Array, Array]:
            return _best_allowed(jnp.minimum(q + offset, ceiling), allowed)

        return self._backward(step, rows, rewards, offsets, ceilings, allowed)[1]

    def policy_values(self, rows: Rows, rewards: Array, policy: Array) -> Array:
        """V^pi, `[H, S]`."""
        return self._backward(lambda q, pi: (unfused(contract(q, pi, 1)),) * 2, rows, rewards, policy)[1]

    def policy_value(self, rows: Rows, rewards: Array, initial: Array, policy: Array) -> Array:
        """V^pi at the first stage, averaged over the start distribution."""
        values, _ = self._backward(lambda q, pi: (contract(q, pi, 1), None), rows, rewards, policy)
        return contract(values, initial, 0)

    def rollout(
        self, words: Array, rows: Rows, rewards: Array, initial: Array, policy: Array
    ) -> tuple[Array, Array, Array]:
        """States `[H + 1]`, actions `[H]` and mean rewards `[H]`, drawn with a key's `words` `[2]`."""
        rank = words.ndim - 1
        lanes = lanes_of(rank, words, rows, initial, policy)
        states, actions = policy.shape[1:3]
        for_action, for_state = (unfused(to_uniform(word)) for word in random_words(words, (self.horizon + 1,)))
        spare = to_uniform(random_words(words, (2, self.horizon + 1))[0][1])  # past the counters used above
        next_state = rows.sampler(rank)
        choices = by_row(policy, rank)

        def cell(stage: Array, state: Array, action: Array) -> Array:
            return (stage * self.stage_dependent * states + state) * actions + action

        def move(stage: Array, state: Array) -> tuple[Array, Array]:
            """The action and the next state. `stage` has no lanes, and broadcasts with the rest of `state`."""
            at = with_trailing_axes(stage, rank)
            chances = jnp.moveaxis(pick(choices, at * states + state, rank), jnp.ndim(stage), 0)
            action = unfused(invert(chances, for_action[stage]))
            here = Step(at * self.stage_dependent, state, cell(at, state, action), for_state[stage], spare[stage])
            return action, next_state(here)

        stages = jnp.arange(self.horizon, dtype=jnp.int32)
        start = jnp.broadcast_to(invert(initial, for_state[-1]), lanes)

        def step(state: Array, stage: Array) -> Path:
            action, following = move(stage, state)
            return following, (state, action)

        def from_every_state() -> Path:
            """One kernel makes every move. A GPU's compiler splits a chain of short draws into up to five a step."""

            def follow(state: Array, moves: tuple[Array, Array]) -> Path:
                action, following = (pick(table, state, rank) for table in moves)
                return following, (state, action)

            everywhere = jnp.broadcast_to(
                with_trailing_axes(jnp.arange(states, dtype=jnp.int32), rank), (states, *lanes)
            )
            return scan_stages(follow, start, move(stages[:, None], everywhere[None]), self.horizon)

        if rows.lands_cheaply and rows.chances.shape[-1 - rank] <= SHORT:
            last, path = by_backend(cpu=lambda: loops.scan(step, start, stages), gpu=from_every_state)
        else:
            last, path = scan_stages(step, start, stages, self.horizon)
        visited, taken = path
        means = rewards.reshape(-1, *rewards.shape[rewards.ndim - rank :])
        paid = pick(means, cell(with_trailing_axes(stages, rank), visited, taken), rank)
        return jnp.concatenate([visited, last[None]]), taken, paid


def _best_allowed(q: Array, allowed: Array | None) -> tuple[Array, Array]:
    """V and Q, from one stage's backups `[S, A]`."""
    q = unfused(ranked_last(q, allowed, 1))
    return max_over(q, 1), q
