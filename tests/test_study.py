"""The study's own code: its summaries, its map and its traps."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import vsrl_jax as vj


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks" / "study")
    return importlib.import_module


def test_the_map_divides_by_the_better_end_and_settles_a_win_only_against_both(study):
    noise = np.random.default_rng(0).gamma(100, 1 / 100, (3, 3, 64))
    ends = {10: (1.25, 2), 30: (2, 1), 100: (2, 0.8)}  # PSRL's and rate 0's, where vsrl has 1
    totals = {
        (episodes, agent): mean * luck / luck.mean()
        for (episodes, means), lucks in zip(ends.items(), noise, strict=True)
        for agent, mean, luck in zip(("vsrl", "PSRL", "vsrl at rate 0"), (1, *means), lucks, strict=True)
    }
    cells = study("budget_map").cells(study("summaries").summarise({"5": totals}))
    np.testing.assert_allclose(cells.over_better, [0.8, 1, 1.25])
    assert list(cells.better) == ["PSRL", "rate 0", "rate 0"] and list(cells.is_settled) == [True, False, True]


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
