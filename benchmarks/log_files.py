"""Turns a labelled table into logs, in which every policy's true value is known."""

import csv
import dataclasses
import gzip
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

TABLES = ("pendigits", "shuttle", "mushroom")


@dataclasses.dataclass(frozen=True)
class Rows:
    """`cells` is `[N, columns]` text, and `right` indexes `classes`."""

    header: list[str]
    cells: np.ndarray
    classes: np.ndarray
    right: np.ndarray

    def take(self, rows: np.ndarray) -> "Rows":
        return dataclasses.replace(self, cells=self.cells[rows], right=self.right[rows])

    def sample(self, count: int, generator: np.random.Generator) -> "Rows":
        return self.take(generator.integers(len(self.right), size=count))

    def write(self, path: Path, **more: Sequence) -> Path:
        rows = zip(*self.cells.T, *more.values(), strict=True)
        return write_csv(path, [*self.header, *more], rows)

    def write_labelled(self, path: Path) -> Path:
        return self.write(path, label=self.classes[self.right])

    def write_uniform_log(self, path: Path, played: np.ndarray) -> Path:
        reward, chance = (played == self.right).astype(int), [1 / len(self.classes)] * len(played)
        return self.write(path, action=self.classes[played], reward=reward, propensity=chance)


def split(folder: Path, name: str, generator: np.random.Generator) -> tuple[Rows, Rows]:
    """Four fifths of the table to make logs from, and a fifth held out."""
    with gzip.open(folder / f"{name}.csv.gz", "rt") as file:
        header, *lines = csv.reader(file)
    cells, label = np.array(lines), header.index("label")
    classes, right = np.unique(cells[:, label], return_inverse=True)
    rows = Rows([n for n in header if n != "label"], np.delete(cells, label, 1), classes, right)
    held_out, rest = np.split(generator.permutation(len(right)), [len(right) // 5])
    return rows.take(rest), rows.take(held_out)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path
