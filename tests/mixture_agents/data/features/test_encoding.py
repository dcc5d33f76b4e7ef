import json

import numpy as np
import pytest
import tensorflow as tf

from mixture_agents.bandits.storage.migrations import notes
from mixture_agents.bandits.tf.encoder import GraphEncoder
from mixture_agents.data.features import fitting
from mixture_agents.data.features.encoder import Encoder
from mixture_agents.data.features.encoding import EncodedColumn, Encoding, Feature
from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.tables import frames
from mixture_agents.data.tables.memory import MemoryReader

ROOM = fitting.Room(512)


def table(**columns):
    reader = MemoryReader(frames.as_frame(columns), "The table", TableFormat())
    return reader.table(reader.others([]))


def fit(**columns):
    encoding = fitting.fit(table(**columns), False, ROOM).encoding
    return Encoding.from_json(json.loads(json.dumps(encoding.to_json())))


def extend(encoding, **columns):
    return fitting.extend(encoding, table(**columns), ROOM).encoding


def encode(encoding, **columns):
    return Encoder(encoding).encode(table(**columns))


def different_rows(encoding, **columns):
    """How many rows differ from all earlier ones by a tenth of a typical feature or more."""
    rows = encode(encoding, **columns) * encoding.scale
    return sum(
        all(np.abs(row - other).max() > 0.1 for other in rows[:n]) for n, row in enumerate(rows)
    )


def test_numbers_become_ranks_so_outliers_do_not_matter():
    encoding, top = fit(a=[1.5, 2.5, 1e30]), 1.5**0.5
    np.testing.assert_allclose(
        encode(encoding, a=[1.5, 2.5, 1e30])[:, 0], [-top, 0, top], atol=1e-6
    )
    served = GraphEncoder(encoding)({"a": tf.constant([-np.inf, 2.0, np.nan])})
    np.testing.assert_allclose(served[:, 0], [-top, -top / 2, 0], atol=1e-6)


def test_an_outlier_does_not_erase_a_sparse_column():
    encoding = fit(a=[0.0] * 5000 + [0.5] * 10 + [1.5] * 10 + [1e9])
    assert different_rows(encoding, a=[0, 0.5, 1.5]) == 3


def test_a_missing_cell_differs_from_the_median():
    assert different_rows(fit(a=[1.5, 2.5, 3.5, None]), a=[2.5, None]) == 2


def test_categories_ignore_case_and_spaces_and_unseen_ones_are_fine():
    encoding = fit(a=["Red", "red", "É", "é"])
    served = GraphEncoder(encoding)({"a": tf.constant([" RED ", "é", "mauve"])}).numpy()
    np.testing.assert_allclose(served, [[2**0.5, 0], [0, 2**0.5], [0, 0]])


def test_ids_add_no_features_and_repeated_ones_leave_room_for_later():
    encoding = fit(id=[f"id{n}" for n in range(9000)], user=[f"u{n % 900}" for n in range(9000)])
    assert [len(features) for features in encoding.by_column.values()] == [0, 257]
    later = extend(encoding, user=["new"] * 100, device=["phone", "desk"] * 50)
    assert [feature.value for feature in later.features[257:]] == ["new", "desk", "phone"]
    assert encode(fit(id=[f"id{n}" for n in range(9)]), id=["id1"]).tolist() == [[0]]


def test_no_column_crowds_out_another():
    columns = {f"f{n}": ["yes", "no"] * 50 for n in range(600)} | {"segment": list("abcd") * 25}
    growth = fitting.fit(table(**columns), False, ROOM)
    assert (len(growth.encoding.by_column["segment"]), growth.encoding.width) == (4, 604)
    assert extend(growth.encoding, **columns) is growth.encoding


