"""Package attributes that import their module on first use, so `--help` needs no TensorFlow."""

import importlib
from collections.abc import Callable
from typing import Any

from multi_component import installs


def exports(
    package: str, names_by_module: dict[str, list[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Returns the package's `__getattr__`, `__dir__` and `__all__`."""
    homes = {name: module for module, names in names_by_module.items() for name in names}

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)
        except ModuleNotFoundError as error:
            if installs.is_full():
                raise
            raise ImportError(installs.remedy(name)) from error

    return get, lambda: sorted(homes), sorted(homes)
