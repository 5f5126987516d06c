"""The cost of `ParametricBelief`: `python benchmarks/parametric.py [cost] [blackjax]`."""

import sys
import time
import types

import jax
import jax.numpy as jnp
from sizes import sized
from study import queue_model

import vsrl_jax as vj
from vsrl_jax.beliefs.parametric import moves
from vsrl_jax.beliefs.parametric.evidence import Evidence
from vsrl_jax.xla.compat import compiler_options

# Particles, seeds and episodes.
COSTS = sized(((64, 256, 200), (64, 16, 2000), (256, 32, 200)), small=[(64, 2, 2)])
CALLS = sized((200, 8), small=(1, 1))  # one after another, and side by side


def cost():
    print("| particles | seeds | episodes | microseconds per episode | whole call, s | total regret |")
    print("|--:|--:|--:|--:|--:|--:|")
    for particles, seeds, episodes in COSTS:
        began = time.perf_counter()
        belief = queue_model.belief(10, particles)
        results = vj.run(belief, "psrl", prior=belief, seeds=seeds, episodes=episodes, progress=False)
        each = results.run_seconds / seeds / episodes * 1e6
        totals = results.regret[0].sum("episode").values
        regret = f"{totals.mean():.1f} ± {totals.std(ddof=1) / seeds**0.5:.1f}"
        print(f"| {particles} | {seeds} | {episodes:,} | {each:,.0f} | {time.perf_counter() - began:.0f} | {regret} |")


def blackjax():
    """One resampling and three moves of 64 particles, by each library."""
    import blackjax

    belief = queue_model.belief()
    policy = jnp.full((20, 8, 9), 1 / 9)
    new = Evidence.of_episode(belief.spec, belief.sample(jax.random.key(0)).rollout(jax.random.key(0), policy))

    def gain(point):
        return 0.01 * new.log_likelihood(belief.family.model(point))

    def log_density(point, heat=1):
        return belief.family.prior.log_density(point) + heat * gain(point)

    target = types.SimpleNamespace(gain=gain, log_density=log_density)

    def ours(key):
        return moves.tempered(key, lambda _: target, belief.points, jnp.zeros(64), 3)

    def theirs(key):
        first, *keys = jax.random.split(key, 4)
        kept = blackjax.smc.resampling.systematic(first, jax.nn.softmax(jax.vmap(gain)(belief.points)), 64)
        walk = blackjax.additive_step_random_walk.normal_random_walk(log_density, belief.points.std(0))
        state = blackjax.mcmc.random_walk.RWState(belief.points[kept], jax.vmap(log_density)(belief.points[kept]))
        for key in keys:
            state, _ = jax.vmap(walk.step)(jax.random.split(key, 64), state)
        return state.position

    for function in (ours, theirs):
        run = jax.jit(lambda keys, f=function: jax.lax.map(jax.vmap(f), keys), compiler_options=compiler_options())
        keys = jax.random.split(jax.random.key(0), CALLS)
        jax.block_until_ready(run(keys))
        began = time.perf_counter()
        jax.block_until_ready(run(keys))
        print(f"{function.__name__}: {(time.perf_counter() - began) / keys.size * 1e6:.0f} microseconds")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["cost", "blackjax"]:
        {"cost": cost, "blackjax": blackjax}[name]()
