"""The emit stage: computes and stages one generation's log rows."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark import Accumulator, AccumulatorParam, Broadcast
from pyspark.sql import functions as F

from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.engine.cdc_log.emitter import EmitMetrics, Emitter
from cdclog.engine.ring.generations import Generation, Interval
from cdclog.engine.ring.streams import StreamSet
from cdclog.execution import spark
from cdclog.execution.batches import mended
from cdclog.execution.spark_session import concurrently, spark_schema, task_count, task_number
from cdclog.iceberg.data_files import log_file_schema
from cdclog.pipeline.context import EmitResult, LogManifest, RunContext
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.pipeline.log_files import LogFiles, superseded
from cdclog.pipeline.mutation_inputs import touched_history
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.quarantine import quarantine_file
from cdclog.sources.record_lookup import RecordLookup
from cdclog.times import BEGINNING

# A guess, for sizing the shuffle: how many stored writes each new one brings in.
_HISTORY_PER_WRITE = 20
_ACCUMULATOR_IDS = threading.Lock()


_Result = tuple[EmitMetrics, BadRecords]

logger = logging.getLogger(__name__)


def emit(run: RunContext, generation: Generation) -> EmitResult:
    with run.stage("emit", generation):
        if run.record.is_decided:
            return run.emitted(generation)
        run.forget(f"emit-{generation.id}", f"check-{generation.id}")
        run.verify(run.intake().files)
        work = [
            (run.tables[id_], intake, interval)
            for id_, intake in run.intake().tables.items()
            for interval in run.intervals(run.tables[id_], intake)
            if interval.generation == generation
        ]
        streams = run.spark.sparkContext.broadcast(run.warehouse.state.streams(generation))
        logger.info("Computing the log of generation %s", generation.label)
        results = concurrently(run.spark, lambda item: _emit_table(run, *item, streams), work)

        faults = sum((faults for _, faults, _ in results), BadRecords())
        if not run.plan.options.quarantines:
            faults.check()
        by_table = {table.id: result for (table, _, _), result in zip(work, results, strict=True)}
        emitted = EmitResult(
            {id_: tally for id_, (tally, _, _) in by_table.items()},
            list(map(str, faults.first)),
            {id_: log for id_, (_, _, log) in by_table.items()},
        )
        run.save(f"emit-{generation.id}", emitted)
        return emitted


class _ByTask(AccumulatorParam[dict[int, _Result]]):
    """A task that Spark runs again replaces its own result, so nothing is counted twice."""

    def zero(self, value: dict[int, _Result]) -> dict[int, _Result]:
        return {}

    def addInPlace(self, value1: dict[int, _Result], value2: dict[int, _Result]) -> dict[int, _Result]:
        return value1 | value2


def _emit_table(
    run: RunContext, table: Table, intake: TableIngest, interval: Interval, streams: Broadcast[StreamSet]
) -> tuple[EmitMetrics, BadRecords, LogManifest]:
    stored, generation, results = run.base.stored(table), interval.generation, _new_accumulator(run)
    run_id, open_bounds = run.id, run.plan.open_bounds
    originals, rejects = RecordLookup(run.plan.splits), run.plan.options.quarantines and run.rejects

    def compute(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        emitter = Emitter(
            table,
            interval,
            streams.value,
            run_id,
            stored.watermark,
            open_bounds,
            restate_from=stored.restate_from,
        )
        yield from emitter.emit(batches)
        task = task_number()
        with quarantine_file(rejects or "", f"refused-{table.id}-{generation.id}-{task}") as keep:
            faults = BadRecords(keep if rejects else None)
            for refusal in sorted(emitter.refusals):
                faults.add(*originals.fault(*refusal))
        results.add({task: (emitter.tally, faults + BadRecords())})

    history_rows = stored.writes.rows if stored.writes else 0
    if stored.restate_from != BEGINNING:
        history_rows = min(history_rows, _HISTORY_PER_WRITE * intake.rows)
    tasks = min(task_count(run.spark, intake.rows + history_rows), generation.streams)
    writes = touched_history(run, table, intake).where(F.col("start") < interval.end)
    files = LogFiles(table, log_file_schema(table, stored), run.log_folder(table), run.staging)
    if not run.keeps_own_streams(table, intake, generation):
        rows, retractions = files.write(spark.by_stream(writes, streams, generation.streams, tasks), compute)
    elif not stored.writes and spark.stay_in_their_streams(writes):
        by_id = spark.by_stream_id(writes, "stream_id", "start", tasks)
        rows, retractions = files.write(by_id, lambda batches: compute(spark.with_stream_numbers(batches)))
    else:
        # A real log's partitions change streams at times that we do not know, so its rows are sorted again.
        log = spark.by_stream(writes, streams, generation.streams, tasks).mapInArrow(
            lambda batches: map(spark.with_time_order, compute(mended(batches))),
            spark_schema(log_schema.staged_schema(table).append(spark.TIME_ORDER)),
        )
        order = spark.TIME_ORDER.name
        rows, retractions = files.write(
            spark.by_stream_id(log, log_schema.STREAM_ID, order, tasks).drop(order), iter
        )
    tallies, faults = zip(*results.value.values(), (EmitMetrics(), BadRecords()), strict=True)
    manifest = LogManifest(rows, retractions, superseded(run, table, interval, retractions))
    return sum(tallies, EmitMetrics()), sum(faults, BadRecords()), manifest


def _new_accumulator(run: RunContext) -> Accumulator[dict[int, _Result]]:
    with _ACCUMULATOR_IDS:  # PySpark numbers accumulators without a lock.
        return run.spark.sparkContext.accumulator({}, _ByTask())
