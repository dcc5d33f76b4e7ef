"""Takes in what the replicas of release 0.1.0 have left in a run: their inbox, and their stores."""

import contextlib
import dataclasses
import itertools
import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from mixture_agents.data.table_format import DECIDED, DECISION, MAX_POSITION, POSITION, REWARD
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.sqlite.database import held, lacks_default_rewards
from mixture_agents.serving.sqlite.store import SqliteStore
from mixture_agents.serving.store import CONSUMED, Record, Request
from multi_component.errors import UserError
from multi_component.harness import storage

_OF_A_DECISION = (*DECIDED, POSITION, REWARD)


def take_in(store: SqliteStore, settings: ServiceSettings) -> None:
    """Each is deleted once the store has it. A row that comes twice is known by its id."""
    serving, before = settings.run.serving, store.counts["decisions"]
    for path in sorted(serving.glob("inbox/*.jsonl")):
        store.merge(_requests(_records_in(path)))
        path.unlink()
    with contextlib.suppress(OSError):  # It is not there, or has a file that is not ours.
        (serving / "inbox").rmdir()
    for folder in sorted(path.parent for path in serving.glob("replica_*/decisions.sqlite")):
        if folder.resolve() != settings.store_folder.resolve():
            own = dataclasses.replace(settings, store=folder)
            with held(folder, "a replica"), contextlib.closing(SqliteStore(own)) as replica:
                store.merge(_requests(replica.records(replica.counts[CONSUMED])))
            storage.discard(folder)
    if taken := store.counts["decisions"] - before:
        logging.getLogger("mixture_agents").warning("Took in %d decisions of replicas.", taken)


def needs_default_reward(settings: ServiceSettings) -> bool:
    """Whether it has a store whose open decisions will get the settings' default reward."""
    folders = [settings.store_folder, *settings.run.serving.glob("replica_*")]
    return any(map(lacks_default_rewards, folders))


def _records_in(path: Path) -> list[Record]:
    try:
        records = [json.loads(line) for line in path.read_bytes().splitlines()]
        return [
            r | {DECISION: r[DECISION].encode().decode(), REWARD: float(r[REWARD])} for r in records
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a replica's log ({error!r}): move it away.") from error


def _requests(records: Iterable[Record]) -> Iterator[Request]:
    """Neighbours with one context share it, as the positions of a ranking do."""

    def context(record: Record) -> Record:
        return {name: cell for name, cell in record.items() if name not in _OF_A_DECISION}

    for shared, own in itertools.groupby(records, context):
        decisions = [{k: r[k] for k in _OF_A_DECISION if k in r} for r in own]
        for start in range(0, len(decisions), MAX_POSITION):
            yield Request(shared, decisions[start : start + MAX_POSITION])
