"""The Arrow schema of mutations, which every reader produces and the warehouse stores.

A mutation is what one statement does to one base row: much like a delta row, but before the statements of
a request (one CQL statement, or one BATCH) are merged and split. A CDC batch is the log rows with one
stream id and `cdc$time`. Columns are named by id, so renaming or dropping one moves no data.
"""

from enum import IntEnum

import pyarrow as pa

from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import (
    CqlType,
    ListType,
    MapType,
    Native,
    SetType,
    TupleType,
    UserType,
    VectorType,
    element_key_type,
    is_multi_cell,
    logged_type,
    slot,
)


class Op(IntEnum):
    """The values of `cdc$operation`, then three that only mutations have."""

    PRE_IMAGE = 0
    UPDATE = 1
    INSERT = 2
    ROW_DELETE = 3
    PARTITION_DELETE = 4
    START_INCLUSIVE = 5
    START_EXCLUSIVE = 6
    END_INCLUSIVE = 7
    END_EXCLUSIVE = 8
    POST_IMAGE = 9
    CONDITION = 10  # the request applies only if `deferred` holds
    DEFERRED_EDIT = 11  # changes the list elements that `deferred` picks, or adds its amount to a value
    WATERMARK = 12  # the compaction watermark: the partition's history up to `time` is in checkpoint rows


class Origin(IntEnum):
    """Where a mutation comes from, if not from a statement or a row."""

    LOG = 1  # a real log's delta row, which keeps its stream, its time and its place in its CDC batch
    EXPIRY = 2  # the same, and a delete that per-row expiry made: the log shows its operation as negative
    SNAPSHOT = 3  # the table's earlier contents, which are state and never logged
    COMMIT_LOG = 4  # a fragment of a write: Cassandra may give the same write's other cells at any time


HEADER = pa.schema(
    {
        "token": pa.int64(),
        "partition": pa.binary(),  # the serialised partition key
        "epoch": pa.int32(),  # the truncation epoch
        "start": pa.int64(),  # the least `time` of the request's rows in this partition
        "tiebreak": pa.int64(),  # orders requests within a microsecond: their digest, or a real log's bits
        "run": pa.int32(),
        "statement": pa.int64(),  # the request's number in its run
        "line": pa.int64(),
        "ordinal": pa.int32(),  # the row's number in its request; a range's end follows its start
        "version": pa.int32(),
        "settled": pa.bool_(),  # a checkpoint row: compacted state, which is never logged
        "time": pa.int64(),  # the timestamp as logged: a collection's tombstone lies 1 microsecond earlier
        "op": pa.int32(),
        "ttl": pa.int32(),  # 0 for none
        "deferred": pa.string(),  # a read-before-write: a condition, a list edit or an increment, as JSON
        "origin": pa.int32(),
        "stream_id": pa.binary(),  # as a real log gave it
    }
)
# Only a table that has a server's id can be written to by a commit log, so only its mutations have these.
FRAGMENT = "fragment"  # the digest of what one delivery holds of its write
LOCAL_TIME = "local_time"  # the coordinator's clock: a TTL counts from it, and a cell tombstone records it
# Added on the way into the engine: rows with one value of it are computed together.
STREAM = "stream"
# The run that takes a mutation back, where one does. To the engine, it is as if its condition had failed.
REVERTED_BY = "reverted_by"

_NATIVE = {
    **dict.fromkeys(("tinyint", "smallint", "int", "date"), pa.int32()),
    **dict.fromkeys(("bigint", "counter", "time", "timestamp"), pa.int64()),
    **dict.fromkeys(("ascii", "text", "uuid", "timeuuid", "inet", "varint", "decimal"), pa.string()),
    "blob": pa.binary(),
    "boolean": pa.bool_(),
    "float": pa.float32(),
    "double": pa.float64(),
    "duration": pa.struct({"months": pa.int32(), "days": pa.int32(), "nanoseconds": pa.int64()}),
}


def list_of(item: pa.DataType) -> pa.DataType:
    return pa.list_(pa.field("element", item))


def plain_type(type_: CqlType) -> pa.DataType:
    """The Arrow type that holds values as `cql.types` describes them."""
    match type_:
        case Native():
            return _NATIVE[type_.name]
        case ListType() | SetType() | VectorType():
            return list_of(plain_type(type_.element))
        case MapType():
            return list_of(pa.struct({"key": plain_type(type_.key), "value": plain_type(type_.value)}))
        case TupleType() | UserType():
            return pa.struct({slot(n): plain_type(item) for n, item in enumerate(type_.items)})


def value_field(column: Column) -> str:
    return f"value_{column.id}"


def deleted_field(column: Column) -> str:
    return f"deleted_{column.id}"


def removed_field(column: Column) -> str:
    return f"removed_{column.id}"


def header(table: Table) -> pa.Schema:
    return pa.schema([*HEADER, *((name, pa.int64()) for name in (FRAGMENT, LOCAL_TIME) if table.server_id)])


def mutation_schema(table: Table) -> pa.Schema:
    fields = list(header(table))
    for column in table.all_columns:
        fields.append(pa.field(value_field(column), plain_type(logged_type(column.type))))
        if not column.is_key:
            fields.append(pa.field(deleted_field(column), pa.bool_()))
        if is_multi_cell(column.type):
            fields.append(pa.field(removed_field(column), list_of(plain_type(element_key_type(column.type)))))
    return pa.schema(fields)


def reverted_schema(table: Table) -> pa.Schema:
    return mutation_schema(table).append(pa.field(REVERTED_BY, pa.int32()))
