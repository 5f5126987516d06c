"""The results file: damage is noticed, and copies open."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr
from toys import sweep

import vsrl_jax as vj
from vsrl_jax.experiments.storage import netcdf


def zero_a_regret(path):
    data, values = path.read_bytes(), vj.load(path).regret.values
    assert values[0, 0].tobytes() in data
    path.write_bytes(data.replace(values[0, 0].tobytes(), bytes(values[0, 0].nbytes)))


@pytest.mark.parametrize("small", [0, 2**26], ids=["lazy", "in memory"])
def test_results_that_are_still_held_stay_their_own(out, monkeypatch, small):
    monkeypatch.setattr(netcdf, "_SMALL", small)
    held, values = sweep(out), vj.load(out).regret.values
    assert sweep(out, seeds=6).sizes["seed"] == 6
    shutil.rmtree(out)
    assert sweep(out, tilt=(3, 4, 5)).agent_tilt.values.tolist() == [3, 4, 5]
    assert np.array_equal(held.regret, values)


def test_damaged_results_are_noticed_and_rebuilt(first, out, played):
    zero_a_regret(out / "results.nc")
    with pytest.raises(vj.InputError, match="checksum"):
        vj.load(out / "results.nc")
    with pytest.warns(vj.ResultWarning, match="damaged"):
        assert vj.load(out).equals(vj.load(first))
    assert sweep(out).equals(vj.load(first)) and vj.load(out / "results.nc").equals(vj.load(first)) and not played


@pytest.mark.parametrize("byte", [b"\xaa", b"\0"])
def test_damage_anywhere_is_noticed(first, tmp_path, byte):
    data = (first / "results.nc").read_bytes()
    for start in [*range(0, len(data), len(data) // 60), len(data) - 100]:
        damaged = data[:start] + byte * len(data[start : start + 100]) + data[start + 100 :]
        (tmp_path / "x.nc").write_bytes(damaged)
        if damaged != data:
            with pytest.raises(vj.InputError, match="damaged"):
                vj.load(tmp_path / "x.nc")


def test_copies_open_and_a_cut_file_does_not(first, tmp_path):
    with xr.open_dataset(first / "results.nc") as plain:
        plain.isel(config=[1]).to_netcdf(tmp_path / "copy.nc", engine="h5netcdf")
    assert np.array_equal(vj.load(tmp_path / "copy.nc").regret[0], vj.load(first).regret[1])
    if shutil.which("nccopy"):
        subprocess.run(["nccopy", first / "results.nc", tmp_path / "copied.nc"], check=True)
        assert vj.load(tmp_path / "copied.nc").equals(vj.load(first))
    (tmp_path / "cut.nc").write_bytes((first / "results.nc").read_bytes()[:-200])
    with pytest.raises(vj.InputError, match="damaged"):
        vj.load(tmp_path / "cut.nc")


def test_no_file_is_renamed_while_it_is_open(out, monkeypatch):
    """Windows refuses that."""
    monkeypatch.setattr(netcdf, "_SMALL", 0)
    replace = Path.replace

    def strict(path, target):
        assert not {str(path), str(target)} & {file.path for file in psutil.Process().open_files()}
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", strict)
    with sweep(out, seeds=6) as results:
        assert results.regret.notnull().all()
