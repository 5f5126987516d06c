"""The agents that know their budget, against float64 references and their own symmetries."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from gaussian_cases import CASES, DRAWS, backups, squared_errors
from reference import assert_mean, quick_jit, random_mdp

import vsrl_jax as vj
from vsrl_jax.beliefs.summed import Contrasts
from vsrl_jax.core.components import replace

AGENTS = ("budget_vsrl", "budget_ucb")
SEEN = vj.Trajectory(*map(jnp.array, ([0, 1, 1, 0], [1, 0, 0], [0.5, -1.0, 9.0], [True] * 3)))
GUIDE = np.array([0.3, 2.0, -1.0])


def after_one_episode(key, name):
    """Three states, of which the last has not been met, under a prior worth half a look."""
    agent = vj.make_agent(f"{name}:prior=gaussian,prior.variance=2")
    spec = replace(random_mdp(0).spec, initial=jnp.array([1.0, 0, 0]))
    return agent, replace(agent.update(key, agent.init(spec), SEEN), guide=jnp.asarray(GUIDE, float))


def posterior():
    """Of `after_one_episode`, in float64: the mean model, v and s^2."""
    counts, totals = np.full((3, 2, 3), 1 / 3), np.zeros((3, 2))
    np.add.at(counts, (SEEN.states[:-1], SEEN.actions, SEEN.states[1:]), 1)
    np.add.at(totals, (SEEN.states[:-1], SEEN.actions), SEEN.rewards)
    strength = counts.sum(-1)
    rows, visits = counts / strength[..., None], strength - 1
    moves = (rows @ GUIDE**2 - (rows @ GUIDE) ** 2) / (strength + 1)
    mean = vj.TabularMDP(rows, totals / (visits + 0.5), 0, 3)
    return mean, 1 / (visits + 0.5) + moves, 1 + moves * strength


def test_an_episode_of_budget_ucb_is_the_float64_one(key):
    agent, state = after_one_episode(key, "budget_ucb")
    policy, after, info = quick_jit(agent.plan)(key, state, vj.Clock(1, 41))
    mean, variances, noise = posterior()
    had = np.maximum(noise / variances, 1)
    # Four open cells share the budget, but state 1 has had 2/3 of the steps, and keeps that for its two.
    nats = np.log1p(40 * np.array([[1 / 4], [1 / 3], [1 / 4 / had[:2].mean()]]) / had) / 2
    bonus, rows = np.sqrt(2 * variances * nats), np.asarray(mean.transitions, float)
    by_reward = bonus / np.array([[0.5, 1.5], [2.5, 0.5], [0.5, 0.5]]) / variances
    moved = np.minimum((bonus - by_reward) / (GUIDE.max() - rows @ GUIDE), 1)[..., None]
    rows = (1 - moved) * rows + moved * np.eye(3)[GUIDE.argmax()]
    q = reference.q_values(replace(mean, transitions=rows, rewards=mean.rewards + by_reward))
    assert info["nats"] == pytest.approx(nats[:2].sum(), rel=1e-5)
    np.testing.assert_allclose((q * policy).sum(-1), q.max(-1), rtol=1e-5)
    np.testing.assert_allclose(after.guide, q[1:].max(-1).sum(0) / 3, rtol=1e-5)


def test_an_episode_of_budget_vsrl_is_the_float64_one(key):
    agent, state = after_one_episode(key, "budget_vsrl")
    clock, keys = vj.Clock(2, 3), jax.random.split(key, DRAWS)
    both = jax.vmap(lambda key: (agent.plan(key, state, clock), agent.decide(key, state, clock)))
    (policies, _, info), decisions = quick_jit(both)(keys)
    mean, variances, noise = posterior()
    q = reference.q_values(mean)
    levels = np.maximum((q.max(-1, keepdims=True) - q).mean(0) * np.sqrt(noise / (1 * 3 / 4)), 1e-4 * variances)
    errors = np.minimum(variances, levels)
    assert 0 < (variances > levels).sum() < 6
    assert np.array_equal(decisions.modelled[0], variances > levels) and np.array_equal(policies, decisions.policy)
    assert info["rate"][0] == pytest.approx(np.log(variances / errors).sum() / 2, rel=1e-4)
    assert info["distortion"][0] == pytest.approx(errors.sum(), rel=1e-4)
    truths, models = backups(decisions.truth, GUIDE), backups(decisions.model, GUIDE)
    assert_mean((truths - models) ** 2, errors.ravel())
    assert np.array_equal(policies[0], reference.greedy(jax.tree.map(lambda leaf: leaf[0], decisions.model)))


@functools.cache
def measured(case):
    """The channel after one episode, with many M* and their compressions."""
    env, prior = CASES[case]
    agent = vj.make_agent({"name": "budget_vsrl", "prior": prior, "budget": 3})
    env = vj.make_env(env, agent.prior)

    def measure(key):
        model = env.sample(jax.random.key(1))
        spec = model.spec
        episode = model.rollout(key, jnp.full((spec.horizon, spec.states, spec.actions), 1 / spec.actions))
        state = agent.plan(key, agent.update(key, agent.init(spec), episode))[1]
        channel, keys = agent.compress(key, state).filled, jax.random.split(jax.random.key(2), (2, DRAWS))
        truths = jax.vmap(state.belief.sample)(keys[0])
        return channel, channel.backups.guide, truths, jax.vmap(channel.draw)(keys[1], truths)

    return quick_jit(measure)(jax.random.key(3))


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in CASES if "heavy" not in case])
def test_the_recorded_distortion_is_the_measured_one_and_models_are_valid(case):
    channel, guide, truths, models = measured(case)
    errors, recorded = squared_errors(case, guide, truths, models), float(channel.distortion)
    bounded = case.startswith(("beta", "revealed"))  # pulling a reward back into its range only helps
    assert 0 < channel.rate < np.inf
    assert_mean(errors, np.clip(errors.mean(), 0.85 * recorded, recorded) if bounded else recorded)
    for part in models.components if isinstance(models, vj.ProductMDP) else [models]:
        assert part.transitions.min() >= 0 and np.abs(part.transitions.sum(-1) - 1).max() < 1e-5
        assert not bounded or part.reward_range[0] <= part.rewards.min() <= part.rewards.max() <= part.reward_range[1]


def test_the_recorded_rate_is_the_measured_information():
    """On a linear bandit, M* and its compression are jointly Gaussian, with two degrees of freedom each."""
    channel, _, truths, models = measured("linear, bandit")
    pairs = np.hstack([np.asarray(each.rewards, float)[:, 0, :2] for each in (truths, models)])
    assert channel.modelled.all()

    def information(pairs):
        covariance = np.cov(pairs.T)
        sizes = [np.linalg.slogdet(block)[1] for block in (covariance[:2, :2], covariance[2:, 2:], covariance)]
        return (sizes[0] + sizes[1] - sizes[2]) / 2

    assert_mean([information(part) for part in np.split(pairs, 10)], float(channel.rate))


def policies_on(key, name, low, width, states=3, episodes=12):
    """The policies and records of a run on three states, and any more that no move is known to reach."""
    core, rows = random_mdp(0, reward_range=(0, 1)), np.tile(np.eye(states)[:, None], (1, 2, 1))
    rewards, initial = np.zeros((states, 2)), np.zeros(states)
    rows[:3, :, :3], rewards[:3], initial[0] = core.transitions, core.rewards, 1
    mdp = vj.TabularMDP(rows, low + width * rewards, initial, 3).sparse()
    prior = vj.GaussianPrior(mean=low, variance=width**2, noise_variance=width**2 / 4, known_successors=True)
    agent = vj.make_agent({"name": name, "prior": prior})
    probe = [lambda episode: {"policy": episode.policy}]
    return play(key, mdp, agent, episodes, probe)


def play(key, env, agent, episodes, probes=()):
    return quick_jit(lambda env, agent: vj.simulate(key, env, agent, episodes, probes=probes)[1])(env, agent)


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.slow
def test_the_units_of_the_rewards_change_no_policy(key, name):
    plain, *others = (policies_on(key, name, *units)["policy"] for units in ((0, 1), (0, 2.0**-20), (64, 16)))
    assert len(np.unique(plain, axis=0)) > 2
    assert all(np.array_equal(plain, other) for other in others)


def test_states_that_are_not_met_take_no_share_of_the_budget(key):
    agent, first = vj.make_agent("budget_ucb:prior=gaussian,budget=10"), []
    for states in (3, 30):
        spec = replace(random_mdp(0, states).spec, initial=jnp.eye(states)[0])
        first.append(quick_jit(lambda spec=spec: agent.plan(key, agent.update(key, agent.init(spec), SEEN))[2])())
    visits = np.array([0, 1, 2, 0])
    sharers = np.array([4, 4, 3, 3])  # state 1 keeps its 2/3 of the steps
    expected = np.log1p(9 / sharers / (visits + 1)).sum() / 2
    assert [info["nats"] for info in first] == pytest.approx([expected] * 2, rel=1e-5)


def totals(envs, agents, prior, episodes):
    """Each seed's total regret, `[envs, agents, seeds]`."""
    results = vj.run(envs, agents, prior=prior, seeds=64, episodes=episodes, progress=False)
    return results.regret.sum("episode").values.reshape(len(envs), len(agents), -1)


