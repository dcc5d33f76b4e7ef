"""What `Bandit.scores` and `Bandit.explain` return."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mixture_agents.bandits.acting import explanation
from mixture_agents.bandits.acting.snapshot import Requests
from mixture_agents.bandits.arms import given
from mixture_agents.data.table_format import ACTION, find_arms
from mixture_agents.data.tables.frames import Frame
from mixture_agents.data.tables.reader import Reader
from multi_component.errors import UserError

MAX_SCORES = 50_000_000


def predictions(asked: Requests) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For a batch at a time: the row, the entry and the expected reward of each legal candidate."""
    for rows, inputs, entries in asked.batches():
        row, place = np.nonzero(inputs.legal)
        rewards = asked.snapshot.policy.predict(inputs)[row, place]
        yield rows.start + row, entries[row % len(entries), place], rewards


def table(frame: Frame, asked: Requests) -> Any:
    """Each arm's predicted reward, in the caller's kind of table."""
    arms, names = asked.snapshot.arms, []
    if arms.catalogue is None and not (asked.sets and len(asked.sets.given_ids)):
        asked = Requests(asked.snapshot, asked.features, None)  # Every live arm gets a score.
        names = given.values(arms.playable, arms.number_type).tolist()
    elif frame.rows:
        _check_size(frame.rows, int(asked.sets.count.mean()) if asked.sets else len(arms.playable))
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0)), *predictions(asked)]
    row, entries, rewards = map(np.concatenate, zip(*parts, strict=True))
    distinct, entries = np.unique(entries, return_inverse=True)
    ids = asked.as_given(distinct).tolist()
    if frame.of_records:
        records: list[dict[Any, float]] = [{} for _ in range(frame.rows)]
        for at, entry, reward in zip(row.tolist(), entries.tolist(), rewards.tolist(), strict=True):
            records[at][ids[entry]] = reward
        return frame.of_records(records)
    places = {name: index for index, name in enumerate(dict.fromkeys(ids or names))}
    _check_size(frame.rows, 0 if names else len(places))
    columns = np.full((len(places), frame.rows), np.nan)
    columns[np.array([places[name] for name in ids], int)[entries], row] = rewards
    return frame.rebuild(dict(zip(places, columns, strict=True)), [])


def explain(reader: Reader, asked: Requests, sub_agents: tuple[str, ...]) -> dict[str, Any]:
    if reader.rows != 1:
        raise UserError(f"explain takes one context; got {reader.rows:,}.")
    policy, [(_, inputs, entries)] = asked.snapshot.policy, asked.batches()
    entries = entries[0, places := np.flatnonzero(inputs.legal[0])]
    if (column := reader.optional(ACTION)) is not None:
        [at] = find_arms(reader.text(column).values, asked.ids[entries], reader.form.match_case)
        reader.refuse(column, np.array([at < 0]), "the row may not play {!r}".format)
    else:
        at = entries.tolist().index(asked.decide(None, 0.0, 1).entry[0])
    rewards = policy.predict(inputs)[0, places]
    ranked = [at, *(other for other in np.argsort(-rewards, kind="stable")[:2] if other != at)][:2]
    action, runner_up = [*asked.as_given(entries[ranked]).tolist(), None][:2]
    return {
        ACTION: action,
        "expected_reward": float(rewards[at]),
        "runner_up": runner_up,
        "runner_up_reward": float(rewards[ranked[1]]) if ranked[1:] else None,
        "sub_agent": sub_agents[policy.asked[policy.most_trusted]],
        "columns": explanation.effects(asked.snapshot, inputs, int(places[at])),
    }


def _check_size(rows: int, arms: int) -> None:
    if rows * arms > MAX_SCORES:
        raise UserError(
            f"{rows:,} rows with {arms:,} arms are over {MAX_SCORES:,} scores, which is the limit: "
            "give fewer rows, or a list of mappings that each list their candidates."
        )
