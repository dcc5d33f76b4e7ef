"""Warns of arms and columns that are probably not what the user meant."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from mixture_agents.data.columns import CATEGORY, NUMBER, VECTOR, Column, Table
from mixture_agents.data.features import spellings
from mixture_agents.data.features.encoding import Encoding
from mixture_agents.data.formats.records import FlatRecord
from mixture_agents.data.table_format import (
    LIST_SEPARATOR,
    MAX_TAGS,
    MAX_TEXT,
    TableFormat,
    fold,
    if_missing,
    if_text,
)
from mixture_agents.data.tables import identifiers, units

_NO_VALUE = {
    "na", "n/a", "n.a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "(null)",
    "<null>", "[null]", "none", "nil", "<nil>", "\\n", "undefined", "missing", "(blank)", "-", "--",
    "\N{EN DASH}", "\N{EM DASH}", "?", ".", "#null!", "#value!", "#ref!", "#name?", "#div/0!",
    "#num!",
}  # fmt: skip
_TOTALS = {"total", "totals", "subtotal", "grand total"}
_STOPS = ".,;:!\N{IDEOGRAPHIC FULL STOP}\N{IDEOGRAPHIC COMMA} "
_QUOTES = "'\"` "
_MOST_SHOWN = 10
_TYPED_LENGTHS = range(3, 41)
_MOST_COMPARED = 20_000  # More names than this are a catalogue's ids, which nobody has typed.
_NAMES_A_DATE = re.compile(r"date|day|time|month|week|when|[ _](at|on)$", re.IGNORECASE)
_SERIALS, _RECENT_SERIALS = (10_000, 60_000), (42_000, 48_000)  # 1927 to 2064; 2015 to 2031.


def of_arms(
    source: object, what: str, column: str, new: Sequence[str], known: Sequence[str] = ()
) -> list[str]:
    """A line for each doubtful name among `new`. `what` they are is "label" or "arm"."""
    if len(new) + len(known) > _MOST_COMPARED or not new:
        return []
    return _first_few(source, [f"the {what} {doubt}" for doubt in _doubts(column, new, known)])


def of_descriptions(
    source: object, features: Mapping[str, FlatRecord], new: Collection[str]
) -> list[str]:
    """A line for each `new` arm whose `features`, which identify it, are almost another's."""
    first: dict[str, str] = {}
    doubts = []
    for name in sorted(features, key=new.__contains__):
        outline = sorted((path, _outline(value)) for path, value in features[name].items())
        if (like := first.setdefault(repr(outline), name)) != name and name in new:
            doubts.append(
                f"the arm {name!r} has almost the features of {like!r}, and is learnt apart: "
                f"{features[name]!r:.80} and {features[like]!r:.80}. If they are one, respell it."
            )
    return _first_few(source, doubts)


def of_columns(
    table: Table, encoding: Encoding, form: TableFormat, but: Collection[str] = ()
) -> dict[str, str]:
    """By name, a line for each column that gives no feature, or that may be of another type."""
    forced, lines = set(map(fold, form.categories)), {}
    for column in (column for column in table.columns if column.name not in but):
        name = column.name
        is_open = column.kind == CATEGORY and not column.is_list and fold(name) not in forced
        amount = identifiers.masked(name, units.example(column) or "") if is_open else ""
        features = encoding.by_column.get(name, [])
        is_constant = column.kind == CATEGORY and len(features) == len(column.distinct) == 1
        is_unused = all(feature.value == "" for feature in features) or is_constant
        if is_unused and name not in encoding.hashed:
            reason = f"{_not_a_number(amount)}." if amount else _why_unused(column)
            lines[name] = f"Warning: the column {name!r} is not used: {reason}"
        elif amount:
            lines[name] = (
                f"Warning: the column {name!r} is read as categories, in no order: "
                f"{_not_a_number(amount)}, or give {if_text(name)}."
            )
        elif cut := _cut(column):
            lines[name] = f"Warning: the column {name!r} is cut: {cut}"
        elif _may_be_serial_dates(column):
            lines[name] = (
                f"Warning: the column {name!r} is read as numbers, which look like a spreadsheet's "
                "dates. If they are, format them as dates, to learn from their weekdays and months."
            )
    return lines


