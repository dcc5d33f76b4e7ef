"""A store's decisions as JSON Lines: for the user, and from replicas to the trainer."""

import collections
import contextlib
import gzip
import itertools
import json
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mixture_agents.data.table_format import (
    BOOKKEEPING,
    DECIDED,
    DECISION,
    MAX_COLUMNS,
    MAX_POSITION,
    POSITION,
    REWARD,
)
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import (
    CONSUMED,
    LAST,
    Record,
    Request,
    Store,
    StoreReader,
    as_records,
)
from multi_component.errors import UserError
from multi_component.harness import storage

_OF_A_DECISION = (*DECIDED, POSITION, REWARD)


def write(settings: ServiceSettings, target: Path) -> tuple[int, int, int]:
    """Counts the rows, older ones that the store has let go, and rare columns that do not fit."""
    if not target.name.lower().removesuffix(".gz").endswith(".jsonl"):
        raise UserError(
            "--write_log is written as JSON Lines: end its name with .jsonl or .jsonl.gz."
        )
    if not any((folder := settings.store_folder).glob("*.sqlite")):
        raise UserError(f"Nothing has been served from {folder}.")
    with contextlib.closing(StoreReader(folder, settings.default_reward)) as store:
        names = collections.Counter(name for record in store.records() for name in record)
        rare = {name for name, _ in names.most_common()[MAX_COLUMNS:]} - set(BOOKKEEPING)
        kept = ({k: v for k, v in each.items() if k not in rare} for each in store.records())
        return _write(target, kept), store.counts["rows_pruned"], len(rare)


def hand_over(store: Store, inbox: Path, most_bytes: float) -> bool:
    """Writes a replica's next rows to the inbox, unless that is full. Returns whether it did.

    A row comes again when its reward changes, or after a crash. It is known by its id.
    """
    after = store.counts[CONSUMED]
    if after == store.counts[LAST] or _size_of(inbox) > most_bytes:
        return False
    with store.transaction():
        rows, end = store.changes(after)
    if rows:
        _write(inbox / f"{end:012d}-{uuid.uuid4().hex[:12]}.jsonl", as_records(rows))
    with store.transaction():
        store.note({CONSUMED: end})
    return True


def waiting(inbox: Path) -> list[Path]:
    return sorted(inbox.glob("*.jsonl"))


def take_in(store: Store, path: Path) -> None:
    """Moves a replica's log into the trainer's store. One that is not such a log is set aside."""
    try:
        records = [json.loads(line) for line in path.read_bytes().splitlines()]
        records = [
            r | {DECISION: r[DECISION].encode().decode(), REWARD: float(r[REWARD])} for r in records
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        path.rename(path.with_suffix(".refused"))
        raise UserError(f"{path} is not a replica's log, and is set aside: {error!r}.") from error
    with store.transaction():
        store.merge(_requests(records))
    path.unlink()


def _requests(records: Iterable[Record]) -> Iterator[Request]:
    """Neighbours with one context share it, as the positions of a ranking do."""

    def context(record: Record) -> Record:
        return {name: cell for name, cell in record.items() if name not in _OF_A_DECISION}

    for shared, own in itertools.groupby(records, context):
        decisions = [{k: r[k] for k in _OF_A_DECISION if k in r} for r in own]
        for start in range(0, len(decisions), MAX_POSITION):
            yield Request(shared, decisions[start : start + MAX_POSITION])


def _size_of(inbox: Path) -> int:
    size = 0
    for path in waiting(inbox):
        with contextlib.suppress(FileNotFoundError):  # The trainer has just taken it.
            size += path.stat().st_size
    return size


def _write(target: Path, records: Iterable[Record]) -> int:
    opener: Any = gzip.open if target.suffix.lower() == ".gz" else open
    target.parent.mkdir(parents=True, exist_ok=True)
    with storage.committing(target) as partial, opener(partial, "wt", encoding="utf-8") as file:
        return sum(bool(file.write(json.dumps(record) + "\n")) for record in records)
