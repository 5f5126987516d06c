"""A product as a model: the list of components that users build, or many alike ones stacked in one table."""

import functools
from collections.abc import Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vsrl_jax.core.components import assign, component, replace
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.kernels import Stages, discounted
from vsrl_jax.mdp.names import unnamed
from vsrl_jax.mdp.planning import greedy_policy
from vsrl_jax.mdp.policies import AnyPolicy, checked_action
from vsrl_jax.mdp.products import planning
from vsrl_jax.mdp.products.parts import Parts, ProductTrajectory, map_parts, numbered, paid, stack_parts, walk
from vsrl_jax.mdp.products.planning import additive_policy
from vsrl_jax.mdp.products.spec import ProductSpec, StackedSpec
from vsrl_jax.mdp.protocols import MDPSpec, Policy, Steps
from vsrl_jax.mdp.tabular import TabularMDP, with_discount
from vsrl_jax.sampling.bits import sample_uniform, split
from vsrl_jax.sampling.categorical import invert, sample_index
from vsrl_jax.xla.fusion import contract
from vsrl_jax.xla.lanes import batch_last


@component
class ProductMDP:
    """Stationary tabular MDPs, without terminal states, that one action drives at once.

    Args:
        components: `TabularMDP`s with the same actions, horizon and discount.
        discount: Takes the place of theirs.
    """

    components: Sequence[TabularMDP]

    def __init__(self, components: Sequence[TabularMDP], discount: float | None = None) -> None:
        # An action that one component forbids may serve another, so it stays, and acts as its stand-in there.
        parts = tuple(with_discount(replace(unnamed(part.dense()), allowed=None), discount) for part in components)
        if len({(part.horizon, part.spec.actions, part.discount) for part in parts}) != 1:
            raise InputError("a product needs one or more components with the same actions and horizon, and discount")
        if any(part.stage_dependent or part.terminal_states for part in parts):
            raise InputError("the components of a product cannot be stage-dependent or have terminal states")
        object.__setattr__(self, "components", parts)

    @property
    def spec(self) -> ProductSpec:
        """What an agent may know of this model."""
        return ProductSpec(tuple(part.spec for part in self.components))

    @property
    def discount(self) -> float:
        """What a reward is worth for each step that it is later."""
        return self.spec.discount

    @property
    def _stages(self) -> Stages:
        return Stages(self.spec.horizon, discount=self.discount)

    @property
    def parts(self) -> Parts[TabularMDP]:
        """The components as they are held, for `map_parts`."""
        return tuple(self.components)

    def with_parts(self, parts: Parts[TabularMDP]) -> Self:
        """The product of other components, held in the same way."""
        return replace(self, components=parts)

    def _tables(self) -> tuple[list[Array], list[Array]]:
        assert self.spec.states  # refuses a product too large to plan in
        return [part.transitions for part in self.components], [part.rewards for part in self.components]

    def sample(self, key: Array) -> Self:
        """Itself: a model is a constant environment."""
        return self

    @jax.jit
    def backup(self, values: Array, stage: int | Array = 0) -> Array:
        """r(s, a) + discount x E[V(s')], `[S, A]`, from joint values `[S]`."""
        return batch_last(planning.backup)(*self._tables(), discounted(self.discount, values))

    @jax.jit
    def optimal_q(self) -> Array:
        """Q* over joint states, `[H, S, A]`."""
        return batch_last(functools.partial(planning.optimal_q, self._stages))(*self._tables())

    @jax.jit
    def policy_values(self, policy: Array) -> Array:
        """V^pi at every stage and joint state, `[H, S]`."""
        return batch_last(functools.partial(planning.policy_values, self._stages))(*self._tables(), policy)

    @jax.jit
    def policy_value(self, policy: Array) -> Array:
        """The expected return of a joint policy from the start distribution."""
        return contract(self.policy_values(policy)[0], self.spec.initial, 0)

    @jax.jit
    def rollout(self, key: Array, policy: Array) -> Steps:
        """One episode under a joint policy."""
        sizes = self.spec.sizes
        keys = split(key, len(sizes) + 1)
        uniforms = sample_uniform(keys[0], (self.spec.horizon + 1, len(sizes) + 1))

        def act(uniform: Array, states: Array, stage: Array) -> Array:
            return invert(policy[stage, numbered(states, sizes)], uniform)

        states, actions, valid = walk(self.parts, uniforms[:, :-1], act, uniforms[:-1, -1])
        rewards = stack_parts(functools.partial(paid, actions=actions, valid=valid), self.parts, keys[1:], states.T)
        return ProductTrajectory(numbered(states, sizes), actions, rewards.sum(0), valid, states, rewards.T)

    def log_likelihood(self, trajectory: Steps) -> Array:
        """The log chance of an episode's rewards and next states, given its actions."""
        assert isinstance(trajectory, ProductTrajectory)
        pairs = zip(self.components, trajectory.components, strict=True)
        return jnp.stack([part.log_likelihood(episode) for part, episode in pairs]).sum()

    def mix(self, other: Self, weight: Array | float) -> Self:
        """Mixes component by component, so that the result is a product too."""
        return self.with_parts(map_parts(lambda mine, theirs: mine.mix(theirs, weight), self.parts, other.components))

    def expand(self) -> TabularMDP:
        """The joint table, paying mean rewards. It takes S^2 A numbers."""
        transitions, rewards = self._tables()

        def join(left: Array, right: Array) -> Array:
            states = len(left) * len(right)
            return (left[:, None, :, :, None] * right[None, :, :, None, :]).reshape(states, -1, states)

        table = functools.reduce(join, transitions)
        return TabularMDP.from_spec(MDPSpec.of(self.spec), table, planning.joint_rewards(rewards))


