"""A log's rows in a run's own terms: arms by index, and the keys that the ledger knows them by."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.keys import Keys, comparable
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.data.columns import Table
from mixture_agents.data.log import Log, LogChunk
from mixture_agents.data.source import FileSource, Result, Source
from mixture_agents.data.table_format import ACTION, DECISION, LogColumns, TableFormat

_UNLISTED = "{!r} is not an available action; list it among them, as in hat|cap"


@dataclasses.dataclass(frozen=True)
class Decisions:
    """N logged decisions. `LogChunk` describes the fields that it has too.

    Attributes:
      arm: The index of the played arm, or -1 if the run does not know it.
      legal: `[N, A]`, the arms that could have been played.
    """

    contexts: Table
    arm: np.ndarray
    reward: np.ndarray
    propensity: np.ndarray
    legal: np.ndarray
    agent: np.ndarray

    def take(self, rows: np.ndarray) -> "Decisions":
        rest = (self.arm, self.reward, self.propensity, self.legal, self.agent)
        return Decisions(self.contexts.take(rows), *(values[rows] for values in rest))


def open_file(
    path: Path, names: LogColumns, metadata: BanditMetadata, form: TableFormat
) -> FileSource:
    return FileSource(path, [names.action or ACTION, DECISION], metadata.known_columns, form)


def read(source: Source, names: LogColumns, metadata: BanditMetadata) -> Log:
    """The source as a log for that run. A table's labels are never a feature of its logs."""
    known = metadata.encoding.types if metadata.encoding else None
    aliases = metadata.arms.name_offers(source.offers or {})
    return Log(source, names, known, aliases, [metadata.label] if metadata.label else [])


class LoggedDecisions:
    """Reads a log any number of times. One in memory is parsed only once."""

    def __init__(self, log: Log, arms: Arms, metadata: BanditMetadata) -> None:
        self.log, self._arms = log, arms
        # The first columns alone identify a row, so a log is still known when it gains more.
        if metadata.encoding:
            self._keyed = [n for n, column in metadata.encoding.columns.items() if not column.late]
        else:
            self._keyed = list(log.sample.by_name())

    def map(
        self, function: Callable[[Decisions, Keys], Result], width: int = 1
    ) -> Iterator[Result]:
        """The function's result for each chunk, in order. `width` is as in `Source.map`."""
        if not self.log.source.is_file:
            return (function(*chunk) for chunk in self._in_memory)
        width = max(width, len(self._arms.names))
        return self.log.map(lambda chunk: function(*self._resolve(chunk)), width)

    def __iter__(self) -> Iterator[tuple[Decisions, Keys]]:
        return self.map(lambda *chunk: chunk)

    def sample(self) -> Decisions:
        """An even spread of the rows that have a reward and an arm that the run knows."""
        is_file = self.log.source.is_file
        rows, _ = self._resolve(self.log.read_sample()) if is_file else self._in_memory[0]
        return rows.take(np.flatnonzero(~np.isnan(rows.reward) & (rows.arm >= 0)))

    @functools.cached_property
    def _in_memory(self) -> list[tuple[Decisions, Keys]]:
        return list(self.log.map(self._resolve, 1))

    def _resolve(self, chunk: LogChunk) -> tuple[Decisions, Keys]:
        form, rows = self.log.form, len(chunk.places)
        arm = self._arms.indices(chunk.action.distinct, form)[chunk.action.codes]
        legal = self._arms.offered(chunk.available, rows, form)
        if chunk.available is not None:
            lists, codes = chunk.available
            unlisted = np.array([names is not None for names in lists], bool)[codes] & (arm >= 0)
            unlisted &= ~legal[np.arange(rows), arm]
            chunk.refuse_action(unlisted, _UNLISTED.format)
        decision = [*comparable(chunk.contexts.by_name(), self._keyed, rows), arm]
        # A share changes as the file grows, and so must not identify a row.
        propensity = np.ones(rows) if self.log.stand_in else chunk.propensity
        keys = Keys.of(chunk.places, decision, chunk.reward, propensity, chunk.ids)
        return Decisions(
            chunk.contexts, arm, chunk.reward, chunk.propensity, legal, chunk.agent
        ), keys
