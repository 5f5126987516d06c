"""`vsrl curve`: the rate-distortion curves of an environment's belief, from the solver and from water-filling.

The two measure different distortions, so they share no axis.
"""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import matplotlib as mpl
import numpy as np
import pandas as pd
from jax import Array, lax
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from vsrl_jax.agents.psrl import PSRL
from vsrl_jax.agents.vsrl import VSRL
from vsrl_jax.beliefs.catalog import make_prior
from vsrl_jax.beliefs.protocols import Belief, Prior
from vsrl_jax.channels.gaussian.backups.sources import backups_of
from vsrl_jax.channels.gaussian.channel import FilledChannel
from vsrl_jax.channels.models.channel import ModelChannel
from vsrl_jax.core.errors import InputError, check_count
from vsrl_jax.envs.catalog import make_env
from vsrl_jax.experiments.describing.configs import Config
from vsrl_jax.experiments.running.batching import check_fits
from vsrl_jax.experiments.running.machine import Machine
from vsrl_jax.experiments.tracing.traces import Tracer
from vsrl_jax.mdp.products.model import ProductMDP
from vsrl_jax.mdp.products.spec import ProductSpec
from vsrl_jax.mdp.protocols import Environment
from vsrl_jax.rate_distortion.channel import Target
from vsrl_jax.report.figures.pages import save
from vsrl_jax.report.figures.style import COLOURS, DASHES, STYLE, Plot, Stroke, component_axis, draw_band
from vsrl_jax.report.statistics.intervals import Band
from vsrl_jax.sampling.bits import split
from vsrl_jax.simulation.episodes import first_carry, seed_key
from vsrl_jax.theory.curves import belief_after, curve

A = TypeVar("A")
FILLED = "water_filling_"  # starts the names of its columns
_ERROR = "Threshold D (summed squared error of backups)"
_WIDTH = 10
_ROW = 3.9
_LETTERS = 115
_FRACTIONS = np.linspace(0, 1, 25) ** 1.5  # denser where the curve is steep
_GUIDES = 32  # water_filling draws a new guide in each episode, so no single one gives its curve


class Filled(NamedTuple, Generic[A]):
    """Water-filling's records, each `[guides, fractions]`. Those of components have a third axis."""

    threshold: A
    rate: A
    modelled: A
    component_rate: A | None


def _components(axes: Axes, thresholds: np.ndarray, rates: np.ndarray, label: str) -> None:
    """A heatmap of `rates`, [points, components], since a line each cannot be read past a dozen."""
    count = rates.shape[1]
    edges = np.concatenate([thresholds[:1], (thresholds[1:] + thresholds[:-1]) / 2, thresholds[-1:]])
    norm = PowerNorm(0.5, 0, rates[np.isfinite(rates)].max(initial=0) or 1)
    mesh = axes.pcolormesh(edges, np.arange(count + 1) + 0.5, rates.T, norm=norm, rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, label=label, ticks=MaxNLocator(4, steps=[1, 2, 5, 10]))
    component_axis(axes, count)
    axes.grid(False)


def _solver(left: Axes, right: Axes, points: pd.DataFrame) -> None:
    components = points.filter(regex=r"^rate_\d+$").columns
    lines = []
    for place, (count, rows) in enumerate(points.groupby("samples", sort=False), 1):
        colour = COLOURS[place % len(COLOURS)]
        threshold = rows.threshold.to_numpy()
        rate = rows.rate.to_numpy()
        stroke = Stroke(colour, DASHES[place % len(DASHES)])
        lines.append(draw_band(left, threshold, Band(rate, rate - rows.gap.to_numpy(), rate), stroke))
        lines[-1].set_label(f"N = {count}")
        left.axhline(rows.log_n.iloc[0] * max(len(components), 1), color=colour, linewidth=0.8, linestyle=":")
        if components.empty:
            right.plot(rate, threshold, color=colour, linestyle=stroke.dashes)
    left.set(xlabel="Threshold D", ylabel="R(D), nats", ylim=(0, 1.2 * left.dataLim.y1 or 1))  # room for the legend
    if components.empty:
        right.set(xlabel="Rate R, nats", ylabel="D(R)", ylim=0)
    else:
        _components(right, threshold, rows[components].to_numpy(), f"Rate (nats), N = {count}")
        right.set_xlabel("Threshold D")
    cap = "log N" if components.empty else f"{len(components)} log N"
    lines.append(Line2D([], [], color="grey", linewidth=0.8, linestyle=":", label=f"The cap, {cap}"))
    left.legend(handles=lines, loc="upper center", ncols=4, columnspacing=1, handlelength=1.8, fontsize="small")


