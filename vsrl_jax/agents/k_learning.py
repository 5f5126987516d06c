"""K-learning (O'Donoghue 2021), and the search for its temperature t.

The soft value of the start is the most, over policies, of reward + t x entropy + spread / t. So it is convex
in t, and its slope is entropy - spread / t^2 under the Boltzmann policy. The search finds that slope's root.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from vsrl_jax.agents.base import BeliefAgent, Info
from vsrl_jax.agents.counting import table_belief
from vsrl_jax.beliefs.conjugate import ConjugateBelief, PartlyKnownBelief
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import component
from vsrl_jax.core.discounting import require_undiscounted
from vsrl_jax.core.errors import check_number
from vsrl_jax.mdp.actions import allowed_by_stage, ranked_last
from vsrl_jax.mdp.kernels import Stages
from vsrl_jax.mdp.protocols import Spec, Steps, reward_unit
from vsrl_jax.mdp.rows import Rows, lanes_of
from vsrl_jax.xla import loops
from vsrl_jax.xla.backends import scan_stages
from vsrl_jax.xla.fusion import contract, max_over, sum_over, unfused
from vsrl_jax.xla.lanes import batch_last

# In ln t.
_TOLERANCE = 0.005
_LONGEST_MOVE = 2.0
_LIMIT = 35.0  # with one action there is no entropy, and no least value

_MAX_PASSES = 50
_TINY = 1e-30


class SoftPlan(NamedTuple):
    """A Boltzmann policy `[H, S, A]`, with the spread and the entropy that it expects to collect in an episode."""

    policy: Array
    spread: Array
    entropy: Array


class _Search(NamedTuple):
    guess: Array  # ln t
    low: Array  # the root lies in (low, high)
    high: Array
    last_guess: Array
    last_miss: Array
    passes: Array
    done: Array


def best_temperature(solve: Callable[[Array], SoftPlan], start: Array) -> Array:
    """The temperature with the least soft value, to about 1%, by a bracketed secant method.

    Args:
        solve: Plans at a temperature.
        start: The first guess.
    """

    def step(search: _Search) -> _Search:
        guess = search.guess
        plan = solve(jnp.exp(search.guess))
        miss = guess + (jnp.log(plan.entropy + _TINY) - jnp.log(plan.spread + _TINY)) / 2
        low = jnp.where(miss < 0, guess, search.low)
        high = jnp.where(miss < 0, search.high, guess)
        slope = jnp.where(search.passes == 0, 1, (miss - search.last_miss) / (guess - search.last_guess))
        secant = guess - jnp.clip(miss / jnp.abs(slope), -_LONGEST_MOVE, _LONGEST_MOVE)
        following = jnp.where((low < secant) & (secant < high), secant, (low + high) / 2)
        done = (jnp.abs(miss) < _TOLERANCE) | (high - low < _TOLERANCE) | (search.passes >= _MAX_PASSES)
        return _Search(jnp.where(done, guess, following), low, high, guess, miss, search.passes + 1, done)

    first = jnp.log(start)
    limit = jnp.full_like(start, _LIMIT)
    search = _Search(first, -limit, limit, first, first, jnp.zeros((), jnp.int32), jnp.zeros((), bool))
    return jnp.exp(loops.while_loop(lambda search: ~search.done, step, search).guess)


Totals = tuple[Array, Array, Array]  # from each state on: the soft value, the expected spread, the expected entropy


class KState(NamedTuple):
    """A belief, and the last episode's temperature, from which the next search starts."""

    belief: ConjugateBelief
    temperature: Array


