"""Files as R, pandas, Spark and databases write them."""

import contextlib
import datetime
import json

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from mixture_agents import Bandit
from mixture_agents.api import flags
from mixture_agents.data.columns import ColumnType
from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.logs import items
from mixture_agents.data.logs.log import Log
from mixture_agents.data.table_format import LogColumns, TableFormat, split_list
from mixture_agents.data.tables import file_source
from mixture_agents.data.tables.labelled import read_table
from multi_component.errors import UserError
from tests.mixture_agents.data.tables.test_table import contents

ROWS = [{"x": 1, "label": "a"}, {"x": 2, "label": "b"}]


@pytest.mark.parametrize("gap", ["NaN", "nan", "NA", "NULL", "n/a", "#N/A", "\\N", "None", "<NA>"])
def test_a_word_for_a_gap_is_missing_among_numbers_and_dates_alone(tmp_path, gap):
    path = tmp_path / "t.csv"
    path.write_text("x,day,land,label\n" + f"{gap},{gap},{gap},a\n" * 2 + "-1,2024-01-31,NO,b\n")
    table = read_table(path, "label", TableFormat())
    assert contents(table) == {
        "x": ["nan", "nan", "-1.0"],
        "day": ["", "", "2024-01-31 00:00"],
        "land": [gap, gap, "NO"],
        "label": ["a", "a", "b"],
    }
    [warning] = table.warnings
    assert warning.endswith("are read as missing: 2 in 'x', 2 in 'day'.")
    path.write_text(f"x,day,land,label\n{gap},{gap},{gap},a\n")
    known = {"x": ColumnType("number"), "day": ColumnType("date"), "land": ColumnType("category")}
    later = read_table(path, "label", TableFormat(), known)
    assert contents(later) == {"x": ["nan"], "day": [""], "land": [gap], "label": ["a"]}


def test_a_log_s_gaps_are_counted_in_every_row_and_not_in_its_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "_SAMPLE_ROWS", 10)
    path = tmp_path / "log.csv"
    path.write_text("x,action,reward,propensity\n" + "1,a,NULL,NULL\nNA,b,1,0.5\n" * 50)
    with contextlib.closing(
        file_source.FileSource(path, [], KnownColumns(), TableFormat())
    ) as rows:
        [chunk] = Log(rows, LogColumns(), None, {}).map(lambda chunk: chunk, 1)
        assert list(map(str, chunk.reward)) == ["nan", "1.0"] * 50
        assert "50 in 'x', 50 in 'reward', 50 in 'propensity'" in rows.sample.row_warnings[0]


def test_a_workbook_s_gaps_and_durations(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["wait", "label"])
        sheet.write("A2", 90 / 86_400, book.add_format({"num_format": "[h]:mm:ss"}))
        sheet.write_formula("A3", "=NA()", None, "#N/A")
        sheet.write_column("B2", ["a", "b"])
    assert contents(read_table(tmp_path / "t.xlsx", "label", TableFormat()))["wait"] == [
        "90.0",
        "nan",
    ]


@pytest.mark.parametrize(
    ("cell", "names"),
    [
        *((cell, ["432", "181"]) for cell in ("[432, 181]", "[432 181]", "[432. 181.]")),
        *((cell, ["432", "181"]) for cell in ("{432,181}", "(432, 181)", "c(432, 181)")),
        ("[np.int64(432), np.int64(181)]", ["432", "181"]),
        *((cell, ["a", "b c"]) for cell in ("['a', 'b c']", "['a'\n 'b c']", "[a, b c]")),
        *((cell, ["a", "b c"]) for cell in ('{a,"b c"}', '["a", null, "b c"]', " a | b c|")),
        ("""["it's", 'a, b', 'c|d', '\\u00e9']""", ["it's", "a, b", "c|d", "\u00e9"]),
        ("[]", []),
        ("[a]|[b]", ["[a]", "[b]"]),
        ("(none)", ["(none)"]),
        ("['a' ... 'z']", ["['a' ... 'z']"]),
    ],
)
def test_a_printed_list_of_arms_is_that_list(cell, names):
    assert split_list(cell) == names


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_lists_are_the_same_from_each_of_pandas_files(tmp_path, suffix):
    path = tmp_path / f"log.{suffix}"
    frame = pd.DataFrame({"action": "a", "reward": 1, "propensity": 0.5}, range(3))
    frame["availableActions"] = [["a", "b|c"], None, []]
    frame["candidates"] = [[{"id": "a", "new": True}]] * 3
    getattr(frame, f"to_{suffix}")(path, **{"orient": "records"} if suffix == "json" else {})
    form = TableFormat()
    with contextlib.closing(file_source.FileSource(path, ["action"], KnownColumns(), form)) as rows:
        log = Log(rows, LogColumns(), None, {})
        lists, codes = log.read_sample().available
        assert [lists[code] for code in codes] == [["a", "b|c"], None, []]
        assert (log.ever_offered(), log.listed.ids.tolist()) == (["a", "b|c"], ["a"] * 3)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROWS),
        "\ufeff\n" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
        "".join(json.dumps(row, indent=2) for row in ROWS),
        "".join(f"{json.dumps([row])}\n[]\n" for row in ROWS),
    ],
)
def test_json_s_objects_are_rows_however_they_are_laid_out(load, content):
    assert load(content, "t.txt") == (["x", "label"], [("1", "a"), ("2", "b")], [])


