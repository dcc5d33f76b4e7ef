import numpy as np
import pytest

from mixture_agents.data.columns import NUMBER, Column
from mixture_agents.data.tables import identifiers


def column(name, values):
    if isinstance(values[0], str):
        return Column.of_texts(name, values * 20)
    return Column(name, NUMBER, np.array([*values, np.nan], float))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", ["oslo", "ann@example.com"]),
        ("x", ["call +47 22 33 44 55 today", "fine"]),
        ("x", ["3f2504e0-4f89-11d3-9a0c-0305e82c3301"]),
        ("x", ["10.20.30.41"]),
        ("x", ["u17", "u18"]),
        ("x", [f"{a}{b}" for a in "abcdefghijk" for b in "abcdefghijk"]),
        ("x", [4_155_550_123, 4_155_550_199]),
        ("user", ["ann", "bob"]),
        ("request^customerID", [1, 2, 3]),
        ("Phone Number", ["none"]),
        ("last_name", ["Berg"]),
        ("user_id (text)", ["ann"]),
    ],
)
def test_identifiers_are_found(name, values):
    assert identifiers.are_in(column(name, values))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("city", ["Oslo", "New York"]),
        ("device", ["phone", "desktop"]),
        ("history_segment", ["2) $100 - $200", "30-40"]),
        ("has_email", [0, 1]),
        ("new_customer", [0, 1]),
        ("campaign_name", ["spring", "autumn"]),
        ("age", [18, 80]),
        ("house_price", [250_000, 410_000]),
        ("x", [123_456.5, 234_567.25]),
    ],
)
def test_other_columns_may_be_named(name, values):
    assert not identifiers.are_in(column(name, values))


@pytest.mark.parametrize("cell", ["NA", "2024-13-45 10:00", "1,234,567,890.5", "5 kg", "1e999"])
def test_a_message_may_quote_an_ordinary_cell(cell):
    assert identifiers.masked("x", cell) == cell


def test_a_message_quotes_no_identifier():
    assert identifiers.masked("x", "to a@b.org or (415) 555-0123") == "to <hidden> or <hidden>"
    assert [identifiers.masked("user_id", cell) for cell in ("u17", "n.a.")] == ["<hidden>", "n.a."]
