"""Computes a piece's events in Spark tasks. All of a key's events come from one task, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from cdclog.engine.events.change_events import RowEvents
from cdclog.execution.batches import mended
from cdclog.execution.spark_session import task_count
from cdclog.query.dataframes import by_token, published_rows
from cdclog.sinks.plan import ExportBatch


def from_events(
    spark: SparkSession,
    piece: ExportBatch,
    work: Callable[[Iterator[RowEvents]], Iterator[pa.RecordBatch]],
    schema: StructType | str,
) -> DataFrame:
    """What `work` makes of each task's events."""
    leg, pin = piece.leg, piece.stored.writes
    assert pin, "a table without writes has no pieces"
    rows = published_rows(spark, pin, piece.tests)
    if not leg.reads_everything and not piece.few_tokens:
        rows = rows.join(rows.where(F.col("run") > leg.sent).select("token").distinct(), "token", "left_semi")
    tasks = task_count(spark, 0 if piece.few_tokens else pin.rows // piece.count)

    def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return work(leg.events(mended(batches)))

    return by_token(rows, piece.table, tasks).mapInArrow(task, schema)
