"""The emit stage: computes and stages one generation's log rows."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.additive import Additive
from cdclog.cql.schema.model import Table
from cdclog.cql.values.timeuuids import MIN_MICROS
from cdclog.engine import log_schema
from cdclog.engine.cdc_log.emitter import EmitMetrics, Emitter
from cdclog.engine.columnar.arrays import numbers, run_starts
from cdclog.engine.mutation_schema import STREAM
from cdclog.engine.ring.generations import Generation, Interval
from cdclog.engine.ring.streams import StreamSet
from cdclog.execution.base import Batches, Broadcast, Dataset, with_results
from cdclog.iceberg.data_files import log_file_schema
from cdclog.iceberg.manifests import DataFile, DeleteFile
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.pipeline.log_files import LogFiles, superseded
from cdclog.pipeline.outputs import LOG
from cdclog.pipeline.stage_results import EmitResult, LogManifest
from cdclog.sources.bad_records import BadRecords, collecting
from cdclog.sources.record_lookup import RecordLookup

# A guess, for sizing the shuffle: how many stored mutations each new one brings in.
_HISTORY_PER_MUTATION = 20
_TIME_ORDER = pa.field("cdc$order", pa.binary())

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _TaskResult(Additive):
    metrics: EmitMetrics = field(default_factory=EmitMetrics)
    refused: BadRecords = field(default_factory=BadRecords)
    rows: list[DataFile] = field(default_factory=list)
    retractions: list[DataFile] = field(default_factory=list)
    deletes: list[DeleteFile] = field(default_factory=list)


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
        executor = run.executors.spark
        streams = executor.broadcast(run.warehouse.state.streams(generation))
        logger.info("Computing the log of generation %s", generation.label)

        def emit_table(id_: int) -> _TaskResult:
            table, interval = run.tables[id_], intervals[id_]
            result = sum(_run_tasks(run, table, ingested.tables[id_], interval, streams), _TaskResult())
            return replace(result, deletes=superseded(run, table, interval, result.retractions))

        results = dict(zip(intervals, executor.concurrently(emit_table, intervals), strict=True))
        bad = sum((result.refused for result in results.values()), BadRecords())
        if not run.quarantine:
            bad.check()
        logs = {id_: LogManifest(own.rows, own.retractions, own.deletes) for id_, own in results.items()}
        metrics = {id_: own.metrics for id_, own in results.items()}
        emitted = EmitResult(metrics, list(map(str, bad.first)), logs)
        run.save(f"emit-{generation.id}", emitted)
        return emitted


def _run_tasks(
    run: RunContext, table: Table, ingested: TableIngest, interval: Interval, streams: Broadcast[StreamSet]
) -> list[_TaskResult]:
    stored, generation = run.base.stored(table), interval.generation
    files = LogFiles(table, log_file_schema(table, stored.log), run.data_folder(table, LOG), run.staging)
    lookup, rejects = RecordLookup(run.plan.splits), run.quarantine
    new_emitter = partial(
        Emitter,
        run=run.id,
        watermark=stored.watermark,
        open_bounds=run.plan.open_bounds,
        restate_from=stored.restate_from,
    )

    def finish(task: int, emitter: Emitter) -> _TaskResult:
        with collecting(rejects, f"refused-{table.id}-{generation.id}-{task}") as bad:
            for refusal in sorted(emitter.refusals):
                bad.add(*lookup.bad_record(*refusal))
        return _TaskResult(emitter.metrics, bad)

    def write(task: int, log: Batches) -> Iterator[_TaskResult]:
        rows, retractions = files.write(task, log)
        yield _TaskResult(rows=rows, retractions=retractions)

    def emit_and_write(task: int, mutations: Batches) -> Iterator[_TaskResult]:
        emitter = new_emitter(table, interval, streams.value)
        yield from write(task, emitter.emit(mutations))
        yield finish(task, emitter)

    def emit_for_sorting(task: int, mutations: Batches) -> Iterator[pa.RecordBatch | _TaskResult]:
        emitter = new_emitter(table, interval, streams.value)
        for log in emitter.emit(mutations):
            yield log.append_column(_TIME_ORDER, log_schema.time_order(log))
        yield finish(task, emitter)

    history_rows = stored.writes.rows if stored.writes else 0
    if stored.restate_from is None or stored.restate_from > MIN_MICROS:
        history_rows = min(history_rows, _HISTORY_PER_MUTATION * ingested.rows)
    rows = ingested.rows + history_rows
    history = run.inputs(table, ingested).history().where(("start", "<", interval.end))
    if not run.keeps_own_streams(table, ingested, generation):
        return history.sort_by_stream(streams, rows).collect(emit_and_write)
    if not stored.writes and _stay_in_their_streams(history, rows):
        by_id = history.sort_by_stream_id("stream_id", "start", rows)
        return by_id.collect(lambda task, mutations: emit_and_write(task, _with_stream_numbers(mutations)))
    # A real log's partitions change streams at times that we do not know, so its rows are sorted again.
    work, schema = with_results(emit_for_sorting, log_schema.staged_schema(table).append(_TIME_ORDER))
    log = history.sort_by_stream(streams, rows).transform(work, schema)
    by_id = log.sort_by_stream_id(log_schema.STREAM_ID, _TIME_ORDER.name, rows)
    return by_id.collect(lambda task, log: write(task, (b.drop_columns(_TIME_ORDER.name) for b in log)))


def _stay_in_their_streams(mutations: Dataset, rows: int) -> bool:
    """Whether every mutation has a stream id, and each partition only one."""

    def strays(_: int, batches: Batches) -> list[bool]:
        last, found = np.empty(0, np.int64), False
        for batch in batches:
            tokens = np.concatenate([last, numbers(batch["token"])])
            found |= bool(batch["stream_id"].null_count or not run_starts(tokens).all())
            last = tokens[-1:]
        return [found]

    pairs = mutations.select("token", "stream_id").distinct()
    return not any(pairs.sort("token", ["token"], rows).collect(strays))


def _with_stream_numbers(batches: Batches) -> Iterator[pa.RecordBatch]:
    """Adds `STREAM` to mutations that are sorted by stream id."""
    last_id, last = pa.array([b""]), 0
    for batch in batches:
        ids = batch["stream_id"]
        numbered = last + np.cumsum(np.asarray(pc.not_equal(ids, pa.concat_arrays([last_id, ids[:-1]]))))
        last_id, last = ids[-1:], numbered[-1]
        yield batch.append_column(STREAM, pa.array(numbered))
