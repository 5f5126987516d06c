"""The bandit agents' figures, as Markdown tables.

regret   Bayesian regret of `psrl` and `ids` against the reference values
thompson `psrl` beside Thompson sampling in plain NumPy, on more seeds
blasts   its regret with each of its solver's settings
floors   the two-arm optimum and the lower bounds
memory   the compiled program's bytes for each arm; nothing is run
speed    the time a step, which needs a quiet machine
"""

import argparse
import sys
import time

import jax
import numpy as np
from sizes import SMALL, sized

import vsrl_jax as vj

# Each problem's steps, seeds, Thompson sampling's regret with its standard error, and IDS's published regret.
PROBLEMS = {
    "bandit:arms=2": (200, 8000, (3.55, 0.02), None),
    "bandit:arms=10": (1000, 1000, (27.6, 0.5), 18.2),
    "bandit:arms=10,means=gaussian": (1000, 1000, (71.7, 1.3), 53.7),
    "linear_bandit": (250, 2000, (37.4, 0.3), 31.6),
}
AGENTS = (
    *("psrl", "satisficing_ts", "ids"),
    *("blasts:multiplier=100", "blasts", "blaids:multiplier=100", "opsrl", "k_learning"),
)
KINDS = ("bandit:", "bandit:means=gaussian,", "linear_bandit:")
BATCH = 50  # seeds side by side, few enough that their samples stay in the cache
if SMALL:
    PROBLEMS = {"bandit:arms=2": PROBLEMS["bandit:arms=2"]}
    AGENTS = AGENTS[:1]
    KINDS = KINDS[:1]


def total_regret(env, agent, steps):
    """A program from seed numbers to each one's total regret."""
    env = vj.make_env(env)
    agent = vj.make_agent(agent)
    return jax.jit(jax.vmap(lambda seed: vj.simulate(vj.seed_key(0, seed), env, agent, steps)[1]["regret"].sum()))


def line(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*names):
    line(*names)
    print("|---|" + "--:|" * (len(names) - 1))


def regret(options):
    header("Problem", "Steps", "Seeds", "`psrl`", "Reference", "`ids`", "Reference")
    misses = []
    for env, (steps, seeds, (thompson, thompson_error), ids) in PROBLEMS.items():
        steps = options.steps or steps
        batches = np.arange(options.seeds or seeds).reshape(-1, BATCH)
        cells = []
        for agent, reference in (("psrl", f"{thompson} ± {thompson_error}"), ("ids", ids)):
            totals = np.concatenate(list(map(total_regret(env, agent, steps), batches)), dtype=float)
            mean = totals.mean()
            error = totals.std(ddof=1) / np.sqrt(totals.size)
            cells += [f"{mean:.2f} ± {error:.2f}", reference or ""]
            if reference is None:
                continue
            goal, slack = (thompson, 2 * np.hypot(error, thompson_error)) if agent == "psrl" else (ids, ids / 10)
            if not abs(mean - goal) <= slack:
                misses.append(f"{agent} on {env} is over {slack:.2f} from {goal}")
        line(f"`{env}`", f"{steps:,}", f"{batches.size:,}", *cells)
    if misses and not SMALL:
        sys.exit("\n".join(misses))


def plain_thompson(env, steps, seeds):
    """Each seed's total regret under Thompson sampling, in float64 and with nothing from the package."""
    rng = np.random.default_rng(0)
    arms = 30 if env == "linear_bandit" else int(env.split("=")[1].split(",")[0])
    rows = np.arange(seeds)
    totals = np.zeros(seeds)
    if env == "linear_bandit":
        features = rng.uniform(-1, 1, (seeds, arms, 5)) / np.sqrt(5)
        means = (features @ rng.normal(0, np.sqrt(10), (seeds, 5, 1)))[..., 0]
        centre = np.zeros((seeds, 5, 1))
        covariance = np.tile(10 * np.eye(5), (seeds, 1, 1))
        for _ in range(steps):
            weights = centre + np.linalg.cholesky(covariance) @ rng.normal(size=centre.shape)
            arm = (features @ weights)[..., 0].argmax(1)
            seen = features[rows, arm, None]
            reward = rng.normal(means[rows, arm])[:, None, None]
            gain = covariance @ seen.mT / (1 + seen @ covariance @ seen.mT)
            centre = centre + gain * (reward - seen @ centre)
            covariance = covariance - gain @ (seen @ covariance)
            totals += means.max(1) - means[rows, arm]
        return totals
    gaussian = "gaussian" in env
    pulls, paid = np.zeros((2, seeds, arms))
    means = rng.normal(size=(seeds, arms)) if gaussian else rng.random((seeds, arms))
    for _ in range(steps):
        draws = (
            rng.normal(paid / (1 + pulls), (1 + pulls) ** -0.5) if gaussian else rng.beta(1 + paid, 1 + pulls - paid)
        )
        played = rows, draws.argmax(1)
        paid[played] += rng.normal(means[played]) if gaussian else rng.random(seeds) < means[played]
        pulls[played] += 1
    return means.max(1) * steps - (pulls * means).sum(1)


