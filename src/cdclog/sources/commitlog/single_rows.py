"""Decodes the commonest mutations all at once: those that write to one row, and to no collection.

Each step reads the same field of every mutation. One that turns out to be anything else, or damaged, is left
to `updates`, which reads one at a time and names what is wrong.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints
from cdclog.sources.commitlog import serialization as s
from cdclog.sources.commitlog.parts import DEAD_CELL, LIVE_CELL, MARKER, NO_COLUMN, Parts
from cdclog.sources.commitlog.tables import ColumnFormat, TableFormat

# By a number's first byte: how many follow.
_EXTRA_BYTES = np.array([8 - (first ^ 0xFF).bit_length() for first in range(256)])


class _Cursors:
    """A position in each mutation. A read takes the indexes of some, and advances those."""

    def __init__(self, mutations: list[bytes]) -> None:
        offsets, self.data = arrays.raw_bytes(pa.array(mutations, pa.binary()))
        self.at, self.ends = offsets[:-1] + 1 + s.ID_BYTES, offsets[1:]

    def byte(self, some: Ints) -> Ints:
        at = self.at[some]
        self.at[some] = at + 1
        return self.data.take(at, mode="clip").astype(np.int64)

    def vint(self, some: Ints) -> Ints:
        extra = _EXTRA_BYTES[number := self.byte(some)]
        number &= 0xFF >> extra
        for count in range(extra.max(initial=0)):
            longer = np.flatnonzero(extra > count)
            number[longer] = number[longer] << 8 | self.byte(some[longer])
        return number

    def value(self, some: Ints, width: int) -> Ints:
        """The starts, and the ends. Without a width, each has its length before it."""
        size = width or np.minimum(self.vint(some).view(np.uint64), len(self.data)).astype(np.int64)
        starts = self.at[some]
        self.at[some] = starts + size
        return np.stack([starts, starts + size])

    def past(self, some: Ints, expected: bytes) -> Ints:
        """Advances only those that go on with these bytes, and returns them."""
        for place, byte in enumerate(expected):
            some = some[self.data.take(self.at[some] + place, mode="clip") == byte]
        self.at[some] += len(expected)
        return some


class _Times(NamedTuple):
    """For each mutation."""

    timestamp: Ints
    local: Ints
    ttl: Ints


def decode(own: TableFormat, mutations: dict[int, bytes]) -> tuple[Parts, list[int]]:
    """Of mutations, by offset, that have one update, for this table. Also the offsets of those left."""
    read, every = _Cursors(list(mutations.values())), np.arange(len(mutations))
    key, flags = read.value(every, 0), read.byte(every)
    bases = _Times(read.vint(every) + s.TIMESTAMP_EPOCH, read.vint(every) + s.LOCAL_EPOCH, read.vint(every))
    columns, has_others = _columns(read, every, own)
    read.vint(every)  # the estimate of its rows
    row_flags = read.byte(every)
    fits = (flags == s.HAS_ESTIMATE) & ~has_others
    fits &= row_flags & ~(s.HAS_TIMESTAMP | s.HAS_TTL) == s.HAS_ALL_COLUMNS
    clustering = []
    for number, width in enumerate(own.clustering_widths):
        if not number % s.CLUSTERING_BLOCK:
            fits &= read.byte(every) == 0
        clustering.append(read.value(every, width))
    row, markers = _markers(read, row_flags, bases)
    cells = (_cells(read, some[fits[some]], column, bases, row) for column, some in columns)
    found = np.concatenate([markers, *cells], axis=1)
    fits &= (read.byte(every) == s.END) & (read.at == read.ends)

    found = found[:, fits[found[0]]]
    found = found[:, np.argsort(found[0], kind="stable")]
    found[0] = (np.cumsum(fits) - 1)[found[0]]
    offsets, values = np.fromiter(mutations, np.int64), arrays.slices(read.data, *found[6:])
    keys, *clusterings = (arrays.slices(read.data, *spans[:, fits]) for spans in (key, *clustering))
    paths, values = pa.nulls(len(values), pa.binary()), arrays.only(values, found[1] != MARKER)
    parts = Parts(own, offsets[fits], keys, every[: len(keys)], clusterings, found[:6], paths, values)
    return parts, offsets[~fits].tolist()


def _columns(read: _Cursors, every: Ints, own: TableFormat) -> tuple[list[tuple[ColumnFormat, Ints]], Bools]:
    """Each plain column with the mutations that name it, and whether each names any other.

    Cassandra lists them in the order of their names.
    """
    left, found = read.vint(every), []
    for name, column in sorted(own.regulars.items()):
        _, _, is_multi_cell, _ = column
        if is_multi_cell or len(name) >= 0x80:
            continue
        if len(some := read.past(np.flatnonzero(left), bytes([len(name)]) + name)):
            left[some] -= 1
            found.append((column, some))
    return found, left != 0


def _markers(read: _Cursors, flags: Ints, bases: _Times) -> tuple[_Times, Ints]:
    """The times that each row's cells may use, and the markers as `_cells` gives its parts."""
    row = _Times(np.full(len(flags), s.NO_TIMESTAMP), np.zeros_like(flags), np.zeros_like(flags))
    some = np.flatnonzero(flags & s.HAS_TIMESTAMP)
    row.timestamp[some] = read.vint(some) + bases.timestamp[some]
    expiring = some[flags[some] & s.HAS_TTL != 0]
    row.ttl[expiring] = read.vint(expiring) + bases.ttl[expiring] & s.UINT
    row.local[expiring] = read.vint(expiring) + bases.local[expiring] & s.UINT
    times, at = (row.timestamp[some], row.ttl[some], row.local[some]), read.at[some]
    return row, np.stack(np.broadcast_arrays(some, MARKER, NO_COLUMN, *times, at, at))


def _cells(read: _Cursors, some: Ints, column: ColumnFormat, bases: _Times, row: _Times) -> Ints:
    """The six numbers of `Parts`, then where each value starts and ends."""
    (id_, width, _, dropped_at), flags = column, read.byte(some)
    time, uses_row = row.timestamp[some], flags & s.USES_ROW_TTL != 0
    local, ttl = row.local[some] * uses_row, row.ttl[some] * uses_row
    has = flags & s.USES_ROW_TIMESTAMP == 0
    time[has] = read.vint(some[has]) + bases.timestamp[some[has]]
    has = ~uses_row & (flags & (s.IS_DELETED | s.IS_EXPIRING) != 0)
    local[has] = read.vint(some[has]) + bases.local[some[has]] & s.UINT
    has &= flags & s.IS_EXPIRING != 0
    ttl[has] = read.vint(some[has]) + bases.ttl[some[has]] & s.UINT
    spans, has = np.tile(read.at[some], (2, 1)), flags & s.HAS_NO_VALUE == 0
    spans[:, has] = read.value(some[has], width)
    kind = np.where(flags & s.IS_DELETED, DEAD_CELL, LIVE_CELL)
    found: Ints = np.stack(np.broadcast_arrays(some, kind, id_, time, ttl, local, *spans))
    return found[:, time > dropped_at]
