"""Chooses the features for some rows, and appends more when later rows bring something new.

A number becomes its rank, which tames outliers and any unit. A frequent category, a frequent word
of free text, and each value of a column of few whole numbers gets an indicator. A date gives its
rank, weekday, month and time of day. What finds no room, or is too rare, is hashed.
"""

import collections
import dataclasses
import math
from typing import NamedTuple

import numpy as np

from mixture_agents.data.columns import CATEGORY, DATE, LEAST_ROWS, NUMBER, VECTOR, Column, Table
from mixture_agents.data.features import encoder, hashing, ramps, spellings, vectors
from mixture_agents.data.features import encoding as kinds
from mixture_agents.data.features.encoding import EncodedColumn, Encoding, Feature
from mixture_agents.data.table_format import STAMP

_LEAST_KNOTS_TO_BEND = 4
_SCALING_ROWS = 16_384
_FEW_VALUES, _LEAST_COMPONENTS = 32, 64
_MANY_COLUMNS = 32  # Past these, a column of two values gets one indicator, to save time.
_LEAST_SHARE, _LEAST_WORD_SHARE = 0.001, 0.003
_MANY_FEATURES = 64  # Past these, a column's later values need an ever larger share of the rows.
# With hashing, at most this many tags get indicators, since a dense model's cost grows with the
# cube of its features.
_MOST_TAGS = 64
_NEARLY_A_YEAR = 300
_ID_FROM = 100_000
_SURELY_VECTORS = 16  # Lists of one length. Fewer may have it by chance, and get no features yet.


class Room(NamedTuple):
    """How many features there may be.

    Attributes:
      optional: The most besides each column's first.
      columns: The most columns that have any, if others can be hashed; or else None.
      unit: A column that gets none, and is only hashed, so that a value of it can be erased.
    """

    optional: int
    columns: int | None = None
    unit: str | None = None


_ARM_ROOM = Room(256)


class Growth(NamedTuple):
    """An encoding, the features that it has gained, and how many of each column found no room."""

    encoding: Encoding
    added: list[Feature]
    crowded: dict[str, int]


def fit(table: Table, match_case: bool, room: Room, late: frozenset[str] = frozenset()) -> Growth:
    """A new encoding, scaled to a total variance of 1 so that one set of settings suits any table.

    Args:
      table: The rows to fit.
      match_case: Whether `a` and `A` are different categories.
      room: For the features.
      late: The columns that may be left out.
    """
    grown = _grow(Encoding(match_case=match_case), table, room, late)
    spread = table.take(np.random.default_rng(0).permutation(table.rows)[:_SCALING_ROWS])
    features = encoder.Encoder(grown.encoding).encode(spread).astype(np.float64)
    scale = math.sqrt(features.var(axis=0).sum()) or 1.0
    return grown._replace(encoding=dataclasses.replace(grown.encoding, scale=scale))


def extend(encoding: Encoding, table: Table, room: Room) -> Growth:
    """The encoding with features for what is new in the rows; the same object if nothing is."""
    return _grow(encoding, table, room, frozenset(table.by_name()))


def for_arms(encoding: Encoding | None, table: Table, match_case: bool) -> Growth:
    """`fit` or `extend`, for candidates. A number also gets a parabola, for a best middle value."""
    growth = extend(encoding, table, _ARM_ROOM) if encoding else fit(table, match_case, _ARM_ROOM)
    known = {feature.column for feature in encoding.features} if encoding else set()
    bends = [
        dataclasses.replace(new, levels=(np.square(new.levels) - 1).round(6).tolist())
        for new in growth.added
        if len(new.knots) >= _LEAST_KNOTS_TO_BEND and new.column not in known
    ]
    bent = dataclasses.replace(growth.encoding, features=[*growth.encoding.features, *bends])
    return growth._replace(encoding=bent) if bends else growth


