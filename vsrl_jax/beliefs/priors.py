"""What all the conjugate priors share: their options, and the way from those to a first belief."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from vsrl_jax.beliefs.checks import check_moves
from vsrl_jax.beliefs.conjugate import ConjugateBelief, Evidence, PartlyKnownBelief, RewardFamily
from vsrl_jax.beliefs.counts import CountLayout, DenseCounts, SparseCounts, is_faster, sticks_for
from vsrl_jax.beliefs.logs.reading import LogLike, read_log
from vsrl_jax.beliefs.logs.steps import LoggedSteps
from vsrl_jax.beliefs.options import check_option, for_cells, is_array, pseudo_counts, table_shape
from vsrl_jax.beliefs.product import ProductBelief, StackedBelief
from vsrl_jax.beliefs.protocols import Belief
from vsrl_jax.core.components import STORAGE_ONLY, assign, component, replace
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.mdp.names import unnamed
from vsrl_jax.mdp.products.model import ProductMDP
from vsrl_jax.mdp.products.spec import ProductSpec, StackedSpec
from vsrl_jax.mdp.protocols import Environment, MDPSpec, Model, Spec
from vsrl_jax.mdp.tabular import TabularMDP


@component
class ConjugatePrior(RewardFamily[Evidence]):
    """The options that all conjugate priors share. A subclass supplies the reward family.

    Attributes:
        concentration: Dirichlet pseudo-count of each possible next state; by default 1 over their number. It may be
            an array that broadcasts to `[S, A, S]`, in which 0 rules a move out.
        stage_dependent: Whether each stage is learned separately; by default as in the environment.
        known_successors: Whether the agent knows which states can follow each state, under any action.
        known_rewards: Whether it knows each seed's true mean rewards.
        known_transitions: Whether it knows each seed's true transitions.
        log: Steps to learn from before the first episode: a file, a DataFrame or a dictionary of arrays.
    """

    _: dataclasses.KW_ONLY
    concentration: float | Array | None = None
    stage_dependent: bool | None = None
    known_successors: bool = False
    known_rewards: bool = False
    known_transitions: bool = False
    log: LogLike | None = None
    sticks: int | None = dataclasses.field(default=None, init=False, metadata=STORAGE_ONLY)  # see `sized`

    cell_options: ClassVar[tuple[str, ...]] = ()  # the family's options that may have an entry for each cell
    # One seed's true model. It is no option, and lasts only from `with_truth` to `init`.
    _truth: ClassVar[Model | None] = None

    def __post_init__(self) -> None:
        check_option(self, "concentration", positive=True, zeros=True)
        assign(self, sticks=None)
        if self.log is not None:
            assign(self, log=read_log(self.log))

    @property
    def known_parts(self) -> list[str]:
        """The options that are set among those which declare a part of the true model known."""
        return [name for name in ("known_rewards", "known_transitions") if vars(self)[name]]

    @property
    def array_options(self) -> list[str]:
        """The options that are arrays."""
        return [name for name, value in vars(self).items() if is_array(value)]

    def with_true_model(self, truth: Model | None) -> Self:
        """A copy that takes what it declares known from this model."""
        assign(copy := replace(self), _truth=truth)
        return copy

    def with_truth(self, truth: Callable[[], Model]) -> Self:
        """The prior for one seed, just before `init`. It calls `truth` only if it needs the model."""
        return self.with_true_model(truth()) if self.known_parts else self

    def true_model(self) -> TabularMDP | ProductMDP:
        """The model that `with_truth` gave it."""
        if not isinstance(self._truth, TabularMDP | ProductMDP):
            raise InputError(
                f"{self.known_parts[0]} needs the true model's tables. A run gives them, if the environment has "
                "any; by hand, use warm_start(prior, model)"
            )
        return self._truth

    def init(self, spec: Spec) -> Belief:
        """The belief before any episode. On a product of MDPs, one for each component."""
        if not isinstance(spec, ProductSpec):
            return self.tabular(spec)
        if isinstance(spec, StackedSpec) and spec.summed:
            raise InputError("this prior needs each component's reward, and only their sum is seen. Use linear")
        self.refuse_log_on_product()
        truth = self.true_model() if self.known_parts else None
        assert not isinstance(truth, TabularMDP)
        if isinstance(spec, StackedSpec):
            return StackedBelief.before_data(spec, self, self.bounded, truth)
        truths = (None,) * len(spec.components) if truth is None else truth.components
        return ProductBelief(
            tuple(self.with_true_model(own).tabular(part) for part, own in zip(spec.components, truths, strict=True))
        )

    def refuse_log_on_product(self) -> None:
        if self.log is not None:
            raise InputError("a log has one state and one reward a step, so it is for a table and not for a product")

    def tabular(self, spec: Spec) -> ConjugateBelief[Evidence]:
        """The belief about one table, before any episode."""
        if isinstance(spec, ProductSpec):
            self.refuse_log_on_product()
        belief = self.before_data(MDPSpec.of(spec))
        if self.log is not None:
            belief = belief.after(read_log(self.log), spec)
        if not self.known_parts:
            return belief
        truth = self.true_model()
        table = truth if isinstance(truth, TabularMDP) else truth.expand()
        return PartlyKnownBelief.of(belief, table, self.known_rewards, self.known_transitions)

    def _own_spec(self, spec: MDPSpec, lists_successors: bool = False) -> MDPSpec:
        """The spec of the belief's tables."""
        staged = spec.stage_dependent if self.stage_dependent is None else self.stage_dependent
        successors = spec.successors if lists_successors else None
        return replace(
            unnamed(spec), stage_dependent=staged, successors=successors, features=None, widest_row=None, hubs=()
        )

    def room(self, spec: MDPSpec) -> int:
        """The most next states that one of the belief's cells can meet, as far as the spec says."""
        if spec.widest_row is None:
            return spec.states
        pools_stages = spec.stage_dependent and self.stage_dependent is False and spec.successors is None
        return spec.widest_row * (spec.horizon if pools_stages else 1)

    def _sticks(self, spec: MDPSpec) -> int | None:
        """How many stand for the prior in a sparse row, or `None` if the rows are to be dense."""
        if self.known_successors or self.known_transitions or is_array(self.concentration):
            return None
        if not is_concrete(self.concentration):
            return None if spec.widest_row is None else self.sticks
        sticks = sticks_for(1 if self.concentration is None else float(self.concentration) * spec.states)
        return sticks if is_faster(spec, self.room(spec) + sticks) else None

    def sized(self, spec: MDPSpec) -> Self:
        """A copy that keeps sparse rows even where its concentration is traced, and so cannot say how many sticks."""
        assign(copy := replace(self), sticks=None if self.concentration is None else self._sticks(spec))
        return copy

    def before_data(self, spec: MDPSpec) -> ConjugateBelief[Evidence]:
        """The belief about one table, without the log or the true model."""
        self.check(spec)
        if self.known_successors and spec.successors is None:
            raise InputError("known_successors needs an environment that lists them, such as mdp.dense().sparse()")
        own = self._own_spec(spec, self.known_successors)
        layout: CountLayout
        if sticks := self._sticks(spec):
            layout, counts = SparseCounts.before_data(own, sticks, self.room(spec), spec.hubs)
        else:
            layout, counts = DenseCounts.before_data(own)
        fitted = {name: for_cells(name, vars(self)[name], own) for name in self.cell_options}
        if is_array(self.concentration):
            fitted["concentration"] = pseudo_counts(self.concentration, own)
        prior = replace(self, log=None, **fitted)
        vars(prior).pop("_truth", None)
        cells = table_shape(own)
        visits = jnp.zeros(cells, jnp.int32)
        return ConjugateBelief(prior, own, counts, visits, self.no_evidence(cells), count_layout=layout)

    def check(self, spec: MDPSpec) -> None:
        """Refuses an environment whose rewards the family cannot describe."""

    def check_environment(self, env: Environment) -> None:
        """Refuses a concentration that rules out a move of the environment or of the log, unless it is traced."""
        if not is_array(self.concentration) or not is_concrete((self, env)) or np.all(self.concentration):
            return
        concentration = self.concentration
        check_moves(
            env, lambda spec: np.asarray(pseudo_counts(concentration, self._own_spec(spec))) > 0, "concentration is 0"
        )
        if self.log is not None and isinstance(spec := env.spec, MDPSpec):
            own = self._own_spec(spec)
            LoggedSteps.of(read_log(self.log), own, spec).check_allowed(pseudo_counts(concentration, own))
