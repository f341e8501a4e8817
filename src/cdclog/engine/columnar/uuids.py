"""Columns of UUIDs, between their text and their 16 bytes."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from cdclog.cql.values.sort_keys import UUID_TIME_BYTES
from cdclog.cql.values.timeuuids import UNIX_EPOCH_TICKS
from cdclog.engine.columnar.arrays import Bytes, Ints, big_endian, binary, raw_bytes

_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_NIBBLES = np.zeros(256, np.uint8)
_NIBBLES[_DIGITS] = np.arange(16)
_DIGIT_PAIRS = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)
_DIGIT_PLACES = np.setdiff1d(np.arange(36), [8, 13, 18, 23])
# timeuuids compare their last bytes one by one as signed; with these bits flipped, so does an int64.
_SIGN_BITS = 0x0080808080808080


def to_bytes(uuids: pa.Array) -> Bytes:
    _, text = raw_bytes(uuids.fill_null("0" * 36))
    nibbles = _NIBBLES[text.reshape(-1, 36)[:, _DIGIT_PLACES]]
    return np.asarray(nibbles[:, 0::2] << 4 | nibbles[:, 1::2], np.uint8)


def hex_digits(matrix: Bytes) -> Bytes:
    return _DIGIT_PAIRS.take(matrix).view(np.uint8)


def tail_bytes(tiebreaks: Ints) -> Bytes:
    """The last eight bytes of the timeuuids that sort, within a microsecond, as the tiebreaks do."""
    return big_endian(tiebreaks ^ _SIGN_BITS, 8)


def from_bytes(matrix: Bytes) -> pa.Array:
    text, digits = np.full((len(matrix), 36), ord("-"), np.uint8), hex_digits(matrix)
    for dashes, (start, end) in enumerate(pairwise((0, 8, 12, 16, 20, 32))):
        text[:, start + dashes : end + dashes] = digits[:, start:end]
    return binary(text, pa.string())


def from_ticks(ticks: Ints, tails: Bytes) -> pa.Array:
    return from_bytes(np.hstack((big_endian(ticks | 1 << 60, 8)[:, [4, 5, 6, 7, 2, 3, 0, 1]], tails)))


def timeuuids(micros: Ints, tiebreaks: Ints) -> pa.Array:
    return from_ticks(micros * 10 + UNIX_EPOCH_TICKS, tail_bytes(tiebreaks))


def ticks_and_tiebreaks(uuids: pa.Array) -> tuple[Ints, Ints]:
    halves = (
        np.ascontiguousarray(to_bytes(uuids)[:, [*UUID_TIME_BYTES, *range(8, 16)]])
        .view(">i8")
        .astype(np.int64)
    )
    return halves[:, 0] & 2**60 - 1, halves[:, 1] ^ _SIGN_BITS
