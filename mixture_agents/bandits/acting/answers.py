"""Gives a table in memory back with its decisions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mixture_agents.bandits.acting import requests
from mixture_agents.bandits.acting.ids import DecisionIds
from mixture_agents.bandits.acting.snapshot import Decisions, Requests, Snapshot
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data.table_format import DECIDED, POSITION
from mixture_agents.data.tables import frames
from mixture_agents.data.tables.memory import MemoryReader


class Contexts:
    """A caller's table, of any kind that `Bandit.decide` takes."""

    def __init__(self, table: Any, snapshot: Snapshot, settings: BanditSettings) -> None:
        encoding = snapshot.encoder.encoding
        self.frame = frames.as_frame(table, encoding.columns, encoding.listed)
        self.reader = MemoryReader(self.frame, "The context", settings.form)
        self._names = settings.log_columns

    def requests(self, snapshot: Snapshot) -> Requests:
        """Checks the rows, and encodes them."""
        types = snapshot.encoder.encoding.types if self.frame.rows else {}
        table = self.reader.table(types)
        self.reader.check_still_text(types)
        return snapshot.requests(table, requests.offered(self.reader, snapshot, {}))

    def answered(
        self,
        asked: Requests,
        decide: Callable[[], tuple[Decisions, dict[str, np.ndarray]]],
        ids: DecisionIds,
        top_k: int,
    ) -> Any:
        """Returns the caller's table with the decisions added as columns.

        `decide` returns the decisions, and any columns to add besides the usual ones.
        """
        snapshot, frame, is_ranked = asked.snapshot, self.frame, top_k > 1
        known = snapshot.encoder.encoding.columns
        stale = requests.stale_columns(self.reader, known, self._names, is_ranked)
        found, more = decide()
        stale |= {index for name in more for index in self.reader.find(name)}
        chances, which = np.unique(found.propensity, return_inverse=True)
        columns = (
            asked.as_given(found.entry),
            np.array(list(map(rounded, chances.tolist())), float)[which],
            found.agent,
            np.array(ids.take(len(which), is_ranked), object),
            np.full(len(which), snapshot.version, object),
        )
        added = dict(zip(DECIDED, columns, strict=True)) | more
        kept = [index for index in range(len(frame.names)) if index not in stale]
        if is_ranked:
            return frame.take(found.row).rebuild(added | {POSITION: found.position}, kept)
        return frame.rebuild(added, kept)


def rounded(propensity: float) -> float:
    """Rounds to six digits, as a file does, since float32's last digits are noise."""
    return float(f"{propensity:.6g}")
