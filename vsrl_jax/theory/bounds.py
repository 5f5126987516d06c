"""The paper's bounds, each with what it assumes and whether its proof stands (docs/paper.md).

Their arguments broadcast, and may be traced.
"""

import inspect
from collections.abc import Callable
from typing import ParamSpec

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from vsrl_jax.core.components import component
from vsrl_jax.core.errors import InputError, is_concrete, unknown

Arguments = ParamSpec("Arguments")
_COMMON = ("rewards lie in [0, 1]", "the true MDP is drawn from the prior", "the source is the exact posterior")
_BELLMAN = "the distortion covers all deterministic policies and their values, as `bellman` does"
_Q_STAR = "the distortion is `q_star`"
_RATIO = "the information ratio is at most `ratio` in every episode"
_LOSSLESS = "the threshold is 0, and quantising to `width` loses nothing"
_LEMMA_5 = "Lemma 5"
_THEOREM_4 = "Theorem 4"


@component
class Bound:
    """A bound's value, with its standing.

    Attributes:
        value: The number.
        name: The paper's statement.
        assumptions: What must hold for it to apply.
        failed_proofs: The statements that it rests on and that have a counterexample.
        estimate: Whether any input may have been estimated, in which case it guarantees nothing.
    """

    value: Array
    name: str
    assumptions: tuple[str, ...]
    failed_proofs: tuple[str, ...]
    estimate: bool

    @property
    def label(self) -> str:
        """The name, with every caveat."""
        notes = ["estimate"] * self.estimate + [f"{name} fails" for name in self.failed_proofs]
        return f"{self.name} ({'; '.join(notes)})" if notes else self.name


def _numbers(**inputs: ArrayLike) -> list[Array]:
    for name, value in inputs.items():
        if is_concrete(value) and not np.all(np.asarray(value) >= 0):
            raise InputError(f"{name} must not be negative or NaN, got {value}")
    return [jnp.asarray(value, float) for value in inputs.values()]


_ARGUMENTS = {
    "satisficing_regret": "The total, over the run.",
    "ratio": "A bound on the information ratio that holds in every episode.",
    "rate": "The first episode's R(D), in nats.",
    "episodes": "K.",
    "horizon": "H.",
    "threshold": "D.",
    "states": "S.",
    "actions": "A.",
    "width": "The step to which models are quantised.",
    "delta": "The largest posterior probability, over all models, of lying within D of that model.",
    "loss": "The regret an episode that you will accept.",
    "distortion": "`bellman` or `q_star`.",
    "exact": "Says that no input was estimated. Without it, the result is labelled an estimate.",
}


def _explained(bound: Callable[Arguments, Bound]) -> Callable[Arguments, Bound]:
    """Adds a bound's arguments to its docstring."""
    lines = [f"    {name}: {_ARGUMENTS[name]}" for name in inspect.signature(bound).parameters]
    bound.__doc__ = "\n".join([inspect.getdoc(bound) or "", "", "Args:", *lines])
    return bound


def _learning(ratio: ArrayLike, episodes: ArrayLike, rate: ArrayLike) -> Array:
    ratio, episodes, rate = _numbers(ratio=ratio, episodes=episodes, rate=rate)
    return jnp.sqrt(ratio * episodes * rate)


def _loss(episodes: ArrayLike, horizon: ArrayLike, threshold: ArrayLike, extra_steps: int) -> Array:
    episodes, horizon, threshold = _numbers(episodes=episodes, horizon=horizon, threshold=threshold)
    return 2 * episodes * (horizon + extra_steps) * jnp.sqrt(threshold)


@_explained
def theorem_1(
    *, satisficing_regret: ArrayLike, episodes: ArrayLike, horizon: ArrayLike, threshold: ArrayLike, exact: bool = False
) -> Bound:
    """Bayesian regret <= total satisficing regret + 2 K H sqrt(D)."""
    value = jnp.asarray(satisficing_regret) + _loss(episodes, horizon, threshold, 0)
    return Bound(value, "Theorem 1", (*_COMMON, _BELLMAN), (), not exact)


@_explained
def theorem_2(*, ratio: ArrayLike, rate: ArrayLike, episodes: ArrayLike, exact: bool = False) -> Bound:
    """Total satisficing regret <= sqrt(ratio K R(D))."""
    return Bound(_learning(ratio, episodes, rate), "Theorem 2", (*_COMMON, _RATIO), (_LEMMA_5,), not exact)


@_explained
def theorem_3(
    *, ratio: ArrayLike, episodes: ArrayLike, states: int, actions: int, width: ArrayLike, exact: bool = False
) -> Bound:
    """Bayesian regret <= sqrt(ratio K (S A + S^2 A) log(1 + 4 / width)), the explicit form of appendix H."""
    nats = float(states) * actions * (1 + states) * jnp.log1p(4 / _numbers(width=width)[0])
    assumptions = (*_COMMON, _BELLMAN, _RATIO, _LOSSLESS)
    return Bound(_learning(ratio, episodes, nats), "Theorem 3", assumptions, (_LEMMA_5,), not exact)