def _grow(encoding: Encoding, table: Table, room: Room, late: frozenset[str]) -> Growth:
    columns, granted, wanted = dict(encoding.columns), list[Feature](), {}
    sparse = hashing.beyond(encoding, table, room.columns)
    for column in table.columns:
        name, have = column.name, encoding.by_column.get(column.name, [])
        column = column.as_tags() if name in columns and columns[name].is_list else column
        known = _known(column, columns.get(name), name in late)
        if name == STAMP:
            columns[name] = dataclasses.replace(known, late=True)
            continue
        if name == room.unit:
            is_hashed = room.columns is not None and column.kind == CATEGORY
            columns = hashing.also(columns | {name: known}, name, [kinds.VALUE] * is_hashed)
            continue
        if name in sparse:
            columns[name] = hashing.wholly(column, known)
            continue
        if column.kind == VECTOR:
            held = sum(f.kind == kinds.COMPONENT for f in (*encoding.features, *granted))
            size = max(room.optional - held, min(room.optional, _LEAST_COMPONENTS))
            is_open = known.may_be_text and column.filled.sum() < _SURELY_VECTORS
            columns[name] = dataclasses.replace(known, may_be_text=bool(is_open))
            granted += [] if have or is_open else vectors.fit(name, column.distinct, size)
            continue
        if column.kind == CATEGORY:
            features = _for_text(column, known, have, encoding.match_case)
            if known.is_list and room.columns is not None:  # The rest are hashed.
                features = features[: max(_MOST_TAGS - len(have), 0)]
            if len(features) == 2 and not have and len(table.columns) > _MANY_COLUMNS:
                known = dataclasses.replace(known, baseline=features.pop(0).value)
            columns[name], wanted[name] = known, features
            continue
        values = _as_numbers(column)
        columns[name], shapes = ramps.fit(name, values, known, have)
        indicators = _for_whole_numbers(name, values, known, columns[name].precise, have)
        if not known.covered:
            granted += shapes + _cycles(column, values)
        wanted[name] = [*(shapes if known.covered else []), *indicators]
    shared, crowded = _share_out(encoding, wanted, room.optional)
    for name in crowded.keys() & encoding.columns.keys():
        if any(feature.kind == kinds.RAMP for feature in wanted[name][-crowded[name] :]):
            columns[name] = encoding.columns[name]
    added = granted + shared
    if room.columns is not None and (crowded or table.rows >= LEAST_ROWS):
        for column in (column for column in table.columns if column.name in wanted):
            name = column.name
            own = [*encoding.by_column.get(name, ()), *(f for f in shared if f.column == name)]
            columns = hashing.with_the_rest(columns, column, own, name in crowded)
        crowded = {name: count for name, count in crowded.items() if not columns[name].hashed}
    if added or columns != encoding.columns:
        encoding = dataclasses.replace(
            encoding, columns=columns, features=[*encoding.features, *added]
        )
    return Growth(encoding, added, crowded)


def _known(column: Column, stored: EncodedColumn | None, is_late: bool) -> EncodedColumn:
    """The column's stored description, or a new one. It changes if its cells are now tags."""
    if stored is None:
        return EncodedColumn(
            column.kind,
            column.order,
            late=is_late,
            precise=column.kind == DATE,
            may_be_text=column.may_be_text,
            length=column.length,
            is_list=column.is_list,
        )
    if column.is_list and not stored.is_list:
        return dataclasses.replace(stored, kind=CATEGORY, length=0, may_be_text=False, is_list=True)
    return stored


def _share_out(
    encoding: Encoding, wanted: dict[str, list[Feature]], room: int
) -> tuple[list[Feature], dict[str, int]]:
    """Columns take turns, and one stops when it holds as many features as are still free.

    So no column crowds out another, and room is always left for what appears later, when a column
    may go on to three times the free features (Choudhury and Hahne's dynamic threshold).
    """
    held = collections.Counter(f.column for f in encoding.features if f.kind != kinds.COMPONENT)
    free = room - (held.total() - len(held))
    factor = 3 if encoding.features else 1
    queue = [(held[n] + i, n, feature) for n in wanted for i, feature in enumerate(wanted[n])]
    granted: dict[str, list[Feature]] = {name: [] for name in wanted}
    crowded: dict[str, int] = collections.Counter()
    for rank, name, feature in sorted(queue, key=lambda entry: entry[0]):
        if rank < factor * free or not rank:
            granted[name].append(feature)
            free -= bool(rank)
        else:
            crowded[name] += 1
    return [feature for features in granted.values() for feature in features], crowded


def _as_numbers(column: Column) -> np.ndarray:
    values = encoder.as_numbers(column)
    return encoder.as_days(values) if column.kind == DATE else values


