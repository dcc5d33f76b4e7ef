"""A log's rows in a run's own terms: arms by index, and the keys that the ledger knows them by."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.bandits import candidate_sets, clusters
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.candidate_sets import CandidateSets
from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.bandits.keys import Keys, comparable
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.data import contexts
from mixture_agents.data.columns import Column, Table
from mixture_agents.data.log import Log, LogChunk
from mixture_agents.data.source import FileSource, Result, Source
from mixture_agents.data.table_format import ACTION, DECISION, LogColumns, TableFormat, find_arms

_MOST_SAMPLED = 65_536
_UNLISTED = "{!r} is not an available action; list it among them, as in hat|cap"
_NO_CANDIDATE = "{!r} is not the id of any candidate that the row may play"


@dataclasses.dataclass(frozen=True)
class Decisions:
    """N logged decisions. `LogChunk` describes the fields that it has too.

    Attributes:
      arm: The index of the played arm, or its place among the candidates; -1 if it is unknown.
      legal: `[N, A]`, the arms that could have been played. With a catalogue, A is 0.
      action: The played arm's name, in the run's spelling if it has one.
      choices: How many arms could have been played.
      candidates: Each row's, if the run has a catalogue.
    """

    contexts: Table
    arm: np.ndarray
    reward: np.ndarray
    propensity: np.ndarray
    legal: np.ndarray
    agent: np.ndarray
    position: np.ndarray
    action: np.ndarray
    choices: np.ndarray
    count: np.ndarray
    candidates: CandidateSets | None = None

    @property
    def is_playable(self) -> np.ndarray:
        """Whether the run could itself have played each row's arm."""
        is_known = self.arm >= 0
        if self.candidates is not None:
            return is_known
        return is_known & self.legal[np.arange(len(self.arm)), self.arm]

    def uncounted(self, most: int) -> "Decisions":
        """Rows that are one decision each: these, or up to `most` of those that they stand for."""
        if (self.count == 1).all():
            return self
        rows = self.take(clusters.resampled(self.count, most))
        return dataclasses.replace(rows, count=np.ones(len(rows.arm)))

    def take(self, rows: Any) -> "Decisions":
        """`rows` are indices."""
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return Decisions(
            **{n: v[rows] if isinstance(v, np.ndarray) else v.take(rows) for n, v in parts.items()}
        )

    def shortlisted(self, draws: np.ndarray) -> "Decisions":
        """With a few of each row's candidates, the played one first. `draws` are `[N]` integers."""
        if self.candidates is None:
            return self
        (retired,) = np.nonzero(self.arm < 0)
        sets = self.candidates.with_only(retired, self.action[retired])
        sets = sets.shortlisted(np.maximum(self.arm, 0), draws)
        return dataclasses.replace(self, arm=0 * self.arm, candidates=sets)


def open_file(
    path: Path, names: LogColumns, metadata: BanditMetadata, form: TableFormat
) -> FileSource:
    return FileSource(path, [names.action or ACTION, DECISION], metadata.known_columns, form)


def read(
    source: Source, names: LogColumns, metadata: BanditMetadata, weight: str | None = None
) -> Log:
    """The source as a log for that run. A table's labels are never a feature of its logs."""
    known = metadata.encoding.types if metadata.encoding else None
    aliases = metadata.arms.name_offers(source.offers or {})
    never, arm_types = [metadata.label] if metadata.label else [], metadata.arm_types(metadata.arms)
    first = min(metadata.positions.seen, default=None)
    if weight in (None, metadata.weight):  # A later log may well have a row for each decision.
        weight = metadata.weight if source.sample.find(metadata.weight or ACTION) else None
    return Log(source, names, known, aliases, never, arm_types, first, weight)


