"""The JSON of `mixture-eval --log`, in words. It needs no TensorFlow."""

import textwrap
from typing import Any

from multi_component.harness.summaries import format_value

_BASELINES = {"logging": "the one that wrote the log", "baseline": "the baseline"}
_ARMS_NAMED = 5


def headline(verdict: dict[str, Any]) -> str:
    """Which is worth shipping: the policy, the best single arm, or neither."""
    baseline, over_arm = _BASELINES[verdict["baseline"]], verdict["over_best_arm"]
    if verdict["worth_shipping"] == "best_arm":
        adds = "adds nothing" if over_arm["decision"] == "keep" else "is not shown to add"
        return f"Ship {_named(verdict)} for everyone: personalising {adds} to it"
    if verdict["worth_shipping"] == "policy":
        rival = "and than" if over_arm["decision"] == "ship" else "but is not shown to beat"
        return f"Ship: the policy earns more than {baseline}, {rival} the best {_kind(verdict)}"
    if verdict["decision"] == "keep":
        return f"Keep what you have: the policy earns no more than {baseline}"
    return f"Undecided: this log cannot tell the policy from {baseline}"


def conclusion(scores: dict[str, Any]) -> list[str]:
    """A headline, and then a paragraph for each comparison."""
    verdict = scores["verdict"]
    baseline, arm = _BASELINES[verdict["baseline"]], f"the best {_kind(verdict)}"
    lines = [
        verdict["headline"],
        _paragraph(f"The policy's lift over {baseline}", verdict),
        _paragraph(f"Its lift over {arm}", verdict["over_best_arm"]),
    ]
    if verdict["worth_shipping"] == "best_arm":
        subject = f"The lift of {arm} over {baseline.replace('one', 'policy')}"
        lines.append(_paragraph(subject, verdict["best_arm_over_baseline"]))
    if logged := scores.get("logged_lift"):
        lines.append(" ".join(["In the log itself:", logged["headline"], *logged["warnings"]]))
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
    first, *rest = conclusion(scores)
    return "\n".join([*table, "", *(textwrap.fill(line, 100) for line in [f"{first}.", *rest])])


def signed(value: float) -> str:
    return "+" * bool(value > 0) + format_value(float(value))


def _kind(verdict: dict[str, Any]) -> str:
    return "fixed ranking" if verdict["over_best_arm"]["arms"][1:] else "single arm"


def _named(verdict: dict[str, Any]) -> str:
    arms = verdict["over_best_arm"]["arms"]
    names = ", ".join(map(repr, arms[:_ARMS_NAMED])) + ", ..." * (len(arms) > _ARMS_NAMED)
    return f"the {_kind(verdict)} {names}"


def _paragraph(subject: str, comparison: dict[str, Any]) -> str:
    value, low, high = (signed(end) for end in comparison["lift"].values())
    text = f"{subject} is {value} a decision (95% interval {low} to {high})"
    if relative := comparison["relative_lift"]:
        text += ", or {value:+.0%} ({low:+.0%} to {high:+.0%})".format(**relative)
    text += f", on {comparison['rows']:,} rows. {comparison['reason']}"
    if more := comparison["more_rows_needed"]:
        text += f" If the lift is as it seems, about {more:,} more such rows would decide it."
    return text
