import bz2
import errno
import gzip
import io
import json
import os
import pickle
import zipfile

import pytest

from mixture_agents.data.formats import parts
from mixture_agents.data.table_format import MAX_LINE_BYTES, MissingColumnError, TableFormat
from multi_component.errors import UserError

ROWS = [(str(n), "ab"[n % 2]) for n in range(40)]
BODY = "".join(f"{x},{label}\n" for x, label in ROWS)
OFFERS = "x,label\r\n0,5 € off\r\n1,Œuvre\r\n"


@pytest.mark.parametrize("first_rows", [None, 1000])
@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('"Price\n(EUR)",label\r\n' + BODY.replace("\n", "\r\n"), "Price (EUR)"),
        ("Sales\n" + ("x,label\n" + BODY).replace("\n", "\r\n"), "x"),
        ('"Sales" by month\nx,label\n' + BODY, "x"),
        ('"Sales by month\n"x",label\n' + BODY, "x"),
        ('Pipes of 5"\nsep=,\nx,label\n' + BODY, "x"),
        (("x,label\n" + BODY).replace("\n", "\r"), "x"),
        (("x,label\n" + BODY).replace("\n", "\r\r\n"), "x"),
        ("\n" * 49 + '"x\ny",label\n' + BODY.rstrip(), "x y"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_no_title_or_line_end_hides_the_rows(load, content, name, first_rows):
    assert load(content, first_rows=first_rows) == ([name, "label"], ROWS, [])


def test_json_text_may_hold_any_line_end(load):
    notes = ["a\r\nb", "a\rb", 'a"\nb', "a\u2028b"]
    content = "".join(json.dumps({"note": note}, ensure_ascii=False) + "\r\n" for note in notes)
    assert load(content, "t.jsonl")[1] == [(note,) for note in notes]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32", "gb18030", "mac_roman"])
def test_any_encoding_is_read_and_cp1252_is_advised(load, encoding):
    content = OFFERS.encode(encoding)
    with pytest.raises(UserError, match=r"line \d: it is not text.*encoding='cp1252'"):
        load(content)
    for saved, name in [(content, "t.csv"), (gzip.compress(content), "t.csv.gz")]:
        assert load(saved, name, encoding=encoding)[1] == [("0", "5 € off"), ("1", "Œuvre")]


def test_a_wrong_encoding_is_named(load):
    with pytest.raises(UserError, match="marked as UTF-8"):
        load(OFFERS.encode("utf-8-sig"), encoding="cp1252")
    with pytest.raises(UserError, match="expected encoding, utf-16"):
        load(OFFERS + " ", encoding="utf-16")
    for encoding in ("ansi-ish", "hex", None):
        with pytest.raises(UserError, match="that Python knows"):
            TableFormat(encoding=encoding)


def zipped(text):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", text)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (zipped(BODY), "t.zip", "is a zip archive. Unpack"),
        (zipped(BODY)[:50], "t.xlsx", "cut off, locked or not a workbook"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "t.xls", "cut off, locked or not a workbook"),
        (bz2.compress(BODY.encode()), "t.csv.bz2", "is a bzip2 archive"),
        (gzip.compress(BODY.encode()), "t.csv", "end its name with .gz"),
        (gzip.compress(zipped(BODY)), "t.xlsx.gz", "inside a gzip"),
        (pickle.dumps(ROWS), "t.pkl", "is a Python pickle"),
        (b"<html><table>", "t.xls", "is an HTML or XML document"),
        (bytes(range(1, 256)), "t.sas7bdat", "is a binary file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_refused_by_name(load, content, name, message):
    with pytest.raises(UserError, match=message):
        load(content, name)


def test_a_repeated_header_is_skipped_and_counted(load):
    _, rows, [warning] = load(f"x,label\n{BODY}\ufeffX,Label\n{BODY}")
    assert rows == 2 * ROWS
    assert "1 of its rows repeat the header" in warning


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"x,label\n{BODY}label,x\n", "row 41: the header is repeated, with its columns in"),
        (f'Title\nx,label\n"1\n2",a\n\n3,"b\n{BODY}', "line 6: a quote opens a cell"),
        (f'x,label\n1,a\n2,"b\n{BODY}3,"c,d"\n', "line 3: a quote opens a cell"),
        (f'x,label\n1,a\n"2,b\n{BODY}3",a\n', "'x', row 2: a stray quote swallows the next 41"),
        (f"x,label\n{BODY}1,a\0\n", "line 42: it has a NUL character"),
        ("Title\n" * 50 + "x,label\n" + BODY, "line 51: the header must be within the first 50"),
        ("\n" * 60 + "x,label\n" + BODY, "line 61: the header must be within"),
        ("x,label\n1," + "a" * MAX_LINE_BYTES, "line 2: it is longer than the limit"),
    ],
    ids=lambda value: ascii(value)[-25:],
)
def test_rows_never_vanish_unannounced(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content)


