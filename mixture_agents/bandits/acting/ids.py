"""The ids that our own decisions get."""

import functools
import hashlib
import itertools
import re
import secrets

OUR_ID = re.compile(r"([dk][0-9a-f]{16})-([0-9]{1,5})")
_GROUP_SIZE = 100_000


class DecisionIds:
    """Issues ids, from any thread. Each starts with a letter, so a spreadsheet keeps it as it is.

    The letter tells a log's reader whether its column `position` is ours or the caller's.

    Args:
      entropy: Equal entropy gives equal ids. By default they are unlike any others.
    """

    def __init__(self, entropy: bytes | None = None) -> None:
        self._entropy, self._numbers = entropy or secrets.token_bytes(16), itertools.count()

    def one(self) -> str:
        group, number = divmod(next(self._numbers), _GROUP_SIZE)
        return f"d{_group_name(self._entropy, group)}-{number}"

    def take(self, count: int, is_ranked: bool = False) -> list[str]:
        """Consecutive ids, so that a log's reader can group the rows of one ranking."""
        ids: list[str] = []
        numbers = list(itertools.islice(self._numbers, count))  # No other thread comes between.
        while len(ids) < count:
            group, first = divmod(numbers[len(ids)], _GROUP_SIZE)
            start = f"{'dk'[is_ranked]}{_group_name(self._entropy, group)}-"
            ids += [f"{start}{n}" for n in range(first, min(_GROUP_SIZE, first + count - len(ids)))]
        return ids


@functools.lru_cache(1024)
def _group_name(entropy: bytes, group: int) -> str:
    return hashlib.sha256(entropy + b"%d" % group).hexdigest()[:16]


def is_ranked(decision_id: str) -> bool:
    """Whether we issued this id for one position of a ranking."""
    return decision_id.startswith("k") and OUR_ID.fullmatch(decision_id) is not None
