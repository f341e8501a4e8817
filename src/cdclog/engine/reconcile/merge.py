"""Merges the statements of each request: the log describes the result, not the statements."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import NO_INDEXES, Ints
from cdclog.engine.mutation_schema import Op
from cdclog.engine.reconcile.batch import MutationBatch
from cdclog.engine.reconcile.cells import CellColumn, Cells, cell_column, markers, precedence_ranks
from cdclog.engine.reconcile.tombstones import Ranges, Tombstones, disjoint_ranges
from cdclog.times import FOREVER


@dataclass(frozen=True)
class ColumnChanges:
    source: CellColumn
    cells: Cells  # in the order of their places
    wipes: Ints


@dataclass(frozen=True)
class Changes:
    """What the requests of a chunk do. Integer arrays are rows of `writes`."""

    writes: MutationBatch
    markers: Cells
    columns: list[ColumnChanges]
    row_deletes: Ints
    partition_deletes: Ints
    ranges: Ranges

    @classmethod
    def of(cls, writes: MutationBatch) -> Changes:
        columns = [cell_column(column, writes) for column in writes.table.all_columns if not column.is_key]
        return cls(
            writes,
            _winners(writes, markers(writes), None),
            [_merged(writes, column) for column in columns],
            _newest(writes, writes.with_op(Op.ROW_DELETE)),
            _newest(writes, writes.with_op(Op.PARTITION_DELETE)),
            disjoint_ranges(writes),
        )

    def before(self, until: int) -> Changes:
        """A batch with several timestamps is cut after its merge, so that state and log always agree."""
        if until == FOREVER or (early := self.writes.time < until).all():
            return self
        return Changes(
            self.writes,
            self.markers[early[self.markers.row]],
            [
                ColumnChanges(c.source, c.cells[early[c.cells.row]], c.wipes[early[c.wipes]])
                for c in self.columns
            ],
            self.row_deletes[early[self.row_deletes]],
            self.partition_deletes[early[self.partition_deletes]],
            self.ranges[early[self.ranges.row]],
        )

    @cached_property
    def written(self) -> Ints:
        """The rows that are left with a marker, a cell or a collection tombstone."""
        rows = [some for column in self.columns for some in (column.cells.row, column.wipes)]
        return np.flatnonzero(arrays.marked(len(self.writes), self.markers.row, self.verbatim, *rows))

    @cached_property
    def verbatim(self) -> Ints:
        """A real log's updates and inserts. They stay even if empty, as after their column was dropped."""
        return np.flatnonzero(self.writes.is_verbatim & self.writes.writes_cells)

    @cached_property
    def tombstones(self) -> Tombstones:
        return Tombstones.of(self.writes, self.row_deletes, self.partition_deletes, self.ranges)


def _in_request(writes: MutationBatch, rows: Ints) -> Ints:
    """A key for a base row within a request."""
    return writes.position[rows] * writes.span + writes.request[rows]


def _newest(writes: MutationBatch, rows: Ints) -> Ints:
    rows = rows[arrays.order_by(_in_request(writes, rows), writes.time[rows])]
    return rows[arrays.run_ends(_in_request(writes, rows))]


def _winners(writes: MutationBatch, cells: Cells, column: CellColumn | None) -> Cells:
    key = cells.place * writes.span + writes.request[cells.row]
    order = arrays.order_by(key)
    is_last = arrays.run_ends(key[order])
    if len(contested := np.flatnonzero(~(is_last & arrays.run_starts(key[order])))):
        rivals = order[contested]
        order[contested] = rivals[
            arrays.order_by(key[rivals], precedence_ranks(writes, cells[rivals], column))
        ]
    return cells[order[is_last]]


def _merged(writes: MutationBatch, column: CellColumn) -> ColumnChanges:
    cells = _winners(writes, column.cells, column)
    if not len(column.wipes):
        return ColumnChanges(column, cells, NO_INDEXES)
    wipes = _newest(writes, column.wipes)
    wiped, wanted = _in_request(writes, wipes), _in_request(writes, cells.row)
    found = np.minimum(np.searchsorted(wiped, wanted), len(wipes) - 1)
    is_dropped = (wiped[found] == wanted) & (writes.time[cells.row] < writes.time[wipes[found]])
    return ColumnChanges(column, cells[~is_dropped], wipes)
