"""A run's writes, and the stored writes of the partitions that they touch, as DataFrames."""

from __future__ import annotations

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cdclog.cql.schema import Table
from cdclog.errors import MAX_FAULTS_SHOWN, InputError
from cdclog.log.layout import Op, writes_schema
from cdclog.pipeline.run import Run, TableIntake
from cdclog.pipeline.spark import read_parquet, spark_schema
from cdclog.store.iceberg import IcebergTable
from cdclog.store.names import writes_identifier
from cdclog.times import to_text

PARTITION = ["token", "partition", "epoch"]


def new_writes(run: Run, table: Table) -> DataFrame:
    return read_parquet(run.spark, writes_schema(table), run.writes_folder(table))


def _stored_writes(run: Run, table: Table, intake: TableIntake) -> DataFrame:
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
    return writes.unionByName(_stored_writes(run, table, intake).where(F.col("op") != Op.HORIZON.value))


def refuse_too_late(run: Run, table: Table, intake: TableIntake) -> None:
    """Raise if a new write falls in history that `expire` has folded away."""
    horizons = _stored_writes(run, table, intake).where(F.col("op") == Op.HORIZON.value)
    too_late = (
        new_writes(run, table)
        .join(horizons.select(*PARTITION, F.col("time").alias("horizon")), PARTITION, "inner")
        .where(F.col("start") <= F.col("horizon"))
        .groupBy("statement", "line")
        .agg(F.min("start").alias("start"), F.max("horizon").alias("horizon"))
    )
    if first := too_late.orderBy("statement").take(MAX_FAULTS_SHOWN):
        faults = [
            f"{run.plan.source_of(row.statement)}:{row.line}: this write to {table.full_name} at "
            f"{to_text(row.start)} is too late: its partition's log has expired up to {to_text(row.horizon)}"
            for row in first
        ]
        raise InputError.listing(faults, too_late.count())
