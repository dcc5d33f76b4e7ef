"""A list is one column, a vector or a set of tags, whichever way it comes in."""

import collections
import csv
import json
import logging

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import mixture_agents
from mixture_agents import Bandit
from mixture_agents.bandits.bandit import learner_of
from mixture_agents.data.columns import NUMBER, ColumnType
from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.tables.labelled import read_table
from mixture_agents.serving import bodies
from mixture_agents.serving.admission import Admission
from mixture_agents.serving.policy import ServedPolicy

DEPARTMENTS = ["shoes", "books", "food", "garden tools", "toys"]


def log_of(rows, width=12):
    """`a` pays if the vector starts above 0, and `b` if shoes are among the tags."""
    random, log = np.random.default_rng(0), []
    for action in random.choice(["a", "b"], rows).tolist():
        vector = random.normal(size=width).round(3).tolist()
        tags = random.permutation(DEPARTMENTS)[: random.integers(4)].tolist()
        reward = int(vector[0] > 0 if action == "a" else "shoes" in tags)
        log.append({"emb": vector, "recent": tags, "action": action, "reward": reward})
    return [row | {"propensity": 0.5} for row in log]


LOG = log_of(300)
ASKED = [
    {"emb": [2.0] + [0.0] * 11, "recent": ["toys", "food"]},
    {"emb": [-2.0] + [0.0] * 11, "recent": ["toys", "shoes"]},
]


def columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def as_arrays(rows):
    return columns(rows) | {"emb": np.array(columns(rows)["emb"])}


def as_cells(rows):
    return pd.DataFrame([row | {k: np.array(row[k]) for k in ("emb", "recent")} for row in rows])


def as_texts(rows):
    return [row | {"emb": list(map(str, row["emb"]))} for row in rows]


TABLES = [list, columns, as_arrays, as_cells, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist]


