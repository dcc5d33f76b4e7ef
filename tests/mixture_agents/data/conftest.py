import pytest

from mixture_agents.data.formats import table_file
from mixture_agents.data.table_format import TableFormat


@pytest.fixture
def load(tmp_path):
    """Gives a file's names, rows and warnings. With no `content`, the file is already there."""

    def load(content, name="t.csv", anchors=("label",), on_disk=False, first_rows=None, **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        form = TableFormat(**options)
        cells = table_file.load(path, anchors, form, on_disk=on_disk, first_rows=first_rows)
        with cells.database as database:
            numbers = database.sql("SELECT rowid FROM cells").fetchall()
            assert numbers == [(number,) for number in range(len(numbers))]
            return cells.names, database.table("cells").fetchall(), list(cells.warnings)

    return load
