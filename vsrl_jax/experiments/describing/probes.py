"""Probes by name."""

from collections.abc import Collection, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from vsrl_jax.agents.base import Decides
from vsrl_jax.beliefs.parametric.belief import ParametricBelief
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.components import component
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.specs import Catalog
from vsrl_jax.mdp.policies import PlansItself
from vsrl_jax.mdp.protocols import Plannable
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.simulation.episodes import Episode, Probe
from vsrl_jax.simulation.probes import ModelledProbe, SimpleRegretProbe, VisitsProbe
from vsrl_jax.theory.information_ratio import InformationProbe


@component
class ModelsProbe:
    """Records the tables of M*, the agent's posterior sample, and of the model that it planned for.

    Attributes:
        transitions: Whether to record the transitions too, which are S times the size of the rewards.
    """

    transitions: bool = True

    def __call__(self, episode: Episode) -> dict[str, Array]:
        if not offers(episode.agent, Decides):
            return {}
        decision = episode.decision()
        return self._tables("sampled", decision.truth) | self._tables("played", decision.model)

    def _tables(self, name: str, model: Plannable | PlansItself) -> dict[str, Array]:
        if not isinstance(model, TabularMDP):
            raise InputError(
                f"the probe 'models' records tables, and this agent has a {type(model).__name__}; "
                "write a probe that reads episode.decision()"
            )
        tables = {"rewards": model.rewards} | ({"transitions": model.dense().transitions} if self.transitions else {})
        return {f"{name}_{part}": jnp.asarray(table) for part, table in tables.items()}


@component
class ParametersProbe:
    """Records `parameter_mean` and `parameter_deviation` of any `ParametricBelief`."""

    def __call__(self, episode: Episode) -> dict[str, Array]:
        parts = jax.tree.leaves(episode.state, lambda part: isinstance(part, ParametricBelief))
        points = next((part.points for part in parts if isinstance(part, ParametricBelief)), None)
        return {} if points is None else {"parameter_mean": points.mean(0), "parameter_deviation": points.std(0)}


PROBES = Catalog(
    "probe",
    {
        "information": InformationProbe,
        "modelled": ModelledProbe,
        "models": ModelsProbe,
        "parameters": ParametersProbe,
        "simple_regret": SimpleRegretProbe,
        "visits": VisitsProbe,
    },
    methods=("__call__",),
)
# For each probe that only some agents can supply: the records that show that one did, and which agents can.
_SUPPLIERS: dict[type, tuple[set[str], str]] = {
    InformationProbe: ({"information_gain"}, "psrl, or vsrl with a channel over whole models"),
    ModelledProbe: ({"cell_modelled", "state_rate"}, "vsrl with a statewise or Gaussian channel, or water_filling"),
    ModelsProbe: ({"sampled_rewards"}, "an agent that plans for a model, such as psrl or water_filling"),
    ParametersProbe: ({"parameter_mean"}, "an agent whose prior is a ParametricBelief"),
    SimpleRegretProbe: ({"simple_regret"}, "an agent that keeps a belief over models"),
}


def check_supplied(probes: Sequence[Probe], recorded: Collection[str]) -> None:
    """Refuses a built-in probe that has added nothing to all that a run's agents record."""
    for probe in (probe for probe in probes if type(probe) in _SUPPLIERS):
        records, suppliers = _SUPPLIERS[type(probe)]
        if records.isdisjoint(recorded):
            name = PROBES.name_of(probe)
            raise InputError(f"no agent of this run can supply the probe '{name}'. Leave it out, or add {suppliers}")


def make_probes(specs: Sequence[object]) -> tuple[Probe, ...]:
    """Probes from specs; a function passes through."""
    return tuple(spec if callable(spec) else PROBES.build(spec) for spec in specs)
