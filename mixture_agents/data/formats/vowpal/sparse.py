"""Gathers a namespace's features in one list of tags, where a column each would be wrong.

That is so for a vocabulary, which has no end, and for identifiers, since columns' names are public.
"""

import collections
import itertools
import re
from collections.abc import Iterator

from mixture_agents.data.formats import hiding
from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.formats.records import TEXT, FlatRecord, ways_to_name
from mixture_agents.data.table_format import LIST_SEPARATOR, NESTING, TableFormat, fold, short_name

Examples = Iterator[tuple[int, FlatRecord]]
FEATURES = "_features"  # The list's column.
_HEAD_EXAMPLES = 1000
# A namespace with more rare features than this is taken for a vocabulary.
_MOST_RARE, _MOST_RARE_OF_PEOPLE = 100, 8
_MOST_COLUMNS = 1000  # Once there are this many columns, a new feature gets none.
_IS_OF_PEOPLE = re.compile(rf"(?i)(u|{hiding.PEOPLE}|e?-?mail)?[-_]?(id|name)?s?").fullmatch


def gathered(examples: Examples, known: KnownColumns, form: TableFormat) -> Examples:
    """Turns vocabularies into lists of tags. The first examples show which namespaces are."""
    head = list(itertools.islice(examples, _HEAD_EXAMPLES))
    layout = _Layout([record for _, record in head], known, form)
    return ((number, layout(record)) for number, record in itertools.chain(head, examples))


class _Layout:
    """Decides whether each feature gets a column, or goes into its namespace's tags.

    A feature keeps any column that the run has. A namespace that has tags gets no new columns.
    """

    def __init__(self, head: list[FlatRecord], known: KnownColumns, form: TableFormat) -> None:
        self._known, self._names = known, set(map(fold, known.numbers))
        self._ignored, self._own = set(map(fold, form.ignore)), set[str]()
        counts = collections.Counter(itertools.chain.from_iterable(head))
        self._own.update(filter(self._has_a_column, counts))
        varied = {path for record in head for path, value in record.items() if value != 1}
        new = [path for path in counts if path not in self._own]
        private = {path for path in new if _is_identifier(path, path not in varied)}
        rare = collections.Counter(_space(p) for p in new if 2 * counts[p] <= len(head))
        bare = collections.Counter(_space(p) for p in new if p not in varied)
        self._open = {space for space, count in rare.items() if count > _MOST_RARE}
        self._open |= {
            space
            for space, count in bare.items()
            if space and count > _MOST_RARE_OF_PEOPLE and _IS_OF_PEOPLE(short_name(space))
        }
        listed = {_space(path) for path in known.paths.values() if path.endswith(FEATURES + TEXT)}
        self._own.update(
            path
            for path in new
            if path not in private
            and _space(path) not in listed
            and (_space(path) not in self._open or 2 * counts[path] > len(head))
        )
        self._open |= listed | set(map(_space, private))

    def __call__(self, record: FlatRecord) -> FlatRecord:
        if self._own.issuperset(record):
            return record
        kept: FlatRecord = {}
        for path, value in record.items():
            if path in self._own or self._gets_a_column(path, value):
                kept[path] = value
            elif value:
                space, _, name = path.rpartition(NESTING)
                tag = name.replace(LIST_SEPARATOR, "_") + f":={value:.7g}" * (value != 1)
                kept.setdefault(f"{space}{NESTING}{FEATURES}{TEXT}", []).append(tag)
        return kept

    def _gets_a_column(self, path: str, value: object) -> bool:
        if not self._has_a_column(path):
            if (space := _space(path)) in self._open:
                return False
            if len(self._own) >= _MOST_COLUMNS or _is_identifier(path, value == 1):
                self._open.add(space)
                return False
        self._own.add(path)
        return True

    def _has_a_column(self, path: str) -> bool:
        """True for a category, for a feature that the run knows, and for one that is ignored."""
        if NESTING not in path or path.endswith(TEXT):
            return True
        if self._names and (self._known.has(path) or self._has_by_name(path)):
            return True
        return bool(self._ignored and self._ignored & ways_to_name(path))

    def _has_by_name(self, path: str) -> bool:
        return (name := short_name(path)) not in self._known.paths and fold(name) in self._names


def _space(path: str) -> str:
    return path.rpartition(NESTING)[0]


def _is_identifier(path: str, is_bare: bool) -> bool:
    name = short_name(path)[:200]
    return bool(hiding.SURELY.search(name) or (is_bare and hiding.PERHAPS.search(name)))
