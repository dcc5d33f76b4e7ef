"""Objects that live in Ray actors, are called together, and are replaced when they fail."""

import contextlib
import functools
import itertools
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import ray

from multi_component.errors import UserError
from multi_component.harness.worker import Closable, Worker, WorkerError

_FAILURES_ALLOWED = 2
_SUCCESSES_TO_RESET = 1000  # After so many calls in a row, a worker's failures count from 0 again.
_CLOSE_SECONDS = 10


class Workers:
    """Shares a batch among workers. Use it inside `cluster.connected`.

    Args:
      make: A picklable function that makes a worker's object from its number of rows.
      batch_size: The number of rows in the whole batch.
      count: The number of workers.
      log: Tells the user of a replacement.

    Attributes:
      rows: Each worker's part of the batch.
    """

    def __init__(
        self,
        make: Callable[[int], Closable],
        batch_size: int,
        count: int,
        log: Callable[[str], None],
    ) -> None:
        if count > batch_size:
            raise UserError(
                f"--workers={count} is more than the {batch_size} environments that run side by "
                "side: raise their number in gin."
            )
        edges = [batch_size * index // count for index in range(count + 1)]
        self.rows = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._make, self._log = make, log
        self._failures, self._successes = [0] * count, [0] * count
        self._workers = [self._start(index) for index in range(count)]
        try:
            for worker in self._workers:
                worker.wait_until_ready()
        except WorkerError as error:
            self.close()
            raise UserError(f"A worker could not start: {error}") from error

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
        for worker, own in zip(self._workers, arguments, strict=True):
            worker.send(method, own)
        answers = []
        for index, worker in enumerate(self._workers):
            try:
                answers.append(worker.receive())
                self._successes[index] += 1
            except WorkerError as error:
                retry = restart(index) if restart else (method, arguments[index])
                answers.append(self._replace(index, error, retry))
        return answers

    def close(self) -> None:
        closing = [worker.close() for worker in self._workers]
        with contextlib.suppress(ray.exceptions.RayError):
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        while self._workers:
            self._workers.pop().kill()

    def _replace(self, index: int, error: WorkerError, retry: tuple[str, tuple]) -> Any:
        if self._successes[index] >= _SUCCESSES_TO_RESET:
            self._failures[index] = 0
        self._successes[index] = 0
        while self._failures[index] < _FAILURES_ALLOWED:
            self._failures[index] += 1
            self._log(f"Warning: replacing worker {index}, which failed: {error}")
            self._workers[index].kill()
            self._workers[index] = worker = self._start(index)
            try:
                worker.wait_until_ready()
                worker.send(*retry)
                return worker.receive()
            except WorkerError as again:
                error = again
        raise UserError(f"Worker {index} keeps failing: {error}") from error

    def _start(self, index: int) -> Worker:
        rows = self.rows[index]
        return Worker(functools.partial(self._make, rows.stop - rows.start))


def seed_globals(seed: Sequence[int]) -> None:
    """Seeds Python's and NumPy's generators in a worker, whose simulator may draw from them."""
    words = np.random.SeedSequence(seed).generate_state(4)
    random.seed(words.tobytes())
    np.random.seed(words)
