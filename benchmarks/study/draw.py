"""Redraws the study's tables and its map from the stored summaries: `python benchmarks/study/draw.py`.

A table goes between the marks `<!-- table: name -->` and `<!-- end -->`, in the README or a page of the docs.
"""

import re
from pathlib import Path

import budget_map
import pandas as pd
from summaries import MEAN, load

from vsrl_jax.report.notes import ROUGH
from vsrl_jax.report.statistics.intervals import Estimate

ROOT = Path(__file__).parents[2]
LENGTHS = {0: "standard", 1: "ten times as long"}


def cell(row, column="ratio", decimals=2):
    value = Estimate(*(row[name] for name in Estimate().columns(column)))
    return "{0:.{3}f} ({1:.{3}f}, {2:.{3}f})".format(*value[:3], decimals) + (ROUGH if value.rough is True else "")


def grid(rows, index, columns, column="ratio", decimals=2):
    """Estimates with their intervals, in the order of the rows."""
    cells = rows.assign(text=[cell(row, column, decimals) for _, row in rows.iterrows()])
    table = cells.pivot(index=index, columns=columns, values="text").fillna("")
    return table.loc[rows[index].unique(), rows[columns].unique()]


def rivals(part):
    rows = load(part)
    return rows[rows.agent != "PSRL"]


def tables():
    seven = rivals("seven").assign(run=lambda rows: rows.length.map(LENGTHS))
    means, each = seven[seven.problem == MEAN], seven[seven.problem != MEAN]
    yield "headline", grid(means[means.agent.isin(["vsrl", "budget_ucb", "tempered_psrl"])], "agent", "run")
    yield "means", grid(means, "agent", "run")

    ours = each[each.agent.isin(["vsrl", "budget_ucb"])]
    yield "seven", grid(ours.assign(run=ours.agent + ", " + ours.run), "problem", "run")

    ours = means[means.agent == "vsrl"]
    others = {"over_control": "tempered_psrl", "over_optimism": "budget_ucb"}
    over = [grid(ours.assign(agent=f"vsrl over {name}"), "agent", "run", column) for column, name in others.items()]
    yield "over", pd.concat(over)

    for part in ("structured", "fixed", "continuing"):
        yield part, grid(rivals(part).query("problem != @MEAN"), "agent", "problem")
    yield "traps", grid(rivals("traps").query("problem != @MEAN"), "problem", "agent")
    yield "bandits", grid(load("bandits").query("problem != @MEAN"), "agent", "problem", "total", 1)


def put(name, table):
    """Replaces a table in the docs."""
    lines = [[table.index.name, *table.columns], ["---", *["--:"] * table.shape[1]], *table.reset_index().to_numpy()]
    text = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    marks = re.compile(rf"(<!-- table: {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    (page,) = (page for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if marks.search(page.read_text("utf-8")))
    page.write_text(marks.sub(lambda found: f"{found[1]}\n{text}\n{found[2]}", page.read_text("utf-8")), "utf-8")


def main():
    for name, table in tables():
        put(name, table)
    budget_map.draw(load("map").query("problem != @MEAN"), ROOT / "docs" / "figures" / "budget-map.png")


if __name__ == "__main__":
    main()
