"""A set of whole numbers that is small in memory, and smaller as text."""

import base64
import zlib

import numpy as np

from multi_component.caching import cached_property


class Bitset:
    """A set of whole numbers, as bits. `str` of it is the text that it is made from."""

    def __init__(self, text: str = "") -> None:
        self._text: str | None = text

    @cached_property
    def _bits(self) -> np.ndarray:
        packed = zlib.decompress(base64.b64decode(self._text)) if self._text else b"\0"
        return np.frombuffer(packed, np.uint8).copy()

    def has(self, numbers: np.ndarray) -> np.ndarray:
        held = self._bits.take(numbers >> 3, mode="clip") >> (numbers & 7) & 1
        return (held == 1) & (numbers >> 3 < len(self._bits))

    def has_one(self, number: int) -> bool:
        return number >> 3 < len(self._bits) and bool(
            self._bits.item(number >> 3) >> (number & 7) & 1
        )

    def add(self, numbers: np.ndarray) -> None:
        """It replaces its bits, so a shallow copy of it stays as it was."""
        room = max(0, numbers.max(initial=0) // 8 + 1 - len(self._bits))
        self._bits = np.append(self._bits, np.zeros(room, np.uint8))
        np.bitwise_or.at(self._bits, numbers >> 3, (1 << (numbers & 7)).astype(np.uint8))
        self._text = None

    def __len__(self) -> int:
        return int(np.unpackbits(self._bits).sum())

    def __str__(self) -> str:
        if self._text is None:
            self._text = base64.b64encode(zlib.compress(self._bits.tobytes())).decode()
        return self._text
