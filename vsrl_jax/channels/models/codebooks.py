"""The candidate models that a channel chooses among."""

from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from vsrl_jax.beliefs.protocols import Belief
from vsrl_jax.channels.models.distortions import Distortion
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import component, replace
from vsrl_jax.core.errors import InputError, check_count, check_number
from vsrl_jax.mdp.protocols import Plannable
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.rate_distortion.channel import Channel, Target
from vsrl_jax.rate_distortion.solver import solve
from vsrl_jax.xla import loops

Batch = TypeVar("Batch", bound=Plannable)


class Codebook(Protocol):
    """Proposes codewords. It may also define `refine(codewords, problem)`, to improve on them."""

    def codewords(self, belief: Belief, sources: Plannable) -> Plannable:
        """A batch of M models. It must treat the sources alike, since any of them may be M*."""


@component
class Problem:
    """One episode's rate-distortion problem (equation 1), with the codewords left open."""

    sources: Plannable
    weights: Array
    distortion: Distortion
    target: Target
    tolerance: float
    max_iterations: int

    def costs(self, codewords: Plannable) -> Array:
        """The `[N, M]` cost matrix of some codewords."""
        costs = jnp.asarray(self.distortion.costs(self.sources, codewords), float)
        shape = (len(self.weights), len(jax.tree.leaves(codewords)[0]))
        if costs.shape != shape:
            raise InputError(f"{type(self.distortion).__name__} must give costs of shape {shape}, not {costs.shape}")
        return costs

    def solve(self, codewords: Plannable) -> Channel:
        """The channel onto some codewords that meets the target."""
        return solve(self.costs(codewords), self.weights, self.target, self.tolerance, self.max_iterations)

    def refined(self, codebook: Codebook, codewords: Plannable) -> Plannable:
        """The codewords after the codebook's refinement, if it has one."""
        return codebook.refine(codewords, self) if offers(codebook, Refines) else codewords


class Refines(Protocol):
    """A codebook that improves on its codewords, given the problem."""

    def refine(self, codewords: Plannable, problem: Problem) -> Plannable: ...


def joined(*batches: Batch) -> Batch:
    """Batches of models as one batch."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *batches)


@component
class Samples:
    """The posterior samples themselves. With `threshold=0`, VSRL is then PSRL."""

    def codewords(self, belief: Belief, sources: Plannable) -> Plannable:
        return sources


@component
class Shrunk:
    """The samples, each sample mixed with the posterior-mean model, and that mean (ours).

    Attributes:
        shrinkage: The mean's weight in the mixtures.
    """

    shrinkage: float = 0.5

    ours = True

    def __post_init__(self) -> None:
        check_number("shrinkage", self.shrinkage, 0, 1)

    def codewords(self, belief: Belief, sources: Plannable) -> Plannable:
        mean = belief.mean()
        mixed = jax.vmap(lambda source: source.mix(mean, self.shrinkage))(sources)
        return joined(sources, mixed, jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], mean))


Offsets = list[tuple[Array, Array]]  # for each table: to its log probabilities, and to its rewards


def _is_table(node: object) -> bool:
    return isinstance(node, TabularMDP)


def _moved(models: TabularMDP, offsets: tuple[Array, Array]) -> TabularMDP:
    """Valid models for any offsets: rows stay distributions on the same support, and rewards stay in range."""
    tilted = models.transitions * jnp.exp(offsets[0] - lax.stop_gradient(offsets[0].max(-1, keepdims=True)))
    # A step in reward is in units of the codewords' spread, so known rewards do not move.
    rewards = models.rewards + offsets[1] * models.rewards.std(0, keepdims=True)
    if models.reward_range is not None:
        low, high = models.reward_range
        rewards = jnp.clip(rewards, jnp.minimum(low, models.rewards), jnp.maximum(high, models.rewards))
    return replace(models, transitions=tilted / tilted.sum(-1, keepdims=True), rewards=rewards)


@component
class Learned(Shrunk):
    """`shrunk`, plus a copy of it moved by Adam down the rate-distortion objective (ours).

    Attributes:
        steps: Gradient steps in each episode.
        learning_rate: Adam's, on log probabilities and standardised rewards.
    """

    steps: int = 20
    learning_rate: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("steps", self.steps)
        check_number("learning_rate", self.learning_rate, 0, 1, positive=True)

    def refine(self, codewords: Plannable, problem: Problem) -> Plannable:
        import optax  # here, because the import takes longer than a small run

        channel = problem.solve(codewords)
        span = jnp.maximum(channel.max_distortion - channel.min_distortion, 1e-30)
        multiplier = jnp.clip(channel.multiplier, 0.1 / span, 100 / span)
        # Unused codewords keep some weight, or they would get no gradient.
        marginal = (problem.weights[:, None] * channel.probs).sum(0)
        logits = jnp.log(marginal + 0.1 / len(marginal))
        tables, structure = jax.tree.flatten(codewords, _is_table)
        if not all(map(_is_table, tables)):
            raise InputError(f"the learned codebook moves tables, and a {type(codewords).__name__} is no TabularMDP")

        def models(offsets: Offsets) -> Plannable:
            return jax.tree.unflatten(structure, map(_moved, tables, offsets))

        def objective(offsets: Offsets) -> Array:
            """Rate + multiplier x distortion, minimised over channels with this marginal as reference."""
            return -(
                problem.weights * jax.nn.logsumexp(logits[None] - multiplier * problem.costs(models(offsets)), 1)
            ).sum()

        optimiser = optax.adam(self.learning_rate)

        def descend(carry: tuple[Offsets, optax.OptState], _: None) -> tuple[tuple[Offsets, optax.OptState], None]:
            offsets, state = carry
            updates, state = optimiser.update(jax.grad(objective)(offsets), state)
            return (optax.apply_updates(offsets, updates), state), None

        start = [(jnp.zeros_like(table.transitions), jnp.zeros_like(table.rewards)) for table in tables]
        (offsets, _), _ = loops.scan(descend, (start, optimiser.init(start)), length=self.steps)
        return joined(codewords, models(offsets))
