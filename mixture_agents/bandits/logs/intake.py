"""The first pass over a log: it finds the arms, checks every row, and sorts out the new ones."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.logs import items
from mixture_agents.bandits.logs.ledger import Ledger, Marks
from mixture_agents.data.log_file import Log
from multi_component.errors import UserError
from multi_component.harness.settings import Problem

_REWARDS_KEPT = 50_000
_OUTLYING_SHARE = 0.001


@dataclasses.dataclass
class Intake:
    """What a log holds. `reward_range` spans its rewards, less the farthest outliers."""

    reward_range: list[float]
    to_learn: Marks = dataclasses.field(default_factory=Marks)
    fresh: int = 0
    pending: int = 0
    learnt: int = 0
    repeated: int = 0


def arms_after(arms: Arms, log: Log, problem: Problem) -> Arms:
    """The run's arms with the log's. The items file says which are live, or else the log may."""
    played, offered = log.played(), log.ever_offered()
    arms = arms.including([*played, *offered], log.form, log.path)
    arms = arms.describing(log.cells.offers or {}, log.aliases)
    if problem.items:
        arms = items.with_items(arms, Path(problem.items), problem.action, log.form)
    elif offered or arms.live is not None:
        live = set(arms.indices([*played, *(offered or arms.live or ())], log.form))
        arms = dataclasses.replace(arms, live=[arms.names[arm] for arm in sorted(live)])
    if len(arms.names) < 2:
        raise UserError(f"{log.path} has fewer than two different actions: there is no choice.")
    return arms


def survey(log: Log, arms: Arms, ledger: Ledger, first: bool) -> Intake:
    """Reads every row. `first` is whether the run has nothing else to learn from."""
    rewarded, rewards = Marks(), []
    for rows in log.decisions(arms):
        ledger.survey(rows.keys)
        rewarded.add(rows.keys.places[rows.keys.rewarded])
        if rows.keys.rewarded.any():  # A spread that includes the least and the greatest.
            count = 2 + len(rows.reward) * _REWARDS_KEPT // log.rows
            spread = np.linspace(0, 1, min(count, rows.keys.rewarded.sum()))
            ordered = np.sort(rows.reward[rows.keys.rewarded])
            rewards.append(ordered[np.round(spread * (len(ordered) - 1)).astype(int)])
    if first and not rewards:
        raise UserError(f"No row of {log.path} has a reward yet.")
    ledger.recognise()
    intake = Intake(_range(np.concatenate(rewards or [[0.0]])))
    for chunk in log.places():
        places = chunk[rewarded.has(chunk)]
        learnt, repeated = ledger.learnt(places), ledger.repeated(places)
        intake.to_learn.add(places[~learnt & ~repeated])
        intake.fresh += int((~learnt & ~repeated).sum())
        intake.pending += len(chunk) - len(places)
        intake.learnt += int((learnt & ~repeated).sum())
        intake.repeated += int(repeated.sum())
    return intake


def describe(
    intake: Intake,
    log: Log,
    before: Arms,
    after: Arms,
    metadata: Mapping[str, Any],
    say: Callable[[str], None],
) -> None:
    say(f"{log.path}: {log.rows:,} rows, {intake.fresh:,} to learn from, {after.legal.sum()} arms")
    for count, reason in [
        (intake.pending, "whose reward has not arrived"),
        (intake.learnt, "that the run has already learnt from"),
        (intake.repeated, "that repeat a decision_id"),
    ]:
        if count:
            say(f"  skipped: {count:,} rows {reason}")
    played = set(after.indices(log.played(), log.form))
    was_live = {name for name, live in zip(before.names, before.legal, strict=True) if live}
    retired = [n for n, live in zip(after.names, after.legal, strict=True) if not live]
    for title, names in {
        "new arms": after.names[len(before.names) :] if before.names else [],
        "arms no longer played": [n for n in retired if n in was_live or n not in before.names],
        "arms with no row in this log": [
            after.names[arm] for arm in np.flatnonzero(after.legal) if arm not in played
        ],
        "columns not used": log.unused,
    }.items():
        if names:
            say(f"  {title}: {', '.join(names[:20])}" + (", ..." if names[20:] else ""))
    if (left := metadata.get("unfinished")) and not intake.learnt and left["log"] != str(log.path):
        say(f"Warning: {left['rows']:,} rows of {left['log']} were not reached; give it again.")


def _range(rewards: np.ndarray) -> list[float]:
    """Sub-agents explore as if rewards ran from 0 to 1, so this is mapped onto that."""
    for share in (_OUTLYING_SHARE, 0):
        low, high = np.quantile(rewards, [share, 1 - share], method="nearest").tolist()
        if low < high:
            return [low, high]
    return sorted([0.0, low or 1.0])
