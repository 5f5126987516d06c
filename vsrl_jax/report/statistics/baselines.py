"""Which configuration each one is compared with."""

from collections.abc import Sequence

import xarray as xr

from vsrl_jax.core.errors import InputError, unknown
from vsrl_jax.core.grouping import grouped
from vsrl_jax.core.measures import EPISODE_LENGTH
from vsrl_jax.report.statistics.naming import agents_across, namings, starred, tuned
from vsrl_jax.report.statistics.reading import Options, column, makes, problems, under


def _candidates(results: xr.Dataset, options: Sequence[Options], baseline: str | None) -> list[int]:
    """The configurations that a baseline names. One configuration's label stands for its agent in each environment."""
    names = [str(row.get("agent.name")) for row in options]
    if baseline is None:
        # PSRL cannot run in a world, so there its counterpart stands in. Only a world records episodes' lengths.
        ensembles = [index for index, name in enumerate(names) if name == "boot_dqn" and EPISODE_LENGTH in results]
        in_worlds = [index for index in ensembles if makes(results, index, EPISODE_LENGTH)]
        return [index for index, name in enumerate(names) if name == "psrl"] + in_worlds
    labels = column(results, "config")
    agents = column(results, "agent_label")
    across = agents_across(results, options)
    wanted = across[labels.index(baseline)] if baseline in labels else baseline
    stems = [naming.stem for naming in namings(results, options)]
    for index, choice in tuned(results).items():
        stems[index] = choice["agent"] if across[index] != agents[index] else stems[index]
    for texts in (stems, across, agents, names):
        if found := [index for index, text in enumerate(texts) if wanted in (text, starred(text))]:
            return found
    raise unknown("baseline", baseline, dict.fromkeys(agents))


def choose(results: xr.Dataset, options: Sequence[Options], baseline: str | None) -> list[int | None]:
    """Each configuration's baseline in its own environment, with the same prior if there is a choice."""
    places = problems(results)
    agents = column(results, "agent_label")
    named = _candidates(results, options, baseline)
    rivals = grouped(named, places.__getitem__)
    indices = {pair: i for i, pair in enumerate(zip(places, column(results, "config"), strict=True))}
    defaults = column(results, "baseline") if baseline is None and "baseline" in results.coords else [""] * len(places)
    chosen: list[int | None] = []
    for row, place, label in zip(options, places, defaults, strict=True):
        prior = under("prior.", row)
        here = rivals.get(place, [])
        alike = [i for i in here if under("prior.", options[i]) == prior]
        if baseline is not None and prior and not alike and len({repr(under("prior.", options[i])) for i in here}) > 1:
            raise InputError(f"the baseline '{baseline}' could be any of: {'; '.join(agents[i] for i in here)}")
        best = alike or here
        if baseline is not None and len({repr(under("agent.", options[i])) for i in best}) > 1:
            raise InputError(f"the baseline '{baseline}' could be any of: {'; '.join(agents[i] for i in best)}")
        chosen.append(indices.get((place, label), best[0] if best else None))
    return chosen
