"""Columns of UUIDs, between their text and their 16 bytes."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from cdclog.cql.timeuuids import UNIX_EPOCH_TICKS
from cdclog.log.arrays import Bytes, Ints, big_endian, binary, raw_bytes

_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_NIBBLES = np.zeros(256, np.uint8)
_NIBBLES[_DIGITS] = np.arange(16)
_DIGIT_PLACES = np.setdiff1d(np.arange(36), [8, 13, 18, 23])
# timeuuids compare their last bytes one by one as signed; with these bits flipped, so does an int64.
_SIGN_BITS = 0x0080808080808080


def to_bytes(uuids: pa.Array) -> Bytes:
    _, text = raw_bytes(uuids.fill_null("0" * 36))
    nibbles = _NIBBLES[text.reshape(-1, 36)[:, _DIGIT_PLACES]]
    return np.asarray(nibbles[:, 0::2] << 4 | nibbles[:, 1::2], np.uint8)


def hex_digits(matrix: Bytes) -> Bytes:
    return _DIGITS[np.stack((matrix >> 4, matrix & 15), axis=2).reshape(len(matrix), 2 * matrix.shape[1])]


def tail_bytes(tiebreaks: Ints) -> Bytes:
    """The last eight bytes of the timeuuids that sort, within a microsecond, as the tiebreaks do."""
    return big_endian(tiebreaks ^ _SIGN_BITS, 8)


def timeuuids(micros: Ints, tiebreaks: Ints) -> pa.Array:
    ticks = big_endian((micros * 10 + UNIX_EPOCH_TICKS) | 1 << 60, 8)
    text = np.full((len(micros), 36), ord("-"), np.uint8)
    text[:, _DIGIT_PLACES] = hex_digits(
        np.hstack((ticks[:, [4, 5, 6, 7, 2, 3, 0, 1]], tail_bytes(tiebreaks)))
    )
    return binary(text, pa.string())
