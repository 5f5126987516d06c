"""Bootstrapped DQN with prior networks (Osband, Aslanides and Cassirer 2018), with bsuite's settings."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from vsrl_jax.agents.base import Info
from vsrl_jax.agents.neural.networks import Networks, draw_networks, outputs
from vsrl_jax.agents.neural.replay import Replay, Transitions
from vsrl_jax.agents.neural.views import Rule, View, view_of
from vsrl_jax.agents.traits import Traits
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import assign, component, replace, select
from vsrl_jax.core.discounting import discount_of
from vsrl_jax.core.errors import InputError, check_count, check_number
from vsrl_jax.mdp.actions import dithered, ranked_last
from vsrl_jax.mdp.policies import AnyPolicy
from vsrl_jax.mdp.protocols import Spec, Steps, reward_unit
from vsrl_jax.sampling.bits import fold_in, sample_uniform, split
from vsrl_jax.xla import loops
from vsrl_jax.xla.backends import by_backend, scan_while
from vsrl_jax.xla.fusion import unfused

_MOST_WEIGHTS = 2**31 - 1  # that one draw can number


@component
class Ensemble:
    """Action values: each member's is the sum of a trained network and a fixed one.

    Attributes:
        trained: The networks that learn.
        priors: Those that never change. Their last layers include `prior_scale`.
    """

    trained: Networks
    priors: Networks

    def values(self, inputs: Array) -> Array:
        """`[batch, members, actions]` in the networks' unit, from vectors `[batch, inputs]` or numbers `[batch]`."""
        return jnp.moveaxis(outputs(self.trained, inputs) + outputs(self.priors, inputs), -1, 0)


@component
class ViewedEnsemble(Ensemble):
    """An ensemble for users to ask."""

    view: View
    unit: Array | float

    def q(self, observations: ArrayLike) -> Array:
        """The action values `[batch, members, actions]` of a world's observations, or of a table's numbers."""
        return self.unit * self.values(self.view.batch(observations))


class Training(NamedTuple):
    """What a gradient step changes: the networks, their targets, and Adam's running means of gradients and squares."""

    networks: Networks
    targets: Networks
    gradients: Networks
    squares: Networks
    steps: Array


@component
class DQNState:
    """All that a neural agent carries from one episode to the next. The networks count rewards in `unit`."""

    training: Training
    priors: Networks
    replay: Replay
    view: View
    unit: Array | float = 1.0
    discount: float = 1.0  # the environment's

    @property
    def ensemble(self) -> ViewedEnsemble:
        """The value networks as they stand."""
        return ViewedEnsemble(self.training.networks, self.priors, self.view, self.unit)


@component
class GreedyRule:
    """Takes the best action of an ensemble of one, and shares out ties."""

    member: Ensemble
    epsilon: float

    def chances(self, inputs: Array, allowed: Array | None = None) -> Array:
        q = unfused(ranked_last(self.member.values(inputs)[:, 0], allowed))
        best = jnp.where(jnp.isfinite(q), q == q.max(-1, keepdims=True), jnp.nan)
        return dithered(best / best.sum(-1, keepdims=True), self.epsilon, allowed)


def _repeated(step: Callable[[Training], Training], start: Training, count: Array, most: int) -> Training:
    """`step`, `count` times. A GPU goes on until every seed is done, so that the host need seldom ask."""
    step = jax.jit(step)  # so that the two versions share one trace

    def together() -> Training:
        last = start.steps + count
        trips = jnp.arange(most)
        return scan_while(
            lambda now: now.steps < last, lambda now, _: (step(now), None), lambda now, _: (now, None), start, trips
        )[0]

    return by_backend(cpu=lambda: loops.fori_loop(0, count, lambda _, before: step(before), start), gpu=together)


