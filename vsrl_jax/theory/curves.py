"""The rate-distortion function R(D) and its inverse D(R), for any belief, distortion and codebook."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from vsrl_jax.agents.base import Agent
from vsrl_jax.beliefs.protocols import Belief
from vsrl_jax.channels.models.catalog import CODEBOOKS, DISTORTIONS
from vsrl_jax.channels.models.channel import component_costs
from vsrl_jax.channels.models.codebooks import Codebook, Problem, Refines
from vsrl_jax.channels.models.distortions import Distortion
from vsrl_jax.channels.protocols import HoldsBelief
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import component, replace
from vsrl_jax.core.errors import InputError, check_count, is_concrete
from vsrl_jax.envs.catalog import EnvLike
from vsrl_jax.rate_distortion.channel import Target
from vsrl_jax.rate_distortion.solver import MAX_ITERATIONS, check_solver, solve_jointly
from vsrl_jax.simulation.episodes import simulate


@component
class Curve:
    """Points on a rate-distortion curve; each array but the last has one row a point.

    Attributes:
        threshold: The D asked for, or under a rate the distortion reached.
        distortion: The channel's expected distortion.
        rate: Its rate, in nats.
        gap: The solver's certified gap.
        status: A `Status`.
        component_rate: `[points, C]` with `per_component`, and otherwise the rate as one column.
        cap: The source's entropy, which no channel's rate can pass: log N for N samples.
    """

    threshold: Array
    distortion: Array
    rate: Array
    gap: Array
    status: Array
    component_rate: Array
    cap: Array


def curve(
    key: Array,
    belief: Belief,
    *,
    thresholds: ArrayLike | None = None,
    rates: ArrayLike | None = None,
    fractions: ArrayLike | None = None,
    distortion: Distortion | str | Mapping[str, object] = "q_star",
    codebook: Codebook | str | Mapping[str, object] = "shrunk",
    samples: int = 32,
    per_component: bool = False,
    tolerance: float = 1e-3,
) -> Curve:
    """R(D) at `thresholds` or `fractions`, or D(R) at `rates`. All points share one draw of the source.

    Args:
        key: For the source's samples.
        belief: The source.
        thresholds: Values of D. Give one of this and the next two.
        rates: Values of R, in nats.
        fractions: Values of f, for D = Dmin + f (Dmax - Dmin).
        distortion: A spec or an object, as for `VSRL`.
        codebook: Likewise.
        samples: N, the draws that stand in for the belief.
        per_component: On a product, give each component its own channel.
        tolerance: The solver's certified gap, in nats.
    """
    given = {"threshold": thresholds, "rate": rates, "fraction": fractions}
    given = {kind: jnp.atleast_1d(jnp.asarray(values, float)) for kind, values in given.items() if values is not None}
    if len(given) != 1:
        raise InputError("give one of thresholds, rates and fractions")
    ((kind, values),) = given.items()
    for value in np.asarray(values) if is_concrete(values) else ():
        Target.one_of(**{kind: value})
    check_count("samples", samples)
    check_solver(tolerance, MAX_ITERATIONS)
    parts = (DISTORTIONS.build(distortion), CODEBOOKS.build(codebook), Target(kind, values), tolerance)  # type: ignore[arg-type]
    return _curve(key, belief, *parts, samples, per_component)


@functools.partial(jax.jit, static_argnums=(6, 7))
def _curve(
    key: Array,
    belief: Belief,
    distortion: Distortion,
    codebook: Codebook,
    targets: Target,
    tolerance: float,
    samples: int,
    split: bool,
) -> Curve:
    sources, weights = belief.source(key, samples)
    problem = Problem(sources, weights, distortion, targets, tolerance, MAX_ITERATIONS)
    codewords = codebook.codewords(belief, sources)
    shared = component_costs(belief, problem, codebook)[1] if split else problem.costs(codewords)[None]

    def point(target: Target) -> tuple[Array, ...]:
        costs = shared
        if offers(codebook, Refines):  # such codewords depend on the target
            costs = problem.costs(codebook.refine(codewords, replace(problem, target=target)))[None]
        channel, rates = solve_jointly(costs, weights, target, tolerance, MAX_ITERATIONS)
        return channel.threshold, channel.distortion, channel.rate, channel.gap, channel.status, rates

    return Curve(*lax.map(point, targets), cap=jax.scipy.special.entr(weights).sum())  # type: ignore[misc]


def belief_after(key: Array, env: EnvLike, agent: Agent | str, episodes: int) -> Belief:
    """An agent's belief after some episodes.

    Args:
        key: The seed's key.
        env: An environment or a spec.
        agent: An agent or a spec.
        episodes: How many to play.
    """
    state = simulate(key, env, agent, episodes)[0].state
    return state.belief if offers(state, HoldsBelief) else state
