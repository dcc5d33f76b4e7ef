"""Writes a store's decisions as JSON Lines, for the user."""

import collections
import gzip
import json
from pathlib import Path
from typing import Any

from mixture_agents.data.table_format import BOOKKEEPING, MAX_COLUMNS
from mixture_agents.serving.store import Store
from multi_component.errors import UserError
from multi_component.harness import storage


def write(store: Store, target: Path) -> tuple[int, int, int]:
    """Counts the rows, older ones that the store has let go, and rare columns that do not fit."""
    if not target.name.lower().removesuffix(".gz").endswith(".jsonl"):
        raise UserError(
            "--write_log is written as JSON Lines: end its name with .jsonl or .jsonl.gz."
        )
    names = collections.Counter(name for record in store.records() for name in record)
    rare = {name for name, _ in names.most_common()[MAX_COLUMNS:]} - set(BOOKKEEPING)
    kept = ({k: v for k, v in each.items() if k not in rare} for each in store.records())
    opener: Any = gzip.open if target.suffix.lower() == ".gz" else open
    target.parent.mkdir(parents=True, exist_ok=True)
    with storage.committing(target) as partial, opener(partial, "wt", encoding="utf-8") as file:
        rows = sum(bool(file.write(json.dumps(record) + "\n")) for record in kept)
    return rows, store.counts["rows_pruned"], len(rare)
