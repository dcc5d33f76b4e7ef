"""One self-contained page: a run's results, curves and settings."""

import functools
import html
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from multi_component.harness import drawing, summaries
from multi_component.harness.experiment import Curves, HeatMap
from multi_component.harness.metrics import STEP

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def render(
    title: str,
    summary: dict[str, Any],
    rows: list[dict[str, Any]],
    figures: Sequence[Curves | HeatMap],
    config: str,
    overview: str = "",
    lead: str = "",
) -> str:
    """Returns the page's HTML. `overview` and `lead` are as in `Overview`."""
    results = "".join(
        f"<tr><th>{html.escape(name)}</th><td>{html.escape(value)}</td></tr>"
        for name, value in summaries.entries(summary)
    )
    plots = "".join(
        _heat_map(figure) if isinstance(figure, HeatMap) else _figure(figure, rows)
        for figure in figures
    )
    settings = f"<details><summary>Settings</summary><pre>{html.escape(config)}</pre></details>"
    body = f"<table>{results}</table>\n<main>{overview}{plots}</main>"
    if lead:
        details = f"<h2>The learners</h2><table>{results}</table>\n<main>{plots}</main>"
        body = f"{lead}\n<main>{overview}</main>\n{details}"
    return drawing.page(title, f"{body}\n{settings}")


def _figure(curves: Curves, rows: list[dict[str, Any]]) -> str:
    keys = [key for row in rows for key in row if key.partition("/")[0] == curves.key]
    keys = list(dict.fromkeys(keys))
    if not keys:
        return ""
    rows = [row for row in rows if any(key in row for key in keys)]
    return drawing.plot(curves.title, functools.partial(_draw, keys, rows, curves))


def _heat_map(table: HeatMap) -> str:
    from matplotlib import colormaps, colors

    def cell(value: float) -> str:
        if math.isnan(value):
            return "<td></td>"
        colour = colors.to_hex(colormaps["RdBu"](0.2 + 0.6 * value))  # Pale, under black text.
        return f'<td style="background: {colour}">{value:.2f}</td>'

    lines = ["".join(f"<th>{html.escape(name)}</th>" for name in ["", *table.columns])]
    for name, values in zip(table.rows, table.values, strict=True):
        lines.append(f"<th>{html.escape(name)}</th>" + "".join(map(cell, values)))
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return drawing.captioned(table.title, f'<table class="heat">{body}</table>')


def _draw(
    keys: list[str], rows: list[dict[str, Any]], curves: Curves, axes: "Axes"
) -> dict[str, Any]:
    handles: list[Any] = []
    if curves.stacked and len(rows) > 1:
        bands = [[row.get(key, 0.0) for row in rows] for key in keys]
        handles += axes.stackplot([row[STEP] for row in rows], bands, alpha=0.85)
        axes.margins(0)
    else:
        for key in keys:
            points = [(row[STEP], row[key]) for row in rows if key in row]
            handles += axes.plot(*zip(*points, strict=True), marker="o" if len(points) < 3 else "")
        axes.grid(alpha=0.3)
    labels = [key.partition("/")[2] for key in keys]
    legend = dict(zip(labels, handles, strict=True)) if "/" in keys[0] else {}
    for name, level in curves.levels.items():
        legend[f"{name}: {summaries.format_value(level)}"] = axes.axhline(level, c="0.3", ls="--")
    return legend
