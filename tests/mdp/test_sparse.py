"""Sparse input gives the model that its dense table gives, and stays sparse."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse as jax_sparse
from reference import assert_mean, quick_jit
from scipy import sparse

import vsrl_jax as vj
from vsrl_jax.mdp import sparse as packing
from vsrl_jax.mdp import tables

S, A, H = 9, 2, 3


def example(seed=0, stages=()):
    """Chances with a few next states in a row, but for one hub, and a reward for each move."""
    rng, shape = np.random.default_rng(seed), (*stages, S, A, S)
    weights = (np.eye(S)[rng.integers(S, size=(2, *shape[:-1]))] * rng.uniform(size=(2, *shape))).sum(0)
    weights[..., 3, 1, :-1] = rng.uniform(size=S - 1)
    return weights / weights.sum(-1, keepdims=True), rng.integers(-2, 5, shape) * (weights > 0.0)


def by_action(table):
    return (
        [by_action(stage) for stage in table]
        if table.ndim == 4
        else [sparse.csr_array(x) for x in table.swapaxes(0, 1)]
    )


def assert_same(found, expected):
    np.testing.assert_allclose(found.rows.dense(), expected.transitions, atol=1e-6)
    np.testing.assert_allclose(found.rewards, expected.rewards, atol=1e-6)
    assert found.spec.allowed == expected.spec.allowed and found.spec.random_rewards == expected.spec.random_rewards


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(packing, "hubs_in", lambda moves: (7,))
    for module, name in ((packing, "_NARROW"), (packing, "_SMALL"), (tables, "_SMALL_TABLE")):
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(packing, "_over_successors", lambda moves, *_: packing._scattered(moves, (7,)))


def halves(table):
    """Each entry is listed twice, and out of order."""
    listed = sparse.coo_array(table / 2)
    return sparse.coo_array((np.tile(listed.data, 2), np.tile(listed.coords, 2)), table.shape)


FORMS = {
    "matrices": (by_action, None),
    "mixed formats": (lambda x: (sparse.lil_matrix(x[:, 0]), x[:, 1]), None),
    "repeated entries": (lambda x: [halves(x[:, action]) for action in range(A)], None),
    "pairs": (lambda x: sparse.csr_matrix(x.reshape(-1, S)), "state_first"),
    "stacked": (lambda x: sparse.vstack(by_action(x)), "action_first"),
    "padded BCOO": (lambda x: jax_sparse.BCOO.fromdense(x, nse=80), None),
    "batched BCOO": (lambda x: jax_sparse.BCOO.fromdense(x.swapaxes(0, 1), n_batch=1), "action_first"),
    "BCSR": (lambda x: [jax_sparse.BCSR.from_scipy_sparse(matrix) for matrix in by_action(x)], None),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_dense_tables_model(form):
    (moves, paid), (written, layout) = example(), FORMS[form]
    expected = vj.TabularMDP(moves, paid, 0, H)
    assert_same(vj.TabularMDP(written(moves), written(paid), 0, H, layout=layout), expected)
    if form in ("pairs", "stacked"):
        means = np.ravel(expected.rewards, "C" if form == "pairs" else "F")
        np.testing.assert_allclose(vj.TabularMDP(written(moves), means, 0, H, layout=layout).rewards, expected.rewards)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("stages", [(), (H,)])
@pytest.mark.filterwarnings("ignore:the rewards in the rows of the terminal")
def test_terminal_states_and_forbidden_actions_are_those_of_the_dense_table(request, is_large, stages):
    if is_large:
        request.getfixturevalue("as_if_large")
    for seed in range(3):
        moves, paid = example(seed, stages)
        paid = paid.astype(float)
        moves[..., 2, 0, :] = 0
        paid[..., [2, 4], 0, :] = -np.inf
        options = {"terminal": [5], "stage_dependent": bool(stages)}
        means = np.where(np.isinf(paid).any(-1), -np.inf, paid[..., 0])
        for rewards, listed in ((paid, by_action(paid)), (means, means)):
            found = vj.TabularMDP(by_action(moves), listed, 0, H, **options)
            assert_same(found, vj.TabularMDP(moves, rewards, 0, H, **options))
            assert_same(dataclasses.replace(found, initial=1), found.dense())


def test_a_large_model_pays_for_the_transition_that_happens(as_if_large, key):
    moves, paid = example()
    exact, noisy = (
        vj.TabularMDP(by_action(moves), by_action(paid), 3, H, noise=x) for x in (None, vj.GaussianNoise(0.1))
    )

    def play(key):
        episode = exact.rollout(key, policy := jnp.full((H, S, A), 0.5))
        return episode, exact.log_likelihood(episode), noisy.rollout(key, policy).rewards

    episodes, likelihoods, observed = jax.device_get(quick_jit(jax.vmap(play))(jax.random.split(key, 4000)))
    steps = episodes.states[:, :-1], episodes.actions, episodes.states[:, 1:]
    assert np.array_equal(episodes.rewards, paid[steps])
    np.testing.assert_allclose(likelihoods, np.log(moves[steps]).sum(1), 1e-5, 1e-6)
    assert_mean((observed - paid[steps]) ** 2, 0.01)
    assert_mean(np.eye(S)[episodes.states[:, 1]], moves[3].mean(0))


def test_rewards_may_be_traced_beside_sparse_transitions():
    moves, paid = example()
    value = quick_jit(jax.grad(lambda means: vj.optimal_value(vj.TabularMDP(by_action(moves), means, 0, H))))
    assert value(paid[..., 0].astype(float)).sum() == pytest.approx(H)


def orchard(states):
    """Trees age or are felled, and from the last age a seed may land anywhere."""
    age = np.arange(states)
    grow = sparse.coo_array((np.ones(states - 1), (age[:-1], age[1:])), (states, states))
    scatter = sparse.coo_array((np.full(states, 1 / states), (0 * age + states - 1, age)), grow.shape)
    fell = sparse.coo_array((np.ones(states), (age, 0 * age)), grow.shape)
    return [grow + scatter, fell], np.stack([0 * age, age / states], 1)


def test_a_hub_widens_no_other_row_of_a_model_or_of_its_belief(key):
    matrices, rewards = orchard(30_000)
    model = vj.TabularMDP(matrices, rewards, 29_998, 4, (0, 1))
    belief = vj.BetaPrior().init(model.spec)
    assert sum(leaf.size for leaf in jax.tree.leaves((model, belief))) < 30 * 30_000
    values = np.zeros(30_000)
    for _ in range(4):
        values = (rewards + np.stack([matrix @ values for matrix in matrices], 1)).max(1)
    np.testing.assert_allclose(model.optimal_q()[0].max(1), values, 1e-5)


@pytest.mark.slow
def test_agents_learn_in_a_model_with_a_hub_and_their_states_are_kept(tmp_path):
    model = vj.TabularMDP(*orchard(400), 399, 3, (0, 1))
    results = vj.run(model, ["psrl", "budget_vsrl"], seeds=2, episodes=60, out=tmp_path, progress=False)
    assert np.isfinite(results.regret).all()
    belief = vj.final_state(tmp_path, "psrl")
    assert belief.counts.shape[-1] == 1 and belief.count_layout.hub_counts.sum() == belief.visits[399, 0] > 1
    assert np.array_equal(belief.dense().counts.sum(-1), belief.visits)


def test_a_file_with_a_hub_stays_small(tmp_path):
    lines = [f"{state},0,{state // 2},1,0" for state in range(1, 10_000)] + [
        f"0,0,{n},0.0001,{n % 2}" for n in range(10_000)
    ]
    (tmp_path / "hub.csv").write_text("\n".join(["state,action,next_state,probability,reward", *lines]))
    model = vj.make_env(f"file:path={tmp_path / 'hub.csv'},horizon=2")
    assert sum(leaf.size for leaf in jax.tree.leaves(model)) < 20 * 10_000 and model.rewards[0, 0] == pytest.approx(0.5)


def test_unclear_sparse_input_is_refused():
    moves, paid = example()
    matrices, means = by_action(moves), paid[..., 0]
    for given, message in (
        (sparse.vstack(matrices), "layout='state_first' if"),
        ([matrices[0], matrices[1][:-1]], "one shape"),
        ([matrices[0], matrices[1] * 0.5], "state 0, action 1 sums to 0.5"),
        ([matrices[0], 2 * matrices[0] - matrices[1]], "negative entry"),
        ([matrices[0], matrices[1] * np.nan], r"transitions\[1, 0, \d\] is nan"),
    ):
        with pytest.raises(vj.InputError, match=message):
            vj.TabularMDP(given, means, 0, H)
    with pytest.raises(vj.InputError, match="cannot be traced"):
        jax.eval_shape(lambda given: vj.TabularMDP(given, means, 0, H), jax_sparse.BCOO.fromdense(moves))
