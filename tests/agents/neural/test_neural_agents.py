"""The neural agents, against plain float64 NumPy and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import quick_jit
from scipy import special, stats
from small_worlds import Corridor

import vsrl_jax as vj
from vsrl_jax.agents.neural import boot_dqn, networks, replay
from vsrl_jax.agents.neural.views import view_of
from vsrl_jax.core.components import replace
from vsrl_jax.envs.worlds.protocols import WorldTrajectory

TINY = "members=3,hidden=[6,5],batch=8,replay=16"


@pytest.fixture(params=["cpu", "gpu"])
def backend(request, monkeypatch):
    """Runs the form meant for each backend, here."""
    for module in (boot_dqn, networks, replay):
        monkeypatch.setattr(module, "by_backend", lambda *arguments, **forms: forms[request.param](*arguments))


def member_of(layers, member):
    return [[np.array(part[member], float) for part in layer] for layer in layers]


def forward(layers, x):
    """The input of each layer, and the last one's output."""
    seen = [x]
    for index, (weights, biases) in enumerate(layers):
        seen.append(np.maximum(seen[-1] @ weights + biases, 0 if index < len(layers) - 1 else -np.inf))
    return seen


def gradients(layers, targets, priors, x, actions, rewards, continues, following, discount):
    seen, rows = forward(layers, x), np.arange(len(x))
    future = (forward(targets, following)[-1] + forward(priors, following)[-1]).max(1)
    errors = (seen[-1] + forward(priors, x)[-1])[rows, actions] - rewards - discount * continues * future
    back, found = np.zeros_like(seen[-1]), []
    back[rows, actions] = 2 * errors / len(x)
    for (weights, _), inputs in zip(layers[::-1], seen[-2::-1], strict=True):
        found.insert(0, [inputs.T @ back, back.sum(0)])
        back = back @ weights.T * (inputs > 0)
    return found


@pytest.mark.parametrize("states", [None, 4, 12], ids=["vectors", "few states", "many states"])
@pytest.mark.slow
def test_a_gradient_step_equals_a_float64_reference(key, backend, states):
    rng, agent = np.random.default_rng(0), vj.make_agent(f"boot_dqn:{TINY},discount=0.9,learning_rate=0.01")
    actions, rewards, valid = rng.integers(3, size=8), rng.normal(size=8), np.ones(8, bool)
    if states:
        spec, path = vj.MDPSpec(states, 3, 8, jnp.ones(states), terminal_states=(1,)), rng.integers(2, states, size=9)
        path[-1] = 1
        trajectory, x = vj.Trajectory(path, actions, rewards, valid), np.eye(states)[path]
    else:
        spec, x = vj.WorldSpec((2, 2), 3, 8), rng.normal(size=(9, 4))
        trajectory = WorldTrajectory(x.reshape(9, 2, 2), actions, rewards, valid, np.arange(8) == 7)

    # Any state at all, so that biases, targets and Adam's means all count. The coming step is the fourth.
    blank = jax.eval_shape(lambda: agent.init(spec, key))
    state = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape).astype(leaf.dtype), blank)
    state = replace(state, unit=1.0)
    before = state.training._replace(squares=jax.tree.map(np.abs, state.training.squares), steps=np.int32(3))
    after = quick_jit(lambda s, t, b: agent.gradient_step(b, boot_dqn._transitions(s, t)))(state, trajectory, before)

    for member in range(3):
        layers, targets, means, squares, priors = (member_of(part, member) for part in (*before[:4], state.priors))
        found = gradients(layers, targets, priors, x[:-1], actions, rewards, np.arange(8) < 7, x[1:], 0.9)
        new = member_of(after.networks, member), member_of(after.gradients, member)
        for old, mean, square, slope, ours, our_mean in zip(
            *map(jax.tree.leaves, (layers, means, squares, found, *new)), strict=True
        ):
            mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
            change = -0.01 * mean / (1 - 0.9**4) / (np.sqrt(square / (1 - 0.999**4)) + 1e-8)
            np.testing.assert_allclose(our_mean, mean, atol=1e-5)
            np.testing.assert_allclose(ours - old, change, rtol=1e-3, atol=2e-7)
    assert jax.tree.all(jax.tree.map(np.array_equal, after.targets, after.networks))


