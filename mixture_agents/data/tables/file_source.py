"""A file of any length as a `Source`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from mixture_agents.data.formats import table_file
from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.table_format import CANDIDATES, TableFormat, respelt
from mixture_agents.data.tables.file_reader import FileReader
from mixture_agents.data.tables.reader import Reader
from mixture_agents.data.tables.source import Result, Source

_CHUNK_ROWS, _CHUNK_CELLS = 65_536, 4_000_000
_SAMPLE_ROWS = 65_536
_CHARACTERS_PER_ENTRY = 20  # Of a list.


class FileSource(Source):
    """Reads a file in chunks, in bounded memory. `table_file.load` describes the arguments."""

    is_file = True
    sample: FileReader

    def __init__(
        self, path: Path, anchors: Sequence[str], known: KnownColumns, form: TableFormat
    ) -> None:
        cells = self.cells = table_file.load(path, anchors, form, known=known, is_bounded=False)
        if cells.offers is None:
            own = [*anchors, *known.numbers, *form.ignore, *form.categories]
            cells.names = respelt(cells.names, own)
        self.rows, self.offers, self.new_paths = cells.rows, cells.offers, cells.new_paths
        self._width, rows = len(cells.names), max(self.rows, 1)
        if cells.find(CANDIDATES):  # Each few of their characters become an object.
            self._width += cells.characters // rows // 2
        self._width = max(self._width, cells.characters // rows // _CHARACTERS_PER_ENTRY)
        # A multiplicative hash spreads the sample evenly, whatever period the rows have.
        below = min(_SAMPLE_ROWS, _CHUNK_CELLS // self._width) / rows * 2**32
        places = (own[own * 2654435761 % 2**32 < below] for own in self._chunks(1 << 20))
        self.sample = FileReader(cells, np.concatenate([np.zeros(0, int), *places]))

    def map(self, function: Callable[[Reader, int], Result], width: int) -> Iterator[Result]:
        size = max(1, min(_CHUNK_ROWS, _CHUNK_CELLS // max(width, self._width)))
        return (function(FileReader(self.cells, own), int(own[0])) for own in self._chunks(size))

    def close(self) -> None:
        self.cells.close()

    def _chunks(self, size: int) -> Iterator[np.ndarray]:
        return (np.arange(at, min(at + size, self.rows)) for at in range(0, self.rows, size))
