"""The published log and state as Spark DataFrames, computed by the code that reads them without Spark."""

import pyarrow as pa
from pyspark.sql import DataFrame

from cdclog import py4j_bridge
from cdclog.engine import log_schema
from cdclog.engine.select import Query, select_all, state_columns
from cdclog.execution.base import Batches
from cdclog.execution.selection import Executors
from cdclog.execution.spark import SparkDataset, column
from cdclog.query.arrow import LogQuery
from cdclog.query.time_travel import MutationScan
from cdclog.warehouse import Warehouse


def log_frame(warehouse: Warehouse, plan: LogQuery) -> DataFrame:
    columns, key, schema = plan.shown, plan.key, log_schema.public_schema(plan.shown)

    def candidates(_: int, batches: Batches) -> Batches:
        return (batch.filter(key.candidates(log_schema.plain_batch(batch, key.columns))) for batch in batches)

    def history(_: int, batches: Batches) -> Batches:
        plain = (log_schema.plain_batch(batch, columns) for batch in batches)
        return (log_schema.public_batch(batch, columns) for batch in key.without_other_ranges(plain))

    rows = _stored_rows(Executors(warehouse), plan, schema)
    if not key.key:  # Without Iceberg's column comments.
        return rows.frame.select(*(column(name).alias(name, metadata={}) for name in columns))
    order = [log_schema.STREAM_ID, log_schema.TIME, log_schema.SEQUENCE]
    # PySpark looks columns up with the active session's settings, which may take "v" and "V" for one.
    with py4j_bridge.active_session(rows.frame.sparkSession):
        in_order = rows.transform(candidates, schema).sort(log_schema.TIME, order)
        return in_order.transform(history, schema).frame


def _stored_rows(executors: Executors, plan: LogQuery, schema: pa.Schema) -> SparkDataset:
    if not plan.ref.has_reserved_names:
        return executors.spark.read_table(plan.ref, schema, *plan.predicates)
    # In one task, until the table's next run or `expire` renames those columns.
    rows = executors.local.read_table(plan.ref, schema, *plan.predicates)
    return executors.spark.generate(iter, schema, [rows])


def state_frame(history: MutationScan, query: Query) -> DataFrame:
    table, columns = history.table, state_columns(history.table, query)

    def select(_: int, batches: Batches) -> Batches:
        return (log_schema.public_batch(rows, columns) for rows in select_all(table, batches, query))

    mutations = history.read(Executors(history.warehouse).spark)
    return mutations.transform(select, log_schema.public_schema(columns)).frame