@pytest.mark.slow
def test_one_step_is_taken_for_each_played_and_targets_wait_for_their_period(key, backend):
    agent = vj.make_agent(f"boot_dqn:{TINY}")
    valid, zeros = np.arange(4) < 3, np.zeros(4, int)
    episode = WorldTrajectory(np.ones((5, 1)), zeros, np.ones(4), valid, np.arange(4) == 2)
    first, state = quick_jit(lambda: (s := agent.init(Corridor.spec, key), agent.update(key, s, episode)))()
    assert state.training.steps == state.replay.size == 3
    assert state.replay.rows.continues[:3].tolist() == [True, True, False]
    np.testing.assert_array_equal(state.training.targets[0].weights, first.training.networks[0].weights)
    assert (state.training.networks[-1].biases != first.training.networks[-1].biases).any()


def test_the_replay_holds_the_latest_steps_and_draws_them_evenly(key, backend):
    rng, buffer, played = np.random.default_rng(0), replay.Replay.empty(5, jnp.int32(0), 1, 1), []
    blank, add = replay.Replay.empty(7, jnp.int32(0), 1, 1).rows, quick_jit(lambda *given: replay.Replay.add(*given))
    draw = quick_jit(lambda buffer: buffer.sample(key, 3000).rewards)
    for count in (3, *rng.integers(8, size=20)):
        rewards = 1.0 + len(played) + np.arange(7)
        buffer = add(buffer, blank._replace(rewards=rewards), count)
        played += list(rewards[:count])
        drawn, counts = np.unique(draw(buffer), return_counts=True)
        assert drawn.tolist() == played[-5:] and stats.chisquare(counts).pvalue > 1e-3


def test_fresh_networks_are_bsuites_and_each_seed_has_its_own(key):
    agent = vj.make_agent("boot_dqn:hidden=[50],replay=1,prior_scale=3")
    states = quick_jit(jax.vmap(lambda key: agent.init(vj.WorldSpec((4,), 2, 1), key)))(jax.random.split(key))
    trained, priors = states.training.networks, states.priors
    for layer, scale in (
        (trained[0], 4**-0.5),
        (trained[1], 50**-0.5),
        (priors[0], 4**-0.5),
        (priors[1], 3 * 50**-0.5),
    ):
        assert stats.kstest(np.ravel(layer.weights), stats.truncnorm(-2, 2, scale=scale).cdf).pvalue > 1e-3
        assert (layer.weights[0] != layer.weights[1]).all()
    assert (trained[0].weights != priors[0].weights).all()


@vj.component
class Wage:
    ends: jax.Array
    spec = vj.WorldSpec((1,), 1, 1)

    def reset(self, key):
        return (), jnp.ones(1)

    def step(self, key, state, action):
        return (), jnp.ones(1), 1.0, self.ends


@pytest.mark.parametrize(("option", "unended"), [("", 1), ("past_horizon=true", 1 / (1 - 0.5))])
def test_the_horizon_is_an_ending_unless_told_otherwise(key, option, unended):
    agent = vj.make_agent(f"boot_dqn:members=2,hidden=[],batch=1,replay=4,discount=0.5,learning_rate=0.05,{option}")
    values = quick_jit(lambda ends: vj.simulate(key, Wage(ends), agent, 1000)[0].state.ensemble.q(jnp.ones((1, 1))))
    np.testing.assert_allclose(values(True), 1, atol=0.02)
    np.testing.assert_allclose(values(False), unended, atol=0.02)