@_explained
def theorem_4(
    *, satisficing_regret: ArrayLike, episodes: ArrayLike, horizon: ArrayLike, threshold: ArrayLike, exact: bool = False
) -> Bound:
    """Bayesian regret <= total satisficing regret + 2 K (H + 1) sqrt(D). It is false as stated."""
    value = jnp.asarray(satisficing_regret) + _loss(episodes, horizon, threshold, 1)
    return Bound(value, "Theorem 4", (*_COMMON, _Q_STAR), (_THEOREM_4,), not exact)


@_explained
def theorem_5(
    *,
    ratio: ArrayLike,
    episodes: ArrayLike,
    states: int,
    actions: int,
    horizon: int,
    width: ArrayLike,
    exact: bool = False,
) -> Bound:
    """Bayesian regret <= sqrt(ratio K S A H log(1 + 4 H / width)), the explicit form of appendix K."""
    nats = float(states) * actions * horizon * jnp.log1p(4 * horizon / _numbers(width=width)[0])
    assumptions = (*_COMMON, _Q_STAR, _RATIO, _LOSSLESS)
    return Bound(_learning(ratio, episodes, nats), "Theorem 5", assumptions, (_LEMMA_5, _THEOREM_4), not exact)


def _combined(name: str, assumptions: tuple[str, ...], failed: tuple[str, ...], doc: str) -> Callable[..., Bound]:
    """The corollaries share one formula. Those that rest on Theorem 4 have H + 1 for H."""

    def bound(
        *,
        ratio: ArrayLike,
        rate: ArrayLike,
        episodes: ArrayLike,
        horizon: ArrayLike,
        threshold: ArrayLike,
        exact: bool = False,
    ) -> Bound:
        value = _learning(ratio, episodes, rate) + _loss(episodes, horizon, threshold, int(_THEOREM_4 in failed))
        return Bound(value, name, (*_COMMON, _RATIO, *assumptions), failed, not exact)

    bound.__doc__ = doc
    bound.__name__ = bound.__qualname__ = "_".join(name.lower().split()[:2]).rstrip(",")
    return _explained(bound)


_CAPACITY = "`rate` is the capacity R, and `threshold` the first episode's D(R)"
corollary_1 = _combined(
    "Corollary 1", (_BELLMAN,), (_LEMMA_5,), "Bayesian regret <= sqrt(ratio K R(D)) + 2 K H sqrt(D)."
)
corollary_2 = _combined(
    "Corollary 2", (_Q_STAR,), (_LEMMA_5, _THEOREM_4), "Bayesian regret <= sqrt(ratio K R(D)) + 2 K (H + 1) sqrt(D)."
)
corollary_3 = _combined(
    "Corollary 3", (_BELLMAN, _CAPACITY), (_LEMMA_5,), "Corollary 1 at a capacity R, with D = D(R)."
)
corollary_4 = _combined(
    "Corollary 4", (_Q_STAR, _CAPACITY), (_LEMMA_5, _THEOREM_4), "Corollary 2 at a capacity R, with D = D(R)."
)
conjecture_1 = _combined(
    "Conjecture 1, unproved",
    ("the agent is Compressed-VSRL with `over=sup`, and the threshold is feasible in every episode",),
    (_LEMMA_5, _THEOREM_4),
    "Corollary 2 for Compressed-VSRL. The paper expects a parallel proof and gives none.",
)


@_explained
def lemma_2(*, rate: ArrayLike, delta: ArrayLike, exact: bool = False) -> Bound:
    """A lower bound on the worst chance that a compression's distortion exceeds D: 1 - (R + log 2) / log(1 / delta)."""
    rate, delta = _numbers(rate=rate, delta=delta)
    if is_concrete(delta) and np.any(delta > 1):
        raise InputError(f"delta is a probability, got {delta}")
    value = 1 - (rate + jnp.log(2)) / jnp.abs(jnp.log(delta))
    return Bound(value, "Lemma 2", (_COMMON[0], _COMMON[2]), (), not exact)


@_explained
def threshold_for_loss(loss: ArrayLike, horizon: ArrayLike, distortion: str = "bellman") -> Bound:
    """The D at which the bound's linear term is `loss` an episode, under `bellman` or `q_star`."""
    if distortion not in ("bellman", "q_star"):
        raise unknown("distortion with a bound", distortion, ("bellman", "q_star"))
    proved = distortion == "bellman"
    value = (_numbers(loss=loss)[0] / _loss(1, horizon, 1, 0 if proved else 1)) ** 2
    assumptions = (*_COMMON, _BELLMAN if proved else _Q_STAR)
    return Bound(
        value, f"Threshold from Theorem {1 if proved else 4}", assumptions, (_THEOREM_4,) * (not proved), False
    )
