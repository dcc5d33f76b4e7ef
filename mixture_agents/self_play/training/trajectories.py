"""Turns the interleaved moves of a game into each player's own trajectory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import PolicyStep, StepType, Trajectory

from mixture_agents.self_play.training.packer import allocate, grown

_flatten = tf.nest.flatten


class PlayerTrajectories:
    """Holds each player's moves in its present game, until they are delivered as a sequence.

    A move's successor is the same player's next turn, and its reward is all that came in between.
    A sequence ends with a boundary row, as a TF-Agents episode does. Each argument `players` is an
    array of player numbers.

    Args:
      spec: The `Trajectory` of one row.
      count: The number of players, in all games together.
      horizon: The moves after which a sequence is cut, to bootstrap from the next turn.
      deliver: A function that gets flat `[T, count, ...]` rows, the players whose sequences are
        complete, and their lengths.
    """

    def __init__(
        self,
        spec: Trajectory,
        count: int,
        horizon: float,
        deliver: Callable[[list[np.ndarray], np.ndarray, np.ndarray], None],
    ) -> None:
        self._spec, self._horizon, self._deliver = spec, horizon, deliver
        self._lengths = np.zeros(count, np.int64)
        self._set_storage(allocate(spec, 4, count))

    def add(
        self, players: np.ndarray, first: np.ndarray, observation: Any, step: PolicyStep
    ) -> None:
        """Records a move of each of `players`. `first` marks a player's first of the game."""
        rows, at = self._rows, (self._lengths[players], players)
        rows.step_type[at] = np.where(first, StepType.FIRST, StepType.MID)
        rows.next_step_type[at], rows.reward[at], rows.discount[at] = StepType.MID, 0, 1
        for leaf, value in zip(
            self._given_leaves, _flatten((observation, step.action, step.info)), strict=True
        ):
            leaf[at] = value
        self._lengths[players] += 1
        if self._lengths.max() >= len(rows.reward):  # There is always room for a boundary.
            self._set_storage([grown(leaf, 2 * len(leaf)) for leaf in self._leaves])
        if len(full := players[self._lengths[players] > self._horizon]):
            newest = [leaf[self._lengths[full] - 1, full] for leaf in self._leaves]
            self.stop(full)
            for leaf, value in zip(self._leaves, newest, strict=True):
                leaf[0, full] = value
            self._lengths[full] = 1

    def reward(self, rewards: np.ndarray) -> None:
        """Adds `[count]` rewards to each player's last move."""
        players = np.flatnonzero((rewards != 0) & (self._lengths > 0))
        self._rows.reward[self._lengths[players] - 1, players] += rewards[players]

    def finish(self, players: np.ndarray, terminated: np.ndarray, observation: Any) -> None:
        """Ends the players' games. `terminated` and `observation` have `count` rows."""
        players = players[self._lengths[players] > 0]
        at, last = (self._lengths[players], players), (self._lengths[players] - 1, players)
        self._rows.discount[last] = ~terminated[players]
        observed = _flatten(observation)
        for leaf, value in zip(self._given_leaves, observed, strict=False):
            leaf[at] = value[players]
        for leaf in self._given_leaves[len(observed) :]:  # Never learnt from, but it must be valid.
            leaf[at] = leaf[last]
        self._lengths[players] += 1
        self.stop(players)

    def stop(self, players: np.ndarray) -> None:
        """Delivers each player's sequence, with its newest row as the boundary."""
        complete = players[self._lengths[players] > 1]
        if len(complete):
            rows, lengths = self._rows, self._lengths[complete]
            at = lengths - 1, complete
            rows.next_step_type[lengths - 2, complete] = rows.step_type[at] = StepType.LAST
            rows.next_step_type[at], rows.reward[at], rows.discount[at] = StepType.FIRST, 0, 1
            self._deliver(self._leaves, complete, lengths)
        self.drop(players)

    def drop(self, players: np.ndarray) -> None:
        self._lengths[players] = 0

    def _set_storage(self, leaves: list[np.ndarray]) -> None:
        self._leaves = leaves
        self._rows = rows = tf.nest.pack_sequence_as(self._spec, leaves)
        self._given_leaves = _flatten((rows.observation, rows.action, rows.policy_info))
