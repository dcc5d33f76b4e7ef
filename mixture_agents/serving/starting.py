"""Starts a service. What can be refused is refused before anything is written."""

import asyncio
import contextlib
import importlib.util
import logging
import socket
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from mixture_agents.api import process
from mixture_agents.bandits.models import blas
from mixture_agents.serving.home import Home
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.sqlite.home import FolderHome
from multi_component import installs
from multi_component.errors import UserError

if TYPE_CHECKING:
    from mixture_agents.serving.postgres.home import PostgresHome

_SWITCH_SECONDS = 0.0005  # How long a request's thread may wait for the trainer's, each time.


def serve(settings: ServiceSettings, announce: Callable[[str], None]) -> None:
    """Takes over the process, and returns once it has been asked to stop and has saved."""
    settings.check()
    if not all(map(importlib.util.find_spec, ("aiohttp", "prometheus_client"))):
        raise UserError(f"mixture-serve needs an extra: {installs.extra('serve')}")
    from mixture_agents.serving import service  # It imports those.

    _check_port(settings)
    prepare_process(settings.verbose)
    sys.setswitchinterval(_SWITCH_SECONDS)
    with contextlib.closing(home_of(settings)) as home:
        home.prepare(announce)
        with blas.one_thread():
            asyncio.run(service.serve(settings, home, announce))


def home_of(settings: ServiceSettings) -> Home:
    return postgres_home(settings) if settings.database else FolderHome(settings)


def postgres_home(settings: ServiceSettings) -> "PostgresHome":
    if not settings.database:
        raise UserError("That needs the database, as --store=postgresql://USER@HOST/DATABASE.")
    if not importlib.util.find_spec("psycopg"):
        raise UserError(f"PostgreSQL needs an extra: {installs.extra('postgres')}")
    from mixture_agents.serving.postgres.home import PostgresHome  # It imports that.

    return PostgresHome(settings)


def prepare_process(verbose: bool) -> None:
    """Prints what a `Bandit` distrusts or cannot learn, and if `verbose`, what is new to it."""
    process.prepare(gpu=False, verbose=verbose)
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
