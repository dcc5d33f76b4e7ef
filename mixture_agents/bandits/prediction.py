"""Decides for each row of a file, and writes the rows out as a log that lacks only rewards."""

import contextlib
import csv
import dataclasses
import functools
import gzip
import hashlib
import re
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.bandits.acting import ids, requests, scoring
from mixture_agents.bandits.acting.pacing import Pacer
from mixture_agents.bandits.acting.snapshot import Requests, Snapshot
from mixture_agents.bandits.learning import opening, remarks
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.settings import DECIDING
from mixture_agents.bandits.steering import Steering
from mixture_agents.data import table_format
from mixture_agents.data.columns import ColumnType
from mixture_agents.data.formats import parquet
from mixture_agents.data.logs import candidates, contexts
from mixture_agents.data.logs.holdouts import HOLDOUT
from mixture_agents.data.table_format import (
    ACTION,
    AVAILABLE,
    DECIDED,
    MAX_ARMS,
    MAX_ITEMS,
    POSITION,
    LogColumns,
    TableFormat,
)
from mixture_agents.data.tables.file_source import FileSource
from mixture_agents.data.tables.reader import Reader
from multi_component.errors import UserError
from multi_component.harness import storage

_FLAGS = {True: "true", False: "false", None: ""}
_NUMBER = r"[-+][\d.,]*\d(?:[eE][-+]?\d+)?"
_RUNS_AS_A_FORMULA = re.compile(f"(?!{_NUMBER}$){table_format.FORMULA}")


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `mixture-predict`. `floor` defaults to the run's, and `seed` to a new one."""

    data: Path
    output: Path
    greedy: bool = False
    floor: float | None = None
    seed: int | None = None
    top_k: int = 1
    scores: bool = False


def predict(learner: Learner, request: Request) -> int:
    """Writes the output, whole or not at all, and returns its number of rows."""
    known, log = learner.features.encoding.types, learner.say
    form, names = learner.settings.form, learner.settings.log_columns
    requests.check_top_k(request.top_k, known)
    source = opening.open_file(learner, request.data, [n for n, c in known.items() if c.required])
    with contextlib.closing(source):
        if not source.rows:
            raise UserError(f"{request.data} has no rows.")
        types = contexts.fixed_types(source.sample.table(known), known)
        source.sample.check_still_text(known)
        learner = _for_the_arms(learner, source)
        kept = _kept_columns(source, types, names, request, log)
        if learner.rules.holdout is not None:
            kept = [index for index in kept if index not in source.sample.find(HOLDOUT)]
        for warning in source.sample.row_warnings:
            log(f"Warning: {warning}")
        write = functools.partial(_write, source, learner, request, types, kept)
        try:
            return write(form.encoding)
        except UnicodeEncodeError as error:
            rows = write("utf-8")
            log(
                f"Warning: {request.output} is in UTF-8, since {form.encoding} has no "
                f"{error.object[error.start]!a}. To read it as a log, give "
                + table_format.option("encoding='utf-8'")
            )
    return rows


def _for_the_arms(learner: Learner, source: FileSource) -> Learner:
    """Returns a learner that can play the file's candidates and new arms.

    The stored run is not changed.
    """
    reader, offers, columns = source.sample, source.offers or {}, learner.features.encoding.columns
    aliases, at = learner.arms.name_offers(offers), reader.optional(AVAILABLE)
    found = [] if at is None else source.distinct(at, True, MAX_ITEMS + 1)
    listed = sorted({aliases.get(name, name) for name in found})
    if new := remarks.tell_of_new(learner, listed, reader.source):
        learner = learner.able_to_play(None, new, reader.source)
        learner.set_arms(learner.arms.describing(offers, aliases))
    if candidates.position(reader, columns) is not None and not learner.mixture.shares_weights:
        now = learner.now()
        offered = source.map(lambda part, _: requests.offered(part, now, aliases), 1)
        if not all(map(now.can_score, offered)):
            learner.share_weights()
    return learner


