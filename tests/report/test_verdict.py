"""The sentence that says who won."""

import fnmatch

import made_up
import numpy as np
import pytest

from vsrl_jax.report.statistics.comparison import Comparison
from vsrl_jax.report.verdict import verdict


def results_of(scales, seeds=32, root_seed=0):
    """From {environment: {agent: its regret's scale}}."""
    configs = [made_up.config(agent, env, scale) for env, agents in scales.items() for agent, scale in agents.items()]
    return made_up.results(configs, seeds, root_seed=root_seed)


@pytest.mark.parametrize(
    ("scales", "seeds", "pattern"),
    [
        (
            {"psrl": 1, "a": 0.5, "b": 2},
            32,
            "a has the least total regret, 0.5* PSRL, and * settle its lead over every *",
        ),
        ({"psrl": 1, "a": 2}, 32, "psrl has the least total regret, and 95% intervals * settle its lead over a."),
        (
            {"psrl": 1, "a": 0.5, "b": 0.5},
            32,
            "? has the least *, but 95% intervals * do not settle its lead over ?.",
        ),
        ({"psrl": 1, "a": 0.5}, 8, "a has *, but its lead over psrl rests on too few seeds to be settled."),
        ({"psrl": 1, "a": 0.5}, 3, "a has *, but fewer than 5 seeds cannot settle its lead over psrl."),
        ({"psrl": 1}, 32, "psrl has a total regret of * (*), and no rival to compare it with."),
        ({"psrl": 1, "a": 2, "b": np.nan}, 32, "Only 2 of 3 configurations have a total. Among them: psrl has *"),
    ],
)
def test_one_environment(scales, seeds, pattern):
    assert fnmatch.fnmatchcase(verdict(Comparison(results_of({"bandit": scales}, seeds))), pattern)


def test_more_reward_is_better():
    results = results_of({"world": {"a": 1, "b": 2}}).rename(regret="reward")
    assert verdict(Comparison(results)).startswith("b has the most total reward, and 95% intervals")


def test_several_environments_are_counted():
    scales = {"x": {"psrl": 1, "a": 0.5}, "y": {"psrl": 1, "a": 0.5}, "z": {"psrl": 1, "a": 2}}
    results = results_of(scales)
    results["finished"][3, 3:] = False
    expected = "a has the least total regret in 2 of 3 environments, and 95% intervals * settle 1 of those 2 leads."
    assert fnmatch.fnmatchcase(verdict(Comparison(results)), expected)


def test_runs_under_other_root_seeds_settle_nothing():
    results = results_of({"bandit": {"psrl": 1, "a": 0.5}})
    results["seed_root"][1] = 1
    assert verdict(Comparison(results)).endswith("it cannot be paired with psrl, so the lead is not settled.")


def test_among_equal_agents_a_lead_is_settled_at_most_one_time_in_twenty():
    runs = (results_of({"bandit": dict.fromkeys("abcd", 1)}, root_seed=root) for root in range(100))
    settled = sum(", and 95% intervals" in verdict(Comparison(run)) for run in runs)
    assert settled <= 5 + 3 * (100 * 0.05 * 0.95) ** 0.5
