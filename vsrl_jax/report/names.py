"""Short names for figures and tables, made from the options: of an agent, only what tells it from the others."""

from collections.abc import Mapping, Sequence

from vsrl_jax.core.grouping import grouped
from vsrl_jax.report.statistics import reading
from vsrl_jax.report.statistics.comparison import Comparison
from vsrl_jax.report.statistics.naming import STAR, agent_kind, environment_kind, starred
from vsrl_jax.report.statistics.reading import ByConfig, Options, option_name, option_text

STAR_NOTE = f"{STAR} marks what is not in the VSRL paper."


def _named(name: str, row: Options, keys: Sequence[str]) -> str:
    """A name with these of its options."""
    pairs = {key: f"{option_name(key)}={option_text(row[key])}" for key in keys if key in row}
    if own := [text for key, text in pairs.items() if not key.startswith("prior.")]:
        name += f"({', '.join(own)})"
    if prior := [text for key, text in pairs.items() if key.startswith("prior.")]:
        name += f" with {', '.join(prior)}"
    return name


def _telling(rows: ByConfig, without: Sequence[str]) -> list[str]:
    """The options that tell some agents apart: in turn, each that does so further than those before it."""
    known = dict.fromkeys(key for row in rows.values() for key in row if key not in without)
    keys = list[str]()
    kinds = 1
    for key in (key for part in ("agent.", "prior.") for key in known if key.startswith(part)):
        count = len({tuple(row.get(name) for name in (*keys, key)) for row in rows.values()})
        if count > kinds:
            keys = [*keys, key]
            kinds = count
    return keys


class Names:
    """What to call each agent and environment of a comparison, with the user's own names taking precedence."""

    def __init__(self, comparison: Comparison, given: Mapping[str, str] | None = None) -> None:
        self._comparison = comparison
        self._given = given or {}
        self.starred: set[str] = set()  # the names whose star stands for [ours], and so needs explaining
        firsts = {agent: index for index, agent in reversed(list(enumerate(comparison.agents)))}
        short = self._shortened(sorted(firsts.values()), ())
        twice = {text for text, alike in grouped(short, short.__getitem__).items() if len(alike) > 1}
        self._short = {agent: agent if short[index] in twice else short[index] for agent, index in firsts.items()}

    def _is_tuned(self, index: int) -> bool:
        """Whether an agent goes by one name across environments, and not by the setting that was chosen."""
        return self._comparison.agents[index] != self._comparison.agent_labels[index]

    def _shortened(self, indices: Sequence[int], without: Sequence[str]) -> dict[int, str]:
        """Each agent by what tells it from its namesakes, apart from some options."""
        options = self._comparison.options
        namings = self._comparison.namings
        names = {index: self._comparison.agents[index] for index in indices}
        remade = [i for i in indices if without or (namings[i].is_generated and not self._is_tuned(i))]
        for alike in grouped(remade, lambda index: agent_kind(options[index])).values():
            keys = _telling({index: options[index] for index in alike}, without)
            names |= {index: _named(namings[index].agent, options[index], keys) for index in alike}
        for index in indices:
            if namings[index].is_ours and (index in remade or self._is_tuned(index)):
                names[index] += STAR
                self.starred.add(names[index])
        return names

    def keys(self, index: int) -> list[str]:
        """The texts by which a user may refer to a configuration, the most particular first."""
        comparison = self._comparison
        agent = self._comparison.agents[index]
        short = self._short[agent]
        return [comparison.labels[index], comparison.agent_labels[index], agent, short, short.removesuffix(STAR)]

    def agent(self, index: int) -> str:
        """A configuration's agent."""
        given = (str(self._given[key]) for key in self.keys(index) if key in self._given)
        return next(given, self._short[self._comparison.agents[index]])

    def in_full(self, index: int, label: str) -> str:
        """A configuration's label, or a part of it, with a star for each mark that we put there."""
        return starred(label) if self._comparison.namings[index].is_ours else label

    def across(self, index: int) -> str:
        """An agent's whole name in a table over all environments."""
        name = self._comparison.agents[index]
        is_unmarked = self._is_tuned(index) and self._comparison.namings[index].is_ours
        return name + STAR if is_unmarked else self.in_full(index, name)

    def lines(self, indices: Sequence[int], keys: Sequence[str]) -> dict[int, str]:
        """Short names for the lines over some options that pass through these configurations."""
        return {i: self._given.get(text.removesuffix(STAR), text) for i, text in self._shortened(indices, keys).items()}

    def unstarred(self, text: str) -> str:
        """A name for a place that has no room to explain a star."""
        return text.removesuffix(STAR) if text in self.starred else text

    def _environment_keys(self, index: int) -> list[str]:
        """The environment's size, the options that were changed, and those in which its namesakes differ."""
        row = reading.under("env.", self._comparison.options[index])
        title = self._comparison.namings[index].title
        if title is None:
            title = [key for key, value in row.items() if not isinstance(value, str | bool) and key != reading.EPISODES]
        return [*title, *self._differing(row)]

    def _differing(self, row: Options) -> list[str]:
        firsts = (self._comparison.options[members[0]] for members in self._comparison.by_environment.values())
        namesakes = [other for other in firsts if environment_kind(other) == environment_kind(row)]
        return [key for key in row if key != reading.EPISODES and any(x.get(key) != row[key] for x in namesakes)]

    def environment(self, index: int, without: Sequence[str] = ()) -> str:
        """A configuration's environment, less any options that an axis shows."""
        comparison = self._comparison
        stored = comparison.environment_labels[index]
        row = comparison.options[index]
        if (name := comparison.namings[index].given_environment) is None:
            name = environment_kind(row)
            keys = self._environment_keys(index)
        else:
            keys = self._differing(reading.under("env.", row)) if stored != name else []
        whole, text = (
            _named(name, row, [key for key in dict.fromkeys(keys) if key not in less]) for less in ((), without)
        )
        shows_length = comparison.lengths_differ and reading.EPISODES not in without
        time = (
            f"{comparison.steps(index)} steps"
            if comparison.in_steps([index])
            else f"{comparison.episodes[index]} episodes"
        )
        length = f", {time}" if shows_length else ""
        return next((str(self._given[key]) for key in (stored, whole) if key in self._given), text) + length

    def baseline(self) -> str:
        """The baseline, for an axis or a heading."""
        names = {self.agent(i) for i in self._comparison.baselines if i is not None}
        return self._comparison.baseline_name if len(names) != 1 or names == {"psrl"} else self.unstarred(names.pop())
