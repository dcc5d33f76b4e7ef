"""What the text of a cell means, be it from a file or from a table in memory."""

import itertools
import math
import re
from collections.abc import Collection

import numpy as np

from mixture_agents.data.columns import Column
from mixture_agents.data.table_format import fold

# How NumPy, pandas, R, databases and spreadsheets write a missing number or date.
_GAP = r"-?nan|nat|#?n/?a|<na>|null|\(null\)|none|\\n"
is_gap = re.compile(_GAP, re.IGNORECASE).fullmatch
_may_be_number = re.compile(rf"([-+.,\d][^a-df-z:]*)?|{_GAP}", re.IGNORECASE).fullmatch
_is_plain = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?").fullmatch


def number(text: str, missing: Collection[str], point: str = ".", thousands: str = "") -> float:
    """NaN for no value, and infinity for any other text. Thousands must come in whole groups."""
    if not text or is_gap(text) or (missing and fold(text) in missing):
        return math.nan
    if thousands and thousands in text:
        grouped = rf"[-+]?\d{{1,3}}({re.escape(thousands)}\d{{3}})+([{point}]\d*)?"
        text = text.replace(thousands, "") if re.fullmatch(grouped, text) else text
    text = text if point == "." else text.replace(".", "?").replace(point, ".")
    return float(text) if _is_plain(text) else math.inf


def numbers(texts: list[str], missing: Collection[str], *marks: str) -> tuple[np.ndarray, ...]:
    """The `number` of each, and whether it is a word for no value that is not in `missing`."""
    values, gaps = np.full(len(texts), np.inf), np.zeros(len(texts), bool)
    for at in itertools.compress(range(len(texts)), map(_may_be_number, texts)):
        values[at] = number(texts[at], missing, *marks)
        gaps[at] = bool(is_gap(texts[at]))
    if missing:
        is_missing = np.array([fold(text) in missing for text in texts], bool)
        values[is_missing], gaps[is_missing] = np.nan, False
    return values, gaps


def encodable(texts: list[str]) -> list[str]:
    """Half an emoji, which JSON allows, becomes a question mark."""
    if "".join(texts).isascii():
        return texts
    return [text.encode(errors="replace").decode() for text in texts]


def respelt(column: Column, texts: list[str]) -> Column:
    """Replaces the column's distinct texts with `texts`, and merges any that are now equal."""
    if texts == column.distinct.tolist():
        return column
    return Column.of_texts(column.name, texts).take(column.codes)


def without_gaps(column: Column) -> Column:
    texts = column.distinct.tolist()
    gaps = dict.fromkeys(filter(is_gap, texts), "")
    return respelt(column, list(map(gaps.get, texts, texts))) if gaps else column
