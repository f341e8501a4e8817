"""Decides which change events there are and in what order, before any value is touched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, ParallelArrays, numbers
from cdclog.engine.events.images import RowImages
from cdclog.engine.mutation_schema import Op, Origin
from cdclog.engine.reconcile.chunking import ReconciledChunk, reconcile
from cdclog.engine.reconcile.late_writes import LateWrites
from cdclog.engine.reconcile.tombstones import Tombstones, disjoint_ranges

ROW_OPS = (Op.UPDATE, Op.INSERT, Op.LIST_EDIT, Op.ROW_DELETE)


class EventKind(IntEnum):
    CREATE = 0
    UPDATE = 1
    DELETE = 2
    READ = 3  # the row as it stands, with no write to show for it


@dataclass(frozen=True)
class EventPlan(ParallelArrays):
    """An entry per event. Positions and groups are those of the writes as given."""

    position: Ints
    group: Ints
    kind: Ints
    before: Ints  # a moment, or -1
    after: Ints


def stories(
    table: Table, batches: Iterable[pa.RecordBatch], sent: int, with_endings: bool, chunk_rows: int
) -> Iterator[EventPlanner]:
    late_writes = LateWrites()
    for chunk in reconcile(table, batches, chunk_rows, with_final_state=with_endings, with_deleted_rows=True):
        yield EventPlanner(chunk, Backlog(chunk, sent, late_writes))


class EventPlanner:
    """What happens to the base rows of some whole partitions, or of a stretch of one partition's history."""

    def __init__(self, chunk: ReconciledChunk, backlog: Backlog) -> None:
        self.given = given = chunk.given
        self.history, self.is_final, self._backlog = chunk.history, chunk.is_final, backlog
        # For each position, a given write that has its key.
        self.row_at = arrays.scattered(given.span, given.position, np.arange(len(given)))
        self.time_of_group = arrays.scattered(given.span, given.group, given.time)
        # From the ranks of the resolved mutations back to those of the given ones.
        resolved = chunk.resolved
        self._step_position = given.position[chunk.given_row][self.history.steps.row]
        self._given_group = arrays.scattered(resolved.span, resolved.group, given.group[chunk.given_row])

    def due(self, rows: RowImages) -> EventPlan:
        plot = EventPlan.concat(self._steps(rows), self._removals(rows))
        plot = plot[plot.group >= self._backlog.since[plot.position]]
        plot = EventPlan.concat(plot, self._standing(rows, *self._backlog.unanswered(plot.position)))
        return plot[arrays.order_by(plot.group, plot.position)]

    def ending(self, rows: RowImages, kind: EventKind) -> EventPlan:
        """A read or a delete of each row that is left, at the time of its partition's last write."""
        given, positions = self.given, np.flatnonzero(self._last_moment >= 0)
        last = arrays.highest(given.span, given.partition, given.group)
        plot = self._standing(rows, positions, last[given.partition[self.row_at[positions]]])
        plot = plot[plot.kind == EventKind.READ]
        return (
            plot if kind is EventKind.READ else EventPlan.of(plot.position, plot.group, kind, plot.after, -1)
        )

    def _steps(self, rows: RowImages) -> EventPlan:
        """A write that finds no row and leaves none is no event. A delete is: the row may predate the log."""
        writes, steps = self.history.writes, self.history.steps
        exists = self.history.row_exists(rows.view)
        was, is_left, moment = exists[0::2], exists[1::2], 2 * np.arange(len(steps))
        is_state = writes.is_checkpoint | (writes.origin == Origin.SNAPSHOT)
        is_read = is_state[steps.row] & is_left
        kind = np.select(
            [is_read, ~is_left, steps.having(self.history.changes.markers.row)],
            [EventKind.READ, EventKind.DELETE, EventKind.CREATE],
            EventKind.UPDATE,
        )
        # State keeps a row's cells apart by their timestamps, and only the last read shows them all.
        is_partial = is_read & np.roll(is_read, -1) & ~arrays.run_ends(steps.position)
        before, after = np.where(was & ~is_read, moment, -1), np.where(is_left, moment + 1, -1)
        plot = EventPlan.of(self._step_position, self._given_group[steps.group], kind, before, after)
        return plot[(was | is_left | steps.is_deleted) & ~is_partial]

    @cached_property
    def _next_delete(self) -> Ints:
        """For each step, a range or partition delete that removes its row before the next step, or -1."""
        steps = self.history.steps
        found = self.history.changes.tombstones.first_covering(steps.position, steps.group + 1)
        limit = np.where(arrays.run_ends(steps.position), self.history.writes.span, np.roll(steps.group, -1))
        return np.where(found < limit, found, -1)

    def _removals(self, rows: RowImages) -> EventPlan:
        steps = np.flatnonzero(self._next_delete >= 0)
        group = self._given_group[self._next_delete[steps]]
        plot = EventPlan.of(self._step_position[steps], group, EventKind.DELETE, 2 * steps + 1, -1)
        return plot[rows.exists(plot.before, self.time_of_group[group])]

    @cached_property
    def _last_moment(self) -> Ints:
        """For each position, the moment that shows how its row ends, or -1."""
        steps = np.flatnonzero(arrays.run_ends(self.history.steps.position) & (self._next_delete < 0))
        return arrays.scattered(self.given.span, self._step_position[steps], 2 * steps + 1)

    def _standing(self, rows: RowImages, positions: Ints, groups: Ints) -> EventPlan:
        """A read of each row as it ends, or a delete if there is none."""
        moments = self._last_moment[positions]
        exists = rows.exists(moments, self.time_of_group[groups])
        kind = np.where(exists, EventKind.READ, EventKind.DELETE)
        return EventPlan.of(positions, groups, kind, -1, np.where(exists, moments, -1))


class Backlog:
    """Works on the writes as given, since one whose condition fails now may have applied before."""

    def __init__(self, chunk: ReconciledChunk, sent: int, late_writes: LateWrites) -> None:
        self._given = given = chunk.given
        self._ranges = disjoint_ranges(given)
        is_own, is_later = ~chunk.is_carried, numbers(given.rows["run"]) > sent
        is_new, is_sent = is_own & is_later, is_own & ~is_later
        reach = late_writes.reach(chunk, is_new)
        causes = self._spans(is_new | (is_own & (reach.is_redecided | reach.follows_earlier_chunk)))
        # For each position, the group from which its events are due.
        self.since = causes.first_covering(np.arange(given.span), 0)
        self._sent = self._spans(is_sent & (given.reads_before_write | np.isin(given.op, ROW_OPS)))

    def unanswered(self, answered: Ints) -> tuple[Ints, Ints]:
        """Base rows that may have been sent an event which is now void, and that get no other.

        Returns their positions, and the last group that may have given each such an event.
        """
        given = self._given
        positions = np.setdiff1d(given.position[given.with_op(*ROW_OPS)], answered)
        last = self._sent.last_covering(positions, np.full(len(positions), given.span - 1))
        is_void = last >= self.since[positions]
        return positions[is_void], last[is_void]

    def _spans(self, chosen: Bools) -> Tombstones:
        """The positions that the chosen writes can change."""
        given = self._given
        rows, partitions = given.with_op(*ROW_OPS), given.with_op(Op.PARTITION_DELETE)
        ranges = self._ranges[chosen[self._ranges.row]]
        return Tombstones.of(given, rows[chosen[rows]], partitions[chosen[partitions]], ranges)
