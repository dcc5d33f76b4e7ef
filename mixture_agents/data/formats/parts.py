"""A file of any format becomes CSV, which DuckDB parses a part at a time.

A part's numbers are parsed once, as it is loaded, and so is the text of a column that is not all
numbers. The text of the others is seldom wanted, and is parsed then. All of it waits in a temporary
file that has no name, so a run that is killed leaves nothing behind.
"""

import dataclasses
import glob
import itertools
import marshal
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from mixture_agents.data import cell_text
from mixture_agents.data.columns import CATEGORY, Column
from mixture_agents.data.table_format import FORMULA, MAX_LINE_BYTES, TableFormat, fold

literal = duckdb.ConstantExpression
_BLANKS = " \t\r\n\u00a0"
_ROW_BYTES = 5 * MAX_LINE_BYTES  # A character takes up to four, and its cell's quotes some more.
_PART_CHARACTERS = 32_000_000
_EMPTY = -1.2345e-307  # Stands for an empty cell, since NULL stands for one that is no number.
_FEW_COLUMNS = 4  # When the text of more numbers is wanted, that of all is parsed at once.
_IS_ESCAPED = re.compile(f"'{FORMULA}").match


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How to read the CSV.

    Attributes:
      options: For DuckDB's `read_csv`.
      is_escaped: Whether a quote before a formula is dropped.
      keeps_empty: Whether a row of empty cells counts.
      typed: The columns that the file declares to be numbers. The user's separators do not apply.
      zeros: The columns in which an empty cell is 0.
    """

    width: int
    form: TableFormat
    separator: str = ","
    options: str = "strict_mode = true"
    is_escaped: bool = False
    keeps_empty: bool = False
    typed: Collection[int] = ()
    zeros: Collection[int] = ()

    def read(self, path: Path) -> str:
        columns = {f"c{index}": "VARCHAR" for index in range(self.width)}
        return f"""read_csv({literal(glob.escape(str(path)))}, columns = {columns}, {self.options},
            delim = {literal(self.separator)}, quote = '"', escape = '"', new_line = '\\n',
            max_line_size = {_ROW_BYTES}, buffer_size = {_ROW_BYTES}, header = false,
            auto_detect = false, hive_partitioning = false)"""

    def cell(self, index: int) -> str:
        return f"coalesce(c{index}, '0')" if index in self.zeros else f"c{index}"

    def spelling(self, index: int) -> tuple[set[str], str, str]:
        """The arguments of `cell_text.number`, for that column."""
        form, missing = self.form, set(map(fold, self.form.missing))
        if index in self.typed:
            return missing, ".", ""
        return missing, form.decimal_separator, form.thousands_separator[:1]

    def casts(self, has_underscores: bool) -> Iterator[str]:
        """SQL for each column's plain numbers. Any other cell is left to `cell_text`."""
        missing = [str(literal(fold(t))) for t in self.form.missing if re.search(r"\d", t)]
        for index in range(self.width):
            cell = given = self.cell(index)
            if self.form.decimal_separator == "," and index not in self.typed:
                cell = f"replace(replace({cell}, '.', '?'), ',', '.')"
            if has_underscores:  # DuckDB takes 1_0 for 10.
                cell = f"if(contains({given}, '_'), '?', {cell})"
            if missing:
                cell = f"if(lower(trim({given})) IN [{', '.join(missing)}], '?', {cell})"
            yield f"try_cast(coalesce({cell}, '{_EMPTY}') AS DOUBLE)"


class Scratch:
    """DuckDB, and the temporary file."""

    def __init__(self) -> None:
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        self.database = duckdb.connect(config={**offline, "temp_directory": "", "threads": 1})
        self.database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        self._file = tempfile.TemporaryFile(prefix="mixture-")  # noqa: SIM115

    def put(self, content: Any) -> tuple[int, int]:
        """Returns the place of those bytes."""
        return self._file.seek(0, os.SEEK_END), self._file.write(content)

    def get(self, place: tuple[int, int]) -> bytes:
        self._file.seek(place[0])
        return self._file.read(place[1])

    def close(self) -> None:
        self.database.close()
        self._file.close()


def cut(blocks: Iterable[str], separator: str, lines: int) -> Iterator[str]:
    """Joins blocks of whole lines into whole rows, about so many `lines` at a time."""
    edge = f"{re.escape(separator)}\n"
    opens = f"(?:(?<![^{edge}])|(?<= )(?<![^{edge}] ))"  # As in DuckDB, it may follow one space.
    whole_rows = re.compile(f'(?:(?:[^"\n]++|{opens}(?:"[^"]*+")++(?!")|(?!{opens})")*+\n)*')
    held, count, size = [], 0, 0
    for block in blocks:
        held.append(block)
        count, size = count + block.count("\n"), size + len(block)
        if count >= lines or size >= _PART_CHARACTERS:
            text = "".join(held)
            end = whole_rows.match(text).end() if '"' in text else size  # type: ignore[union-attr]
            end = end if size - end < _ROW_BYTES else size  # DuckDB will name the open quote.
            held, count, size = [text[end:]], 0, size - end
            yield from filter(None, [text[:end]])
    yield from filter(None, ["".join(held)])


