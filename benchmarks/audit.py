"""What each agent would ask of a GPU, from XLA's real compiler for an H100. It needs the CUDA plugin but no card.

    JAX_PLATFORMS=cpu python benchmarks/audit.py              # every built-in agent
    JAX_PLATFORMS=cpu python benchmarks/audit.py psrl --env deep_sea:size=10
    JAX_PLATFORMS=cpu python benchmarks/audit.py --check      # fails past the limits; .ci/audit runs this

Nothing runs, so these are counts and not timings. An open loop or a conditional makes a GPU wait for the host.
Float scatters add in no fixed order, and reduced-precision products round to fewer bits than float32 has.
"""

import argparse
import math
import sys
import time
from typing import NamedTuple

import hlo
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import topologies

import vsrl_jax as vj
from vsrl_jax.agents.catalog import AGENTS, BANDIT_AGENTS
from vsrl_jax.experiments.describing.configs import Experiment, configure
from vsrl_jax.experiments.tracing.traces import Tracer
from vsrl_jax.simulation.batch import simulate_batch

SEEDS = 4096
EPISODES = 977  # no inner loop has this many trips, so it marks the loop over episodes

# The most kernels per episode, outside open loops, and the most open loops, on RiverSwim.
LIMITS = {
    "psrl": (120, 0),
    "water_filling": (240, 0),
    "vsrl": (170, 0),
    "vsrl:fraction=0.8": (300, 1),
    "budget_ucb": (120, 0),
    "budget_vsrl": (240, 0),
    "boot_dqn": (700, 0),
    "rd_dqn": (750, 2),
}
# The most scratch memory at the default number of seeds, in MB.
SCRATCH = {"psrl": 20, "vsrl": 250}
# Agents whose kernels are also held to a multiple of another's.
RELATIVE = {"budget_ucb": (1.2, "psrl"), "budget_vsrl": (1.1, "water_filling")}

# Options that take a derivative, which is where a scatter can slip in.
VARIANTS = ("vsrl:fraction=0.8", "vsrl:codebook=learned", "vsrl:distortion=reached_q,prior.known_successors=true")

# An H100 SXM, as XLA's GpuTargetConfigProto describes a card.
DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_929_347_584,
    "memory_bandwidth": 3_352_320_000_000,
    "cuda_compute_capability": "{ major: 9 }",
}
TARGET = f"""
    platform_name: "CUDA"
    device_description_str: "NVIDIA H100 80GB HBM3"
    runtime_version {{ major: 13 }}
    dnn_version_info {{ major: 9 minor: 7 }}
    gpu_device_info {{ {" ".join(f"{name}: {value}" for name, value in DEVICE.items())} }}
"""


class Audit(NamedTuple):
    work: hlo.Work
    scatters: int
    products: int
    scratch_bytes: int
    compile_seconds: float


def on_h100(tree):
    """The shapes of some arrays, placed on a card that is not there."""
    devices = topologies.get_topology_desc("h100", "cuda", target_config=TARGET, topology="1x1x1").devices
    sharding = jax.sharding.NamedSharding(jax.sharding.Mesh(devices, ("seeds",)), jax.sharding.PartitionSpec())
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x), sharding=sharding), tree)


def as_the_runner(config, seeds):
    """The runner's block, in which the environment's and the agent's numbers are arguments."""
    trace = Tracer(EPISODES).trace(config)
    common = {leaf.place for leaf in trace.constants}

    def play(keys, env, agent, carry):
        return simulate_batch(keys, env, agent, EPISODES, carry, EPISODES, common=common)

    leaves, structure = jax.tree.flatten(trace.carry)
    laned = [x if place in common else x.update(shape=seeds.shape + x.shape) for place, x in enumerate(leaves)]
    return play, (np.zeros((seeds.size, 2), np.uint32), config.env, config.agent, structure.unflatten(laned))


def under_vmap(config, seeds):
    """A user's own batch, in which they are constants."""
    return jax.vmap(lambda index: vj.simulate(vj.seed_key(0, index), config.env, config.agent, EPISODES)), (seeds,)


PROGRAMS = {"runner": as_the_runner, "vmap": under_vmap}


