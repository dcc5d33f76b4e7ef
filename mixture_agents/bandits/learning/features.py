"""What a run knows of its columns, and how its features grow with the rows."""

import collections
import functools
from collections.abc import Callable, Collection
from typing import Any

from mixture_agents.bandits.models.reward_model import Copyable
from mixture_agents.data.columns import LEAST_ROWS, Table
from mixture_agents.data.features import encoding as kinds
from mixture_agents.data.features import fitting, near_misses
from mixture_agents.data.features.encoder import Encoder
from mixture_agents.data.features.encoding import Encoding
from mixture_agents.data.table_format import STAMP, TableFormat
from mixture_agents.data.tables import identifiers

Say = Callable[[str], None]
_NAMES_SHOWN = 20


class Features(Copyable):
    """`fitted` and `extended` propose an encoding, and `adopt` takes it.

    Attributes:
      encoder: Of the context.
      arm_encoder: Of the candidates, for the models that share their weights.
      is_fitted: Whether any rows have been seen.
      requires_new_columns: Whether later rows must have the columns of the first ones.
      paths: For each column that came from nested records, its path, such as `user^age`.
      label: The column of labels, if the run has learnt from a table.
      weight: The column that last said how many decisions each row stands for.
      earlier_names: In a run that began in an earlier format, what opens a file by its rules.
    """

    earlier_names: Callable[..., Any] | None = None

    def __init__(self, form: TableFormat) -> None:
        self._form, self._told = form, frozenset[Any]()
        self.encoder, self.arm_encoder = Encoder(Encoding()), Encoder(Encoding())
        self.is_fitted, self.requires_new_columns = False, True
        self.paths: dict[str, str] = {}
        self.label: str | None = None
        self.weight: str | None = None

    @property
    def encoding(self) -> Encoding:
        return self.encoder.encoding

    def is_news(self, *about: Any) -> bool:
        """True only the first time for these arguments, so that each message is given once."""
        is_new, self._told = about not in self._told, self._told | {about}
        return is_new

    def fitted(self, table: Table, room: fitting.Room) -> fitting.Growth:
        """Fits a new encoding from scratch. Models that learnt under the old one must restart."""
        before = self.encoding.columns
        first = {name for name, column in before.items() if not column.late}
        late = frozenset(table.by_name().keys() - first if self.is_fitted else ())
        growth = fitting.fit(table, bool(self._form.match_case), room, late)
        required = {name for name, column in before.items() if not column.optional}
        if not self.requires_new_columns or len(required) < len(before):
            return growth._replace(encoding=growth.encoding.requiring_only(required))
        return growth

    def adopt(self, growth: fitting.Growth, table: Table, is_file: bool, say: Say) -> None:
        """Takes what was proposed for those rows, and warns of columns that give little."""
        if growth.encoding is not self.encoding:
            self.encoder = Encoder(growth.encoding)
        self.is_fitted = True
        self._warn_of_crowding(growth, say)
        if table.rows >= LEAST_ROWS or is_file:
            told = {name for what, name in self._told if what == "doubt"} | growth.crowded.keys()
            told.add(STAMP)
            if not is_file:  # In a stream it is usual for a column not to have varied yet.
                told |= {column.name for column in table.columns if column.is_constant}
            for name, line in near_misses.of_columns(
                table, self.encoding, self._form, told
            ).items():
                if self.is_news("doubt", name):
                    say(line)

    def adapt_arms(self, table: Table, anew: bool, say: Say) -> None:
        """Appends features for what is new in the candidates; or replaces them all, if `anew`."""
        known = self.arm_encoder
        before = None if anew or not known.encoding.columns else known.encoding
        growth = fitting.for_arms(before, table, bool(self._form.match_case))
        if growth.encoding is not before:
            self.arm_encoder = Encoder(growth.encoding)
            if new := [name for name in self.arm_encoder.features if name not in known.features]:
                say(f"  the candidates' features: {shortened(new)}")
        self._warn_of_crowding(growth, say)

    def _warn_of_crowding(self, growth: fitting.Growth, say: Say) -> None:
        for name, count in growth.crowded.items():
            if self.is_news("crowded", name):
                say(f"Warning: {name!r} has no room for {count:,} more of its values or words.")

    def get_state(self) -> dict[str, Any]:
        encodings = [each.encoding.to_json() for each in (self.encoder, self.arm_encoder)]
        state = {"encodings": encodings, "has_earlier_names": self.earlier_names is not None}
        return state | {name: getattr(self, name) for name in _STORED}

    def set_state(self, state: dict[str, Any]) -> None:
        self.encoder, self.arm_encoder = (
            Encoder(Encoding.from_json(e)) for e in state["encodings"]
        )
        vars(self).update({name: state[name] for name in _STORED})


_STORED = ("is_fitted", "paths", "label", "weight")


def shortened(names: Collection[str]) -> str:
    return ", ".join(list(names)[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)


def news(before: Encoding, growth: fitting.Growth, table: Table) -> list[str]:
    """Lines that tell the user what was added. Words and identifiers are only counted."""
    after, lists = growth.encoding, collections.defaultdict(list)
    counts: dict[str, int] = collections.Counter()
    is_private = functools.cache(lambda name: identifiers.are_in(table.by_name()[name]))
    for feature in growth.added:
        name = feature.column
        if not before.by_column.get(name) and after.columns[name].late:
            lists["new columns"].append(name)
        elif feature.kind in (kinds.WORD, kinds.TAG):
            counts[f"{feature.kind}s of {name!r}"] += 1
        elif feature.kind in (kinds.VALUE, kinds.EQUALS) and is_private(name):
            counts[f"values of {name!r}"] += 1
        elif feature.kind in (kinds.VALUE, kinds.EQUALS):
            lists[f"new values of {name!r}"].append(_spelt(feature.value))
        elif feature.kind in (kinds.RAMP, kinds.MISSING):
            what = "leave their earlier range" if feature.kind == kinds.RAMP else "now have gaps"
            lists[f"columns that {what}"].append(name)
    for name, column in before.columns.items():
        if after.columns[name].precise != column.precise:
            lists["columns that now need float64"].append(name)
    lines = [f"{title}: {shortened(list(dict.fromkeys(names)))}" for title, names in lists.items()]
    lines += [f"{count:,} new {what}" for what, count in counts.items()]
    if lists.keys() & {"new columns", "columns that now need float64"}:
        lines.append("in the export, serving_all_columns and explore_all_columns take these")
    return lines


def _spelt(value: Any) -> str:
    return f"{value:.0f}" if isinstance(value, float) else value or "(empty)"
