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


class Batcher:
    """One thread has the policy and the store. A request is answered once its batch is on disk."""

    def __init__(
        self, policy: ServedPolicy, store: Store, faults: Faults, reward_window: float
    ) -> None:
        self._faults = faults
        self._policy, self._store, self._window = policy, store, reward_window
        self._thread = futures.ThreadPoolExecutor(1)
        self._waiting: dict[type, list[tuple[Any, asyncio.Future]]] = {Reward: [], Decide: []}
        self._answering: asyncio.Task | None = None

    async def answer(self, request: Decide | Reward) -> Any:
        """A `Decide` gets its `Request`, and a `Reward` what `Store.join` returns.

        Raises `UserError` for a context that does not fit, and `sqlite3.Error` for a full disk.
        """
        future = asyncio.get_running_loop().create_future()
        self._waiting[type(request)].append((request, future))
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
        """Rewards and decisions take turns, since a full store takes only the former."""
        while any(self._waiting.values()):
            for kind, work in ((Reward, self._join), (Decide, self._decide)):
                if batch := self._waiting[kind][:_MOST_AT_ONCE]:
                    del self._waiting[kind][:_MOST_AT_ONCE]
                    await self._answer(work, batch)

    async def _answer(self, work: Callable[..., list], batch: list[tuple[Any, Any]]) -> None:
        try:
            answers = await self.between_batches(work, [request for request, _ in batch])
        except Exception as error:  # Each caller is told, and the service goes on.
            answers = [error] * len(batch)
        for (_, future), answer in zip(batch, answers, strict=True):
            if not future.done():
                settle = (
                    future.set_exception if isinstance(answer, Exception) else future.set_result
                )
                settle(answer)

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
