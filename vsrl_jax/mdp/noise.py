"""How observed rewards scatter about the means in a model's table."""

from collections.abc import Callable
from typing import Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import component, replace
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.mdp.actions import substituted
from vsrl_jax.mdp.protocols import Trajectory
from vsrl_jax.mdp.rows import Moves, Rows
from vsrl_jax.mdp.validation import Table, as_floats, as_table
from vsrl_jax.sampling.bits import sample_normal, sample_uniform
from vsrl_jax.sampling.categorical import invert


class Paying(Protocol):
    """What noise reads of the model that it belongs to."""

    @property
    def rewards(self) -> Array: ...

    @property
    def horizon(self) -> int: ...

    @property
    def reward_range(self) -> tuple[float, float] | None: ...

    @property
    def stage_dependent(self) -> bool: ...


class Observer(Protocol):
    """Turns an episode's mean rewards into observed ones."""

    def observe(self, key: Array, model: Paying, trajectory: Trajectory) -> Array:
        """Observed rewards `[H]`; `trajectory.rewards` holds the means."""


class RewardNoise(Observer, Protocol):
    """An observer that also gives the likelihood of what it pays, as a finite belief needs."""

    def log_likelihood(self, model: Paying, trajectory: Trajectory, observed: Array) -> Array:
        """The log chance or density `[H]` of each observed reward, given the same."""


class Distribution(Protocol):
    """What is used of a distrax distribution."""

    def sample(self, *, seed: Array) -> Array:
        """One draw."""

    def log_prob(self, value: Array) -> Array:
        """The log chance or density of a value."""


def step_cells(model: Paying, trajectory: Trajectory) -> tuple[Array, ...]:
    """Indexes a table shaped like the model's rewards at each step of an episode."""
    return (jnp.arange(model.horizon),) * model.stage_dependent + (trajectory.states[:-1], trajectory.actions)


def same_reward(model: Paying, observed: Array, expected: Array | float) -> Array:
    """Equality up to float32's rounding of the model's largest reward, from which a small one may be computed."""
    return jnp.abs(observed - expected) <= 1e-6 * jnp.maximum(jnp.abs(expected), jnp.abs(model.rewards).max())


def _ends(reward_range: tuple[float, float] | None) -> tuple[float, float]:
    if reward_range is None:
        raise InputError("Bernoulli rewards need a reward_range, whose two ends they pay")
    return reward_range


class Noise:
    """What a model asks of its noise while it is built. The defaults suit noise that holds no table."""

    def check(self, reward_range: tuple[float, float] | None, cells: tuple[int, ...]) -> None:
        """Refuses a declared range, or a shape of the rewards, that this contradicts."""

    def sizes(self) -> list[Table | float]:
        """Whatever in it has the units of a reward."""
        return []

    def acting_as(self, actions: Table) -> Self:
        """With each cell's entries taken from the action that it acts as."""
        return self

    def means(self, rows: Rows) -> np.ndarray | None:
        """What it pays on average under some rows, on the host, if that is not simply the model's rewards."""
        return None


@component
class BernoulliNoise(Noise):
    """Pays one end of the model's reward range, with the probability that gives the mean."""

    def check(self, reward_range: tuple[float, float] | None, cells: tuple[int, ...]) -> None:
        _ends(reward_range)

    def observe(self, key: Array, model: Paying, trajectory: Trajectory) -> Array:
        low, high = _ends(model.reward_range)
        chance = (trajectory.rewards - low) / (high - low)
        return jnp.where(sample_uniform(key, chance.shape) < chance, high, low)

    def log_likelihood(self, model: Paying, trajectory: Trajectory, observed: Array) -> Array:
        low, high = _ends(model.reward_range)
        chance = jnp.clip((trajectory.rewards - low) / (high - low), 0, 1)
        return jnp.log(same_reward(model, observed, high) * chance + same_reward(model, observed, low) * (1 - chance))


