"""Importing this module registers every gin name of `multi_component`."""

import multi_component
from multi_component.agents import stock  # noqa: F401
from multi_component.episodes import experiment  # noqa: F401
from multi_component.harness import settings  # noqa: F401

for _name in multi_component.__all__:
    getattr(multi_component, _name)
