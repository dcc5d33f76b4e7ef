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

from mixture_agents.bandits import deciding, export, keys, requests
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.bandits.export import BanditPolicy
from mixture_agents.bandits.log_training import LogTrainer
from mixture_agents.bandits.requests import Requests
from mixture_agents.bandits.settings import DECIDING, derived_key
from mixture_agents.data import candidates, contexts, parquet, table_format
from mixture_agents.data.columns import ColumnType
from mixture_agents.data.reader import Reader
from mixture_agents.data.source import FileSource
from mixture_agents.data.table_format import (
    ACTION,
    AVAILABLE,
    DECIDED,
    DECISION,
    MAX_ARMS,
    MAX_ITEMS,
    POSITION,
    REWARD,
    LogColumns,
    TableFormat,
)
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
    top_k: int = 1
    scores: bool = False


def predict(
    policy: BanditPolicy,
    request: Request,
    form: TableFormat,
    names: LogColumns,
    log: Callable[[str], None],
    restored: Callable[[], LogTrainer],
) -> int:
    """Writes the output, whole or not at all, and returns its number of rows.

    `restored` gives the run's learner, for rows with arms that its export cannot play.
    """
    requests.check_top_k(request.top_k, policy.metadata)
    known = policy.encoder.encoding.types
    anchors = [name for name, column in known.items() if column.required]
    source = FileSource(request.data, anchors, policy.metadata.known_columns, form)
    with contextlib.closing(source):
        if not source.rows:
            raise UserError(f"{request.data} has no rows.")
        types = contexts.fixed_types(source.sample.table(known), known)
        source.sample.check_still_text(known)
        policy = _for_the_arms(policy, source, restored, log)
        kept = _kept_columns(source, types, names, request, log)
        for warning in source.sample.row_warnings:
            log(f"Warning: {warning}")
        write = functools.partial(_write, source, policy, request, types, kept)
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


def _for_the_arms(
    policy: BanditPolicy,
    source: FileSource,
    restored: Callable[[], LogTrainer],
    log: Callable[[str], None],
) -> BanditPolicy:
    """A policy that can play the file's candidates and new arms. The run itself is not changed."""
    reader, arms, offers = source.sample, policy.metadata.arms, source.offers or {}
    aliases, at = arms.name_offers(offers), reader.optional(AVAILABLE)
    found = [] if at is None else source.distinct(at, True, MAX_ITEMS + 1)
    listed = sorted({aliases.get(name, name) for name in found})
    if requests.needs_catalogue(reader, policy.metadata):
        rows = restored()
        rows.learner.check_takes_candidates()
        rows.set_arms(Catalogue.of(rows.learner.arms))
    elif requests.warn_of_new(arms, listed, reader, log):
        rows = restored()
        arms = requests.with_new(rows.learner.arms, listed, reader)
        rows.set_arms(arms.describing(offers, aliases) if isinstance(arms, Arms) else arms)
    else:
        return policy
    return export.live_policy(rows.learner, rows.metadata, rows.stepper.steps)


def _write(
    source: FileSource,
    policy: BanditPolicy,
    request: Request,
    types: Mapping[str, ColumnType],
    kept: list[int],
    encoding: str,
) -> int:
    width = max(policy.encoder.encoding.width, min(len(policy.metadata.arms.names), MAX_ARMS))
    maker = (_Scores if request.scores else _Decisions)(policy, request, source.sample.form)
    chunks, rows = source.map(functools.partial(_read, source, policy, types, kept), width), 0
    opener: Any = gzip.open if request.output.suffix.lower() == ".gz" else open
    request.output.parent.mkdir(parents=True, exist_ok=True)
    with (
        storage.committing(request.output) as partial,
        opener(partial, "wt", encoding=encoding, newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_text, [*(source.cells.names[i] for i in kept), *maker.names]))
        for cells, asked in chunks:
            for own, added in maker(asked):
                writer.writerows(zip(*(column[own] for column in cells), *added, strict=True))
                rows += len(own)
    return rows


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running the cell. Our readers take the quote off again."""
    return "'" + cell if _RUNS_AS_A_FORMULA.match(cell) else cell


def stale_columns(
    reader: Reader, features: Collection[str], names: LogColumns, is_ranked: bool
) -> set[int]:
    """Those of an earlier decision, whose reward would pass for this one's."""
    earlier = set(map(table_format.fold, filter(None, [*DECIDED, REWARD, *vars(names).values()])))
    for name in (name for name in features if table_format.fold(name) in earlier):
        raise UserError(f"The run has a feature named {name!r}, which a log needs for itself.")
    ids = (
        reader.text(reader.position(DECISION)).distinct
        if reader.find(POSITION) and reader.find(DECISION)
        else ()
    )
    if is_ranked or any(map(keys.is_ranked, ids)):
        earlier |= {POSITION} - set(map(table_format.fold, features))
    return {i for i, name in enumerate(reader.names) if table_format.fold(name) in earlier}


