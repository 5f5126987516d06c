"""Tuning: each agent's grid is tried on seeds of its own, and only its best setting goes on to the sweep."""

import dataclasses
import typing
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from vsrl_jax.beliefs.catalog import PriorLike
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.grouping import positions
from vsrl_jax.experiments.describing.configs import Config, build_agent, configure, labelled
from vsrl_jax.experiments.describing.experiment import Experiment, Tune
from vsrl_jax.experiments.describing.labels import with_length
from vsrl_jax.experiments.describing.options import flatten
from vsrl_jax.experiments.running.launch import Launch
from vsrl_jax.experiments.running.machine import Machine
from vsrl_jax.experiments.storage import dataset
from vsrl_jax.experiments.storage.blocks import Store
from vsrl_jax.experiments.storage.folder import slabs_in
from vsrl_jax.experiments.storage.manifest import Choice, Manifest, Option, episodes_of
from vsrl_jax.experiments.storage.records import measure_of

_ONE_RECORD = 2**30  # episodes, so that a trial of any length has one
_OWN_SEEDS = 2**31  # flips the root seed's top bit, so that no nearby root seed is evaluated on the tuning's draws


def _plain(value: object) -> Option:
    return flatten("", value.item() if isinstance(value, np.generic) else value)[""]


def _beyond(value: Option, grid: Sequence[Option]) -> list[float]:
    """If a value is an end of its grid, the nearest values past it, for an option of floats or of whole numbers."""
    numbers = [item for item in grid if isinstance(item, int | float) and not isinstance(item, bool)]
    if len(numbers) < 2 or not isinstance(value, int | float) or value not in (min(numbers), max(numbers)):
        return []
    outwards = 1 if value == max(numbers) else -1
    return [value + outwards * 1e-6 * (abs(value) or 1), value + outwards]


def _is_legal(agent: Mapping[str, object], prior: object) -> bool:
    try:
        build_agent(agent, typing.cast(PriorLike, prior))
    except InputError:
        return False
    return True


class Trial:
    """The run that tries every setting. `published` is the manifest of the sweep's results, if it has any."""

    def __init__(self, experiment: Experiment, tune: Tune, published: Manifest | None, machine: Machine | None) -> None:
        self._machine = machine
        self._experiment = experiment
        self._tune = tune
        self._configs = configure(experiment)
        # The settings that compete: those of one grid, with one environment and one prior.
        agents = len(experiment.agents)
        self._rivals = positions((i // agents, tune.grids[i % agents]) for i in range(len(self._configs))).values()
        self._tried = [index for rivals in self._rivals if len(rivals) > 1 for index in rivals]
        if not self._tried:
            raise InputError("tune has nothing to choose from; give some agent's option a list of values")

        self._lengths = {episodes: episodes for episodes in experiment.all_lengths}  # of the trial for each run
        if (
            published and "tuning" in published and not experiment.lengths
        ):  # a run that is made longer keeps its choices
            self._lengths = {experiment.episodes: published["tuning"][0]["episodes"]}

    def launch(self) -> Launch:
        """The trial itself."""
        trial = dataclasses.replace(
            self._experiment,
            seeds=self._tune.seeds,
            root_seed=self._experiment.root_seed ^ _OWN_SEEDS,
            record_every=_ONE_RECORD,
            probes=(),
            keep_states=False,
            lengths=(),
        )
        tried = labelled([self._configs[index] for index in self._tried])
        return Launch(trial, self._machine, configs=dict.fromkeys(self._lengths.values(), tried))

    def winners(self, manifest: Manifest, store: Store) -> Launch:
        """The sweep, once the trial has run. A setting costs its measure's mean total, or infinity if undefined."""
        results = dataset.in_memory(manifest, slabs_in(store, manifest), {})
        costs = {}
        for place, entry in enumerate(manifest["configs"]):
            measure = measure_of(entry["records"])
            total = results[measure.name].values[place].mean()
            index = self._tried[place % len(self._tried)]
            costs[index, episodes_of(entry, manifest)] = np.fmin(-total if measure.higher_is_better else total, np.inf)
        return self._cheapest(lambda index, episodes: costs.get((index, self._lengths[episodes]), 0))

    def winners_as_in(self, published: Manifest) -> Launch:
        """The sweep with the choices of some results, and no trial."""

        def is_absent(index: int, episodes: int) -> bool:
            own = self._configs[index].options
            entries = (entry for entry in published["configs"] if episodes_of(entry, published) == episodes)
            return not any(all(own.get(key) in (None, x) for key, x in entry["options"].items()) for entry in entries)

        return self._cheapest(is_absent)

    def _cheapest(self, cost: Callable[[int, int], float]) -> Launch:
        """Of the rivals for each length, the first of those with the least cost."""
        configs = {}
        choices = []
        for episodes in self._lengths:
            best = [min((cost(index, episodes), index) for index in rivals)[1] for rivals in self._rivals]
            configs[episodes] = labelled([self._configs[index] for index in best])
            chosen = zip(self._rivals, best, configs[episodes], strict=True)
            choices += [self._choice(index, config, episodes) for rivals, index, config in chosen if len(rivals) > 1]
        return Launch(self._experiment, self._machine, configs=configs, tuning=choices)

    def _choice(self, index: int, config: Config, episodes: int) -> Choice:
        place = index % len(self._experiment.agents)
        spec = self._experiment.agents[place]
        axes = self._tune.axes[self._tune.grids[place]]
        assert isinstance(spec, Mapping)
        chosen = {option: _plain(spec[option]) for option in axes}
        grid = {option: list(map(_plain, values)) for option, values in axes.items()}
        prior = self._experiment.priors[index // len(self._experiment.agents) % len(self._experiment.priors)]
        edge = [
            option
            for option in axes
            if any(_is_legal({**spec, option: value}, prior) for value in _beyond(chosen[option], grid[option]))
        ]
        return Choice(
            environment=config.environment,
            agent=config.given_label or str(config.options["agent.name"]),
            label=with_length(config.label, episodes if self._experiment.lengths else None),
            chosen=chosen,
            grid=grid,
            edge=edge,
            seeds=self._tune.seeds,
            episodes=self._lengths[episodes],
        )
