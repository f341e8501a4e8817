"""The emit stage: computes and stages one generation's log rows, and with the last the other outputs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from cdclog.additive import Additive
from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.engine.cdc_log.emitter import EmitMetrics, Emitter
from cdclog.engine.columnar.arrays import Ints, raw_bytes, words_at
from cdclog.engine.reconcile.chunking import reconcile
from cdclog.engine.ring.generations import Generation, Interval
from cdclog.engine.ring.streams import StreamSet
from cdclog.execution.base import Batches, Dataset, Executor
from cdclog.execution.key_search import Keys
from cdclog.execution.shuffle import RangeSort, by_stream, cogroup, shuffle
from cdclog.iceberg.data_files import log_file_schema
from cdclog.iceberg.file_scan import FileScan, alike, where
from cdclog.iceberg.manifests import DataFile, DeleteFile
from cdclog.pipeline.checkpoint import horizon
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.deletes import superseded
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.pipeline.log_files import LogFiles
from cdclog.pipeline.materialized.emit import Materializer, expired_tokens
from cdclog.pipeline.materialized.refresh import Refresh, RowsManifest
from cdclog.pipeline.outputs import HISTORY, LOG
from cdclog.pipeline.retracted import copy_retracted
from cdclog.pipeline.stage_results import EmitResult, LogManifest
from cdclog.query.replay import Replay
from cdclog.report.models import generation_name
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.record_lookup import RecordLookup
from cdclog.times import FOREVER

_ORDER, _LEADING = "cdc$order", "cdc$leading"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _TaskResult(Additive):
    metrics: EmitMetrics = field(default_factory=EmitMetrics)
    refused: BadRecords = field(default_factory=BadRecords)
    rows: list[DataFile] = field(default_factory=list)
    retractions: list[DataFile] = field(default_factory=list)
    deletes: list[DeleteFile] = field(default_factory=list)
    retracted: list[DataFile] = field(default_factory=list)
    materialized: dict[str, RowsManifest] = field(default_factory=dict)


def emit(run: RunContext, generation: Generation) -> EmitResult:
    with run.stage("emit", generation):
        if run.record.is_decided:
            return run.emitted(generation)
        run.forget(f"emit-{generation.id}", f"check-{generation.id}")
        run.verify((ingested := run.ingested()).files)
        intervals = {
            id_: interval
            for id_, own in ingested.tables.items()
            for interval in run.intervals(run.tables[id_], own)
            if interval.generation == generation
        }
        executor, streams = run.executors.spark, run.warehouse.state.streams(generation)
        logger.info("Computing the log of generation %s", generation_name(generation))

        def emit_table(id_: int) -> _TaskResult:
            table, interval, own = run.tables[id_], intervals[id_], ingested.tables[id_]
            result = _run_tasks(run, table, own, interval, streams, ingested.refresh(table, interval))
            deletes = superseded(run, table, interval, result.retractions, own.first_start)
            retracted, count = copy_retracted(run, table, deletes)
            return result + _TaskResult(
                EmitMetrics(retracted_rows=count), deletes=deletes, retracted=retracted
            )

        results = dict(zip(intervals, executor.concurrently(emit_table, intervals), strict=True))
        bad = sum((result.refused for result in results.values()), BadRecords())
        if not run.quarantine.folder:
            bad.check()
        logs = {
            id_: LogManifest(own.rows, own.retractions, own.deletes, own.retracted)
            for id_, own in results.items()
        }
        metrics = {id_: own.metrics for id_, own in results.items()}
        materialized = {id_: own.materialized for id_, own in results.items() if own.materialized}
        emitted = EmitResult(metrics, list(map(str, bad.first)), logs, materialized)
        run.save(f"emit-{generation.id}", emitted)
        return emitted


def _run_tasks(
    run: RunContext,
    table: Table,
    ingested: TableIngest,
    interval: Interval,
    streams: StreamSet,
    refresh: Refresh | None,
) -> _TaskResult:
    stored, generation, executor = run.base.stored(table), interval.generation, run.executors.spark
    schema = log_file_schema(table, stored.log)
    files = LogFiles(table, schema, run.data_folder(table, LOG), run.staging, run.id)
    # A real log's partitions change streams at times that we do not know, so its rows are sorted again.
    is_sorted_again = run.keeps_own_streams(table, ingested, generation)
    first_files = replace(files, folder=run.staging) if is_sorted_again else files
    lookup, rejects = RecordLookup(run.plan.splits), run.quarantine
    new_emitter = partial(
        Emitter,
        run=run.id,
        watermark=stored.watermark,
        open_bounds=run.plan.open_bounds,
        restate_from=stored.restate_from,
        checkpoint_until=horizon(run.warehouse, max(stored.watermark, ingested.watermark)),
    )

    expired = expired_tokens(run, table, refresh) if refresh else []
    mutations = alike(_with_history(run, table, ingested, refresh, expired))
    if interval.end < FOREVER:
        mutations = where(mutations, ("start", "<", interval.end))
    materializer = refresh and Materializer.of(run, table, ingested, refresh, expired)

    def emit_and_write(task: int, mutations: Batches, published: Batches) -> Iterator[_TaskResult]:
        emitter, materialized = new_emitter(table, interval, streams), dict[str, RowsManifest]()
        if materializer:
            chunks = reconcile(
                table, mutations, emitter.chunk_rows, with_whole_state=True, now=materializer.now
            )
            log = emitter.of_chunks(materializer.passing(task, chunks, published, materialized))
        else:
            log = emitter.emit(mutations)
        rows, retractions = first_files.write(task, log)
        with rejects.collecting(f"refused-{table.id}-{generation.id}-{task}") as bad:
            for refusal in sorted(emitter.refusals):
                bad.add(*lookup.bad_record(*refusal))
        yield _TaskResult(emitter.metrics, bad, rows, retractions, materialized=materialized)

    beside, rows = materializer.published if materializer else [], run.replayed_rows(table, ingested, refresh)
    result = sum(
        cogroup(executor, mutations, beside, by_stream(streams), rows, emit_and_write), _TaskResult()
    )
    if materializer and materializer.refresh.rewrites_history:
        replaced = result.materialized.get(HISTORY.name, RowsManifest()).deletes
        result += _TaskResult(materialized={HISTORY.name: materializer.copies(run, executor, replaced)})
    return _sorted_again(executor, files, result) if is_sorted_again else result


def _with_history(
    run: RunContext, table: Table, ingested: TableIngest, refresh: Refresh | None, expired: list[Keys]
) -> list[FileScan]:
    """The run's mutations, and the stored ones that its outputs depend on."""
    stored = run.base.stored(table)
    replay = Replay(run.executors, table, stored, ingested.first_epoch, deleted=ingested.deleted)
    new = ingested.changes(table, stored)
    if refresh and refresh.reads_everything:
        return [*new, *replace(replay, epoch=min(replay.epoch, stored.compacted_epoch)).published()]
    if stored.restate_from is not None:
        return [*new, *replay.for_restatement(new, stored.restate_from, expired)]
    if refresh:
        return [*new, *replay.for_partitions(new, ingested.rows + refresh.expired, expired)]
    return [*new, *replay.for_rows(new, ingested.rows, ingested.first_start)]


def _sorted_again(executor: Executor[Dataset], files: LogFiles, first: _TaskResult) -> _TaskResult:
    """By the stream ids in the rows."""

    def with_order(log: pa.RecordBatch) -> pa.RecordBatch:
        return log.append_column(_ORDER, log_schema.stream_order(log))

    def leading_bytes(log: pa.RecordBatch) -> Ints:
        offsets, data = raw_bytes(log[_ORDER])
        return (words_at(data)[offsets[:-1]].byteswap() >> 32).view(np.int64)

    def write(task: int, log: Batches) -> Iterator[_TaskResult]:
        yield _TaskResult(rows=files.write(task, log)[0])

    sort = RangeSort(_LEADING, leading_bytes, 0, 2**32 - 1, [_ORDER])
    rows = first.metrics.new_rows + first.metrics.restated_rows
    written = shuffle(executor, FileScan.of(first.rows, files.schema), sort, rows, write, with_order)
    return sum(written, replace(first, rows=[]))
