"""Turns a table's mutations into change events: one for each base row that a CDC batch changes.

Every function takes one truncation epoch's mutations, as `sort_by_token` leaves them.
The static row counts as a row of its own.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Column, Table, Version
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints
from cdclog.engine.events.event_plan import EventKind, EventPlan, EventPlanner, planners
from cdclog.engine.events.images import Images, RowImages
from cdclog.engine.mutation_schema import value_field
from cdclog.engine.reconcile.chunking import CHUNK_ROWS

_PAGE_EVENTS = 8192
_PAGE_BYTES = 8 * 2**20


@dataclass(frozen=True)
class RowEvents:
    """Some events, with each row's in time order."""

    view: Version
    kind: Ints
    time: Ints
    key: dict[str, pa.Array]
    before: Images
    after: Images


def changes(
    table: Table,
    batches: Iterable[pa.RecordBatch],
    view: Version,
    sent: int = 0,
    truncated: bool = False,
    chunk_rows: int = CHUNK_ROWS,
) -> Iterator[RowEvents]:
    """What brings a consumer up to date that has the events of the runs up to `sent`.

    If the epoch was `truncated`, a delete of each remaining row follows.
    """
    for planner in planners(table, batches, sent, truncated, chunk_rows):
        rows = RowImages(planner.history, view)
        yield from _pages(planner, rows, planner.due(rows))
        if truncated and planner.is_final:
            yield from _pages(planner, rows, planner.final_rows(rows, EventKind.DELETE))


def between(table: Table, batches: Iterable[pa.RecordBatch], since: int, until: int) -> Iterator[RowEvents]:
    """The events from one time on, and before another."""
    for planner in planners(table, batches, 0, False, CHUNK_ROWS):
        rows = RowImages(planner.history, table.current)
        plan = planner.due(rows)
        time = planner.given.cdc_batch_time[plan.cdc_batch]
        yield from _pages(planner, rows, plan[(time >= since) & (time < until)])


def reshaped(
    table: Table, batches: Iterable[pa.RecordBatch], old: Version, new: Version, chunk_rows: int = CHUNK_ROWS
) -> Iterator[RowEvents]:
    """What turns the rows that a consumer holds in the old columns into rows in the new ones."""
    for planner in planners(table, batches, 0, True, chunk_rows):
        if planner.is_final:
            was, now = RowImages(planner.history, old), RowImages(planner.history, new)
            gone, kept = planner.final_rows(was, EventKind.DELETE), planner.final_rows(now, EventKind.READ)
            if _key(old) == _key(new):
                gone = gone[~np.isin(gone.position, kept.position)]
            yield from _pages(planner, was, gone)
            yield from _pages(planner, now, kept)


def needs_reshaping(old: Version, new: Version) -> bool:
    """Not for an added column, which reads as null where it is missing, unless it takes over cells."""
    was, now = set(map(_shape, old.columns)), set(map(_shape, new.columns))
    return not was <= now or any(c.predecessor is not None and _shape(c) not in was for c in new.columns)


def _shape(column: Column) -> tuple[object, ...]:
    return column.id, column.name, column.type


def _key(view: Version) -> list[tuple[object, ...]]:
    return [_shape(column) for column in view.columns if column.is_key]


def _pages(planner: EventPlanner, rows: RowImages, plan: EventPlan) -> Iterator[RowEvents]:
    if not len(plan):
        return
    keys = {c.name: planner.given.rows[value_field(c)] for c in rows.view.columns if c.is_key}
    key_size = sum(values.nbytes for values in keys.values()) // len(planner.given)
    size = np.cumsum(rows.sizes[plan.before] + rows.sizes[plan.after] + key_size)
    for part in arrays.run_slices(size // _PAGE_BYTES, np.arange(len(plan)) // _PAGE_EVENTS):
        page = plan[part]
        time = planner.given.cdc_batch_time[page.cdc_batch]
        key = {name: values.take(planner.row_at[page.position]) for name, values in keys.items()}
        yield RowEvents(
            rows.view, page.kind, time, key, rows.images(page.before, time), rows.images(page.after, time)
        )
