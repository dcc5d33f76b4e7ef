"""Sums over logged rows, by period, for the report. Its size is bounded, however long the run."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mixture_agents.bandits.clusters import moments
from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.bandits.models.reward_model import Copyable
from mixture_agents.data.columns import CATEGORY, DATE, NUMBER, Column, Table
from mixture_agents.data.table_format import STAMP, fold
from mixture_agents.data.tables import identifiers

# The tables of a period. A column's is named by its kind and its name.
REWARD, ARMS, LIFTS, TRUST = "reward", "arms", "lifts", "trust"
OVER_UNIFORM, OVER_LOGGED = "logged over uniform", "mixture over logged"  # A run's lifts.
_MOST_PERIODS, _MOST_COLUMNS = 48, 32
_MOST_ARMS, _MOST_VALUES = 256, 16  # A period always keeps at least this many of each.
# The first lengths of a period, in rows or in hours. After these, the length doubles.
_FIRST_ROWS, _HOURS = 8, (1, 3, 6, 12, 24)
_NAMES_THE_TIME = re.compile(
    r"((event|decision|request|log)[ _]?)?(time|date|day|ts)(stamp|time)?", re.I
)
_LEAST_IN_ORDER, _MOSTLY = 32, 0.95

Period = dict[str, dict[str, list[float]]]


class History(Copyable):
    """A period is `span` hours of `date_column`, if the first rows had one, or else `span` rows.

    Attributes:
      periods: By number. An entry has the sums of the powers of its values, from the 0th up.
    """

    def __init__(self, stored: Sequence[Any] | None = None) -> None:
        fields = stored or [None, _FIRST_ROWS, 0, []]
        self.date_column: str | None = fields[0]
        self.span, self.rows = fields[1:3]
        self.periods: dict[int, Period] = dict(fields[3])

    def get_state(self) -> list[Any]:
        return [self.date_column, self.span, self.rows, sorted(self.periods.items())]

    def add(
        self, rows: LoggedRows, lifts: Mapping[str, np.ndarray], trust: Mapping[str, float] | None
    ) -> None:
        """`lifts` are `[2, N]`: terms, and how often each counts. `trust` holds for all rows.

        If it is None, the rows are corrections, and change only the sums of rewards.
        """
        if not self.rows and (name := _clock(rows.contexts)):
            self.date_column, self.span = name, _HOURS[0]
        is_new = trust is not None
        times = self._times(rows.contexts) if is_new or self.date_column else rows.step
        while len(np.union1d(times // self.span, list(self.periods))) > _MOST_PERIODS:
            self._lengthen_periods()
        numbers = times // self.span
        for number in np.unique(numbers).tolist():
            (own,) = np.nonzero(numbers == number)
            period = _merged(self.periods.get(number, {}), _period(rows, own, lifts, trust))
            self.periods = self.periods | {number: period}
        self.rows += len(times) * is_new

    def drop_column(self, name: str | None) -> None:
        self.periods = {
            number: {t: own for t, own in period.items() if not name or _folded(t) != fold(name)}
            for number, period in self.periods.items()
        }

    def series(self, table: str, key: str = "", size: int = 3) -> np.ndarray:
        """`[T, size]`: an entry's sums in each period, in order."""
        entries = (
            self.periods[n].get(table, {}).get(key, [0] * size) for n in sorted(self.periods)
        )
        return np.array([own[:size] for own in entries], float).reshape(-1, size)

    def keys(self, table: str) -> list[str]:
        return list(
            dict.fromkeys(k for _, own in sorted(self.periods.items()) for k in own.get(table, ()))
        )

    def columns(self) -> list[tuple[str, str, str]]:
        """The table, kind and name of each column that a report may show. None is an identifier."""
        tables = dict.fromkeys(name for own in self.periods.values() for name in own if ":" in name)
        found = [(table, *table.partition(":")[::2]) for table in tables]
        return [column for column in found if not self._holds_identifiers(*column)]

    def edges(self, ends: bool) -> np.ndarray:
        """`[T]`: when each period starts or ends, as a date or as a count of rows."""
        edges = (np.array(sorted(self.periods), np.int64) + ends) * self.span
        return edges.astype("datetime64[h]") if self.date_column else np.minimum(edges, self.rows)

    def start_in_words(self, index: int) -> str:
        start = self.edges(ends=False)[index]
        if not self.date_column:
            return f"row {start + 1:,}"
        words = f"{start}:00".replace("T", " ").removesuffix(" 00:00")
        return words if self.span < _HOURS[-1] else words[:10]

    def _holds_identifiers(self, table: str, kind: str, name: str) -> bool:
        if kind == NUMBER:
            count, total, _ = self.series(table).T
            means = total[count > 0] / count[count > 0]
            return identifiers.are_numbers(name, means, are_whole=not (total % 1).any())
        # A value that a period has dropped had no more rows than the rarest that it kept.
        dropped = 0.0
        for period in (period for period in self.periods.values() if table in period):
            counts = [sums[0] for sums in period[table].values()]
            if len(counts) >= _MOST_VALUES:
                dropped = max(dropped, (period[REWARD][""][0] - sum(counts)) / min(counts))
        return identifiers.are_texts(name, texts := self.keys(table), len(texts) + dropped)

    def _times(self, contexts: Table) -> np.ndarray:
        """Each row's hour, or its number if there are no dates.

        A row whose date is missing goes into the latest period.
        """
        if not self.date_column:
            return self.rows + np.arange(contexts.rows)
        column = contexts.by_name().get(self.date_column)
        texts = column.values if column and column.kind == DATE else [""] * contexts.rows
        times = np.array(texts, "datetime64[m]").astype("datetime64[h]")
        hours = np.where(
            np.isnat(times), max(self.periods, default=0) * self.span, times.astype(np.int64)
        )
        return np.where(np.isnat(times), hours.max(), hours)

    def _lengthen_periods(self) -> None:
        factor = 3 if self.span == _HOURS[0] else 2
        earlier, self.periods, self.span = self.periods, {}, self.span * factor
        for number, period in earlier.items():
            self.periods[number // factor] = _merged(self.periods.get(number // factor, {}), period)


def _folded(table: str) -> str:
    return fold(table.partition(":")[2])


def _clock(contexts: Table) -> str | None:
    """The column that says when each decision was made: by its name, or since it is in order."""
    dates = [column for column in contexts.columns if column.kind == DATE and column.filled.any()]
    for column in (column for column in dates if _NAMES_THE_TIME.fullmatch(column.name)):
        return column.name
    for column in dates if contexts.rows >= _LEAST_IN_ORDER else ():
        if column.name != STAMP and np.mean(column.values[1:] >= column.values[:-1]) > _MOSTLY:
            return column.name
    return next((column.name for column in dates if column.name == STAMP), None)


def _period(
    rows: LoggedRows,
    own: np.ndarray,
    lifts: Mapping[str, np.ndarray],
    trust: Mapping[str, float] | None,
) -> Period:
    reward, count = rows.reward[own], rows.count[own]
    period = {
        REWARD: {"": _sums(reward, count)},
        ARMS: _by_value(Column.of_texts("", rows.action[own].tolist()), count, reward, _MOST_ARMS),
        LIFTS: {name: _sums(*terms[:, own]) for name, terms in lifts.items()},
        TRUST: {name: [len(own), len(own) * share] for name, share in (trust or {}).items()},
    }
    columns = rows.contexts.columns[: _MOST_COLUMNS * (trust is not None)]
    if numbers := {f"{NUMBER}:{c.name}": c.distinct[own] for c in columns if c.kind == NUMBER}:
        values = np.array(list(numbers.values()))
        is_known, values = ~np.isnan(values), np.nan_to_num(values)
        sums = np.array([is_known @ count, values @ count, values**2 @ count]).T.tolist()
        period |= {name: {"": each} for name, each in zip(numbers, sums, strict=True)}
    for column in (
        column.take(own) for column in columns if column.kind == CATEGORY and not column.is_list
    ):
        period[f"{CATEGORY}:{column.name}"] = _by_value(column, count, None, _MOST_VALUES)
    return period


def _sums(values: np.ndarray, count: np.ndarray) -> list[float]:
    return moments(np.nan_to_num(values), count * ~np.isnan(values)).tolist()


def _by_value(
    column: Column, count: np.ndarray, reward: np.ndarray | None, most: int
) -> dict[str, list[float]]:
    """The rows of each of the commonest values, with their rewards' sums if those are given."""
    codes, index = np.unique(np.asarray(column.codes), return_inverse=True)
    terms = [count, *(count * reward**n for n in (1, 2) if reward is not None)]
    sums = [np.bincount(index, each) for each in terms]
    kept = np.argsort(-sums[0], kind="stable")[: 2 * most]
    names = (name[:80] for name in column.distinct[codes[kept]])
    return dict(zip(names, np.transpose(sums)[kept].tolist(), strict=True))


def _merged(before: Period, more: Period) -> Period:
    period = before | {name: dict(before.get(name, {})) for name in more}
    for name, entries in more.items():
        table, most = period[name], _MOST_ARMS if name == ARMS else _MOST_VALUES
        for key, sums in entries.items():
            table[key] = list(
                map(sum, itertools.zip_longest(table.get(key, ()), sums, fillvalue=0))
            )
        if len(table) > 2 * most and name != TRUST:
            period[name] = dict(sorted(table.items(), key=lambda entry: -entry[1][0])[:most])
    return period
