"""Finds the function that makes a PettingZoo game, in the library or in the user's own file."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import pettingzoo

from multi_component.errors import UserError, located

_FACTORIES = ("parallel_env", "env", "raw_env")  # A parallel step is the cheaper.
_FAMILIES = ("", "classic.", "butterfly.", "sisl.", "atari.")


def find_factory(title: str, folder: str | None) -> Callable[..., Any]:
    """`title` is `MODULE` or `MODULE:FUNCTION`, and a module is a dotted name or a `.py` file."""
    name, _, stated = title.partition(":")
    module = _import(name, [folder, os.getcwd()] if folder else [os.getcwd()])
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


def _import(name: str, folders: list[str]) -> ModuleType:
    names = [name, *(f"pettingzoo.{family}{name.replace('/', '.')}" for family in _FAMILIES)]
    if name.endswith(".py"):
        paths = [Path(folder, Path(name).expanduser()) for folder in folders]
        path = next(filter(Path.is_file, paths), None)
        names, folders = ([path.stem], [str(path.parent)]) if path else ([], [])
    # An installed command has not the working directory on its path, as `python` has.
    sys.path[:0] = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    importlib.invalidate_caches()
    for candidate in names:
        try:
            return importlib.import_module(candidate)
        except Exception as error:  # Importing runs the user's code.
            missing = isinstance(error, ModuleNotFoundError) and error.name
            if not (missing and f"{candidate}.".startswith(f"{missing}.")):
                raise UserError(f"Importing {name} failed with {located(error)}") from error
    raise UserError(f"No module {name} in PettingZoo, the working directory or Python's path.")
