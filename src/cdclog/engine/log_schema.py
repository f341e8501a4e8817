"""The log table as users see it: its columns, and the Arrow types of their values."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from cdclog.cql import types
from cdclog.cql.schema.model import Table
from cdclog.cql.types import CqlType, ListType, MapType, Native, SetType, TupleType, UserType, VectorType
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, nest, numbers, present, struct, unnest
from cdclog.engine.columnar.encoding import sort_keys
from cdclog.engine.mutation_schema import list_of, plain_type

STREAM_ID, TIME, SEQUENCE = "cdc$stream_id", "cdc$time", "cdc$batch_seq_no"
END_OF_BATCH, OPERATION, TTL = "cdc$end_of_batch", "cdc$operation", "cdc$ttl"
DELETED, DELETED_ELEMENTS = "cdc$deleted_", "cdc$deleted_elements_"
# Iceberg cannot sort or prune by the time inside a UUID, so the stored log has these two as well.
GENERATION, WRITETIME = "cdc$generation", "cdc$writetime"
# For the change feed: the run that wrote a stored row, and the one that removed it from the log.
COMMIT_VERSION, REMOVED_VERSION = "cdc$commit_version", "cdc$removed_version"
NEVER_COMMITTED = -1  # before every run: the feed has no insert for an erased row
# Only on the way to publication: the schema version whose options made the row.
VERSION = "cdc$version"

MICROS = pa.timestamp("us", "UTC")
_MAX_MILLIS = (2**63 - 1) // 1000


def log_columns(table: Table) -> dict[str, CqlType]:
    """In the order of ScyllaDB's `SELECT *`."""
    rest: dict[str, CqlType] = {END_OF_BATCH: types.BOOLEAN, OPERATION: types.TINYINT, TTL: types.BIGINT}
    for column in table.log_columns:
        rest[column.name] = types.logged_type(column.type)
        if not column.is_key:
            rest[DELETED + column.name] = types.BOOLEAN
        if types.is_multi_cell(column.type):
            rest[DELETED_ELEMENTS + column.name] = SetType(types.element_key_type(column.type))
    return {STREAM_ID: types.BLOB, TIME: types.TIMEUUID, SEQUENCE: types.INT, **dict(sorted(rest.items()))}


def public_schema(columns: dict[str, CqlType]) -> pa.Schema:
    return pa.schema({name: public_type(type_) for name, type_ in columns.items()})


def staged_schema(table: Table) -> pa.Schema:
    extra = pa.schema({GENERATION: MICROS, WRITETIME: MICROS, VERSION: pa.int32()})
    return pa.schema([*public_schema(log_columns(table)), *extra])


def time_order(rows: pa.RecordBatch) -> pa.Array:
    """Bytes that sort log rows by time and sequence number."""
    return arrays.joined(sort_keys(rows[TIME], types.TIMEUUID), sort_keys(rows[SEQUENCE], types.INT))


def stream_order(rows: pa.RecordBatch) -> pa.Array:
    """Bytes that sort log rows as a full scan returns them."""
    stream = arrays.raw_bytes(rows[STREAM_ID].fill_null(bytes(16)))[1].reshape(-1, 16).copy()
    stream[:, 0] ^= np.uint8(0x80)  # An id starts with a signed token.
    return arrays.joined(arrays.binary(stream), time_order(rows))


def public_type(type_: CqlType) -> pa.DataType:
    match type_:
        case Native():
            return {"timestamp": MICROS, "date": pa.date32()}.get(type_.name) or plain_type(type_)
        case ListType() | SetType() | VectorType():
            return list_of(public_type(type_.element))
        case MapType(key=Native()):
            return pa.map_(public_type(type_.key), public_type(type_.value))
        case MapType():  # Spark and Iceberg restrict what a map's keys can be.
            return list_of(pa.struct({"key": public_type(type_.key), "value": public_type(type_.value)}))
        case TupleType():
            return pa.struct({types.slot(n): public_type(item) for n, item in enumerate(type_.items)})
        case UserType():
            return pa.struct(dict(zip(type_.names, map(public_type, type_.items), strict=True)))


def to_public(values: pa.Array, type_: CqlType) -> pa.Array:
    return _converted(values, type_, public_type, _to_micros)


def public_batch(plain: pa.RecordBatch, columns: dict[str, CqlType]) -> pa.RecordBatch:
    return pa.record_batch({name: to_public(plain[name], type_) for name, type_ in columns.items()})


def plain_batch(batch: pa.RecordBatch, columns: dict[str, CqlType]) -> pa.RecordBatch:
    return pa.record_batch(
        {n: _converted(batch[n], type_, plain_type, _to_millis) for n, type_ in columns.items()}
    )


def _converted(
    values: pa.Array,
    type_: CqlType,
    arrow_type: Callable[[CqlType], pa.DataType],
    rescale: Callable[[Ints], Ints],
) -> pa.Array:
    target = arrow_type(type_)
    if values.type == target:
        return values

    def convert(inner: pa.Array, inner_type: CqlType) -> pa.Array:
        return _converted(inner, inner_type, arrow_type, rescale)

    match type_:
        case Native(name="timestamp"):
            return pa.array(rescale(numbers(values.cast(pa.int64()))), target, mask=~present(values))
        case Native():
            return values.cast(target)
        case TupleType() | UserType():
            return struct(list(map(convert, values.flatten(), type_.items)), present(values), target)
        case MapType():
            counts, entries = unnest(values)
            both = list(map(convert, entries.flatten(), (type_.key, type_.value)))
            return nest(counts, pa.StructArray.from_arrays(both, ["key", "value"]), present(values), target)
        case _:
            counts, items = unnest(values)
            return nest(counts, convert(items, type_.element), present(values), target)


def _to_micros(millis: Ints) -> Ints:
    """CQL's milliseconds reach 1,000 times further than Iceberg's microseconds.

    So that none is lost, those out of reach take, in order, the microseconds that are no whole millisecond.
    """
    beyond = np.where(millis < 0, -(millis + _MAX_MILLIS + 1), millis - _MAX_MILLIS - 1)
    return np.where(beyond < 0, millis * 1000, np.sign(millis) * (beyond + beyond // 999 + 1))


def _to_millis(micros: Ints) -> Ints:
    size = np.abs(micros).view(np.uint64)
    whole, rest = np.divmod(size, np.uint64(1000))
    millis = np.where(rest == 0, whole, size - whole + np.uint64(_MAX_MILLIS))
    return np.asarray(np.sign(micros) * millis.view(np.int64))
