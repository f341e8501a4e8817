"""Reduces a log of any schema to the facts that the rules speak of."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from cdclog.cql.schema import Table
from cdclog.cql.types import is_multi_cell


@dataclass(frozen=True)
class StagedLog:
    table: Table
    rows: DataFrame
    file: Column  # with `row_index`, the stored order
    row_index: Column


def _col(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")


def _row_facts(log: StagedLog) -> DataFrame:
    data = [column for column in log.table.log_columns if not column.is_key]
    dead = [_col(f"cdc$deleted_{column.name}").isNotNull() for column in data]
    dead += [_col(f"cdc$deleted_elements_{c.name}").isNotNull() for c in data if is_multi_cell(c.type)]
    return log.rows.select(
        F.lit(log.table.full_name).alias("table"),
        log.file.alias("file"),
        log.row_index.alias("row_index"),
        _col("cdc$stream_id").alias("stream"),
        _col("cdc$time").alias("time"),
        F.unix_micros(_col("cdc$writetime")).alias("micros"),
        _col("cdc$batch_seq_no").alias("seq"),
        _col("cdc$end_of_batch").alias("end_of_batch"),
        _col("cdc$operation").alias("op"),
        _col("cdc$ttl").alias("ttl"),
        reduce(Column.__or__, dead, F.lit(False)).alias("has_dead_cell"),
    )


def facts(logs: list[StagedLog]) -> DataFrame:
    rows = reduce(DataFrame.union, map(_row_facts, logs))
    stored = Window.partitionBy("table", "stream").orderBy("file", "row_index")
    keyed = Window.partitionBy("table", "stream").orderBy("time", "seq")
    return rows.withColumns(
        {
            "stored_previous_micros": F.lag("micros").over(stored),
            "previous_seq": F.when(F.lag("time").over(keyed) == F.col("time"), F.lag("seq").over(keyed)),
            "is_last": ~F.lead("time").over(keyed).eqNullSafe(F.col("time")),
        }
    )
