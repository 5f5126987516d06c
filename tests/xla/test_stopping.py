import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import quick_jit

from vsrl_jax.xla import backends


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(("length", "stops", "made"), [(9, [2, 20], 9), (200, [3, 41], 72), (96, [96, 0], 96)])
def test_a_batch_stops_soon_after_its_last_lane(monkeypatch, backend, length, stops, made):
    monkeypatch.setattr(backends, "by_backend", lambda **versions: versions[backend]())
    inputs, seen = jnp.arange(1.0, length + 1), set()

    def run(stop, scale):
        def step(count, x):
            jax.debug.callback(lambda x: seen.update(np.ravel(x).tolist()), x)
            return count + 1, scale * x

        return backends.scan_while(lambda count: count < stop, step, lambda count, _: (count, 0 * scale), 0, inputs)

    counts, results = quick_jit(jax.vmap(run, (0, None)))(jnp.array(stops), 2.0)
    jax.effects_barrier()
    assert counts.tolist() == np.minimum(stops, length).tolist() and max(seen) == made
    assert np.array_equal(results, np.where(np.arange(length) < np.array(stops)[:, None], 2 * np.asarray(inputs), 0))
    assert quick_jit(jax.grad(lambda scale: run(3, scale)[1].sum()))(2.0) == 6
