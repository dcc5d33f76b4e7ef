"""Applies an `Encoding` to a table. The export has a twin in TensorFlow, which a test compares."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mixture_agents.data.columns import CATEGORY, DATE, NUMBER, VECTOR, Column, Table
from mixture_agents.data.features import encoding as kinds
from mixture_agents.data.features import ramps, spellings, tokens, vectors
from mixture_agents.data.features.encoding import Encoding, Feature
from mixture_agents.data.features.tokens import Tokens
from mixture_agents.mixture import arrays
from multi_component.caching import cached_property
from multi_component.errors import UserError

MAX_FEATURE_VALUES = 500_000_000
HEIGHTS = {kinds.MISSING: 2.0, kinds.PRESENT: 2.0, kinds.EQUALS: 2**0.5, kinds.VALUE: 2**0.5}
_CHUNK_VALUES = 1 << 18  # What stays in the processor's cache while it is transposed.
_WIDE_ROWS = 1024
_DAY = 24 * 60


@dataclasses.dataclass(frozen=True)
class Encoded:
    """N rows: their `[N, D]` features, and their tokens if any column is hashed."""

    dense: np.ndarray
    tokens: Tokens | None = None

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Any) -> "Encoded":
        return Encoded(self.dense[rows], self.tokens and self.tokens[rows])


class Encoder:
    """Turns typed columns into `[B, encoding.width]` float32 features.

    Attributes:
      features: For each column that has any, its features with their places.
      hashed: The columns whose cells give tokens, besides those that are `wide`.
      last: A caller may keep one result here, with what it is the result for.
    """

    last: tuple[Any, Any] = None, None

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.features: dict[str, list[tuple[int, Feature]]] = {}
        for place, feature in enumerate(encoding.features):
            self.features.setdefault(feature.column, []).append((place, feature))
        self.wide = tokens.WideColumns(encoding.hashed)
        self.hashed = [n for n, c in encoding.hashed.items() if kinds.RAMP not in c.hashed]
        self.centre = np.zeros(encoding.width, np.float32)
        self.centre[: len(encoding.centre)] = encoding.centre

    def __call__(self, table: Table) -> Encoded:
        columns, parts = self._columns_of(table), []
        for name in (name for name in self.hashed if name in columns):
            column = columns[name]
            if column.codes is None:
                distinct, codes = np.unique(column.distinct, return_inverse=True)
                column = Column(name, CATEGORY, distinct, codes)
            parts.append(_of_cells(column, functools.partial(self.tokens_of, name)))
        for start in range(0, table.rows * bool(names := self.wide.names), _WIDE_ROWS):
            rows = slice(start, min(start + _WIDE_ROWS, table.rows))
            gaps = np.full(rows.stop - start, np.nan)
            values = np.array(
                [columns[n].distinct[rows] if n in columns else gaps for n in names], "f"
            )
            row, place = np.nonzero(amounts := self.wide.amounts(arrays, values.T))
            parts.append([start + row, self.wide.keys[place], amounts[row, place]])
        return Encoded(self.encode(table), Tokens.of(parts, table.rows) if parts else None)

    def tokens_of(self, name: str, cell: Any) -> list[tuple[int, float]]:
        """The keys and the amounts for a cell of a column that is `hashed`."""
        if (column := self.encoding.columns[name]).kind == NUMBER:
            return tokens.of_id(name, column, cell if column.precise else float(np.float32(cell)))
        return tokens.of_text(name, column, spellings.tidy(cell, self.encoding.match_case))

    def encode(self, table: Table) -> np.ndarray:
        """The features of every row. A column that the table lacks counts as missing."""
        width, columns = self.encoding.width, self._columns_of(table)
        if table.rows * width > MAX_FEATURE_VALUES:
            raise UserError(
                f"{table.rows:,} rows of {width:,} features are more than {MAX_FEATURE_VALUES:,} "
                "values: give a sample of the rows."
            )
        features, size = (
            np.zeros((table.rows, width), np.float32),
            max(_CHUNK_VALUES // width, 1024),
        )
        for name in self._texts:
            column = columns.get(name) or Column(
                name, CATEGORY, np.array([""]), np.zeros(table.rows, int)
            )
            row, place, height = _of_cells(column, functools.partial(self.of_text, name))
            features[row, place] = height
        for name, (places, components) in self.vectors.items():
            if name in columns:
                features[:, places] = components(arrays, columns[name].distinct)
        numbers = {n: as_numbers(columns[n]) for n in self._numeric if n in columns}
        for start in range(0, table.rows * bool(self._numeric), size):
            rows, count = slice(start, start + size), min(size, table.rows - start)
            each = (
                self.of_numbers(
                    name, numbers[name][rows] if name in numbers else np.full(count, np.nan)
                )
                for name in self._numeric
            )
            features[rows, self._numeric_places] = np.array([v for own in each for v in own], "f").T
        if self.encoding.centre:
            features -= self.centre
        features /= self.encoding.scale
        return features

    def of_numbers(self, name: str, values: np.ndarray) -> list[np.ndarray]:
        """A column's features before they are centred and scaled, for `as_numbers`."""
        column, gaps, found = self.encoding.columns[name], np.isnan(values), []
        if column.kind == DATE:
            cycles, values = _cycles(values), as_days(values)
        values = ramps.rounded(values, column.precise)
        for _, feature in self.features[name]:
            if feature.kind == kinds.RAMP:
                found.append(np.interp(values, *feature.points))
                found[-1][gaps] = 0
            elif feature.kind == kinds.CYCLE:
                found.append(cycles[feature.value])
            elif feature.kind == kinds.EQUALS:
                found.append((values == feature.value) * HEIGHTS[feature.kind])
            else:
                found.append((gaps == (feature.kind == kinds.MISSING)) * HEIGHTS[feature.kind])
        return found

    def of_text(self, name: str, text: str) -> list[tuple[int, float]]:
        """The places and heights of the indicators that a category's text sets."""
        values, by_part, keeps_forms = self._vocabularies[name]
        text = text if keeps_forms or text.isascii() else spellings.plain(text)
        place = values.get(text := spellings.tidy(text, self.encoding.match_case))
        found = [] if place is None else [(place, HEIGHTS[kinds.VALUE])]
        for kind, places in by_part.items():
            found += [(places[own], 1.0) for own in spellings.PARTS[kind](text) if own in places]
        return found

    @cached_property
    def vectors(self) -> dict[str, tuple[slice, vectors.Components]]:
        """For each column of vectors: the places of its features, and what makes them."""
        found = {n: own for n, own in self.features.items() if self._kind(n) == VECTOR}
        return {
            name: (slice(own[0][0], own[-1][0] + 1), vectors.Components([f for _, f in own]))
            for name, own in found.items()
        }

    def _columns_of(self, table: Table) -> dict[str, Column]:
        """The table's columns by name. Vectors become tags where the encoding has tags."""
        columns = table.by_name()
        tags = (n for n in self.encoding.listed if n in columns and self._kind(n) == CATEGORY)
        return columns | {name: columns[name].as_tags() for name in tags}

    def _kind(self, name: str) -> str:
        return self.encoding.columns[name].kind

    @cached_property
    def _texts(self) -> list[str]:
        return [name for name in self.features if self._kind(name) == CATEGORY]

    @cached_property
    def _numeric(self) -> list[str]:
        return [name for name in self.features if self._kind(name) in (NUMBER, DATE)]

    @cached_property
    def _numeric_places(self) -> np.ndarray | slice:
        places = np.array([place for name in self._numeric for place, _ in self.features[name]])
        return slice(places[0], places[-1] + 1) if (np.diff(places) == 1).all() else places

    @cached_property
    def _vocabularies(self) -> dict[str, tuple[dict[str, int], dict[str, Any], bool]]:
        """For each category: the places by any spelling of a value, and of each kind of part."""

        def places(name: str, kind: str) -> dict[str, int]:
            own = {place: feature for place, feature in self.features[name] if feature.kind == kind}
            spelt = zip(own, spellings.of_features(list(own.values())), strict=True)
            return {text: place for place, texts in spelt for text in texts}

        keeps = {name: spellings.keep_forms(self.encoding.by_column[name]) for name in self._texts}
        parts = {n: {k: own for k in spellings.PARTS if (own := places(n, k))} for n in self._texts}
        return {n: (places(n, kinds.VALUE), parts[n], keeps[n]) for n in self._texts}


