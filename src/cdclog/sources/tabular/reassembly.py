"""Reassembles CDC batches, and pairs of range bounds, whose rows span input splits.

A reader joins those that lie within its split. The other rows stay pending, and are shuffled by partition.
"""

import hashlib

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, numbers, present
from cdclog.engine.deliveries import delivery_number
from cdclog.engine.mutation_keys import identified, placed
from cdclog.engine.mutation_schema import Op, mutation_schema, value_field
from cdclog.engine.reconcile.batch import position_keys
from cdclog.sources.tabular.mutation_builder import BOUNDS, as_batch

IS_LAST = "is_last"  # of its CDC batch; null if the export does not say
FILE = "file"  # a number that the rows of one file share

STARTS = (Op.START_INCLUSIVE, Op.START_EXCLUSIVE)


def pending_schema(table: Table) -> pa.Schema:
    return pa.schema([*mutation_schema(table), (IS_LAST, pa.bool_()), (FILE, pa.int64())])


def of_file(table: Table, bounds: pa.RecordBatch, source: str) -> pa.RecordBatch:
    file = int.from_bytes(hashlib.blake2b(ascii(source).encode(), digest_size=7).digest())
    fields = dict(zip(bounds.schema.names, bounds.columns, strict=True))
    fields |= {"start": bounds["time"], FILE: file}
    return placed(table, as_batch(fields, pending_schema(table), len(bounds)))


def reassemble(table: Table, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """From all pending rows of some partitions and times: the mutations, and the rows still pending."""
    is_from_log = present(rows["stream_id"])
    batches, rest = complete_batches(table, rows.filter(is_from_log), is_all=True)
    return pa.concat_batches([batches, _paired_bounds(table, rows.filter(~is_from_log))]), rest


def complete_batches(
    table: Table, rows: pa.RecordBatch, is_all: bool
) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """Complete CDC batches as mutations, and the pending rows. `is_all` says that the run has no more."""
    token, time, tiebreak = (numbers(rows[name]) for name in ("token", "time", "tiebreak"))
    run, statement, sequence = (numbers(rows[name]) for name in ("run", "statement", "ordinal"))
    is_new = arrays.run_starts(token, time, tiebreak)
    batch = arrays.dense_rank(token[is_new], time[is_new], tiebreak[is_new])[np.cumsum(is_new) - 1]

    # Where exports overlap, the n-th copies of a batch's rows make its n-th delivery.
    order = arrays.order_by(batch << 30 | sequence, delivery_number(run, statement))
    places = np.arange(len(rows))
    firsts = np.maximum.accumulate(places * arrays.run_starts(batch[order], sequence[order]))
    copy = arrays.scattered(len(rows), order, places - firsts)
    delivery = arrays.dense_rank(batch << 30 | copy) if copy.any() else batch
    count = arrays.count_of(delivery)

    top = arrays.highest(count, delivery, sequence)
    is_last = np.asarray(rows[IS_LAST].fill_null(is_all)) & (sequence == top[delivery])
    has_no_gap = np.bincount(delivery, minlength=count) == top + 1
    is_complete = (has_no_gap & arrays.marked(count, delivery[is_last]))[delivery]
    is_complete &= ~_lacks_bounds(table, rows, delivery)
    is_pending = ~arrays.marked(len(rows), batch[is_complete])[batch] & (copy == 0)

    # A delivery gets its position in the input from one row of the latest run.
    priority = delivery_number(run + 1) - 1 - statement
    leaders = np.flatnonzero(priority == arrays.highest(count, delivery, priority)[delivery])
    leader = arrays.scattered(count, delivery[leaders], leaders)[delivery]
    deltas = np.flatnonzero(is_complete & ~np.isin(numbers(rows["op"]), (Op.PRE_IMAGE, Op.POST_IMAGE)))
    deltas = deltas[arrays.order_by(statement[leader[deltas]], sequence[deltas])]
    lead = leader[deltas]
    shared = {name: rows[name].take(lead) for name in ("run", "statement", "line", "version", "epoch")}
    writes = _with(table, rows.select(mutation_schema(table).names).take(deltas), **shared)
    return _with_both_bounds(table, writes), rows.filter(is_pending)


def _lacks_bounds(table: Table, rows: pa.RecordBatch, delivery: Ints) -> Bools:
    """A range that a key rename emptied must not delete its partition. See also `lost_keys.py`."""
    if not (key := table.current.clustering_key):
        return np.zeros(len(rows), bool)
    has_range = arrays.marked(len(rows), delivery[np.isin(numbers(rows["op"]), BOUNDS)])
    has_value = arrays.marked(len(rows), delivery[present(rows[value_field(key[0])])])
    return np.asarray(has_range & ~has_value)[delivery]


def _paired_bounds(table: Table, rows: pa.RecordBatch) -> pa.RecordBatch:
    """In a file of rows, a start and the next end of its partition and timestamp are one range."""
    partition = numbers(rows["partition"].dictionary_encode().indices)
    keys = (partition, numbers(rows["time"]), numbers(rows[FILE]))
    order = arrays.order_by(*keys, numbers(rows["statement"]))
    rows, is_start = rows.take(order), np.isin(numbers(rows["op"]), STARTS)[order]
    closes = ~is_start & np.roll(is_start, 1) & ~arrays.run_starts(*(key[order] for key in keys))
    leader = np.arange(len(rows)) - closes
    shared = {name: rows[name].take(leader) for name in ("statement", "line")}
    return identified(table, _with_both_bounds(table, _with(table, rows, **shared, ordinal=closes)))


def _with(table: Table, rows: pa.RecordBatch, **changes: object) -> pa.RecordBatch:
    fields = dict(zip(rows.schema.names, rows.columns, strict=True))
    return as_batch(fields | changes, mutation_schema(table), len(rows))


def _with_both_bounds(table: Table, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Gives an unpaired bound its open side, and drops empty ranges. Statements must be in order."""
    op = numbers(rows["op"])
    if not (is_bound := np.isin(op, BOUNDS)).any():
        return rows
    is_start = np.isin(op, STARTS)
    closes = is_bound & ~is_start & np.roll(is_start, 1) & ~arrays.run_starts(numbers(rows["statement"]))
    is_lone = is_bound & ~closes & ~np.roll(closes, -1)

    source, nth = arrays.expand(1 + is_lone)
    is_added = is_lone[source] & (nth == is_start[source])
    rows = rows.take(source)
    op = np.where(is_added, np.where(nth, Op.END_INCLUSIVE, Op.START_INCLUSIVE), op[source])
    key = {value_field(c): arrays.only(rows[value_field(c)], ~is_added) for c in table.current.clustering_key}
    rows = _with(table, rows, **key, op=op, ordinal=2 * numbers(rows["ordinal"]) + nth)
    return rows.filter(~_in_empty_range(table, rows))


def _in_empty_range(table: Table, rows: pa.RecordBatch) -> Bools:
    bounds = np.flatnonzero(np.isin(numbers(rows["op"]), BOUNDS))
    rank = arrays.rank_of(position_keys(table, rows.take(bounds)))
    return arrays.marked(len(rows), bounds[np.repeat(rank[0::2] >= rank[1::2], 2)])
