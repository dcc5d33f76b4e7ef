"""Keeps the libraries' routine messages from the user."""

import contextlib
import importlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator

from absl.logging import get_absl_logger

# What the libraries log in a healthy run, with no argument or setting that would stop them.
_ROUTINE = re.compile(
    r"Path not found: .*\.gin"  # gin, for each folder that it tries for an `include`.
    r"|WARNING: Could not serialize policy\.distribution\(\)"  # An export leaves it out on purpose.
    r"|`\d+/.*` is not a valid tf\.function parameter name"  # PolicySaver's own names.
    r"|From .*: calling foldr_v2 .* is deprecated"  # TF-Agents' discounted returns.
)


@contextlib.contextmanager
def routine_logs_dropped(enabled: bool = True) -> Iterator[None]:
    """Inside the block, the log messages that say nothing about this run are dropped."""

    def is_kept(record: logging.LogRecord) -> bool:
        return not (enabled and _ROUTINE.match(record.getMessage()))

    with contextlib.ExitStack() as stack:
        for logger in (logging.root, get_absl_logger(), logging.getLogger("tensorflow")):
            logger.addFilter(is_kept)
            stack.callback(logger.removeFilter, is_kept)
        yield


@contextlib.contextmanager
def stderr_muted() -> Iterator[None]:
    """Mutes file descriptor 2, which native libraries write to whatever the log level."""
    sys.stderr.flush()
    kept = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(kept, 2)
        os.close(kept)


@contextlib.contextmanager
def start_up_muted() -> Iterator[None]:
    """For the first import of TensorFlow, which writes notices straight to standard error."""
    if "tf_agents" in sys.modules:
        yield
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with stderr_muted(), warnings.catch_warnings(action="ignore"):
        importlib.import_module("tf_agents")
        # Its first op looks for GPUs, and says so.
        importlib.import_module("tensorflow").constant(0)
        yield