def _of_cells(column: Column, pairs_of: Callable[[str], list[tuple[int, float]]]) -> list[Any]:
    """The rows, the places and the heights, from those of each different text."""
    codes, texts = np.asarray(column.codes), column.distinct
    if len(texts) > len(codes):  # As for a few of a catalogue's items.
        used, codes = np.unique(codes, return_inverse=True)
        texts = texts[used]
    each = list(map(pairs_of, texts.tolist()))
    places, heights = np.array([pair for own in each for pair in own], float).reshape(-1, 2).T
    sizes = np.array(list(map(len, each)), int)
    row = np.repeat(np.arange(len(codes)), count := sizes[codes])
    pair = np.arange(len(row)) + (sizes.cumsum()[codes] - count.cumsum())[row]
    return [row, places.astype(int)[pair], heights[pair]]


def as_numbers(column: Column) -> np.ndarray:
    """Its numbers, or for dates the minutes since 1970. NaN is a missing one."""
    if column.codes is None:
        return column.distinct
    times = column.distinct.astype("datetime64[m]")
    return np.where(np.isnat(times), np.nan, times.astype(np.int64))[column.codes]


def as_days(minutes: np.ndarray) -> np.ndarray:
    """Converts minutes to days. The time of day is rounded to float32, as in the export."""
    return minutes // _DAY + (minutes % _DAY).astype(np.float32) / np.float32(_DAY)


def _cycles(minutes: np.ndarray) -> np.ndarray:
    """`[CYCLES, B]`: the places in the week, the year and the day; 0 for a missing date."""
    whole = np.nan_to_num(minutes).astype(np.int64)
    month = whole.astype("datetime64[m]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    angles = 2 * np.pi * np.array([month / 12, whole % _DAY / _DAY])
    weekdays = whole // _DAY % 7 == np.arange(7)[:, None]
    return np.concatenate([weekdays, np.cos(angles), np.sin(angles)]) * ~np.isnan(minutes)
