"""Turns a table's raw columns into one feature vector, in ops that an export carries.

A number becomes its rank among the training rows, which tames outliers and any unit. A frequent
category gets an indicator; rare and unseen ones share none. A date gives its rank, weekday, month
and time of day. The vector is then centred, and scaled to a mean squared length of 1, so that
one set of agent settings suits every table.
"""

import collections
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.data import dates
from mixture_agents.data.columns import CATEGORY, DATE, NUMBER, Column
from mixture_agents.data.table import Table
from multi_component.errors import UserError

MAX_CATEGORIES = 256
MAX_FEATURE_VALUES = 500_000_000
_KNOTS = 33
_CHUNK_ROWS = 4096
_CENTRING_ROWS = 4 * _CHUNK_ROWS


class Encoder:
    """Applies a fitted encoding. `spec` is plain JSON, which a run stores."""

    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.columns: dict[str, dict[str, Any]] = spec["columns"]
        self.traced = tf.function(self.__call__, input_signature=[self.inputs], autograph=False)

    @classmethod
    def fit(cls, table: Table, match_case: bool) -> "Encoder":
        values = _frequent_values([c for c in table.columns if c.kind == CATEGORY], match_case)
        columns = {c.name: _fit_column(c, values[c.name]) for c in table.columns}
        spec = {"columns": columns, "match_case": match_case, "centre": 0.0, "scale": 1.0}
        spread = np.random.default_rng(0).permutation(table.rows)[:_CENTRING_ROWS]
        sample = cls(spec).encode_rows(table, spread).astype(np.float64)
        scale = math.sqrt(sample.var(axis=0).sum()) or 1.0
        return cls({**spec, "centre": sample.mean(axis=0).tolist(), "scale": scale})

    @property
    def inputs(self) -> dict[str, tf.TensorSpec]:
        """The raw columns: float32 for numbers (NaN if missing), else text (empty if missing)."""
        return {
            name: tf.TensorSpec([None], tf.float32 if column["kind"] == NUMBER else tf.string)
            for name, column in self.columns.items()
        }

    @property
    def width(self) -> int:
        """The number of features."""
        return self.traced.get_concrete_function().structured_outputs.shape[1]

    def __call__(self, raw: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """`[B, D]` features."""
        numbers = {name: raw[name] for name in self._named(NUMBER)}
        parts = []
        for name in self._named(DATE):
            numbers[name], cycles = _date_features(raw[name], self.columns[name]["order"])
            parts.append(cycles)
        if numbers:
            parts.append(self._ranks(numbers))
        if names := [name for name in self._named(CATEGORY) if self.columns[name]["values"]]:
            parts.append(self._indicators(names, raw))
        if not parts:  # With no column at all there is one row, which broadcasts.
            parts.append(tf.zeros_like(next(iter(raw.values()), [0]), tf.float32)[:, None])
        return (tf.concat(parts, axis=1) - self.spec["centre"]) / self.spec["scale"]

    def encode_rows(self, table: Table, rows: np.ndarray) -> np.ndarray:
        width = self.width
        if len(rows) * width > MAX_FEATURE_VALUES:
            raise UserError(
                f"{len(rows):,} rows of {width:,} features are more than {MAX_FEATURE_VALUES:,} "
                "values: give a sample of the rows."
            )
        features = np.empty((len(rows), width), np.float32)
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            features[chunk] = self.traced(table.take(rows[chunk]))
        return features

    def describe(self) -> dict[str, list[str]]:
        """The columns' names by type."""
        groups = collections.defaultdict(list)
        for name, column in self.columns.items():
            unused = column["kind"] == CATEGORY and not column["values"]
            groups["unused text (no frequent value)" if unused else column["kind"]].append(name)
        return groups

    def _named(self, kind: str) -> list[str]:
        return [name for name, column in self.columns.items() if column["kind"] == kind]

    def _ranks(self, numbers: dict[str, tf.Tensor]) -> tf.Tensor:
        """Ranks with unit variance and 0 where missing, then a flag for each column with gaps."""
        columns = [self.columns[name] for name in numbers]
        knots, ranks = (
            np.array([np.pad(c[key], (0, _KNOTS - len(c[key])), "edge") for c in columns])
            for key in ("knots", "ranks")
        )
        x = tf.cast(tf.stack(list(numbers.values())), tf.float64)
        widths = np.where(np.diff(knots) > 0, np.diff(knots), 1.0)
        span = tf.searchsorted(knots[:, 1:-1], x, side="right")
        start, width, base, rise = (
            tf.gather(values, span, batch_dims=1)
            for values in (knots, widths, ranks, np.diff(ranks))
        )
        rank = base + rise * tf.clip_by_value((x - start) / width, 0, 1)
        rank, missing = tf.transpose(tf.cast(rank, tf.float32)), tf.transpose(tf.math.is_nan(x))
        gaps = tf.constant([i for i, column in enumerate(columns) if column["gaps"]], tf.int32)
        flags = tf.cast(tf.gather(missing, gaps, axis=1), tf.float32)
        return tf.concat([tf.where(missing, 0.0, (rank - 0.5) * 12**0.5), 2 * flags], axis=1)

    def _indicators(self, names: list[str], raw: Mapping[str, tf.Tensor]) -> tf.Tensor:
        text = _tidy(tf.stack([raw[name] for name in names], axis=1), self.spec["match_case"])
        pairs = [(i, value) for i, n in enumerate(names) for value in self.columns[n]["values"]]
        sources, values = zip(*pairs, strict=True)
        return tf.cast(tf.gather(text, sources, axis=1) == values, tf.float32) * 2**0.5


def _tidy(text: tf.Tensor, match_case: bool) -> tf.Tensor:
    text = tf.strings.strip(text)
    return text if match_case else tf.strings.lower(text, encoding="utf-8")


def _date_features(text: tf.Tensor, order: str) -> tuple[tf.Tensor, tf.Tensor]:
    """Days since 1970 (NaN if not a date), and the places in the week, the year and the day."""
    distinct, places = tf.unique(text)  # A log's rows share few dates, and parsing is slow.
    date = dates.Dates(*(tf.gather(part, places) for part in dates.parse(distinct, order)))
    time = tf.cast(date.minute, tf.float32) / (24 * 60)
    angles = 2 * math.pi * tf.stack([tf.cast(date.month, tf.float32) / 12, time], axis=1)
    cycles = tf.concat([tf.one_hot(date.days % 7, 7), tf.cos(angles), tf.sin(angles)], axis=1)
    days = tf.where(date.valid, tf.cast(date.days, tf.float32) + time, math.nan)
    return days, tf.where(date.valid[:, None], cycles, 0.0)


def _fit_column(column: Column, values: list[str]) -> dict[str, Any]:
    if column.kind == CATEGORY:
        return {"kind": CATEGORY, "values": values}
    if column.kind == NUMBER:
        return {"kind": NUMBER, **_fit_ranks(column.distinct)}
    days = _date_features(tf.constant(column.distinct, tf.string), column.order)[0].numpy()
    return {"kind": DATE, "order": column.order, **_fit_ranks(days[column.codes])}


def _fit_ranks(values: np.ndarray) -> dict[str, Any]:
    present = np.sort(values[~np.isnan(values)])
    knots = np.unique(np.quantile(present, np.linspace(0, 1, _KNOTS), method="nearest"))
    below, through = (np.searchsorted(present, knots, side) for side in ("left", "right"))
    ranks = (below + through) / (2 * len(present))
    return {"knots": knots.tolist(), "ranks": ranks.tolist(), "gaps": len(present) < len(values)}


def _frequent_values(columns: list[Column], match_case: bool) -> dict[str, list[str]]:
    """The table's commonest categories. Each is in two rows and one in 1,000, which ids are not."""
    candidates = []
    for position, column in enumerate(columns):
        assert column.codes is not None
        values, merged = tf.unique(_tidy(tf.constant(column.distinct, tf.string), match_case))
        counts, values = np.bincount(merged.numpy()[column.codes]), values.numpy()
        frequent = np.flatnonzero(counts >= max(2, len(column.codes) / 1000))
        candidates += [(-counts[i], position, values[i].decode()) for i in frequent]
    kept = collections.defaultdict(list)
    for _, position, value in sorted(candidates)[:MAX_CATEGORIES]:
        kept[columns[position].name].append(value)
    return kept
