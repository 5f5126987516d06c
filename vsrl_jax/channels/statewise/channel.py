"""The channel with one small channel for each stage and state. docs/channels.md explains it."""

import dataclasses
import functools
import math
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from vsrl_jax.beliefs.protocols import Belief, HasMean, belief_info
from vsrl_jax.channels.protocols import Decision, Info, given_targets
from vsrl_jax.channels.statewise.decoding import model_with_values
from vsrl_jax.channels.statewise.kernel import PASSES, ActionChannels, decoded, regrets, solve_for
from vsrl_jax.channels.statewise.multiplier import Past, Solver
from vsrl_jax.channels.statewise.on_demand import DecodedValues, OnDemand, term_deviations
from vsrl_jax.channels.visits import ProductVisits, Visits, visits_before
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.clock import Clock, OpenClock, episodes_left
from vsrl_jax.core.components import component, replace, select
from vsrl_jax.core.errors import InputError, check_count, check_number
from vsrl_jax.mdp.planning import QFunction
from vsrl_jax.mdp.policies import AnyPolicy
from vsrl_jax.mdp.products.model import StackedMDP
from vsrl_jax.mdp.products.parts import ProductTrajectory
from vsrl_jax.mdp.products.planning import AdditivePolicy
from vsrl_jax.mdp.protocols import Plannable, Spec, Steps
from vsrl_jax.rate_distortion.channel import Target
from vsrl_jax.sampling.bits import sample_uniform, split
from vsrl_jax.xla.lanes import elementwise, with_trailing_axes

_LOOKAHEAD = 16  # times the episodes played; with less, long runs got stuck
_OLDEST = 4  # episodes that a sample is kept for by default; older ones are of a stale posterior, and raise regret
_FEWEST_FRESH = 4


@component
class StatewiseState:
    """A belief, with samples of its Q*.

    Attributes:
        belief: The posterior.
        samples: `[A, N, H, S]`, the newest first. On a product that is planned additively, `[H, C, S, A, N]`.
        drawn: Whether there are any yet.
        visits: How often each action was taken in each state.
        episodes: How many it has played.
        episodes_left: How many it expected when it last planned.
        past: What the samples have shown at each stage and state. An additive planner has only `widest`, `[H, C, S]`.
    """

    belief: Belief
    samples: Array
    drawn: Array
    visits: Visits
    episodes: Array
    episodes_left: Array
    past: Past = Past()

    @property
    def is_additive(self) -> bool:
        """Whether the samples are the terms of an additive planner, and no table."""
        return self.samples.ndim == 5

    def with_newest(self, newest: Array) -> Self:
        """With these samples in place of the oldest. In the first episode, copies of them fill every place."""
        if self.is_additive:
            samples = _shifted_in(4, newest, self.samples, self.drawn)
        else:
            samples = elementwise(functools.partial(_shifted_in, 1), 2, 2, 0)(
                newest, self.samples, with_trailing_axes(self.drawn, 2)
            )
        return replace(self, samples=samples, drawn=jnp.ones((), bool))


def _shifted_in(axis: int, newest: Array, samples: Array, drawn: Array) -> Array:
    fresh = newest.shape[axis]
    count = samples.shape[axis]
    copies = jnp.concatenate([newest] * math.ceil(count / fresh), axis)
    kept, copies = (lax.slice_in_dim(x, 0, count - fresh, axis=axis) for x in (samples, copies))
    return jnp.concatenate([newest, jnp.where(lax.broadcast_to_rank(drawn, kept.ndim), kept, copies)], axis)


def draw_samples(key: Array, belief: Belief, count: int) -> tuple[Plannable, Array]:
    """Models, and their values in the layout of a state's `samples`."""
    keys = split(key, 2 * count)
    models = jax.vmap(belief.sample)(keys[:count])
    if isinstance(models, StackedMDP) and not models.spec.exact:
        plans = jax.vmap(StackedMDP.best_policy, out_axes=-1)(models, keys[count:])
        return models, cast(AdditivePolicy, plans).q
    return models, jax.vmap(lambda model: model.optimal_q())(models).transpose(3, 0, 1, 2)


