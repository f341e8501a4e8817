"""A table's mutations as operations on cells and rows that can be replayed without reading any state.

These are what the log's delta rows say: requests are merged, conditions decided and list keys known.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cdclog.cql.schema.model import MAX_TTL, Column
from cdclog.cql.types import Value, is_multi_cell_list
from cdclog.cql.values.sort_keys import AFTER, BEFORE, Key, RangeEnd
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints
from cdclog.engine.mutation_schema import value_field
from cdclog.engine.reconcile.batch import BOUNDS_BEFORE
from cdclog.engine.reconcile.cells import CellColumn, Cells
from cdclog.engine.reconcile.chunking import ReconciledChunk
from cdclog.engine.reconcile.visibility import Lifetimes
from cdclog.times import BEGINNING


@dataclass
class ColumnWrite:
    """An atomic column has one cell, whose key is None."""

    column: Column
    is_cleared: bool = False  # by a tombstone a microsecond before the write
    written: list[tuple[Value, Value]] = field(default_factory=list)  # keys and values
    removed: list[Value] = field(default_factory=list)  # keys


@dataclass
class RowWrite:
    key: Key  # of the static row, only the partition key
    time: int
    ttl: int
    has_marker: bool = False
    columns: dict[int, ColumnWrite] = field(default_factory=dict)

    def to(self, column: Column) -> ColumnWrite:
        return self.columns.setdefault(column.id, ColumnWrite(column))


class PartitionOrRowDelete(NamedTuple):
    key: Key  # of a partition or of a row
    time: int


class RangeDelete(NamedTuple):
    partition: Key
    start: RangeEnd
    end: RangeEnd
    time: int


class Append(NamedTuple):
    key: Key
    time: int
    ttl: int
    column: Column
    items: list[Value]


ReplayOp = RowWrite | PartitionOrRowDelete | RangeDelete | Append


@dataclass(frozen=True)
class ReplayOptions:
    """Which changes are wanted, and what their receiver can do."""

    since: int = BEGINNING
    # For a receiver that counts a TTL from receipt: the time from which to count what is left of each.
    received: int | None = None
    # Without this, each list's final elements are appended in order, in place of the edits that made it.
    list_keys: bool = True


class Replayer:
    """One chunk's changes to the table's current columns."""

    def __init__(self, chunk: ReconciledChunk, options: ReplayOptions) -> None:
        self._chunk, self._options = chunk, options
        self._history, self._mutations = chunk.history, chunk.history.mutations
        self._version = self._mutations.table.current
        self._columns = self._history.columns_in(self._version).values()
        self._is_wanted = ~chunk.is_carried[chunk.given_row] & (self._mutations.time >= options.since)

    def cdc_batches(self) -> Iterator[list[ReplayOp]]:
        """What is to be applied at once, in log order within each partition."""
        by_cdc_batch: defaultdict[int, list[ReplayOp]] = defaultdict(list)
        for row, operation in itertools.chain(sorted(self._row_writes().items()), self._deletes()):
            by_cdc_batch[int(self._mutations.cdc_batch[row])].append(operation)
        yield from (by_cdc_batch[cdc_batch] for cdc_batch in sorted(by_cdc_batch))
        for source, lifetimes in self._columns if self._chunk.is_final else ():
            if self._is_appended(source.column):
                yield from self._appends(source, lifetimes)

    def _is_appended(self, column: Column) -> bool:
        return not self._options.list_keys and is_multi_cell_list(column.type)

    @cached_property
    def _keys(self) -> list[Key]:
        """Of each mutation: the partition key, and as much of the clustering key as it has."""
        rows = self._mutations.rows
        columns = (rows[value_field(c)].to_pylist() for c in self._version.columns if c.is_key)
        return [tuple(value for value in key if value is not None) for key in zip(*columns, strict=True)]

    @cached_property
    def _is_expired(self) -> Bools:
        received = self._options.received
        return self._mutations.expiry <= (BEGINNING if received is None else received)

    @cached_property
    def _ttl(self) -> Ints:
        mutations, received = self._mutations, self._options.received
        if received is None:
            return mutations.ttl
        left = np.clip(mutations.seconds_left(received), 1, MAX_TTL)
        return np.where(mutations.ttl > 0, left, 0)

    def _kept(self, cells: Cells, lifetimes: Lifetimes) -> Cells:
        """TTLs break ties, and changed ones could break them otherwise. So their losers are left out."""
        is_kept = self._is_wanted[cells.row]
        if self._options.received is not None:
            winners = self._history.survivors(lifetimes, BEGINNING)
            is_lasting = self._mutations.ttl[cells.row] == 0
            is_kept &= ~cells.live | is_lasting | np.isin(cells.source, winners.source)
        return cells[is_kept]

    def _markers(self) -> Ints:
        """CQL cannot delete a marker alone, so an expired one that hides another lives for one second."""
        mutations, markers = self._mutations, self._history.changes.markers
        rows = self._kept(markers, self._history.markers).row
        has_lasting = arrays.marked(mutations.span, markers.place[~self._is_expired[markers.row]])
        return rows[has_lasting[mutations.position[rows]] & ~mutations.is_static[rows]]

    def _row_writes(self) -> dict[int, RowWrite]:
        found: dict[int, RowWrite] = {}

        def write(row: int) -> RowWrite:
            if row not in found:
                found[row] = RowWrite(self._keys[row], int(self._mutations.time[row]), int(self._ttl[row]))
            return found[row]

        for row in self._markers().tolist():
            write(row).has_marker = True
        changes = {c.source.column.id: c for c in self._history.changes.columns}
        for source, lifetimes in self._columns:
            column, own = source.column, changes[source.column.id]
            for row in own.tombstones[self._is_wanted[own.tombstones]].tolist():
                write(row).to(column).is_cleared = True
            if self._is_appended(column):
                continue
            cells = self._kept(own.cells, lifetimes)
            # An expired cell still hides older ones, as a tombstone does.
            is_live = (cells.live & ~self._is_expired[cells.row]).tolist()
            for row, live, entry in zip(cells.row.tolist(), is_live, source.entries(cells), strict=True):
                if live:
                    write(row).to(column).written.append(entry)
                else:
                    write(row).to(column).removed.append(entry[0])
        return found

    def _deletes(self) -> Iterator[tuple[int, ReplayOp]]:
        changes, time, width = self._history.changes, self._mutations.time, len(self._version.partition_key)

        def bound(row: int) -> RangeEnd:
            side = BEFORE if self._mutations.op[row] in BOUNDS_BEFORE else AFTER
            return RangeEnd(self._keys[row][width:], side)

        whole, ranges = np.append(changes.row_deletes, changes.partition_deletes), changes.ranges
        for row in whole[self._is_wanted[whole]].tolist():
            yield row, PartitionOrRowDelete(self._keys[row], int(time[row]))
        for row, start, end in np.stack((ranges.row, ranges.start, ranges.end), axis=1).tolist():
            if self._is_wanted[row]:
                yield row, RangeDelete(self._keys[row][:width], bound(start), bound(end), int(time[row]))

    def _appends(self, source: CellColumn, lifetimes: Lifetimes) -> Iterator[list[ReplayOp]]:
        mutations, cells = self._mutations, self._history.survivors(lifetimes, BEGINNING)
        cells = cells[~self._is_expired[cells.row]]
        elements = zip(cells.row.tolist(), source.entries(cells), strict=True)
        for _, of_list in itertools.groupby(elements, lambda element: mutations.position[element[0]]):
            yield [
                Append(
                    self._keys[row],
                    int(mutations.time[row]),
                    int(self._ttl[row]),
                    source.column,
                    [item for _, (_, item) in run],
                )
                for row, run in itertools.groupby(of_list, lambda element: element[0])
            ]
