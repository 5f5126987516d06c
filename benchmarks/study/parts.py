"""The study's problems and agents, and the sweeps that they make."""

import math
from typing import NamedTuple

import traps

ROOT_SEED = 2028  # no default, form or problem was chosen on it
PAPER = "the paper's form, tuned"
RATE_0 = "vsrl at rate 0"

# An agent's label, and its spec. Where an option has several values, the study reports the best on each problem.
AGENTS = {
    "PSRL": {"name": "psrl"},
    "vsrl": {"name": "vsrl"},
    "budget_vsrl": {"name": "budget_vsrl"},
    "budget_ucb": {"name": "budget_ucb"},
    "tempered_psrl": {"name": "tempered_psrl"},
    RATE_0: {"name": "vsrl", "scale": 0.0, "anytime": True},  # at rate 0 the run's length changes nothing
    "fixed bonus": {"name": "budget_ucb", "deviations": 1.5},
    "water_filling": {"name": "water_filling"},
    PAPER: {"name": "vsrl", "distortion": "q_star", "codebook": "samples", "threshold": [0.03, 0.2, 1]},
    "gittins": {"name": "gittins"},
    "ids": {"name": "ids"},
    "blasts": {"name": "blasts"},
    "satisficing_ts": {"name": "satisficing_ts"},
}
READ_THE_CLOCK = ("vsrl", "budget_ucb", "budget_vsrl", "gittins")  # so a short run is not the start of a long one
MAIN = ("PSRL", "vsrl", "budget_vsrl", "budget_ucb", "tempered_psrl", RATE_0)
PAPER_SEEDS = 32  # it is the slowest, so it has few seeds and no long run


class Problem(NamedTuple):
    env: object
    prior: object
    lengths: tuple[int, ...]
    seeds: int
    agents: tuple[str, ...] = MAIN


def one_of_seven(env, prior, episodes, seeds):
    return Problem(env, prior, (episodes, 10 * episodes), seeds, (*MAIN, "fixed bonus", "water_filling", PAPER))


def world_of(states, seeds, longest):
    lengths = tuple(episodes for episodes in (10, 30, 100, 300, 1000, 3000, 10_000) if episodes <= longest)
    return Problem(
        f"worlds:AnyStart:states={states}", "beta", lengths, seeds, ("PSRL", "vsrl", RATE_0, "tempered_psrl")
    )


def continuing(env, period, steps, seeds):
    return Problem(f"{env},continuing=true,period={period}", "beta", (steps // period,), seeds)


def example_1(components, seeds):
    return Problem(f"multi_resolution:components={components},observe=sum,planner=additive", "linear", (200,), seeds)


def trap(make):
    env, prior, episodes = make()
    return Problem(env, prior, (episodes,), 512, ("PSRL", "vsrl", "budget_vsrl", "budget_ucb"))


BANDIT = ("PSRL", "vsrl", "budget_vsrl", "budget_ucb", "gittins", "ids", "blasts")
SATISFICING = ("PSRL", "vsrl", "budget_vsrl", "budget_ucb", "gittins", "satisficing_ts")
FIXED = ("PSRL", "vsrl", "budget_vsrl", "budget_ucb", "tempered_psrl", "water_filling")
PARTS = {
    "seven": {
        "50 Bernoulli arms": one_of_seven("bandit:arms=50", "beta", 600, 128),
        "250 Bernoulli arms": one_of_seven("bandit:arms=250", "beta", 500, 96),
        "10 Gaussian arms": one_of_seven("bandit:arms=10,means=gaussian", "gaussian", 1000, 512),
        "Example 1, 3 components": one_of_seven("multi_resolution:components=3", "revealed", 80, 256),
        "10 states, 5 actions": one_of_seven("random", "beta", 200, 256),
        "5 states, 40 actions": one_of_seven("random:states=5,actions=40,horizon=6", "beta", 300, 64),
        "16 states, Gaussian": one_of_seven("random:states=16,actions=3,horizon=8", "gaussian", 300, 128),
    },
    "map": {
        "3": world_of(3, 1024, 10_000),
        "10": world_of(10, 256, 10_000),
        "30": world_of(30, 64, 10_000),
        "100": world_of(100, 32, 3000),
        "300": world_of(300, 16, 3000),
        "1000": world_of(1000, 16, 3000),
    },
    "structured": {
        "Example 1, 10 components": example_1(10, 128),
        "Example 1, 100 components": example_1(100, 64),
        "Queue, 10 parameters": Problem("queue_model:QUEUE", "queue_model:QUEUE", (200,), 128),
    },
    "bandits": {
        "10 Bernoulli arms": Problem("bandit:arms=10", "beta", (1000,), 256, BANDIT),
        "10 Gaussian arms": Problem("bandit:arms=10,means=gaussian", "gaussian", (1000,), 512, BANDIT),
        "250 Bernoulli arms": Problem("bandit:arms=250", "beta", (500,), 96, SATISFICING),
        "250 noiseless arms": Problem("bandit:arms=250,rewards=deterministic", "revealed", (500,), 96, SATISFICING),
    },
    "fixed": {
        "RiverSwim": Problem("riverswim", "beta", (300,), 128, FIXED),
        "Chain of 8": Problem("chain:states=8", "gaussian", (500,), 128, FIXED),
        "DeepSea 6": Problem("deep_sea:size=6", "gaussian", (400,), 64, FIXED),
        "FrozenLake": Problem("gym:id=FrozenLake-v1,horizon=30", "beta:known_successors=true", (300,), 64, FIXED),
    },
    "continuing": {
        "RiverSwim": continuing("riverswim:horizon=40", 20, 6000, 128),
        "Random": continuing("random:horizon=20", 20, 3000, 256),
        "Random, ten times as long": continuing("random:horizon=20", 20, 30_000, 128),
        "Random, period 4": continuing("random:horizon=20", 4, 3000, 256),
    },
    "traps": {
        "A long log of the worse arm": trap(traps.long_log),
        "States that cannot be reached": trap(traps.unreachable_states),
        "A known arm beside a noisy one": trap(traps.known_beside_noisy),
        "A noisy arm that is surely bad": trap(traps.wild_bystander),
        "297 hopeless arms": trap(traps.hopeless_arms),
        "A log of other states": trap(traps.log_of_other_states),
        "One choice, then any of 40 states": trap(traps.one_choice_then_anywhere),
        "Doubt behind a well-known door": trap(traps.doubt_behind_a_door),
    },
}
FRONTIER = {
    "env": "random",
    "agent": ["psrl", "greedy", {"name": "vsrl", "scale": [0.01, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 12.8]}],
    "seeds": 256,
    "episodes": 200,
    "root_seed": ROOT_SEED,
    "keep_states": False,
}


def sweeps(problem):
    """For each agent: a folder's name, its label, the lengths to read from it, and the sweep."""
    for place, label in enumerate(problem.agents):
        seeds, lengths = (PAPER_SEEDS, problem.lengths[:1]) if label == PAPER else (problem.seeds, problem.lengths)
        for group in [(length,) for length in lengths] if label in READ_THE_CLOCK else [lengths]:
            plan = {"env": problem.env, "prior": problem.prior, "agent": AGENTS[label], "seeds": seeds}
            plan |= {"episodes": max(group), "record_every": math.gcd(*group)}
            yield f"{place}-{max(group)}", label, group, plan | {"root_seed": ROOT_SEED, "keep_states": False}