class Tabulated(NamedTuple):
    """One episode's `channels`, solved at every stage and state. M* is the first of the fresh `models`.

    `fit` has the records of how they meet a target, if there is one.
    """

    state: StatewiseState
    models: Plannable
    channels: ActionChannels
    fit: Info

    def sample(self, key: Array) -> Plannable:
        return select(self.models, 0)

    def draw(self, key: Array, source: Plannable) -> QFunction:
        uniforms = sample_uniform(key, self.channels.rate.shape)
        return QFunction(jnp.moveaxis(decoded(self.state.samples, self.channels.probs, uniforms), 0, -1))

    def decision(self, source: Plannable, codeword: QFunction, policy: AnyPolicy) -> Decision:
        belief = self.state.belief
        model = model_with_values(belief.mean(), codeword.q) if offers(belief, HasMean) else codeword
        return Decision(source, model, policy, state_rate=self.channels.rate.mean(0))

    def outcome(self, codeword: QFunction) -> tuple[StatewiseState, Info]:
        totals = {name: values.sum() for name, values in self.channels.figures().items()}
        return self.state, totals | self.fit | belief_info(self.state.belief)


class Deferred(NamedTuple):
    """The same on a large product, where the figures wait for the episode."""

    state: StatewiseState
    models: Plannable
    channels: OnDemand

    def sample(self, key: Array) -> Plannable:
        return select(self.models, 0)

    def draw(self, key: Array, source: Plannable) -> DecodedValues:
        return self.channels.sent(key)

    def decision(self, source: Plannable, codeword: DecodedValues, policy: AnyPolicy) -> Decision:
        return Decision(source, codeword, policy)

    def outcome(self, codeword: DecodedValues) -> tuple[StatewiseState, Info]:
        return self.state, belief_info(self.state.belief)


