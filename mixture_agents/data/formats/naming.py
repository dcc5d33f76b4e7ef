"""Names the columns of nested records, so that each keeps its meaning from one file to the next.

A column is named by the last part of its path, `age` for `user^age`, unless that name is taken.
A run stores the path of each of its columns. One that has none, because it came from a flat table
or from a run that stored no paths, takes the path that fits its name.
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from mixture_agents.data.formats.records import NESTING, TEXT, Layout, short_name
from mixture_agents.data.table_format import fold

_NUMBERED = re.compile(r"(.*)_(\d+)")


@dataclasses.dataclass(frozen=True)
class KnownColumns:
    """What the run that will read a file knows of its columns.

    Attributes:
      numbers: Every column, and whether it holds numbers.
      paths: The path of each that has one.
      typical: For each, the least and the greatest of its numbers, or its frequent categories.
      has_described_arms: Whether the run has learnt from multi-line examples with arm features.
      candidate_numbers: If the run has a catalogue, those of its arms' features that are numbers.
    """

    numbers: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    paths: Mapping[str, str] = dataclasses.field(default_factory=dict)
    typical: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    has_described_arms: bool = False
    candidate_numbers: Sequence[str] | None = None

    def has(self, path: str) -> bool:
        """Whether the run has a column for the path, which ends in `TEXT` for a category."""
        return path in self._spellings or short_name(path) in self._spellings

    def distance(self, name: str, value: Any) -> float:
        """How far a value is from those that the column has held."""
        typical = self.typical.get(name, ())
        if not isinstance(value, int | float) or not self.numbers[name]:
            return fold(str(value)) not in typical
        return max(0, typical[0] - value, value - typical[1]) if typical else 0

    @functools.cached_property
    def _spellings(self) -> set[str]:
        return {
            self.paths.get(name) or name + TEXT * (not is_number)
            for name, is_number in self.numbers.items()
        }


@dataclasses.dataclass(frozen=True)
class Naming:
    """The names of a file's columns.

    Attributes:
      names: In the file's order.
      paths: Likewise. One is empty where its last part is the name of a column that is absent.
      absent: The run's columns that the file lacks.
      new_paths: What the run should add to the paths that it stores.
      warnings: For a column of the run that several paths fit, and for a file that none fits.
    """

    names: list[str]
    paths: list[str]
    absent: list[str]
    new_paths: dict[str, str]
    warnings: list[str]


def name_columns(layout: Layout, known: KnownColumns, is_vowpal: bool) -> Naming:
    """In Vowpal Wabbit's formats, letter case and the kind of value are part of a path."""
    matcher = _Matcher(layout, known, is_vowpal)
    names = matcher.match()
    names |= _new_names([p for p in layout.paths if p not in names], names, known.numbers)
    present = set(names.values()) | {fold(path) for path in layout.paths if NESTING not in path}
    absent = [name for name in known.numbers if name not in present and fold(name) not in present]
    new_paths = {
        names[path]: plain(path) + TEXT * matcher.is_text[path]
        for path in layout.paths
        if NESTING in path and not (names[path] in known.paths and names[path] in known.numbers)
    }
    warnings = matcher.warnings
    if is_vowpal and new_paths and 0 < len(absent) == len(known.numbers):
        warnings.append(f"it has none of the run's features, such as {absent[0]!r}, so each is 0")
    paths = ["" if short_name(path) in absent else path for path in map(plain, layout.paths)]
    return Naming([names[path] for path in layout.paths], paths, absent, new_paths, warnings)


def plain(path: str) -> str:
    return path.removesuffix(TEXT)


def without_positions(path: str) -> str:
    """One form for the paths that a list has had: `u_0^x` is `u^x`, and `u^v^v_0` is `u^v_0`."""
    *spaces, name = plain(path).split(NESTING)
    spaces = [re.sub(r"_\d+$", "", space) for space in spaces if space]
    if (numbered := _NUMBERED.fullmatch(name)) and spaces[-1:] == [numbered[1]]:
        spaces.pop()
    return NESTING.join([*spaces, name])


