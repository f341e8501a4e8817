"""Applies a log's ttl: finds the log rows that expire, and compacts the mutations behind them."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.columnar.uuids import timeuuids
from cdclog.engine.mutation_schema import Op
from cdclog.engine.select import compact
from cdclog.execution.base import Batches
from cdclog.execution.spark import SparkDataset, SparkExecutor
from cdclog.iceberg.manifests import DataFile
from cdclog.iceberg.task_file import MutationFile
from cdclog.pipeline.mutation_inputs import PARTITION
from cdclog.quality.reference.state_digest import StateDigest, state_digest
from cdclog.times import BEGINNING


@dataclass(frozen=True)
class Retention:
    """Stored mutations of runs up to `last_run` are due, unless dated after `cutoff`."""

    table: Table
    writes: DataFrame  # all that can bear on what is due
    last_run: int
    cutoff: int
    latest: int  # the last timestamp that is due

    @classmethod
    def of(cls, table: Table, stored: DataFrame, last_run: int, cutoff: int) -> Retention | None:
        """None if nothing is due. Iceberg skips the files that hold only later runs and later times."""
        is_truncated = F.col("epoch") < table.current.epoch
        due = stored.where(_is_due(last_run, cutoff) & (~F.col("settled") | is_truncated))
        [(latest,)] = due.agg(F.max("time")).collect()
        if latest is None:
            return None
        earlier = stored.where((F.col("start") <= latest) | is_truncated)
        return cls(table, earlier.join(due.select("token"), "token", "left_semi"), last_run, cutoff, latest)

    def watermarks(self) -> DataFrame:
        """For each partition with something to compact, its watermark: all of its history up to then is due.

        A cut never falls inside a batch with several timestamps, or before a write that is not yet due.
        """
        is_truncated = F.col("epoch") < self.table.current.epoch
        starts = self.writes.groupBy(*PARTITION, "start").agg(
            F.max("time").alias("end"),
            F.bool_and(_is_due(self.last_run, self.cutoff)).alias("due"),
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

    def replaced(self, watermarks: DataFrame) -> DataFrame:
        """The rows that go, which include their partitions' earlier checkpoint rows and watermarks."""
        joined = self.writes.join(watermarks, PARTITION, "inner")
        return joined.where(F.col("start") <= F.col("watermark"))

    def _compacted(self, watermarks: DataFrame) -> DataFrame:
        return self.replaced(watermarks).where(F.col("op") != Op.WATERMARK.value)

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

    def write_replacements(
        self, watermarks: DataFrame, rows: int, schema: pa.Schema, folder: str
    ) -> list[DataFile]:
        """Checkpoint rows and watermarks. They get files of their own, as most scans want only one kind."""
        table, lasting = self.table, watermarks.where(~F.col("obsolete"))

        def write(task: int, batches: Batches) -> list[DataFile]:
            with MutationFile(folder, f"compacted-{task}", schema) as file:
                for batch in batches:
                    file.write(batch)
            return file.written

        history = SparkDataset(self._compacted(lasting).select(*schema.names)).sort_by_token(rows)
        marks = lasting.select(
            *PARTITION,
            F.col("watermark").alias("start"),
            F.col("watermark").alias("time"),
            F.lit(self.last_run).alias("run"),
            F.lit(True).alias("settled"),
            F.lit(Op.WATERMARK.value).alias("op"),
        )
        files = history.collect(lambda task, batches: write(task, compact(table, batches)))
        self._verify(lasting, files, schema, rows)
        return files + SparkDataset(marks).sort("token", ["token"], rows).collect(write)

    def _verify(self, watermarks: DataFrame, files: list[DataFile], schema: pa.Schema, rows: int) -> None:
        """The history is about to go for good, so the files are read back and compared with it."""
        table, until = self.table, self.latest

        def digest(mutations: DataFrame) -> StateDigest:
            ordered = SparkDataset(mutations.select(*schema.names, "watermark")).sort_by_token(rows)
            return sum(ordered.collect(lambda _, own: [state_digest(table, own, until)]), StateDigest())

        written = SparkExecutor(watermarks.sparkSession).read_files(schema, (file.location for file in files))
        found = digest(written.frame.join(watermarks, PARTITION, "left"))
        digest(self._compacted(watermarks)).require(found, f"the compacted form of {table.full_name}")


def _is_due(last_run: int, cutoff: int) -> Column:
    return (F.col("run") <= last_run) & (F.col("time") <= cutoff)


def _timeuuid(micros: Column, tiebreak: Column) -> Column:
    def build(times: pa.Array, tiebreaks: pa.Array) -> pa.Array:
        return timeuuids(numbers(times), numbers(tiebreaks))

    text: Column = F.arrow_udf(build, StringType())(micros, tiebreak)  # type: ignore[attr-defined]
    return text
