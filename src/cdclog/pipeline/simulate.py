"""`cdclog.simulate`: one script's log, from the same reader and engine, with no Spark and no storage."""

import logging
from dataclasses import dataclass
from functools import cache

import pyarrow as pa

from cdclog.cql.schema.model import Schema
from cdclog.engine import log_schema
from cdclog.engine.cdc_log.emitter import Emitter
from cdclog.engine.reconcile.chunking import CHUNK_ROWS
from cdclog.engine.ring.generations import Generation, Interval
from cdclog.engine.ring.streams import StreamSet, vnode_streams
from cdclog.errors import InputError
from cdclog.execution.shuffle import by_stream
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.statements.reader import StatementReader

_SOURCE = "<cql>"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Script:
    schema: Schema
    writes: dict[str, pa.RecordBatch]


@cache
def default_streams() -> StreamSet:
    return vnode_streams(start=0)


def read_script(cql: str, clock: int, schema: Schema | None = None, run: int = 1) -> Script:
    planner, bad_records = SplitPlanner(schema or Schema()), BadRecords()
    text = planner.scan_text(_SOURCE, cql, clock)
    for warning in planner.warnings.values():
        logger.warning(warning)
    reader = StatementReader(planner.schema, run, bad_records)
    for split in planner.splits:
        reader.read(
            split, text[split.start.offset : split.start.offset + split.size], planner.schemas[split.schema]
        )
    bad_records.check()
    return Script(planner.schema, {table.full_name: rows for table, rows in reader.flush()})


def logs(script: Script, open_bounds: bool = False, chunk_rows: int = CHUNK_ROWS) -> dict[str, pa.Table]:
    sort = by_stream(streams := default_streams())
    interval = Interval(Generation(0, 0, None, "default", len(streams)))
    result = {}
    for name, table in script.schema.tables.items():
        emitter = Emitter(table, interval, streams, run=1, open_bounds=open_bounds, chunk_rows=chunk_rows)
        mutations = [sort.keyed(script.writes[name])] if name in script.writes else []
        batches = list(emitter.emit(sort.sorted(mutations)))
        if emitter.refusals:
            raise InputError.listing([f"{_SOURCE}:{r.line}: {r.cause}" for r in sorted(emitter.refusals)])
        if table.log_version:
            log = pa.Table.from_batches(batches, log_schema.staged_schema(table))
            result[name] = log.select(list(log_schema.log_columns(table)))
    return result
