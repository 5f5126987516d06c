"""The Gaussian channel: water-filling on a belief's backups, to one level that meets a target. See docs/channels.md."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.beliefs.protocols import Belief, belief_info
from vsrl_jax.channels.gaussian.backups.protocols import Backups
from vsrl_jax.channels.gaussian.backups.sources import MAX_SAMPLES, SAMPLES, backups_of
from vsrl_jax.channels.protocols import Decision, Info, Targets, given_targets
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import component, replace
from vsrl_jax.core.errors import check_count, check_number
from vsrl_jax.mdp.policies import AnyPolicy
from vsrl_jax.mdp.protocols import Plannable, Spec, Steps
from vsrl_jax.rate_distortion.channel import Capacity, Target
from vsrl_jax.rate_distortion.water import cell_rates, fill_at, log_level_for
from vsrl_jax.sampling.bits import sample_normal

# A backup of infinite variance carries at most this many nats more than a Gaussian of its scale (docs/methods.md).
HEAVY_NATS = 1.5


def _log_level(variances: Array, target: Target, spent: Array) -> Array:
    """The level that meets a target, once `spent` nats of any allowed rate are gone."""
    if isinstance(capacity := target.value, Capacity):
        first = _log_level(variances, Target("rate", capacity.rate), spent)
        return jnp.where(capacity.fixed, log_level_for(variances, "threshold", capacity.threshold), first)
    value = jnp.asarray(target.value, float)
    return log_level_for(variances, target.kind, jnp.maximum(value - spent, 0) if target.kind == "rate" else value)


def _affordable(heavy: Array, target: Target, turn: Array | int) -> Array:
    """The heavy backups whose extra nats a target allows. If those are not all, they take turns."""
    if isinstance(capacity := target.value, Capacity):
        allowed = jnp.where(capacity.fixed, jnp.inf, capacity.rate)
    elif target.kind == "rate":
        allowed = jnp.asarray(target.value, float)
    else:
        return heavy
    count = jnp.maximum(heavy.sum(), 1)
    room = jnp.minimum(allowed / HEAVY_NATS, count).astype(int)
    places = jnp.cumsum(heavy.ravel()).reshape(heavy.shape)
    return heavy & ((places + turn % count * room) % count < room)


class FilledChannel(NamedTuple):
    """Sends each backup above the level through Gaussian noise, and leaves the others at their posterior means.

    Attributes:
        backups: The source.
        level: L, for all the backups or for each.
        gain: For each backup, the a of y' = m + a (y - m) + N(0, a min(variance, L)).
        rates: For each backup, a bound in nats on what its output tells of M*.
        rate: Their sum.
        distortion: The expected summed squared error of the outputs.
    """

    backups: Backups
    level: Array
    gain: Array
    rates: Array
    rate: Array
    distortion: Array

    @classmethod
    def meeting(cls, target: Target, backups: Backups, depth: Array | float = 0.0, turn: Array | int = 0) -> Self:
        """The channel that meets a target.

        Args:
            target: The point on the rate-distortion curve.
            backups: The source.
            depth: Is then taken off the logarithm of the level.
            turn: Chooses among the backups of infinite variance, if a rate cannot pay for them all.
        """
        variances = backups.variances
        heavy = backups.heavy
        extra = jnp.zeros(())
        lost = jnp.zeros(())
        if heavy is not None:
            sent = _affordable(heavy, target, turn)
            variances = jnp.where(heavy & ~sent, 0, variances)
            extra = HEAVY_NATS * sent
            lost = jnp.where((heavy & ~sent).any(), jnp.inf, 0)
        log_level = _log_level(variances, target, extra.sum()) - depth
        fill = fill_at(variances, log_level)
        # Shrinking a backup of infinite variance would give an infinite error.
        gain = jnp.where(extra > 0, 1, fill.gain)
        rates = cell_rates(variances, log_level) + extra
        return cls(backups, fill.level, gain, rates, fill.rate + extra.sum(), fill.distortion + lost)

    @classmethod
    def at(cls, backups: Backups, levels: Array) -> Self:
        """The channel with a level for each backup. It has the least rate + the sum of squared error / (2 x level)."""
        variances = backups.variances
        heavy = backups.heavy
        rates = cell_rates(variances, jnp.log(levels))
        gain = -jnp.expm1(-2 * rates)
        if heavy is not None:
            gain = jnp.where(heavy, 1, gain)
            rates = rates + HEAVY_NATS * heavy
        return cls(backups, levels, gain, rates, rates.sum(), jnp.minimum(variances, levels).sum())

    def records(self) -> dict[str, Array]:
        """What an agent records of this channel."""
        records = {"rate": self.rate, "distortion": self.distortion, "threshold": self.distortion}
        records["modelled"] = self.share_modelled
        if (rates := self.backups.by_component(self.rates)) is not None:
            records["component_rate"] = rates
        return records

    @property
    def modelled(self) -> Array:
        """Marks the backups that are sent."""
        return self.gain > 0

    @property
    def share_modelled(self) -> Array:
        """The share of the backups that are sent."""
        return self.modelled.sum(dtype=float) / self.backups.size

    def signal(self, key: Array, truth: Plannable) -> Array:
        """The channel's outputs for a model, less the posterior means."""
        noise = jnp.sqrt(self.gain * jnp.minimum(self.backups.variances, self.level))
        return self.gain * self.backups.deviations(truth) + noise * sample_normal(key, noise.shape)

    def draw(self, key: Array, truth: Plannable) -> Plannable:
        """A compressed model given M*, which it depends on through the channel's outputs alone."""
        return self.backups.decoded(self.signal(key, truth), self.gain, self.level)

    def decision(self, truth: Plannable, model: Plannable, policy: AnyPolicy) -> Decision:
        """The models, with the cells that were sent and the guide."""
        return Decision(truth, model, policy, self.backups.by_cell(self.modelled), self.backups.guide)


