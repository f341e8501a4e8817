"""Removes rows from a published log, by writing Iceberg's position delete files."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from cdclog.engine import log_schema
from cdclog.execution.base import Batches, Dataset
from cdclog.iceberg.data_files import POSITION_DELETES, deletes_writer
from cdclog.iceberg.manifests import DeleteFile, NewFile
from cdclog.iceberg.predicates import FILE, POSITION

LOG_BATCH = pa.schema(
    {
        log_schema.STREAM_ID: pa.binary(),
        log_schema.WRITETIME: pa.timestamp("us", "UTC"),
        log_schema.TIME: pa.string(),
    }
)
# What is read of a log to find the rows of a CDC batch.
LOG_POSITIONS = pa.schema([*LOG_BATCH, (FILE, pa.string()), (POSITION, pa.int64())])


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
