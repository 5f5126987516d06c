"""The number of episodes as a sweep's axis."""

import json

import numpy as np
import pytest
import toys
from toys import ARMS, contents

import vsrl_jax as vj
from vsrl_jax.report.statistics.comparison import Comparison

pytestmark = pytest.mark.filterwarnings("error::vsrl_jax.ResultWarning")


@vj.component
class Planner(toys.Coin):
    """Pulls the worse arm with a chance of (episodes - tilt)^2 / 100."""

    def plan(self, key, state, clock):
        worse = (clock.episodes - self.tilt) ** 2 / 100
        return worse * np.array([[[1, -1]]]) + np.array([[[0, 1]]]), state, {}


def sweep(out, shard=None, **changes):
    plan = {"env": ARMS, "agent": ["psrl", Planner()], "seeds": 2, "episodes": [8, 4], "record_every": 2}
    return vj.sweep(plan | changes, out, shard=shard, progress=False)


@pytest.mark.slow
def test_each_length_is_a_run_of_its_own_with_its_own_baseline(tmp_path):
    assert sweep(tmp_path, "1/2") is None
    results = sweep(tmp_path, "2/2")
    assert results.episodes.values.tolist() == [4, 4, 8, 8] and results.equals(vj.load(tmp_path))
    assert results.regret[:2, :, 2:].isnull().all() and results.regret[:, :, :2].notnull().all()
    table = vj.summary(results)
    np.testing.assert_allclose(table.regret[1::2], [4 * 0.16, 8 * 0.64], 1e-6)
    np.testing.assert_allclose(table.ratio[1::2], table.regret[1::2].values / table.regret[::2].values)
    assert results.baseline.values.tolist() == ["psrl, 4 episodes"] * 2 + ["psrl, 8 episodes"] * 2
    assert not Comparison(results).run_caveats() and vj.final_state(tmp_path, "Planner, 4 episodes").rough == 4

    before = contents(tmp_path)
    assert sweep(tmp_path).equals(results)
    for change, message in (
        ({"episodes": [2, 4]}, "length of 8 episodes is no longer"),
        ({"episodes": [2, 4, 8], "root_seed": 1}, "root_seed was 0"),
        ({"episodes": [3, 4, 8]}, "no multiple of record_every"),
        ({"episodes": []}, "empty list"),
        ({"episodes": 8}, "other results"),
    ):
        with pytest.raises(vj.InputError, match=message):
            sweep(tmp_path, **change)
    with pytest.raises(vj.InputError, match="count twice"):
        vj.merge([tmp_path, tmp_path], tmp_path / "merged")
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_each_length_is_tuned_on_its_own_and_lengths_can_be_added(tmp_path):
    settings = {"agent": {"name": f"{__name__}:Planner", "tilt": [2, 4, 6], "label": "mine"}, "tune": {"seeds": 2}}
    for lengths in ([4, 6], [2, 4, 6]):
        with pytest.warns(vj.ResultWarning, match="mine, [26] episodes: tuning chose tilt=[26], at an end"):
            results = sweep(tmp_path, **settings, episodes=lengths)
    assert results.agent_tilt.values.tolist() == [x["episodes"] for x in json.loads(results.tuning)] == [2, 4, 6]
    assert Comparison(results).agents == ["mine"] * 3