def soft_induction(
    stages: Stages,
    rows: Rows,
    rewards: Array,
    spreads: Array,
    allowed: Array | None,
    live: Array,
    initial: Array,
    temperature: Array,
) -> SoftPlan:
    """Solves K = r + spread / t + P V and V = t ln sum_a exp(K / t), with any trailing batch axes.

    Args:
        stages: How they follow each other.
        rows: The posterior-mean transitions.
        rewards: The posterior-mean rewards.
        spreads: `[H, S, A]`, each bonus times the temperature.
        allowed: `[H, S, A]`, the mask of the actions that may be taken, or `None` for all.
        live: `[S]`, false for a terminal state, where no choice is left to earn entropy.
        initial: The start distribution `[S]`.
        temperature: t.
    """
    lanes = lanes_of(temperature.ndim, temperature, rows, rewards, spreads)
    heat = temperature[None, None]

    def stage(following: Totals, inputs: tuple[tuple[Rows, Array] | None, Array, Array | None]) -> tuple[Totals, Array]:
        values, later_spread, later_entropy = following
        tables, spread, is_allowed = inputs
        moves, means = tables or (rows, rewards)
        k = unfused(ranked_last(stages.backup(moves, means + spread / heat, values), is_allowed, 1))
        top = max_over(k, 1)
        logits = (k - top[:, None]) / heat
        weights = unfused(jnp.exp(logits) if is_allowed is None else jnp.exp(logits) * is_allowed)
        partition = sum_over(weights, 1)
        policy = unfused(weights / partition[:, None])
        log_partition = unfused(jnp.log(partition))
        totals = (
            top + heat[0] * log_partition,
            contract(policy, stages.backup(moves, spread, later_spread), 1),
            contract(policy, stages.backup(moves, log_partition[:, None] - logits, later_entropy), 1),
        )
        return (totals[0] * live, totals[1] * live, totals[2] * live), policy

    zeros = jnp.zeros((len(live), *lanes))
    inputs = ((rows, rewards) if stages.stage_dependent else None, spreads, allowed)
    (_, spread, entropy), policy = scan_stages(stage, (zeros, zeros, zeros), inputs, stages.horizon, reverse=True)
    return SoftPlan(policy, contract(spread, initial, 0), contract(entropy, initial, 0))


@component
class KLearning(BeliefAgent[KState]):
    """Follows a Boltzmann policy on soft backups of the posterior-mean model, with a bonus (O'Donoghue 2021).

    At temperature t the bonus is (noise variance + (width x steps left)^2) / (2 t visits), where the width is
    that of the reward range, or the rewards' scale. In each episode, t minimises the soft value of the start.
    Known rewards drop the first term, and known transitions the second.

    Attributes:
        scale: Multiplies both deviations in the bonus, so the bonus grows as its square. The bonus's constants
            have not been checked against the paper, so tune this before comparing with it.
        noise_variance: Of an observed reward. By default the squared width, or a quarter of that with a range.
    """

    _: dataclasses.KW_ONLY
    scale: float = 1.0
    noise_variance: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("scale", self.scale, 1e-6, 1e6)
        check_number("noise_variance", self.noise_variance, positive=True)

    def initial_state(self, spec: Spec) -> KState:
        require_undiscounted(spec, "k_learning")
        return KState(table_belief("k_learning", self.model_prior, spec), jnp.asarray(reward_unit(spec), float))

    def spreads(self, belief: ConjugateBelief) -> Array:
        """Each bonus times the temperature, `[H, S, A]`."""
        spec = belief.spec
        width = reward_unit(spec) if spec.reward_range is None else spec.reward_range[1] - spec.reward_range[0]
        noise = width**2 if spec.reward_range is None else width**2 / 4
        noise = noise if self.noise_variance is None else self.noise_variance
        if isinstance(belief, PartlyKnownBelief):
            noise = noise if belief.rewards is None else 0.0
            width = width if belief.transitions is None else 0.0
        steps_left = jnp.arange(spec.horizon - 1, -1, -1.0)[:, None, None]
        visits = jnp.maximum(belief.visits, 1).reshape(-1, spec.states, spec.actions)
        return self.scale**2 * (noise + (width * steps_left) ** 2) / (2.0 * visits)

    def plan(self, key: Array, state: KState, clock: Clock | None = None) -> tuple[Array, KState, Info]:
        spec = state.belief.spec
        model = state.belief.mean()
        allowed = allowed_by_stage(spec, spec.horizon)
        tables = (model.rows, model.rewards, self.spreads(state.belief), allowed, jnp.asarray(~spec.terminal))
        solve = functools.partial(batch_last(functools.partial(soft_induction, Stages.of(spec))), *tables, spec.initial)
        temperature = best_temperature(solve, state.temperature)
        return solve(temperature).policy, state._replace(temperature=temperature), {"temperature": temperature}

    def update(self, key: Array, state: KState, trajectory: Steps) -> KState:
        return state._replace(belief=state.belief.update(key, trajectory))
