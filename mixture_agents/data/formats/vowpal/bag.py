"""The features of a context or of an arm. As in Vowpal Wabbit, their order means nothing."""

import collections
import json
import re
import struct
from collections.abc import Collection

from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.formats.records import TEXT, FlatRecord
from mixture_agents.data.table_format import NESTING

WORDS = "_text"
_FLOAT32 = struct.Struct("f")
_LARGEST = 3.4e38
_ESCAPED = re.compile("[ \t|:]")  # Vowpal Wabbit reads each as an underscore in a JSON string.


class Bag:
    """Features by path, such as `user^age`.

    Attributes:
      numbers: The sum of each one's values. A category with a weight is here as `name=value`.
      categories: Each one's values. The words of a `_text` are the values of a category too.
      scales: The weight that a category's namespace has, where that is not 1.
      booleans: What was given as true or false.
    """

    def __init__(self) -> None:
        self.numbers: dict[str, float] = {}
        self.categories: dict[str, list[str]] = {}
        self.scales: dict[str, float] = {}
        self.booleans: dict[str, bool] = {}

    def __len__(self) -> int:
        return len(self.numbers) + len(self.categories)

    def add_number(self, path: str, value: float) -> None:
        total = self.numbers[path] = self.numbers.get(path, 0.0) + value
        if not abs(total) < _LARGEST:
            raise ValueError(f"the feature {path.lstrip(NESTING)[:40]!r} is not finite in float32")

    def add_category(self, path: str, value: str, scale: float = 1.0) -> None:
        """If its values come with different weights, the later ones become numbers."""
        if not scale:
            return
        if path in self.categories and scale != self.scales.get(path, 1.0):
            self.add_number(f"{path}={value}", scale)
            return
        self.categories.setdefault(path, []).append(value)
        if scale != 1:
            self.scales[path] = scale

    def add_boolean(self, path: str, value: bool) -> None:
        self.add_number(path, float(value))
        self.booleans[path] = value

    def weights(self) -> dict[str, float]:
        """Each feature that is not 0, with its value, as Vowpal Wabbit sees them."""
        weights = collections.defaultdict(float, self.numbers)
        for path, values in self.categories.items():
            is_words = path.endswith(NESTING + WORDS)
            stem, scale = path[: -len(WORDS)] if is_words else f"{path}=", self.scales.get(path, 1)
            for value in values:
                weights[stem + _ESCAPED.sub("_", value)] += scale
        return {path: value for path, value in weights.items() if value}

    def identity(self) -> str:
        """A JSON list, the same for any two bags that Vowpal Wabbit cannot tell apart."""
        pairs = sorted((path, _single(value)) for path, value in self.weights().items())
        return json.dumps(pairs, ensure_ascii=False).replace("|", "\\u007c")

    def item(self) -> FlatRecord:
        """As an arm's features. A category with several values has a list."""
        record: FlatRecord = dict(self.numbers)
        for path, values in self.categories.items():
            record[path + TEXT * (path in record)] = values if values[1:] else values[0]
        return record


class ContextColumns:
    """Lays a context's features out in columns: one for each number, and one for each category.

    Args:
      known: The columns of the run, to which the layout keeps.
      weighted: The paths, such as `u^topic=art`, of categories that the file gives weights.
    """

    def __init__(self, known: KnownColumns, weighted: Collection[str] = ()) -> None:
        self._known, self._weighted = known, set(weighted)
        self._is_plain = not any(
            "=" in n for n in (*weighted, *known.numbers, *known.paths.values())
        )

    def record(self, bag: Bag) -> FlatRecord:
        record: FlatRecord = dict(bag.numbers)
        for path, value in bag.booleans.items():
            if self._known.has(path + TEXT) and path not in bag.categories:
                del record[path]
                record[path + TEXT] = str(value).lower()
        for path, values in bag.categories.items():
            if not self._is_plain:
                values = self._fill_own_columns(record, path, values, bag.scales.get(path, 1.0))
            if values:
                record |= self._known.category(path, values)
            if values and path in bag.scales:
                record[f"{path}_weight"] = bag.scales[path]
        return record

    def _fill_own_columns(
        self, record: FlatRecord, path: str, values: list[str], scale: float
    ) -> list[str]:
        """Fills the columns that single values have, and returns the values that are left."""
        left = []
        for value in values:
            own = f"{path}={value}"
            is_number = own in self._weighted or self._known.has(own)
            if is_number:
                record[own] = record.get(own, 0.0) + scale
            if not is_number or self._known.has(path + TEXT):
                left.append(value)
        return left


def _single(value: float) -> float:
    return _FLOAT32.unpack(_FLOAT32.pack(max(-_LARGEST, min(value, _LARGEST))))[0]
