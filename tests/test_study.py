"""The study's own code: the index that it compares with, and its summaries."""

import importlib
from pathlib import Path

import distrax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, stats

import vsrl_jax as vj


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks" / "study")
    return importlib.import_module


@pytest.mark.parametrize("discount", [0.0, 0.9, 0.999])
@pytest.mark.parametrize(
    ("ours", "theirs", "shape"),
    [
        (distrax.Beta, stats.beta, (1.0, 1.0)),
        (distrax.Beta, stats.beta, (2.0, 9.0)),
        (distrax.Beta, stats.beta, (400.0, 30.0)),
        (distrax.Normal, stats.norm, (0.5, 2.0)),
    ],
)
def test_the_gittins_index_solves_its_equation(study, discount, ours, theirs, shape):
    law = theirs(*shape)

    def excess(x):
        return law.mean() + discount * integrate.quad(law.cdf, law.ppf(1e-12), x)[0] - x

    expected = optimize.brentq(excess, law.mean(), law.ppf(1 - 1e-9))
    found = study("gittins").index(ours(*map(jnp.float32, shape)), discount)
    assert abs(found - expected) < 0.01 * law.std()


def test_a_geometric_mean_of_ratios_covers_the_truth_when_problems_share_seeds(study):
    rng, held = np.random.default_rng(0), 0
    for _ in range(400):
        luck = rng.gamma(8, 1 / 8, 200)
        pairs = [(ratio * luck[:seeds], rng.gamma(8, 1 / 8, seeds)) for ratio, seeds in ((0.5, 200), (2, 100))]
        found = study("summaries").geometric_mean(pairs)
        held += found.low < 1 < found.high
    assert abs(held / 400 - 0.95) < 3 * (0.95 * 0.05 / 400) ** 0.5


def totals_on(study, trap, agents, seeds):
    env, prior, episodes = getattr(study("traps"), trap)()
    options = {"seeds": seeds, "episodes": episodes, "record_every": episodes, "keep_states": False}
    return vj.run(env, ["psrl", *agents], prior=prior, progress=False, **options).regret.sum("episode").values


@pytest.mark.slow
@pytest.mark.parametrize("trap", ["long_log", "unreachable_states", "known_beside_noisy"])
def test_the_default_vsrl_keeps_exploring(study, trap):
    psrl, vsrl = totals_on(study, trap, ["vsrl"], 512)
    assert vsrl.mean() <= 1.25 * psrl.mean()
