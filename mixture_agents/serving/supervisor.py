"""Runs the trainer in a thread, and replaces it when it fails or stalls."""

import asyncio
import contextlib
import ctypes
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent import futures

from mixture_agents.serving.faults import TRAINER, DeposedError, Faults, reason
from mixture_agents.serving.trainer import Trainer

# It has stalled once it has not used the processor for so long, or one step has taken so long.
IDLE_SECONDS, BUSY_SECONDS = 15.0, 300.0
BEAT_SECONDS, RETRY_SECONDS = 0.5, 1.0
_PATIENCE = 3  # It is ended after this many times as long.
_LEAST_WORK_SECONDS = 0.005


async def supervise(
    new_trainer: Callable[[], Trainer], faults: Faults, count_failure: Callable[[], Awaitable[None]]
) -> None:
    """Returns once a trainer has ended after the service was stopped, or was deposed."""
    while fault := await _Thread(trainer := new_trainer()).watched(faults):
        faults.note(TRAINER, fault)
        await count_failure()
        if trainer.stopping.is_set():
            break
        await asyncio.sleep(RETRY_SECONDS)


class _Thread(threading.Thread):
    def __init__(self, trainer: Trainer) -> None:
        super().__init__(name="trainer", daemon=True)
        self._trainer, self._fault = trainer, futures.Future[str]()
        self._clock: int | None = None

    def run(self) -> None:
        if hasattr(time, "pthread_getcpuclockid"):  # Linux has it.
            self._clock = time.pthread_getcpuclockid(threading.get_ident())
        try:
            with contextlib.suppress(SystemExit, DeposedError):  # The first is from `_end`.
                self._trainer.run()
        except Exception as error:
            logging.getLogger("mixture_agents").info("The trainer has failed.", exc_info=error)
            self._fault.set_result(f"The trainer has failed: {reason(error):.1000}.")
        else:
            self._fault.set_result("")

    async def watched(self, faults: Faults) -> str:
        """Runs it, and returns its fault if it has one."""
        self.start()
        ended, steps, worked, idle, busy = asyncio.wrap_future(self._fault), 0, 0.0, 0.0, 0.0
        # Beats are counted, since a clock would go on while the whole machine was paused.
        while not (await asyncio.wait([ended], timeout=BEAT_SECONDS))[0]:
            idle, busy = idle + BEAT_SECONDS, busy + BEAT_SECONDS
            if self._trainer.steps != steps:
                steps, idle, busy = self._trainer.steps, 0.0, 0.0
            if (now := self._processor_time()) > worked + _LEAST_WORK_SECONDS:
                worked, idle = now, 0.0
            for seconds, limit, what in [
                (idle, IDLE_SECONDS, "done no work"),
                (busy, BUSY_SECONDS, "not finished one step"),
            ]:
                if seconds >= limit:
                    fault = f"The trainer has stalled: it has {what} in {limit:g} seconds."
                    faults.note(TRAINER, fault)
                    if seconds >= _PATIENCE * limit:
                        self._end()
                        return fault
        return ended.result()

    def _processor_time(self) -> float:
        """Where the system does not tell, it seems to be working."""
        with contextlib.suppress(OSError):  # It has just ended.
            if self._clock is not None:
                return time.clock_gettime(self._clock)
        return time.monotonic()

    def _end(self) -> None:
        """It exits at its next line of Python, so one that wakes up later changes nothing."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(self.ident or 0), ctypes.py_object(SystemExit)
        )
