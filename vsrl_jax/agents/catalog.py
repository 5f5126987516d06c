"""Agents by name."""

from collections.abc import Mapping

from vsrl_jax.agents.bandits.blasts import BLAIDS, BLASTS
from vsrl_jax.agents.bandits.gittins import OptimisticGittins
from vsrl_jax.agents.bandits.ids import IDS
from vsrl_jax.agents.bandits.satisficing import SatisficingTS
from vsrl_jax.agents.base import Agent
from vsrl_jax.agents.budget_ucb import BudgetUCB
from vsrl_jax.agents.confidence import UCBVI, UCRL2
from vsrl_jax.agents.k_learning import KLearning
from vsrl_jax.agents.myopic import EpsilonGreedy, Greedy, Uniform
from vsrl_jax.agents.neural.boot_dqn import BootDQN
from vsrl_jax.agents.neural.rd_dqn import RDDQN
from vsrl_jax.agents.opsrl import OPSRL
from vsrl_jax.agents.psrl import PSRL, OptimisticPSRL, TemperedPSRL
from vsrl_jax.agents.rlsvi import RDRLSVI, RLSVI
from vsrl_jax.agents.vsrl import VSRL, BudgetVSRL, CompressedVSRL, WaterFilling
from vsrl_jax.core.specs import Catalog

BANDIT_AGENTS = {
    "gittins": OptimisticGittins,
    "blasts": BLASTS,
    "blaids": BLAIDS,
    "ids": IDS,
    "satisficing_ts": SatisficingTS,
}
WORLD_AGENTS = {"boot_dqn": BootDQN, "rd_dqn": RDDQN, "uniform": Uniform}  # these need no table

AGENTS = Catalog(
    "agent",
    {
        "vsrl": VSRL,
        "psrl": PSRL,
        "budget_ucb": BudgetUCB,
        "budget_vsrl": BudgetVSRL,
        "water_filling": WaterFilling,
        "compressed_vsrl": CompressedVSRL,
        "tempered_psrl": TemperedPSRL,
        "greedy": Greedy,
        "epsilon_greedy": EpsilonGreedy,
        "optimistic_psrl": OptimisticPSRL,
        "opsrl": OPSRL,
        "k_learning": KLearning,
        "ucbvi": UCBVI,
        "ucrl2": UCRL2,
        "rlsvi": RLSVI,
        "rd_rlsvi": RDRLSVI,
        **WORLD_AGENTS,
        **BANDIT_AGENTS,
    },
    methods=("init", "plan", "update"),
)


def make_agent(spec: Agent | str | Mapping[str, object]) -> Agent:
    """The agent that a spec names.

    Args:
        spec: Text such as `"vsrl:threshold=1"`, or a dictionary. An agent passes through.
    """
    return AGENTS.build(spec)
