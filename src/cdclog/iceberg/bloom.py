"""A set of hashes, such as tokens, in bounded memory."""

from __future__ import annotations

import copy

import numpy as np

from cdclog.engine.columnar.arrays import Bools, Bytes, Ints, marked

_BITS_PER_KEY = 128
_SHIFTS = (0, 18, 36)  # the keys are hashes already, so their own bits serve as the three hash functions
_LEAST_BITS, _MOST_BITS = 2**22, 2**27


class BloomFilter:
    """It may hold keys that were never added. Keys' first bits are in order, so it can test a range too."""

    def __init__(self, expected: int) -> None:
        wanted = min(max(expected * _BITS_PER_KEY, _LEAST_BITS), _MOST_BITS)
        self._width = (wanted - 1).bit_length()
        self._bytes = np.zeros(2**self._width // 8, np.uint8)

    def __bool__(self) -> bool:
        return bool(self._bytes.any())

    def add(self, keys: Ints) -> None:
        for shift in _SHIFTS:
            np.bitwise_or.at(self._bytes, *self._places(keys << shift))

    def __or__(self, other: BloomFilter) -> BloomFilter:
        """They must have been made for the same number of keys."""
        united = copy.copy(self)
        united._bytes = self._bytes | other._bytes
        return united

    def contains(self, keys: Ints) -> Bools:
        left = np.arange(len(keys))
        for shift in _SHIFTS:
            byte, bit = self._places(keys[left] << shift)
            left = left[self._bytes[byte] & bit != 0]
        return marked(len(keys), left)

    def overlaps(self, low: int, high: int) -> bool:
        first, last = self._places(np.array([low, high]))[0]
        return bool(self._bytes[first : last + 1].any())

    def _places(self, keys: Ints) -> tuple[Ints, Bytes]:
        place = (keys >> (64 - self._width)) + 2 ** (self._width - 1)
        return place >> 3, np.uint8(1) << (place & 7).astype(np.uint8)
