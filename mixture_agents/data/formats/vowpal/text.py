"""Vowpal Wabbit's text: an example on each line, or on several with an empty line between."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator

from mixture_agents.data.formats import text_file
from mixture_agents.data.formats.records import FlatRecord
from mixture_agents.data.formats.vowpal import labels, layout, text_line
from mixture_agents.data.formats.vowpal.bag import Bag, ContextColumns
from mixture_agents.data.formats.vowpal.reading import Reading
from mixture_agents.data.formats.vowpal.text_line import Line
from mixture_agents.data.table_format import AVAILABLE, AVAILABLE_SEPARATOR

_HEAD_LINES = 10_002  # The longest example, with its shared line and the empty one after it.
_HAS_A_WEIGHTED_CATEGORY = re.compile(r"=[^\s:|]+:").search


def read(reading: Reading) -> Iterator[tuple[int, FlatRecord]]:
    """Each example's last line number, and its record."""
    lines = text_file.lines(reading.path, reading.form)
    head = list(itertools.islice(lines, _HEAD_LINES))
    lines = itertools.chain(head, lines)
    columns = ContextColumns(reading.known, _weighted_categories(head))
    if layout.is_multi_line(head, reading):
        examples, to_record = layout.blocks(lines), _from_block
    else:
        examples, to_record = ([line] for line in lines if line[1].strip()), _from_line
    with reading.naming_the_line():
        for number, parsed in _parse(examples, reading):
            context, rest = to_record(parsed, number, reading)
            yield number, columns.record(context) | rest


def _parse(examples: Iterable[layout.Block], reading: Reading) -> Iterator[tuple[int, list[Line]]]:
    """Warns of an example that is valid, but looks like a part of one."""
    fewest, is_open = (math.inf, math.inf), False
    for count, example in enumerate(examples):
        parsed = []
        for number, text in example:
            reading.move_to(number)
            parsed.append(text_line.parse(text, reading.warn))
            if parsed[1:2] and parsed[-1].is_shared:
                raise ValueError("a shared line is not first; an empty line must come before it")
        size = (len(parsed), len(parsed[-1].bag))
        if count and size < fewest and not text.endswith("\n"):
            reading.warn("it may be cut off: it has no newline, and no example is as short")
        if is_open and not parsed[0].is_shared:
            reading.warn("an empty line may have cut this example off from its shared line")
        fewest = min(fewest, size)
        is_open = parsed[0].is_shared and not any(line.labels for line in parsed)
        yield number, parsed


def _from_line(lines: list[Line], last: int, reading: Reading) -> tuple[Bag, FlatRecord]:
    """Reads a single-line example. If it lists actions, only those are available.

    A lone label with a cost is not such a list.
    """
    [line] = lines
    if line.is_shared:
        raise ValueError("a shared line is among single-line examples")
    keyed = [(reading.offers.numbered(label.action), label) for label in line.labels]
    record = labels.outcome(keyed, reading)
    if keyed[1:] or (keyed and line.labels[0].cost is None):
        record = {AVAILABLE: AVAILABLE_SEPARATOR.join(key for key, _ in keyed)} | record
    return line.bag, record


def _from_block(lines: list[Line], last: int, reading: Reading) -> tuple[Bag, FlatRecord]:
    """Reads a multi-line example. A label is for the arm on its line, whatever its number."""
    context, arms = (lines[0].bag, lines[1:]) if lines[0].is_shared else (Bag(), lines)
    numbers = range(last + 1 - len(arms), last + 1)
    keys, listed = reading.listed([line.bag for line in arms], numbers)
    keyed = [(key, label) for key, line in zip(keys, arms, strict=True) for label in line.labels]
    labelled = [number for number, line in zip(numbers, arms, strict=True) if line.labels]
    reading.move_to([last, *labelled[:2]][-1])  # The second label, if any, is the one too many.
    return context, listed | labels.outcome(keyed, reading)


def _weighted_categories(head: layout.Block) -> set[str]:
    """Finds the categories that have weights, as in `topic=art:0.3`.

    These are read as numbers, even in a line where their weight is 1.
    """
    paths: set[str] = set()
    for _, text in head:
        if _HAS_A_WEIGHTED_CATEGORY(text):
            with contextlib.suppress(ValueError):  # It is raised again when the line's turn comes.
                paths.update(text_line.parse(text).bag.numbers)
    return {path for path in paths if "=" in path}
