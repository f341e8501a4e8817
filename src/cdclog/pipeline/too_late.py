"""Finds the new writes that fall in history which `expire` has folded away, and takes them out."""

from __future__ import annotations

from functools import reduce

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from cdclog.cql.schema import Table
from cdclog.log.layout import Op
from cdclog.pipeline.history import PARTITION, stored_writes
from cdclog.pipeline.intake import TableIntake
from cdclog.pipeline.run import Run
from cdclog.pipeline.withdrawal import with_files, withdraw
from cdclog.sources.faults import Faults
from cdclog.times import to_text


def remove_too_late(run: Run, tables: list[tuple[Table, TableIntake]]) -> Faults:
    return withdraw(
        run, reduce(DataFrame.union, (_late_writes(run, *table) for table in tables)), _cause, "late"
    )


def _cause(row: Row) -> str:
    return (
        f"this write to {row.table} at {to_text(row.start)} is too late: "
        f"its partition's log has expired up to {to_text(row.horizon)}"
    )


def _late_writes(run: Run, table: Table, intake: TableIntake) -> DataFrame:
    horizons = stored_writes(run, table, intake).where(F.col("op") == Op.HORIZON.value)
    return (
        with_files(run, table)
        .join(horizons.select(*PARTITION, F.col("time").alias("horizon")), PARTITION, "inner")
        .where(F.col("start") <= F.col("horizon"))
        .select("file", "statement", "line", "start", "horizon", F.lit(table.full_name).alias("table"))
    )
