"""Applies an `Encoding` to a table. The export has a twin in TensorFlow, which a test compares."""

import functools
import re
import sys
import unicodedata
from typing import Any

import numpy as np

from mixture_agents.data.columns import CATEGORY, DATE, Column, Table
from mixture_agents.data.features import encoding as kinds
from mixture_agents.data.features import ramps, spellings
from mixture_agents.data.features.encoding import Encoding, Feature
from multi_component.errors import UserError

MAX_FEATURE_VALUES = 500_000_000
HEIGHTS = {kinds.MISSING: 2.0, kinds.PRESENT: 2.0, kinds.EQUALS: 2**0.5, kinds.VALUE: 2**0.5}
_CHUNK_VALUES = 1 << 18  # What stays in the processor's cache while it is transposed.
_SPACES = " \t\n\v\f\r"
_DAY = 24 * 60


class Encoder:
    """Turns typed columns into `[B, encoding.width]` float32 features.

    Attributes:
      features: For each column that has any, its features with their places.
      last: A caller may keep one result here, with what it is the result for.
    """

    last: tuple[Any, Any] = None, None

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.features: dict[str, list[tuple[int, Feature]]] = {}
        for place, feature in enumerate(encoding.features):
            self.features.setdefault(feature.column, []).append((place, feature))
        self.centre = np.zeros(encoding.width, np.float32)
        self.centre[: len(encoding.centre)] = encoding.centre

    def encode(self, table: Table) -> np.ndarray:
        """The features of every row. A column that the table lacks counts as missing."""
        width, columns = self.encoding.width, table.by_name()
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
            self._indicate(features, column)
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
        values, by_word, keeps_forms = self._vocabularies[name]
        text = text if keeps_forms or text.isascii() else spellings.plain(text)
        place = values.get(tidy(text, self.encoding.match_case))
        found = [] if place is None else [(place, HEIGHTS[kinds.VALUE])]
        return (
            found + [(by_word[w], 1.0) for w in words(text) if w in by_word] if by_word else found
        )

    def _indicate(self, features: np.ndarray, column: Column) -> None:
        codes, texts = np.asarray(column.codes), column.distinct
        if len(texts) > len(codes):  # As for a few of a catalogue's items.
            used, codes = np.unique(codes, return_inverse=True)
            texts = texts[used]
        each = [self.of_text(column.name, text) for text in texts.tolist()]
        if not (pairs := [pair for own in each for pair in own]):
            return
        (places, heights), sizes = (
            map(np.array, zip(*pairs, strict=True)),
            np.array(list(map(len, each))),
        )
        row = np.repeat(np.arange(len(codes)), count := sizes[codes])
        pair = np.arange(len(row)) + (sizes.cumsum()[codes] - count.cumsum())[row]
        features[row, places[pair]] = heights[pair]

    @functools.cached_property
    def _texts(self) -> list[str]:
        return [name for name in self.features if self.encoding.columns[name].kind == CATEGORY]

    @functools.cached_property
    def _numeric(self) -> list[str]:
        return [name for name in self.features if self.encoding.columns[name].kind != CATEGORY]

    @functools.cached_property
    def _numeric_places(self) -> np.ndarray | slice:
        places = np.array([place for name in self._numeric for place, _ in self.features[name]])
        return slice(places[0], places[-1] + 1) if (np.diff(places) == 1).all() else places

    @functools.cached_property
    def _vocabularies(self) -> dict[str, tuple[dict[str, int], dict[str, int], bool]]:
        """For each category: the places by any spelling of a value, and of a word."""

        def places(name: str, kind: str) -> dict[str, int]:
            own = {place: feature for place, feature in self.features[name] if feature.kind == kind}
            spelt = zip(own, spellings.of_features(list(own.values())), strict=True)
            return {text: place for place, texts in spelt for text in texts}

        keeps = {name: spellings.keep_forms(self.encoding.by_column[name]) for name in self._texts}
        return {n: (places(n, kinds.VALUE), places(n, kinds.WORD), keeps[n]) for n in self._texts}


def tidy(text: str, match_case: bool) -> str:
    return text.strip(_SPACES) if match_case else text.strip(_SPACES).lower()


def words(text: str) -> list[str]:
    """The runs of letters, marks and digits, in lower case."""
    return _word(text.isascii()).findall(text.lower())


def as_numbers(column: Column) -> np.ndarray:
    """Its numbers, or for dates the minutes since 1970. NaN is a missing one."""
    if column.codes is None:
        return column.distinct
    times = column.distinct.astype("datetime64[m]")
    return np.where(np.isnat(times), np.nan, times.astype(np.int64))[column.codes]


def as_days(minutes: np.ndarray) -> np.ndarray:
    """The time of day is a float32, as it is in the export."""
    return minutes // _DAY + (minutes % _DAY).astype(np.float32) / np.float32(_DAY)


def _cycles(minutes: np.ndarray) -> np.ndarray:
    """`[CYCLES, B]`: the places in the week, the year and the day; 0 for a missing date."""
    whole = np.nan_to_num(minutes).astype(np.int64)
    month = whole.astype("datetime64[m]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    angles = 2 * np.pi * np.array([month / 12, whole % _DAY / _DAY])
    weekdays = whole // _DAY % 7 == np.arange(7)[:, None]
    return np.concatenate([weekdays, np.cos(angles), np.sin(angles)]) * ~np.isnan(minutes)


@functools.cache
def _word(is_ascii: bool) -> re.Pattern[str]:
    """Python's `\\w` has the underscore, and lacks the marks that many scripts spell with."""
    codes = range(0x300, 0 if is_ascii else min(sys.maxunicode, 0x1F000))
    marks = "".join(c for c in map(chr, codes) if unicodedata.category(c).startswith("M"))
    return re.compile(rf"(?:[^\W_]|[{marks}])+" if marks else r"[^\W_]+")
