"""What a report's words mean, for a reader who has not opened the manual."""

from collections.abc import Iterable

AGENTS = {
    "psrl": "Posterior sampling. In each episode it draws one model from its posterior, and plays that model's "
    "best policy.",
    "vsrl": "Value-equivalent sampling (VSRL). It draws a model as PSRL does, but keeps only the part of it that is "
    "worth exploring.",
    "budget_ucb": "Plans for the posterior mean, with a bonus for uncertain actions that shrinks as the run nears its "
    "end.",
    "tempered_psrl": "The control. It is PSRL with each draw moved towards the posterior mean, so it simply explores "
    "less.",
    "greedy": "Plans for the posterior mean, and never explores on purpose.",
}
RECORDS = {
    "regret": "Regret is the expected reward that an agent loses, against the best policy for the true model.",
    "shortfall": "Shortfall is the measure for a model that is too large to plan in exactly.",
    "reward": "Reward is what the agent was paid.",
    "rate": "The rate is how much information an agent keeps of its posterior draw, in nats (a nat is 1.44 bits). At "
    "rate 0 it ignores the draw.",
    "nats": "The record nats is how much information budget_ucb could still gain in the episodes that are left.",
    "modelled": "The record modelled is the share of states and actions of which the agent keeps some of its draw.",
    "simple_regret": "Simple regret is the regret of the policy that is best for the posterior mean.",
    "effective_particles": "Effective particles are how many of a belief's particles the last episode left alive.",
    "multiplier": "The multiplier is the nats that one unit of distortion is worth to the agent.",
    "miss": "The miss is the share by which the agent missed its target.",
}
SEEDS = (
    "A seed is one independent run of every agent, and all agents meet the same true model in it. Each entry is a mean "
    "over seeds, with a 95% interval in brackets."
)


def explained(records: Iterable[str | None]) -> str:
    """A sentence for each of these records that is built in."""
    return " ".join(RECORDS[name] for name in records if name in RECORDS)
