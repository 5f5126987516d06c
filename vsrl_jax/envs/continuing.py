"""Tasks that never reset: a table that is played on and on, in periods."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from vsrl_jax.core.components import assign, component, replace
from vsrl_jax.core.errors import InputError, check_count, is_concrete
from vsrl_jax.core.specs import Catalog, convert, parameters, parse
from vsrl_jax.envs.worlds.protocols import WorldSpec
from vsrl_jax.mdp.average_reward import GainStatus, average_reward, endless_gaps
from vsrl_jax.mdp.products.spec import ProductSpec
from vsrl_jax.mdp.protocols import Environment, MDPSpec, Model
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.xla.meshes import on_host

_DRAWS = 8  # of an environment that differs between seeds, to see whether its regret is defined


@component
class Continuing:
    """An environment that never resets. An episode is `period` steps, and starts where the last one ended.

    The agent plans a whole horizon ahead, and plays its first stage's policy for the whole period. `regret` is the
    sum over the steps taken of max Q*(s) - Q*(s, a). There Q* is r + P h for the true model's optimal bias h, or
    with a discount its endless discounted Q*. A terminal state is never left.

    Args:
        env: A table, an environment that draws tables, or the spec of either. Without a discount, its optimal gain
            must be the same in all states.
        period: The steps between two plans, at most the horizon and by default that.
    """

    env: Environment
    period: int

    def __init__(self, env: Environment | str | Mapping[str, object], period: int | None = None) -> None:
        from vsrl_jax.envs.catalog import make_env  # which in turn makes these

        env = make_env(env)
        if isinstance(env, Continuing):
            raise InputError("this environment is continuing already; give its period in one place")
        _check_is_a_table(env)
        horizon = env.spec.horizon
        period = horizon if period is None else period
        check_count("period", period)
        if period > horizon:
            raise InputError(
                f"period={period} is longer than the horizon, {horizon}, which is as far as an agent plans. Shorten "
                "the period, or raise the horizon"
            )
        if is_concrete(env):
            with on_host():
                _check_regret_is_defined(env)
        assign(self, env=env, period=int(period))

    @property
    def spec(self) -> MDPSpec:
        """The environment's, with the period."""
        return replace(MDPSpec.of(self.env.spec), period=self.period)

    def sample(self, key: Array) -> Model:
        """The true model of one seed."""
        return self.env.sample(key)


def tables_of(env: Environment) -> Environment:
    """The environment whose tables a continuing one plays, and any other as it is."""
    return env.env if isinstance(env, Continuing) else env


def period_of(env: Environment) -> int | None:
    """That of a continuing environment, and `None` for one that resets."""
    return env.period if isinstance(env, Continuing) else None


def _check_is_a_table(env: Environment) -> None:
    spec = env.spec
    if isinstance(spec, WorldSpec):
        raise InputError("a world cannot be continuing, as its regret needs a table")
    if isinstance(spec, ProductSpec):
        raise InputError("a product cannot be continuing; give its joint table as one TabularMDP")
    if spec.stage_dependent:
        raise InputError("stage-dependent tables cannot be continuing, as a task that never resets has no stages")
    model = jax.eval_shape(env.sample, jax.random.key(0))
    if not isinstance(model, TabularMDP):
        raise InputError(f"a continuing task needs a TabularMDP, and this environment gives a {type(model).__name__}")


def _check_regret_is_defined(env: Environment) -> None:
    for index in range(_DRAWS):
        model = env.sample(jax.random.key(index))
        assert isinstance(model, TabularMDP)
        if model.discount == 1:
            status = GainStatus(int(average_reward(model).status))
        else:
            status = GainStatus.ITERATION_LIMIT if np.isnan(endless_gaps(model)).any() else GainStatus.CONVERGED
        if status != GainStatus.CONVERGED:
            advice = "Give it a discount" if model.discount == 1 else "Lower its discount"
            advice += ", or a way out of each state" if status == GainStatus.SEVERAL_GAINS else ", or use float64"
            subject = "this model" if model is env else "a draw of this environment"
            raise InputError(f"{subject} cannot be continuing: {status.message}. {advice}")
        if model is env:
            break


def continuing_options(
    spec: str | Mapping[str, object], catalog: Catalog
) -> tuple[dict[str, Any], dict[str, int | None] | None]:
    """A spec without `continuing` and `period`, and the options for `Continuing` if it asks for one.

    An environment of the user's that has an option with either name keeps it.
    """
    flat = parse(spec)
    name = flat.get("name")
    own = parameters(catalog.factory(name)) if isinstance(name, str) else {}
    is_asked = "continuing" not in own and convert("continuing", flat.pop("continuing", False), bool)
    has_period = "period" in flat and "period" not in own
    if is_asked:
        return flat, {"period": convert("period", flat.pop("period"), int | None) if has_period else None}
    if has_period and not any(option.kind is option.VAR_KEYWORD for option in own.values()):
        raise InputError("period is an option of a task that never resets, so it needs continuing=true")
    return flat, None
