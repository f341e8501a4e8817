"""Generations and times as ScyllaDB's documentation lays them out, made without cdclog's code."""

import struct
import uuid
from dataclasses import dataclass
from random import Random

from cassandra.murmur3 import murmur3

LEAST, RING = -(2**63), 2**64
_SHARD_PERIOD = RING >> 12


@dataclass(frozen=True)
class Ring:
    """Equal ranges: vnodes with two shards each, or tablets."""

    start: int  # milliseconds
    size: int = 4
    is_tablets: bool = False

    def ranges(self):
        """Each range's last token, and its streams by shard."""
        random, width, found = Random(self.start), RING // self.size, {}
        for index in range(self.size):
            first, last = LEAST + index * width, LEAST + (index + 1) * width - 1
            tokens = [last] if self.is_tablets else [max(first, LEAST + 1), first + _SHARD_PERIOD // 2]
            vnode = 0 if self.is_tablets else index
            found[last] = [
                struct.pack(">qQ", t, random.getrandbits(38) << 26 | vnode << 4 | 1) for t in tokens
            ]
        return found

    def stream(self, key):
        """Of a partition whose key is one int."""
        offset = murmur3(struct.pack(">i", key)) - LEAST
        streams = list(self.ranges().values())[offset // (RING // self.size)]
        return streams[offset % _SHARD_PERIOD * len(streams) // _SHARD_PERIOD]


def timeuuid(micros, seed):
    ticks = micros * 10 + 0x01B21DD213814000
    head = (ticks & 0xFFFFFFFF) << 32 | (ticks >> 32 & 0xFFFF) << 16 | 0x1000 | ticks >> 48
    return uuid.UUID(int=head << 64 | 1 << 63 | Random(repr((micros, seed))).getrandbits(62))
