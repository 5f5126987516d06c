"""Planning, evaluation and acting, for any model, and action values that stand in for one."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from vsrl_jax.core.components import component, replace
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.mdp import validation
from vsrl_jax.mdp.actions import allowed_by_stage, ranked_last
from vsrl_jax.mdp.protocols import Model, Plannable, Steps
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import key_words, random_words, to_uniform
from vsrl_jax.sampling.categorical import invert
from vsrl_jax.xla.backends import skipped_on_cpu
from vsrl_jax.xla.fusion import contract, max_over, sum_over, unfused
from vsrl_jax.xla.lanes import batch_last, with_trailing_axes


def _checked_policy(policy: ArrayLike, shape: tuple[int, ...]) -> Array:
    if np.shape(policy) != shape:
        raise InputError(f"the policy must be action probabilities of shape {shape}, got {np.shape(policy)}")
    if is_concrete(policy):
        validation.normalised("the policy", validation.as_table("policy", policy), ("stage", "state"))
    return jnp.asarray(policy, float)


def _episode_policy(model: Model, policy: ArrayLike) -> Array:
    spec = model.spec
    return _checked_policy(policy, (spec.horizon, spec.states, spec.actions))


def bellman_operator(mdp: TabularMDP, values: ArrayLike, policy: ArrayLike | None = None, stage: int = 0) -> Array:
    """One Bellman backup, B^pi V `[S]` (section 4.2).

    Args:
        mdp: The model.
        values: V, `[S]`.
        policy: Action probabilities `[S, A]`. Without them, each state takes its best action.
        stage: Whose tables to use, from 0, if they depend on the stage.
    """
    import chex  # here, as it is slow to load and a run does not need it

    values = jnp.asarray(values, float)
    chex.assert_shape(values, (mdp.spec.states,))
    q = mdp.backup(values, stage)
    if policy is not None:
        return (q * _checked_policy(policy, q.shape)).sum(-1)
    allowed = allowed_by_stage(mdp, mdp.horizon)
    return ranked_last(q, None if allowed is None else allowed[stage]).max(-1)


def optimal_q(model: Plannable) -> Array:
    """Q*, `[H, S, A]`: the best expected return from each stage, state and action.

    An action that is not allowed gets a value just below the worst allowed one, so no greedy policy names it.

    Args:
        model: One model, tabular or a product. Use `jax.vmap` for a batch.
    """
    return model.optimal_q()


def optimal_value(model: Model) -> Array:
    """V* at the first stage, averaged over the start distribution.

    Args:
        model: One model. It needs a table of Q*, so a product of more than 65,536 joint states is refused.
    """
    return contract(model.optimal_q()[0].max(-1), model.spec.initial, 0)


def policy_value(model: Model, policy: ArrayLike) -> Array:
    """The expected return of a policy from the start distribution.

    Args:
        model: The model to evaluate it in.
        policy: Action probabilities `[H, S, A]`.
    """
    return model.policy_value(_episode_policy(model, policy))


def rollout(key: Array, model: Model, policy: ArrayLike) -> Steps:
    """One episode: `states[H + 1]`, `actions[H]`, `rewards[H]` and `valid[H]`.

    Args:
        key: For the start, the actions, the moves and the rewards' noise.
        model: The model to act in.
        policy: Action probabilities `[H, S, A]`.
    """
    return model.rollout(key, _episode_policy(model, policy))


def even_greedy_policy(q: Array) -> Array:
    """The greedy policy that shares its probability evenly among tied actions: `greedy_policy` on average.

    Args:
        q: Action values `[..., A]`.
    """
    q = unfused(q)  # a recomputed q can round differently, and miss its own maximum
    best = (q == q.max(-1, keepdims=True)).astype(q.dtype)
    return best / best.sum(-1, keepdims=True)


def _one_best_action(words: Array, q: Array) -> Array:
    """Marks with 1 an action of the largest value, drawn uniformly from those that tie.

    Args:
        words: A key's words, `[2, *lanes]`.
        q: Action values `[*cells, A, *lanes]`.
    """
    lanes = words.ndim - 1
    axis = q.ndim - lanes - 1
    q = unfused(q)  # a recomputed q can round differently, and miss its own maximum
    shape = jnp.broadcast_shapes(q.shape, words.shape[1:])
    best = unfused(jnp.broadcast_to(q == jnp.expand_dims(max_over(q, axis), axis), shape).astype(q.dtype))

    def break_ties(best: Array) -> Array:
        uniform = unfused(to_uniform(random_words(words, shape[:axis])[0]))
        chosen = unfused(invert(jnp.moveaxis(best, axis, 0), uniform))
        actions = jnp.expand_dims(with_trailing_axes(jnp.arange(shape[axis]), lanes), range(axis))
        # Multiplying leaves a row of NaN with no action, which the simulator reports.
        return best * (jnp.expand_dims(chosen, axis) == actions)

    # Sampled models seldom tie, and the draws would cost as much as the planning.
    return skipped_on_cpu(break_ties, best, unless=lambda best: sum_over(best, axis).max() > 1)


@jax.jit
def greedy_policy(key: Array, q: ArrayLike) -> Array:
    """A deterministic policy, one-hot in the shape of `q`. Each tie is broken uniformly and independently.

    Args:
        key: For breaking ties.
        q: Action values `[..., A]`, such as Q* `[H, S, A]`. A row with a NaN gets no action.
    """
    return batch_last(_one_best_action)(key_words(key), jax.lax.stop_gradient(jnp.asarray(q, float)))


@component
class QFunction:
    """Action values `[H, S, A]` that stand in for a model: they can be planned in and mixed."""

    q: Array

    def optimal_q(self) -> Array:
        return self.q

    def mix(self, other: Self, weight: Array | float) -> Self:
        return replace(self, q=self.q + weight * (other.q - self.q))
