"""Brings a table's loose rows together by partition. A log's group that still lacks rows is left waiting."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cdclog.cql.schema import Table
from cdclog.locations import for_spark
from cdclog.log.chunks import chunks
from cdclog.log.layout import STREAM
from cdclog.pipeline.batches import mended
from cdclog.pipeline.history import new_writes
from cdclog.pipeline.run import Run
from cdclog.pipeline.spark import read_parquet, task_count, task_number
from cdclog.pipeline.staging import Job, Outcome
from cdclog.sources.loose import joined, loose_schema
from cdclog.sources.reader import Piece
from cdclog.store.iceberg import IcebergTable
from cdclog.store.names import writes_identifier
from cdclog.store.warehouse import Waiting

_GROUP = ["token", "time", "tiebreak"]


def gather(run: Run, job: Job, table: Table, so_far: Outcome) -> tuple[Outcome, Waiting | None]:
    schema, before = loose_schema(table), run.base.stored(table).waiting
    folders = [f"{run.staging}/loose/{table.id}"] * bool(so_far.loose[table.id]) + (
        [before.folder] if before else []
    )

    def pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[Piece]:
        for chunk, _ in chunks(mended(batches)):
            writes, rest = joined(table, chunk.drop_columns(STREAM).cast(schema))
            yield from (Piece(table, writes), Piece(table, rest, is_loose=True))

    def stage(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        outcome = job.stage(pieces(batches), f"gathered-{task_number()}", "cut")
        yield pa.record_batch({"outcome": [pickle.dumps(outcome)]})

    results = (
        read_parquet(run.spark, schema, *folders)
        .withColumn(STREAM, F.col("token"))
        .repartition(task_count(run.spark, 4 * so_far.loose[table.id]), STREAM)
        .sortWithinPartitions(STREAM, "start")
        .mapInArrow(stage, "outcome binary")
        .collect()
    )
    outcome = sum((pickle.loads(row.outcome) for row in results), Outcome())
    if not outcome.loose[table.id]:
        return outcome, None
    cut = read_parquet(run.spark, schema, f"{run.staging}/cut/{table.id}")
    known = [new_writes(run, table)] if table.id in so_far.tables else []
    if run.base.stored(table).writes:
        known.append(IcebergTable(run.spark, writes_identifier(table)).read())
    return outcome, _keep_waiting(run, table, cut, known)


def _keep_waiting(run: Run, table: Table, cut: DataFrame, known: list[DataFrame]) -> Waiting | None:
    """Part of a group that another export gave whole waits for nothing."""
    first, last = cut.agg(F.min("time"), F.max("time")).first() or (0, 0)
    for writes in known:
        cut = cut.join(writes.where(F.col("time").between(first, last)).select(*_GROUP), _GROUP, "left_anti")
    folder = f"{run.warehouse.waiting}/{run.id}-{table.id}"
    cut.write.mode("overwrite").parquet(for_spark(folder))
    groups = read_parquet(run.spark, loose_schema(table), folder).select(*_GROUP).distinct()
    count, oldest = groups.agg(F.count("*"), F.min("time")).first() or (0, 0)
    return Waiting(folder, count, oldest) if count else None
