"""A log's rows in a run's own terms, with the keys that the ledger knows them by."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mixture_agents.bandits import clusters
from mixture_agents.bandits.arms import candidate_sets
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.arms.candidate_sets import CandidateSets
from mixture_agents.bandits.learning.keys import Keys, arm_numbers, comparable
from mixture_agents.bandits.models.reward_model import replaced
from mixture_agents.data.columns import Table
from mixture_agents.data.logs.log import Log, LogChunk
from mixture_agents.data.tables.source import Result
from multi_component.caching import cached_property

_MOST_SAMPLED = 65_536
_UNLISTED = "{!r} is not an available action; list it among them, as in hat|cap"
_NO_CANDIDATE = "{!r} is not the id of any candidate that the row may play"


@dataclasses.dataclass(frozen=True, eq=False)
class LoggedRows:
    """N logged decisions. `LogChunk` describes the fields that it has too.

    Attributes:
      action: The played arm's name, in the run's spelling if it has one.
      place: Its place among the row's candidates; -1 if the run could not have played it.
      is_known: Whether it is a candidate, or one of the run's arms, live or not.
      choices: How many arms could have been played.
      candidates: Each row's; None if each had every live arm.
      step: The step at which each is learnt, once that is known.
      is_held: Whether each was the holdout's; None if the log has no such column.
      holdout: The holdout's share at the time, or NaN for a row of neither group; likewise.
      lists_none: Whether each left `available_actions` empty; likewise.
    """

    contexts: Table
    action: np.ndarray
    place: np.ndarray
    is_known: np.ndarray
    reward: np.ndarray
    propensity: np.ndarray
    agent: np.ndarray
    position: np.ndarray
    choices: np.ndarray
    count: np.ndarray
    candidates: CandidateSets | None = None
    step: Any = None
    is_held: Any = None
    holdout: Any = None
    lists_none: Any = None

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def held(self) -> np.ndarray:
        """Which rows were the holdout's. Their arm was not drawn, so they cannot be reweighted."""
        return np.zeros(len(self), bool) if self.is_held is None else self.is_held

    def without_holdout(self) -> "LoggedRows":
        return self.take(np.flatnonzero(~self.held)) if self.held.any() else self

    def take(self, rows: Any) -> "LoggedRows":
        """Returns the rows at those indices."""
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return LoggedRows(
            **{n: v[rows] if isinstance(v, np.ndarray) else v.take(rows) for n, v in parts.items()}
        )

    def followed_by(self, other: "LoggedRows", arms: Arms) -> "LoggedRows":
        parts: dict[str, Any] = {
            n: np.append(v, getattr(other, n))
            for n, v in vars(self).items()
            if type(v) is np.ndarray and getattr(other, n) is not None
        }
        if self.candidates or other.candidates:
            one, two = self.among(arms), other.among(arms)
            parts |= {"place": np.append(one.place, two.place)}
            parts |= {"candidates": one.candidates.followed_by(two.candidates)}  # type: ignore
        return LoggedRows(self.contexts.followed_by(other.contexts), **parts)

    def numbered(self, first: int) -> "LoggedRows":
        return dataclasses.replace(self, step=first + np.arange(len(self)))

    def corrected(self, other: "LoggedRows") -> "LoggedRows":
        """Returns a copy that has the rewards of `other`, for the rows with the same `step`."""
        reward, _ = replaced(self.reward, self.step, other.step, other.reward)
        return dataclasses.replace(self, reward=reward)

    def compact(self) -> "LoggedRows":
        """Returns a copy that holds no data of the larger table that these rows came from."""
        columns = [column.with_values(column.values) for column in self.contexts.columns]
        sets = self.candidates and self.candidates.followed_by(self.candidates.take(slice(0)))
        return dataclasses.replace(self, contexts=Table(columns, len(self)), candidates=sets)

    def uncounted(self, most: int) -> "LoggedRows":
        """Rows of weight 1: these, or a resample of up to `most` by their weights."""
        if (self.count == 1).all():
            return self
        rows = self.take(clusters.resampled(self.count, most))
        return dataclasses.replace(rows, count=np.ones(len(rows)))

    def among(self, arms: Arms) -> "LoggedRows":
        """Returns a copy in which every row lists its candidates.

        A row that listed none gets the live arms, or the played arm if none is live.
        """
        rows = self
        if self.candidates is None:
            sets, place = CandidateSets.of_all(arms, len(self)), arms.live_places(self.action)
            rows = dataclasses.replace(self, candidates=sets, place=place)
        (empty,) = np.nonzero((sets := rows.candidates).count == 0)  # type: ignore
        return dataclasses.replace(rows, candidates=sets.with_only(empty, self.action[empty]))

    def shortlisted(self, arms: Arms, draws: np.ndarray) -> "LoggedRows":
        """With a few of each row's candidates, the played one first. `draws` are `[N]` integers."""
        rows = self.among(arms)
        (lost,) = np.nonzero(rows.place < 0)
        sets = rows.candidates.with_only(lost, self.action[lost])  # type: ignore[union-attr]
        sets = sets.shortlisted(np.maximum(rows.place, 0), draws)
        return dataclasses.replace(self, place=0 * self.place, candidates=sets)


