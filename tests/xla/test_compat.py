"""A release of JAX that drops a flag or an experimental module may not stop a run."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from vsrl_jax.xla import compat


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU is given flags")
def test_a_flag_that_xla_refuses_is_left_out_and_the_others_stay(monkeypatch):
    before = compat.compiler_options()
    assert before["xla_cpu_prefer_vector_width"] == 512
    monkeypatch.setitem(compat._CPU_FLAGS, "xla_cpu_dropped_in_this_release", 1)
    assert compat.compiler_options() == before
    assert jax.jit(lambda x: x + 1, compiler_options=compat.compiler_options())(1) == 2


def test_a_sum_of_products_with_a_shared_table_is_compiled_rightly():
    """JAX 0.10.2 gets this wrong on a CPU, unless it is given the runner's options."""
    rng = np.random.default_rng(0)
    table, draws = rng.normal(size=(3, 5, 5)), rng.normal(size=(4000, 3, 5))
    function = jax.vmap(lambda table, z: table[:, 0] + (table * z[..., None, :]).sum(-1), (None, 0))
    found = jax.jit(function, compiler_options=compat.compiler_options())(table, draws)
    np.testing.assert_allclose(found, table[:, 0] + np.einsum("aij,naj->nai", table, draws), atol=1e-4)


@pytest.mark.parametrize("missing", [False, True])
def test_the_barrier_of_older_releases_works_with_or_without_xla_metadata(monkeypatch, missing):
    monkeypatch.setattr(compat, "_FUSES_LOOPS", False)
    if missing:
        monkeypatch.setitem(sys.modules, "jax.experimental.xla_metadata", None)
    x = np.ones((2 + missing, 1, 1, 1, 1, 1, 1))  # JAX keeps traces by shape, so this is one that no other test has
    function = jax.jit(lambda x: compat.barrier(x + 1) * 2)
    lowered = function.trace(x).lower(lowering_platforms=("cpu",))
    assert "optimization_barrier" in lowered.as_text()
    assert ("inlineable" in lowered.as_text()) != missing
    assert (function(x) == 4).all()


@pytest.fixture
def no_cache():
    """No folder is set, and every program is worth keeping."""
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    settings = {"jax_compilation_cache_dir": None, "jax_persistent_cache_min_compile_time_secs": 0}
    settings["jax_persistent_cache_enable_xla_caches"] = "all"
    before = {name: jax.config.values[name] for name in settings}
    for name, value in settings.items():
        jax.config.update(name, value)
    reset_cache()
    yield
    for name, value in before.items():
        jax.config.update(name, value)
    reset_cache()


def test_the_cache_starts_after_a_first_compilation_and_keeps_the_first_folder(no_cache, tmp_path):
    jax.jit(lambda x: x + 2)(1)
    compat.use_compilation_cache(tmp_path / "first")
    compat.use_compilation_cache(tmp_path / "second")
    jax.jit(lambda x: x + 3)(1)
    assert any((tmp_path / "first").iterdir()) and not (tmp_path / "second").exists()
    assert jax.config.values["jax_persistent_cache_enable_xla_caches"] == "none"


def test_a_cpu_gets_its_flags_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert compat.compiler_options("cpu") and not compat.compiler_options()


def test_the_cache_is_set_without_its_experimental_module(no_cache, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax.experimental.compilation_cache.compilation_cache", None)
    compat.use_compilation_cache(tmp_path)
    assert jax.config.values["jax_compilation_cache_dir"] == str(tmp_path)


def test_an_entry_of_the_cache_that_was_cut_short_is_written_again(no_cache, tmp_path):
    """This fails if JAX changes its warning, or how it names its files."""
    compat.use_compilation_cache(tmp_path)

    def compile_anew():
        return jax.jit(lambda x: x + 5).lower(1).compile()

    compile_anew()
    (entry,) = tmp_path.glob("*lambda*")
    entry.write_bytes(entry.read_bytes()[:100])
    with pytest.warns(UserWarning, match="Error reading"), compat.healing_cache():
        compile_anew()
    with warnings.catch_warnings(action="error"):
        assert compile_anew()(1) == 6 and entry.stat().st_size > 100


def test_a_time_limit_of_gymnasium_can_be_read():
    gymnasium = pytest.importorskip("gymnasium")
    assert compat.steps_allowed_by(gymnasium.wrappers.TimeLimit(gymnasium.Env(), 7)) == 7


def test_the_settings_of_one_thread_are_found_and_given_to_another():
    """This fails if JAX changes how it holds them."""

    def seen_under(settings):
        with compat.with_settings(settings):
            return jax.numpy.result_type(float), jax.default_matmul_precision.value, jax.numpy_rank_promotion.value

    with jax.enable_x64(), jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("warn"):
        settings = compat.thread_settings()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(seen_under, settings).result() == (np.float64, "highest", "warn")
