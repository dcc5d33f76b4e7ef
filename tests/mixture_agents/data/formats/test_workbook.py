import datetime
import zipfile

import pytest
import xlsxwriter

from mixture_agents.data.logs import items
from mixture_agents.data.table_format import TableFormat
from multi_component.errors import UserError

TABLE = [["x", "label"], [1, "a"], [2.5, "b"]]
READ = (["x", "label"], [("1", "a"), ("2.5", "b")], [])


@pytest.fixture
def save(tmp_path):
    def save(**sheets):
        with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "m/d/yy"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
        return tmp_path / "t.xlsx"

    return save


def test_values_are_read_as_a_csv_would_hold_them(save, load):
    day, time = datetime.date(2024, 2, 1), datetime.datetime(2024, 2, 1, 9, 30)
    rows = [["Day", "Price\n(EUR)", "new", "label"], [day, 1e-7, True, "007"], [time, 3, "", 7]]
    save(Sales=[[], ["", "Sales"], [], *(["", *row] for row in rows)], Empty=[])
    assert load(None, "t.xlsx") == (
        ["Day", "Price (EUR)", "new", "label"],
        [("2024-02-01", "1e-07", "true", "007"), ("2024-02-01 09:30:00", "3", None, "7")],
        [],
    )


def test_numbers_follow_the_decimal_separator_of_the_text(save, load):
    save(Sheet1=TABLE)
    assert load(None, "t.xlsx", decimal_separator=",")[1][1] == ("2,5", "b")


def test_an_error_is_no_empty_cell_and_a_merged_cell_fills_its_rows(tmp_path, load):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("B2", ["x", "label"])
        sheet.write_formula("B3", "=1/0", None, "#DIV/0!")
        sheet.write("B4", 2)
        sheet.merge_range("C3:C4", "a")
    assert load(None, "t.xlsx")[1] == [("#DIV/0!", "a"), ("2", "a")]


def test_one_of_several_sheets_is_read_only_by_name(save, load):
    path = save(Notes=[["label"], ["z"]], Data=TABLE, Items=[["id"], ["a"], ["b"]])
    with pytest.raises(UserError, match=r"the sheets 'Notes', 'Data', 'Items'.*sheet='Notes'"):
        load(None, "t.xlsx")
    with pytest.raises(UserError, match="no sheet 'Date', but the sheets"):
        load(None, "t.xlsx", sheet="Date")
    assert load(None, "t.xlsx", sheet="data") == READ
    form = TableFormat(sheet="Data", items_sheet="Items")
    assert items.read_file(path, None, form, ()).ids == ["a", "b"]


def test_a_later_workbook_s_only_sheet_is_read_whatever_its_name(save, load):
    save(Sheet1=TABLE)
    *table, [warning] = load(None, "t.xlsx", sheet="Data")
    assert (*table, []) == READ
    assert "no sheet 'Data', but only 'Sheet1'" in warning


def test_a_quick_look_reads_only_the_top_of_a_sheet(save, load, tmp_path):
    with zipfile.ZipFile(save(Sheet1=TABLE)) as old, zipfile.ZipFile(tmp_path / "b", "w") as new:
        rows = b"".join(
            b'<row r="%d"><c r="A%d"><v>1</v></c></row>' % (n, n) for n in range(4, 10**5)
        )
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</sheetData>", rows + b"<row><c></row>"))
    assert load(None, "b", first_rows=2) == READ
    with pytest.raises(UserError):
        load(None, "b")


def test_open_document_sheets_are_read(tmp_path, load):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = ("".join(map(cell.format, row)) for row in TABLE)
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="A">{table}</table:table>')
    assert load(None, "t.ods") == READ


def test_the_only_sheet_with_the_columns_needs_no_name(save, load):
    save(Notes=[["Each row has a label."]], Data=TABLE)
    *table, [warning] = load(None, "t.xlsx")
    assert (*table, []) == READ
    assert "the sheets 'Notes', 'Data'. Only 'Data' has the columns" in warning
