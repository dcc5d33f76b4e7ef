"""The running process: it listens until it is asked to stop, and then has every bandit saved."""

import asyncio
import contextlib
import functools
import gc
import os
import signal
import threading
from collections.abc import Callable

from aiohttp import web

from mixture_agents.serving.faults import SAVING, TRAINER
from mixture_agents.serving.home import Home
from mixture_agents.serving.hosting import Hosting
from mixture_agents.serving.routes import Routes
from mixture_agents.serving.settings import ServiceSettings
from multi_component.errors import UserError

_EXIT_SECONDS = 0.5  # That the system takes to end the process.
_DRAIN_SHARE = 0.2  # Of the time to stop in.
_NOTHING_LOST = "What was acknowledged is stored, for the next start."
_NO_REPORT = "the run is saved, but its report and any export were not ready"


async def serve(settings: ServiceSettings, home: Home, announce: Callable[[str], None]) -> None:
    """Until SIGTERM or Ctrl-C. Then it answers what is waiting, and has the trainers save."""
    stopping, saved = asyncio.Event(), threading.Event()
    stop = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, stopping.set)
    with contextlib.closing(Hosting(settings, home)) as hosting:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stopping.is_set() or stop())
        await hosting.start()
        runner = await _listen(settings, hosting, announce)
        await stopping.wait()
        _exit_within(settings.stop_within, saved)
        await runner.cleanup()
        await hosting.stop()
        for bandit in hosting.bandits.values():
            for fault in filter(None, map(bandit.faults.by_part.get, (TRAINER, SAVING))):
                raise UserError(f"{bandit.faults.prefix}{fault} {_NOTHING_LOST}")
        saved.set()
        gc.disable()  # The export's import makes millions of objects, which last to the end.
        hosting.bandits[""].report()
        gc.freeze()


async def _listen(
    settings: ServiceSettings, hosting: Hosting, announce: Callable[[str], None]
) -> web.AppRunner:
    application, drain = (
        Routes(settings, hosting).application(),
        _DRAIN_SHARE * settings.stop_within,
    )
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=drain)
    await runner.setup()
    await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
    host, port = runner.addresses[0][:2]
    announce(f"Serving {settings.place} on http://{f'[{host}]' if ':' in host else host}:{port}")
    return runner


def _exit_within(seconds: float, saved: threading.Event) -> None:
    """Ends the process as a kill would, which is safe, whatever it is stuck in."""
    errors = os.dup(2)  # The export mutes the usual one.

    def give_up() -> None:
        late, is_saved = f"in the {seconds:g} seconds of --stop_within", saved.is_set()
        line = f"Warning: {_NO_REPORT} {late}: write them with mixture-train --resume."
        line = line if is_saved else f"Error: It had not saved {late}. {_NOTHING_LOST}"
        try:
            os.write(errors, f"{line}\n".encode())
        finally:
            os._exit(int(not is_saved))

    timer = threading.Timer(max(seconds - _EXIT_SECONDS, seconds / 2), give_up)
    timer.daemon = True
    timer.start()
