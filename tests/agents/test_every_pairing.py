"""Every agent, on every kind of environment and with every prior, either runs or is refused with the reason.

Each pairing is started. An episode is then traced for each one that reaches code of its own, and each agent is run.
"""

import functools

import jax
import numpy as np
import pytest
from reference import quick_jit, random_mdp

import vsrl_jax as vj
from vsrl_jax.agents.catalog import AGENTS, BANDIT_AGENTS
from vsrl_jax.agents.traits import prior_of
from vsrl_jax.beliefs.catalog import PRIORS
from vsrl_jax.core.measures import MEASURES
from vsrl_jax.envs.catalog import ENVS
from vsrl_jax.simulation.episodes import first_carry

PRODUCT = "multi_resolution:components=2,actions=2,horizon=2"
KINDS = {
    "riverswim": "riverswim:states=2,horizon=2",
    "deep_sea": "deep_sea:size=2",
    "chain": "chain:states=2",
    "six_arms": "six_arms:horizon=2",
    "inventory": "inventory:capacity=1,horizon=2",
    "gridworld": "gridworld:horizon=2",
    "random": "random:states=2,actions=2,horizon=1",
    "gym": "gym:id=FrozenLake-v1,horizon=2",
    "file": "file:horizon=2,path=",
    "bandit": "bandit:arms=2",
    "gaussian_bandit": "bandit:arms=2,means=gaussian",
    "linear_bandit": "linear_bandit:arms=2,dimension=2",
    "product": PRODUCT,
    "summed": f"{PRODUCT},observe=sum",
    "large": "multi_resolution:components=100,observe=sum",
    "mountain_car": "mountain_car:horizon=2",
    "cartpole_swingup": "cartpole_swingup:horizon=2",
}
BANDITS = ("bandit", "gaussian_bandit", "linear_bandit")
PRODUCTS = ("product", "summed", "large")
WORLDS = ("mountain_car", "cartpole_swingup")
NEURAL = ("boot_dqn", "rd_dqn")
UNBOUNDED = ("chain", "file", "gaussian_bandit", "linear_bandit")
COUNTING = ("ucbvi", "ucrl2", "rlsvi", "rd_rlsvi")
JOINT_TABLE = ("opsrl", "k_learning", *COUNTING)
BUDGET = ("budget_vsrl", "budget_ucb")
ADDITIVE = ("psrl", "vsrl", "tempered_psrl", "water_filling", *BUDGET, "greedy", "epsilon_greedy", "uniform")

# Where each agent is run; between them they cover every kind of environment.
RUNS = {
    **{"psrl": "large", "water_filling": "riverswim", "vsrl": "chain", "compressed_vsrl": "six_arms"},
    **{"tempered_psrl": "summed", "greedy": "product", "epsilon_greedy": "file", "optimistic_psrl": "random"},
    **{"opsrl": "deep_sea", "k_learning": "inventory", "ucbvi": "gym", "ucrl2": "gridworld", "rlsvi": "product"},
    **{"rd_rlsvi": "chain", "uniform": "large", "blasts": "gaussian_bandit", "blaids": "linear_bandit"},
    **{"ids": "bandit", "satisficing_ts": "linear_bandit", "budget_vsrl": "gym", "budget_ucb": "large"},
    **{"boot_dqn": "mountain_car", "rd_dqn": "cartpole_swingup", "gittins": "bandit"},
}


def refusal_to_start(agent, kind, prior):
    """Words from the reason why an agent cannot start, or `None`."""
    if kind in WORLDS:
        return None if agent in (*NEURAL, "uniform") else f"{agent} cannot run here"
    if agent in NEURAL:
        return f"{agent} cannot run here" if kind == "large" else None
    unbounded = kind in UNBOUNDED or (kind == "random" and prior in ("gaussian", "normal_gamma"))
    models = agent not in (*COUNTING, "uniform")
    structured = models and agent not in JOINT_TABLE
    summed = kind in ("summed", "large")
    reasons = {
        "needs features": kind == "random" and prior == "linear",
        f"{agent} is for bandits, so it needs one state": agent in BANDIT_AGENTS and kind == "random",
        f"{agent} is for bandits, so it needs a horizon of 1": agent in BANDIT_AGENTS and kind not in BANDITS,
        f"{agent} cannot run here": agent in JOINT_TABLE and kind == "large",
        "needs bounded rewards": agent in ("ucbvi", "ucrl2") and unbounded,
        "only their sum is seen": structured and summed and prior not in ("default", "linear"),
        "is for observe=sum": structured and kind == "product" and prior == "linear",
        "linear prior needs": models and prior == "linear" and kind != "linear_bandit" and not (structured and summed),
        f"{prior} prior needs a reward range": models and prior in ("beta", "revealed") and unbounded,
        "needs deterministic rewards": models and prior == "revealed" and kind in ("bandit", "gym", "inventory"),
        "needs Beta or normal posteriors": agent == "gittins" and prior == "normal_gamma",
    }
    return next((words for words, applies in reasons.items() if applies), None)


