"""Rows that can be read any number of times, a chunk at a time."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from mixture_agents.data.formats.vowpal.offers import Offer
from mixture_agents.data.tables.reader import Reader

Result = TypeVar("Result")


class Source:
    """A table in memory is one chunk, which is also its sample. `FileSource` has many.

    Attributes:
      sample: An even spread of the rows.
      offers: As in `Cells`, and so is `new_paths`.
    """

    is_file = False
    offers: Mapping[str, Offer] | None = None
    new_paths: Mapping[str, str] = {}

    def __init__(self, sample: Reader) -> None:
        self.sample, self.rows = sample, sample.rows

    def map(self, function: Callable[[Reader, int], Result], width: int) -> Iterator[Result]:
        """`function(chunk, its first row's place)` for each chunk, in order.

        `width` is how many numbers the caller will hold for a row.
        """
        yield function(self.sample, 0)

    def distinct(self, index: int, in_lists: bool, most: int) -> list[str]:
        """Up to `most` of a column's different texts, or of the names in its lists."""
        names: set[str] = set()
        for reader in self.map(lambda reader, _: reader, 1):
            lists = reader.lists(index)[0] if in_lists else [reader.text(index).distinct.tolist()]
            names.update(*filter(None, lists))
            if len(names) > most:
                break
        return sorted(names - {""})[:most]

    def close(self) -> None:
        """Call it last."""
