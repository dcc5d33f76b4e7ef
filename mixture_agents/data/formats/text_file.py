"""A file's text, in the user's encoding and with every line end as a newline."""

import codecs
import contextlib
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from mixture_agents.data.formats import binary
from mixture_agents.data.table_format import MAX_LINE_BYTES, TableFormat, option
from multi_component.errors import UserError

_BLOCK = 1 << 18  # Characters; fewer than a line may have.


def at(path: Path, line: int, fault: str) -> UserError:
    return UserError(f"{path}, line {line}: {fault}.")


def lines(path: Path, form: TableFormat) -> Iterator[tuple[int, str]]:
    """Each line's number and text, with its newline."""
    for first, block in blocks(path, form):
        *whole, last = block.split("\n")
        yield from enumerate([line + "\n" for line in whole] + [last] * bool(last), first)


def blocks(path: Path, form: TableFormat, whole_lines: bool = True) -> Iterator[tuple[int, str]]:
    """Yields blocks of text, each with the number of its first line.

    Only with `whole_lines` does a block end at a line's end, and is a line's length limited.
    """
    number = 1
    with _opened(path, form) as file:
        try:
            while block := file.read(_BLOCK):
                block += file.readline(MAX_LINE_BYTES + 1) if whole_lines else ""
                _check(path, form, number, block)
                # Files that were joined keep their byte-order marks.
                yield number, block.lstrip("\ufeff").replace("\n\ufeff", "\n")
                number += block.count("\n")
        except UnicodeError as error:
            raise _undecodable(path, form, f"line {number} or later") from error
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            fault = f"the gzip is cut off or damaged, here or further on ({error})"
            raise at(path, number, fault) from error


def _opened(path: Path, form: TableFormat) -> contextlib.AbstractContextManager[IO[str]]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=form.encoding, errors="surrogateescape")


def _check(path: Path, form: TableFormat, number: int, block: str) -> None:
    if (place := _first_undecoded(block)) >= 0:
        line = number + block.count("\n", 0, place)
        is_stray = block[place] == "\0" and 4 * block.count("\0") < len(block)
        if is_stray and not binary.has_control_bytes(path):
            raise at(path, line, "it has a NUL character, which no text has: delete it")
        raise _undecodable(path, form, f"line {line}")
    if number == 1 and block.startswith(codecs.BOM_UTF8.decode("latin-1")):
        remedy = option("encoding='utf-8'")
        raise UserError(f"{path} is marked as UTF-8, and not as {form.encoding}: give {remedy}.")
    start = block.rfind("\n", 0, len(block) - 1) + 1  # No earlier line is longer than a block.
    if len(block) - start - block.endswith("\n") > MAX_LINE_BYTES:
        raise at(path, number + block.count("\n", 0, start), too_long("it"))


def _first_undecoded(block: str) -> int:
    """The place of a byte that was not decoded, or else of a NUL, which UTF-16 is full of."""
    try:
        block.encode()
    except UnicodeEncodeError as error:
        return error.start
    return block.find("\0")


def too_long(subject: str) -> str:
    return (
        f"{subject} is longer than the limit, {MAX_LINE_BYTES:,} characters. Shorten its longest "
        "cells, and put each row on a line of its own"
    )


def _undecodable(path: Path, form: TableFormat, place: str) -> UserError:
    if binary.has_control_bytes(path) and not form.encoding.lower().startswith(("utf-16", "utf-3")):
        return binary.refusal(path, "a binary file")
    return UserError(
        f"{path}, {place}: it is not text in the expected encoding, {form.encoding}. Save it as "
        "UTF-8, or name its encoding: " + option("encoding='cp1252'") + " for a CSV from Excel on "
        "Windows, or 'utf-16' for its Unicode text."
    )
