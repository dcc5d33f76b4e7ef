"""Packs sequences of experience end to end, so that they look like a batch of environments."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory

from multi_component.python_state import PythonState


class SequencePacker(PythonState):
    """A queue of `[time, width]` experience. Each sequence stays whole, in one of `width` slots.

    Args:
      spec: The `Trajectory` of one row.
      width: The number of slots, which the agent sees as environments.
      block: The time steps that `front` returns.
    """

    def __init__(self, spec: Trajectory, width: int, block: int) -> None:
        self._block = block
        self._leaves = allocate(spec, 2 * block, width)  # The first is `step_type`.
        self._start = 0
        self._ends = np.zeros(width, np.int64)

    def put(self, leaves: list[np.ndarray], players: np.ndarray, lengths: np.ndarray) -> None:
        """Appends `leaf[:length, player]` for each player, the longest to the emptiest slots."""
        self._make_room(int(lengths.max()) * -(-len(players) // len(self._ends)))
        order, width = np.argsort(-lengths, kind="stable"), len(self._ends)
        players, lengths = players[order], lengths[order]
        emptiest = np.argsort(self._ends, kind="stable")
        rounds = np.append(lengths, np.zeros(-len(lengths) % width, np.int64)).reshape(-1, width)
        ends = self._ends[emptiest] + rounds.cumsum(0)
        self._ends[emptiest] = ends[-1]

        sequence = np.repeat(np.arange(len(players)), lengths)
        within = np.arange(len(sequence)) - (lengths.cumsum() - lengths)[sequence]
        source = within, players[sequence]
        target = (ends - rounds).ravel()[sequence] + within, emptiest[sequence % width]
        for own, leaf in zip(self._leaves, leaves, strict=True):
            own[target] = leaf[source]

    def step_counts(self) -> np.ndarray:
        """Counts the rows that are not boundaries, in each time step that every slot has."""
        return (self._leaves[0][self._start : self._ends.min()] != StepType.LAST).sum(1)

    def front(self) -> list[np.ndarray]:
        """Returns the oldest `[block, width, ...]` rows. Incomplete time steps mean nothing."""
        return [leaf[self._start : self._start + self._block] for leaf in self._leaves]

    def discard(self, steps: int) -> None:
        self._start += steps

    def get_state(self) -> dict[str, Any]:
        rows = [leaf[self._start : self._ends.max()] for leaf in self._leaves]
        return {"rows": rows, "ends": self._ends - self._start}

    def set_state(self, state: dict[str, Any]) -> None:
        self._start, self._ends = 0, state["ends"]
        self._leaves = [grown(leaf, len(leaf) + self._block) for leaf in state["rows"]]

    def _make_room(self, steps: int) -> None:
        if self._ends.max() + steps + self._block > len(self._leaves[0]):
            waiting = self.get_state()
            size = max(len(self._leaves[0]), 2 * (waiting["ends"].max() + steps + self._block))
            self._leaves = [grown(leaf, size) for leaf in waiting["rows"]]
            self._start, self._ends = 0, waiting["ends"]


def allocate(spec: Any, *outer: int) -> list[np.ndarray]:
    """Returns zeros of `[*outer, ...]` for each leaf of the spec."""
    return [np.zeros((*outer, *s.shape), s.dtype.as_numpy_dtype) for s in tf.nest.flatten(spec)]


def grown(array: np.ndarray, length: int) -> np.ndarray:
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer
