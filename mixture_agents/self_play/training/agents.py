"""Builds the agent of each behaviour."""

import functools
from collections.abc import Mapping
from typing import Any

from tf_agents.agents import TFAgent

from mixture_agents.self_play.games.batch import GameBatch
from mixture_agents.self_play.metadata import specs_of
from multi_component.annealing import RunClock
from multi_component.episodes import assembly
from multi_component.errors import UserError
from multi_component.signatures import call_with_accepted


def build_agent(stated: Any, games: GameBatch, behaviour: int, clock: RunClock) -> TFAgent:
    """`stated` is `SelfPlaySettings.agent`. A factory gets `clock` and `board_shape` if it asks."""
    own = games.roster.behaviours[behaviour]
    if isinstance(stated, Mapping) and own.name not in stated:
        raise UserError(f"SelfPlaySettings.agent has no entry for the behaviour {own.name!r}.")
    factory = stated[own.name] if isinstance(stated, Mapping) else stated
    if callable(factory):
        factory = functools.partial(
            call_with_accepted, factory, clock=clock, board_shape=games.board_shape
        )
    return assembly.build_agent(factory, *specs_of(own), clock)
