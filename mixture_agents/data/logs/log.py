"""A log: contexts, each with the action that was played, its propensity and its reward."""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from mixture_agents.data.columns import NUMBER, Column, ColumnType, Table
from mixture_agents.data.logs import candidates, contexts
from mixture_agents.data.logs.candidates import Listed
from mixture_agents.data.logs.contexts import Available
from mixture_agents.data.logs.holdouts import HoldoutColumns
from mixture_agents.data.table_format import (
    ACTION,
    AGENT,
    AVAILABLE,
    DECISION,
    MAX_ITEMS,
    MAX_POSITION,
    POSITION,
    PROPENSITY,
    REWARD,
    VERSION,
    LogColumns,
    arm_key,
    fold,
    too_many_arms,
)
from mixture_agents.data.tables.reader import Reader
from mixture_agents.data.tables.source import Result, Source
from multi_component.errors import UserError

_NEVER_FEATURES = (AGENT, DECISION, VERSION, AVAILABLE)
# The ids of our own decisions of one arm, from `Bandit` or `mixture-predict` and from the export.
_UNRANKED_ID = re.compile(r"(d[0-9a-f]{16}|r\d{20})-\d+")
RANKED_ID = re.compile(r"k([0-9a-f]{16})-(\d{1,5})")
_NAMES_A_REQUEST = re.compile(r"request|(request|impression|slate|ranking)[-_ ]?id")
_NAMES_A_WEIGHT = re.compile(
    r"(sample|row|n|num)?[-_ ]?(weights?|counts?|impressions|decisions|freq(uency)?)|n"
)
_MOST_WEIGHT = 1e15
NO_POSITION = -1


@dataclasses.dataclass(frozen=True)
class LogChunk:
    """N checked rows. One whose reward has not arrived has NaN for it, and may lack the rest.

    Attributes:
      places: Each row's position in the source.
      contexts: The columns to learn from.
      action: The name of the played arm.
      reward: In the user's units.
      propensity: The probability with which the action was played.
      available: The arms that could have been played, if the log says.
      listed: Each row's candidates, if the log has them.
      position: Where the arm was shown, or `NO_POSITION`.
      agent: The sub-agent that the log names, or NaN.
      ids: Each `decision_id`, if the log has them.
      request: What names each row's request, if a ranked log has such a column.
      count: The decisions that each row stands for. One that stands for none has no reward.
      refuse_action: `Reader.refuse` for the column of actions.
      groups: What `HoldoutColumns.read` gives.
    """

    places: np.ndarray
    contexts: Table
    action: Column
    reward: np.ndarray
    propensity: np.ndarray
    available: Available | None
    listed: Listed | None
    position: np.ndarray
    agent: np.ndarray
    ids: np.ndarray | None
    request: Column | None
    count: np.ndarray
    refuse_action: Callable[[np.ndarray, Callable[[str], str]], None]
    groups: tuple[np.ndarray, np.ndarray] | tuple[None, None]


