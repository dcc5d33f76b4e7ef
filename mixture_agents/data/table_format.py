"""The options and limits that every reader of a user's file shares."""

import collections
import dataclasses
import functools
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import gin
import numpy as np

from mixture_agents.data import lists
from multi_component.caching import cached_property
from multi_component.errors import UserError

MAX_COLUMNS = 10_000
MAX_ARMS = 1_000  # The most arms that can each have a model of their own.
MAX_ITEMS, MAX_CANDIDATES, MAX_POSITION = 2_000_000, 10_000, 100
MAX_LINE_BYTES = 2_000_000
MAX_VECTOR = 4096
MAX_TEXT = MAX_TAGS = 10_000  # The characters whose words are learnt from, and the tags of a list.
LARGEST = 3.4e38  # In float32.

# The columns that describe a decision, as `mixture-predict` writes them and a log is read.
ACTION, REWARD, PROPENSITY = "action", "reward", "propensity"
AGENT, DECISION, VERSION = "mixture_agent_id", "decision_id", "policy_version"
DECIDED = (ACTION, PROPENSITY, AGENT, DECISION, VERSION)
STAMP = "mixture_time"  # When a service made the decision. It is for reports, and is no feature.
SHARES, NO_PROPENSITY = STAND_INS = ("shares", "none")  # For a log that has no propensities.
AVAILABLE = "available_actions"
AVAILABLE_SEPARATOR = "|"
CANDIDATES, ID, POSITION = "candidates", "id", "position"
BOOKKEEPING = (*DECIDED, REWARD, AVAILABLE, CANDIDATES, POSITION)
_USUAL_NAMES = {name.replace("_", ""): name for name in (DECISION, AVAILABLE, AGENT)}
LIST_SEPARATOR = "|"  # Between the values of a category that has several in one row.
NESTING = "^"  # Joins a nested column's path, as in Vowpal Wabbit: `user^age`.

# Text that a spreadsheet would run. A CSV keeps it as text by putting one more quote before it.
FORMULA = "'*[-=+@]"


@gin.configurable(module="mixture_agents")
@dataclasses.dataclass(frozen=True)
class TableFormat:
    """Settles what a file leaves ambiguous. Column names match in any letter case.

    Attributes:
      missing: Cells that mean "no value", besides empty ones.
      decimal_separator: "." or ",".
      thousands_separator: Dropped from numbers.
      date_order: "dmy" or "mdy", for dates such as 01/02/2024.
      categories: Columns to read as categories whatever they look like.
      ignore: Columns to leave out.
      match_case: Whether `a` and `A` differ. By default they do not in features, and labels
        that differ only so are refused.
      encoding: Of text files: any that Python knows, such as "cp1252" or "utf-16".
      sheet: The name of the sheet to read, in a workbook that has several.
      items_sheet: Likewise for the table of items, if it differs.
    """

    missing: Sequence[str] = ()
    decimal_separator: str = "."
    thousands_separator: str = ""
    date_order: str | None = None
    categories: Sequence[str] = ()
    ignore: Sequence[str] = ()
    match_case: bool | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    items_sheet: str | None = None

    def __post_init__(self) -> None:
        for name in ("missing", "categories", "ignore"):
            value = getattr(self, name)
            if not isinstance(value, list | tuple) or not all(isinstance(v, str) for v in value):
                raise UserError(f"TableFormat.{name} must be a list of quoted text; got {value!r}.")
        for name, allowed in {
            "decimal_separator": (".", ","),
            "date_order": (None, "dmy", "mdy"),
        }.items():
            if getattr(self, name) not in allowed:
                raise UserError(f"TableFormat.{name} must be one of {allowed}.")
        if self.thousands_separator == self.decimal_separator:
            raise UserError("TableFormat's decimal and thousands separators must differ.")
        for name in ("sheet", "items_sheet"):
            if not isinstance(getattr(self, name), str | None):
                raise UserError(f"TableFormat.{name} must be a sheet's name, in quotes.")
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(
                "TableFormat.encoding must be a text encoding that Python knows, such as 'utf-8', "
                f"'cp1252' or 'utf-16'; got {self.encoding!r}."
            ) from error

    @classmethod
    def plain(cls) -> "TableFormat":
        """The defaults, whatever gin has bound."""
        defaults: dict[str, Any] = {field.name: field.default for field in dataclasses.fields(cls)}
        return cls(**defaults)


class MissingColumnError(UserError):
    """A column is not there."""


class Header:
    """The columns of a `source`, which is what messages call it. Nested ones have `paths` too."""

    source: object
    names: Sequence[str]
    paths: Sequence[str] = ()

    def find(self, name: str) -> list[int]:
        """The positions of the columns that go by `name`; of those spelt exactly so, if any are."""
        exact, alike = self._positions
        return list(exact.get(name) or alike.get(fold(name), []))

    def position(self, name: str) -> int:
        if (index := self.optional(name)) is None:
            raise no_such_column(self.source, name, self.names)
        return index

    def optional(self, name: str) -> int | None:
        """The column's position, if there is one of that name."""
        if (found := self.find(name))[1:]:
            raise UserError(f"{self.source} has {len(found)} columns named {name!r}.")
        return found[0] if found else None

    @cached_property
    def _positions(self) -> tuple[dict[str, list[int]], ...]:
        return _positions(tuple(self.names), tuple(self.paths))


