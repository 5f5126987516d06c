"""Writes files on another core. matplotlib holds Python's lock as it draws, so that takes a copy of the process."""

import collections
import os
import sys
import threading
from collections.abc import Callable
from typing import Self

_AT_ONCE = 4


class Aside:
    """Does each job beside the caller's own work if forking is safe, and otherwise at once. Leaving waits for all."""

    def __init__(self) -> None:
        self._running = collections.deque[tuple[int, Callable[[], object]]]()

    def do(self, job: Callable[[], object]) -> None:
        """Starts a job whose only effect is on files."""
        # A copy has no other threads, and would wait for ever on a lock that one of them held.
        if sys.platform != "linux" or "jax" in sys.modules or threading.active_count() > 1:
            job()
            return
        if len(self._running) == _AT_ONCE:
            self._finish_oldest()
        if not (process := os.fork()):
            try:
                job()
                os._exit(0)
            finally:
                os._exit(1)
        self._running.append((process, job))

    def _finish_oldest(self) -> None:
        process, job = self._running.popleft()
        if os.waitpid(process, 0)[1]:
            job()  # again, so that its error is raised here

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._running:
            self._finish_oldest()
