"""Starts a service. What can be refused is refused before anything is written."""

import asyncio
import contextlib
import importlib.util
import logging
import socket
import sys
from collections.abc import Callable, Iterator

import filelock

from mixture_agents.api import process
from mixture_agents.bandits import bandit as bandits
from mixture_agents.bandits.models import blas
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import Store
from multi_component import installs
from multi_component.errors import UserError

_SWITCH_SECONDS = 0.0005  # How long a request's thread may wait for the trainer's, each time.


def serve(settings: ServiceSettings, announce: Callable[[str], None]) -> None:
    """Takes over the process, and returns once it has been asked to stop and has saved."""
    settings.check()
    if not all(map(importlib.util.find_spec, ("aiohttp", "prometheus_client"))):
        raise UserError(f"mixture-serve needs an extra: {installs.extra('serve')}")
    from mixture_agents.serving.service import Service  # It imports those.

    _check_port(settings)
    process.prepare(gpu=False, verbose=settings.verbose)
    _show_warnings(settings.verbose)
    sys.setswitchinterval(_SWITCH_SECONDS)
    if settings.learn and not any(settings.run.checkpoints.glob("step_*")):
        _save_empty_bandit(settings)
    elif settings.arms is not None or settings.items:
        announce(
            f"{settings.run.root} holds a run, which keeps its own arms. To change them, use "
            "mixture-train --resume --items."
        )
    with _held(settings), blas.one_thread():
        store = Store(settings.store_folder, settings.max_disk_mb * 1e6)
        with contextlib.closing(store):
            asyncio.run(Service(settings, store).serve(announce))


def _show_warnings(verbose: bool) -> None:
    """Prints what a `Bandit` distrusts or cannot learn, and if `verbose`, what is new to it."""
    logger, handler = logging.getLogger("mixture_agents"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if verbose else logging.WARNING)
    logger.propagate = False


def _save_empty_bandit(settings: ServiceSettings) -> None:
    if settings.arms is None and not settings.items and not settings.candidates:
        raise UserError(f"{settings.run.root} has no checkpoint yet: finish it with --resume.")
    bandit = bandits.Bandit(settings.items or settings.arms)
    bandits.save(bandit, settings.root_dir, force=False, export=False, is_whole=False)


def _check_port(settings: ServiceSettings) -> None:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}"
        ) from error


@contextlib.contextmanager
def _held(settings: ServiceSettings) -> Iterator[None]:
    """A store has one service, and a run one that learns."""
    folders = {settings.store_folder: "another service: give this one its own --store"}
    if settings.learn:
        folders[settings.run.serving] = "a service that learns: give this one --learn=false"
    with contextlib.ExitStack() as stack:
        for folder, other in reversed(folders.items()):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
            except filelock.Timeout:
                raise UserError(f"{folder} is in use by {other}.") from None
        yield
