"""Finds a row that breaks the trainer, by giving it ever smaller parts of the rows that did."""

from collections.abc import Mapping
from typing import NamedTuple

_PARTS, _SAVED_PARTS = 32, 2  # A save costs about as much as a failure, and a small batch little.
_PROOF = 3  # Failures in a row. Fewer may be chance: an operator's kill, or the system's.


class Suspects(NamedTuple):
    """The decisions that the trainer had in hand when it last failed. By default there are none.

    They are stored before the work and cleared after it, so the death of the process counts too.

    Attributes:
      after: The place before them, in the store's sequence.
      last: That of their last.
      broke_saving: Whether they were learnt, and could then not be saved.
      failures: How many failures in a row exactly these have been in.
    """

    after: int = 0
    last: int = 0
    broke_saving: int = False
    failures: int = 0

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> "Suspects":
        return cls(*(counts[f"suspects_{name}"] for name in cls._fields))

    def as_counts(self) -> dict[str, int]:
        return {f"suspects_{name}": value for name, value in self._asdict().items()}

    @property
    def is_proven(self) -> bool:
        return self.last == self.after + 1 and self.failures >= _PROOF

    def followed_by(self, after: int, last: int, broke_saving: bool) -> "Suspects":
        """The suspects if that work fails now."""
        return Suspects(after, last, broke_saving, 1 + self.failures * (self[:2] == (after, last)))

    def next_end(self, position: int) -> int | None:
        """Where the next batch must end, for a trainer that is at `position`."""
        if position >= self.last:
            return None
        size = -(-(self.last - self.after) // (_SAVED_PARTS if self.broke_saving else _PARTS))
        return self.after if position < self.after else min(position + size, self.last)
