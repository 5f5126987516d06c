"""A posterior over a model's parameters, and how it learns from an episode or a log."""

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
from vsrl_jax.core.components import assign, component, replace
from vsrl_jax.core.errors import InputError, check_count
from vsrl_jax.mdp.noise import BernoulliNoise
from vsrl_jax.mdp.protocols import MDPSpec, Spec, Steps, largest_size, reward_unit
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.sampling.bits import fold_in, sample_uniform, split
from vsrl_jax.xla.meshes import on_host, per_device

_COARSEST = 0.25  # nats by which the prior's log density may be rounded where the particles are


def _moves_per_round(parameters: int) -> int:
    """A random walk needs them in proportion to the dimension."""
    return max(4, 4 * parameters // 5)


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
    effective: Array  # of the earlier points, under the weights of the new evidence
    is_explained: Array
    is_settled: Array


@component
class ParametricBelief:
    """A posterior over a few parameters of a model, as particles that are resampled and moved after each episode.

    It is also an environment, which draws its true model from the same prior. Parameters whose model is invalid,
    as with a chance above 1, are cut out of the prior.

    Args:
        prior: A distribution of distrax or NumPyro over an array, or a dictionary of them.
        build: From such parameters to a `TabularMDP`. It must work under `jit`.
        particles: How many each seed has.
        log: Steps to learn from before the first episode: a file, a DataFrame or a dictionary of arrays.

    Attributes:
        parameters: The particles, equally weighted, as `[particles, ...]` or a dictionary of such.
        pool: More of them, as vectors. Until its first episode a seed draws from these, and then it takes its own.
        is_exact: Whether there are no data in the pool, so that the prior itself can be drawn from.
        effective_particles: How many the last episode would have left, had it been taken in one step.
        unexplained: How many episodes no parameters were found to explain. They are ignored.
        unsettled: After how many episodes the particles did not reach the posterior.
    """

    family: Family
    spec: MDPSpec
    parameters: Parameters
    pool: Array
    is_exact: bool
    evidence: Evidence
    episodes: Array
    effective_particles: Array
    unexplained: Array
    unsettled: Array | float = 0.0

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
                parameters=jax.vmap(family.prior.parameters)(pool[:particles]),
                pool=pool,
                is_exact=True,
                evidence=Evidence.none(spec),
                episodes=zero,
                effective_particles=jnp.asarray(particles, float),
                unexplained=zero,
                unsettled=zero,
            )
            if log is not None:
                assign(self, **vars(self.after(read_log(log), spec)))

    @property
    def points(self) -> Array:
        """The particles as vectors, `[particles, d]`. A dictionary's arrays are joined in the order of its keys."""
        return jax.vmap(lambda one: ravel_pytree(one)[0])(self.parameters)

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
        return self.family.model(jnp.where(self.episodes > 0, _any_of(key, self.points), self._first_point(key)))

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

    def _learned(self, key: Array, points: Array, wants_draws: Array, new: Evidence, moves_per_round: int) -> _Learned:
        """The points after new evidence. If it rules them all out, they start again from the prior, with all of it."""
        family = self.family
        everything = self.evidence.plus(new)
        draw_key, move_key = split(key)

        def log_likelihood_of_everything(point: Array) -> Array:
            model = family.model(point)
            is_possible = family.log_prior(point, model) > -jnp.inf
            return moves.finite_or_impossible(jnp.where(is_possible, everything.log_likelihood(model), -jnp.inf))

        gain = moves.finite_or_impossible(jax.vmap(lambda point: new.log_likelihood(family.model(point)))(points))
        has_survivors = jnp.isfinite(gain).any()
        effective = jnp.where(has_survivors, moves.effective(gain), 0)
        starts_again = wants_draws | ~has_survivors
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
        return _Learned(points, effective, has_survivors | has_draws, is_settled & is_precise)

    @per_device
    def update(self, key: Array, trajectory: Steps) -> Self:
        """The posterior after one more episode."""
        check_steps(self.spec, trajectory)
        own_key, learn_key = split(key)
        count, size = self.points.shape
        is_first = self.episodes == 0
        points = jnp.where(is_first, _any_of(own_key, self.pool, (count,)), self.points)
        new = Evidence.of_episode(self.spec, trajectory)
        learned = self._learned(learn_key, points, is_first & self.is_exact, new, _moves_per_round(size))
        return replace(
            self,
            parameters=jax.vmap(self.family.prior.parameters)(learned.points),
            evidence=_either(learned.is_explained, self.evidence.plus(new), self.evidence),
            episodes=self.episodes + 1,
            effective_particles=learned.effective,
            unexplained=self.unexplained + ~learned.is_explained,
            unsettled=self.unsettled + ~learned.is_settled,
        )

    def after(self, log: Log, environment: Spec) -> Self:
        """The posterior after a log, whose states and actions may have the names that the `environment` gives them."""
        new = Evidence.of_log(LoggedSteps.of(log, self.spec, environment))
        count, size = self.points.shape
        start = jnp.resize(self.points, self.pool.shape) if self.episodes else self.pool
        learn = jax.jit(self._learned, static_argnums=4)
        learned = learn(jax.random.key(0), start, jnp.asarray(False), new, 4 * _moves_per_round(size))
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
            parameters=jax.vmap(self.family.prior.parameters)(learned.points[:: POOL // count][:count]),
            pool=learned.points,
            is_exact=False,
            evidence=self.evidence.plus(new),
            episodes=jnp.zeros_like(self.episodes),
        )
