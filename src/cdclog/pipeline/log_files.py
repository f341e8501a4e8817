"""Writes a log's files: its rows, and Iceberg's position deletes for the rows that go."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cdclog.cql.schema.model import Table
from cdclog.cql.values.timeuuids import MIN_MICROS
from cdclog.engine import log_schema
from cdclog.engine.ring.generations import Interval
from cdclog.execution.base import Batches, Dataset
from cdclog.iceberg.data_files import POSITION_DELETES, deletes_writer, log_writer
from cdclog.iceberg.manifests import DataFile, DeleteFile, Manifest, NewFile
from cdclog.iceberg.predicates import FILE, POSITION
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.outputs import LOG

LOG_BATCH = pa.schema(
    {
        log_schema.STREAM_ID: pa.binary(),
        log_schema.WRITETIME: pa.timestamp("us", "UTC"),
        log_schema.TIME: pa.string(),
    }
)
POSITIONS = pa.schema({FILE: pa.string(), POSITION: pa.int64()})
LOG_POSITIONS = pa.schema([*LOG_BATCH, *POSITIONS])  # what is read of a log to find a CDC batch's rows
_ROW_GROUP_BYTES = 16 * 2**20  # at least, in memory
_ROWS, _RETRACTIONS = "rows", "retractions"


@dataclass(frozen=True)
class LogFiles:
    table: Table
    schema: pa.Schema
    folder: str
    staging: str  # for the retractions, which only name the published CDC batches that go

    def write(self, task: int, batches: Batches) -> tuple[list[DataFile], ...]:
        """Returns the files of rows and of retractions. In the JVM, a log would go a row at a time."""
        keys = [column.name for column in self.table.log_columns if column.is_key]
        sinks: dict[str, NewFile] = {}
        with ExitStack() as stack:
            files: dict[str, pq.ParquetWriter] = {}
            for kind, rows in _by_kind(batches):
                if kind not in files:
                    folder = self.folder if kind == _ROWS else self.staging
                    sinks[kind] = stack.enter_context(NewFile(folder, f"{kind}-{task:05}"))
                    files[kind] = stack.enter_context(log_writer(sinks[kind], self.schema, keys))
                files[kind].write_table(rows)
        return tuple([sinks[kind].written] if kind in sinks else [] for kind in (_ROWS, _RETRACTIONS))


def superseded(
    run: RunContext, table: Table, interval: Interval, retractions: Manifest, since: int = MIN_MICROS
) -> list[DeleteFile]:
    """Deletes the published rows that are retracted, and those that a restatement moves to other streams.

    None of them is older than `since`.
    """
    stored = run.base.stored(table)
    if not stored.log or run.restarts_log(table) or (not retractions and stored.restate_from is None):
        return []
    executor, time = run.executors.spark, log_schema.WRITETIME
    # No row is older than MIN_MICROS, and Spark overflows on far less.
    log = executor.read_table(stored.log, LOG_POSITIONS, (time, ">=", max(since, MIN_MICROS)))
    retracted = executor.read_files(LOG_BATCH, (file.location for file in retractions))
    rows = log.join(retracted, LOG_BATCH.names, "left_semi")
    if stored.restate_from is not None:
        first = max(stored.restate_from, MIN_MICROS)
        moved = log.where((time, ">=", max(first, interval.begin)), (time, "<", interval.end))
        rows = rows.where((time, "<", first)).union(moved)
    return write_deletes(rows, run.data_folder(table, LOG))


def _by_kind(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
    for rows in _row_groups(batches):
        if (operation := rows[log_schema.OPERATION]).null_count:
            yield _RETRACTIONS, rows.filter(operation.is_null())
            rows = rows.filter(operation.is_valid())
        if len(rows):
            yield _ROWS, rows


def _row_groups(batches: Batches) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def write_deletes(rows: Dataset, folder: str) -> list[DeleteFile]:
    """Takes rows with their positions. Each data file gets its own, so a reader opens only those."""

    def write(task: int, batches: Batches) -> Iterator[DeleteFile]:
        for data_file, parts in itertools.groupby(_by_file(batches), key=lambda part: part[0]):
            with NewFile(folder, f"deletes-{task}") as sink, deletes_writer(sink) as writer:
                for _, part in parts:
                    writer.write_batch(part.rename_columns(POSITION_DELETES.names).cast(POSITION_DELETES))
            yield DeleteFile(sink.written, data_file)

    return rows.select(FILE, POSITION).sort(FILE, [FILE, POSITION]).collect(write)


def _by_file(batches: Batches) -> Iterator[tuple[str, pa.RecordBatch]]:
    for batch in batches:
        for path in batch[FILE].unique():
            yield path.as_py(), batch.filter(pc.equal(batch[FILE], path))
