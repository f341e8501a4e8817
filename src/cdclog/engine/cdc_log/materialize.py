"""Builds log rows from their plan, by gathering values from the mutations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Column, Role, Table
from cdclog.engine import log_schema
from cdclog.engine.cdc_log.deltas import Deltas
from cdclog.engine.cdc_log.row_plan import LogRowPlan, by_version
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import NO_INDEXES, Bools, Ints, numbers
from cdclog.engine.columnar.uuids import timeuuids
from cdclog.engine.mutation_schema import STREAM, Op, Origin, value_field
from cdclog.engine.reconcile.batch import MutationBatch
from cdclog.engine.reconcile.cells import Cells, MultiCellColumn
from cdclog.engine.reconcile.visibility import History
from cdclog.engine.ring.streams import StreamSet

# Images repeat values, so a chunk's log can be far larger than its mutations.
IMAGE_BYTES_PER_BATCH = 64 * 2**20


class _Images(NamedTuple):
    """The log rows that are images, in the order of their points."""

    log_row: Ints
    change: Ints
    version: Ints
    is_static: Bools
    is_full: Bools  # it has every column, changed or not


def log_batches(
    history: History, deltas: Deltas, plan: LogRowPlan, streams: StreamSet, generation_start: int
) -> Iterator[pa.RecordBatch]:
    if not len(plan):
        return
    mutations = history.mutations
    columns, schema = log_schema.log_columns(mutations.table), log_schema.staged_schema(mutations.table)
    header = _header(mutations, plan, streams, generation_start)
    for part in _slices(history, plan):
        plain = _values(history, deltas, plan[part])
        filled = {name: values[part] for name, values in header.items()}
        filled |= {name: log_schema.to_public(values, columns[name]) for name, values in plain.items()}
        yield pa.record_batch([filled[name] for name in schema.names], schema)


def retractions(mutations: MutationBatch, rows: Ints, streams: StreamSet) -> pa.RecordBatch:
    """A row with only the stream, time and partition of each CDC batch that is to be restated, or lost."""
    rows = rows[np.unique(mutations.cdc_batch[rows], return_index=True)[1]]
    filled = {
        log_schema.STREAM_ID: _stream_ids(mutations, rows, streams),
        log_schema.TIME: _times(mutations, rows),
        log_schema.WRITETIME: pa.array(mutations.time[rows], log_schema.MICROS),
    }
    for column in (column for column in mutations.table.log_columns if column.role is Role.PARTITION):
        values = mutations.rows[value_field(column)].take(rows)
        filled[column.name] = log_schema.to_public(values, column.type)
    return arrays.with_nulls(log_schema.staged_schema(mutations.table), filled, len(rows))


def _times(mutations: MutationBatch, rows: Ints) -> pa.Array:
    return timeuuids(mutations.time[rows], numbers(mutations.rows["tiebreak"])[rows])


def _stream_ids(mutations: MutationBatch, rows: Ints, streams: StreamSet) -> pa.Array:
    stream = np.where(mutations.is_verbatim, -1, numbers(mutations.rows[STREAM]))
    own = arrays.take(streams.sorted_ids, stream[rows])
    return pc.coalesce(mutations.rows["stream_id"].take(rows), own) if mutations.is_verbatim.any() else own


def _header(
    mutations: MutationBatch, plan: LogRowPlan, streams: StreamSet, generation_start: int
) -> dict[str, pa.Array]:
    is_first = arrays.run_starts(mutations.cdc_batch[plan.row])
    firsts, cdc_batch = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    rows = plan.row[firsts]
    op = plan.op
    if mutations.is_verbatim.any():
        op = np.where((mutations.origin[plan.row] == Origin.EXPIRY) & (plan.point < 0), -op, op)
    return {
        log_schema.STREAM_ID: _stream_ids(mutations, rows, streams).take(cdc_batch),
        log_schema.TIME: _times(mutations, rows).take(cdc_batch),
        log_schema.SEQUENCE: pa.array(np.arange(len(plan)) - firsts[cdc_batch], pa.int32()),
        log_schema.END_OF_BATCH: arrays.flags(np.roll(is_first, -1)),
        log_schema.OPERATION: pa.array(op, pa.int32()),
        log_schema.TTL: arrays.nullable(plan.ttl, plan.ttl != 0),
        log_schema.GENERATION: pa.array(np.full(len(plan), generation_start), log_schema.MICROS),
        log_schema.WRITETIME: pa.array(mutations.time[plan.row], log_schema.MICROS),
        log_schema.VERSION: pa.array(mutations.version[plan.row], pa.int32()),
    }


def _slices(history: History, plan: LogRowPlan) -> list[slice]:
    if not len(images := np.flatnonzero(plan.point >= 0)):
        return [slice(None)]
    sized = [(lifetimes, column.source.sizes(lifetimes.cells)) for column, lifetimes in history.columns]
    if sum(int(sizes @ (some.until - some.since)) for some, sizes in sized) < IMAGE_BYTES_PER_BATCH:
        return [slice(None)]  # Even an image at every point would fit.
    size = np.zeros(len(plan), np.int64)
    for lifetimes, sizes in sized:
        size[images] += lifetimes.totals(sizes)[plan.point[images]]
    return arrays.run_slices(np.cumsum(size) // IMAGE_BYTES_PER_BATCH)


def _values(history: History, deltas: Deltas, plan: LogRowPlan) -> dict[str, pa.Array]:
    mutations = history.mutations
    table, version = mutations.table, mutations.version[plan.row]
    shown = np.flatnonzero((plan.delta >= 0) & by_version(table, lambda v: v.cdc.delta == "full")[version])
    delta_log_row = arrays.scattered(len(deltas.row), plan.delta[shown], shown)
    images = np.flatnonzero(plan.point >= 0)
    images = images[arrays.order_by(plan.point[images])]
    has_full_pre_images = by_version(table, lambda v: v.cdc.preimage == "full")[version[images]]
    imaged = _Images(
        images,
        plan.point[images] // 2,
        version[images],
        mutations.is_static[plan.row[images]],
        has_full_pre_images | (plan.op[images] == Op.POST_IMAGE),
    )

    index_of = {column.source.column.id: n for n, column in enumerate(history.changes.columns)}
    values = {}
    for column in table.log_columns:
        if column.is_key:
            # ScyllaDB renames a log column by dropping it and adding another.
            rows = np.where(version >= column.named_since, plan.key_row, -1)
            values[column.name] = arrays.take(mutations.rows[value_field(column)], rows)
        else:
            filled = _data_column(history, deltas, index_of[column.id], plan, delta_log_row, imaged)
            values |= {prefix + column.name: array for prefix, array in filled.items()}
    return values


def _data_column(
    history: History, deltas: Deltas, index: int, plan: LogRowPlan, delta_log_row: Ints, images: _Images
) -> dict[str, pa.Array]:
    """One base column's log columns, by the prefix of their names."""
    changes, size = history.changes.columns[index], len(plan)
    source, cells = changes.source, changes.cells
    if source.column.newer_than is not None:  # The log lost the deltas of the cells that it took over.
        has_column = _has_column(history.mutations.table, source.column)[history.mutations.version]
        delta_log_row = np.where(has_column[deltas.row], delta_log_row, -1)
    log_row = delta_log_row[deltas.of_cell[index]]
    live, dead = (log_row >= 0) & cells.live, (log_row >= 0) & ~cells.live
    cleared = delta_log_row[deltas.of_tombstone[index]]
    cleared = cleared[cleared >= 0]

    covered = images.log_row[_covers(history, index, images)]
    seen, seen_on = cells[NO_INDEXES], NO_INDEXES
    if len(covered):
        seen, nth = history.columns[index][1].seen_at(plan.point[covered])
        seen_on = covered[nth]
    was_null = arrays.marked(size, covered) & (plan.op == Op.PRE_IMAGE.value)
    was_null[seen_on] = False

    touched = arrays.marked(size, log_row[dead], cleared)
    value = source.gather(Cells.concat(cells[live], seen), np.append(log_row[live], seen_on), size, touched)
    if not isinstance(source, MultiCellColumn):
        return {"": value, log_schema.DELETED: arrays.flags(touched | was_null)}
    return {
        "": value,
        log_schema.DELETED: arrays.flags(arrays.marked(size, cleared) | was_null),
        log_schema.DELETED_ELEMENTS: source.gather_removed(cells[dead], log_row[dead], size),
    }


def _has_column(table: Table, column: Column) -> Bools:
    return by_version(table, lambda version: any(other.id == column.id for other in version.columns))


def _covers(history: History, index: int, images: _Images) -> Bools:
    """Whether each image includes the column."""
    mutations, row_changes, changes = history.mutations, history.row_changes, history.changes.columns[index]
    column, version = changes.source.column, images.version
    has_column = _has_column(mutations.table, column)[version]
    has_column &= images.is_static == (column.role is Role.STATIC)
    if images.is_full.all():
        return np.asarray(has_column)
    is_changed = row_changes.having(changes.cells.row, changes.tombstones) | row_changes.is_deleted
    return np.asarray(has_column & (images.is_full | is_changed[images.change]))
