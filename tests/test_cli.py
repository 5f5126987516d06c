import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import vsrl_jax as vj
from vsrl_jax.agents.catalog import AGENTS
from vsrl_jax.core.specs import parse
from vsrl_jax.envs.catalog import ENVS
from vsrl_jax.experiments import runner
from vsrl_jax.experiments.describing.configs import Experiment, configure
from vsrl_jax.experiments.running.programs import Program


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--env riverswm", "Did you mean 'riverswim'"),
        ("--env Taxi-v4", "gym:id="),
        ("--env gym:Taxi-v4", "vsrl list"),
        ("--agent psrl,vsrl", "repeat the flag"),
        ("--env riverswim:states", "needs a value"),
        ("--env riverswim:states=2.5", "states='2.5'"),
        ("--env riverswim:states=1000000", "at most 4,096"),
        ("--env riverswim:horizon=1000000000 --episodes 1", "of memory"),
        ("--env gym:id=CartPole-v1", "no transition table"),
        ("--env gym:id=Nope-v0", "cannot make"),
        ("--env file:path=absent.npz", "absent.npz"),
        ("--env multi_resolution:components=32 --agent ucbvi", "ucbvi cannot run here"),
        ("--env chain --prior beta", "needs a reward range"),
        ("--env bandit --prior revealed", "deterministic rewards"),
        ("--env multi_resolution --agent vsrl:distortion=bellman", "per_component"),
        ("--prior beta:concentration=0", "above 0"),
        ("--agent vsrl:treshold=1", "Did you mean 'threshold'"),
        ("--agent vsrl:threshold=1,rate=2", "threshold and rate"),
        ("--agent vsrl:threshold=-1", "at least 0"),
        ("--agent vsrl:threshold=nan", "finite"),
        ("--agent vsrl:threshold=1,threshold=2", "twice"),
        ("--agent vsrl:samples=1000000", "Lower samples"),
        ("--agent vsrl:codebook=samples,shrinkage=0.2", "unknown samples option"),
        ("--agent vsrl:codebook=learned,distortion=regret", "has none"),
        ("--agent nowhere.module:Agent", "cannot import"),
        ("--seeds 0", "at least 1"),
        ("--seeds 1000000000 --episodes 1000000", "of disk"),
        ("--root-seed -1", "root_seed"),
    ],
)
def test_bad_input_gets_one_message_before_anything_compiles(vsrl, tmp_path, monkeypatch, arguments, message):
    monkeypatch.delattr(Program, "compile")
    result = vsrl("run", *arguments.split(), "--out", tmp_path / "out")
    assert result.exit_code == 2 and message in result.stderr and len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_results_is_never_overwritten(vsrl, tmp_path):
    (tmp_path / "results.nc").write_text("precious")
    assert "other results" in vsrl("run", "--out", tmp_path).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_specs_as_people_type_them():
    assert parse(" vsrl: threshold = 1 , label=a, b: c,") == {"name": "vsrl", "threshold": "1", "label": "a, b: c"}
    assert parse('my.module:Class:label="x,y=z",a.b=2') == {"name": "my.module:Class", "label": "x,y=z", "a.b": "2"}
    agent = vj.make_agent("vsrl:prior=gaussian,prior.variance=2,codebook.shrinkage=0.25,samples=8.0")
    assert (agent.prior.variance, agent.codebook.shrinkage, agent.samples) == (2, 0.25, 8)


def test_labels_are_unique_and_mark_what_is_ours():
    vsrl = "vsrl:distortion=q_star,"
    agents = ["psrl", "psrl", f"{vsrl}threshold=1,codebook=samples", f"{vsrl}rate=1,codebook=learned:steps=5"]
    assert [config.label for config in configure(Experiment(["riverswim"], agents))] == [
        "psrl",
        "psrl #2",
        "vsrl(threshold=1, q_star, samples)",
        "vsrl(rate=1 [ours], q_star, learned(steps=5) [ours])",
    ]
    grid = configure(Experiment(["chain:states=3", "chain:states=4"], ["psrl", "psrl:prior.variance=2"], ["gaussian"]))
    assert grid[1].label == "psrl with prior.variance=2 on chain(states=3)"


