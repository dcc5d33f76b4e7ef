"""Calls a user's factory with only the extras that it asks for."""

import inspect
from collections.abc import Callable
from typing import Any


def call_with_accepted(function: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    """Calls `function` with `arguments`, and those of `offered` that its signature names."""
    # gin wraps a class's constructor, and hides its signature behind a metaclass.
    inspected = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    named = inspect.signature(inspected).parameters
    return function(*arguments, **{key: v for key, v in offered.items() if key in named})