@component
class GaussianNoise(Noise):
    """Adds normal noise.

    Attributes:
        scale: One standard deviation, or a table of them shaped like the rewards.
    """

    scale: Table | float = 1.0

    def check(self, reward_range: tuple[float, float] | None, cells: tuple[int, ...]) -> None:
        if reward_range is not None:
            raise InputError("Gaussian rewards are unbounded, so they cannot have a reward_range")
        scale = as_table("the noise scale", self.scale)
        if np.shape(scale) not in ((), cells) or (is_concrete(scale) and (scale < 0).any()):
            raise InputError(f"the noise scale must not be negative, and be one number or of shape {cells}")

    def sizes(self) -> list[Table | float]:
        return [self.scale]

    def acting_as(self, actions: Table) -> Self:
        return replace(self, scale=substituted(jnp.asarray(self.scale), actions)) if np.ndim(self.scale) else self

    def _scales(self, model: Paying, trajectory: Trajectory) -> Array:
        return jnp.broadcast_to(self.scale, model.rewards.shape)[step_cells(model, trajectory)]

    def observe(self, key: Array, model: Paying, trajectory: Trajectory) -> Array:
        return trajectory.rewards + self._scales(model, trajectory) * sample_normal(key, (model.horizon,))

    def log_likelihood(self, model: Paying, trajectory: Trajectory, observed: Array) -> Array:
        from jax.scipy.stats import norm  # slow to load, and few runs need it

        scales = self._scales(model, trajectory)
        exact = jnp.log(same_reward(model, observed, trajectory.rewards))
        return jnp.where(scales > 0, norm.logpdf(observed, trajectory.rewards, scales), exact)


@component
class DistributionNoise(Noise):
    """Draws rewards from `family(means)`, a distrax distribution whose mean is the model's reward."""

    family: Callable[[Array], Distribution]

    def observe(self, key: Array, model: Paying, trajectory: Trajectory) -> Array:
        with jax.numpy_rank_promotion("allow"):  # distrax's samplers rely on it
            return self.family(trajectory.rewards).sample(seed=key).astype(float)

    def log_likelihood(self, model: Paying, trajectory: Trajectory, observed: Array) -> Array:
        return self.family(trajectory.rewards).log_prob(observed)


@component
class OutcomeNoise(Noise):
    """Pays the reward of a listed outcome that agrees with the next state. All tables are `[S, A, K]`."""

    probabilities: Array
    next_states: Array
    rewards: Array

    def _listed(self) -> tuple[Moves, np.ndarray]:
        """The outcomes that can happen and their rewards, on the host."""
        outcomes = Moves.listed(self.probabilities, np.asarray(self.next_states))
        return outcomes, np.asarray(self.rewards, float)[np.asarray(self.probabilities) != 0]

    def sizes(self) -> list[Table | float]:
        return [self.rewards]

    def means(self, rows: Rows) -> np.ndarray:
        """It is NaN where they can lead to an unlisted state."""
        moves = rows.moves()
        outcomes, rewards = self._listed()
        paid = outcomes._replace(amounts=outcomes.amounts * rewards).merged().amounts_at(moves)
        with np.errstate(invalid="ignore"):
            return moves.total(moves.amounts * paid / outcomes.merged().amounts_at(moves))

    def _outcomes(self, model: Paying, trajectory: Trajectory) -> tuple[Array, Array]:
        """`[H, K]`: the weight of each of a step's outcomes given its next state, and their rewards."""
        cells = step_cells(model, trajectory)
        return self.probabilities[cells] * (self.next_states[cells] == trajectory.states[1:, None]), self.rewards[cells]

    def observe(self, key: Array, model: Paying, trajectory: Trajectory) -> Array:
        weights, rewards = self._outcomes(model, trajectory)
        return rewards[jnp.arange(model.horizon), invert(weights.T, sample_uniform(key, (model.horizon,)))]

    def log_likelihood(self, model: Paying, trajectory: Trajectory, observed: Array) -> Array:
        weights, rewards = self._outcomes(model, trajectory)
        return jnp.log(
            (weights * same_reward(model, observed[:, None], rewards)).sum(1) / jnp.maximum(weights.sum(1), 1e-30)
        )

    def acting_as(self, actions: Table) -> Self:
        return jax.tree.map(lambda table: substituted(table, actions), self)


