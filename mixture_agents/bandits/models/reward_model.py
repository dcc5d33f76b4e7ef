"""What every reward model offers: it learns from rows, and gives the arrays that acting needs."""

import abc
import copy
import itertools
import math
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from multi_component.errors import UserError

_MOST_LOSS = 1e6  # Keeps an outlier's loss finite in float32.


class Batch(NamedTuple):
    """N decisions of positive weight.

    Attributes:
      features: `[N, D]` float32, of the context.
      arm: `[N]`, the played arm's slot; or its key, for a model that shares its weights.
      reward: `[N]`.
      weight: `[N]`.
      arm_features: `[N, F]`, of the played arm, for a model that shares its weights.
      predicted: `[N]`, the reward that the model expected.
      legal: `[N, A]`, the slots that could have been played.
      tokens: As in `Inputs`.
      amounts: Likewise.
      marks: `[N, 2]` int64: the step at which each row is first learnt, and its unit's key or 0.
      change: `[N]`, for a correction: the reward less the one that was learnt.
      age: `[N]`, for a correction: the rows that have been learnt since.
    """

    features: np.ndarray
    arm: np.ndarray
    reward: np.ndarray
    weight: np.ndarray
    arm_features: Any = None
    predicted: Any = None
    legal: Any = None
    tokens: Any = None
    amounts: Any = None
    marks: Any = None
    change: Any = None
    age: Any = None

    def take(self, rows: Any) -> "Batch":
        return Batch._make(None if values is None else values[rows] for values in self)


class Copyable:
    """Learning changes a copy, so what has been published never changes."""

    def copy(self) -> Self:
        """Arrays, lists and parts are copied. What a list or a dict holds is never changed."""
        twin = copy.copy(self)
        for name, value in vars(twin).items():  # Another thread may add to the original's.
            if isinstance(value, np.ndarray | list | Copyable):
                setattr(twin, name, value.copy())
        return twin


class RewardModel(Copyable, abc.ABC):
    """Call `resize`, then `learn` and read `parameters` in any order.

    Attributes:
      formula: The function of `scores` that acts on `parameters`.
      shares_weights: Whether it scores any candidate, and not only the arms that it has slots for.
      builds_on_others: Whether its scores start from a blend of the other models'. Its `formula`,
        if it has one, gives what it adds to that.
      parameters: The arrays that acting needs, by name. Scores from them are standardised:
        `parameters["units"]` holds the offset and the scale that turn them into rewards.
      groups: The group of each feature. Those of a group, such as the indicators of one column's
        categories, share a prior.
      width: One more than the last feature that was ever not 0.
    """

    formula: ClassVar[Any] = None
    shares_weights: ClassVar[bool] = False
    builds_on_others: ClassVar[bool] = False
    _is_needed, _are_rewards_late, _settled_before = True, False, math.inf

    def __init__(self) -> None:
        self.parameters: dict[str, np.ndarray] = {}
        self.groups: np.ndarray = np.zeros(0, np.int64)
        self.width = 0

    def resize(self, arm_features: np.ndarray) -> None:
        """Makes a slot for each row of `[A, F]` features. F may be 0."""

    def describe(self, groups: np.ndarray, arm_groups: np.ndarray) -> None:
        """Says which features belong together. Later calls may append some."""
        self.groups = groups

    def set_needed(self, is_needed: bool, are_rewards_late: bool = False) -> None:
        """Says whether the mixture relies on it now. If not, it may save on costly refits."""
        self._is_needed, self._are_rewards_late = is_needed, are_rewards_late

    def set_settled(self, step: float) -> None:
        """Says that the rows before that step have had most of their rewards."""
        self._settled_before = step

    def check_size(self, arms: int, features: int) -> None:
        """Raises `UserError` if it cannot hold so many."""

    @abc.abstractmethod
    def learn(self, batch: Batch) -> None:
        """Takes in rows. `parameters` may follow only once enough of them have come."""

    def correct(self, batch: Batch) -> None:
        """Replaces the rewards of rows that it has learnt. If it cannot, they count once more."""
        self.learn(batch)

    def erase(self, unit: int, tokens: np.ndarray, slots: int) -> None:
        """Drops the rows that it keeps of a unit, and the effects of that unit's tokens."""

    def notice_change(self) -> None:
        """Reports an abrupt change, which a model cannot detect itself if rewards are delayed."""

    @property
    def span(self) -> float:
        """Roughly how many of the latest rows the model remembers."""
        return math.inf

    @property
    def has_slots(self) -> bool:
        return not (self.shares_weights or self.builds_on_others)

    def train(self, batch: Batch) -> float:
        """Learns the batch, and returns its `loss` from before that."""
        loss = self.loss(batch)
        self.learn(batch)
        return loss

    def train_component(self, name: str) -> None:
        """Trains one of those that its settings' `intervals` name."""
        getattr(self, name)()

    def loss(self, batch: Batch) -> float:
        """The mean squared error over the rewards' variance; 0 until rewards have varied."""
        if not (std := self.reward_std):
            return 0.0
        squares = np.minimum(((batch.reward - batch.predicted) / std) ** 2, _MOST_LOSS)
        return float(squares @ batch.weight / batch.weight.sum())

    @property
    def reward_std(self) -> float:
        return self.parameters["units"][1]

    def stored_rows(self) -> Batch | None:
        """The rows that it has kept, oldest first, if it keeps any."""
        return None

    def drop_rows(self) -> None:
        """Lets go of the rows that it keeps only to learn from again."""

    def restore(self, state: Any, name: str) -> None:
        """`set_state`, for a state that may be that of another kind of model."""
        if not isinstance(state, dict) or state.keys() != self.get_state().keys():
            raise UserError(
                f"The settings do not fit what {name} has learnt, which is another kind of model: "
                "set them back or, with --init_from, give the sub-agent a new name."
            )
        self.set_state(state)

    def acting_arrays(self) -> Iterable[np.ndarray]:
        """All that its decisions depend on."""
        return self.parameters.values()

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


def padded(values: np.ndarray, *shape: int) -> np.ndarray:
    """`values` with zeros appended, so that its leading axes are at least as long as `shape`."""
    missing = [max(size - now, 0) for size, now in zip(shape, values.shape, strict=False)]
    if not any(missing):
        return values
    return np.pad(values, [(0, n) for n in missing] + [(0, 0)] * (values.ndim - len(shape)))


def marks_of(batch: Batch) -> np.ndarray:
    """The batch's `marks`, or placeholders for rows of a TF-Agents agent or of format 3."""
    return np.tile([-1, 0], (len(batch.arm), 1)) if batch.marks is None else batch.marks


def replaced(
    values: np.ndarray, steps: np.ndarray, wanted: np.ndarray, new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`values`, with `new` ones at the `wanted` of their `steps`; and which of those were found."""
    order = np.argsort(wanted)
    nearest = order[wanted.searchsorted(steps, sorter=order).clip(max=len(wanted) - 1)]
    is_wanted = wanted[nearest] == steps
    is_found = np.bincount(nearest[is_wanted], minlength=len(wanted)) > 0
    return np.where(is_wanted, new[nearest], values), is_found


def rows_by_arm(arm: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each arm that was played, with its rows in order."""
    order = np.argsort(arm, kind="stable")
    edges = itertools.pairwise([0, *np.bincount(arm).cumsum().tolist()])
    return [(index, order[start:stop]) for index, (start, stop) in enumerate(edges) if start < stop]