class LoggedDecisions:
    """Reads a log any number of times. One in memory is parsed only once."""

    def __init__(self, log: Log, arms: Arms | Catalogue, metadata: BanditMetadata) -> None:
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
        width = max(width, len(self._arms.names) if isinstance(self._arms, Arms) else 1)
        return self.log.map(lambda chunk: function(*self._resolve(chunk)), width)

    def __iter__(self) -> Iterator[tuple[Decisions, Keys]]:
        return self.map(lambda *chunk: chunk)

    def sample(self) -> Decisions:
        """An even spread of the rows that have a reward and an arm that the run knows."""
        is_file = self.log.source.is_file
        rows, _ = self._resolve(self.log.read_sample()) if is_file else self._in_memory[0]
        rows = rows.take(np.flatnonzero(~np.isnan(rows.reward) & (rows.arm >= 0)))
        return rows.uncounted(_MOST_SAMPLED)

    @functools.cached_property
    def _in_memory(self) -> list[tuple[Decisions, Keys]]:
        return list(self.log.map(self._resolve, 1))

    def _resolve(self, chunk: LogChunk) -> tuple[Decisions, Keys]:
        rows = len(chunk.places)
        if isinstance(self._arms, Arms):
            decisions, number = self._among_arms(chunk, self._arms)
        else:
            decisions, number = self._among_candidates(chunk, self._arms)
        decision = [*comparable(chunk.contexts.by_name(), self._keyed, rows), number]
        decision += [chunk.count] * bool(self.log.weight_column)
        # A share changes as the file grows, and so must not identify a row.
        propensity = np.ones(rows) if self.log.stand_in else chunk.propensity
        return decisions, Keys.of(chunk.places, decision, chunk.reward, propensity, chunk.ids)

    def _among_arms(self, chunk: LogChunk, arms: Arms) -> tuple[Decisions, np.ndarray]:
        """The rows, and the number by which the ledger knows each one's arm."""
        form, rows = self.log.form, len(chunk.places)
        arm = arms.indices(chunk.action.distinct, form)[chunk.action.codes]
        available = contexts.as_available(chunk.listed) if chunk.listed else chunk.available
        legal = arms.offered(available, rows, form)
        choices = legal.sum(axis=1)
        if available is not None:
            sizes = np.array([len(set(names or ())) for names in available.lists])[available.codes]
            unlisted = (sizes > 0) & (arm >= 0) & ~legal[np.arange(rows), arm]
            chunk.refuse_action(unlisted, _UNLISTED.format)
            choices = np.maximum(choices, sizes)
        action = np.where(arm < 0, chunk.action.values, np.array([*arms.names, ""], object)[arm])
        return _decisions(chunk, arm, legal, action, choices), arm

    def _among_candidates(self, chunk: LogChunk, arms: Catalogue) -> tuple[Decisions, np.ndarray]:
        form, rows, action = self.log.form, len(chunk.places), chunk.action.values
        sets = candidate_sets.of_requests(arms, chunk.listed, chunk.available, rows, form)
        arm = sets.places(action, form)
        is_lost, is_found = (arm < 0) & chunk.action.filled, arm >= 0
        if chunk.listed is not None:
            chunk.refuse_action(is_lost & (chunk.listed.count > 0), _NO_CANDIDATE.format)
        if chunk.available is not None:
            is_item = arms.indices(chunk.action.distinct, form)[chunk.action.codes] >= 0
            chunk.refuse_action(is_lost & is_item, _UNLISTED.format)
        action[is_found] = sets.ids[(sets.start + arm)[is_found]]
        [number] = comparable({ACTION: Column.of_texts(ACTION, action.tolist())}, [ACTION], rows)
        if arms.numbered:
            earlier = find_arms(action, arms.numbered, form.match_case)
            number = np.where(earlier < 0, number, earlier)
        decisions = _decisions(chunk, arm, np.zeros((rows, 0), bool), action, sets.count)
        return dataclasses.replace(decisions, candidates=sets), number


def _decisions(
    chunk: LogChunk, arm: np.ndarray, legal: np.ndarray, action: np.ndarray, choices: np.ndarray
) -> Decisions:
    outcome, rest = (chunk.reward, chunk.propensity), (action, choices, chunk.count)
    return Decisions(chunk.contexts, arm, *outcome, legal, chunk.agent, chunk.position, *rest)
