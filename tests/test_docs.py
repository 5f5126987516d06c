"""The examples in the README and the docs work, and the reference is complete."""

import pkgutil
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer.main

import vsrl_jax as vj
from vsrl_jax.cli import app
from vsrl_jax.experiments.describing.configs import Experiment, configure
from vsrl_jax.experiments.describing.sweep_file import to_experiment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_and_links(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})
    for text in blocks(page, "toml"):
        assert configure(to_experiment(tomllib.loads(text)))
    # Commands are parsed and their specs built; running them at full size would take minutes.
    for line in re.findall(r"^vsrl (.*)", "\n".join(blocks(page, "sh")), re.MULTILINE):
        name, *arguments = shlex.split(line, comments=True)
        options = typer.main.get_command(app).commands[name].make_context(name, arguments).params
        if name == "run":
            assert configure(
                Experiment(options["env"] or ["riverswim"], options["agent"] or ["vsrl"], options["prior"] or [None])
            )
    for target in re.findall(r"\]\(([^):#]+)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_every_public_name_is_in_the_reference():
    listed = re.findall(r"^::: vsrl_jax\.(\w+)$", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(vj.__all__)
    # The site lists all of `theory`, but would take a function for the module of the same name.
    assert not {module.name for module in pkgutil.iter_modules(vj.theory.__path__)} & {*vj.theory.__all__}


def test_the_code_points_only_to_pages_that_exist():
    files = [*ROOT.glob("vsrl_jax/**/*.py"), *ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("notebooks/*.ipynb")]
    texts = (file.read_text(encoding="utf-8") for file in [*files, *ROOT.glob("*.md")])
    pages = {page for text in texts for page in re.findall(r"docs/[\w-]+\.md", text)}
    assert pages and not [page for page in pages if not (ROOT / page).exists()]


def test_each_benchmark_has_a_tiny_size_for_ci():
    scripts = {path.name: path.read_text(encoding="utf-8") for path in ROOT.glob("benchmarks/*.py")}
    without = {name for name, text in scripts.items() if "__main__" in text and "\nfrom sizes import" not in text}
    assert without == {"audit.py", "yardstick.py"}  # one only compiles, and the other is run by speed.py
