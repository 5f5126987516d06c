"""Stacked products, their planner and their shortfall, against the joint table where that still fits."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import assert_mean, quick_jit

import vsrl_jax as vj
from vsrl_jax.core.components import replace
from vsrl_jax.mdp.policies import RandomPolicy
from vsrl_jax.mdp.products.planning import additive_policy

SMALL = "multi_resolution:components=3,actions=3,horizon=3"
LARGE = "multi_resolution:observe=sum,components="


def test_a_stacked_product_is_the_listed_one(key):
    listed, stacked = (quick_jit(vj.make_env(env).sample)(key) for env in (SMALL, f"{SMALL},observe=sum"))
    joint = listed.expand()
    for ours, theirs in zip(stacked.components, listed.components, strict=True):
        np.testing.assert_allclose(ours.rewards, theirs.rewards, atol=1e-7)
        assert np.array_equal(ours.transitions, theirs.transitions) and ours.reward_range == theirs.reward_range
    np.testing.assert_allclose(vj.optimal_q(stacked), reference.q_values(joint), atol=1e-5)
    policy = reference.greedy(joint)
    episodes = quick_jit(jax.vmap(lambda key: vj.rollout(key, stacked, policy)))(jax.random.split(key, 4000))
    assert episodes.component_rewards is None
    np.testing.assert_allclose(episodes.rewards, joint.rewards[episodes.states[:, :-1], episodes.actions], atol=1e-6)
    assert_mean(episodes.rewards.sum(1), reference.value(joint, policy))


def exact_value(model, policy):
    """Of an additive policy, from its choice in every joint state."""
    states = model.spec.observations()
    totals = policy.q[:, jnp.arange(states.shape[1])[None], states].sum(2)
    best = totals == totals.max(-1, keepdims=True)
    return model.policy_value(best / best.sum(-1, keepdims=True))


def test_the_planner_loses_under_two_percent_at_ten_components(key):
    env = vj.make_env(f"{LARGE}10,planner=additive")

    def losses(key):
        model = env.sample(key)
        best, uniform = vj.optimal_value(model), model.policy_value(jnp.full((4, 1024, 12), 1 / 12))
        planned = vj.optimal_policy(key, model)
        myopic = replace(planned, q=jnp.broadcast_to(model.rewards, planned.q.shape))
        return jnp.stack([best - exact_value(model, policy) for policy in (planned, myopic)]) / (best - uniform)

    planned, myopic = np.asarray(jax.lax.map(losses, jax.random.split(key, 40))).T
    assert planned.min() > -1e-5 and planned.mean() < 0.02 < myopic.mean()


@pytest.mark.slow
def test_shortfall_agrees_with_exact_regret():
    def exact(episode):
        model = episode.model
        best, uniform = vj.optimal_value(model), model.policy_value(jnp.full((4, 1024, 12), 1 / 12))
        return {"exact": best - exact_value(model, episode.policy), "span": best - uniform}

    def play(index):
        return vj.simulate(vj.seed_key(0, index), f"{LARGE}10,planner=additive", "psrl", 6, probes=[exact])[1]

    history = jax.lax.map(play, jnp.arange(32))
    missed = np.asarray(history["exact"] - history["shortfall"]).mean(1)
    assert "regret" not in history and history["shortfall"].mean() > 0.3 * history["span"].mean()
    assert_mean(missed, np.clip(missed.mean(), 0, 0.02 * history["span"].mean()))


@functools.cache
def shortfalls(agent):
    play = jax.vmap(lambda index: vj.simulate(vj.seed_key(0, index), f"{LARGE}18,actions=4", agent, 60)[1])
    return jax.jit(play)(jnp.arange(8))


@pytest.mark.parametrize("agent", ["psrl", "water_filling"])
@pytest.mark.slow
def test_agents_learn_where_no_table_fits(agent):
    assert shortfalls(agent)["shortfall"][:, -10:].mean() < 0.5 * shortfalls("uniform")["shortfall"].mean()


@pytest.mark.slow
def test_water_filling_first_spends_its_rate_on_the_large_components():
    history = shortfalls("water_filling")
    rates = np.asarray(history["component_rate"])
    np.testing.assert_allclose(rates.sum(-1), history["rate"], rtol=1e-3, atol=1e-5)
    assert rates[:, 0, 0].min() > 10 * rates[:, 0, 5:].max() and rates.min() >= 0


def test_the_program_does_not_grow_with_the_components(key):
    def length(count):
        return str(jax.make_jaxpr(lambda key: vj.simulate(key, f"{LARGE}{count}", "psrl", 2))(key)).count(" = ")

    assert length(256) <= 1.05 * length(64)


@pytest.mark.parametrize("count", [0, 1025])
def test_too_few_or_too_many_components_are_refused(count):
    with pytest.raises(vj.InputError, match="components"):
        vj.make_env(f"{LARGE}{count}")


@pytest.mark.parametrize("coins", [False, True])
def test_a_large_product_pays_for_transitions_in_each_component_s_own_units(key, coins):
    lows = np.arange(17.0) - 5
    paid = lows[:, None] + ([0, 10] if coins else [3, 6])  # for arriving in state 0 and in state 1
    parts = [
        vj.TabularMDP(
            np.full((2, 1, 2), 0.5),
            np.tile(pair, (2, 1, 1)),
            0,
            3,
            (low, low + 10),
            noise=vj.BernoulliNoise() if coins else None,
        )
        for low, pair in zip(lows, paid, strict=True)
    ]
    model = vj.make_env(vj.ProductMDP(parts))
    for each in (model, model.mix(model, 0.5)):
        episode = quick_jit(lambda model: model.rollout(key, RandomPolicy(1)))(each)
        np.testing.assert_allclose(episode.component_rewards, paid[np.arange(17), episode.component_states[1:]])
    np.testing.assert_allclose(model.components[4].noise.rewards, parts[4].noise.rewards)


def test_the_planner_averages_the_best_action_over_the_other_components(key):
    """Every state stays put and the second component's two are alike, so the projection has no sampling error."""
    rewards = np.array([[[2, 0], [0, 0.5]], [[0, 1], [0, 1]]], "f")
    stay = np.broadcast_to(np.eye(2, dtype="f")[:, None], (2, 2, 2, 2))
    best = (rewards[0] + rewards[1, 0]).max(1)  # 2 and 1.5
    later = additive_policy(key, stay, rewards, 2).q[0] - rewards
    np.testing.assert_allclose(later[0, :, 0], best - best.mean(), atol=1e-6)
    np.testing.assert_allclose(later[1], 0, atol=1e-6)


def test_a_record_for_each_component_lies_along_an_axis_of_that_name():
    def rates(episode):
        return {"component_rate": jnp.arange(3.0)}

    results = vj.run("bandit:arms=2", "uniform", seeds=1, episodes=1, probes=[rates], progress=False)
    assert results.component_rate.isel(component=2).item() == 2
