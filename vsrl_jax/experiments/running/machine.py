"""What there is to run on: devices, cores and memory, within a container's limits."""

import dataclasses
import math
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import jax
import psutil

UNSEEN_GPU_MEMORY = 6 * 2**30  # a batch's share of a 16 GB card, for when the real one cannot be asked
_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


@dataclasses.dataclass(frozen=True)
class Machine:
    """What there is to run on.

    Attributes:
        backend: `cpu`, `gpu` or `tpu`.
        devices: JAX's local devices; one call gives each a batch of seeds.
        threads: Concurrent calls. One XLA CPU device runs calls from several threads on several cores.
        memory: The bytes that each batch may use: its share of half of the memory.
        jobs: How many such machines share the work.
    """

    backend: str
    devices: int
    threads: int
    memory: int
    jobs: int = 1

    @classmethod
    def here(cls, devices: Sequence[jax.Device] | None = None) -> Self:
        """This process's machine, with these devices or else the default ones."""
        devices = devices or jax.local_devices()
        if devices[0].platform != "cpu":
            limit = (devices[0].memory_stats() or {}).get("bytes_limit")  # some allocators keep no statistics
            return cls(devices[0].platform, len(devices), 1, limit // 2 if limit else UNSEEN_GPU_MEMORY)
        threads = max(1, cores() // len(devices))
        return cls("cpu", len(devices), threads, host_memory() // (threads * len(devices)))


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each Linux control group around this process that sets a limit.

    The controller is `""` in version 2, which has one hierarchy for all.
    """
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            inner = Path(group.lstrip("/"))
            for folder in (_GROUPS / controller / part for part in (inner, *inner.parents)):
                files = [folder / name for name in names if (folder / name).exists()]
                words = [word for file in files for word in file.read_text().split()]
                if words and all(map(str.isdigit, words)):  # no limit is "max" or -1
                    yield list(map(int, words))


def cores() -> int:
    """The cores that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


def host_memory() -> int:
    """The host memory that a launch may plan on: half of all, or of a container's or a Slurm job's limit."""
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)]) // 2


def device_name(devices: Sequence[jax.Device]) -> str:
    """Some hardware, in words."""
    return devices[0].device_kind + (f" x {len(devices)}" if len(devices) > 1 else "")


def size_text(count: float) -> str:
    """A number of bytes, for a message."""
    power = min(int(math.log10(max(count, 1)) // 3), 5)
    return f"{count / 1000**power:,.1f} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"
