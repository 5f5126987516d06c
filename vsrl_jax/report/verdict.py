"""One sentence that says which agent won, and whether the intervals settle it."""

import math
from typing import NamedTuple

from vsrl_jax.core.grouping import grouped
from vsrl_jax.report import notes
from vsrl_jax.report.names import Names
from vsrl_jax.report.numbers import column_parts, interval_text
from vsrl_jax.report.statistics import intervals
from vsrl_jax.report.statistics.comparison import Comparison

_INTERVALS = "95% intervals of the seed-by-seed differences"  # two rows' own intervals can overlap all the same


class Contest(NamedTuple):
    """Configurations that share an environment and a measure.

    Attributes:
        leader: The one with the best mean total.
        rivals: The others, from the closest on.
        doubt: Why the lead is not settled, or nothing if it is.
    """

    leader: int
    rivals: list[int]
    doubt: str


def _name(names: Names, index: int) -> str:
    return " ".join(names.unstarred(names.agent(index)).split())


def _doubt(comparison: Comparison, names: Names, leader: int, rivals: list[int]) -> str:
    """A lead is settled if its paired interval against each rival shows it, and none of those is rough."""
    for rival in rivals:
        lead = comparison.lead(leader, rival)
        name = _name(names, rival)
        if math.isnan(lead.mean):
            return f"it cannot be paired with {name}, so the lead is not settled"
        if math.isnan(lead.low):
            return f"fewer than {intervals.FEWEST_SEEDS} seeds cannot settle its lead over {name}"
        if lead.low <= 0:
            return f"{_INTERVALS} do not settle its lead over {name}"
        if lead.rough:
            return f"its lead over {name} rests on too few seeds to be settled"
    return ""


def _contests(comparison: Comparison, names: Names) -> list[Contest]:
    totals = [row["total"].mean for row in comparison.rows]
    entrants = [index for index in comparison.indices if math.isfinite(totals[index])]
    contests = []
    for members in grouped(entrants, lambda i: (comparison.environments[i], comparison.measures[i])).values():
        higher_is_better = comparison.measures[members[0]].higher_is_better
        leader, *rivals = sorted(members, key=totals.__getitem__, reverse=higher_is_better)
        contests.append(Contest(leader, rivals, _doubt(comparison, names, leader, rivals)))
    return contests


def _best_total(comparison: Comparison, leaders: list[int]) -> str:
    measure, *others = comparison.measures_of(leaders)
    if others:
        return "the best total"
    return f"the {'most' if measure.higher_is_better else 'least'} total {measure.name}"


def _of_one(comparison: Comparison, names: Names, contest: Contest) -> str:
    leader = contest.leader
    row = comparison.rows[leader]
    if not contest.rivals:
        total = f"a total {comparison.measures[leader].name} of {interval_text(*row['total'])}"
        return f"{_name(names, leader)} has {total}, and no rival to compare it with."
    claim = f"{_name(names, leader)} has {_best_total(comparison, [leader])}"
    if math.isfinite(row["ratio"].mean) and comparison.baselines[leader] != leader:
        ((ratio, *_),) = column_parts([row["ratio"]])
        claim += f", {ratio} times that of {notes.baseline_name(comparison)}"
    if contest.doubt:
        return f"{claim}, but {contest.doubt}."
    rivals = "every other agent" if len(contest.rivals) > 1 else _name(names, contest.rivals[0])
    return f"{claim}, and {_INTERVALS} settle its lead over {rivals}."


def _of_several(comparison: Comparison, names: Names, contests: list[Contest]) -> str:
    """Who leads most often. If every setting has one agent, there is nothing to win."""
    contested = [contest for contest in contests if contest.rivals]
    if not contested:
        return "No two agents share an environment, so none is compared with another."
    wins = grouped(contested, lambda contest: _name(names, contest.leader))
    most = max(map(len, wins.values()))
    winners = [name for name, won in wins.items() if len(won) == most]
    won = [contest for name in winners for contest in wins[name]]
    settled = sum(not contest.doubt for contest in won)
    subject = f"{winners[0]} has" if len(winners) == 1 else f"{', '.join(winners[:-1])} and {winners[-1]} each have"
    best = _best_total(comparison, [contest.leader for contest in won])
    where = f"in {most:,} of {len(contested):,} environments"
    leads = "that lead" if len(won) == 1 else f"{settled:,} of those {len(won):,} leads"
    verb = "do not settle" if len(won) == 1 and not settled else "settle"
    return f"{subject} {best} {where}, and {_INTERVALS} {verb} {leads}."


def verdict(comparison: Comparison) -> str:
    """The sentence. A configuration with no total takes no part, and the sentence says so."""
    names = Names(comparison)
    contests = _contests(comparison, names)
    if not contests:
        return "No agent has a total to compare."
    sentence = _of_one(comparison, names, *contests) if len(contests) == 1 else _of_several(comparison, names, contests)
    entrants = sum(1 + len(contest.rivals) for contest in contests)
    if entrants < len(comparison.indices):
        return f"Only {entrants:,} of {len(comparison.indices):,} configurations have a total. Among them: {sentence}"
    return sentence
