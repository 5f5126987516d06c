"""Arrays in a prior, parts of the model that are known, and how a run names them."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_mean, quick_jit, random_mdp
from scipy import stats
from toys import FIXTURES

import vsrl_jax as vj
from vsrl_jax.agents.catalog import BANDIT_AGENTS
from vsrl_jax.channels.gaussian.backups.sources import backups_of
from vsrl_jax.experiments.describing.configs import Experiment, configure
from vsrl_jax.experiments.describing.sweep_file import to_experiment
from vsrl_jax.experiments.running import batching
from vsrl_jax.experiments.running.programs import Program
from vsrl_jax.experiments.tracing.traces import Tracer

RIVER, PRODUCT = "riverswim:states=3,horizon=2", "multi_resolution:components=2,actions=2,horizon=2"
BOTH = "default:known_rewards=true,known_transitions=true"
COUNTING = ("ucbvi", "ucrl2", "rlsvi", "rd_rlsvi")
TABLE = np.array([[1.0, 4], [2, 1.5]])
LOG = {"state": [0, 0, 1], "action": [0, 1, 1], "reward": [1, 0, 1], "next_state": [1, 0, 1]}


@pytest.mark.parametrize(
    "prior",
    [
        vj.BetaPrior(alpha=TABLE, beta=[3, 1], concentration=np.stack([TABLE, TABLE.T]) / 2, log=LOG),
        vj.GaussianPrior(mean=5 * TABLE, variance=TABLE.T, noise_variance=TABLE, concentration=[0.3, 2], log=LOG),
    ],
    ids=["beta", "gaussian"],
)
@pytest.mark.slow
def test_informed_beliefs_are_calibrated(key, prior):
    """`random` draws the truth from the informed prior, so its rank among posterior samples is uniform."""
    env = vj.make_env("random:states=2,actions=2,horizon=4", prior)

    def ranks(key):
        truth_key, act_key, update_key, sample_key = jax.random.split(key, 4)
        truth = env.sample(truth_key)
        belief = prior.init(env.spec).update(update_key, truth.rollout(act_key, jnp.full((4, 2, 2), 0.5)))
        models, _ = belief.source(sample_key, 7)
        sampled = jnp.concatenate([models.rewards[:, 0], models.transitions[:, 0, :, 0]], 1)
        true = jnp.concatenate([truth.rewards[0], truth.transitions[0, :, 0]])
        return (sampled < true[None]).sum(0), sampled.mean(0), true

    rank, estimate, true = map(np.asarray, quick_jit(jax.vmap(ranks))(jax.random.split(key, 4000)))
    for column in range(4):
        assert stats.chisquare(np.bincount(rank[:, column], minlength=8)).pvalue > 1e-4
        assert stats.spearmanr(estimate[:, column], true[:, column]).statistic > 5 / np.sqrt(len(true))  # it did learn
    if isinstance(prior, vj.BetaPrior):
        assert_mean(true, [2 / 5, 4 / 6, 0.5 / 3.5, 2 / 2.75])


def test_what_is_known_takes_no_rate_and_no_share(key):
    mdp, variance = random_mdp(0), np.array([[0, 1], [2, 0], [0, 0]])
    prior = vj.GaussianPrior(mean=mdp.rewards, variance=variance, known_transitions=True)

    def examine():
        belief = vj.warm_start(prior, mdp, LOG)
        decision = vj.WaterFilling(belief, threshold=0.1).decide(key, vj.WaterFilling(belief).init(mdp.spec))
        return backups_of(key, belief).prospects, decision

    prospects, decision = quick_jit(examine)()
    np.testing.assert_allclose(prospects.variances, [[0, 0.5], [2, 0], [0, 0]])
    assert prospects.sharers == 2 and np.array_equal(decision.modelled, variance > 0)
    for model in (decision.truth, decision.model):
        np.testing.assert_allclose(model.transitions, mdp.transitions, rtol=1e-6)
        assert np.array_equal(model.rewards == mdp.rewards, variance == 0)


def test_known_rewards_stay_while_rows_are_compressed(key):
    mdp = random_mdp(0, terminal=[2])
    belief = vj.warm_start("normal_gamma:known_rewards=true,stage_dependent=true", mdp)
    agent = vj.WaterFilling(belief, fraction=0.1)
    model = quick_jit(jax.vmap(lambda key: agent.decide(key, agent.init(mdp.spec)).model))(jax.random.split(key, 20))
    assert (np.asarray(model.rewards) == np.asarray(mdp.rewards)).all() and model.transitions.std(0).max() > 0.1
    assert not belief.marginals().rewards.variance().any()


def with_both_known(key, env, agent):
    agent = vj.make_agent({"name": agent, "prior": BOTH})
    return quick_jit(jax.vmap(lambda key: vj.simulate(key, env, agent, 2)[1]))(jax.random.split(key, 3))


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ("deep_sea:size=3", "psrl"),
        (PRODUCT, "budget_ucb"),
        (f"{PRODUCT},shuffle=true", "budget_vsrl"),
        ("linear_bandit:arms=3,dimension=2", "water_filling"),
    ],
)
@pytest.mark.slow
def test_with_both_parts_known_there_is_no_regret_and_no_rate(key, env, agent):
    history = with_both_known(key, env, agent)
    assert all(np.abs(history[name]).max() < 1e-5 for name in ("regret", "rate", "nats") if name in history)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["vsrl", "tempered_psrl", "greedy", "optimistic_psrl", "k_learning", *BANDIT_AGENTS])
def test_other_agents_have_no_regret_with_both_parts_known(key, agent):
    env = "bandit:arms=3" if agent in BANDIT_AGENTS else "random:states=3,actions=2,horizon=3"
    assert np.abs(with_both_known(key, env, agent)["regret"]).max() < 1e-5


@pytest.mark.parametrize("agent", [*COUNTING, "opsrl"])
def test_an_agent_names_what_it_cannot_use(agent):
    unusable = {"known_transitions": True, "concentration": np.ones(3)}
    if agent != "opsrl":
        unusable |= {"known_rewards": True, "alpha": 2}
    for option, value in unusable.items():
        with pytest.raises(vj.InputError, match=f"{agent}.* cannot use .*{option}"):
            configure(Experiment([RIVER], [agent], [vj.BetaPrior(**{option: value})]))


def test_a_sparse_belief_takes_dense_arrays():
    river, counts = vj.make_env(RIVER), np.arange(1.0, 19).reshape(3, 2, 3)
    allowed = counts * (abs(np.subtract.outer(range(3), range(3))) < 2)[:, None]
    belief = vj.warm_start(vj.BetaPrior(concentration=counts, known_successors=True), river)
    np.testing.assert_allclose(belief.mean().dense().transitions, allowed / allowed.sum(-1, keepdims=True), rtol=1e-6)
    known = vj.warm_start("beta:known_successors=true,known_transitions=true", river)
    assert np.array_equal(known.mean().dense().transitions, river.transitions)
    assert np.array_equal(known.marginals().transitions.mean(), known.mean().transitions)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (RIVER, {"name": "gaussian", "mean": np.ones(3)}, r"mean has shape \(3,\).*\[S, A\] = \(3, 2\).*\(S, 1\)"),
        (RIVER, {"name": "gaussian", "variance": np.array([[1, -1]])}, r"variance\[0, 1\] must be at least 0"),
        (RIVER, {"name": "gaussian", "noise_variance": np.array([1, 0])}, r"noise_variance\[1\] must be above 0"),
        (RIVER, {"name": "gaussian", "mean": np.array([1, np.nan])}, r"mean\[1\] is nan"),
        (RIVER, {"name": "gaussian", "mean": [1, 2]}, "not a list"),
        (RIVER, {"name": "gaussian", "mean": "absent.npy"}, "cannot be read"),
        (RIVER, {"name": "beta", "alpha": 0.5}, "alpha must be at least 1"),
        (RIVER, {"concentration": np.ones((2, 3, 3))}, r"concentration has shape \(2, 3, 3\)"),
        (RIVER, {"concentration": np.array([1, 0, 1])[:, None, None]}, "rules out every move from state 1"),
        (RIVER, {"concentration": np.array([1, 1, 0])}, "from state 1, action 1 to state 2, which the environment"),
        ("deep_sea:size=3", {"concentration": np.array([1, 1, 0])}, "to state 2, which the environment"),
        ("deep_sea:size=2", {"known_rewards": True, "stage_dependent": False}, "cannot be pooled"),
        (f"{PRODUCT},observe=sum", {"known_rewards": True}, "known_rewards is for a product whose rewards are seen"),
        (PRODUCT, {"log": LOG}, "not for a product"),
    ],
)
def test_a_prior_that_does_not_fit_is_refused(env, options, message):
    with pytest.raises(vj.InputError, match=message):
        configure(Experiment([env], ["psrl"], [options]))


def test_one_belief_cannot_know_every_seeds_model():
    with pytest.raises(vj.InputError, match="may differ between this environment's seeds"):
        vj.warm_start(BOTH, "bandit")
    with pytest.raises(vj.InputError, match="known_rewards needs the true model"):
        vj.LiveAgent("psrl:prior.known_rewards=true", 2, 2, 2)


def test_arrays_are_inputs_and_part_of_the_identity(tmp_path):
    np.save(tmp_path / "mean.npy", np.ones((3, 2)))
    priors = [f"gaussian:mean={tmp_path / 'mean.npy'}", *(vj.GaussianPrior(mean=np.full((3, 2), x)) for x in (1, 2))]
    configs, tracer = configure(Experiment([RIVER], ["psrl"], priors)), Tracer(1)
    from_file, same, other = (config.options for config in configs)
    assert from_file == same != other and tracer.trace(configs[0]) is tracer.trace(configs[2])
    assert configs[2].label[:-8] == "psrl with prior.mean=array 3x2 "


@pytest.mark.slow
def test_seeds_share_one_copy_of_an_array_and_settings_keep_their_own(tmp_path, monkeypatch):
    shapes, advance = [], Program.advance

    def watched(program, numbers, carry):
        rows = [np.moveaxis(leaf, program._lane_axis, 0).shape for leaf in jax.device_get(carry)]
        shapes.append([shape for shape in rows if shape[1:] in ((3, 1), (3, 2, 3))])
        return advance(program, numbers, carry)

    monkeypatch.setattr(Program, "advance", watched)
    monkeypatch.setattr(batching, "choose_width", lambda *_, **__: 4)
    rows, means = np.arange(1.0, 19).reshape(3, 2, 3), np.array([[[1.0], [0], [-1]], [[-2], [0], [2]]])
    priors = [vj.GaussianPrior(concentration=rows, mean=mean) for mean in means]
    for episodes in (3, 6):  # the second launch goes on from stored states
        results = vj.run(RIVER, "psrl", prior=priors, seeds=2, episodes=episodes, out=tmp_path, progress=False)
    assert [sorted(call) for call in shapes] == [[(1, 3, 2, 3), (4, 3, 1), (4, 3, 2, 3)]] * 2
    alone = quick_jit(lambda prior: vj.simulate(vj.seed_key(0, 1), RIVER, vj.PSRL(prior=prior), 6))
    for place, prior in enumerate(priors):
        carry, history = alone(prior)
        np.testing.assert_allclose(results.regret[place, 1], history["regret"], atol=1e-6)
        stored = vj.final_state(tmp_path, results.config[place].item(), 1)
        np.testing.assert_allclose(stored.concentration, carry.state.concentration)


def test_a_flat_array_in_a_sweep_is_still_an_axis():
    sweep = {"env": RIVER, "agent": "psrl", "prior": {"name": "gaussian", "mean": np.array([1, 2])}}
    assert [config.agent.prior.mean for config in configure(to_experiment(sweep))] == [1, 2]


def test_a_log_is_labelled_by_its_name_and_keyed_by_its_steps(tmp_path):
    def configs(*files):
        for name, reward in files:
            (path := tmp_path / name).parent.mkdir(exist_ok=True)
            path.write_text(f"action,reward\n0,{reward}\n")
        return configure(Experiment(["bandit"], ["psrl"], [f"beta:log={tmp_path / name}" for name, _ in files]))

    first, second = configs(("a.csv", 0), ("b.csv", 1))
    assert (first.label, second.label) == ("psrl with prior.log=a.csv", "psrl with prior.log=b.csv")
    moved, changed = configs(("old/a.csv", 0), ("a.csv", 1))
    assert first.options == moved.options != changed.options
    assert "digest" in moved.label and str(tmp_path) not in json.dumps(moved.options)


def test_a_stored_posterior_is_whole_without_the_added_options():
    belief = vj.final_state(FIXTURES / "a48df26", "psrl")
    assert np.allclose(belief.mean().transitions.sum(-1), 1)


def test_water_filling_takes_as_many_draws_as_it_is_told(key):
    belief = vj.FiniteBelief([random_mdp(seed) for seed in range(3)])
    agent = vj.WaterFilling(belief, samples=3)
    assert jax.eval_shape(lambda: agent.compress(key, agent.init(belief.spec)).filled.gain).shape == (3,)
    with pytest.raises(vj.InputError, match="samples must be at most 4,096"):
        vj.WaterFilling(samples=5000)


def test_inventory_matches_a_sum_over_demands():
    shop = vj.make_env("inventory:capacity=4,demand=1.5,price=7,unit_cost=2,order_cost=3,holding_cost=0.25,horizon=3")
    moves, profits = np.zeros((5, 5, 5)), np.zeros((5, 5))
    for stock, order, asked in np.ndindex(5, 5, 40):
        bought, chance = min(order, 4 - stock), stats.poisson.pmf(asked, 1.5)
        left = max(stock + bought - asked, 0)
        moves[stock, order, left] += chance
        profits[stock, order] += chance * (7 * (stock + bought - left) - 2 * bought - 3 * (bought > 0) - left / 4)
    np.testing.assert_allclose(shop.transitions, moves, atol=1e-7)
    np.testing.assert_allclose(shop.rewards, profits, atol=1e-5)
    assert shop.reward_range == (-12, 28) and shop.noise.rewards[1, 2, 1] == 14 - 4 - 3 - 0.25
