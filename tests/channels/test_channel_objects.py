"""Channels as parts of an agent: the built-in ones, and a user's."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_mean, q_values, quick_jit, random_mdp

import vsrl_jax as vj
from vsrl_jax.agents.catalog import AGENTS
from vsrl_jax.experiments.describing.options import describe

ARMS = "bandit:arms=3"


@vj.component
class Blend:
    weight: float = 0.5

    def compress(self, key, belief, truth):
        return belief.mean().mix(truth, self.weight), {"kept": self.weight, "rate": self.weight}


@vj.component
class Gives:
    make: object

    def compress(self, key, belief, truth, clock):
        return self.make(truth, clock)


@pytest.mark.parametrize(
    ("flat", "channel"),
    [
        ("", vj.StatewiseChannel()),
        ("samples=4", vj.StatewiseChannel(samples=4)),
        ("channel=statewise,channel.samples=4", vj.StatewiseChannel(samples=4)),
        ("channel=statewise,multiplier=2", vj.StatewiseChannel(multiplier=2)),
        ("channel=statewise,threshold=2", vj.StatewiseChannel(threshold=2)),
        ("multiplier=2", vj.ModelChannel(multiplier=2)),
        ("codebook=samples", vj.ModelChannel(codebook="samples", fraction=0.8)),
        ("tolerance=0.1", vj.ModelChannel(tolerance=0.1)),
        ("channel=gaussian,rate=1", vj.GaussianChannel(rate=1)),
    ],
)
def test_flat_options_make_the_channel(flat, channel):
    agent = vj.make_agent(f"vsrl:{flat}")
    assert type(agent.channel) is type(channel)
    assert describe(AGENTS, agent) == describe(AGENTS, vj.VSRL(channel=channel))


def test_replace_changes_an_option_and_keeps_the_rest():
    agent = dataclasses.replace(vj.VSRL("beta", scale=2), samples=2)
    assert (agent.samples, agent.scale, agent.channel.fresh_samples) == (2, 2, 2)
    assert isinstance(agent.prior, vj.BetaPrior)
    assert dataclasses.replace(agent, scale=None).scale is None
    assert dataclasses.replace(agent, prior="gaussian").channel.samples == 2
    assert isinstance(dataclasses.replace(agent, channel=Blend()).channel, Blend)
    assert dataclasses.replace(vj.ModelChannel(), threshold=1).threshold == 1
    for kind in (vj.VSRL, vj.WaterFilling, vj.CompressedVSRL, vj.RDRLSVI):
        changed = dataclasses.replace(kind(threshold=1, samples=5), rate=2)
        assert (changed.threshold, changed.rate, changed.samples) == (None, 2, 5)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: vj.VSRL(channel=Blend(), samples=4), "samples is an option of a built-in channel"),
        (lambda: vj.VSRL(channel=Blend), r"write Blend\(\)"),
        (lambda: vj.VSRL(channel=vj.QStar()), "a channel needs compress"),
        (lambda: vj.VSRL(channel=vj.ModelChannel(), scale=1), "scale is an option of the channel statewise"),
        (lambda: vj.VSRL(treshold=1), "treshold"),
        (lambda: vj.WaterFilling(codebook="samples"), "codebook"),
        (lambda: vj.make_agent("vsrl:channel=statewise,samples=3,channel.samples=4"), "not both"),
        (lambda: vj.StatewiseChannel(threshold=1, rate=1), "give one target"),
        (lambda: vj.StatewiseChannel(threshold=1, budget=5), "leaves nothing for budget"),
    ],
)
def test_a_wrong_channel_or_option_is_refused(make, words):
    with pytest.raises(vj.InputError, match=words):
        make()


@pytest.mark.parametrize(
    "channel",
    [
        Gives(lambda truth, clock: (truth, {})),
        Gives(lambda truth, clock: (truth.optimal_q(), {})),
        vj.StatewiseChannel(threshold=0, samples=8),
    ],
    ids=["M*", "its values", "threshold 0"],
)
def test_a_channel_that_loses_nothing_has_psrls_distribution_of_policies(channel):
    models = [random_mdp(seed, states=2, horizon=2) for seed in (1, 3, 6)]
    optimal = np.array([q_values(model).argmax(-1) for model in models])
    assert len(np.unique(optimal, axis=0)) == 3
    agent = vj.VSRL(vj.FiniteBelief(models, [0.5, 0.3, 0.2]), channel=channel)
    state = agent.init(models[0].spec)
    policies = quick_jit(jax.vmap(lambda key: agent.plan(key, state)[0]))(jax.random.split(jax.random.key(0), 1500))
    is_of = (np.asarray(policies).argmax(-1)[:, None] == optimal).all((2, 3))
    assert is_of.any(1).all()
    assert_mean(is_of, [0.5, 0.3, 0.2])


def test_a_users_channel_gets_the_clock_and_its_values_are_played(key):
    channel = Gives(lambda truth, clock: (jax.nn.one_hot(clock.episode, 3)[None, None], {"left": clock.episodes}))
    probe = lambda episode: {"arm": episode.trajectory.actions[0]}  # noqa: E731
    history = quick_jit(lambda key: vj.simulate(key, ARMS, vj.VSRL(channel=channel), 3, probes=[probe])[1])(key)
    assert history["arm"].tolist() == [0, 1, 2] and history["left"].tolist() == [3, 3, 3]


@pytest.mark.slow
def test_a_users_channel_is_swept_resumed_summarised_and_on_the_frontier(tmp_path):
    blend = {"name": "vsrl", "channel": f"{__name__}:Blend", "channel.weight": [0.25, 0.75]}
    plan = {"env": ARMS, "agent": ["psrl", blend], "seeds": 4, "episodes": 3}
    shorter = vj.sweep(plan, tmp_path, progress=False).load()
    results = vj.sweep(plan | {"episodes": 6}, tmp_path, progress=False)
    assert results.config.values.tolist() == ["psrl", "vsrl(Blend(weight=0.25))", "vsrl(Blend(weight=0.75))"]
    assert np.array_equal(results.regret[..., :3], shorter.regret)
    assert vj.summary(results)["rate"].tolist()[1:] == pytest.approx([0.25, 0.75])
    assert vj.plot.frontier(results).lines[-2].get_xdata() == pytest.approx([0.25, 0.75])
    assert vj.final_state(tmp_path, "vsrl(Blend(weight=0.25))").visits.sum() == 6


def test_the_default_keeps_its_label_beside_another_channel():
    from vsrl_jax.experiments.describing.labels import agent_labels

    agents = [vj.VSRL(), vj.VSRL(fraction=0.8)]
    rows = [{f"agent.{key}": value for key, value in describe(AGENTS, agent).items()} for agent in agents]
    labels = agent_labels([(agent, row, None) for agent, row in zip(agents, rows, strict=True)])
    assert [label.text for label in labels] == [
        "vsrl(channel=statewise [ours])",
        "vsrl(fraction=0.8 [ours], q_star, shrunk [ours])",
    ]


@pytest.mark.parametrize("channel", [Blend(), pytest.param(vj.StatewiseChannel(samples=2), marks=pytest.mark.slow)])
def test_a_sound_channel_passes_its_check(channel):
    vj.testing.check_channel(channel, ARMS)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda truth, clock: truth, "two things"),
        (lambda truth, clock: (jnp.zeros(3), {}), r"shape \[H, S, A\] = \(1, 1, 3\)"),
        (lambda truth, clock: (truth, {"rate": jnp.ones(3)}), "one number"),
        (lambda truth, clock: (truth, {"rate": -1}), "below 0"),
        (lambda truth, clock: (truth.optimal_q() * jnp.nan, {}), "finite"),
        (lambda truth, clock: (np.random.default_rng().normal(size=(1, 1, 3)), {}), "same key"),
        (lambda truth, clock: (truth, {}) if truth.rewards[0, 0] > 0 else None, "must trace"),
    ],
)
def test_the_check_names_what_is_wrong(make, words):
    with pytest.raises(AssertionError, match=words):
        vj.testing.check_channel(Gives(make), ARMS)
