"""Keeps the rows that a run removes from a log, so that the change feed can give them after compaction."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Role, Table
from cdclog.engine import log_schema
from cdclog.engine.columnar.arrays import numbers, present, with_nulls
from cdclog.engine.columnar.uuids import timeuuids
from cdclog.engine.log_schema import (
    COMMIT_VERSION,
    GENERATION,
    NEVER_COMMITTED,
    REMOVED_VERSION,
    SEQUENCE,
    STREAM_ID,
    TIME,
    WRITETIME,
)
from cdclog.engine.mutation_schema import HEADER
from cdclog.engine.ring.tokens import partition_keys
from cdclog.execution.base import Batches
from cdclog.execution.shuffle import scan_each
from cdclog.filesystem import from_spark, size_of
from cdclog.iceberg.data_files import log_fields, retracted_fields
from cdclog.iceberg.file_scan import FileScan
from cdclog.iceberg.manifests import DataFile, DeleteFile, Edit, Manifest
from cdclog.iceberg.predicates import matches
from cdclog.iceberg.task_file import TaskFile
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.deletes import POSITIONS, write_deletes
from cdclog.pipeline.outputs import RETRACTED

_SPEEDUP = 8  # over parsing as many bytes
# All that is left of an erased row. The last three follow from the first two, or say nothing of the row.
_UNERASED = (STREAM_ID, TIME, SEQUENCE, WRITETIME, GENERATION, REMOVED_VERSION)


def copy_retracted(
    run: RunContext, table: Table, deletes: Sequence[DeleteFile]
) -> tuple[list[DataFile], int]:
    """Returns the files, and how many rows they hold."""
    version, is_erasure = pa.scalar(run.id, pa.int32()), run.plan.is_erasure

    def removed(rows: pa.RecordBatch) -> pa.RecordBatch:
        rows = rows.append_column(REMOVED_VERSION, pa.repeat(version, len(rows)))
        return _blanked(rows) if is_erasure else rows

    return _copy(run, table, deletes, log_fields(table, run.base.stored(table).log).arrow, removed)


def blank_earlier(run: RunContext, table: Table, partition: bytes, mutations: Manifest) -> Edit:
    """An erased partition's rows that earlier runs removed. A consumer may still need their deletes."""
    if not (ref := run.base.stored(table).retracted):
        return Edit()
    executor = run.executors.spark
    key = {column.name: column.type for column in table.log_columns if column.role is Role.PARTITION}

    def with_key(_: int, batches: Batches) -> Iterator[pa.RecordBatch]:
        for rows in batches:
            if len(rows := rows.filter(np.all([present(rows[name]) for name in key], axis=0))):
                keys = partition_keys(
                    log_schema.plain_batch(rows, key).select(list(key)).columns, list(key.values())
                )
                yield rows.filter(matches(keys, "=", partition)).select(POSITIONS.names)

    def times(_: int, batches: Batches) -> Iterator[pa.RecordBatch]:
        for rows in batches:
            yield pa.record_batch({TIME: timeuuids(numbers(rows["time"]), numbers(rows["tiebreak"]))})

    rows = executor.read_table(
        ref, pa.schema([(TIME, pa.string()), *log_schema.public_schema(key), *POSITIONS])
    )
    # A row from before a key column was renamed or retyped lacks it, and is known only by its write.
    written = pa.schema(map(HEADER.field, ("time", "tiebreak")))
    batches = executor.read_files(written, (file.location for file in mutations))
    by_time = rows.join(batches.transform(times, pa.schema({TIME: pa.string()})), [TIME], "left_semi")
    found = rows.transform(with_key, POSITIONS).union(by_time.select(*POSITIONS.names)).distinct()
    deletes = write_deletes(found, run.data_folder(table, RETRACTED))
    return Edit(_copy(run, table, deletes, retracted_fields(table, ref).arrow, _blanked)[0], deletes)


def _blanked(rows: pa.RecordBatch) -> pa.RecordBatch:
    filled = {name: rows[name] for name in _UNERASED}
    filled[COMMIT_VERSION] = pa.repeat(pa.scalar(NEVER_COMMITTED, pa.int32()), len(rows))
    return with_nulls(rows.schema, filled, len(rows))


def _copy(
    run: RunContext,
    table: Table,
    deletes: Sequence[DeleteFile],
    source: pa.Schema,
    change: Callable[[pa.RecordBatch], pa.RecordBatch],
) -> tuple[list[DataFile], int]:
    by_file = defaultdict[str, list[str]](list)
    for entry in deletes:
        assert entry.data_file
        by_file[entry.data_file].append(entry.file.location)
    files = [
        FileScan(file, size_of(from_spark(file)) or 0, source, own, is_inverted=True)
        for file, own in by_file.items()
    ]
    if not files:
        return [], 0
    schema, folder = (
        retracted_fields(table, run.base.stored(table).retracted).arrow,
        run.data_folder(table, RETRACTED),
    )

    def copy(own: Sequence[FileScan]) -> tuple[list[DataFile], int]:
        with TaskFile(folder, "rows", lambda sink: RETRACTED.writer(sink, table, schema)) as copies:
            for rows in (batch for file in own for batch in file.read()):
                copies.write(change(rows))
        return copies.written, copies.rows

    found = scan_each(run.executors, files, copy, _SPEEDUP)
    return [file for own, _ in found for file in own], sum(rows for _, rows in found)
