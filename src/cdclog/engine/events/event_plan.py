"""Plans which change events there are and in what order, before any value is touched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, ParallelArrays, numbers
from cdclog.engine.events.expiry import ExpiryRange, expiries, stop_clock
from cdclog.engine.events.images import RowImages
from cdclog.engine.mutation_schema import Op, Origin
from cdclog.engine.reconcile.batch import position_keys
from cdclog.engine.reconcile.chunking import ReconciledChunk, reconcile
from cdclog.engine.reconcile.late_writes import LateWrites
from cdclog.engine.reconcile.tombstones import Tombstones, disjoint_ranges
from cdclog.times import FOREVER

ROW_OPS = (Op.UPDATE, Op.INSERT, Op.DEFERRED_EDIT, Op.ROW_DELETE)


class EventKind(IntEnum):
    CREATE = 0
    UPDATE = 1
    DELETE = 2
    READ = 3  # the row as it stands, with no write to show for it


@dataclass(frozen=True)
class EventPlan(ParallelArrays):
    """An entry per event. Positions and CDC batches are those of the given mutations."""

    position: Ints
    cdc_batch: Ints  # -1 for an expiry, which comes before the writes of its time
    kind: Ints
    before: Ints  # a point, or -1
    after: Ints
    time: Ints
    clock: Ints  # its after image lacks the cells that have expired by this time

    @property
    def is_expiry(self) -> Bools:
        return self.cdc_batch < 0

    def as_deletes(self) -> EventPlan:
        """Of the rows that these events leave."""
        kind, none = np.full(len(self), EventKind.DELETE), np.full(len(self), -1)
        return replace(self, kind=kind, before=self.after, after=none)


def planners(
    table: Table,
    batches: Iterable[pa.RecordBatch],
    chunk_rows: int,
    expiry: ExpiryRange | None,
    *,
    sent: int = 0,
    truncated: bool = False,
    final_state: bool = False,
) -> Iterator[EventPlanner]:
    late_writes, expired = LateWrites(), LateWrites()
    final_state |= truncated or expiry is not None
    for chunk in reconcile(table, batches, chunk_rows, with_final_state=final_state, with_deleted_rows=True):
        is_restated = np.zeros(len(chunk.given), bool)
        if expiry:
            stop_clock(chunk.resolved, expiry.now)
            # An expiry is like a late write to those that were sent before their time had come.
            follows = expired.reach(chunk, expiry.includes(chunk.given.visible_until)).follows
            is_restated = follows & (chunk.given.time > expiry.sent)
        yield EventPlanner(chunk, Backlog(chunk, sent, late_writes, is_restated), expiry, truncated)


class EventPlanner:
    """What happens to the base rows of some whole partitions, or of a part of one partition's history."""

    def __init__(
        self, chunk: ReconciledChunk, backlog: Backlog, expiry: ExpiryRange | None, truncated: bool
    ) -> None:
        self.given, self.history, self.is_final = chunk.given, chunk.history, chunk.is_final
        self.expiry, self._truncated = expiry, truncated
        self._backlog, self._changes = backlog, chunk.history.row_changes
        given, resolved, given_row = chunk.given, chunk.resolved, chunk.given_row
        # For each position, a given mutation that has its key.
        self.row_at = arrays.scattered(given.span, given.position, np.arange(len(given)))
        # Events use the given ranks: each row change's position, and each resolved CDC batch's given one.
        self._position = given.position[given_row][self._changes.row]
        self._given_batch = arrays.scattered(resolved.span, resolved.cdc_batch, given.cdc_batch[given_row])

    @cached_property
    def row_ids(self) -> pa.Array:
        """For each given mutation, what tells its base row from the others in any chunk."""
        partition = self.given.rows["partition"]
        length = arrays.binary(arrays.big_endian(numbers(pc.binary_length(partition)), 4))
        return arrays.joined(length, partition, position_keys(self.given.table, self.given.rows))

    def due(self, rows: RowImages) -> EventPlan:
        plan = EventPlan.concat(self._row_events(rows), self._removals(rows))
        plan = plan[plan.cdc_batch >= self._backlog.since[plan.position]]
        if self.expiry:
            plan = EventPlan.concat(plan, self._expiries(rows, self.expiry.sent))
        plan = EventPlan.concat(plan, self._final_reads(rows, *self._backlog.stale_rows(plan.position)))
        if not plan.is_expiry.any():
            return plan[arrays.order_by(plan.cdc_batch, plan.position)]
        partition = self.given.partition[self.row_at[plan.position]]
        return plan[arrays.order_by(partition, plan.time, plan.cdc_batch, plan.position)]

    def outcomes(self, rows: RowImages) -> EventPlan:
        """A read or a delete of each row that a write names, at the time of its partition's last write."""
        given = self.given
        positions = np.unique(given.position[given.with_op(*ROW_OPS)])
        last = arrays.highest(given.span, given.partition, given.cdc_batch)
        return self._final_reads(rows, positions, last[given.partition[self.row_at[positions]]])

    def final_rows(self, rows: RowImages, kind: EventKind) -> EventPlan:
        """A read or a delete of each row that is left."""
        plan = self.outcomes(rows)
        plan = plan[plan.kind == EventKind.READ]
        return plan if kind is EventKind.READ else plan.as_deletes()

    def _at_writes(self, position: Ints, cdc_batch: Ints, *kind_and_points: Ints | int) -> EventPlan:
        time = self.given.cdc_batch_time[cdc_batch]
        return EventPlan.of(position, cdc_batch, *kind_and_points, time, time)

    def _row_events(self, rows: RowImages) -> EventPlan:
        """A write that finds no row and leaves none is no event. A delete is: the row may predate the log."""
        mutations, changes = self.history.mutations, self._changes
        exists = self.history.row_exists(rows.view)
        existed, remains, point = exists[0::2], exists[1::2], 2 * np.arange(len(changes))
        is_state = mutations.is_checkpoint | (mutations.origin == Origin.SNAPSHOT)
        is_read = is_state[changes.row] & remains
        kind = np.select(
            [is_read, ~remains, changes.having(self.history.changes.markers.row)],
            [EventKind.READ, EventKind.DELETE, EventKind.CREATE],
            EventKind.UPDATE,
        )
        # A checkpoint keeps a row's cells apart by their timestamps, and only the last read shows them all.
        is_partial = is_read & np.roll(is_read, -1) & ~arrays.run_ends(changes.position)
        before, after = np.where(existed & ~is_read, point, -1), np.where(remains, point + 1, -1)
        plan = self._at_writes(self._position, self._given_batch[changes.cdc_batch], kind, before, after)
        return plan[(existed | remains | changes.is_deleted) & ~is_partial]

    @cached_property
    def _next_delete(self) -> Ints:
        """For each row change, a range or partition delete that removes its row before the next, or -1."""
        changes, tombstones = self._changes, self.history.changes.tombstones
        found = tombstones.first_covering(changes.position, changes.cdc_batch + 1)
        limit = np.where(arrays.run_ends(changes.position), tombstones.span, np.roll(changes.cdc_batch, -1))
        return np.where(found < limit, found, -1)

    def _removals(self, rows: RowImages) -> EventPlan:
        deleted = np.flatnonzero(self._next_delete >= 0)
        cdc_batch = self._given_batch[self._next_delete[deleted]]
        plan = self._at_writes(self._position[deleted], cdc_batch, EventKind.DELETE, 2 * deleted + 1, -1)
        return plan[rows.exists(plan.before, plan.time)]

    @cached_property
    def _horizon(self) -> Ints:
        """For each position, the time up to which its expiry is planned here.

        What follows a partition's last write is for a later chunk, and a TRUNCATE counts as coming first.
        """
        assert self.expiry
        horizon, mutations = np.full(self.given.span, self.expiry.now), self.history.mutations
        if self._truncated or not self.is_final:
            last = arrays.highest(mutations.span, mutations.partition, mutations.time)
            np.minimum.at(horizon, self._position, last[mutations.partition[self._changes.row]])
        return horizon

    def _expiries(self, rows: RowImages, sent: int) -> EventPlan:
        deleted_at = self.history.mutations.cdc_batch_time[self._next_delete]
        limit = np.where(self._next_delete >= 0, deleted_at, FOREVER)
        change, time, remains = expiries(rows, np.minimum(limit, self._horizon[self._position]))
        position, point = self._position[change], 2 * change + 1
        kind = np.where(remains, EventKind.UPDATE, EventKind.DELETE)
        plan = EventPlan.of(position, -1, kind, point, np.where(remains, point, -1), time, time)
        return plan[(time > sent) | self._backlog.reaches(position, time)]

    @cached_property
    def _last_point(self) -> Ints:
        """For each position, the point that shows how its row ends, or -1."""
        last = np.flatnonzero(arrays.run_ends(self._changes.position) & (self._next_delete < 0))
        return arrays.scattered(self.given.span, self._position[last], 2 * last + 1)

    def _final_reads(self, rows: RowImages, positions: Ints, cdc_batches: Ints) -> EventPlan:
        """A read of each row as it ends, or a delete if there is none."""
        points, time = self._last_point[positions], self.given.cdc_batch_time[cdc_batches]
        clock = self._horizon[positions] if self.expiry else time
        exists = rows.exists(points, clock)
        kind = np.where(exists, EventKind.READ, EventKind.DELETE)
        return EventPlan.of(positions, cdc_batches, kind, -1, np.where(exists, points, -1), time, clock)


