"""The published log and state as Spark DataFrames, computed by the code that reads them without Spark."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.engine.mutation_schema import STREAM, mutation_schema
from cdclog.engine.select import Query, select_all, state_columns
from cdclog.execution.batches import mended
from cdclog.execution.spark_session import (
    collected,
    column,
    read_parquet,
    session,
    spark_schema,
    task_count,
    task_number,
)
from cdclog.iceberg.identifiers import stored_name
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.scan import Predicate
from cdclog.iceberg.table import IcebergTable
from cdclog.query.arrow import LogQuery
from cdclog.query.time_travel import MutationScan
from cdclog.warehouse import Warehouse

_OPERATORS: dict[str, Callable[[Column, Any], Column]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">=": operator.ge,
    "in": Column.isin,
}


def log_frame(warehouse: Warehouse, plan: LogQuery) -> DataFrame:
    columns, key = plan.shown, plan.key
    schema = spark_schema(log_schema.public_schema(columns))
    rows = published_rows(session(warehouse), plan.pin, plan.tests)
    rows = rows.select(*(column(stored_name(name)).alias(name) for name in columns)).to(schema)
    rows = rows.select(*(column(name).alias(name, metadata={}) for name in columns))
    if not key.key:
        return rows

    def candidates(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in mended(batches):
            yield batch.filter(key.candidates(log_schema.plain_batch(batch, key.columns)))

    def history(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        plain = (log_schema.plain_batch(batch, columns) for batch in mended(batches))
        return (log_schema.public_batch(batch, columns) for batch in key.without_other_ranges(plain))

    group = [column(log_schema.STREAM_ID), column(log_schema.TIME)]
    by_group = rows.mapInArrow(candidates, schema).repartition(*group)
    return by_group.sortWithinPartitions(*group, column(log_schema.SEQUENCE)).mapInArrow(history, schema)


def state_frame(past: MutationScan, query: Query) -> DataFrame:
    table, columns = past.table, state_columns(past.table, query)

    def select(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (log_schema.public_batch(rows, columns) for rows in select_all(table, mended(batches), query))

    return _writes(past).mapInArrow(select, spark_schema(log_schema.public_schema(columns)))


def for_each_part(past: MutationScan, work: Callable[[int, Iterable[pa.RecordBatch]], int]) -> list[int]:
    """Gives each task's number and its share of the partitions to `work`, and returns what that returns."""
    return collected(_writes(past), lambda batches: [work(task_number(), mended(batches))])


def _writes(past: MutationScan) -> DataFrame:
    """As `MutationScan.writes`, within each task."""
    tests, pin, schema = past.tests, past.stored.writes, mutation_schema(past.table)
    spark = session(past.warehouse)
    rows = published_rows(spark, pin, tests) if pin else read_parquet(spark, schema)
    return by_token(rows, past.table, task_count(spark, pin.rows if pin else 0))


def by_token(writes: DataFrame, table: Table, tasks: int) -> DataFrame:
    return (
        writes.to(spark_schema(mutation_schema(table)))
        .withColumn(STREAM, F.col("token"))
        .repartition(tasks, STREAM)
        .sortWithinPartitions(STREAM, "start")
    )


def published_rows(spark: SparkSession, pin: SnapshotRef, tests: Sequence[Predicate]) -> DataFrame:
    rows = IcebergTable(spark, pin.identifier).read(pin)
    for name, symbol, value in tests:
        operand = F.timestamp_micros(F.lit(value)) if name == log_schema.WRITETIME else value
        rows = rows.where(_OPERATORS[symbol](column(name), operand))
    return rows
