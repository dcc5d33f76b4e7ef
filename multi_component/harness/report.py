"""One self-contained page: a run's results, curves and settings."""

import html
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from multi_component.harness.experiment import Curves, HeatMap
from multi_component.harness.metrics import STEP

# Labels are the user's text, never TeX. The salt makes equal runs give equal pages.
_PLOT_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 72rem; margin: 2rem auto;
  padding: 0 1rem }}
main {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(min(28rem, 100%), 1fr));
  gap: 1rem 2rem }}
figure {{ margin: 0 }} figcaption {{ font-weight: 600 }} svg {{ width: 100%; height: auto }}
table {{ margin-bottom: 1.5rem }} th {{ text-align: left; font-weight: 400; color: #555;
  padding-right: 2rem }} pre, figure {{ overflow-x: auto }}
.heat {{ font-size: 11px; border-spacing: 1px }} .heat th, .heat td {{ padding: 1px 4px;
  text-align: right }}
</style>
<h1>{title}</h1>
<table>{results}</table>
<main>{figures}</main>
<details><summary>Settings</summary><pre>{config}</pre></details>
</html>
"""


def render(
    title: str,
    summary: dict[str, Any],
    rows: list[dict[str, Any]],
    figures: Sequence[Curves | HeatMap],
    config: str,
) -> str:
    """Returns the page's HTML."""
    results = "".join(
        f"<tr><th>{html.escape(name)}</th><td>{html.escape(value)}</td></tr>"
        for name, value in readable(summary)
    )
    plots = "".join(
        _heat_map(figure) if isinstance(figure, HeatMap) else _figure(figure, rows)
        for figure in figures
    )
    return _PAGE.format(
        title=html.escape(title), results=results, figures=plots, config=html.escape(config)
    )


def readable(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The summary as pairs of a name and a value, for people."""
    for name, value in summary.items():
        if name != "format_version":
            yield name.replace("_", " "), _spell(value)


def _spell(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_spell(item)}" for name, item in value.items())
    if isinstance(value, float):
        return f"{value:,.3f}"
    return f"{value:,}" if type(value) is int else str(value)


def _figure(curves: Curves, rows: list[dict[str, Any]]) -> str:
    keys = [key for row in rows for key in row if key.partition("/")[0] == curves.key]
    keys = list(dict.fromkeys(keys))
    if not keys:
        return ""
    rows = [row for row in rows if any(key in row for key in keys)]
    with matplotlib.rc_context(_PLOT_STYLE):
        svg = _plot(keys, rows, curves.stacked)
    return f"<figure><figcaption>{html.escape(curves.title)}</figcaption>{svg}</figure>"


def _heat_map(table: HeatMap) -> str:
    def cell(value: float) -> str:
        if math.isnan(value):
            return "<td></td>"
        colour = to_hex(matplotlib.colormaps["RdBu"](0.2 + 0.6 * value))  # Pale enough to read on.
        return f'<td style="background: {colour}">{value:.2f}</td>'

    lines = ["".join(f"<th>{html.escape(name)}</th>" for name in ["", *table.columns])]
    for name, values in zip(table.rows, table.values, strict=True):
        lines.append(f"<th>{html.escape(name)}</th>" + "".join(map(cell, values)))
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    caption = f"<figcaption>{html.escape(table.title)}</figcaption>"
    return f'<figure>{caption}<table class="heat">{body}</table></figure>'


def _plot(keys: list[str], rows: list[dict[str, Any]], stacked: bool) -> str:
    figure = Figure(figsize=(6.4, 3.4))
    figure.subplots_adjust(left=0.11, right=0.76, bottom=0.15, top=0.95)
    axes = figure.subplots()
    handles: list[Any] = []
    if stacked and len(rows) > 1:
        bands = [[row.get(key, 0.0) for row in rows] for key in keys]
        handles += axes.stackplot([row[STEP] for row in rows], bands, alpha=0.85)
        axes.margins(0)
    else:
        for key in keys:
            points = [(row[STEP], row[key]) for row in rows if key in row]
            handles += axes.plot(*zip(*points, strict=True), marker="o" if len(points) < 3 else "")
        axes.grid(alpha=0.3)
    axes.set_xlabel("environment steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if "/" in keys[0]:
        labels = [key.partition("/")[2] for key in keys]
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=_NO_METADATA)
    return text.getvalue()[text.getvalue().index("<svg") :]
