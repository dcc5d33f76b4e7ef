"""A file means the same wherever it is cut into parts."""

import contextlib
import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixture_agents.data.formats import cells, table_file, text_file
from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.tables.file_reader import FileReader
from multi_component.errors import UserError
from tests.mixture_agents.data.conftest import rows_of

BODY = "".join(f"{n},a\n" for n in range(5))


@contextlib.contextmanager
def cut_after_each_line():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_file, "_BLOCK", 1)
        patch.setattr(cells, "_PART_ROWS", 1)
        yield


@pytest.fixture
def small_parts():
    with cut_after_each_line():
        yield


@settings(max_examples=15, deadline=None)
@given(st.lists(st.text('a1,"\n ', max_size=6), max_size=4))
def test_quoted_cells_are_whole(tmp_path_factory, notes):
    path, text = tmp_path_factory.getbasetemp() / "any.csv", io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([("note", "label"), *((n, "a") for n in notes)])
    path.write_text(text.getvalue() + '5" pipe, "b\nc"\nsay "hi,d\n')
    with cut_after_each_line():
        rows = rows_of(table_file.load(path, ["label"], TableFormat()))
    assert rows == [
        *((n.strip() or None, "a") for n in notes),
        ('5" pipe', "b\nc"),
        ('say "hi', "d"),
    ]


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ('"1\n2",a\n\n3\n', "line 10: Expected Number of Columns"),
        (f'3,"b\n{BODY}', "line 7: a quote opens a cell"),
        (",\nlabel,x\n", "row 6: the header is repeated"),
        (f'"2,b\n{BODY * 2}3",a\n', "row 6: a stray quote swallows the next 11"),
    ],
)
def test_a_fault_in_a_later_part_is_placed_in_the_file(load, small_parts, rest, message):
    with pytest.raises(UserError, match=message):
        load(f"x,label\n{BODY}{rest}")


def test_any_rows_have_their_numbers_and_their_text_as_it_was_written(tmp_path, small_parts):
    rows = ["01.50", "NA", "", "x", "-999", "1_0", "\u00a07 ", "'-2", "1,000"]
    header = "a;b;c;d;e;f;label\n"
    content = "".join(f"{';'.join([cell] * 6)};y\n;;;;;;\n{header}" for cell in rows)
    (path := tmp_path / "t.csv").write_text(header + content, "utf-8")
    form = TableFormat(missing=["-999"], thousands_separator=",")
    texts = np.array(["01.50", "NA", "", "x", "", "1_0", "7", "-2", "1,000"])
    numbers = np.array([1.5, np.nan, np.nan, np.inf, np.nan, np.inf, 7, -2, 1000])
    with contextlib.closing(table_file.load(path, ["label"], form)) as loaded:
        for places in (np.arange(9), np.array([0, 4, 7])):
            reader = FileReader(loaded, places)
            for index in range(6):
                assert reader.text(index).values.tolist() == texts[places].tolist()
                assert set(reader.text(index).distinct) == set(texts[places])
                np.testing.assert_array_equal(reader.numbers([index])[0], numbers[places])
        assert (reader.cell(0, 2), reader.count_gaps(0)) == ((8, "-2"), 1)
