"""Applies a log's ttl: finds the log rows that expire, and compacts the mutations behind them."""

from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.columnar.uuids import timeuuids
from cdclog.engine.mutation_schema import STREAM, Op, mutation_schema
from cdclog.engine.select import compact
from cdclog.execution.base import Batches, task_count
from cdclog.execution.spark import SparkDataset
from cdclog.pipeline.mutation_inputs import PARTITION
from cdclog.times import BEGINNING


@dataclass(frozen=True)
class Retention:
    """Of the stored `writes`, those of runs up to `last_run` are due, unless dated after `cutoff`."""

    table: Table
    writes: DataFrame
    last_run: int
    cutoff: int

    def watermarks(self) -> DataFrame:
        """For each partition with something to compact, its watermark: all of its history up to then is due.

        A cut never falls inside a batch with several timestamps, or before a write that is not yet due.
        """
        is_due = (F.col("run") <= self.last_run) & (F.col("time") <= self.cutoff)
        is_truncated = F.col("epoch") < self.table.current.epoch
        starts = self.writes.groupBy(*PARTITION, "start").agg(
            F.max("time").alias("end"),
            F.bool_and(is_due).alias("due"),
            F.bool_and("settled").alias("settled"),
        )
        in_order = Window.partitionBy(*PARTITION).orderBy("start")
        so_far = in_order.rowsBetween(Window.unboundedPreceding, Window.currentRow)
        cuts = starts.select(
            *PARTITION,
            F.max("end").over(so_far).alias("watermark"),
            F.bool_and("due").over(so_far).alias("due"),
            F.bool_and("settled").over(so_far).alias("settled"),
            F.lead("start").over(in_order).alias("next"),
        )
        is_last = F.col("next").isNull()
        is_clean = is_last | (F.col("watermark") < F.col("next"))
        # After a TRUNCATE, a partition's old state is needed only while some of its log is kept.
        is_obsolete = is_truncated & is_last
        return (
            cuts.where(F.col("due") & is_clean & (~F.col("settled") | is_obsolete))
            .groupBy(*PARTITION)
            .agg(F.max("watermark").alias("watermark"), F.bool_or(is_obsolete).alias("obsolete"))
        )

    def _compacted(self, watermarks: DataFrame) -> DataFrame:
        joined = self.writes.join(watermarks, PARTITION, "inner")
        return joined.where((F.col("start") <= F.col("watermark")) & (F.col("op") != Op.WATERMARK.value))

    def last_compacted_run(self, watermarks: DataFrame) -> int:
        return self._compacted(watermarks).agg(F.max("run")).collect()[0][0] or 0

    def last_truncated(self, watermarks: DataFrame) -> int:
        """The latest write that goes without leaving a watermark."""
        last = watermarks.where("obsolete").agg(F.max("watermark")).collect()[0][0]
        return BEGINNING if last is None else int(last)

    def expired_batches(self, watermarks: DataFrame) -> DataFrame:
        batches = self._compacted(watermarks).select("time", "tiebreak").distinct()
        return batches.select(
            F.timestamp_micros("time").alias(log_schema.WRITETIME),
            _timeuuid(F.col("time"), F.col("tiebreak")).alias(log_schema.TIME),
        )

    def remaining_writes(self, watermarks: DataFrame, rows: int) -> DataFrame:
        table, schema = self.table, mutation_schema(self.table)

        def checkpoint(_: int, batches: Batches) -> Batches:
            return (batch.drop_columns(STREAM) for batch in compact(table, batches))

        history = SparkDataset(self._compacted(watermarks).where(~F.col("obsolete")).select(*schema.names))
        state = history.sort_by_token(rows).transform(checkpoint, schema).frame
        marks = watermarks.where(~F.col("obsolete")).select(
            *PARTITION,
            F.col("watermark").alias("start"),
            F.col("watermark").alias("time"),
            F.lit(self.last_run).alias("run"),
            F.lit(True).alias("settled"),
            F.lit(Op.WATERMARK.value).alias("op"),
        )
        is_kept = F.col("watermark").isNull() | (F.col("start") > F.col("watermark"))
        kept = self.writes.join(watermarks, PARTITION, "left").where(is_kept).select(*schema.names)
        everything = kept.unionByName(state).unionByName(marks, allowMissingColumns=True)
        tasks = task_count(2, rows)
        return everything.repartitionByRange(tasks, "token").sortWithinPartitions("token")


def _timeuuid(micros: Column, tiebreak: Column) -> Column:
    def build(times: pa.Array, tiebreaks: pa.Array) -> pa.Array:
        return timeuuids(numbers(times), numbers(tiebreaks))

    text: Column = F.arrow_udf(build, StringType())(micros, tiebreak)  # type: ignore[attr-defined]
    return text