def test_an_array_may_be_longer_than_a_line_but_an_object_may_not(load):
    assert len(load(json.dumps([{"x": "a" * 1000}] * 5000), "t.json")[1]) == 5000
    for length in (2_000_001, 5_000_000):
        with pytest.raises(UserError, match="line 2: it is longer than the limit"):
            load("[\n" + json.dumps({"x": "a" * length}) + "]", "t.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"x": 1},\n{"x": 2}', "line 3: the array is cut off"),
        ('[\n{"x": 1},\n{"x":\n', "line 3: it is cut off"),
        ('{"x": 1}\n{"x": 2\n{"x": 3}\n', "line 2: it is cut off"),
        ('["a", "b"]', "line 1: it is not a JSON object"),
        ("[]", "is empty"),
    ],
)
def test_json_s_faults_name_the_line(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content, "t.json")


def test_names_in_brackets_start_a_csv(load):
    assert load("[x],label\n1,a\n")[0] == ["[x]", "label"]


def test_an_array_of_items(tmp_path):
    path = tmp_path / "items.json"
    listed = [{"id": i, "features": [{"served": s}]} for i, s in [("tea", "hot"), ("ice", "cold")]]
    path.write_text(json.dumps(listed, indent=2))
    read = items.read_file(path, None, TableFormat(), ())
    assert (read.ids, read.records()) == (["tea", "ice"], [{"served": "hot"}, {"served": "cold"}])
    path.write_text(json.dumps({"items": listed}, indent=2))
    with pytest.raises(UserError, match="is one object: give an array"):
        items.read_file(path, None, TableFormat(), ())


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"k" * 80_000: [0] * 80_000}),
        json.dumps({"k" * 80_000: dict.fromkeys(range(80_000))}),
        json.dumps({"k" * 150: {"k" * 150: [0] * 80_000}}),
        json.dumps({"k" * 80_000: [0] * 80_000, "_multi": [{}, {}]}),
        "1:0:0.5 |" + "k" * 80_000 + " :1" * 80_000 + "\n",
    ],
    ids=range(5),
)
def test_a_long_name_is_refused_before_each_of_its_entries_repeats_it(load, content):
    with pytest.raises(UserError, match=r"line 1: 'k{40}'.* the limit is 200"):
        load(content, "t.txt")


@pytest.fixture
def parts(tmp_path):
    """Under a folder that looks like a partition, and is none."""
    folder = tmp_path / "site=web" / "log[1]"
    for day, city, columns in [
        (10, "__HIVE_DEFAULT_PARTITION__", {"action": ["b"], "x": [3], "reward": 0.5}),
        (9, "New%20York", {"reward": [0, 1], "action": ["a", "b"]}),
    ]:
        part = folder / f"day={day}" / f"city={city}" / "part-00000.snappy.parquet"
        part.parent.mkdir(parents=True)
        pd.DataFrame(columns).to_parquet(part)
        part.with_name(f".{part.name}.crc").write_text("crc")
    (folder / "_SUCCESS").touch()
    return folder


def test_a_folder_of_parquet_parts_is_one_table(parts):
    assert contents(read_table(parts, "action", TableFormat())) == {
        "reward": ["0.0", "1.0", "0.5"],
        "x": ["nan", "nan", "3.0"],
        "day": ["9.0", "9.0", "10.0"],
        "city": ["New York", "New York", ""],
        "action": ["a", "b", "b"],
    }
    assert flags.parse_problem({"log": parts}) == {"log": str(parts)}
    bandit = Bandit(["a", "b"], seed=0)
    assert [bandit.learn(parts, propensity="shares")["rows_learnt"] for _ in range(2)] == [3, 0]


@pytest.mark.parametrize(
    ("name", "message"),
    [("day=9/notes.csv", "notes.csv in it is not Parquet"), ("_delta_log", "is a Delta table")],
)
def test_no_other_folder_is_read_in_part(parts, name, message):
    (parts / name).touch()
    with pytest.raises(UserError, match=message):
        read_table(parts, "action", TableFormat())


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_parquet_keeps_durations_and_categories(tmp_path, unit):
    frame = pl.DataFrame(
        {"wait": [datetime.timedelta(seconds=90.5), None], "zip": ["01067", "10115"], "label": "a"},
        {"wait": pl.Duration(unit), "zip": pl.Categorical, "label": pl.String},
    )
    for write in (frame.write_parquet, frame.to_pandas().to_parquet):
        write(tmp_path / "t.parquet")
        read = contents(read_table(tmp_path / "t.parquet", "label", TableFormat()))
        assert (read["wait"], read["zip"]) == (["90.5", "nan"], ["01067", "10115"])
