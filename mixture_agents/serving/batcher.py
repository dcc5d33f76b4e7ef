"""Answers the requests that are waiting together: one call of the policy, one write to disk."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

from mixture_agents.serving import sticky
from mixture_agents.serving.bodies import Decide
from mixture_agents.serving.faults import (
    STORE,
    Faults,
    StalePolicyError,
    StoreError,
    StoreFullError,
)
from mixture_agents.serving.policy import ServedPolicy
from mixture_agents.serving.rewards import Joined, Reward
from mixture_agents.serving.store import Request, Store
from multi_component.errors import UserError

_MOST_AT_ONCE = 256
FULL_SECONDS, _RETRY_SECONDS = 5.0, 0.05


class Batcher:
    """One thread decides and stores. A request is answered once its batch is committed."""

    def __init__(
        self, policy: ServedPolicy, store: Store, faults: Faults, is_sticky: bool = False
    ) -> None:
        self._is_sticky = is_sticky
        self.policy, self.store, self._faults = policy, store, faults
        self._thread = futures.ThreadPoolExecutor(1)
        self._waiting: dict[Any, list[tuple[Any, asyncio.Future]]] = {
            self._join: [],
            self._decide: [],
        }
        self._answering: asyncio.Task | None = None

    async def decide(self, asked: Sequence[Decide]) -> list[Request]:
        """All or none. Raises `UserError` for a context that does not fit, and `StoreError`."""
        deadline = time.monotonic() + FULL_SECONDS
        while True:
            try:
                return await self._in_batch(self._decide, asked)
            except StoreFullError:  # The trainer is about to save, which makes room.
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)

    async def join(self, given: Sequence[Reward]) -> list[tuple[Joined, float]]:
        """What `Store.join` returns for each."""
        return await self._in_batch(self._join, given)

    def _in_batch(self, work: Callable[..., list], request: Any) -> asyncio.Future:
        future = asyncio.get_running_loop().create_future()
        self._waiting[work].append((request, future))
        if self._answering is None or self._answering.done():
            self._answering = asyncio.create_task(self._answer_all())
        return future

    async def _answer_all(self) -> None:
        """Rewards and decisions have a write each, since a full store takes only the former."""
        while any(self._waiting.values()):
            batches = {}
            for work, waiting in self._waiting.items():
                sizes = itertools.accumulate(len(request) for request, _ in waiting)
                if batch := waiting[: max(sum(size <= _MOST_AT_ONCE for size in sizes), 1)]:
                    del waiting[: len(batch)]
                    batches[work] = batch
            loop, each = asyncio.get_running_loop(), itertools.starmap(self._done, batches.items())
            found = await loop.run_in_executor(self._thread, list, each)
            for batch, answers in zip(batches.values(), found, strict=True):
                self._answer(batch, answers)

    def _done(self, work: Callable[..., list], batch: list[tuple[Any, Any]]) -> list[Any]:
        try:
            return work([request for request, _ in batch])
        except Exception as error:  # Each caller is told, and the service goes on.
            is_passing = isinstance(error, StoreFullError | StalePolicyError)
            if isinstance(error, StoreError) and not is_passing:
                self._faults.note_error(STORE, error)
            return [error] * len(batch)

    @staticmethod
    def _answer(batch: list[tuple[Any, Any]], answers: list[Any]) -> None:
        for (_, future), answer in zip(batch, answers, strict=True):
            if not future.done():
                is_fault = isinstance(answer, Exception)
                (future.set_exception if is_fault else future.set_result)(answer)

    def _decide(self, batch: Sequence[Sequence[Decide]]) -> list[Any]:
        every, store = [each for asked in batch for each in asked], self.store
        revision = store.revision  # Before the policy is read, which is changed first.
        units = [store.unit_of(each.context) for each in every] if self._is_sticky else []
        with store.holding(set(filter(None, units))):
            found = iter(
                sticky.decide(every, units, self.policy, store)
                if units
                else self.policy.decide(every)
            )
            answers = [_all_or_none([next(found) for _ in asked]) for asked in batch]
            once = {id(each): each for own in answers if isinstance(own, list) for each in own}
            store.add([r for r in once.values() if not isinstance(r, sticky.Stored)], revision)
        return answers

    def _join(self, batch: Sequence[Sequence[Reward]]) -> list[Any]:
        joined = iter(self.store.join([each for given in batch for each in given]))
        return [[next(joined) for _ in given] for given in batch]


def _all_or_none(decided: list[Any]) -> list[Request] | Exception:
    for index, each in enumerate(decided):
        if isinstance(each, UserError) and decided[1:]:
            return UserError(f"contexts[{index}]: {each}")
        if isinstance(each, Exception):
            return each
    return decided
