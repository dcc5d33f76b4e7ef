"""The reward that each recent row was learnt with, so that another one can take its place."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mixture_agents.bandits.models.reward_model import Copyable

_BLOCK, _MOST_BYTES, _BYTES_TO_NAME = 4096, 32_000_000, 1000


class PastRewards(Copyable):
    """A row is known by a series, such as a group of ids or a file, and by its number in that.

    Rows are kept in compressed blocks, where a run of equal rewards takes next to no room. Past 32
    MB, the blocks that have gone unchanged for longest are forgotten.
    """

    def __init__(self, stored: Mapping[str, Any] | None = None) -> None:
        stored = stored or {"names": [], "sizes": [], "bytes": np.zeros(0, np.uint8)}
        parts = np.split(stored["bytes"], np.cumsum(stored["sizes"], dtype=int)[:-1])
        self._blocks = {n: own.tobytes() for n, own in zip(stored["names"], parts, strict=False)}
        self._size = len(stored["bytes"])

    def get_state(self) -> dict[str, Any]:
        whole = np.frombuffer(b"".join(self._blocks.values()), np.uint8)
        sizes = list(map(len, self._blocks.values()))
        return {"names": list(self._blocks), "sizes": sizes, "bytes": whole}

    def find(self, series: str, numbers: np.ndarray) -> np.ndarray:
        """`[2, N]`: each one's reward, and the step at which it was learnt; NaN if unknown."""
        found = np.full((2, len(numbers)), np.nan)
        for name, rows in _by_block(series, numbers):
            found[:, rows] = self._block(name, _BLOCK)[:, numbers[rows] % _BLOCK]
        found[1] += numbers
        return found

    def put(self, series: str, numbers: np.ndarray, reward: np.ndarray, step: np.ndarray) -> None:
        blocks = self._blocks = dict(self._blocks)
        for name, rows in _by_block(series, numbers):
            block = self._block(name, (places := numbers[rows] % _BLOCK).max() + 1)
            block[:, places] = reward[rows], step[rows] - numbers[rows]
            self._size -= len(blocks.pop(name, b""))
            blocks[name] = zlib.compress(block.tobytes(), 1)
            self._size += len(blocks[name])
        while self._size + _BYTES_TO_NAME * len(blocks) > _MOST_BYTES:
            self._size -= len(blocks.pop(next(iter(blocks))))

    def _block(self, name: str, least: int) -> np.ndarray:
        known = np.frombuffer(zlib.decompress(self._blocks[name]) if name in self._blocks else b"")
        block = np.full((2, max(least, len(known) // 2)), np.nan)
        block[:, : len(known) // 2] = known.reshape(2, -1)
        return block


def _by_block(series: str, numbers: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    order = np.argsort(numbers, kind="stable")
    blocks, starts = np.unique(numbers[order] // _BLOCK, return_index=True)
    return zip(
        (f"{series}/{block}" for block in blocks.tolist()),
        np.split(order, starts[1:]),
        strict=False,
    )