def refusal_to_plan(agent, kind):
    """Words from the reason why an agent that started cannot plan, or `None`."""
    if agent == "compressed_vsrl":
        return "only 1 states" if kind in BANDITS else "needs a transition table" if kind in PRODUCTS else None
    return f"{agent} cannot run here" if kind == "large" and agent not in ADDITIVE else None


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    mdp, path = random_mdp(0, states=2), tmp_path_factory.mktemp("pairings") / "mdp.npz"
    np.savez(path, transitions=mdp.transitions, rewards=mdp.rewards, initial=mdp.initial)
    return {kind: vj.make_env(f"{spec}{path if kind == 'file' else ''}") for kind, spec in KINDS.items()}


@functools.cache
def built(agent, prior="default"):
    if agent in NEURAL:
        return vj.make_agent(f"{agent}:members=2,hidden=[2],batch=2,replay=2")
    return vj.make_agent(f"{agent}:prior={prior}" + ",samples=2" * hasattr(AGENTS.entries[agent], "samples"))


def scores(key, env, agent):
    history = vj.simulate(key, env, agent, 2)[1]
    name = next(measure.name for measure in MEASURES if measure.name in history)
    return {name: history[name]}


def test_nothing_is_left_out():
    assert {spec.split(":")[0] for spec in KINDS.values()} == ENVS.entries.keys() - {"gymnax"}  # an extra
    assert RUNS.keys() == AGENTS.entries.keys()
    assert set(RUNS.values()) == KINDS.keys()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_starts_or_is_refused(environments, kind):
    def start(agent):
        return jax.eval_shape(lambda: first_carry(vj.make_env(environments[kind], prior_of(agent)), agent))

    for name in AGENTS.entries:
        for prior in ["default"] if name in NEURAL else PRIORS.entries:
            if words := refusal_to_start(name, kind, prior):
                with pytest.raises(vj.InputError, match=words):
                    start(built(name, prior))
            else:
                assert start(built(name, prior)).episode.shape == ()


def to_trace(agent):
    """The kinds of environment whose code differs, and on one of them the priors that are no kind's default."""
    # The rest are plain tables, which differ from deep_sea, chain or gym in their numbers alone.
    plain = ("riverswim", "six_arms", "inventory", "random", "file", "gaussian_bandit")
    kinds = [kind for kind in KINDS if kind not in plain]
    if agent in NEURAL:  # which read only states, actions and rewards
        kinds = ["deep_sea", "gym", "bandit", "summed"]
    pairs = [(kind, "default") for kind in kinds if kind != RUNS[agent]]
    if agent in BANDIT_AGENTS:
        pairs += [("gaussian_bandit", "normal_gamma")]
    elif agent not in (*COUNTING, *NEURAL, "uniform"):
        pairs += [("deep_sea", "normal_gamma"), ("deep_sea", "revealed")]
    return [(kind, prior) for kind, prior in pairs if not refusal_to_start(agent, kind, prior)]


@pytest.mark.parametrize(("name", "kind", "prior"), [(name, *pair) for name in RUNS for pair in to_trace(name)])
@pytest.mark.slow
@pytest.mark.exhaustive
def test_plans_or_is_refused(key, environments, name, kind, prior):
    episode = functools.partial(scores, env=environments[kind], agent=built(name, prior))
    if words := refusal_to_plan(name, kind):
        with pytest.raises(vj.InputError, match=words):
            jax.eval_shape(episode, key)
    else:
        # Over seeds, as users run it: some of a kernel's arguments are then batched and some are not.
        shapes = {
            score: array.shape for score, array in jax.eval_shape(jax.vmap(episode), jax.random.split(key, 3)).items()
        }
        assert shapes == {"reward" if kind in WORLDS else "shortfall" if kind == "large" else "regret": (3, 2)}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), RUNS.items())
def test_runs(key, environments, name, kind):
    (score,) = quick_jit(scores)(key, environments[kind], built(name)).values()
    assert np.isfinite(score).all()
    assert kind in ("large", *WORLDS) or (score >= -1e-5).all()
