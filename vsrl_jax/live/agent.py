"""Drives an agent step by step, on anything that has numbered states and actions."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from vsrl_jax.agents.base import Agent, Info, init_with_key, plan_with_clock
from vsrl_jax.agents.catalog import make_agent
from vsrl_jax.agents.traits import prior_of, traits_of
from vsrl_jax.beliefs.catalog import DefaultPrior, PriorLike, belief_in, gaussian_at_scale, make_prior
from vsrl_jax.beliefs.checks import possible_moves
from vsrl_jax.beliefs.conjugate import ConjugateBelief
from vsrl_jax.beliefs.protocols import Belief, HasSpec, KnowsSuccessors, belief_info
from vsrl_jax.beliefs.rewards import GaussianPrior
from vsrl_jax.channels.protocols import HoldsBelief
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.clock import Clock, OpenClock
from vsrl_jax.core.components import replace
from vsrl_jax.core.discounting import checked_discount, horizon_for
from vsrl_jax.core.errors import InputError, check_count
from vsrl_jax.core.measures import BELIEF_FAULTS
from vsrl_jax.core.static import traced_anew, unwrap_static, wrap_static
from vsrl_jax.envs.catalog import EnvLike, make_env, spec_for_agents
from vsrl_jax.experiments.describing.configs import build_agent
from vsrl_jax.experiments.describing.options import is_unset
from vsrl_jax.experiments.storage.caveats import ResultWarning
from vsrl_jax.experiments.storage.files import PathLike
from vsrl_jax.live import saving
from vsrl_jax.live.saving import Step
from vsrl_jax.mdp import validation
from vsrl_jax.mdp.actions import allowed_in
from vsrl_jax.mdp.policies import POLICY_STREAM, first_stage_throughout, tabulated
from vsrl_jax.mdp.protocols import MDPSpec, Trajectory, reward_unit, steps_per_episode
from vsrl_jax.sampling.bits import fold_in, key_words, split
from vsrl_jax.simulation.episodes import check_stages_are_pooled, seed_key, warn_past_budget

if TYPE_CHECKING:
    import pandas as pd

AgentLike = Agent | str | Mapping[str, object]
Part = TypeVar("Part")
_EXPLAIN_STREAM = 2  # of the agent's key, whose own children are 0 and 1

_update = jax.jit(
    lambda agent, key, state, trajectory: wrap_static(agent.update(key, unwrap_static(state), trajectory))
)


@functools.partial(jax.jit, static_argnames="episodes")
def _plan(
    agent: Agent, key: Array, state: object, spec: MDPSpec, episode: Array, episodes: int | None
) -> tuple[Array, object, Info]:
    clock = OpenClock(episode, None) if episodes is None else Clock(episode, episodes)  # type: ignore[arg-type]
    policy, state, info = plan_with_clock(agent, key, unwrap_static(state), clock)
    as_table = tabulated if spec.period is None else first_stage_throughout
    return as_table(fold_in(key, POLICY_STREAM), policy, spec), wrap_static(state), info


@functools.partial(jax.jit, static_argnames="samples")
def _sampled_values(belief: Belief, key: Array, stage: Array, state: Array, samples: int) -> Array:
    """Q* of one stage and state in draws from a belief, `[samples, A]`. A few models are held at a time."""
    return lax.map(lambda own: belief.sample(own).optimal_q()[stage, state], split(key, samples), batch_size=16)


def _one(name: str, value: ArrayLike) -> float:
    """A number, also from a vector environment of one."""
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be one number, got {value!r}")
    return float(array.item())


def _with_each(kind: type[Part], change: Callable[[Part], Part], state: object) -> object:
    """A state with a change to each part of one kind."""
    return jax.tree.map(lambda x: change(x) if isinstance(x, kind) else x, state, is_leaf=lambda x: isinstance(x, kind))


def _at_scale(state: object, scale: float) -> object:
    """A state whose default prior is for rewards of this size. Its counts and totals stand as they are."""
    wider = gaussian_at_scale(scale)
    variances = {"variance": wider.variance, "noise_variance": wider.noise_variance}
    return _with_each(GaussianPrior, lambda prior: replace(prior, **variances), state)


def _belief_of(state: object) -> Belief | None:
    belief = state.belief if offers(state, HoldsBelief) else state
    return belief if offers(belief, Belief) else None


def _spec_from_sizes(
    agent: Agent, states: int, actions: int, horizon: int, bounds: tuple[float, float] | None, discount: float | None
) -> MDPSpec:
    """A table with one terminal state appended, unless the agent's prior is a belief about just these states."""
    belief = belief_in(prior_of(agent))
    if offers(belief, HasSpec) and belief.spec.states == states:
        fitted = MDPSpec.of(belief.spec)
        spec = replace(fitted, actions=actions, horizon=horizon, reward_range=bounds or fitted.reward_range)
    else:
        initial = jnp.append(jnp.full(states, 1 / states), 0)
        spec = MDPSpec(states + 1, actions, horizon, initial, bounds, (states,))
    return spec if discount is None else replace(spec, discount=checked_discount(discount))


