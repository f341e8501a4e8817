"""A run's writes, and the stored writes of the partitions that they touch, as DataFrames."""

from __future__ import annotations

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cdclog.cql.schema import Table
from cdclog.log.layout import Op, writes_schema
from cdclog.pipeline.intake import TableIntake
from cdclog.pipeline.run import Run
from cdclog.pipeline.spark import read_parquet, spark_schema
from cdclog.store.iceberg import IcebergTable
from cdclog.store.names import writes_identifier

PARTITION = ["token", "partition", "epoch"]


def new_writes(run: Run, table: Table) -> DataFrame:
    return read_parquet(run.spark, writes_schema(table), run.writes_folder(table))


def stored_writes(run: Run, table: Table, intake: TableIntake) -> DataFrame:
    stored = (
        IcebergTable(run.spark, writes_identifier(table)).read().where(F.col("epoch") >= intake.first_epoch)
    )
    if intake.tokens:
        touched = stored.where(F.col("token").isin(sorted(intake.tokens)))
    else:
        touched = stored.join(new_writes(run, table).select("token").distinct(), "token", "left_semi")
    # Columns and fields that this run adds are not stored yet.
    return touched.to(spark_schema(writes_schema(table)))


def touched_history(run: Run, table: Table, intake: TableIntake) -> DataFrame:
    writes = new_writes(run, table)
    if not run.base.stored(table).writes:
        return writes
    return writes.unionByName(stored_writes(run, table, intake).where(F.col("op") != Op.HORIZON.value))
