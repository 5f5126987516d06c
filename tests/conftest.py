import gc
import os
import tempfile

import pytest

# Set before JAX starts, and inherited by the workers and by every command that a test runs.
# Compiling takes most of the tests' time. A run's own programs are still optimised as they are for users.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or each process would claim most of a GPU
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
gc.set_threshold(200_000)  # tracing makes many objects, and searching them for garbage takes a tenth of the time


@pytest.fixture
def key():
    import jax

    return jax.random.key(0)


@pytest.fixture
def vsrl():
    """Runs the command in this process."""
    from typer.testing import CliRunner

    from vsrl_jax.cli import app

    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def played(monkeypatch):
    """The episodes of each call that is made from now on."""
    from vsrl_jax.experiments.running.programs import Program

    calls, advance = [], Program.advance
    monkeypatch.setattr(Program, "advance", lambda self, *x: (calls.append(self.spec.chunk), advance(self, *x))[1])
    return calls


def pytest_sessionfinish():
    gc.freeze()  # or pytest would search all of JAX's objects for garbage, several times, as it exits
