"""Writes a log's files: its rows, and the retractions that name the published CDC batches that go."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.execution.base import Batches
from cdclog.iceberg.manifests import DataFile, NewFile
from cdclog.pipeline.outputs import LOG

_ROW_GROUP_BYTES = 16 * 2**20  # at least, in memory
_ROWS, _RETRACTIONS = "rows", "retractions"


@dataclass(frozen=True)
class LogFiles:
    table: Table
    schema: pa.Schema
    folder: str
    staging: str  # for the retractions

    def write(self, task: int, batches: Batches) -> tuple[list[DataFile], ...]:
        """Returns the files of rows and of retractions. In the JVM, a log would go a row at a time."""
        sinks: dict[str, NewFile] = {}
        with ExitStack() as stack:
            files: dict[str, pq.ParquetWriter] = {}
            for kind, rows in _by_kind(batches):
                if kind not in files:
                    folder = self.folder if kind == _ROWS else self.staging
                    sinks[kind] = stack.enter_context(NewFile(folder, f"{kind}-{task:05}"))
                    files[kind] = stack.enter_context(LOG.writer(sinks[kind], self.table, self.schema))
                files[kind].write_table(rows)
        return tuple([sinks[kind].written] if kind in sinks else [] for kind in (_ROWS, _RETRACTIONS))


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
