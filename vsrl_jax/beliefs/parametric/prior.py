"""A user's prior as draws and a density over vectors, checked once against its own draws.

Particles move by the density alone. So it must be true wherever the prior draws, and have no mass anywhere else.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.errors import InputError
from vsrl_jax.sampling.bits import split

Parameters = Array | dict[str, Array]
_Density = Callable[[np.ndarray], np.ndarray]  # the log densities of `[_DRAWS, d]` points, on the host

_DRAWS = 2**14
_REPEATS = 4  # a generator with 2^23 values gives one of them this often with a chance of 5e-6
_ROUNDED = 0.01  # the share of the draws that may be rounded to an end of their range
_UNSEEN = 20  # a region that should hold this many draws is empty with a chance of e^-20
_TRIAL_MOVES = 16
_KOLMOGOROV = 2.7  # the statistic of two samples of one law passes this with a chance of 1e-6


class DistraxDistribution(Protocol):
    """What is used of a distribution of distrax or of TensorFlow Probability."""

    def sample(self, *, seed: Array) -> Array: ...

    def log_prob(self, value: Array) -> Array: ...


class NumPyroDistribution(Protocol):
    """What is used of a distribution of NumPyro."""

    def sample(self, key: Array) -> Array: ...

    def log_prob(self, value: Array) -> Array: ...

    @property
    def support(self) -> Callable[[Array], Array]: ...


Distribution = DistraxDistribution | NumPyroDistribution


def _sample(part: Distribution, key: Array) -> Array:
    if "key" in inspect.signature(part.sample).parameters:
        return cast(NumPyroDistribution, part).sample(key=key)
    return cast(DistraxDistribution, part).sample(seed=key)


def _log_prob(part: Distribution, value: Array) -> Array:
    total = part.log_prob(value).sum()
    if offers(part, NumPyroDistribution) and callable(part.support):  # its log_prob looks only if it validates
        return jnp.where(jnp.all(part.support(value)), total, -jnp.inf)
    return total


class ParameterPrior:
    """A prior over *points*. A point is all the parameters as one vector, with a dictionary's keys sorted.

    Attributes:
        draws: Points `[N, d]` from the prior, all with a finite density.
    """

    def __init__(self, prior: Distribution | Mapping[str, Distribution]) -> None:
        self._is_dictionary = isinstance(prior, Mapping)
        self._parts = dict(sorted(prior.items())) if isinstance(prior, Mapping) else {"parameter": prior}
        for part in self._parts.values():
            if missing := [name for name in ("sample", "log_prob") if name not in dir(part)]:
                kind = type(part).__name__
                raise InputError(f"the prior needs {missing[0]}, and a {kind} has none; use distrax's or NumPyro's")
        first = self._draw_parts(jax.random.key(0))
        if not all(jnp.issubdtype(value.dtype, jnp.floating) for value in first.values()):
            raise InputError("the parameters must be continuous; for a few discrete cases use FiniteBelief")
        self._unravel = ravel_pytree(first)[1]
        names = [
            f"{name}{list(index) if index else ''} ({type(self._parts[name]).__name__})"
            for name, value in first.items()
            for index in np.ndindex(value.shape)
        ]

        draws = np.asarray(jax.jit(jax.vmap(self.draw))(split(jax.random.key(0), _DRAWS)))
        _check_continuous(draws, names)
        _check_free(draws)
        density = self._density_on_host(draws)
        self._low, self._high = _hidden_bounds(draws, density, names)

        def bounded_density(points: np.ndarray) -> np.ndarray:
            return np.where(((self._low <= points) & (points <= self._high)).all(1), density(points), -np.inf)

        _check_moves_keep_the_prior(draws, bounded_density, names)
        self.draws = draws[np.isfinite(density(draws))]

    def parameters(self, point: Array) -> Parameters:
        """A point as the array or the dictionary that the user's function takes."""
        parts = self._unravel(point)
        return parts if self._is_dictionary else parts["parameter"]

    @jax.numpy_rank_promotion("allow")  # distrax relies on it
    def _draw_parts(self, key: Array) -> dict[str, Array]:
        keys = split(key, len(self._parts))
        return {name: _sample(part, own) for (name, part), own in zip(self._parts.items(), keys, strict=True)}

    def draw(self, key: Array) -> Array:
        """A point from the prior."""
        return ravel_pytree(self._draw_parts(key))[0]

    @jax.numpy_rank_promotion("allow")
    def _log_probs(self, point: Array) -> Array:
        """What each part says of a point, or minus infinity if that is not finite."""
        values = self._unravel(point)
        logs = jnp.stack([_log_prob(part, values[name]) for name, part in self._parts.items()])
        return jnp.where(jnp.isfinite(logs), logs, -jnp.inf)

    def log_density(self, point: Array) -> Array:
        """Minus infinity outside the prior's support."""
        is_inside = ((self._low <= point) & (point <= self._high)).all()
        return jnp.where(is_inside, self._log_probs(point).sum(), -jnp.inf)

    def _density_on_host(self, draws: np.ndarray) -> _Density:
        """Refuses a prior that has no density at some of its own draws."""
        log_probs = jax.jit(jax.vmap(self._log_probs))
        try:
            is_missing = np.isinf(log_probs(draws))
        except NotImplementedError:
            raise InputError("the prior needs log_prob, and this one does not implement it") from None
        # A draw that was rounded to an end of the support, as one of Beta(0.5, 0.5) can be, may have none.
        is_rounded = ((draws == draws.min(0)) | (draws == draws.max(0))).any(1)
        for row, part in np.argwhere(is_missing & ~is_rounded[:, None])[:1]:
            name = list(self._parts)[part]
            raise InputError(
                f"the log_prob of the prior's {name} ({type(self._parts[name]).__name__}) is NaN or infinite at "
                f"{self._unravel(draws[row])[name]}, which it draws. Give it a log_prob that is right on its whole "
                "support; in a mixture, each component's must be minus infinity outside its own"
            )
        return lambda points: np.asarray(log_probs(points.astype(draws.dtype)), float).sum(1)


