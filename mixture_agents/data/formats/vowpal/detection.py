"""Recognises Vowpal Wabbit's formats by what a file holds, whatever its suffix."""

import re
from collections.abc import Iterator, Sequence

from mixture_agents.data.formats import json_file
from mixture_agents.data.formats.records import FlatRecord
from mixture_agents.data.formats.vowpal import dsjson, text
from mixture_agents.data.formats.vowpal.reading import Reading
from mixture_agents.data.formats.vowpal.text_line import NUMBER, SHARED, label_words

# Its last part is a probability, which the seconds of a time such as 12:30:45 are not.
_PLAYED = re.compile(rf"\d+:{NUMBER}:(0?\.\d+|1(\.0*)?|[\d.]+[eE]-\d+)")
_OTHER_PROBLEM = re.compile(rf"\s*((ccb|slates) +(shared|action|slot)\b|ca +{NUMBER}:)[^|]*\|")
_LABEL = re.compile(rf"{SHARED}|[1-9]\d*|\d+(:[^\s:]+){{1,2}}")
_FEATURE = re.compile(rf"\|[^|]*[ \t]([^\s|:]*:{NUMBER}|[^\s|=]+=[^\s|]+)(\s|\||$)")
_NAMESPACE = re.compile(r"[^|]*\|([^\s|]+)[ \t]+[^\s|]")


def examples(reading: Reading, head: Sequence[str]) -> Iterator[tuple[int, FlatRecord]] | None:
    """Each example's line number and record; None if the file is in another format."""
    lines = [line for line in head if line.strip()]
    if lines and json_file.is_json(lines[0]):
        return dsjson.read(reading) if _is_json(reading) else None
    is_named = reading.path.name.lower().removesuffix(".gz").endswith(".vw")
    return text.read(reading) if is_named or is_text(lines) else None


def is_text(lines: Sequence[str]) -> bool:
    """From the first lines that are not empty. A table may have bars between its cells too."""
    barred = [line for line in lines if "|" in line]
    if any(map(_OTHER_PROBLEM.match, barred)) or any(map(_is_played, barred)):
        return True
    if not barred or 2 * sum(map(_may_be_example, lines)) <= len(lines):
        return False
    return _may_be_example(lines[0]) and not _may_be_header(barred)


def _is_json(reading: Reading) -> bool:
    events = (event for _, event in json_file.objects(reading.path, reading.form))
    first = next(events, {})
    if not dsjson.is_observation(first):
        return dsjson.is_example(first)
    return dsjson.is_example(next((e for e in events if not dsjson.is_observation(e)), {}))


def _is_played(line: str) -> bool:
    words = label_words(line)
    return any(map(_PLAYED.fullmatch, words)) and all(map(_LABEL.fullmatch, words))


def _may_be_example(line: str) -> bool:
    """A tag that touches the bar may be anything but the earlier cells of a CSV's row."""
    head, words = line.partition("|")[0], label_words(line)
    is_row = "'" not in head and re.search('[,;"]|\t.*\t', head)
    return line.split() == [SHARED] or (
        "|" in line and not is_row and all(map(_LABEL.fullmatch, words))
    )


def _may_be_header(lines: Sequence[str]) -> bool:
    """Whether the first line could name the columns of a table whose separator is the bar."""
    first, rest = lines[0], lines[1:]
    if _FEATURE.search(first) or not first.strip("| \t\r\n"):
        return False
    spaces = [match and match[1] for match in map(_NAMESPACE.match, lines)]
    if spaces[0] and spaces[0] in spaces[1:]:
        return False
    head = first.partition("|")[0]
    if head and not label_words(first) and "'" not in head:
        return not head.isspace() or first.count("|") > 1
    is_even = bool(rest) and all(line.count("|") == first.count("|") > 1 for line in rest)
    has_index = any(line.partition("|")[0].strip() for line in rest[:1]) and not head
    return is_even and (has_index or first.rstrip().endswith("|") or head == SHARED)
