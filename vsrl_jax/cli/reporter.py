"""A second process for a run's report. It loads what tables and figures need while the first loads JAX and runs."""

import contextlib
import functools
import importlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import typer

from vsrl_jax.cli.common import app, fail, importing


@contextlib.contextmanager
def started() -> Iterator[Callable[[Path], None]]:
    """Starts the process. Gives a function that has it report on a folder, and waits for that."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}

    def report(folder: Path) -> None:
        process.communicate(os.fsencode(folder))
        if process.returncode < 0:
            fail(f"the results are stored, but their report was stopped. Run: vsrl report {folder}", 1)
        if process.returncode:
            raise typer.Exit(process.returncode)

    # In a session of its own, so that Ctrl-C reaches only this process, which then ends it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=variables, start_new_session=True) as process:
        try:
            yield report
        finally:
            process.kill()


def _rehearse() -> None:
    from vsrl_jax.report.figures.files import rehearse

    rehearse()


def serve() -> None:
    """Gets ready until a folder comes on standard input. If none does, the run has been killed."""
    tables = ("vsrl_jax.report.writing", "rich.console", "rich.table", "matplotlib")
    modules = (*tables, "matplotlib.figure", "vsrl_jax.report.figures.files")
    steps: list[Callable[[], object]] = [functools.partial(importlib.import_module, name) for name in modules]
    with importing(), ThreadPoolExecutor(1) as pool:
        request = pool.submit(sys.stdin.buffer.read)
        for step in (*steps, _rehearse):
            if not request.done():
                step()
    if folder := os.fsdecode(request.result()):
        code = app(["report", "--", folder], prog_name="vsrl", standalone_mode=False)
        sys.stdout.flush()
        os._exit(code or 0)  # the user would wait a tenth of a second for Python to unload it all
