"""Runs the trainer in a process of its own, so that no refit or export holds up a request."""

import contextlib
import ctypes
import logging
import multiprocessing
import os
import signal
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from mixture_agents.api import process
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import CONSUMED
from multi_component.errors import UserError, cause

TRAINERS_COUNTS = (
    CONSUMED,
    "rows_learnt",
    "rows_not_learnt",
    "rows_without_context",
    "values_not_learnt",
)
_PR_SET_PDEATHSIG = 1
_NICENESS = 5


class Progress(NamedTuple):
    """`TRAINERS_COUNTS` as they are now and as of the last checkpoint; any `Weights`; any fault."""

    counts: dict[str, int]
    saved: dict[str, int]
    weights: Any = None
    fault: str = ""


class TrainerProcess:
    """Make it in the main thread: the process dies with the thread that made it."""

    def __init__(self, settings: ServiceSettings) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_train, args=(settings, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def progress(self) -> Iterator[Progress]:
        """Waits for each message, until the process has ended."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                yield self._pipe.recv()
        self._process.join()

    @property
    def exit_status(self) -> int | None:
        return self._process.exitcode

    def stop(self) -> None:
        """Asks it to learn what is settled, to save, and to end."""
        with contextlib.suppress(OSError):
            self._pipe.send(None)

    def kill(self) -> None:
        self._process.kill()


def show_warnings(verbose: bool) -> None:
    """Prints what a `Bandit` distrusts or cannot learn, and if `verbose`, what is new to it."""
    logger, handler = logging.getLogger("mixture_agents"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if verbose else logging.WARNING)
    logger.propagate = False


def _train(settings: ServiceSettings, pipe: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # The server says when to stop, once drained.
        signal.signal(number, signal.SIG_IGN)
    getattr(ctypes.CDLL(None), "prctl", lambda *_: 0)(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.nice(_NICENESS)
    process.start_tensorflow(False, settings.verbose)
    show_warnings(settings.verbose)
    from mixture_agents.serving.trainer import Trainer  # It imports TensorFlow.

    try:
        trainer, rest = Trainer(settings, pipe.send), 0.0
        while not pipe.poll(rest):
            rest = trainer.step()
        trainer.finish()
    except (UserError, OSError) as error:
        with contextlib.suppress(OSError):
            pipe.send(Progress({}, {}, fault=cause(error)))
        raise SystemExit(1) from error
