"""The emit stage: computes and stages one generation's log rows."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark import Accumulator, AccumulatorParam, Broadcast, TaskContext
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.pandas.functions import arrow_udf
from pyspark.sql.types import LongType

from cdclog.cql.schema import Table
from cdclog.errors import InputError
from cdclog.locations import for_spark
from cdclog.log import public
from cdclog.log.arrays import numbers
from cdclog.log.emit import Emitter, Tally
from cdclog.log.generations import Generation, Interval
from cdclog.log.layout import STREAM
from cdclog.log.streams import StreamSet
from cdclog.pipeline.batches import mended
from cdclog.pipeline.history import touched_history
from cdclog.pipeline.run import Emitted, Run, TableIntake
from cdclog.pipeline.spark import concurrently, spark_schema, task_count

# A guess, for sizing the shuffle: how many stored writes each new one brings in.
_HISTORY_PER_WRITE = 20
_ACCUMULATOR_IDS = threading.Lock()

logger = logging.getLogger(__name__)


def emit(run: Run, generation: Generation) -> Emitted:
    with run.stage("emit", generation):
        if run.record.is_decided:
            return run.emitted(generation)
        run.forget(f"emit-{generation.id}", f"check-{generation.id}")
        work = [
            (run.tables[id_], intake, interval)
            for id_, intake in run.intake().tables.items()
            for interval in run.intervals(run.tables[id_], intake)
            if interval.generation == generation
        ]
        streams = run.spark.sparkContext.broadcast(run.warehouse.streams(generation))
        logger.info("Computing the log of generation %s", generation.label)
        tallies = concurrently(run.spark, lambda item: _emit_table(run, *item, streams), work)

        total = sum(tallies, Tally())
        if total.refusals:
            faults = [f"{run.plan.source_of(r.statement)}:{r.line}: {r.cause}" for r in total.refusals]
            raise InputError.listing(faults, total.refused)
        emitted = Emitted({table.id: tally for (table, _, _), tally in zip(work, tallies, strict=True)})
        run.save(f"emit-{generation.id}", emitted)
        return emitted


class _ByTask(AccumulatorParam[dict[int, Tally]]):
    """A task that Spark runs again replaces its own tally, so nothing is counted twice."""

    def zero(self, value: dict[int, Tally]) -> dict[int, Tally]:
        return {}

    def addInPlace(self, value1: dict[int, Tally], value2: dict[int, Tally]) -> dict[int, Tally]:
        return value1 | value2


def _emit_table(
    run: Run, table: Table, intake: TableIntake, interval: Interval, streams: Broadcast[StreamSet]
) -> Tally:
    stored, run_id, open_bounds = run.base.stored(table), run.id, run.plan.open_bounds
    tallies = _new_accumulator(run)

    def compute(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        emitter = Emitter(table, interval, streams.value, run_id, stored.watermark, open_bounds)
        yield from emitter.emit(mended(batches))
        task = TaskContext.get()
        tallies.add({task.partitionId() if task else 0: emitter.tally})

    history_rows = min(stored.writes.rows if stored.writes else 0, _HISTORY_PER_WRITE * intake.rows)
    tasks = min(task_count(run.spark, intake.rows + history_rows), interval.generation.streams)
    # Each task takes neighbouring streams, which lets a reader skip files by stream id.
    task_of_stream = (F.col(STREAM) * tasks / interval.generation.streams).cast("int")
    (
        touched_history(run, table, intake)
        .where(F.col("start") < interval.end)
        .withColumn(STREAM, _stream_of(F.col("token"), streams))
        .repartitionById(tasks, task_of_stream)
        .sortWithinPartitions(STREAM, "start")
        .mapInArrow(compute, spark_schema(public.staged_schema(table)))
        .write.mode("overwrite")
        .parquet(for_spark(run.log_folder(table, interval.generation)))
    )
    return sum(tallies.value.values(), Tally())


def _new_accumulator(run: Run) -> Accumulator[dict[int, Tally]]:
    with _ACCUMULATOR_IDS:  # PySpark numbers accumulators without a lock.
        return run.spark.sparkContext.accumulator({}, _ByTask())


def _stream_of(token: Column, streams: Broadcast[StreamSet]) -> Column:
    def locate(tokens: pa.Array) -> pa.Array:
        return pa.array(streams.value.locate(numbers(tokens)))

    stream: Column = arrow_udf(locate, LongType())(token)
    return stream