def _water(left: Axes, right: Axes, filled: Filled[np.ndarray]) -> None:
    thresholds = filled.threshold[:, 1:]
    rates = filled.rate[:, 1:]  # at threshold 0 the rate is infinite
    faint = left.plot(thresholds.T, rates.T, color=COLOURS[1], alpha=0.2, linewidth=0.6, label="One guide")
    mean = left.plot(x := thresholds.mean(0), rates.mean(0), color=COLOURS[0], label=f"Mean of {len(rates)} guides")
    left.set(xlabel=_ERROR, ylabel="R(D), nats", xlim=0, ylim=0)
    left.legend(handles=[*mean, faint[0]], loc="upper right")
    if filled.component_rate is None:
        right.plot(x, filled.modelled[:, 1:].mean(0), color=COLOURS[0])
        right.set(ylabel="Share of backups modelled", xlim=0, ylim=(0, 1.03))
    else:
        _components(right, x, filled.component_rate[:, 1:].mean(0), "Rate (nats)")
    right.set_xlabel(_ERROR)


def _row(part: SubFigure, heading: str) -> tuple[Axes, Axes]:
    part.suptitle(textwrap.fill(heading, _LETTERS + 15, max_lines=3), x=0.01, ha="left", fontsize="medium")
    left, right = part.subplots(1, 2)
    return left, right


def curve_figure(title: str, solver: str, solved: pd.DataFrame | None, filled: Filled[np.ndarray] | None) -> Figure:
    """A row of two panels for the solver's points, and one for water-filling's."""
    count = (solved is not None) + (filled is not None)
    figure = Figure(figsize=(_WIDTH, _ROW * count + 0.3), layout="constrained")
    figure.suptitle(textwrap.fill(title, _LETTERS - 20, max_lines=3))
    parts = figure.subfigures(count, squeeze=False)[:, 0]
    if solved is not None:
        _solver(*_row(parts[0], f"vsrl: {solver}. N samples cannot show a rate above the cap."), solved)
    if filled is not None:
        heading = "water_filling: exact for Gaussian backups, and otherwise an upper bound. "
        heading += "There is no cap: the rate is infinite at D = 0."
        heading += " Its D is not in the units of the row above." if count > 1 else ""
        _water(*_row(parts[-1], heading), filled)
    return figure


class Written(NamedTuple):
    """The figure, and the reasons for any curve that it lacks."""

    figure: Path
    notes: list[str]


def _check_memory(env: Environment, prior: Prior, channel: ModelChannel, count: int) -> None:
    model = jax.eval_shape(env.sample, seed_key(0, 0))
    parts: Sequence[Environment] = model.components if isinstance(model, ProductMDP) else [env]
    config = Config(
        parts[0],
        VSRL(prior, channel=ModelChannel(samples=count, codebook=channel.codebook)),
        {"agent.samples": count},
        {},
        label=f"{count} samples",
    )
    Tracer(1).trace(config, lambda size: check_fits(config, size * len(parts), Machine.here()))


def _belief(key: Array, env: Environment, prior: Prior, episodes: int) -> Belief:
    if episodes:
        return belief_after(key, env, PSRL(prior), episodes)
    return first_carry(env, PSRL(prior), key).state


