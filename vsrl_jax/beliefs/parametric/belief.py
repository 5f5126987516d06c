"""A posterior over a model's parameters, and how it learns from an episode or a log."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from vsrl_jax.beliefs.checks import check_range, check_same_table, check_steps
from vsrl_jax.beliefs.finite import mean_model
from vsrl_jax.beliefs.logs.reading import Log, LogLike, read_log
from vsrl_jax.beliefs.logs.steps import LoggedSteps
from vsrl_jax.beliefs.parametric import moves
from vsrl_jax.beliefs.parametric.evidence import Evidence
from vsrl_jax.beliefs.parametric.family import POOL, Family
from vsrl_jax.beliefs.parametric.prior import Distribution, Parameters
from vsrl_jax.beliefs.protocols import plug_in_source
from vsrl_jax.core.components import assign, component, replace, select
from vsrl_jax.core.errors import InputError, check_count
from vsrl_jax.mdp.noise import BernoulliNoise
from vsrl_jax.mdp.protocols import MDPSpec, Spec, Steps, largest_size, reward_unit
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import fold_in, sample_uniform, split
from vsrl_jax.xla.backends import in_turn_on_cpu
from vsrl_jax.xla.meshes import on_host, per_device

_COARSEST = 0.25  # nats by which the prior's log density may be rounded where the particles are
_FINEST = 1e-3  # nats by which an episode's log likelihood may be rounded, if it is only to change the weights
_EVEN = 0.7  # the least share of effective particles that may go on with weights, and without moves


def _moves_per_round(parameters: int) -> int:
    """A random walk needs them in proportion to the dimension."""
    return max(8, 8 * parameters // 5)


def _as_vectors(parameters: Parameters) -> Array:
    return jax.vmap(lambda one: ravel_pytree(one)[0])(parameters)


def _any_of(key: Array, points: Array, shape: tuple[int, ...] = ()) -> Array:
    return points[(sample_uniform(key, shape) * len(points)).astype(int)]


def _either(condition: Array, if_so: Evidence, if_not: Evidence) -> Evidence:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), if_so, if_not)


class _Posterior(NamedTuple):
    """What the particles follow while `new` evidence joins the `old`. Likelihoods are relative to the `reference`'s."""

    family: Family
    old: Evidence
    new: Evidence
    reference: TabularMDP

    def gain(self, point: Array) -> Array:
        return self.new.log_likelihood(self.family.model(point), self.reference)

    def log_density(self, point: Array, heat: Array) -> Array:
        model = self.family.model(point)
        log_likelihood = self.old.tempered_log_likelihood(self.new, heat, model, self.reference)
        return self.family.log_prior(point, model) + log_likelihood


class _Learned(NamedTuple):
    points: Array
    is_explained: Array
    is_settled: Array


