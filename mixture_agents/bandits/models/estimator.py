"""The NumPy side of a sub-agent: it learns from rows, and gives the arrays that acting needs."""

import abc
import itertools
import zlib
from typing import Any, NamedTuple

import numpy as np

from multi_component.python_state import PythonState

_MOST_LOSS = 1e6  # Keeps a wild reward's finite in float32.


class Batch(NamedTuple):
    """N decisions of positive weight: `[N, D]` float32 features, and `[N]` of the rest."""

    features: np.ndarray
    arm: np.ndarray
    reward: np.ndarray
    weight: np.ndarray

    def take(self, rows: Any) -> "Batch":
        return Batch(*(values[rows] for values in self))


class Estimator(PythonState):
    """Learns each arm's reward. Call `resize`, then `learn` and read `parameters` in any order.

    Attributes:
      parameters: The arrays that acting needs, by name. Predictions from them are standardised:
        `parameters["units"]` holds the offset and the scale that turn them into rewards.
      groups: The group of each feature that has been described.
      width: One more than the last feature that was ever not 0.
    """

    def __init__(self) -> None:
        self.parameters: dict[str, np.ndarray] = {}
        self.groups: np.ndarray = np.zeros(0, np.int64)
        self.width = 0

    @abc.abstractmethod
    def resize(self, arms: int) -> None:
        """Makes room for more arms. With the same number, it changes nothing."""

    @abc.abstractmethod
    def learn(self, batch: Batch) -> None:
        """Takes in rows. `parameters` may follow only once enough of them have come."""

    @abc.abstractmethod
    def predict(self, features: np.ndarray, arm: np.ndarray) -> np.ndarray:
        """`[N]` standardised means of the given arms, for `[N, width]` features."""

    def loss(self, batch: Batch) -> float:
        """The mean squared error over the rewards' variance; 0 until rewards have varied."""
        offset, scale = self.parameters["units"]
        if not scale:
            return 0.0
        predicted = self.predict(batch.features[:, : self.width], batch.arm)
        return self.bounded_mean(((batch.reward - offset) / scale - predicted) ** 2, batch.weight)

    @staticmethod
    def bounded_mean(squares: np.ndarray, weight: np.ndarray) -> float:
        return float(np.minimum(squares, _MOST_LOSS) @ weight / weight.sum())

    def in_use(self, batch: Batch) -> Batch:
        """The batch without the trailing features that have always been 0."""
        (new,) = np.nonzero(batch.features[:, self.width :].any(axis=0))
        self.width += int(new[-1]) + 1 if len(new) else 0
        return batch._replace(features=batch.features[:, : self.width])

    def feature_groups(self) -> np.ndarray:
        """`[width]` groups that count from 0. A feature that was not described is alone."""
        known = self.groups[: self.width]
        alone = known.max(initial=0) + 1 + np.arange(self.width - len(known))
        return np.unique(np.concatenate([known, alone]), return_inverse=True)[1]

    def get_state(self) -> Any:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def set_state(self, state: Any) -> None:
        self.__dict__.update(state)

    def serialize(self) -> bytes:
        return zlib.compress(super().serialize(), level=1)

    def deserialize(self, string_value: bytes) -> None:
        super().deserialize(zlib.decompress(string_value))


def padded(values: np.ndarray, *shape: int) -> np.ndarray:
    """`values` with zeros appended, so that its leading axes are at least as long as `shape`."""
    missing = [max(size - now, 0) for size, now in zip(shape, values.shape, strict=False)]
    if not any(missing):
        return values
    return np.pad(values, [(0, n) for n in missing] + [(0, 0)] * (values.ndim - len(shape)))


def rows_by_arm(arm: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each arm that was played, with its rows in order."""
    order = np.argsort(arm, kind="stable")
    edges = itertools.pairwise([0, *np.bincount(arm).cumsum().tolist()])
    return [(index, order[start:stop]) for index, (start, stop) in enumerate(edges) if start < stop]
