"""What is wrong in the background of a service."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator

from multi_component.errors import UserError, cause, located

TRAINER, SAVING, STORE, POLICY, INBOX = PARTS = ("trainer", "saving", "store", "policy", "inbox")
_LOGGER = logging.getLogger("mixture_agents")


class Faults:
    """Each part's fault is said once, and is shown until it has passed. Any thread may use it."""

    def __init__(self) -> None:
        self._faults = dict.fromkeys(PARTS, "")

    @property
    def by_part(self) -> dict[str, str]:
        return {part: fault for part, fault in self._faults.items() if fault}

    def note(self, part: str, fault: str) -> None:
        """With no `fault`, the part's has passed."""
        if fault and fault != self._faults[part]:
            _LOGGER.warning("%s", fault)
        self._faults[part] = fault

    def note_error(self, part: str, error: Exception) -> None:
        self.note(part, f"The {part} has a fault: {reason(error)}.")

    @contextlib.contextmanager
    def noting(self, part: str) -> Iterator[None]:
        """If the block fails, the service goes on, and the part has a fault until one succeeds."""
        try:
            yield
        except Exception as error:
            self.note_error(part, error)
        else:
            self.note(part, "")


def reason(error: Exception) -> str:
    """A bug is told with its place."""
    is_expected = isinstance(error, UserError | OSError | sqlite3.Error)
    return (cause(error) if is_expected else located(error)).rstrip(".")
