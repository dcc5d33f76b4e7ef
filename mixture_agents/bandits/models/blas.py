"""Sub-agents' matrices are small: BLAS's other threads would only spin, and could change sums."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator

import threadpoolctl

_LOCK, _LIMIT = threading.Lock(), contextlib.ExitStack()
_users = 0
_pools = functools.cache(threadpoolctl.ThreadpoolController)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Limits BLAS to one thread.

    The limit applies to the whole process, so it is lifted when the last thread leaves this block.
    """
    global _users
    with _LOCK:
        if not _users:
            _LIMIT.enter_context(_pools().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _LOCK:
            _users -= 1
            if not _users:
                _LIMIT.close()


def _after_fork() -> None:
    """Resets the limit in a child, which lacks any thread that was inside `one_thread`."""
    global _LOCK, _users
    _LOCK, _users = threading.Lock(), 0
    _LIMIT.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
