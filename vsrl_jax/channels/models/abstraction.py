"""Algorithm 3's channel, whose codewords are MDPs on a few abstract states (section B.2)."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vsrl_jax.channels.models.channel import CompressingState, Compression, ModelChannel
from vsrl_jax.channels.models.distance import sup_distance
from vsrl_jax.channels.models.distortions import Distortion
from vsrl_jax.channels.protocols import Decision, Info
from vsrl_jax.core.clock import Clock
from vsrl_jax.core.components import assign, component, replace, select
from vsrl_jax.core.errors import InputError, check_count, is_concrete
from vsrl_jax.mdp.actions import allowed_in, ranked_last
from vsrl_jax.mdp.planning import greedy_policy, optimal_q
from vsrl_jax.mdp.policies import AnyPolicy
from vsrl_jax.mdp.protocols import Plannable
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.mdp.validation import Table, as_table
from vsrl_jax.xla import loops

_CLUSTER_ROUNDS = 3


def aggregate(model: TabularMDP, groups: Array, count: int) -> TabularMDP:
    """The MDP on `count` abstract states, each the average of the states that `groups` `[S]` maps to it."""
    model = model.dense()
    members = jax.nn.one_hot(groups, count)
    # An abstract state with no members averages all the states, so that its rows stay valid.
    shares = jnp.where(members.any(0)[None], members, 1)
    shares = shares / shares.sum(0, keepdims=True)
    transitions = jnp.einsum("sz,...sat,ty->...zay", shares, model.transitions, members, precision="highest")
    rewards = jnp.einsum("sz,...sa->...za", shares, model.rewards, precision="highest")
    spec = replace(
        model.spec, states=count, initial=(model.initial[:, None] * members).sum(0), terminal_states=(), allowed=None
    )
    return TabularMDP.from_spec(spec, transitions, rewards)


def cluster(q: Array, count: int) -> Array:
    """A map `[S]` onto `count` groups of states with like Q*: farthest-first centres, then Lloyd rounds."""
    profiles = q.swapaxes(0, 1).reshape(q.shape[1], -1)

    def farthest(nearest: Array, _: None) -> tuple[Array, Array]:
        centre = profiles[nearest.argmax()]
        return jnp.minimum(nearest, jnp.abs(profiles - centre[None]).max(1)), centre

    def assign(centres: Array) -> Array:
        return lax.map(lambda centre: jnp.abs(profiles - centre[None]).max(1), centres).argmin(0)

    def recentre(_: Array, centres: Array) -> Array:
        members = jax.nn.one_hot(assign(centres), count, axis=0)
        sizes = members.sum(1, keepdims=True)
        return jnp.where(sizes > 0, jnp.matmul(members, profiles, precision="highest") / jnp.maximum(sizes, 1), centres)

    # The offset makes the first centre the outlier, without capping later distances.
    offset = jnp.ptp(profiles) + jnp.abs(profiles - profiles.mean(0, keepdims=True)).max(1)
    _, centres = loops.scan(farthest, offset, length=count)
    return assign(loops.fori_loop(0, _CLUSTER_ROUNDS, recentre, centres))


@component
class AbstractionDistortion:
    """The squared Q* error of an abstract MDP, at the worst or the best abstraction of a class.

    Attributes:
        abstract_states: Z.
        maps: `[K, S]`, the class of abstractions; `None` stands for all Z^S maps.
        over: `sup` is the paper's d_Phi; `inf` is what its selection step minimises.
    """

    abstract_states: int
    maps: Array | None
    over: Literal["inf", "sup"]

    def abstract(self, models: Plannable) -> TabularMDP:
        """Abstract versions of a batch of models: one for each listed map, or one by clustering."""
        if not isinstance(models, TabularMDP):
            raise InputError(
                f"compressed_vsrl needs a transition table, which a {type(models).__name__} lacks. "
                "A product gives one with .expand()"
            )
        states = models.rewards.shape[-2]
        count = self.abstract_states
        if count > states:
            raise InputError(f"abstract_states is {count}, but the environment has only {states} states")
        if self.maps is None:
            return jax.vmap(lambda model: aggregate(model, cluster(optimal_q(model), count), count))(models)
        if self.maps.shape[1] != states:
            raise InputError(f"each abstraction must have {states} entries, one a state, not {self.maps.shape[1]}")
        grid = jax.vmap(lambda model: jax.vmap(lambda groups: aggregate(model, groups, count))(self.maps))(models)
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), grid)

    def _errors(self, q: Array, abstract_qs: Array) -> Array:
        """`[S, M, Z]`: the largest gap between a state's Q* and an abstract state's."""
        profiles = abstract_qs.swapaxes(1, 2)
        errors = sup_distance(q.swapaxes(0, 1), profiles.reshape(-1, *profiles.shape[2:]))
        return errors.reshape(-1, *profiles.shape[:2])

    def _by_map(self, errors: Array, maps: Array) -> Array:
        return errors[jnp.arange(len(errors))[None], :, maps].max(1)

    def costs(self, sources: Plannable, codewords: Plannable) -> Array:
        """`[N, M]`, from N models and M abstract ones."""
        abstract_qs = jax.vmap(optimal_q)(codewords)
        extreme = jnp.min if self.over == "inf" else jnp.max

        def row(q: Array) -> Array:
            errors = self._errors(q, abstract_qs)
            # Over all maps, each state picks its abstract state on its own.
            return extreme(errors, 2).max(0) if self.maps is None else extreme(self._by_map(errors, self.maps), 0)

        return lax.map(row, jax.vmap(optimal_q)(sources)) ** 2

    def best_map(self, q: Array, abstract_q: Array) -> Array:
        """The abstraction `[S]` under which `abstract_q` is nearest to `q`."""
        errors = self._errors(q, abstract_q[None])
        return errors[:, 0].argmin(1) if self.maps is None else self.maps[self._by_map(errors, self.maps).argmin()]


@component
class Lifted:
    """An abstract `model` with its `q`, and the `abstraction` `[S]` that maps the true states to its own.

    `allowed` is the true states' mask of actions, if some are forbidden.
    """

    model: Plannable
    q: Array
    abstraction: Array
    allowed: Table | None = None

    def best_policy(self, key: Array) -> Array:
        """The optimal policy of M_k, after phi_k."""
        if self.allowed is None:
            return greedy_policy(key, self.q)[:, self.abstraction]
        return greedy_policy(key, ranked_last(self.q[:, self.abstraction], self.allowed))


@component
class AbstractCompression:
    """A `compression` onto abstract models, and the `distortion` that picks each one's abstraction."""

    compression: Compression
    distortion: AbstractionDistortion

    def sample(self, key: Array) -> Array:
        return self.compression.sample(key)

    def draw(self, key: Array, source: Array) -> Lifted:
        model = self.compression.draw(key, source)  # sample M_k
        abstract_q = optimal_q(model)
        truth = select(self.compression.sources, source)
        abstraction = self.distortion.best_map(optimal_q(truth), abstract_q)  # set phi_k
        return Lifted(model, abstract_q, abstraction, allowed_in(truth))

    def decision(self, source: Array, codeword: Lifted, policy: AnyPolicy) -> Decision:
        return self.compression.decision(source, codeword.model, policy)

    def outcome(self, codeword: Lifted) -> tuple[CompressingState, Info]:
        state, info = self.compression.outcome(codeword.model)
        return state, info | {"abstraction": codeword.abstraction.astype(jnp.int32)}


