"""Decides for each row of a file, and writes the rows out as a log that lacks only rewards."""

import contextlib
import csv
import dataclasses
import functools
import gzip
import hashlib
import re
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.bandits import deciding
from mixture_agents.bandits.export import BanditPolicy
from mixture_agents.bandits.keys import DecisionIds
from mixture_agents.bandits.settings import DECIDING, derived_key
from mixture_agents.data import contexts, table_format
from mixture_agents.data.columns import ColumnType
from mixture_agents.data.reader import Reader
from mixture_agents.data.source import FileSource
from mixture_agents.data.table_format import AVAILABLE, DECIDED, REWARD, LogColumns, TableFormat
from multi_component.errors import UserError
from multi_component.harness import storage

_NUMBER = r"[-+][\d.,]*\d(?:[eE][-+]?\d+)?"
_RUNS_AS_A_FORMULA = re.compile(f"(?!{_NUMBER}$){table_format.FORMULA}")


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `mixture-predict`. With no `floor` it is the run's; with no `seed`, fresh."""

    data: Path
    output: Path
    greedy: bool = False
    floor: float | None = None
    seed: int | None = None


def predict(
    policy: BanditPolicy,
    request: Request,
    form: TableFormat,
    names: LogColumns,
    log: Callable[[str], None],
) -> int:
    """Writes the output, whole or not at all, and returns its number of rows."""
    known = policy.encoder.encoding.types
    anchors = [name for name, column in known.items() if column.required]
    source = FileSource(request.data, anchors, policy.metadata.known_columns, form)
    with contextlib.closing(source):
        if not source.rows:
            raise UserError(f"{request.data} has no rows.")
        types = contexts.fixed_types(source.sample.table(known), known)
        source.sample.check_still_text(known)
        kept = _kept_columns(source, types, names, log)
        for warning in source.sample.row_warnings:
            log(f"Warning: {warning}")
        write = functools.partial(_write, source, policy, request, types, kept)
        try:
            write(form.encoding)
        except UnicodeEncodeError as error:
            write("utf-8")
            log(
                f"Warning: {request.output} is in UTF-8, since {form.encoding} has no "
                f"{error.object[error.start]!a}. To read it as a log, give "
                + table_format.option("encoding='utf-8'")
            )
    return source.rows


def _write(
    source: FileSource,
    policy: BanditPolicy,
    request: Request,
    types: Mapping[str, ColumnType],
    kept: list[int],
    encoding: str,
) -> None:
    width = max(policy.encoder.encoding.width, len(policy.metadata.arms.names))
    decide = _ColumnMaker(policy, request, source.sample.form.decimal_separator)
    chunks = source.map(functools.partial(_read, source, policy, types, kept), width)
    opener: Any = gzip.open if request.output.suffix.lower() == ".gz" else open
    request.output.parent.mkdir(parents=True, exist_ok=True)
    with (
        storage.committing(request.output) as partial,
        opener(partial, "wt", encoding=encoding, newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_text, [*(source.cells.names[i] for i in kept), *DECIDED]))
        for cells, features, legal in chunks:
            writer.writerows(zip(*cells, *decide(features, legal), strict=True))


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running the cell. Our readers take the quote off again."""
    return "'" + cell if _RUNS_AS_A_FORMULA.match(cell) else cell


def stale_columns(reader: Reader, features: Mapping[str, Any], names: LogColumns) -> set[int]:
    """Those of an earlier decision, whose reward would pass for this one's."""
    earlier = set(map(table_format.fold, filter(None, [*DECIDED, REWARD, *vars(names).values()])))
    for name in (name for name in features if table_format.fold(name) in earlier):
        raise UserError(f"The run has a feature named {name!r}, which a log needs for itself.")
    return {i for i, name in enumerate(reader.names) if table_format.fold(name) in earlier}


def _kept_columns(
    source: FileSource, features: Mapping[str, Any], names: LogColumns, log: Callable[[str], None]
) -> list[int]:
    header, stale = source.cells.names, stale_columns(source.sample, features, names)
    if stale and source.offers is None:
        log(f"Left out, as an earlier decision's: {', '.join(header[i] for i in sorted(stale))}")
    return [index for index in range(len(header)) if index not in stale]


class _ColumnMaker:
    """Makes the added columns. Equal requests with a seed get equal decisions and ids."""

    def __init__(self, policy: BanditPolicy, request: Request, decimal_separator: str) -> None:
        self._version, self._point, arms = policy.version, decimal_separator, policy.metadata.arms
        floor = policy.floor if request.floor is None else request.floor
        self._decide = deciding.Decider(policy.proposer, len(arms.names), request.greedy, floor)
        self._names = np.array(list(map(as_text, arms.names)), object)
        seed = secrets.randbits(128) if request.seed is None else request.seed
        self._seeds = deciding.Seeds(derived_key(seed, DECIDING))
        digest = hashlib.sha256(repr([seed, policy.version, floor, request.greedy]).encode())
        with request.data.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        self._ids = DecisionIds(digest.digest())

    def __call__(self, features: np.ndarray, legal: np.ndarray) -> list[Any]:
        arm, propensity, agent = self._decide(features, legal, self._seeds)
        return [
            self._names[arm],
            [f"{value:.6g}".replace(".", self._point) for value in propensity.tolist()],
            agent.tolist(),
            self._ids.take(len(arm)),
            [self._version] * len(arm),
        ]


def _read(
    source: FileSource,
    policy: BanditPolicy,
    types: Mapping[str, ColumnType],
    kept: list[int],
    reader: Reader,
    _: int,
) -> tuple[Any, ...]:
    """The cells to write back, the features and the legal arms."""
    aliases = policy.metadata.arms.name_offers(source.offers or {})
    legal = deciding.legal_arms(reader, policy.metadata.arms, aliases)
    cells = [_cells(reader, index, index in source.cells.typed, aliases) for index in kept]
    return cells, policy.encoder.encode(reader.table(types)), legal


def _cells(reader: Reader, index: int, is_number: bool, aliases: Mapping[str, str]) -> np.ndarray:
    """A column as it will read back: in the run's decimal separator, and with its arms' names."""
    column = reader.text(index)
    texts = column.distinct.tolist()
    if index == reader.optional(AVAILABLE):
        lists = ([aliases.get(n, n) for n in table_format.split_list(text)] for text in texts)
        texts = list(map(table_format.AVAILABLE_SEPARATOR.join, lists))
    elif is_number:
        texts = [text.replace(".", reader.form.decimal_separator) for text in texts]
    return np.array(list(map(as_text, texts)), object)[column.codes]
