"""The candidates of each request to a catalogue, from its own list or from the items."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy as np

from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.data import contexts
from mixture_agents.data.candidates import Listed
from mixture_agents.data.columns import NUMBER, Column, Table
from mixture_agents.data.contexts import Available
from mixture_agents.data.table_format import TableFormat, arm_key

SHORTLIST = 8  # The candidates of a logged decision among which sub-agents are compared.


@dataclasses.dataclass(frozen=True)
class CandidateSets:
    """Request n has the entries from `start[n]` on, `count[n]` of them. Requests may share some.

    Attributes:
      ids: `[M]`, each entry's.
      features: Gives the table of the entries at some indices. At -1 they are missing.
      start: `[N]`.
      count: `[N]`.
      given_ids: Those of the first entries, as a caller gave them.
    """

    ids: np.ndarray
    features: Callable[[np.ndarray], Table]
    start: np.ndarray
    count: np.ndarray
    given_ids: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, object))

    @classmethod
    def of_table(cls, ids: np.ndarray, table: Table, count: np.ndarray) -> "CandidateSets":
        """For entries that come one request's after another's."""
        return cls(ids, table.take, np.cumsum(count) - count, count)

    def take(self, rows: np.ndarray | slice) -> "CandidateSets":
        return dataclasses.replace(self, start=self.start[rows], count=self.count[rows])

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """`[N, C]` indices, and which are real. A shorter list is filled up with repeats."""
        places, count = np.arange(self.count.max(initial=1)), self.count[:, None]
        return self.start[:, None] + places % np.maximum(count, 1), places < count

    def flat(self) -> tuple[np.ndarray, Table]:
        """The ids and the features, one request's after another's."""
        entries, real = self.entries()
        return self.ids[entries[real]], self.features(entries[real])

    def places(self, actions: np.ndarray, form: TableFormat) -> np.ndarray:
        """Where in each request's list its `[N]` action is, however it is spelt; or -1."""

        @functools.lru_cache(maxsize=16)
        def exact(start: int, count: int) -> dict[str, int]:
            return dict(zip(self.ids[start : start + count].tolist(), itertools.count()))

        @functools.lru_cache(maxsize=16)
        def alike(start: int, count: int) -> dict[str, int]:
            return {arm_key(name, form.match_case): at for name, at in exact(start, count).items()}

        def place(action: str, *span: int) -> int:
            if not action or action in (known := exact(*span)):
                return known[action] if action else -1
            return alike(*span).get(arm_key(action, form.match_case), -1)

        return np.array(list(map(place, actions, self.start.tolist(), self.count.tolist())), int)

    def with_only(self, rows: np.ndarray, ids: np.ndarray) -> "CandidateSets":
        """Those requests each get one of `ids`, with no features, for their only candidate."""
        if not len(rows):
            return self
        known, start, count = len(self.ids), self.start.copy(), self.count.copy()
        start[rows], count[rows] = known + np.arange(len(rows)), 1

        def features(entries: np.ndarray) -> Table:
            return self.features(np.where(entries < known, entries, -1))

        return CandidateSets(np.append(self.ids, ids), features, start, count)

    def shortlisted(self, played: np.ndarray, draws: np.ndarray) -> "CandidateSets":
        """The entry at `played`, then an even spread of the others that `[N]` integers choose."""
        count, others = np.minimum(self.count, SHORTLIST), np.maximum(self.count - 1, 1)[:, None]
        stride = np.maximum(others // (SHORTLIST - 1), 1)
        later = 1 + (draws[:, None] + stride * np.arange(SHORTLIST - 1)) % others
        places = (played[:, None] + np.pad(later, [(0, 0), (1, 0)])) % self.count[:, None]
        entries = (self.start[:, None] + places)[np.arange(SHORTLIST) < count[:, None]]
        return CandidateSets.of_table(self.ids[entries], self.features(entries), count)


def of_requests(
    catalogue: Catalogue,
    listed: Listed | None,
    available: Available | None,
    rows: int,
    form: TableFormat,
) -> CandidateSets:
    """A request's candidates that are available; with no list, all that is, items or not."""
    start, count, open_rows = np.zeros(rows, int), np.zeros(rows, int), np.ones(rows, bool)
    given, given_ids = Table([], 0), np.zeros(0, object)
    ids: list[np.ndarray] = [np.zeros(0, object)]
    items: list[np.ndarray] = [np.zeros(0, int)]
    if listed is not None:
        open_rows = listed.count == 0
        listed = contexts.only_available(listed, available, form) if available else listed
        start, count = np.cumsum(listed.count) - listed.count, listed.count.copy()
        ids, items = [listed.ids], [catalogue.rows_of(listed.ids)]
        given, given_ids = listed.features, listed.given_ids
    lists, codes = available or Available([None], np.zeros(rows, int))
    spans, end = np.zeros((len(lists), 2), int), len(ids[0])
    for code in np.unique(codes[open_rows]).tolist():
        own, listed_ids = _available_items(catalogue, lists[code], form)
        ids.append(listed_ids)
        items.append(own)
        spans[code], end = (end, len(own)), end + len(own)
    start[open_rows], count[open_rows] = spans[codes[open_rows]].T
    features = functools.partial(_merged, catalogue, np.concatenate([*items, [-1]]), given)
    return CandidateSets(np.concatenate(ids), features, start, count, given_ids)


def of_items(catalogue: Catalogue, rows: np.ndarray) -> Table:
    """Those items' features. A row that the table lacks has missing ones."""
    return Table([_gathered(column, rows) for column in catalogue.table.columns], len(rows))


def _available_items(
    catalogue: Catalogue, names: list[str] | None, form: TableFormat
) -> tuple[np.ndarray, np.ndarray]:
    """Their rows in the catalogue, with -1 for a name that is no item, and their ids."""
    if names is None:
        return np.arange(len(catalogue.names)), catalogue.ids
    rows = catalogue.indices(names, form)
    new = {arm_key(name, form.match_case): name for name in itertools.compress(names, rows < 0)}
    rows = np.unique(rows[rows >= 0])
    ids = np.append(catalogue.ids[rows], np.array(list(new.values()), object))
    return np.append(rows, np.full(len(new), -1)), ids


def _merged(catalogue: Catalogue, item: np.ndarray, given: Table, entries: np.ndarray) -> Table:
    """What a request says of a candidate, and where it says nothing, what the items' table does."""
    columns = of_items(catalogue, item[entries]).by_name()
    for column in given.columns:
        own = _gathered(column, entries)
        if (known := columns.get(own.name)) is not None and known.kind == own.kind:
            own = _like(own, np.where(own.filled, own.values, known.values))
        columns[own.name] = own
    return Table(list(columns.values()), len(entries))


def _gathered(column: Column, rows: np.ndarray) -> Column:
    """A row that the column lacks is missing. It keeps only the texts that these rows have."""
    cells = column.distinct if column.codes is None else column.codes
    has = (rows >= 0) & (rows < len(cells))
    values = np.full(len(rows), np.nan if column.kind == NUMBER else "", column.distinct.dtype)
    values[has] = column.take(rows[has]).values
    return _like(column, values)


def _like(column: Column, values: np.ndarray) -> Column:
    if column.kind == NUMBER:
        return dataclasses.replace(column, distinct=values)
    texts = Column.of_texts(column.name, values.tolist())
    return dataclasses.replace(column, distinct=texts.distinct, codes=texts.codes)
