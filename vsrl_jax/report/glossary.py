"""What a report's words mean, for a reader who has not opened the manual."""

from collections.abc import Iterable

from vsrl_jax.report.statistics.comparison import Comparison
from vsrl_jax.report.statistics.reading import option_text

AGENTS = {
    "psrl": "Posterior sampling. In each episode it draws one model from its posterior, and plays that model's "
    "best policy.",
    "vsrl": "Value-equivalent sampling (VSRL). It draws a model as PSRL does, but keeps only the part of it that is "
    "worth exploring. The rule for that is its channel. The default, statewise, decides for each state separately, "
    "and is our variant of the paper's.",
    "budget_ucb": "Plans for the posterior mean, with a bonus for uncertain actions that shrinks as the run nears its "
    "end.",
    "tempered_psrl": "The control. It is PSRL with each draw moved towards the posterior mean, so it simply explores "
    "less. At shrinkage=0.3 a draw moves 30% of the way.",
    "greedy": "Plans for the posterior mean, and never explores on purpose.",
}
RECORDS = {
    "regret": "Regret is the expected reward that an agent loses, against the best policy for the true model.",
    "shortfall": "Shortfall is the measure for a model that is too large to plan in exactly.",
    "reward": "Reward is what the agent was paid.",
    "rate": "The rate is how much information an agent keeps of its posterior draw, in nats (a nat is 1.44 bits). At "
    "rate 0 it ignores the draw.",
    "nats": "The nats are how much information budget_ucb could still gain in the episodes that are left. They count "
    "only the states that it has met, so at first they rise.",
    "modelled": "The record modelled is the share of states and actions of which the agent keeps some of its draw.",
    "simple_regret": "Simple regret is the regret of the policy that is best for the posterior mean.",
    "effective_particles": "Effective particles are how many of a belief's particles the last episode left alive.",
    "multiplier": "The multiplier is the nats that one unit of distortion is worth to the agent.",
    "miss": "The miss is the share by which the agent missed its target.",
}
_SEEDS = (
    "A seed is one independent run of every agent, and all agents meet the same true model in it. Brackets hold 95% "
    "intervals."
)


def explained(records: Iterable[str | None]) -> str:
    """A sentence for each of these records that is built in."""
    return " ".join(RECORDS[name] for name in records if name in RECORDS)


def _of_random(comparison: Comparison) -> str:
    """The demo's environment, whose name a newcomer would take for a policy's."""
    options = comparison.options[0]
    sizes = [options.get(f"env.{size}") for size in ("states", "actions", "horizon")]
    if len(comparison.by_environment) > 1 or options.get("env.name") != "random" or None in sizes:
        return ""
    text = "The environment random draws an MDP for each seed, with {} states, {} actions and a horizon of {}."
    return text.format(*map(option_text, sizes))


def definitions(comparison: Comparison) -> str:
    """What a reader needs before the first table."""
    measures = explained(measure.name for measure in comparison.measures_of(comparison.indices))
    return " ".join(filter(None, (measures, _SEEDS, _of_random(comparison))))
