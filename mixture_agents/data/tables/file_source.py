"""A file of any length as a `Source`."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from pathlib import Path

from mixture_agents.data.formats import table_file
from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.table_format import CANDIDATES, TableFormat, respelt
from mixture_agents.data.tables.file_reader import FileReader
from mixture_agents.data.tables.reader import Reader
from mixture_agents.data.tables.source import Result, names_in_lists

_CHUNK_ROWS, _CHUNK_CELLS = 65_536, 4_000_000
_SAMPLE_ROWS = 65_536
_CELLS_PER_LISTED_BYTE = 0.5  # Candidates are parsed into Python's objects.


class FileSource:
    """The rows wait in a temporary file, so memory does not grow with their number.

    Args:
      path: The file.
      anchors: Names by which to find a CSV's header.
      known: The columns of the run that will read it.
      form: The user's options.
    """

    is_file = True

    def __init__(
        self, path: Path, anchors: Sequence[str], known: KnownColumns, form: TableFormat
    ) -> None:
        self._path, self._form = path, form
        cells = table_file.load(path, anchors, form, on_disk=True, known=known)
        own = [*anchors, *known.numbers, *form.ignore, *form.categories]
        names = respelt(cells.names, own) if cells.offers is None else cells.names
        self.cells = dataclasses.replace(cells, names=names)
        self.new_paths = dict(cells.new_paths)
        self.rows, self.offers = len(self.cells.database.table("cells")), self.cells.offers
        self._width = len(self.cells.names) + self._width_of_candidates()
        # A multiplicative hash spreads the sample evenly, whatever period the rows have.
        share = min(_SAMPLE_ROWS, _CHUNK_CELLS // self._width) / max(self.rows, 1)
        self.cells.database.execute(
            "CREATE TEMP TABLE sample AS SELECT rowid AS rowid, * FROM cells "
            f"WHERE rowid::HUGEINT * 2654435761 % 4294967296 < {share * 2**32}"
        )
        self.sample = FileReader(path, self.cells, form, "sample")
        self._threads = futures.ThreadPoolExecutor(2)

    def map(self, function: Callable[[Reader, int], Result], width: int) -> Iterator[Result]:
        """Threads work a little ahead of the caller."""
        size = max(1, min(_CHUNK_ROWS, _CHUNK_CELLS // max(width, self._width)))

        def work(start: int) -> Result:
            rows = (
                f"(SELECT rowid, * FROM cells WHERE rowid BETWEEN {start} AND {start + size - 1})"
            )
            with self.cells.database.cursor() as own:
                cells = dataclasses.replace(self.cells, database=own)
                return function(FileReader(self._path, cells, self._form, rows), start)

        ahead: collections.deque[futures.Future] = collections.deque()
        for start in range(0, self.rows, size):
            ahead.append(self._threads.submit(work, start))
            if len(ahead) > 1:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)

    def distinct(self, index: int, in_lists: bool, most: int) -> list[str]:
        """The sample goes first, so that a column of ids is cut short before it fills memory."""
        if in_lists:
            return names_in_lists(self, index, most)
        for table in ("sample", "cells"):
            query = self.cells.database.sql(f"SELECT DISTINCT c{index} FROM {table}")
            query = query.filter(f"c{index} != ''")
            if len(found := query.limit(most).fetchall()) == most:
                break
        return [text for (text,) in found]

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self.cells.database.close()

    def _width_of_candidates(self) -> int:
        for index in self.cells.find(CANDIDATES):
            query = f"SELECT coalesce(avg(strlen(c{index})), 0) FROM cells"
            return int(self.cells.database.sql(query).fetchall()[0][0] * _CELLS_PER_LISTED_BYTE)
        return 0
