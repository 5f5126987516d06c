"""The optimistic Gittins index (Gutin and Farias 2016), with one step of lookahead.

An arm whose mean R is unknown has the index x that solves x = E[R] + g E[max(x - R, 0)]. With T steps left we take
the discount g = 1 - 1 / T. Then x - E[R] = (T - 1) E[max(R - x, 0)]: the agent pays x - E[R] for one pull that shows
R, and gains on the T - 1 later ones if R is above x.
"""

from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.agents.bandits.base import check_bandit
from vsrl_jax.agents.base import BeliefAgent, Info
from vsrl_jax.beliefs.protocols import Belief, Moments, RewardSpread, belief_info
from vsrl_jax.core.capabilities import require
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import component
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.actions import allowed_by_stage, ranked_last
from vsrl_jax.mdp.planning import greedy_policy
from vsrl_jax.mdp.protocols import Spec
from vsrl_jax.xla.fusion import unfused

# Nodes for integrals over a posterior, from 16 deviations above its centre to 16 below, and closest near 2 above.
# Libraries' incomplete Beta functions would do, but in float32 they fail after a long log.
_EVEN = np.linspace(np.arcsinh(7), np.arcsinh(-9), 128)[:, None]
_NODES = 2 + 2 * np.sinh(_EVEN)
_WIDTHS = np.cosh(_EVEN)


class _HasMoments(Protocol):
    def moments(self) -> Moments: ...


def _bonus(offsets: Array, densities: Array, steps_left: Array) -> Array:
    """x - E[R], from R - E[R] and its relative density at each node, `[nodes, A]`.

    Keeping the arm only above some node gives a mean gain per pull, and the index is the best of those.
    """
    weights = unfused(densities * _WIDTHS)
    later_pulls = (steps_left - 1) * weights / weights.sum(0, keepdims=True)
    gains = jnp.cumsum(later_pulls * offsets, 0) / (1 + jnp.cumsum(later_pulls, 0))
    return gains.max(0)


def normal_bonus(steps_left: Array) -> Array:
    """The index of a standard normal, `[1]`."""
    return _bonus(jnp.asarray(_NODES), jnp.exp(-(_NODES**2) / 2), steps_left)


def beta_bonus(alpha: Array, beta: Array, steps_left: Array) -> Array:
    """The index of each Beta(`alpha`, `beta`) less its mean, `[A]`. The nodes lie on the logit of R."""
    alpha = alpha[None]
    beta = beta[None]
    mean = alpha / (alpha + beta)
    rest = beta / (alpha + beta)
    shifts = _NODES * jnp.sqrt(1 / alpha + 1 / beta)
    # These are mean / R - 1 and rest / (1 - R) - 1, in forms that keep their precision however large the shapes are.
    below = rest * jnp.expm1(-shifts)
    above = unfused(mean * jnp.expm1(shifts))
    densities = jnp.exp(-alpha * jnp.log1p(below) - beta * jnp.log1p(above))
    return _bonus(rest * above / (1 + above), densities, steps_left)


def _bonuses(rewards: RewardSpread, steps_left: Array) -> Array:
    if rewards.shape is None:
        return jnp.sqrt(rewards.variance).ravel() * normal_bonus(steps_left)
    _, width, alpha, beta = (x.ravel() for x in rewards.shape)
    return width * beta_bonus(alpha, beta, steps_left)


def _moments(belief: Belief) -> Moments:
    return require(belief, _HasMoments, "gittins").moments()


@component
class OptimisticGittins(BeliefAgent[Belief]):
    """The optimistic Gittins index, for bandits (Gutin and Farias 2016).

    It pulls the arm whose index is highest. An arm's index is the sure reward per step that would be worth as much as
    trying the arm, if one pull were to reveal its mean. The paper's discount grows with time. Here it looks as far
    ahead as there are steps left, so a longer run starts again. The posteriors must be Betas or normals.
    """

    def initial_state(self, spec: Spec) -> Belief:
        """The prior belief. Anything but a bandit is refused."""
        check_bandit("gittins", spec)
        belief = super().initial_state(spec)
        if _moments(belief).rewards.heavy is not None:
            raise InputError("gittins needs Beta or normal posteriors, and normal_gamma's are Student t. Use gaussian")
        return belief

    def plan(self, key: Array, state: Belief, clock: Clock | None = None) -> tuple[Array, Belief, Info]:
        if clock is None:
            raise InputError("gittins needs to know how many steps are left; give it a clock")
        steps_left = jnp.maximum(clock.episodes - clock.episode, 1).astype(float)
        moments = _moments(state)
        indices = moments.mean.rewards.ravel() + _bonuses(moments.rewards, steps_left)
        policy = greedy_policy(key, ranked_last(indices[None, None], allowed_by_stage(moments.mean, 1)))
        return policy, state, belief_info(state)
