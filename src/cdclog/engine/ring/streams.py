"""A generation's streams: which one a token goes to, and how a topology gives rise to them."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cdclog.engine.columnar.arrays import Ints, offsets_of, order_by, scattered
from cdclog.engine.ring.tokens import MAX_TOKEN, MIN_TOKEN
from cdclog.errors import InputError

DEFAULT_IGNORE_MSB = 12
DEFAULT_NODES, DEFAULT_VNODES, DEFAULT_SHARDS = 3, 64, 4
MAX_STREAMS = 2_000_000

_RING = 2**64
_INDEX_BITS, _VERSION_BITS = 22, 4


@dataclass(frozen=True)
class StreamSet:
    """Token ranges in ascending order, each with a stream per shard. A tablet is a range with one stream."""

    range_ends: bytes  # big-endian int64s
    shard_counts: bytes  # big-endian int64s
    ids: bytes  # 16 bytes each, by range and then by shard
    ignore_msb: int

    @classmethod
    def of(cls, ranges: Sequence[tuple[int, Sequence[bytes]]], ignore_msb: int) -> StreamSet:
        return cls(
            np.array([end for end, _ in ranges], ">i8").tobytes(),
            np.array([len(ids) for _, ids in ranges], ">i8").tobytes(),
            b"".join(id_ for _, ids in ranges for id_ in ids),
            ignore_msb,
        )

    def __len__(self) -> int:
        return len(self.ids) // 16

    @cached_property
    def _scan_order(self) -> Ints:
        halves = np.frombuffer(self.ids, ">u8").reshape(-1, 2).astype(np.uint64)
        return order_by(halves[:, 0].view(np.int64), halves[:, 1])

    @cached_property
    def sorted_ids(self) -> pa.Array:
        """The ids in the order that a full scan of the log returns them."""
        ids = pa.Array.from_buffers(pa.binary(16), len(self), [None, pa.py_buffer(self.ids)])
        return ids.cast(pa.binary()).take(self._scan_order)

    def locate(self, tokens: Ints) -> Ints:
        """Each token's stream, as an index into `sorted_ids`."""
        ends, counts = (
            np.frombuffer(data, ">i8").astype(np.int64) for data in (self.range_ends, self.shard_counts)
        )
        ranges = np.searchsorted(ends, tokens) % len(ends)
        slots: Ints = offsets_of(counts)[ranges] + shards_of(tokens, counts[ranges], self.ignore_msb)
        return scattered(len(self), self._scan_order, np.arange(len(self)))[slots]


def shards_of(tokens: Ints, shard_counts: Ints, ignore_msb: int) -> Ints:
    biased = (tokens ^ MIN_TOKEN).view(np.uint64) << np.uint64(ignore_msb)
    counts, half = shard_counts.astype(np.uint64), np.uint64(32)
    # The top half of a 128-bit product.
    return (((biased >> half) * counts + ((biased & np.uint64(2**32 - 1)) * counts >> half)) >> half).astype(
        np.int64
    )


def token_in(stream_id: bytes) -> int:
    return int.from_bytes(stream_id[:8], signed=True)


def vnode_index_in(stream_id: bytes) -> int:
    return (int.from_bytes(stream_id[8:]) >> _VERSION_BITS) % (1 << _INDEX_BITS)


def first_token_after(token: int) -> int:
    return token + 1 if token < MAX_TOKEN else MIN_TOKEN + 1


def vnode_streams(
    start: int, nodes: int = DEFAULT_NODES, vnodes: int = DEFAULT_VNODES, shards: int = DEFAULT_SHARDS
) -> StreamSet:
    """A node always owns the same tokens, so one more node splits ranges and moves no boundary."""
    _check_size(nodes, vnodes, shards)
    ends = sorted({_bits(63, "node", n, v) * 2 + 1 + MIN_TOKEN for n in range(nodes) for v in range(vnodes)})
    ranges = []
    for index, end in enumerate(ends):
        firsts = (_first_token(ends[index - 1], end, shard, shards) for shard in range(shards))
        ranges.append((end, [_stream_id(token, index, start, shard) for shard, token in enumerate(firsts)]))
    return StreamSet.of(ranges, DEFAULT_IGNORE_MSB)


def tablet_streams(start: int, table: str, tablets: int) -> StreamSet:
    """Tablets share the ring equally, so twice as many is a split and half as many is a merge."""
    _check_size(tablets)
    if tablets & (tablets - 1):
        raise InputError(f"the number of tablets must be a power of two, not {tablets}")
    ends = [MIN_TOKEN + _RING // tablets * (n + 1) - 1 for n in range(tablets)]
    return StreamSet.of([(end, [_stream_id(end, 0, start, table)]) for end in ends], DEFAULT_IGNORE_MSB)


def _check_size(*factors: int) -> None:
    if min(factors) < 1:
        raise InputError("nodes, vnodes, shards and tablets must each be at least 1")
    if (streams := int(np.prod(factors, dtype=object))) > MAX_STREAMS:
        raise InputError(f"that topology has {streams:,} streams, and the limit is {MAX_STREAMS:,}")


def _first_token(previous_end: int, end: int, shard: int, shards: int) -> int:
    """The shard's first token in a range, or the range's end if it has none there."""
    period = _RING >> DEFAULT_IGNORE_MSB
    low, high = -(-shard * period // shards), -(-(shard + 1) * period // shards)
    first = first_token_after(previous_end) - MIN_TOKEN
    distance = 0 if low <= first % period < high else (low - first) % period
    if distance > (end - MIN_TOKEN - first) % _RING:
        return end
    return max((first + distance) % _RING, 1) + MIN_TOKEN  # No key has the least token.


def _stream_id(token: int, index: int, *seed: object) -> bytes:
    random_bits = _bits(64 - _INDEX_BITS - _VERSION_BITS, token, *seed)
    return struct.pack(">qQ", token, (random_bits << _INDEX_BITS | index) << _VERSION_BITS | 1)


def _bits(count: int, *seed: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(seed).encode(), digest_size=8).digest()) >> (64 - count)
