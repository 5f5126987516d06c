"""The tabular MDP (section 3)."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from vsrl_jax.core.components import FIXED, STORAGE_ONLY, assign, component, replace
from vsrl_jax.core.discounting import checked_discount, horizon_for, refuse_discount
from vsrl_jax.core.errors import InputError, check_count, is_concrete
from vsrl_jax.core.static import Constant
from vsrl_jax.mdp import tables, validation
from vsrl_jax.mdp.actions import allowed_by_stage, as_field, forbidden_cells
from vsrl_jax.mdp.columns import SuccessorLists, columns_for
from vsrl_jax.mdp.kernels import Stages
from vsrl_jax.mdp.noise import (
    RewardNoise,
    TransitionNoise,
    as_built_in,
    check_noise,
    same_reward,
    step_cells,
)
from vsrl_jax.mdp.protocols import MDPSpec, Steps, Successors, Trajectory, largest_size
from vsrl_jax.mdp.rows import Rows, TableRows
from vsrl_jax.mdp.sparse import is_sparse
from vsrl_jax.mdp.validation import as_floats
from vsrl_jax.sampling.bits import fold_in, key_words
from vsrl_jax.xla.lanes import batch_last
from vsrl_jax.xla.meshes import on_host, per_device


def _fields_of(rows: Rows) -> dict[str, object]:
    """The chances are a field of their own, so that `dataclasses.replace` and `jax.grad` can name them."""
    return {"transitions": rows.chances, "successors": rows.successors, "row_layout": rows.without_chances}


def _arranged(
    transitions: tables.Given | Rows,
    rewards: tables.Given,
    stages: tuple[int, ...],
    layout: tables.AxisOrder | None,
    successors: Successors | None,
    row_layout: Rows | None,
) -> tables.DenseTables | tables.SparseTables | tables.PackedTables:
    if isinstance(transitions, Rows):
        return tables.in_layout(transitions, rewards, stages)
    if is_sparse(transitions) or (successors is None and row_layout is None):
        return tables.arranged(transitions, rewards, stages, layout)
    chances = validation.as_table("transitions", transitions)
    rows = replace(row_layout, chances=chances) if row_layout else TableRows(chances, SuccessorLists(successors))  # type: ignore[arg-type]
    if not rows.is_whole:
        raise InputError(f"transitions of shape {chances.shape} do not fit a sparse model's rows; call .dense() first")
    return tables.in_layout(rows, rewards, stages)


@component
class TabularMDP:
    """A finite-horizon MDP given by tables.

    Args:
        transitions: `[S, A, S]`, each row summing to 1. Sparse arrays of SciPy or JAX stay sparse: give a list of
            one `[S, S]` matrix for each action, one array of three axes, or one `[S x A, S]` matrix and its `layout`.
        rewards: Mean rewards `[S, A]`, of any sign. `[S]` pays for the state that a step starts in, and a table
            shaped like `transitions` pays for the transition that happens. An action whose reward is `-inf` is not
            allowed. No planner names it, and if a policy does, it acts as the state's first allowed action.
        initial: The start distribution `[S]`, or the number of the one state in which episodes start.
        horizon: H, the steps in an episode. With a discount it is by default the least H with discount^H below 1e-3.
        reward_range: `(low, high)` bounding every observed reward. The `beta` prior needs it.
        terminal: A Boolean mask or a list of states. They absorb with reward 0, whatever their rows say, with a
            warning if that drops a reward.
        stage_dependent: Whether `transitions` and `rewards` have a leading `H` axis.
        noise: `BernoulliNoise()` or `GaussianNoise(scale)`. Without it, the means are paid exactly.
        layout: `"action_first"` if `transitions`, and rewards for transitions, are `[A, S, S]`. Rewards for a state
            and action are `[S, A]` in either layout. The default is `"state_first"`, except for a list of matrices.
        discount: What a reward is worth for each step that it is later. Agents know it, and regret is discounted.
        gamma: Refused, with the name to use.
        terminal_states: The model's own form of `terminal`. This and the rest are for `dataclasses.replace`.
        successors: The next states that are possible, if they are known.
        row_layout: What else its rows need beside their chances, if anything.
        allowed: The mask of the allowed actions, if some are not.
    """

    transitions: Array
    rewards: Array
    initial: Array
    horizon: int
    reward_range: tuple[float, float] | None
    terminal_states: tuple[int, ...]
    stage_dependent: bool
    noise: RewardNoise | None
    successors: Successors | None
    row_layout: Rows | None = dataclasses.field(default=None, kw_only=True, metadata=STORAGE_ONLY)
    allowed: Constant | Array | None = dataclasses.field(default=None, kw_only=True, metadata=STORAGE_ONLY)
    discount: float = dataclasses.field(default=1.0, kw_only=True, metadata=FIXED)

    def __init__(
        self,
        transitions: tables.Given | Rows,
        rewards: tables.Given,
        initial: ArrayLike,
        horizon: int | None = None,
        reward_range: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        stage_dependent: bool = False,
        *,
        noise: RewardNoise | None = None,
        layout: tables.AxisOrder | None = None,
        discount: float | None = None,
        gamma: None = None,
        terminal_states: tuple[int, ...] = (),
        successors: Successors | None = None,
        row_layout: Rows | None = None,
        allowed: Constant | Array | None = None,
    ) -> None:
        refuse_discount(["gamma"] * (gamma is not None))
        if (horizon := horizon_for(horizon, discount)) is None:
            raise InputError("a model needs a horizon, or a discount below 1")
        check_count("horizon", horizon)
        given = _arranged(transitions, rewards, (horizon,) if stage_dependent else (), layout, successors, row_layout)
        states = given.cells[-2]
        ends = validation.terminal_indices(terminal, states) if terminal is not None else tuple(terminal_states)
        is_terminal = np.isin(np.arange(states), ends)
        bounds = validation.checked_range(reward_range)
        check_noise(noise, bounds, given.cells)

        checked = given.checked(is_terminal, forbidden_cells(allowed, given.cells, is_terminal), noise)
        for extreme in checked.extremes:
            validation.check_within(extreme, bounds, is_terminal)
        assign(
            self,
            **_fields_of(checked.rows),
            rewards=as_floats(checked.means),
            initial=as_floats(tables.start_distribution(initial, states)),
            horizon=int(horizon),
            discount=checked_discount(discount),
            reward_range=bounds,
            terminal_states=ends,
            stage_dependent=bool(stage_dependent),
            noise=checked.noise,
            allowed=as_field(checked.forbidden),
        )
        if is_concrete(self):
            with on_host():
                self._check_noise_agrees()

    def _check_noise_agrees(self) -> None:
        """A table that is replaced on its own may contradict the rewards for transitions."""
        noise = as_built_in(self.noise)
        if (paid := noise.means(self.rows)) is None:
            return
        paid = np.where(np.broadcast_to(self.terminal[:, None], paid.shape), 0, paid)
        if not np.allclose(paid, np.asarray(self.rewards), 1e-4, 1e-5 * largest_size(noise.sizes())):
            raise InputError(
                "this model pays a reward for each transition, and those do not average to its rewards. To "
                "change either table alone, give noise=None too"
            )

    @classmethod
    def from_spec(cls, spec: MDPSpec, transitions: Rows | Array, rewards: Array) -> Self:
        """A model from tables that are valid by construction. An array's columns are those that `spec` lists."""
        if not isinstance(transitions, Rows):
            transitions = TableRows(transitions, columns_for(spec.states, spec.successors))
        model = object.__new__(cls)
        shared = ("initial", "horizon", "reward_range", "terminal_states", "stage_dependent", "allowed", "discount")
        assign(model, **_fields_of(transitions), rewards=rewards, noise=None)
        assign(model, **{name: getattr(spec, name) for name in shared})
        return model

    @property
    def spec(self) -> MDPSpec:
        """What an agent may know of this model."""
        states, actions = self.rewards.shape[-2:]
        rows = self.rows
        return MDPSpec(
            states,
            actions,
            self.horizon,
            self.initial,
            self.reward_range,
            self.terminal_states,
            self.stage_dependent,
            self.noise is not None,
            self.successors,
            reward_scale=self._reward_scale(),
            discount=self.discount,
            widest_row=rows.widest_row,
            hubs=rows.hub_cells,
            allowed=self.allowed if isinstance(self.allowed, Constant) else None,  # a traced mask may be a seed's own
        )

    @property
    def rows(self) -> Rows:
        """The transitions as an object, whose methods are the same in every layout."""
        if self.row_layout is not None:
            return replace(self.row_layout, chances=self.transitions)
        return TableRows(self.transitions, columns_for(self.rewards.shape[-2], self.successors))

    def with_rows(self, rows: Rows) -> Self:
        """The same model with other rows, in any layout."""
        return replace(self, **_fields_of(rows))

    @property
    def next_states(self) -> Array:
        """Shaped like `transitions`: the state that each chance is of. `ScatteredRows` explains numbers from S on."""
        return self.rows.scattered().next_states

    def _reward_scale(self) -> Array | None:
        """For a batch, the largest of all, once for each model."""
        if self.reward_range is not None or isinstance(self.rewards, jax.ShapeDtypeStruct):
            return None
        size = largest_size([self.rewards, *as_built_in(self.noise).sizes()])
        return size * np.ones(self.initial.shape[:-1], size.dtype)

    @property
    def terminal(self) -> np.ndarray:
        """The terminal states as a mask `[S]`."""
        return np.isin(np.arange(self.rewards.shape[-2]), self.terminal_states)

    @property
    def _stages(self) -> Stages:
        if self.rewards.ndim != 2 + self.stage_dependent:
            raise InputError(f"expected one model, got rewards of shape {self.rewards.shape}; use jax.vmap for a batch")
        return Stages(self.horizon, self.stage_dependent, self.discount)

    def sample(self, key: Array) -> Self:
        """Itself: a model is a constant environment."""
        return self

    @jax.jit
    def backup(self, values: Array, stage: int | Array = 0) -> Array:
        """r(s, a) + discount x E[V(s')], `[S, A]`, from values `[S]`. `stage` matters if the tables depend on it."""
        arrays = (self.rows, self.rewards)
        if self.stage_dependent:
            arrays = jax.tree.map(lambda table: table[stage], arrays)
        return batch_last(self._stages.backup)(*arrays, values)

    @jax.jit
    def optimal_q(self) -> Array:
        """Q*, `[H, S, A]`, by backward induction. A forbidden action's value is just below its state's worst."""
        return batch_last(self._stages.optimal_q)(self.rows, self.rewards, allowed_by_stage(self, self.horizon))

    @jax.jit
    def policy_values(self, policy: Array) -> Array:
        """V^pi at every stage and state, `[H, S]`."""
        return batch_last(self._stages.policy_values)(self.rows, self.rewards, policy)

    @jax.jit
    def policy_value(self, policy: Array) -> Array:
        """The expected return of a policy `[H, S, A]` from the start distribution."""
        return batch_last(self._stages.policy_value)(self.rows, self.rewards, self.initial, policy)

    @jax.jit
    @per_device
    def rollout(self, key: Array, policy: Array) -> Trajectory:
        """One episode under a policy `[H, S, A]`."""
        arrays = (self.rows, self.rewards, self.initial)
        states, actions, means = batch_last(self._stages.rollout)(key_words(key), *arrays, policy)
        valid = ~jnp.asarray(self.terminal)[states[:-1]] if self.terminal_states else jnp.ones(self.horizon, bool)
        trajectory = Trajectory(states, actions, means, valid)
        if self.noise is None:
            return trajectory
        return trajectory._replace(rewards=jnp.where(valid, self.noise.observe(fold_in(key, 0), self, trajectory), 0))

    def log_likelihood(self, trajectory: Steps) -> Array:
        """The log chance of an episode's rewards and next states, given its actions."""
        trajectory = Trajectory(trajectory.states, trajectory.actions, trajectory.rewards, trajectory.valid)
        cells = step_cells(self, trajectory)
        moves = jnp.log(self.rows.chance_of(cells, trajectory.states[1:]))
        means = trajectory._replace(rewards=self.rewards[cells])
        if self.noise is None:
            payments = jnp.log(same_reward(self, trajectory.rewards, means.rewards))
        else:
            payments = self.noise.log_likelihood(self, means, trajectory.rewards)
        return jnp.where(trajectory.valid, moves + payments, 0).sum()

    def mix(self, other: Self, weight: Array | float) -> Self:
        """The model whose tables are `weight` of the way from this one's to `other`'s."""
        moved = self.with_rows(self.rows.mix(other.rows, weight))
        rewards = self.rewards + weight * (other.rewards - self.rewards)
        return replace(moved, rewards=rewards, noise=self._mixed_noise(other, weight))

    def _mixed_noise(self, other: Self, weight: Array | float) -> RewardNoise | None:
        """This model's noise, with any rewards for transitions mixed so that they keep the mixture's means."""
        if not isinstance(self.noise, TransitionNoise):
            return self.noise
        mine = (1 - weight) * self.rows.dense()
        theirs = weight * other.rows.dense()
        paid = other.noise.rewards if isinstance(other.noise, TransitionNoise) else other.rewards[..., None]
        share = theirs / jnp.maximum(mine + theirs, 1e-30)
        return replace(self.noise, rewards=self.noise.rewards + share * (paid - self.noise.rewards))

    def sparse(self) -> Self:
        """The same model with `transitions[s, a, k]` the chance of `successors[s][k]`.

        A scattered model stays as it is. So do tables that are being traced, which cannot be read.
        """
        if self.successors is not None or self.row_layout is not None or not is_concrete(self.transitions):
            return self
        table = np.asarray(self.transitions)
        possible = (table > 0).any(-2).reshape(-1, *table.shape[-1:] * 2).any(0)
        successors = tuple(tuple(np.flatnonzero(row).tolist()) for row in possible)
        columns = SuccessorLists(successors)
        return self.with_rows(TableRows(jnp.asarray(columns.packed(table)), columns))

    def dense(self) -> Self:
        """The same model with `transitions` as `[S, A, S]`."""
        return self.with_rows(self.rows.over_all_states())


def with_discount(model: TabularMDP, discount: float | None) -> TabularMDP:
    """The model with this discount, if one is given."""
    return model if discount is None else replace(model, discount=checked_discount(discount))


def check_precision(tree: object) -> None:
    """Refuses, in a float64 run, any model in a pytree whose tables were already rounded to float32."""
    if jnp.result_type(float) == jnp.float32:
        return
    for part in jax.tree.leaves(tree, lambda part: isinstance(part, TabularMDP)):
        if isinstance(part, TabularMDP) and part.transitions.dtype == jnp.float32:
            raise InputError(
                "a model was built before float64 was turned on, so its tables are rounded to float32. Build it "
                "again now, or set JAX_ENABLE_X64=1 before Python starts"
            )
