"""The pools' results against each other, as the report draws them."""

from collections.abc import Sequence

import numpy as np

from mixture_agents.self_play.league.league import League
from multi_component.harness.experiment import HeatMap

_MIN_GAMES_SHOWN = 10


def heat_map(league: League, names: Sequence[str]) -> HeatMap:
    """Returns the first behaviour's scores against the last's. `names` are the behaviours'."""
    rows, columns = league.versions(0), league.versions(len(names) - 1)
    columns = [*league.fixed.values(), *columns]
    scores = league.table.scores(rows, columns, _MIN_GAMES_SHOWN)
    # A run often ends on a snapshot, and then the learner that follows it has not played.
    rows = rows[:-1] if np.isnan(scores[-1]).all() else rows
    columns = columns[:-1] if np.isnan(scores[:, -1]).all() else columns
    scores = scores[: len(rows), : len(columns)]

    def labels(numbers: list[int]) -> list[str]:
        fixed = {number: name for name, number in league.fixed.items()}
        steps = {number: league.table.versions[number].step for number in numbers}
        return [fixed.get(n, "now") if step is None else f"{step:,}" for n, step in steps.items()]

    title = f"Score of {names[0]} (rows) against {names[-1]}, by snapshot"
    return HeatMap(title, labels(rows), labels(columns), scores.tolist())
