"""Priors by name, and beliefs that were made for one problem and are given as the prior in another."""

from collections.abc import Mapping
from typing import cast

import numpy as np
from jax import Array

from vsrl_jax.beliefs.checks import check_moves, check_range, check_same_table
from vsrl_jax.beliefs.conjugate import ConjugateBelief
from vsrl_jax.beliefs.linear import LinearPrior
from vsrl_jax.beliefs.priors import ConjugatePrior
from vsrl_jax.beliefs.product import ProductBelief, StackedBelief
from vsrl_jax.beliefs.protocols import Belief, Prior
from vsrl_jax.beliefs.rewards import BetaPrior, GaussianPrior, NormalGammaPrior, RevealedPrior
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import assign, component, replace
from vsrl_jax.core.errors import InputError, is_concrete
from vsrl_jax.core.specs import Catalog
from vsrl_jax.mdp.products.spec import ProductSpec, StackedSpec
from vsrl_jax.mdp.protocols import Environment, MDPSpec, Spec, reward_unit

PriorLike = Prior | Belief | str | Mapping[str, object] | None


def _table_fitted(belief: ConjugateBelief, spec: Spec) -> ConjugateBelief:
    check_same_table(belief.spec, spec)
    given = MDPSpec.of(spec)
    own = replace(belief.spec, initial=spec.initial, allowed=given.allowed)
    if given.widest_row is None:
        belief = belief.dense()
    else:
        pools_stages = given.stage_dependent and not own.stage_dependent
        belief = belief.with_room(given.widest_row * (given.horizon if pools_stages else 1), given.hubs)
    if belief.prior.bounded:
        check_range(belief.spec, spec)
        return replace(belief, spec=own)
    # Some agents read the range, though this belief does not.
    return replace(belief, spec=replace(own, reward_range=given.reward_range, reward_scale=given.reward_scale))


def fitted_to(belief: Belief, spec: Spec) -> Belief:
    """The belief, with what an agent is told of this environment. A built-in one that contradicts that is refused."""
    if isinstance(belief, ConjugateBelief):
        return _table_fitted(belief, spec)
    if not isinstance(belief, ProductBelief):
        return belief
    parts = spec.components if isinstance(spec, ProductSpec) else ()
    if len(parts) != len(belief.components):
        raise InputError(f"the belief is of {len(belief.components)} components, and the environment has {len(parts)}")
    if isinstance(belief, StackedBelief):
        for own, part in zip(belief.spec.unstacked(), parts, strict=True):
            check_same_table(own, part)
            if belief.rescaled:
                check_range(own, part)
        return belief
    return replace(belief, components=tuple(map(fitted_to, belief.components, parts)))


def check_moves_of(belief: Belief, env: Environment) -> None:
    """Refuses a table's belief that gives no chance to a move of the environment, unless either is traced."""
    if not isinstance(belief, ConjugateBelief) or not is_concrete((belief, env)):
        return
    check_same_table(belief.spec, env.spec)
    if belief.count_layout.may_rule_out_moves:
        check_moves(env, lambda _: np.asarray(belief.mean().rows.dense()) > 0, "the belief has no chance")


def gaussian_at_scale(scale: Array | float) -> GaussianPrior:
    """The unit Gaussian prior with unit noise, in units of `scale`."""
    variance = scale**2
    return GaussianPrior(variance=variance, noise_variance=variance)


@component
class DefaultPrior(ConjugatePrior):
    """`linear` for features or a summed reward, else `beta` within a range, else `gaussian` at the rewards' scale."""

    def resolve(self, spec: Spec) -> ConjugatePrior:
        """The prior that this stands for on an environment."""
        resolved: ConjugatePrior
        if (isinstance(spec, StackedSpec) and spec.summed) or (isinstance(spec, MDPSpec) and spec.features):
            resolved = LinearPrior()
        elif spec.reward_range is not None:
            resolved = BetaPrior()
        else:
            resolved = gaussian_at_scale(reward_unit(spec))
        assign(resolved, **vars(self))
        return resolved

    def init(self, spec: Spec) -> Belief:
        return self.resolve(spec).init(spec)


PRIORS = Catalog(
    "prior",
    {
        "default": DefaultPrior,
        "beta": BetaPrior,
        "gaussian": GaussianPrior,
        "normal_gamma": NormalGammaPrior,
        "revealed": RevealedPrior,
        "linear": LinearPrior,
    },
    methods=("init",),
)


@component
class GivenBelief:
    """Lets a belief with no `init` serve as a prior."""

    belief: Belief

    def init(self, spec: Spec) -> Belief:
        return fitted_to(self.belief, spec)

    def check_environment(self, env: Environment) -> None:
        check_moves_of(self.belief, env)


def belief_in(prior: Prior | None) -> Prior | Belief | None:
    """The belief that was given as a prior, and any other prior as it is."""
    return prior.belief if isinstance(prior, GivenBelief) else prior


def make_prior(spec: PriorLike = None) -> Prior:
    """The prior that a spec names.

    Args:
        spec: Text such as `"gaussian:variance=4"`, a dictionary, a prior, or a belief to stand in for one.
            `None` gives the default.
    """
    if isinstance(spec, str | Mapping):
        name, options = PRIORS.arguments(spec, "default")
        spec = cast(Prior | Belief, PRIORS.factory(name)(**options))
    if not offers(spec, Prior) and "sample" in dir(spec):
        spec = GivenBelief(cast(Belief, Catalog("belief", {}, ("sample", "mean", "source", "update")).build(spec)))
    return DefaultPrior() if spec is None else PRIORS.build(spec)
