"""Evaluates the rules that need only the log on a Spark DataFrame, with one shuffle: by stream."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType

from cdclog.cql import types
from cdclog.cql.schema.model import CdcOptions, Column, Role, Schema, Table, Version
from cdclog.engine import log_schema
from cdclog.engine.columnar.arrays import with_nulls
from cdclog.engine.log_schema import DELETED, OPERATION, SEQUENCE, STREAM_ID, TIME, VERSION
from cdclog.errors import InputError, suggestion
from cdclog.execution.base import Batches
from cdclog.execution.external_sort import sorted_batches
from cdclog.execution.spark import SparkDataset, column
from cdclog.options import RunOptions
from cdclog.quality.context import ValidationContext, current_version_only
from cdclog.quality.evaluator import RuleEvaluator
from cdclog.quality.log_batch.rows import CdcBatches
from cdclog.quality.metrics import RuleMetrics
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.tabular import casts
from cdclog.sources.tabular.text_values import ValueParser

_ORDER = [f"cdc$order_{n}" for n in range(4)]
_KEY = "cdc$key"


def table_of(cql: str) -> Table:
    planner = SplitPlanner(Schema(), RunOptions(keyspace="ks"))
    planner.scan_text("create_table", cql, 0)
    if len(tables := planner.schema.tables) != 1:
        raise InputError(f"create_table must define one table, and its types, not {len(tables)}")
    return current_version_only(*tables.values())


def evaluate_dataframe(frame: DataFrame, table: Table | None) -> RuleMetrics:
    """Without the table, only the counts of the rules that do not need it mean anything."""
    for name in (STREAM_ID, TIME, SEQUENCE, OPERATION, *(table.current.by_name if table else ())):
        if name not in frame.columns:
            raise InputError(f"the DataFrame has no column {name}{suggestion(name, frame.columns)}")
    if not table:
        frame, table = _without_values(frame)
    known = [column(name) for name in log_schema.log_columns(table) if name in frame.columns]
    by_stream = SparkDataset(frame.select(*known).repartition(column(STREAM_ID)))
    return sum(by_stream.collect(partial(_evaluate, ValidationContext.of_export(table))), RuleMetrics())


def _without_values(frame: DataFrame) -> tuple[DataFrame, Table]:
    """A table that has only the deletion marks and, for samples, the key as JSON."""
    marks = [field for field in frame.schema if field.name.startswith(DELETED)]
    key = [
        name for name in frame.columns if not name.startswith("cdc$") and DELETED + name not in frame.columns
    ]
    header = [
        column(name) for name in frame.columns if name.startswith("cdc$") and not name.startswith(DELETED)
    ]
    flags = [
        (column(f.name) if f.dataType == BooleanType() else F.when(F.size(column(f.name)) > 0, True)).alias(
            f.name
        )
        for f in marks
    ]
    names = {_KEY: Role.PARTITION} | {field.name.removeprefix(DELETED): Role.REGULAR for field in marks}
    columns = tuple(Column(n, name, types.TEXT, role, name) for n, (name, role) in enumerate(names.items()))
    keyed = frame.select(*header, *flags, F.to_json(F.struct(*map(column, key))).alias(_KEY))
    return keyed, Table(0, "", "", (Version(columns, CdcOptions(enabled=True)),))


def _evaluate(context: ValidationContext, _: int, batches: Batches) -> Iterator[RuleMetrics]:
    evaluator = RuleEvaluator(context)
    ordered = sorted_batches((_as_logged(context.table, batch) for batch in batches), [*_ORDER, SEQUENCE])
    for _rows in evaluator.read(ordered):
        pass
    yield evaluator.result().metrics


def _as_logged(table: Table, batch: pa.RecordBatch) -> pa.RecordBatch:
    schema, columns = log_schema.staged_schema(table), log_schema.log_columns(table)
    values = {VERSION: np.zeros(len(batch), np.int32)}
    for name in batch.schema.names:
        values[name] = batch[name]
        # What has the right type stays as it is, so that a wrong value breaks its rule and not the pass.
        if batch[name].type != schema.field(name).type:
            found = casts.convert(batch[name], columns[name], ValueParser())
            if found.errors:
                raise InputError(f"column {name}: {next(iter(found.errors.values()))}")
            values[name] = log_schema.to_public(found.values, columns[name])
    rows = with_nulls(schema, values, len(batch))
    for name, key in zip(_ORDER, CdcBatches(rows, np.arange(len(rows))).keys, strict=True):
        rows = rows.append_column(name, pa.array(key))
    return rows
