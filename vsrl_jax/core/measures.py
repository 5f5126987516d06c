"""What a run is judged by. A scorer declares its measure, and whatever compares runs asks it."""

import math
from typing import NamedTuple


class Measure(NamedTuple):
    """A number that each episode records, and how to compare its totals.

    Attributes:
        name: Of its record.
        meaning: What one episode's number is.
        higher_is_better: Its direction.
        has_ratios: Whether 0 means a perfect run, so that one total can be divided by another.
        floor: The least that a total can be.
        note: What a table of it must tell its reader.
    """

    name: str
    meaning: str
    higher_is_better: bool = False
    has_ratios: bool = True
    floor: float = -math.inf
    note: str = ""


_ESTIMATE = "Shortfall is an estimate of the return lost against the best planner at hand, and can be negative."
REGRET = Measure("regret", "exact V* - V^pi", floor=0.0)
SHORTFALL = Measure("shortfall", "a planner's return less the agent's, an estimate", note=_ESTIMATE)
REWARD = Measure("reward", "observed reward", higher_is_better=True, has_ratios=False)

# What a world records beside its reward. It stays a number when an agent fails, and so shows that the episode ran.
EPISODE_LENGTH = "episode_length"

# A configuration is judged by the first of these that it records.
MEASURES = (REGRET, SHORTFALL, REWARD)

# The records in which a belief counts the episodes that it could not learn from, and what to say if there are any.
BELIEF_FAULTS = {
    "unexplained": "no model of the belief explains some episodes; they were ignored",
    "unsettled": "the particles did not reach the posterior after some episodes; check that the prior covers the truth",
}
