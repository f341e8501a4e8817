"""Runs in memory, for `cdclog.simulate`: the same readers and engine, with no Spark and no storage."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Schema, Table
from cdclog.engine import log_schema
from cdclog.engine.cdc_log.emitter import Emitter
from cdclog.engine.columnar.arrays import numbers, one_batch, present, with_nulls
from cdclog.engine.log_schema import COMMIT_VERSION, OPERATION, REMOVED_VERSION, TIME
from cdclog.engine.reconcile.chunking import CHUNK_ROWS
from cdclog.engine.ring.generations import Generation, Interval
from cdclog.engine.ring.streams import StreamSet, vnode_streams
from cdclog.errors import InputError
from cdclog.execution.shuffle import by_stream
from cdclog.iceberg.data_files import log_fields
from cdclog.iceberg.refs import SnapshotRef
from cdclog.options import RunOptions
from cdclog.paths import StrPath
from cdclog.pipeline.deliveries import Delivery, DeliveryPlan
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.record_lookup import split_of
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.statements.reader import StatementReader
from cdclog.times import BEGINNING

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Script:
    """The input of some runs. Every mutation has the columns of the last schema, which suit earlier ones."""

    schema: Schema
    writes: dict[str, pa.RecordBatch]
    runs: dict[int, SplitPlanner] = field(default_factory=dict)  # as each left it, by its number

    def versions_of(self, table: Table) -> dict[int, Table]:
        """The table as each run left it, from the one that made it."""
        schemas = {run: planner.schema for run, planner in self.runs.items()}
        return {run: own.tables[table.full_name] for run, own in schemas.items() if own.still_has(table)}

    def mutations(self, table: Table, until_run: int) -> list[pa.RecordBatch]:
        rows = self.writes.get(table.full_name)
        return [] if rows is None else [rows.filter(numbers(rows["run"]) <= until_run)]


@cache
def default_streams() -> StreamSet:
    return vnode_streams(start=0)


def read_script(
    cql: Delivery,
    clock: int,
    schema: Schema | None = None,
    run: int = 1,
    *,
    later: Sequence[Delivery] = (),
    schema_file: StrPath | None = None,
    options: RunOptions | None = None,
) -> Script:
    """Each of the `later` deliveries is one more run."""
    schema, options, plans = schema or Schema(), options or RunOptions(), dict[int, DeliveryPlan]()
    for number, delivery in enumerate([cql, *later], run):
        plans[number] = plan = DeliveryPlan(SplitPlanner(schema, options), clock)
        if schema_file is not None and number == run:
            plan.declare(schema_file)
        plan.add(delivery, f"delivery {number}" if later else "cql")
        if error := plan.planner.run():
            raise error
        for warning in plan.planner.warnings.values():
            logger.warning(warning)
        schema, clock = plan.planner.schema, plan.clock

    writes: dict[str, list[pa.RecordBatch]] = {}
    for number, plan in plans.items():
        for table, rows in _read(plan, schema, number):
            writes.setdefault(table.full_name, []).append(rows)
    planners = {number: plan.planner for number, plan in plans.items()}
    return Script(schema, {name: one_batch(own) for name, own in writes.items()}, planners)


def _read(plan: DeliveryPlan, final: Schema, run: int) -> list[tuple[Table, pa.RecordBatch]]:
    planner, options, bad_records = plan.planner, plan.planner.options, BadRecords()
    reader = StatementReader(
        final, run, bad_records, timestamp_column=options.timestamp_column, date_order=options.date_order
    )
    for split, text in zip(planner.splits, plan.texts, strict=True):
        reader.read(split, text, planner.schemas[split.schema])
    bad_records.check()
    for note in sorted(reader.notes):
        logger.warning(note)
    return reader.flush()


def logs(script: Script, open_bounds: bool = False, chunk_rows: int = CHUNK_ROWS) -> dict[str, pa.Table]:
    """As the last run leaves them."""
    result = {}
    for name, table in script.schema.tables.items():
        rows = logged_rows(script, table, open_bounds, chunk_rows)
        if table.log_version:
            columns = log_schema.log_columns(table)
            log = pa.Table.from_batches(
                [batch.filter(~present(batch[REMOVED_VERSION])).select(list(columns)) for batch in rows],
                log_schema.public_schema(columns),
            )
            if len(script.runs) > 1 and len(log):
                log = log.take(pc.sort_indices(log_schema.stream_order(one_batch(log.to_batches()))))
            result[name] = log
    return result


def logged_rows(
    script: Script, table: Table, open_bounds: bool, chunk_rows: int = CHUNK_ROWS
) -> list[pa.RecordBatch]:
    """Every row that the log has held, with the run that wrote it and any that removed it."""
    sort = by_stream(streams := default_streams())
    interval = Interval(Generation(0, 0, None, "default", len(streams)))
    rows, versions = list[pa.RecordBatch](), script.versions_of(table)
    for run, version in versions.items():
        restate_from = BEGINNING if version.retypes_log_of(versions.get(run - 1, version)) else None
        emitter = Emitter(
            table,
            interval,
            streams,
            run,
            open_bounds=open_bounds,
            chunk_rows=chunk_rows,
            restate_from=restate_from,
        )
        emitted = list(emitter.emit(sort.sorted(map(sort.keyed, script.mutations(table, run)))))
        if refusals := sorted(emitter.refusals):
            splits = script.runs[run].splits
            raise InputError.listing(
                [f"{split_of(splits, r.statement).source.name}:{r.line}: {r.cause}" for r in refusals]
            )
        # A retraction names a CDC batch, and has no operation.
        if retractions := [batch[TIME] for batch in emitted if batch[OPERATION].null_count]:
            rows = [_removed(batch, pa.concat_arrays(retractions), run) for batch in rows]
        lost = _retyped_since(version, table)
        rows += [_written(batch, run, lost) for batch in emitted if not batch[OPERATION].null_count]
    return rows


def _retyped_since(earlier: Table, table: Table) -> set[str]:
    """Iceberg cannot change a column's type, so these are new columns, which earlier rows lack."""
    if not table.retypes_log_of(earlier):
        return set()
    then = log_fields(earlier, None)
    now = log_fields(table, SnapshotRef("", "", 0, then.iceberg, then.last_id))
    known = [(own.name, own.metadata) for own in then.arrow]
    return {own.name for own in now.arrow if (own.name, own.metadata) not in known}


def _written(rows: pa.RecordBatch, run: int, lost: set[str]) -> pa.RecordBatch:
    schema = pa.schema([*rows.schema, (COMMIT_VERSION, pa.int32()), (REMOVED_VERSION, pa.int32())])
    filled = {name: rows[name] for name in rows.schema.names if name not in lost}
    return with_nulls(
        schema, filled | {COMMIT_VERSION: pa.array(np.full(len(rows), run, np.int32))}, len(rows)
    )


def _removed(rows: pa.RecordBatch, retracted: pa.Array, run: int) -> pa.RecordBatch:
    removal = pc.if_else(pc.is_in(rows[TIME], retracted), pa.scalar(run, pa.int32()), None)
    earliest = pc.coalesce(rows[REMOVED_VERSION], removal)
    return rows.drop_columns(REMOVED_VERSION).append_column(REMOVED_VERSION, earliest)
