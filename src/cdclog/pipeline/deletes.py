"""Finds the published rows that a run replaces, and writes Iceberg's position deletes."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Table
from cdclog.cql.values.timeuuids import MIN_MICROS
from cdclog.engine.columnar.arrays import Ints, joined
from cdclog.engine.log_schema import STREAM_ID, TIME, WRITETIME
from cdclog.engine.ring.generations import Interval
from cdclog.execution.base import Batches, Dataset
from cdclog.execution.selection import is_small
from cdclog.execution.shuffle import scan_tasks
from cdclog.iceberg.data_files import POSITION_DELETES, deletes_writer, log_fields
from cdclog.iceberg.file_scan import RowFilter
from cdclog.iceberg.manifests import DeleteFile, Manifest, NewFile
from cdclog.iceberg.predicates import FILE, POSITION, matches
from cdclog.iceberg.refs import SnapshotRef
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.outputs import LOG

LOG_BATCH = pa.schema(
    {
        STREAM_ID: pa.binary(),
        WRITETIME: pa.timestamp("us", "UTC"),
        TIME: pa.string(),
    }
)
_DELETES_PER_BATCH = 65_536  # each repeats its file's path
POSITIONS = pa.schema({FILE: pa.string(), POSITION: pa.int64()})
LOG_POSITIONS = pa.schema([*LOG_BATCH, *POSITIONS])  # what is read of a log to find a CDC batch's rows


def superseded(
    run: RunContext, table: Table, interval: Interval, retractions: Manifest, since: int = MIN_MICROS
) -> list[DeleteFile]:
    """Deletes the published rows that are retracted, and those that a restatement moves to other streams.

    None of them is older than `since`.
    """
    stored = run.base.stored(table)
    if not stored.log or run.restarts_log(table) or (not retractions and stored.restate_from is None):
        return []
    since = max(since, MIN_MICROS)  # No row is older, and Spark overflows on far less.
    if stored.restate_from is None and is_small(sum(file.size for file in retractions)):
        return _looked_up(run, table, stored.log, retractions, since)
    executor, time = run.executors.spark, WRITETIME
    log = executor.read_table(stored.log, LOG_POSITIONS, (time, ">=", since))
    retracted = executor.read_files(LOG_BATCH, (file.location for file in retractions))
    rows = log.join(retracted, LOG_BATCH.names, "left_semi")
    if stored.restate_from is not None:
        first = max(stored.restate_from, MIN_MICROS)
        moved = log.where((time, ">=", max(first, interval.begin)), (time, "<", interval.end))
        rows = rows.where((time, "<", first)).union(moved)
    return write_deletes(rows, run.data_folder(table, LOG))


def _looked_up(
    run: RunContext, table: Table, log: SnapshotRef, retractions: Manifest, since: int
) -> list[DeleteFile]:
    """Each task is given all the retractions, so a late write costs no join and no shuffle."""
    retracted = pa.concat_batches(
        [*run.executors.local.read_files(LOG_BATCH, (f.location for f in retractions))]
    )
    keys, times, folder = _batch_keys(retracted), retracted[WRITETIME].unique(), run.data_folder(table, LOG)
    at_those_times = RowFilter([WRITETIME], lambda batch: matches(batch[WRITETIME], "in", times))
    files = run.warehouse.files_of(log, log_fields(table, log).arrow, (WRITETIME, ">=", since))
    tasks = scan_tasks(
        [replace(file, row_filter=at_those_times) for file in files], run.executors.spark.cores
    )

    def delete(task: int) -> list[DeleteFile]:
        found = (batch for file in tasks[task] for batch in file.read(LOG_POSITIONS.names))
        rows = (
            batch.filter(matches(_batch_keys(batch), "in", keys)).select(POSITIONS.names) for batch in found
        )
        return list(_write(folder, task, rows))

    return [file for own in run.executors.spark.map(delete, range(len(tasks))) for file in own]


def _batch_keys(rows: pa.RecordBatch) -> pa.Array:
    return joined(rows[STREAM_ID], rows[TIME].cast(pa.binary()))


def write_deletes(rows: Dataset, folder: str) -> list[DeleteFile]:
    """Takes rows with their positions."""
    return rows.select(FILE, POSITION).sort(FILE, [FILE, POSITION]).collect(partial(_write, folder))


def deletes_at(data_file: str, positions: Ints, folder: str) -> list[DeleteFile]:
    """One file, if there is any position. They must be in order."""
    parts = np.split(positions, range(_DELETES_PER_BATCH, len(positions), _DELETES_PER_BATCH))
    return list(
        _write(folder, 0, (pa.record_batch({FILE: pa.repeat(data_file, len(p)), POSITION: p}) for p in parts))
    )


def _write(folder: str, task: int, batches: Batches) -> Iterator[DeleteFile]:
    """Each data file gets its own, so a reader opens only those."""
    for data_file, parts in itertools.groupby(_by_file(batches), key=lambda part: part[0]):
        with NewFile(folder, f"deletes-{task}") as sink, deletes_writer(sink) as writer:
            for _, part in parts:
                writer.write_batch(part.rename_columns(POSITION_DELETES.names).cast(POSITION_DELETES))
        yield DeleteFile(sink.written, data_file)


def _by_file(batches: Batches) -> Iterator[tuple[str, pa.RecordBatch]]:
    for batch in batches:
        for path in batch[FILE].unique():
            yield path.as_py(), batch.filter(pc.equal(batch[FILE], path))
