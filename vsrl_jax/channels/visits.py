"""How often each action was taken in each state, and from that how often a state will be met again."""

from typing import Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.protocols import Belief
from vsrl_jax.beliefs.tally import Cells
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import component, replace
from vsrl_jax.mdp.products.parts import ProductTrajectory
from vsrl_jax.mdp.products.spec import ProductSpec
from vsrl_jax.mdp.protocols import Spec, Steps


class CountsVisits(Protocol):
    """A belief that knows its `visits`, `[S, A]` or `[H, S, A]`, with those of its log."""

    @property
    def visits(self) -> Array: ...


def _own_shares(steps: Array) -> Array:
    return steps / jnp.maximum(steps.sum(-1, keepdims=True), 1)


def _expected_shares(steps: Array) -> Array:
    """The share of the coming steps that each state can expect, from the `steps` `[..., S]` taken from each so far.

    That is its own share so far, and at least an even share among the states that have been met.
    """
    met = jnp.maximum((steps > 0).sum(-1, keepdims=True), 1)
    return jnp.maximum(_own_shares(steps), 1 / met)


@component
class TableVisits:
    """The visits in one table.

    Attributes:
        counts: `[S, A]`, or `[H, S, A]` if the stages are learned apart.
        logged: How many of each state's came before the run. They say nothing of where this agent will go.
    """

    counts: Array
    logged: Array | int = 0

    @property
    def _steps(self) -> Array:
        return self.counts.sum(-1) - self.logged

    def own_shares(self) -> Array:
        """The share of the run's steps that was taken from each state, `[S]`, or for each stage `[H, S]`."""
        return _own_shares(self._steps)

    def everywhere(self) -> tuple[Array, Array]:
        """The counts `[A, H, S]`, and each state's expected share `[H, S]`. H is 1 if the stages are alike."""
        counts = self.counts.reshape(-1, *self.counts.shape[-2:])
        return jnp.moveaxis(counts, -1, 0).astype(float), _expected_shares(self._steps).reshape(counts.shape[:2])

    def after(self, trajectory: Steps, posterior: Belief) -> Self:
        """With one more episode, which the `posterior` has counted already if it can."""
        if offers(posterior, CountsVisits) and np.shape(posterior.visits) == self.counts.shape:
            return replace(self, counts=posterior.visits)
        cells = Cells.in_table(self.counts.shape, trajectory.states, trajectory)
        return replace(self, counts=cells.count_into(self.counts))


@component
class ProductVisits:
    """`counts` `[C, S, A]` of components of these `sizes`.

    Each step observes every component. So a joint state has the mean of its components' counts, and the least of
    their shares.
    """

    counts: Array
    sizes: tuple[int, ...]

    def at(self, observation: Array) -> tuple[Array, Array]:
        """The counts `[A]` and the expected share, at the components' states `[C]`."""
        here = (jnp.arange(len(observation)), observation)
        return self.counts[here].mean(0, dtype=float), _expected_shares(self.counts.sum(-1))[here].min()

    def everywhere(self) -> tuple[Array, Array]:
        """The counts `[A, 1, joint states]`, and the expected shares `[1, joint states]`."""
        total = jnp.zeros((self.counts.shape[-1], 1))
        least = jnp.ones(1)
        for counts, shares, size in zip(self.counts, _expected_shares(self.counts.sum(-1)), self.sizes, strict=True):
            total = (total[:, :, None] + counts[:size].T[:, None]).reshape(len(total), -1)
            least = jnp.minimum(least[:, None], shares[None, :size]).ravel()
        return total[:, None] / len(self.sizes), least[None]

    def after(self, trajectory: Steps, posterior: Belief) -> Self:
        """With one more episode."""
        assert isinstance(trajectory, ProductTrajectory)

        def count(counts: Array, states: Array) -> Array:
            return Cells.in_table(counts.shape, states, trajectory).count_into(counts)

        return replace(self, counts=jax.vmap(count)(self.counts, trajectory.component_states.T))


Visits = TableVisits | ProductVisits


def table_visits_before(belief: Belief, shape: tuple[int, ...]) -> TableVisits:
    """Before any episode: those of the belief's log, or else none in a table of this `shape`."""
    counts = jnp.zeros(shape, jnp.int32)
    if offers(belief, CountsVisits) and np.shape(belief.visits)[-2:] == shape[-2:]:
        counts = jnp.asarray(belief.visits)
    return TableVisits(counts, counts.sum(-1))


def visits_before(belief: Belief, spec: Spec) -> Visits:
    """The same in a table or a product."""
    if isinstance(spec, ProductSpec) and not offers(belief, CountsVisits):
        return ProductVisits(jnp.zeros((len(spec.sizes), max(spec.sizes), spec.actions), jnp.int32), spec.sizes)
    stages = (spec.horizon,) * spec.stage_dependent
    return table_visits_before(belief, (*stages, spec.states, spec.actions))
