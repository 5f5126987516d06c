"""Checks a Gymnasium environment's table against what its `reset` and `step` really do, and leaves no trace.

One outcome that the table rules out is enough to refuse it. Frequencies are refused only past Hoeffding's bound.
"""

import collections
import contextlib
import copy
import functools
import math
import numbers
import random
from collections.abc import Iterator
from typing import NamedTuple

import gymnasium
import numpy as np

from vsrl_jax.core.errors import InputError
from vsrl_jax.envs.outcomes import Outcome, Outcomes

# Gymnasium's wrappers that define their own step, yet leave rewards and moves as they are.
_NEUTRAL = {
    *("Wrapper", "ObservationWrapper", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset"),
    *("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"),
    *("TimeAwareObservation", "FrameStackObservation"),
}
Cell = tuple[int, int]
Holders = set[tuple[str, int]]  # the attributes that hold the state, each with its offset from it

_RESETS = 2_000
_WALKED_STEPS = 3_000
_PLACED_STEPS = 12_000  # shared evenly among the cells, within the next two bounds
_LEAST_TRIALS = 4
_MOST_TRIALS = 200
_FALSE_ALARM = 1e-6  # the most that a true table's chance of being refused can be, for its starts or for its steps


def layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """An environment and its wrappers, innermost first."""
    return [*layers(env.env), env] if isinstance(env, gymnasium.Wrapper) else [env]


def definer(layer: gymnasium.Env, method: str) -> type:
    """The class whose `step` or `reset` a layer runs."""
    return next((cls for cls in type(layer).__mro__ if method in vars(cls)), gymnasium.Env)


def is_neutral(layer: gymnasium.Env, method: str) -> bool:
    """Whether a wrapper's `step` or `reset` is one of Gymnasium's that keep rewards and moves as they are."""
    cls = definer(layer, method)
    return cls.__module__.startswith("gymnasium.") and cls.__name__ in _NEUTRAL


def _copied(value: object, memo: dict[int, object]) -> object:
    try:
        return copy.deepcopy(value, memo)
    except (TypeError, ValueError, RuntimeError, copy.Error):  # a window, a lock or an open file
        return value


@contextlib.contextmanager
def sandbox(env: gymnasium.Env, seed: int = 0) -> Iterator[None]:
    """Lets an environment be stepped on a copy of its attributes, seeded, and then puts the originals back.

    The copy is put inside the same objects, because a function such as `lambda r: r - env.unwrapped.s` would go on
    reading the original beside a separate copy. Nothing is rendered or recorded, and observations are not transformed.
    """
    chain = layers(env)
    generators = (np.random.get_state(), random.getstate())
    originals = [vars(layer) for layer in chain]
    memo = dict[int, object]((id(layer), layer) for layer in chain)
    try:
        for layer, original in zip(chain, originals, strict=True):
            layer.__dict__ = {name: _copied(value, memo) for name, value in original.items()}
            if isinstance(layer, gymnasium.ObservationWrapper):
                vars(layer)["observation"] = lambda observation: observation
            if isinstance(layer, gymnasium.Wrapper) and not isinstance(layer, gymnasium.wrappers.TimeLimit):
                for method, inner in (("step", layer.env.step), ("reset", layer.env.reset)):
                    if is_neutral(layer, method):
                        vars(layer).setdefault(method, inner)
        vars(chain[0])["render_mode"] = None
        np.random.seed(seed)
        random.seed(seed)
        yield
    finally:
        for layer, original in zip(chain, originals, strict=True):
            layer.__dict__ = original
        np.random.set_state(generators[0])
        random.setstate(generators[1])


class Claim(NamedTuple):
    """What an environment's table says. States count from 0, and state S is the end of an episode."""

    outcomes: Outcomes
    initial: np.ndarray  # [S]
    actions: int
    first_state: int  # the table's own number for state 0
    horizon: int  # no episode is cut short before this many steps


class Disagreement(InputError):
    """The environment did something that its table rules out."""


def _same(first: Outcome, second: Outcome) -> bool:
    return first.following == second.following and math.isclose(
        first.reward, second.reward, rel_tol=1e-6, abs_tol=1e-12
    )


def _surprise(hits: float, expected: float, trials: int) -> float:
    """-ln of Hoeffding's bound on the chance of so many hits, or so few. It holds when trials differ in chance."""
    pairs = (hits, expected), (trials - hits, trials - expected)
    return sum(seen * math.log(seen / max(due, 1e-9)) for seen, due in pairs if seen)


class Trial:
    """Steps an environment, which must be in a `sandbox`, and holds each result against the claim."""

    def __init__(self, env: gymnasium.Env, claim: Claim) -> None:
        self.env = env
        self.inner = env.unwrapped
        self.claim = claim
        self.end = len(claim.initial)
        observations = self.inner.observation_space
        actions = self.inner.action_space
        discrete = gymnasium.spaces.Discrete
        self.first_observation = int(observations.start) if isinstance(observations, discrete) else claim.first_state
        self.first_action = int(actions.start) if isinstance(actions, discrete) else 0
        self.rng = random.Random(0)
        self.starts: collections.Counter[int] = collections.Counter()
        self.seen: dict[Cell, collections.Counter[Outcome]] = collections.defaultdict(collections.Counter)
        self.state = self.end
        self.steps = 0

    def _index(self, observation: object) -> int:
        if isinstance(observation, numbers.Integral):
            return int(observation) - self.first_observation
        if isinstance(state := vars(self.inner).get("s"), numbers.Integral):
            return int(state) - self.claim.first_state
        raise TypeError(f"the observation {observation!r} is not a state's number, and env.unwrapped.s is not either")

    def _name(self, state: int) -> str:
        return f"state {state + self.claim.first_state}"

    def _told(self, outcome: Outcome) -> str:
        place = "the end" if outcome.following == self.end else self._name(outcome.following)
        return f"{place} with reward {outcome.reward:g}"

    def _cell(self, cell: Cell) -> str:
        return f"step({cell[1] + self.first_action}) in {self._name(cell[0])}"

    def reset(self) -> None:
        """Starts an episode."""
        self.state = self._index(self.env.reset()[0])
        self.steps = 0
        if not (0 <= self.state < self.end and self.claim.initial[self.state] > 0):
            raise Disagreement(f"reset() started in {self._name(self.state)}, which the start distribution rules out")
        self.starts[self.state] += 1

    def _ready(self) -> None:
        if self.state == self.end or self.steps >= self.claim.horizon:
            self.reset()

    def step(self, action: int) -> None:
        """Takes one step from the current state."""
        cell = self.state, action
        observation, reward, terminated, truncated, _ = self.env.step(action + self.first_action)
        self.state = self.end if terminated else self._index(observation)
        self.steps += 1

        result = Outcome(1, self.state, float(reward))
        row = self.claim.outcomes[cell]
        if not terminated and self.state == self.end:
            raise Disagreement(f"{self._cell(cell)} led to {self._name(self.state)}, which the table lacks")
        listed = next((outcome for outcome in row if outcome.chance and _same(outcome, result)), None)
        if listed is None:
            wanted = " or ".join(dict.fromkeys(self._told(outcome) for outcome in row[:6] if outcome.chance))
            raise Disagreement(f"{self._cell(cell)} led to {self._told(result)}, where the table has {wanted}")
        if truncated and not terminated and self.steps < self.claim.horizon:
            raise Disagreement(
                f"{self._cell(cell)} truncated the episode after {self.steps} steps, before the time limit or horizon "
                f"of {self.claim.horizon}"
            )
        self.seen[cell][listed] += 1

    def _offsets(self) -> Holders:
        attributes = vars(self.inner).items()
        return {(name, int(value) - self.state) for name, value in attributes if isinstance(value, int | np.integer)}

    def walk(self) -> Holders:
        """Plays whole episodes. Returns the attributes that followed the state throughout."""
        actions = range(self.claim.actions)
        holders = None

        @functools.cache
        def safest(state: int) -> list[int]:
            rows = [self.claim.outcomes[state, action] for action in actions]
            risks = [sum(outcome.chance for outcome in row if outcome.following == self.end) for row in rows]
            least = min(risks)
            return [action for action in actions if risks[action] == least]

        for count in range(_WALKED_STEPS):
            self._ready()
            holders = self._offsets() if holders is None else holders & self._offsets()
            long_episodes = count < _WALKED_STEPS // 2  # they show what depends on time
            self.step(self.rng.choice(safest(self.state) if long_episodes else actions))
        return holders or set()

    def step_from(self, cell: Cell, holders: Holders) -> None:
        """Puts the environment in a state, through the attributes that hold it, and takes a step."""
        self._ready()
        self.state = cell[0]
        vars(self.inner).update({name: self.state + offset for name, offset in holders})
        self.step(cell[1])

    def can_place(self, holders: Holders) -> bool:
        """Whether setting those attributes moves the environment, judged on cells in which walking found no fault."""
        rehearsal = Trial(self.env, self.claim)
        failures = 0
        cells = self.rng.choices(list(self.seen), k=100)
        for cell in cells:
            rehearsal.reset()
            try:
                rehearsal.step_from(cell, holders)
            except Disagreement:
                failures += 1
        self.state = self.end
        return bool(holders) and failures <= len(cells) // 10

    def _reachable(self) -> list[Cell]:
        states = np.flatnonzero(self.claim.initial).tolist()
        found = {self.end, *states}
        cells = []
        for state in states:  # which grows as states are found
            for action in range(self.claim.actions):
                cells.append((state, action))
                fresh = {outcome.following for outcome in self.claim.outcomes[state, action] if outcome.chance} - found
                found |= fresh
                states += sorted(fresh)
        return cells

    def sweep(self, holders: Holders) -> None:
        """Tries every action in every state that can be reached, however rarely: first cell by cell, then shuffled."""
        cells = self._reachable()
        trials = min(max(_PLACED_STEPS // len(cells), _LEAST_TRIALS), _MOST_TRIALS)
        order = [cell for cell in cells for _ in range(trials // 2)]
        for cell in order + self.rng.sample(order, len(order)):
            self.step_from(cell, holders)

    def check_starts(self) -> None:
        """Refuses starts whose frequencies are not the claimed ones, for each state and for all up to each."""
        total = self.starts.total()
        chances = self.claim.initial
        counts = np.bincount(list(self.starts.elements()), minlength=self.end)
        for words, hits, shares in (("", counts, chances), (" or below", counts.cumsum(), chances.cumsum())):
            for state, (count, share) in enumerate(zip(hits, shares, strict=True)):
                if _surprise(int(count), total * share, total) > math.log(4 * self.end / _FALSE_ALARM):
                    raise Disagreement(
                        f"reset() started in {self._name(state)}{words} in {count} of {total} episodes, where the "
                        f"start distribution expects {total * share:.0f}"
                    )

    def check_steps(self) -> None:
        """Refuses outcomes whose frequencies are not the claimed ones, for each cell and pooled over cells."""
        tallies: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(3))
        for cell, counts in self.seen.items():
            row = self.claim.outcomes[cell]
            trials = counts.total()
            by_state: dict[int, list[Outcome]] = collections.defaultdict(list)
            for outcome in row:
                by_state[outcome.following].append(outcome)
            for k, outcome in enumerate(row if len(row) > 1 else ()):
                alike = [other for other in by_state[outcome.following] if _same(other, outcome)]
                hits = sum(counts[other] for other in set(alike))
                expected = trials * sum(other.chance for other in alike)
                pooled = f"led to entry {k} of the table's list"
                own = f"{self._cell(cell)} led to {self._told(outcome)} (entry {k})"
                for event in (own, f"step({cell[1] + self.first_action}) {pooled}", f"step() {pooled}"):
                    tallies[event] += hits, expected, trials
        for event, (hits, expected, trials) in tallies.items():
            if _surprise(hits, expected, trials) > math.log(2 * len(tallies) / _FALSE_ALARM):
                raise Disagreement(
                    f"{event} in {hits:.0f} of {trials:.0f} tries, where the table expects {expected:.0f}"
                )


def verify(env: gymnasium.Env, claim: Claim) -> None:
    """Raises `Disagreement` if an environment, in a `sandbox` and seeded, does not behave as claimed."""
    trial = Trial(env, claim)
    for _ in range(_RESETS):
        trial.reset()
    trial.check_starts()

    # Walking finds few of the cells. If it shows which attribute holds the state, every cell can be tried.
    holders = trial.walk()
    if trial.can_place(holders):
        trial.sweep(holders)
    else:
        for _ in range(_PLACED_STEPS // _WALKED_STEPS):
            trial.walk()
    trial.check_steps()
