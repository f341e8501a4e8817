"""The Parquet files that tasks write. Publication adds them to Iceberg as they are."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.engine.mutation_schema import REVERTED_BY, mutation_schema, reverted_schema
from cdclog.iceberg.field_ids import Numbered, numbered, with_spare
from cdclog.iceberg.refs import SnapshotRef

_RISING = ("statement", "line", "start", "time")
_REPETITIVE = ("run", "version", "op", "ttl", "epoch", "ordinal", "origin")
_PRUNED_BY = ("token", "start", "time", "run", "op", "epoch", REVERTED_BY)
_RUNS = (log_schema.COMMIT_VERSION, log_schema.REMOVED_VERSION)
_LOG_PLACE = (log_schema.STREAM_ID, log_schema.GENERATION, *_RUNS)
_LOG_REPETITIVE = (*_LOG_PLACE, log_schema.SEQUENCE, log_schema.OPERATION, log_schema.TTL)

# As Iceberg's specification has them.
POSITION_DELETES = pa.schema(
    pa.field(name, type_, nullable=False, metadata={"PARQUET:field_id": str(id_)})
    for name, type_, id_ in (("file_path", pa.string(), 2147483546), ("pos", pa.int64(), 2147483545))
)


def mutation_fields(table: Table, ref: SnapshotRef | None) -> Numbered:
    return numbered(mutation_schema(table), {}, ref)


def reverted_fields(table: Table, ref: SnapshotRef | None) -> Numbered:
    return numbered(reverted_schema(table), {}, ref)


def log_fields(
    table: Table, ref: SnapshotRef | None, runs: Iterable[str] = (log_schema.COMMIT_VERSION,)
) -> Numbered:
    """A column's doc gives its CQL type, and tells it from a dropped column of the same name."""
    owners = {
        prefix + base.name: f" (base column {base.id}, since version {base.named_since})"
        for base in table.log_columns
        for prefix in ("", log_schema.DELETED, log_schema.DELETED_ELEMENTS)
    }
    columns = log_schema.log_columns(table)
    docs = {name: f"CQL {type_}{owners.get(name, '')}" for name, type_ in columns.items()}
    staged = log_schema.staged_schema(table)
    shown = staged.remove(staged.get_field_index(log_schema.VERSION))
    return numbered(pa.schema([*shown, *((name, pa.int32()) for name in runs)]), docs, ref)


def retracted_fields(table: Table, ref: SnapshotRef | None) -> Numbered:
    return log_fields(table, ref, _RUNS)


def log_file_schema(table: Table, ref: SnapshotRef | None) -> pa.Schema:
    """The checks need each row's version, which the table does not show."""
    return with_spare(log_fields(table, ref).arrow, log_schema.staged_schema(table).field(log_schema.VERSION))


def mutations_writer(sink: object, schema: pa.Schema) -> pq.ParquetWriter:
    return _writer(sink, schema, _REPETITIVE, _PRUNED_BY, _RISING)


def log_writer(sink: object, schema: pa.Schema, keys: Iterable[str]) -> pq.ParquetWriter:
    pruned_by = (*_LOG_PLACE, log_schema.WRITETIME, log_schema.OPERATION, *keys)
    return _writer(sink, schema, (*_LOG_REPETITIVE, log_schema.VERSION), pruned_by)


def rows_writer(sink: object, schema: pa.Schema, pruned_by: Iterable[str]) -> pq.ParquetWriter:
    return _writer(sink, schema, (), pruned_by)


def deletes_writer(sink: object, is_shared: bool = False) -> pq.ParquetWriter:
    """The paths in a file for several data files would rule few out, and be tested against every one."""
    return _writer(sink, POSITION_DELETES, ["file_path"], () if is_shared else POSITION_DELETES.names)


def _writer(
    sink: object,
    schema: pa.Schema,
    repetitive: Iterable[str],
    pruned_by: Iterable[str],
    rising: Iterable[str] = (),
) -> pq.ParquetWriter:
    """Dictionaries and statistics cost more than compression does, so only some columns get them."""
    # Iceberg's vectorised reader does not know Arrow's own encoding of booleans.
    encodings = {field.name: "PLAIN" for field in schema if field.type == pa.bool_()}
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        compression_level=1,
        store_schema=False,
        store_decimal_as_integer=True,  # as Iceberg's specification has it
        use_dictionary=list(repetitive),
        write_statistics=list(pruned_by),
        column_encoding=encodings | dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
    )
