"""Applies a log's ttl: removes old log rows, and folds the writes behind them into state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.functions import arrow_udf
from pyspark.sql.types import StringType

from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.columnar.uuids import timeuuids
from cdclog.engine.mutation_schema import STREAM, Op, mutation_schema
from cdclog.engine.select import compact
from cdclog.execution.batches import mended
from cdclog.execution.spark_session import spark_schema
from cdclog.pipeline.mutation_inputs import PARTITION
from cdclog.times import BEGINNING


@dataclass(frozen=True)
class Retention:
    """Of the stored `writes`, those of runs up to `last_run` are due, unless dated after `cutoff`."""

    table: Table
    writes: DataFrame
    last_run: int
    cutoff: int

    def horizons(self) -> DataFrame:
        """For each partition with something to fold: the time up to which all of its history is due.

        A cut never falls inside a batch with several timestamps, or before a write that is not yet due.
        """
        is_due = (F.col("run") <= self.last_run) & (F.col("time") <= self.cutoff)
        is_truncated = F.col("epoch") < self.table.current.epoch
        moments = self.writes.groupBy(*PARTITION, "start").agg(
            F.max("time").alias("end"),
            F.bool_and(is_due).alias("due"),
            F.bool_and("settled").alias("settled"),
        )
        in_order = Window.partitionBy(*PARTITION).orderBy("start")
        so_far = in_order.rowsBetween(Window.unboundedPreceding, Window.currentRow)
        cuts = moments.select(
            *PARTITION,
            F.max("end").over(so_far).alias("horizon"),
            F.bool_and("due").over(so_far).alias("due"),
            F.bool_and("settled").over(so_far).alias("settled"),
            F.lead("start").over(in_order).alias("next"),
        )
        is_last = F.col("next").isNull()
        is_clean = is_last | (F.col("horizon") < F.col("next"))
        # After a TRUNCATE, a partition's old state is needed only while some of its log is kept.
        is_obsolete = is_truncated & is_last
        return (
            cuts.where(F.col("due") & is_clean & (~F.col("settled") | is_obsolete))
            .groupBy(*PARTITION)
            .agg(F.max("horizon").alias("horizon"), F.bool_or(is_obsolete).alias("obsolete"))
        )

    def _folded(self, horizons: DataFrame) -> DataFrame:
        joined = self.writes.join(horizons, PARTITION, "inner")
        return joined.where((F.col("start") <= F.col("horizon")) & (F.col("op") != Op.HORIZON.value))

    def last_folded_run(self, horizons: DataFrame) -> int:
        return self._folded(horizons).agg(F.max("run")).collect()[0][0] or 0

    def last_truncated(self, horizons: DataFrame) -> int:
        """The latest write that goes without leaving a horizon."""
        last = horizons.where("obsolete").agg(F.max("horizon")).collect()[0][0]
        return BEGINNING if last is None else int(last)

    def expired_groups(self, horizons: DataFrame) -> DataFrame:
        groups = self._folded(horizons).select("time", "tiebreak").distinct()
        return groups.select(
            F.timestamp_micros("time").alias(log_schema.WRITETIME),
            _timeuuid(F.col("time"), F.col("tiebreak")).alias(log_schema.TIME),
        )

    def remaining_writes(self, horizons: DataFrame, tasks: int) -> DataFrame:
        table, schema = self.table, spark_schema(mutation_schema(self.table))

        def fold(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return (batch.drop_columns(STREAM) for batch in compact(table, mended(batches)))

        state = (
            self._folded(horizons)
            .where(~F.col("obsolete"))
            .select(*schema.names, F.col("token").alias(STREAM))
            .repartition(tasks, STREAM)
            .sortWithinPartitions(STREAM, "start")
            .mapInArrow(fold, schema)
        )
        marks = horizons.where(~F.col("obsolete")).select(
            *PARTITION,
            F.col("horizon").alias("start"),
            F.col("horizon").alias("time"),
            F.lit(self.last_run).alias("run"),
            F.lit(True).alias("settled"),
            F.lit(Op.HORIZON.value).alias("op"),
        )
        is_kept = F.col("horizon").isNull() | (F.col("start") > F.col("horizon"))
        kept = self.writes.join(horizons, PARTITION, "left").where(is_kept).select(*schema.names)
        everything = kept.unionByName(state).unionByName(marks, allowMissingColumns=True)
        return everything.repartitionByRange(tasks, "token").sortWithinPartitions("token")


def _timeuuid(micros: Column, tiebreak: Column) -> Column:
    def build(times: pa.Array, tiebreaks: pa.Array) -> pa.Array:
        return timeuuids(numbers(times), numbers(tiebreaks))

    text: Column = arrow_udf(build, StringType())(micros, tiebreak)  # type: ignore[call-overload]
    return text