def _kept_columns(
    source: FileSource,
    features: Collection[str],
    names: LogColumns,
    request: Request,
    log: Callable[[str], None],
) -> list[int]:
    header = source.cells.names
    stale = stale_columns(source.sample, features, names, request.top_k > 1)
    if stale and source.offers is None:
        log(f"Left out, as an earlier decision's: {', '.join(header[i] for i in sorted(stale))}")
    if request.scores:  # The lists would be repeated for each of their own entries.
        stale |= {
            candidates.position(source.sample, features),
            source.sample.optional(AVAILABLE),
        } - {None}  # type: ignore[arg-type]
        stale |= {index for name in _Scores.names for index in source.sample.find(name)}
    return [index for index in range(len(header)) if index not in stale]


class _Decisions:
    """Makes the added columns. Equal requests with a seed get equal decisions and ids."""

    def __init__(self, policy: BanditPolicy, request: Request, form: TableFormat) -> None:
        self._version, self._form, self._top_k = policy.version, form, request.top_k
        self.names = [*DECIDED, *[POSITION] * (request.top_k > 1)]
        floor = policy.floor if request.floor is None else request.floor
        self._decide = deciding.Decider(policy.proposer, request.greedy, floor)
        seed = secrets.randbits(128) if request.seed is None else request.seed
        self._seeds = deciding.Seeds(derived_key(seed, DECIDING))
        settings = [
            seed,
            policy.version,
            floor,
            request.greedy,
            *[request.top_k] * (request.top_k > 1),
        ]
        digest = hashlib.sha256(repr(settings).encode())
        for part in parquet.files_of(request.data):
            digest.update(bytes(part).removeprefix(bytes(request.data)))  # Its partitions.
            with part.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        self._ids = keys.DecisionIds(digest.digest())

    def __call__(self, asked: Requests) -> Iterator[tuple[np.ndarray, list[Any]]]:
        """The requests' rows, one for each row of the output, and those rows' new columns."""
        found = self._decide(asked.batches(), self._seeds, self._top_k)
        added = [
            map(as_text, asked.ids[asked.entries(found.row, found.arm)]),
            _numbers(found.propensity, self._form),
            found.agent.tolist(),
            self._ids.take(len(found.row), self._top_k > 1),
            [self._version] * len(found.row),
            found.position.tolist(),
        ]
        yield found.row, added[: len(self.names)]


class _Scores:
    """As `_Decisions`, with a row for each arm that a request may play, the best first."""

    names = ("request", ACTION, "expected_reward")

    def __init__(self, policy: BanditPolicy, request: Request, form: TableFormat) -> None:
        self._policy, self._form, self._requests = policy, form, 0
        self._digits = 15 if policy.metadata.reward_origin else 6

    def __call__(self, asked: Requests) -> Iterator[tuple[np.ndarray, list[Any]]]:
        for rows, features, legal in asked.batches():
            row, place = np.nonzero(legal)
            rewards = self._policy.rewards(features)[row, place]
            order = np.lexsort([-rewards, row])
            row, place = rows.start + row[order], place[order]
            actions = map(as_text, asked.ids[asked.entries(row, place)])
            yield (
                row,
                [
                    (self._requests + row + 1).tolist(),
                    actions,
                    _numbers(rewards[order], self._form, self._digits),
                ],
            )
        self._requests += len(asked.features)


def _numbers(values: np.ndarray, form: TableFormat, digits: int = 6) -> list[str]:
    return [f"{each:.{digits}g}".replace(".", form.decimal_separator) for each in values.tolist()]


def _read(
    source: FileSource,
    policy: BanditPolicy,
    types: Mapping[str, ColumnType],
    kept: list[int],
    reader: Reader,
    _: int,
) -> tuple[Any, ...]:
    """The cells to write back, and the requests."""
    aliases = policy.metadata.arms.name_offers(source.offers or {})
    offered = requests.offered(reader, policy.metadata, aliases)
    cells = [_cells(reader, index, index in source.cells.typed, aliases) for index in kept]
    return cells, requests.of(policy, reader.table(types), offered)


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
