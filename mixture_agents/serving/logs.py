"""A store's settled decisions as JSON Lines: for the user, and from replicas to the trainer."""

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
    POSITION,
    REWARD,
)
from mixture_agents.serving.store import (
    CONSUMED,
    LAST,
    Record,
    Request,
    Row,
    Store,
    StoreReader,
    as_records,
)
from multi_component.errors import UserError
from multi_component.harness import storage

_MOST_ROWS, _MOST_BYTES = 4096, 4_000_000
_OF_A_DECISION = (*DECIDED, POSITION, REWARD)


def write(folder: Path, target: Path) -> tuple[int, int, int]:
    """Counts the rows, older ones that the store has let go, and rare columns that do not fit."""
    if not target.name.lower().removesuffix(".gz").endswith(".jsonl"):
        raise UserError(
            "--write_log is written as JSON Lines: end its name with .jsonl or .jsonl.gz."
        )
    if not any(folder.glob("*.sqlite")):
        raise UserError(f"Nothing has been served from {folder}.")

    def records(store: StoreReader, after: int = 0) -> Iterator[Record]:
        while rows := store.settled(after, _MOST_ROWS, _MOST_BYTES):
            yield from as_records(rows)
            after = rows[-1].number

    with contextlib.closing(StoreReader(folder)) as store:
        names = collections.Counter(name for record in records(store) for name in record)
        rare = {name for name, _ in names.most_common()[MAX_COLUMNS:]} - set(BOOKKEEPING)
        kept = ({k: v for k, v in record.items() if k not in rare} for record in records(store))
        return _write(target, kept), store.read_counts().get("rows_pruned", 0), len(rare)


def hand_over(store: Store, inbox: Path, most_bytes: float) -> bool:
    """Writes a replica's next rows to the inbox, unless that is full. Returns whether it did.

    After a crash some may be written twice. They are known by their ids, and count once.
    """
    rows = store.settled(store.counts.get(CONSUMED, 0), _MOST_ROWS, _MOST_BYTES)
    if not rows or _size_of(inbox) > most_bytes:
        return False
    _leave(rows, inbox)
    with store.transaction():
        store.set_count(CONSUMED, rows[-1].number)
    return True


def hand_over_the_rest(store: Store, inbox: Path) -> None:
    """For a replica that stops, perhaps for good: every reward, also behind an open decision.

    If it starts again, it writes them a second time, with those that were open.
    """
    while hand_over(store, inbox, LAST):
        pass
    after = store.counts.get(CONSUMED, 0)
    while rows := store.settled(after, _MOST_ROWS, _MOST_BYTES, until=LAST):
        _leave(rows, inbox)
        after = rows[-1].number


def waiting(inbox: Path) -> list[Path]:
    return sorted(inbox.glob("*.jsonl"))


def take_in(store: Store, path: Path, now: float) -> None:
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
        store.add_settled(_requests(records), now)
    path.unlink()


def _requests(records: Iterable[Record]) -> Iterator[Request]:
    """Neighbours with one context share it, as the positions of a ranking do."""

    def context(record: Record) -> Record:
        return {name: cell for name, cell in record.items() if name not in _OF_A_DECISION}

    for shared, own in itertools.groupby(records, context):
        yield Request(shared, [{k: r[k] for k in _OF_A_DECISION if k in r} for r in own])


def _size_of(inbox: Path) -> int:
    size = 0
    for path in waiting(inbox):
        with contextlib.suppress(FileNotFoundError):  # The trainer has just taken it.
            size += path.stat().st_size
    return size


def _leave(rows: list[Row], inbox: Path) -> None:
    _write(inbox / f"{rows[-1].number:012d}-{uuid.uuid4().hex[:12]}.jsonl", as_records(rows))


def _write(target: Path, records: Iterable[Record]) -> int:
    opener: Any = gzip.open if target.suffix.lower() == ".gz" else open
    target.parent.mkdir(parents=True, exist_ok=True)
    with storage.committing(target) as partial, opener(partial, "wt", encoding="utf-8") as file:
        return sum(bool(file.write(json.dumps(record) + "\n")) for record in records)
