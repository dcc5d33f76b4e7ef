"""A labelled table with a type for each column: number, date or category."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from mixture_agents.bandits import dates, table_file
from mixture_agents.bandits.table_file import Cells, TableFormat, fold, option
from multi_component.errors import UserError

NUMBER, DATE, CATEGORY = "number", "date", "category"
MAX_CLASSES = 1_000
_LOOKS_LIKE_A_NUMBER = r"[-+−(]?[$€£]? ?[-+]?[\d.,'’ \x{a0}\x{202f}]*\d ?[%$€£)-]?"  # noqa: RUF001


@dataclasses.dataclass(frozen=True)
class Column:
    """Numbers are float32, with NaN for a missing cell. Text is `distinct[codes]`, with "".

    Dates are text in ISO spelling, and `order` says how the file spelt them.
    """

    name: str
    kind: str
    distinct: np.ndarray
    codes: np.ndarray | None = None
    order: str = "dmy"

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.distinct[rows if self.codes is None else self.codes[rows]]


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows that have a label, and how many had none."""

    columns: list[Column]
    labels: Column
    rows: int
    unlabelled: int

    def take(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {column.name: column.take(rows) for column in self.columns}


def read_table(
    path: Path, label: str, form: TableFormat, expected: Mapping[str, Mapping] | None = None
) -> Table:
    """Reads the file. Given a run's `{name: {"kind", ...}}`, it reads just those, as that kind."""
    cells = table_file.load(path, label, form)
    with contextlib.closing(cells.database):
        reader = _Reader(path, cells, form)
        target = reader.position(label)
        total = len(cells.database.table("cells"))
        cells.database.execute(f"DELETE FROM cells WHERE c{target} IS NULL")
        rows = len(cells.database.table("cells"))
        if not rows:
            raise UserError(f"{path} has no rows" + (f" with a {label!r}." if total else "."))
        labels = reader.text(target, cells.names[target])
        if expected is None:
            expected = reader.features(target)
        columns = [reader.column(name, wanted) for name, wanted in expected.items()]
    return Table(columns, labels, rows, total - rows)


def classes_of(labels: Column, form: TableFormat) -> list[str]:
    """The label's values, which become the arms."""
    assert labels.codes is not None
    if len(labels.distinct) > MAX_CLASSES:
        raise UserError(
            f"The label {labels.name!r} has {len(labels.distinct):,} different values; the limit "
            f"is {MAX_CLASSES:,}. Is it the right column?"
        )
    spellings: dict[str, str] = {}
    for text in labels.distinct[np.argsort(-np.bincount(labels.codes), kind="stable")]:
        first = spellings.setdefault(text if form.match_case else fold(text), text)
        if first != text and form.match_case is None:
            raise UserError(
                f"The label {labels.name!r} has both {first!r} and {text!r}: give "
                f"{option('match_case=False')} if they are one class, or True if they are two."
            )
    if len(spellings) < 2:
        raise UserError(f"The label {labels.name!r} has a single class, {labels.distinct[0]!r}.")
    return sorted(spellings.values(), key=lambda text: (fold(text), text))


def arms_of(labels: Column, classes: list[str]) -> np.ndarray:
    """Each row's right arm, or -1 for a label that is none of `classes`."""
    folded = {fold(text): arm for arm, text in enumerate(classes)}
    exact = {text: arm for arm, text in enumerate(classes)}
    arms = [exact.get(text, folded.get(fold(text), -1)) for text in labels.distinct]
    return np.array(arms, np.int32)[labels.codes]


@dataclasses.dataclass(frozen=True)
class _Reader:
    path: Path
    cells: Cells
    form: TableFormat

    def position(self, name: str) -> int:
        names = self.cells.names
        found = [i for i, other in enumerate(names) if other == name]
        found = found or [i for i, other in enumerate(names) if fold(other) == fold(name)]
        if not found:
            raise table_file.no_such_column(self.path, name, names)
        if found[1:]:
            raise UserError(f"{self.path} has {len(found)} columns named {name!r}.")
        return found[0]

    def features(self, target: int) -> dict[str, Mapping]:
        """Every other column, but for ignored ones and unnamed ones such as a saved index."""
        left_out = {target, *map(self.position, self.form.ignore)}
        forced = set(map(self.position, self.form.categories))
        features: dict[str, Mapping] = {
            name: {"kind": CATEGORY} if index in forced else {}
            for index, name in enumerate(self.cells.names)
            if index not in left_out and name and not name.startswith("__index_level_")
        }
        if not features:
            raise UserError(f"{self.path} has no columns to learn from besides the label.")
        return features

    def column(self, name: str, wanted: Mapping) -> Column:
        index, kind = self.position(name), wanted.get("kind")
        if kind == CATEGORY:
            return self.text(index, name)
        filled, numbers, lookalikes = self._query(
            f"count(c{index}), count({self._number(index)}), count_if({self._number(index)} IS "
            f"NOT NULL OR regexp_full_match(c{index}, $1))",
            parameters=[_LOOKS_LIKE_A_NUMBER],
        )[0]
        if kind == NUMBER or (kind is None and filled and numbers == filled):
            return self._numbers(index, name)
        text = self.text(index, name)
        if column := self._dates(index, text, filled, wanted):
            return column
        return self._numbers(index, name) if lookalikes and 2 * lookalikes > filled else text

    def text(self, index: int, name: str) -> Column:
        cell = f"coalesce(c{index}, '')"
        distinct = self.cells.database.sql(f"SELECT DISTINCT {cell} AS v FROM cells ORDER BY v")
        codes = self._fetch(f"(dense_rank() OVER (ORDER BY {cell}) - 1)::INTEGER")
        return Column(name, CATEGORY, np.asarray(distinct.fetchnumpy()["v"], object), codes)

    def _number(self, index: int) -> str:
        """SQL for the cell as a number, or NULL. Thousands must come in whole groups."""
        cell, point = f"c{index}", self.form.decimal_separator
        if index not in self.cells.typed:
            if mark := self.form.thousands_separator[:1]:
                group = rf"[-+]?\d{{1,3}}(\x{{{ord(mark):x}}}\d{{3}})+([{point}]\d*)?"
                bare = f"replace({cell}, chr({ord(mark)}), '')"
                cell = f"if(regexp_full_match({cell}, '{group}'), {bare}, {cell})"
            if point == ",":
                cell = f"translate({cell}, ',.', '.?')"
        return f"try_cast(if(contains({cell}, '_'), NULL, {cell}) AS DOUBLE)"

    def _numbers(self, index: int, name: str) -> Column:
        number = self._number(index)
        unfit = f"c{index} IS NOT NULL AND NOT coalesce(abs({number}) < 3.4e38, false)"
        for row, text, value in self._query(f"rowid, c{index}, {number}", unfit):
            fault = "is not a number" if value is None else "is not finite in float32"
            raise self._refusal(name, row, f"{text!r} {fault}", _number_remedy(name, text))
        return Column(name, NUMBER, self._fetch(f"coalesce({number}::FLOAT, 'nan'::FLOAT)"))

    def _dates(self, index: int, text: Column, filled: int, wanted: Mapping) -> Column | None:
        """The column as dates, or None if it is not expected to be and mostly is not."""
        assert text.codes is not None
        counts, cells = np.bincount(text.codes), tf.constant(text.distinct, tf.string)
        orders = [self.form.date_order] if self.form.date_order else ["dmy", "mdy"]
        if wanted.get("kind") != DATE and not _has_dates(text.take(np.arange(len(text.codes)))):
            return None
        readings = {order: dates.parse(cells, order).iso().numpy() for order in orders}
        read = {order: counts[iso != b""].sum() for order, iso in readings.items()}
        order = max(orders, key=lambda each: (read[each], each == wanted.get("order")))
        if wanted.get("kind") != DATE and 2 * read[order] <= filled:
            return None
        for row, code in self._first(index, text, (readings[order] == b"") & (text.distinct != "")):
            value = text.distinct[code]
            raise self._refusal(
                text.name, row, f"{value!r} is not a date", _either(text.name, value)
            )
        if read.get("dmy") == read.get("mdy") and "order" not in wanted:
            for row, code in self._first(index, text, readings["dmy"] != readings["mdy"]):
                fault = f"{text.distinct[code]!r} may have the day or the month first"
                raise self._refusal(text.name, row, fault, option("date_order='dmy'") + " or 'mdy'")
        return Column(text.name, DATE, readings[order], text.codes, order)

    def _first(self, index: int, text: Column, flagged: np.ndarray) -> list[tuple[int, int]]:
        """The first row, if any, whose distinct value is flagged, with that value's code."""
        assert text.codes is not None
        return [
            (self._query("rowid", f"c{index} = $1", [text.distinct[code]])[0][0], code)
            for code in text.codes[flagged[text.codes]][:1]
        ]

    def _refusal(self, name: str, row: int, fault: str, remedy: str) -> UserError:
        return UserError(f"{self.path}, column {name!r}, row {row + 1}: {fault}. Give {remedy}.")

    def _query(self, select: str, where: str = "", parameters: list | None = None) -> list[tuple]:
        first = f"WHERE {where} ORDER BY rowid LIMIT 1" if where else ""
        query = f"SELECT {select} FROM cells {first}"
        return self.cells.database.execute(query, parameters).fetchall()

    def _fetch(self, expression: str) -> np.ndarray:
        query = f"SELECT {expression} AS v FROM cells ORDER BY rowid"
        return np.asarray(self.cells.database.sql(query).fetchnumpy()["v"])


def _has_dates(cells: np.ndarray) -> bool:
    """Tries a spread of the cells, to spare a long text column the whole parse."""
    filled = cells[cells != ""]
    sample = tf.constant(filled[:: max(1, len(filled) // 200)], tf.string)
    return any(tf.reduce_any(dates.parse(sample, order).valid) for order in ("dmy", "mdy"))


def _number_remedy(name: str, text: str) -> str:
    if "," in text and text.strip("+-").replace(",", "").replace(".", "").isdigit():
        marks = option("decimal_separator=','") + " or " + option("thousands_separator=','")
        return f"{marks} to say what the comma means"
    if text.count(".") and text.strip("+-").replace(",", "").replace(".", "").isdigit():
        return option("thousands_separator='.'") + " if the point groups thousands"
    return _either(name, text)


def _either(name: str, text: str) -> str:
    return (
        f"{option(f'missing={[text]}')} if that means no value, or "
        f"{option(f'categories={[name]}')} if the column is text"
    )
