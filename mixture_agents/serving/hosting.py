"""The bandits of one service: the main one, and those with names."""

import asyncio
import contextlib
import logging
from typing import Any

from mixture_agents.serving.faults import StoreError, UnavailableError, UnknownError, reason
from mixture_agents.serving.home import Home
from mixture_agents.serving.hosted import HostedBandit
from mixture_agents.serving.orders import SetArms
from mixture_agents.serving.settings import ServiceSettings
from multi_component.errors import UserError

WATCH_SECONDS = 5.0


class Hosting:
    """The main bandit has the name "". Await `start`, and in the end `stop`.

    Attributes:
      bandits: Those that are served.
      broken: Why each of the others cannot be opened.
    """

    def __init__(self, settings: ServiceSettings, home: Home) -> None:
        self._settings, self._drained, self._opening = settings, asyncio.Event(), asyncio.Lock()
        self.bandits, self.broken = {"": home.open(settings)}, dict[str, str]()
        self._home = home
        self._tasks: list[asyncio.Task] = []

    async def start(self) -> None:
        await self.open_new()
        self._tasks.append(asyncio.create_task(self.bandits[""].run(self._drained)))
        self._watching = asyncio.create_task(self._watch())

    async def stop(self) -> None:
        """Call it once no more requests come. Each bandit saves."""
        async with self._opening:
            self._watching.cancel()
        self._drained.set()
        await asyncio.gather(*self._tasks)

    def close(self) -> None:
        for bandit in self.bandits.values():
            bandit.close()

    async def find(self, name: str) -> HostedBandit:
        """Another server may just have made it."""
        if name not in self.bandits and name not in self.broken:
            await self.open_new()
        return self[name]

    def __getitem__(self, name: str) -> HostedBandit:
        if bandit := self.bandits.get(name):
            return bandit
        if name in self.broken:
            raise UnavailableError(self.broken[name])
        raise UnknownError(f"There is no bandit {name!r:.80}. A PUT of its arms makes one.")

    async def set_arms(self, name: str, arms: Any, unit: str | None) -> dict[str, Any]:
        """Makes the bandit, if there is none of that name."""
        if name not in self.bandits:
            await self.open_new()
            async with self._opening:
                if name not in self.bandits | self.broken and await self._create(name, arms, unit):
                    version = self[name].status()["policy_version"]
                    return {"arms": self[name].arms(), "policy_version": version}
        bandit = self[name]
        if unit not in (None, known := bandit.batcher.policy.learner.settings.unit):
            raise UserError(f"The bandit's unit is {known!r}, and is given only when it is made.")
        return await bandit.order(SetArms(arms))

    async def _create(self, name: str, arms: Any, unit: str | None) -> bool:
        settings = self._settings.named(name)
        if len(self.bandits) + len(self.broken) > (most := settings.max_bandits):
            raise UserError(f"The service has {most} named bandits, the limit of --max_bandits.")
        unit = unit or self.bandits[""].batcher.policy.learner.settings.unit
        is_new = await asyncio.to_thread(self._home.create, settings, arms, unit)
        await self._open(name)
        return is_new

    async def _watch(self) -> None:
        """It finds the bandits that other servers have made, and those that have been mended."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            with contextlib.suppress(StoreError, OSError):  # It shows as the store's fault.
                await self.open_new(retries=True)

    async def open_new(self, retries: bool = False) -> None:
        names = await asyncio.to_thread(self._home.names)
        async with self._opening:
            self.broken = {name: fault for name, fault in self.broken.items() if name in names}
            for name in sorted(names - self.bandits.keys()):
                if retries or name not in self.broken:
                    await self._open(name)

    async def _open(self, name: str) -> None:
        try:
            bandit = await asyncio.to_thread(self._home.open, self._settings.named(name))
        except Exception as error:  # The others go on.
            fault = f"The bandit {name} cannot be opened: {reason(error)}."
            if fault != self.broken.get(name):
                logging.getLogger("mixture_agents").warning("%s", fault)
            self.broken[name] = fault
        else:
            self.bandits[name] = bandit
            self.broken.pop(name, None)
            self._tasks.append(asyncio.create_task(bandit.run(self._drained)))
