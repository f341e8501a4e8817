"""A table's state from its mutations: as checkpoint rows, or as the rows that SELECT would return."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Column, Role, Table
from cdclog.cql.types import BIGINT, INT, CqlType, ListType, frozen, is_multi_cell, is_multi_cell_list
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, numbers
from cdclog.engine.mutation_schema import STREAM, list_of, plain_type, value_field
from cdclog.engine.reconcile.batch import MutationBatch
from cdclog.engine.reconcile.checkpoint import checkpoint_rows
from cdclog.engine.reconcile.chunking import CHUNK_ROWS, chunks, reconcile
from cdclog.engine.reconcile.visibility import History
from cdclog.errors import InputError
from cdclog.times import FOREVER


@dataclass(frozen=True)
class Query:
    """What a SELECT of the whole table asks for."""

    now: int  # cells that expire by then are gone
    until: int = FOREVER  # writes from then on are left out
    writetime: bool = False
    ttl: bool = False

    @property
    def functions(self) -> dict[str, CqlType]:
        """What is shown beside each value."""
        return {name: type_ for name, type_ in (("writetime", BIGINT), ("ttl", INT)) if getattr(self, name)}


def state_columns(table: Table, query: Query | None = None) -> dict[str, CqlType]:
    """In the order of `SELECT *`: the key, then static columns by name, then the others by name."""
    columns = table.current.columns
    types = {column.name: column.type for column in columns if column.is_key}
    for column in sorted(columns, key=lambda c: (c.role is not Role.STATIC, c.name)):
        if column.is_key:
            continue
        types[column.name] = frozen(column.type)
        for function, type_ in query.functions.items() if query else ():
            if (name := f"{function}({column.name})") in table.current.by_name:
                raise InputError(f"cannot show {name}: {table.full_name} has a column of that name")
            types[name] = ListType(type_) if is_multi_cell(column.type) else type_
    return types


def compact(
    table: Table, batches: Iterable[pa.RecordBatch], chunk_rows: int = CHUNK_ROWS
) -> Iterator[pa.RecordBatch]:
    """Replaces history by checkpoint rows. Takes mutations sorted by stream and start."""
    chunks = reconcile(table, batches, chunk_rows, with_final_state=True)
    return (checkpoint_rows(chunk.history) for chunk in chunks if chunk.is_final)


def split_at(
    batches: Iterable[pa.RecordBatch], until: int
) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """Parts the mutations that can be compacted up to a time from those that follow them.

    Takes them sorted by stream and start. A cut never falls inside a batch with several timestamps.
    """
    for rows, _ in chunks(batches):
        stream, index = np.cumsum(arrays.run_starts(numbers(rows[STREAM]))) - 1, np.arange(len(rows))
        time, streams = numbers(rows["time"]), arrays.count_of(stream)
        start, end = np.split(
            arrays.dense_rank(np.tile(stream, 2), np.append(numbers(rows["start"]), time)), 2
        )
        may_end = np.append(np.maximum.accumulate(end)[:-1] < start[1:], True)
        may_end &= index < arrays.lowest(streams, stream[time > until], index[time > until])[stream]
        is_early = index <= arrays.highest(streams, stream[may_end], index[may_end])[stream]
        yield rows.filter(is_early), rows.filter(~is_early)


def select_all(
    table: Table, batches: Iterable[pa.RecordBatch], query: Query, chunk_rows: int = CHUNK_ROWS
) -> Iterator[pa.RecordBatch]:
    """Takes one truncation epoch's mutations, sorted by token and start, with the token as their stream."""
    chunks = reconcile(table, batches, chunk_rows, until=query.until, with_final_state=True, now=query.now)
    return (_select(chunk.history, query) for chunk in chunks if chunk.is_final)


def _select(history: History, query: Query) -> pa.RecordBatch:
    mutations, current = history.mutations, history.mutations.table.current
    survivors = {id_: history.survivors(some, query.now) for id_, some in history.liveness(current).items()}
    rows = np.flatnonzero(arrays.marked(len(mutations), *(cells.row for cells in survivors.values())))
    rows = rows[arrays.run_starts(mutations.position[rows])]
    # A static row is shown alone only when its partition has no other.
    rows = rows[~mutations.is_static[rows] | arrays.run_ends(mutations.partition[rows])]

    values = {c.name: mutations.rows[value_field(c)].take(rows) for c in current.columns if c.is_key}
    functions = {name: _FUNCTIONS[name](mutations, query.now) for name in query.functions}
    for source, _ in history.columns_in(current).values():
        column, cells = source.column, survivors[source.column.id]
        owner = mutations.partition if column.role is Role.STATIC else mutations.position
        gathered = source.gather(cells, owner[cells.row], mutations.span).take(owner[rows])
        values[column.name] = as_selected(gathered, column)
        for name, of_write in functions.items():
            by_owner = _by_owner(of_write.take(cells.row), owner[cells.row], mutations.span, column)
            values[f"{name}({column.name})"] = by_owner.take(owner[rows])
    return pa.record_batch({name: values[name] for name in state_columns(mutations.table, query)})


def as_selected(values: pa.Array, column: Column) -> pa.Array:
    if not is_multi_cell_list(column.type):
        return values
    counts, entries = arrays.unnest(values)
    return arrays.nest(counts, entries.field("value"), counts > 0, plain_type(column.type))


def _by_owner(of_cell: pa.Array, owners: Ints, size: int, column: Column) -> pa.Array:
    if not is_multi_cell(column.type):
        return arrays.take(of_cell, arrays.scattered(size, owners, np.arange(len(owners))))
    counts = np.bincount(owners, minlength=size)
    return arrays.nest(counts, of_cell, counts > 0, list_of(of_cell.type))


def _write_times(mutations: MutationBatch, now: int) -> pa.Array:
    return pa.array(mutations.time)


def _seconds_left(mutations: MutationBatch, now: int) -> pa.Array:
    seconds = np.minimum(mutations.seconds_left(now), 2**31 - 1)
    return pa.array(seconds.astype(np.int32), mask=mutations.ttl == 0)


_FUNCTIONS = {"writetime": _write_times, "ttl": _seconds_left}
