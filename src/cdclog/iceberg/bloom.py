"""A set of hashes, such as tokens, in bounded memory: a Bloom filter with one bit for each."""

from __future__ import annotations

import numpy as np

from cdclog.engine.columnar.arrays import Bools, Bytes, Ints

_BITS_PER_KEY = 256
_LEAST_BITS, _MOST_BITS = 2**22, 2**27


class BloomFilter:
    """It may hold keys that were never added. Bits are in the keys' order, so it can test a range too."""

    def __init__(self, expected: int) -> None:
        wanted = min(max(expected * _BITS_PER_KEY, _LEAST_BITS), _MOST_BITS)
        self._width = (wanted - 1).bit_length()
        self._bytes = np.zeros(2**self._width // 8, np.uint8)

    def __bool__(self) -> bool:
        return bool(self._bytes.any())

    def add(self, keys: Ints) -> None:
        np.bitwise_or.at(self._bytes, *self._places(keys))

    def update(self, other: BloomFilter) -> None:
        self._bytes |= other._bytes

    def contains(self, keys: Ints) -> Bools:
        byte, bit = self._places(keys)
        return np.asarray(self._bytes[byte] & bit != 0)

    def overlaps(self, low: int, high: int) -> bool:
        first, last = self._places(np.array([low, high]))[0]
        return bool(self._bytes[first : last + 1].any())

    def _places(self, keys: Ints) -> tuple[Ints, Bytes]:
        place = (keys >> (64 - self._width)) + 2 ** (self._width - 1)
        return place >> 3, np.uint8(1) << (place & 7).astype(np.uint8)
