"""The ingest stage of a revert or an erasure: deletes stored mutations, and stages them as reverted.

To emit and the checks, those are the run's changes, so their partitions are restated as after a late write.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.cql.values.timeuuids import MIN_MICROS
from cdclog.engine.columnar.arrays import NO_INDEXES, numbers
from cdclog.engine.mutation_schema import (
    REVERTED_BY,
    Op,
    Origin,
    header,
    reverted_schema,
    value_field,
)
from cdclog.engine.reconcile.batch import is_logged
from cdclog.execution.base import Batches
from cdclog.execution.shuffle import scan_each
from cdclog.iceberg.data_files import mutation_fields, reverted_fields
from cdclog.iceberg.file_scan import FileScan
from cdclog.iceberg.manifests import DeleteFile, Edit
from cdclog.iceberg.predicates import POSITION
from cdclog.iceberg.task_file import MutationFile
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.deletes import deletes_at
from cdclog.pipeline.ingest.reassembly import stored_pending
from cdclog.pipeline.ingest.result import Remainder, TableIngest
from cdclog.pipeline.outputs import MUTATIONS, RETRACTED, REVERTED, Output
from cdclog.pipeline.removal.request import Erasure, Removal
from cdclog.pipeline.retracted import blank_earlier
from cdclog.query.keys import key_values
from cdclog.sources.tabular.reassembly import pending_schema
from cdclog.state_store.published import PendingRows
from cdclog.times import BEGINNING, FOREVER, is_implausibly_old

_NOTHING = TableIngest(first_start=FOREVER, first_epoch=2**31 - 1)


def remove(run: RunContext, removal: Removal) -> tuple[dict[int, TableIngest], dict[int, PendingRows | None]]:
    """Returns what changes in each table, and the pending rows that are left."""
    tables, pending = {}, {}
    for name, writes in removal.writes.items():
        table = run.plan.schema.tables[name]
        if removal.erasure:
            tables[table.id] = _erased(run, table, removal.erasure)
        elif writes:
            tables[table.id] = _reverted(run, table, removal)
        if before := run.base.stored(table).pending:
            pending[table.id] = _other_pending(run, table, before, removal)
    return tables, pending


def _staged_folder(run: RunContext, table: Table) -> str:
    """What a sink needs for its corrections outlasts the run. A table with no log has no sink."""
    if not table.log_version:
        return run.staging
    return f"{run.warehouse.erased}/{run.label}" if run.plan.is_erasure else run.data_folder(table, REVERTED)


def _reverted(run: RunContext, table: Table, removal: Removal) -> TableIngest:
    stored, found = run.base.stored(table), _taken_from(run, table, MUTATIONS, removal.request.select)
    if table.log_version:
        found = replace(found, edits=found.edits | {REVERTED.name: Edit(found.reverted)})
    if found.last_time < stored.watermark and stored.provenance.snapshot_until is None:
        return found
    return replace(found, remainder=_remainder(run, table, found.deleted))


def _erased(run: RunContext, table: Table, erasure: Erasure) -> TableIngest:
    found = _whole_history(run, table, erasure)
    for output in (MUTATIONS, REVERTED):
        found += _taken_from(run, table, output, erasure.select)
    earlier = blank_earlier(run, table, bytes.fromhex(erasure.partition), found.reverted)
    return replace(found, edits=found.edits | {RETRACTED.name: earlier})


def _taken_from(
    run: RunContext, table: Table, output: Output, select: Callable[[list[FileScan]], list[FileScan]]
) -> TableIngest:
    stored, keys_only = run.base.stored(table), run.plan.is_erasure
    ref, new_file = stored.outputs.get(output.name), _new_file(run, table)
    files = select(run.warehouse.files_of(ref, output.fields(table, ref, stored.options).arrow))
    keys = (value_field(column) for column in table.all_columns if column.is_key)
    kept = [*(name for name in header(table).names if name != "deferred"), *keys] if keys_only else None
    folder, by = run.data_folder(table, output), pa.scalar(run.id, pa.int32())

    def take(own: list[FileScan]) -> TableIngest:
        found, deletes = _NOTHING, list[DeleteFile]()
        with new_file() as staged:
            for file in own:
                positions = [NO_INDEXES]
                for rows in file.read([*(kept or file.schema.names), POSITION]):
                    positions.append(numbers(rows[POSITION]))
                    if len(rows := rows.filter(numbers(rows["op"]) != Op.WATERMARK)):
                        staged.write(rows.append_column(REVERTED_BY, pa.repeat(by, len(rows))))
                        found += _extent(rows)
                deletes += deletes_at(file.location, np.concatenate(positions), folder)
        return replace(found, reverted=staged.written, edits={output.name: Edit([], deletes)})

    return sum(scan_each(run.executors, files, take), _NOTHING)


def _new_file(run: RunContext, table: Table) -> Callable[[], MutationFile]:
    schema = reverted_fields(table, run.base.stored(table).reverted).arrow
    return partial(MutationFile, _staged_folder(run, table), "reverted", schema)


def _extent(rows: pa.RecordBatch) -> TableIngest:
    time, epoch = numbers(rows["time"]), numbers(rows["epoch"])
    return TableIngest(len(rows), int(time.min()), int(epoch.min()), last_time=int(time.max()))


def _whole_history(run: RunContext, table: Table, erasure: Erasure) -> TableIngest:
    """The history table outlives the mutations, so each epoch gets a change before any version."""
    values, version = key_values(table, table.current.columns, erasure.key), len(table.versions) - 1
    row = {value_field(column): values[column.name] for column in table.current.partition_key} | {
        "token": erasure.token,
        "partition": bytes.fromhex(erasure.partition),
        **dict.fromkeys(("start", "time"), MIN_MICROS),
        **dict.fromkeys(("tiebreak", "run", "statement", "ordinal", "ttl"), 0),
        "version": version,
        "settled": False,
        "op": Op.PARTITION_DELETE,
        "origin": Origin.SNAPSHOT,  # which is never logged
        REVERTED_BY: run.id,
    }
    each = [row | {"epoch": epoch} for epoch in range(table.current.epoch + 1)]
    with _new_file(run, table)() as staged:
        staged.write(rows := pa.RecordBatch.from_pylist(each, reverted_schema(table)))
    return replace(_extent(rows), reverted=staged.written)


def _remainder(run: RunContext, table: Table, deleted: list[DeleteFile]) -> Remainder:
    stored = run.base.stored(table)

    def latest(own: list[FileScan]) -> tuple[int, int]:
        logged = snapshot = BEGINNING
        for rows in (batch for file in own for batch in file.read(["time", "version", "origin"])):
            time = numbers(rows["time"])
            counts = is_logged(table, rows) & (time <= stored.watermark) & ~is_implausibly_old(time)
            logged = int(time.max(where=counts, initial=logged))
            snapshot = int(time.max(where=numbers(rows["origin"]) == Origin.SNAPSHOT, initial=snapshot))
        return logged, snapshot

    files = run.warehouse.files_of(stored.writes, mutation_fields(table, stored.writes).arrow, less=deleted)
    watermark, snapshot = map(max, zip(*scan_each(run.executors, files, latest), strict=True))
    return Remainder(watermark, None if snapshot == BEGINNING else snapshot)


def _other_pending(
    run: RunContext, table: Table, pending: PendingRows, removal: Removal
) -> PendingRows | None:
    schema, request = pending_schema(table), removal.request

    def others(_: int, batches: Batches) -> Iterator[pa.RecordBatch]:
        return (batch.filter(~request.includes(batch)) for batch in batches)

    rows = run.executors.spark.read_files(schema, pending.files())
    return stored_pending(run, table, rows.transform(others, schema))
