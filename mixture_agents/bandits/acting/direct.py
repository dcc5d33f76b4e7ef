"""The fast path from one plain dict to a decision, for columns and values that a run knows.

It returns None for anything else, and so leaves every error to the general path, which builds a
table. A property test holds the two to the same features.
"""

import bisect
import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from mixture_agents.bandits.acting.answers import rounded
from mixture_agents.bandits.acting.ids import DecisionIds
from mixture_agents.bandits.acting.snapshot import Snapshot
from mixture_agents.bandits.arms import given
from mixture_agents.bandits.models.reward_model import padded
from mixture_agents.bandits.models.scores import Inputs
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data.columns import CATEGORY, DATE, VECTOR, joined_tags
from mixture_agents.data.features import encoding as kinds
from mixture_agents.data.features.encoder import HEIGHTS, Encoder
from mixture_agents.data.table_format import (
    ACTION,
    AGENT,
    AVAILABLE,
    BOOKKEEPING,
    DECISION,
    PROPENSITY,
    VERSION,
    fold,
    usual_name,
)
from mixture_agents.data.tables import dates, list_columns
from mixture_agents.mixture import arrays as xp

Pairs = list[tuple[int, float]]  # The places and the values of the features that are not 0.
_NUMBERS = frozenset([float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_])
_TEXTS = frozenset([str, np.str_])
_PLAIN = _NUMBERS | _TEXTS | {type(None)}
_MOST_REMEMBERED = 1024  # Values of a column, and sets of keys.
_FLOAT32 = struct.Struct("f")


class RowEncoder:
    """Does what `Encoder` does, for one row of plain Python values."""

    def __init__(self, encoder: Encoder, settings: BanditSettings) -> None:
        self.encoder, self._missing = encoder, {"", *map(fold, settings.form.missing)}
        self._unit = settings.unit and fold(settings.unit)
        self._columns = {name: _Column(self, name) for name in encoder.encoding.columns}
        names = [*BOOKKEEPING, *filter(None, vars(settings.log_columns).values())]
        self._is_usable = not set(map(fold, names)) & set(map(fold, self._columns))
        self._taken = set(map(fold, [*names, *self._columns]))
        self._plans: dict[tuple[Any, ...], Any] = {}

    def __call__(self, row: dict[Any, Any]) -> np.ndarray | None:
        """`[1, D]` features. Any `available_actions` are left to the caller."""
        if (plan := self._plans.get(keys := tuple(row))) is None:
            self._plans = {} if len(self._plans) > _MOST_REMEMBERED else self._plans
            plan = self._plans[keys] = self._plan(keys)
        if not plan:
            return None
        start, columns = plan
        features = start.copy()
        cells = features.data
        for column, value in zip(columns, row.values()):  # noqa: B905 - it costs time.
            if type(value) not in _PLAIN:
                if column is not False and not (column and column.put_list(value, features)):
                    return None
            elif column:
                if (pairs := column.known.get(value)) is None and (pairs := column(value)) is None:
                    return None
                for place, height in pairs:
                    cells[place] += height
        return features[None]

    def tokens(self, row: dict[Any, Any]) -> tuple[np.ndarray, np.ndarray]:
        """`[1, T]` hashed keys and their values, for a row that `__call__` has accepted."""
        encoder = self.encoder
        pairs = [p for n in encoder.hashed for p in encoder.tokens_of(n, self.cell(n, row.get(n)))]
        keys, amounts = (
            np.array([k for k, _ in pairs], np.int32),
            np.array([x for _, x in pairs], "f"),
        )
        if (wide := encoder.wide).names:
            [more] = wide.amounts(xp, np.array([list(map(row.get, wide.names))], "f"))
            keys, amounts = (
                np.append(keys, wide.keys[more != 0]),
                np.append(amounts, more[more != 0]),
            )
        return keys[None], amounts[None]

    def cell(self, name: str, value: Any) -> Any:
        """Converts a value of a known column as a table would. Returns None if it cannot."""
        wanted, kind = self.encoder.encoding.types[name], type(value)
        if wanted.kind == VECTOR:
            return None if kind in _PLAIN else np.float32(value).tolist()
        if wanted.kind not in (CATEGORY, DATE):
            if kind in _NUMBERS:
                return None if abs(value) > 3.4e38 else float(value)
            return math.nan if value is None else None
        if kind is int and fold(name) == self._unit and wanted.kind == CATEGORY:
            value, kind = str(value), str
        if wanted.is_list and kind in (list, tuple, set):
            is_plain = _PLAIN.issuperset(map(type, value))
            text = joined_tags(value) if is_plain else "["
            return text if text.isprintable() and _is_no_list(text) else None
        if wanted.is_list and kind in _TEXTS and not _is_no_list(value.strip()):
            return None
        if value is None or kind not in _TEXTS or not value.isprintable():
            return "" if value is None else None
        return "" if fold(value) in self._missing else str(value).strip()

    def as_in_table(self, name: str, cell: Any) -> Any:
        """Converts what `cell` returned to the value that a typed column would hold."""
        column = self.encoder.encoding.columns[name]
        if column.kind == DATE:
            return dates.to_iso(np.array([cell or ""]), column.order, column.utc)[0]
        if column.kind == VECTOR:
            return cell or [math.nan] * column.length
        return cell if cell is not None else "" if column.kind == CATEGORY else math.nan

    def _plan(self, keys: tuple[Any, ...]) -> Any:
        """The features of the columns that are left out, and what reads each key."""
        others = [key for key in keys if key not in self._columns and key != AVAILABLE]
        if not self._is_usable or not all(type(key) is str for key in keys):
            return ()
        if not self._taken.isdisjoint(fold(usual_name(key)) for key in others):
            return ()
        start = -self.encoder.centre / np.float32(self.encoder.encoding.scale)
        for name in self._columns.keys() - keys:
            if self.encoder.encoding.types[name].required:
                return ()
            for place, height in self._columns[name](None) or ():
                start[place] += height
        return start, [False if key == AVAILABLE else self._columns.get(key) for key in keys]


