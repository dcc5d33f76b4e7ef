"""A file of contexts of any length, read a chunk of rows at a time."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import TypeVar

import numpy as np

from mixture_agents.bandits.arms import Arms
from mixture_agents.data import table_file
from mixture_agents.data.columns import CATEGORY, DATE, NUMBER, Column, Reader
from mixture_agents.data.table import Table
from mixture_agents.data.table_format import AVAILABLE, AVAILABLE_SEPARATOR, TableFormat, option
from multi_component.errors import UserError

_CHUNK_ROWS, _CHUNK_CELLS = 65_536, 4_000_000
_SAMPLE_ROWS = 32_768

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Some of a file's rows: their places in it, and their reader."""

    places: np.ndarray
    reader: Reader


class Stream:
    """The rows wait in a temporary file, so memory does not grow with their number.

    Args:
      path: The file.
      anchors: Names by which to find a CSV's header.
      columns: The `Encoder.columns` of the run that will read it, if there is one yet.
      arms: That run's arms.
    """

    def __init__(
        self, path: Path, anchors: Sequence[str], columns: Mapping[str, Mapping] | None, arms: Arms
    ) -> None:
        self.path, self.form = path, TableFormat()
        numbers = {name: column["kind"] == NUMBER for name, column in (columns or {}).items()}
        self.cells = table_file.load(path, anchors, self.form, on_disk=True, numbers=numbers)
        self.rows = len(self.cells.database.table("cells"))
        self.aliases = arms.name_offers(self.cells.offers or {})
        self._expected: dict[str, Mapping] = {}
        # A multiplicative hash spreads the sample evenly, whatever period the rows have.
        share = min(_SAMPLE_ROWS, _CHUNK_CELLS // len(self.cells.names)) / max(self.rows, 1)
        self.cells.database.execute(
            "CREATE TEMP TABLE sample AS SELECT rowid AS rowid, * FROM cells "
            f"WHERE rowid::HUGEINT * 2654435761 % 4294967296 < {share * 2**32}"
        )
        self.sample = Reader(path, self.cells, self.form, "sample")
        self._threads = futures.ThreadPoolExecutor(2)
        self.available = self.optional(AVAILABLE)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self.cells.database.close()

    def optional(self, name: str) -> int | None:
        """The column's position, if the file has it."""
        return self.sample.position(name) if self.cells.find(name) else None

    def settle(self, expected: Mapping[str, Mapping]) -> Table:
        """Fixes how every chunk's columns are read, and returns the sample, read so."""
        if not self.rows:
            raise UserError(f"{self.path} has no rows.")
        columns = self.sample.columns(expected)
        for column in columns:
            if column.kind == CATEGORY:
                self._check_still_text(column, expected[column.name].get("values"))
            dated = {"order": column.order, "settled": column.order} if column.kind == DATE else {}
            self._expected[column.name] = {"kind": column.kind, **dated}
        return _table(columns, len(self.cells.database.table("sample")))

    def places(self, width: int = 1) -> Iterator[np.ndarray]:
        """Each chunk's places. `width` is how many numbers the caller will hold for a row."""
        size = min(_CHUNK_ROWS, _CHUNK_CELLS // max(width, len(self.cells.names)))
        return (np.arange(n, min(n + size, self.rows)) for n in range(0, self.rows, size))

    def map(self, function: Callable[[Chunk], Result], width: int) -> Iterator[Result]:
        """The function's result for each chunk in order. Threads work a little ahead."""

        def work(places: np.ndarray) -> Result:
            rows = f"(SELECT rowid, * FROM cells WHERE rowid BETWEEN {places[0]} AND {places[-1]})"
            with self.cells.database.cursor() as own:
                cells = dataclasses.replace(self.cells, database=own)
                return function(Chunk(places, Reader(self.path, cells, self.form, rows)))

        ahead: collections.deque[futures.Future] = collections.deque()
        for places in self.places(width):
            ahead.append(self._threads.submit(work, places))
            if len(ahead) > 1:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)

    def contexts(self, chunk: Chunk) -> Table:
        return _table(chunk.reader.columns(self._expected), len(chunk.places))

    def offered(self, chunk: Chunk, arms: Arms) -> np.ndarray:
        """`[N, A]`: the arms that each row lists as available, or else the live ones."""
        if self.available is None:
            return np.tile(arms.legal, (len(chunk.places), 1))
        lists = chunk.reader.text(self.available, AVAILABLE)
        listed = [self.listed(text) for text in lists.distinct]
        names = sorted({name for each in listed for name in each})
        index = dict(zip(names, arms.indices(names, self.form), strict=True))
        masks = np.zeros((len(listed), len(arms.names) + 1), bool)  # The last is for unknown arms.
        for mask, each in zip(masks, listed, strict=True):
            mask[[index[name] for name in each] or np.flatnonzero(arms.legal)] = True
        return masks[lists.codes, :-1]

    def listed(self, text: str) -> list[str]:
        """The arms' names in a cell of available actions."""
        names = filter(None, map(str.strip, text.split(AVAILABLE_SEPARATOR)))
        return [self.aliases.get(name, name) for name in names]

    def _check_still_text(self, column: Column, known: Sequence[str] | None) -> None:
        """Numbers in the place of a run's categories would all pass as unseen ones."""
        index = self.sample.position(column.name)
        if known and not any(text.strip("+-").replace(".", "")[:1].isdigit() for text in known):
            filled, numbers, _ = self.sample.census(index)
            if filled and numbers == filled:
                fault = f"is a number, but the run knows text there, such as {max(known)!r}"
                remedy = option(f"categories={[column.name]}")
                forced = index in map(self.sample.position, self.form.categories)
                flagged = (column.distinct != "")[column.codes] & (not forced)
                self.sample.refuse(
                    index, column.name, flagged, lambda t: f"{t!r} {fault}. Give {remedy} if it is"
                )


def _table(columns: list[Column], rows: int) -> Table:
    return Table(columns, Column("", CATEGORY, np.empty(0)), rows, 0)
