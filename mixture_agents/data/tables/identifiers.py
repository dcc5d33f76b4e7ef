"""Tells the columns whose values may identify a person, so that no report or message names them.

A column is judged by its name, by the look of its values, and by how many different ones it has.
A false alarm costs a line of a report, and changes nothing that is learnt.
"""

import re
from collections.abc import Iterable

import numpy as np

from mixture_agents.data.columns import DATE, NUMBER, Column

HIDDEN = "<hidden>"
_MOST_VALUES, _LEAST_ROWS = 100, 20
_LEAST_ID = 100_000
_PEOPLE = "user|customer|cust|client|member|visitor|person|patient|account|subscriber|owner|session"
_NAME = re.compile(
    rf"(?!(is|has) )(.* )?(({_PEOPLE}|device) ?(id|name|key|hash|code|ref|number|num|no)s?"
    rf"|(?<!new )({_PEOPLE})|[ug]?u?ids?|(first|last|full|sur|nick) ?name|login|cookie|token"
    r"|(e ?mail|mail|(tele|cell)?phone|tel|msisdn|ip)( ?(address|addr|hash|number|no))?|address"
    r"|ssn|iban|(mobile|card|passport) ?(number|no))( \d+)?( text)?|name"
)
_AMOUNT = re.compile(r".*(price|income|amount|revenue|salary|balance|cost|spend|budget|total).*")
# What is an identifier wherever it stands: an address, a UUID or a hash, or a telephone number.
_SURELY = re.compile(
    r"[^\s@]+@\S+|\b(?=[-0-9a-f]*[a-f])(?:[0-9a-f]-?){16,}\b"
    r"|(?<![-\d.,])(?!\d{4}-\d\d-\d\d|\d\d?-\d\d?-\d{4})[+(]*(?:\d[-() ]{0,2}){8,}\d(?![.,:]?\d)",
    re.IGNORECASE,
)
_PERHAPS = re.compile(rf"(?:\d[-.() ]{{0,2}}){{6}}|\b(?:u|id|{_PEOPLE})[-_ #]?\d", re.IGNORECASE)


def are_in(column: Column) -> bool:
    if column.kind == NUMBER:
        return are_numbers(column.name, column.distinct[column.filled])
    texts, rows = column.distinct[np.unique(np.asarray(column.codes))], int(column.filled.sum())
    is_unique = rows >= _LEAST_ROWS and 2 * len(texts) > rows
    return column.kind != DATE and (is_unique or are_texts(column.name, texts, len(texts)))


def are_texts(name: str, texts: Iterable[str], different: float) -> bool:
    """`texts` are some of a column's values, of so many `different` ones."""
    if _is_named(name) or different > _MOST_VALUES:
        return True
    return any(_SURELY.search(text[:200]) or _PERHAPS.search(text[:200]) for text in texts)


def are_numbers(name: str, values: np.ndarray, are_whole: bool | None = None) -> bool:
    """`values` are a column's, or else their means, if it is known whether they `are_whole`."""
    if not len(values) or not ((values % 1 == 0).all() if are_whole is None else are_whole):
        return False
    is_long = np.median(np.abs(values)) >= _LEAST_ID and not _AMOUNT.fullmatch(_words(name))
    return bool(_is_named(name) or is_long)


def masked(name: str, cell: str) -> str:
    """A cell of that column, as a message may quote it."""
    if _is_named(name) and re.search(r"[\d@]", cell):
        return HIDDEN
    return _SURELY.sub(HIDDEN, cell[:200])


def _is_named(name: str) -> bool:
    return _NAME.fullmatch(_words(name)) is not None


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))