def test_budget_ucb_finds_a_reward_behind_states_that_it_has_not_met(key):
    """With no bonus there, half of the seeds never leave the chain's start."""
    env, agent = vj.make_env("chain:states=8"), vj.make_agent("budget_ucb:prior=gaussian")
    run = jax.vmap(lambda key: vj.simulate(key, env, agent, 500)[1]["regret"])
    late = quick_jit(run)(jax.random.split(key, 32))[:, -100:].mean(1)
    assert (late < 0.1 * env.optimal_q()[0, 0].max()).mean() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["beta", "gaussian"])
@pytest.mark.exhaustive
def test_states_that_are_never_reached_cost_no_more_than_they_cost_psrl(prior):
    river, rows = vj.make_env("riverswim"), np.tile(np.eye(30)[:, None], (1, 2, 1))
    rows[:6, :, :6] = river.transitions
    padded = vj.TabularMDP(rows, np.pad(river.rewards, ((0, 24), (0, 0))), np.eye(30)[0], river.horizon, (0, 1))
    plain = vj.TabularMDP(river.transitions, river.rewards, river.initial, river.horizon, (0, 1))
    before, after = totals([plain, padded], ["psrl", *AGENTS], prior, 300)
    beyond_psrl = (after - before)[1:] - (after - before)[0]
    assert np.all(beyond_psrl.mean(1) < 3 * beyond_psrl.std(1) / 64**0.5), (before.mean(1), after.mean(1))


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.slow
def test_the_guide_does_not_feed_on_itself(key, name):
    """Most states are never reached, so their values stay far from the rest, and the horizon multiplies any bonus."""
    rows = np.zeros((12, 2, 12))
    rows[..., :2] = 0.5
    mdp, agent = vj.TabularMDP(rows, np.zeros((12, 2)), 0, 100), vj.make_agent(f"{name}:budget=100000")
    guides = play(key, mdp, agent, 60, [lambda episode: {"guide": episode.state.guide}])["guide"]
    assert np.abs(guides).max() < 100 * 5  # five prior deviations at each step


