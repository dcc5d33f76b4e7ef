import contextlib

import pytest

from mixture_agents.data.formats import table_file
from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.tables.file_reader import FileReader


def rows_of(cells, with_numbers=False):
    """Closes them. An empty cell is None."""
    with contextlib.closing(cells):
        reader, typed = FileReader(cells), cells.typed if with_numbers else ()
        columns = [
            [(float(cell) if at in typed else cell) if cell else None for cell in reader.cells(at)]
            for at in range(len(cells.names))
        ]
    return list(zip(*columns, strict=True))


@pytest.fixture
def load(tmp_path):
    """Gives a file's names, rows and warnings. With no `content`, the file is already there."""

    def load(content, name="t.csv", anchors=("label",), first_rows=None, **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        cells = table_file.load(path, anchors, TableFormat(**options), first_rows=first_rows)
        return cells.names, rows_of(cells), cells.warnings

    return load
