"""Results that xarray has joined or masked give the right totals, or the cause is named."""

import made_up
import numpy as np
import pytest
import xarray as xr
from made_up import config
from matplotlib.figure import Figure

import vsrl_jax as vj
from vsrl_jax.report.statistics.comparison import Comparison

pytestmark = pytest.mark.filterwarnings("error::vsrl_jax.ResultWarning")
PAIR = [config("psrl"), config("ucbvi", scale=2)]


def run(configs=PAIR, **settings):
    results = made_up.results(configs, **settings)
    return results.assign(reward=1 - results.regret)


def totals(*runs):
    return np.concatenate([part.regret.sum("episode").mean("seed") for part in runs])


def joined(*runs, dim="config"):
    return xr.concat(runs, dim, join="outer", coords="all")


@pytest.mark.parametrize("lengths", [(20, 100), (100, 20)])
def test_runs_of_several_lengths_keep_their_own_totals_ends_and_baselines(lengths):
    runs = [run(episodes=n, every=2) for n in lengths]
    table = vj.summary(joined(*runs))
    np.testing.assert_allclose(table.regret, totals(*runs))
    for name in ("ratio", "ratio_high", "final_regret", "final_episodes"):
        np.testing.assert_allclose(table[name], np.concatenate([vj.summary(part)[name] for part in runs]))
    assert table.episodes.tolist() == np.repeat(lengths, 2).tolist() and set(table.environment) == {"bandit"}
    assert Comparison(joined(*runs)).run_caveats() == []


def test_the_length_of_the_runs_is_an_axis():
    runs = [run(episodes=n) for n in (100, 10, 30)]
    ax = vj.plot.option(joined(*runs), "episodes", Figure().subplots(), show="ratio")
    ratios = [vj.summary(runs[i]).ratio["ucbvi"] for i in (1, 2, 0)]
    (line,) = (line for line in ax.lines if line.get_label() == "ucbvi")
    np.testing.assert_allclose(line.get_xydata().T, [[10, 30, 100], ratios])
    assert (ax.get_xlabel(), ax.get_title()) == ("episodes", "bandit")
    ends = [line.get_xdata()[-1] for line in vj.plot.regret(joined(*runs), Figure().subplots()).lines]
    assert ends == [100, 100, 10, 10, 30, 30]


def test_runs_of_different_record_every_name_it():
    fine, coarse = run(PAIR[:1]), run(PAIR[1:], every=5)
    with pytest.warns(vj.ResultWarning, match="ucbvi: .*record_every"):
        np.testing.assert_allclose(vj.summary(joined(fine, coarse)).regret, [*totals(fine), np.nan])
    with pytest.raises(vj.InputError, match="record_every"):
        vj.summary(joined(coarse, fine))
    with pytest.warns(vj.ResultWarning, match="along 'seed' also their episodes"):
        vj.summary(joined(fine, run(PAIR[:1], episodes=10, root_seed=1), dim="seed"))


@pytest.mark.parametrize("dim", ["config", "seed"])
@pytest.mark.parametrize("join", ["inner", "outer"])
def test_loaded_runs_of_different_record_every_are_refused_however_they_are_joined(tmp_path, dim, join):
    run(PAIR[:1], every=5).to_netcdf(tmp_path / "coarse.nc")
    run([config("mine")] if dim == "config" else PAIR[:1], root_seed=int(dim == "seed")).to_netcdf(tmp_path / "fine.nc")
    runs = [vj.load(tmp_path / name) for name in ("coarse.nc", "fine.nc")]
    for parts in (runs, runs[::-1], [part.reset_coords() for part in runs]):
        both = xr.concat(parts, dim, join=join, coords="all")
        with pytest.raises(vj.InputError, match=r"record_every of 1 and of 5|differ in episodes_per_record"):
            vj.summary(both)
    if (dim, join) == ("config", "inner"):  # the finer run has lost four records in five
        with pytest.raises(vj.InputError, match="gaps"):
            vj.summary(both.isel(config=[1]))


def test_runs_whose_agents_have_different_options_are_joined_either_way():
    runs = run([config("mine(x=1)", agent_x=1, agent_kind="a")]), run(PAIR[:1], seeds=10)
    merged = xr.merge(runs, join="outer", compat="no_conflicts")
    for results in (merged, joined(*(part.reset_coords() for part in runs))):
        table = vj.summary(results)
        np.testing.assert_allclose(table.regret, totals(*runs))
        assert table.seeds.tolist() == [20, 10] and table.baseline.iloc[0] == "psrl"


def test_runs_joined_along_seeds_must_have_the_same_options():
    first, same, other = (run([config("mine", agent_x=x)], root_seed=n) for n, x in enumerate((1, 1, 2)))
    assert vj.summary(joined(first, same, dim="seed")).regret.item() == pytest.approx(totals(first, same).mean())
    with pytest.raises(vj.InputError, match="differ in agent_x"):
        vj.summary(joined(first, other, dim="seed"))


def test_a_mask_gives_what_a_selection_does_or_is_named():
    results = run()
    assert vj.summary(results.where(results.episode <= 30)).equals(vj.summary(results.sel(episode=slice(30))))
    with pytest.warns(vj.ResultWarning, match="12 seeds hold only NaN"):
        table = vj.summary(results.where(results.seed < 8))
    assert table.equals(vj.summary(results.isel(seed=slice(8))))
    for mask in (results.episode > 10, results.regret > 0.1):
        with pytest.warns(vj.ResultWarning, match="where"):
            assert vj.summary(results.where(mask)).regret.isna().all()


def test_an_agent_that_fails_is_never_taken_for_a_shorter_run_in_silence():
    results = run()
    results.regret[1, :, 30:] = np.nan
    with pytest.warns(vj.ResultWarning, match="ucbvi: its regret is NaN"):
        assert vj.summary(results).regret.isna().tolist() == [False, True]
    with pytest.warns(vj.ResultWarning, match="taken for a run of 30 episodes"):
        vj.summary(results[["regret"]])
