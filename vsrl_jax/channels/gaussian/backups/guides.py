"""The guide, which is the values whose backups are compressed, and the tables that it is taken in."""

import jax.numpy as jnp
from jax import Array

from vsrl_jax.channels.gaussian.backups.protocols import Guide
from vsrl_jax.core.errors import InputError
from vsrl_jax.mdp.kernels import discounted
from vsrl_jax.mdp.planning import QFunction
from vsrl_jax.mdp.products.model import ProductMDP
from vsrl_jax.mdp.products.parts import map_parts
from vsrl_jax.mdp.protocols import MDPSpec, Plannable
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.xla.fusion import max_over, sum_over, unfused
from vsrl_jax.xla.lanes import batch_last


def as_table(model: Plannable) -> TabularMDP:
    """The model itself, or for any model of one stage the table that pays its action values."""
    if isinstance(model, TabularMDP):
        return model
    q = model.optimal_q()
    stages, states, actions = q.shape
    if stages > 1:
        raise InputError(
            f"backups need models that are TabularMDPs or have one stage, and this belief draws a "
            f"{type(model).__name__} of {stages}. Use the agent vsrl, which takes any model"
        )
    anywhere = jnp.full((states, actions, states), 1 / states)  # nothing follows, so the rows are never read
    return TabularMDP.from_spec(MDPSpec(states, actions, 1, anywhere[0, 0]), anywhere, q[0])


def _following_values(q: Array, model: TabularMDP) -> Array:
    """The discounted best values after each stage, `[H, S]`, or their mean `[S]` if the stages share their cells."""
    stage_dependent = model.stage_dependent
    discount = model.discount

    def kernel(q: Array) -> Array:
        values = discounted(discount, max_over(q, 2))
        following = jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])
        return unfused(following if stage_dependent else sum_over(following, 0) / len(following))

    return batch_last(kernel)(q)


def _table_guide(model: Plannable) -> Array:
    table = as_table(model)
    return _following_values(table.optimal_q(), table)


def guide_of(model: Plannable) -> Guide:
    """A model's optimal values. In a product, each component has its own."""
    return map_parts(_table_guide, model.parts) if isinstance(model, ProductMDP) else _table_guide(model)


def plan_and_guide(model: Plannable) -> tuple[Plannable, Guide]:
    """What to give `optimal_policy` for a model, and `guide_of`. For a table, they share one plan."""
    if not isinstance(model, TabularMDP):
        return model, guide_of(model)
    q = model.optimal_q()
    return QFunction(q), _following_values(q, model)
