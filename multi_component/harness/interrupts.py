"""Turns Ctrl-C and SIGTERM into a request that the loop answers between chunks."""

import contextlib
import functools
import os
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def unblock(*, ignoring: tuple[int, ...] = _STOP_SIGNALS) -> None:
    """Unblocks the stop signals in a worker or a task, which our local Ray starts with blocked.

    A simulator's children would inherit a blocked or ignored signal, and outlast `terminate()`. So
    each signal in `ignoring` gets a handler that does nothing, which a child does not inherit.
    """
    for number in signal.pthread_sigmask(signal.SIG_BLOCK, []).intersection(ignoring):
        signal.signal(number, lambda *_: None)
        os.register_at_fork(after_in_child=functools.partial(signal.signal, number, signal.SIG_DFL))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)


class _Skipped(BaseException):
    """Ends a skippable block. It is no `Exception`, so the user's code does not catch it."""


class StopRequest:
    """Inside its `with` block, the first signal sets `signal`; a later one aborts at once."""

    # `timeout` and some job runners signal a process and then its group: that is one request.
    echo_seconds = 1.0

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._asked_at, self._is_skippable = 0.0, False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                if signal.getsignal(number) is not None:  # Python cannot put back a native one.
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
        elif time.monotonic() - self._asked_at > self.echo_seconds:
            raise KeyboardInterrupt
