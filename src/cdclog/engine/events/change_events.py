"""Turns a table's mutations into change events: one for each base row that a CDC batch changes.

Every function takes one truncation epoch's mutations, as `sort_by_token` leaves them.
The static row counts as a row of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Column, Table, Version
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, numbers
from cdclog.engine.events.consumer_rows import ConsumerRows, rereadable_partitions
from cdclog.engine.events.event_plan import ROW_OPS, EventKind, EventPlan, EventPlanner, planners
from cdclog.engine.events.expiry import ExpiryRange
from cdclog.engine.events.images import Images, RowImages
from cdclog.engine.inheritance import inherited
from cdclog.engine.mutation_schema import REVERTED_BY, plain_type, value_field
from cdclog.engine.reconcile.batch import MutationBatch
from cdclog.engine.reconcile.chunking import CHUNK_ROWS, chunks

_PAGE_EVENTS = 8192
_PAGE_BYTES = 8 * 2**20
_BYTES_PER_COLUMN = 100  # for its name and its schema, which each message repeats


@dataclass(frozen=True)
class RowEvents:
    """Some events, with each row's in time order."""

    view: Version
    number: Ints  # rises through the events of one call
    kind: Ints
    time: Ints
    is_expiry: Bools | None  # None where expiry makes no events
    key: dict[str, pa.Array]
    before: Images
    after: Images

    def filter(self, chosen: Bools) -> RowEvents:
        return RowEvents(
            self.view,
            self.number[chosen],
            self.kind[chosen],
            self.time[chosen],
            None if self.is_expiry is None else self.is_expiry[chosen],
            {name: values.filter(chosen) for name, values in self.key.items()},
            self.before.filter(chosen),
            self.after.filter(chosen),
        )


def changes(
    table: Table,
    batches: Iterable[pa.RecordBatch],
    view: Version,
    sent: int = 0,
    truncated: bool = False,
    chunk_rows: int = CHUNK_ROWS,
    *,
    expiry: ExpiryRange | None = None,
    debezium_operations: bool = False,
) -> Iterator[RowEvents]:
    """What brings a consumer up to date that has the events of the runs up to `sent`.

    If the epoch was `truncated`, a delete of each remaining row follows. With `expiry`, TTLs make events too.
    With `debezium_operations`, which needs that, each event starts from the row that the consumer holds.
    """
    pages = _Pages()

    def due(mutations: Iterable[pa.RecordBatch], held: ConsumerRows | None) -> Iterator[RowEvents]:
        for planner in planners(table, mutations, chunk_rows, expiry, sent=sent, truncated=truncated):
            rows = RowImages(planner.history, view)
            yield from pages.of(planner, rows, planner.due(rows), held)
            if truncated and planner.is_final:
                yield from pages.of(planner, rows, planner.final_rows(rows, EventKind.DELETE), held)

    if not debezium_operations:
        yield from due(batches, None)
        return
    assert expiry, "a row that has expired unannounced cannot be known once history is compacted"
    # What the consumer holds depends on a partition's last write, so each is read twice.
    for read in rereadable_partitions(batches, chunk_rows):
        earlier = (_as_sent(batch, sent) for batch in read())
        yield from due(read(), _consumer_rows(table, earlier, view, expiry.sent, chunk_rows))


def _as_sent(mutations: pa.RecordBatch, sent: int) -> pa.RecordBatch:
    """Those that are reverted now still counted then."""
    columns = [name for name in mutations.schema.names if name != REVERTED_BY]
    return mutations.select(columns).filter(numbers(mutations["run"]) <= sent)


def erased(
    table: Table,
    keys: Iterable[pa.RecordBatch],
    view: Version,
    time: int,
    with_before: bool,
    with_expiry: bool,
) -> Iterator[RowEvents]:
    """A delete of each base row that these mutations name. A before image has nothing but the key."""
    count, cells = 0, [column for column in view.columns if not column.is_key]
    for chunk, _ in chunks(keys, _PAGE_EVENTS):
        given = MutationBatch.of(table, inherited(table, chunk))
        named = given.with_op(*ROW_OPS)
        if not (size := len(rows := named[arrays.run_starts(given.position[named])])):
            continue
        key = {c.name: given.rows[value_field(c)].take(rows) for c in view.columns if c.is_key}
        nulls = {column.name: pa.nulls(size, plain_type(column.type)) for column in cells}
        images = (Images(np.full(size, exists), nulls) for exists in (with_before, False))
        number, kind = np.arange(count, count := count + size), np.full(size, EventKind.DELETE)
        is_expiry = np.zeros(size, bool) if with_expiry else None
        yield RowEvents(view, number, kind, np.full(size, time), is_expiry, key, *images)


