"""Writes files and folders so that a crash leaves the old one or the new one, never a part."""

import contextlib
import ctypes
import errno
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from multi_component.errors import UserError

PARTIAL = ".{}.partial"
REPLACED = ".{}.replaced"
_UNMOVED = ".unmoved"
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # These are arguments of Linux's renameat2.

Result = TypeVar("Result")


@contextlib.contextmanager
def committing(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or a folder to, which then takes the place of `target`."""
    partial = target.with_name(PARTIAL.format(target.name))
    replaced = target.with_name(REPLACED.format(target.name))
    remove(partial)
    try:
        yield partial
        _flush_all(partial)
        if not target.is_dir():
            partial.replace(target)
        elif not _exchange(partial, target):  # A rename cannot replace a folder with files in it.
            remove(replaced)
            target.rename(replaced)
            partial.rename(target)
        _flush(target.parent)
        remove(replaced)
    finally:
        remove(partial)


def seal(folder: Path, sealed: Path) -> None:
    """Puts a finished folder on disk, and renames it. `unpack` then needs no more room."""
    for path in folder.iterdir():
        if path.is_dir():
            (path / _UNMOVED).touch()  # After an exchange, it tells the new folder from the old.
    _flush_all(folder)
    folder.rename(sealed)
    _flush(sealed.parent)


def unpack(source: Path, target: Path) -> None:
    """Moves an entry of a sealed folder over `target`. After a crash, it can be called again."""
    if source.is_file():
        source.replace(target)
    elif (source / _UNMOVED).exists() and not _exchange(source, target):
        with contextlib.suppress(FileNotFoundError):
            target.rename(source.with_name(REPLACED.format(source.name)))
        source.rename(target)
    if (target / _UNMOVED).exists():
        (target / _UNMOVED).unlink()
    _flush(target.parent)


def full_disk(error: BaseException) -> str | None:
    """The system's words, if the error is for lack of room. TensorFlow's errors have no errno."""
    return next((words for words in map(os.strerror, _DISK_FULL) if words in str(error)), None)


def read_whole(folder: Path, read: Callable[[Path], Result]) -> Result:
    """`read(folder)`, of one version: if `committing` replaces it meanwhile, it is read again."""
    while True:
        before = _identity(folder)
        try:
            result = read(folder)
        except Exception:  # Parts of two versions fail in any way, which is then no fault.
            if _identity(folder) == before:
                raise
        else:
            if _identity(folder) == before:
                return result


def _identity(folder: Path) -> tuple[int, int] | None:
    """The folder's inode and change time. The inode alone may be reused by a new folder."""
    with contextlib.suppress(FileNotFoundError):
        status = folder.stat()
        return status.st_ino, status.st_ctime_ns
    return None


def recover(target: Path) -> None:
    """Puts back a folder that a crash caught between two renames, on a system that cannot swap."""
    replaced = target.with_name(REPLACED.format(target.name))
    if replaced.is_dir() and not target.exists():
        replaced.rename(target)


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


def discard(target: Path) -> None:
    """Removes a file or a folder so that a crash leaves no part of it under its name."""
    partial = target.with_name(PARTIAL.format(target.name))
    remove(partial)
    with contextlib.suppress(FileNotFoundError):
        target.rename(partial)
    remove(partial)


def _exchange(one: Path, other: Path) -> bool:
    """Swaps two folders atomically. Returns False if the system or the file system cannot."""
    if sys.platform != "linux":
        return False
    rename = getattr(ctypes.CDLL(None), "renameat2", lambda *_: -1)
    return rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0


def _flush_all(path: Path) -> None:
    for each in [*path.rglob("*"), path]:
        _flush(each)


def _flush(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows opens no folder, and syncs no reader's file.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
