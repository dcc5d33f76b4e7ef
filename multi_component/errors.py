"""Failures that the user can mend, and that the commands print as one line."""

import numbers
from typing import Any


class UserError(ValueError):
    """Bad input or settings. The message names the cause and, where there is one, the remedy."""


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    """Refuses anything but a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < minimum:
        raise UserError(f"{name} must be a whole number, {minimum} or more; got {value!r}.")


def cause(error: BaseException) -> str:
    """The error's message on one line, without the call stack that gin appends."""
    return " ".join(str(error).split("In call to configurable")[0].split())
