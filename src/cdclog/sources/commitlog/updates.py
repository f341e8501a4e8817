"""Takes one of Cassandra's serialised updates apart into cells and tombstones, whatever it holds."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cdclog.cql.parser.lexer import excerpt
from cdclog.engine.mutation_schema import Op
from cdclog.sources.commitlog import serialization as s
from cdclog.sources.commitlog.parts import (
    COLLECTION_TOMBSTONE,
    DEAD_CELL,
    LIVE_CELL,
    MARKER,
    NO_COLUMN,
    Parts,
)
from cdclog.sources.commitlog.tables import ColumnFormat, TableFormat

# By the kind of a range's marker: the bound with which it closes a range, and that with which it opens one.
_BOUNDS = {
    0: (Op.END_EXCLUSIVE, None),
    1: (None, Op.START_INCLUSIVE),
    2: (Op.END_EXCLUSIVE, Op.START_INCLUSIVE),
    5: (Op.END_INCLUSIVE, Op.START_EXCLUSIVE),
    6: (Op.END_INCLUSIVE, None),
    7: (None, Op.START_EXCLUSIVE),
}
SCHEMA_HINT = "give --schema the present output of DESCRIBE ... WITH INTERNALS"

Clustering = Sequence[bytes]
_Bases = tuple[int, int, int]  # that an update's timestamps, local times and TTLs are offsets from
_OpenRange = tuple[Op, Clustering, int]


class DecodingError(Exception):
    """It quotes no value. Bytes that make no sense raise IndexError first, as those that end too soon do."""


@dataclass
class PartLists:
    """`Parts`, as they are found."""

    format: TableFormat
    offsets: list[int] = field(default_factory=list)
    keys: list[bytes] = field(default_factory=list)
    updates: list[int] = field(default_factory=list)
    clusterings: list[Clustering] = field(default_factory=list)  # by row
    numbers: list[int] = field(default_factory=list)  # six for each part
    paths: list[bytes | None] = field(default_factory=list)
    values: list[bytes | None] = field(default_factory=list)

    def new_row(self, clustering: Clustering) -> int:
        self.updates.append(len(self.keys) - 1)
        self.clusterings.append(clustering)
        return len(self.updates) - 1

    def add(
        self, row: int, kind: int, time: int, column: int = NO_COLUMN, ttl: int = 0, local: int = 0
    ) -> None:
        """A part that has no value."""
        self.numbers += (row, kind, column, time, ttl, local)
        self.paths.append(None)
        self.values.append(None)

    def finish(self) -> Parts:
        keys, paths, values = (pa.array(raw, pa.binary()) for raw in (self.keys, self.paths, self.values))
        clusterings = [
            pa.array([own[n] if n < len(own) else None for own in self.clusterings], pa.binary())
            for n in range(len(self.format.clustering_widths))
        ]
        offsets, updates = np.array(self.offsets), np.array(self.updates)
        numbers = np.asarray(array("q", self.numbers)).reshape(-1, 6).T
        return Parts(self.format, offsets, keys, updates, clusterings, numbers, paths, values)


def vint(data: bytes, at: int) -> tuple[int, int]:
    """A number and its end. Unlike `wire.read_vint`, it leaves a cut one to show as an end past the data."""
    if (first := data[at]) < 0x80:
        return first, at + 1
    extra = 8 - (first ^ 0xFF).bit_length()
    end = at + 1 + extra
    return int.from_bytes(data[at + 1 : end]) | (first & 0xFF >> extra) << 8 * extra, end


def _sized(data: bytes, at: int) -> tuple[bytes, int]:
    size, at = (first, at + 1) if (first := data[at]) < 0x80 else vint(data, at)
    return data[at : at + size], at + size


def _timestamp(data: bytes, at: int, bases: _Bases) -> tuple[int, int]:
    offset, at = vint(data, at)
    return _signed(offset + bases[0]), at


def _signed(number: int) -> int:
    return (number + 2**63 & 2**64 - 1) - 2**63


def _deletion(data: bytes, at: int, bases: _Bases) -> tuple[int, int]:
    """Its timestamp. Its local time only says when it may be purged."""
    time, at = _timestamp(data, at, bases)
    return time, vint(data, at)[1]


def read_update(data: bytes, at: int, parts: PartLists, offset: int) -> int:
    own, (key, at) = parts.format, _sized(data, at)
    flags, at = data[at], at + 1
    if flags & s.IS_EMPTY:
        return at
    if flags & s.IS_REVERSED:
        raise IndexError
    parts.offsets.append(offset)
    parts.keys.append(key)
    time, at = vint(data, at)
    local, at = vint(data, at) if data[at] else (0, at + 1)
    ttl, at = vint(data, at) if data[at] else (0, at + 1)
    bases = _signed(time + s.TIMESTAMP_EPOCH), local + s.LOCAL_EPOCH, ttl
    statics, at = _columns(data, at, own, own.statics) if flags & s.HAS_STATIC_ROW else ([], at)
    regulars, at = _columns(data, at, own, own.regulars)
    if flags & s.HAS_PARTITION_DELETION:
        time, at = _deletion(data, at, bases)
        parts.add(parts.new_row(()), Op.PARTITION_DELETE, time)
    widths = own.clustering_widths
    if flags & s.HAS_STATIC_ROW:
        if (
            not widths
            or data[at] & (s.END | s.IS_BOUND | s.HAS_TIMESTAMP | s.HAS_DELETION | s.HAS_MORE_FLAGS)
            != s.HAS_MORE_FLAGS
        ):
            raise IndexError
        at = _row(data, at + 2, data[at], parts, (), statics, bases)
    if flags & s.HAS_ESTIMATE:
        at = vint(data, at)[1]

    opened: _OpenRange | None = None
    while not (flags := data[at]) & s.END:
        if flags & s.IS_BOUND:
            opened, at = _range_marker(data, at + 1, parts, opened, bases)
        else:
            clustering, at = _clustering(data, at + 1 + (flags >> 7), widths)
            at = _row(data, at, flags, parts, clustering, regulars, bases)
    if opened:
        raise IndexError
    return at + 1


def _columns(
    data: bytes, at: int, own: TableFormat, known: dict[bytes, ColumnFormat]
) -> tuple[list[ColumnFormat], int]:
    count, at = (first, at + 1) if (first := data[at]) < 0x80 else vint(data, at)
    found = []
    try:
        for _ in range(count):
            size, at = (first, at + 1) if (first := data[at]) < 0x80 else vint(data, at)
            found.append(known[data[at : (at := at + size)]])
    except KeyError as error:
        if at > len(data):
            raise IndexError from None
        name = excerpt(error.args[0].decode(errors="replace"))
        raise DecodingError(f"{own.table.full_name} has no column {name}: {SCHEMA_HINT}") from None
    if count > len(known):
        raise IndexError
    return found, at


def _clustering(data: bytes, at: int, widths: Sequence[int]) -> tuple[Clustering, int]:
    values, states = [], 0
    for number, width in enumerate(widths):
        if not number % s.CLUSTERING_BLOCK:
            states, at = vint(data, at) if data[at] else (0, at + 1)
        if states & 2:  # Only a compact table has nulls here.
            raise DecodingError("this row has only a part of its clustering key")
        if states & 1:
            value = b""
        elif width:
            value, at = data[at : at + width], at + width
        else:
            value, at = _sized(data, at)
        values.append(value)
        states >>= 2
    return tuple(values), at


def _range_marker(
    data: bytes, at: int, parts: PartLists, opened: _OpenRange | None, bases: _Bases
) -> tuple[_OpenRange | None, int]:
    """A range is kept once it closes, so that its end follows its start."""
    closes, opens = _BOUNDS.get(data[at], (None, None))
    size, widths = int.from_bytes(data[at + 1 : at + 3]), parts.format.clustering_widths
    if not (widths and (closes or opens)) or size > len(widths) or bool(closes) != bool(opened):
        raise IndexError
    prefix, at = _clustering(data, at + 3, widths[:size])
    if closes and opened:
        (start, since, time), at = opened, _deletion(data, at, bases)[1]
        parts.add(parts.new_row(since), start, time)
        parts.add(parts.new_row(prefix), closes, time)
    if not opens:
        return None, at
    time, at = _deletion(data, at, bases)
    return (opens, prefix, time), at


def _subset(data: bytes, at: int, columns: list[ColumnFormat]) -> tuple[list[ColumnFormat], int]:
    missing, at = vint(data, at)
    if len(columns) < 64:
        return [column for n, column in enumerate(columns) if not missing >> n & 1], at
    if (present := len(columns) - missing) < 0:
        raise IndexError
    lists_present, listed = present < len(columns) // 2, set()
    for _ in range(present if lists_present else missing):
        index, at = vint(data, at)
        listed.add(index)
    return [column for n, column in enumerate(columns) if (n in listed) == lists_present], at


def _row(
    data: bytes,
    at: int,
    flags: int,
    parts: PartLists,
    clustering: Clustering,
    columns: list[ColumnFormat],
    bases: _Bases,
) -> int:
    row, row_time, row_ttl, row_local = parts.new_row(clustering), s.NO_TIMESTAMP, 0, 0
    if flags & s.HAS_TIMESTAMP:
        row_time, at = _timestamp(data, at, bases)
        if flags & s.HAS_TTL:
            row_ttl, at = vint(data, at)
            row_local, at = vint(data, at)
            row_ttl, row_local = row_ttl + bases[2] & s.UINT, row_local + bases[1] & s.UINT
        parts.add(row, MARKER, row_time, NO_COLUMN, row_ttl, row_local)
    if flags & s.HAS_DELETION:
        time, at = _deletion(data, at, bases)
        parts.add(row, Op.ROW_DELETE, time)
    if not flags & s.HAS_ALL_COLUMNS:
        columns, at = _subset(data, at, columns)

    numbers, paths, values = parts.numbers, parts.paths, parts.values
    for id_, width, is_multi_cell, dropped_at in columns:
        count, path = 1, None
        if is_multi_cell:
            if flags & s.HAS_COLLECTION_TOMBSTONES:
                time, at = _deletion(data, at, bases)
                if time != s.NO_TIMESTAMP and time > dropped_at:
                    parts.add(row, COLLECTION_TOMBSTONE, time, id_)
            count, at = vint(data, at)
        while count:
            count, own, at = count - 1, data[at], at + 1
            time, ttl, local = row_time, 0, 0
            if not own & s.USES_ROW_TIMESTAMP:
                time, at = _timestamp(data, at, bases) if data[at] else (bases[0], at + 1)
            if own & s.USES_ROW_TTL:
                ttl, local = row_ttl, row_local
            elif own & (s.IS_DELETED | s.IS_EXPIRING):
                local, at = vint(data, at)
                local = local + bases[1] & s.UINT
                if own & s.IS_EXPIRING:
                    ttl, at = vint(data, at)
                    ttl = ttl + bases[2] & s.UINT
            if is_multi_cell:
                path, at = _sized(data, at)
            if own & s.HAS_NO_VALUE:
                value = b""
            elif width:
                value, at = data[at : at + width], at + width
            else:
                value, at = _sized(data, at)
            if time > dropped_at:
                numbers += (row, DEAD_CELL if own & s.IS_DELETED else LIVE_CELL, id_, time, ttl, local)
                paths.append(path)
                values.append(value)
    return at