def _first_few(source: object, doubts: list[str]) -> list[str]:
    rest = len(doubts) - _MOST_SHOWN
    shown = doubts[:_MOST_SHOWN] + [f"likewise {rest:,} more."] * (rest > 0)
    return [f"Warning: {source}: {doubt}" for doubt in shown]


def _outline(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return sorted(_skeleton(str(each)) for each in values)


def _doubts(column: str, new: Sequence[str], known: Sequence[str]) -> Iterator[str]:
    plainest: dict[str, str] = {}
    for name in [*known, *sorted(new, key=lambda name: (len(name), not name.isascii()))]:
        plainest.setdefault(_skeleton(name), name)
    nearest = {text: name for name in known for text in _less_a_letter(name)}
    for name in new:
        like = plainest[_skeleton(name)]
        if like == name:
            typos = (nearest[text] for text in _less_a_letter(name) if text in nearest)
            like = next((other for other in typos if not _are_of_a_series(name, other)), name)
        if fold(unicodedata.normalize("NFKC", name)) in _NO_VALUE:
            yield f"{name!r} is learnt like any other. Give {if_missing(name)}."
        elif _skeleton(name) == _skeleton(column):
            yield f"{name!r} is its column's name. Delete its rows if they repeat the header."
        elif _skeleton(name) in _TOTALS:
            yield f"{name!r} is learnt like any other. Delete its rows if they sum up the rest."
        elif fold(like) != fold(name):  # `match_case` has settled those that differ only in case.
            yield f"{name!r} is almost {like!r}, and is learnt apart. If they are one, respell it."


def _less_a_letter(name: str) -> list[str]:
    """The name, and each form of it with one letter removed.

    Two names that share such a form differ by one letter, or by two that are swapped.
    """
    text = fold(name)
    if len(text) not in _TYPED_LENGTHS:
        return []
    return [text, *(text[:at] + text[at + 1 :] for at in range(len(text)))]


def _are_of_a_series(*names: str) -> bool:
    """Whether the names differ only as `item7` and `item8`, or `offer_a` and `offer_b`, do."""
    return len({re.sub(r"\d+|(?<=[-_ ])\w$", "", fold(name)) for name in names}) == 1


def _skeleton(name: str) -> str:
    """What is left without letter widths, unseen characters, spare spaces, quotes and stops."""
    shown = "".join(c for c in spellings.plain(name) if unicodedata.category(c) != "Cf")
    words = fold(unicodedata.normalize("NFKC", shown)).split()
    return " ".join(words).strip(_QUOTES).rstrip(_STOPS) or name


def _cut(column: Column) -> str | None:
    if column.kind != CATEGORY or max(map(len, column.distinct), default=0) <= MAX_TEXT:
        return None
    sizes = [t.count(LIST_SEPARATOR) + 1 if column.is_list else len(t) for t in column.distinct]
    most, unit = (MAX_TAGS, "tags") if column.is_list else (MAX_TEXT, "characters")
    count = np.sum(np.array(sizes)[column.codes] > most)
    rows = f"{count:,} of the {len(column.filled):,} rows looked at"
    return f"in {rows}, only its first {most:,} {unit} are learnt from." if count else None


def _may_be_serial_dates(column: Column) -> bool:
    if column.kind != NUMBER or not len(values := column.distinct[column.filled]):
        return False
    low, high = _SERIALS if _NAMES_A_DATE.search(column.name) else _RECENT_SERIALS
    return bool(low < values.min() and values.max() < high)


def _not_a_number(amount: object) -> str:
    return f"{amount!r} is not a number. Save the column as plain numbers, such as -1234.5"


def _why_unused(column: Column) -> str:
    filled, rows = column.values[column.filled], f"the {len(column.filled):,} rows looked at"
    if not len(filled):
        return f"it is empty in {rows}."
    if column.kind == VECTOR and (filled != filled[0]).any():
        return f"only {len(filled):,} of {rows} have a list there."
    if column.kind != CATEGORY or len(column.distinct) == 1:
        return f"it has the same value in all {rows}."
    return (
        f"no value or word of it comes often enough to learn from. It has {len(set(filled)):,} "
        f"different values in {rows}."
    ) + " At most, its empty cells are told from the others." * (len(filled) < len(column.filled))
