"""Reads the rows to decide for, from a file or from a caller's table."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any

from mixture_agents.bandits.acting import ids
from mixture_agents.bandits.acting.snapshot import Snapshot
from mixture_agents.bandits.arms import candidate_sets
from mixture_agents.bandits.arms.candidate_sets import CandidateSets
from mixture_agents.data.logs import candidates, contexts
from mixture_agents.data.table_format import (
    AVAILABLE,
    CANDIDATES,
    DECIDED,
    DECISION,
    MAX_POSITION,
    POSITION,
    REWARD,
    LogColumns,
    fold,
)
from mixture_agents.data.tables.reader import Reader
from multi_component.errors import UserError


def check_top_k(top_k: Any, columns: Collection[str]) -> None:
    is_whole = isinstance(top_k, numbers.Integral) and not isinstance(top_k, bool)
    if not is_whole or not 1 <= top_k <= MAX_POSITION:
        raise UserError(f"top_k must be a whole number from 1 to {MAX_POSITION}; got {top_k!r}.")
    if top_k > 1 and POSITION in map(fold, columns):
        raise UserError(
            f"The run has learnt {POSITION!r} as a column of the context, and a ranking needs that "
            "name for itself: start a new run."
        )


def offered(reader: Reader, snapshot: Snapshot, aliases: Mapping[str, str]) -> CandidateSets | None:
    """The arms that may be played in each row. Refuses a row that has none."""
    index, listed = candidates.position(reader, snapshot.encoder.encoding.columns), None
    if index is not None:
        listed = candidates.read(reader, index, snapshot.arm_types, with_new=False)
    arms, available = snapshot.arms, contexts.available(reader, aliases)
    sets = candidate_sets.of_requests(arms, listed, available, reader.rows, reader.form)
    count = (sets or CandidateSets.of_all(arms, reader.rows)).count
    if available is not None:
        fault = "the row may play none of the arms in {!r}".format
        reader.refuse(reader.position(AVAILABLE), count == 0, fault)
    if not count.all():
        raise UserError(
            f"{reader.source}: the bandit has no table of items, so every row needs a list in the "
            f"column {CANDIDATES!r}."
        )
    return sets


def stale_columns(
    reader: Reader, features: Collection[str], names: LogColumns, is_ranked: bool
) -> set[int]:
    """The columns of an earlier decision, whose reward would be mistaken for the new one's."""
    earlier = set(map(fold, filter(None, [*DECIDED, REWARD, *vars(names).values()])))
    for name in (name for name in features if fold(name) in earlier):
        raise UserError(f"The run has a feature named {name!r}, which a log needs for itself.")
    has_both = reader.find(POSITION) and reader.find(DECISION)
    own = reader.text(reader.position(DECISION)).distinct if has_both else ()
    if is_ranked or any(map(ids.is_ranked, own)):
        earlier |= {POSITION} - set(map(fold, features))
    return {index for index, name in enumerate(reader.names) if fold(name) in earlier}
