"""Reads an exported CDC log unchanged, for an audit. Only rows that cannot be read or sorted are rejected."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from cdclog.cql import types
from cdclog.engine import log_schema
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.mutation_schema import Op, value_field
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.tabular.mutation_builder import MutationBuilder


def exported_rows(builder: MutationBuilder, bad_records: BadRecords) -> pa.RecordBatch:
    """The log's columns, in plain types."""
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
