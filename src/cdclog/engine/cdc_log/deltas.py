"""Splits what each group writes to a base row into delta rows: by TTL, and between INSERT and UPDATE."""

from __future__ import annotations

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

    row: Ints  # a write to the same base row in the same group
    ttl: Ints
    is_insert: Bools
    of_cell: list[Ints]  # by column
    of_wipe: list[Ints]


def simple_requests(changes: Changes) -> Bools:
    """The requests that ScyllaDB logs without splitting: one delta per row, in clustering order."""
    writes = changes.writes

    def least(rows: Ints, values: Ints) -> Ints:
        return arrays.lowest(writes.span, writes.request[rows], values[rows])

    def most(rows: Ints, values: Ints) -> Ints:
        return arrays.highest(writes.span, writes.request[rows], values[rows])

    def distinct(*rows: Ints) -> Ints:
        return np.flatnonzero(arrays.marked(len(writes), *rows))

    live = distinct(changes.markers.row, *(c.cells.row[c.cells.live] for c in changes.columns))
    dead = distinct(
        changes.row_deletes, *(r for c in changes.columns for r in (c.cells.row[~c.cells.live], c.wipes))
    )
    elements = distinct(*(c.cells.row[c.cells.live] for c in changes.columns if c.source.is_multi_cell))
    everything = distinct(live, dead)
    statics = changes.written[writes.is_static[changes.written]]
    wide = np.concatenate((statics, changes.ranges.row, changes.partition_deletes))

    has_dead = arrays.marked(writes.span, writes.request[dead])
    return np.asarray(
        (least(everything, writes.time) == most(everything, writes.time))
        & (most(live, writes.ttl) <= np.where(has_dead, 0, least(live, writes.ttl)))
        & ~arrays.marked(writes.span, writes.request[wide])
        & (most(changes.row_deletes, writes.position) < least(changes.written, writes.position))
        & (most(elements, writes.position) < least(changes.markers.row, writes.position))
    )


def split(changes: Changes, steps: RowChanges, is_simple: Bools) -> Deltas:
    writes = changes.writes
    marker_ttl = arrays.scattered(
        len(steps), steps.of_row[changes.markers.row], writes.ttl[changes.markers.row]
    )

    def choices(rows: Ints, live: Bools | bool, may_join_marker: Bools | bool) -> Ints:
        """A write's changes go to at most four deltas: with its TTL or without, as INSERT or as UPDATE."""
        ttl = writes.ttl[rows] * live
        if len(changes.verbatim):
            may_join_marker = np.where(
                writes.is_verbatim[rows], writes.op[rows] == Op.INSERT, may_join_marker
            )
        is_insert: Bools = (marker_ttl[steps.of_row[rows]] == ttl) & may_join_marker
        return rows * 4 + (ttl > 0) * 2 + is_insert

    def cell_choices(column: ColumnChanges) -> Ints:
        rows, live = column.cells.row, column.cells.live
        if not column.source.is_multi_cell:
            return choices(rows, live, True)
        # An INSERT can only overwrite a collection, so elements join the marker only beside their tombstone.
        is_overwrite = steps.having(column.wipes)[steps.of_row[rows]] & (writes.ttl[rows] * live == 0)
        return choices(rows, live, is_overwrite | is_simple[writes.request[rows]])

    of_cell = [cell_choices(column) for column in changes.columns]
    of_wipe = [choices(column.wipes, False, True) for column in changes.columns]
    of_marker = choices(np.append(changes.markers.row, changes.verbatim), True, True)

    used = np.flatnonzero(arrays.marked(4 * len(writes), of_marker, *of_cell, *of_wipe))
    rows, is_insert = used // 4, used & 1 == 1
    ttl = writes.ttl[rows] * (used & 2 == 2)
    delta = arrays.dense_rank((steps.of_row[rows] * 2 + is_insert) << 31 | ttl)
    first = arrays.scattered(arrays.count_of(delta), delta, np.arange(len(used)))
    of_choice = arrays.scattered(4 * len(writes), used, delta)
    return Deltas(
        rows[first],
        ttl[first],
        is_insert[first],
        [of_choice[c] for c in of_cell],
        [of_choice[c] for c in of_wipe],
    )
