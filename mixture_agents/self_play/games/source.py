"""Opens a batch of games from the game's name."""

import dataclasses
import importlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from mixture_agents.self_play.games.batch import GameBatch
from multi_component.errors import UserError, check_count

REGISTRY_ID = re.compile(r"(\w+/)?\w+-v\d+")
# Prefix: (the library's module, our module, our class).
_LIBRARIES = {
    "openspiel": ("pyspiel", "open_spiel", "OpenSpielGames"),
    "pettingzoo": ("pettingzoo", "petting_zoo", "PettingZooGames"),
}


@dataclasses.dataclass(frozen=True)
class Game:
    """All that it takes to open a game. It holds JSON values only, so it pickles and is stored.

    Attributes:
      name: `openspiel:GAME` or `pettingzoo:MODULE`. An id in PettingZoo's registry can stand
        for the module.
      arguments: Keywords for the game.
      teams: Each player's behaviour id; None reads the players' names.
      max_moves: Where a game that has not ended is stopped, and decided by the returns so far.
      folder: Where to look for a user's module, before the working directory.
      cooperative: Whether a PettingZoo game's players are partners. OpenSpiel says so itself.
    """

    name: str
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    teams: Mapping[str, str] | None = None
    max_moves: int = 10_000
    folder: str | None = None
    cooperative: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.library not in _LIBRARIES or not self.title:
            raise UserError(
                "Self-play needs a game, as in --env=openspiel:tic_tac_toe or "
                f"--env=pettingzoo:MODULE; got {self.name!r}."
            )
        try:
            json.dumps([self.arguments, self.teams])
        except TypeError as error:
            raise UserError(
                f"A game's arguments are stored with the run, and so must be plain values: {error}."
            ) from error
        check_count("SelfPlaySettings.max_game_moves", self.max_moves)

    @property
    def library(self) -> str:
        return self.name.partition(":")[0]

    @property
    def title(self) -> str:
        return self.name.partition(":")[2].strip()

    @property
    def rules(self) -> str:
        """The name with the arguments and teams, written alike before and after it is stored."""
        stated = [json.loads(json.dumps(part)) for part in (self.arguments, self.teams) if part]
        return " ".join([self.name, *(json.dumps(part, sort_keys=True) for part in stated)])

    def open(self, size: int, seed: int | Sequence[int], *, shown: bool = False) -> GameBatch:
        """Returns `size` games. `shown` says that a person will look at them."""
        library, module, name = _LIBRARIES[self.library]
        try:
            importlib.import_module(library)
        except ImportError as error:
            raise UserError(
                f'{self.name} needs {error.name}: pip install "mixture-agents[games]"'
            ) from error
        games = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        return games(self, size, seed, shown)
