"""A run's writes, and the stored writes of the partitions that they touch, as DataFrames."""

from __future__ import annotations

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cdclog.cql.schema.model import Table
from cdclog.engine.mutation_schema import Op, mutation_schema
from cdclog.execution.spark_session import read_files, spark_schema
from cdclog.iceberg.table import IcebergTable
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import TableIngest

PARTITION = ["token", "partition", "epoch"]


def new_writes(run: RunContext, table: Table, intake: TableIngest) -> DataFrame:
    return read_files(run.spark, mutation_schema(table), intake.files)


def published_writes(run: RunContext, table: Table) -> DataFrame:
    """As they were when the run was planned."""
    pin = run.base.stored(table).writes
    assert pin
    return IcebergTable(run.spark, pin.identifier).read(pin)


def touched_writes(run: RunContext, table: Table, intake: TableIngest) -> DataFrame:
    stored = published_writes(run, table).where(F.col("epoch") >= intake.first_epoch)
    if intake.tokens:
        touched = stored.where(F.col("token").isin(sorted(intake.tokens)))
    else:
        tokens = new_writes(run, table, intake).select("token")
        if (since := run.base.stored(table).restate_from) is not None:
            tokens = tokens.union(stored.where(F.col("time") >= since).select("token"))
        touched = stored.join(tokens.distinct(), "token", "left_semi")
    # Columns and fields that this run adds are not stored yet.
    return touched.to(spark_schema(mutation_schema(table)))


def touched_history(run: RunContext, table: Table, intake: TableIngest) -> DataFrame:
    writes = new_writes(run, table, intake)
    if not run.base.stored(table).writes:
        return writes
    return writes.unionByName(touched_writes(run, table, intake).where(F.col("op") != Op.HORIZON.value))


def compacted(run: RunContext, table: Table, rows: DataFrame) -> DataFrame:
    """Those of a real log's rows that lie in history which `expire` has folded, in any epoch."""
    marks = published_writes(run, table).where(F.col("op") == Op.HORIZON.value)
    horizons = marks.groupBy("token", "partition").agg(F.max("time").alias("horizon"))
    horizon = F.greatest("horizon", F.lit(run.base.stored(table).truncated_until))
    return rows.join(horizons, ["token", "partition"], "left").where(F.col("time") <= horizon).drop("horizon")
