"""Brings a table's loose rows together by partition. A log's group that still lacks rows is left waiting."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cdclog.cql.schema.model import Table
from cdclog.engine.mutation_schema import STREAM
from cdclog.engine.reconcile.chunking import chunks
from cdclog.errors import DivergedError
from cdclog.execution.batches import mended
from cdclog.execution.spark_session import collected, read_files, read_parquet, task_count, task_number
from cdclog.filesystem import for_spark, names_in
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.task import IngestTask, TaskResult
from cdclog.pipeline.mutation_inputs import compacted, new_writes, published_writes
from cdclog.sources.split_reader import TableBatch
from cdclog.sources.tabular.reassembly import pending_schema, reassemble
from cdclog.state_store.published import PendingRows

_GROUP = ["token", "time", "tiebreak"]


def gather(
    run: RunContext, job: IngestTask, table: Table, so_far: TaskResult
) -> tuple[TaskResult, PendingRows | None]:
    schema, before = pending_schema(table), run.base.stored(table).waiting
    locations = [*(file.location for file in so_far.loose_of(table)), *([before.folder] if before else [])]
    if before and not names_in(before.folder):
        raise DivergedError(f"{before.folder} is gone: run `cdclog repair` to go on without its rows")

    def pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[TableBatch]:
        for chunk, _ in chunks(mended(batches)):
            writes, rest = reassemble(table, chunk.drop_columns(STREAM).cast(schema))
            yield from (TableBatch(table, writes), TableBatch(table, rest, is_loose=True))

    rows = (
        read_parquet(run.spark, schema, *locations)
        .withColumn(STREAM, F.col("token"))
        .repartition(task_count(run.spark, 4 * so_far.loose[table.id]), STREAM)
        .sortWithinPartitions(STREAM, "start")
    )
    outcomes = collected(rows, lambda batches: [job.stage(pieces(batches), f"gathered-{task_number()}")])
    outcome = sum(outcomes, TaskResult())
    if not outcome.loose[table.id]:
        return outcome, None
    return outcome, _keep_waiting(run, table, read_files(run.spark, schema, outcome.loose_of(table)), so_far)


def _keep_waiting(run: RunContext, table: Table, cut: DataFrame, so_far: TaskResult) -> PendingRows | None:
    """Part of a group that another export gave whole, or that `expire` may have folded, waits for nothing."""
    stored, (first, last) = run.base.stored(table), cut.agg(F.min("time"), F.max("time")).first() or (0, 0)
    known = [new_writes(run, table, so_far.tables[table.id])] if table.id in so_far.tables else []
    known += [published_writes(run, table)] if stored.writes else []
    known += [compacted(run, table, cut)] if first <= stored.horizon else []
    for writes in known:
        cut = cut.join(writes.where(F.col("time").between(first, last)).select(*_GROUP), _GROUP, "left_anti")
    folder = f"{run.warehouse.waiting}/{run.id}-{table.id}-{uuid.uuid4().hex}"
    cut.write.parquet(for_spark(folder))
    groups = read_parquet(run.spark, pending_schema(table), folder).select(*_GROUP).distinct()
    count, oldest = groups.agg(F.count("*"), F.min("time")).first() or (0, 0)
    return PendingRows(folder, count, oldest) if count else None
