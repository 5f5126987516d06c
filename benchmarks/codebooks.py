"""What richer codebooks buy, and which components Example 1 drops: `python benchmarks/codebooks.py`."""

import timeit

import jax
import numpy as np
from scipy import stats
from sizes import sized

import vsrl_jax as vj

KEYS = jax.random.split(jax.random.key(0), sized(30, small=2))


def codebooks():
    """At RiverSwim's prior, with the same 32 samples for each codebook."""
    spec = vj.make_env(sized("riverswim", small="riverswim:states=2,horizon=2")).spec
    print("| codebook | rate, nats | ms per episode |\n|---|--:|--:|")
    for codebook in sized(("samples", "shrunk", "learned"), small=["samples"]):
        agent = vj.VSRL("beta", threshold=3, distortion="q_star", codebook=codebook)
        plan = jax.jit(lambda key, agent=agent: agent.plan(key, agent.init(spec))[2]["rate"]).lower(KEYS[0]).compile()
        rates = np.array([float(plan(key)) for key in KEYS])
        each = np.median([timeit.timeit(lambda key=key, plan=plan: float(plan(key)), number=3) for key in KEYS]) / 3e-3
        print(f"| {codebook} | {rates.mean():.3f} ± {stats.sem(rates):.3f} | {each:.2f} |", flush=True)


def components(count):
    """The rank correlation between a component's index and how early its rate falls to zero as D grows."""
    belief = vj.RevealedPrior().init(vj.make_env(f"multi_resolution:components={count}").spec)
    fractions = np.geomspace(1e-3, 1, 40)
    options = {"fractions": fractions, "per_component": True, "samples": 16, "tolerance": 0.01}
    rates = np.array([vj.theory.curve(key, belief, **options).component_rate for key in KEYS])
    dropped = (rates < 0.01).argmax(1)
    correlations = np.array([stats.spearmanr(np.arange(count), -row).statistic for row in dropped])
    print(f"\n{count} components, {len(KEYS)} seeds:", end=" ")
    print(f"rank correlation {correlations.mean():.3f}, least {correlations.min():.3f}")


if __name__ == "__main__":
    codebooks()
    components(sized(32, small=3))
