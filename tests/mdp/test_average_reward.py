"""The optimal gain and bias, against a linear program in float64."""

import jax
import numpy as np
import pytest
from scipy import optimize, sparse

import vsrl_jax as vj
from vsrl_jax.mdp.average_reward import endless_gaps

STATES, ACTIONS = 6, 2  # of every case, so that they share one program


def linear_program(transitions, rewards):
    """The most reward of any stationary flow over states and actions."""
    balance = np.eye(STATES).repeat(ACTIONS, 1) - transitions.reshape(-1, STATES).T
    rules = np.vstack([balance, np.ones(STATES * ACTIONS)])
    return -optimize.linprog(-rewards.ravel(), A_eq=rules, b_eq=[0] * STATES + [1]).fun


def tables(kind, seed):
    rng = np.random.default_rng(seed)
    weights = rng.gamma(0.5, size=(STATES, ACTIONS, STATES)) + 0.01
    here, _, there = np.ogrid[:STATES, :ACTIONS, :STATES]
    possible = {
        "random": True,
        "cycle": there == (here + 1) % STATES,
        "period 3": there % 3 == (here + 1) % 3,
        # State 0 is never met again, and action 0 stays put, so that many policies have several recurrent classes.
        "weakly communicating": np.where((np.arange(ACTIONS)[:, None] == 0) & (here > 0), there == here, there > 0),
        "two rooms": there // 3 == here // 3,
    }[kind]
    weights *= possible
    return weights / weights.sum(-1, keepdims=True), rng.uniform(-1, 1, (STATES, ACTIONS))


@pytest.mark.parametrize("kind", ["random", "cycle", "period 3", "weakly communicating"])
def test_the_gain_is_a_linear_programs_and_the_bias_solves_the_equation(kind):
    for seed in range(10):
        transitions, rewards = tables(kind, seed)
        gain, bias, status = map(np.float64, vj.average_reward(vj.TabularMDP(transitions, rewards, 0, 1)))
        assert status == vj.GainStatus.CONVERGED
        rounding = 4 * np.finfo(np.float32).eps * (np.ptp(bias) + 2)
        assert gain == pytest.approx(linear_program(transitions, rewards), abs=rounding)
        np.testing.assert_allclose((rewards + transitions @ bias).max(1) - bias, gain, atol=rounding)


def test_the_forest_of_the_mdp_toolbox():
    """pymdptoolbox documents a gain of 3.24 for `example.forest()`, under `mdp.RelativeValueIteration`."""
    wait = sparse.csr_array([[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]])
    cut = sparse.csr_array([[1.0, 0, 0]] * 3)
    forest = vj.TabularMDP([wait, cut], [[0, 0], [0, 1], [4, 2]], 0, 1)
    assert vj.average_reward(forest).gain == pytest.approx(3.24, abs=1e-5)


def test_the_status_tells_two_gains_from_too_few_iterations():
    rooms, cycle = (vj.TabularMDP(*tables(kind, 0), 0, 1) for kind in ("two rooms", "cycle"))
    found = jax.vmap(lambda model: vj.average_reward(model, 64))(jax.tree.map(lambda *x: np.stack(x), rooms, cycle))
    assert found.status.tolist() == [vj.GainStatus.SEVERAL_GAINS, vj.GainStatus.ITERATION_LIMIT]
    assert np.isnan(found.gain[0])


def test_a_large_offset_leaves_the_bias_as_it_is():
    transitions, rewards = tables("random", 0)
    rewards = np.round(rewards * 8) / 8
    plain, raised = (vj.average_reward(vj.TabularMDP(transitions, rewards + x, 0, 1)) for x in (0, 1e6))
    np.testing.assert_array_equal(plain.bias, raised.bias)


def test_discounted_gaps_are_those_of_the_endless_sum_whatever_the_horizon():
    transitions, rewards = tables("two rooms", 0)
    q = np.zeros_like(rewards)
    for _ in range(3000):
        q = rewards + 0.99 * transitions @ q.max(1)
    gaps = endless_gaps(vj.TabularMDP(transitions, rewards, 0, 2, discount=0.99))
    np.testing.assert_allclose(gaps, q.max(1, keepdims=True) - q, atol=1e-3)