@functools.lru_cache(16)
def _positions(names: tuple[str, ...], paths: tuple[str, ...]) -> tuple[dict[str, list[int]], ...]:
    """By spelling, and by folded spelling. A name goes before a path, and that before its end."""
    found: tuple[dict[str, list[int]], ...] = {}, {}
    for spellings in (list(map(short_name, paths)), paths, names):
        for known, keys in zip(found, (spellings, map(fold, spellings)), strict=True):
            own = collections.defaultdict(list)
            for index, key in enumerate(keys):
                own[key].append(index)
            known |= own
    return found


@dataclasses.dataclass(frozen=True)
class LogColumns:
    """What a log calls its columns of actions, rewards and propensities, if not those words."""

    action: str | None = None
    reward: str | None = None
    propensity: str | None = None

    def locate(self, header: Header, or_usual: bool) -> dict[str, int]:
        """The position of each. With `or_usual`, or in our own decisions, the usual names serve.

        The propensity has none if it is one of `STAND_INS`, and the log has no such column.
        """
        or_usual = or_usual or bool(header.find(DECISION))
        positions: dict[str, int] = {}
        for role, given in vars(self).items():
            name, stands_in = given or role, role == PROPENSITY and given in STAND_INS
            if header.find(name) or (header.find(role) and (or_usual or stands_in)):
                positions[role] = header.position(name if header.find(name) else role)
            elif not stands_in:
                error = no_such_column(header.source, name, header.names)
                is_file = isinstance(header.source, os.PathLike)
                raise MissingColumnError(f"{error}{_column_remedy(role, is_file)}")
        if len(set(positions.values())) < len(positions):
            raise UserError("--action, --reward and --propensity must be different columns.")
        return positions


def _column_remedy(role: str, is_file: bool) -> str:
    naming = f" Name the column of each {role} with --{role}." * is_file
    shares, none = (f"--propensity={w}" if is_file else f"propensity={w!r}" for w in STAND_INS)
    if role != PROPENSITY:
        return naming
    return f"{naming} If there is none, give {shares} for an A/B test, or {none} for other history."


def option(binding: str) -> str:
    """How to give a `TableFormat` binding, for error messages."""
    return f'--gin_param="TableFormat.{binding}"'


def if_missing(text: str) -> str:
    return f"{option(f'missing={[text]}')} if that means no value"


def if_text(name: str) -> str:
    return f"{option(f'categories={[name]}')} if the column is text"


def no_such_column(source: object, name: str, names: Sequence[str]) -> MissingColumnError:
    shown = ", ".join(repr(each[:40]) for each in names[:30]) + (", ..." if names[30:] else "")
    return MissingColumnError(f"{source} has no column {name!r}; it has {shown or 'none'}.")


def too_many_arms(source: object) -> UserError:
    return UserError(
        f"{source} would give the run more than {MAX_ITEMS:,} arms, which is the limit. Is "
        "--action the right column? If so, leave out the rare arms, or list candidates in each row."
    )


def split_list(cell: str) -> list[str]:
    """The arms' names in a cell of available actions, such as `hat|cap` or `['hat', 'cap']`."""
    names = cell.split(AVAILABLE_SEPARATOR) if (found := lists.printed(cell)) is None else found
    return [name for name in map(str.strip, names) if name]


def composed(text: str) -> str:
    """The one Unicode form in which text is compared: an accent is a part of its letter."""
    return unicodedata.normalize("NFC", text)


def fold(name: str) -> str:
    return composed(name.strip()).casefold()


def short_name(path: str) -> str:
    return path.rpartition(NESTING)[2]


def lists_arms(name: str) -> bool:
    return fold(usual_name(name)) in (AVAILABLE, CANDIDATES)


@functools.lru_cache(4 * MAX_COLUMNS)
def usual_name(name: str) -> str:
    """The name itself, unless it is one of a decision's in another style, as `Decision ID` is."""
    return _USUAL_NAMES.get(re.sub("[-_ ]", "", fold(name)), name)


def respelt(names: Sequence[str], own: Iterable[str]) -> list[str]:
    """Each one's `usual_name`, unless a column has that, or the name is among the run's `own`."""
    usual = list(map(usual_name, names))
    if usual == names:
        return usual
    taken, present = set(map(fold, own)), set(map(fold, names))
    pairs = zip(names, usual, strict=True)
    return [old if new in present or fold(old) in taken else new for old, new in pairs]


def is_index(name: str) -> bool:
    """Whether a column has no name, or the one that pandas gives to an index that it saves."""
    return re.fullmatch(r"|__index_level_\d+__|Unnamed: \d+", name) is not None


def without_point(text: str) -> str:
    """A whole number that has passed through a column of floats is still that number."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def arm_key(text: str, match_case: bool | None = None) -> str:
    """What the spellings of one label or action have in common."""
    text = composed(without_point(text))
    return text if match_case else re.sub(r"^0+(\d+)$", r"\1", fold(text))


def find_arms(texts: Iterable[str], names: Sequence[str], match_case: bool | None) -> np.ndarray:
    """The index in `names` of each text, however it is spelt, or -1."""
    exact = {name: arm for arm, name in enumerate(names)}
    alike = {arm_key(name, match_case): arm for name, arm in exact.items()}
    return np.array([exact.get(t, alike.get(arm_key(t, match_case), -1)) for t in texts], np.int32)
