"""Decides who acts. The names listed here are the public interface."""

from multi_component import lazy

__getattr__, __dir__, __all__ = lazy.exports(
    __name__,
    {},
)
