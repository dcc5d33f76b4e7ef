"""The ids that our own decisions get."""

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
        self._group = -1, ""

    def one(self, letter: str = "d") -> str:
        (group, number), (known, name) = divmod(next(self._numbers), _GROUP_SIZE), self._group
        if group != known:
            name = hashlib.sha256(self._entropy + b"%d" % group).hexdigest()[:16]
            self._group = group, name
        return f"{letter}{name}-{number}"

    def take(self, count: int, is_ranked: bool = False) -> list[str]:
        return list(map(self.one, "dk"[is_ranked] * count))


def is_ranked(decision_id: str) -> bool:
    """Whether it is ours, and that of a place in a ranking."""
    return decision_id.startswith("k") and OUR_ID.fullmatch(decision_id) is not None
