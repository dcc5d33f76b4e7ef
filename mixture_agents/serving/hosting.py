"""The bandits of one service: the run's own, and those with names, each in `bandits/NAME` there."""

import asyncio
import logging
from typing import Any

from mixture_agents.serving import hosted
from mixture_agents.serving.faults import UnavailableError, UnknownError, reason
from mixture_agents.serving.hosted import HostedBandit
from mixture_agents.serving.orders import SetArms
from mixture_agents.serving.settings import BANDIT_NAME, ServiceSettings
from multi_component.errors import UserError


class Hosting:
    """The run's own bandit has the name "". Await `start`, and in the end `stop`.

    Attributes:
      bandits: Those that are served.
      broken: Why each of the others cannot be opened.
    """

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings, self._drained, self._opening = settings, asyncio.Event(), asyncio.Lock()
        self.bandits, self.broken = {"": HostedBandit(settings)}, dict[str, str]()
        self._tasks: list[asyncio.Task] = []

    async def start(self) -> None:
        await self._open_new()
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

    def __getitem__(self, name: str) -> HostedBandit:
        if bandit := self.bandits.get(name):
            return bandit
        if name in self.broken:
            raise UnavailableError(self.broken[name])
        raise UnknownError(f"There is no bandit {name!r:.80}. A PUT of its arms makes one.")

    async def set_arms(self, name: str, arms: Any, unit: str | None) -> dict[str, Any]:
        """Makes the bandit, if there is none of that name."""
        if name not in self.bandits and self._settings.learn:
            async with self._opening:
                if name not in self.bandits | self.broken:
                    return await self._create(name, arms, unit)
        bandit = self[name]
        if unit not in (None, known := bandit.batcher.policy.learner.settings.unit):
            raise UserError(f"The bandit's unit is {known!r}, and is given only when it is made.")
        return await bandit.order(SetArms(arms))

    async def _create(self, name: str, arms: Any, unit: str | None) -> dict[str, Any]:
        settings = self._settings.named(name)
        if len(self.bandits) + len(self.broken) > (most := settings.max_bandits):
            raise UserError(f"The service has {most} named bandits, the limit of --max_bandits.")
        unit = unit or self.bandits[""].batcher.policy.learner.settings.unit
        await asyncio.to_thread(hosted.create, settings, arms, unit)
        await self._open(name)
        bandit = self[name]
        return {"arms": bandit.arms(), "policy_version": bandit.status()["policy_version"]}

    async def _watch(self) -> None:
        """A replica finds new bandits so, and one that has been mended is served again."""
        while True:
            await asyncio.sleep(hosted.REPLICA_SECONDS)
            await self._open_new()

    async def _open_new(self) -> None:
        async with self._opening:
            saved = self._settings.root_dir.glob("bandits/*/checkpoints/step_*")
            names = set(filter(BANDIT_NAME.fullmatch, (path.parents[1].name for path in saved)))
            self.broken = {name: fault for name, fault in self.broken.items() if name in names}
            for name in sorted(names - self.bandits.keys()):
                await self._open(name)

    async def _open(self, name: str) -> None:
        try:
            bandit = await asyncio.to_thread(HostedBandit, self._settings.named(name))
        except Exception as error:  # The others go on.
            fault = f"The bandit {name} cannot be opened: {reason(error)}."
            if fault != self.broken.get(name):
                logging.getLogger("mixture_agents").warning("%s", fault)
            self.broken[name] = fault
        else:
            self.bandits[name] = bandit
            self.broken.pop(name, None)
            self._tasks.append(asyncio.create_task(bandit.run(self._drained)))
