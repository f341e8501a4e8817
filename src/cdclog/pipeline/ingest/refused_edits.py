"""Quarantines whole the requests with a list index out of range.

The engine sees one partition at a time, so on its own it would log such a request's other partitions.
"""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Iterable, Iterator
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cdclog.cql.schema.model import Table
from cdclog.engine.cdc_log.emitter import Emitter, Refusal
from cdclog.engine.mutation_schema import Op
from cdclog.engine.ring.generations import Interval
from cdclog.execution.batches import mended
from cdclog.execution.spark import by_stream
from cdclog.execution.spark_session import spark_schema, task_count
from cdclog.pipeline.ingest.staged import StagedWrites
from cdclog.pipeline.mutation_inputs import new_writes, touched_history
from cdclog.sources.bad_records import BadRecords

_REFUSAL = pa.schema(zip(Refusal._fields, (pa.int64(), pa.int64(), pa.string()), strict=True))


def reject_refused(staged: StagedWrites, tables: list[Table]) -> BadRecords:
    """A request that is taken out may have added the element that another one needs, so this repeats."""
    faults = BadRecords()
    for round_ in itertools.count():
        if not (refused := [_refused(staged, table) for table in tables if table.id in staged.tables]):
            break
        found = staged.reject(
            reduce(DataFrame.union, refused), operator.attrgetter("cause"), f"edits-{round_}"
        )
        if not found.count:
            break
        faults += found
    return faults


def _refused(staged: StagedWrites, table: Table) -> DataFrame:
    run, intake = staged.run, staged.tables[table.id]
    generation, run_id = run.warehouse.state.timeline(table, run.base)[0].generation, run.id  # Any would do.
    streams = run.spark.sparkContext.broadcast(run.warehouse.state.streams(generation))

    def decide(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        emitter = Emitter(table, Interval(generation), streams.value, run_id)
        deque(emitter.emit(mended(batches)), maxlen=0)
        yield pa.RecordBatch.from_pylist([refusal._asdict() for refusal in emitter.refusals], _REFUSAL)

    edited = new_writes(run, table, intake).where(F.col("op") == Op.LIST_EDIT.value).select("token")
    history = touched_history(run, table, intake).join(edited, "token", "left_semi")
    ordered = by_stream(history, streams, generation.streams, task_count(run.spark, intake.rows))
    tasks = staged.frame(table).select("statement", "task")
    return ordered.mapInArrow(decide, spark_schema(_REFUSAL)).join(tasks, "statement", "inner")