@pytest.mark.slow
def test_a_grid_with_a_custom_distortion_compiles_once(vsrl, tmp_path, monkeypatch):
    compiled, build = set(), Program.compile
    monkeypatch.setattr(Program, "compile", lambda self: (compiled.add(self), build(self)))
    monkeypatch.chdir(Path(__file__).parents[1] / "docs" / "examples")
    agent = "--agent=vsrl:samples=4,distortion=my_distortion:Advantage,"
    grid = [f"{agent}distortion.scale={scale},fraction={share}" for scale, share in ((1, 0.5), (2, 0.5), (1, 1))]
    options = ("--env=riverswim:states=2,horizon=2", "--seeds=2", "--episodes=1", "--out", tmp_path)
    result = vsrl("run", "--agent=psrl", *grid, *options)
    assert result.exit_code == 0 and "Ratio to PSRL" in result.stdout and (tmp_path / "regret.png").exists()
    results = vj.load(tmp_path)
    assert len(compiled) == 2 and (results.rate[1] > 0.01).all() and (results.rate[3] < 1e-4).all()
    np.testing.assert_allclose(results.threshold[2], 4 * results.threshold[1], rtol=1e-5)
    assert results.agent_distortion_scale[1:].values.tolist() == [1, 2, 1]
    assert results.status.dtype == np.int8 and (results.status[0] == -1).all() and results.rate[0].isnull().all()


USUAL = ["vsrl", "psrl", "water_filling", "budget_ucb"]


@pytest.mark.parametrize(
    ("options", "env", "agents"),
    [
        ((), "random", ["vsrl", "psrl", "budget_ucb", "tempered_psrl"]),
        (("--out=there",), "random", ["vsrl", "psrl", "budget_ucb", "tempered_psrl"]),
        (("--seeds=256",), "riverswim", USUAL),
        (("--env=chain",), "chain", USUAL),
        (("--agent=psrl",), "riverswim", ["psrl"]),
    ],
)
def test_only_a_bare_run_is_the_demo(vsrl, monkeypatch, options, env, agents):
    asked = []
    monkeypatch.setattr(runner, "Launch", lambda experiment: sys.exit(asked.extend(configure(experiment))))
    vsrl("run", *options)
    assert [(config.options["env.name"], config.options["agent.name"]) for config in asked] == [
        (env, x) for x in agents
    ]


def test_list_fits_a_screen_and_names_everything(vsrl):
    lines = vsrl("list").stdout.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) < 80
    assert [line.split()[0] for line in lines[:3]] == ["vsrl", "psrl", "budget_ucb"]
    words = set(" ".join(lines).replace(",", " ").split())
    assert {*AGENTS.entries, *ENVS.entries, "normal_gamma", "proper", "shrunk", "visits"} <= words


def test_list_gives_the_detail_of_a_kind_or_a_name(vsrl):
    def said(topic):
        return " ".join(vsrl("list", topic).stdout.split())

    assert "epsilon=0.1" in said("agents") and "riverswim" not in said("agents")
    assert "id (required)" in said("environments") and "(deterministic" in said("environments")
    assert "drawn anew in each episode" in said("vsrl") and "samples=32" in said("water_filling")
    refused = vsrl("list", "agent")
    assert refused.exit_code == 2 and "agents" in refused.stderr


@pytest.mark.slow
def test_help_does_not_wait_for_jax_and_importing_changes_no_setting():
    script = """
import sys, vsrl_jax.cli
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
[getattr(vsrl_jax, name) for name in vsrl_jax.__all__]
assert before.items() <= jax.config.values.items() and "distrax" not in sys.modules
assert not jax._src.xla_bridge.backends_are_initialized()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