@component
class StackedMDP(ProductMDP):
    """A product of components of one size. Component c's means are `lows[c] + widths[c]` x those of `tables[c]`.

    Attributes:
        tables: One `TabularMDP` with a leading component axis. Its noise is in the components' own units.
        lows: `[C]`.
        widths: `[C]`.
        known: What an agent may know.
        order: If the components were shuffled, where each now lies, `[C]`.
    """

    tables: TabularMDP
    lows: Array
    widths: Array
    known: StackedSpec
    order: Array | None

    def __init__(
        self, tables: TabularMDP, lows: Array, widths: Array, known: StackedSpec, order: Array | None = None
    ) -> None:
        assign(self, tables=tables, lows=lows, widths=widths, known=known, order=order)

    @classmethod
    def of(cls, product: ProductMDP) -> Self:
        """A product of alike components, stacked."""
        parts = product.components
        bounds = tuple(part.reward_range for part in parts if part.reward_range is not None)
        ranges = bounds if len(bounds) == len(parts) else None
        lows, highs = np.transpose(ranges or [(0.0, 1.0)] * len(parts))
        units = [
            replace(part, rewards=(part.rewards - low) / (high - low), reward_range=(0.0, 1.0)) if ranges else part
            for part, low, high in zip(parts, lows, highs, strict=True)
        ]
        if len({(jax.tree.structure(unit), *map(np.shape, jax.tree.leaves(unit))) for unit in units}) > 1:
            raise InputError("the components of so large a product must have the same states and kind of rewards")
        tables = jax.tree.map(lambda *leaves: jnp.stack(leaves), *units)
        spec = StackedSpec(unit=tables.spec, ranges=ranges)  # type: ignore[call-arg]
        return cls(tables, jnp.asarray(lows, float), jnp.asarray(highs - lows, float), spec)

    @property
    def spec(self) -> StackedSpec:
        return self.known

    @property
    def parts(self) -> TabularMDP:
        return self.tables

    def with_parts(self, parts: Parts[TabularMDP]) -> Self:
        return replace(self, tables=parts)

    @property
    def transitions(self) -> Array:
        """`[C, S, A, S]`."""
        return self.tables.transitions

    @property
    def rewards(self) -> Array:
        """The mean rewards, `[C, S, A]`."""
        return self.lows[..., None, None] + self.widths[..., None, None] * self.tables.rewards

    @property
    def _unscaled(self) -> TabularMDP:
        return replace(self.tables, rewards=self.rewards)

    def unstacked(self) -> tuple[TabularMDP, ...]:
        """The components one by one."""
        axis = self.lows.ndim - 1
        tables = self._unscaled
        return tuple(
            replace(jax.tree.map(lambda x, c=c: lax.index_in_dim(x, c, axis, False), tables), reward_range=ends)
            for c, ends in enumerate(self.known.known_ranges or (None,) * self.known.count)
        )

    components: ClassVar[tuple[TabularMDP, ...]] = property(unstacked)  # type: ignore[misc, assignment]

    def mix(self, other: Self, weight: Array | float) -> Self:
        units = (other.rewards - self.lows[:, None, None]) / self.widths[:, None, None]
        tables = self.tables.mix(replace(other.tables, rewards=units), weight)
        return self.with_parts(replace(tables, noise=self._unscaled.mix(other._unscaled, weight).noise))

    def best_policy(self, key: Array) -> AnyPolicy:
        """The optimal policy, or the additive planner's."""
        if self.known.exact:
            return greedy_policy(key, self.optimal_q())
        return additive_policy(key, self.transitions, self.rewards, self.known.horizon, self.discount)

    def _walk(self, key: Array, policy: AnyPolicy) -> tuple[Array, Array, Array]:
        spec = self.known
        move_key, act_key = split(key)

        def act(key: Array, states: Array, stage: Array) -> Array:
            if isinstance(policy, Array):
                return sample_index(key, policy[stage, numbered(states, spec.sizes)])
            return checked_action(policy, key, states, stage)

        uniforms = sample_uniform(move_key, (spec.horizon + 1, spec.count))
        return walk(self.tables, uniforms, act, split(act_key, spec.horizon))

    def mean_return(self, key: Array, policy: Policy) -> Array:
        """The discounted sum of the mean rewards along one episode; NaN if an action was out of range."""
        states, actions, valid = self._walk(key, policy)
        means = self.rewards[jnp.arange(self.known.count)[None], states[:-1], actions[:, None]]
        if self.discount != 1:
            means = means * self.discount ** np.arange(len(means))[:, None]
        return jnp.where(valid.all(), means.sum(), jnp.nan)

    def rollout(self, key: Array, policy: AnyPolicy) -> ProductTrajectory:  # type: ignore[override]
        """One episode under a `Policy`, or under probabilities over the joint states."""
        spec = self.known
        walk_key, reward_key = split(key)
        states, actions, valid = self._walk(walk_key, policy)

        def pay(part: TabularMDP, key: Array, own: Array, low: Array, width: Array) -> Array:
            bounds = part.reward_range and (low, low + width)
            return paid(replace(part, reward_range=bounds), key, own, actions, valid)

        keys = split(reward_key, spec.count)
        rewards = jax.vmap(pay, out_axes=1)(self._unscaled, keys, states.T, self.lows, self.widths)
        joint = numbered(states, spec.sizes) if spec.fits_a_table else states
        return ProductTrajectory(joint, actions, rewards.sum(1), valid, states, None if spec.summed else rewards)

    def log_likelihood(self, trajectory: Steps) -> Array:
        raise InputError("a product that is large, shuffled or seen only as a sum has no likelihood")
