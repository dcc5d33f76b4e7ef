"""Starts a service. What can be refused is refused before anything is written."""

import asyncio
import importlib.util
import logging
import socket
import sys
from collections.abc import Callable

from mixture_agents.api import process
from mixture_agents.bandits.models import blas
from mixture_agents.serving import hosted
from mixture_agents.serving.settings import ServiceSettings
from multi_component import installs
from multi_component.errors import UserError

_SWITCH_SECONDS = 0.0005  # How long a request's thread may wait for the trainer's, each time.


def serve(settings: ServiceSettings, announce: Callable[[str], None]) -> None:
    """Takes over the process, and returns once it has been asked to stop and has saved."""
    settings.check()
    if not all(map(importlib.util.find_spec, ("aiohttp", "prometheus_client"))):
        raise UserError(f"mixture-serve needs an extra: {installs.extra('serve')}")
    from mixture_agents.serving import service  # It imports those.

    _check_port(settings)
    process.prepare(gpu=False, verbose=settings.verbose)
    _show_warnings(settings.verbose)
    sys.setswitchinterval(_SWITCH_SECONDS)
    if settings.learn and not any(settings.run.checkpoints.glob("step_*")):
        if settings.arms is None and not settings.items and not settings.candidates:
            raise UserError(f"{settings.run.root} has no checkpoint yet: finish it with --resume.")
        hosted.create(settings, settings.items or settings.arms, settings.unit)
    elif settings.arms is not None or settings.items:
        announce(f"{settings.run.root} keeps its own arms. To change them, use PUT /v1/arms.")
    with blas.one_thread():
        asyncio.run(service.serve(settings, announce))


def _show_warnings(verbose: bool) -> None:
    """Prints what a `Bandit` distrusts or cannot learn, and if `verbose`, what is new to it."""
    logger, handler = logging.getLogger("mixture_agents"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if verbose else logging.WARNING)
    logger.propagate = False


def _check_port(settings: ServiceSettings) -> None:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}"
        ) from error