def test_a_quote_that_is_open_for_megabytes_is_named(load):
    with pytest.raises(UserError, match="line 4: a quote opens a cell"):
        load('x,label\n1,a\n\n"2,b\n' + f"{'3' * 999},c\n" * 25_000)


def test_a_cell_of_several_lines_is_doubted_only_if_they_look_like_rows(load):
    assert load('x,y,label\n1,"Dear Ann,\n\nThanks.\nBo",a\n')[2] == []
    [warning] = load('x,y,label\n1,",a\n2,",b\n')[2]
    assert "column 'y', row 1: the cell has 2 lines that look like rows" in warning


def test_a_row_above_the_header_is_named(load):
    [warning] = load("1,a\nx,label\n" + BODY)[2]
    assert "line 1 and any others above it are not read" in warning


def test_with_no_anchor_a_list_in_a_cell_does_not_choose_the_separator(load):
    names, rows, _ = load("id,tags\na,x|y|z\nb,x|y|w\n", anchors=())
    assert (names, rows) == (["id", "tags"], [("a", "x|y|z"), ("b", "x|y|w")])


def test_a_quick_look_reads_whole_rows_and_no_further(load):
    content = ("x,label\n" + '"a\nb",c\n' * 100_000).encode() + b"\xff"
    assert load(content, first_rows=3)[1] == [("a\nb", "c")] * 3
    with pytest.raises(MissingColumnError):
        load(content, anchors=["y"], first_rows=3)


def test_the_longest_line_is_read_in_any_encoding(load):
    cell = "€" * (MAX_LINE_BYTES - 2)
    content = f"{'x' * 200_000},label\n{cell},a\n".encode("cp1252")
    assert load(content, encoding="cp1252")[1] == [(cell, "a")]


def test_a_spreadsheet_s_empty_columns_do_not_count(load):
    names, rows, _ = load("x,label\n1,a\n".replace("\n", "," * 16_382 + "\n"))
    assert (names[:2], rows[0][:2]) == (["x", "label"], ("1", "a"))


def test_only_columns_to_learn_from_count_towards_the_limit(load, monkeypatch):
    monkeypatch.setattr("mixture_agents.data.formats.cells.MAX_COLUMNS", 100)
    names = ["", *(f"x\n{n}" for n in range(100)), "id", "action", "reward", "decision_id"]
    content = ",".join(f'"{name}"' for name in names) + "\n" + ",".join("1" * len(names))
    assert len(load(content, anchors=["action"], ignore=["id"])[1][0]) == 105
    with pytest.raises(UserError, match=r"101 columns; the limit is 100.*ignore="):
        load(content, anchors=["action"])


@pytest.mark.slow
def test_long_rows_are_not_refused_for_memory(load):
    note = "n" * 3000
    content = "note,label\n" + "".join(f"{n}{note},a\n" for n in range(70_000))
    assert len(load(content)[1]) == 70_000


def test_a_stray_quote_that_closes_in_another_column_is_named(load):
    with pytest.raises(UserError, match="line 3: a stray quote swallows the next 21 lines"):
        load('t,label\nk,a\n"5 inch,a\n' + "k,b\n" * 20 + 'k,a"\nk,b\n')


def test_a_full_temporary_folder_is_named(load, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(parts.Scratch, "put", fail)
    with pytest.raises(UserError, match=r"its rows do not fit in .* set TMPDIR"):
        load("x,label\n1,a\n")