class Backlog:
    """Which events a consumer lacks, when it has those of the runs up to `sent`.

    Works on the given mutations, since one that is reverted, or whose condition fails now, may have applied.
    """

    def __init__(
        self, chunk: ReconciledChunk, sent: int, late_writes: LateWrites, is_restated: Bools
    ) -> None:
        self._given = given = chunk.given
        self._ranges = disjoint_ranges(given)
        is_own, is_later = ~chunk.is_carried, numbers(given.rows["run"]) > sent
        is_new, is_sent = is_own & (is_later | given.is_reverted), is_own & ~is_later
        reach = late_writes.reach(chunk, is_new)
        is_due = is_restated | reach.is_redecided | reach.follows_earlier_chunk
        causes = self._coverage(is_new | (is_own & is_due))
        self._follows_earlier_chunk = arrays.marked(given.span, given.position[reach.follows_earlier_chunk])
        # For each position, the CDC batch from which its events are due.
        self.since = causes.first_covering(np.arange(given.span), 0)
        may_be_undone = given.reads_before_write | given.is_reverted
        self._sent = self._coverage(is_sent & (may_be_undone | np.isin(given.op, ROW_OPS)))

    def reaches(self, positions: Ints, times: Ints) -> Bools:
        """Whether a write that is due may have changed what happened to a row at a time."""
        since = np.append(self._given.cdc_batch_time, FOREVER)[self.since[positions]]
        return (times > since) | self._follows_earlier_chunk[positions]

    def stale_rows(self, with_events: Ints) -> tuple[Ints, Ints]:
        """Base rows that may have been sent an event which no longer holds, and that get no other.

        Returns their positions, and the last CDC batch that may have given each such an event.
        """
        given = self._given
        positions = np.setdiff1d(given.position[given.with_op(*ROW_OPS)], with_events)
        last = self._sent.last_covering(positions)
        is_stale = last >= self.since[positions]
        return positions[is_stale], last[is_stale]

    def _coverage(self, chosen: Bools) -> Tombstones:
        """The positions that the chosen mutations can change."""
        given = self._given
        rows, partitions = given.with_op(*ROW_OPS), given.with_op(Op.PARTITION_DELETE)
        ranges = self._ranges[chosen[self._ranges.row]]
        return Tombstones.of(given, rows[chosen[rows]], partitions[chosen[partitions]], ranges)
