"""A file of compacted mutations, which is made only if it gets a row."""

from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.engine.columnar.arrays import with_nulls
from cdclog.iceberg.data_files import mutations_writer
from cdclog.iceberg.manifests import DataFile, NewFile


class MutationFile(ExitStack):
    def __init__(self, folder: str, task: str, schema: pa.Schema) -> None:
        super().__init__()
        self._place, self._schema, self.rows = (folder, task), schema, 0
        self._open: tuple[NewFile, pq.ParquetWriter] | None = None

    def write(self, batch: pa.RecordBatch) -> None:
        """Columns that it lacks are null, and others are left out."""
        if not len(batch):
            return
        if not self._open:
            sink = self.enter_context(NewFile(*self._place))
            self._open = sink, self.enter_context(mutations_writer(sink, self._schema))
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        self._open[1].write_batch(with_nulls(self._schema, columns, len(batch)))
        self.rows += len(batch)

    @property
    def written(self) -> list[DataFile]:
        return [self._open[0].written] if self._open else []
