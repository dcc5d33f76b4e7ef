"""Where rows come from: a file of any length, or a table in memory."""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol, TypeVar

from mixture_agents.data.formats.vowpal.offers import Offer
from mixture_agents.data.tables.reader import Reader

Result = TypeVar("Result")


class Source(Protocol):
    """Rows that can be read any number of times, a chunk at a time. Call `close` last."""

    @property
    def rows(self) -> int: ...

    @property
    def sample(self) -> Reader:
        """An even spread of the rows."""

    @property
    def offers(self) -> Mapping[str, Offer] | None:
        """In Vowpal Wabbit's formats, what each key in the columns of actions stands for."""

    @property
    def new_paths(self) -> Mapping[str, str]:
        """The paths of its nested columns, where the run does not know them yet."""

    @property
    def is_file(self) -> bool: ...

    def map(self, function: Callable[[Reader, int], Result], width: int) -> Iterator[Result]:
        """`function(chunk, its first row's place)` for each chunk, in order.

        `width` is how many numbers the caller will hold for a row.
        """

    def distinct(self, index: int, in_lists: bool, most: int) -> list[str]:
        """Up to `most` of a column's different texts, or of the names in its lists."""

    def close(self) -> None: ...


def names_in_lists(source: Source, index: int, most: int) -> list[str]:
    """Up to `most` of the different names in a column of lists."""
    names: set[str] = set()
    for lists in source.map(lambda reader, _: reader.lists(index)[0], 1):
        names.update(*filter(None, lists))
        if len(names) >= most:
            break
    return sorted(names)[:most]
