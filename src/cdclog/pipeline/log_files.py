"""Writes a log's files: its rows, and the retractions that name the published CDC batches that go."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.log_schema import COMMIT_VERSION, OPERATION
from cdclog.execution.base import Batches
from cdclog.iceberg.manifests import DataFile
from cdclog.iceberg.task_file import TaskFile
from cdclog.pipeline.outputs import LOG


@dataclass(frozen=True)
class LogFiles:
    table: Table
    schema: pa.Schema
    folder: str
    staging: str  # for the retractions
    run: int

    def write(self, task: int, batches: Batches) -> tuple[list[DataFile], list[DataFile]]:
        """Returns the files of rows and of retractions. In the JVM, a log would go a row at a time."""
        writer, run = (
            partial(LOG.writer, table=self.table, schema=self.schema),
            pa.scalar(self.run, pa.int32()),
        )
        with (
            TaskFile(self.folder, f"rows-{task:05}", writer) as rows,
            TaskFile(self.staging, f"retractions-{task:05}", writer) as retractions,
        ):
            for batch in batches:
                if COMMIT_VERSION not in batch.schema.names:
                    batch = batch.append_column(COMMIT_VERSION, pa.repeat(run, len(batch)))
                batch, operation = batch.select(self.schema.names), batch[OPERATION]
                if operation.null_count:
                    retractions.write(batch.filter(operation.is_null()))
                rows.write(batch.filter(operation.is_valid()) if operation.null_count else batch)
        return rows.written, retractions.written