def _check_continuous(draws: np.ndarray, names: list[str]) -> None:
    """Refuses a parameter with a value that has a chance of its own. A random walk would leave it and never return."""
    precision = np.finfo(draws.dtype)
    for column, name in zip(draws.T, names, strict=True):
        if not np.isfinite(column).all():
            raise InputError(
                f"the prior's {name} draws values that are not finite in {draws.dtype}. Check its arguments, make it "
                "less vague, or give a prior to the parameter's logarithm"
            )
        values, counts = np.unique(column.astype(float), return_counts=True)
        gaps = np.diff(values, prepend=-np.inf, append=np.inf)
        # Rounding also makes draws repeat, but then other draws are close by.
        is_alone = np.minimum(gaps[:-1], gaps[1:]) > 1000 * precision.eps * np.abs(values) + 1e-20
        is_whole = (values == np.round(values)).all() and np.abs(values).max() * precision.eps < 1
        is_atom = (is_alone & (counts >= _REPEATS)) | is_whole
        if is_atom.any():
            place = np.argmax(counts * is_atom)
            raise InputError(
                f"the parameters must be continuous, but the prior's {name} draws the same value, {values[place]:g}, "
                f"{counts[place]:,} times in {len(column):,}. Leave a fixed parameter out, use FiniteBelief for a few "
                "discrete cases, and for an atom draw a continuous parameter that build clips or rounds"
            )
        for end in (0, -1):
            if counts[end] > _ROUNDED * len(column):
                raise InputError(
                    f"the draws of the prior's {name} underflow or round to {values[end]:g} in {draws.dtype}, "
                    f"{counts[end] / len(column):.0%} of the time. Make it less vague, or give a prior to the "
                    "parameter's logarithm or logit"
                )


def _check_free(draws: np.ndarray) -> None:
    correlations = np.atleast_2d(np.corrcoef(draws.T))
    if np.linalg.matrix_rank(correlations, 1e-6) < draws.shape[1]:
        raise InputError(
            "some of the parameters are fixed by the others, as a Dirichlet's are. Give the prior only free ones, "
            "such as Gamma draws that build divides by their sum"
        )


def _round_bound(ordered: np.ndarray) -> float | None:
    """A round number just below these ascending draws, if there is one too round to be there by chance."""
    window = max(ordered[_UNSEEN] - ordered[0], 1e-30)
    unit = 10.0 ** math.ceil(math.log10(30 * window))
    bound = round(ordered[0] / unit) * unit
    return bound if ordered[0] - window <= np.float32(bound) <= np.float32(ordered[0]) else None


def _hidden_bounds(draws: np.ndarray, density: _Density, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The low and high ends of the support, where a formula goes on past them, as Beta(1, 1)'s does past 0 and 1."""
    own = density(draws)
    has_density = np.isfinite(own)

    def low_end(index: int, sign: int) -> float:
        """That of the parameter times `sign`."""
        ordered = np.sort(sign * draws[:, index].astype(float))
        mirrored = draws.copy()
        mirrored[:, index] = np.clip(2 * sign * ordered[0] - draws[:, index].astype(float), -1e38, 1e38)
        log_ratios = density(mirrored)[has_density] - own[has_density]
        if np.exp(np.minimum(log_ratios, 0)).sum() < _UNSEEN:  # at most the draws that the formula puts past the last
            return -np.inf
        if (bound := _round_bound(ordered)) is None:
            raise InputError(
                f"the draws of the prior's {names[index]} stop near {sign * ordered[0]:.6g}, but its log_prob goes on "
                "past that bound. Make it minus infinity outside the support, or shift the parameter inside build"
            )
        return bound

    lows = [low_end(index, 1) for index in range(len(names))]
    highs = [-low_end(index, -1) for index in range(len(names))]
    return np.array(lows, draws.dtype), np.array(highs, draws.dtype)


def _check_moves_keep_the_prior(draws: np.ndarray, density: _Density, names: list[str]) -> None:
    """Refuses a density of another law than the draws': Metropolis moves by the right one change no distribution."""
    rng = np.random.default_rng(0)
    points = draws.astype(float)
    logs = density(points)
    with np.errstate(invalid="ignore", over="ignore"):
        for _ in range(_TRIAL_MOVES):
            first, second = draws[rng.integers(len(draws), size=(2, len(draws)))]
            proposed = points + (first - second) / len(names) ** 0.5
            proposed_logs = density(proposed)
            is_taken = -rng.exponential(size=len(draws)) < proposed_logs - logs
            points[is_taken] = proposed[is_taken]
            logs[is_taken] = proposed_logs[is_taken]

    for drawn, moved, name in zip(np.sort(draws.T), np.sort(points.T.astype(draws.dtype)), names, strict=True):
        distance = np.abs(np.searchsorted(moved, drawn) - np.searchsorted(drawn, drawn)).max() / len(draws)
        if distance > _KOLMOGOROV * (2 / len(draws)) ** 0.5:
            raise InputError(
                f"the log_prob of the prior's {name} is not the density of its draws. Check the formula, and that it "
                "is minus infinity outside the support"
            )
