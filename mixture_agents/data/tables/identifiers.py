"""Tells the columns whose values may identify a person, so that no report or message names them.

A column is judged by its name, by the look of its values, and by how many different ones it has.
A false alarm costs a line of a report, and changes nothing that is learnt.
"""

import re
from collections.abc import Iterable

import numpy as np

from mixture_agents.data.columns import DATE, NUMBER, VECTOR, Column
from mixture_agents.data.formats import hiding
from mixture_agents.data.formats.hiding import HIDDEN, PEOPLE, PERHAPS, SURELY

_MOST_VALUES, _LEAST_ROWS = 100, 20
_LEAST_ID = 100_000
_NAME = re.compile(
    rf"(?!(is|has) )(.* )?(({PEOPLE}|device) ?(id|name|key|hash|code|ref|number|num|no)s?"
    rf"|(?<!new )({PEOPLE})|[ug]?u?ids?|(first|last|full|sur|nick) ?name|login|cookie|token"
    r"|(e ?mail|mail|(tele|cell)?phone|tel|msisdn|ip)( ?(address|addr|hash|number|no))?|address"
    r"|ssn|iban|(mobile|card|passport) ?(number|no))( \d+)?( text)?|name"
)
_AMOUNT = re.compile(r".*(price|income|amount|revenue|salary|balance|cost|spend|budget|total).*")


def are_in(column: Column) -> bool:
    if column.kind == NUMBER:
        return are_numbers(column.name, column.distinct[column.filled])
    if column.kind == VECTOR:
        return False
    texts, rows = column.distinct[np.unique(np.asarray(column.codes))], int(column.filled.sum())
    is_unique = rows >= _LEAST_ROWS and 2 * len(texts) > rows
    return column.kind != DATE and (
        is_unique or column.is_list or are_texts(column.name, texts, len(texts))
    )


def are_texts(name: str, texts: Iterable[str], different: float) -> bool:
    """Whether a column of text holds identifiers, given some of its `different` values."""
    if _is_named(name) or different > _MOST_VALUES:
        return True
    return any(SURELY.search(text[:200]) or PERHAPS.search(text[:200]) for text in texts)


def are_numbers(name: str, values: np.ndarray, are_whole: bool | None = None) -> bool:
    """Whether a column of numbers holds identifiers.

    If `are_whole` is given, `values` may be means of the column's values.
    """
    if not len(values) or not ((values % 1 == 0).all() if are_whole is None else are_whole):
        return False
    is_long = np.median(np.abs(values)) >= _LEAST_ID and not _AMOUNT.fullmatch(_words(name))
    return bool(_is_named(name) or is_long)


def masked(name: str, cell: str) -> str:
    """A cell of that column, as a message may quote it."""
    if _is_named(name) and re.search(r"[\d@]", cell):
        return HIDDEN
    return hiding.masked(cell)


def _is_named(name: str) -> bool:
    return _NAME.fullmatch(_words(name)) is not None


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))
