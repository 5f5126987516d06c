"""Where an episode's time goes, on one core, beside a floor: `python benchmarks/stages.py`.

A stage's floor is its count of arithmetic operations over the rate that this core reaches on a polynomial held
in cache. A multiply-add counts as one, and an exponential or a logarithm as 15. It ignores memory traffic.
"""

import os
import time

if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

import jax
import jax.numpy as jnp
from jax import lax
from sizes import sized

import vsrl_jax as vj
from vsrl_jax.channels.models.distance import sup_distance
from vsrl_jax.channels.statewise import kernel, multiplier
from vsrl_jax.channels.statewise.channel import draw_samples
from vsrl_jax.xla.compat import compiler_options

S = sized(6, small=2)
A = 2
H = sized(20, small=2)
N = sized(32, small=2)  # samples
GAMMA_OPERATIONS = 115 + 45 + 85 + 2 * 15 + 15  # Threefry, the normal, the polynomial, log and exp, the rest
DRAW = S * A * (S * GAMMA_OPERATIONS + 160)
BACKUPS = H * S * A * (S + 1)


def seconds(function, *arguments, repeats=100):
    """The time of one call inside a compiled loop, as in a run."""

    def loop(*arguments):
        def again(index, carry):
            arguments, _ = lax.optimization_barrier((carry[0], index))
            return arguments, function(*arguments)

        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(function, *arguments))
        return lax.fori_loop(0, repeats, again, (arguments, blank))[1]

    compiled = jax.jit(loop, compiler_options=compiler_options()).lower(*arguments).compile()
    times = []
    for _ in range(5):
        began = time.perf_counter()
        result = jax.block_until_ready(compiled(*arguments))
        times.append((time.perf_counter() - began) / repeats)
    return min(times), result


def peak_rate():
    def polynomials(x):
        chains = [x + i for i in range(8)]  # independent, so that latency is hidden
        for _ in range(32):
            chains = [chain * x + 0.5 for chain in chains]
        return sum(chains)

    return 4096 * 8 * 34 / seconds(polynomials, jnp.full(4096, 0.5))[0]


class Profile:
    """Times the stages of one agent on RiverSwim, for so many seeds side by side."""

    def __init__(self, name, seeds, rate):
        self.name = name
        self.seeds = seeds
        self.rate = rate
        self.env = vj.make_env(f"riverswim:states={S},horizon={H}")
        self.keys = jax.random.key_data(jax.random.split(jax.random.key(0), seeds)).T
        self.belief = jax.vmap(lambda _: vj.GaussianPrior().init(self.env.spec), -1, -1)(self.keys)

    def stage(self, label, operations, function, *arguments, seed_axes=(-1, -1)):
        taken, result = seconds(jax.vmap(function, *seed_axes), *arguments)
        taken /= self.seeds
        floor = (operations(result) if callable(operations) else operations) / self.rate
        print(f"| {self.name} | {label} | {taken * 1e6:.2f} | {floor * 1e6:.2f} | {taken / floor:.1f} |")
        return result


def psrl(profile):
    stage = profile.stage
    keys = profile.keys
    model = stage("sampling", DRAW, lambda key, belief: belief.sample(key), keys, profile.belief)
    q = stage("planning", BACKUPS, vj.optimal_q, model)
    policy = stage("greedy policy", H * S * A * 3, vj.greedy_policy, keys, q)
    stage("regret", BACKUPS, profile.env.policy_value, policy)
    episode = stage("rollout", H * (115 + 4 * (S + A)), profile.env.rollout, keys, policy)
    stage("update", 2 * H * S * A * (S + 2), lambda k, b, t: b.update(k, t), keys, profile.belief, episode)


def statewise(profile):
    stage = profile.stage
    channel = vj.StatewiseChannel()
    fresh = channel.fresh_samples
    values = A * channel.samples * H * S

    def draw(key, belief):
        return draw_samples(key, belief, fresh)[1]

    newest = stage("sampling and planning", fresh * (DRAW + BACKUPS), draw, profile.keys, profile.belief)
    state = jax.vmap(lambda belief: channel.init(belief, profile.env.spec), -1, -1)(profile.belief)
    samples = stage("window", values // channel.samples * fresh, lambda s, q: s.with_newest(q).samples, state, newest)
    costs = stage("regrets", values * 2, kernel.regrets, samples)
    doubt = stage("multiplier", values * 6, multiplier.doubt_of, costs, jnp.zeros((A, 1, S, profile.seeds)))
    passes = multiplier.PASSES
    solving = values * (2 + 15 + 2 * (passes + 1) + 4) + values // channel.samples * fresh * 18
    solved = stage("solver", solving, lambda q, s: kernel.solve_near(q, 1 / s, fresh, passes), costs, doubt.deviation)
    stage("decoding", values * 3, kernel.decoded, samples, solved.probs, jnp.full(solved.rate.shape, 0.5))


def whole_models(profile):
    """The samples fill the vector lanes, so they stay last between stages."""
    stage = profile.stage

    def sample(key, belief):
        return jax.vmap(belief.sample, 0, -1)(jax.random.split(key, N))

    def distances(q):
        return sup_distance(*[jnp.moveaxis(q, -1, 0)] * 2) ** 2

    def solver_operations(channel):
        return float(channel.iterations.mean() + 2) * N * N * 27

    models = stage("sampling", N * DRAW, sample, profile.keys, profile.belief, seed_axes=(-1, -2))
    q = stage("planning", N * BACKUPS, jax.vmap(vj.optimal_q, -1, -1), models, seed_axes=(-2, -2))
    costs = stage("costs", N * N * H * S * A * 3, distances, q, seed_axes=(-2, 0))
    stage("solver", solver_operations, lambda c: vj.blahut_arimoto(c, threshold=1.0), costs, seed_axes=(0, 0))


if __name__ == "__main__":
    rate = peak_rate()
    print(f"JAX {jax.__version__}; {rate / 1e9:.1f} billion operations a second\n")
    print("| agent | stage | microseconds per episode | floor | ratio |\n|---|---|--:|--:|--:|")
    psrl(Profile("PSRL", 128, rate))
    statewise(Profile("statewise", 16, rate))
    whole_models(Profile("whole models", 8, rate))