class _Column:
    """Gives the `Pairs` of a value, or None. It remembers those of values that recur."""

    def __init__(self, row: RowEncoder, name: str) -> None:
        self._row, self._name, self._stored = row, name, row.encoder.encoding.columns[name]
        self._features, self._scale = row.encoder.features.get(name, []), row.encoder.encoding.scale
        self._ramps = [(at, f.knots, f.levels) for at, f in self._features if f.kind == kinds.RAMP]
        self._flags = {kinds.MISSING: [], kinds.PRESENT: []}  # type: dict[Any, Pairs]
        for place, feature in (each for each in self._features if each[1].kind in HEIGHTS):
            key = feature.value if feature.kind == kinds.EQUALS else feature.kind
            self._flags.setdefault(key, []).append((place, HEIGHTS[feature.kind] / self._scale))
        kinds_of_column: dict[str, Callable[[Any], Any]] = {CATEGORY: self._text, DATE: self._date}
        self._read = kinds_of_column.get(self._stored.kind, self._number)
        self.known: dict[Any, Pairs] = {}

    def __call__(self, value: Any) -> Pairs | None:
        if (cell := self._row.cell(self._name, value)) is None:
            return None
        pairs = self._read(cell)
        if pairs is not None and len(self.known) < _MOST_REMEMBERED and value == value:
            self.known[value] = pairs
        return pairs

    def put_list(self, value: Any, features: np.ndarray) -> bool:
        """Writes the features of tags, or of a vector of finite numbers, if they are its kind."""
        if self._stored.is_list and (tags := self._row.cell(self._name, value)) is not None:
            for place, height in self._text(tags):
                features[place] += height
            return True
        if type(value) not in (list, np.ndarray) or self._name not in self._row.encoder.vectors:
            return False
        is_plain = type(value) is np.ndarray or _NUMBERS.issuperset(map(type, value))
        if not is_plain or (vector := np.asarray(value)).shape != (self._stored.length,):
            return False
        if vector.dtype.kind not in "fiu" or not abs(vector).max() < 3.4e38:
            return False
        places, components = self._row.encoder.vectors[self._name]
        features[places] = components(xp, vector.astype(np.float32)[None])[0] / self._scale
        return True

    def _number(self, value: float) -> Pairs:
        if value != value:
            return self._flags[kinds.MISSING]
        if not self._stored.precise:
            (value,) = _FLOAT32.unpack(_FLOAT32.pack(value))
        pairs = self._flags[kinds.PRESENT] + self._flags.get(value, [])
        for place, knots, levels in self._ramps:
            after = bisect.bisect_right(knots, value)
            level = levels[after - 1 if after else 0]
            if 0 < after < len(knots):
                start = knots[after - 1]
                level += (levels[after] - level) * (value - start) / (knots[after] - start)
            pairs.append((place, level / self._scale))
        return pairs

    def _text(self, text: str) -> Pairs:
        found = dict(self._row.encoder.of_text(self._name, text) if self._features else ())
        return [(place, height / self._scale) for place, height in found.items()]

    def _date(self, text: str) -> Pairs | None:
        minutes = dates.minutes(text, self._stored.order, self._stored.utc) if text else math.nan
        if minutes is None or (text and not text[:4].isdigit()):  # A table settles the order.
            return None
        if not self._features:
            return []
        values = self._row.encoder.of_numbers(self._name, np.array([minutes], float))
        return [
            (at, float(v[0]) / self._scale)
            for (at, _), v in zip(self._features, values, strict=True)
        ]


