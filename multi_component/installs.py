"""Tells the full install from the light one, which has no TensorFlow."""

import functools
import importlib.util

from multi_component.errors import UserError


@functools.cache
def is_full() -> bool:
    return all(map(importlib.util.find_spec, ("tensorflow", "tf_agents")))


def remedy(what: str) -> str:
    return (
        f"{what} needs TensorFlow and TF-Agents, which the light install leaves out: install "
        "mixture-agents in the place of mixture-agents-light, with Python 3.11."
    )


def extra(name: str) -> str:
    """The command that adds an extra to this install."""
    return f'pip install "mixture-agents{"" if is_full() else "-light"}[{name}]"'


def require_full(what: str) -> None:
    if not is_full():
        raise UserError(remedy(what))
