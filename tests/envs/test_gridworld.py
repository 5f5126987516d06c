import tracemalloc

import numpy as np
import pytest

import vsrl_jax as vj
from vsrl_jax.experiments.describing.configs import configure
from vsrl_jax.experiments.describing.sweep_file import to_experiment


def test_values_worked_by_hand():
    # Two steps reach the 3, which then pays twice. The wall puts G six steps away, past the 3.
    assert vj.optimal_value(vj.make_env("gridworld:map=[S.3,##.,G..],slip=0,horizon=4")) == pytest.approx(0.6)
    assert vj.optimal_value(vj.make_env("gridworld:map=[S.3,##.,G..],slip=0,horizon=9")) == pytest.approx(0.3 + 3)
    # A slip runs into the edge. G is reached at once with 0.8, or a step later with 0.2 x 0.8.
    assert vj.optimal_value(vj.make_env("gridworld:map=[SG],slip=0.2,horizon=3")) == pytest.approx(2 * 0.8 + 0.16)
    assert vj.make_env("gridworld:map=[S1.2,...S]").initial.tolist() == [0.5, 0, 0, 0, 0, 0, 0, 0.5]


def test_its_moves_and_values_are_frozen_lakes():
    lake = vj.make_env("gym:id=FrozenLake-v1,desc=[SFF,FFF,FFG],horizon=4")
    grid = vj.make_env({"name": "gridworld", "map": ["S..", "...", "..G"], "slip": 2 / 3, "horizon": 5})
    rows = np.asarray(lake.transitions)[:8]
    ours = np.asarray(grid.dense().transitions)[:8]
    np.testing.assert_allclose(ours, np.concatenate([rows[..., :8], rows[..., 9:]], -1), atol=1e-6)
    # The lake pays for arriving, and the grid one step later. Four moves are the fewest that arrive.
    assert vj.optimal_value(grid) == pytest.approx(float(vj.optimal_value(lake))) and grid.transitions.shape[-1] <= 5


def grid(drawing, **options):
    return vj.make_env({"name": "gridworld", "map": drawing, "slip": 0.0} | options)


def test_every_way_to_give_a_map_gives_the_same_one(tmp_path):
    (path := tmp_path / "map.txt").write_bytes("\r\nS.3\r\n\r\n.#G\r\n".encode("utf-8-sig"))
    maps = [["S.3", ".#G"], ["S.3\n", ".#G\n"], path, "S.3\n.#G", "\n    S.3\n    .#G\n    ", "S.3\r\n.#G"]
    specs = [f"gridworld:map={path}", "gridworld:map=[S.3, .#G]", *({"name": "gridworld", "map": x} for x in maps)]
    configs = configure(to_experiment({"env": specs, "agent": "uniform"}))
    assert [config.env.names.grid for config in configs] == [("S.3", ".#G")] * 8
    assert configs[4].options["env.map"] == str(path) and not any("\n" in config.label for config in configs)


def test_spaces_are_left_out_with_a_warning_or_refused_if_they_move_a_row():
    for rows in (["S.3 ", ".#G"], [" S.3", " .#G"], ["S.3", "   ", ".#G"]):
        with pytest.warns(UserWarning, match="spaces around"):
            assert grid(rows).names.grid == ("S.3", ".#G")
    for drawing in (["S... ", " ...G"], "S... \n ...G", ["S...", "\t...G"]):
        with pytest.raises(vj.InputError, match=r"row 2 .* more spaces"):
            grid(drawing)


def winding(turns, width=9):
    lane = "." * width
    doors = ["#" * (width - 1) + ".", "." + "#" * (width - 1)]
    rows = [row for turn in range(turns) for row in (lane, doors[turn % 2])]
    return ["S" + lane[1:], *rows[1:], lane[1:] + "G"]


def test_the_default_horizon_reaches_the_farthest_prize_from_each_start():
    assert vj.make_env("gridworld").horizon == 28 and grid(["S.", ".."]).horizon == 8
    rows = winding(4)  # five lanes of 8 moves, and four doors of 2
    assert grid(rows).horizon == 96 and vj.optimal_value(grid(rows)) == 48
    assert grid(rows, discount=0.5).horizon == 96 and grid(rows, horizon=5).horizon == 5
    assert grid([*rows[:-1], "......1SG"]).horizon == 96  # a nearer start and a nearer prize change nothing
    assert grid([rows[0], "#" * 9, *rows[2:]]).horizon == 36  # nor does a prize behind walls
    assert vj.optimal_value(grid(rows, slip=0.6)) > 30


def test_a_large_map_is_never_dense():
    tracemalloc.start()
    model = grid(["S" + "." * 39, *["." * 40] * 38, "." * 39 + "G"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * 1600 * 4 * 1600 and model.horizon == 160


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("[S..,..]", "row 2 of the map ends at column 2"),
        ("[S.,.x]", "row 2, column 2"),
        ("[.G]", "start"),
        ("SG", "file"),
        ("[S1G,010,000]", "maze"),
        ("[011,001]", "maze"),
    ],
)
def test_a_bad_map_is_refused_with_its_place(rows, message):
    with pytest.raises(vj.InputError, match=message):
        vj.make_env(f"gridworld:map={rows}")


def test_gymnasiums_grids_have_maps():
    assert vj.make_env("gym:id=FrozenLake-v1").names.grid == ("S...", ".H.H", "...H", "H..G")
    cliff = vj.make_env("gym:id=CliffWalking-v1,horizon=2")
    assert "".join(cliff.names.grid).index("S") == cliff.initial.argmax() and cliff.rewards[25, 2] == -100
    assert "".join(cliff.names.grid)[25 + 12] == "H"
