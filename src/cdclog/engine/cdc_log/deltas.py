"""Splits each row change into delta rows: by TTL, and between INSERT and UPDATE."""

from dataclasses import dataclass

import numpy as np

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints
from cdclog.engine.mutation_schema import Op
from cdclog.engine.reconcile.merge import Changes, ColumnChanges
from cdclog.engine.reconcile.visibility import RowChanges


@dataclass(frozen=True)
class Deltas:
    """The first three arrays have an entry per delta row; the lists say which delta shows each change."""

    row: Ints  # a mutation of the same base row in the same CDC batch
    ttl: Ints
    is_insert: Bools
    of_cell: list[Ints]  # by column
    of_tombstone: list[Ints]


def simple_requests(changes: Changes) -> Bools:
    """The requests that ScyllaDB logs without splitting: one delta per row, in clustering order."""
    mutations = changes.mutations

    def least(rows: Ints, values: Ints) -> Ints:
        return arrays.lowest(mutations.span, mutations.request[rows], values[rows])

    def most(rows: Ints, values: Ints) -> Ints:
        return arrays.highest(mutations.span, mutations.request[rows], values[rows])

    def distinct(*rows: Ints) -> Ints:
        return np.flatnonzero(arrays.marked(len(mutations), *rows))

    live = distinct(changes.markers.row, *(c.cells.row[c.cells.live] for c in changes.columns))
    deleted = (r for c in changes.columns for r in (c.cells.row[~c.cells.live], c.tombstones))
    dead = distinct(changes.row_deletes, *deleted)
    elements = distinct(*(c.cells.row[c.cells.live] for c in changes.columns if c.source.is_multi_cell))
    everything = distinct(live, dead)
    statics = changes.written[mutations.is_static[changes.written]]
    wide = np.concatenate((statics, changes.ranges.row, changes.partition_deletes))

    has_dead = arrays.marked(mutations.span, mutations.request[dead])
    return np.asarray(
        (least(everything, mutations.time) == most(everything, mutations.time))
        & (most(live, mutations.ttl) <= np.where(has_dead, 0, least(live, mutations.ttl)))
        & ~arrays.marked(mutations.span, mutations.request[wide])
        & (most(changes.row_deletes, mutations.position) < least(changes.written, mutations.position))
        & (most(elements, mutations.position) < least(changes.markers.row, mutations.position))
    )


def split(changes: Changes, row_changes: RowChanges, is_simple: Bools) -> Deltas:
    mutations = changes.mutations
    markers = changes.markers.row
    marker_ttl = arrays.scattered(len(row_changes), row_changes.of_row[markers], mutations.ttl[markers])

    def choices(rows: Ints, live: Bools | bool, may_join_marker: Bools | bool) -> Ints:
        """A mutation's changes go to at most four deltas: with its TTL or without, as INSERT or as UPDATE."""
        ttl = mutations.ttl[rows] * live
        if len(changes.verbatim):
            may_join_marker = np.where(
                mutations.is_verbatim[rows], mutations.op[rows] == Op.INSERT, may_join_marker
            )
        is_insert: Bools = (marker_ttl[row_changes.of_row[rows]] == ttl) & may_join_marker
        return rows * 4 + (ttl > 0) * 2 + is_insert

    def cell_choices(column: ColumnChanges) -> Ints:
        rows, live = column.cells.row, column.cells.live
        if not column.source.is_multi_cell:
            return choices(rows, live, True)
        # An INSERT can only overwrite a collection, so elements join the marker only beside their tombstone.
        is_cleared = row_changes.having(column.tombstones)[row_changes.of_row[rows]]
        is_overwrite = is_cleared & (mutations.ttl[rows] * live == 0)
        return choices(rows, live, is_overwrite | is_simple[mutations.request[rows]])

    of_cell = [cell_choices(column) for column in changes.columns]
    of_tombstone = [choices(column.tombstones, False, True) for column in changes.columns]
    of_marker = choices(np.append(changes.markers.row, changes.verbatim), True, True)

    used = np.flatnonzero(arrays.marked(4 * len(mutations), of_marker, *of_cell, *of_tombstone))
    rows, is_insert = used // 4, used & 1 == 1
    ttl = mutations.ttl[rows] * (used & 2 == 2)
    delta = arrays.dense_rank((row_changes.of_row[rows] * 2 + is_insert) << 31 | ttl)
    first = arrays.scattered(arrays.count_of(delta), delta, np.arange(len(used)))
    of_choice = arrays.scattered(4 * len(mutations), used, delta)
    return Deltas(
        rows[first],
        ttl[first],
        is_insert[first],
        [of_choice[c] for c in of_cell],
        [of_choice[c] for c in of_tombstone],
    )
