"""Fills an outline with values, by gathering them from the writes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Role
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

# Images repeat values, so a chunk's log can be far larger than its writes.
IMAGE_BYTES_PER_BATCH = 64 * 2**20


class _Images(NamedTuple):
    """The lines that are images, in the order of their moments."""

    line: Ints
    moment: Ints
    version: Ints
    is_static: Bools
    is_post: Bools


def log_batches(
    history: History, deltas: Deltas, lines: LogRowPlan, streams: StreamSet, generation_start: int
) -> Iterator[pa.RecordBatch]:
    if not len(lines):
        return
    writes = history.writes
    columns, schema = log_schema.log_columns(writes.table), log_schema.staged_schema(writes.table)
    header = _header(writes, lines, streams, generation_start)
    for part in _slices(history, lines):
        plain = _values(history, deltas, lines[part])
        filled = {name: values[part] for name, values in header.items()}
        filled |= {name: log_schema.to_public(values, columns[name]) for name, values in plain.items()}
        yield pa.record_batch([filled[name] for name in schema.names], schema)


def retractions(writes: MutationBatch, rows: Ints, streams: StreamSet) -> pa.RecordBatch:
    """A row with only the stream and time of each group that the log is about to state again, or to lose."""
    rows = rows[np.unique(writes.group[rows], return_index=True)[1]]
    filled = {
        log_schema.STREAM_ID: _stream_ids(writes, rows, streams),
        log_schema.TIME: timeuuids(writes.time[rows], numbers(writes.rows["tiebreak"])[rows]),
        log_schema.WRITETIME: pa.array(writes.time[rows], log_schema.MICROS),
    }
    schema = log_schema.staged_schema(writes.table)
    return pa.record_batch(
        [filled.get(field.name, pa.nulls(len(rows), field.type)) for field in schema], schema
    )


def _stream_ids(writes: MutationBatch, rows: Ints, streams: StreamSet) -> pa.Array:
    own = arrays.take(
        streams.sorted_ids, np.where(writes.is_verbatim, -1, numbers(writes.rows[STREAM]))[rows]
    )
    return pc.coalesce(writes.rows["stream_id"].take(rows), own) if writes.is_verbatim.any() else own


def _header(
    writes: MutationBatch, lines: LogRowPlan, streams: StreamSet, generation_start: int
) -> dict[str, pa.Array]:
    is_first = arrays.run_starts(writes.group[lines.row])
    firsts, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    rows = lines.row[firsts]
    op = lines.op
    if writes.is_verbatim.any():
        op = np.where((writes.origin[lines.row] == Origin.EXPIRY) & (lines.moment < 0), -op, op)
    return {
        log_schema.STREAM_ID: _stream_ids(writes, rows, streams).take(group),
        log_schema.TIME: timeuuids(writes.time[rows], numbers(writes.rows["tiebreak"])[rows]).take(group),
        log_schema.SEQUENCE: pa.array(np.arange(len(lines)) - firsts[group], pa.int32()),
        log_schema.END_OF_BATCH: arrays.flags(np.roll(is_first, -1)),
        log_schema.OPERATION: pa.array(op, pa.int32()),
        log_schema.TTL: pa.array(lines.ttl, mask=lines.ttl == 0),
        log_schema.GENERATION: pa.array(np.full(len(lines), generation_start), log_schema.MICROS),
        log_schema.WRITETIME: pa.array(writes.time[lines.row], log_schema.MICROS),
        log_schema.VERSION: pa.array(writes.version[lines.row], pa.int32()),
    }


def _slices(history: History, lines: LogRowPlan) -> list[slice]:
    size = np.zeros(len(lines), np.int64)
    if len(images := np.flatnonzero(lines.moment >= 0)):
        for column, lifetimes in history.columns:
            totals = lifetimes.totals(column.source.sizes(lifetimes.cells))
            size[images] += totals[lines.moment[images]]
    return arrays.run_slices(np.cumsum(size) // IMAGE_BYTES_PER_BATCH)


def _values(history: History, deltas: Deltas, lines: LogRowPlan) -> dict[str, pa.Array]:
    writes = history.writes
    table, version = writes.table, writes.version[lines.row]
    shown = np.flatnonzero((lines.delta >= 0) & by_version(table, lambda v: v.cdc.delta == "full")[version])
    line_of_delta = arrays.scattered(len(deltas.row), lines.delta[shown], shown)
    images = np.flatnonzero(lines.moment >= 0)
    images = images[arrays.order_by(lines.moment[images])]
    imaged = _Images(
        images,
        lines.moment[images],
        version[images],
        writes.is_static[lines.row[images]],
        lines.op[images] == Op.POST_IMAGE,
    )

    index_of = {column.source.column.id: n for n, column in enumerate(history.changes.columns)}
    values = {}
    for column in table.log_columns:
        if column.is_key:
            # ScyllaDB renames a log column by dropping it and adding another.
            rows = np.where(version >= column.named_since, lines.key_row, -1)
            values[column.name] = arrays.take(writes.rows[value_field(column)], rows)
        else:
            filled = _data_column(history, deltas, index_of[column.id], lines, line_of_delta, imaged)
            values |= {prefix + column.name: array for prefix, array in filled.items()}
    return values


def _data_column(
    history: History, deltas: Deltas, index: int, lines: LogRowPlan, line_of_delta: Ints, images: _Images
) -> dict[str, pa.Array]:
    """One base column's log columns, by the prefix of their names."""
    changes, size = history.changes.columns[index], len(lines)
    source, cells = changes.source, changes.cells
    line = line_of_delta[deltas.of_cell[index]]
    live, dead = (line >= 0) & cells.live, (line >= 0) & ~cells.live
    wiped = line_of_delta[deltas.of_wipe[index]]
    wiped = wiped[wiped >= 0]

    covered = images.line[_covers(history, index, images)]
    seen, seen_on = cells[NO_INDEXES], NO_INDEXES
    if len(covered):
        seen, nth = history.columns[index][1].seen_at(lines.moment[covered])
        seen_on = covered[nth]
    was_null = arrays.marked(size, covered) & ~arrays.marked(size, seen_on) & (lines.op == Op.PRE_IMAGE)

    touched = arrays.marked(size, line[dead], wiped)
    value = source.gather(Cells.concat(cells[live], seen), np.append(line[live], seen_on), size, touched)
    if not isinstance(source, MultiCellColumn):
        return {"": value, log_schema.DELETED: arrays.flags(touched | was_null)}
    return {
        "": value,
        log_schema.DELETED: arrays.flags(arrays.marked(size, wiped) | was_null),
        log_schema.DELETED_ELEMENTS: source.gather_removed(cells[dead], line[dead], size),
    }


def _covers(history: History, index: int, images: _Images) -> Bools:
    """Whether each image speaks of the column."""
    writes, steps, changes = history.writes, history.steps, history.changes.columns[index]
    column, version = changes.source.column, images.version
    has_column = by_version(writes.table, lambda v: any(c.id == column.id for c in v.columns))[version]
    has_column &= images.is_static == (column.role is Role.STATIC)
    is_full = by_version(writes.table, lambda v: v.cdc.preimage == "full")[version] | images.is_post
    is_changed = (steps.having(changes.cells.row, changes.wipes) | steps.is_deleted)[images.moment // 2]
    return np.asarray(has_column & (is_full | is_changed))
