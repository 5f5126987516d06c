"""The additive planner's accuracy, and Example 1's cost: `python benchmarks/large_products.py [accuracy] [cost]`."""

import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
from scaling import attributes, command
from scipy import stats
from sizes import sized

import vsrl_jax as vj

ENV = "multi_resolution:observe=sum,planner=additive,components="
AGENTS = sized(("psrl", "water_filling"), small=["greedy"])
COMPONENTS = sized(10, small=2)  # few enough for the joint table
WORLDS = sized(200, small=2)
COSTS = sized(((10, 32, 200), (100, 32, 200), (256, 8, 20)), small=[(2, 1, 1)])  # components, seeds, episodes


def exact(episode):
    """From the joint table: V* - V^uniform, and the regrets of the agent and of the planner given the truth."""
    model = episode.model
    spec = episode.model.spec
    best = vj.optimal_value(model)
    seen = spec.observations()

    def regret(policy):
        totals = policy.q[:, jnp.arange(spec.count)[None], seen].sum(2)
        return best - model.policy_value(vj.greedy_policy(episode.key, totals))

    span = best - model.policy_value(jnp.full((spec.horizon, spec.states, spec.actions), 1 / spec.actions))
    return {"span": span, "exact": regret(episode.policy), "loss": regret(vj.optimal_policy(vj.seed_key(0, 0), model))}


def accuracy():
    history = jax.lax.map(
        lambda index: vj.simulate(vj.seed_key(0, index), f"{ENV}{COMPONENTS}", "psrl", 20, probes=[exact])[1],
        jnp.arange(WORLDS),
    )
    loss, regret, shortfall = (np.mean(history[x] / history["span"], 1) * 100 for x in ("loss", "exact", "shortfall"))
    rows = {
        "What the planner loses": loss,
        "PSRL's exact regret, per episode": regret,
        "Its shortfall": shortfall,
        "Their difference": regret - shortfall,
    }
    print(f"| {WORLDS} worlds, 20 episodes | % |\n|---|--:|")
    for name, values in rows.items():
        print(f"| {name} | {values.mean():.2f} ± {stats.sem(values):.2f} |")
    print(f"| The planner's worst loss | {loss.max():.1f} |\n", flush=True)


def cost():
    """Each is a whole command with an empty compilation cache."""
    print("| agent | components | seeds x episodes | compile s | ms per episode | whole command s | peak MB |")
    print("|---|" + "--:|" * 6)
    for agent in AGENTS:
        for count, seeds, episodes in COSTS:
            with tempfile.TemporaryDirectory() as root:
                options = {"env": f"{ENV}{count}", "agent": agent, "seeds": seeds, "episodes": episodes}
                flags = [f"--{name}={value}" for name, value in options.items()]
                seconds, peak = command(["run", *flags, f"--out={root}/out"], JAX_COMPILATION_CACHE_DIR=f"{root}/cache")
                found = attributes(f"{root}/out")
            each = found["run_seconds"] / (seeds * episodes) * 1e3
            cells = f"{found['compile_seconds']:.0f} | {each:.2f} | {seconds:.0f} | {peak:,.0f}"
            print(f"| `{agent}` | {count} | {seeds} x {episodes} | {cells} |", flush=True)


if __name__ == "__main__":
    for part in (cost, accuracy):  # the commands go first: a child's peak memory starts from its parent's
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
