"""The part of a model that belongs to single arms. Its size is bounded, whatever the catalogue."""

from typing import Any

import numpy as np

from mixture_agents.bandits.models.reward_model import Copyable, padded

IDLE_ROWS = 262_144  # An arm that is not played in as many rows is forgotten.
_MOST_WITH_SLOPES, _LEAST_ROWS_FOR_SLOPES = 256, 4


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each in sorted `keys`, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1)


class OwnEffects(Copyable):
    """Each played arm has a bias. The most played also have a slope for each context feature.

    Attributes:
      keys: `[A]`, sorted.
      rows: `[A]`, how often each was played lately.
      played_at: `[A]`, the count of all rows when each was last played.
      biases: `[2, A, 1]` beliefs.
      slope_keys: `[R]`, sorted.
      slopes: `[2, R, D]` beliefs.
    """

    keys: np.ndarray
    rows: np.ndarray
    played_at: np.ndarray
    biases: np.ndarray
    slope_keys: np.ndarray
    slopes: np.ndarray

    def __init__(self) -> None:
        self.keys, self.played_at, self.slope_keys = (np.zeros(0, np.int64) for _ in range(3))
        self.rows, self.biases, self.slopes = np.zeros(0), np.zeros((2, 0, 1)), np.zeros((2, 0, 0))

    def admit(self, played: np.ndarray, now: int, width: int) -> None:
        """Makes room for `[N]` played arms, and for `width` context features."""
        keys, counts = np.unique(played, return_counts=True)
        if len(new := keys[find(self.keys, keys) < 0]):
            at = np.searchsorted(self.keys, new)
            self.keys, self.biases = np.insert(self.keys, at, new), np.insert(self.biases, at, 0, 1)
            self.rows, self.played_at = (np.insert(v, at, 0) for v in (self.rows, self.played_at))
        at = find(self.keys, keys)
        self.rows[at] += counts
        self.played_at[at] = now
        if width:
            self._choose_slopes(keys[self.rows[at] >= _LEAST_ROWS_FOR_SLOPES], width)

    def age(self, rows: int, now: int) -> None:
        """Forgets idle arms, and lets those that are played now catch up with earlier ones."""
        self.rows *= np.exp(-rows / IDLE_ROWS)
        self.keep(self.played_at > now - IDLE_ROWS)

    def keep(self, kept: np.ndarray) -> None:
        """Forgets the arms at which `[A]` `kept` is false."""
        if not kept.all():
            self.keys, self.rows, self.played_at = (
                self.keys[kept],
                self.rows[kept],
                self.played_at[kept],
            )
            self.biases, left = self.biases[:, kept], find(self.keys, self.slope_keys) >= 0
            self.slope_keys, self.slopes = self.slope_keys[left], self.slopes[:, left]

    def fade(self, factor: float) -> None:
        self.biases *= factor
        self.slopes *= factor

    def get_state(self) -> dict[str, Any]:
        return vars(self)

    def _choose_slopes(self, wanted: np.ndarray, width: int) -> None:
        """An arm that has slopes keeps them until another has twice its rows."""
        keys = np.union1d(self.slope_keys, wanted)
        held = find(self.slope_keys, keys)
        claims = self.rows[find(self.keys, keys)] * (1 + (held >= 0))
        kept = np.sort(np.argsort(-claims, kind="stable")[:_MOST_WITH_SLOPES])
        with_blank = padded(self.slopes, 2, len(self.slope_keys) + 1, width)
        self.slope_keys, self.slopes = keys[kept], with_blank[:, held[kept]]
