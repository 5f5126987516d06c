"""Adding an episode's steps to a table."""

import jax
import numpy as np
import pytest
from reference import quick_jit

from vsrl_jax.beliefs.tally import Cells


@pytest.mark.parametrize("horizon", [32, 33, 100, 300])
def test_an_episode_of_any_length_is_added_up_whole(horizon):
    rng = np.random.default_rng(horizon)
    places = rng.integers(-1, 6, (3, horizon))  # -1 is a step that does not count
    values = rng.normal(size=(3, horizon))
    found = quick_jit(jax.vmap(lambda places, values: Cells(places, (3, 2), False).total(values)))(places, values)
    expected = [np.bincount(p + 1, v, 7)[1:].reshape(3, 2) for p, v in zip(places, values, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-4)
