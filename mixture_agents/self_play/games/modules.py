"""Finds the function that makes a PettingZoo game, in the library or in the user's own file."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import pettingzoo
from pettingzoo.env_registry import exceptions

from mixture_agents.self_play.games.source import REGISTRY_ID
from multi_component.errors import UserError
from multi_component.user_code import import_module

_FACTORIES = ("parallel_env", "env", "raw_env")  # A parallel step is the cheaper.
_FAMILIES = ("", "classic.", "butterfly.", "sisl.", "atari.")


def find_factory(title: str, folder: str | None) -> Callable[..., Any]:
    """`title` is an id in PettingZoo's registry, `MODULE` or `MODULE:FUNCTION`."""
    if REGISTRY_ID.fullmatch(title):
        return _registered(title)
    name, _, stated = title.partition(":")
    module = import_module(name, folder, [f"pettingzoo.{family}" for family in _FAMILIES])
    for attribute in [stated] if stated else _FACTORIES:
        if callable(factory := getattr(module, attribute, None)):
            return factory
    classes = [
        member
        for _, member in inspect.getmembers(module, inspect.isclass)
        if issubclass(member, pettingzoo.AECEnv | pettingzoo.ParallelEnv)
        and member.__module__ == module.__name__
    ]
    if len(classes) == 1 and not stated:
        return classes[0]
    raise UserError(
        f"{name} has no {stated or 'env or parallel_env'}() to make the game. To name a function "
        f"or a class, write pettingzoo:{name}:NAME."
    )


def _registered(title: str) -> Callable[..., Any]:
    for kind in ("parallel", "aec"):
        with contextlib.suppress(exceptions.PettingZooRegistryError):
            pettingzoo.spec(kind, title)
            return functools.partial(pettingzoo.make, kind, title)
    raise UserError(f"PettingZoo's registry has no {title}. An id is like classic/tictactoe-v3.")
