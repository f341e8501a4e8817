"""The published log and state as Spark DataFrames, computed by the code that reads them without Spark."""

from pyspark.sql import DataFrame

from cdclog.engine import log_schema
from cdclog.engine.select import Query, select_all, state_columns
from cdclog.execution.base import Batches
from cdclog.execution.selection import Executors
from cdclog.execution.spark import column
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

    rows = Executors(warehouse).spark.read_table(plan.ref, schema, *plan.predicates)
    if not key.key:  # Without Iceberg's column comments.
        return rows.frame.select(*(column(name).alias(name, metadata={}) for name in columns))
    order = [log_schema.STREAM_ID, log_schema.TIME, log_schema.SEQUENCE]
    return rows.transform(candidates, schema).sort(log_schema.TIME, order).transform(history, schema).frame


def state_frame(history: MutationScan, query: Query) -> DataFrame:
    table, columns = history.table, state_columns(history.table, query)

    def select(_: int, batches: Batches) -> Batches:
        return (log_schema.public_batch(rows, columns) for rows in select_all(table, batches, query))

    mutations = history.read(Executors(history.warehouse).spark)
    return mutations.transform(select, log_schema.public_schema(columns)).frame