@component
class AbstractChannel(ModelChannel):
    """The channel whose codewords are the codebook's models, each averaged over groups of states.

    Attributes:
        abstract_states: Z.
        abstractions: `[K, S]`, maps from states to 0 ... Z - 1; by default all such maps.
        over: Whether the distortion takes the class's best abstraction (`inf`, ours) or its worst (`sup`).
    """

    _: dataclasses.KW_ONLY
    abstract_states: int = 2
    abstractions: Array | None = None
    over: Literal["inf", "sup"] = "inf"
    # These two are no options here.
    distortion: Distortion | None = dataclasses.field(default=None, init=False)
    per_component: bool = dataclasses.field(default=False, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("abstract_states", self.abstract_states)
        if self.over not in ("inf", "sup"):
            raise InputError(f"over must be 'inf' or 'sup', got {self.over!r}")
        if self.abstractions is not None and is_concrete(self.abstractions):
            maps = np.atleast_2d(as_table("abstractions", self.abstractions))
            if maps.ndim != 2 or not maps.size or not np.isin(maps, np.arange(self.abstract_states)).all():
                raise InputError(
                    f"abstractions must be [maps, S] with entries from 0 to {self.abstract_states - 1}, "
                    f"as abstract_states is {self.abstract_states}"
                )
            assign(self, abstractions=jnp.asarray(maps, jnp.int32))

    @property
    def built_distortion(self) -> AbstractionDistortion:
        return AbstractionDistortion(self.abstract_states, self.abstractions, self.over)

    def compute(self, key: Array, state: CompressingState, clock: Clock | None) -> AbstractCompression:  # type: ignore[override]
        problem = self.problem(key, state)
        models = self.built_codebook.codewords(state.belief, problem.sources)
        codewords = problem.refined(self.built_codebook, self.built_distortion.abstract(models))
        compression = Compression(state, problem.sources, problem.weights, codewords, problem.solve(codewords))
        return AbstractCompression(compression, self.built_distortion)
