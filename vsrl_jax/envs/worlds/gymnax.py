"""gymnax's environments as worlds. gymnax itself is loaded only on use."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import component
from vsrl_jax.core.errors import InputError, check_count, check_number, missing_extra, unknown
from vsrl_jax.core.specs import convert
from vsrl_jax.envs.declared import as_declared
from vsrl_jax.envs.worlds.protocols import SameForEverySeed, WorldSpec

if TYPE_CHECKING:
    from gymnax.environments.environment import Environment, EnvParams


class _Discrete(Protocol):
    """gymnax's space of that name, or Gymnasium's."""

    @property
    def n(self) -> int: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


class _Limited(Protocol):
    @property
    def max_steps_in_episode(self) -> int: ...


class Progress(NamedTuple):
    """The state of a `GymnaxWorld`.

    Attributes:
        inner: gymnax's own.
        observation: The last one.
        steps: How many have been played.
        knows_final: Whether gymnax's `final_observation` is in the form of the others. A wrapper may forget it.
    """

    inner: object
    observation: Array
    steps: Array
    knows_final: Array


def _flag(value: Array) -> Array:
    return jnp.squeeze(value).astype(bool)


@contextlib.contextmanager
def _naming_float64() -> Iterator[None]:
    """A third of gymnax's environments mix 32 and 64 bits once both exist."""
    try:
        yield
    except TypeError as error:
        if jnp.result_type(float) == jnp.float32 or "same dtypes" not in str(error):
            raise
        raise InputError(f"this gymnax environment does not run in float64, so turn that off ({error})") from None


@component
class GymnaxWorld(SameForEverySeed):
    """A gymnax environment that does not reset by itself.

    Attributes:
        begin: The environment's `reset`.
        advance: Its `step`, of six values or of the older five.
        params: What those are given. They are traced, so a sweep over them compiles once.
        one_hot: Whether an observation is a state's number, to be given as a one-hot vector.
        wrapped: Whether there is a wrapper around the environment.
        first_action: gymnax's number for our action 0.
    """

    spec: WorldSpec
    begin: Callable[..., tuple[Array, object]]
    advance: Callable[..., tuple[Array, ...]]
    params: object
    one_hot: bool
    wrapped: bool
    first_action: int

    def _seen(self, observation: Array) -> Array:
        return jax.nn.one_hot(observation, self.spec.observation[0]) if self.one_hot else observation.astype(float)

    def reset(self, key: Array) -> tuple[Progress, Array]:
        given, inner = self.begin(key, self.params)
        return Progress(inner, given, jnp.zeros((), jnp.int32), jnp.asarray(not self.wrapped)), self._seen(given)

    def step(self, key: Array, state: Progress, action: Array) -> tuple[Progress, Array, Array, Array]:
        with _naming_float64():
            given, inner, reward, *flags, extras = self.advance(
                key, state.inner, action + self.first_action, self.params
            )
        info = cast(Mapping[str, Array], extras)
        is_over = _flag(flags[0]) | _flag(flags[-1])
        terminated = _flag(flags[0] if len(flags) == 2 else info.get("terminated", is_over))

        # When an episode is over, gymnax's observation is already the next one's. Failing the true one, the last stays.
        given = jnp.asarray(given, state.observation.dtype)
        final = info.get("final_observation")
        last = state.observation
        knows_final = state.knows_final
        if isinstance(final, Array) and final.shape == given.shape:
            last = jnp.where(knows_final, final.astype(given.dtype), last)
            knows_final = (final == given).all()
        observation = jnp.where(is_over, last, given)

        steps = state.steps + 1
        done = terminated | (is_over & (steps < self.spec.horizon))
        return Progress(inner, observation, steps, knows_final), self._seen(observation), jnp.squeeze(reward), done


def _require_gymnax() -> None:
    try:
        from gymnax.environments.environment import Environment
    except ImportError:
        raise missing_extra("a gymnax environment", "gymnax", "gymnax") from None
    if "is_truncated" not in vars(Environment):
        raise InputError('this gymnax does not tell a time limit from an ending. Upgrade it: pip install "gymnax>=1.1"')