def _write(
    source: FileSource,
    learner: Learner,
    request: Request,
    types: Mapping[str, ColumnType],
    kept: list[int],
    encoding: str,
) -> int:
    snapshot, form, is_far = learner.now(), source.sample.form, bool(learner.rewards.origin)
    width = max(snapshot.encoder.encoding.width, min(len(snapshot.arms.names), MAX_ARMS))
    steering = Steering(snapshot, learner.settings, Pacer(learner.rules))
    maker = _Scores(form, is_far) if request.scores else _Decisions(steering, request, form)
    chunks, rows = source.map(functools.partial(_read, source, snapshot, types, kept), width), 0
    opener: Any = gzip.open if request.output.suffix.lower() == ".gz" else open
    request.output.parent.mkdir(parents=True, exist_ok=True)
    with (
        storage.committing(request.output) as partial,
        opener(partial, "wt", encoding=encoding, newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_text, [*(source.cells.names[i] for i in kept), *maker.names]))
        for cells, asked, reader in chunks:
            for own, added in maker(asked, reader):
                writer.writerows(zip(*(column[own] for column in cells), *added, strict=True))
                rows += len(own)
    return rows


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running the cell. Our readers take the quote off again."""
    return "'" + cell if _RUNS_AS_A_FORMULA.match(cell) else cell


def _kept_columns(
    source: FileSource,
    features: Collection[str],
    names: LogColumns,
    request: Request,
    log: Callable[[str], None],
) -> list[int]:
    header = source.cells.names
    stale = requests.stale_columns(source.sample, features, names, request.top_k > 1)
    if stale and source.offers is None:
        log(f"Left out, as an earlier decision's: {', '.join(header[i] for i in sorted(stale))}")
    if request.scores:  # The lists would be repeated for each of their own entries.
        lists = candidates.position(source.sample, features), source.sample.optional(AVAILABLE)
        stale |= {index for index in lists if index is not None}
        stale |= {index for name in _Scores.names for index in source.sample.find(name)}
    return [index for index in range(len(header)) if index not in stale]


class _Decisions:
    """Makes the added columns. Equal requests with a seed get equal decisions and ids."""

    def __init__(self, steering: Steering, request: Request, form: TableFormat) -> None:
        snapshot, self._steering, self._greedy = steering.snapshot, steering, request.greedy
        self._version, self._form, self._top_k = snapshot.version, form, request.top_k
        self.names = [*DECIDED, *[POSITION] * (request.top_k > 1)]
        self.names += [HOLDOUT] * (snapshot.rules.holdout is not None and request.top_k == 1)
        self._floor = floor = snapshot.floor if request.floor is None else request.floor
        seed = secrets.randbits(128) if request.seed is None else request.seed
        self._generator = np.random.default_rng([seed, DECIDING])
        settings = [seed, snapshot.version, floor, request.greedy, request.top_k]
        digest = hashlib.sha256(repr(settings).encode())
        for part in parquet.files_of(request.data):
            digest.update(bytes(part).removeprefix(bytes(request.data)))  # Its partitions.
            with part.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        self._ids = ids.DecisionIds(digest.digest())

    def __call__(self, asked: Requests, reader: Reader) -> Iterator[tuple[np.ndarray, list[Any]]]:
        """The requests' rows, one for each row of the output, and those rows' new columns."""
        how = self._generator, self._greedy, self._floor, self._top_k
        found, more = self._steering.decide(reader, asked, *how)
        added = [
            map(as_text, asked.ids[found.entry]),
            _numbers(found.propensity, self._form),
            found.agent.tolist(),
            self._ids.take(len(found.row), self._top_k > 1),
            [self._version] * len(found.row),
            *([_FLAGS[each] for each in column.tolist()] for column in more.values()),
            found.position.tolist(),
        ]
        yield found.row, added[: len(self.names)]


class _Scores:
    """As `_Decisions`, with a row for each arm that a request may play, the best first."""

    names = ("request", ACTION, "expected_reward")

    def __init__(self, form: TableFormat, are_far_from_zero: bool) -> None:
        self._form, self._requests, self._digits = form, 0, 15 if are_far_from_zero else 6

    def __call__(self, asked: Requests, _: Reader) -> Iterator[tuple[np.ndarray, list[Any]]]:
        for row, entry, rewards in scoring.predictions(asked):
            order = np.lexsort([-rewards, row])
            row, actions = row[order], map(as_text, asked.ids[entry[order]])
            expected = _numbers(rewards[order], self._form, self._digits)
            yield row, [(self._requests + row + 1).tolist(), actions, expected]
        self._requests += len(asked.features)


def _numbers(values: np.ndarray, form: TableFormat, digits: int = 6) -> list[str]:
    return [f"{each:.{digits}g}".replace(".", form.decimal_separator) for each in values.tolist()]


def _read(
    source: FileSource,
    snapshot: Snapshot,
    types: Mapping[str, ColumnType],
    kept: list[int],
    reader: Reader,
    _: int,
) -> tuple[Any, ...]:
    """The cells to write back, the requests, and the reader."""
    aliases = snapshot.arms.name_offers(source.offers or {})
    offered = requests.offered(reader, snapshot, aliases)
    cells = [_cells(reader, index, index in source.cells.typed, aliases) for index in kept]
    return cells, snapshot.requests(reader.table(types), offered), reader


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
