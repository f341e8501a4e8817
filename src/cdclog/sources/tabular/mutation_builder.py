"""Builds mutations from a raw batch: the steps that table rows and CDC log rows share."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql import types
from cdclog.cql.schema.model import MAX_TTL, Column, Role
from cdclog.cql.types import CqlType, UserType, is_multi_cell
from cdclog.engine import log_schema
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, numbers, present
from cdclog.engine.columnar.encoding import serialized
from cdclog.engine.mutation_schema import Op, deleted_field, removed_field, value_field
from cdclog.engine.reconcile.batch import BOUNDS_AFTER, BOUNDS_BEFORE
from cdclog.sources.formats.csv import CQLSH
from cdclog.sources.statements.restrictions import MAX_KEY_BYTES
from cdclog.sources.tabular import casts
from cdclog.sources.tabular.casts import Converted
from cdclog.sources.tabular.notation import with_decimal_point
from cdclog.sources.tabular.raw_batch import Cells, RawBatch
from cdclog.sources.tabular.text_values import NUMERIC, ValueParser, unescaped

BOUNDS = (*BOUNDS_BEFORE, *BOUNDS_AFTER)
WRITES = (Op.UPDATE, Op.INSERT)


class MutationBuilder:
    """A bad value rejects its row in the raw batch, and is read as null."""

    def __init__(self, raw: RawBatch, null: str | None, notes: set[str]) -> None:
        self.raw, self.version, self._layout = raw, raw.table.current, raw.split.source.layout
        self.parser = ValueParser(self._layout.format in CQLSH, self._layout.notation, null, notes)
        self.reject = raw.reject
        self.fields: dict[str, pa.Array] = {}  # of the mutation schema

    def parser_for(self, name: str) -> ValueParser:
        return replace(self.parser, notation=self._layout.notations.get(name, self._layout.notation))

    def cells(self, name: str) -> Cells:
        """CSV's bytes come as text, with their escapes undone."""
        cells = self.raw.cells.get(name, pa.nulls(len(self.raw)))
        if not self._layout.columns or name not in self.raw.cells:
            return cells
        text = self.accept(name, casts.decoded(cells))
        if not self.parser.is_cqlsh:
            return text
        rows = np.flatnonzero(casts.is_true(pc.match_substring(text, "\\")))
        plain = casts.each_distinct(text.take(rows), unescaped, pa.string())
        return self.accept(name, casts.patch(text, rows, plain))

    def accept(self, name: str, found: Converted) -> pa.Array:
        for row, cause in found.errors.items():
            self.raw.errors.setdefault(row, (name, f"column {name}: {cause}"))
        return found.values

    def read(self, name: str, type_: CqlType) -> pa.Array:
        cells, parser = self.cells(name), self.parser_for(name)
        if (
            (mark := parser.notation.decimal_mark)
            and self._layout.columns
            and name in self.raw.cells
            and str(type_) in NUMERIC
        ):
            cells, misfits = with_decimal_point(cells, mark)
            self.reject(
                casts.is_true(misfits), name, f"column {name}: this is no number with a decimal {mark}"
            )
        return self.accept(name, casts.convert(cells, type_, parser))

    def required(self, name: str, type_: CqlType) -> pa.Array:
        values = self.read(name, type_)
        self.reject(~present(values), name, f"{name} cannot be null")
        return values

    def stream_ids(self) -> pa.Array:
        ids = self.required(log_schema.STREAM_ID, types.BLOB)
        self.reject(numbers(pc.binary_length(ids)) != 16, log_schema.STREAM_ID, "a stream id has 16 bytes")
        return ids

    def ttl(self, default: int, name: str = log_schema.TTL) -> Ints:
        values = self.read(name, types.BIGINT)
        ttl = np.where(present(values), numbers(values), default)
        is_outside = (ttl < 0) | (ttl > MAX_TTL)
        self.reject(is_outside, name, f"a TTL must be 0 to {MAX_TTL} seconds (20 years)")
        return np.where(is_outside, 0, ttl)

    def read_column(self, column: Column, values: pa.Array | None = None) -> None:
        """Reads its value, unless that is given, and its deleted flag and elements."""
        if values is None:
            values = self.read(column.name, types.logged_type(column.type))
        self.fields[value_field(column)] = values
        if not column.is_key:
            flags = self.read(log_schema.DELETED + column.name, types.BOOLEAN)
            self.fields[deleted_field(column)] = arrays.flags(casts.is_true(flags))
        if is_multi_cell(column.type):
            name = log_schema.DELETED_ELEMENTS + column.name
            removed = self.read(name, types.SetType(types.element_key_type(column.type)))
            if isinstance(column.type, UserType):
                counts, indexes = arrays.unnest(removed)
                is_unknown = (numbers(indexes) < 0) | (numbers(indexes) >= len(column.type.items))
                rows = arrays.marked(len(removed), arrays.expand(counts)[0][is_unknown])
                self.reject(rows, name, f"{name} lists a field that {column.type} lacks")
            self.fields[removed_field(column)] = without_empties(removed)

    def has_value(self, column: Column) -> Bools:
        return present(self.fields[value_field(column)])

    def touches(self, *columns: Column) -> Bools:
        """Which rows write or delete anything in these columns."""
        own = [present(self.fields[name]) for column in columns for name in self.fields_of(column)]
        return np.asarray(np.logical_or.reduce([np.zeros(len(self.raw), bool), *own]))

    def touches_any(self, role: Role) -> Bools:
        return self.touches(*(column for column in self.version.columns if column.role is role))

    @cached_property
    def depth(self) -> Ints:
        """How many clustering columns are filled before the first null one."""
        depth = np.zeros(len(self.raw), np.int64)
        for place, column in enumerate(self.version.clustering_key):
            depth += (depth == place) & self.has_value(column)
        return depth

    def restore_empty_keys(self, needs_row: Bools) -> None:
        """cqlsh writes empty text like null, and a key cannot be null."""
        for column in self.version.columns if self.parser.is_cqlsh else ():
            if column.is_key and str(column.type) in ("text", "ascii"):
                name, is_needed = value_field(column), needs_row | (column.role is Role.PARTITION)
                self.fields[name] = pc.if_else(is_needed, self.fields[name].fill_null(""), self.fields[name])

    def check_keys(self, op: Ints, needs_row: Bools) -> None:
        self.restore_empty_keys(needs_row)
        reject, key = self.reject, self.version.clustering_key
        for column in (*self.version.partition_key, *key):
            name, values = column.name, self.fields[value_field(column)]
            is_needed = needs_row | (column.role is Role.PARTITION)
            reject(is_needed & ~present(values), name, f"the key column {name} cannot be null")
            if not pa.types.is_primitive(values.type):
                size = numbers(pc.binary_length(serialized(values, column.type))) * present(values)
                reject(size > MAX_KEY_BYTES, name, f"a key column holds at most {MAX_KEY_BYTES:,} bytes")
                if self.version.partition_key == [column]:
                    reject(size == 0, name, "a partition key cannot be empty")
        for place, column in enumerate(key):
            name, is_given = column.name, self.has_value(column)
            reject(is_given & (self.depth < place), name, f"{name} is given, but not the key before it")
            reject(is_given & (op == Op.PARTITION_DELETE), name, "a partition delete has no clustering key")
        is_exclusive = np.isin(op, (Op.START_EXCLUSIVE, Op.END_EXCLUSIVE))
        reject(np.isin(op, BOUNDS) & (not key), log_schema.OPERATION, "a range delete needs a clustering key")
        reject(is_exclusive & (self.depth == 0), log_schema.OPERATION, "an exclusive bound needs a value")

    def check_cells(self, op: Ints) -> None:
        is_delete = ~np.isin(op, (*WRITES, Op.PRE_IMAGE, Op.POST_IMAGE))
        for column in self.version.columns:
            if not column.is_key and not is_multi_cell(column.type):
                has_both = self.has_value(column) & present(self.fields[deleted_field(column)])
                self.reject(has_both & ~is_delete, column.name, f"{column.name} is both given and deleted")

    def keep_cells(self, rows: Bools, *roles: Role) -> dict[str, pa.Array]:
        """The fields of the columns with these roles, null outside the rows."""
        return {name: arrays.only(self.fields[name], rows) for name in self.data_fields(*roles)}

    def data_fields(self, *roles: Role) -> list[str]:
        return [name for c in self.version.columns if c.role in roles for name in self.fields_of(c)]

    def fields_of(self, column: Column) -> list[str]:
        names = (value_field(column), deleted_field(column), removed_field(column))
        return [name for name in names if name in self.fields]

    def header(self, run: int) -> dict[str, Any]:
        raw = self.raw
        return {
            "run": run,
            "statement": raw.split.first_statement + raw.numbers,
            "line": raw.lines,
            "version": len(raw.table.versions) - 1,
            "settled": False,  # not a checkpoint row
        }


def without_empties(values: pa.Array) -> pa.Array:
    return (
        arrays.only(values, np.diff(numbers(values.offsets)) > 0) if pa.types.is_list(values.type) else values
    )


def as_batch(fields: dict[str, Any], schema: pa.Schema, size: int) -> pa.RecordBatch:
    """Absent fields are null, and single values are repeated."""

    def column(field: pa.Field) -> pa.Array:
        value = fields.get(field.name)
        if value is None:
            return pa.nulls(size, field.type)
        if isinstance(value, pa.Array | np.ndarray):
            return (value if isinstance(value, pa.Array) else pa.array(value)).cast(field.type)
        return pa.repeat(pa.scalar(value, field.type), size)

    return pa.record_batch(list(map(column, schema)), schema)
