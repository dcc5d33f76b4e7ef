"""A table in memory means the same, whichever library holds it."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mixture_agents import Bandit
from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.tables import frames
from mixture_agents.data.tables.memory import MemoryReader

ID, WAIT = 2**53 + 1, datetime.timedelta(seconds=90.5)


def in_pandas(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def arrow(cells, *types):
    """In each type, as Arrow's own array and as pandas holds one."""
    arrays = [pa.array(cells, kind) for kind in types]
    return [*arrays, *map(in_pandas, arrays)]


def dictionaries(cells):
    array = pa.array(cells).dictionary_encode()
    return [array, pa.chunked_array([array[:1], array[1:]]), in_pandas(array)]


COLUMNS = {
    ("category", ("10115", "")): [
        pd.Series(["10115", None], dtype="category"),
        pd.Series([10115, None], dtype="category"),
        pd.Categorical([10115.0, np.nan]),
        pd.CategoricalIndex(["10115", None]),
        pl.Series(["10115", None], dtype=pl.Categorical),
        pl.Series(["10115", None], dtype=pl.Enum(["10115"])),
        *dictionaries(["10115", None]),
        *dictionaries([10115, None]),
    ],
    ("category", (str(ID), "")): [
        [ID, None],
        pd.Categorical([ID, None]),
        pd.array([ID, None], "UInt64"),
        np.ma.masked_array([ID, 0], [False, True]),
        *(pd.Series([ID, None], dtype=kind) for kind in ("Int64", "category", object)),
        *(pl.Series([ID, None], dtype=kind) for kind in (pl.Int64, pl.Int128, pl.Decimal(20))),
        *arrow([ID, None], pa.int64(), pa.uint64(), pa.decimal128(20)),
        *dictionaries([ID, None]),
    ],
    ("number", ("90.5", "nan")): [
        [WAIT, None],
        [pd.Timedelta(WAIT), pd.NaT],
        [np.timedelta64(90_500_000_000, "ns"), np.timedelta64("NaT", "ns")],
        [decimal.Decimal("90.5"), pd.NA],
        ["90.5", "NULL"],
        *(np.array([WAIT, None], f"timedelta64[{unit}]") for unit in ("ns", "us", "ms")),
        *(pd.Series([WAIT, None], dtype=f"timedelta64[{unit}]") for unit in ("ns", "us")),
        *(pl.Series([WAIT, None], dtype=pl.Duration(unit)) for unit in ("ns", "us", "ms")),
        *arrow([WAIT, None], *map(pa.duration, ("ns", "us", "ms"))),
        *arrow([90.5, None], pa.float16(), pa.float32()),
        *(pd.Series([90.5, None], dtype=kind) for kind in ("Float32", "Sparse[float64]")),
    ],
    ("number", ("1.0", "2.0")): [
        range(1, 3),
        *(pl.Series([1, 2], dtype=kind) for kind in (pl.Int128, pl.UInt128, pl.UInt8)),
        *arrow([1, 2], pa.int8(), pa.run_end_encoded(pa.int32(), pa.int64())),
    ],
    ("category", ("Oslo", "")): [
        np.array(["Oslo", ""]),
        pd.Series(["Oslo", None], dtype="string"),
        pl.Series(["Oslo", None], dtype=pl.Object),
        *arrow(["Oslo", None], pa.string_view(), pa.large_string(), pa.binary_view()),
    ],
    ("date", ("2024-01-31 00:00", "")): [
        ["2024-01-31", "NaT"],
        pd.Series(pd.to_datetime(["2024-01-31 01:00+01:00", None])),
        pl.Series([datetime.date(2024, 1, 31), None]),
        *arrow([datetime.datetime(2024, 1, 31), None], pa.timestamp("ns"), pa.date64()),
    ],
}


def tables(column):
    yield {"x": column}
    if isinstance(column, pd.Series):
        yield pd.DataFrame({"x": column}).set_axis([7, 7])
    if isinstance(column, pl.Series):
        yield pl.DataFrame({"x": column})
    if isinstance(column, pa.Array):
        yield from (pa.table({"x": column}), pa.record_batch({"x": column}))