@component
class RaggedOutcomeNoise(OutcomeNoise):
    """The same for a large model. All cells' outcomes lie in one vector, so that a long list pads no other.

    Attributes:
        firsts: `[S, A]` or `[H, S, A]`, where each cell's outcomes begin.
        counts: How many it has.
        most: The largest count.
        noise: Further noise about the reward, if there is any. A move then has only one outcome.
    """

    firsts: Array
    counts: Array
    most: int
    noise: RewardNoise | None = None

    @classmethod
    def of(cls, outcomes: Moves, rewards: np.ndarray, noise: RewardNoise | None = None) -> Self:
        """From outcomes in order of their cells, and the reward of each."""
        counts = outcomes.total()
        firsts = counts.cumsum().reshape(counts.shape) - counts
        next_states, firsts, listed = (jnp.asarray(x.astype(np.int32)) for x in (outcomes.following, firsts, counts))
        return cls(
            as_floats(outcomes.amounts), next_states, as_floats(rewards), firsts, listed, int(counts.max()), noise
        )

    def _listed(self) -> tuple[Moves, np.ndarray]:
        counts = np.ravel(self.counts)
        cells = np.repeat(np.arange(counts.size), counts)
        entries = np.ravel(self.firsts)[cells] + np.arange(len(cells)) - np.searchsorted(cells, cells)
        outcomes = Moves(
            self.counts.shape,
            cells,
            np.asarray(self.next_states)[entries],
            np.asarray(self.probabilities, float)[entries],
        )
        return outcomes, np.asarray(self.rewards, float)[entries]

    def _outcomes(self, model: Paying, trajectory: Trajectory) -> tuple[Array, Array]:
        cells = step_cells(model, trajectory)
        within = jnp.arange(self.most)[None]
        entries = jnp.minimum(self.firsts[cells][:, None] + within, len(self.rewards) - 1)
        agrees = (within < self.counts[cells][:, None]) & (self.next_states[entries] == trajectory.states[1:, None])
        return self.probabilities[entries] * agrees, self.rewards[entries]

    def _realised(self, model: Paying, trajectory: Trajectory) -> Trajectory:
        weights, rewards = self._outcomes(model, trajectory)
        return trajectory._replace(rewards=rewards[jnp.arange(model.horizon), weights.argmax(1)])

    def observe(self, key: Array, model: Paying, trajectory: Trajectory) -> Array:
        if self.noise is None:
            return super().observe(key, model, trajectory)
        return self.noise.observe(key, model, self._realised(model, trajectory))

    def log_likelihood(self, model: Paying, trajectory: Trajectory, observed: Array) -> Array:
        if self.noise is None:
            return super().log_likelihood(model, trajectory, observed)
        return self.noise.log_likelihood(model, self._realised(model, trajectory), observed)

    def sizes(self) -> list[Table | float]:
        return [self.rewards, *as_built_in(self.noise).sizes()]

    def acting_as(self, actions: Table) -> Self:
        firsts, counts = (jnp.asarray(substituted(table, actions)) for table in (self.firsts, self.counts))
        return replace(self, firsts=firsts, counts=counts, noise=substituted_noise(self.noise, actions))


@component
class TransitionNoise(Noise):
    """Pays the reward of the transition that happened.

    Attributes:
        rewards: One for each state, action and next state, shaped like dense transitions.
        noise: Further noise about that reward, if there is any.
    """

    rewards: Array
    noise: RewardNoise | None = None

    def sizes(self) -> list[Table | float]:
        return [self.rewards, *as_built_in(self.noise).sizes()]

    def acting_as(self, actions: Table) -> Self:
        rewards = substituted(self.rewards, actions)
        return replace(self, rewards=jnp.asarray(rewards), noise=substituted_noise(self.noise, actions))

    def means(self, rows: Rows) -> np.ndarray:
        moves = rows.moves()
        return moves.total(moves.amounts * np.ravel(self.rewards)[moves.places])

    def _realised(self, model: Paying, trajectory: Trajectory) -> Trajectory:
        return trajectory._replace(rewards=self.rewards[(*step_cells(model, trajectory), trajectory.states[1:])])

    def observe(self, key: Array, model: Paying, trajectory: Trajectory) -> Array:
        realised = self._realised(model, trajectory)
        return realised.rewards if self.noise is None else self.noise.observe(key, model, realised)

    def log_likelihood(self, model: Paying, trajectory: Trajectory, observed: Array) -> Array:
        realised = self._realised(model, trajectory)
        if self.noise is None:
            return jnp.log(same_reward(model, observed, realised.rewards))
        return self.noise.log_likelihood(model, realised, observed)


def as_built_in(noise: Observer | None) -> Noise:
    """The noise, or the defaults if there is none or it is a user's own."""
    return noise if isinstance(noise, Noise) else Noise()


def substituted_noise(noise: RewardNoise | None, actions: Table) -> RewardNoise | None:
    """`acting_as`, for any noise."""
    return noise.acting_as(actions) if isinstance(noise, Noise) else noise


def check_noise(noise: RewardNoise | None, reward_range: tuple[float, float] | None, cells: tuple[int, ...]) -> None:
    """Refuses what is no noise, or contradicts the declared range or the shape of the rewards."""
    if noise is not None and not offers(noise, Observer):
        raise InputError(f"noise must be BernoulliNoise(), GaussianNoise(scale) or None, got {noise!r}")
    as_built_in(noise).check(reward_range, cells)
