"""Rows that wait for their rewards, for a model whose corrections are only approximate.

An online fit that has learnt a run of zeros does not come back to where the real rewards would have
taken it. So it learns a row once most rewards of that age have come, and corrects only stragglers.
"""

import itertools
from typing import Any

import numpy as np

from mixture_agents.bandits.models.reward_model import Batch, Copyable, padded, replaced

_MOST_VALUES, _MOST_PIECES, _BATCH_ROWS = 2_000_000, 32, 1024
_FIELDS = ("features", "arm", "reward", "weight", "arm_features", "marks")


class HeldRows(Copyable):
    """Rows that are not learnt yet. If they take too much memory, the oldest go early."""

    def __init__(self, stored: Any = None) -> None:
        self._pieces = [Batch(**stored)] if stored else []

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def get_state(self) -> Any:
        return _joined(self._pieces) if self._pieces else None

    def add(self, batch: Batch) -> None:
        self._pieces.append(Batch(**{name: getattr(batch, name) for name in _FIELDS}))
        if len(self._pieces) > _MOST_PIECES:
            half = _MOST_PIECES // 2
            self._pieces[half:] = [Batch(**_joined(self._pieces[half:]))]

    def correct(self, batch: Batch) -> np.ndarray:
        """Replaces the rewards of the rows that it holds, and returns which rows those were."""
        is_found = np.zeros(len(batch.arm), bool)
        for index, own in enumerate(self._pieces):
            reward, has = replaced(own.reward, own.marks[:, 0], batch.marks[:, 0], batch.reward)
            self._pieces[index], is_found = own._replace(reward=reward), is_found | has
        return is_found

    def erase(self, unit: int) -> None:
        kept = (own.take(own.marks[:, 1] != unit) for own in self._pieces)
        self._pieces = [own for own in kept if len(own.arm)]

    def release(self, step: float) -> list[Batch]:
        """Gives up the rows from before that step."""
        if not self._pieces:
            return []
        last, due, kept = self._pieces[-1], [], []
        room = _MOST_VALUES // (last.features.shape[1] + last.arm_features.shape[1] + 8)
        is_full = sum(len(own.arm) for own in self._pieces) > 2 * room  # Of weighted rows' pieces.
        step = np.inf if is_full else max(step, last.marks[:, 0].max() - room)
        for own in self._pieces:
            is_due = own.marks[:, 0] < step
            due += [own.take(is_due)] if is_due.any() else []
            kept += [] if is_due.all() else [own.take(~is_due) if is_due.any() else own]
        self._pieces = kept
        if not due:
            return []
        whole = Batch(**_joined(due))
        edges = itertools.pairwise([*range(0, len(whole.arm), _BATCH_ROWS), len(whole.arm)])
        return [whole.take(slice(*pair)) for pair in edges]


def _joined(pieces: list[Batch]) -> dict[str, Any]:
    """Concatenates the batches, and pads the earlier ones if later ones have more features."""
    columns = {name: [getattr(own, name) for own in pieces] for name in _FIELDS}
    for name in ("features", "arm_features"):
        width = max(part.shape[1] for part in columns[name])
        columns[name] = [padded(part, 0, width) for part in columns[name]]
    return {name: np.concatenate(parts) for name, parts in columns.items()}
