"""The channel from N sampled models to a codebook, found by Blahut-Arimoto (section B.3)."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, Self, cast

import jax.numpy as jnp
from jax import Array

from vsrl_jax.beliefs.protocols import Belief, belief_info
from vsrl_jax.channels.models.catalog import CODEBOOKS, DISTORTIONS
from vsrl_jax.channels.models.codebooks import Codebook, Learned, Problem, Refines
from vsrl_jax.channels.models.distortions import Distortion, Regret
from vsrl_jax.channels.protocols import Decision, Info, Targets, given_targets
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import assign, component, replace, select
from vsrl_jax.core.errors import InputError, check_count
from vsrl_jax.core.specs import parse
from vsrl_jax.mdp.policies import AnyPolicy
from vsrl_jax.mdp.products.model import ProductMDP
from vsrl_jax.mdp.protocols import Plannable, Spec, Steps
from vsrl_jax.rate_distortion.channel import Capacity, Channel
from vsrl_jax.rate_distortion.solver import MAX_ITERATIONS, TOLERANCE, check_solver, solve_jointly
from vsrl_jax.sampling.bits import sample_uniform
from vsrl_jax.sampling.categorical import invert, sample_index

DEFAULT_FRACTION = 0.8  # see docs/channels.md


class CompressingState(NamedTuple):
    """A belief, and the agent's capacity if it has one."""

    belief: Belief
    capacity: Capacity | None

    @property
    def threshold(self) -> Array | None:
        """The threshold that a capacity fixed in the first episode."""
        return None if self.capacity is None else self.capacity.threshold


@component
class Compression:
    """A belief's compression. M* is held as the index of a source.

    Attributes:
        state: The agent's.
        sources: N models.
        weights: Their probabilities.
        codewords: M models.
        channel: From the sources to the codewords.
    """

    state: CompressingState
    sources: Plannable
    weights: Array
    codewords: Plannable
    channel: Channel

    def sample(self, key: Array) -> Array:
        return sample_index(key, self.weights)

    def draw(self, key: Array, source: Array) -> Plannable:
        return select(self.codewords, sample_index(key, self.channel.probs[source]))

    def decision(self, source: Array, codeword: Plannable, policy: AnyPolicy) -> Decision:
        return Decision(select(self.sources, source), codeword, policy)

    def outcome(self, codeword: Plannable) -> tuple[CompressingState, Info]:
        state = self.state
        if state.capacity is not None:
            state = state._replace(capacity=state.capacity.fixed_at(self.channel.threshold))
        figures = {name: vars(self.channel)[name] for name in ("rate", "distortion", "threshold", "gap", "status")}
        return state, figures | belief_info(state.belief)


@component
class ComponentCompression(Compression):
    """Each component of a product has its own channel, under one multiplier. So `channel.probs` is `[C, N, M]`.

    The distortion is the sum of the components' own, which needs no joint table.

    Attributes:
        rates: `[C]`, which add up to the channel's rate.
    """

    codewords: ProductMDP
    rates: Array

    def draw(self, key: Array, source: Array) -> ProductMDP:
        """The components are drawn independently."""
        choices = invert(self.channel.probs[:, source].T, sample_uniform(key, self.rates.shape))
        return ProductMDP([select(batch, choices[c]) for c, batch in enumerate(self.codewords.components)])

    def outcome(self, codeword: Plannable) -> tuple[CompressingState, Info]:
        state, info = super().outcome(codeword)
        return state, info | {"component_rate": self.rates}


def component_costs(belief: Belief, problem: Problem, codebook: Codebook) -> tuple[ProductMDP, Array]:
    """The codewords, and each component's cost matrix `[C, N, M]`."""
    if not isinstance(problem.sources, ProductMDP):
        raise InputError("per_component needs a product of MDPs, such as multi_resolution")
    if offers(codebook, Refines):
        raise InputError("per_component cannot refine codewords; use codebook=shrunk or codebook=samples")
    codewords = codebook.codewords(belief, problem.sources)
    assert isinstance(codewords, ProductMDP)
    pairs = zip(problem.sources.components, codewords.components, strict=True)
    return codewords, jnp.stack([replace(problem, sources=sources).costs(batch) for sources, batch in pairs])


