"""Finds a row that breaks the trainer, by giving it ever smaller parts of the rows that did."""

import dataclasses
from collections.abc import Sequence

_PARTS, _SAVED_PARTS = 32, 2  # A save costs about as much as a failure, and a small batch little.
_EXCEPTIONS, _DEATHS = 2, 3  # In a row. A death is more often chance: an operator, or the system.


@dataclasses.dataclass(frozen=True)
class Suspects:
    """The rows of the trainer's last failure.

    Attributes:
      numbers: Theirs in the store, in order. There is at least one.
      broke_saving: Whether they were learnt, and could then not be saved.
      failures: How many failures in a row they have been in.
    """

    numbers: Sequence[int]
    broke_saving: bool
    failures: int = 1

    def after(self, earlier: "Suspects | None") -> "Suspects":
        """With the failures that led to them."""
        if earlier is None or not set(self.numbers) <= set(earlier.numbers):
            return self
        return dataclasses.replace(self, failures=earlier.failures + 1)

    def is_proven(self, has_raised: bool) -> bool:
        """Whether there is only one, and chance is ruled out."""
        return len(self.numbers) == 1 and self.failures >= (_EXCEPTIONS if has_raised else _DEATHS)

    def next_part(self, position: int) -> int:
        """The number at which the next batch ends, for a trainer that is at `position`."""
        if position < self.numbers[0] - 1:
            return self.numbers[0] - 1
        size = -(-len(self.numbers) // (_SAVED_PARTS if self.broke_saving else _PARTS))
        return next((end for end in self.numbers[size - 1 :: size] if end > position), self.last)

    @property
    def last(self) -> int:
        return self.numbers[-1]