def test_dates_tell_the_weekday_in_any_spelling():
    days = [f"{n}/01/2024" for n in range(1, 29)]
    encoding = fit(day=days)
    features = encode(encoding, day=days)
    assert features[:, 1:8].argmax(axis=1).tolist() == [4, 5, 6, 0, 1, 2, 3] * 4
    served = GraphEncoder(encoding)(
        {"day": tf.constant(["2024-01-02", "02/01/2024", "2 Jan 2024"])}
    )
    np.testing.assert_allclose(served, features[[1, 1, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([900_000_001 + n for n in range(4)], tf.float64),
        ([900_000_001 + n for n in range(60)], tf.float64),
        ([10**18 * 7 + n for n in range(4)], tf.string),
        ([0, 7, 23], tf.float32),
    ],
)
def test_each_id_and_each_of_few_whole_numbers_is_a_category(values, dtype):
    encoding = fit(a=values * 10)
    given = tf.constant([str(v) for v in values] if dtype == tf.string else np.array(values), dtype)
    indicators = GraphEncoder(encoding)({"a": given}).numpy()[:, -len(values) :] > 0
    assert (GraphEncoder(encoding).inputs["a"].dtype, indicators.tolist()) == (
        dtype,
        np.eye(len(values), dtype=bool).tolist(),
    )


@pytest.mark.parametrize("unit", [1, 1000, 10**9])
def test_timestamps_keep_their_precision(unit):
    moments = [(1_700_000_000 + n) * unit for n in range(100)]
    assert (np.diff(encode(fit(at=moments), at=moments)[:, 0]) > 0).all()


def test_amounts_that_float32_tells_apart_stay_float32():
    assert GraphEncoder(fit(a=[2e7 + 1001 * n for n in range(100)])).inputs["a"].dtype == tf.float32


def test_free_text_gives_its_words():
    texts = [f"Order {n}: {'Cheap' if n % 2 else 'fancy'} shoes, café" for n in range(100)]
    encoding = fit(other=["x"] * 100, note=texts)
    assert {f.value for f in encoding.by_column["note"]} == {
        "order",
        "cheap",
        "fancy",
        "shoes",
        "café",
    }
    rows = encode(encoding, other=["x"] * 3, note=["CHEAP, cheap hats", "", "shoes"])
    named = [[f.value for f, v in zip(encoding.features, row, strict=True) if v] for row in rows]
    assert named == [["x", "cheap"], ["x"], ["x", "shoes"]]


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["Oslo", "Faro"] * 50, ["Bern", "Nice"] * 50),
        ([0] * 100, [0, 1] * 50),
        ([0] * 1000, [0] * 995 + [1] * 5),
        (np.linspace(0, 10, 100), np.linspace(30, 20, 100)),
        (np.linspace(0, 10, 100), np.linspace(-3, -1, 100)),
        ([*np.linspace(0, 10, 100), 1e9], np.linspace(200, 100, 100)),
        ([1.5, 2.5, 3.5] * 30, [2.5, None] * 50),
        ([1, 2, 3] * 30, [4, 5] * 50),
    ],
)
def test_new_values_get_features_and_old_rows_keep_theirs(first, later):
    before = fit(a=first)
    after, ends = extend(before, a=later), [later[0], later[-1]]
    assert (different_rows(before, a=ends), different_rows(after, a=ends)) == (1, 2)
    old, count = [v for v in first if v != 1e9], len(before.features)
    np.testing.assert_array_equal(encode(after, a=old)[:, :count], encode(before, a=old)[:, :count])
    assert not encode(after, a=old)[:, count:].any()
    assert extend(after, a=later) is after


@pytest.mark.parametrize(
    "values", [["a", "b"], [1.5, 2.5], [1, None], ["2024-01-31", "2024-02-01"]]
)
def test_a_new_column_is_zero_for_rows_that_lack_it(values):
    encoding = extend(fit(a=[1.5, 2.5]), a=[1.5] * 20, b=values * 10)
    assert different_rows(encoding, a=[1.5, 1.5], b=values) == 2
    assert not encode(encoding, a=[1.5])[:, 1:].any()
    assert [column.required for column in encoding.types.values()] == [True, False]


def test_a_clock_and_steady_numbers_get_no_more_ramps():
    generator = np.random.default_rng(0)
    days = [{"at": np.arange(500.0) + 500 * n, "x": generator.normal(size=500)} for n in range(64)]
    encoding = fit(**days[0])
    for day in days[1:]:
        encoding = extend(encoding, **day)
    assert [len(features) for features in encoding.by_column.values()] == [1, 1]


def test_an_encoding_of_format_1_keeps_its_order():
    columns = {
        "c": {"kind": "category", "values": ["red"]},
        "n": {"kind": "number", "knots": [0, 2], "ranks": [0.25, 0.75], "gaps": True},
    }
    stored = {"columns": columns, "match_case": False, "centre": [0, 1, 0], "scale": 2}
    rows = encode(notes.encoding(stored), c=["red", "blue"], n=[2, None])
    np.testing.assert_allclose(rows, [[3**0.5 / 4, -0.5, 0.5**0.5], [0, 0.5, 0]], atol=1e-6)


