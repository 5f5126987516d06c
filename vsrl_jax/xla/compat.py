"""All that depends on the release of JAX: version switches, experimental imports, settings and XLA flags.

A release that drops one may make a run slower, and never stops it.
"""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax import Array, lax

# XLA keeps an optimisation barrier until it has fused CPU code, and compiles a whole CPU loop as one function.
_FUSES_LOOPS = jax.__version_info__ >= (0, 12)

# A small matrix product inside a CPU loop is three times as slow as its sums written out. Before, it was faster.
SLOW_SMALL_PRODUCTS = jax.__version_info__ >= (0, 12, 2)

# A value behind a barrier may have its axes in any order in memory. Before, forcing an order only cost time.
BARRIERS_KEEP_ANY_LAYOUT = _FUSES_LOOPS

Arrays = TypeVar("Arrays", Array, tuple[Array, Array])
Result = TypeVar("Result")
Flags = dict[str, int | str]
JaxSettings = tuple[tuple[str, object], ...]
_CPU_FLAGS: Flags = {"xla_cpu_prefer_vector_width": 512}  # XLA stops at 256 bits, even on a core with AVX-512
if jax.__version_info__ < (0, 11):
    # YNNPACK's fusion of a sum with the addition after it gives wrong numbers if the lanes share an operand.
    _CPU_FLAGS["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
if _FUSES_LOOPS:
    _CPU_FLAGS["xla_backend_optimization_level"] = 1  # builds a loop a third sooner, and runs no slower


def compiler_options(platform: str | None = None) -> Flags:
    """The XLA settings that runs are compiled with, less any that this release refuses.

    Args:
        platform: Such as `cpu` or `gpu`; by default JAX's default backend.
    """
    flags = _CPU_FLAGS if (platform or jax.default_backend()) == "cpu" else {}
    return {name: value for name, value in flags.items() if _is_accepted(name, value)}


@functools.cache
def _is_accepted(name: str, value: int | str) -> bool:
    # XLA publishes no list of its flags, so an empty program is compiled with each.
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def use_compilation_cache(folder: str | Path) -> None:
    """Turns on JAX's persistent cache of compiled programs, unless the user has already given it a folder.

    Args:
        folder: Where to keep the programs.
    """
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    # With the cache, JAX would turn on that of XLA's autotuning, in which a file that cannot be read is fatal.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    jax.config.update("jax_compilation_cache_dir", str(folder))
    try:
        from jax.experimental.compilation_cache.compilation_cache import reset_cache
    except ImportError:
        return
    reset_cache()  # JAX looks for the folder only once, and it may have compiled something already


@contextlib.contextmanager
def healing_cache() -> Iterator[None]:
    """Has JAX replace an entry of its cache that it cannot read, such as one that a kill cut short.

    JAX only warns of it, compiles the program again, and then keeps the file that is there. Its warning names the
    function and not the file, so all of that function's entries go.
    """
    unreadable = r"Error reading persistent compilation cache entry for '(\w+)'"
    show = warnings.showwarning

    def delete_and_show(message: Warning | str, *where: Any) -> None:
        if found := re.match(unreadable, str(message)):
            for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{found[1]}-*-cache"):
                with contextlib.suppress(OSError):
                    entry.unlink()
        show(message, *where)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", unreadable)
        warnings.showwarning = delete_and_show  # type: ignore[assignment]
        yield


def thread_settings() -> JaxSettings:
    """This thread's value of each setting, such as `jax.enable_x64`, that a `with` block sets for one thread alone.

    JAX exports each, but no list of them, so they are found by their type.
    """
    return tuple((name, item.value) for name, item in vars(jax).items() if isinstance(item, type(jax.debug_nans)))


@contextlib.contextmanager
def with_settings(settings: JaxSettings) -> Iterator[None]:
    """Gives this thread another's settings."""
    with contextlib.ExitStack() as stack:
        for name, value in set(settings) - set(thread_settings()):
            stack.enter_context(getattr(jax, name)(value))
        yield


def is_eager() -> bool:
    """Whether `jit` is off, so that an agent's code should see numbers."""
    return bool(jax.config.values["jax_disable_jit"])


def is_debugging() -> bool:
    """Whether JAX is asked for something that it does only in an ordinary call, and not in one compiled ahead."""
    return is_eager() or jax.debug_nans.value or jax.debug_infs.value


def barrier(x: Arrays) -> Arrays:
    """`x`, behind a barrier that XLA does not fuse across."""
    if _FUSES_LOOPS:
        return lax.optimization_barrier(x)
    return lax.platform_dependent(x, cpu=_behind_a_call, default=lax.optimization_barrier)


def _behind_a_call(x: Arrays) -> Arrays:
    # Older XLA drops barriers before it fuses CPU code, which made a Dirichlet draw 20 times slower.
    try:
        from jax.experimental.xla_metadata import set_xla_metadata
    except ImportError:
        return lax.optimization_barrier(x)
    with set_xla_metadata(inlineable="false"):
        return jax.jit(lax.optimization_barrier)(x)


def as_one_cpu_kernel(function: Callable[[Array], Result]) -> Callable[[Array], Result]:
    """`function`, which XLA compiles as one piece if this release can. It must not sort, scatter or call a library."""
    if jax.__version_info__ < (0, 12, 2):
        return function
    try:
        from jax.experimental.xla_metadata import xla_metadata_call
    except ImportError:
        return function
    kernel = jax.custom_jvp(xla_metadata_call(function, xla_cpu_small_call="true", inlineable="false"))
    kernel.defjvp(functools.partial(jax.jvp, function))  # JAX cannot transpose such a call if it holds a loop
    return kernel


def steps_allowed_by(time_limit: object) -> int:
    """The limit of a Gymnasium `TimeLimit`. Its public `spec` has it only around a registered environment."""
    return int(vars(time_limit)["_max_episode_steps"])
