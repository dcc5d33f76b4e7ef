"""A loaded file: its header, and its rows in parts."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from mixture_agents.data import table_format
from mixture_agents.data.columns import Column
from mixture_agents.data.formats import parts
from mixture_agents.data.formats.parts import Dialect, Part, Scratch
from mixture_agents.data.formats.vowpal.offers import Offer
from mixture_agents.data.table_format import MAX_COLUMNS, Header, TableFormat, fold
from multi_component.errors import UserError

MAX_CELLS = 100_000_000
_PART_ROWS, _PART_CELLS = 65_536, 8_000_000


@dataclasses.dataclass
class Cells(Header):
    """A file's rows, in order and without empty ones. The caller closes it.

    Attributes:
      anchors: As in `table_file.load`, and so are `first_rows` and `is_bounded`.
      typed: The positions of columns that the file itself declares to be numbers.
      categories: Likewise, to be categories.
      listed: Likewise, to have lists. Such a cell is JSON.
      offers: In Vowpal Wabbit's formats, what each key in the columns of actions stands for.
      new_paths: By name, the paths that the run does not know yet.
      warnings: Of what the file holds that is not among the rows, or is in doubt.
      left_out: The folded names in `TableFormat.ignore` that were found, and were not loaded.
      parsed: As in `Reader`, for all the readers of these cells.
    """

    source: Path
    anchors: Sequence[str]
    form: TableFormat
    first_rows: int | None
    is_bounded: bool
    names: Sequence[str] = ()
    typed: Collection[int] = ()
    categories: Collection[int] = ()
    listed: Collection[int] = ()
    offers: Mapping[str, Offer] | None = None
    new_paths: Mapping[str, str] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    left_out: Collection[str] = ()
    parsed: set[int] = dataclasses.field(default_factory=set)
    scratch: Scratch = dataclasses.field(default_factory=Scratch)
    parts: list[Part] = dataclasses.field(default_factory=list)
    rows: int = 0
    characters: int = 0

    def check_width(self, names: Sequence[str]) -> None:
        """Only columns that may be learnt from count, so that any table's decisions are a log."""
        free = {*table_format.BOOKKEEPING, *map(fold, self.form.ignore)}
        width = sum(fold(name) not in free and not table_format.is_index(name) for name in names)
        if width > MAX_COLUMNS:
            raise UserError(
                f"{self.source} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Delete some, "
                f"or leave them out with {table_format.option('ignore=[...]')}."
            )

    def filling(self, blocks: Iterable[str], dialect: Dialect) -> Iterator[tuple[str, Part]]:
        """Loads CSV with no header. Yields each part with its text, before its rows are counted."""
        width, anchors = dialect.width, set(map(fold, self.anchors))
        wanted = {index for index, name in enumerate(self.names) if fold(name) in anchors}
        lines = min(self.first_rows or _PART_ROWS, _PART_CELLS // width)
        for csv in parts.cut(blocks, dialect.separator, lines):
            worded = self.parts[-1].worded if self.parts else set()
            yield csv, (part := Part(self.scratch, csv, dialect, wanted | worded))
            self.parts.append(part)
            self.rows, self.characters = self.rows + part.size, self.characters + len(csv)
            if self.first_rows and self.rows >= self.first_rows:
                self.rows = self.first_rows
                return
            if self.is_bounded and self.rows * width > MAX_CELLS:
                raise UserError(
                    f"{self.source} has more than {MAX_CELLS:,} cells: give a sample of its rows."
                )

    def fill(self, spool: Path, dialect: Dialect) -> None:
        """`filling`, from a file that we wrote."""
        with spool.open(encoding="utf-8", newline="\n") as file:
            for _ in self.filling(iter(lambda: file.read(1 << 18) + file.readline(), ""), dialect):
                pass

    def numbers(self, places: np.ndarray) -> np.ndarray:
        """`[columns, rows]`, for the rows at those places, which are in order."""
        found = [part.numbers(rows) for part, rows in self._parts_with(places)]
        return np.concatenate([np.zeros((len(self.names), 0)), *found], axis=1)

    def text(self, index: int, places: np.ndarray, name: str = "") -> Column:
        found = [part.text(index, rows) for part, rows in self._parts_with(places)]
        text = Column.of_texts(name, list(itertools.chain(*(t.distinct.tolist() for t in found))))
        starts = itertools.accumulate((len(own.distinct) for own in found), initial=0)
        codes = (np.asarray(own.codes) + at for own, at in zip(found, starts, strict=False))
        return text.take(np.concatenate([np.zeros(0, int), *codes]))

    def close(self) -> None:
        self.scratch.close()

    def _parts_with(self, places: np.ndarray) -> Iterator[tuple[Part, np.ndarray]]:
        starts = np.cumsum([0, *(part.size for part in self.parts)])
        edges = np.searchsorted(places, starts)
        for at in np.flatnonzero(np.diff(edges)):
            yield self.parts[at], places[edges[at] : edges[at + 1]] - starts[at]
