"""The published log and state as Spark DataFrames, computed by the code that reads them without Spark."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from cdclog.cql.schema import Table
from cdclog.log import public
from cdclog.log.layout import STREAM, writes_schema
from cdclog.log.state import Query, select_all, state_columns
from cdclog.pipeline.batches import mended
from cdclog.pipeline.past import Past
from cdclog.pipeline.read import LogScan
from cdclog.pipeline.spark import (
    collected,
    column,
    read_parquet,
    session,
    spark_schema,
    task_count,
    task_number,
)
from cdclog.store.iceberg import IcebergTable
from cdclog.store.names import stored_name
from cdclog.store.published import Pin
from cdclog.store.scan import Test
from cdclog.store.warehouse import Warehouse

_OPERATORS: dict[str, Callable[[Column, Any], Column]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">=": operator.ge,
    "in": Column.isin,
}


def log_frame(warehouse: Warehouse, plan: LogScan) -> DataFrame:
    columns, key = plan.shown, plan.key
    schema = spark_schema(public.public_schema(columns))
    rows = published_rows(session(warehouse), plan.pin, plan.tests)
    rows = rows.select(*(column(stored_name(name)).alias(name) for name in columns)).to(schema)
    rows = rows.select(*(column(name).alias(name, metadata={}) for name in columns))
    if not key.key:
        return rows

    def candidates(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in mended(batches):
            yield batch.filter(key.candidates(public.plain_batch(batch, key.columns)))

    def history(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        plain = (public.plain_batch(batch, columns) for batch in mended(batches))
        return (public.public_batch(batch, columns) for batch in key.without_other_ranges(plain))

    group = [column(public.STREAM_ID), column(public.TIME)]
    by_group = rows.mapInArrow(candidates, schema).repartition(*group)
    return by_group.sortWithinPartitions(*group, column(public.SEQUENCE)).mapInArrow(history, schema)


def state_frame(past: Past, query: Query) -> DataFrame:
    table, columns = past.table, state_columns(past.table, query)

    def select(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (public.public_batch(rows, columns) for rows in select_all(table, mended(batches), query))

    return _writes(past).mapInArrow(select, spark_schema(public.public_schema(columns)))


def for_each_part(past: Past, work: Callable[[int, Iterable[pa.RecordBatch]], int]) -> list[int]:
    """Gives each task's number and its share of the partitions to `work`, and returns what that returns."""
    return collected(_writes(past), lambda batches: [work(task_number(), mended(batches))])


def _writes(past: Past) -> DataFrame:
    """As `Past.writes`, within each task."""
    tests, pin, schema = past.tests, past.stored.writes, writes_schema(past.table)
    spark = session(past.warehouse)
    rows = published_rows(spark, pin, tests) if pin else read_parquet(spark, schema)
    return by_token(rows, past.table, task_count(spark, pin.rows if pin else 0))


def by_token(writes: DataFrame, table: Table, tasks: int) -> DataFrame:
    return (
        writes.to(spark_schema(writes_schema(table)))
        .withColumn(STREAM, F.col("token"))
        .repartition(tasks, STREAM)
        .sortWithinPartitions(STREAM, "start")
    )


def published_rows(spark: SparkSession, pin: Pin, tests: Sequence[Test]) -> DataFrame:
    rows = IcebergTable(spark, pin.identifier).read(pin)
    for name, symbol, value in tests:
        operand = F.timestamp_micros(F.lit(value)) if name == public.WRITETIME else value
        rows = rows.where(_OPERATORS[symbol](column(name), operand))
    return rows
