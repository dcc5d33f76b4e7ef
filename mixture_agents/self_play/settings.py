"""The gin settings of self-play."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import gin

from mixture_agents.self_play.games.source import REGISTRY_ID, Game
from multi_component.annealing import check_number
from multi_component.errors import UserError, check_count

_MATCHMAKING = ("uniform", "pfsp", "nash")
_COUNTS = ("num_games", "save_steps", "swap_steps", "window", "time_horizon", "eval_games")
_LARGEST_WINDOW = 200  # Ratings are fitted in a time that grows with its cube.


@gin.configurable(module="mixture_agents")
@dataclasses.dataclass(frozen=True)
class SelfPlaySettings:
    """What a `SelfPlayExperiment` is made of. Every period is in moves, by any player.

    Attributes:
      agent: Makes any `TFAgent` from `(time_step_spec, action_spec)`, and `clock` if it takes
        one. Or a dict of those, by behaviour name.
      num_games: Games that run side by side. Evaluation opens at most as many again.
      save_steps: The moves between snapshots of the learner.
      swap_steps: The moves between choices of each game's next opponent.
      team_change: The moves between changes of the learning team; by default 5 `save_steps`.
        With 0, all teams learn at once.
      window: The snapshots that a pool keeps.
      play_against_latest_model_ratio: The share of opponents that are the latest policy. None is
        0.9, and if the bot must mix, its games against the pool then rate it but do not train it.
      random_opening_moves: The mean number of random moves that start a game against the latest
        policy. They are not learnt from. None is 3 among rivals who need not mix, and otherwise 0.
      initial_elo: The rating of the first snapshot, or of the first of a list of `opponents`.
      matchmaking: How the other opponents are sampled: "uniform", "pfsp" or "nash".
      learn_from_both_seats: Whether the latest policy is the live learner, whose moves are then
        learnt from too. Otherwise it is a copy made at the swap, as it is for a resting team.
      time_horizon: A player's moves after which they are handed to the agent, though the game
        goes on. A recurrent policy gets whole games.
      replay_steps: Rows kept for components that sample; by default a million, or 1 GiB.
      greedy: Whether the export takes its likeliest move. By default it does unless the bot must
        mix, which it must if rivals move simultaneously or have hidden information.
      export_average: The share of the run so far over which the exported weights are averaged.
        It evens out the circling of mixed strategies. 0 exports the last weights.
      eval_games: Games against random play in each evaluation during a run.
      game_arguments: Keywords for the game.
      teams: Each player's behaviour id; by default it is read from the player's name.
      max_game_moves: Where a game that has not ended is stopped, and decided by its returns.
      cooperative: Whether a PettingZoo game's players are partners. By default they are if random
        play always pays them alike.
      opponents: Fixed opponents, named as for `--opponent`. A dict gives each its rating, or None
        to have it fitted.
      play_against_fixed_ratio: The share of games against those.
    """

    agent: Any = None
    num_games: int = 64
    save_steps: int = 20_000
    swap_steps: int = 2_000
    team_change: int | None = None
    window: int = 10
    play_against_latest_model_ratio: float | None = 0.5
    initial_elo: float = 1200.0
    matchmaking: str = "uniform"
    learn_from_both_seats: bool = False
    time_horizon: int = 64
    replay_steps: int | None = None
    greedy: bool | None = None
    export_average: float = 0.0
    eval_games: int = 200
    game_arguments: Mapping[str, Any] | None = None
    teams: Mapping[str, str] | None = None
    max_game_moves: int = 10_000
    cooperative: bool | None = None
    opponents: Sequence[str] | Mapping[str, float | None] = ()
    play_against_fixed_ratio: float = 0.2
    random_opening_moves: float | None = 0.0

    def __post_init__(self) -> None:
        for name in _COUNTS:
            check_count(f"SelfPlaySettings.{name}", getattr(self, name))
        for name, least in (("team_change", 0), ("replay_steps", 1)):
            if (value := getattr(self, name)) is not None:
                check_count(f"SelfPlaySettings.{name}", value, minimum=least)
        check_number("SelfPlaySettings.window", self.window, 1, _LARGEST_WINDOW)
        check_number("SelfPlaySettings.initial_elo", self.initial_elo, lowest=-math.inf)
        check_number("SelfPlaySettings.export_average", self.export_average, highest=1.0)
        check_number(
            "SelfPlaySettings.play_against_fixed_ratio", self.play_against_fixed_ratio, highest=1.0
        )
        for name, most in (("play_against_latest_model_ratio", 1), ("random_opening_moves", 1000)):
            if (value := getattr(self, name)) is not None:
                check_number(f"SelfPlaySettings.{name}", value, highest=most)
        if self.matchmaking not in _MATCHMAKING:
            raise UserError(f"No matchmaking {self.matchmaking!r}: use {', '.join(_MATCHMAKING)}.")
        for name, kind, words in (
            ("learn_from_both_seats", bool, "True or False"),
            ("greedy", bool | None, "True, False or None"),
            ("cooperative", bool | None, "True, False or None"),
            ("opponents", list | tuple | Mapping, "a list or a dict"),
            ("game_arguments", Mapping | None, "a dict"),
            ("teams", Mapping | None, "a dict"),
        ):
            if not isinstance(value := getattr(self, name), kind):
                raise UserError(f"SelfPlaySettings.{name} must be {words}; got {value!r}.")
        if not all(isinstance(name, str) for name in self.opponents):
            raise UserError(f"SelfPlaySettings.opponents takes names; got {self.opponents!r}.")
        for name, rating in self.fixed_ratings.items():
            check_number(f"The rating of {name}", 0 if rating is None else rating, lowest=-math.inf)

    @property
    def fixed_ratings(self) -> dict[str, float | None]:
        """Each fixed opponent's rating by name, or None if it is to be fitted."""
        if isinstance(self.opponents, Mapping):
            return dict(sorted(self.opponents.items()))  # As a stored gin file has them.
        return dict.fromkeys(self.opponents) | dict.fromkeys(self.opponents[:1], self.initial_elo)

    def game(self, name: Any, stored: Game | None = None) -> Game:
        """Returns the named game. A user's module is looked for where the run first started."""
        if isinstance(name, str) and REGISTRY_ID.fullmatch(name) and "/" in name:
            name = f"pettingzoo:{name}"
        game = Game(name, dict(self.game_arguments or {}), self.teams, self.max_game_moves)
        if game.library == "openspiel" and self.cooperative is not None:
            raise UserError("SelfPlaySettings.cooperative is for PettingZoo: OpenSpiel states it.")
        if game.library == "pettingzoo" or self.opponents:
            game = dataclasses.replace(game, folder=(stored and stored.folder) or os.getcwd())
        is_known = bool(stored and stored.cooperative)
        cooperative = is_known if self.cooperative is None else self.cooperative
        return dataclasses.replace(game, cooperative=cooperative)