def thompson(options):
    header("Problem", "Seeds", "`psrl`", "NumPy")
    for env, (steps, seeds, _, _) in PROBLEMS.items():
        steps = options.steps or steps
        seeds = options.seeds or 8 * seeds
        ours = np.concatenate(list(map(total_regret(env, "psrl", steps), np.arange(seeds).reshape(8, -1))), dtype=float)
        both = (ours, plain_thompson(env, steps, seeds))
        line(f"`{env}`", f"{seeds:,}", *(f"{x.mean():.2f} ± {x.std(ddof=1) / np.sqrt(seeds):.2f}" for x in both))


def blasts(options):
    problems = {"bandit:arms=10": 1000, "bandit:arms=10,means=gaussian": 1000, "bandit:arms=50": 600}
    problems = sized(problems, small={"bandit:arms=2": 2})
    agents = ("psrl", "blasts", "blasts:growing=false,passes=100", "blasts:growing=false,tolerance=0.01")
    seeds = options.seeds or 128
    header("Agent", *(f"`{env}`, {steps:,} steps" for env, steps in problems.items()))
    for agent in sized(agents, small=agents[-1:]):
        runs = (vj.run(env, agent, seeds=seeds, episodes=n, root_seed=3, progress=False) for env, n in problems.items())
        totals = (run.regret[0].sum("episode").values for run in runs)
        line(f"`{agent}`", *(f"{x.mean():.1f} ± {x.std(ddof=1) / np.sqrt(seeds):.1f}" for x in totals))


def floors(options):
    header("Problem", "Steps", "Lower bound", "Optimum")
    for arms, steps, means in ((2, 200, "uniform"), (10, 1000, "uniform"), (10, 1000, "gaussian")):
        steps = options.steps or steps
        floor = vj.theory.regret_floor(arms, steps, means, samples=options.seeds or 1000)
        exact = f"{vj.theory.optimal_regret(steps):.5f}" if arms == 2 else ""
        line(f"`bandit:arms={arms},means={means}`", f"{steps:,}", f"{floor.value:.2f} ± {floor.error:.2f}", exact)


def memory(options):
    def bytes_an_arm(kind, agent):
        program = total_regret(f"{kind}arms={options.arms}", agent, 2).lower(np.arange(1))
        compiled = program.compile({"xla_backend_optimization_level": 0})  # the buffers are laid out before this
        return f"{compiled.memory_analysis().temp_size_in_bytes / options.arms:,.0f}"

    print(f"Bytes for each arm and seed, at {options.arms:,} arms\n")
    header("Agent", *(f"`{kind[:-1]}`" for kind in KINDS))
    for agent in options.agents:
        line(f"`{agent}`", *(bytes_an_arm(kind, agent) for kind in KINDS))


def speed(options):
    envs = sized(("bandit:arms=10", "bandit:arms=50", "bandit:arms=250", "linear_bandit"), small=["bandit:arms=2"])
    steps = options.steps or 200
    seeds = np.arange(options.seeds or BATCH)

    def microseconds(env, agent):
        program = total_regret(env, agent, steps).lower(seeds).compile()
        times = []
        for _ in range(3):
            began = time.perf_counter()
            program(seeds).block_until_ready()
            times.append(time.perf_counter() - began)
        return 1e6 * min(times) / (steps * len(seeds))

    print(f"Microseconds a step and seed (and over the first row's), for {steps} steps of {len(seeds)} seeds\n")
    header("Agent", *(f"`{env}`" for env in envs))
    rows = []
    for agent in options.agents:
        rows.append([microseconds(env, agent) for env in envs])
        line(f"`{agent}`", *(f"{own:,.1f} ({own / first:,.1f})" for own, first in zip(rows[-1], rows[0], strict=True)))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (regret, thompson, blasts, floors, memory, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", nargs="?", choices=tables, help="by default all")
    parser.add_argument("--agents", nargs="+", default=AGENTS, help="specs, for memory and speed")
    parser.add_argument(
        "--seeds", type=int, default=sized(None, small=4 * BATCH), help=f"for regret, a multiple of {BATCH}"
    )
    parser.add_argument("--arms", type=int, default=sized(10_000, small=2), help="for memory")
    parser.add_argument("--steps", type=int, default=sized(None, small=2))
    options = parser.parse_args()
    if options.table in ("regret", None) and (options.seeds or 0) % BATCH:
        parser.error(f"--seeds must be a multiple of {BATCH}")
    for name in [options.table] if options.table else tables:
        tables[name](options)
        print()
