"""The record of how columns become features. Features are only ever appended.

So a feature keeps its place and its meaning, and nothing that was learnt about it is lost. One that
is appended later is 0 for the kind of row that came before it.
"""

import collections
import dataclasses
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from mixture_agents.data.columns import CATEGORY, DATE, ColumnType
from multi_component.caching import cached_property

# The kinds of feature. `Feature.value` is a number for EQUALS, text for VALUE, WORD and TAG, and an
# index for CYCLE and COMPONENT.
RAMP, MISSING, PRESENT, EQUALS = "ramp", "missing", "present", "equals"
VALUE, WORD, TAG, CYCLE, COMPONENT = "value", "word", "tag", "cycle", "component"
CYCLES = 11  # Seven weekdays, and the cosine and sine of the month and of the time of day.
OF_THE_YEAR = (7, 9)
UNIT_VARIANCE = 12**0.5  # Times a rank that is uniform from 0 to 1.
_TITLES = {TAG: "tags", WORD: "text, by its words", VALUE: CATEGORY}
_UNUSED = "unused text (no frequent value)"


@dataclasses.dataclass(frozen=True)
class Feature:
    """One entry of the vector. A ramp joins the points `(knots[i], levels[i])`."""

    column: str
    kind: str
    value: Any = None
    knots: Sequence[float] = ()
    levels: Sequence[float] = ()

    @cached_property
    def points(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.knots, np.float64), np.array(self.levels, np.float64)


@dataclasses.dataclass(frozen=True)
class EncodedColumn:
    """What the encoding knows of a column.

    Attributes:
      kind: Number, date, category or vector.
      order: For dates, whether the day or the month comes first.
      late: Whether it appeared after the first rows. It may then be left out.
      precise: Whether its numbers need float64. Others are rounded to float32.
      widened: Whether that came to light only after the first rows.
      covered: The lowest and the highest number, or day, that its ramps tell apart.
      baseline: A frequent category that has no indicator, since the other one's says as much.
      utc: For dates, whether a time with a zone is moved to UTC. Format 1 kept its clock.
      may_be_text: As in `Column`.
      optional: Whether it may be left out, though it is not late.
      length: For vectors, that of every one.
      is_list: As in `Column`.
      hashed: The kinds of `tokens` that it gives, each with their group. A `RAMP` is one token,
        whose amount is measured from `centre` in units of `scale`.
    """

    kind: str
    order: str = "dmy"
    late: bool = False
    precise: bool = False
    widened: bool = False
    covered: Sequence[float] = ()
    baseline: str | None = None
    utc: bool = True
    may_be_text: bool = False
    optional: bool = False
    length: int = 0
    is_list: bool = False
    hashed: Mapping[str, int] = dataclasses.field(default_factory=dict)
    centre: float = 0.0
    scale: float = 1.0


@dataclasses.dataclass(frozen=True)
class Encoding:
    """A vector is `(features - centre) / scale`, where `centre` is padded with zeros."""

    columns: Mapping[str, EncodedColumn] = dataclasses.field(default_factory=dict)
    features: Sequence[Feature] = ()
    match_case: bool = False
    centre: Sequence[float] = ()
    scale: float = 1.0

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Encoding":
        columns = {name: EncodedColumn(**column) for name, column in stored["columns"].items()}
        features = [Feature(**feature) for feature in stored["features"]]
        return cls(columns, features, stored["match_case"], stored["centre"], stored["scale"])

    def to_json(self) -> dict[str, Any]:
        features = [
            {k: v for k, v in vars(f).items() if k != "points" and v not in (None, ())}
            for f in self.features
        ]
        columns = {name: dict(vars(column)) for name, column in self.columns.items()}
        scaling = {"match_case": self.match_case, "centre": self.centre, "scale": self.scale}
        return {"columns": columns, "features": features, **scaling}

    @property
    def width(self) -> int:
        """The vector's length. With no feature it is a single 0."""
        return max(1, len(self.features))

    @cached_property
    def by_column(self) -> Mapping[str, list[Feature]]:
        grouped: dict[str, list[Feature]] = {name: [] for name in self.columns}
        for feature in self.features:
            grouped[feature.column].append(feature)
        return grouped

    @cached_property
    def hashed(self) -> Mapping[str, EncodedColumn]:
        return {name: column for name, column in self.columns.items() if column.hashed}

    @cached_property
    def listed(self) -> list[str]:
        """The columns whose cells are lists."""
        return [name for name, column in self.columns.items() if column.length or column.is_list]

    def is_used(self, name: str) -> bool:
        return bool(self.by_column.get(name)) or name in self.hashed

    @cached_property
    def types(self) -> dict[str, ColumnType]:
        """How to read a table for this encoding."""
        return {name: self._type(name, column) for name, column in self.columns.items()}

    def requiring_only(self, names: Container[str]) -> "Encoding":
        columns = {
            n: dataclasses.replace(c, optional=n not in names) for n, c in self.columns.items()
        }
        return dataclasses.replace(self, columns=columns)

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each feature, which those of one column and one kind have in common."""
        numbers: dict[tuple[str, str], int] = {}
        keys = [(feature.column, feature.kind) for feature in self.features]
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)

    def describe(self) -> dict[str, list[str]]:
        """The columns' names by type."""
        groups = collections.defaultdict(list)
        for name, column in self.columns.items():
            kinds, title = {feature.kind for feature in self.by_column[name]}, column.kind
            if column.kind == CATEGORY:
                kinds |= column.hashed.keys()
                title = next((t for kind, t in _TITLES.items() if kind in kinds), _UNUSED)
            groups[title].append(name)
        return groups

    def _type(self, name: str, column: EncodedColumn) -> ColumnType:
        features = self.by_column[name]
        texts = [feature.value for feature in features if feature.kind == VALUE and feature.value]
        is_wordy = bool(texts) and not any(
            text.strip("+-").replace(".", "")[:1].isdigit() for text in texts
        )
        return ColumnType(
            column.kind,
            order=column.order if column.kind == DATE else None,
            required=not (column.late or column.optional)
            and (column.kind != CATEGORY or bool(features)),
            is_wordy=is_wordy,
            utc=column.utc,
            may_be_text=column.may_be_text,
            length=column.length,
            is_list=column.is_list,
        )


def covered_range(knots: Sequence[float]) -> list[float]:
    """The span of a ramp's knots, less any outlier, towards which the ramp is all but flat."""
    if len(knots) < 3:
        return [knots[0], knots[-1]]
    low, high = (knots[1], knots[-2]) if len(knots) > 3 else (knots[0], knots[1])
    reach = 2 * (high - low)
    return [max(knots[0], low - reach), min(knots[-1], high + reach)]
