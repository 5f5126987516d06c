"""The neural agents: their speed, what they learn, and what compression buys.

    python benchmarks/neural.py speed         # beside bsuite's own JAX agent; needs the extra `bench`
    python benchmarks/neural.py learning      # with default options; CartPole needs the extra `gymnax`
    python benchmarks/neural.py compression   # rd_dqn against boot_dqn with smaller priors

The last two take `--only` with the start of an environment's spec.
"""

import argparse
import time

import jax
import numpy as np
from sizes import SMALL, sized

import vsrl_jax as vj
from vsrl_jax.simulation.episodes import first_carry
from vsrl_jax.xla.compat import compiler_options

DQN = "boot_dqn:members=1,prior_scale=0,epsilon=0.05"
ROUNDS = sized(3, small=1)
STEPS_A_ROUND = sized(140, small=2)  # bsuite trains only after 128 steps, which the round that compiles must pass
WINDOW = 20
SUCCESSES = 18  # DeepSea is solved once so many episodes of a window reach the treasure

LEARNING = {
    "deep_sea:size=10": (300, ["boot_dqn", DQN]),
    "deep_sea:size=20": (1500, ["boot_dqn", DQN]),
    "mountain_car": (50, ["boot_dqn", "uniform"]),
    "gymnax:id=CartPole-v1": (200, ["boot_dqn", "uniform"]),
}

NARROW = "members=10,hidden=[32,32],batch=32,replay=3000"
COMPRESSION = {"deep_sea:size=8": (200, NARROW), "bandit:arms=50": (400, f"{NARROW},learning_rate=0.01")}
MULTIPLIERS = sized((1, 10, 100, 1000, 10_000), small=[1])
PRIOR_SCALES = sized((5, 2, 0.5, 0), small=[5])
if SMALL:
    LEARNING = {"deep_sea:size=2": (WINDOW, ["uniform"])}
    COMPRESSION = {"bandit:arms=2": (2, "members=2,hidden=[2],batch=2,replay=4")}


def ours(env):
    """A function that plays on for a round's steps or more, and says how many."""
    env = vj.make_env(env)
    agent = vj.make_agent("boot_dqn")
    key = vj.seed_key(0, 0)
    episodes = -(-STEPS_A_ROUND // env.spec.horizon)
    advance = jax.jit(
        lambda agent, carry: vj.simulate(key, env, agent, episodes, carry)[0], compiler_options=compiler_options()
    )
    carry = jax.jit(lambda: first_carry(env, agent, key))()

    def play():
        nonlocal carry
        before = int(carry.state.training.steps)
        carry = jax.block_until_ready(advance(agent, carry))
        return int(carry.state.training.steps) - before

    return play


def theirs(env):
    """The same for bsuite's agent in bsuite's environment. Its defaults are ours."""
    from bsuite.baselines.jax.boot_dqn import default_agent

    agent = default_agent(env.observation_spec(), env.action_spec())
    now = env.reset()

    def play():
        nonlocal now
        for _ in range(STEPS_A_ROUND):
            action = agent.select_action(now)
            after = env.step(action)
            agent.update(now, action, after)
            now = env.reset() if after.last() else after
        jax.block_until_ready(agent._ensemble)
        return STEPS_A_ROUND

    return play


def rates(play):
    """Steps a second, by the clock and by the CPU time of all threads."""
    began = np.array([time.perf_counter(), time.process_time()])
    return play() / (np.array([time.perf_counter(), time.process_time()]) - began)


def speed():
    from bsuite.environments import deep_sea, mountain_car

    rivals = {f"deep_sea:size={size}": deep_sea.DeepSea(size, seed=0, mapping_seed=0) for size in (10, 20)}
    rivals["mountain_car"] = mountain_car.MountainCar(seed=0)
    rivals = sized(rivals, small={"deep_sea:size=2": deep_sea.DeepSea(2, seed=0, mapping_seed=0)})
    print(f"JAX {jax.__version__}; one seed; medians of {ROUNDS} rounds taken in turn, after one to compile\n")
    print("| environment | our steps a second | bsuite's | ratio | ratio by CPU time |\n|---|--:|--:|--:|--:|")
    for name, env in rivals.items():
        players = ours(name), theirs(env)
        _, *rounds = ([rates(play) for play in players] for _ in range(1 + ROUNDS))
        own, other = np.median(rounds, 0)
        ratios = " | ".join(f"{ratio:.1f}" for ratio in own / other)
        print(f"| `{name}` | {own[0]:,.0f} | {other[0]:,.0f} | {ratios} |", flush=True)


def solved_at(rewards):
    """The episode that completes the first good window."""
    good = np.flatnonzero(np.convolve(rewards > 0.5, np.ones(WINDOW), "valid") >= SUCCESSES)
    return f"{good[0] + WINDOW:,}" if len(good) else "never"


def learning(only, seeds):
    print("| environment | episodes | agent | each seed's mean reward in the last tenth | solved at |")
    print("|---|--:|---|---|---|")
    for env, (episodes, agents) in LEARNING.items():
        if not env.startswith(only):
            continue
        try:
            results = vj.run(env, agents, seeds=seeds or 4, episodes=episodes, progress=False)
        except vj.InputError as error:
            print(f"| `{env}` | | not run: {error} | | |")
            continue
        for agent, rewards in zip(agents, results.reward.values, strict=True):
            late = ", ".join(f"{mean:.2f}" for mean in rewards[:, -episodes // 10 :].mean(1))
            solved = ", ".join(map(solved_at, rewards)) if env.startswith("deep_sea") else ""
            print(f"| `{env}` | {episodes:,} | `{agent}` | {late} | {solved} |", flush=True)


def compression(only, seeds):
    for env, (episodes, options) in COMPRESSION.items():
        if not env.startswith(only):
            continue
        agents = [f"boot_dqn:{options},prior_scale={scale},label=prior_scale={scale}" for scale in PRIOR_SCALES]
        agents += [f"rd_dqn:{options},multiplier={value},label=multiplier={value}" for value in MULTIPLIERS]
        results = vj.run(env, agents, seeds=seeds or 12, episodes=episodes, progress=False)
        print(f"\n{env}, {episodes} episodes, {results.sizes['seed']} seeds; {options}\n")
        print("| setting | total regret | over `boot_dqn`'s | mean rate |\n|---|--:|--:|--:|")
        for label, row in vj.summary(results, baseline=f"prior_scale={PRIOR_SCALES[0]}").iterrows():
            rate = results.rate.sel(config=label).values.mean()
            ratio = f"{row.ratio:.2f} ({row.ratio_low:.2f} to {row.ratio_high:.2f}){'†' if row.ratio_rough else ''}"
            print(f"| `{label}` | {row.regret:.0f} | {ratio} | {'' if np.isnan(rate) else f'{rate:.3f}'} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=("speed", "learning", "compression"), help="by default all")
    parser.add_argument("--only", default="", help="the environments whose specs begin so")
    parser.add_argument("--seeds", type=int, help="by default 4 for learning and 12 for compression")
    options = parser.parse_args()
    if options.part in ("speed", None):
        speed()
    for part in (learning, compression):
        if options.part in (part.__name__, None):
            part(options.only, options.seeds)


if __name__ == "__main__":
    main()
