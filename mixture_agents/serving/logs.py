"""A store's settled decisions as JSON Lines: for the user, and from replicas to the trainer."""

import collections
import contextlib
import gzip
import json
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mixture_agents.data.table_format import BOOKKEEPING, DECISION, MAX_COLUMNS, REWARD
from mixture_agents.serving.store import CONSUMED, Record, Store, StoreReader
from multi_component.errors import UserError
from multi_component.harness import storage

_MOST_ROWS, _MOST_BYTES = 4096, 4_000_000


def write(folder: Path, target: Path) -> tuple[int, int, int]:
    """Counts the rows, older ones that the store has let go, and rare columns that do not fit."""
    if not target.name.lower().removesuffix(".gz").endswith(".jsonl"):
        raise UserError(
            "--write_log is written as JSON Lines: end its name with .jsonl or .jsonl.gz."
        )
    if not any(folder.glob("*.sqlite")):
        raise UserError(f"Nothing has been served from {folder}.")

    def records(store: StoreReader, after: int = 0) -> Iterator[Record]:
        while (found := store.settled(after, _MOST_ROWS, _MOST_BYTES))[0]:
            yield from found[0]
            after = found[1]

    with contextlib.closing(StoreReader(folder)) as store:
        names = collections.Counter(name for record in records(store) for name in record)
        rare = {name for name, _ in names.most_common()[MAX_COLUMNS:]} - set(BOOKKEEPING)
        kept = ({k: v for k, v in record.items() if k not in rare} for record in records(store))
        return _write(target, kept), store.counts().get("rows_pruned", 0), len(rare)


def hand_over(store: Store, inbox: Path, most_bytes: float) -> bool:
    """Writes a replica's next rows to the inbox, unless that is full. Returns whether it did.

    After a crash some may be written twice. They are known by their ids, and count once.
    """
    records, last = store.settled(store.counts().get(CONSUMED, 0), _MOST_ROWS, _MOST_BYTES)
    if not records or sum(path.stat().st_size for path in waiting(inbox)) > most_bytes:
        return False
    _write(inbox / f"{last:012d}-{uuid.uuid4().hex[:12]}.jsonl", records)
    with store.transaction():
        store.set_counts({CONSUMED: last})
    return True


def waiting(inbox: Path) -> list[Path]:
    return sorted(inbox.glob("*.jsonl"))


def take_in(store: Store, path: Path, now: float) -> None:
    """Moves a replica's log into the trainer's store. One that is not such a log is set aside."""
    try:
        records = [json.loads(line) for line in path.read_bytes().splitlines()]
        records = [r | {DECISION: r[DECISION] + "", REWARD: float(r[REWARD]) + 0} for r in records]
    except (ValueError, KeyError, TypeError) as error:
        path.rename(path.with_suffix(".refused"))
        raise UserError(f"{path} is not a replica's log, and is set aside: {error!r}.") from error
    with store.transaction():
        store.add_settled(records, now)
    path.unlink()


def _write(target: Path, records: Iterable[Record]) -> int:
    opener: Any = gzip.open if target.suffix.lower() == ".gz" else open
    target.parent.mkdir(parents=True, exist_ok=True)
    with storage.committing(target) as partial, opener(partial, "wt", encoding="utf-8") as file:
        return sum(bool(file.write(json.dumps(record) + "\n")) for record in records)
