import shutil

import pytest
import toys

import vsrl_jax as vj
from vsrl_jax.experiments.running import batching, playing


@pytest.fixture(scope="session")
def first(tmp_path_factory):
    """The folder of a finished sweep of three coins."""
    toys.sweep(out := tmp_path_factory.mktemp("first"))
    return out


@pytest.fixture
def out(first, tmp_path):
    """A copy of it, to change."""
    return shutil.copytree(first, tmp_path / "out")


@pytest.fixture(scope="module")
def many_blocks():
    """Short calls, with a block after each."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batching, "_EPISODES", toys.CHUNK)
        patch.setattr(playing.CheckpointClock, "is_due", lambda _: True)
        yield


@pytest.fixture(scope="module")
def whole(tmp_path_factory, many_blocks):
    """A sweep file, and the folder of its unbroken run."""
    root = tmp_path_factory.mktemp("whole")
    (root / "sweep.toml").write_text(toys.SWEEP)
    vj.sweep(root / "sweep.toml", root / "out", progress=False).close()
    return root / "sweep.toml", root / "out"
