"""Imports the user's games, scripts and rules, and explains their failures."""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from multi_component.errors import UserError, located


def import_module(name: str, folder: str | None, prefixes: Sequence[str] = ()) -> ModuleType:
    """Finds a dotted name or a `.py` file in `folder`, the working directory or Python's path."""
    folders = [folder, os.getcwd()] if folder else [os.getcwd()]
    names = [name, *(prefix + name.replace("/", ".") for prefix in prefixes)]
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
    library = "PettingZoo, " if prefixes else ""
    raise UserError(f"No module {name} in {library}the working directory or Python's path.")


def import_function(name: str, folder: str | None = None) -> Callable[..., Any]:
    """The one that `MODULE:FUNCTION` names."""
    module, _, attribute = name.rpartition(":")
    function = getattr(import_module(module, folder), attribute, None)
    if not callable(function):
        raise UserError(f"{module} has no function {attribute}.")
    return function


@contextlib.contextmanager
def failures_explained(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{name} failed with {located(error)}") from error
