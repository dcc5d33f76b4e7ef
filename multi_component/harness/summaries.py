"""Formats a run's summary for people."""

from collections.abc import Iterator
from typing import Any

from multi_component.harness.run_directory import RunDirectory


def describe(run: RunDirectory, summary: dict[str, Any]) -> str:
    """The short result that a command prints when a run ends."""
    lines = [*entries(summary), ("report", run.report)]
    lines += [("policy", run.policy)] * run.policy.exists()  # The light install writes none.
    return "\n".join(f"{name:<22} {value}" for name, value in lines)


def entries(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The summary as pairs of a name and a formatted value."""
    for name, value in summary.items():
        if name != "format_version":
            yield name.replace("_", " "), format_value(value)


def format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {format_value(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(format_value, value))
    if isinstance(value, float):
        if 0 < abs(value) < 0.1:  # A click rate needs its digits.
            return f"{value:.3g}"
        return f"{value:,.3f}" if abs(value) < 1000 else f"{value:,.0f}"
    return f"{value:,}" if type(value) is int else str(value)