def audit(function, arguments):
    lowered = jax.jit(function).lower(*on_h100(arguments))
    began = time.process_time()
    compiled = lowered.compile()
    seconds = time.process_time() - began
    text = compiled.as_text()
    work = hlo.episode_work(text, EPISODES)
    scratch = compiled.memory_analysis().temp_size_in_bytes
    return Audit(work, hlo.float_scatters(text), hlo.coarse_products(text), scratch, seconds)


def audit_agent(env, agent, seeds, program):
    (config,) = configure(Experiment([env], [agent], episodes=EPISODES))
    return audit(*PROGRAMS[program](config, jax.ShapeDtypeStruct((seeds,), jnp.uint32)))


def check_the_counting():
    """XLA's text may change, and then a count of 0 would mean nothing. So audit a program with one of each fault."""

    def episode(_, x):
        x = jnp.matmul(jnp.sin(x @ x), x, precision="highest")
        x = x.at[x[:, 0].astype(int)].add(x)
        x = lax.while_loop(lambda x: x[0, 0] > 1, jnp.sqrt, x)
        return lax.cond(x[0, 0] > 0, jnp.sort, jnp.cos, x)

    found = audit(lambda x: lax.fori_loop(0, EPISODES, episode, x), (jax.ShapeDtypeStruct((256, 256), jnp.float32),))
    if (len(found.work.open_loops), found.work.conditionals, found.scatters, found.products) != (1, 1, 1, 1):
        sys.exit(f"hlo.py no longer understands XLA's text: a program with one of each fault gave {found}")


def faults(found, kernels, open_loops, scratch):
    """The limits that an audit is past, in words."""
    counts = {
        "kernels per episode": (found.work.kernels, kernels),
        "open loops": (len(found.work.open_loops), open_loops),
        "MB of scratch": (round(found.scratch_bytes / 1e6), scratch),
        "conditionals": (found.work.conditionals, 0),
        "floating-point scatters": (found.scatters, 0),
        "reduced-precision products": (found.products, 0),
    }
    return [f"{count} {name}, and the limit is {limit}" for name, (count, limit) in counts.items() if count > limit]


def row(agent, program, found):
    loops = found.work.open_loops
    cells = (
        f"`{agent}`",
        program,
        f"{found.work.kernels:,}",
        f"{len(loops)} ({max(loops):,})" if loops else 0,
        found.work.conditionals,
        found.scatters,
        found.products,
        f"{found.scratch_bytes / 1e6:,.0f}",
        f"{found.compile_seconds:.0f}",
    )
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "agents", nargs="*", help="specs; by default every built-in agent that is not for bandits alone"
    )
    parser.add_argument("--env", default="riverswim")
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--program", choices=PROGRAMS, help="by default the runner's, and with --check both")
    parser.add_argument("--check", action="store_true", help=f"hold {', '.join(LIMITS)} to their limits")
    options = parser.parse_args()
    if options.check and (options.env != "riverswim" or set(options.agents) - LIMITS.keys()):
        parser.error(f"there are limits only for {', '.join(LIMITS)} on riverswim")
    jax.config.update("jax_enable_compilation_cache", False)  # or the compile times would be those of a look-up
    general = [name for name in AGENTS.entries if name not in BANDIT_AGENTS]
    agents = options.agents or (LIMITS if options.check else (*general, *VARIANTS))
    programs = [options.program] if options.program else PROGRAMS if options.check else ["runner"]
    check_the_counting()

    print(f"JAX {jax.__version__}, compiled for an H100 and not run; {options.env}, {options.seeds:,} seeds\n")
    print("| agent | program | kernels per episode | open loops (kernels a check) | conditionals ", end="")
    print("| float scatters | reduced-precision products | scratch MB | compile, CPU s |\n|---|---|" + "--:|" * 7)
    failures = []
    kernels = {}
    for agent in agents:
        for program in programs:
            try:
                found = audit_agent(options.env, agent, options.seeds, program)
            except vj.InputError as error:
                failures.append(f"{agent}: {error}")
                continue
            print(row(agent, program, found), flush=True)
            kernels[agent, program] = found.work.kernels
            if options.check:
                most, loops = LIMITS[agent]
                factor, other = RELATIVE.get(agent, (1, None))
                most = min(most, int(factor * kernels.get((other, program), most)))
                scratch = SCRATCH.get(agent, math.inf) * options.seeds / SEEDS
                failures += [f"{agent} ({program}): {fault}" for fault in faults(found, most, loops, scratch)]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
