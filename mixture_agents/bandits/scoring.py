"""What `Bandit.scores` and `Bandit.explain` return."""

import dataclasses
from typing import Any

import numpy as np

from mixture_agents.bandits import deciding, explanation, given_arms
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.export import BanditPolicy
from mixture_agents.bandits.model import MixtureModel
from mixture_agents.bandits.requests import ArmRequests, Requests
from mixture_agents.data.frames import Frame
from mixture_agents.data.reader import Reader
from mixture_agents.data.table_format import ACTION, find_arms
from multi_component.errors import UserError

MAX_SCORES = 50_000_000


def table(policy: BanditPolicy, frame: Frame, asked: Requests) -> Any:
    """Each arm's predicted reward, in the caller's kind of table."""
    arms, arm_type = policy.metadata.arms, policy.metadata.arm_type
    if isinstance(asked, ArmRequests) and isinstance(arms, Arms):  # Every live arm gets a score.
        asked = dataclasses.replace(asked, legal=np.broadcast_to(arms.legal, asked.legal.shape))
        names = given_arms.values(arms.playable, arm_type).tolist()
    else:
        names = []
        _check_size(frame.rows, int(asked.sets.count.mean()) if frame.rows else 0)  # type: ignore[union-attr]
    parts: list[Any] = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for rows, features, legal in asked.batches():
        row, place = np.nonzero(legal)
        entries = asked.entries(rows.start + row, place)
        parts.append((rows.start + row, entries, policy.rewards(features)[row, place]))
    row, entries, rewards = map(np.concatenate, zip(*parts, strict=True))
    distinct, entries = np.unique(entries, return_inverse=True)
    ids = given_arms.of_entries(asked, distinct, arm_type).tolist()
    if frame.of_records:
        records: list[dict[Any, float]] = [{} for _ in range(frame.rows)]
        for index, entry, reward in zip(
            row.tolist(), entries.tolist(), rewards.tolist(), strict=True
        ):
            records[index][ids[entry]] = reward
        return frame.of_records(records)
    places = {name: index for index, name in enumerate(dict.fromkeys(ids or names))}
    _check_size(frame.rows, 0 if names else len(places))
    columns = np.full((len(places), frame.rows), np.nan)
    columns[np.array([places[name] for name in ids], int)[entries], row] = rewards
    return frame.rebuild(dict(zip(places, columns, strict=True)), [])


def explain(
    policy: BanditPolicy, model: MixtureModel, reader: Reader, asked: Requests
) -> dict[str, Any]:
    if reader.rows != 1:
        raise UserError(f"explain takes one context; got {reader.rows:,}.")
    [batch] = asked.batches()
    (places,) = np.nonzero(batch.legal[0])
    entries = asked.entries(0 * places, places)
    if (column := reader.optional(ACTION)) is not None:
        [at] = find_arms(reader.text(column).values, asked.ids[entries], reader.form.match_case)
        reader.refuse(column, np.array([at < 0]), "the row may not play {!r}".format)
    else:
        at = np.searchsorted(places, model.decider(True)([batch], deciding.Seeds(0)).arm[0])
    rewards = policy.rewards(batch.features)[0, places]
    ranked = [at, *(other for other in np.argsort(-rewards, kind="stable")[:2] if other != at)][:2]
    action, runner_up = [
        *given_arms.of_entries(asked, entries[ranked], policy.metadata.arm_type).tolist(),
        None,
    ][:2]
    return {
        ACTION: action,
        "expected_reward": float(rewards[at]),
        "runner_up": runner_up,
        "runner_up_reward": float(rewards[ranked[1]]) if ranked[1:] else None,
        "sub_agent": model.most_trusted_model(),
        "columns": explanation.effects(policy, policy.rewards, batch, int(places[at])),
    }


def _check_size(rows: int, arms: int) -> None:
    if rows * arms > MAX_SCORES:
        raise UserError(
            f"{rows:,} rows with {arms:,} arms are over {MAX_SCORES:,} scores, which is the limit: "
            "give fewer rows, or a list of mappings that each list their candidates."
        )
