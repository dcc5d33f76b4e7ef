"""A labelled table, and its classes."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from mixture_agents.data import cell_text
from mixture_agents.data.columns import NUMBER, Column, ColumnType, Table
from mixture_agents.data.formats import table_file
from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.table_format import (
    MAX_ARMS,
    TableFormat,
    arm_key,
    composed,
    find_arms,
    fold,
    option,
    without_point,
)
from mixture_agents.data.tables.file_reader import FileReader
from multi_component.errors import UserError

_NOT_FINITE = re.compile(r"[-+]?(nan|inf(inity)?)", re.IGNORECASE)
_LONG_FILE_BYTES, _FIRST_ROWS = 1_000_000, 5 * MAX_ARMS


@dataclasses.dataclass(frozen=True)
class LabelledTable:
    """The rows that have a label, how many had none, and what else of the file was not used."""

    contexts: Table
    labels: Column
    unlabelled: int
    unused: dict[str, str]
    warnings: Sequence[str] = ()


def read_table(
    path: Path, label: str, form: TableFormat, known: Mapping[str, ColumnType] | None = None
) -> LabelledTable:
    """Reads the file. The columns that a run already knows are read as the same kinds."""
    if known is None and path.is_file() and path.stat().st_size > _LONG_FILE_BYTES:
        _check_first_labels(path, label, form)
    lists = KnownColumns.of_lists({name: t.kind == NUMBER for name, t in (known or {}).items()})
    with contextlib.closing(table_file.load(path, [label], form, known=lists)) as cells:
        if cells.offers is not None:
            raise UserError(f"{path} is a Vowpal Wabbit log, not a table: give it as --log.")
        reader, target = FileReader(cells), cells.position(label)
        has_label = (labels := reader.text(target)).filled
        if reader.is_numeric(target) and target not in reader.categories:
            # `None` may well be a class among numbered offers.
            is_gap = [bool(cell_text.is_gap(t)) and t.lower() != "none" for t in labels.distinct]
            has_label &= ~np.array(is_gap)[labels.codes]
        reader = FileReader(cells, np.flatnonzero(has_label))
        if not reader.rows:
            raise UserError(f"{path} has no rows" + (f" with a {label!r}." if cells.rows else "."))
        if known is not None:
            contexts, unused = reader.with_new_columns(known, {target})
        else:
            reader.check_options()
            if not (types := reader.others({target})):
                raise UserError(f"{path} has no columns to learn from besides the label.")
            contexts, unused = reader.table(types), {}
        labels, unlabelled = reader.text(target, cells.names[target]), cells.rows - reader.rows
        return LabelledTable(contexts, labels, unlabelled, unused, reader.warnings())


def classes_of(labels: Column, form: TableFormat) -> list[str]:
    """The label's values, which become the arms."""
    assert labels.codes is not None
    _check_classes(labels.name, labels.distinct, form)
    words = [text for text in labels.distinct if not re.fullmatch(r"[-+]?[\d.,]+", text)]
    if len(words) < len(labels.distinct) and all(map(_NOT_FINITE.fullmatch, words)):
        for text in words:
            raise UserError(
                f"The label {labels.name!r} has {text!r} among its numbers: give "
                f"{option(f'missing={[text]}')} if that means no label."
            )
    spellings: dict[str, str] = {}
    commonest_first = sorted(zip(-np.bincount(labels.codes), labels.distinct, strict=True))
    for text in (composed(text) for _, text in commonest_first):
        first = spellings.setdefault(arm_key(text, form.match_case), text)
        if without_point(first) != without_point(text) and form.match_case is None:
            raise UserError(
                f"The label {labels.name!r} has both {first!r} and {text!r}: give "
                f"{option('match_case=False')} if they are one class, or True if they are two."
            )
    if len(spellings) < 2:
        raise UserError(f"The label {labels.name!r} has a single class, {labels.distinct[0]!r}.")
    return sorted(spellings.values(), key=lambda text: (fold(text), text))


def arms_of(labels: Column, classes: Sequence[str], match_case: bool | None = None) -> np.ndarray:
    """Each row's right arm, or -1 for a label that is none of `classes`."""
    return find_arms(labels.distinct, classes, match_case)[labels.codes]


def _check_first_labels(path: Path, label: str, form: TableFormat) -> None:
    """Refuses a label of ids or amounts without the wait for a long file."""
    with contextlib.closing(table_file.load(path, [label], form, first_rows=_FIRST_ROWS)) as cells:
        for index in cells.find(label)[:1]:
            texts = filter(None, FileReader(cells).text(index).distinct)
            _check_classes(cells.names[index], texts, form)


def _check_classes(label: str, texts: Iterable[str], form: TableFormat) -> None:
    count = len({arm_key(text, form.match_case) for text in texts})
    if count > MAX_ARMS:
        raise UserError(
            f"The label {label!r} has at least {count:,} different values; the limit is "
            f"{MAX_ARMS:,}. Is it the right column? If so, merge its rare values."
        )
