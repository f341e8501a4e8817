"""A task's Parquet file, which is made only if it gets a row."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.engine.columnar.arrays import with_nulls
from cdclog.iceberg.data_files import mutations_writer
from cdclog.iceberg.manifests import DataFile, NewFile

_ROW_GROUP_BYTES = 16 * 2**20  # at least, in memory


class TaskFile:
    def __init__(self, folder: str, task: str, writer: Callable[[NewFile], pq.ParquetWriter]) -> None:
        self._place, self._writer, self.rows = (folder, task), writer, 0
        self._open: tuple[NewFile, pq.ParquetWriter] | None = None
        self._held, self._bytes = list[pa.RecordBatch](), 0
        self._files = ExitStack()

    def write(self, batch: pa.RecordBatch) -> None:
        if len(batch):
            self._held.append(batch)
            self.rows, self._bytes = self.rows + len(batch), self._bytes + batch.nbytes
        if self._bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if not self._open:
            sink = self._files.enter_context(NewFile(*self._place))
            self._open = sink, self._files.enter_context(self._writer(sink))
        self._open[1].write_table(pa.Table.from_batches(self._held))
        self._held, self._bytes = [], 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._files:
            if self._held and not error:
                self._flush()

    @property
    def written(self) -> list[DataFile]:
        return [self._open[0].written] if self._open else []


class MutationFile(TaskFile):
    """Of compacted mutations."""

    def __init__(self, folder: str, task: str, schema: pa.Schema) -> None:
        super().__init__(folder, task, partial(mutations_writer, schema=schema))
        self._schema = schema

    def write(self, batch: pa.RecordBatch) -> None:
        """Columns that it lacks are null, and others are left out."""
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        super().write(with_nulls(self._schema, columns, len(batch)))
