"""From a table's writes to its state: as settled rows to keep, or as the rows that SELECT would return."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from cdclog.cql.schema import Column, Role, Table
from cdclog.cql.types import CqlType, ListType, frozen, is_multi_cell
from cdclog.log import arrays
from cdclog.log.chunks import CHUNK_ROWS, Carry, chunks
from cdclog.log.history import History
from cdclog.log.layout import plain_type, value_field
from cdclog.log.merge import Changes
from cdclog.log.resolve import resolved
from cdclog.log.settle import settled_rows
from cdclog.log.writes import Writes


def state_columns(table: Table) -> dict[str, CqlType]:
    """In the order of `SELECT *`: the key, then static columns by name, then the others by name."""
    columns = table.current.columns
    data = sorted((c for c in columns if not c.is_key), key=lambda c: (c.role is not Role.STATIC, c.name))
    return {column.name: frozen(column.type) for column in (*(c for c in columns if c.is_key), *data)}


def settle(
    table: Table, batches: Iterable[pa.RecordBatch], chunk_rows: int = CHUNK_ROWS
) -> Iterator[pa.RecordBatch]:
    """Takes writes sorted by stream and start."""
    return map(settled_rows, _histories(table, batches, chunk_rows))


def select_all(
    table: Table, batches: Iterable[pa.RecordBatch], now: int, chunk_rows: int = CHUNK_ROWS
) -> Iterator[pa.RecordBatch]:
    """Takes the current epoch's writes, sorted by token and start, with the token as their stream."""
    return (_select(history, now) for history in _histories(table, batches, chunk_rows))


def _histories(table: Table, batches: Iterable[pa.RecordBatch], chunk_rows: int) -> Iterator[History]:
    """Histories that between them hold each partition's final state once."""
    carry = Carry(table)
    for chunk, goes_on in chunks(batches, chunk_rows):
        writes, _ = resolved(Writes.of(table, carry.lend(chunk, everything=not goes_on)))
        history = History(Changes.of(writes))
        if goes_on:
            carry.keep(history)
        else:
            yield history


def _select(history: History, now: int) -> pa.RecordBatch:
    writes = history.writes
    current = {column.id: column for column in writes.table.current.columns}
    survivors = [
        (column.source, history.survivors(lifetimes, now))
        for column, lifetimes in history.columns
        if column.source.column.id in current
    ]
    alive = arrays.marked(
        len(writes), history.survivors(history.markers, now).row, *(c.row for _, c in survivors)
    )
    rows = np.flatnonzero(alive)
    rows = rows[arrays.run_starts(writes.position[rows])]
    # A static row is shown alone only when its partition has no other.
    rows = rows[~writes.is_static[rows] | arrays.run_ends(writes.partition[rows])]

    values = {c.name: writes.rows[value_field(c)].take(rows) for c in current.values() if c.is_key}
    for source, cells in survivors:
        owner = writes.partition if source.column.role is Role.STATIC else writes.position
        gathered = source.gather(cells, owner[cells.row], writes.span).take(owner[rows])
        values[source.column.name] = _as_selected(gathered, source.column)
    return pa.record_batch({name: values[name] for name in state_columns(writes.table)})


def _as_selected(values: pa.Array, column: Column) -> pa.Array:
    if not (isinstance(column.type, ListType) and is_multi_cell(column.type)):
        return values
    counts, entries = arrays.unnest(values)
    return arrays.nest(counts, entries.field("value"), counts > 0, plain_type(column.type))