class Log:
    """Finds a log's columns in a source, and checks its rows as they are read.

    Args:
      source: The rows. The caller closes it.
      names: The user's names for the action, the reward and the propensity.
      known: The columns of the run that will read it; None if it has learnt nothing yet.
      aliases: The arms' names, for the keys in Vowpal Wabbit's formats.
      never_features: More columns that are no part of a context.
      arm_types: The features that the run knows its arms by.
      first_position: The lowest that the run has learnt from, if it has any.
      weight: The column that says how many decisions each row stands for.
      holdout: The share of the run's holdout, if it has one.

    Attributes:
      sample: The contexts of an even spread of the rows, with any columns that are new.
      stand_in: One of `STAND_INS`, if the log has no propensities. Each is then its arm's share.
      unused: For each new column that cannot be read, the reason.
      listed: The candidates of the sample, if the log has any.
      weight_column: `weight`, as the log spells it.
      weight_hints: With no `weight`, a sentence for each column that might be one.
    """

    def __init__(
        self,
        source: Source,
        names: LogColumns,
        known: Mapping[str, ColumnType] | None,
        aliases: Mapping[str, str],
        never_features: Collection[str] = (),
        arm_types: Mapping[str, ColumnType] | None = None,
        first_position: int | None = None,
        weight: str | None = None,
        holdout: float | None = None,
    ) -> None:
        self.source, self.aliases, reader = source, aliases, source.sample
        self.name, self.form = reader.source, reader.form
        self._at = names.locate(reader, or_usual=source.offers is not None or not source.is_file)
        if not source.rows and source.is_file:
            raise UserError(f"{self.name} has no rows.")
        self.stand_in = None if PROPENSITY in self._at else names.propensity
        self._weight_at = _find_weights(reader, weight, self._at.values(), known or {})
        self.weight_column = None if self._weight_at is None else reader.names[self._weight_at]
        self._shares = self._count_shares() if self.stand_in else {}
        taken = {*self._at.values(), self._weight_at, *map(reader.optional, _NEVER_FEATURES)}
        self._position_at = _find_positions(reader, taken, known or {}, first_position is not None)
        self._first_position, self.is_ranked = first_position, self._position_at is not None
        named = (i for i, name in enumerate(reader.names) if _NAMES_A_REQUEST.fullmatch(fold(name)))
        self._request_at = next(named, None) if self.is_ranked else None
        has_zero = self._position_at is not None and 0 in reader.numbers([self._position_at])[0]
        self._position_shift = int(has_zero and bool(first_position))
        self._candidates_at = candidates.position(reader, known or {})
        self._groups = groups = HoldoutColumns.find(reader, known or {}, holdout)
        taken |= {self._position_at, self._candidates_at, groups.at, groups.default_at}
        if known is None and source.is_file:
            reader.check_options()  # type: ignore[attr-defined]
            self.sample, self.unused = reader.table(reader.others(taken)), dict[str, str]()
        else:
            outcomes = (ACTION, REWARD, PROPENSITY, *never_features)
            taken |= {index for name in outcomes for index in reader.find(name)}
            self.sample, self.unused = reader.with_new_columns(known or {}, taken)
            reader.check_still_text(known or {})
        self._types = contexts.fixed_types(self.sample, known or {})
        self.weight_hints = {} if weight else _weight_hints(self.sample, source.is_file)
        self.listed: Listed | None = None
        if self._candidates_at is not None:
            arm_types = arm_types or {}
            self.listed = candidates.read(reader, self._candidates_at, arm_types, with_new=True)
            self.unused |= self.listed.unused
            found = contexts.fixed_types(self.listed.features, arm_types)
            self._arm_types = contexts.optional({**arm_types, **found})

    @property
    def action_column(self) -> str:
        return self.source.sample.names[self._at[ACTION]]

    @property
    def lacks_positions(self) -> bool:
        """Whether it has places of our own rankings, and no column that says which they were."""
        reader = self.source.sample
        at = None if self.is_ranked else reader.optional(DECISION)
        return at is not None and any(map(RANKED_ID.fullmatch, reader.text(at).distinct))

    def played(self) -> list[str]:
        """The different actions."""
        return self._distinct(self._at[ACTION], in_lists=False)

    def ever_offered(self) -> list[str]:
        """The different names among the available actions."""
        index = self.source.sample.optional(AVAILABLE)
        return [] if index is None else self._distinct(index, in_lists=True)

    def allows_any_action(self) -> bool:
        """Whether it has Vowpal Wabbit's single-line examples that list no actions."""
        reader = self.source.sample
        index = reader.optional(AVAILABLE) if self.source.offers else None
        return index is not None and not reader.text(index).filled.all()

    def map(self, function: Callable[[LogChunk], Result], width: int) -> Iterator[Result]:
        """The function's result for each chunk, in order. `width` is as in `Source.map`."""
        return self.source.map(lambda reader, start: function(self._read(reader, start)), width)

    def read_sample(self) -> LogChunk:
        return self._read(self.source.sample, 0)

    def _read(self, reader: Reader, start: int) -> LogChunk:
        count, action = self._counts(reader), reader.text(self._at[ACTION])
        reward = np.where(count > 0, self._rewards(reader), np.nan)
        if self.stand_in:
            keys = (arm_key(text, self.form.match_case) for text in action.distinct)
            propensity = np.array([self._shares.get(key, np.nan) for key in keys])[action.codes]
        else:
            propensity = self._propensities(reader, reward)
        refuse_action = functools.partial(reader.refuse, self._at[ACTION])
        refuse_action(
            ~np.isnan(reward) & ~action.filled, lambda _: "there is a reward but no action"
        )
        named = np.array([self.aliases.get(text) or text for text in action.distinct], object)
        agent, ids = reader.optional(AGENT), reader.optional(DECISION)
        return LogChunk(
            places=start + np.arange(len(reward)),
            contexts=self.sample if reader is self.source.sample else reader.table(self._types),
            action=dataclasses.replace(action, distinct=named),
            reward=reward,
            propensity=propensity,
            available=contexts.available(reader, self.aliases),
            listed=self._listed(reader),
            position=self._positions(reader),
            agent=np.full(len(reward), np.nan) if agent is None else reader.numbers([agent])[0],
            ids=None if ids is None else reader.text(ids).values,
            request=None if self._request_at is None else reader.text(self._request_at),
            count=count,
            refuse_action=refuse_action,
            groups=self._groups.read(reader),
        )

    def _listed(self, reader: Reader) -> Listed | None:
        if self._candidates_at is None or reader is self.source.sample:
            return self.listed
        return candidates.read(reader, self._candidates_at, self._arm_types, with_new=False)

    def _positions(self, reader: Reader) -> np.ndarray:
        if self._position_at is None:
            return np.full(reader.rows, NO_POSITION, np.int8)
        [values] = reader.numbers([self._position_at])
        fault = f"{{!r}} is not a whole number from 0 to {MAX_POSITION}".format
        reader.refuse(self._position_at, ~_are_positions(values), fault)
        values = values + self._position_shift
        if self._first_position == 0 and (at := reader.optional(DECISION)) is not None:
            ids = reader.text(at)  # Our own rankings count from 1.
            is_ours = np.array([bool(RANKED_ID.fullmatch(own)) for own in ids.distinct])
            values = np.maximum(values - is_ours[ids.codes], 0)
        return np.nan_to_num(values, nan=NO_POSITION).astype(np.int8)

    def _distinct(self, index: int, in_lists: bool) -> list[str]:
        texts = self.source.distinct(index, in_lists, MAX_ITEMS + 1)
        if len(texts) > MAX_ITEMS:
            raise too_many_arms(self.name)
        return [self.aliases.get(text, text) for text in texts]

    def _count_shares(self) -> dict[str, float]:
        """Each arm's share of the decisions, by what its spellings have in common."""
        self.played()  # Refuses a column of ids before they are counted.
        counts: dict[str, float] = collections.defaultdict(float)
        at = self._at[ACTION]
        for action, own in self.source.map(lambda part, _: (part.text(at), self._counts(part)), 1):
            rows = np.bincount(np.asarray(action.codes), own, len(action.distinct))
            for text, count in zip(action.distinct, rows.tolist(), strict=True):
                counts[arm_key(text, self.form.match_case)] += count * bool(text)
        total = sum(counts.values())
        return {key: count / total for key, count in counts.items() if count}

    def _counts(self, reader: Reader) -> np.ndarray:
        if self._weight_at is None:
            return np.ones(reader.rows)
        [count] = reader.numbers([self._weight_at])
        fault = f"the weight {{!r}} is not a number from 0 to {_MOST_WEIGHT:g}".format
        reader.refuse(self._weight_at, ~((count >= 0) & (count <= _MOST_WEIGHT)), fault)
        return count

    def _rewards(self, reader: Reader) -> np.ndarray:
        index = self._at[REWARD]
        reward = reader.numbers_or_booleans(index)
        _refuse_non_numbers(reader, index, reward)
        return reward

    def _propensities(self, reader: Reader, reward: np.ndarray) -> np.ndarray:
        index = self._at[PROPENSITY]
        [propensity] = reader.numbers([index])
        _refuse_non_numbers(reader, index, propensity)
        outside = (propensity.astype(np.float32) <= 0) | (propensity > 1)
        reader.refuse(index, outside, "the propensity {} is outside (0, 1]".format)
        lacking = np.isnan(propensity) & ~np.isnan(reward)
        reader.refuse(index, lacking, lambda _: "there is a reward but no propensity")
        return propensity


