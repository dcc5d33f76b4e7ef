"""One page that overlays runs. Those whose settings differ only in the seed form a group."""

import dataclasses
import functools
import html
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from multi_component.errors import UserError
from multi_component.harness import config, drawing, metrics, storage, summaries
from multi_component.harness.run_directory import RunDirectory

_SEED = "RunSettings.seed"
_POINTS = 400
_DASHES = ("-", "--", ":", "-.")
_COLOURS = 10


@dataclasses.dataclass(frozen=True)
class _Run:
    root: Path
    settings: dict[str, str]
    rows: list[dict[str, Any]]
    summary: dict[str, Any]


def render(runs: Sequence[RunDirectory]) -> str:
    """Returns the page's HTML."""
    by_settings: dict[Any, list[_Run]] = {}
    read = [_read(run) for run in runs if run.metrics.exists()]
    if not (begun := [run for run in read if run.rows]):
        raise UserError("No run has metrics yet.")
    for run in begun:
        by_settings.setdefault(frozenset(run.settings.items()), []).append(run)
    groups = _named(list(by_settings.values()))
    keys = {key: None for runs_ in groups.values() for r in runs_ for row in r.rows for key in row}
    plots = "".join(
        drawing.plot(_title(key), functools.partial(_draw, key, groups))
        for key in sorted(keys, key=lambda key: "/" in key)
        if key != metrics.STEP and not key.startswith("updates/")
    )
    note = "<p>A line is the mean of a group's runs, and its band their lowest and highest.</p>"
    results = _table("Results", groups, _results(groups))
    settings = _table("Settings that differ", groups, _differences(groups))
    return drawing.page("Runs compared", f"{results}\n{note}\n<main>{plots}</main>\n{settings}")


def band(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Steps, mean, lowest and highest of `[2, N]` curves, over the steps that all of them span.

    Past the shortest run, a mean over the others would jump as if they had changed.
    """
    steps = np.unique(np.concatenate([curve[0] for curve in curves]))
    first, last = max(c[0, 0] for c in curves), min(c[0, -1] for c in curves)
    steps = steps[(steps >= min(first, last)) & (steps <= last)]
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _POINTS).round().astype(int))]
    values = np.array([np.interp(steps, *curve) for curve in curves])
    return steps, values.mean(axis=0), values.min(axis=0), values.max(axis=0)


def _read(run: RunDirectory) -> _Run:
    settings = config.bindings(run.config.read_text(encoding="utf-8"))
    settings.pop(_SEED, None)
    summary = storage.read_json(run.summary) if run.summary.exists() else {}
    for key in [key for key, value in summary.items() if isinstance(value, dict)]:
        summary |= {f"{key}/{name}": value for name, value in summary.pop(key).items()}
    return _Run(run.root.resolve(), settings, metrics.read_rows(run), summary)


def _named(groups: list[list[_Run]]) -> dict[str, list[_Run]]:
    """Names each group after the folder that holds only its runs, or else after its first run."""
    everything = [run.root for group in groups for run in group]
    folders = []
    for group in groups:
        shared = Path(os.path.commonpath([run.root for run in group]))
        is_own = sum(root.is_relative_to(shared) for root in everything) == len(group)
        folders.append(shared if is_own else group[0].root)
    base = os.path.commonpath([folder.parent for folder in folders])
    return {str(f.relative_to(base)): group for f, group in zip(folders, groups, strict=True)}


def _results(groups: dict[str, list[_Run]]) -> list[list[str]]:
    lines = [["runs", *(str(len(group)) for group in groups.values())]]
    results = {key: None for group in groups.values() for run in group for key in run.summary}
    for key in (key for key in results if key != "format_version"):
        cells = [_result([run.summary.get(key) for run in group]) for group in groups.values()]
        lines += [[_title(key), *cells]] if any(cells) else []
    return lines


def _differences(groups: dict[str, list[_Run]]) -> list[list[str]]:
    settings = [group[0].settings for group in groups.values()]
    lines = [[key, *(own.get(key, "") for own in settings)] for key in set().union(*settings)]
    return sorted(line for line in lines if len(set(line[1:])) > 1)


def _table(title: str, groups: dict[str, list[_Run]], lines: list[list[str]]) -> str:
    """An HTML table with a column for each group."""
    rows = (
        f"<tr><th>{html.escape(name)}</th>" + "".join(f"<td>{html.escape(c)}</td>" for c in cells)
        for name, *cells in [["", *groups], *lines]
    )
    table = f'<table class="groups">{"".join(rows)}</table>'
    return drawing.captioned(title, table) if lines else ""


def _title(key: str) -> str:
    """A metric's key in words. What follows a slash is the user's name, and stays as it is."""
    kind, slash, name = key.partition("/")
    return kind.replace("_", " ") + slash + name


def _result(values: list[Any]) -> str:
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(set(numbers)) < 2:
        return summaries.format_value(numbers[0]) if numbers else ""
    middle = statistics.fmean(numbers)
    middle = round(middle) if all(isinstance(number, int) for number in numbers) else middle
    mean, low, high = map(summaries.format_value, (middle, min(numbers), max(numbers)))
    return f"{mean} ({low} to {high})"


def _draw(key: str, groups: dict[str, list[_Run]], axes: Axes) -> dict[str, Any]:
    legend = {}
    for index, (name, group) in enumerate(groups.items()):
        points = [[(r[metrics.STEP], r[key]) for r in run.rows if key in r] for run in group]
        if curves := [np.array(own, float).T for own in points if own]:
            steps, mean, low, high = band(curves)
            colour, dashes = f"C{index % _COLOURS}", _DASHES[index // _COLOURS % len(_DASHES)]
            marker = "o" if len(steps) < 3 else ""
            (legend[name],) = axes.plot(steps, mean, color=colour, linestyle=dashes, marker=marker)
            edge = 8 if len(steps) == 1 else 0  # A band over one step has no area.
            axes.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=edge)
    axes.grid(alpha=0.3)
    return legend
