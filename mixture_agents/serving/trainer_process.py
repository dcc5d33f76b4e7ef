"""Runs the trainer in a process of its own, so that no refit or export holds up a request."""

import asyncio
import contextlib
import ctypes
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from mixture_agents.api import process
from mixture_agents.serving.settings import ServiceSettings
from multi_component.errors import UserError, cause, located

# A call has stalled once it has not used the processor for so long, or has taken so long in all.
IDLE_SECONDS, BUSY_SECONDS = 15.0, 300.0
_PATIENCE = 3  # The process is killed after this many times as long.
_BEAT_SECONDS, _LEAST_WORK_SECONDS = 0.5, 0.005
_PR_SET_PDEATHSIG = 1
_NICENESS = 5


class TrainerError(Exception):
    """The trainer is of no more use. `raised` is the name of its exception's class, if any."""

    def __init__(self, fault: str, raised: str = "") -> None:
        super().__init__(fault)
        self.raised = raised


class TrainerProcess:
    """Make it in the main thread: the process dies with the thread that made it.

    `make` is called in the process, and returns the object whose methods `call` calls.
    """

    def __init__(self, settings: ServiceSettings, make: Callable[[ServiceSettings], Any]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._worked = context.RawValue(ctypes.c_double)
        arguments = make, settings, theirs, self._worked
        self._process = context.Process(target=_answer_calls, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    async def call(self, warn: Callable[[str], None], method: str, *arguments: Any) -> Any:
        """The method's result, or `TrainerError`. `warn` is told if it seems to have stalled."""
        answer = asyncio.ensure_future(asyncio.to_thread(self._exchange, method, arguments))
        worked, idle, busy, stall = self._worked.value, 0.0, 0.0, ""
        # Beats are counted, since a clock would go on while the whole machine was paused.
        while not (await asyncio.wait([answer], timeout=_BEAT_SECONDS))[0]:
            idle, busy = idle + _BEAT_SECONDS, busy + _BEAT_SECONDS
            if self._worked.value > worked + _LEAST_WORK_SECONDS:
                worked, idle = self._worked.value, 0.0
            for seconds, limit, what in [
                (idle, IDLE_SECONDS, "done no work"),
                (busy, BUSY_SECONDS, "not finished one step"),
            ]:
                if seconds >= limit:
                    warn(fault := f"The trainer has stalled: it has {what} in {limit:g} seconds.")
                    if seconds >= _PATIENCE * limit:
                        stall = fault
                        self.kill()
        if (found := answer.result()) is None:
            raise TrainerError(stall or self._ending())
        result, raised = found
        if raised:
            raise TrainerError(f"The trainer has failed: {result.rstrip('.')}.", raised)
        return result

    def kill(self) -> None:
        self._process.kill()

    def _exchange(self, *call: Any) -> tuple[Any, str] | None:
        try:
            self._pipe.send(call)
            return self._pipe.recv()
        except (EOFError, OSError):
            self.kill()
            self._process.join()
            return None

    def _ending(self) -> str:
        if (status := self._process.exitcode or 0) >= 0:
            return f"The trainer has died, with the status {status}."
        hint = " The system does that when memory runs out." * (-status == signal.SIGKILL)
        return f"The trainer has died of signal {-status} ({signal.strsignal(-status)}).{hint}"


def make_trainer(settings: ServiceSettings) -> Any:
    process.start_tensorflow(False, settings.verbose)
    show_warnings(settings.verbose)
    from mixture_agents.serving.trainer import Trainer  # It imports TensorFlow.

    return Trainer(settings.run)


def show_warnings(verbose: bool) -> None:
    """Prints what a `Bandit` distrusts or cannot learn, and if `verbose`, what is new to it."""
    logger, handler = logging.getLogger("mixture_agents"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if verbose else logging.WARNING)
    logger.propagate = False


def _answer_calls(
    make: Callable[[ServiceSettings], Any], settings: ServiceSettings, pipe: Connection, worked: Any
) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # The server ends it, once it has saved.
        signal.signal(number, signal.SIG_IGN)
    getattr(ctypes.CDLL(None), "prctl", lambda *_: 0)(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.nice(_NICENESS)
    threading.Thread(target=_show_work, args=[worked], daemon=True).start()
    try:
        trainer = make(settings)
        while call := _next_call(pipe):
            pipe.send((getattr(trainer, call[0])(*call[1]), ""))
    except Exception as error:
        logging.getLogger("mixture_agents").info("The trainer has failed.", exc_info=error)
        reason = cause(error) if isinstance(error, UserError | OSError) else located(error)
        with contextlib.suppress(OSError):
            pipe.send((reason[:1000], type(error).__name__))
        while _next_call(pipe):  # Or the server's next call would find the pipe broken.
            pass


def _next_call(pipe: Connection) -> Any:
    with contextlib.suppress(EOFError, OSError):
        return pipe.recv()
    return None


def _show_work(worked: Any) -> None:
    """Keeps `worked` at the processor's time that the other threads have used."""
    while True:
        worked.value = time.process_time() - time.thread_time()
        time.sleep(_BEAT_SECONDS)
