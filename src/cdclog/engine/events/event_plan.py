"""Decides which change events there are and in what order, before any value is touched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, numbers
from cdclog.engine.events.backlog import Backlog, first_covering
from cdclog.engine.events.images import RowImages
from cdclog.engine.mutation_schema import STREAM, Origin
from cdclog.engine.reconcile.batch import MutationBatch
from cdclog.engine.reconcile.chunking import WIDE_DELETES, Carry, chunks
from cdclog.engine.reconcile.merge import Changes
from cdclog.engine.reconcile.read_before_write import resolved
from cdclog.engine.reconcile.visibility import History

# Deciding conditions numbers positions and groups anew, so each write carries its first numbers along.
_POSITION, _GROUP = "given_position", "given_group"


class EventKind(IntEnum):
    CREATE = 0
    UPDATE = 1
    DELETE = 2
    READ = 3  # the row as it stands, with no write to show for it


@dataclass(frozen=True)
class EventPlan:
    """An entry per event. Positions and groups are those of the writes as given."""

    position: Ints
    group: Ints
    kind: Ints
    before: Ints  # a moment, or -1
    after: Ints

    @classmethod
    def of(cls, position: Ints, *rest: Ints | int) -> EventPlan:
        return cls(position, *(np.broadcast_to(np.asarray(part, np.int64), len(position)) for part in rest))

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, chosen: Ints | Bools | slice) -> EventPlan:
        return EventPlan(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def __add__(self, other: EventPlan) -> EventPlan:
        return EventPlan(*(np.append(getattr(self, f.name), getattr(other, f.name)) for f in fields(self)))


def stories(
    table: Table, batches: Iterable[pa.RecordBatch], sent: int, with_endings: bool, chunk_rows: int
) -> Iterator[EventPlanner]:
    carry, had_new = Carry(table), False
    for chunk, goes_on in chunks(filter(len, batches), chunk_rows):
        blank = pa.nulls(len(chunk), pa.int64())
        needs_all = (with_endings and not goes_on) or bool(np.isin(numbers(chunk["op"]), WIDE_DELETES).any())
        given = MutationBatch.of(
            table, carry.lend(chunk.append_column(_POSITION, blank).append_column(_GROUP, blank), needs_all)
        )
        rows = given.rows.drop_columns([_POSITION, _GROUP])
        rows = rows.append_column(_POSITION, pa.array(given.position))
        given = replace(given, rows=rows.append_column(_GROUP, pa.array(given.group)))

        is_first_stream = numbers(given.rows[STREAM]) == chunk[STREAM][0].as_py()
        is_own = ~is_first_stream | (given.time >= chunk["start"][0].as_py())
        is_new = is_own & (numbers(given.rows["run"]) > sent)
        backlog = Backlog(given, is_new, is_own & ~is_new, is_own & is_first_stream & had_new)
        history = History(Changes.of(resolved(given)[0]))
        yield EventPlanner(given, history, backlog, not goes_on)
        if goes_on:
            carry.keep(history)
        else:
            carry = Carry(table)
        had_new = goes_on and (had_new or bool(is_new.any()))


@dataclass(frozen=True)
class EventPlanner:
    """What happens to the base rows of some whole partitions, or of a stretch of one partition's history."""

    given: MutationBatch
    history: History
    backlog: Backlog
    is_final: bool  # whether it ends in its partitions' final state

    @cached_property
    def row_at(self) -> Ints:
        """For each position, a given write that has its key."""
        return arrays.scattered(self.given.span, self.given.position, np.arange(len(self.given)))

    @cached_property
    def time_of_group(self) -> Ints:
        return arrays.scattered(self.given.span, self.given.group, self.given.time)

    def due(self, rows: RowImages) -> EventPlan:
        plot = self._steps(rows) + self._removals(rows)
        plot = plot[plot.group >= self.backlog.since[plot.position]]
        plot += self._standing(rows, *self.backlog.unanswered(plot.position))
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

    @cached_property
    def _step_position(self) -> Ints:
        return numbers(self.history.writes.rows[_POSITION])[self.history.steps.row]

    @cached_property
    def _given_group(self) -> Ints:
        writes = self.history.writes
        return arrays.scattered(writes.span, writes.group, numbers(writes.rows[_GROUP]))

    def _steps(self, rows: RowImages) -> EventPlan:
        """A write that finds no row and leaves none is no event. A delete is: the row may predate the log."""
        writes, steps = self.history.writes, self.history.steps
        was, is_left, moment = rows.is_live[0::2], rows.is_live[1::2], 2 * np.arange(len(steps))
        is_state = np.asarray(writes.rows["settled"]) | (writes.origin == Origin.SNAPSHOT)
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
        found = first_covering(self.history.changes.tombstones, steps.position, steps.group + 1)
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
