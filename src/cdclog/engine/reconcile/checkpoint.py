"""Checkpoint rows: mutations that replace a history, and hold only its live cells."""

import numpy as np
import pyarrow as pa

from cdclog.engine.columnar import arrays
from cdclog.engine.inheritance import settled_versions
from cdclog.engine.mutation_schema import STREAM, Op, header, value_field
from cdclog.engine.reconcile.visibility import History
from cdclog.times import FOREVER


def checkpoint_rows(history: History, now: int = FOREVER) -> pa.RecordBatch:
    """Rows that stand for the whole history to any write with a later timestamp, and to a read `now`."""
    mutations = history.mutations
    last_time = arrays.highest(mutations.span, mutations.partition, mutations.time)[mutations.partition]
    last_time = np.minimum(last_time, now)
    markers = history.survivors(history.markers, last_time)
    survivors = [
        (column.source, history.survivors(lifetimes, last_time)) for column, lifetimes in history.columns
    ]

    rows = np.flatnonzero(arrays.marked(len(mutations), markers.row, *(cells.row for _, cells in survivors)))
    owner = arrays.scattered(len(mutations), rows, np.arange(len(rows)))
    keys = [value_field(column) for column in mutations.table.all_columns if column.is_key]
    kept = mutations.rows.select([*header(mutations.table).names, *keys, STREAM]).take(rows)
    filled = {
        **dict(zip(kept.column_names, kept.columns, strict=True)),
        **{
            value_field(source.column): source.gather(cells, owner[cells.row], len(rows))
            for source, cells in survivors
        },
        "op": np.where(arrays.marked(len(rows), owner[markers.row]), Op.INSERT, Op.UPDATE).astype(np.int32),
        "version": settled_versions(mutations.table, kept["version"]),
        "settled": np.ones(len(rows), bool),
    }
    return arrays.with_nulls(mutations.rows.schema, filled, len(rows))
