"""Starts a service. What can be refused is refused before TensorFlow is waited for."""

import asyncio
import contextlib
import functools
import importlib.util
import socket
from collections.abc import Callable, Iterator

import filelock

from mixture_agents.api import process
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import Store
from mixture_agents.serving.trainer_process import TrainerProcess, make_trainer, show_warnings
from multi_component.errors import UserError
from multi_component.harness import storage


def serve(settings: ServiceSettings, announce: Callable[[str], None]) -> None:
    """Takes over the process, and returns once it has been asked to stop and has saved."""
    settings.check()
    if not all(map(importlib.util.find_spec, ("aiohttp", "prometheus_client"))):
        raise UserError('mixture-serve needs an extra: pip install "mixture-agents[serve]"')
    _check_port(settings)

    @functools.cache
    def start_tensorflow() -> None:
        process.start_tensorflow(False, settings.verbose)
        show_warnings(settings.verbose)

    is_new = settings.learn and not any(settings.run.checkpoints.glob("step_*"))
    if is_new:
        start_tensorflow()
        _save_empty_bandit(settings)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_held(settings))
        store = Store(settings.store_folder, settings.max_disk_mb * 1e6, settings.has_local_store)
        stack.callback(store.close)
        if settings.learn and not settings.run.policy.is_dir():  # A kill came before the first.
            start_tensorflow()
            _export(settings)
        if trainer := TrainerProcess(settings, make_trainer) if settings.learn else None:
            stack.callback(trainer.kill)
        start_tensorflow()
        if not is_new:
            _say_what_is_unused(settings, announce)
        from mixture_agents.serving.service import Service  # It imports TensorFlow.

        asyncio.run(Service(settings, store, trainer).serve(announce))


def _export(settings: ServiceSettings) -> None:
    from mixture_agents.bandits import bandit

    bandit.load(settings.run).save(settings.root_dir)


def _save_empty_bandit(settings: ServiceSettings) -> None:
    from mixture_agents.bandits.bandit import Bandit

    if settings.arms is None and not settings.items and not settings.candidates:
        raise UserError(f"{settings.run.root} has no checkpoint yet: finish it with --resume.")
    Bandit(settings.items or settings.arms).save(settings.root_dir)


def _say_what_is_unused(settings: ServiceSettings, announce: Callable[[str], None]) -> None:
    if settings.arms is not None or settings.items:
        announce(
            f"{settings.run.root} holds a run, which keeps its own arms. To change them, use "
            "mixture-train --resume --items."
        )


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
        storage.recover(settings.run.policy)
        yield