class RunLog:
    """Reads a log any number of times. One in memory is parsed only once.

    Args:
      log: Its columns.
      arms: Those that the run has, or will have with this log.
      keyed: The columns that identify a row.
      numbered: As in `Ledger`.
    """

    def __init__(self, log: Log, arms: Arms, keyed: Sequence[str], numbered: Sequence[str]) -> None:
        self.log, self.arms, self._keyed, self._numbered = log, arms, keyed, numbered

    def map(
        self, function: Callable[[LoggedRows, Keys], Result], width: int = 1
    ) -> Iterator[Result]:
        """The function's result for each chunk, in order. `width` is as in `Source.map`."""
        if not self.log.source.is_file:
            return (function(*chunk) for chunk in self._in_memory)
        return self.log.map(lambda chunk: function(*self._resolve(chunk)), width)

    def __iter__(self) -> Iterator[tuple[LoggedRows, Keys]]:
        return self.map(lambda *chunk: chunk)

    @cached_property
    def sample(self) -> LoggedRows:
        """An even spread of the rows that have a reward and an arm that the run knows."""
        is_file = self.log.source.is_file
        rows, _ = self._resolve(self.log.read_sample()) if is_file else self._in_memory[0]
        return rows.take(np.flatnonzero(~np.isnan(rows.reward) & rows.is_known)).uncounted(
            _MOST_SAMPLED
        )

    @cached_property
    def _in_memory(self) -> list[tuple[LoggedRows, Keys]]:
        return list(self.log.map(self._resolve, 1))

    def _resolve(self, chunk: LogChunk) -> tuple[LoggedRows, Keys]:
        rows, form = self._rows(chunk), self.log.form
        decision = comparable(chunk.contexts.by_name(), self._keyed, len(rows))
        decision += [arm_numbers(rows.action, self._numbered, form.match_case)]
        decision += [chunk.count] * bool(self.log.weight_column)
        # A share changes as the file grows, and so must not identify a row.
        propensity = np.ones(len(rows)) if self.log.stand_in else chunk.propensity
        return rows, Keys.of(chunk.places, decision, chunk.reward, propensity, chunk.ids)

    def _rows(self, chunk: LogChunk) -> LoggedRows:
        arms, form, codes, size = self.arms, self.log.form, chunk.action.codes, len(chunk.places)
        known, names = arms.indices(chunk.action.distinct, form), chunk.action.distinct.copy()
        names[known >= 0] = arms.ids[known[known >= 0]]
        action, is_arm = names[codes], (known >= 0)[codes]
        sets = candidate_sets.of_requests(arms, chunk.listed, chunk.available, size, form)
        lists_none = None
        if sets is None:
            place, choices = arms.live_places(names)[codes], np.full(size, len(arms.playable))
        else:
            place, choices = sets.places(chunk.action.values, form), sets.count
            is_lost = (place < 0) & chunk.action.filled
            if chunk.listed is not None:
                chunk.refuse_action(is_lost & (chunk.listed.count > 0), _NO_CANDIDATE.format)
            if chunk.available is not None:
                lists = np.array([names is not None for names in chunk.available.lists])
                lists_none = ~lists[chunk.available.codes]
                chunk.refuse_action(is_lost & is_arm & ~lists_none, _UNLISTED.format)
            action[place >= 0] = sets.ids[(sets.start + place)[place >= 0]]
            is_arm |= (place >= 0) & (chunk.listed is not None)
        outcome = chunk.reward, chunk.propensity, chunk.agent, chunk.position, choices, chunk.count
        is_held, holdout = chunk.groups
        rest = sets, None, is_held, holdout, lists_none
        return LoggedRows(chunk.contexts, action, place, is_arm, *outcome, *rest)