@component
class ParametricBelief:
    """A posterior over a few parameters of a model, as particles that are weighted, resampled and moved.

    It is also an environment, which draws its true model from the same prior. Parameters whose model is invalid,
    as with a chance above 1, are cut out of the prior.

    Args:
        prior: A distribution of distrax or NumPyro over an array, or a dictionary of them.
        build: From such parameters to a `TabularMDP`. It must work under `jit`.
        particles: How many each seed has.
        log: Steps to learn from before the first episode: a file, a DataFrame or a dictionary of arrays.

    Attributes:
        weighted_parameters: The particles, as `[particles, ...]` or a dictionary of such. `parameters` gives the
            same posterior with equal weights.
        pool: More of them, as vectors. Until its first episode a seed draws from these, and then it takes its own.
        is_exact: Whether there are no data in the pool, so that the prior itself can be drawn from.
        effective_particles: How many the last episode would have left, had it been taken in one step.
        unexplained: How many episodes no parameters were found to explain. They are ignored.
        unsettled: After how many episodes the particles did not reach the posterior.
        log_weights: `[particles]`, from the episodes since they last moved, up to a constant.
    """

    family: Family
    spec: MDPSpec
    weighted_parameters: Parameters
    pool: Array
    is_exact: bool
    evidence: Evidence
    episodes: Array
    effective_particles: Array
    unexplained: Array
    unsettled: Array | float = 0.0
    log_weights: Array | float = 0.0

    def __init__(
        self,
        prior: Distribution | Mapping[str, Distribution],
        build: Callable[[Parameters], TabularMDP],
        particles: int = 64,
        log: LogLike | None = None,
    ) -> None:
        check_count("particles", particles, 4, POOL)
        with on_host():
            family = Family(prior, build)
            spec = family.example.spec
            pool = jnp.asarray(family.draws)
            if spec.reward_range is None:  # that of the prior, and not of one draw
                sizes = jax.vmap(lambda point: reward_unit(family.model(point).spec))(pool[:64])
                spec = replace(spec, reward_scale=largest_size([sizes]))
            zero = jnp.zeros((), jnp.int32)
            assign(
                self,
                family=family,
                spec=spec,
                weighted_parameters=jax.vmap(family.prior.parameters)(pool[:particles]),
                pool=pool,
                is_exact=True,
                evidence=Evidence.none(spec),
                episodes=zero,
                effective_particles=jnp.asarray(particles, float),
                unexplained=zero,
                unsettled=zero,
                log_weights=jnp.zeros(particles),
            )
            if log is not None:
                assign(self, **vars(self.after(read_log(log), spec)))

    @property
    def _weights(self) -> Array:
        count = len(jax.tree.leaves(self.weighted_parameters)[0])
        return jax.nn.softmax(jnp.broadcast_to(self.log_weights, (count,)))

    @property
    def parameters(self) -> Parameters:
        """Equally weighted particles, as `[particles, ...]` or a dictionary of such."""
        return select(self.weighted_parameters, moves.systematic(None, self._weights, len(self._weights)))

    @property
    def points(self) -> Array:
        """The same as vectors, `[particles, d]`. A dictionary's arrays are joined in the order of its keys."""
        return _as_vectors(self.parameters)

    @property
    def visits(self) -> Array:
        """The steps learned from in each cell, a log's included: `[S, A]`, or `[H, S, A]` if stages are apart."""
        return self.evidence.visits

    def init(self, spec: Spec) -> Self:
        """Itself, once its models are seen to fit the environment."""
        check_same_table(self.spec, spec)
        if isinstance(self.family.example.noise, BernoulliNoise):
            check_range(self.spec, spec)
        return self

    def _first_point(self, key: Array) -> Array:
        """A point of the belief before any episode."""
        if not self.is_exact:
            return _any_of(key, self.pool)
        point = self.family.prior.draw(key)
        return jnp.where(self.family.is_valid(self.family.model(point)), point, _any_of(fold_in(key, POOL), self.pool))

    def sample(self, key: Array) -> TabularMDP:
        """The model of one particle."""
        (point,) = _as_vectors(self.weighted_parameters)[moves.systematic(key, self._weights, 1)]
        return self.family.model(jnp.where(self.episodes > 0, point, self._first_point(key)))

    def mean(self) -> TabularMDP:
        """The model whose tables are the particles' means."""
        models = jax.vmap(self.family.model)(self.points)
        return mean_model(models, lambda table: table.mean(0))

    source = plug_in_source

    def info(self) -> dict[str, Array]:
        """What an agent records of this belief."""
        return {
            "effective_particles": self.effective_particles,
            "unexplained": self.unexplained,
            "unsettled": jnp.asarray(self.unsettled),
        }

    def _gain(self, points: Array, log_likelihood: Callable[[TabularMDP], Array]) -> Array:
        """Each point's log likelihood under some new evidence."""
        return moves.finite_or_impossible(jax.vmap(lambda point: log_likelihood(self.family.model(point)))(points))

    def _learned(
        self, key: Array, points: Array, gain: Array, starts_again: Array, new: Evidence, moves_per_round: int
    ) -> _Learned:
        """Equally weighted points after new evidence, from such points before it.

        With `starts_again` they start from the prior, with all the evidence. Otherwise, where no `gain` is finite,
        they stay as they are, at no cost.
        """
        family = self.family
        everything = self.evidence.plus(new)
        draw_key, move_key = split(key)

        def log_likelihood_of_everything(point: Array) -> Array:
            model = family.model(point)
            is_possible = family.log_prior(point, model) > -jnp.inf
            return moves.finite_or_impossible(jnp.where(is_possible, everything.log_likelihood(model), -jnp.inf))

        drawn, drawn_gain = moves.possible_draws(
            draw_key, family.prior.draw, log_likelihood_of_everything, self.pool, len(points), starts_again
        )
        has_draws = jnp.isfinite(drawn_gain).any()
        old = _either(has_draws, Evidence.none(self.spec), self.evidence)
        added = _either(has_draws, everything, new)

        def target_near(point: Array) -> _Posterior:
            return _Posterior(family, old, added, family.model(point))

        points = jnp.where(has_draws, drawn, points)
        gain = jnp.where(has_draws, drawn_gain, gain)
        points, is_settled = moves.tempered(move_key, target_near, points, gain, moves_per_round)
        is_precise = jnp.abs(family.prior.log_density(points[0])) * jnp.finfo(points.dtype).eps < _COARSEST
        return _Learned(points, jnp.isfinite(gain).any(), is_settled & is_precise)

    def _after_episode(self, key: Array, trajectory: Steps) -> dict[str, Parameters | Evidence]:
        """The fields that an episode changes. While the weights stay nearly even, the particles do not move."""
        own_key, resample_key, learn_key = split(key, 3)
        points = _as_vectors(self.weighted_parameters)
        count, size = points.shape
        is_first = self.episodes == 0
        points = jnp.where(is_first, _any_of(own_key, self.pool, (count,)), points)
        new = Evidence.of_episode(self.spec, trajectory)
        gain = self._gain(points, functools.partial(new.log_likelihood_of_episode, trajectory))
        log_weights = self.log_weights + gain - gain.max()
        is_precise = jnp.abs(gain.max()) * jnp.finfo(gain.dtype).eps < _FINEST
        stays = ~is_first & is_precise & (moves.effective(log_weights) >= _EVEN * count)

        kept = moves.systematic(resample_key, self._weights, count)
        has_survivors = jnp.isfinite(gain[kept]).any()
        starts_again = ~stays & ((is_first & self.is_exact) | ~has_survivors)
        gain_to_follow = jnp.where(stays, -jnp.inf, gain[kept])
        learned = self._learned(learn_key, points[kept], gain_to_follow, starts_again, new, _moves_per_round(size))
        is_explained = stays | learned.is_explained
        return {
            "weighted_parameters": jax.vmap(self.family.prior.parameters)(jnp.where(stays, points, learned.points)),
            "log_weights": jnp.where(stays, log_weights - log_weights.max(), 0),
            "evidence": _either(is_explained, self.evidence.plus(new), self.evidence),
            "effective_particles": jnp.where(has_survivors, moves.effective(gain[kept]), 0),
            "unexplained": self.unexplained + ~is_explained,
            "unsettled": self.unsettled + ~learned.is_settled,
        }

    @per_device
    def update(self, key: Array, trajectory: Steps) -> Self:
        """The posterior after one more episode."""
        check_steps(self.spec, trajectory)
        # Most episodes need no moves, which would save nothing if each seed waited for any that does.
        changes = in_turn_on_cpu(ParametricBelief._after_episode)(self, key, trajectory)
        return replace(self, episodes=self.episodes + 1, **changes)

    def after(self, log: Log, environment: Spec) -> Self:
        """The posterior after a log, whose states and actions may have the names that the `environment` gives them."""
        new = Evidence.of_log(LoggedSteps.of(log, self.spec, environment))
        count, size = self.points.shape

        def learn(start: Array, new: Evidence) -> _Learned:
            gain = self._gain(start, new.log_likelihood)
            is_ruled_out = ~jnp.isfinite(gain).any()
            return self._learned(jax.random.key(0), start, gain, is_ruled_out, new, 2 * _moves_per_round(size))

        learned = jax.jit(learn)(jnp.resize(self.points, self.pool.shape) if self.episodes else self.pool, new)
        if not learned.is_explained:
            raise InputError(f"no parameters that the prior draws could have made the log ({log.name})")
        if not learned.is_settled:
            raise InputError(
                f"the particles did not reach the posterior after the log ({log.name}), and stopped near "
                f"{learned.points[0].tolist()}. If that is far out in the prior's tail, check the units of both, or "
                "widen the prior. Otherwise try JAX_ENABLE_X64=1"
            )
        return replace(
            self,
            weighted_parameters=jax.vmap(self.family.prior.parameters)(learned.points[:: POOL // count][:count]),
            log_weights=jnp.zeros(count),
            pool=learned.points,
            is_exact=False,
            evidence=self.evidence.plus(new),
            episodes=jnp.zeros_like(self.episodes),
        )