def write_json(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_csv(path, rows, spelt=json.dumps):
    with path.open("w", newline="") as file:
        cells = ([spelt(v) if type(v) is list else v for v in row.values()] for row in rows)
        csv.writer(file).writerows([list(rows[0]), *cells])


FILES = {
    "log.jsonl": write_json,
    "json.csv": write_csv,
    "python.csv": lambda path, rows: write_csv(path, rows, repr),
    "numpy.csv": lambda path, rows: write_csv(path, rows, lambda cell: str(np.array(cell))),
    "log.parquet": lambda path, rows: parquet.write_table(pa.Table.from_pylist(rows), path),
}


def learnt(log):
    bandit = Bandit(["a", "b"], seed=0)
    bandit.learn(log)
    return bandit


def kinds(bandit):
    return dict(learner_of(bandit).features.encoding.describe())


@pytest.fixture(scope="module")
def bandit():
    return learnt(LOG)


def test_both_kinds_are_learnt_from(bandit):
    assert kinds(bandit) == {"vector": ["emb"], "tags": ["recent"]}
    assert [row["action"] for row in bandit.decide(ASKED, greedy=True)] == ["a", "b"]


@pytest.mark.parametrize("table", TABLES)
def test_every_table_teaches_the_same_and_gets_its_lists_back(bandit, table):
    other = learnt(table(LOG))
    assert other.scores(ASKED) == bandit.scores(ASKED)
    for top_k in (1, 2):
        decided = other.decide(table(ASKED), greedy=True, top_k=top_k)
        decided = decided.to_pandas() if hasattr(decided, "to_pandas") else decided
        first = decided[0] if table is list else {n: next(iter(decided[n])) for n in ASKED[0]}
        assert {name: list(first[name]) for name in ASKED[0]} == ASKED[0]


@pytest.mark.parametrize("name", FILES)
def test_every_file_teaches_the_same_and_is_known_in_any_other_format(bandit, tmp_path, name):
    FILES[name](tmp_path / name, LOG)
    other = learnt(tmp_path / name)
    assert other.scores(ASKED) == bandit.scores(ASKED)
    write_json(tmp_path / "again.jsonl", LOG)
    assert other.learn(tmp_path / "again.jsonl")["rows_already_learnt"] == len(LOG)


@pytest.mark.parametrize(
    "tags", [["shoes", "toys"], ("toys", "shoes"), {"Shoes", "toys"}, "toys|shoes"]
)
def test_one_mapping_is_one_row_and_the_order_of_tags_means_nothing(bandit, tags):
    row = {"emb": np.array(ASKED[1]["emb"]), "recent": tags}
    assert bandit.scores(row) == pytest.approx(bandit.scores(ASKED)[1], abs=1e-5)
    decision = bandit.decide(row, greedy=True)
    assert decision["action"] == "b"
    assert decision["recent"] is tags


def test_fractions_in_quotes_are_numbers_and_whole_ones_are_ids(bandit):
    assert learnt(as_texts(LOG)).scores(as_texts(ASKED)) == bandit.scores(ASKED)
    ids = learnt([row | {"emb": [str(n % 3), "7"]} for n, row in enumerate(LOG[:40])])
    assert kinds(ids) == {"tags": ["emb", "recent"]}


def test_rows_that_come_one_at_a_time_count_once_with_or_without_their_lists():
    bandit = learnt(LOG)
    rows = [row | {"decision_id": f"visit {n}"} for n, row in enumerate(LOG[:3])]
    rows[1] |= {"emb": None, "recent": []}
    assert [bandit.learn(row)["rows_learnt"] for row in rows * 2] == [1, 1, 1, 0, 0, 0]
    assert bandit.learn(rows)["rows_already_learnt"] == 3


def test_lists_of_ids_are_tags_though_the_first_few_had_one_length():
    bandit = Bandit(["a", "b"], seed=0)
    for n in range(120):
        seen = [[7, 12], [9, 12], [7], [9, 31, 12]][n % (2 if n < 5 else 4)]
        action = "ab"[n // 4 % 2]
        reward = int((7 in seen) == (action == "a"))
        bandit.learn({"seen": seen, "action": action, "reward": reward, "propensity": 0.5})
    assert kinds(bandit) == {"tags": ["seen"]}
    assert [bandit.decide({"seen": s}, greedy=True)["action"] for s in ([31, 7], [9])] == ["a", "b"]


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        ([1.5, 2.5], "is not a list of 12 numbers"),
        (["x"] * 12, "is not a list of 12 numbers"),
        (3, "is not a list of 12 numbers"),
        ([1e39] * 12, "not finite in float32"),
        ([10**400] * 12, "not finite in float32"),
    ],
)
def test_a_cell_that_is_not_the_column_s_vector_is_refused_by_its_row(bandit, cell, fault):
    with pytest.raises(ValueError, match=f"column 'emb', row 2: .*{fault}"):
        bandit.decide([ASKED[0], ASKED[1] | {"emb": cell}])


def test_a_vector_has_up_to_4096_numbers(tmp_path):
    assert kinds(learnt(log_of(20, 4096)))["vector"] == ["emb"]
    write_json(tmp_path / "log.jsonl", log_of(2, 4097))
    with pytest.raises(ValueError, match="has 4,097 numbers, and the limit for a vector is 4,096"):
        learnt(tmp_path / "log.jsonl")


def test_a_run_with_a_column_for_each_place_still_reads_a_list_so(tmp_path):
    by_place = [row | {f"emb_{n}": x for n, x in enumerate(row["emb"])} for row in LOG]
    bandit = learnt(pd.DataFrame(by_place).drop(columns="emb"))
    write_json(tmp_path / "log.jsonl", LOG)
    assert bandit.learn(tmp_path / "log.jsonl")["rows_learnt"] == len(LOG)
    assert "vector" not in kinds(bandit)
    assert served(learner_of(bandit), ASKED[0]).context["emb_0"] == 2


@pytest.mark.parametrize(
    ("known", "names"),
    [(None, ["emb"]), (dict.fromkeys(["emb_0", "emb_1"], ColumnType(NUMBER)), ["emb_0", "emb_1"])],
)
def test_a_labelled_table_s_list_is_read_as_its_run_has_it(tmp_path, known, names):
    write_json(path := tmp_path / "t.jsonl", [{"user": {"emb": [1, 2.5]}, "label": "a"}])
    assert list(read_table(path, "label", TableFormat(), known).contexts.by_name()) == names


