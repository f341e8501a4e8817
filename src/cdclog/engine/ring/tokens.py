"""ScyllaDB's Murmur3 partitioner, over a whole column of keys at once."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.types import CqlType
from cdclog.engine.columnar.arrays import (
    Ints,
    Words,
    big_endian,
    binary,
    joined,
    numbers,
    raw_bytes,
    words_at,
)
from cdclog.engine.columnar.encoding import serialized

MIN_TOKEN, MAX_TOKEN = -(2**63), 2**63 - 1

_C1, _C2 = np.uint64(0x87C37B91114253D5), np.uint64(0x4CF5AD432745937F)
_LOW_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)


def partition_keys(columns: Sequence[pa.Array], types: Sequence[CqlType]) -> pa.Array:
    """The bytes that the partitioner hashes."""
    components = [serialized(column, type_) for column, type_ in zip(columns, types, strict=True)]
    if len(components) == 1:
        return components[0]
    return joined(
        *(joined(binary(big_endian(numbers(pc.binary_length(c)), 2)), c, b"\0") for c in components)
    )


def tokens(keys: pa.Array) -> Ints:
    offsets, data = raw_bytes(keys)
    starts, lengths = offsets[:-1], np.diff(offsets)
    words = words_at(data)
    h1, h2 = np.zeros(len(keys), np.uint64), np.zeros(len(keys), np.uint64)

    longer = np.arange(len(keys))
    for done in range(0, int(lengths.max(initial=0)) - 15, 16):
        longer = longer[lengths[longer] >= done + 16]
        at = starts[longer] + done
        first = (_rotated(h1[longer] ^ _first_half(words[at]), 27) + h2[longer]) * 5 + 0x52DCE729
        h2[longer] = (_rotated(h2[longer] ^ _second_half(words[at + 8]), 31) + first) * 5 + 0x38495AB5
        h1[longer] = first

    left = lengths % 16
    at, in_first = offsets[1:] - left, np.minimum(left, 8)
    h1 ^= _first_half(_tail(words[at], in_first)) ^ lengths.view(np.uint64)
    h2 ^= _second_half(_tail(words[at + in_first], left - in_first)) ^ lengths.view(np.uint64)

    h1 += h2
    h2 += h1
    result = (mixed(h1) + mixed(h2)).view(np.int64)
    return np.where(result == MIN_TOKEN, MAX_TOKEN, result)


def mixed(words: Words) -> Words:
    """Murmur3's finaliser: a one-to-one map in which every bit affects every other."""
    words = words ^ words >> np.uint64(33)
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        words *= np.uint64(factor)
        words ^= words >> np.uint64(33)
    return words


def _tail(words: Words, lengths: Ints) -> Words:
    """The first bytes of each word, each inverted once for every negative byte below it.

    Unlike the published hash, Cassandra's sign-extends these bytes, and ScyllaDB follows it.
    """
    words = words & _LOW_BYTES[lengths]
    is_inverted = (words & np.uint64(0x8080808080808080)) << np.uint64(1)
    for bits in (8, 16, 32):
        is_inverted ^= is_inverted << np.uint64(bits)
    return words ^ is_inverted * np.uint64(0xFF)


def _rotated(words: Words, bits: int) -> Words:
    return words << np.uint64(bits) | words >> np.uint64(64 - bits)


def _first_half(words: Words) -> Words:
    return _rotated(words * _C1, 31) * _C2


def _second_half(words: Words) -> Words:
    return _rotated(words * _C2, 33) * _C1
