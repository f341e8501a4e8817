"""The last step of an emit task: stages its log rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame

from cdclog.cql.schema import Table
from cdclog.locations import remove_folder
from cdclog.log.public import OPERATION
from cdclog.pipeline.batches import mended
from cdclog.pipeline.run import RETRACTIONS
from cdclog.pipeline.spark import task_number
from cdclog.sources.files import written_whole
from cdclog.store.data_files import log_writer

Batches = Iterable[pa.RecordBatch]

_ROW_GROUP_BYTES = 16 * 2**20  # at least, in memory


@dataclass(frozen=True)
class LogFiles:
    """A task that Spark runs again writes the same rows under the same names."""

    table: Table
    schema: pa.Schema
    folder: str

    def write(self, rows: DataFrame, to_log: Callable[[Batches], Batches]) -> None:
        """The log goes to Parquet as columns. Back in the JVM, it would be converted a row at a time."""
        remove_folder(self.folder)
        rows.mapInArrow(lambda batches: self._write_task(to_log(mended(batches))), "no_rows int").collect()

    def _write_task(self, batches: Batches) -> Batches:
        task = task_number()
        keys = [column.name for column in self.table.log_columns if column.is_key]
        with ExitStack() as stack:
            files: dict[str, pq.ParquetWriter] = {}
            for kind, rows in _by_kind(batches):
                if kind not in files:
                    sink = stack.enter_context(written_whole(f"{self.folder}/{kind}-{task:05}.parquet"))
                    files[kind] = stack.enter_context(log_writer(sink, self.schema, keys))
                files[kind].write_table(rows)
        return iter(())


def _by_kind(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
    for rows in _row_groups(batches):
        if rows[OPERATION].null_count:
            yield RETRACTIONS, rows.filter(rows[OPERATION].is_null())
            rows = rows.filter(rows[OPERATION].is_valid())
        if len(rows):
            yield "rows", rows


def _row_groups(batches: Batches) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)