def in_the_export(encoding):
    """The text of the encoder's graph, and the numbers that it holds."""
    encoder = GraphEncoder(encoding)
    graph = tf.function(encoder.__call__).get_concrete_function(encoder.inputs).graph.as_graph_def()
    nodes = [*graph.node, *(node for own in graph.library.function for node in own.node_def)]
    held = [tf.make_ndarray(node.attr["value"].tensor) for node in nodes if node.op == "Const"]
    return str(graph).lower(), np.concatenate([v.ravel() for v in held if v.dtype != object])


def test_the_exports_encoder_gives_the_same_features_from_no_value():
    columns = {
        "city": ["Tromsø", "O'Fallon", ""] * 20,
        "note": [f"Order {n} of café" for n in range(60)],
        "user": [900_000_017, 900_400_013, 0] * 20,
        "salary": [83_412.57 + 911.3 * n for n in range(60)],
        "same": [7654.25] * 60,
    }
    encoding = fit(**columns)
    text, numbers = in_the_export(encoding)
    assert not any(part in text for part in ("troms", "fallon", "caf"))
    for value in (900_000_017, 83_412.57, 7654.25):
        assert not (np.abs(numbers - value) < 0.01).any()
    encoder = GraphEncoder(encoding)
    served = encoder({n: tf.constant(columns[n], s.dtype) for n, s in encoder.inputs.items()})
    np.testing.assert_allclose(served, encode(encoding, **columns), atol=1e-6)


def test_no_knot_is_a_rows_value():
    numbers = np.random.default_rng(0).integers(2 * 10**9, 9 * 10**9, 500).tolist()
    [ramp] = fit(phone=numbers * 4).by_column["phone"][:1]
    distances = np.abs(np.subtract.outer(ramp.knots, numbers)).min(axis=1)
    assert (distances.min() > 0, np.median(distances) > 100_000) == (True, True)


def test_an_earlier_releases_knots_are_rounded_for_the_export_and_hardly_move():
    knots = [4_155_550_123, 4_861_230_977, 6_465_550_199]
    ramp = Feature("a", "ramp", None, knots, [-1, 0, 1])
    encoding = Encoding({"a": EncodedColumn("number", precise=True)}, [ramp])
    held = np.ldexp(in_the_export(encoding)[1], 33)  # The export has them as fractions.
    assert 1000 < np.abs(np.subtract.outer(held, knots[:2])).min(axis=0).min() < 1e7
    served = GraphEncoder(encoding)({"a": tf.constant(knots, tf.float64)})
    np.testing.assert_allclose(served[:, 0], [-1, 0, 1], atol=1e-3)


def test_the_export_cuts_and_weighs_words_and_tags_as_a_table_does():
    tags = [[f"t{n % 40}:={n % 3}.5", f"rare{n}", "all"] for n in range(200)]
    notes = [f"Größe {n % 40} no {n}" for n in range(200)]
    encoding = fitting.fit(table(tags=tags, note=notes), False, fitting.Room(512, 9)).encoding
    asked = table(
        tags=[["t1:=-3", "new"], [*(f"a{n}" for n in range(10_000)), "t1"], []],
        note=["größe 7", "ö" * 9_994 + " größe 7", ""],
    )
    raw = {column.name: tf.constant(column.values.tolist()) for column in asked.columns}
    graph, encoded = GraphEncoder(encoding), Encoder(encoding)(asked)
    np.testing.assert_allclose(graph(raw), encoded.dense, atol=1e-6)
    named = [
        [f.value for f, v in zip(encoding.features, r, strict=True) if v] for r in encoded.dense
    ]
    assert named[:2] == [["t1", "größe", "7"], ["größe"]]
    both = encoded.tokens.padded(), [each.numpy() for each in graph.tokens(raw, 3)]
    ours, served = (
        [np.bincount(k % 99_991, x, 99_991) for k, x in zip(*own, strict=True)] for own in both
    )
    assert all(np.abs(a - b).max() < 1e-5 for a, b in zip(ours, served, strict=True))
