"""Finds a CSV's header and separator among its first lines, past any titles."""

import contextlib
import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mixture_agents.data.table_format import FORMULA, fold, no_such_column
from multi_component.errors import UserError

_SEPARATORS = ",;\t|"


def find_header(path: Path, lines: list[str], anchors: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of rows before the header, its separator and its names.

    It is the first of the fullest rows. The first cell does not count: an index has no name.
    """
    splits = [
        (index, separator, names)
        for separator in _SEPARATORS
        for index, names in enumerate(_rows(lines, separator))
        if any(names)
    ]
    if not splits:
        raise UserError(f"{path} is empty.")
    wanted = set(map(fold, anchors))
    headers = [split for split in splits if wanted & set(map(fold, split[2]))]
    widest = max(headers or splits, key=lambda split: (sum(map(bool, split[2][1:])), -split[0]))
    if anchors and not headers:
        raise no_such_column(path, anchors[0], widest[2])
    return widest


def _rows(lines: list[str], separator: str) -> Iterator[list[str]]:
    with contextlib.suppress(csv.Error):  # A cell too long for `csv` comes after any header.
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            yield [_unescaped(re.sub(r"\s*\n\s*", " ", cell.strip())) for cell in cells]


def _unescaped(name: str) -> str:
    return re.sub(f"^'({FORMULA})", r"\1", name)
