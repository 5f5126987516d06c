"""Times vsrl_jax beside the Numba yardstick and a plain NumPy loop: `python benchmarks/speed.py`.

Each workload runs in a process of its own, on all cores, so that its compile time is cold and its peak memory
is its own. The contestants then take turns, and each figure is the median of the repeats, without compilation.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time

import numpy as np
from sizes import SMALL, sized

WORKLOADS = {
    "psrl": {"states": 6, "horizon": 20, "seeds": 4096, "episodes": 200, "samples": 1},
    "vsrl": {"states": 6, "horizon": 20, "seeds": 256, "episodes": 200, "samples": 16, "statewise": True},
    "models": {"states": 6, "horizon": 20, "seeds": 256, "episodes": 200, "samples": 32},
    "psrl-30-states": {"states": 30, "horizon": 60, "seeds": 256, "episodes": 100, "samples": 1},
    "models-128-samples": {"states": 6, "horizon": 20, "seeds": 32, "episodes": 100, "samples": 128},
}
if SMALL:
    WORKLOADS = {"psrl": {"states": 3, "horizon": 2, "seeds": 2, "episodes": 2, "samples": 1}}


def numpy_episodes_a_second(p, r, horizon, episodes=100):
    """PSRL as it is usually written: one seed, one Python loop."""
    rng = np.random.default_rng(0)
    states = len(r)
    counts = np.full(p.shape, 1 / states)
    visits = np.zeros(r.shape)
    totals = np.zeros(r.shape)
    rows = np.arange(states)
    began = time.perf_counter()
    for _ in range(episodes):
        draws = rng.standard_gamma(counts)
        model_p = draws / draws.sum(-1, keepdims=True)
        model_r = rng.normal(totals / (visits + 1), (visits + 1) ** -0.5)
        policy = np.empty((horizon, states), int)
        planned = np.zeros(states)
        true = np.zeros(states)
        for h in reversed(range(horizon)):
            q = model_r + model_p @ planned
            policy[h] = q.argmax(1)
            planned = q.max(1)
            true = r[rows, policy[h]] + p[rows, policy[h]] @ true
        s = 0
        for h in range(horizon):
            a = policy[h, s]
            t = rng.choice(states, p=p[s, a])
            counts[s, a, t] += 1
            visits[s, a] += 1
            totals[s, a] += r[s, a]
            s = t
    return episodes / (time.perf_counter() - began)


def users_psrl():
    """PSRL written against the public interface alone."""
    import jax

    import vsrl_jax as vj

    @vj.component
    class MyPSRL:
        prior: vj.Prior

        def init(self, spec):
            return self.prior.init(spec)

        def plan(self, key, belief):
            model_key, tie_key = jax.random.split(key)
            return vj.greedy_policy(tie_key, vj.optimal_q(belief.sample(model_key))), belief, {}

        def update(self, key, belief, trajectory):
            return belief.update(key, trajectory)

    return MyPSRL(vj.GaussianPrior())


def measure(states, horizon, seeds, episodes, samples, repeats, statewise=False):
    import jax

    import vsrl_jax as vj

    env = f"riverswim:states={states},horizon={horizon}"
    options = "" if statewise else "threshold=1,codebook=samples,"
    agent = "psrl" if samples == 1 else f"vsrl:{options}samples={samples}"

    def ours(agent):
        return vj.run(env, agent, prior="gaussian", seeds=seeds, episodes=episodes, progress=False)

    first = ours(agent)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

    import yardstick

    p, r = yardstick.riverswim(states)
    target = yardstick.STATEWISE if statewise else 1.0
    yardstick.simulate(p, r, horizon, 2, 2, samples, target)
    own = users_psrl() if samples == 1 else None
    times = {"ours": [], "yardstick": [], "user": []}
    for _ in range(repeats):
        began = time.perf_counter()
        regret, _ = yardstick.simulate(p, r, horizon, seeds, episodes, samples, target)
        times["yardstick"].append(time.perf_counter() - began)
        for _ in range(3 if own else 1):  # PSRL's runs are short, and so noisier
            times["ours"].append(ours(agent).run_seconds)
            times["user"].append(ours(own).run_seconds if own else np.nan)
    speed = {name: seeds * episodes / statistics.median(values) for name, values in times.items()}
    totals = {"ours": first.regret[0].sum("episode").values, "yardstick": regret.sum(1)}
    return {
        "episodes/s": f"{speed['ours']:,.0f}",
        "yardstick": f"{speed['yardstick']:,.0f}",
        "ratio": f"{speed['ours'] / speed['yardstick']:.2f}",
        "ratio to NumPy": f"{speed['ours'] / numpy_episodes_a_second(p, r, horizon):,.0f}" if own else "",
        "user's PSRL, time ratio": f"{speed['ours'] / speed['user']:.2f}" if own else "",
        "compile s": f"{first.compile_seconds:.1f}",
        "peak MB": f"{peak:,.0f}",
        "regret: ours, yardstick": ", ".join(
            f"{x.mean():.1f} ± {x.std(ddof=1) / seeds**0.5:.1f}" for x in totals.values()
        ),
        "setting": f"JAX {jax.__version__} on {first.device}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=sized(3, small=1))
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print(json.dumps(measure(**WORKLOADS[args.workloads[0]], repeats=args.repeats)))
        return
    for index, name in enumerate(args.workloads):
        command = [sys.executable, __file__, name, "--worker", f"--repeats={args.repeats}"]
        row = {"workload": name} | json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        setting = row.pop("setting")
        if not index:
            print(f"{setting}\n\n| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(row.values())} |", flush=True)


if __name__ == "__main__":
    main()
