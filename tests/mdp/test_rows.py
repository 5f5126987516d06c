"""Each layout of rows, against float64 planning in their dense tables."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_mean, quick_jit

import vsrl_jax as vj
from vsrl_jax.core.components import replace
from vsrl_jax.mdp.protocols import MDPSpec
from vsrl_jax.mdp.rows import Rows, ScatteredRows
from vsrl_jax.xla.lanes import pick

S, A, H, K = 5, 2, 3, 3


def scattered(seed, staged, shared):
    """A model, and its table."""
    rng, stages = np.random.default_rng(seed), (H,) * staged
    chances, listed = rng.dirichlet(np.ones(K), (*stages, S, A)), rng.integers(S + shared, size=(*stages, S, A, K))
    common = rng.dirichlet(np.ones(S), (*stages, shared))
    targets = np.concatenate([np.broadcast_to(np.eye(S), (*stages, S, S)), common], -2)
    table = np.einsum("...sak,...sakm,...mt->...sat", chances, np.eye(S + shared)[listed], targets)
    rows = ScatteredRows(jnp.asarray(chances), jnp.asarray(listed), jnp.asarray(common) if shared else None)
    spec = MDPSpec(S, A, H, jnp.eye(S)[0], stage_dependent=staged)
    return vj.TabularMDP.from_spec(spec, rows, jnp.asarray(rng.normal(size=(*stages, S, A)))), table


def best_q(table, rewards):
    table, rewards, q = np.broadcast_to(table, (H, S, A, S)), np.broadcast_to(rewards, (H, S, A)), [np.zeros((S, A))]
    for stage in reversed(range(H)):
        q.insert(0, rewards[stage] + table[stage] @ q[0].max(1))
    return np.array(q[:-1])


@pytest.mark.parametrize(("staged", "shared"), [(False, 0), (False, 1), (True, 2)])
def test_planning_acting_and_mixing_are_those_of_the_table(key, staged, shared):
    (model, table), (other, theirs) = (scattered(seed, staged, shared) for seed in (0, 1))
    both, policy = jax.tree.map(lambda *x: jnp.stack(x), model, other), jnp.full((H, S, A), 1 / A)

    everywhere = np.indices(table.shape).reshape(table.ndim, -1)

    def figures(both):
        episodes = jax.vmap(model.rollout, (0, None))(jax.random.split(key, 20_000), policy)
        mixed = model.mix(other, 0.25)
        chances = model.rows.chance_of(tuple(everywhere[:-1]), everywhere[-1])
        return jax.vmap(vj.optimal_q)(both), episodes, model.policy_value(policy), mixed.dense().transitions, chances

    q, episodes, value, mixed, chances = quick_jit(figures)(both)
    np.testing.assert_allclose(chances, table.ravel(), atol=1e-6)
    moves = model.rows.moves().merged()
    np.testing.assert_allclose(np.bincount(moves.places, moves.amounts, table.size), table.ravel(), atol=1e-6)
    np.testing.assert_allclose(q, [best_q(table, model.rewards), best_q(theirs, other.rewards)], atol=1e-5)
    np.testing.assert_allclose(mixed, 0.75 * table + 0.25 * theirs, atol=1e-6)
    reached = np.eye(S)[0]
    for stage, rows in enumerate(np.broadcast_to(table, (H, S, A, S)), 1):
        assert_mean(np.eye(S)[episodes.states[:, stage]], reached := reached @ rows.mean(1))
    assert_mean(episodes.rewards.sum(1), value)


def test_a_scattered_model_mixes_with_a_dense_or_a_sparse_one():
    (model, table), river = scattered(0, False, 1), vj.make_env(f"riverswim:states={S},horizon={H}")
    for other in (river, river.sparse()):
        np.testing.assert_allclose(
            other.mix(model, 0.5).dense().transitions, (table + river.transitions) / 2, atol=1e-6
        )


def test_a_finite_belief_averages_rows_that_list_different_states():
    (first, table), (second, theirs) = (scattered(seed, False, 0) for seed in (0, 1))
    belief = vj.FiniteBelief(jax.tree.map(lambda *x: jnp.stack(x), first, second))
    np.testing.assert_allclose(belief.mean().transitions, (table + theirs) / 2, atol=1e-6)


def test_a_chance_of_0_has_its_derivative():
    model = scattered(0, False, 1)[0]
    model = replace(model, transitions=model.transitions.at[..., 0].set(0))

    def slope(layout):
        return quick_jit(jax.grad(lambda rows: vj.optimal_value(layout(replace(model, transitions=rows)))))

    found, expected = (slope(layout)(model.transitions) for layout in (lambda same: same, vj.TabularMDP.dense))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.abs(found[..., 0]).max() > 0.01


def test_the_dense_table_is_made_without_a_scatter_of_floats():
    for model in (scattered(0, True, 2)[0], vj.make_env("riverswim").sparse()):
        assert "scatter" not in jax.jit(lambda model: model.dense().transitions).lower(model).as_text()


@vj.component
class RingRows(Rows):
    """A layout from outside the package: entry k moves `jumps[k]` places round a ring."""

    jumps: jax.Array

    def expectation(self, lanes):
        states = len(self.chances)
        ahead = (jnp.arange(states).reshape(-1, 1, *[1] * len(lanes)) + self.jumps[None]) % states
        return lambda values: (self.chances * pick(values, ahead, len(lanes))[:, None]).sum(2)

    def landing(self, step, entry, rank):
        return (step.state + pick(self.jumps, entry, rank)) % len(self.chances)


def test_a_third_layout_plans_plays_and_is_scored(key):
    rng, jumps = np.random.default_rng(0), np.array([0, 1, 3])
    chances, rewards = rng.dirichlet(np.ones(K), (S, A)), rng.uniform(size=(S, A))
    table = np.einsum("sak,skt->sat", chances, np.eye(S)[(np.arange(S)[:, None] + jumps) % S])
    ring = vj.TabularMDP(RingRows(chances, jnp.asarray(jumps)), rewards, 0, H, (0, 1))
    np.testing.assert_allclose(ring.optimal_q(), best_q(table, rewards), atol=1e-5)
    np.testing.assert_allclose(ring.mix(ring, 0.5).transitions, table, atol=1e-6)

    results = vj.run(ring, "psrl", seeds=256, episodes=5, progress=False).isel(config=0)
    best = best_q(table, rewards)[0, 0].max()
    assert_mean((results.reward + results.regret).values.ravel(), best)  # the episodes earn what they are scored
    assert results.regret.min() > -1e-5 and results.regret.mean() > 0.01
