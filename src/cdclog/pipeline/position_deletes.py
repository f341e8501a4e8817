"""Removes rows from a published log, by writing Iceberg's position delete files."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cdclog.execution.spark_session import collected, task_number
from cdclog.iceberg.data_files import POSITION_DELETES, deletes_writer
from cdclog.iceberg.manifests import DeleteFile, NewFile

POSITION = ("_file", "_pos")


def write_deletes(rows: DataFrame, folder: str) -> list[DeleteFile]:
    """Takes rows with their `POSITION`. Each data file gets its own, so a reader opens only those."""

    def write(batches: Iterable[pa.RecordBatch]) -> Iterator[DeleteFile]:
        for data_file, pieces in itertools.groupby(_by_file(batches), key=lambda piece: piece[0]):
            with NewFile(folder, f"deletes-{task_number()}") as sink, deletes_writer(sink) as writer:
                for _, piece in pieces:
                    writer.write_batch(piece.cast(POSITION_DELETES))
            yield DeleteFile(sink.written, data_file)

    positions = rows.select(F.col("_file").alias("file_path"), F.col("_pos").alias("pos"))
    return collected(positions.repartition("file_path").sortWithinPartitions("file_path", "pos"), write)


def by_location(deletes: Iterable[DeleteFile]) -> dict[str, str]:
    return {entry.file.location: entry.data_file for entry in deletes}


def _by_file(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[str, pa.RecordBatch]]:
    for batch in batches:
        for path in batch["file_path"].unique():
            yield path.as_py(), batch.filter(pc.equal(batch["file_path"], path))
