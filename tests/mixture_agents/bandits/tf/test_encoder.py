"""Text and dates are read by one code in NumPy and by another in the export. The two agree."""

import collections
import datetime
import functools
import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from mixture_agents.bandits.tf import dates as graph_dates
from mixture_agents.bandits.tf import encoder as graph
from mixture_agents.data.features import encoder, fitting, spellings
from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.tables import dates, frames
from mixture_agents.data.tables.memory import MemoryReader
from tests.mixture_agents.data.features.test_encoding import table

CITIES = ["Oslo", "São Paulo", "St John's", "ΟΔΟΣ", "İzmir", "Straße", "東京", "कोलकाता"]
WORDS = ["cheap", "Größe", "café", "gift_box", "दिल्ली", "x2"]
SPELLINGS = [
    "%Y-%m-%d", "%Y/%m/%d %H:%M", "%d/%m/%Y", "%m/%d/%y %I:%M %p", "%d.%m.%y", "%d %b %Y",
    "%a, %B %dth, %Y %H:%M:%S", "%d-%b-%y", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M+05:30",
    " %Y-%m-%d %H:%M:%S -0800 ", "%Y-%m-%dT%H:%M GMT+2",
]  # fmt: skip
times = st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2200, 1, 1))
spelt_times = st.builds(datetime.datetime.strftime, times, st.sampled_from(SPELLINGS))
near_dates = st.from_regex(
    r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}( [0-9]{1,2}:[0-9]{2})?", fullmatch=True
)
disguises = st.sampled_from([str, str.upper, str.lower, " {}\t".format])
cities = st.builds(lambda text, change: change(text), st.sampled_from([*CITIES, ""]), disguises)
sentences = st.lists(st.sampled_from([*WORDS, *CITIES, ", ", " ", " ", "-", "!"])).map("".join)
# TensorFlow takes a subnormal number for 0.
numbers = st.floats(-1e9, 1e9, width=32, allow_subnormal=False)
numbers |= st.sampled_from([0, -0.0, 1, 2, 3, math.nan])
ids = st.integers(900_000_000, 900_000_005)
COLUMNS = {"x": numbers, "few": numbers, "user": ids, "city": cities, "note": sentences}
COLUMNS |= {"day": times.map(str) | st.just(""), "late": cities, "late_number": numbers}
tags = st.lists(st.sampled_from([*WORDS, " CHEAP", "", "x2:=2.5", "new:=-1e3"])).map("|".join)
vectors = st.lists(st.floats(-9, 9, width=32), min_size=5, max_size=5)
COLUMNS |= {"tags": tags, "vector": vectors, "account": st.integers(7_000_000, 7_000_400)}


@functools.cache
def encoding(is_wide):
    """It has every kind of feature, and some that were appended; or it hashes most columns."""
    rows = range(96)
    first = {
        "x": [None if n % 9 == 0 else 1.7**n % 100 for n in rows],
        "few": [n % 3 for n in rows],
        "user": [900_000_001 + n % 4 for n in rows],
        "city": CITIES * 12,
        "note": [f"{n}: {WORDS[n % 6]} {CITIES[n % 8]}" for n in rows],
        "day": [f"2024-{1 + n % 12}-{1 + n % 28} {n % 24}:30" for n in rows],
    }
    first["tags"] = [f"{WORDS[n % 6]}|{WORDS[n % 5]}|tag{n}" for n in rows]
    first["vector"] = np.random.default_rng(0).normal(size=(96, 5)).tolist()
    first["account"] = [7_000_000 + 3 * n for n in rows]
    later = {"x": [1000.5 + n for n in rows], "few": [3, None] * 48, "late": CITIES[::-1] * 12}
    later["late_number"] = [n if n % 2 else None for n in rows]
    if is_wide:
        return fitting.fit(table(**first | later), False, fitting.Room(512, 2)).encoding
    known = fitting.fit(table(**first), False, room := fitting.Room(512, 100)).encoding
    return fitting.extend(known, table(**first | later), room).encoding


def in_numpy(encoding, columns):
    reader = MemoryReader(frames.as_frame(columns), "The table", TableFormat())
    return encoder.Encoder(encoding)(reader.table(encoding.types))


@functools.cache
def in_tensorflow(is_wide):
    own = graph.GraphEncoder(encoding(is_wide))

    @tf.function(input_signature=[own.inputs], autograph=False)
    def encode(raw):
        return own(raw), own.tokens(raw, tf.shape(raw["x"])[0])

    return lambda rows: encode({n: tf.constant(rows[n], s.dtype) for n, s in own.inputs.items()})


def by_token(keys, amounts):
    """The total amount of each row's each key."""
    totals = collections.Counter()
    for row, place in np.argwhere(amounts):
        totals[row, int(keys[row, place])] += float(amounts[row, place])
    return totals


def test_the_encodings_have_every_kind_of_feature_and_of_token():
    assert len({feature.kind for feature in encoding(False).features}) == 9
    hashed = (column for wide in (False, True) for column in encoding(wide).hashed.values())
    kinds = {kind for column in hashed for kind in column.hashed}
    assert kinds == {"equals", "ramp", "tag", "value", "word"}


@pytest.mark.parametrize("is_wide", [False, True])
@settings(max_examples=40)
@given(st.lists(st.fixed_dictionaries(COLUMNS), min_size=1, max_size=8))
def test_the_encoders_agree(is_wide, rows):
    columns = {name: [row[name] for row in rows] for name in COLUMNS}
    (dense, tokens), expected = (
        in_tensorflow(is_wide)(columns),
        in_numpy(encoding(is_wide), columns),
    )
    np.testing.assert_allclose(dense, expected.dense, atol=1e-4)
    totals = by_token(*(part.numpy() for part in tokens))
    assert totals == pytest.approx(by_token(*expected.tokens.padded()), abs=1e-4)


@settings(max_examples=60)
@given(st.lists(st.text(st.characters(max_codepoint=0x24F)) | sentences, min_size=1))
def test_they_find_the_same_words(texts):
    found, rows = (part.numpy().tolist() for part in graph.words(tf.constant(texts)))
    expected = [(row, word) for row, text in enumerate(texts) for word in spellings.words(text)]
    assert list(zip(rows, map(bytes.decode, found), strict=True)) == expected


@pytest.mark.parametrize(("order", "utc"), [("dmy", True), ("mdy", False)])
@given(st.lists(spelt_times | near_dates | st.text(max_size=12), min_size=20, max_size=20))
def test_the_date_parsers_agree(order, utc, texts):
    minutes = np.array([dates.minutes(text, order, utc) for text in texts], float)
    days, _ = graph_dates.date_features(tf.constant(texts), order, utc)
    np.testing.assert_array_equal(days, encoder.as_days(minutes))
