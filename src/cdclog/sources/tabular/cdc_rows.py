"""Reads CDC log rows: as pending mutations that keep their stream id, time and order, or as they are."""

import numpy as np
import pyarrow as pa

from cdclog.cql import types
from cdclog.cql.schema.model import Role
from cdclog.cql.values import timeuuids
from cdclog.engine import log_schema
from cdclog.engine.columnar import arrays, uuids
from cdclog.engine.columnar.arrays import Bools, Ints, numbers, present
from cdclog.engine.mutation_schema import Op, Origin, value_field
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.tabular.lost_keys import reject_lost_keys, whole_batches
from cdclog.sources.tabular.mutation_builder import WRITES, MutationBuilder, as_batch
from cdclog.sources.tabular.reassembly import IS_LAST, STARTS

_MAX_SEQUENCE = 2**29


def log_rows(
    builder: MutationBuilder, run: int, schema: pa.Schema, bad_records: BadRecords
) -> pa.RecordBatch:
    """The valid rows. Images stay, without their cells, as a CDC batch is incomplete without them."""
    raw, version = builder.raw, builder.version
    stream = builder.stream_ids()
    time, tiebreak = _times(builder)
    sequence = numbers(builder.required(log_schema.SEQUENCE, types.INT))
    is_outside = (sequence < 0) | (sequence > _MAX_SEQUENCE)
    raw.reject(is_outside, log_schema.SEQUENCE, f"{log_schema.SEQUENCE} is out of range")
    is_last = builder.read(log_schema.END_OF_BATCH, types.BOOLEAN).fill_null(False)

    stated = numbers(builder.required(log_schema.OPERATION, types.TINYINT))
    is_expiry = np.isin(-stated, (Op.ROW_DELETE, Op.PARTITION_DELETE))
    op = np.where(is_expiry, -stated, stated)
    raw.reject((op < 0) | (op > Op.POST_IMAGE), log_schema.OPERATION, "the operations are 0 to 9, -3 and -4")
    if not version.clustering_key:
        op = np.where(op == Op.ROW_DELETE, Op.PARTITION_DELETE, op)
    is_write, is_image = np.isin(op, WRITES), np.isin(op, (Op.PRE_IMAGE, Op.POST_IMAGE))
    ttl = builder.ttl(0)

    for column in version.columns:
        builder.read_column(column)
    builder.check_cells(np.where(is_image, Op.ROW_DELETE, op))
    has_static, has_regular = (builder.touches_any(role) for role in (Role.STATIC, Role.REGULAR))
    may_be_static = any(column.role is Role.STATIC for column in version.columns) & ~has_regular
    needs_row = np.isin(op, (Op.INSERT, Op.ROW_DELETE)) | ((op == Op.UPDATE) & ~may_be_static)
    marks_ends = raw.split.source.layout.marks_ends

    def cdc_batches() -> tuple[Ints, Bools]:
        batch = arrays.dense_rank(numbers(stream.dictionary_encode().indices), time, tiebreak)
        ends = np.asarray(is_last) if marks_ends else ~np.isin(op, STARTS)
        return batch, whole_batches(batch, np.where(is_outside, 0, sequence), ends)

    reject_lost_keys(builder, op, time, needs_row, cdc_batches)
    builder.check_keys(op, needs_row)
    raw.reject(is_write & has_static & (builder.depth > 0), "", "static columns belong in a row of their own")
    raw.reject(~is_write & ~is_image & (has_static | has_regular), "", "a delete cannot have values")

    fields = builder.header(run) | builder.fields | builder.keep_cells(is_write, Role.STATIC, Role.REGULAR)
    fields |= {"time": time, "start": time, "tiebreak": tiebreak, "ordinal": sequence, "op": op}
    origin = np.where(is_expiry, Origin.EXPIRY, Origin.LOG)
    fields |= {"ttl": ttl * is_write, "stream_id": stream, "origin": origin}
    fields[IS_LAST] = is_last if marks_ends else None
    return as_batch(fields, schema, len(raw)).filter(raw.report(bad_records))


def _times(builder: MutationBuilder) -> tuple[Ints, Ints]:
    values = builder.required(log_schema.TIME, types.TIMEUUID)
    ticks, tiebreak = uuids.ticks_and_tiebreaks(values)
    micros, rest = np.divmod(ticks - timeuuids.UNIX_EPOCH_TICKS, 10)
    is_wrong = present(values) & ((rest != 0) | (micros > timeuuids.MAX_MICROS))
    cause = f"{log_schema.TIME} is no whole microsecond, so ScyllaDB did not write it"
    builder.reject(is_wrong, log_schema.TIME, cause)
    return micros, tiebreak


def exported_rows(builder: MutationBuilder, bad_records: BadRecords) -> pa.RecordBatch:
    """For an audit: the log's columns, in plain types. Only rows that cannot be read or sorted are bad."""
    key = {
        log_schema.STREAM_ID: builder.stream_ids(),
        log_schema.TIME: builder.required(log_schema.TIME, types.UUID),
        log_schema.SEQUENCE: builder.required(log_schema.SEQUENCE, types.INT),
        log_schema.OPERATION: builder.required(log_schema.OPERATION, types.TINYINT),
    }
    columns = log_schema.log_columns(builder.raw.table)
    values = {n: key[n] if n in key else builder.read(n, type_) for n, type_ in columns.items()}
    keys = [column for column in builder.version.columns if column.is_key]
    builder.fields = {value_field(column): values[column.name] for column in keys}
    builder.restore_empty_keys(np.isin(numbers(values[log_schema.OPERATION]), (Op.INSERT, Op.ROW_DELETE)))
    values |= {column.name: builder.fields[value_field(column)] for column in keys}
    return pa.record_batch(values).filter(builder.raw.report(bad_records))
