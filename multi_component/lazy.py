"""Package attributes that import their module on first use, so `--help` needs no TensorFlow."""

import importlib
from collections.abc import Callable
from typing import Any


def exports(
    package: str, names_by_module: dict[str, list[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Returns the package's `__getattr__`, `__dir__` and `__all__`."""
    homes = {name: module for module, names in names_by_module.items() for name in names}

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return get, lambda: sorted(homes), sorted(homes)
