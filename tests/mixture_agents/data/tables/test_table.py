import gzip

import duckdb
import pytest

from mixture_agents.data.columns import ColumnType
from mixture_agents.data.formats import cells
from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.tables.labelled import arms_of, classes_of, read_table
from multi_component.errors import UserError

CLEAN = "size,colour,day,label\n1.5,red,2024-01-31,007\n,blue,,b\n-2000,,2024-02-01,007\n"
EXPECTED = {
    "size": ["1.5", "nan", "-2000.0"],
    "colour": ["red", "blue", ""],
    "day": ["2024-01-31 00:00", "", "2024-02-01 00:00"],
    "label": ["007", "b", "007"],
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", expected=None, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, "label", TableFormat(**options), expected)

    return read


def contents(table):
    columns = {c.name.lower(): c.values for c in [*table.contexts.columns, table.labels]}
    return {name: list(map(str, values)) for name, values in columns.items()}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", " , "), {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r\n", 2), {}),
        (CLEAN.replace(",label", ', "label"').replace(",red", ', "red"'), {}),
        ("Sales, 2024\n\n" + CLEAN, {}),
        ("Label,,,\n,,,\n" + CLEAN, {}),
        (CLEAN.replace("\n", "\n\n,,,\n  \n"), {}),
        (CLEAN.replace("size,colour,day,label", "Size,COLOUR,Day,Label"), {}),
        ("".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())), {}),
        (CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "01/02/2024"), {}),
        (CLEAN.replace("2024-01-31", "1/31/24").replace("2024-02-01", "2/1/24"), {}),
        (CLEAN.replace("\n,blue", "\nTBD,blue"), {"missing": ["tbd"]}),
        (CLEAN.replace("-2000", '"-2,000"'), {"thousands_separator": ","}),
        (
            CLEAN.replace(",", ";").replace("1.5", "1,5").replace("-2000", "-2.000"),
            {"decimal_separator": ",", "thousands_separator": "."},
        ),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_files_as_people_save_them(read, content, options):
    assert contents(read(content, **options)) == EXPECTED


