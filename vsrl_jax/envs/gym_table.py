"""Reads the transition table that a Gymnasium environment publishes."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Protocol, SupportsFloat, TypeGuard, runtime_checkable

import gymnasium
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv
from numpy.typing import ArrayLike

from vsrl_jax.core.errors import InputError
from vsrl_jax.envs.declared import as_declared
from vsrl_jax.envs.gym_check import Claim, Disagreement, definer, is_neutral, layers, sandbox, verify
from vsrl_jax.envs.outcomes import Outcome, Outcomes, from_outcomes
from vsrl_jax.mdp.names import Names, named
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.mdp.validation import as_table, warn
from vsrl_jax.xla.compat import steps_allowed_by

Entries = Sequence[tuple[float, int, SupportsFloat, bool]]
Row = Mapping[int, Entries] | Sequence[Entries]
Table = Mapping[int, Row] | Sequence[Row]
RewardMap = Callable[[SupportsFloat], SupportsFloat]


@runtime_checkable
class HasTable(Protocol):
    """`P[state][action]` lists (probability, next state, reward, terminated)."""

    P: Table


@runtime_checkable
class HasStart(Protocol):
    """The start distribution, as Gymnasium names it."""

    initial_state_distrib: ArrayLike


@runtime_checkable
class HasOldStart(Protocol):
    """The start distribution, as Gym's `DiscreteEnv` named it."""

    isd: ArrayLike


def _start(inner: object, name: str, states: int) -> np.ndarray:
    if not isinstance(inner, HasStart | HasOldStart):
        raise InputError(f"{name} has no start distribution (env.unwrapped.initial_state_distrib, or isd)")
    initial = as_table("initial", inner.initial_state_distrib if isinstance(inner, HasStart) else inner.isd)
    if initial.size != states:
        raise InputError(f"the start distribution of {name} has {initial.size} entries, but P has {states} states")
    return np.ravel(initial)


def _has_table(inner: object) -> TypeGuard[HasTable]:
    return isinstance(inner, HasTable) and isinstance(inner.P, Sized) and len(inner.P) > 0


def _published(env: gymnasium.Env, name: str) -> tuple[Table, np.ndarray]:
    """The table and the start distribution, as they are or as the first reset builds them."""
    inner = env.unwrapped
    if _has_table(inner) and isinstance(inner, HasStart | HasOldStart):
        return inner.P, _start(inner, name, len(inner.P))
    missing = f"{name} has no transition table (env.unwrapped.P)"

    def after_reset(seed: int) -> tuple[Table, np.ndarray]:
        with sandbox(env, seed):
            try:
                env.reset(seed=seed)
            except Exception as error:
                if not _has_table(inner):
                    raise InputError(f"{missing}, and its reset failed with {type(error).__name__}: {error}") from None
            if not _has_table(inner):
                raise InputError(f"{missing}, so exact regret is undefined")
            return inner.P, _start(inner, name, len(inner.P))

    table, initial = after_reset(0)
    other_table, other_initial = after_reset(1)
    if _outcomes(table, ()) != _outcomes(other_table, ()) or not np.array_equal(initial, other_initial):
        raise InputError(f"{name} draws its table when it is reset; call env.reset(seed=...) first, to choose one")
    return table, initial


def _reward_maps(env: gymnasium.Env) -> list[RewardMap]:
    """What the wrappers do to a reward, innermost first. A wrapper with any other effect is refused."""
    maps: list[RewardMap] = []
    for layer in layers(env)[1:]:
        if isinstance(layer, gymnasium.RewardWrapper) and definer(layer, "step") is gymnasium.RewardWrapper:
            maps.append(layer.reward)
        elif not is_neutral(layer, "step"):
            raise InputError(
                f"the wrapper {type(layer).__name__} may change actions, moves or rewards in a way that the "
                "table does not show. To use the table as it is, pass env.unwrapped"
            )
    return maps


def time_limit(env: gymnasium.Env) -> int | None:
    """The step at which episodes are cut short. A longer limit does not lift a shorter one."""
    limits = [steps_allowed_by(layer) for layer in layers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)]
    spec = env.unwrapped.spec
    return min(limits, default=spec.max_episode_steps if spec else None)


def _numbers(items: Table | Row) -> range:
    """The states or actions of a table, which may count from any number."""
    first = int(min(items)) if isinstance(items, Mapping) else 0
    return range(first, first + len(items))


