"""A cached property that takes no lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class cached_property(Generic[_T]):
    """Threads that ask at once may each work it out, and all get the first value.

    In Python 3.11, that of `functools` has one lock for all instances. So a thread that decides
    would wait for one that learns, and a process that is forked meanwhile would wait for ever.
    """

    def __init__(self, function: Callable[[Any], _T]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> _T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._name, self._function(instance))