@component
class BootDQN:
    """Bootstrapped DQN with prior networks: one member of an ensemble acts for a whole episode. It needs no table.

    After an episode, every member takes one gradient step for each step played. All learn from the same batches,
    so they differ by their priors and first weights alone.

    Attributes:
        members: The networks in the ensemble.
        hidden: The width of each hidden layer.
        prior_scale: Multiplies the fixed network that is added to each member.
        learning_rate: Adam's.
        batch: The steps drawn for one gradient.
        discount: Of the values that it learns, unless the environment's is lower. It does not judge the run.
        replay: The most steps that it remembers.
        target_period: The gradient steps between copies to the target networks.
        epsilon: The chance of a uniformly random action.
        past_horizon: Whether to value what would follow the horizon, as if it only cut an episode short. Runs are
            judged within the horizon, so by default it is an ending.
        label: The agent's name in results.
    """

    _: dataclasses.KW_ONLY
    members: int = 20
    hidden: tuple[int, ...] = (50, 50)
    prior_scale: float = 5.0
    learning_rate: float = 0.001
    batch: int = 128
    discount: float = 0.99
    replay: int = 10_000
    target_period: int = 4
    epsilon: float = 0.0
    past_horizon: bool = False
    label: str | None = None

    fills_a_core: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, tuple | list):
            raise InputError(
                f"hidden must list the layers' widths, as in hidden=[50,50], got {self.hidden!r}. "
                "In a sweep file a list is a grid, so write hidden = [[50, 50]] there"
            )
        for width in self.hidden:
            check_count("each width in hidden", width)
        assign(self, hidden=tuple(map(int, self.hidden)))
        for name in ("members", "batch", "replay", "target_period"):
            check_count(name, vars(self)[name], 1, 2**30)
        check_number("prior_scale", self.prior_scale, 0)
        check_number("learning_rate", self.learning_rate, 0)
        check_number("discount", self.discount, 0, 1)
        check_number("epsilon", self.epsilon, 0, 1)

    def traits(self) -> Traits:
        return Traits(samples=self.members)

    def init(self, spec: Spec, key: Array | None = None) -> DQNState:
        """Networks drawn with `key`. A run gives each seed its own, and without one they are always the same."""
        key = jax.random.key(0) if key is None else key
        view = view_of(spec)
        widths = (view.width, *self.hidden, spec.actions)
        _check_size(self.members, widths)
        networks, (*inner, last) = (draw_networks(key, self.members, widths) for key in split(key))
        priors = (*inner, last._replace(weights=self.prior_scale * last.weights))
        zeros = jax.tree.map(jnp.zeros_like, networks)
        training = Training(networks, networks, zeros, zeros, jnp.int32(0))
        replay = Replay.empty(self.replay, view.blank(), self.members, spec.actions)
        return DQNState(training, priors, replay, view, jnp.asarray(reward_unit(spec), float), discount_of(spec))

    def rule(self, ensemble: Ensemble, member: Array) -> Rule:
        """How the episode's member acts."""
        return GreedyRule(select(ensemble, member[None]), self.epsilon)

    def plan(self, key: Array, state: DQNState, clock: Clock | None = None) -> tuple[AnyPolicy, DQNState, Info]:
        member = (sample_uniform(key) * self.members).astype(jnp.int32)
        return state.view.policy(self.rule(Ensemble(state.training.networks, state.priors), member)), state, {}

    def update(self, key: Array, state: DQNState, trajectory: Steps) -> DQNState:
        played = trajectory.valid.sum(dtype=jnp.int32)
        replay = state.replay.add(_transitions(state, trajectory, self.past_horizon), played)
        learner = replace(self, discount=jnp.minimum(self.discount, state.discount))

        def step(training: Training) -> Training:
            return learner.gradient_step(training, replay.sample(fold_in(key, training.steps), self.batch))

        return replace(state, training=_repeated(step, state.training, played, len(trajectory.valid)), replay=replay)

    def gradient_step(self, training: Training, batch: Transitions) -> Training:
        """One step of Adam on each member's mean squared error of Q-learning."""
        import optax  # here, because the import takes longer than a small tabular run

        next_q = outputs(training.targets, batch.next_inputs) + jnp.moveaxis(batch.next_priors, 0, -1)
        returns = batch.rewards[None] + jnp.where(batch.continues[None], self.discount * next_q.max(1), 0)
        taken = jnp.arange(next_q.shape[1])[None, :, None] == batch.actions[None, None]

        def loss(networks: Networks) -> Array:
            q = jnp.where(taken, outputs(networks, batch.inputs), 0).sum(1) + batch.priors.T
            return ((q - returns) ** 2).mean(1).sum()

        adam = optax.ScaleByAdamState(training.steps, training.gradients, training.squares)
        directions, adam = optax.scale_by_adam().update(jax.grad(loss)(training.networks), adam)
        networks = jax.tree.map(lambda old, up: old - self.learning_rate * up, training.networks, directions)
        is_due = adam.count % self.target_period == 0
        targets = jax.tree.map(lambda new, old: jnp.where(is_due, new, old), networks, training.targets)
        return Training(networks, targets, adam.mu, adam.nu, adam.count)


def _check_size(members: int, widths: tuple[int, ...]) -> None:
    weights = members * max(map(math.prod, itertools.pairwise(widths)))
    if weights > _MOST_WEIGHTS:
        raise InputError(
            f"one layer has {weights:,} weights, and the limit is {_MOST_WEIGHTS:,}. Lower hidden or members"
        )


def _transitions(state: DQNState, trajectory: Steps, past_horizon: bool = False) -> Transitions:
    """An episode's steps, with the prior networks' values of them."""
    inputs = state.view.inputs(trajectory)
    actions = trajectory.actions
    priors = jnp.moveaxis(outputs(state.priors, inputs), -1, 0)
    of_taken = priors[jnp.arange(len(actions)), :, actions]
    if (allowed := state.view.allowed_at(inputs)) is not None:  # so that no target counts on a forbidden action
        priors = jnp.where(allowed[:, None], priors, -1e30)
    is_last = jnp.arange(len(actions)) == len(actions) - 1
    continues = state.view.continues(trajectory) & (past_horizon | ~is_last)
    rewards = trajectory.rewards / state.unit
    return Transitions(inputs[:-1], actions, rewards, continues, inputs[1:], of_taken, priors[1:])
