"""Turns the JSON that formats 1 to 3 kept beside their TensorFlow checkpoints into format 4's."""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.arms.candidate_sets import CandidateSets
from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.bandits.learning.outliers import RewardScale
from mixture_agents.bandits.learning.positions import Positions
from mixture_agents.data.columns import DATE, NUMBER, Column, Table
from mixture_agents.data.features.encoding import (
    CYCLE,
    CYCLES,
    MISSING,
    RAMP,
    UNIT_VARIANCE,
    VALUE,
    EncodedColumn,
    Encoding,
    Feature,
    covered_range,
)
from mixture_agents.data.logs.log import NO_POSITION

Facts = Mapping[str, Any]


def arms(facts: Facts) -> tuple[Arms, list[str]]:
    """The arms, and those that the ledger knows by their index."""
    kind = facts.get("arm_type")
    if "catalogue" in facts:
        names, numbered, rows, columns = _unpacked(facts["catalogue"])
        listed = rows if columns or not numbered else 0
        table = Table([_item_column(*column) for column in columns], listed)
        return Arms(names, catalogue=table, number_type=kind), numbered
    names, own = facts.get("classes", []), facts.get("arms", {})
    found = Arms(names, (), names, own.get("items", {}), None, own.get("identities", {}), kind)
    return found.playing(own.get("live") or names), names


def features(facts: Facts) -> dict[str, Any]:
    return {
        "encodings": [encoding(facts.get(key)).to_json() for key in ("encoding", "arm_encoding")],
        "is_fitted": bool(facts["encoding"]),
        "paths": facts.get("paths", {}),
        "has_earlier_names": True,
        "label": facts.get("label"),
        "weight": facts.get("weight"),
    }


def encoding(stored: Facts | None) -> Encoding:
    if not stored:
        return Encoding()
    return Encoding.from_json(stored) if "features" in stored else _encoding_of_format_1(stored)


def ledger(facts: Facts, numbered: list[str]) -> dict[str, Any]:
    stored = facts.get("ledger") or {"files": [], "ids": {}}
    foreign = np.frombuffer(base64.b64decode(stored.get("foreign", "")), "<u8")
    return stored | {"foreign": foreign, "numbered": numbered}


def rewards(facts: Facts) -> RewardScale:
    """Estimates the largest rewards from the stored counts of their magnitudes.

    Level n counted the rewards from 10^(n/2) on. Runs on tables, and format 1, have no counts.
    """
    counted = {int(level): rows for level, rows in facts.get("magnitudes", {}).items()}
    sizes = [
        10 ** ((n + 1) / 2)
        for n in sorted(counted, reverse=True)
        for _ in range(min(counted[n], 3))
        if n > -128
    ]
    if facts["encoding"] and not counted:
        sizes = [max(map(abs, reward_range(facts)))] * 3
    return RewardScale(sizes[:3], facts.get("reward_origin", 0.0))


def reward_range(facts: Facts) -> list[float]:
    origin = facts.get("reward_origin", 0.0)
    return facts.get("reward_range") or [origin, origin + 1]


def positions(facts: Facts) -> Positions:
    if not (own := facts.get("positions")):
        return Positions()
    return Positions(np.array(_unpacked(own["sums"])), np.array(own["examination"]), own["rows"])


def history(facts: Facts) -> Any:
    return _unpacked(facts["history"]) if facts.get("history") else None


def progress(facts: Facts, cursor: int) -> dict[str, Any]:
    if facts.get("plays_table", "ledger" not in facts):
        return {"table": facts.get("table"), "cursor": cursor}
    return facts.get("unfinished") or {}


def window(facts: Facts, known: Arms) -> LoggedRows | None:
    """The latest rows. A window that was not provisional stored only their contexts."""
    if not (stored := facts.get("window")) or not (rows := stored["rows"]):
        return None
    outcomes = stored["outcomes"] or [[0, np.nan, 1.0, -1, None]] * rows
    outcomes = [[*row, *[NO_POSITION, 1.0][len(row) - 5 :]] for row in outcomes]
    arm, reward, propensity, agent, lists, position, count = zip(*outcomes, strict=True)
    if own := stored.get("candidates"):
        ids, features = np.array(own["columns"][""]["values"], object), _table(own)
        sizes = np.array(lists if stored["outcomes"] else list(map(len, np.array_split(ids, rows))))
        place = np.array(arm)
        action = ids[sizes.cumsum() - sizes + place]
    else:
        legal = [list(range(len(known.names))) if each is None else each for each in lists]
        ids, features = known.ids[np.concatenate(legal).astype(int)], Table([], 0)
        sizes, action = np.array(list(map(len, legal))), known.ids[list(arm)]
        pairs = zip(arm, legal, strict=True)
        place = np.array([each.index(played) if played in each else -1 for played, each in pairs])
    return LoggedRows(
        contexts=_table(stored),
        action=action,
        place=place,
        is_known=np.ones(rows, bool),
        reward=np.array(reward),
        propensity=np.array(propensity),
        agent=np.array(agent),
        position=np.array(position),
        choices=sizes,
        count=np.array(count),
        candidates=CandidateSets(ids, sizes.cumsum() - sizes, sizes, features),
    )


def _table(window: Facts) -> Table:
    columns = [_column(name, **stored) for name, stored in window["columns"].items() if name]
    return Table(columns, window["rows"])


def _column(
    name: str, kind: str, order: str, values: list[Any], may_be_text: bool = False
) -> Column:
    if kind == NUMBER:
        return Column(name, kind, np.array(values, np.float64), may_be_text=may_be_text)
    texts = Column.of_texts(name, [value or "" for value in values])
    return Column(name, kind, texts.distinct, texts.codes, order)


def _item_column(name: str, kind: str, distinct: list[Any], codes: list[int] | None) -> Column:
    if codes is None:
        return Column(name, kind, np.array(distinct, np.float64))
    return Column(name, kind, np.array(distinct, object), np.array(codes, np.int32))


def _unpacked(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))


def _encoding_of_format_1(stored: Mapping[str, Any]) -> Encoding:
    """That format fixed the order: cycles, ranks, flags for gaps, then categories."""
    old = stored["columns"]
    numbers, dates = ([n for n in old if old[n]["kind"] == kind] for kind in (NUMBER, DATE))
    features = [Feature(name, CYCLE, index) for name in dates for index in range(CYCLES)]
    for name in (*numbers, *dates):
        levels = [(rank - 0.5) * UNIT_VARIANCE for rank in old[name]["ranks"]]
        features.append(Feature(name, RAMP, None, old[name]["knots"], levels))
    features += [Feature(name, MISSING) for name in (*numbers, *dates) if old[name]["gaps"]]
    features += [Feature(name, VALUE, text) for name in old for text in old[name].get("values", ())]
    columns = {
        name: EncodedColumn(
            column["kind"],
            column.get("order", "dmy"),
            covered=covered_range(column["knots"]) if "knots" in column else (),
            utc=False,
        )
        for name, column in old.items()
    }
    return Encoding(columns, features, stored["match_case"], stored["centre"], stored["scale"])