def test_a_long_list_leaves_the_service_room_for_a_later_column():
    bandit, admit = Bandit(["a", "b"], seed=0), Admission()
    first = [row | {"emb": row["emb"] * 25} for row in LOG[:8]]
    later = [row | {"emb": None, "vip": row["reward"]} for row in LOG[8:40]]
    for rows in (first, later):
        bandit.learn(admit(rows, learner_of(bandit), collections.Counter()))
    assert kinds(bandit) == {"vector": ["emb"], "tags": ["recent"], "number": ["vip"]}


def test_rare_tags_are_learnt_too_and_add_no_features():
    log = [
        {"tags": [f"t{n % 300}", "all"], "action": action, "reward": int(n % 2 == (action == "a"))}
        for n in range(1500)
        for action in "ab"
    ]
    bandit = learnt(pd.DataFrame(log).assign(propensity=0.5))
    decided = bandit.decide([{"tags": [f"t{n}", "all"]} for n in range(300)], greedy=True)
    assert [row["action"] for row in decided] == ["b", "a"] * 150
    assert learner_of(bandit).features.encoding.width == 64


def test_a_long_text_is_cut_and_counted(caplog):
    texts = [f"note {n} " + "filler " * 2000 * (n < 3) + "end" for n in range(60)]
    with caplog.at_level(logging.WARNING):
        bandit = learnt([row | {"note": text} for row, text in zip(LOG, texts, strict=False)])
    assert "in 3 of the 60 rows looked at, only its first 10,000 characters" in caplog.text
    start = "filler " * 2000
    cut, whole = bandit.scores([ASKED[0] | {"note": start + end} for end in ("note", "")])
    assert cut == whole


def test_an_item_s_list_is_read_alike_from_a_table_and_from_a_file(tmp_path):
    items = [{"id": f"i{n}", "emb": [n / 4, 1.5], "tags": ["x", f"t{n % 2}"]} for n in range(4)]
    write_json(tmp_path / "items.jsonl", items)
    one, other = (learner_of(Bandit(each)).arms for each in (items, tmp_path / "items.jsonl"))
    assert one.items == other.items
    assert one.items["i1"] == {"emb_0": 0.25, "emb_1": 1.5, "tags": "t1|x"}


def served(learner, context):
    body = json.dumps({"context": context}).encode()
    [answer] = ServedPolicy(learner).decide(bodies.decide(body)[0])
    return answer


@pytest.mark.parametrize("has_learnt", [False, True])
def test_the_service_makes_one_decision_for_a_request_and_stores_its_lists(bandit, has_learnt):
    context = ASKED[1] | {"note": "word " * 5000, "new": [1, 2]}
    answer = served(learner_of(bandit if has_learnt else Bandit(["a", "b"])), context)
    assert answer.context == context | {"mixture_time": answer.context["mixture_time"]}
    assert [decision["action"] in ("a", "b") for decision in answer.decisions] == [True]


def test_the_service_refuses_a_list_in_the_place_of_a_number():
    run = learner_of(learnt([row | {"age": n} for n, row in enumerate(LOG[:40])]))
    assert "'age': [1, 2] is not one number" in str(served(run, ASKED[0] | {"age": [1, 2]}))


@pytest.mark.slow
def test_a_saved_run_and_its_export_decide_alike_and_name_no_tag(tmp_path):
    import tensorflow as tf

    log = [
        row | {"recent": [*row["recent"], f"ann{n % 3}@example.com"]} for n, row in enumerate(LOG)
    ]
    (bandit := learnt(log)).save(tmp_path)
    assert mixture_agents.load(tmp_path).scores(ASKED) == bandit.scores(ASKED)
    served = tf.saved_model.load(str(tmp_path / "policy")).signatures["serving_default"](
        emb=tf.constant([row["emb"] for row in ASKED]),
        recent=tf.constant(["|".join(row["recent"]) for row in ASKED]),
    )
    assert served["action"].numpy().tolist() == [b"a", b"b"]
    files = [p for p in tmp_path.rglob("*") if p.is_file() and "checkpoints" not in p.parts]
    assert [p for p in files if b"example.com" in p.read_bytes()] == []
