"""Refuses data that cannot have happened. Traced data cannot be read, and passes."""

import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.typing import ArrayLike

from vsrl_jax.core.discounting import discount_of
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.mdp.columns import columns_of
from vsrl_jax.mdp.products.model import ProductMDP
from vsrl_jax.mdp.protocols import Environment, MDPSpec, Spec, Steps
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.mdp.validation import place

_DRAWS = 8  # of an environment that differs between seeds, to see whether a prior rules out one of its moves


def _refuse_any(wrong: np.ndarray, name: str, values: np.ndarray, rule: str) -> None:
    if wrong.any():
        step = np.argwhere(wrong)[0]
        raise InputError(f"the {name} at step {step[0]} is {values[tuple(step)]}, but {rule}")


def check_same_table(own: Spec, environment: Spec) -> None:
    """Refuses a belief that was made for other sizes, discount or terminal states than the environment's."""
    mine, theirs = ((spec.states, spec.actions, spec.horizon) for spec in (own, environment))
    if mine != theirs:
        raise InputError(f"the belief's states, actions and horizon are {mine}, but the environment's are {theirs}")
    if (mine_later := discount_of(own)) != (theirs_later := discount_of(environment)):
        raise InputError(f"the belief's discount is {mine_later:g}, but the environment's is {theirs_later:g}")
    if set(own.terminal_states) != set(environment.terminal_states):
        raise InputError(
            f"the belief's terminal states are {list(own.terminal_states)}, but the environment's are "
            f"{list(environment.terminal_states)}"
        )


def check_range(own: Spec, environment: Spec) -> None:
    """Refuses a belief whose reward range does not hold the environment's."""
    mine = own.reward_range
    theirs = environment.reward_range
    if mine is not None and (theirs is None or outside_range(np.array(theirs), mine).any()):
        raise InputError(
            f"the belief holds rewards to the range {mine}, but the environment's reward range is "
            f"{theirs or 'not declared'}. Make the belief for this environment, as with warm_start"
        )


def check_moves(env: Environment, allowed: Callable[[MDPSpec], np.ndarray], fault: str) -> None:
    """Refuses an environment that can make a move which is not `allowed` in a table of its spec."""
    for index in range(_DRAWS):
        model = env.sample(jax.random.key(index))
        for table in model.components if isinstance(model, ProductMDP) else [model]:
            if not isinstance(table, TabularMDP) or not is_concrete(table):
                continue
            truth = table.dense()
            if len(bad := np.argwhere((np.asarray(truth.transitions) > 0) & ~allowed(truth.spec))):
                move = f"the move from {place(bad[0][:-1])} to state {bad[0][-1]}"
                raise InputError(f"{fault} for {move}, which the environment can make")
        if model is env:
            break


def is_invalid(models: TabularMDP) -> np.ndarray:
    """Marks those of a batch whose rows are no distributions, or whose rewards are out of range."""
    rows = np.asarray(models.transitions)
    rewards = np.asarray(models.rewards)
    low, high = models.reward_range or (-1e30, 1e30)
    is_sound = (rows.min(-1) >= 0) & (np.abs(rows.sum(-1) - 1) < 1e-5) & (low <= rewards) & (rewards <= high)
    return ~is_sound.reshape(len(rows), -1).all(1)


def outside_range(rewards: np.ndarray, bounds: Sequence[float]) -> np.ndarray:
    """Marks the rewards that lie outside the bounds, as float32 sees the two."""
    low, high = np.array(bounds, np.float32)
    rewards = rewards.astype(np.float32)
    slack = 4 * np.spacing(max(abs(low), abs(high)))  # a rescaled reward can round past its end
    return (rewards < low - slack) | (rewards > high + slack)


def possible_moves(spec: MDPSpec, here: np.ndarray, following: np.ndarray) -> np.ndarray:
    """Marks the moves that the terminal states and the listed successors allow."""
    return (~spec.terminal[here] | (following == here)) & columns_of(spec).lists(here, following)


def check_rewards(rewards: ArrayLike, valid: ArrayLike, bounds: Sequence[float] | None = None) -> None:
    """Refuses a valid step's reward that is not finite or lies outside the bounds."""
    if not is_concrete((rewards, valid)):
        return
    rewards = np.asarray(rewards, np.float32)
    valid = np.asarray(valid, bool)
    _refuse_any(valid & ~np.isfinite(rewards), "reward", rewards, "it must be finite")
    if bounds is not None:
        rule = f"the reward range is ({bounds[0]:g}, {bounds[1]:g})"
        _refuse_any(valid & outside_range(rewards, bounds), "reward", rewards, rule)


def check_one_episode(trajectory: Steps) -> None:
    """Refuses a batch of episodes. Its shape shows even if it is traced."""
    if len(shape := np.shape(trajectory.actions)) > 1:
        raise InputError(
            f"update takes one episode at a time, and this is a batch of {math.prod(shape[:-1])} episodes of "
            f"{shape[-1]} steps. Loop over them, as with jax.lax.scan, or give their steps to warm_start as a log"
        )


def check_steps(spec: MDPSpec, trajectory: Steps, bounded: bool = False) -> None:
    """Refuses an episode that does not fit a table. Steps that are not valid may hold anything.

    Args:
        spec: The table's.
        trajectory: The episode.
        bounded: Whether its rewards must lie in the spec's range.
    """
    check_one_episode(trajectory)
    fields = (trajectory.states, trajectory.actions, trajectory.rewards, trajectory.valid)
    if not is_concrete(fields):
        return
    states, actions, rewards, valid = map(np.asarray, fields)
    steps = spec.horizon if spec.stage_dependent else actions.size
    if (states.shape, actions.shape, rewards.shape, valid.shape) != ((steps + 1,), *[(steps,)] * 3):
        raise InputError(
            f"an episode of {steps} steps needs {steps + 1} states and {steps} each of actions, rewards and valid; "
            f"their shapes are {states.shape}, {actions.shape}, {rewards.shape} and {valid.shape}"
        )
    valid = valid.astype(bool)
    here = states[:-1]
    following = states[1:]
    for name, values, count in (
        ("state", here, spec.states),
        ("action", actions, spec.actions),
        ("next state", following, spec.states),
    ):
        _refuse_any(valid & ~np.isin(values, np.arange(count)), name, values, f"it must be from 0 to {count - 1}")
    check_rewards(rewards, valid, spec.reward_range if bounded else None)

    possible = possible_moves(spec, np.where(valid, here, 0).astype(int), following)
    _refuse_any(valid & ~possible, "next state", following, "the belief rules out that move")
