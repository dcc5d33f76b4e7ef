"""The objects of a JSON file, one at a time, be they on a line each or in an array."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mixture_agents.data.formats import text_file
from mixture_agents.data.table_format import MAX_LINE_BYTES, TableFormat
from multi_component.errors import UserError

_SPACE = re.compile(r"\s*")
_FORMS = "give one object on each line, or an array of objects"


def is_json(start: str) -> bool:
    """Whether a file's first characters are JSON. A CSV that starts with `[id]` is not."""
    return re.match(r"\s*(\[\s*)?\{", start) is not None


def objects(
    path: Path, form: TableFormat, from_pairs: Callable[[Any], Any] | None = None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each one, with the line that it starts on."""
    text = _Text(path, form, json.JSONDecoder(object_pairs_hook=from_pairs))
    while text.next_character():
        if not text.skip("["):
            yield text.take_object()
        elif not text.skip("]"):
            yield text.take_object()
            while text.skip(","):
                yield text.take_object()
            if not text.skip("]"):
                raise text.fault("the array is cut off, or lacks a comma")


class _Text:
    """A place in a file, with more than the longest object in memory ahead of it."""

    def __init__(self, path: Path, form: TableFormat, decoder: json.JSONDecoder) -> None:
        self._path, self._decoder = path, decoder
        self._blocks = text_file.blocks(path, form, whole_lines=False)
        self._text, self._place, self._line, self._has_more = "", 0, 1, True

    def next_character(self) -> str:
        """Moves past white space. It is empty at the end of the file."""
        while True:
            self._move_to(_SPACE.match(self._text, self._place).end())  # type: ignore[union-attr]
            if not self._has_more or len(self._text) - self._place > MAX_LINE_BYTES:
                return self._text[self._place : self._place + 1]
            _, block = next(self._blocks, (0, None))
            self._text, self._place = self._text[self._place :] + (block or ""), 0
            self._has_more = block is not None

    def skip(self, character: str) -> bool:
        found = self.next_character() == character
        self._place += found
        return found

    def take_object(self) -> tuple[int, dict[str, Any]]:
        self.next_character()
        try:
            value, end = self._decoder.raw_decode(self._text, self._place)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "it is too large").removesuffix(" at")
            end = len(self._text) if "Unterminated" in reason else getattr(error, "pos", 0)
            self._check_length(end)
            raise self.fault(f"it is cut off, or not JSON ({reason}); {_FORMS}") from error
        self._check_length(end)
        if not isinstance(value, dict):
            raise self.fault(f"it is not a JSON object; {_FORMS}")
        line = self._line
        self._move_to(end)
        return line, value

    def fault(self, fault: str) -> UserError:
        return text_file.at(self._path, self._line, fault)

    def _check_length(self, end: int) -> None:
        if end - self._place > MAX_LINE_BYTES:
            raise self.fault(text_file.too_long("it"))

    def _move_to(self, place: int) -> None:
        self._line += self._text.count("\n", self._place, place)
        self._place = place
