"""Answers the requests that are waiting together: one call of the policy, one write to disk."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any, TypeVar

from mixture_agents.serving.bodies import Decide, Reward
from mixture_agents.serving.faults import STORE, Faults
from mixture_agents.serving.policy import ServedPolicy
from mixture_agents.serving.store import Request, Store

Result = TypeVar("Result")
_MOST_AT_ONCE = 256
_MOST_GATHERING = 0.005  # In seconds.


class Batcher:
    """One thread has the policy and the store. A request is answered once its batch is on disk."""

    def __init__(
        self, policy: ServedPolicy, store: Store, faults: Faults, reward_window: float
    ) -> None:
        self._faults = faults
        self._policy, self._store, self._window = policy, store, reward_window
        self._thread = futures.ThreadPoolExecutor(1)
        self._waiting: list[tuple[Decide | Reward, asyncio.Future]] = []
        self._answering: asyncio.Task | None = None
        self._kind: type = Decide
        self._callers, self._all_back = 0, asyncio.Event()

    async def answer(self, request: Decide | Reward) -> Any:
        """A `Decide` gets its `Request`, and a `Reward` what `Store.join` returns.

        Raises `UserError` for a context that does not fit, and `sqlite3.Error` for a full disk.
        """
        self._waiting.append((request, future := asyncio.get_running_loop().create_future()))
        if len(self._waiting) >= self._callers:
            self._all_back.set()
        if self._answering is None or self._answering.done():
            self._answering = asyncio.create_task(self._answer_all())
        return await future

    async def between_batches(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a function that uses the policy or the store."""
        return await asyncio.wrap_future(self._thread.submit(function, *arguments))

    def transact(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Likewise from another thread, and in a transaction of the store."""
        return self._thread.submit(self._transact, function, *arguments).result()

    async def _answer_all(self) -> None:
        while self._waiting:
            await self._gather()
            batch = self._next_batch()
            work = self._decide if self._kind is Decide else self._join
            try:
                answers = await self.between_batches(work, [each for each, _ in batch])
            except Exception as error:  # Each caller is told, and the service goes on.
                answers = [error] * len(batch)
            self._callers = min(len(batch) + len(self._waiting), _MOST_AT_ONCE)
            for (_, future), answer in zip(batch, answers, strict=True):
                if not future.done():
                    (future.set_exception if isinstance(answer, Exception) else future.set_result)(
                        answer
                    )

    async def _gather(self) -> None:
        """Waits a little for as many callers as there just were: few rows cost as much as many."""
        if len(self._waiting) < self._callers:
            self._all_back.clear()
            timer = asyncio.get_running_loop().call_later(_MOST_GATHERING, self._all_back.set)
            await self._all_back.wait()
            timer.cancel()

    def _next_batch(self) -> list[tuple[Decide | Reward, asyncio.Future]]:
        """Rewards and decisions take turns, so that a reward does not wait for the policy."""
        kinds = {type(request) for request, _ in self._waiting}
        self._kind = next(iter(kinds - {self._kind}), self._kind)
        batch = [each for each in self._waiting if type(each[0]) is self._kind][:_MOST_AT_ONCE]
        taken = {future for _, future in batch}
        self._waiting = [each for each in self._waiting if each[1] not in taken]
        return batch

    def _decide(self, batch: Sequence[Decide]) -> list[Any]:
        decided = self._policy.decide(batch)
        if requests := [each for each in decided if isinstance(each, Request)]:
            self._transact(self._store.add, requests, time.time(), self._window)
        return decided

    def _join(self, batch: Sequence[Reward]) -> list[Any]:
        return self._transact(lambda: [self._store.join(*each, time.time()) for each in batch])

    def _transact(self, function: Callable[..., Result], *arguments: Any) -> Result:
        try:
            with self._store.transaction():
                return function(*arguments)
        except sqlite3.Error as error:
            self._faults.note_error(STORE, error)
            raise
