"""The value-equivalence distortions: the largest squared Bellman error over classes (4.2 and B.1)."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.channels.models.distance import sup_distance
from vsrl_jax.channels.models.distortions import ModelDistortion
from vsrl_jax.core.capabilities import require
from vsrl_jax.core.components import assign, component, select
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp import validation
from vsrl_jax.mdp.planning import even_greedy_policy, optimal_q
from vsrl_jax.mdp.protocols import HasBackup, HasPolicyValues, Plannable, Spec
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.xla import loops
from vsrl_jax.xla.fusion import sum_over

Item = TypeVar("Item")
Cell = tuple[Array, Array]  # a reward and a row


def _count(models: Plannable) -> int:
    return len(jax.tree.leaves(models)[0])


def _largest(costs_of: Callable[[Item], Array], items: Item, sources: Plannable, codewords: Plannable) -> Array:
    """The elementwise maximum of `costs_of(item)`, one item at a time so that memory stays N x M."""
    start = jnp.zeros((_count(sources), _count(codewords)))
    return loops.scan(lambda largest, item: (jnp.maximum(largest, costs_of(item)), None), start, items)[0]


@component
class Bellman(ModelDistortion):
    """The Bellman error over all policies and all bounded value functions; it meets Theorem 1's conditions."""

    def costs(self, sources: Plannable, codewords: Plannable) -> Array:
        if not isinstance(sources, TabularMDP) or not isinstance(codewords, TabularMDP):
            raise InputError(
                f"the bellman distortion needs a transition table, which a {type(sources).__name__} lacks. "
                "Use another distortion, or on a product per_component=true"
            )
        low, high = sources.reward_range or (sources.rewards.min(), sources.rewards.max())
        later_steps = sum(sources.discount**step for step in range(1, sources.horizon))
        width = later_steps * (jnp.maximum(high, 0) - jnp.minimum(low, 0))

        def by_cell(models: TabularMDP) -> tuple[Array, Array]:
            count = len(models.rewards)
            columns = models.transitions.shape[-1]
            return models.rewards.reshape(count, -1).T, models.transitions.reshape(count, -1, columns).transpose(
                1, 2, 0
            )

        def error(cell: tuple[Cell, Cell]) -> Array:
            (reward, row), (other_reward, other_row) = cell
            variation = sum_over(jnp.abs(row[:, :, None] - other_row[:, None]), 0) / 2
            return jnp.abs(reward[:, None] - other_reward[None]) + width * variation

        return _largest(error, (by_cell(sources), by_cell(codewords)), sources, codewords) ** 2


def _checked_policies(given: Array | None) -> Array | None:
    if given is None:
        return None
    policies = validation.as_table("policies", given)
    if policies.ndim != 3 or not len(policies):
        raise InputError(f"policies must be action probabilities [policies, S, A], got shape {policies.shape}")
    return jnp.asarray(validation.normalised("policies", policies, ("policy", "state")), float)


def _spec(sources: Plannable, policies: Array | None) -> Spec:
    spec = require(select(sources, 0), HasBackup, "a value-equivalence distortion").spec
    if policies is not None and policies.shape[1:] != (spec.states, spec.actions):
        raise InputError(f"policies must be [policies, {spec.states}, {spec.actions}], got shape {policies.shape}")
    return spec


def _bellman_error(
    sources: Plannable, codewords: Plannable, policies: Array | None, values: Array, stages: Array
) -> Array:
    """The largest |B^pi V - B^pi V| `[N, M]`, where `values[k]` goes with the operator of `stages[k]`."""

    def features(model: HasBackup) -> Array:
        q = jax.vmap(model.backup)(values, stages)
        # Over all deterministic policies, the largest error is that of some action.
        return q if policies is None else (q[:, None] * policies[None]).sum(-1)

    left, right = (require(models, HasBackup, "a value-equivalence distortion") for models in (sources, codewords))
    return sup_distance(jax.vmap(features)(left), jax.vmap(features)(right))


def _error_on_stage_values(sources: Plannable, codewords: Plannable, policies: Array | None, values: Array) -> Array:
    """The same for values V_1 ... V_H `[H, S]`, with V_(H+1) = 0 added."""
    values = jnp.concatenate([values, jnp.zeros_like(values[:1])])
    if _spec(sources, policies).stage_dependent:
        values = values[1:]  # each stage's operator meets the values that follow it
    return _bellman_error(sources, codewords, policies, values, jnp.arange(len(values)))


@component
class ValueEquivalence(ModelDistortion):
    """The Bellman error over finite classes of policies and value functions (section 4.2).

    Attributes:
        policies: `[P, S, A]` action probabilities; by default all deterministic policies.
        values: `[V, S]`; by default the V* of every source at every stage.
    """

    policies: Array | None = None
    values: Array | None = None

    def __post_init__(self) -> None:
        assign(self, policies=_checked_policies(self.policies))
        if self.values is not None:
            assign(self, values=jnp.asarray(validation.as_table("values", self.values), float))

    def costs(self, sources: Plannable, codewords: Plannable) -> Array:
        spec = _spec(sources, self.policies)
        values = self.values
        if values is not None and (values.shape[1:] != (spec.states,) or not len(values)):
            raise InputError(f"values must be [functions, {spec.states}], got shape {values.shape}")

        def error(item: Array) -> Array:
            if values is None:
                return _error_on_stage_values(sources, codewords, self.policies, item)
            return _bellman_error(sources, codewords, self.policies, values, jnp.full(len(values), item))

        stages = jnp.arange(spec.horizon if spec.stage_dependent else 1)
        items = jax.vmap(optimal_q)(sources).max(-1) if values is None else stages
        return _largest(error, items, sources, codewords) ** 2


@component
class Proper(ModelDistortion):
    """Value equivalence where the values are those of a policy class in every source (section B.1).

    Attributes:
        policies: `[P, S, A]`, each held for a whole episode. By default the values are those of the
            sources' optimal policies, and the operators those of all deterministic policies.
    """

    policies: Array | None = None

    def __post_init__(self) -> None:
        assign(self, policies=_checked_policies(self.policies))

    def costs(self, sources: Plannable, codewords: Plannable) -> Array:
        spec = _spec(sources, self.policies)
        models = require(sources, HasPolicyValues, "the proper distortion")

        def error(policy: Array) -> Array:
            policy = jnp.broadcast_to(policy, (spec.horizon, spec.states, spec.actions))
            values = jax.vmap(lambda source: source.policy_values(policy))(models)
            return _largest(
                lambda item: _error_on_stage_values(sources, codewords, self.policies, item), values, sources, codewords
            )

        policies = even_greedy_policy(jax.vmap(optimal_q)(sources)) if self.policies is None else self.policies
        return _largest(error, policies, sources, codewords) ** 2
