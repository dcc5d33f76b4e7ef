"""Finds the arrays of an observation or an action among a table's columns."""

import math
import re
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from multi_component.demonstrations.fitting import leaves
from multi_component.errors import UserError
from multi_component.policies.observations import MASK_KEYS

_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_PUNCTUATION = re.compile(r"dtype=[\w.]+|np\.\w+|array|tensor|[][(){},;]")
_MOST_SHOWN = 20


class Table(Protocol):
    """The cells of a file. Columns are known by their position."""

    source: object
    names: Sequence[str]
    rows: int

    def numbers(self, indices: Sequence[int]) -> list[np.ndarray]:
        """float64 values, which are not finite where a cell is no number."""

    def cells(self, index: int) -> np.ndarray:
        """Text, with None for an empty cell."""

    def number_fault(self, name: str, text: str, may_be_text: bool = True) -> str:
        """Why a cell is no number."""


class Columns:
    """Letter case and separators do not count: `obs_0`, `Obs[0]` and `obs.0` are one name."""

    def __init__(self, table: Table) -> None:
        self._table, self._keys = table, list(map(_key, table.names))
        self._used: set[int] = set()

    def place(self, row: int) -> str:
        return f"{self._table.source}, row {row + 1}"

    def unused(self) -> list[str]:
        return [name for index, name in enumerate(self._table.names) if index not in self._used]

    def text(self, names: Sequence[str]) -> np.ndarray | None:
        found = self._find(names, indexed=False)
        return self._table.cells(found[0]) if found else None

    def number(self, names: Sequence[str]) -> np.ndarray | None:
        found = self._find(names, indexed=False)
        return self._read(found, (), False) if found else None

    def nest(self, specs: Any, prefixes: Sequence[str], needed: bool, excused: Any = False) -> Any:
        """float64 arrays, or None if there is none of them and they are not `needed`.

        A mask that is not there allows everything. A cell may be empty in an `excused` row.
        """
        found = {}
        for path, spec in leaves(specs):
            is_mask = len(path) == 1 and path[0] in MASK_KEYS
            ways = [(key,) for key in MASK_KEYS] if is_mask else [path]
            names = [name for way in ways for name in _names(prefixes, way)]
            found[path] = names, spec, self._find(names, indexed=bool(spec.shape))
        if not needed and not any(indices for *_, indices in found.values()):
            return None
        parts = []
        for path, (names, spec, indices) in found.items():
            if not indices and path[:1] and path[0] in MASK_KEYS:
                parts.append(np.ones((self._table.rows, *spec.shape)))
                continue
            if len(indices) not in (1, math.prod(spec.shape)):
                raise self._misfit(names[0], math.prod(spec.shape), indices)
            parts.append(self._read(indices, spec.shape, excused))
        return tf.nest.pack_sequence_as(specs, parts)

    def _find(self, names: Sequence[str], indexed: bool) -> list[int]:
        """The columns of the first of `names` that has any, in the order of their indices."""
        for name in map(_key, names):
            suffix = "_?" if name[-1].isdigit() else ""
            pattern = re.compile(
                re.escape(name) + (rf"(?:{suffix}(\d[\d_]*))?" if indexed else "()")
            )
            found: dict[tuple[int, ...], int] = {}
            for index, key in enumerate(self._keys):
                if match := pattern.fullmatch(key):
                    place = tuple(map(int, re.findall(r"\d+", match[1] or "")))
                    if found.setdefault(place, index) != index:
                        own = self._table.names[index]
                        raise UserError(f"{self._table.source} has two columns named {own!r}.")
            if found:
                self._used.update(found.values())
                return [found[place] for place in sorted(found)]
        return []

    def _read(self, indices: list[int], shape: tuple[int, ...], excused: Any) -> np.ndarray:
        size, parts = math.prod(shape) // len(indices), []
        for index, numbers in zip(indices, self._table.numbers(indices), strict=True):
            values = np.repeat(numbers[:, None], size, 1)
            if len(unread := np.flatnonzero(~np.isfinite(numbers) | (size > 1))):
                cells, may_be_empty = (
                    self._table.cells(index),
                    np.broadcast_to(excused, len(values)),
                )
                for row in unread:
                    is_gap = may_be_empty[row] and np.isnan(numbers[row])
                    values[row] = 0 if is_gap else self._parse(cells[row], size, index, row)
            parts.append(values)
        return np.hstack(parts).reshape(-1, *shape)

    def _parse(self, cell: str | None, size: int, index: int, row: int) -> np.ndarray:
        """A truth value, or an array as JSON, NumPy or PyTorch prints one."""
        name, text = self._table.names[index], cell or ""
        words = [_WORDS.get(word, word) for word in _PUNCTUATION.sub(" ", text.lower()).split()]
        try:
            values = np.array(words, float)
        except ValueError:
            values = np.array([np.nan])
        is_debit = re.fullmatch(r"\([^,]*\)", text)  # A spreadsheet's (5) is -5.
        if len(values) == size and np.isfinite(values).all() and not is_debit:
            return values
        if not text:
            fault = "it is empty"
        elif size == 1 and re.fullmatch(r"[^a-z[]*\d[^a-z]*", text.lower()):
            fault = self._table.number_fault(name, text[:80], may_be_text=False)
        else:
            fault = f"it must have {size} finite number{'s' * (size > 1)}; got {text[:80]!r}"
        raise UserError(f"{self._table.source}, column {name!r}, row {row + 1}: {fault}.")

    def _misfit(self, name: str, size: int, indices: list[int]) -> UserError:
        names = self._table.names
        wanted = f"the column {name!r}"
        if size > 1:
            wanted = f"the columns '{name}_0' to '{name}_{size - 1}', or {name!r} with lists"
        own = [repr(names[index]) for index in indices or range(len(names))]
        shown = ", ".join(own[:_MOST_SHOWN]) + ", ..." * (len(own) > _MOST_SHOWN)
        return UserError(
            f"For this environment, {self._table.source} needs {wanted}; it has {shown}."
        )


def column_name(role: str, path: Sequence[Any]) -> str:
    """The one that a recording gives to that part of an observation or an action."""
    return "_".join(map(str, [role, *(path[1:] if path[:1] == ("observation",) else path)]))


def _names(prefixes: Sequence[str], path: Sequence[Any]) -> list[str]:
    """An empty prefix, or `next`, lets a dict's key stand alone."""
    is_keyed = bool(path) and isinstance(path[0], str)
    usable = [prefix for prefix in prefixes if is_keyed or prefix not in ("", "next")]
    whole = ["_".join(map(str, [prefix, *path])) for prefix in usable]
    return [*(column_name(prefix, path) for prefix in usable if prefix not in ("", "next")), *whole]


def _key(name: str) -> str:
    spaced = re.sub(r"[\W_]+", "_", name.casefold())
    return re.sub(r"(?<!\d)_|_(?!\d)", "", spaced)
