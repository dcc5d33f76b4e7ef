"""The latest rows, within a bound on their number and their size."""

from typing import Any

import numpy as np

from mixture_agents.bandits.models.reward_model import Batch, Copyable, padded

_MOST_FEATURE_VALUES = 8_000_000
_KEPT_BITS = np.uint32(0xFFFFF000)  # Of a float32: the sign, the exponent and 11 bits more.


class RowStore(Copyable):
    """Features are rounded to about four digits, so that they compress. Wider rows keep fewer."""

    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._batches: list[Batch] = []
        self._count = 0

    def add(self, batch: Batch) -> None:
        """A batch has at least the features of those before it."""
        bits = batch.features.view(np.uint32) & _KEPT_BITS
        self._batches.append(Batch(bits.view(np.float32), *batch[1:4]))
        self._count += len(batch.arm)
        if self._count > 2 * self._capacity():
            self.rows()

    def rows(self) -> Batch:
        """The stored rows, oldest first. There must be some."""
        width, kept = self._batches[-1].features.shape[1], self._capacity()
        wide = [(padded(b.features, 0, width), *b[1:4]) for b in self._batches]
        whole = Batch(*(np.concatenate(parts)[-kept:] for parts in zip(*wide, strict=True)))
        self._batches, self._count = [whole], len(whole.arm)
        return whole

    def get_state(self) -> Any:
        """Features by column and byte, which compresses best."""
        if not self._batches:
            return None
        features, *rest = self.copy().rows()[:4]
        planes = features.view(np.uint8).reshape(*features.shape, 4).transpose(1, 2, 0)
        return [np.ascontiguousarray(planes), *rest]

    def set_state(self, state: Any) -> None:
        self._batches, self._count = [], 0
        if state is not None:
            planes, *rest = state
            features = np.ascontiguousarray(planes.transpose(2, 0, 1)).view(np.float32)[..., 0]
            self.add(Batch(features, *rest))

    def _capacity(self) -> int:
        width = self._batches[-1].features.shape[1]
        return min(self._max_rows, _MOST_FEATURE_VALUES // max(width, 1))