def _time_limit(params: object) -> int | None:
    """The steps after which gymnax resets an environment, if it ever does."""
    if not offers(params, _Limited) or params.max_steps_in_episode == math.inf:
        return None
    check_number("max_steps_in_episode", params.max_steps_in_episode, 1, 2**31 - 1)
    return int(params.max_steps_in_episode)


def _horizon(env: "Environment", params: object, horizon: int | None) -> int:
    limit = _time_limit(params)
    if (horizon := limit if horizon is None else horizon) is None:
        raise InputError(f"{env.name} has no finite max_steps_in_episode, so it needs horizon=...")
    check_count("horizon", horizon)
    if limit is not None and horizon > limit:
        raise InputError(f"{env.name} resets after {limit:,} steps; for a longer horizon raise max_steps_in_episode")
    return horizon


def _size(space: object) -> int | None:
    """How many values a discrete space has; `None` for any other kind."""
    return int(space.n) if offers(space, _Discrete) and space.shape == () else None


def from_gymnax(env: "Environment", params: "EnvParams | None" = None, horizon: int | None = None) -> GymnaxWorld:
    """The `World` of a gymnax environment with discrete actions.

    An episode ends when gymnax terminates or truncates it. An observation that is a state's number becomes a one-hot
    vector.

    Args:
        env: The environment, with any wrappers.
        params: Its parameters; by default its own.
        horizon: The most steps in an episode: `params.max_steps_in_episode`, or fewer.
    """
    _require_gymnax()
    from gymnax.environments.environment import Environment

    if isinstance(env, str | tuple):
        raise InputError("from_gymnax takes an environment and its parameters: from_gymnax(*gymnax.make(id))")
    params = env.default_params if params is None else params
    horizon = _horizon(env, params, horizon)
    choices = env.action_space(params)
    if (actions := _size(choices)) is None:
        raise InputError(
            f"{env.name} has actions of the kind {type(choices).__name__}, and a World needs Discrete ones"
        )

    observation, _ = jax.eval_shape(env.reset, jax.random.key(0), params)
    if not isinstance(observation, jax.ShapeDtypeStruct):
        raise InputError(f"{env.name} observes a {type(observation).__name__}, and a World needs one array")
    is_number = not observation.shape and jnp.issubdtype(observation.dtype, jnp.integer)
    states = _size(env.observation_space(params)) if is_number else None
    spec = WorldSpec(observation.shape if states is None else (states,), actions, horizon)
    wrapped = not isinstance(env, Environment) or type(env).step is not Environment.step
    first_action = int(vars(choices).get("start", 0))
    return GymnaxWorld(spec, env.reset, env.step, params, states is not None, wrapped, first_action)


def _like(default: object, name: str, value: object) -> object:
    """An option in the type of its parameter."""
    if type(default) in (bool, int, float):
        return convert(name, value, type(default))
    if not isinstance(default, Array | np.ndarray):
        return value
    kind = {"b": bool, "i": int, "u": int}.get(default.dtype.kind, float)
    items = np.array(value, object)
    if items.ndim != default.ndim:
        raise InputError(f"{name} must be an array of shape {default.shape}, got {value!r}")
    return jnp.asarray([convert(name, item, kind) for item in items.flat], default.dtype).reshape(items.shape)


def gymnax(id: str, horizon: int | None = None, **options: object) -> GymnaxWorld:
    """A gymnax environment, which has no table. Other options set its parameters, or go to `gymnax.make`."""
    _require_gymnax()
    from gymnax import make, registered_envs

    if id not in registered_envs:
        raise unknown("gymnax environment", id, registered_envs)
    plain, defaults = make(id)
    names = [field.name for field in dataclasses.fields(defaults)]
    arguments = as_declared({name: value for name, value in options.items() if name not in names}, type(plain))
    try:
        env, params = make(id, **arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot make {id}: {error}. Its parameters are {', '.join(names)}") from None
    changes = {name: _like(vars(params)[name], name, options[name]) for name in names if name in options}
    return from_gymnax(env, params.replace(**changes), horizon)