@component
class StatewiseChannel:
    """A channel from samples of Q* to an action, at each stage and state (ours). Its distortion is the regret.

    By default each one has the least rate + b x distortion, at a multiplier b that follows from the episodes left.
    In place of that rule, give one of `multiplier`, `threshold` and `rate`.

    Attributes:
        samples: N, how many posterior samples of Q* it keeps.
        scale: Of the default b, which is scale x sqrt(visits to come / variance of one observation). By default it
            is sqrt(2 ln A / A), where A actions are plausible. A huge one gives PSRL, and 0 the
            greedy policy of the mean Q*.
        fresh: How many of the samples are drawn anew in each episode. By default a quarter, and at least 4.
        budget: How many episodes it has to spend. By default the run's length, and then a longer run starts again.
        anytime: Has no budget. After k episodes it takes 16 k + states x actions to be left.
        multiplier: b. The least rate + b x distortion (ours).
        threshold: D. The least rate with expected distortion at most D (Algorithm 2).
        rate: R, in nats. The least distortion at rate at most R, in every episode (ours).
    """

    _: dataclasses.KW_ONLY
    samples: int = 16
    scale: float | None = None
    fresh: int | None = None
    budget: int | None = None
    anytime: bool = False
    multiplier: float | None = None
    threshold: float | None = None
    rate: float | None = None

    def __post_init__(self) -> None:
        check_count("samples", self.samples)
        check_count("fresh", self.fresh_samples, 1, self.samples)
        check_number("scale", self.scale, 0)
        if self.budget is not None:
            check_count("budget", self.budget)
            if self.anytime:
                raise InputError("budget and anytime each say how many episodes are left; give one of them")
        if target := self._target:
            of_rule = {"budget": self.budget is not None, "anytime": self.anytime, "scale": self.scale is not None}
            for name in (name for name, is_given in of_rule.items() if is_given):
                raise InputError(f"a fixed {target.kind} leaves nothing for {name} to set; give one of them")

    @property
    def _target(self) -> Target | None:
        if not given_targets(self):
            return None
        return Target.one_of(multiplier=self.multiplier, threshold=self.threshold, rate=self.rate)

    @property
    def _total(self) -> Target | None:
        """The target, if it is a sum over all the stages and states."""
        return self._target if self.multiplier is None else None

    @property
    def fresh_samples(self) -> int:
        """`fresh`, or its default."""
        usual = max(math.ceil(self.samples / _OLDEST), min(_FEWEST_FRESH, self.samples))
        return usual if self.fresh is None else self.fresh

    def init(self, belief: Belief, spec: Spec) -> StatewiseState:
        """The agent's state before any episode."""
        like = jax.eval_shape(lambda key: draw_samples(key, belief, self.samples)[1], jax.random.key(0))
        state = StatewiseState(
            belief,
            samples=jnp.zeros(like.shape, like.dtype),
            drawn=jnp.zeros((), bool),
            visits=visits_before(belief, spec),
            episodes=jnp.zeros((), jnp.int32),
            episodes_left=jnp.zeros(()),
        )
        if state.is_additive and self._total:
            raise InputError(
                f"a {self._total.kind} is a sum over all the states, and this product has too many; "
                "give a multiplier or a scale"
            )
        if state.is_additive:
            return replace(state, past=Past(jnp.zeros(like.shape[:3]), jnp.ones((), bool)))
        actions, _, *places = like.shape
        return replace(state, past=Past(jnp.zeros(places), jnp.zeros((actions, *places), bool)))

    def _episodes_left(self, state: StatewiseState, clock: Clock | None) -> Array:
        has_no_end = self.budget is None and (clock is None or isinstance(clock, OpenClock))
        if self.anytime or has_no_end or given_targets(self):
            cells = math.prod(state.visits.counts.shape[-2:])
            return _LOOKAHEAD * state.episodes.astype(float) + cells
        return episodes_left(self.budget, clock, state.episodes)

    def _solver(self, state: StatewiseState) -> Solver:
        return Solver(self.fresh_samples, self.multiplier, self.scale, state.episodes_left)

    def _on_demand(self, state: StatewiseState) -> OnDemand:
        return OnDemand(
            self._solver(state), state.samples, cast(ProductVisits, state.visits), jnp.asarray(state.past.widest)
        )

    def compute(self, key: Array, state: StatewiseState, clock: Clock | None) -> Tabulated | Deferred:
        """The coming episode's channels."""
        models, newest = draw_samples(key, state.belief, self.fresh_samples)
        state = replace(state.with_newest(newest), episodes_left=self._episodes_left(state, clock))
        if state.is_additive:
            widest = jnp.maximum(state.past.widest, term_deviations(state.samples))
            state = replace(state, past=state.past._replace(widest=widest))
            return Deferred(state, models, self._on_demand(state))
        if self._total:
            fit = solve_for(regrets(state.samples), self._total, self.fresh_samples, PASSES)
            return Tabulated(state, models, fit.channels, {"multiplier": fit.multiplier, "miss": fit.miss})
        channels, past = self._solver(state).solve(state.samples, *state.visits.everywhere(), state.past)
        return Tabulated(replace(state, past=past), models, channels, {})

    def review(self, state: StatewiseState, trajectory: Steps) -> Info:
        """On a large product, the figures of the states that an episode met."""
        if not state.is_additive:
            return {}
        return self._on_demand(state).figures_along(cast(ProductTrajectory, trajectory))

    def update(self, key: Array, state: StatewiseState, trajectory: Steps) -> StatewiseState:
        """The state after an episode."""
        belief = state.belief.update(key, trajectory)
        return replace(state, belief=belief, visits=state.visits.after(trajectory, belief), episodes=state.episodes + 1)
