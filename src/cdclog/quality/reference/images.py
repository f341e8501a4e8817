"""What the images of a history must show."""

from functools import cached_property

import numpy as np

from cdclog.cql.schema.model import Column, Role
from cdclog.cql.types import Value, element_key_type, is_multi_cell
from cdclog.cql.values.sort_keys import sort_key
from cdclog.quality.context import ValidationContext
from cdclog.quality.log_batch.arrays import Bools, Ints, Words, is_set, mask, run_starts
from cdclog.quality.log_batch.format import LogOperation
from cdclog.quality.log_batch.summaries import deleted_term, operation_term, value_term
from cdclog.quality.reference.cells import ColumnCells
from cdclog.quality.reference.history import History
from cdclog.quality.reference.values import value_of


class Images:
    """Arrays have an entry for each row change. Instant 2n is just before change n, and 2n + 1 just after."""

    def __init__(self, context: ValidationContext, history: History, is_written: Bools) -> None:
        """`is_written` says which mutations have a delta that is an update or an insert."""
        self._context, self._history, timeline = context, history, history.timeline
        key = context.table.current.clustering_key
        deletes = timeline.row_deletes if key else np.append(timeline.row_deletes, timeline.partition_deletes)
        changing = np.flatnonzero(is_written | mask(len(timeline), deletes))
        clocks = timeline.clock(timeline.place, timeline.batch)[changing]
        is_first = run_starts(clocks)
        self._change_of = np.zeros(len(timeline), np.int64)
        self._change_of[changing] = np.cumsum(is_first) - 1
        self._clocks = np.add.outer(2 * clocks[is_first], [0, 1]).ravel()  # by instant

        self.mutation = changing[is_first]
        self._version = timeline.version[self.mutation]
        self._is_written, self._is_deleted = self._having(np.flatnonzero(is_written)), self._having(deletes)
        self._is_static = np.zeros(len(self.mutation), bool)
        if key:
            self._is_static = ~is_set(timeline.mutations.values(key[0]))[timeline.source[self.mutation]]

    def _having(self, *mutations: Ints) -> Bools:
        return mask(len(self.mutation), self._change_of[np.concatenate(mutations)])

    @cached_property
    def _expired_from(self) -> Ints:
        """For each mutation, the first CDC batch that comes too late to see its cells."""
        timeline = self._history.timeline
        found, at = np.full(len(timeline), timeline.never), np.flatnonzero(timeline.ttl)
        found[at] = timeline.first_batch_from(at, timeline.ends[at])
        return found

    def _spans(self, cells: ColumnCells) -> tuple[Ints, Ints]:
        """For each version, the first instant at which it shows, and the first at which it does not."""
        timeline, own = self._history.timeline, cells.mutation
        end = np.minimum(2 * cells.ended_by + 1, 2 * self._expired_from[own])
        until = np.searchsorted(self._clocks, 2 * (timeline.never + 1) * timeline.place[own] + end)
        return 2 * self._change_of[own] + 1, until

    def _totals(self, cells: ColumnCells) -> Words:
        """At each instant, the sum of the digests of the live cells. It is 0 if there are none."""
        (since, until), steps = self._spans(cells), np.zeros(len(self._clocks) + 1, np.uint64)
        np.add.at(steps, since, cells.digest)
        np.subtract.at(steps, until, cells.digest)
        return np.cumsum(steps[:-1])

    def terms(self) -> tuple[Words, Words]:
        """Of the pre-images and of the post-images. They are 0 where there is no such image."""
        context, history, version = self._context, self._history, self._version
        pre, post = (
            np.repeat(operation_term(np.array([op.value])), len(version))
            for op in (LogOperation.PRE_IMAGE, LogOperation.POST_IMAGE)
        )
        exists, shown = self._totals(history.markers)[0::2] != 0, {c.id for c in context.data_columns}
        is_full = context.versions_where(lambda v: v.cdc.preimage == "full")[version] | self._is_deleted
        for column, cells in history.columns:
            is_own = context.has_column(column)[version] & (self._is_static == (column.role is Role.STATIC))
            before, after = self._totals(cells).reshape(-1, 2).T
            exists |= (has_value := before != 0) & is_own
            if column.id in shown:
                is_covered = (
                    is_full if is_full.all() else is_full | self._having(cells.mutation, cells.clears)
                )
                pre += (value_term(column, before) + ~has_value * deleted_term(column)) * (
                    is_own & is_covered
                )
                post += value_term(column, after) * is_own
        is_left = self._is_written & ~history.timeline.is_deleted_at_once[self.mutation]
        return pre * (exists & context.has_pre_images[version]), post * (
            is_left & context.has_post_images[version]
        )

    def value(self, column: Column, mutation: int, is_after: bool) -> Value:
        """What the column holds just before the change of this mutation, or just after. For a sample."""
        cells, instant = self._history.cells[column.id], 2 * self._change_of[mutation] + is_after
        since, until = self._spans(cells)
        live = cells.as_python(np.flatnonzero((since <= instant) & (instant < until) & (cells.digest != 0)))
        if is_multi_cell(column.type):
            live.sort(key=lambda cell: sort_key(cell[0], element_key_type(column.type)))
        return value_of(live, column.type)
