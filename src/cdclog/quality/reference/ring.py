"""Maps a partition key to its Murmur3 token, and a token to its stream, independently of the engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cdclog.cql.types import INTEGER_BYTES, CqlType, Native
from cdclog.cql.values.wire import serialize
from cdclog.quality.log_batch.arrays import Bools, Ints, Words, as_binary, bytes_of, integers, uuid_bytes
from cdclog.quality.log_batch.digests import encoded, stream_digests

RING_RULES = ("stream_in_generation", "stream_matches_token")
NO_RING = "the cluster's generation was not imported: see `cdclog generations import`"

StreamIds = NDArray[np.bytes_]

_C1, _C2 = np.uint64(0x87C37B91114253D5), np.uint64(0x4CF5AD432745937F)


@dataclass(frozen=True)
class Ring:
    """One generation's token ranges in ascending order, each with a stream for every shard."""

    range_ends: bytes  # big-endian int64s
    shard_counts: bytes  # big-endian int64s
    ids: bytes  # 16 bytes each, by range and then by shard
    ignore_msb: int

    @cached_property
    def _ranges(self) -> tuple[Ints, Ints, Ints]:
        counts = np.frombuffer(self.shard_counts, ">i8").astype(np.int64)
        return np.frombuffer(self.range_ends, ">i8").astype(np.int64), counts, np.cumsum(counts) - counts

    @cached_property
    def _sorted_ids(self) -> StreamIds:
        return np.sort(np.frombuffer(self.ids, "S16"))

    def contains(self, ids: StreamIds) -> Bools:
        return np.asarray(self._sorted_ids.take(np.searchsorted(self._sorted_ids, ids), mode="clip") == ids)

    @cached_property
    def stream_digests(self) -> Words:
        return stream_digests(np.frombuffer(self.ids, "S16"))

    def streams_of(self, tokens: Ints) -> StreamIds:
        return np.asarray(np.frombuffer(self.ids, "S16")[self.index_of(tokens)])

    def index_of(self, tokens: Ints) -> Ints:
        ends, counts, firsts = self._ranges
        owner = np.searchsorted(ends, tokens)
        owner[owner == len(ends)] = 0
        # shard = (((token + 2^63) << ignore_msb) mod 2^64) * shards >> 64, in 32-bit halves.
        high, low = np.divmod((tokens.view(np.uint64) + np.uint64(2**63)) << self.ignore_msb, 2**32)
        shards = counts[owner].view(np.uint64)
        shard = (high * shards + (low * shards >> 32)) >> 32
        return np.asarray(firsts[owner] + shard.view(np.int64))


def tokens_of(columns: Sequence[pa.Array], types: Sequence[CqlType]) -> Ints:
    """The columns of the partition key must hold no null."""
    parts = list(map(_serialised, columns, types))
    if len(parts) == 1:
        return _murmur3(parts[0])
    framed = [piece for part in parts for piece in (_big_endian(pc.binary_length(part), 2), part, b"\0")]
    return _murmur3(pc.binary_join_element_wise(*framed, b""))


def _serialised(values: pa.Array, type_: CqlType) -> pa.Array:
    match type_:
        case Native(name="text" | "ascii" | "blob"):
            return values.cast(pa.binary())
        case Native(name="uuid" | "timeuuid"):
            return as_binary(uuid_bytes(values)[0])
        case Native(name=name) if name in INTEGER_BYTES:
            return _big_endian(values, INTEGER_BYTES[name])
    return encoded(values, type_, serialize)


def _big_endian(numbers: pa.Array, width: int) -> pa.Array:
    return as_binary(integers(numbers).astype(f">i{width}").view(np.uint8).reshape(-1, width))


def _murmur3(keys: pa.Array) -> Ints:
    """The first half of MurmurHash3 x64-128, with Cassandra's sign-extended tail."""
    starts, lengths, data = bytes_of(keys)
    blocks, sixteen = lengths // 16, np.arange(16)
    h1, h2 = np.zeros((2, len(keys)), np.uint64)
    for block in range(blocks.max(initial=0)):
        on = np.flatnonzero(blocks > block)
        k1, k2 = data[(starts[on] + 16 * block)[:, None] + sixteen].view("<u8").T
        h1[on] = (_rotated(h1[on] ^ _rotated(k1 * _C1, 31) * _C2, 27) + h2[on]) * 5 + 0x52DCE729
        h2[on] = (_rotated(h2[on] ^ _rotated(k2 * _C2, 33) * _C1, 31) + h1[on]) * 5 + 0x38495AB5

    tail = data[(starts + 16 * blocks)[:, None] + sixteen].view(np.int8) * (sixteen < lengths[:, None] % 16)
    shifted = tail.astype(np.int64) << 8 * (sixteen % 8)
    k1, k2 = np.bitwise_xor.reduce(shifted.reshape(-1, 2, 8), axis=2).view(np.uint64).T
    h1 ^= _rotated(k1 * _C1, 31) * _C2 ^ lengths.view(np.uint64)
    h2 ^= _rotated(k2 * _C2, 33) * _C1 ^ lengths.view(np.uint64)

    tokens = (_avalanche(h1 + h2) + _avalanche(h1 + h2 + h2)).view(np.int64)
    return np.where(tokens == -(2**63), 2**63 - 1, tokens)


def _rotated(words: Words, bits: int) -> Words:
    return np.asarray(words << bits | words >> 64 - bits, np.uint64)


def _avalanche(words: Words) -> Words:
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53, 1):
        words = (words ^ words >> np.uint64(33)) * np.uint64(factor)
    return words
