"""Where a service's bandits are kept: in a run directory with SQLite, or in PostgreSQL."""

import contextlib
from collections.abc import Callable
from typing import Any, Protocol

from mixture_agents.serving.hosted import HostedBandit
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import Store


class Home(Protocol):
    """Call `prepare` before `open`, and `close` in the end. A bandit goes by its settings' name."""

    def prepare(self, announce: Callable[[str], None]) -> None:
        """Makes the main bandit, as the flags say, if there is none yet."""

    def names(self) -> set[str]:
        """Those of the named bandits."""

    def create(self, settings: ServiceSettings, arms: Any, unit: str | None) -> bool:
        """Makes an empty bandit, unless another server just has. Returns whether it did."""

    def open(self, settings: ServiceSettings) -> HostedBandit: ...

    def reading(self, settings: ServiceSettings) -> contextlib.AbstractContextManager[Store]:
        """A bandit's store, only to be read. The service may be running."""

    def close(self) -> None: ...
