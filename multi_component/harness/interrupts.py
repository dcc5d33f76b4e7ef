"""Turns Ctrl-C and SIGTERM into a request that the loop answers between stretches."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

# `timeout` and some job runners signal a process and then its group: that is one request.
_ECHO_SECONDS = 1.0


class _Skipped(BaseException):
    """Not an `Exception`, so that it passes through handlers of the user's own errors."""


class StopRequest:
    """Inside its `with` block, the first signal sets `signal`; a later one aborts at once."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._asked_at, self._is_skippable = 0.0, False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @contextlib.contextmanager
    def skippable(self) -> Iterator[None]:
        """The first signal ends this block early. It is for work that changes nothing."""
        with contextlib.suppress(_Skipped):
            try:
                self._is_skippable = True
                yield
            finally:
                self._is_skippable = False

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self.signal is None:
            self.signal, self._asked_at = signal.Signals(number), time.monotonic()
            if self._is_skippable:
                raise _Skipped
        elif time.monotonic() - self._asked_at > _ECHO_SECONDS:
            raise KeyboardInterrupt
