"""What the bandit agents share."""

from typing import Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.protocols import Belief
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.actions import allowed_in
from vsrl_jax.mdp.protocols import Plannable, Spec, reward_unit
from vsrl_jax.mdp.tabular import TabularMDP


def check_bandit(agent: str, spec: Spec) -> None:
    """Refuses, in the name of `agent`, a `spec` that is not a bandit's."""
    if spec.horizon != 1:
        raise InputError(f"{agent} is for bandits, so it needs a horizon of 1, and this one is {spec.horizon}")
    if spec.states != 1:
        raise InputError(f"{agent} is for bandits, so it needs one state, and there are {spec.states:,}")


class _HasSpec(Protocol):
    @property
    def spec(self) -> Spec: ...


def unit_in(belief: Belief) -> Array | float:
    """The scale of the rewards that a belief is about, or 1 if it does not say."""
    return reward_unit(belief.spec) if offers(belief, _HasSpec) else 1.0


def arm_means(model: Plannable) -> Array:
    """The mean reward of each arm of a bandit `model`, `[A]`."""
    # Reading the rewards alone lets the compiler drop the draws of the transitions.
    is_plain = isinstance(model, TabularMDP) and model.allowed is None
    return (cast(TabularMDP, model).rewards if is_plain else model.optimal_q()).ravel()


def _allowed_arms(belief: Belief) -> np.ndarray | None:
    allowed = allowed_in(belief.spec) if offers(belief, _HasSpec) else None
    return None if allowed is None else np.ravel(allowed)


def sampled_means(key: Array, belief: Belief, samples: int) -> tuple[Array, Array]:
    """The allowed arms' means in each of so many posterior samples, `[N, A]`, and the samples' weights `[N]`."""
    models, weights = belief.source(key, samples)
    means = jax.vmap(arm_means)(models)
    allowed = _allowed_arms(belief)
    return means if allowed is None else means[:, allowed], weights


def over_all_arms(policy: Array, belief: Belief) -> Array:
    """A policy `[1, 1, A]`, from one over the allowed arms."""
    allowed = _allowed_arms(belief)
    return policy if allowed is None else jnp.where(allowed[None, None], policy[..., allowed.cumsum() - 1], 0)
