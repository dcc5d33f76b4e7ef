"""What the readers of Vowpal Wabbit's formats share while they go through one file."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from mixture_agents.data.formats import hiding, text_file
from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.formats.records import FlatRecord
from mixture_agents.data.formats.vowpal.bag import Bag
from mixture_agents.data.formats.vowpal.offers import OfferKeys
from mixture_agents.data.table_format import TableFormat
from multi_component.errors import UserError


@dataclasses.dataclass
class Reading:
    """One pass over a file. The offers and the warnings are complete when it ends."""

    path: Path
    form: TableFormat
    known: KnownColumns = dataclasses.field(default_factory=KnownColumns)
    offers: OfferKeys = dataclasses.field(default_factory=OfferKeys)
    _line: int = 0
    _first_lines: dict[str, int] = dataclasses.field(default_factory=dict)
    _counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def move_to(self, line: int) -> None:
        """Sets the line that a fault or a warning is about."""
        self._line = line

    @contextlib.contextmanager
    def naming_the_line(self) -> Iterator[None]:
        """Turns a ValueError into a UserError that says where."""
        try:
            yield
        except (UnicodeError, UserError):
            raise
        except ValueError as error:
            raise text_file.at(self.path, self._line, hiding.in_quotes(str(error))) from error

    def listed(self, arms: list[Bag], lines: Sequence[int] = ()) -> tuple[list[str], FlatRecord]:
        """`OfferKeys.listed`, with a warning of an arm written twice. `lines` has their numbers."""
        seen = set()
        for place, arm in enumerate(arms):
            written = (*arm.numbers.items(), *((k, *v) for k, v in arm.categories.items()))
            if written and frozenset(written) in seen:
                self.move_to(lines[place] if lines else self._line)
                self.warn(
                    "an action is written twice in one example, and is read as two arms; if they "
                    "are one, delete the copy that has no label"
                )
            seen.add(frozenset(written))
        return self.offers.listed(arms)

    def warn(self, doubt: str) -> None:
        self._first_lines.setdefault(doubt := hiding.in_quotes(doubt), self._line)
        self._counts[doubt] += 1

    @property
    def warnings(self) -> list[str]:
        return [
            f"{self.path}, line {line}{_others(self._counts[doubt] - 1)}: {doubt}."
            for doubt, line in self._first_lines.items()
        ]


def _others(count: int) -> str:
    return f" and {count:,} more" if count else ""
