"""Many small Blahut-Arimoto problems at once, in a fixed number of passes. docs/methods.md has the certificate.

Codewords come first, then sources, and every further axis numbers the problems. So the problems fill the vector
lanes, and no loop waits for the slowest of them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from vsrl_jax.xla import loops
from vsrl_jax.xla.fusion import contract, max_over, sum_over, unfused

_LEAST_USE = 1e-12  # of a codeword, so that no row's total is 0 and a dropped codeword can return


class Channels(NamedTuple):
    """One channel for each problem.

    Attributes:
        probs: `[M, N, ...]`, the chance of each codeword given each source.
        marginal: `[M, ...]`, the chance of each codeword.
        gap: `[...]`, a bound in nats on how far its rate + mean cost is above the least possible.
    """

    probs: Array
    marginal: Array
    gap: Array

    def divergences(self, sources: slice = slice(None)) -> Array:
        """What each source's codeword tells, in nats, `[N, ...]`. Their mean is the rate."""
        probs = self.probs[:, sources]
        odds = jnp.where(probs > 0, probs / jnp.maximum(self.marginal[:, None], 1e-37), 1)
        return jnp.maximum(contract(probs, jnp.log(odds), 0), 0)


def solve_each(costs: Array, weights: Array | None, passes: int, double_steps: bool = False) -> Channels:
    """The channels of least rate + mean cost, as near as so many passes come from an even start.

    Args:
        costs: `[M, N, ...]`, in nats. Each source's least must be 0.
        weights: `[N, ...]`, the sources' probabilities; `None` if they are equal.
        passes: How often to update the codewords' chances.
        double_steps: Whether each pass but the last stands for two plain ones, which about halves their number.
            Where the costs are large a double step swings about the answer, and the last one settles it.
    """
    kernel = unfused(jnp.exp(-costs))

    def evaluate(guess: Array) -> tuple[Array, Array]:
        """One over each source's total, and the factor by which a plain step multiplies the guess."""
        inverse = unfused(1 / contract(kernel, guess[:, None], 0))
        if weights is None:
            return inverse, unfused(contract(kernel, inverse[None], 1) / len(inverse))
        return inverse, unfused(contract(kernel, (weights * inverse)[None], 1))

    def step(index: Array, guess: Array) -> Array:
        growth = evaluate(guess)[1]
        guess = guess * (jnp.where(index < passes - 1, growth**2, growth) if double_steps else growth)
        return jnp.maximum(guess / sum_over(guess, 0)[None], _LEAST_USE)

    problems = costs.shape[2:] if weights is None else jnp.broadcast_shapes(costs.shape[2:], weights.shape[1:])
    guess = loops.fori_loop(0, passes, step, jnp.full((len(costs), *problems), 1 / len(costs), kernel.dtype))
    inverse, growth = evaluate(guess)
    marginal = guess * growth
    log_growth = jnp.log(jnp.maximum(growth, 1e-30))
    gap = max_over(log_growth, 0) - contract(marginal, log_growth, 0)
    return Channels(kernel * guess[:, None] * inverse[None], marginal, jnp.maximum(gap, 0))