def _cycles(column: Column, days: np.ndarray) -> list[Feature]:
    """A date column's features for the weekday, the time of day and the month.

    The month is left out until the dates span most of a year, since it would only tell the latest
    rows from the others.
    """
    if column.kind != DATE or not column.filled.any():
        return []
    skipped = kinds.OF_THE_YEAR if np.nanmax(days) - np.nanmin(days) < _NEARLY_A_YEAR else ()
    return [
        Feature(column.name, kinds.CYCLE, at) for at in range(kinds.CYCLES) if at not in skipped
    ]


def _for_whole_numbers(
    name: str, values: np.ndarray, known: EncodedColumn, precise: bool, have: list[Feature]
) -> list[Feature]:
    """Indicators for a column of a few whole numbers, or of repeated ids.

    A column with only two values needs none, since its ramp tells them apart.
    """
    present = values[~np.isnan(values)]
    if known.kind != NUMBER or (present % 1).any():
        return []
    distinct, counts = np.unique(ramps.rounded(present, precise), return_counts=True)
    taken = {feature.value for feature in have if feature.kind == kinds.EQUALS}
    if len(taken.union(distinct)) < 3 or (len(distinct) > _FEW_VALUES and not _are_ids(distinct)):
        return []
    frequent = distinct[_frequent(counts, len(values), len(taken))].tolist()
    if known.covered and not taken:  # Earlier rows had the values inside, and no indicator.
        frequent = [v for v in frequent if not known.covered[0] <= v <= known.covered[1]]
        frequent = frequent if len(distinct) <= _FEW_VALUES // 2 else []
    return [Feature(name, kinds.EQUALS, value) for value in frequent if value not in taken]


def _are_ids(distinct: np.ndarray) -> bool:
    least, most = distinct[0], distinct[-1]
    return least >= _ID_FROM and not any(low < least and most < high for low, high in ramps.EPOCHS)


def _for_text(
    column: Column, known: EncodedColumn, have: list[Feature], match_case: bool
) -> list[Feature]:
    """Indicators for frequent values, and for frequent words in free text or in lists."""
    assert column.codes is not None
    cells = spellings.normalised(column).distinct
    tidied = Column.of_texts("", [spellings.tidy(cell, match_case) for cell in cells])
    texts, rows = tidied.distinct, len(column.codes)
    counts = np.bincount(np.asarray(tidied.codes)[column.codes], minlength=len(texts))
    taken = {(kinds.VALUE, known.baseline), *((f.kind, spellings.plain(f.value)) for f in have)}
    if known.late:  # Earlier rows lacked the column, and had no indicator for that.
        taken.add((kinds.VALUE, ""))
    order = np.argsort(texts)
    frequent = order[_frequent(counts[order], rows, len(have))]
    wanted = [(counts[index], kinds.VALUE, texts[index]) for index in frequent]
    had = (feature.kind for feature in have if feature.kind in spellings.PARTS)
    if part := next(had, None) or hashing.kind_of_parts(column, texts[counts > 0]):
        wanted = wanted if part == kinds.WORD else []
        wanted += _frequent_parts(part, texts, counts, len(have))
    wanted.sort(key=lambda entry: -entry[0])
    return [
        Feature(column.name, kind, text)
        for _, kind, text in wanted
        if (kind, spellings.plain(text)) not in taken
    ]


def _frequent_parts(
    kind: str, texts: np.ndarray, counts: np.ndarray, held: int
) -> list[tuple[int, str, str]]:
    totals: dict[str, int] = collections.Counter()
    for text, count in zip(texts, counts.tolist(), strict=True):
        for word in set(spellings.PARTS[kind](text)):
            totals[word] += count
    least = max(4, counts.sum() * _LEAST_WORD_SHARE * _choosiness(held))
    return [(total, kind, word) for word, total in sorted(totals.items()) if total >= least]


def _frequent(counts: np.ndarray, rows: int, held: int) -> np.ndarray:
    """The indices of the values that deserve an indicator, the commonest first.

    If most values are unique, two or three occurrences are put down to chance.
    """
    repeats = 2 * counts[counts > 1].sum() >= rows and held < _MANY_FEATURES
    least = max(2 if repeats else 4, rows * _LEAST_SHARE * _choosiness(held))
    order = np.argsort(-counts, kind="stable")
    return order[counts[order] >= least]


def _choosiness(held: int) -> float:
    return max(1.0, held / _MANY_FEATURES) ** 2