def test_a_tables_horizon_is_an_ending_and_its_values_are_in_its_own_units(key):
    agent = vj.make_agent("boot_dqn:members=2,hidden=[],batch=1,replay=4,discount=1,learning_rate=0.02")
    steps = vj.TabularMDP(np.eye(2)[[[1], [1]]], [[100], [300]], 0, 2)
    values = quick_jit(lambda: vj.simulate(key, steps, agent, 1500)[0].state.ensemble.q(np.arange(2)))()
    np.testing.assert_allclose(values[..., 0], [[400, 400], [300, 300]], rtol=0.03)


def test_each_gradient_step_draws_a_batch_of_its_own(key, monkeypatch):
    agent, keys = vj.make_agent(f"boot_dqn:{TINY}"), []
    sample = replay.Replay.sample

    def noting(buffer, key, batch):
        jax.debug.callback(lambda words: keys.append(tuple(words.tolist())), jax.random.key_data(key))
        return sample(buffer, key, batch)

    monkeypatch.setattr(replay.Replay, "sample", noting)
    episode = WorldTrajectory(np.ones((5, 1)), np.zeros(4, int), np.ones(4), np.ones(4, bool), np.zeros(4, bool))
    jax.block_until_ready(quick_jit(lambda: agent.update(key, agent.init(Corridor.spec, key), episode))())
    assert len(set(keys)) == 4


def test_the_values_of_one_observation_and_of_a_batch(key):
    state = quick_jit(lambda: vj.make_agent(f"boot_dqn:{TINY}").init(vj.WorldSpec((2, 2), 3, 1), key))()
    seen, parts = np.array([4, 1, 8, 9]), (state.training.networks, state.priors)
    expected = [sum(forward(member_of(part, member), seen)[-1] for part in parts) for member in range(3)]
    for given in (seen, seen[None], seen.reshape(2, 2), seen.reshape(1, 2, 2)):
        np.testing.assert_allclose(state.ensemble.q(given), [expected], rtol=1e-4, atol=1e-5)
    with pytest.raises(vj.InputError, match="shape"):
        state.ensemble.q(seen[:3])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("hidden=[100000,100000]", "Lower hidden or members"),
        ("replay=1000000000", "Lower members or hidden or replay or batch"),
    ],
)
def test_a_huge_agent_is_refused_by_its_own_options(options, words):
    with pytest.raises(vj.InputError, match=words):
        vj.run("mountain_car", f"boot_dqn:{options}", progress=False)


@pytest.mark.parametrize(
    ("env", "inputs", "continues"),
    [
        ("deep_sea:size=3", [0, 4, 8], [1, 1, 0]),
        ("riverswim:states=3,horizon=3", [0, 1, 2], [1, 1, 1]),
        ("bandit:arms=2", [0], [0]),
    ],
)
def test_how_a_table_is_seen(env, inputs, continues):
    spec = vj.make_env(env).spec
    view, episode = view_of(spec), vj.Trajectory(np.arange(spec.horizon + 1) % spec.states, None, None, None)
    assert view.inputs(episode)[:-1].tolist() == inputs and view.continues(episode).tolist() == continues


def with_values(state, q):
    """A state whose linear members have the values `[members, states, actions]`."""
    layer = networks.Layer(jnp.asarray(q, float), jnp.zeros((len(q), q.shape[-1])))
    return replace(state, training=state.training._replace(networks=(layer,)))


def test_a_member_is_drawn_evenly_and_shares_out_ties_and_epsilon(key):
    agent = vj.make_agent("boot_dqn:members=2,hidden=[],prior_scale=0,epsilon=0.3,replay=1")
    spec, q = vj.MDPSpec(1, 3, 1, jnp.ones(1)), np.array([[[1, 0, 0]], [[0, 2, 2]]])
    plans = jax.vmap(lambda key: agent.plan(key, with_values(agent.init(spec, key), q))[0][0, 0])
    rows, counts = np.unique(quick_jit(plans)(jax.random.split(key, 400)), axis=0, return_counts=True)
    np.testing.assert_allclose(rows, [[0.1, 0.45, 0.45], [0.8, 0.1, 0.1]], atol=1e-6)
    assert stats.chisquare(counts).pvalue > 1e-3