class LiveAgent:
    """For each episode: `plan`, then `act` and `observe` at every step, then `update`.

    `LiveAgent.on` makes one from an environment, in place of these sizes.

    Args:
        agent: An agent or a spec.
        states: Observations are 0 ... states - 1. One terminal state is appended, unless the agent's prior is a
            belief about just these states.
        actions: Actions are 0 ... actions - 1.
        horizon: The most steps in an episode. With a discount it is by default the least H with discount^H below 1e-3.
        reward_range: Bounds on every reward, if known. Without them, the default prior takes the rewards' scale to
            be 1, or the largest that it has seen.
        seed: The root seed.
        episodes: How many episodes will be played. Only an agent that reads `clock.episodes` needs it.
        discount: What a reward is worth for each step that it is later.

    Attributes:
        state: The agent's state, such as its belief.
    """

    def __init__(
        self,
        agent: AgentLike,
        states: int,
        actions: int,
        horizon: int | None = None,
        reward_range: ArrayLike | None = None,
        seed: int = 0,
        episodes: int | None = None,
        *,
        discount: float | None = None,
    ) -> None:
        if (horizon := horizon_for(horizon, discount)) is None:
            raise InputError("a live agent needs a horizon, or a discount below 1")
        for name, size in (("states", states), ("actions", actions), ("horizon", horizon)):
            check_count(name, size)
        built = make_agent(agent)
        bounds = validation.checked_range(reward_range)
        spec = _spec_from_sizes(built, int(states), int(actions), int(horizon), bounds, discount)
        self._start(built, spec, int(states), seed, episodes)

    @classmethod
    def on(
        cls, env: EnvLike, agent: AgentLike, prior: PriorLike = None, *, seed: int = 0, episodes: int | None = None
    ) -> Self:
        """A live agent for the problem that an environment describes.

        Args:
            env: A table, a spec or a `Continuing` task. Only what an agent may know of it is used: its sizes, reward
                range, discount, period, terminal states and forbidden actions.
            agent: An agent or a spec.
            prior: A prior, its spec, or a fitted belief, as from `warm_start`.
            seed: The root seed.
            episodes: How many episodes will be played. Only an agent that reads `clock.episodes` needs it.
        """
        if prior is not None and not is_unset(prior_of(build_agent(agent, None))):
            raise InputError("this agent has a prior of its own, so prior= would not be used; give only one")
        built = build_agent(agent, prior)
        own_prior = prior_of(built)
        if own_prior is None and not is_unset(make_prior(prior)):
            raise InputError("this agent learns from no prior over models, so prior= would not be used")
        lists_successors = offers(own_prior, KnowsSuccessors) and own_prior.known_successors
        spec = spec_for_agents(make_env(env, own_prior if lists_successors else None))
        if not isinstance(spec, MDPSpec):
            raise InputError("a live agent needs one table of states and actions, and not a product or a world")
        live = object.__new__(cls)
        live._start(built, spec, spec.states, seed, episodes)
        return live

    def _start(self, agent: Agent, spec: MDPSpec, observations: int, seed: int, episodes: int | None) -> None:
        if episodes is not None:
            check_count("episodes", episodes)
        if spec.period is not None:
            check_stages_are_pooled(agent)
        self._agent = agent
        self._spec = spec if traits_of(agent).sparse_rows else replace(spec, widest_row=None)
        self._observations = observations
        self._episodes = episodes
        self._edition = object()

        self._key = seed_key(seed, 0)
        self._rng = np.random.default_rng(seed)
        self.state = init_with_key(agent, self._spec, self._key)
        self._reward_scale = float(reward_unit(spec))
        self._episode = 0
        self._policy: np.ndarray | None = None
        self._steps: list[Step] = []
        self._pending: tuple[int, int] | None = None

    @property
    def episode(self) -> int:
        """How many episodes it has learned from."""
        return self._episode

    def _state_number(self, observation: ArrayLike) -> int:
        if isinstance(observation, tuple | list | Mapping) or np.size(observation) != 1:
            raise InputError(
                f"the observation must be one state's number, got {observation!r}. Number a tuple with "
                "numpy.ravel_multi_index(observation, sizes), and note that env.reset() gives (observation, info)"
            )
        state = np.asarray(observation).item()
        check_count("the observation", state, 0, self._observations - 1)
        return int(state)

    def _allowed(self, state: int) -> np.ndarray:
        """The mask `[A]` of the actions that the coming step may take."""
        allowed = allowed_in(self._spec)
        if allowed is None:
            return np.ones(self._spec.actions, bool)
        return np.asarray(allowed[len(self._steps), state] if allowed.ndim == 3 else allowed[state])

    def _chances(self, state: int) -> np.ndarray:
        """The policy's, for the coming step."""
        if self._policy is None:
            raise InputError("call plan() first")
        length = steps_per_episode(self._spec)
        if len(self._steps) == length or (self._steps and self._steps[-1].following in self._spec.terminal_states):
            raise InputError(f"the episode is over (it has at most {length} steps); call update()")
        if state in self._spec.terminal_states:
            raise InputError(f"state {state} is terminal, so no action is taken in it")
        chances = self._policy[len(self._steps), state]
        if not (chances >= 0).all() or abs(chances.sum() - 1) > 1e-4:
            raise InputError(f"the agent's policy in state {state} is not probabilities: {chances.tolist()}")
        allowed = self._allowed(state)
        kept = np.where(allowed, chances, 0)
        kept[allowed.argmax()] += chances[~allowed].sum()  # as in a model, a forbidden action acts as the first allowed
        return kept / kept.sum()

    def plan(self) -> dict[str, np.ndarray]:
        """Chooses the episode's policy. Returns the agent's info, such as its rate."""
        if self._steps:
            raise InputError("call update() before planning again, or the last episode would be lost")
        if self._episodes is not None and self._episode >= self._episodes:
            raise InputError(f"all {self._episodes} episodes have been played; give a larger episodes=")
        if self._episode == traits_of(self._agent).budget:
            warn_past_budget(self._agent, self._episode + 1)
        self._key, key = split(self._key)
        with traced_anew(self._agent, edition=self._edition):
            policy, state, info = _plan(
                self._agent, key, wrap_static(self.state), self._spec, np.int32(self._episode), self._episodes
            )
        self.state = unwrap_static(state)
        self._policy = np.asarray(policy, float)
        return jax.device_get(info)

    def explain(self, observation: int, samples: int = 1024) -> pd.DataFrame:
        """Why it would act as it does at the coming step, with a row for each action. Asking changes nothing.

        Args:
            observation: Any state.
            samples: How many models to draw from the posterior.

        Returns:
            `chance`, that the policy takes the action; `value` and `deviation`, the posterior's mean and standard
            deviation of Q* at the present stage; and `chance_best`, the posterior's chance that no action is better,
            shared among ties. A forbidden action has no value, and an agent with no posterior gives only `chance`.
        """
        import pandas as pd  # slow to load, and acting does not need it

        check_count("samples", samples, 2)
        state = self._state_number(observation)
        table = pd.DataFrame({"chance": self._chances(state)}).rename_axis("action")
        if (belief := _belief_of(self.state)) is None:
            return table.assign(value=math.nan, deviation=math.nan, chance_best=math.nan)
        stage = len(self._steps) if self._spec.period is None else 0
        with traced_anew(self._agent, edition=self._edition):
            drawn = _sampled_values(belief, fold_in(self._key, _EXPLAIN_STREAM), stage, state, samples)
        values = np.where(self._allowed(state), np.asarray(drawn, float), np.nan)
        is_best = values == np.nanmax(values, 1, keepdims=True)
        chance_best = (is_best / is_best.sum(1, keepdims=True)).mean(0)
        return table.assign(value=values.mean(0), deviation=values.std(0, ddof=1), chance_best=chance_best)

    def act(self, observation: int) -> int:
        """The action for the next step."""
        if self._policy is None or self._pending is not None:
            raise InputError("call plan() first, and observe() after each act()")
        state = self._state_number(observation)
        chances = self._chances(state)
        if self._steps and state != self._steps[-1].following:
            raise InputError(f"the last step ended in state {self._steps[-1].following}, not {state}")
        action = int(self._rng.choice(len(chances), p=chances))
        self._pending = (state, action)
        return action

    def _overruling(self, state: int, action: ArrayLike) -> int:
        number = np.asarray(action).item() if np.size(action) == 1 else action
        if isinstance(number, bool) or not isinstance(number, int) or not 0 <= number < self._spec.actions:
            raise InputError(f"unknown action {action!r}: it must be a whole number from 0 to {self._spec.actions - 1}")
        if not self._allowed(state)[number]:
            raise InputError(f"action {number} is forbidden in state {state}, so the model cannot learn from it")
        return number

    def _ending(self, observation: ArrayLike) -> int:
        """The state that a step leads to if it ends its episode."""
        terminal = self._spec.terminal_states
        if len(terminal) == 1:
            return terminal[0]
        state = self._state_number(observation)
        if terminal and state not in terminal:
            raise InputError(f"the step ended its episode, but state {state} is not one of the terminal {terminal}")
        is_last = self._spec.period is None and len(self._steps) + 1 == self._spec.horizon
        if not terminal and not is_last:
            raise InputError("the step is terminated early, but this problem has no terminal state")
        return state

    def _check_move(self, state: int, action: int, following: int) -> None:
        """A belief that lists successors has no place to count any other move."""
        belief = _belief_of(self.state)
        if isinstance(belief, ConjugateBelief) and not possible_moves(belief.spec, *np.array([[state], [following]])):
            raise InputError(f"the belief rules out the move from state {state} to {following} under action {action}")

    def observe(
        self, reward: ArrayLike, observation: int, terminated: ArrayLike = False, *, action: ArrayLike | None = None
    ) -> None:
        """Records what the last step led to.

        Args:
            reward: What it paid.
            observation: The next state.
            terminated: Whether it ended the episode.
            action: What was done, if that was not what `act` said. The agent learns from what was done.
        """
        if self._pending is None:
            raise InputError("call act() before observe()")
        state, chosen = self._pending
        taken = chosen if action is None else self._overruling(state, action)
        paid = _one("the reward", reward)
        low, high = self._spec.reward_range or (-1e30, 1e30)
        if not (abs(paid) <= 1e30 and np.float32(low) <= np.float32(paid) <= np.float32(high)):
            raise InputError(f"the reward {paid} is not a finite number within the reward range ({low}, {high})")
        following = self._ending(observation) if _one("terminated", terminated) else self._state_number(observation)
        self._check_move(state, taken, following)
        self._steps.append(Step(state, taken, paid, following))
        self._pending = None

    def _trajectory(self) -> Trajectory:
        states, actions, rewards, following = map(np.array, zip(*self._steps, strict=True))
        rest = (0, self._spec.horizon - len(states))
        path = np.pad(np.append(states[0], following), rest, "edge")
        valid = np.arange(self._spec.horizon) < len(states)
        return Trajectory(path, np.pad(actions, rest), np.pad(rewards, rest), valid)  # type: ignore[arg-type]

    def _learned(self, key: Array) -> object:
        """The state after the present episode."""

        def updated(state: object) -> object:
            with traced_anew(self._agent, edition=self._edition):
                return unwrap_static(_update(self._agent, key, wrap_static(state), self._trajectory()))

        learned = updated(self.state)
        belief = _belief_of(learned)
        if isinstance(belief, ConjugateBelief) and (np.asarray(belief.counts) < 0).any():
            # Sparse counts have overflowed: the real thing has more next states than its model.
            return updated(_with_each(ConjugateBelief, lambda part: part.with_room(len(self._steps)), self.state))
        return learned

    def _fault_counts(self) -> dict[str, int]:
        belief = _belief_of(self.state)
        info = {} if belief is None else belief_info(belief)
        return {name: int(info[name]) for name in BELIEF_FAULTS if name in info}

    def update(self) -> None:
        """Learns from the episode, which may have ended early."""
        if not self._steps:
            raise InputError("there is no step to learn from; call act() and observe() first")
        faults_before = self._fault_counts()
        self._key, key = split(self._key)
        self.state = self._learned(key)
        largest = max(abs(step.reward) for step in self._steps)
        if isinstance(prior_of(self._agent), DefaultPrior) and largest > self._reward_scale:
            self._reward_scale = largest
            self.state = _at_scale(self.state, largest)
        self._policy = None
        self._steps = []
        self._pending = None
        self._episode += 1
        for name, count in self._fault_counts().items():
            if count > faults_before[name]:
                warnings.warn(f"episode {self._episode}: {BELIEF_FAULTS[name]}", ResultWarning, stacklevel=2)

    def save(self, path: PathLike) -> None:
        """Writes all that it needs to go on, also in mid-episode. If that fails, an earlier file stays whole."""
        header = saving.Header(
            identity=saving.identity_of(self._agent, self._spec),
            episode=self._episode,
            steps=self._steps,
            pending=self._pending,
            reward_scale=self._reward_scale,
            key=tuple(key_words(self._key).tolist()),
            generator=dict(self._rng.bit_generator.state),
        )
        saving.write(path, header, self.state, self._policy)

    def restore(self, path: PathLike) -> None:
        """Goes on from a file that an agent made in the same way has saved, exactly as that one would have.

        Only `seed` and `episodes` may differ. If the file is refused, this agent stays as it was.
        """
        header, state, policy = saving.read(path, saving.identity_of(self._agent, self._spec), self.state)
        self._rng.bit_generator.state = header.generator  # type: ignore[assignment]
        self._key = jax.random.wrap_key_data(jnp.array(header.key, jnp.uint32), impl="threefry2x32")
        self.state = state
        self._reward_scale = header.reward_scale
        self._episode = header.episode
        self._policy = policy
        self._steps = header.steps
        self._pending = header.pending
