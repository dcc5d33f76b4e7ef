"""Answers all the requests that are waiting with one call of the policy and one write to disk."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any, TypeVar

from mixture_agents.serving.bodies import Decide, Reward
from mixture_agents.serving.policy import ServedPolicy
from mixture_agents.serving.store import Store

Result = TypeVar("Result")
_MOST_AT_ONCE = 256
_PAUSE, _MOST_GATHERING = 0.0005, 0.005  # In seconds.


class Batcher:
    """One thread has the policy and the store. A request is answered once its batch is on disk."""

    def __init__(self, policy: ServedPolicy, store: Store, reward_window: float) -> None:
        self._policy, self._store, self._window = policy, store, reward_window
        self._thread = futures.ThreadPoolExecutor(1)
        self._waiting: list[tuple[Decide | Reward, asyncio.Future]] = []
        self._answering: asyncio.Task | None = None
        self._is_busy = False

    async def answer(self, request: Decide | Reward) -> Any:
        """A `Decide` gets its records, and a `Reward` what `Store.join` returns.

        Raises `UserError` for a context that does not fit, and `sqlite3.Error` for a full disk.
        """
        self._waiting.append((request, future := asyncio.get_running_loop().create_future()))
        if self._answering is None or self._answering.done():
            self._answering = asyncio.create_task(self._answer_all())
        return await future

    async def between_batches(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a function that uses the policy or the store."""
        return await asyncio.wrap_future(self._thread.submit(function, *arguments))

    async def _answer_all(self) -> None:
        while self._waiting:
            await self._gather()
            batch, self._waiting = self._waiting[:_MOST_AT_ONCE], self._waiting[_MOST_AT_ONCE:]
            try:
                answers = await self.between_batches(self._answer, [each for each, _ in batch])
            except Exception as error:  # Each caller is told, and the service goes on.
                answers = [error] * len(batch)
            for (_, future), answer in zip(batch, answers, strict=True):
                if not future.done():
                    (future.set_exception if isinstance(answer, Exception) else future.set_result)(
                        answer
                    )

    async def _gather(self) -> None:
        """Waits while more keep coming: a call of the policy costs the same for few rows or many."""
        started, before = time.monotonic(), 0
        while before < len(self._waiting) and time.monotonic() - started < _MOST_GATHERING:
            before = len(self._waiting)
            await asyncio.sleep(_PAUSE if self._is_busy else 0)
        self._is_busy = len(self._waiting) > 1

    def _answer(self, batch: Sequence[Decide | Reward]) -> list[Any]:
        now = time.time()
        decided = self._policy.decide([each for each in batch if isinstance(each, Decide)])
        with self._store.transaction():
            records = (record for own in decided if isinstance(own, list) for record in own)
            self._store.add(records, time.time(), self._window)
            joined = [self._store.join(*each, now) for each in batch if isinstance(each, Reward)]
        decisions, rewards = iter(decided), iter(joined)
        return [next(decisions if isinstance(each, Decide) else rewards) for each in batch]
