"""Counts and reward totals, for the agents that read a table's data and not only its posterior's draws."""

import jax.numpy as jnp
from jax import Array

from vsrl_jax.beliefs.catalog import DefaultPrior, GivenBelief
from vsrl_jax.beliefs.conjugate import ConjugateBelief
from vsrl_jax.beliefs.priors import ConjugatePrior
from vsrl_jax.beliefs.protocols import Belief, ChoosesStages, KnowsSuccessors, Prior
from vsrl_jax.beliefs.rewards import GaussianPrior
from vsrl_jax.beliefs.tally import Sum
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import replace
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.actions import allowed_by_stage
from vsrl_jax.mdp.columns import columns_of
from vsrl_jax.mdp.kernels import Stages
from vsrl_jax.mdp.products.spec import ProductSpec
from vsrl_jax.mdp.protocols import MDPSpec, Spec
from vsrl_jax.mdp.rows import TableRows
from vsrl_jax.xla.lanes import batch_last


def table_belief(agent: str, prior: Prior, spec: Spec) -> ConjugateBelief:
    """A conjugate belief before any episode. A product of MDPs is taken as its joint table.

    Args:
        agent: The name to give in a refusal.
        prior: One of the conjugate priors, or a belief that one has given.
        spec: The environment's.
    """
    if isinstance(prior, GivenBelief) and isinstance(belief := prior.init(spec), ConjugateBelief):
        return belief
    if not isinstance(prior, ConjugatePrior):
        raise InputError(f"{agent} counts visits, so it needs a built-in conjugate prior, such as beta or gaussian")
    if isinstance(spec, ProductSpec):
        prior.refuse_log_on_product()
    table = MDPSpec.of(spec)
    return (prior.resolve(table) if isinstance(prior, DefaultPrior) else prior).tabular(table)


def _counts_in(belief: Belief) -> ConjugateBelief[Sum]:
    totals = belief.prior.reward_totals(belief) if isinstance(belief, ConjugateBelief) else None
    if totals is None or not isinstance(belief, ConjugateBelief):
        raise InputError(
            "ucbvi, ucrl2, rlsvi and rd_rlsvi start from a belief's counts and reward totals, and this belief keeps "
            "none for the whole table. To start one with no data, give it its own prior, as in rlsvi:prior=gaussian"
        )
    _refuse_knowledge(belief.prior)
    empty = _counting_prior(belief.prior).tabular(belief.spec)
    return replace(empty, counts=belief.counts, visits=belief.visits, evidence=empty.evidence.plus(totals))


def _refuse_knowledge(prior: object) -> None:
    if not isinstance(prior, ConjugatePrior):
        return
    shapes = [name for name in ("alpha", "beta") if vars(prior).get(name) is not None]
    if unused := prior.known_parts + prior.array_options + shapes:
        raise InputError(
            f"ucbvi, ucrl2, rlsvi and rd_rlsvi keep only counts, so they cannot use the prior's {unused[0]}. Give "
            "such an agent its own prior, as in rlsvi:prior=gaussian, which may have a log"
        )


def _counting_prior(prior: object) -> GaussianPrior:
    """A prior whose evidence is the rewards' totals, with the layout and the log of another."""
    staged = prior.stage_dependent if offers(prior, ChoosesStages) else None
    known = offers(prior, KnowsSuccessors) and prior.known_successors
    log = prior.log if isinstance(prior, ConjugatePrior) else None
    return GaussianPrior(stage_dependent=staged, known_successors=known, log=log)


def first_counts(prior: object, spec: Spec) -> ConjugateBelief[Sum]:
    """The data in a given belief, or in a prior's log. Of a prior's other options, only its layout matters."""
    if isinstance(prior, GivenBelief):
        return _counts_in(prior.init(spec))
    _refuse_knowledge(prior)
    return _counting_prior(prior).tabular(spec)


def adjusted_q(counts: ConjugateBelief[Sum], divisor: Array, offsets: Array, ceilings: Array) -> Array:
    """Backward induction on the observed totals over `divisor`, with `offsets` added and `ceilings` `[H]` imposed."""
    spec = counts.spec
    offsets = jnp.where(
        spec.terminal[None, :, None], 0, jnp.broadcast_to(offsets, (spec.horizon, spec.states, spec.actions))
    )
    rows = TableRows(counts.counts / divisor[..., None], columns_of(spec))
    rewards = counts.evidence.value / divisor
    allowed = allowed_by_stage(spec, spec.horizon)
    return batch_last(Stages.of(spec).adjusted_q)(rows, rewards, offsets, ceilings[:, None, None], allowed)
