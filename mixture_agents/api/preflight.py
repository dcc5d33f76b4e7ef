"""Refuses a file that lacks a column, from its header alone and before TensorFlow is waited for.

It raises only what it is sure of. Every other fault is left to the reading of the whole file.
"""

import ast
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mixture_agents.data.columns import NUMBER, ColumnType
from mixture_agents.data.formats import table_file
from mixture_agents.data.formats.cells import Cells
from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.table_format import (
    ACTION,
    DECISION,
    LogColumns,
    MissingColumnError,
    TableFormat,
    no_such_column,
)
from multi_component.errors import UserError
from multi_component.harness import checkpoints, config
from multi_component.harness.run_directory import RunDirectory

_FIRST_ROWS = 1000


def check_columns(
    problem: Mapping[str, str | None],
    run: RunDirectory | None,
    gin: Sequence[str],
    ignored: Sequence[str] = (),
) -> None:
    """Checks the table or the log that `problem` names.

    Args:
      problem: The flags that were given, by name.
      run: The run that will read it, if there is one.
      gin: The gin files and parameters that were given.
      ignored: The columns of `--ignore`.
    """
    if any(_may_name_columns(setting) for setting in gin):
        return
    names = {**(_stored_problem(run) if run else {}), **{k: v for k, v in problem.items() if v}}
    known = _stored_columns(run) if run else {}
    ignored = () if run else ignored
    if log := problem.get("log"):
        columns = LogColumns(*map(names.get, ("action", "reward", "propensity")))
        for header in _header(Path(log), [columns.action or ACTION, DECISION], known, True):
            columns.locate(header, or_usual=header.offers is not None)
            _require(header, () if header.paths else ignored)  # It may be a namespace.
            _require(header, [unit] if (unit := problem.get("unit")) else [])
    elif (data := problem.get("data")) and (label := names.get("label")):
        for header in _header(Path(data), [label], known, False):
            _require(header, [label, *ignored])


def check_contexts(path: Path, run: RunDirectory, gin: Sequence[str]) -> None:
    """Checks the file that `mixture-predict` is to decide for."""
    if not any(_may_name_columns(setting) for setting in gin):
        known = _stored_columns(run)
        list(_header(path, [name for name in known if known[name].required], known, True))


def _header(
    path: Path, anchors: Sequence[str], known: Mapping[str, ColumnType], fills_gaps: bool
) -> Iterator[Cells]:
    """Yields it, if it can be read and is certain: later records might bring more columns."""
    numbers = {name: column.kind == NUMBER for name, column in known.items()}
    columns = KnownColumns(numbers) if fills_gaps else KnownColumns.of_lists(numbers)
    try:
        cells = table_file.load(
            path, anchors, TableFormat.plain(), known=columns, first_rows=_FIRST_ROWS
        )
    except MissingColumnError:
        raise
    except UserError:
        return
    cells.close()
    is_certain = not cells.paths or cells.rows < _FIRST_ROWS // 2
    if is_certain and (fills_gaps or cells.offers is None):
        yield cells
        _require(cells, [name for name, column in known.items() if column.required])


def _require(header: Cells, names: Sequence[str]) -> None:
    for name in (name for name in names if not header.find(name)):
        raise no_such_column(header.source, name, header.names)


def _may_name_columns(setting: str) -> bool:
    """Whether a gin file or parameter might rename a column or change how the header is read."""
    is_own_file = "=" not in setting and Path(setting).expanduser().is_file()
    return is_own_file or any(w in setting for w in ("RunProblem", "encoding", "include", "import"))


def _stored_problem(run: RunDirectory) -> dict[str, str]:
    stored = config.bindings(run.config.read_text(encoding="utf-8")) if run.config.exists() else {}
    texts = {key.partition(".")[2]: v for key, v in stored.items() if key.startswith("RunProblem.")}
    return {name: ast.literal_eval(text) for name, text in texts.items() if text[0] in "'\""}


def _stored_columns(run: RunDirectory) -> Mapping[str, ColumnType]:
    """Those that its newest checkpoint lists. A column that it requires stays required."""
    with contextlib.suppress(IndexError, KeyError, OSError, ValueError):
        notes = checkpoints.notes_of(checkpoints.newest_first(run.checkpoints)[0])
        return {name: ColumnType(**own) for name, own in notes["facts"]["columns"].items()}
    return {}