def test_the_channel_and_its_rate_are_those_of_a_binary_source(key):
    """Two members that disagree by a gap g are a fair bit under Hamming distortion, scaled by g^2."""
    agent = vj.make_agent("rd_dqn:members=2,hidden=[],prior_scale=0,multiplier=0.5,replay=1")
    spec, gaps = vj.MDPSpec(3, 2, 3, jnp.ones(3)), np.array([2.0, 3.0, 9.0])
    episode = vj.Trajectory(np.array([0, 1, 2, 2]), None, None, np.array([True, True, False]))

    def act():
        state = with_values(agent.init(spec, key), gaps[None, :, None] * np.eye(2)[:, None])
        return agent.plan(key, state)[0], agent.review(state, episode)

    (policy, records), flips = quick_jit(act)(), special.expit(-0.5 * gaps**2)
    np.testing.assert_allclose(policy[0].min(-1), flips, atol=1e-4)
    assert records["rate"] == pytest.approx((np.log(2) - stats.bernoulli.entropy(flips[:2])).mean(), abs=1e-4)
    assert records["distortion"] == pytest.approx((flips * gaps**2)[:2].mean(), abs=1e-4)


@pytest.mark.parametrize("env", ["deep_sea:size=3", "mountain_car:horizon=4"])
@pytest.mark.slow
def test_a_huge_multiplier_acts_as_boot_dqn_does(key, env):
    def actions(agent):
        return vj.simulate(key, env, agent, 30, probes=[lambda e: {"actions": e.trajectory.actions}])[1]

    play, compressed = quick_jit(actions), vj.make_agent(f"rd_dqn:{TINY}")
    plain = play(vj.make_agent(f"boot_dqn:{TINY}"))
    huge, none = (play(replace(compressed, multiplier=value)) for value in (1e30, 0.0))
    np.testing.assert_array_equal(huge["actions"], plain["actions"])
    assert (none["actions"] != plain["actions"]).any() and none["rate"].max() == 0 < huge["rate"].max()


@pytest.mark.parametrize(
    "option",
    [
        "members=0",
        "hidden=50",
        "hidden=[50,0]",
        "hidden=[1.5]",
        "discount=1.5",
        "epsilon=2",
        "multiplier=-1",
        "batch=0",
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(vj.InputError, match=option.partition("=")[0]):
        vj.make_agent(f"rd_dqn:{option}")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_ensemble_solves_deep_sea_and_plain_dqn_does_not():
    agents = ["boot_dqn", "boot_dqn:members=1,prior_scale=0,epsilon=0.05"]
    results = vj.run("deep_sea:size=10", agents, seeds=4, episodes=300, progress=False)
    ensemble, plain = (results.regret[..., -30:].mean("episode") < 0.1).sum("seed").values
    assert ensemble >= 3 > plain


@pytest.mark.slow
def test_the_ensemble_learns_mountain_car():
    results = vj.run("mountain_car", "boot_dqn", seeds=2, episodes=50, progress=False)
    assert results.reward[..., -10:].mean() > -300  # acting at random earns about -1,000


@pytest.mark.slow
def test_the_ensemble_learns_to_arrive_within_the_horizon():
    @vj.component
    class Dock:
        spec = vj.WorldSpec(observation=(1,), actions=2, horizon=12)

        def reset(self, key):
            place = jax.random.rademacher(key, (), float) * 0.6
            return place, place[None]

        def step(self, key, place, action):
            place = place + 0.1 * (2 * action - 1)
            return place, place[None], (abs(place) < 0.05).astype(float), abs(place) < 0.05

    results = vj.run(Dock(), "boot_dqn:members=5", seeds=6, episodes=200, progress=False)
    assert results.reward[..., -30:].mean() > 0.8  # acting at random earns about 0.1