def _outcomes(table: Table, maps: Sequence[RewardMap]) -> tuple[Outcomes, range, range]:
    """The table counted from 0, with state S for the end of an episode; and its own states and actions."""
    outcomes = {}
    where = "P"
    try:
        states = _numbers(table)
        actions = _numbers(table[states[0]])
        for state in states:
            where = f"P[{state}]"
            if _numbers(table[state]) != actions:
                raise ValueError(f"its actions are not those of P[{states[0]}]")
            for action in actions:
                where = f"P[{state}][{action}]"
                row = []
                for chance, following, reward, terminated in table[state][action]:
                    if not (terminated or int(following) in states) or chance < 0:
                        raise ValueError(f"it lists state {following} with probability {chance}")
                    for transform in maps:
                        reward = transform(reward)
                    target = len(states) if terminated else int(following) - states[0]
                    row.append(Outcome(float(chance), target, float(reward)))
                outcomes[state - states[0], action - actions[0]] = row
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{where} must list (probability, next state, reward, terminated): {error}") from None
    return outcomes, states, actions


def _names(table: Table, states: range, actions: range, initial: np.ndarray) -> Names:
    """What a log of the environment's own steps calls things."""
    moves: dict[bool, set[tuple[int, ...]]] = {True: set(), False: set()}
    for state, action in itertools.product(states, actions):
        for chance, following, _, terminated in table[state][action]:
            if chance and following in states:
                moves[bool(terminated)].add((state - states[0], action - actions[0], int(following) - states[0]))
    endings = frozenset(moves[True])
    starts = tuple(np.flatnonzero(initial).tolist())
    return Names((*states, states.stop), tuple(actions), endings, endings & moves[False], starts)


def _grid(env: gymnasium.Env) -> tuple[str, ...]:
    """The map of FrozenLake or CliffWalking, with H for a hole or the cliff."""
    if isinstance(env, FrozenLakeEnv):
        return tuple(row.tobytes().decode().replace("F", ".") for row in np.asarray(env.desc))
    return ("." * 12,) * 3 + ("S" + "H" * 10 + "G",) if type(env) is CliffWalkingEnv else ()


def _suspects(env: gymnasium.Env) -> str:
    """The parts of an environment that could make it differ from its table."""
    inner, *wrappers = layers(env)
    names = [f"the step and reset of {type(inner).__name__}"]
    for layer in wrappers:
        if not (is_neutral(layer, "step") and is_neutral(layer, "reset")):
            names.append(f"the wrapper {type(layer).__name__}")
    return " and ".join(reversed(names))


def _unchecked(name: str, error: Exception) -> None:
    warn(f"the table of {name} is taken on trust, as trying it out failed with {type(error).__name__}: {error}")


def read(env: gymnasium.Env, horizon: int | None, check: bool) -> TabularMDP:
    """The MDP of an environment, as `from_gymnasium` describes it."""
    inner = env.unwrapped
    name = inner.spec.id if inner.spec else type(inner).__name__
    table, initial = _published(env, name)
    if vars(inner).get("fickle_passenger"):
        raise InputError("a fickle passenger moves outside Taxi's transition table; use fickle_passenger=false")
    limit = time_limit(env)
    if (horizon := limit if horizon is None else horizon) is None:
        raise InputError(f"{name} has no time limit, so it needs horizon=...")
    # An environment with no step of its own is nothing but its table.
    check = check and definer(inner, "step") is not gymnasium.Env

    with sandbox(env):
        maps = _reward_maps(env)
        try:
            if check:
                env.reset(seed=0)  # before the reward wrappers are called, as they may read the state
        except Exception as error:
            check = False
            _unchecked(name, error)
        outcomes, states, actions = _outcomes(table, maps)
        model = from_outcomes(outcomes, len(states) + 1, len(actions), np.append(initial, 0), horizon, [len(states)])
        try:
            if check:
                verify(env, Claim(outcomes, initial, len(actions), states[0], min(horizon, limit or horizon)))
        except Disagreement as error:
            raise InputError(
                f"{name} does not behave as its table says: {error}. Look at {_suspects(env)}. Put the difference "
                "into the table, or use LiveAgent, which needs none. from_gymnasium(env, check=False) takes the "
                "table as it is"
            ) from None
        except Exception as error:
            _unchecked(name, error)
    return named(model, dataclasses.replace(_names(table, states, actions, initial), grid=_grid(env.unwrapped)))


def make(id: str, options: Mapping[str, object]) -> gymnasium.Env:
    """`gymnasium.make`, with its failures as `InputError`."""
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            env = gymnasium.make(id, **options)  # type: ignore[arg-type]
    except (gymnasium.error.Error, ImportError, TypeError, LookupError, ValueError, AssertionError) as error:
        raise InputError(f"Gymnasium cannot make '{id}' with options {options}: {error}") from None
    typed = as_declared(options, type(env.unwrapped))
    return env if all(typed[key] is value for key, value in options.items()) else make(id, typed)
