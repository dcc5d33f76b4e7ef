"""Files that hold a record for each row: JSON, and what Vowpal Wabbit's formats share."""

import collections
import csv
import dataclasses
import functools
import json
from collections.abc import Callable, Container, Iterable, Iterator, Set
from pathlib import Path
from typing import Any

from mixture_agents.data import table_format
from mixture_agents.data.formats import hiding, json_file
from mixture_agents.data.formats.text_file import at
from mixture_agents.data.table_format import MAX_COLUMNS, NESTING, TableFormat, fold
from multi_component.errors import UserError

FlatRecord = dict[str, Any]  # Values by column. A nested column's name is its path.
MAX_PREFIX = 200  # Characters. Each entry's path repeats them, so memory would grow as a square.
TEXT = ":text"  # Ends a category's path where a number may have the same one.


def json_lines(
    path: Path, form: TableFormat, known: Container[str] = ()
) -> Iterator[tuple[int, FlatRecord]]:
    """A list of arms or of values is one cell, unless the `known` columns are its entries."""
    ignored, by_place = set(map(fold, form.ignore)), functools.partial(has_entries, known)
    for number, value in json_file.objects(path, form):
        for key in [key for key, item in value.items() if isinstance(item, list)]:
            if table_format.lists_arms(key) and not by_place(key):
                value[key] = json.dumps(value[key], ensure_ascii=False)
        try:
            record = flatten(value, ignored, by_place)
        except UserError as error:
            raise at(path, number, str(error).removesuffix(".")) from error
        yield number, record


def has_entries(known: Container[str], path: str) -> bool:
    """Whether those columns have one for each place of that list, and none for the whole."""
    names = path, table_format.short_name(path)
    firsts = (f"{name}_0{inner}" for name in names for inner in ("", NESTING + table_format.ID))
    return any(first in known for first in firsts) and not any(name in known for name in names)


def flatten(
    value: dict[str, Any],
    ignored: Set[str] = frozenset(),
    by_place: Callable[[str], bool] = lambda path: False,
) -> FlatRecord:
    """Nested objects become `outer^inner` columns, and a list of values stays one cell.

    Any other list, and one that is wanted `by_place`, becomes `name_0`, `name_1` and so on.
    """
    record: FlatRecord = {}
    pending = collections.deque((key.strip(), item) for key, item in value.items())
    while pending:
        name, item = pending.popleft()
        if not isinstance(item, dict | list):
            record[name] = str(item).lower() if isinstance(item, bool) else item
        elif ignored and ignored & ways_to_name(name):
            record[name] = None  # `spool` leaves it out, and knows that it was there.
        elif len(name) > MAX_PREFIX:
            raise UserError(f"{long_prefix(name)}.")
        elif isinstance(item, dict):
            pending.extend((f"{name}{NESTING}{key.strip()}", v) for key, v in item.items())
        elif by_place(name) or not {dict, list}.isdisjoint(map(type, item)):
            pending.extend((f"{name}_{index}", v) for index, v in enumerate(item))
        else:
            record[name] = item
    return record


def long_prefix(name: str) -> str:
    return (
        f"{name[:40]!r}... has {len(name):,} characters, and the limit is {MAX_PREFIX} for the "
        "name of a list, an object or a namespace"
    )


@dataclasses.dataclass
class Schema:
    """The columns of spooled records, and the positions of those with numbers and with text.

    `listed` has those with lists, which are text too. `left_out` has the folded names in
    `TableFormat.ignore` that some record had.
    """

    paths: list[str] = dataclasses.field(default_factory=list)
    numeric: set[int] = dataclasses.field(default_factory=set)
    textual: set[int] = dataclasses.field(default_factory=set)
    listed: set[int] = dataclasses.field(default_factory=set)
    first_values: list[Any] = dataclasses.field(default_factory=list)
    left_out: set[str] = dataclasses.field(default_factory=set)


def spool(
    path: Path, records: Iterable[tuple[int, FlatRecord]], target: Path, form: TableFormat
) -> Schema:
    """Writes the records as CSV rows, which grow longer as new columns appear."""
    schema, ignored = Schema(), set(map(fold, form.ignore))
    positions: dict[str, int] = {}
    budget = MAX_COLUMNS
    with target.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for number, record in records:
            row: list[Any] = [None] * len(positions)
            for name, value in record.items():
                if name not in positions:
                    if ignored and (named := ignored & ways_to_name(name)):
                        schema.left_out |= named
                        continue
                    if (budget := budget - (fold(name) not in table_format.BOOKKEEPING)) < 0:
                        raise _too_wide(path, number, name)
                    positions[name] = len(positions)
                    row.append(None)
                    schema.first_values.append(value)
                if type(value) is list:
                    schema.listed.add(positions[name])
                    value = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
                if value is not None:
                    row[index := positions[name]] = value
                    (schema.textual if isinstance(value, str) else schema.numeric).add(index)
            writer.writerow(row)
    schema.paths = list(positions)
    return schema


def ways_to_name(path: str) -> set[str]:
    path = path.removesuffix(TEXT)
    return {fold(path), *map(fold, path.split(NESTING))}


def _too_wide(path: Path, line: int, name: str) -> UserError:
    name = hiding.masked(name.removesuffix(TEXT).lstrip(NESTING))
    return at(
        path,
        line,
        f"{name!r} passes the limit of {MAX_COLUMNS:,} columns. Leave some out with "
        f"{table_format.option('ignore=[...]')}; or write words and ids in a list, which is one "
        "column",
    )
