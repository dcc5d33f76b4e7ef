"""Reads a list that a program has printed into one cell."""

import ast
import contextlib
import json
import re
from typing import Any

# JSON's, Python's, NumPy's and Spark's lists; sets and Postgres's arrays; tuples and R's vectors.
_BRACKETED = re.compile(r"\[(.*)\]|\{(.*)\}|c?\((.*,.*)\)", re.DOTALL)
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_ENTRY = re.compile(
    rf"\s*(?:np\.\w+\(({_QUOTED}|[^()]*)\)|({_QUOTED})|([^\s,|'\"\[\]{{}}][^,|\[\]{{}}]*))\s*,?"
)
_SPACED_NUMBERS = re.compile(r"[-+\d.\s]*")
_NUMBERS = re.compile(r"(?:[-+\d.,\s]|(?<=[\d.])e|nan|None)*+")


def printed(cell: str) -> list[str] | None:
    """The entries, or None if the cell is no such list."""
    if found := _BRACKETED.fullmatch(cell.strip()):
        with contextlib.suppress(ValueError, SyntaxError):
            return _entries(found[found.lastindex or 0])
    return None


def of_values(cell: str) -> list[Any] | None:
    """`printed`, for a cell in square brackets, with numbers as such. A nest is no such list."""
    with contextlib.suppress(ValueError, RecursionError):
        listed = json.loads(cell)
        return listed if {list, dict}.isdisjoint(map(type, listed)) else None
    if cell[-1] == "]" and _NUMBERS.fullmatch(inside := cell[1:-1]):
        with contextlib.suppress(ValueError):
            spelt = inside.replace(",", " ").replace("None", "nan").split()
            return [int(each) if each.isdigit() else float(each) for each in spelt]
    return printed(cell)


def of_candidates(cell: str) -> Any:
    """A list that may hold mappings, from JSON or as pandas writes it; None if it is neither."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(cell)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(cell) if "{" in cell else printed(cell)
    return None


def _entries(text: str) -> list[str]:
    """From what is between the brackets."""
    with contextlib.suppress(ValueError, RecursionError):
        listed = json.loads(f"[{text}]", parse_int=str, parse_float=str)
        if not {list, dict} & set(map(type, listed)):
            return [str(entry) for entry in listed if entry is not None]
    if _SPACED_NUMBERS.fullmatch(text):
        entries = [re.sub(r"(?<=\d)\.$", "", number) for number in text.split()]
    else:
        entries, text, place = [], text.rstrip(), 0
        while place < len(text):
            if not (found := _ENTRY.match(text, place)):
                raise ValueError("It is no list.")
            entry, place = found[found.lastindex or 0], found.end()
            entries.append(ast.literal_eval(entry) if re.fullmatch(_QUOTED, entry) else entry)
    if any(re.match(r"\.\.\.(\s|$)|…", entry) for entry in entries):
        raise ValueError("It was shortened when it was printed.")
    return entries
