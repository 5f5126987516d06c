"""Distortions that compare optimal behaviour: Q* (section 5.2) and regret."""

from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from vsrl_jax.channels.models.distance import sup_distance
from vsrl_jax.core.capabilities import require
from vsrl_jax.core.components import component
from vsrl_jax.mdp.planning import even_greedy_policy, optimal_q, optimal_value
from vsrl_jax.mdp.protocols import HasBackup, Model, Plannable
from vsrl_jax.xla import loops


class Distortion(Protocol):
    """The loss from using a codeword in place of a source model."""

    def costs(self, sources: Plannable, codewords: Plannable) -> Array:
        """`[N, M]`, from batches of N and M models."""


class ModelDistortion:
    """A base for distortions that need whole models, and cannot work on Q functions alone."""


class FeatureDistortion:
    """A base for distortions that are a distance between features, each computed once a model."""

    def features(self, model: Plannable) -> Array:
        """An array that describes one model."""
        raise NotImplementedError

    def distance(self, sources: Array, codewords: Array) -> Array:
        """`[N, M]` from batches of features; by default the largest squared difference."""
        return sup_distance(sources, codewords) ** 2

    def costs(self, sources: Plannable, codewords: Plannable) -> Array:
        """`[N, M]`, from batches of N and M models."""
        features = jax.vmap(self.features)(sources)
        return self.distance(features, features if codewords is sources else jax.vmap(self.features)(codewords))


@component
class QStar(FeatureDistortion):
    """The largest squared difference in Q* over stages, states and actions (section 5.2)."""

    def features(self, model: Plannable) -> Array:
        return optimal_q(model)


def _occupancy(model: HasBackup, q: Array) -> Array:
    """The chance `[H, S]` of being in each state under the greedy policy of `q`."""

    def step(here: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        # A backup is linear in the values, and its transpose pushes a distribution forward.
        stage, policy = inputs
        _, forward = jax.vjp(lambda values: model.backup(values, stage), here)
        return forward(here[:, None] * policy)[0], here

    return loops.scan(step, model.spec.initial, (jnp.arange(len(q)), even_greedy_policy(q)))[1]


@component
class ReachedQ(ModelDistortion):
    """`q_star`, weighting each stage and state by how often the sources' optimal policies reach it (ours)."""

    ours = True

    def costs(self, sources: Plannable, codewords: Plannable) -> Array:
        models = require(sources, HasBackup, "the reached_q distortion")
        q = jax.vmap(optimal_q)(sources)
        reach = jnp.sqrt(jax.vmap(_occupancy)(models, q).mean(0))[None, ..., None]
        return sup_distance(reach * q, reach * jax.vmap(optimal_q)(codewords)) ** 2


@component
class Regret(ModelDistortion):
    """The squared regret, in the source, of the codeword's optimal policy (ours)."""

    ours = True

    def costs(self, sources: Plannable, codewords: Plannable) -> Array:
        models = require(sources, Model, "the regret distortion")
        policies = even_greedy_policy(jax.vmap(optimal_q)(codewords))
        values = lax.map(lambda policy: jax.vmap(lambda source: source.policy_value(policy))(models), policies)
        return (jax.vmap(optimal_value)(models)[:, None] - values.T) ** 2
