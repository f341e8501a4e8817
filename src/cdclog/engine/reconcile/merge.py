"""Merges the statements of each request: the log describes the result, not the statements."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import NO_INDEXES, Bools, Ints
from cdclog.engine.mutation_schema import LOCAL_TIME, Op
from cdclog.engine.reconcile.batch import MutationBatch
from cdclog.engine.reconcile.cells import CellColumn, Cells, cell_column, markers, precedence_ranks
from cdclog.engine.reconcile.tombstones import Ranges, Tombstones, disjoint_ranges
from cdclog.times import FOREVER


@dataclass(frozen=True)
class ColumnChanges:
    source: CellColumn
    cells: Cells  # in the order of their places
    tombstones: Ints  # the rows that delete the whole collection

    def among(self, chosen: Bools) -> ColumnChanges:
        cells, tombstones = self.cells[chosen[self.cells.row]], self.tombstones[chosen[self.tombstones]]
        return ColumnChanges(self.source, cells, tombstones)


@dataclass(frozen=True)
class Changes:
    """What the requests of a chunk do. Integer arrays are rows of `mutations`."""

    mutations: MutationBatch
    markers: Cells
    columns: list[ColumnChanges]
    row_deletes: Ints
    partition_deletes: Ints
    ranges: Ranges

    @classmethod
    def of(cls, mutations: MutationBatch) -> Changes:
        columns = (column for column in mutations.table.all_columns if not column.is_key)
        return cls(
            mutations,
            _winners(mutations, markers(mutations), None),
            [_merged(mutations, cell_column(column, mutations)) for column in columns],
            _newest(mutations, mutations.with_op(Op.ROW_DELETE)),
            _newest(mutations, mutations.with_op(Op.PARTITION_DELETE)),
            disjoint_ranges(mutations),
        )

    def before(self, until: int) -> Changes:
        """A batch with several timestamps is cut after its merge, so that state and log always agree."""
        if until == FOREVER or (early := self.mutations.time < until).all():
            return self
        return Changes(
            self.mutations,
            self.markers[early[self.markers.row]],
            [column.among(early) for column in self.columns],
            self.row_deletes[early[self.row_deletes]],
            self.partition_deletes[early[self.partition_deletes]],
            self.ranges[early[self.ranges.row]],
        )

    @cached_property
    def written(self) -> Ints:
        """The rows that are left with a marker, a cell or a collection tombstone."""
        rows = [some for column in self.columns for some in (column.cells.row, column.tombstones)]
        return np.flatnonzero(arrays.marked(len(self.mutations), self.markers.row, self.verbatim, *rows))

    @cached_property
    def verbatim(self) -> Ints:
        """A real log's updates and inserts. They stay even if empty, as after their column was dropped."""
        return np.flatnonzero(self.mutations.is_verbatim & self.mutations.writes_cells)

    @cached_property
    def tombstones(self) -> Tombstones:
        return Tombstones.of(self.mutations, self.row_deletes, self.partition_deletes, self.ranges)


def _in_request(mutations: MutationBatch, rows: Ints) -> Ints:
    """A key for a base row within a request."""
    return mutations.position[rows] * mutations.span + mutations.request[rows]


def _newest(mutations: MutationBatch, rows: Ints) -> Ints:
    rows = rows[arrays.order_by(_in_request(mutations, rows), mutations.time[rows])]
    return rows[arrays.run_ends(_in_request(mutations, rows))]


def _winners(mutations: MutationBatch, cells: Cells, column: CellColumn | None) -> Cells:
    key = cells.place * mutations.span + mutations.request[cells.row]
    if (key[1:] > key[:-1]).all():
        return cells
    order = arrays.order_by(key)
    is_last = arrays.run_ends(key[order])
    if len(shared := np.flatnonzero(~arrays.alone(key[order]))):
        tied = order[shared]
        order[shared] = tied[arrays.order_by(key[tied], precedence_ranks(mutations, cells[tied], column))]
    return cells[order[is_last]]


def _without_expired_copies(mutations: MutationBatch, cells: Cells) -> Cells:
    """Cassandra compacts an expired cell into a tombstone with the same timestamp and local time.

    A repair may send that on. It must not win the tie, as if the cell had never lived.
    """
    if not mutations.table.server_id or cells.live.all() or not mutations.ttl.any():
        return cells
    local_time = arrays.numbers(mutations.rows[LOCAL_TIME])[cells.row]
    cell = arrays.dense_rank(cells.place, mutations.request[cells.row], local_time)
    has_expired = arrays.marked(len(cells), cell[cells.live & (local_time != 0)])
    return cells[cells.live | ~has_expired[cell]]


def _merged(mutations: MutationBatch, column: CellColumn) -> ColumnChanges:
    cells = _winners(mutations, _without_expired_copies(mutations, column.cells), column)
    if not len(column.tombstones):
        return ColumnChanges(column, cells, NO_INDEXES)
    tombstones = _newest(mutations, column.tombstones)
    cleared, wanted = _in_request(mutations, tombstones), _in_request(mutations, cells.row)
    found = np.minimum(np.searchsorted(cleared, wanted), len(tombstones) - 1)
    is_dropped = (cleared[found] == wanted) & (mutations.time[cells.row] < mutations.time[tombstones[found]])
    return ColumnChanges(column, cells[~is_dropped], tombstones)
