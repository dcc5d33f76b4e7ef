"""What is wrong in the background of a service."""

import contextlib
import logging
from collections.abc import Iterator

from multi_component.errors import UserError, cause, located

PARTS = ("trainer", "saving", "versions", "store", "policy")
TRAINER, SAVING, VERSIONS, STORE, POLICY = PARTS
_LOGGER = logging.getLogger("mixture_agents")


class UnknownError(UserError):
    """What a request names is not there."""


class UnavailableError(Exception):
    """A request cannot be served now, and may be sent again."""


class StoreError(Exception):
    """The store has failed. Only a database that was cut off may still have done what was asked."""


class StoreFullError(StoreError):
    """The store has reached its limit, and has nothing that it may delete."""


class StalePolicyError(StoreError):
    """An operator has changed the bandit since this server took up its policy."""


class DeposedError(StoreError):
    """This server is no longer the one that learns."""


class Faults:
    """Each part's fault is said once, and is shown until it has passed. Any thread may use it."""

    def __init__(self, bandit: str = "") -> None:
        self._faults, self.prefix = dict.fromkeys(PARTS, ""), bandit and f"The bandit {bandit}: "

    @property
    def by_part(self) -> dict[str, str]:
        return {part: fault for part, fault in self._faults.items() if fault}

    def note(self, part: str, fault: str) -> None:
        """With no `fault`, the part's has passed."""
        if fault and fault != self._faults[part]:
            _LOGGER.warning("%s%s", self.prefix, fault)
        self._faults[part] = fault

    def note_error(self, part: str, error: Exception) -> None:
        self.note(part, f"There is a fault in the {part}: {reason(error)}.")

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
    is_expected = isinstance(error, UserError | OSError | StoreError)
    return (cause(error) if is_expected else located(error)).rstrip(".")
