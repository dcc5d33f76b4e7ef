"""Vowpal Wabbit's actions as candidates, for files whose actions are too varied to be arms."""

import collections
import re
from collections.abc import Iterable

from mixture_agents.data.formats.records import FlatRecord
from mixture_agents.data.formats.vowpal.bag import WORDS, Bag
from mixture_agents.data.table_format import ID, LIST_SEPARATOR, NESTING, fold, short_name


class CandidateWriter:
    """A feature that is only ever 1, as a bare word is, counts as a tag of its namespace.

    Args:
      numbers: The names of the features that are known to be numbers.
    """

    def __init__(self, numbers: Iterable[str]) -> None:
        self._numbers = dict.fromkeys(numbers, 0.0)

    def records(self, bags: list[Bag]) -> list[FlatRecord]:
        """One example's candidates. Those that nothing but numbers tells apart are numbered."""
        names = _column_names(bags)
        for bag in bags:
            self._numbers.update((names[path], 0.0) for path, v in bag.numbers.items() if v != 1)
        found, seen = [self._record(bag, names) for bag in bags], collections.Counter[str]()
        for record in found:
            name = record[ID]
            seen[name] += 1
            if seen[name] > 1 or not name:
                record[ID] = f"{name}#{seen[name]}"
        return found

    def _record(self, bag: Bag, names: dict[str, str]) -> FlatRecord:
        """Its id is its feature `id`, or else all its features that are no numbers."""
        record: FlatRecord = dict(self._numbers)  # A number that is left out is 0.
        tags, words = collections.defaultdict(list), []
        for path, value in bag.numbers.items():
            if names[path] in self._numbers:
                record[names[path]] = value
            else:
                space, _, word = path.rpartition(NESTING)
                tags[f"{space}{NESTING}tags"].append(re.sub(r"[\W_]", "", word))
                words.append(word)
        for path, values in bag.categories.items():
            record[names[path]] = LIST_SEPARATOR.join(sorted(values))
            prefix = f"{short_name(path)}=" * (short_name(path) != WORDS)
            words += [prefix + value for value in values]
        record |= {name: LIST_SEPARATOR.join(sorted(own)) for name, own in tags.items()}
        given = record.get(ID) or " ".join(sorted(words))
        return record | {ID: f"{given:.15g}" if isinstance(given, float) else given}


def _column_names(bags: list[Bag]) -> dict[str, str]:
    """By path: its last part, unless two namespaces have that."""
    paths = {path for bag in bags for path in (*bag.numbers, *bag.categories)}
    uses = collections.Counter(fold(short_name(path)) for path in paths)
    names = {
        path: short_name(path) if uses[fold(short_name(path))] == 1 else path for path in paths
    }
    return {path: ID if fold(name) == ID else name for path, name in names.items()}