SCHEDULE = {"fraction": 0.6, "fade": 7.0, "curiosity": 6.0}  # the default, from docs/channels.md
_FADE_POWER = 8  # steep, since a level that lingers hides the small chances that SixArms turns on


class WaterState(NamedTuple):
    """A belief, the agent's capacity if it has one, and the episodes that it has played."""

    belief: Belief
    capacity: Capacity | None
    episodes: Array


class Filling(NamedTuple):
    """One episode's channel, `filled` for a `state`, and the `threshold` that it was held to."""

    state: WaterState
    filled: FilledChannel
    threshold: Array

    def sample(self, key: Array) -> Plannable:
        return self.state.belief.sample(key)

    def draw(self, key: Array, source: Plannable) -> Plannable:
        return self.filled.draw(key, source)

    def decision(self, source: Plannable, codeword: Plannable, policy: AnyPolicy) -> Decision:
        return self.filled.decision(source, codeword, policy)

    def outcome(self, codeword: Plannable) -> tuple[WaterState, Info]:
        state = self.state
        if state.capacity is not None:
            # An infinite threshold would end all exploration, so until there is a finite one the rate is the target.
            capacity = state.capacity._replace(threshold=self.threshold, fixed=jnp.isfinite(self.threshold))
            state = state._replace(capacity=capacity)
        return state, self.filled.records() | {"threshold": self.threshold} | belief_info(state.belief)


@component
class GaussianChannel(Targets):
    """Reverse water-filling on the Bellman backups of each cell, which has a closed form.

    The distortion is the summed squared error in r + P V, where V are the optimal values of an independent
    posterior draw. With no target, it uses a schedule of ours that sets `fraction`, `fade` and `curiosity`.

    Attributes:
        fade: After k episodes, the level is divided by 1 + (k / (fade x cells))^8 (ours). With a target
            of your own, the level fades only if you give this.
        curiosity: The level is also divided by 1 + curiosity x the share of the variance that lies in rewards
            which one visit reveals, as under the `revealed` prior (ours). Such cells cost little to learn.
        samples: How many draws stand in for a belief that gives no variances, such as a `FiniteBelief`.
    """

    _: dataclasses.KW_ONLY
    fade: float | None = None
    curiosity: float | None = None
    samples: int = SAMPLES

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("fade", self.fade, positive=True)
        check_number("curiosity", self.curiosity, 0)
        check_count("samples", self.samples, 1, MAX_SAMPLES)

    def with_defaults(self) -> Self:
        """The same channel, with the schedule that it follows if it was given no target."""
        if given_targets(self):
            return self
        return replace(self, **{name: value for name, value in SCHEDULE.items() if vars(self)[name] is None})

    def init(self, belief: Belief, spec: Spec) -> WaterState:
        """The agent's state before any episode. A belief whose backups cannot be found is refused."""
        jax.eval_shape(lambda key: backups_of(key, belief, samples=self.samples).variances, jax.random.key(0))
        return WaterState(belief, self.with_defaults().given_target().first_capacity(), jnp.zeros((), jnp.int32))

    def compute(self, key: Array, state: WaterState, clock: Clock | None) -> Filling:
        """The coming episode's channel."""
        options = self.with_defaults()
        target = options.given_target()
        backups = backups_of(key, state.belief, samples=self.samples)
        depth = options._depth(backups, state.episodes)
        filled = FilledChannel.meeting(target.given(state.capacity), backups, depth, state.episodes)
        threshold = jnp.asarray(target.value, float) if target.kind == "threshold" else filled.distortion
        if state.capacity is not None:
            threshold = jnp.where(state.capacity.fixed, state.capacity.threshold, threshold)
        return Filling(state, filled, threshold)

    def _depth(self, backups: Backups, episodes: Array) -> Array | float:
        """What our schedule takes off the level's logarithm. Cells that are never visited would hold it up for ever."""
        depth: Array | float = 0.0
        if self.fade is not None:
            depth += jax.nn.softplus(_FADE_POWER * jnp.log(episodes / (self.fade * backups.cells)))
        if self.curiosity is not None:
            depth += jnp.log1p(self.curiosity * backups.exact_variance / jnp.maximum(backups.variances.sum(), 1e-30))
        return depth

    def update(self, key: Array, state: WaterState, trajectory: Steps) -> WaterState:
        """The state after an episode."""
        return state._replace(belief=state.belief.update(key, trajectory), episodes=state.episodes + 1)