def read(table):
    reader = MemoryReader(frames.as_frame(table), "The table", TableFormat())
    [column] = reader.table(reader.others([])).columns
    return column.kind, tuple(map(str, column.values))


@pytest.mark.parametrize(
    ("expected", "column"), [(key, column) for key in COLUMNS for column in COLUMNS[key]]
)
def test_a_column_is_the_same_in_any_type_and_stays_so_in_a_ranking(expected, column):
    for table in tables(column):
        assert read(table) == expected
        ranked = frames.as_frame(table).take(np.array([0, 0, 1])).rebuild({}, [0])
        assert type(ranked) is type(table)
        assert read(ranked) == (expected[0], (expected[1][0], *expected[1]))


@pytest.fixture(scope="module")
def bandit():
    """It is never taught."""
    return Bandit([1, 2, 3], seed=0)


def test_arrow_s_batches_views_and_repeated_names_come_back(bandit):
    city = pa.array(["Oslo", "Bern"], pa.string_view())
    batch = pa.RecordBatch.from_arrays([city, pa.array([1, 2])], ["city", "city"])
    ranked = bandit.decide(batch, top_k=2)
    assert isinstance(ranked, pa.RecordBatch)
    assert ranked.schema.names[:3] == ["city", "city", "action"]
    assert ranked.column(0).to_pylist() == ["Oslo", "Oslo", "Bern", "Bern"]
    with pytest.raises(ValueError, match="has 2 columns named 'city'"):
        read(batch)


def test_scores_name_polars_and_arrow_columns_by_numbered_arms(bandit):
    assert bandit.scores(pl.DataFrame({"x": [1]})).columns == ["1", "2", "3"]
    assert bandit.scores(pa.table({"x": [1]})).column_names == ["1", "2", "3"]


@pytest.mark.parametrize("more", [{}, {"day": 3}, {"available_actions": [1, 2]}])
def test_a_list_that_may_be_a_column_or_a_value_is_refused_with_both_forms(bandit, more):
    with pytest.raises(ValueError, match=r"\[\{'age': \[...\], 'city': x\}\].*'city': \[x, x"):
        bandit.decide({"age": [31, 58], "city": "Oslo"} | more)
    assert len(bandit.decide([{"age": [31, 58], "city": "Oslo"} | more])) == 1


@pytest.mark.parametrize(
    ("mapping", "known", "rows"),
    [
        ({"age": [31, 58], "city": ["Oslo", "Oslo"]}, [], 2),
        ({"age": np.array([31, 58]), "city": "Oslo"}, [], 2),
        ({"age": [31, 58], "day": [1, 2], "city": "Oslo"}, [], 2),
        ({"age": [31, 58], "city": "Oslo", "availableActions": [[1], [3]]}, [], 2),
        ({"city": "Oslo", "available_actions": [[1], [3]]}, [], 2),
        ({"availableActions": [1, 3]}, [], 1),
        ({"tags": ["a", "b"], "city": "Oslo", "candidates": [{"id": 1}, {"id": 2}]}, [], 1),
        ({"age": [31, 58], "city": "Oslo"}, ["age"], 2),
        ({"tags": ["a", "b"], "city": "Oslo"}, ["city"], 1),
        ({"action": [1, 2], "reward": 1, "propensity": 0.5}, ["action", "reward"], 2),
    ],
)
def test_other_mappings_are_settled(mapping, known, rows):
    assert frames.as_frame(mapping, known).rows == rows


@pytest.mark.parametrize("name", ["availableActions", "Available Actions", "available-actions"])
def test_available_actions_in_another_style(bandit, name):
    assert bandit.decide({"x": 1, name: [3]})["action"] == 3
    decided = bandit.decide(pd.DataFrame({name: [[3], "[2]"] * 5}))
    assert (decided.columns[0], decided["action"].tolist()) == (name, [3, 2] * 5)
    assert frames.as_frame({name: 1}, known=[name]).names == [name]


def test_a_decision_id_in_another_style_counts_once():
    bandit = Bandit(["a", "b"], seed=0)
    log = {"Decision ID": ["e1", "e2"], "action": ["a", "b"], "reward": 1, "propensity": 0.5}
    assert [bandit.learn(log)["rows_learnt"] for _ in range(2)] == [2, 0]
