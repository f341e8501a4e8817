"""Reassembles the CDC batches and range bounds that span splits. An incomplete batch stays pending."""

import uuid
from collections.abc import Iterator

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.mutation_schema import STREAM
from cdclog.engine.reconcile.chunking import chunks
from cdclog.execution.base import Batches, Dataset
from cdclog.filesystem import copy_file
from cdclog.iceberg.manifests import DataFile
from cdclog.iceberg.task_file import MutationFile
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.pipeline.ingest.task import IngestTask, TaskResult
from cdclog.pipeline.mutation_inputs import CDC_BATCH
from cdclog.sources.base import TableBatch
from cdclog.sources.tabular.reassembly import pending_schema, reassemble
from cdclog.state_store.published import PendingRows

_Extent = tuple[int, int, int]
_COST_PER_ROW = 4  # in sizing tasks, as against emitting a row


def reassemble_table(
    run: RunContext, task: IngestTask, table: Table, so_far: TaskResult
) -> tuple[TaskResult, PendingRows | None]:
    """Returns the mutations that are now whole, and the table's pending rows."""
    schema, executor, before = pending_schema(table), run.executors.spark, run.base.stored(table).pending
    files = [file.location for file in so_far.incomplete_of(table)]
    files += before.files() if before else []

    def parts(batches: Batches) -> Iterator[TableBatch]:
        for chunk, _ in chunks(batches):
            mutations, rest = reassemble(table, chunk.drop_columns(STREAM).cast(schema))
            yield from (TableBatch(table, mutations), TableBatch(table, rest, is_incomplete=True))

    rows = executor.read_files(schema, files).sort_by_token(_COST_PER_ROW * so_far.incomplete[table.id])
    results = rows.collect(lambda number, batches: [task.stage(parts(batches), f"reassembled-{number}")])
    result = sum(results, TaskResult())
    if not (left := result.incomplete_of(table)):
        return result, None
    return result, _keep_pending(run, table, left, so_far.tables.get(table.id, TableIngest()))


def _keep_pending(
    run: RunContext, table: Table, files: list[DataFile], ingested: TableIngest
) -> PendingRows | None:
    """Part of a batch that another export gave whole, or that `expire` may have compacted, is dropped."""
    inputs, schema = run.inputs(table, ingested), pending_schema(table)
    rows = inputs.executor.read_files(schema, (file.location for file in files))
    first, last, _ = _extent(rows)
    known = inputs.new().union(inputs.published()).where(("time", ">=", first), ("time", "<", last + 1))
    known = known.select(*CDC_BATCH)
    if first <= inputs.stored.compaction_watermark:
        known = known.union(inputs.compacted(rows, *CDC_BATCH))
    return stored_pending(run, table, rows.join(known, CDC_BATCH, "left_anti").select(*schema.names))


def stored_pending(run: RunContext, table: Table, rows: Dataset) -> PendingRows | None:
    schema, executor, staging = pending_schema(table), run.executors.spark, run.staging

    def write(number: int, batches: Batches) -> list[DataFile]:
        with MutationFile(staging, f"pending-{number}", schema) as file:
            for batch in batches:
                file.write(batch.cast(schema))
        return file.written

    if not (kept := rows.collect(write)):
        return None
    folder = f"{run.warehouse.pending}/{run.id}-{table.id}-{uuid.uuid4().hex}"
    # Later runs list this folder, so no task's failed attempt may be in it.
    copies = [(file.location, f"{folder}/{number}.parquet") for number, file in enumerate(kept)]
    executor.map(lambda copy: copy_file(*copy), copies)
    oldest, _, count = _extent(executor.read_files(schema, (file.location for file in kept)))
    return PendingRows(folder, count, oldest)


def _extent(rows: Dataset) -> _Extent:
    """The first and the last timestamp of these rows' CDC batches, and how many those are."""

    def total(parts: list[_Extent]) -> list[_Extent]:
        firsts, lasts, counts = zip(*parts, strict=True) if parts else ((), (), ())
        return [(min(firsts), max(lasts), sum(counts))] if parts else []

    def measure(_: int, batches: Batches) -> list[_Extent]:
        return total([(int(t.min()), int(t.max()), len(t)) for t in (numbers(b["time"]) for b in batches)])

    return total(rows.select(*CDC_BATCH).distinct().collect(measure))[0]
