import ast
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import vsrl_jax

LAYERS = [
    *("core", "xla", "sampling", "rate_distortion", "mdp", "beliefs", "envs", "channels", "agents", "simulation"),
    *("theory", "testing", "experiments", "live", "report", "plot", "cli", "__main__", "__init__"),
]


def test_each_layer_imports_only_from_those_before_it():
    root = Path(vsrl_jax.__file__).parent
    for path in root.rglob("*.py"):
        layer = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("vsrl_jax."):
                imported = node.module.split(".")[1]
                assert LAYERS.index(imported) <= LAYERS.index(layer), f"{path} imports {node.module}"
                assert (layer, imported) not in {("mdp", "rate_distortion")}


def test_refusing_input_does_not_load_jax():
    code = (
        "import sys; from vsrl_jax.core.errors import check_number; check_number('x', 1); print('jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("cores", "given", "threads"),
    [(256, {}, "32"), (256, {"OMP_NUM_THREADS": "128"}, "32"), (256, {"OMP_NUM_THREADS": "1"}, None), (8, {}, None)],
)
def test_openblas_is_limited_only_where_it_would_start_too_many_threads(monkeypatch, cores, given, threads):
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    monkeypatch.setattr(os, "environ", dict(given))
    runpy.run_path(vsrl_jax.__file__, run_name="vsrl_jax_again")
    assert os.environ.get("OPENBLAS_NUM_THREADS") == threads
