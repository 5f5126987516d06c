"""Many seeds at once, with the seed axis last while the episodes run."""

from collections.abc import Collection, Sequence
from typing import Generic, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from vsrl_jax.agents.base import Agent
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import select
from vsrl_jax.envs.continuing import tables_of
from vsrl_jax.mdp.protocols import Environment
from vsrl_jax.simulation.episodes import Carry, History, Probe, Seed, draw_seed, play_episode, simulate
from vsrl_jax.xla import loops
from vsrl_jax.xla.backends import by_backend

Tree = TypeVar("Tree")
OwnLeaves = dict[int, Array]  # the leaves that each lane has for itself, by their places


class FillsACore(Protocol):
    """An agent whose one seed has matrix products large enough for the vector lanes. Its seed axis stays first."""

    @property
    def fills_a_core(self) -> bool: ...


def fills_a_core(agent: Agent) -> bool:
    """Whether the agent says so."""
    return offers(agent, FillsACore) and agent.fills_a_core


class _PartlyBatched(Generic[Tree]):
    """A pytree in which only the leaves at some places have an axis of lanes."""

    def __init__(self, tree: Tree, places: Sequence[int]) -> None:
        self._leaves, self._structure = jax.tree.flatten(tree)
        self._places = places
        self.own = self.own_part(tree)

    def own_part(self, tree: Tree) -> OwnLeaves:
        """The leaves at those places, of a tree like this one."""
        leaves = jax.tree.leaves(tree)
        return {place: leaves[place] for place in self._places}

    def whole(self, own: OwnLeaves) -> Tree:
        """The tree with other leaves at those places."""
        return jax.tree.unflatten(self._structure, [own.get(place, leaf) for place, leaf in enumerate(self._leaves)])


def _moved_axis(tree: Tree, source: int, destination: int) -> Tree:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, source, destination), tree)


def simulate_batch(
    keys: Array,
    env: Environment,
    agent: Agent,
    episodes: int,
    carry: Carry,
    total: int,
    probes: Sequence[Probe] = (),
    varying: Sequence[bool] = (),
    common: Collection[int] = (),
) -> tuple[Carry, History]:
    """`vmap(simulate)` over B lanes.

    Args:
        keys: Each lane's, as raw words `[B, 2]`.
        env: The environment.
        agent: The agent.
        episodes: How many to play.
        carry: Each lane's, with a leading axis B.
        total: The episodes of the whole run.
        probes: What else to record.
        varying: For each leaf of `(env, agent)`, whether it has a leading axis B, so that each lane has its own
            setting. By default none has.
        common: The places of the carry's leaves that the lanes share. They have no axis B, and never change.
    """
    settings = _PartlyBatched((env, agent), [place for place, varies in enumerate(varying) if varies])
    carries = _PartlyBatched(carry, [place for place in range(len(jax.tree.leaves(carry))) if place not in common])

    def alone(lane: tuple[Array, OwnLeaves, OwnLeaves]) -> tuple[OwnLeaves, History]:
        key, setting, state = lane
        after, history = simulate(key, *settings.whole(setting), episodes, carries.whole(state), probes, total=total)
        return carries.own_part(after), history

    def seed_of(key: Array, setting: OwnLeaves) -> Seed:
        return draw_seed(key, settings.whole(setting)[0])

    def step(seed: Seed, setting: OwnLeaves, state: OwnLeaves) -> tuple[OwnLeaves, History]:
        after, history = play_episode(seed, settings.whole(setting)[1], carries.whole(state), total, probes)
        return carries.own_part(after), history

    def side_by_side(setting: OwnLeaves, state: OwnLeaves) -> tuple[OwnLeaves, History]:
        first_env = tables_of(settings.whole(select(setting, 0))[0])
        # A model that is its own environment is shared by the lanes rather than copied for each.
        is_constant = first_env.sample(jax.random.wrap_key_data(keys[0], impl="threefry2x32")) is first_env
        is_shared = is_constant and not any(varying[: len(jax.tree.leaves(env))])
        model_axis = None if is_shared else -1
        axes = Seed(model=model_axis, scorer=model_axis, streams=0)  # type: ignore[arg-type]
        setting = _moved_axis(setting, 0, -1)
        state = _moved_axis(state, 0, -1)
        seeds = jax.vmap(seed_of, (0, -1), axes)(keys, setting)
        steps = jax.vmap(step, (axes, -1, -1), -1)
        result = loops.scan(lambda state, _: steps(seeds, setting, state), state, length=episodes)
        return _moved_axis(result, -1, 0)

    lanes = (keys, settings.own, carries.own)
    if len(keys) == 1:
        state, history = jax.tree.map(lambda leaf: leaf[None], alone(select(lanes, 0)))
    elif fills_a_core(agent):
        # Taken in turn, each seed stays in the cache and skips the steps after its own `done`.
        jitted = jax.jit(alone)  # so that the two versions share one trace
        state, history = by_backend(lanes, cpu=lambda lanes: lax.map(jitted, lanes), gpu=jax.vmap(jitted))
    else:
        state, history = side_by_side(settings.own, carries.own)
    return carries.whole(state), history
