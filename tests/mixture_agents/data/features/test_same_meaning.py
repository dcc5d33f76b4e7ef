"""Text in either Unicode form, and a time in any zone, mean the same from every source."""

import datetime
import unicodedata

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.storage.migrations import notes
from mixture_agents.bandits.tf.encoder import GraphEncoder
from mixture_agents.data.features import fitting
from mixture_agents.data.features.encoder import Encoder
from mixture_agents.data.features.encoding import Encoding
from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.tables import dates
from mixture_agents.data.tables.labelled import arms_of, classes_of, read_table
from tests.mixture_agents.data.features.test_encoding import encode, extend, fit, table

CITIES = ["Besançon", "São Paulo", "Zürich"]
APART = [unicodedata.normalize("NFD", city) for city in CITIES]
TIMES = ["2024-03-01T00:30:00+02:00", "2024-12-31T23:30:00-05:30"]


def served(encoding, **columns):
    return GraphEncoder(encoding)(
        {name: tf.constant(cells) for name, cells in columns.items()}
    ).numpy()


def format_1(**column):
    stored = {"columns": {"a": column}, "match_case": False, "centre": [], "scale": 1.0}
    return notes.encoding(stored)


def test_a_value_has_one_feature_in_training_and_in_the_export():
    encoding = fit(a=(CITIES + APART) * 4)
    assert [feature.value for feature in encoding.features] == [c.lower() for c in CITIES]
    assert extend(encoding, a=APART * 9) is encoding
    for features in (encode, served):
        np.testing.assert_array_equal(features(encoding, a=APART + CITIES) > 0, [*np.eye(3)] * 2)


def test_curly_quotes_are_straight_ones():
    straight, curly = ["St John's", 'a "b"'], ["St John\u2019s", "a \u201cb\u201d"]
    encoding = fit(a=(straight + curly) * 4)
    for features in (encode, served):
        np.testing.assert_array_equal(features(encoding, a=curly), served(encoding, a=straight))
    assert len(encoding.features) == 2


def test_a_word_has_one_feature():
    encoding = fit(a=[f"{n} {city}" for n, city in enumerate((CITIES + APART) * 9)])
    assert len(encoding.features) == 4
    np.testing.assert_array_equal(served(encoding, a=APART), served(encoding, a=CITIES))
    assert (served(encoding, a=APART) > 0).sum(axis=1).tolist() == [1, 2, 1]


def test_a_stored_run_with_both_forms_keeps_them_apart():
    values = [CITIES[2].lower(), APART[2].lower(), APART[0].lower()]
    encoding = format_1(kind="category", values=values)
    for features in (encode, served):
        np.testing.assert_array_equal(features(encoding, a=[*values[:2], CITIES[0]]) > 0, np.eye(3))
    twins = [CITIES[2], APART[2]]
    assert Arms(twins).including(twins, TableFormat(), "", 9).names == twins
    assert Arms(twins).indices(twins, TableFormat()).tolist() == [0, 1]


@pytest.mark.parametrize("match_case", [None, True])
def test_labels_arms_and_names_of_columns(tmp_path, match_case):
    form, path = TableFormat(match_case=match_case, missing=["Zürich"]), tmp_path / "t.csv"
    rows = "".join(f"1,{city}\n" for city in APART + CITIES)
    path.write_text(f"{APART[0]},{APART[1]}\n{rows}", "utf-8")
    read = read_table(path, CITIES[1], form)
    assert list(read.contexts.by_name()) == CITIES[:1]
    assert classes_of(read.labels, form) == CITIES[:2]
    assert arms_of(read.labels, CITIES[:2], match_case).tolist() == [0, 1, 0, 1]
    assert Arms().including(APART + CITIES, form, "", 9).names == CITIES


def test_a_zoned_time_is_the_same_from_every_source(tmp_path):
    frame = pd.DataFrame({"a": TIMES, "label": ["x", "y"]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame["a"] = pd.to_datetime(frame["a"], utc=True).dt.tz_convert("Asia/Tokyo")
    frame.to_parquet(tmp_path / "t.parquet")
    files = (read_table(tmp_path / n, "label", TableFormat()) for n in ("t.csv", "t.parquet"))
    for source in (*(file.contexts for file in files), table(a=frame["a"]), table(a=TIMES)):
        assert source.columns[0].values.tolist() == ["2024-02-29 22:30", "2025-01-01 05:00"]
    encoding = fitting.fit(source, False, fitting.Room(99)).encoding
    features = Encoder(encoding).encode(source)
    np.testing.assert_allclose(served(encoding, a=TIMES), features, atol=1e-6)


def test_a_stored_run_keeps_the_clock_as_written(tmp_path):
    old = format_1(kind="date", knots=[19_000, 21_000], ranks=[0, 1], gaps=False)
    old = Encoding.from_json(old.to_json())
    clocks, path = ["2024-03-01 00:30", "2024-12-31 23:30"], tmp_path / "t.csv"
    path.write_text("a,label\n" + "".join(f"{time},x\n" for time in TIMES))
    [column] = read_table(path, "label", TableFormat(), old.types).contexts.columns
    assert column.values.tolist() == clocks
    np.testing.assert_array_equal(served(old, a=TIMES), served(old, a=clocks))


def test_spellings_of_a_zone():
    zones = ["+02", " +0200", "+2:00", " GMT+2", " +0200 UTC", "+02:00[Europe/Paris]"]
    texts = np.array([f"2024-06-01 12:00:00{zone}" for zone in zones], object)
    assert set(dates.to_iso(texts, "dmy")) == {"2024-06-01 10:00"}


@given(
    st.datetimes(datetime.datetime(1000, 1, 2), datetime.datetime(9000, 1, 1)),
    st.integers(-720, 840),
)
def test_zones_agree_with_python(time, minutes):
    time = time.replace(tzinfo=datetime.timezone(datetime.timedelta(minutes=minutes)))
    [read] = dates.to_iso(np.array([time.isoformat()], object), "dmy")
    assert read == f"{time.astimezone(datetime.UTC):%Y-%m-%d %H:%M}"
