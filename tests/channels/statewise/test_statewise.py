"""The default channel of `vsrl`."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_mean, mutual_information, q_values, quick_jit, random_mdp

import vsrl_jax as vj
from vsrl_jax.channels.statewise.multiplier import Past
from vsrl_jax.channels.statewise.on_demand import OnDemand, term_deviations
from vsrl_jax.core.components import replace
from vsrl_jax.simulation.episodes import first_carry

SEEDS, WEIGHTS = (1, 3, 6), np.array([0.5, 0.3, 0.2])  # of three models whose best policies differ


def three_models(**options):
    models = [random_mdp(seed, states=2, horizon=2, **options) for seed in SEEDS]
    return models, vj.FiniteBelief(models, WEIGHTS)


def arms(*means):
    return [vj.TabularMDP(np.ones((1, len(row), 1)), [row], 0, 1) for row in means]


def plans(agent, spec, count):
    state = agent.init(spec)
    return quick_jit(jax.vmap(lambda key: agent.plan(key, state)))(jax.random.split(jax.random.key(0), count))


def test_a_huge_scale_has_psrls_distribution_of_policies():
    models, belief = three_models()
    optimal = np.array([q_values(model).argmax(-1) for model in models])
    assert len(np.unique(optimal, axis=0)) == 3
    policies, _, _ = plans(vj.VSRL(belief, scale=1e9, samples=8, fresh=2), belief.spec, 2000)
    is_of = (np.asarray(policies).argmax(-1)[:, None] == optimal).all((2, 3))
    assert is_of.any(1).all()
    assert_mean(is_of, WEIGHTS)


def test_scale_0_has_rate_0_and_is_greedy_on_the_mean_values():
    _, belief = three_models()
    policies, states, info = plans(vj.VSRL(belief, scale=0, samples=4, fresh=4), belief.spec, 50)
    assert not info["rate"].any()
    assert np.array_equal(policies.argmax(-1), states.samples.mean(2).argmax(1))


@pytest.mark.parametrize("given", [None, pytest.param(0.3, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_multiplier_is_the_documented_one_and_the_channel_is_near_its_optimum(key, given):
    env = random_mdp(0, states=4, actions=3)
    # The log is of the last state, where its last action is seen to be far the worst. The run never goes there.
    log = {
        "state": [3] * 9,
        "action": [0, 0, 0, 0, 1, 1, 2, 2, 2],
        "reward": [0] * 6 + [-40] * 3,
        "next_state": [0] * 9,
    }
    agent = vj.VSRL(vj.warm_start("gaussian", env, log), scale=given, samples=16, fresh=16, budget=12)
    steps = vj.Trajectory(*map(jnp.array, ([0, 0, 1, 0], [1, 0, 0], [0.5, -1.0, 1.0], [True] * 3)))
    earlier = np.array([[0.0] * 4, [1.5] * 4, [50.0] * 4])
    state = replace(
        agent.update(key, agent.init(env.spec), steps),
        past=Past(jnp.asarray(earlier), jnp.arange(3)[:, None, None] == jnp.arange(3)[None, :, None]),
    )
    channel = quick_jit(agent.compress)(key, state)
    samples = np.asarray(channel.state.samples, float)
    visits = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0], [4, 2, 3]])
    shares = [2 / 3, 1 / 2, 1 / 2, 1 / 2]
    solve = quick_jit(lambda costs, b: vj.blahut_arimoto(costs, multiplier=b, tolerance=1e-5))
    for stage, place in itertools.product(range(3), range(4)):
        q = samples[:, :, stage, place]
        contenders = np.unique(q.argmax(0))
        assert len(contenders) == (2 if place == 3 else 3)
        variance = np.mean([(q[a] - q[b]).var() / 2 for a, b in itertools.combinations(contenders, 2)])
        widest = max(earlier[stage, place], variance**0.5)
        noise = min(variance / np.mean(1 / (visits[place, contenders] + 1)), widest**2)
        regrets = (q.max(0) - q).T
        plausible = np.flatnonzero(regrets.min(0) <= regrets.mean(0)[contenders].min())
        actions = len({*plausible, stage})  # the action with the stage's number has been plausible before
        b = (given or np.sqrt(2 * np.log(actions) / actions)) * np.sqrt(11 * shares[place] / noise)
        marginal = np.full(3, 1 / 3)
        for power in (2, 2, 2, 1, 0):
            probs = marginal * np.exp(-b * regrets)
            probs /= probs.sum(1, keepdims=True)
            marginal = np.maximum(marginal * (probs.mean(0) / marginal) ** power, 1e-12)
        found = jax.tree.map(lambda x, here=(..., stage, place): x[here], channel.channels)
        np.testing.assert_allclose(found.probs.T, probs, atol=1e-4)
        assert channel.state.past.widest[stage, place] == pytest.approx(widest, rel=1e-4)
        best = solve(regrets, b)
        assert -1e-4 <= found.rate + b * found.distortion - (best.rate + b * best.distortion) <= found.gap + 1e-4


@pytest.mark.parametrize(
    ("target", "figure", "value"),
    [("rate", "rate", 0.9), pytest.param("threshold", "distortion", 0.7, marks=pytest.mark.slow)],
)
def test_the_agent_meets_a_total_and_records_how_closely(key, target, figure, value):
    agent = vj.make_agent(f"vsrl:prior=gaussian,channel=statewise,samples=8,{target}={value}")
    history = quick_jit(lambda key: vj.simulate(key, random_mdp(0), agent, 4)[1])(key)
    assert (0.98 * value <= history[figure]).all() and (history[figure] <= value * (1 + 1e-4)).all()
    np.testing.assert_allclose(history["miss"], 1 - history[figure] / value, atol=1e-4)
    assert (history["multiplier"] > 0).all()


def test_the_agents_channel_is_the_kernels(key):
    agent = vj.VSRL("gaussian", channel="statewise", threshold=0.7, samples=8, fresh=8)
    channel = quick_jit(agent.compress)(key, agent.init(random_mdp(0).spec))
    values, found = vj.compress_values(key, jnp.moveaxis(channel.state.samples, 0, -1), threshold=0.7)
    np.testing.assert_allclose(found.rate, channel.channels.rate, atol=1e-3)
    np.testing.assert_allclose(values, channel.draw(key, None).q, atol=1e-3)


def test_a_total_over_a_large_product_is_refused():
    with pytest.raises(vj.InputError, match="this product has too many"):
        vj.VSRL(channel="statewise", rate=1).init(vj.make_env("multi_resolution:components=40,observe=sum").spec)


@pytest.mark.parametrize("product", ["", "multi_resolution:components=3,actions=3,horizon=2,planner=additive"])
@pytest.mark.slow
def test_the_channels_are_the_same_where_a_square_would_overflow_or_vanish(key, product):
    env, agent = vj.make_env(product or "random:states=3,horizon=2"), vj.VSRL(samples=8, fresh=4)
    state = agent.init(env.spec)
    state = quick_jit(lambda: agent.plan(key, state)[1])()

    def rates(unit):
        solver = agent.channel._solver(state)
        if not product:
            return solver.solve(unit * state.samples, *state.visits.everywhere(), Past())[0].rate
        channels = OnDemand(solver, unit * state.samples, state.visits, term_deviations(unit * state.samples))
        return channels.at(jnp.zeros(3, int), 0)[1].rate

    plain, large, small = quick_jit(jax.vmap(rates))(jnp.array([1.0, 2.0**80, 2.0**-80]))
    assert plain.max() > 0.1
    np.testing.assert_allclose([large, small], [plain, plain], atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"stage_dependent": True}, {"terminal": [2]}], ids=str)
def test_the_compressed_model_has_the_decoded_values_and_the_mean_transitions(key, options):
    env, agent = random_mdp(0, **options), vj.VSRL("gaussian", samples=4)
    state = agent.update(key, agent.init(env.spec), env.rollout(key, jnp.full((3, 3, 2), 0.5)))

    def both(key):
        channel = agent.compress(key, state)
        source = channel.sample(key)
        values = channel.draw(key, source)
        return values.q, channel.state.samples, channel.decision(source, values, None)

    values, samples, decision = quick_jit(both)(key)
    assert isinstance(decision.model, vj.TabularMDP)
    np.testing.assert_allclose(q_values(decision.model), values, atol=1e-5)
    np.testing.assert_allclose(q_values(decision.truth), np.moveaxis(samples[:, 0], 0, -1), atol=1e-5)
    mean = np.broadcast_to(state.belief.mean().transitions, (3, 3, 2, 3))
    np.testing.assert_allclose(decision.model.transitions, mean, atol=1e-6)


@pytest.mark.parametrize(
    ("env", "prior"),
    [
        ("deep_sea:size=3", "gaussian:known_successors=true"),
        ("multi_resolution:components=2,actions=2,horizon=2", "default"),
    ],
)
@pytest.mark.slow
def test_decide_gives_a_model_whose_optimal_policy_is_played(key, env, prior):
    agent = vj.VSRL(prior, samples=4)
    state = first_carry(vj.make_env(env, agent.prior), agent).state

    def decided(key):
        decision = agent.decide(key, state)
        values = vj.policy_value(decision.model, decision.policy), vj.optimal_value(decision.model)
        return decision.policy, agent.plan(key, state)[0], *values

    policy, planned, value, best = quick_jit(decided)(key)
    assert np.array_equal(policy, planned) and value == pytest.approx(float(best), abs=1e-5)


@pytest.mark.parametrize("multiplier", [0.5, 3.0, 30.0])
def test_the_recorded_rate_bounds_the_mutual_information_by_enumeration(multiplier):
    """Given the samples, M* is equally likely to be each fresh one. The 4 channels can send 16 lists of messages."""
    models, belief = three_models()
    agent = vj.VSRL(belief, channel="statewise", multiplier=multiplier, samples=6, fresh=3)
    values, state, told = np.array([q_values(model) for model in models]), agent.init(belief.spec), []

    @quick_jit
    def step(key, state):
        channel = agent.compress(key, state)
        return channel.channels.probs, *channel.outcome(None)

    for seed in range(20):
        probs, state, info = jax.device_get(step(jax.random.key(seed), state))
        joint = np.zeros((3, 2, 2, 2, 2))
        for row in range(3):
            model = np.abs(values - np.moveaxis(state.samples[:, row], 0, -1)).sum((1, 2, 3)).argmin()
            joint[model] += np.einsum("a,b,c,d->abcd", *probs[:, row].reshape(2, 4).T) / 3
        told.append(mutual_information(joint.reshape(3, 16)))
        assert told[-1] <= info["rate"] + 1e-5
    assert max(told) > 0.01 * multiplier


@pytest.mark.slow
def test_scaling_the_rewards_with_the_prior_changes_no_policy(key):
    def policies(factor):
        env = random_mdp(0)
        agent = vj.VSRL(vj.GaussianPrior(variance=factor**2, noise_variance=factor**2), samples=8, fresh=4)
        probe = lambda episode: {"policy": episode.policy}  # noqa: E731
        return vj.simulate(key, replace(env, rewards=factor * env.rewards), agent, 20, probes=[probe])[1]["policy"]

    plain, large, small = quick_jit(jax.vmap(policies))(jnp.array([1.0, 2.0**10, 2.0**-20]))
    assert np.array_equal(plain, large) and np.array_equal(plain, small)
    assert len(np.unique(plain, axis=0)) > 3


def test_the_oldest_samples_are_dropped(key):
    agent = vj.VSRL("gaussian", samples=5, fresh=2)
    plan = quick_jit(lambda key, state: agent.plan(key, state)[1])
    first = plan(key, agent.init(random_mdp(0).spec))
    second = plan(jax.random.key(1), first)
    assert np.array_equal(first.samples, first.samples[:, [0, 1, 0, 1, 0]])
    assert np.array_equal(second.samples[:, 2:], first.samples[:, :3])
    assert not np.isin(second.samples[:, :2], first.samples).any()


def test_the_episodes_left_are_the_clocks_or_the_budgets_or_a_guess(key):
    def left(clock, **options):
        agent = vj.VSRL("gaussian", samples=2, **options)
        state = replace(agent.init(random_mdp(0).spec), episodes=jnp.int32(3))
        return quick_jit(lambda: agent.plan(key, state, clock)[1].episodes_left)()

    clock = vj.Clock(jnp.int32(3), 10)
    assert (left(clock), left(clock, budget=20), left(None, budget=2)) == (7, 17, 1)
    assert left(None) == left(clock, anytime=True) == 16 * 3 + 6


def test_it_needs_only_samples_of_a_users_belief(key):
    @vj.component
    class Coin:
        spec: vj.MDPSpec

        def init(self, spec):
            return self

        def sample(self, key):
            return vj.TabularMDP.from_spec(self.spec, jnp.ones((1, 2, 1)), jax.random.uniform(key, (1, 2)))

        def update(self, key, trajectory):
            return self

    (env,) = arms([0.0, 1.0])
    agent = vj.VSRL(Coin(env.spec), samples=4)
    history = quick_jit(lambda key: vj.simulate(key, env, agent, 200)[1])(key)
    assert_mean(history["regret"], 0.5)


@pytest.mark.slow
def test_a_large_product_solves_the_channel_where_it_stands(key):
    env = vj.make_env("multi_resolution:components=40,actions=3,horizon=2,observe=sum")

    def decided(scale):
        agent = vj.VSRL(scale=scale, samples=4)
        state = agent.init(env.spec)
        decision, place = agent.decide(key, state), jnp.arange(40) % 2
        sampled = vj.optimal_policy(key, decision.truth).act(key, place, 1)
        return decision.policy.act(key, place, 1), sampled, vj.simulate(key, env, agent, 2)[1]["rate"]

    played, sampled, rates = quick_jit(jax.vmap(decided))(jnp.array([1e9, 0]))
    assert played[0] == sampled[0]
    assert (rates[0] > 0).all() and (rates[0] <= 2 * np.log(3) + 1e-5).all() and not rates[1].any()


@pytest.mark.slow
def test_the_probe_records_each_states_rate():
    results = vj.run(
        "riverswim:states=3,horizon=4", "vsrl:samples=4", seeds=2, episodes=3, probes=["modelled"], progress=False
    )
    assert results.state_rate.dims == ("config", "seed", "episode", "state")
    np.testing.assert_allclose(4 * results.state_rate.sum("state"), results.rate, rtol=1e-5)
    assert "channel=statewise" in results.config.item()


def test_samples_limits_the_source_of_a_finite_belief(key):
    belief = vj.FiniteBelief(arms(*np.random.default_rng(0).uniform(size=(300, 2))))
    agent = vj.VSRL(belief, fraction=0.5, samples=8, codebook="samples")
    assert jax.eval_shape(agent.compress, key, agent.init(belief.spec)).channel.probs.shape == (8, 8)
    assert agent.traits().rate_cap == pytest.approx(np.log(8))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("scale=1,threshold=1", "scale is an option of the channel statewise"),
        ("channel=statewise,codebook=samples", "codebook is an option of the channel models"),
        ("channel=statewise,multiplier=1,scale=1", "leaves nothing for scale"),
        ("budget=5,anytime=true", "give one of them"),
        ("samples=4,fresh=5", "fresh"),
        ("scale=-1", "scale"),
        ("channel=statwise", "statewise"),
    ],
)
def test_options_that_disagree_are_refused(options, words):
    with pytest.raises(vj.InputError, match=words):
        vj.make_agent(f"vsrl:{options}")


@pytest.mark.slow
def test_it_beats_psrl_on_arms_drawn_from_the_prior():
    results = vj.run("bandit:arms=30", ["psrl", "vsrl"], prior="beta", seeds=64, episodes=300, progress=False)
    psrl, vsrl = results.regret.sum("episode").values
    lead = 0.8 * psrl - vsrl
    assert lead.mean() > 3 * lead.std() / 8
