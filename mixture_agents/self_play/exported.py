"""A self-play run's export as a player that acts on one observation at a time."""

import functools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.self_play.bots.bot import behaviour_folders
from mixture_agents.self_play.games.legal_actions import as_mask
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.metadata import SelfPlayMetadata
from multi_component.episodes.exported import ExportedPolicy
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory
from multi_component.policies.observations import split_mask


class ExportedBot:
    """A trained bot for one player, as `mixture_agents.load` returns it for a self-play run.

    A recurrent bot keeps its state from one call of `act` to the next. Call `reset` before each
    game, and load a bot for each player.

    Args:
      game: The game that the run learnt.
      folders: Each behaviour's export, by name.

    Raises:
      ValueError: An export is damaged.

    Example:
      >>> import mixture_agents
      >>> import pyspiel
      >>> _ = mixture_agents.train(
      ...     "runs/bot", gin_file="self_play.gin", env="openspiel:tic_tac_toe", steps=1
      ... )
      >>> bot = mixture_agents.load("runs/bot")
      >>> state = pyspiel.load_game("tic_tac_toe").new_initial_state()
      >>> int(bot.act(state)) in state.legal_actions()
      True
    """

    def __init__(self, game: Game, folders: Mapping[str, Path]) -> None:
        self._game, self._folders = game, dict(folders)
        self._policies = {name: ExportedPolicy(folder) for name, folder in folders.items()}

    @property
    def behaviours(self) -> list[str]:
        """The behaviours' names if the teams differ, and otherwise an empty list."""
        return [name for name in self._folders if name]

    def for_behaviour(self, name: str) -> "ExportedBot":
        """Chooses the team to play for, in a game whose teams differ.

        Args:
          name: One of `behaviours`.

        Returns:
          A new bot, with a state of its own, that plays that behaviour alone.

        Raises:
          ValueError: The bot has no such behaviour.
        """
        if name not in self.behaviours:
            known = f"has {', '.join(self.behaviours)}" if self.behaviours else "plays every seat"
            raise UserError(f"The bot has no behaviour {name!r}: it {known}.")
        return ExportedBot(self._game, {name: self._folders[name]})

    def reset(self) -> None:
        """Starts a new game: a recurrent bot forgets what it has seen."""
        for policy in self._policies.values():
            policy.reset()

    def act(self, observation: Any, legal_actions: Any = None, *, player: int | None = None) -> Any:
        """Chooses a move.

        If the teams differ, it plays the behaviour of `for_behaviour`, or that of the OpenSpiel
        player, or else the only one that the observation fits.

        Args:
          observation: For a PettingZoo game, the player's observation as the game gives it. For
            an OpenSpiel game, the `pyspiel.State`; or the game's own tensor, with `player`; or the
            export's input, which is that tensor encoded.
          legal_actions: A mask with a flag for each action, or the ids of the legal actions, as
            OpenSpiel lists them. With two actions, `[0, 1]` could be either. It counts as ids
            only if it is a Python list and the game is OpenSpiel's. By default the legal actions
            are those of the state or of the observation's own mask, and without one, all.
          player: The OpenSpiel player to move for. By default it is the state's current player.

        Returns:
          The action, as a NumPy scalar or array.

        Raises:
          ValueError: The observation or the legal actions do not fit the game, the player has no
            move, or the behaviour is ambiguous. The bot's state is then unchanged.
        """
        names = list(self._policies)
        if _is_openspiel_state(observation) or player is not None:
            observation, player = self._encode(observation, player)
            roster = self._games.roster
            if len(names) > 1:
                names = [roster.behaviours[roster.behaviour_of(roster.sides[player])].name]
        policy = self._policies[self._choose(names, observation)]
        if self._game.library == "openspiel":
            self._check_encoded(policy, observation)
        mask_spec = split_mask(policy.observation_spec)[1]
        if legal_actions is not None and mask_spec is not None and not policy.action_spec.shape:
            first_id, prefer_ids = policy.action_spec.minimum, self._game.library == "openspiel"
            legal_actions = as_mask(legal_actions, mask_spec.shape[0], int(first_id), prefer_ids)
        return policy.act(observation, legal_actions)

    @functools.cached_property
    def _games(self) -> Any:
        """Opened only when needed, so that a bot acts where its game is not installed."""
        return self._game.open(1, 0)

    def _encode(self, observation: Any, player: int | None) -> tuple[dict[str, np.ndarray], int]:
        if self._game.library != "openspiel":
            raise UserError(f"A state or a player is for OpenSpiel, and this is {self._game.name}.")
        return self._games.encoder.encode_one(observation, player)

    def _choose(self, names: list[str], observation: Any) -> str:
        if len(names) > 1:
            names = [name for name in names if _fits(self._policies[name], observation)]
        if len(names) != 1:
            raise UserError(
                f"The teams differ, and the observation fits {'several' if names else 'none'}: "
                f"call for_behaviour with one of {self.behaviours}."
            )
        return names[0]

    def _check_encoded(self, policy: ExportedPolicy, observation: Any) -> None:
        if not _fits(policy, observation):
            raise UserError(
                "Give the OpenSpiel state, or its tensor with player=N, or an encoded observation "
                f"of the shape {policy.observation_spec['observation'].shape}."
            )


def load(run: RunDirectory) -> ExportedBot:
    """Loads the bot of a self-play run."""
    return ExportedBot(SelfPlayMetadata.of_run(run).game, behaviour_folders(run.exported()))


def _is_openspiel_state(observation: Any) -> bool:
    pyspiel = sys.modules.get("pyspiel")  # If it was never imported, there can be no state.
    return pyspiel is not None and isinstance(observation, pyspiel.State)


def _fits(policy: ExportedPolicy, observation: Any) -> bool:
    return _shapes(policy.observation_spec) == _shapes(observation)


def _shapes(nest: Any) -> Any:
    """Returns the shapes of an observation or its spec, without the mask and its wrapping."""
    nest = split_mask(nest)[0]
    if isinstance(nest, Mapping):
        shapes = {key: _shapes(part) for key, part in nest.items()}
        return shapes["observation"] if shapes.keys() == {"observation"} else shapes
    if isinstance(nest, tuple | list):
        parts = [_shapes(part) for part in nest]
        is_array = all(isinstance(part, tuple) and part == parts[0] for part in parts)
        return (len(parts), *(parts[0] if parts else ())) if is_array else parts
    return tuple(np.shape(nest))
