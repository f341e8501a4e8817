"""The base workload as the commit logs of three Cassandra nodes, which each have every write."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from benchmarks.segment_files import ENTRY_BYTES, FIRST_TIMESTAMP, MARKER_BYTES, Segment, sized, vint
from benchmarks.workloads import COLUMNS, TIME
from cdclog.engine.columnar.arrays import Ints

WRITES, SEGMENT_BYTES = 5_000_000, 32 * 2**20
CDC_TABLE, OTHER_TABLE = UUID(int=2**120, version=4), UUID(int=2**121, version=4)
SCHEMA = (
    f"CREATE TABLE bench.t (pk bigint, ck int, {', '.join(map(' '.join, COLUMNS.items()))},\n"
    f"  PRIMARY KEY (pk, ck)) WITH ID = {CDC_TABLE} AND cdc = true;\n"
    "CREATE TABLE bench.other (pk bigint, ck int, e text, PRIMARY KEY (pk, ck))\n"
    f"  WITH ID = {OTHER_TABLE} AND cdc = false;\n"
)

# For each node, its writes without CDC for one with it. They differ, so its segments end at other writes.
_OTHER_SHARES = (0.15, 0.25, 0.35)
_SYNC_MICROS, _MEAN_DELAY_MICROS = 100_000, 3000
_HELD_UP_SHARE, _HELD_UP_MICROS = 0.01, 2_000_000

_ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "int": struct.Struct(">i").pack,
    "bigint": struct.Struct(">q").pack,
    "double": struct.Struct(">d").pack,
    "text": lambda text: sized(text.encode()),
}
_NAMED = {name: (sized(name.encode()), _ENCODERS[type_]) for name, type_ in sorted(COLUMNS.items())}


def update(table: UUID, pk: int, ck: int, time: int, values: dict[str, Any]) -> bytes:
    """The mutation of an UPDATE that sets those of the values that are not None."""
    own = [(name, encode(v)) for key, (name, encode) in _NAMED.items() if (v := values.get(key)) is not None]
    return b"".join(
        [
            # One update, with a row estimate. Its times count from its own timestamp.
            struct.pack(">B16sBqB", 1, table.bytes, 8, pk, 0x10),
            vint(time - FIRST_TIMESTAMP),
            bytes([0, 0, len(own)]),
            *(name for name, _ in own),
            # One row, which has all those columns. A cell has no flags, and no offset from that timestamp.
            struct.pack(">BBBi", 1, 0x20, 0, ck),
            *(b"\0\0" + value for _, value in own),
            b"\1",
        ]
    )


def write(batches: Iterable[pa.RecordBatch], folder: Path, segment_bytes: int = SEGMENT_BYTES) -> None:
    """Into a folder for each node."""
    mutations, times = [], []
    for batch in batches:
        mutations += [update(CDC_TABLE, row["pk"], row["ck"], row[TIME], row) for row in batch.to_pylist()]
        times.append(np.asarray(batch[TIME]))
    for node in range(len(_OTHER_SHARES)):
        for segment in _segments(node, _arrivals(node, mutations, np.concatenate(times)), segment_bytes):
            segment.write(folder / f"node{node + 1}")


def _arrivals(node: int, mutations: list[bytes], times: Ints) -> Iterator[tuple[int, bytes]]:
    """All that the node logs, in its own order, each with the number of the sync that follows it."""
    rng = np.random.default_rng(node)
    other_times = rng.choice(times, round(len(times) * _OTHER_SHARES[node]))
    others = [
        update(OTHER_TABLE, number, 0, time, {"e": rng.bytes(32).hex()})
        for number, time in enumerate(other_times.tolist())
    ]
    mutations, times = mutations + others, np.concatenate([times, other_times])
    arrivals = times + rng.exponential(_MEAN_DELAY_MICROS, len(times)).astype(np.int64)
    arrivals += (rng.random(len(times)) < _HELD_UP_SHARE) * rng.integers(0, _HELD_UP_MICROS, len(times))
    order = np.argsort(arrivals, kind="stable")
    syncs = (arrivals[order] + rng.integers(_SYNC_MICROS)) // _SYNC_MICROS
    return zip(syncs.tolist(), map(mutations.__getitem__, order.tolist()), strict=True)


def _segments(node: int, arrivals: Iterable[tuple[int, bytes]], size: int) -> Iterator[Segment]:
    ids = count(1_772_000_000_000 + node)  # Nodes that start together share some.
    capacity = size - len(Segment([]).header()) - 2 * MARKER_BYTES
    sections: list[list[bytes]] = []
    used, last_sync = 0, None
    for sync, mutation in arrivals:
        if used + ENTRY_BYTES + len(mutation) > capacity:
            yield Segment(sections, next(ids), size=size)
            sections, used = [], 0
        if sync != last_sync or not sections:
            sections.append([])
            used, last_sync = used + MARKER_BYTES, sync
        sections[-1].append(mutation)
        used += ENTRY_BYTES + len(mutation)
    yield Segment(sections, next(ids), size=size)
