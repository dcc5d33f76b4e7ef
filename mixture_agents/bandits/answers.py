"""Gives a table in memory back with its decisions, for `Bandit` and for the server."""

import dataclasses
from typing import Any

import numpy as np

from mixture_agents.bandits import given_arms, prediction, requests
from mixture_agents.bandits.deciding import Decider, Seeds
from mixture_agents.bandits.export import BanditPolicy
from mixture_agents.bandits.keys import DecisionIds
from mixture_agents.bandits.requests import Requests
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data import frames
from mixture_agents.data.memory import MemoryReader
from mixture_agents.data.table_format import DECIDED, POSITION


class Contexts:
    """A caller's table, of any kind that `Bandit.decide` takes."""

    def __init__(self, table: Any, known: Any, settings: BanditSettings) -> None:
        self.frame, self.names = frames.as_frame(table, known), settings.log_columns
        self.reader = MemoryReader(self.frame, "The context", settings.form)

    def requests(self, policy: BanditPolicy) -> Requests:
        """Checks the rows, and encodes them."""
        types = policy.encoder.encoding.types if self.frame.rows else {}
        table = self.reader.table(types)
        self.reader.check_still_text(types)
        return requests.of(policy, table, requests.offered(self.reader, policy.metadata, {}))


@dataclasses.dataclass(frozen=True)
class Answerer:
    """One stream of decisions: it draws from `seeds`, and issues `ids`."""

    seeds: Seeds
    ids: DecisionIds = dataclasses.field(default_factory=DecisionIds)

    def __call__(self, policy: BanditPolicy, decider: Decider, given: Contexts, top_k: int) -> Any:
        asked, frame, is_ranked = given.requests(policy), given.frame, top_k > 1
        stale = prediction.stale_columns(
            given.reader, policy.metadata.columns, given.names, is_ranked
        )
        found = decider(asked.batches(), self.seeds, top_k)
        entries, rows = asked.entries(found.row, found.arm), len(found.row)
        columns = (
            given_arms.of_entries(asked, entries, policy.metadata.arm_type),
            # Rounded as in a file, since float32's last digits mean nothing.
            np.array([float(f"{value:.6g}") for value in found.propensity.tolist()]),
            found.agent,
            np.array(self.ids.take(rows, is_ranked), object),
            np.full(rows, policy.version, object),
        )
        added = dict(zip(DECIDED, columns, strict=True))
        kept = [index for index in range(len(frame.names)) if index not in stale]
        if is_ranked:
            return frame.take(found.row).rebuild(added | {POSITION: found.position}, kept)
        return frame.rebuild(added, kept)
