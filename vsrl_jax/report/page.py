"""A report as one self-contained HTML page."""

import base64
import html
import json
from pathlib import Path
from typing import NamedTuple

from vsrl_jax.experiments.storage.caveats import Caveat
from vsrl_jax.report import glossary
from vsrl_jax.report.grids import Grid
from vsrl_jax.report.names import Names
from vsrl_jax.report.statistics import reading
from vsrl_jax.report.statistics.comparison import Comparison
from vsrl_jax.report.statistics.naming import agent_kind
from vsrl_jax.report.statistics.reading import Options, option_text

_CSS = """
body { font: 15px/1.45 system-ui, sans-serif; color: #111; background: #fff; max-width: 72rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
p, dl, figcaption { max-width: 48rem } .verdict { font-size: 1.25rem }
table { border-collapse: collapse; min-width: 50% } .scroll { overflow-x: auto }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top }
.number { text-align: right; font-variant-numeric: tabular-nums } td.number { white-space: nowrap }
dt { font-weight: 600 } dd { margin: 0 0 .4rem 1rem }
img { max-width: 100% } figure { margin: 1.5rem 0 } figcaption, .note { color: #444 }
.warnings { border-left: 4px solid #D55E00; background: #fff6ee; padding: .6rem 2rem;
  max-height: 16rem; overflow: auto }
/* On a phone each row becomes a card. */
@media (max-width: 40rem) {
  table, tbody, tr, td { display: block } thead { display: none }
  tr { border-bottom: 1px solid #ddd; padding: .4rem 0 }
  td, td.number { display: flex; justify-content: space-between; gap: 1rem; border: 0; padding: .1rem 0;
    text-align: right }
  td::before { content: attr(data-header); color: #555; text-align: left; white-space: normal; overflow-wrap: normal }
  td:empty { display: none }
}
"""


class Summary(NamedTuple):
    """What a report says in words and numbers: who won, its tables, its line on seeds, and its warnings.

    The `definitions` say what a seed is, and each measure.
    """

    verdict: str
    definitions: str
    grids: list[Grid]
    advice: str
    caveats: list[Caveat]


class Picture(NamedTuple):
    """A figure's PNG file, its caption, and its width on the page."""

    path: Path
    caption: str
    pixels: float


def _paragraph(text: str, kind: str = "note") -> str:
    return f'<p class="{kind}">{html.escape(text)}</p>\n' if text else ""


def _table(grid: Grid) -> str:
    kinds = [""] * grid.labels + [' class="number"'] * (len(grid.headers) - grid.labels)
    columns = list(zip(kinds, map(html.escape, grid.headers), strict=True))
    head = "".join(f"<th{kind}>{header}</th>" for kind, header in columns)
    rows = []
    for row in grid.rows:
        cells = zip(columns, map(html.escape, row), strict=True)
        rows.append("".join(f'<td{kind} data-header="{header}">{text}</td>' for (kind, header), text in cells))
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<h2>{grid.title}</h2>\n<div class="scroll">{table}</div>\n{_paragraph(grid.caption)}'


def _figure(picture: Picture) -> str:
    data = base64.b64encode(picture.path.read_bytes()).decode()
    image = (
        f'<img alt="{html.escape(picture.caption)}" width="{picture.pixels:.0f}" src="data:image/png;base64,{data}">'
    )
    caption = html.escape(f"{picture.caption} Its numbers are in {picture.path.stem}.csv.")
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>\n"


def _agents(comparison: Comparison) -> str:
    """What the best-known kinds of agent do, and where to read about the others."""
    kinds = dict.fromkeys(map(agent_kind, comparison.options))
    known = [kind for kind in kinds if kind in glossary.AGENTS]
    entries = "".join(f"<dt>{kind}</dt><dd>{html.escape(glossary.AGENTS[kind])}</dd>" for kind in known)
    pointer = "The command vsrl list NAME describes any built-in agent, environment or prior."
    return f"<h2>What the agents do</h2>\n<dl>{entries}</dl>\n{_paragraph(pointer)}"


def _options_text(options: Options, part: str) -> str:
    """Those of the `env.`, the `prior.` or the `agent.`."""
    own = {key.removeprefix(part): value for key, value in reading.under(part, options).items()}
    shown = [f"{key}={option_text(value)}" for key, value in own.items() if key not in ("name", "label")]
    return ", ".join(shown)


def _parts_grid(comparison: Comparison) -> Grid:
    """Each environment, prior and agent once, with the options that have a value."""
    names = Names(comparison)
    rows = {"Environment": list[tuple[str, str]](), "Prior": [], "Agent": []}
    for index, options in enumerate(comparison.options):
        rows["Environment"].append((comparison.environment_labels[index], _options_text(options, "env.")))
        rows["Agent"].append((names.unstarred(names.agent(index)), _options_text(options, "agent.")))
        if "prior.name" in options:
            rows["Prior"].append((str(options["prior.name"]), _options_text(options, "prior.")))
    cells = [[part, *row] for part, own in rows.items() for row in dict.fromkeys(own)]
    caption = "Options that are not listed are set automatically. The command vsrl list NAME explains each option."
    return Grid("Settings", ["Part", "Name", "Options"], cells, 3, caption)


def _run_text(comparison: Comparison) -> str:
    """What is needed to repeat the run."""
    results = comparison.results
    manifest = json.loads(results.attrs.get("settings", "{}"))
    settings = {"seeds": results.sizes["seed"], **manifest.get("settings", {})}
    if "root_seeds" in manifest:
        settings["root_seed"] = [root for root, _ in manifest["root_seeds"]]
    settings["device"] = results.attrs.get("device")

    def listed(facts: dict[str, object]) -> str:
        given = {name: value if isinstance(value, list) else [value] for name, value in facts.items()}
        return ", ".join(f"{name} {' and '.join(map(str, x))}" for name, x in given.items() if x not in ([None], []))

    versions = f" Versions: {listed(manifest['versions'])}." if manifest.get("versions") else ""
    return f"The run: {listed(settings)}.{versions}"


def as_html(comparison: Comparison, summary: Summary, pictures: list[Picture], undrawn: list[Caveat]) -> str:
    """The whole page."""
    warnings = "".join(f"<li>{html.escape(str(caveat))}</li>" for caveat in summary.caveats + undrawn)
    first, *others = map(_table, summary.grids)
    body = [
        _paragraph(summary.verdict, "verdict"),
        _paragraph(summary.definitions),
        f'<h2>Warnings</h2>\n<ul class="warnings">{warnings}</ul>\n' if warnings else "",
        first,
        _paragraph(summary.advice),
        *others,
        _agents(comparison),
        "<h2>Figures</h2>\n",
        *map(_figure, pictures),
        _table(_parts_grid(comparison)),
        _paragraph(_run_text(comparison)),
    ]
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>vsrl_jax report</title><style>{_CSS}</style></head><body>
<h1>vsrl_jax report</h1>
{"".join(body)}</body></html>
"""