@pytest.mark.parametrize(
    ("options", "episode", "nats"),
    [
        ("budget=9", 1, np.log(1 + 8 / 4) / 2),
        ("budget=9", 50, np.log(1 + 1 / 4) / 2),
        ("anytime=true", 20, np.log(1 + 20 / 4 + 3) / 2),
        ("deviations=1.5", 3, 1.5**2 / 2),
    ],
)
def test_each_rule_for_the_bonus(key, options, episode, nats):
    agent = vj.make_agent(f"budget_ucb:{options}")
    state = replace(agent.init(random_mdp(0, 1, 4, 1, reward_range=(0, 1)).spec), episodes=jnp.int32(episode))
    assert quick_jit(agent.plan)(key, state, vj.Clock(episode, 1000))[2]["nats"] == pytest.approx(4 * nats, rel=1e-5)


@pytest.mark.slow
def test_a_summed_reward_gets_the_bonus_of_the_joint_state(key):
    """With one stage, the index is the mean reward plus so many deviations of the posterior's own draws."""
    env = vj.make_env("multi_resolution:components=2,states=3,actions=3,horizon=1,observe=sum")
    agent = vj.make_agent("budget_ucb:deviations=2")

    def measure(key):
        state = vj.simulate(key, env, agent, 4)[0].state
        joint = jax.vmap(lambda key: state.belief.sample(key).optimal_q()[0])(jax.random.split(key, 20000))
        raised, seen = state.backups(key, agent.samples).raised(jnp.full(3, 2.0)), env.spec.observations()
        additive = replace(raised, known=replace(raised.known, additive=True)).best_policy(key)
        features = jax.vmap(Contrasts.of(env.spec).features)(seen)
        index = raised.optimal_q()[0] + features @ raised.bonus.additive_part.T + jax.vmap(raised.bonus.rest)(seen)
        return joint, index, agent.plan(key, state)[0][0], jax.vmap(lambda x: additive.act(key, x, 0))(seen)

    joint, index, policy, actions = (np.asarray(each, float) for each in quick_jit(measure)(key))
    assert_mean([part.mean(0) + 2 * part.std(0) for part in np.split(joint, 20)], index, 1e-5)  # float32
    for chosen in (policy.argmax(1), actions.astype(int)):
        np.testing.assert_allclose(index[np.arange(9), chosen], index.max(1), atol=1e-6)


