"""Names the columns of nested records, so that each keeps its meaning from one file to the next.

A column is named by the last part of its path, `age` for `user^age`, unless that name is taken.
A run stores the path of each of its columns. One that has none, because it came from a flat table,
takes the path that fits its name.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mixture_agents.data.formats import hiding
from mixture_agents.data.formats.records import TEXT, FlatRecord, Schema
from mixture_agents.data.table_format import LIST_SEPARATOR, NESTING, fold, option, short_name
from multi_component.caching import cached_property
from multi_component.errors import UserError

# Some names of the run, each with a spelling; and what a spelling and its path have in common.
Rule = tuple[Mapping[str, str], Callable[[str], str]]


@dataclasses.dataclass(frozen=True)
class KnownColumns:
    """What the run that will read a file knows of its columns.

    Attributes:
      numbers: Every column, and whether it holds numbers.
      paths: The path of each that has one.
      has_described_arms: Whether the run has learnt from multi-line examples with arm features.
      candidate_numbers: If the run has a catalogue, those of its arms' features that are numbers.
    """

    numbers: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    paths: Mapping[str, str] = dataclasses.field(default_factory=dict)
    has_described_arms: bool = False
    candidate_numbers: Sequence[str] | None = None

    @classmethod
    def of_lists(cls, numbers: Mapping[str, bool]) -> "KnownColumns":
        """Keeps only the columns such as `x_0`, which show that a list has a column per place."""
        return cls({name: is_number for name, is_number in numbers.items() if name.endswith("_0")})

    def has(self, path: str) -> bool:
        """Whether the run has a column for the path, which ends in `TEXT` for a category."""
        return path in self._spellings or short_name(path) in self._spellings

    def category(self, path: str, values: list[str]) -> FlatRecord:
        """The cell for a category's values in one row."""
        return {path + TEXT: LIST_SEPARATOR.join(sorted(values))}

    def rules(self, names: list[str], free: list[str], is_vowpal: bool) -> Iterator[Rule]:
        """The rules that match columns with no stored path to `free` paths, the surest first."""
        yield {name: name for name in names if NESTING in name}, plain
        short = {name: name for name in names if NESTING not in name}
        yield short, lambda path: short_name(plain(path))
        yield short, lambda path: fold(short_name(plain(path)))

    def likeliest(self, name: str, first_values: Mapping[str, Any]) -> str | None:
        """Which of several paths is that column's, if that can be told."""
        return None

    @cached_property
    def _spellings(self) -> set[str]:
        return {
            self.paths.get(name) or name + TEXT * (not is_number)
            for name, is_number in self.numbers.items()
        }


class Naming:
    """In Vowpal Wabbit's formats, letter case and the kind of value are part of a path.

    Attributes:
      names: By path, in the file's order.
      paths: In that order. One is empty where its last part is the name of a column that is absent.
      absent: The run's columns that the file lacks.
      new_paths: What the run should add to the paths that it stores.
    """

    def __init__(self, source: Path, schema: Schema, known: KnownColumns, is_vowpal: bool) -> None:
        self._source, self._schema, self._known, self.warnings = source, schema, known, list[str]()
        self._texts = {schema.paths[index] for index in schema.textual - schema.numeric}
        self.names = {path: "" if NESTING in path else path for path in schema.paths}
        flat = {fold(path) for path in schema.paths if NESTING not in path}
        wanted = [name for name in known.numbers if fold(name) not in flat]
        stored = {name: known.paths[name] for name in wanted if name in known.paths}
        self._match(stored, str)
        if not is_vowpal:
            self._match(stored, lambda path: fold(plain(path)).lstrip(NESTING))
        for rule in known.rules([n for n in wanted if n not in stored], self._free(), is_vowpal):
            self._match(*rule)
        self._name_the_rest(is_vowpal)
        present = {*self.names.values(), *flat}
        self.absent = [name for name in known.numbers if present.isdisjoint([name, fold(name)])]
        self.paths = ["" if short_name(p) in self.absent else p for p in map(plain, schema.paths)]
        self.new_paths = {
            name: plain(path) + TEXT * (path in self._texts)
            for path, name in self.names.items()
            if NESTING in path and not (name in known.paths and name in known.numbers)
        }
        if is_vowpal and self.new_paths and 0 < len(self.absent) == len(known.numbers):
            none = f"it has none of the run's features, such as {self.absent[0]!r}"
            self.warnings.append(f"{source}: {none}, so each is 0.")

    def _free(self) -> list[str]:
        return [path for path, name in self.names.items() if NESTING in path and not name]

    def _match(self, wanted: Mapping[str, str], key: Callable[[str], str]) -> None:
        """Gives each name that is still free a free path whose key is that of its own spelling."""
        free, matched = collections.defaultdict(list), set(self.names.values())
        for path in self._free():
            free[key(path)].append(path)
        for name in (name for name in wanted if name not in matched):
            paths = [path for path in free[key(wanted[name])] if not self.names[path]]
            paths = [p for p in paths if (p in self._texts) != self._known.numbers[name]] or paths
            if paths:
                self.names[self._one_of(paths, name) if paths[1:] else paths[0]] = name

    def _one_of(self, paths: list[str], name: str) -> str:
        listed = hiding.in_quotes(" and ".join(repr(plain(path)) for path in paths))
        doubt = f"{self._source}: the run does not say which of {listed} its column {name!r} is"
        first = dict(zip(self._schema.paths, self._schema.first_values, strict=True))
        if not (best := self._known.likeliest(name, {path: first[path] for path in paths})):
            raise UserError(f"{doubt}. Leave the others out with {option('ignore=[...]')}.")
        self.warnings.append(f"{doubt}; {plain(best)!r} is taken, whose first value fits it best.")
        return best

    def _name_the_rest(self, hides: bool) -> None:
        """The short name, or else the path. A number goes before a category of the same path."""
        taken, free = {*self._known.numbers, *self.names.values()}, self._free()
        folded = set(map(fold, taken))
        uses = collections.Counter(fold(short_name(path)) for path in set(map(plain, free)))
        for path in sorted(free, key=lambda path: path.endswith(TEXT)):
            whole = hiding.in_path(plain(path)) if hides else plain(path)
            name = short_name(whole)
            if not name or uses[fold(short_name(plain(path)))] > 1 or fold(name) in folded:
                is_taken = whole in taken or bool(self.names.get(plain(path)))
                name = whole + (TEXT if path.endswith(TEXT) else ":number") * is_taken
            self.names[path] = name
            taken.add(name)
            folded.add(fold(name))


def plain(path: str) -> str:
    return path.removesuffix(TEXT)
