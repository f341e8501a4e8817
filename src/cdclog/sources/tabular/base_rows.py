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
from cdclog.sources.splits import CLOCK_STEP
from cdclog.sources.statements.assignments import MAX_LIST_KEYS, PREPEND_MIRROR, SNAPSHOT_TIME, list_key_parts
from cdclog.sources.tabular import casts
from cdclog.sources.tabular.casts import Converted
from cdclog.sources.tabular.mutation_builder import BOUNDS, WRITES, MutationBuilder, as_batch, without_empties
from cdclog.sources.tabular.raw_batch import Cells, normalized
from cdclog.sources.tabular.text_values import micros_of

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
    op, (time, is_timed) = _operations(builder), _timestamps(builder, options)
    ttl = builder.ttl(0 if options.snapshot else version.default_ttl)
    is_write = np.isin(op, WRITES)
    needs_time = np.isin(op, BOUNDS) | (options.snapshot & (ttl > 0))
    raw.reject(needs_time & ~is_timed, log_schema.OPERATION, f"this row needs a {log_schema.WRITETIME}")

    list_keys = _ListKeys(np.where(is_timed | (not options.snapshot), time, PREPEND_MIRROR))
    for column in version.columns:
        is_list = isinstance(column.type, ListType) and is_multi_cell(column.type)
        builder.read_column(column, list_keys.read(builder, column) if is_list else None)
    raw.reject(list_keys.used > MAX_LIST_KEYS, "", f"one row can add at most {MAX_LIST_KEYS:,} list elements")
    builder.check_cells(op)
    _imply_deletions(builder, op, options.null_deletes)

    # A delete may carry the values that it deletes, as many change feeds do. They write nothing.
    has_static, has_regular = (builder.touches_any(role) & is_write for role in (Role.STATIC, Role.REGULAR))
    names_row = _names_row(builder)
    is_static_only = has_static & ~has_regular & ~names_row
    builder.check_keys(op, (is_write & ~is_static_only) | (op == Op.ROW_DELETE))
    if version.compact:
        op = np.where(has_regular, Op.UPDATE, op)

    every_row = np.ones(len(raw), bool)
    shared = builder.header(run) | builder.keep_cells(every_row, Role.PARTITION)
    origin = Origin.SNAPSHOT.value if options.snapshot else None
    shared |= {"time": time, "ttl": ttl * is_write, "origin": origin}
    own = builder.keep_cells(every_row, Role.CLUSTERING) | builder.keep_cells(is_write, Role.REGULAR)
    is_valid = raw.report(bad_records)
    has_own_row = ~has_static | has_regular | ((op == Op.INSERT) & names_row)
    rows = as_batch(shared | own | {"op": op, "ordinal": has_static}, schema, len(raw))
    if not has_static.any():
        return rows if is_valid.all() else rows.filter(is_valid)
    statics = shared | builder.keep_cells(has_static, Role.STATIC) | {"op": Op.UPDATE.value, "ordinal": 0}
    both = pa.concat_batches([as_batch(statics, schema, len(raw)), rows])
    wanted = np.flatnonzero(np.stack((has_static & is_valid, has_own_row & is_valid), axis=1))
    return both.take(wanted // 2 + wanted % 2 * len(raw))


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


def _timestamps(builder: MutationBuilder, options: RunOptions) -> tuple[Ints, Bools]:
    """Each row's write timestamp, and whether the row gave it."""
    raw, name = builder.raw, options.timestamp_column or log_schema.WRITETIME
    column = builder.version.by_name.get(name)
    if column and column.type == types.TIMESTAMP:
        millis = builder.read(name, column.type)
        values = pa.array(numbers(millis).clip(-(2**52), 2**52) * 1000, mask=~present(millis))
    else:
        values = builder.accept(name, _micros(builder.cells(name), builder))
    is_timed, micros = present(values), numbers(values)
    if options.timestamp_column:
        raw.reject(~is_timed, name, f"{name} gives the write's timestamp, so it cannot be null")
    is_outside = (micros < timeuuids.MIN_MICROS) | (micros > timeuuids.MAX_MICROS)
    raw.reject(is_outside, name, f"{name} is outside the years 1582 to 5236: it must be in microseconds")
    default = SNAPSHOT_TIME if options.snapshot else raw.split.clock + CLOCK_STEP * raw.numbers
    return np.where(is_timed & ~is_outside, micros, default), is_timed


def _micros(cells: Cells, builder: MutationBuilder) -> Converted:
    if not isinstance(cells, list) and pa.types.is_timestamp(cells.type):
        ticks = numbers(cells.cast(pa.int64()))
        factor = {"s": 10**6, "ms": 10**3}.get(cells.type.unit, 1)
        limit = 2**62 // factor
        micros = ticks // 1000 if cells.type.unit == "ns" else ticks.clip(-(2**62) // factor, limit) * factor
        return Converted(pa.array(micros, mask=~present(cells)))

    def read(text: str) -> int:
        try:
            return max(-(2**62), min(micros_of(text.strip()), 2**62))
        except ValueError as error:
            raise ValueError(f"{excerpt(text)} is neither microseconds nor a timestamp: {error}") from None

    found = casts.convert(cells, types.BIGINT, builder.parser)
    rows = np.array(sorted(found.errors), np.int64)
    text = casts.convert(casts.chosen(cells, rows), types.TEXT, builder.parser)
    again = casts.patch(found.values, rows, casts.each_distinct(text.values, read, pa.int64()))
    return Converted(again.values, again.errors | {int(rows[n]): found.errors[rows[n]] for n in text.errors})


class _ListKeys:
    """Generates the keys of list elements as `assignments.ListKeys` does, a column at a time."""

    def __init__(self, time: Ints) -> None:
        self._time, self.used = time, np.zeros(len(time), np.int64)

    def read(self, builder: MutationBuilder, column: Column) -> pa.Array:
        """A cell is a list, or else a map that gives the keys, as the log shows it."""
        cells, keyed = builder.cells(column.name), types.logged_type(column.type)
        lists = casts.convert(cells, types.frozen(column.type), builder.parser)
        found = Converted(self._with_keys(lists.values, plain_type(keyed)), lists.errors)
        found = found.or_else(lambda rows: casts.convert(casts.chosen(cells, rows), keyed, builder.parser))
        return builder.accept(column.name, found)

    def _with_keys(self, lists: pa.Array, type_: pa.DataType) -> pa.Array:
        counts, items = arrays.unnest(lists)
        owners, nth = arrays.expand(counts)
        number, self.used = self.used[owners] + nth, self.used + counts
        return keyed_lists(counts, items, self._time[owners], number, present(lists), type_)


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
