"""Writes files and folders so that a crash leaves the old one or the new one, never a part."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from multi_component.errors import UserError

PARTIAL = ".{}.partial"
REPLACED = ".{}.replaced"


@contextlib.contextmanager
def committing(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or a folder to, which then takes the place of `target`."""
    partial = target.with_name(PARTIAL.format(target.name))
    replaced = target.with_name(REPLACED.format(target.name))
    remove(partial)
    try:
        yield partial
        for path in [*partial.rglob("*"), partial]:
            _flush(path)
        if target.is_dir():  # A rename cannot replace a folder that has files in it.
            remove(replaced)
            target.rename(replaced)
        partial.replace(target)
        _flush(target.parent)
        remove(replaced)
    finally:
        remove(partial)


def write_text(target: Path, text: str) -> None:
    with committing(target) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(target: Path, value: Any) -> None:
    write_text(target, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from error


def remove(path: Path) -> None:
    """Removes a file, a link or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
