"""Objects that live in Ray actors, are called together, and are replaced when they fail."""

import contextlib
import itertools
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import ray

from multi_component.errors import UserError, cause

_FAILURES_ALLOWED = 2
_CALLS_TO_FORGIVE = 1000
_START_SECONDS = 300
_CLOSE_SECONDS = 10


class Workers:
    """Shares a batch among workers. Use it inside `cluster.connected`.

    Args:
      make: Picklable. Makes a worker's object, which has `close()`, from its number of rows.
      batch_size: Rows in all.
      count: The number of workers.
      say: Tells the user of a replacement.

    Attributes:
      rows: Each worker's part of the batch.
    """

    def __init__(
        self, make: Callable[[int], Any], batch_size: int, count: int, say: Callable[[str], None]
    ) -> None:
        if count > batch_size:
            raise UserError(
                f"--workers={count} is more than the {batch_size} environments that run side by "
                "side: raise their number in gin."
            )
        edges = [batch_size * index // count for index in range(count + 1)]
        self.rows = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._make, self._say = make, say
        self._failures, self._sound_calls = [0] * count, [0] * count
        self._actors = [self._new_actor() for _ in self.rows]
        try:
            ray.get([self._build(index) for index in range(count)], timeout=_START_SECONDS)
        except ray.exceptions.RayError as error:
            self.close()
            raise UserError(f"A worker could not start: {_own_words(error)}") from error

    def call(
        self,
        method: str,
        arguments: Sequence[tuple],
        restart: Callable[[int], tuple[str, tuple]] | None = None,
    ) -> list[Any]:
        """Calls `method` of every worker at once, each with its own arguments.

        For a worker that fails, a new one answers: to the same call, or to the method and the
        arguments that `restart(index)` gives.
        """
        pending = [
            a.call.remote(method, own) for a, own in zip(self._actors, arguments, strict=True)
        ]
        answers = []
        for index, reference in enumerate(pending):
            try:
                answers.append(ray.get(reference))
                self._sound_calls[index] += 1
            except ray.exceptions.RayError as error:
                retry = restart(index) if restart else (method, arguments[index])
                answers.append(self._replace(index, error, retry))
        return answers

    def close(self) -> None:
        closing = [actor.call.remote("close", ()) for actor in self._actors]
        with contextlib.suppress(ray.exceptions.RayError):
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        while self._actors:
            ray.kill(self._actors.pop())

    def _replace(self, index: int, error: Exception, retry: tuple[str, tuple]) -> Any:
        if self._sound_calls[index] >= _CALLS_TO_FORGIVE:
            self._failures[index] = 0
        self._sound_calls[index] = 0
        while self._failures[index] < _FAILURES_ALLOWED:
            self._failures[index] += 1
            self._say(f"Warning: replacing worker {index}, which failed: {_own_words(error)}")
            ray.kill(self._actors[index])
            self._actors[index] = self._new_actor()
            try:
                ray.get(self._build(index), timeout=_START_SECONDS)
                return ray.get(self._actors[index].call.remote(*retry))
            except ray.exceptions.RayError as again:
                error = again
        raise UserError(f"Worker {index} keeps failing: {_own_words(error)}") from error

    def _new_actor(self) -> Any:
        # Our own local Ray offers no CPUs, so workers that mostly wait may outnumber the cores.
        cpus = min(1, ray.cluster_resources().get("CPU", 0))
        return _RemoteHost.options(num_cpus=cpus, scheduling_strategy="SPREAD").remote()

    def _build(self, index: int) -> Any:
        rows = self.rows[index]
        return self._actors[index].build.remote(self._make, rows.stop - rows.start)


def seed_globals(seed: Sequence[int]) -> None:
    """For a worker whose simulator draws from Python's or NumPy's global generator."""
    words = np.random.SeedSequence(seed).generate_state(4)
    random.seed(words.tobytes())
    np.random.seed(words)


class _Host:
    def build(self, make: Callable[[int], Any], size: int) -> None:
        self._held = make(size)

    def call(self, method: str, arguments: tuple) -> Any:
        return getattr(self._held, method)(*arguments)


_RemoteHost: Any = ray.remote(_Host)


def _own_words(error: Exception) -> str:
    """What the worker raised, without Ray's account of how it travelled."""
    if isinstance(error, ray.exceptions.RayTaskError):
        return f"{type(error.cause).__name__}: {cause(error.cause)}"
    if isinstance(error, ray.exceptions.RayActorError):
        return "its process died."
    if isinstance(error, ray.exceptions.GetTimeoutError):
        return f"it was not ready in {_START_SECONDS} s. Each needs a free CPU of the cluster."
    return cause(error)
