"""Builds mutations from base table rows. Each row counts as one statement."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql import types
from cdclog.cql.parser.lexer import excerpt
from cdclog.cql.schema.model import Column, Role
from cdclog.cql.types import ListType, is_multi_cell
from cdclog.cql.values import timeuuids
from cdclog.engine import log_schema
from cdclog.engine.columnar import arrays, uuids
from cdclog.engine.columnar.arrays import Bools, Ints, numbers, present
from cdclog.engine.mutation_keys import UNFINISHED_KEY_LENGTH
from cdclog.engine.mutation_schema import Op, Origin, deleted_field, plain_type, value_field
from cdclog.errors import suggestion
from cdclog.options import RunOptions
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.statements.assignments import MAX_LIST_KEYS, PREPEND_MIRROR, list_key_parts
from cdclog.sources.tabular import casts
from cdclog.sources.tabular.casts import Converted
from cdclog.sources.tabular.lifetimes import (
    Lifetimes,
    cell_lifetimes,
    row_lifetimes,
    split_by_lifetime,
    warn_of_lost_ttls,
)
from cdclog.sources.tabular.mutation_builder import BOUNDS, WRITES, MutationBuilder, as_batch, without_empties
from cdclog.sources.tabular.raw_batch import normalized, of_cell

_OPERATIONS = {op.name.lower(): op for op in Op if Op.UPDATE <= op <= Op.END_EXCLUSIVE}
_OPERATIONS |= {f"range_delete_{name}": op for name, op in _OPERATIONS.items() if op in BOUNDS}
_OPERATIONS |= {"delete": Op.ROW_DELETE, "delete_row": Op.ROW_DELETE, "delete_partition": Op.PARTITION_DELETE}
_OPERATIONS |= {str(op.value): op for op in _OPERATIONS.values()}
_OPERATIONS |= {"_3": Op.ROW_DELETE, "_4": Op.PARTITION_DELETE}  # -3 and -4 (expiry), once normalized
_OPERATIONS_HINT = ": write insert, update, delete, partition_delete or 1 to 8"


def row_mutations(
    builder: MutationBuilder, options: RunOptions, run: int, schema: pa.Schema, bad_records: BadRecords
) -> pa.RecordBatch:
    """The valid rows, without token or digest, and with range bounds not yet paired."""
    raw, version = builder.raw, builder.version
    op, lifetimes = _operations(builder), row_lifetimes(builder, options)
    time, ttl, is_timed = lifetimes
    is_write = np.isin(op, WRITES)
    needs_time = np.isin(op, BOUNDS) | (options.snapshot & (ttl > 0))
    raw.reject(needs_time & ~is_timed, log_schema.OPERATION, f"this row needs a {log_schema.WRITETIME}")

    of_cells = {c: cell_lifetimes(builder, c, lifetimes, options) for c in version.columns if not c.is_key}
    list_keys = _ListKeys(builder, options.snapshot)
    for column in version.columns:
        is_list = isinstance(column.type, ListType) and is_multi_cell(column.type)
        builder.read_column(column, list_keys.read(column, of_cells[column]) if is_list else None)
    raw.reject(list_keys.used > MAX_LIST_KEYS, "", f"one row can add at most {MAX_LIST_KEYS:,} list elements")
    builder.check_cells(op)
    has_ttl = [of_cell("ttl", column) in raw.cells for column in of_cells if builder.has_value(column).any()]
    if options.snapshot and log_schema.TTL not in raw.cells and not (has_ttl and all(has_ttl)):
        warn_of_lost_ttls(raw.table, builder.parser.notes)
    _imply_deletions(builder, op, options.null_deletes)

    # A delete may carry the values that it deletes, as many change feeds do. They write nothing.
    has_static, has_regular = (builder.touches_any(role) & is_write for role in (Role.STATIC, Role.REGULAR))
    names_row = _names_row(builder)
    is_static_only = has_static & ~has_regular & ~names_row
    builder.check_keys(op, (is_write & ~is_static_only) | (op == Op.ROW_DELETE))
    if version.compact:
        is_empty = (op == Op.INSERT) & ~has_regular & bool(of_cells)
        raw.reject(is_empty, "", "a COMPACT STORAGE row has no marker, so an insert must give a value")
        op = np.where(has_regular, Op.UPDATE, op)

    every_row = np.ones(len(raw), bool)
    shared = builder.header(run) | builder.keep_cells(every_row, Role.PARTITION)
    origin = Origin.SNAPSHOT.value if options.snapshot else None
    shared |= {"time": time, "ttl": ttl * is_write, "origin": origin}
    own = builder.keep_cells(every_row, Role.CLUSTERING) | builder.keep_cells(is_write, Role.REGULAR)
    is_valid = raw.report(bad_records)
    has_own_row = ~has_static | has_regular | ((op == Op.INSERT) & names_row)
    rows = as_batch(shared | own | {"op": op, "ordinal": has_static}, schema, len(raw))
    wanted = np.flatnonzero(np.stack((has_static & is_valid, has_own_row & is_valid), axis=1))
    if has_static.any():
        statics = shared | builder.keep_cells(has_static, Role.STATIC) | {"op": Op.UPDATE.value, "ordinal": 0}
        both = pa.concat_batches([as_batch(statics, schema, len(raw)), rows])
        rows = both.take(wanted // 2 + wanted % 2 * len(raw))
    elif not is_valid.all():
        rows = rows.filter(is_valid)
    if all(own is lifetimes for own in of_cells.values()) or not len(rows):
        return rows
    return split_by_lifetime(rows, wanted // 2, [(builder.fields_of(c), own) for c, own in of_cells.items()])


def _names_row(builder: MutationBuilder) -> Bools:
    key = builder.version.clustering_key
    return builder.has_value(key[0]) if key else np.ones(len(builder.raw), bool)


def _imply_deletions(builder: MutationBuilder, op: Ints, null_deletes: bool) -> None:
    """As in CQL, an INSERT replaces a collection, and an empty one is null."""
    for column in builder.version.columns:
        if column.is_key:
            continue
        values = builder.fields[value_field(column)]
        is_deleted = present(builder.fields[deleted_field(column)])
        if null_deletes:
            is_in_reach = _names_row(builder) | (column.role is Role.STATIC)
            is_deleted |= builder.raw.names(column.name) & ~builder.touches(column) & is_in_reach
        if is_multi_cell(column.type):
            is_deleted |= present(values) & (op == Op.INSERT)
            builder.fields[value_field(column)] = without_empties(values)
        builder.fields[deleted_field(column)] = arrays.flags(is_deleted)


def _operations(builder: MutationBuilder) -> Ints:
    def read(cell: Any) -> int | None:
        name = normalized(re.sub(r"(?<=[a-z])(?=[A-Z])|\.0$", " ", str(cell)))
        if name and name not in _OPERATIONS:
            hint = suggestion(name, _OPERATIONS) or _OPERATIONS_HINT
            raise ValueError(f"{excerpt(str(cell))} is not the operation of a write{hint}")
        return _OPERATIONS[name].value if name else None

    cells = builder.cells(log_schema.OPERATION)
    if isinstance(cells, list):
        cells = pa.array([None if node is None else ascii(node).strip("'") for node in cells], pa.string())
    elif not pa.types.is_integer(cells.type):
        cells = builder.accept(log_schema.OPERATION, casts.convert(cells, types.TEXT, builder.parser))
    found = builder.accept(log_schema.OPERATION, casts.each_distinct(cells, read, pa.int64()))
    op = numbers(found.fill_null(Op.INSERT.value))
    return op if builder.version.clustering_key else np.where(op == Op.ROW_DELETE, Op.PARTITION_DELETE, op)


class _ListKeys:
    """Generates the keys of list elements as `assignments.ListKeys` does, a column at a time."""

    def __init__(self, builder: MutationBuilder, is_snapshot: bool) -> None:
        self._builder, self._is_snapshot = builder, is_snapshot
        self.used = np.zeros(len(builder.raw), np.int64)

    def read(self, column: Column, lifetimes: Lifetimes) -> pa.Array:
        """A cell is a list, or else a map that gives the keys, as the log shows it."""
        cells, parser = self._builder.cells(column.name), self._builder.parser_for(column.name)
        keyed, lists = types.logged_type(column.type), casts.convert(cells, types.frozen(column.type), parser)
        time = np.where(lifetimes.is_timed | (not self._is_snapshot), lifetimes.time, PREPEND_MIRROR)
        found = Converted(self._with_keys(lists.values, time, plain_type(keyed)), lists.errors)
        found = found.or_else(lambda rows: casts.convert(casts.chosen(cells, rows), keyed, parser))
        return self._builder.accept(column.name, found)

    def _with_keys(self, lists: pa.Array, time: Ints, type_: pa.DataType) -> pa.Array:
        counts, items = arrays.unnest(lists)
        owners, nth = arrays.expand(counts)
        number, self.used = self.used[owners] + nth, self.used + counts
        return keyed_lists(counts, items, time[owners], number, present(lists), type_)


def keyed_lists(
    counts: Ints, items: pa.Array, time: Ints, number: Ints, valid: Bools, type_: pa.DataType
) -> pa.Array:
    """Lists as maps. Each item comes with its write's timestamp, and its number in its statement or batch."""
    extra, sequence = list_key_parts(number)
    ticks = time * 10 + timeuuids.UNIX_EPOCH_TICKS + extra
    keys = uuids.from_ticks(ticks, arrays.big_endian(sequence << 48, 8))
    fields = [pc.utf8_slice_codeunits(keys, 0, UNFINISHED_KEY_LENGTH), items]
    entries = arrays.struct(fields, np.ones(len(items), bool), type_.value_type)
    return arrays.nest(counts, entries, valid, type_)
