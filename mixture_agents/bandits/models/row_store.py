"""The latest rows, within a bound on their number and their size."""

from typing import Any

import numpy as np

from mixture_agents.bandits.models.reward_model import Batch, Copyable, marks_of, padded, replaced

_MOST_FEATURE_VALUES, _MOST_PIECES = 8_000_000, 32
_KEPT_BITS = np.uint32(0xFFFFF000)  # Of a float32: the sign, the exponent and 11 bits more.


class RowStore(Copyable):
    """Features are rounded to about four digits, so that they compress. Wider rows keep fewer."""

    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._batches: list[Batch] = []
        self._count = 0

    def add(self, batch: Batch) -> None:
        """Stores a batch, which must have at least as many features as the earlier ones."""
        bits = batch.features.view(np.uint32) & _KEPT_BITS
        self._batches.append(Batch(bits.view(np.float32), *batch[1:4], marks=marks_of(batch)))
        self._count += len(batch.arm)
        if self._count > 2 * self._capacity():
            self.rows()

    def rows(self) -> Batch:
        """The stored rows, oldest first. There must be some."""
        width, kept = self._batches[-1].features.shape[1], self._capacity()
        wide = [(padded(b.features, 0, width), *b[1:4], b.marks) for b in self._batches]
        *rest, marks = (np.concatenate(parts)[-kept:] for parts in zip(*wide, strict=True))
        whole = Batch(*rest)._replace(marks=marks)
        self._batches, self._count = [whole], len(whole.arm)
        return whole

    def correct(self, batch: Batch) -> np.ndarray:
        """Replaces stored rewards. Returns which rows it holds, or held and has dropped."""
        steps = batch.marks[:, 0]
        is_full = self._count and self._count >= self._capacity()
        is_found = steps < (self._batches[0].marks[0, 0] if is_full else 0)
        if len(self._batches) > _MOST_PIECES:
            self.rows()
        for index, own in enumerate(self._batches):
            if own.marks[:, 0].max(initial=-1) >= steps.min():
                reward, has = replaced(own.reward, own.marks[:, 0], steps, batch.reward)
                self._batches[index], is_found = own._replace(reward=reward), is_found | has
        return is_found

    def erase(self, unit: int) -> None:
        if self._batches and (is_its := self.rows().marks[:, 1] == unit).any():
            self._batches = [] if is_its.all() else [self._batches[0].take(~is_its)]
            self._count -= int(is_its.sum())

    def __len__(self) -> int:
        return self._count

    def get_state(self) -> Any:
        """Features by column and byte, which compresses best."""
        if not self._batches:
            return None
        features, *rest = (rows := self.copy().rows())[:4]
        planes = features.view(np.uint8).reshape(*features.shape, 4).transpose(1, 2, 0)
        return [np.ascontiguousarray(planes), *rest, np.diff(rows.marks.T, prepend=0)]

    def set_state(self, state: Any) -> None:
        self._batches, self._count = [], 0
        if state is not None:
            planes, *rest = state
            features = np.ascontiguousarray(planes.transpose(2, 0, 1)).view(np.float32)[..., 0]
            marks = rest[3].cumsum(1).T if rest[3:] else None
            self.add(Batch(features, *rest[:3])._replace(marks=marks))

    def _capacity(self) -> int:
        width = self._batches[-1].features.shape[1]
        return min(self._max_rows, _MOST_FEATURE_VALUES // max(width, 1))
