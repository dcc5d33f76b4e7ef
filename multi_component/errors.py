"""Failures that the user can mend, and that the commands print as one line."""

import numbers
import traceback
from collections.abc import Collection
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


def raised_in(error: BaseException, packages: Collection[str]) -> bool:
    """Whether the line that raised the error is in one of these top-level packages."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(f.f_globals.get("__name__", "").partition(".")[0] in packages for f in frames[-1:])


def located(error: BaseException) -> str:
    """Describes an error in the user's code by its type and its last line outside the libraries.

    A `SyntaxError` names its place itself.
    """
    frames = [] if isinstance(error, SyntaxError) else traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if "site-packages" not in f.filename and f.filename[0] != "<"]
    place = "".join(f" ({f.filename}, line {f.lineno})" for f in (own or frames)[-1:])
    return f"{type(error).__name__}: {cause(error)}{place}"