def anonymous_group(path: str) -> str | None:
    """The namespace, if the path is that of a feature with no name: `f` for `f^f_0`."""
    space, _, name = path.rpartition(NESTING)
    numbered = _NUMBERED.fullmatch(name)
    return space if numbered and numbered[1] == short_name(space) else None


class _Matcher:
    """Gives the run's columns the file's paths, the surest matches first."""

    def __init__(self, layout: Layout, known: KnownColumns, is_vowpal: bool) -> None:
        self._known, self._is_vowpal = known, is_vowpal
        self._first = dict(zip(layout.paths, layout.first_values, strict=True))
        text = layout.textual - layout.numeric
        self.is_text = {path: index in text for index, path in enumerate(layout.paths)}
        self._names = {path: path for path in layout.paths if NESTING not in path}
        self.warnings: list[str] = []

    def match(self) -> dict[str, str]:
        """Names by path. A path that is not nested is its own name."""
        flat = set(map(fold, self._names))
        wanted = [name for name in self._known.numbers if fold(name) not in flat]
        stored = {name: self._known.paths[name] for name in wanted if name in self._known.paths}
        self._match_by(stored, str)
        if not self._is_vowpal:
            self._match_by(stored, lambda path: fold(plain(path)).lstrip(NESTING))
        by_name = {name: name for name in wanted if name not in stored}
        self._match_anonymous(by_name)
        self._match_by({n: n for n in by_name if NESTING in n}, plain)
        self._match_by({n: n for n in by_name if NESTING in n}, without_positions)
        short = {name: name for name in by_name if NESTING not in name}
        self._match_by(short, lambda path: short_name(plain(path)))
        self._match_by(short, lambda path: fold(short_name(plain(path))))
        return self._names

    def _match_by(self, wanted: Mapping[str, str], key: Callable[[str], str]) -> None:
        """Gives each name that is still free a free path whose key is that of its own spelling."""
        free, matched = collections.defaultdict(list), set(self._names.values())
        for path in self._first:
            if path not in self._names:
                free[key(path)].append(path)
        for name, spelling in wanted.items():
            paths = [path for path in free[key(spelling)] if path not in self._names]
            if paths and name not in matched:
                self._names[self._likeliest(name, paths)] = name

    def _likeliest(self, name: str, paths: list[str]) -> str:
        paths = [p for p in paths if self.is_text[p] != self._known.numbers[name]] or paths
        best = min(paths, key=lambda path: self._known.distance(name, self._first[path]))
        if paths[1:]:
            listed = " and ".join(repr(plain(path)) for path in paths)
            self.warnings.append(
                f"the run does not say which of {listed} its column {name!r} is; "
                f"{plain(best)!r} is taken, whose first value fits it best"
            )
        return best

    def _match_anonymous(self, names: Collection[str]) -> None:
        """Pairs them in order, since a run's may be numbered with the named features counted."""
        groups = collections.defaultdict(list)
        for path in self._first:
            if self._is_vowpal and path not in self._names and anonymous_group(path) is not None:
                groups[short_name(anonymous_group(path) or "")].append(path)
        numbered = collections.defaultdict(list)
        for match in filter(None, map(_NUMBERED.fullmatch, names)):
            numbered[match[1]].append(match[0])
        for stem, paths in groups.items():
            if len(numbered[stem]) == len(paths):
                pairs = (sorted(each, key=_position) for each in (paths, numbered[stem]))
                self._names.update(zip(*pairs, strict=True))


def _position(name: str) -> int:
    return int(name.rpartition("_")[2])


def _new_names(paths: list[str], given: Mapping[str, str], run: Collection[str]) -> dict[str, str]:
    """The short name, or else the path. A number goes before a category of the same path."""
    taken, names = {*map(fold, run), *map(fold, given.values())}, {}
    uses = collections.Counter(fold(short_name(path)) for path in set(map(plain, paths)))
    for path in sorted(paths, key=lambda path: path.endswith(TEXT)):
        short, kind = short_name(plain(path)), TEXT if path.endswith(TEXT) else ":number"
        if short and uses[fold(short)] == 1 and fold(short) not in taken:
            names[path] = short
        else:
            is_taken = plain(path) in run or plain(path) in names or plain(path) in given
            names[path] = plain(path) + kind * is_taken
        taken.add(fold(names[path]))
    return names
