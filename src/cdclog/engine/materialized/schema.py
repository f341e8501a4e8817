"""The columns of both tables, and the conversion of values to them and back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import frozen
from cdclog.cql.values.wire import reinterpreted
from cdclog.engine import log_schema
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints
from cdclog.engine.log_schema import MICROS
from cdclog.engine.materialized import decimals
from cdclog.engine.materialized.decimals import MisfitError, Precision
from cdclog.engine.mutation_schema import plain_type
from cdclog.engine.select import state_columns
from cdclog.errors import InputError
from cdclog.times import FOREVER

TOKEN, EXPIRES_AT, VALID_FROM, VALID_TO = "_token", "_expires_at", "_valid_from", "_valid_to"
CURRENT_FIELDS = pa.schema({EXPIRES_AT: MICROS, TOKEN: pa.int64()})
HISTORY_FIELDS = pa.schema({VALID_FROM: MICROS, VALID_TO: MICROS, TOKEN: pa.int64()})

Values = dict[int, pa.Array]  # in plain types, by column id


def name_of(column: Column) -> str:
    is_taken = column.name.lower() in (*CURRENT_FIELDS.names, *HISTORY_FIELDS.names)
    return f"cdc${column.name}" if is_taken else column.name


def to_timestamps(times: Ints) -> pa.Array:
    return arrays.nullable(times, times != FOREVER).view(MICROS)


def to_times(timestamps: pa.Array) -> Ints:
    return np.asarray(timestamps.cast(pa.int64()).fill_null(FOREVER))


@dataclass(frozen=True)
class RowSchema:
    """The base table's columns, as both tables show them."""

    table: Table
    precision: Precision | None

    @cached_property
    def columns(self) -> list[Column]:
        return [self.table.current.by_name[name] for name in state_columns(self.table)]

    @cached_property
    def key(self) -> list[Column]:
        return [column for column in self.columns if column.is_key]

    @cached_property
    def arrow(self) -> pa.Schema:
        return self.shown({c.id: pa.array([], plain_type(c.type)) for c in self.columns}).schema

    def describe(self, column: Column) -> str:
        """Iceberg cannot change a column's type, so whatever changes that changes this."""
        is_fixed = self.precision and decimals.has_decimals(column.type)
        return f"CQL {column.type}{f' at {self.precision}' if is_fixed else ''} (base column {column.id})"

    def shown(self, values: Values) -> pa.RecordBatch:
        public = (
            (c, log_schema.to_public(values[c.id], frozen(c.type))) for c in self.columns if c.id in values
        )
        return pa.record_batch({name_of(column): self.fixed(own, column) for column, own in public})

    def fixed(self, values: pa.Array, column: Column) -> pa.Array:
        try:
            return decimals.to_fixed(values, column.type, self.precision) if self.precision else values
        except MisfitError as error:
            raise InputError(error.explained(self.table, column)) from None

    def plain(self, rows: pa.RecordBatch, column: Column) -> pa.Array:
        values = decimals.to_text(rows[name_of(column)], column.type)
        return log_schema.plain_batch(pa.record_batch({"": values}), {"": frozen(column.type)})[0]

    def taken_from(self, old: RowSchema, rows: pa.RecordBatch, column: Column) -> pa.Array:
        """The plain values of a column, from rows that were written under another schema."""
        by_id, was = {c.id: c for c in self.table.all_columns}, {c.id: c for c in old.columns}
        source = column
        while source.id not in was and source.is_retyped and source.predecessor is not None:
            source = by_id[source.predecessor]
        if source.id not in was:
            return pa.nulls(len(rows), plain_type(column.type))
        values, type_ = old.plain(rows, was[source.id]), was[source.id].type
        if type_ == column.type:
            return values
        converted = [reinterpreted(value, type_, column.type) for value in values.to_pylist()]
        return pa.array(converted, plain_type(column.type))