def _solved(key: Array, belief: Belief, channel: ModelChannel, count: int, product: bool) -> pd.DataFrame:
    """The solver's points for one sample count. A product is compressed per component."""
    points = curve(
        key,
        belief,
        fractions=_FRACTIONS,
        samples=count,
        distortion=channel.built_distortion,
        codebook=channel.built_codebook,
        per_component=product,
    )
    names = ("threshold", "distortion", "rate", "gap", "status")
    columns = {name: np.asarray(vars(points)[name]) for name in names}
    if product:
        columns |= {f"rate_{c}": rates for c, rates in enumerate(np.asarray(points.component_rate).T, 1)}
    return pd.DataFrame({"samples": count, "fraction": _FRACTIONS, "log_n": np.log(count), **columns})


@jax.jit
def _filled_points(key: Array, belief: Belief) -> Filled[Array]:
    """What `water_filling` records at each fraction, under each of some guides."""

    def of_guide(key: Array) -> Filled[Array]:
        backups = backups_of(key, belief)

        def point(fraction: Array) -> Filled[Array]:
            channel = FilledChannel.meeting(Target("fraction", fraction), backups)
            share = channel.modelled.mean(dtype=float)
            return Filled(channel.distortion, channel.rate, share, backups.by_component(channel.rates))

        return lax.map(point, jnp.asarray(_FRACTIONS, float))

    return lax.map(of_guide, split(key, _GUIDES))


def _numbers(solved: pd.DataFrame | None, filled: Filled[np.ndarray] | None) -> pd.DataFrame:
    """One row a point of the solver's, with water-filling's point at the same fraction beside it."""
    points = pd.DataFrame({"fraction": _FRACTIONS}) if solved is None else solved
    if filled is None:
        return points
    columns = {"threshold": filled.threshold, "rate": filled.rate, "modelled": filled.modelled}
    if filled.component_rate is not None:
        columns |= {f"rate_{c}": rates for c, rates in enumerate(np.moveaxis(filled.component_rate, 2, 0), 1)}
    means = pd.DataFrame({name: values.mean(0) for name, values in columns.items()}, _FRACTIONS)
    return points.join(means.add_prefix(FILLED), on="fraction")


def write_curve(
    out: Path,
    env: str,
    prior: str | None,
    distortion: str,
    codebook: str,
    samples: Sequence[int],
    episodes: int,
    root_seed: int,
) -> Written:
    """Writes curve.png, .pdf and .csv, for the belief after `episodes` of PSRL."""
    if taken := [path.name for path in out.glob("curve.*")]:
        raise InputError(f"{out} already holds {taken[0]}; choose another output folder")
    channel = ModelChannel(distortion=distortion, codebook=codebook)
    built_prior = make_prior(prior)
    world = make_env(env, built_prior)
    key = seed_key(root_seed, 1)
    solvable = not isinstance(world.spec, ProductSpec) or world.spec.fits_a_table
    check_count("episodes", episodes, 0)
    for count in samples:
        check_count("samples", count)
        if solvable:
            _check_memory(world, built_prior, channel, count)
    belief = _belief(seed_key(root_seed, 0), world, built_prior, episodes)
    solved = None
    filled = None
    notes = []
    if solvable:
        solved = pd.concat([_solved(key, belief, channel, n, isinstance(world.spec, ProductSpec)) for n in samples])
    else:
        notes.append(
            "whole models cannot be compressed on a product this large, so only water-filling's curve is drawn"
        )
    try:
        filled = jax.device_get(_filled_points(key, belief))
    except InputError as error:
        if not solvable:
            raise
        notes.append(f"only the solver's curve is drawn: {error}")
    when = f"after {episodes} episodes of PSRL" if episodes else "at the prior"
    title = f"{env}, {prior or 'default'} prior, {when}"
    out.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context(STYLE):
        figure = curve_figure(title, f"{distortion} distortion, {codebook} codebook", solved, filled)
        return Written(save(Plot("curve", title, figure, _numbers(solved, filled)), out), notes)
