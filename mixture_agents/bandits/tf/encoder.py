"""The twin of `data/features/encoder.py` in TensorFlow ops, for the export.

It holds no value of any row. An indicator keeps only fingerprints of its value, which can be tested
but not listed, and a ramp's knots are rounded.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from mixture_agents.bandits.tf.dates import date_features
from mixture_agents.data.columns import CATEGORY, DATE, NUMBER, VECTOR
from mixture_agents.data.features import encoding as kinds
from mixture_agents.data.features import ramps, spellings, tokens, vectors
from mixture_agents.data.features.encoder import HEIGHTS
from mixture_agents.data.features.encoding import Encoding, Feature
from mixture_agents.data.table_format import LIST_SEPARATOR, MAX_TAGS, MAX_TEXT
from mixture_agents.mixture.tf import arrays as xp
from multi_component.tracing import traced

_HASHES = 2**62
# Earlier releases did not round their knots. This moves a feature by a thousandth of a step or
# less, and leaves rounded knots as they are.
_STEPS_PER_GAP = 1024


class GraphEncoder:
    """Turns raw columns into `[B, encoding.width]` float32 features."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        used = {n: column for n, column in encoding.columns.items() if encoding.by_column[n]}
        self._numbers, self._dates, self._texts, self._vectors = (
            [name for name, column in used.items() if column.kind == kind]
            for kind in (NUMBER, DATE, CATEGORY, VECTOR)
        )
        self._graph = traced(
            self._encode,
            tf.TensorSpec([len(self._numbers), None], tf.float64),
            tf.TensorSpec([len(self._dates) + len(self._texts), None], tf.string),
            *(_spec(used[name], False) for name in self._vectors),
        )

    @property
    def inputs(self) -> dict[str, tf.TensorSpec]:
        """The raw columns: numbers, with NaN if missing, and text, empty if missing."""
        columns, is_used = self.encoding.columns, self.encoding.is_used
        return {n: _spec(c, c.precise) for n, c in columns.items() if not c.late or is_used(n)}

    @property
    def first_inputs(self) -> dict[str, tf.TensorSpec]:
        """`inputs` as they were for the first rows, which a caller of the export may rely on."""
        columns = self.encoding.columns.items()
        return {n: _spec(c, c.precise and not c.widened) for n, c in columns if not c.late}

    def __call__(self, raw: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """The features of some of `inputs`. With no column at all there is one row."""
        rows = tf.shape(next(iter(raw.values())))[0] if raw else 1
        names = [*self._numbers, *self._dates, *self._texts, *self._vectors]
        raw = {name: self._column(raw, name, rows) for name in names}

        def stacked(columns: list[tf.Tensor], dtype: tf.DType) -> tf.Tensor:
            return tf.stack(columns) if columns else tf.zeros([0, rows], dtype)

        return self._graph(
            stacked([tf.cast(raw[name], tf.float64) for name in self._numbers], tf.float64),
            stacked([raw[name] for name in (*self._dates, *self._texts)], tf.string),
            *(raw[name] for name in self._vectors),
        )

    def tokens(self, raw: Mapping[str, tf.Tensor], rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """`[B, T]` keys and amounts, for an encoding that hashes."""
        wide, parts = tokens.WideColumns(self.encoding.hashed), []
        if wide.names:
            values = [tf.cast(self._column(raw, name, rows), tf.float32) for name in wide.names]
            parts.append(
                (tf.tile(wide.keys[None], [rows, 1]), wide.amounts(xp, tf.stack(values, 1)))
            )
        for name, column in self.encoding.hashed.items():
            cells = self._column(raw, name, rows)
            for kind, group in column.hashed.items() if kinds.RAMP not in column.hashed else ():
                hashes, amounts = _hashed_parts(
                    kind, cells, self.encoding.match_case, column.precise
                )
                keys = group * tokens.BUCKETS + (hashes + tokens.salt(name, kind)) % tokens.BUCKETS
                parts.append((tf.cast(keys, tf.int32), amounts))
        return tuple(tf.concat(own, 1) for own in zip(*parts, strict=True))

    def _column(self, raw: Mapping[str, tf.Tensor], name: str, rows: tf.Tensor) -> tf.Tensor:
        if name in raw:
            return raw[name]
        spec = _spec(self.encoding.columns[name], False)
        return tf.fill([rows, *spec.shape[1:]], "" if spec.dtype == tf.string else math.nan)

    def _encode(self, numbers: tf.Tensor, texts: tf.Tensor, *given: tf.Tensor) -> tf.Tensor:
        """`[columns, B]` in. Each kind's features are made together, then put in their places."""
        encoding = self.encoding
        if not encoding.features:
            return tf.zeros([tf.shape(numbers)[1], 1])
        blocks, places = [], []
        for kind, make in self._makers(numbers, texts).items():
            if own := [i for i, feature in enumerate(encoding.features) if feature.kind == kind]:
                block = tf.cast(make([encoding.features[i] for i in own]), tf.float32)
                blocks.append(block * HEIGHTS.get(kind, 1.0))
                places += own
        for name, values in zip(self._vectors, given, strict=True):
            blocks.append(tf.transpose(vectors.Components(encoding.by_column[name])(xp, values)))
            places += [i for i, feature in enumerate(encoding.features) if feature.column == name]
        features = tf.transpose(tf.gather(tf.concat(blocks, 0), np.argsort(places)))
        centre = np.pad(encoding.centre, (0, encoding.width - len(encoding.centre)))
        return (features - centre.astype(np.float32)) / encoding.scale

    def _makers(
        self, numbers: tf.Tensor, texts: tf.Tensor
    ) -> dict[str, Callable[[list[Feature]], tf.Tensor]]:
        """For each kind, a function from some features to their `[F, B]` values."""
        columns = self.encoding.columns
        parsed = {
            name: date_features(texts[index], columns[name].order, columns[name].utc)
            for index, name in enumerate(self._dates)
        }
        numeric = [*self._numbers, *self._dates]
        numbers = tf.concat([numbers, *(days[None] for days, _ in parsed.values())], 0)
        precise = np.array([columns[name].precise for name in numeric], bool)[:, None]
        numbers = tf.where(precise, numbers, tf.cast(tf.cast(numbers, tf.float32), tf.float64))
        texts = texts[len(self._dates) :]

        def numbers_of(features: list[Feature]) -> tf.Tensor:
            return _rows_for(numbers, numeric, features)

        def values(features: list[Feature]) -> tf.Tensor:
            distinct, places = tf.unique(tf.reshape(texts, [-1]))  # Changing case is slow.
            hashes = _hashed(tidy(distinct, self.encoding.match_case))
            hashes = tf.gather(hashes, tf.reshape(places, tf.shape(texts)))
            cells = _rows_for(hashes, self._texts, features)
            matches = (cells == spelling[:, None] for spelling in _spelling_table(features))
            return functools.reduce(tf.logical_or, matches)

        return {
            kinds.RAMP: lambda own: _ramps(numbers_of(own), own),
            kinds.MISSING: lambda own: tf.math.is_nan(numbers_of(own)),
            kinds.PRESENT: lambda own: ~tf.math.is_nan(numbers_of(own)),
            kinds.EQUALS: lambda own: _hashed_numbers(numbers_of(own)) == _spelling_table(own).T,
            kinds.CYCLE: lambda own: tf.stack([parsed[f.column][1][:, f.value] for f in own]),
            kinds.VALUE: values,
            kinds.WORD: functools.partial(_part_indicators, texts, self._texts, False),
            kinds.TAG: functools.partial(
                _part_indicators, texts, self._texts, self.encoding.match_case
            ),
        }


def _spec(column: kinds.EncodedColumn, precise: bool) -> tf.TensorSpec:
    if column.kind == VECTOR:
        return tf.TensorSpec([None, column.length])
    number = tf.float64 if precise else tf.float32
    return tf.TensorSpec([None], number if column.kind == NUMBER else tf.string)


def tidy(text: tf.Tensor, match_case: bool) -> tf.Tensor:
    text = tf.strings.strip(text)
    return text if match_case else tf.strings.lower(text, encoding="utf-8")


def words(text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Every word of `[N]` texts, in lower case, with the index of its text."""
    text = tf.strings.regex_replace(text, r"\x00", " ")  # Changing case would stop there.
    start = tf.strings.substr(tidy(text, False), 0, MAX_TEXT, unit="UTF8_CHAR")
    spaced = tf.strings.regex_replace(start, r"[^\pL\pM\pN]+", " ")
    places, found, _ = tf.raw_ops.StringSplitV2(input=spaced, sep="")
    return found, places[:, 0]


def tags(text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`words`, for lists."""
    places, found, _ = tf.raw_ops.StringSplitV2(input=text, sep=LIST_SEPARATOR)
    found = tf.strings.strip(found)
    is_kept = (found != "") & (places[:, 1] < MAX_TAGS)
    return found[is_kept], places[:, 0][is_kept]


_PARTS = {kinds.WORD: words, kinds.TAG: tags}


def _hashed_parts(kind: str, cells: tf.Tensor, match_case: bool, precise: bool) -> list[tf.Tensor]:
    """`[B, T]` hashes and amounts, as `tokens.of_text` and `tokens.of_id` have them."""
    if kind == kinds.EQUALS:
        numbers = tf.cast(cells if precise else tf.cast(cells, tf.float32), tf.float64)[:, None]
        return [_hashed_numbers(numbers) % tokens.BUCKETS, tf.cast(numbers == numbers, tf.float32)]
    if kind == kinds.VALUE:
        cells = tidy(cells, match_case)[:, None]
        return [_hashed(cells), tf.cast(cells != "", tf.float32)]
    found, row = _PARTS[kind](tidy(cells, match_case))
    _, same = tf.unique(_hashed(found) + row)
    amounts = 1 / tf.gather(tf.math.bincount(same, dtype=tf.float32), same)  # Each counts once.
    if kind == kinds.TAG:
        pattern = spellings.WITH_AMOUNT.pattern
        has_one = tf.strings.regex_full_match(found, pattern)
        spelt = tf.where(has_one, tf.strings.regex_replace(found, pattern, r"\2"), "1")
        amount = tf.strings.to_number(spelt, tf.float64)
        amounts *= tf.cast(tf.sign(amount) * tf.math.log1p(abs(amount)) / math.log(2), tf.float32)
        found = tf.where(has_one, tf.strings.regex_replace(found, pattern, r"\1"), found)
    rows = tf.size(cells, tf.int64)
    return [
        tf.RaggedTensor.from_value_rowids(v, row, rows).to_tensor()
        for v in (_hashed(found), amounts)
    ]


def _ramps(x: tf.Tensor, features: list[Feature]) -> tf.Tensor:
    """Piecewise linear functions of `[F, B]` numbers; 0 for a missing one."""
    size = max(3, *(len(feature.knots) for feature in features))
    blurred = (ramps.blurred(feature.knots, _STEPS_PER_GAP) for feature in features)
    knots = np.array([np.pad(own, (0, size - len(own)), "edge") for own in blurred], float)
    # As fractions, since among dense ids even a rounded knot would spell somebody's.
    unit = np.ldexp(1.0, -np.frexp(np.abs(knots).max(axis=1, keepdims=True))[1])
    x, knots = x * unit, knots * unit
    levels = np.array(
        [np.pad(f.levels, (0, size - len(f.levels)), "edge") for f in features], float
    )
    widths = np.where(np.diff(knots) > 0, np.diff(knots), 1.0)
    spans = np.stack([knots[:, :-1], widths, levels[:, :-1], np.diff(levels)], axis=-1)
    offsets = np.arange(len(features), dtype=np.int32)[:, None] * (size - 1)
    span = tf.searchsorted(knots[:, 1:-1], x, side="right") + offsets
    start, width, level, rise = tf.unstack(tf.gather(spans.reshape(-1, 4), span), axis=-1)
    value = level + rise * tf.clip_by_value((x - start) / width, 0, 1)
    return tf.where(tf.math.is_nan(x), tf.zeros_like(value), value)


def _part_indicators(
    texts: tf.Tensor, names: list[str], match_case: bool, features: list[Feature]
) -> tf.Tensor:
    """`[F, B]`. A word's or a tag's key is its hash plus the position of its column."""
    used = sorted({feature.column for feature in features})
    rows = tf.shape(texts, tf.int64)[1]
    texts = tf.reshape(tf.gather(texts, [names.index(n) for n in used]), [-1])
    found, cells = _PARTS[features[0].kind](tidy(texts, match_case))
    found = tf.strings.regex_replace(found, f"^{spellings.WITH_AMOUNT.pattern}$", r"\1")
    keys = _hashed(found) + cells // rows
    vocabulary, places = np.unique(
        _spelling_table(features) + [used.index(feature.column) for feature in features], True
    )
    nearest = tf.minimum(tf.searchsorted(vocabulary, keys), len(vocabulary) - 1)
    feature = tf.gather(places % len(features), nearest)
    is_known = tf.cast(tf.gather(vocabulary, nearest) == keys, tf.float32)
    counts = tf.scatter_nd(tf.stack([feature, cells % rows], 1), is_known, [len(features), rows])
    return tf.minimum(counts, 1.0)


def _rows_for(block: tf.Tensor, names: Sequence[str], features: list[Feature]) -> tf.Tensor:
    positions = {name: index for index, name in enumerate(names)}
    return tf.gather(block, [positions[feature.column] for feature in features])


def _hashed(text: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(text, _HASHES)


def _hashed_numbers(numbers: tf.Tensor) -> tf.Tensor:
    """An int64 for each float64: FarmHash's Fingerprint64 of its bytes, with -0 as 0."""
    numbers = tf.where(numbers == 0, tf.zeros_like(numbers), numbers)
    hashes = tf.bitcast(tf.fingerprint(tf.reshape(numbers, [-1, 1])), tf.int64)
    return tf.reshape(hashes, tf.shape(numbers))


def _spelling_table(features: list[Feature]) -> np.ndarray:
    """`[S, F]`, for up to S fingerprints of each feature."""
    found = _fingerprints(features)
    rows = range(max(map(len, found)))
    return np.array([[own[i % len(own)] for own in found] for i in rows], np.int64)


def _fingerprints(features: Sequence[Feature]) -> list[Sequence[int]]:
    """For indicators of one kind: the hash of each one's number, or of each of its spellings."""
    with tf.init_scope():
        if features[0].kind == kinds.EQUALS:
            numbers = np.array([[feature.value] for feature in features], np.float64)
            return _hashed_numbers(tf.constant(numbers)).numpy().tolist()
        spelt = spellings.of_features(features)
        hashes = iter(_hashed(tf.constant([t for own in spelt for t in own])).numpy().tolist())
    return [[next(hashes) for _ in own] for own in spelt]
