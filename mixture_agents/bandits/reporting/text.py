"""The JSON of `mixture-eval --log`, in words. It needs no TensorFlow."""

import textwrap
from typing import Any

from multi_component.harness.summaries import format_value

_HEADLINES = {
    "ship": "Ship: the policy earns more than {}",
    "keep": "Keep what you have: the policy earns no more than {}",
    "undecided": "Undecided: this log cannot tell the policy from {}",
}
_BASELINES = {"logging": "the one that wrote the log", "baseline": "the baseline"}


def conclusion(scores: dict[str, Any]) -> list[str]:
    """A headline, and then sentences."""
    verdict = scores["verdict"]
    value, low, high = (signed(end) for end in verdict["lift"].values())
    lift = f"The lift is {value} a decision (95% interval {low} to {high})"
    if relative := verdict["relative_lift"]:
        lift += ", or {value:+.0%} ({low:+.0%} to {high:+.0%})".format(**relative)
    lines = [
        _HEADLINES[verdict["decision"]].format(_BASELINES[verdict["baseline"]]),
        f"{lift}, on {verdict['rows']:,} rows.",
        verdict["reason"],
    ]
    if more := verdict["more_rows_needed"]:
        lines.append(f"If the lift is as it seems, about {more:,} more such rows would decide it.")
    return lines


def estimates(scores: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of a table, with each policy's self-normalised estimate."""
    rows = []
    for name, own in scores["estimates"].items():
        value, low, high = ("none" if v is None else format_value(v) for v in own["snips"].values())
        counts = scores["effective_sample_size"][name], scores["rewarded_rows"][name]
        title = f"{name} ({scores['best_arm']})" if name == "best_arm" else name
        rows.append([title, value, f"{low} to {high}", *(f"{count:,.0f}" for count in counts)])
    return ["Policy", "Reward", "95% interval", "Effective rows", "Rewarded rows"], rows


def for_a_terminal(scores: dict[str, Any]) -> str:
    header, rows = estimates(scores)
    cells = [
        [cell if cell.isprintable() else ascii(cell) for cell in row] for row in [header, *rows]
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    headline, *rest = conclusion(scores)
    return "\n".join([*table, "", f"{headline}.", *(textwrap.fill(line, 80) for line in rest)])


def signed(value: float) -> str:
    return "+" * bool(value > 0) + format_value(float(value))