class Part:
    """Some rows of a file. Those that are left out do not count, in any position.

    The text of the `wanted` columns is parsed along with the numbers, which saves a second parse.

    Attributes:
      size: How many rows it has.
      worded: The columns that have text which is no number.
      gaps: For each column, how many cells spell a missing value, as `NA` does.
      has_values: Whether each column has any cell that is not empty.
    """

    def __init__(self, scratch: Scratch, csv: str, dialect: Dialect, wanted: set[int]) -> None:
        self._scratch, self._dialect, self._asked = scratch, dialect, 0
        self._csv, self._texts = scratch.put(csv.encode()), dict[int, tuple[int, int]]()
        self._has_escapes = dialect.is_escaped and "'" in csv
        plain, cells = self._scan(wanted, list(dialect.casts("_" in csv)))
        numbers, self.worded, self.gaps = np.array(plain), set[int](), np.zeros(len(plain), int)
        is_odd, filled = ~np.isfinite(numbers), numbers != _EMPTY
        numbers[~filled] = np.nan
        cells |= self._scan(set(np.flatnonzero(is_odd.any(axis=1)).tolist()) - wanted)[1]
        for index, own in cells.items():
            odd = self._tidied(own[rows := is_odd[index]])
            values, is_gap = cell_text.numbers(odd.distinct.tolist(), *dialect.spelling(index))
            numbers[index, rows], filled[index, rows] = values[odd.codes], odd.filled
            self.gaps[index] = is_gap[odd.codes].sum()
            self.worded |= {index} if np.isinf(values).any() else set()
            if index in wanted or index in self.worded:
                self._keep(index, odd if rows.all() else self._tidied(own))
        self._numbers, self.has_values = scratch.put(numbers), filled.any(axis=1)
        self._left_out, self.size = np.array([], int), numbers.shape[1]
        self.leave_out([] if dialect.keeps_empty else np.flatnonzero(~filled.any(axis=0)))

    def leave_out(self, rows: Any) -> None:
        self._left_out = np.append(self._left_out, self._in_csv()[rows])
        self.size -= len(rows)

    def numbers(self, rows: Any = slice(None)) -> np.ndarray:
        """`[columns, rows]`, with NaN for no value and infinity for other text."""
        numbers = np.frombuffer(self._scratch.get(self._numbers)).reshape(self._dialect.width, -1)
        return numbers.take(self._in_csv()[rows], axis=1)

    def text(self, index: int, rows: Any = slice(None)) -> Column:
        if index not in self._texts:
            self._asked += 1
            wanted = [index] if self._asked <= _FEW_COLUMNS else range(self._dialect.width)
            for each, cells in self._scan(wanted)[1].items():
                self._keep(each, self._tidied(cells))
        distinct, stored = marshal.loads(self._scratch.get(self._texts[index]))
        codes = np.frombuffer(stored, np.int32)[self._in_csv()[rows]]
        is_used = np.bincount(codes, minlength=len(distinct)) > 0
        used = np.fromiter(distinct, object, len(distinct))[is_used]
        return Column("", CATEGORY, used, is_used.cumsum(dtype=np.int32)[codes] - 1)

    def _in_csv(self) -> np.ndarray:
        return np.delete(np.arange(self.size + len(self._left_out)), self._left_out)

    def _keep(self, index: int, text: Column) -> None:
        stored = text.distinct.tolist(), np.asarray(text.codes, np.int32).tobytes()
        self._texts[index] = self._scratch.put(marshal.dumps(stored, 2))  # Later ones are slower.

    def _tidied(self, cells: np.ndarray) -> Column:
        raw = Column.of_texts("", cells.tolist())
        texts = list(map(str.strip, raw.distinct.tolist(), itertools.repeat(_BLANKS)))
        if self._has_escapes:
            texts = [text[1:] if _IS_ESCAPED(text) else text for text in texts]
        return cell_text.respelt(raw, texts)

    def _scan(self, texts: Collection[int], casts: Sequence[str] = ()) -> tuple[list, dict]:
        """The numbers that the SQL of `casts` gives, and those columns' cells."""
        if not (columns := [*casts, *map(self._dialect.cell, texts)]):
            return [], {}
        with tempfile.TemporaryDirectory(prefix="mixture-") as folder:
            (path := Path(folder, "part.csv")).write_bytes(self._scratch.get(self._csv))
            listed = ", ".join(f"{column} AS v{at}" for at, column in enumerate(columns))
            query = f"SELECT {listed} FROM {self._dialect.read(path)}"
            found = iter(self._scratch.database.execute(query).fetchnumpy().values())
        numbers = [np.ma.filled(next(found), np.nan) for _ in casts]
        return numbers, {index: np.ma.filled(next(found), "") for index in texts}
