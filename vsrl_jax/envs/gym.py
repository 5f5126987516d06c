"""Imports Gymnasium environments that publish their transition table. Gymnasium itself is loaded only on use."""

from typing import TYPE_CHECKING

from vsrl_jax.core.discounting import horizon_for
from vsrl_jax.core.errors import missing_extra
from vsrl_jax.mdp.tabular import TabularMDP, with_discount

if TYPE_CHECKING:
    import gymnasium


def _require_gymnasium() -> None:
    try:
        import gymnasium  # noqa: F401
    except ImportError:
        raise missing_extra("a Gymnasium environment", "gymnasium", "gym") from None


def from_gymnasium(
    env: "gymnasium.Env", horizon: int | None = None, *, check: bool = True, discount: float | None = None
) -> TabularMDP:
    """The MDP of an environment with a table `P` and a start distribution, as the toy-text ones have.

    One terminal state is appended, and every terminating step leads to it. Rollouts pay the rewards that the
    environment would, not their means. States and actions count from 0, wherever the environment's own start.

    Args:
        env: The environment, with any wrappers. It is left as it was.
        horizon: The steps in an episode; by default the shortest of the environment's time limits. If it has none,
            a discount implies the least H with discount^H below 1e-3.
        check: Whether to reset and step a copy of the environment, and refuse a table that it contradicts.
        discount: What a reward is worth for each step that it is later.
    """
    _require_gymnasium()
    from vsrl_jax.envs.gym_table import read, time_limit

    if horizon is None and time_limit(env) is None:
        horizon = horizon_for(None, discount)
    return with_discount(read(env, horizon, check), discount)


def gym(id: str, horizon: int | None = None, discount: float | None = None, **options: object) -> TabularMDP:
    """A Gymnasium environment with a transition table. Other options go to `gymnasium.make`."""
    _require_gymnasium()
    from vsrl_jax.envs.gym_table import make, time_limit

    env = make(id, options)
    limit = time_limit(env)
    # A time limit is part of the problem, and the horizon that a discount implies only saves steps that hardly count.
    if horizon is None and (limit is None or options.get("max_episode_steps") is None):
        implied = horizon_for(None, discount)
        horizon = min((steps for steps in (limit, implied) if steps is not None), default=None)
    return from_gymnasium(env, horizon, discount=discount)
