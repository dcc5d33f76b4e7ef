"""Puts back the process-wide state that libraries change as they load or start."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def environment_restored() -> Iterator[None]:
    """The environment variables are as before when the block ends."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())


@contextlib.contextmanager
def logging_restored() -> Iterator[None]:
    """Keeps gin and absl from configuring the root logger, as they do if it has no handler.

    That would make the caller's own `logging.basicConfig` do nothing.
    """
    root = logging.getLogger()
    stand_in = None if root.handlers else logging.lastResort
    if stand_in:
        root.addHandler(stand_in)
    try:
        yield
    finally:
        if stand_in:
            root.removeHandler(stand_in)


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Inside the block, the attribute `name` of `owner` is `value`."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
