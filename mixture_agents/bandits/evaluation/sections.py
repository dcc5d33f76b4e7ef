"""The figures that a run's report and a verdict's page share. Each is HTML, or empty."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mixture_agents.bandits.acting import explanation
from mixture_agents.bandits.acting.snapshot import Requests
from mixture_agents.bandits.evaluation import drift, segments, verdict
from mixture_agents.bandits.evaluation.text import signed
from mixture_agents.bandits.learning.history import ARMS, LIFTS, REWARD, TRUST, History
from mixture_agents.data.columns import Table
from mixture_agents.data.tables import identifiers
from multi_component.harness import drawing
from multi_component.harness.summaries import format_value

_MOST_ARMS, _MOST_COLUMNS, _MOST_CHANGES, _SEGMENTED_COLUMNS = 12, 8, 8, 2
_LEAST_IMPORTANCE = 0.01
_NO_LIFT = 1e-9  # Of the rewards' squared deviations.
_SETTLED = 0.3  # The share of the rows after which a band sets the plot's range.


def lift(
    history: History,
    name: str,
    title: str,
    unseen: tuple[float, float] = (0, 0),
    final: Iterable[float] | None = None,
) -> str:
    """The mean of a lift's terms so far, with its 95% band. The last is `final`, if given."""
    sums = history.series(LIFTS, name, size=4).cumsum(axis=0)
    (known,) = np.nonzero(sums[:, 0])
    count, total, squares = history.series(REWARD).sum(axis=0)
    if not len(known) or sums[-1, 2] <= _NO_LIFT * abs(squares - total**2 / count):
        return ""  # As that of a uniform log over uniform choice.
    bands = np.array([verdict.interval(own, *unseen) for own in sums[known]])
    if final:
        bands[-1] = list(final)
    value, low, high = bands.T
    times, settled = history.edges(ends=True)[known], sums[known, 0] >= _SETTLED * sums[-1, 0]

    def draw(axes: Any) -> dict[str, Any]:
        axes.fill_between(times, low, high, alpha=0.25, linewidth=0)
        axes.plot(times, value)
        axes.errorbar(
            times[-1:], value[-1], [[value[-1] - low[-1]], [high[-1] - value[-1]]], fmt="oC0"
        )
        axes.axhline(0, color="#555", linewidth=0.8)
        bottom, top = min(0, low[settled].min()), max(0, high[settled].max())
        if top > bottom:
            axes.set_ylim(bottom - (top - bottom) / 20, top + (top - bottom) / 20)
        return {}

    ends = f"{signed(value[-1])} ({signed(low[-1])} to {signed(high[-1])})"
    return _over_time(history, f"{title}: {ends}", draw)


def rewards(history: History) -> str:
    """Each period's mean reward, as bars, and the mean so far."""
    count, total, _ = history.series(REWARD).T
    starts, ends = history.edges(ends=False), history.edges(ends=True)

    def draw(axes: Any) -> dict[str, Any]:
        bars = axes.bar(starts, total / count, ends - starts, align="edge", alpha=0.3)
        return {"each period": bars, "so far": axes.plot(ends, total.cumsum() / count.cumsum())[0]}

    title = f"Reward per logged decision: {format_value(total.sum() / count.sum())}"
    return _over_time(history, title, draw)


def arms(history: History) -> str:
    """The most played, with their rewards in the log."""
    sums = {arm: history.series(ARMS, arm).sum(axis=0) for arm in history.keys(ARMS)}
    overall, rows = history.series(REWARD).sum(axis=0), []
    shown = sorted(sums, key=lambda arm: -sums[arm][0])[:_MOST_ARMS]
    rest = overall - np.sum([sums[arm] for arm in shown], axis=0)
    for name, (count, total, _) in [*((arm, sums[arm]) for arm in shown), ("all others", rest)]:
        if count:
            rows.append(
                [
                    name,
                    float(count / overall[0]),
                    f"{count:,.0f}",
                    format_value(float(total / count)),
                ]
            )
    return drawing.captioned(
        "Each arm's share and reward", drawing.table(["Arm", "Share", "Rows", "Reward"], rows)
    )


def trust(history: History) -> str:
    """The mixture's weights over time, and since when the leader has led."""
    if not (names := history.keys(TRUST)):
        return ""
    count, total = np.transpose([history.series(TRUST, name, size=2) for name in names], (2, 0, 1))
    shares = total / np.maximum(count.max(axis=0), 1)
    leaders = shares.argmax(axis=0)
    since = np.flatnonzero(leaders != leaders[-1]).max(initial=-1) + 1
    times = np.append(history.edges(ends=False), history.edges(ends=True)[-1])

    def draw(axes: Any) -> dict[str, Any]:
        bands = axes.stackplot(
            times, np.pad(shares, [(0, 0), (0, 1)], "edge"), step="post", alpha=0.85
        )
        axes.margins(0)
        return dict(zip(names, bands, strict=True))

    leader = f"{names[leaders[-1]]} ({shares[leaders[-1], -1]:.0%})"
    title = f"The most trusted sub-agent is {leader}, since {history.start_in_words(since)}"
    return _over_time(history, title, draw)


def changes(history: History) -> str:
    rows = [
        [what, history.start_in_words(found.index)]
        + [f"{mean:.1%}" if is_share else format_value(float(mean)) for mean in found[2:]]
        for what, is_share, found in drift.changes(history)[:_MOST_CHANGES]
    ]
    body = drawing.table(["What", "From", "Before", "After"], rows, "Nothing, beyond chance.")
    return drawing.captioned("What has drifted", body)


def reasons(asked: Requests, contexts: Table) -> str:
    """The columns that matter, and the best arm in their segments, by the policy's own model."""
    _, batch, entries = next(asked.batches())
    found = explanation.importances(asked.snapshot, batch)
    found = {name: share for name, share in found.items() if share >= _LEAST_IMPORTANCE}
    none = "None so far: the policy's choice turns on no column."
    table = drawing.table(
        ["Column", "Gain lost if shuffled"], list(found.items())[:_MOST_COLUMNS], none
    )
    rows, columns = np.arange(len(batch.legal)), contexts.by_name()
    names = np.broadcast_to(asked.ids[entries], batch.legal.shape)
    predicted = np.where(batch.legal, asked.snapshot.policy.predict(batch), np.nan)
    shown = [name for name in found if name in columns and not identifiers.are_in(columns[name])]
    main = [columns[name].take(rows) for name in shown[:_SEGMENTED_COLUMNS]]
    best = [segments.for_all(names, predicted)]
    best += [each for column in main for each in segments.best_arms(column, names, predicted)]
    header = ["Segment", "Share", "Best arm", "Its expected reward", "All arms'"]
    cells = [[*each[:3], *map(format_value, each[3:])] for each in best]
    by_segment = drawing.table(
        header, cells if np.nanmax(predicted) > np.nanmin(predicted) else [], "No arm leads yet."
    )
    return drawing.captioned("The columns that matter", table) + drawing.captioned(
        "The best arm for the main segments", by_segment
    )


def _over_time(history: History, title: str, draw: Any) -> str:
    return drawing.plot(title, draw, None if history.date_column else "rows")