def _find_weights(
    reader: Reader, name: str | None, taken: Collection[int], features: Collection[str]
) -> int | None:
    if name is None:
        return None
    if not isinstance(name, str):
        raise UserError(f"weight must be the name of a column; got {name!r:.80}.")
    if (index := reader.position(name)) in taken:
        raise UserError(f"The column {name!r} cannot be the weight too.")
    if fold(name) in map(fold, features):
        raise UserError(
            f"The run has learnt {name!r} as a column of the context, and not as a weight: start a "
            "new run, or give the weights' column another name."
        )
    return index


def _weight_hints(contexts: Table, is_file: bool) -> dict[str, str]:
    return {
        column.name: f"The column {column.name!r} is taken for a part of the context. If it says "
        "how many decisions each row stands for, give "
        + (f"--weight={column.name}" if is_file else f"weight={column.name!r}")
        + " from the start."
        for column in contexts.columns
        if column.kind == NUMBER
        and _NAMES_A_WEIGHT.fullmatch(fold(column.name))
        and (column.distinct == np.abs(np.round(column.distinct))).all()
    }


def _find_positions(
    reader: Reader, taken: Collection[int | None], features: Collection[str], is_ranked: bool
) -> int | None:
    """The column `position`, unless it is a feature of that name, such as a footballer's."""
    index, ids, form = reader.optional(POSITION), reader.optional(DECISION), reader.form
    if index is None or index in taken:
        return None
    if POSITION in map(fold, [*features, *form.categories, *form.ignore]):
        return None
    if is_ranked:
        return index
    if ids is not None and all(map(_UNRANKED_ID.fullmatch, reader.text(ids).distinct)):
        return None
    is_number = reader.is_numeric(index) and index not in reader.categories
    return index if is_number and _are_positions(reader.numbers([index])[0]).all() else None


def _are_positions(values: np.ndarray) -> np.ndarray:
    return np.isnan(values) | np.isin(values, range(MAX_POSITION + 1))


def _refuse_non_numbers(reader: Reader, index: int, values: np.ndarray) -> None:
    fault = functools.partial(reader.number_fault, reader.names[index], may_be_text=False)
    reader.refuse(index, np.isinf(values), fault)
