"""Folders that each release made, with a final state of every kind of agent and belief."""

import dataclasses
import json
import runpy
import types

import jax
import numpy as np
import pytest
from reference import quick_jit
from toys import FIXTURES

import vsrl_jax as vj

RELEASE, MADE = FIXTURES / "9524379", runpy.run_path(FIXTURES / "make_9524379.py")


def parts(thing):
    yield thing
    if dataclasses.is_dataclass(thing):
        thing = list(vars(thing).values())
    for part in thing.values() if isinstance(thing, dict) else thing if isinstance(thing, tuple | list) else ():
        yield from parts(part)


@pytest.mark.parametrize("name", ["agents", "bandits", "beliefs", "products", "additive", "world"])
def test_every_final_state_comes_back_whole(name):
    folder = RELEASE / name
    stored = set()
    for path in folder.glob("states/*/*.npz"):
        with np.load(path) as file:
            stored |= {file[name].tobytes() for name in file if name.startswith("leaf")}
    for entry in json.loads((folder / "manifest.json").read_text())["configs"]:
        state = vj.final_state(folder, entry["label"])
        assert not any(isinstance(part, types.SimpleNamespace) for part in parts(state)), entry["label"]
        # A plain number is the default of a field that is newer than the state.
        arrays = [leaf for leaf in jax.tree.leaves(state) if not isinstance(leaf, int | float)]
        assert {np.asarray(leaf).tobytes() for leaf in arrays} <= stored, entry["label"]


@pytest.mark.parametrize(
    "name",
    [
        *(f"e63e64c/{name}" for name in ("channels", "products", "sparse", "parametric")),
        *(f"0.3.0/{name}" for name in ("continuing", "additive", "hub", "parametric")),
    ],
)
def test_every_final_state_of_format_3_comes_back_with_all_its_arrays(name):
    folder = FIXTURES / name
    opened = set()
    for label in vj.load(folder).config.values:
        state = vj.final_state(folder, str(label))
        assert not any(isinstance(part, types.SimpleNamespace) for part in parts(state)), label
        opened |= {np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(state)}
    for path in folder.glob("blocks/*.final-6.npz"):
        with np.load(path) as file:
            # The last leaves are the run's and not the agent's: the episodes played, and where a task stands.
            count = sum(key.startswith("leaf") for key in file) - (2 if "continuing" in name else 1)
            assert count > 2
            for leaf in range(count):
                assert file[f"leaf{leaf}"].tobytes() in opened, (path.name, leaf)


def test_a_released_belief_with_sparse_rows_has_its_counts():
    belief = vj.final_state(FIXTURES / "e63e64c" / "sparse", "psrl")
    assert belief.visits.sum() == 6 * 2
    assert np.array_equal(belief.dense().counts.sum(-1), belief.visits)


@pytest.mark.slow
def test_a_released_state_can_still_be_planned_from(key):
    results = vj.load(RELEASE / "agents")
    for place, spec in ((1, "vsrl:fraction=0.8"), (4, "water_filling"), (6, "budget_vsrl:budget=9")):
        state = vj.final_state(RELEASE / "agents", str(results.config.values[place]))
        assert state.belief.visits.sum() == 6 * 2
        np.testing.assert_allclose(jax.jit(vj.make_agent(spec).plan)(key, state)[0].sum(-1), 1, atol=1e-6)


def test_a_state_of_0_2_0_can_be_planned_from_and_updated(key):
    steps = vj.Trajectory(np.zeros(3, int), np.zeros(2, int), np.zeros(2), np.ones(2, bool))
    labels = vj.load(FIXTURES / "e63e64c" / "channels").config.values
    for folder, label, spec in (
        (FIXTURES / "e63e64c" / "channels", labels[0], "vsrl:samples=4,fresh=2"),
        (RELEASE / "beliefs", "finite, with a budget", "budget_vsrl:budget=9,samples=2"),
    ):
        agent = vj.make_agent(spec)
        policy, state, _ = quick_jit(agent.plan)(key, vj.final_state(folder, str(label)))
        np.testing.assert_allclose(policy.sum(-1), 1, atol=1e-6)
        assert quick_jit(agent.update)(key, state, steps).visits.counts.sum() == 7 * 2


def test_an_unfinished_folder_opens():
    with pytest.warns(vj.ResultWarning, match="is unfinished|seeds are missing"):
        assert vj.load(RELEASE / "unfinished").finished.sum() == 1


@pytest.mark.parametrize(
    ("released", "spec"),
    [
        ("vsrl", "vsrl:fraction=0.8"),
        ("water_filling", "water_filling"),
        *(
            pytest.param(spec, spec, marks=pytest.mark.slow)
            for spec in ("vsrl:capacity=0.5,samples=4", "compressed_vsrl:samples=4")
        ),
    ],
)
def test_a_channel_gives_the_releases_numbers(released, spec):
    old = vj.load(RELEASE / "agents").isel(config=MADE["ON_TABLES"].index(released))
    new = vj.run(MADE["RIVER"], spec, seeds=1, episodes=6, progress=False).isel(config=0)
    for record in ("regret", "reward", "rate", "distortion"):
        np.testing.assert_allclose(new[record], old[record], atol=2e-3)