@pytest.mark.slow
def test_a_probe_sees_the_decision_that_was_played(key):
    def shown(episode):
        decision = episode.decision()
        return {"same": (decision.policy == episode.policy).all(), "share": decision.modelled.mean()}

    history = play(key, vj.make_env("bandit:arms=20"), vj.make_agent("budget_vsrl"), 30, [shown])
    assert history["same"].all() and history["modelled"][-1] < history["modelled"][0]
    np.testing.assert_allclose(history["share"], history["modelled"], atol=1e-6)
    assert history.keys() >= {"rate", "distortion", "threshold"}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("budget_vsrl:budget=0", "budget must be at least 1"),
        ("budget_ucb:budget=-3", "budget must be at least 1"),
        ("budget_vsrl:budget=2.5", "budget='2.5'"),
        ("budget_ucb:budget=true", "budget="),
        ("budget_ucb:budget=5,anytime=true", "budget and anytime"),
        ("budget_ucb:anytime=true,deviations=1", "anytime and deviations"),
        ("budget_vsrl:samples=0", "samples must be at least 1"),
    ],
)
def test_bad_options_are_refused_by_name(spec, words):
    with pytest.raises(vj.InputError, match=words):
        vj.make_agent(spec)


def test_deciding_needs_a_budget_or_a_clock(key):
    agent, state = after_one_episode(key, "budget_vsrl")
    with pytest.raises(vj.InputError, match="a clock, or budget="):
        jax.eval_shape(agent.decide, key, state)


def test_a_state_keeps_its_share_of_the_budget_and_a_hopeless_action_takes_none(key):
    """A log has met all 6 states, and ruled out one action of state 0. The run then steps from 0, 0 and 1."""
    env = random_mdp(0, states=6, actions=3)
    log = {"state": [0, 1, 2, 3, 4, 5], "action": [2] * 6, "reward": [-30] + [0] * 5, "next_state": [0] * 6}
    agent = vj.BudgetUCB(vj.warm_start("gaussian", env, log))
    steps = vj.Trajectory(*map(jnp.array, ([0, 0, 1, 0], [0, 1, 0], [0.0] * 3, [True] * 3)))

    def sharers():
        state = agent.update(key, agent.init(env.spec), steps)
        return state.sharers(state.backups(key, 2).prospects)

    np.testing.assert_allclose(quick_jit(sharers)()[:, 0], [2 / (2 / 3), 3 / (1 / 3), 17, 17, 17, 17], rtol=1e-6)


def test_a_run_past_the_budget_warns():
    with pytest.warns(vj.ResultWarning, match="3 episodes go past its budget of 2"):
        vj.run("bandit:arms=2", "budget_ucb:budget=2", seeds=1, episodes=3, progress=False)
