"""The candidates of each request: those that it lists, those that are available, or every arm."""

import dataclasses
import functools
import itertools

import numpy as np

from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.data.columns import Column, Table
from mixture_agents.data.logs import contexts
from mixture_agents.data.logs.candidates import Listed
from mixture_agents.data.logs.contexts import Available
from mixture_agents.data.table_format import TableFormat, arm_key

SHORTLIST = 8  # The candidates of a logged decision among which sub-agents are compared.
_NONE = np.zeros(0, object)


@dataclasses.dataclass(frozen=True, eq=False)
class CandidateSets:
    """Request n has the entries from `start[n]` on, `count[n]` of them. Requests may share some.

    Attributes:
      ids: `[M]`, each entry's.
      start: `[N]`.
      count: `[N]`.
      features: Those that the requests give the first so many entries.
      given_ids: The ids of those entries as a caller gave them, if they are still known.
    """

    ids: np.ndarray
    start: np.ndarray
    count: np.ndarray
    features: Table = dataclasses.field(default_factory=lambda: Table([], 0))
    given_ids: np.ndarray = dataclasses.field(default_factory=lambda: _NONE)

    @classmethod
    def of_all(cls, arms: Arms, rows: int) -> "CandidateSets":
        return cls(arms.live_ids, np.zeros(rows, int), np.full(rows, len(arms.live_ids)))

    @property
    def is_shared(self) -> bool:
        """Whether every request has the same entries."""
        return not len(self.start) or not (np.ptp(self.start) or np.ptp(self.count))

    def take(self, rows: np.ndarray | slice) -> "CandidateSets":
        return dataclasses.replace(self, start=self.start[rows], count=self.count[rows])

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """`[N, C]` indices, and which are real. A shorter list is filled up with repeats."""
        places, count = np.arange(self.count.max(initial=1)), self.count[:, None]
        return self.start[:, None] + places % np.maximum(count, 1), places < count

    def table(self, arms: Arms, entries: np.ndarray) -> Table:
        """The features of those entries. A request's own value replaces the item's."""
        items = arms.rows_of(self.ids[entries]) if arms.table.columns else entries
        columns = {column.name: _gathered(column, items) for column in arms.table.columns}
        for own in (_gathered(column, entries) for column in self.features.columns):
            if (known := columns.get(own.name)) is not None and known.kind == own.kind:
                own = own.with_values(np.where(own.filled, own.values, known.values))
            columns[own.name] = own
        return Table(list(columns.values()), len(entries))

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
        """Returns a copy in which each of `rows` has one candidate: its entry of `ids`."""
        if not len(rows):
            return self
        start, count = self.start.copy(), self.count.copy()
        start[rows], count[rows] = len(self.ids) + np.arange(len(rows)), 1
        return dataclasses.replace(self, ids=np.append(self.ids, ids), start=start, count=count)

    def shortlisted(self, played: np.ndarray, draws: np.ndarray) -> "CandidateSets":
        """Cuts each request to the played candidate and an even spread of the others.

        The `[N]` integers `draws` choose where each spread starts.
        """
        count, others = np.minimum(self.count, SHORTLIST), np.maximum(self.count - 1, 1)[:, None]
        stride = np.maximum(others // (SHORTLIST - 1), 1)
        later = 1 + (draws[:, None] + stride * np.arange(SHORTLIST - 1)) % others
        places = (played[:, None] + np.pad(later, [(0, 0), (1, 0)])) % self.count[:, None]
        return self._of(
            (self.start[:, None] + places)[np.arange(SHORTLIST) < count[:, None]], count
        )

    def followed_by(self, other: "CandidateSets") -> "CandidateSets":
        """Joins two sets of requests, and drops the entries that no request uses."""
        one, two = (
            s._of(np.compress(*(v.ravel() for v in s.entries()[::-1])), s.count)
            for s in (self, other)
        )
        count, features = np.append(one.count, two.count), one.features.followed_by(two.features)
        return CandidateSets(np.append(one.ids, two.ids), count.cumsum() - count, count, features)

    def _of(self, entries: np.ndarray, count: np.ndarray) -> "CandidateSets":
        features = Table([_gathered(c, entries) for c in self.features.columns], len(entries))
        return CandidateSets(self.ids[entries], count.cumsum() - count, count, features)


def of_requests(
    arms: Arms, listed: Listed | None, available: Available | None, rows: int, form: TableFormat
) -> CandidateSets | None:
    """A request's candidates that are available; with no list, all that is available.

    None says that every request may play every live arm.
    """
    if listed is None and available is None:
        return None
    start, count, open_rows = np.zeros(rows, int), np.zeros(rows, int), np.ones(rows, bool)
    ids: list[np.ndarray] = [_NONE]
    given = ()
    if listed is not None:
        open_rows = listed.count == 0
        listed = contexts.only_available(listed, available, form) if available else listed
        start, count = np.cumsum(listed.count) - listed.count, listed.count.copy()
        ids, given = [listed.ids], (listed.features, listed.given_ids)  # type: ignore[assignment]
    lists, codes = available or Available([None], np.zeros(rows, int))
    names = list({name: None for own in lists for name in own or ()})
    unknown: dict[str, str] = {}
    spelt = {  # In the run's spelling, and a name that it lacks in the first.
        name: arms.names[row]
        if row >= 0
        else unknown.setdefault(arm_key(name, form.match_case), name)
        for name, row in zip(names, arms.indices(names, form).tolist(), strict=True)
    }
    spans, end = np.zeros((len(lists), 2), int), len(ids[0])
    for code in np.unique(codes[open_rows]).tolist():
        own = arms.playable if lists[code] is None else sorted(set(map(spelt.get, lists[code])))  # type: ignore[arg-type, type-var]
        ids.append(np.array(own, object))
        spans[code], end = (end, len(own)), end + len(own)
    start[open_rows], count[open_rows] = spans[codes[open_rows]].T
    return CandidateSets(np.concatenate(ids), start, count, *given)


def of_items(arms: Arms, rows: np.ndarray) -> Table:
    """The items' features for those indices. An item with no row has missing values."""
    return Table([_gathered(column, rows) for column in arms.table.columns], len(rows))


def _gathered(column: Column, rows: np.ndarray) -> Column:
    """Takes those rows of the column. An index that is out of range gives a missing value."""
    cells = column.distinct if column.codes is None else column.codes
    if (has := (rows >= 0) & (rows < len(cells))).all():
        return column.take(rows)
    values = column.gaps(len(rows)).values
    values[has] = column.take(rows[has]).values
    return column.with_values(values)