def test_gzip_parquet_and_a_name_that_looks_like_a_pattern(read, tmp_path):
    assert contents(read(gzip.compress(CLEAN.encode()), "t.csv.gz")) == EXPECTED
    (tmp_path / "t1.csv").write_text(CLEAN + "9,x,2024-01-01,z\n")
    assert contents(read(CLEAN, "t[1].csv")) == EXPECTED
    duckdb.read_csv(str(tmp_path / "t.csv.gz")).write_parquet(str(tmp_path / "t.parquet"))
    assert contents(read_table(tmp_path / "t.parquet", "label", TableFormat())) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,label\n", "has no rows"),
        ("a,b\n1,2\n", "no column 'label'; it has 'a', 'b'"),
        ("label\nx\ny\n", "no columns to learn from"),
        ("a,a,label\n1,2,x\n", "2 columns named 'a'"),
        ("a,label\n1,x\n2\n3,y\n", "line 3: Expected Number of Columns: 2 Found: 1"),
        (
            "a,label\n1,x\n2,y\n#DIV/0!,x\n",
            r"column 'a', row 3: '#DIV/0!' is not a number.*missing=\['#DIV/0!'",
        ),
        ("a;label\n12,5;x\n1,5;y\n", "row 1: '12,5' is not a number.*decimal_separator"),
        ('a,label\n1,x\n"1,234.5",y\n', "row 2: '1,234.5'.*thousands_separator"),
        ("a,label\n1,x\n(3),y\n", "row 2: .* as plain numbers"),
        ("a,label\n?,x\n?,x\n?,x\n1,y\n2,y\n", r"row 1: '\?' is not a number"),
        ("a,label\n192.168.1.0,x\n", "thousands_separator.*categories="),
        ("a,label\n1.4.13,x\n", "date_order.*categories="),
        ("a,label\n1,x\ninf,y\n", "column 'a', row 2: 'inf' is not finite"),
        ("a,label\n1,x\n1e300,y\n", "'1e300' is not finite"),
        ("a,label\n01/02/2024,x\n03/04/2024,y\n", "day or the month first.*date_order"),
        ("a,label\n2024-01-01,x\n2024-01-02,y\nsoon,x\n", "row 3: 'soon' is not a date"),
        (b"a,label\n\xe9,x\n", "line 2.*encoding='cp1252'"),
        (CLEAN.encode("utf-16"), "expected encoding"),
        (",".join(map(str, range(10_001))) + ",label\n", "the limit is 10,000"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_faults_are_named_on_one_line(read, content, message):
    with pytest.raises(UserError, match=message) as caught:
        read(content)
    assert "\n" not in str(caught.value)


def test_a_cut_off_gzip_is_refused(read):
    whole = gzip.compress(("a,label\n" + "".join(f"{n},x\n" for n in range(99_999))).encode())
    with pytest.raises(UserError, match=r"line \d+: the gzip is cut off"):
        read(whole[: len(whole) // 2], "t.csv.gz")


def test_too_many_cells_are_refused_and_empty_rows_do_not_count(read, monkeypatch):
    spaced = CLEAN.replace("\n", "\n,,,\n")
    monkeypatch.setattr(cells, "MAX_CELLS", 12)
    assert contents(read(spaced)) == EXPECTED
    monkeypatch.setattr(cells, "MAX_CELLS", 8)
    with pytest.raises(UserError, match="more than 8 cells"):
        read(spaced)


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [("t.csv", "a,label\n", "1,{}\n"), ("t.jsonl", "", '{{"a": 1, "label": {}}}\n')],
)
def test_a_label_of_ids_is_refused_from_the_first_rows(read, name, header, row):
    content = header + "".join(map(row.format, range(200_000))) + "a fault, never, reached\n"
    with pytest.raises(UserError, match="'label' has at least 5,000 different values"):
        read(content, name)


def test_options_choose_columns_and_rows_without_a_label_are_counted(read):
    table = read(CLEAN + "4,red,2024-01-01,\n", categories=["SIZE"], ignore=["day"])
    assert [(c.name, c.kind) for c in table.contexts.columns] == [
        ("size", "category"),
        ("colour", "category"),
    ]
    assert (table.contexts.rows, table.unlabelled) == (3, 1)


def test_a_run_s_types_hold_for_a_later_file(read):
    expected = {"a": ColumnType("category"), "day": ColumnType("date", "mdy")}
    table = read("DAY,label,extra,a\n01/02/2024,x,9,1\n", expected=expected)
    assert contents(table) == {
        "a": ["1"],
        "day": ["2024-01-02 00:00"],
        "extra": ["9.0"],
        "label": ["x"],
    }
    with pytest.raises(UserError, match="'red' is not a number"):
        read("a,label\nred,x\n", expected={"a": ColumnType("number")})


def test_classes(read):
    labels = read("a,label\n1,Yes\n2,yes\n3,yes\n4,no\n").labels
    with pytest.raises(UserError, match="both 'yes' and 'Yes'"):
        classes_of(labels, TableFormat())
    for match_case, classes, arms in [
        (False, ["no", "yes"], [1, 1, 1, 0]),
        (True, ["no", "Yes", "yes"], [1, 2, 2, 0]),
    ]:
        assert classes_of(labels, TableFormat(match_case=match_case)) == classes
        assert arms_of(labels, classes, match_case).tolist() == arms
    assert arms_of(labels, ["no", "yes"], match_case=True).tolist() == [-1, 1, 1, 0]
    with pytest.raises(UserError, match="single class"):
        classes_of(read("a,label\n1,x\n2,x\n").labels, TableFormat())
    many = read("a,label\n" + "".join(f"1,{n}\n" for n in range(1001))).labels
    with pytest.raises(UserError, match="1,001 different values"):
        classes_of(many, TableFormat())


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (",a,label\n0,1,label\n1,2,other\n", "a"),
        ('"a\n(cm)",label\n1,label\n2,other\n', "a (cm)"),
        ('"Two\nlines"\n\nlabel,"a\n(cm)"\nlabel,1\nother,2\n', "a (cm)"),
    ],
)
def test_the_header_is_found_whole_and_no_row_is_taken_for_it(read, content, name):
    assert contents(read(content)) == {name: ["1.0", "2.0"], "label": ["label", "other"]}


def test_numeric_labels(read):
    labels = read("a,label\n1,1\n2,1.0\n3,0.0\n4,1\n").labels
    assert classes_of(labels, TableFormat()) == ["0.0", "1"]
    assert arms_of(labels, ["0", "1"]).tolist() == [1, 1, 0, 1]
    table = read("a,label\n1,1\n2,None\n3,NaN\n4,NULL\n")
    assert (classes_of(table.labels, TableFormat()), table.unlabelled) == (["1", "None"], 2)
    with pytest.raises(UserError, match="'inf' among its numbers"):
        classes_of(read("a,label\n1,1\n2,0\n3,inf\n").labels, TableFormat())
