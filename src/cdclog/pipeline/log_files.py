"""The last step of emitting: writes the log's rows, and the deletes of the rows that they replace."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.engine.ring.generations import Interval
from cdclog.execution.batches import mended
from cdclog.execution.spark_session import collected, column, read_files, task_number
from cdclog.iceberg.data_files import log_writer
from cdclog.iceberg.manifests import DataFile, DeleteFile, Manifest, NewFile
from cdclog.iceberg.table import IcebergTable
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.position_deletes import POSITION, write_deletes

Batches = Iterable[pa.RecordBatch]

_ROW_GROUP_BYTES = 16 * 2**20  # at least, in memory
_ROWS, _RETRACTIONS = "rows", "retractions"
_GROUP = [log_schema.STREAM_ID, log_schema.WRITETIME, log_schema.TIME]


@dataclass(frozen=True)
class LogFiles:
    table: Table
    schema: pa.Schema
    folder: str
    staging: str  # for the retractions, which only name the published groups that go

    def write(self, rows: DataFrame, to_log: Callable[[Batches], Batches]) -> tuple[list[DataFile], ...]:
        """Returns the files of rows and of retractions. In the JVM, a log would go a row at a time."""
        found = collected(rows, lambda batches: self._write_task(to_log(mended(batches))))
        return tuple([file for own, file in found if own == kind] for kind in (_ROWS, _RETRACTIONS))

    def _write_task(self, batches: Batches) -> list[tuple[str, DataFile]]:
        keys = [column.name for column in self.table.log_columns if column.is_key]
        sinks: dict[str, NewFile] = {}
        with ExitStack() as stack:
            files: dict[str, pq.ParquetWriter] = {}
            for kind, rows in _by_kind(batches):
                if kind not in files:
                    folder = self.folder if kind == _ROWS else self.staging
                    sinks[kind] = stack.enter_context(NewFile(folder, f"{kind}-{task_number():05}"))
                    files[kind] = stack.enter_context(log_writer(sinks[kind], self.schema, keys))
                files[kind].write_table(rows)
        return [(kind, sink.written) for kind, sink in sinks.items()]


def superseded(run: RunContext, table: Table, interval: Interval, retractions: Manifest) -> list[DeleteFile]:
    """Deletes the published rows that are retracted, and those that a restatement moves to other streams."""
    stored = run.base.stored(table)
    if not stored.log or run.restarts_log(table) or (not retractions and stored.restate_from is None):
        return []
    log = (
        IcebergTable(run.spark, stored.log.identifier)
        .read(stored.log)
        .select(*map(column, _GROUP), *POSITION)
    )
    groups = read_files(run.spark, log_schema.staged_schema(table), retractions).select(*map(column, _GROUP))
    doomed = log.join(groups, _GROUP, "left_semi")
    if stored.restate_from is not None:
        time = F.unix_micros(column(log_schema.WRITETIME))
        moved = log.where((time >= max(stored.restate_from, interval.begin)) & (time < interval.end))
        doomed = doomed.where(time < stored.restate_from).unionByName(moved)
    return write_deletes(doomed, run.log_folder(table))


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