def _is_no_list(text: str) -> bool:
    """Whether a column of lists takes that text as it is."""
    return list_columns.parsed(text) == text


class DirectDecider:
    """Decides as `Contexts.answered` does, among the arms of a snapshot that all have slots."""

    def __init__(self, snapshot: Snapshot, encode: RowEncoder) -> None:
        self._snapshot, self._encode, self._live = snapshot, encode, snapshot.live_slots
        self._hashes = bool(snapshot.encoder.encoding.hashed)
        self._is_usable = not snapshot.policy.shares_weights
        self._actions = given.values(snapshot.arms.slots, snapshot.arms.number_type).tolist()
        self._slots = {(type(action), action): slot for slot, action in enumerate(self._actions)}
        self._agents, self._version = snapshot.policy.asked.tolist(), snapshot.version
        self._shape = 1, len(self._agents), len(self._actions)

    def __call__(
        self,
        row: dict[Any, Any],
        generator: np.random.Generator | None,
        ids: DecisionIds,
        choose: Callable[[Inputs], Any] | None = None,
    ) -> dict[Any, Any] | None:
        """Returns the row with its decision, or None if it needs the general path.

        If `choose` is given, it decides in the place of the policy, and returns a `Decision` or
        None.
        """
        if not self._is_usable or (features := self._encode(row)) is None:
            return None
        legal = self._live if AVAILABLE not in row else self.legal(row[AVAILABLE])
        if legal is None:
            return None
        policy, inputs = self._snapshot.policy, Inputs(features, legal)
        if self._hashes:
            inputs = Inputs(features, legal, None, None, None, *self._encode.tokens(row))
        if choose:
            if (found := choose(inputs)) is None:
                return None
        elif generator is None:
            found = policy.best(xp, inputs)
        else:
            draws = (
                generator.standard_normal(self._shape, np.float32),
                generator.random((3, 1), np.float32),
            )
            found = policy.decide(xp, inputs, self._snapshot.floor, *draws)
        chance = found.propensity.item()
        return self._answer(row, ids, found.action.item(), chance, found.agent.item())

    def together(
        self, rows: list[dict[Any, Any]], generator: np.random.Generator, ids: DecisionIds
    ) -> list[dict[Any, Any]] | None:
        """Explores for a few rows in one call of the policy. None unless all are plain."""
        if not self._is_usable:
            return None
        features: list[Any] = list(map(self._encode, rows))
        legal: list[Any] = [
            self.legal(r[AVAILABLE]) if AVAILABLE in r else self._live for r in rows
        ]
        if any(each is None for each in (*features, *legal)):
            return None
        noise = generator.standard_normal((len(rows), *self._shape[1:]), np.float32)
        inputs, snapshot = Inputs(np.concatenate(features), np.concatenate(legal)), self._snapshot
        if self._hashes:
            tokens, amounts = map(_stacked, zip(*map(self._encode.tokens, rows), strict=True))
            inputs = inputs._replace(tokens=tokens, amounts=amounts)
        draws = generator.random((3, len(rows)), np.float32)
        found = snapshot.policy.decide(xp, inputs, snapshot.floor, noise, draws)
        columns = (each.ravel().tolist() for each in (found.action, found.propensity, found.agent))
        return [self._answer(row, ids, *own) for row, *own in zip(rows, *columns, strict=True)]

    def _answer(
        self, row: dict[Any, Any], ids: DecisionIds, slot: int, propensity: float, agent: int
    ) -> dict[Any, Any]:
        return {
            **row,
            ACTION: self._actions[slot],
            PROPENSITY: rounded(propensity),
            AGENT: self._agents[agent],
            DECISION: ids.one(),
            VERSION: self._version,
        }

    def slot(self, action: Any) -> int | None:
        """The slot of an arm that has the value and the type that `decide` returns; or None."""
        return self._slots.get((type(action), action)) if type(action) in _PLAIN else None

    def legal(self, available: Any) -> np.ndarray | None:
        """The `[1, A]` mask of a list of arms; None unless `slot` knows them all."""
        slots = list(map(self.slot, available)) if type(available) in (list, tuple) else [None]
        if not slots or None in slots:
            return None
        legal = np.zeros_like(self._live)
        legal.put(slots, True)  # type: ignore[arg-type]
        return legal


def _stacked(rows: tuple[np.ndarray, ...]) -> np.ndarray:
    """`[B, T]` from `[1, T]` rows, with zeros after the shorter ones."""
    longest = max(row.shape[1] for row in rows)
    return np.concatenate([padded(row, 1, longest) for row in rows])