@component
class ModelChannel(Targets):
    """The paper's channel, from N posterior samples to a codebook of models. With no target, `fraction` is 0.8.

    Attributes:
        codebook: The candidate models: `samples`, `shrunk` (the default), `learned` or your own.
        shrinkage: Short for `codebook.shrinkage`.
        samples: N, the posterior samples that stand in for the source.
        tolerance: The solver's certified gap, in nats.
        max_iterations: The solver's most passes in an episode.
        distortion: `q_star` (the default), `bellman`, `value_equivalence`, `proper`, `regret`, `reached_q` or your own.
        per_component: On a product of MDPs, give each component its own channel (ours).
    """

    _: dataclasses.KW_ONLY
    codebook: Codebook | str | Mapping[str, object] | None = None
    shrinkage: float | None = None
    samples: int = 32
    tolerance: float = TOLERANCE
    max_iterations: int = MAX_ITERATIONS
    distortion: Distortion | str | Mapping[str, object] | None = None
    per_component: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("samples", self.samples)
        check_solver(self.tolerance, self.max_iterations)
        codebook = self.codebook or "shrunk"
        if self.shrinkage is not None:
            if not isinstance(codebook, str | dict) or "shrinkage" in parse(codebook):
                raise InputError("give shrinkage either to the agent or to its codebook, not both")
            codebook = parse(codebook) | {"shrinkage": self.shrinkage}
        assign(self, codebook=CODEBOOKS.build(codebook, "shrunk"), shrinkage=None)
        assign(self, distortion=DISTORTIONS.build(self.distortion or "q_star", "q_star"))
        if isinstance(self.codebook, Learned) and isinstance(self.distortion, Regret):
            raise InputError("the learned codebook follows a gradient, and the regret distortion has none; use q_star")

    def with_defaults(self) -> Self:
        """The same channel, with the target that it takes if it was given none."""
        return self if given_targets(self) else replace(self, fraction=DEFAULT_FRACTION)

    @property
    def built_codebook(self) -> Codebook:
        """`codebook`, which by now is an object and no spec."""
        return cast(Codebook, self.codebook)

    @property
    def built_distortion(self) -> Distortion:
        """Likewise."""
        return cast(Distortion, self.distortion)

    def init(self, belief: Belief, spec: Spec) -> CompressingState:
        """The agent's state before any episode."""
        return CompressingState(belief, self.with_defaults().given_target().first_capacity())

    def problem(self, key: Array, state: CompressingState) -> Problem:
        """This episode's rate-distortion problem."""
        sources, weights = state.belief.source(key, self.samples)
        target = self.with_defaults().given_target().given(state.capacity)
        return Problem(sources, weights, self.built_distortion, target, self.tolerance, self.max_iterations)

    def compute(self, key: Array, state: CompressingState, clock: Clock | None) -> Compression:
        """The coming episode's channel."""
        problem = self.problem(key, state)
        codebook = self.built_codebook
        if self.per_component:
            product, costs = component_costs(state.belief, problem, codebook)
            channel, rates = solve_jointly(costs, problem.weights, problem.target, self.tolerance, self.max_iterations)
            return ComponentCompression(state, problem.sources, problem.weights, product, channel, rates)
        codewords = problem.refined(codebook, codebook.codewords(state.belief, problem.sources))
        return Compression(state, problem.sources, problem.weights, codewords, problem.solve(codewords))

    def update(self, key: Array, state: CompressingState, trajectory: Steps) -> CompressingState:
        """The state after an episode."""
        return state._replace(belief=state.belief.update(key, trajectory))