def reshaped(
    table: Table,
    batches: Iterable[pa.RecordBatch],
    old: Version,
    new: Version,
    chunk_rows: int = CHUNK_ROWS,
    *,
    expiry: ExpiryRange | None = None,
    debezium_operations: bool = False,
) -> Iterator[RowEvents]:
    """What turns the rows that a consumer holds in the old columns into rows in the new ones."""
    pages = _Pages()
    for planner in _final_states(table, batches, chunk_rows, expiry.sent if expiry else None):
        was, now = RowImages(planner.history, old), RowImages(planner.history, new)
        gone, kept = planner.final_rows(was, EventKind.DELETE), planner.final_rows(now, EventKind.READ)
        # One event cannot have a before image in the old columns, and an after image in the new.
        if key_shape(old) == key_shape(new) and not debezium_operations:
            gone = gone[~np.isin(gone.position, kept.position)]
        yield from pages.of(planner, was, gone)
        yield from pages.of(planner, now, kept)


def resynchronized(
    table: Table,
    batches: Iterable[pa.RecordBatch],
    view: Version,
    now: int,
    truncated: bool,
    chunk_rows: int = CHUNK_ROWS,
) -> Iterator[RowEvents]:
    """For a consumer that was told of no expiry: each row as it is now, and a delete of any that is gone."""
    pages = _Pages()
    for planner in planners(table, batches, chunk_rows, ExpiryRange(now, now)):
        rows = RowImages(planner.history, view)
        plan = planner.outcomes(rows)
        if truncated:
            plan = plan.as_deletes()
        yield from pages.of(planner, rows, plan if planner.is_final else plan[plan.kind == EventKind.DELETE])


def needs_reshaping(old: Version, new: Version) -> bool:
    """Not for an added column, which reads as null where it is missing, unless it takes over cells."""
    was, now = set(map(_shape, old.columns)), set(map(_shape, new.columns))
    return not was <= now or any(c.predecessor is not None and _shape(c) not in was for c in new.columns)


def key_shape(view: Version) -> tuple[object, ...]:
    return tuple(_shape(column) for column in view.columns if column.is_key)


def _shape(column: Column) -> tuple[object, ...]:
    return column.id, column.name, column.type


def _final_states(
    table: Table, batches: Iterable[pa.RecordBatch], chunk_rows: int, now: int | None
) -> Iterator[EventPlanner]:
    expiry = None if now is None else ExpiryRange(now, now)
    return (own for own in planners(table, batches, chunk_rows, expiry, final_state=True) if own.is_final)


def _consumer_rows(
    table: Table, sent: Iterable[pa.RecordBatch], view: Version, now: int, chunk_rows: int
) -> ConsumerRows:
    held = ConsumerRows()
    for planner in _final_states(table, sent, chunk_rows, now):
        rows = RowImages(planner.history, view)
        for page in _split(planner, rows, planner.final_rows(rows, EventKind.READ)):
            ids = planner.row_ids.take(planner.row_at[page.position])
            held.replace(ids, rows.images(page.after, page.clock))
    return held


def _split(planner: EventPlanner, rows: RowImages, plan: EventPlan) -> list[EventPlan]:
    if not len(plan):
        return []
    keys = (planner.given.rows[value_field(column)] for column in rows.view.columns if column.is_key)
    fixed = sum(own.nbytes for own in keys) // len(planner.given) + _BYTES_PER_COLUMN * len(rows.view.columns)
    size = np.cumsum(rows.sizes[plan.before] + rows.sizes[plan.after] + fixed)
    return [plan[own] for own in arrays.run_slices(size // _PAGE_BYTES, np.arange(len(plan)) // _PAGE_EVENTS)]


class _Pages:
    """Gives planned events their numbers and their values."""

    _count = 0

    def of(
        self, planner: EventPlanner, rows: RowImages, plan: EventPlan, held: ConsumerRows | None = None
    ) -> Iterator[RowEvents]:
        keys = {c.name: planner.given.rows[value_field(c)] for c in rows.view.columns if c.is_key}
        for page in _split(planner, rows, plan):
            row, after = planner.row_at[page.position], rows.images(page.after, page.clock)
            if held:
                before = held.replace(planner.row_ids.take(row), after)
            else:
                before = rows.images(page.before, page.clock - page.is_expiry)
            number = np.arange(self._count, self._count + len(page))
            self._count += len(page)
            is_expiry = page.is_expiry if planner.expiry else None
            key = {name: values.take(row) for name, values in keys.items()}
            events = RowEvents(rows.view, number, page.kind, page.time, is_expiry, key, before, after)
            if not held:
                yield events
            elif (is_change := before.exists | after.exists).any():
                yield replace(events, kind=_debezium_kinds(events)).filter(is_change)


def _debezium_kinds(events: RowEvents) -> Ints:
    return np.select(
        [~events.after.exists, events.before.exists, events.kind == EventKind.READ],
        [EventKind.DELETE, EventKind.UPDATE, EventKind.READ],
        EventKind.CREATE,
    )
