"""Computes both tables in the tasks that compute the last generation's log, from the same history.

Those see every mutation of their partitions. The published rows that they may replace reach them through the
same shuffle, as keys and positions.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import NO_INDEXES, Ints, numbers
from cdclog.engine.materialized.restatement import (
    CurrentRestatement,
    HistoryRestatement,
    PublishedRows,
    key_hashes,
    partition_ids,
)
from cdclog.engine.materialized.schema import EXPIRES_AT, TOKEN, VALID_FROM, VALID_TO, to_times, to_timestamps
from cdclog.engine.reconcile.chunking import ReconciledChunk
from cdclog.execution.base import Batches, Dataset, Executor
from cdclog.execution.key_search import Keys, bloom_filters
from cdclog.execution.shuffle import Scan, scan_tasks
from cdclog.iceberg.data_files import POSITION_DELETES, deletes_writer
from cdclog.iceberg.file_scan import FileScan, where
from cdclog.iceberg.manifests import DataFile, DeleteFile
from cdclog.iceberg.predicates import POSITION
from cdclog.iceberg.task_file import TaskFile
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.deletes import deletes_at
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.pipeline.materialized.published import PublishedTable
from cdclog.pipeline.materialized.refresh import Refresh, RowsManifest
from cdclog.pipeline.outputs import CURRENT, HISTORY, materialized_for
from cdclog.times import FOREVER

_MOST_SHARED_DELETES = 10_000  # for one data file
_SENT = ("token", "output", "file", "position", "partition", "key", "start", "end")


def expired_tokens(run: RunContext, table: Table, refresh: Refresh) -> list[Keys]:
    """Those of the partitions that have a row to refresh, though they have no new write."""
    if not refresh.expired:
        return []
    files = PublishedTable.of(run, table, CURRENT, refresh).files(run, (EXPIRES_AT, "<", run.plan.time + 1))
    return [Keys(files, [TOKEN], lambda batch: numbers(batch[TOKEN]))]


@dataclass(frozen=True)
class _Target:
    """One of the two tables."""

    published: PublishedTable
    files: list[FileScan]  # that may have rows to replace
    schema: pa.Schema
    folder: str
    deletes_folder: str

    def new_file(self, name: str) -> TaskFile:
        table = self.published.new.table
        return TaskFile(
            self.folder, name, lambda sink: self.published.output.writer(sink, table, self.schema)
        )


class _RowFiles(ExitStack):
    """Rows without an end get a file of their own. Later runs replace them, and seldom read the others."""

    def __init__(self, target: _Target, name: str) -> None:
        super().__init__()
        self._files = [self.enter_context(target.new_file(f"{name}-{kind}")) for kind in ("open", "ending")]
        self._end, self.first_end = target.published.output.time_column, FOREVER

    def write(self, rows: pa.RecordBatch) -> None:
        ends = to_times(rows[self._end])
        self.first_end = min(self.first_end, int(ends.min(initial=FOREVER)))
        for file, chosen in zip(self._files, (ends == FOREVER, ends < FOREVER), strict=True):
            file.write(rows if chosen.all() else rows.take(np.flatnonzero(chosen)))

    @property
    def written(self) -> list[DataFile]:
        return [written for file in self._files for written in file.written]


@dataclass(frozen=True)
class Materializer:
    """What every task needs."""

    run: int
    now: int
    refresh: Refresh
    targets: list[_Target]

    @classmethod
    def of(
        cls, run: RunContext, table: Table, ingested: TableIngest, refresh: Refresh, expired: list[Keys]
    ) -> Materializer:
        stored, options = run.base.stored(table), run.plan.options_of(table)
        tables = [PublishedTable.of(run, table, output, refresh) for output in materialized_for(options)]
        new = Keys(ingested.changes(table, stored))
        changed = [new, *expired] if any(published.ref for published in tables) else []
        [tokens] = bloom_filters(run.executors, ingested.rows + refresh.expired, changed)

        def target(published: PublishedTable) -> _Target:
            output, since = published.output, min(ingested.first_start, refresh.rebuilds_history_from)
            is_history, folder = output is HISTORY, run.data_folder(table, output)
            files = published.files(run, *([(VALID_TO, "not <", since)] if is_history else []))
            if not (is_history and refresh.rebuilds_history_from < FOREVER):
                files = where(files, (TOKEN, "in", tokens))
            schema = output.fields(table, stored.outputs.get(output.name), options).arrow
            return _Target(
                published,
                files,
                schema,
                folder,
                run.staging if is_history and refresh.rewrites_history else folder,
            )

        return cls(run.id, run.plan.time, refresh, list(map(target, tables)))

    @property
    def published(self) -> list[Scan]:
        return [
            Scan(file, partial(self._published_rows, output, number))
            for output, target in enumerate(self.targets)
            for number, file in enumerate(target.files)
        ]

    def _published_rows(self, output: int, number: int, file: FileScan) -> Batches:
        published = self.targets[output].published
        schema = published.new
        if published.output is CURRENT:
            batches: Batches = file.read([TOKEN, EXPIRES_AT, POSITION])
        else:
            batches = (self._truncated(published, rows) for rows in published.read(file, keys_only=True))
        for rows in batches:
            tokens, end = numbers(rows[TOKEN]), to_times(rows[published.output.time_column])
            start = key = np.zeros(len(rows), np.int64)
            if published.output is CURRENT:
                partition = partition_ids(tokens, schema.table.current.epoch)
            else:
                partition = partition_ids(tokens, published.epochs(start := to_times(rows[VALID_FROM])))
                key = key_hashes(schema, partition, {c.id: schema.plain(rows, c) for c in schema.key})
            place = np.full(len(rows), output), np.full(len(rows), number), numbers(rows[POSITION])
            yield pa.record_batch([tokens, *place, partition, key, start, end], _SENT)

    def _truncated(self, published: PublishedTable, rows: pa.RecordBatch) -> pa.RecordBatch:
        """A TRUNCATE ends versions where they lie, as the mutations behind them may be gone."""
        if published.truncations == self.refresh.truncations:
            return rows
        start = to_times(rows[VALID_FROM])
        epoch_end = np.array([*self.refresh.truncations, FOREVER])[published.epochs(start)]
        end = np.minimum(to_times(rows[VALID_TO]), epoch_end)
        return rows.set_column(rows.schema.get_field_index(VALID_TO), VALID_TO, to_timestamps(end)).filter(
            start < end
        )

    def passing(
        self, task: int, chunks: Iterable[ReconciledChunk], sent: Batches, written: dict[str, RowsManifest]
    ) -> Iterator[ReconciledChunk]:
        """Writes the rows of each chunk, and passes it on. Fills in `written` after the last."""
        sent = list(sent)
        columns = {
            name: np.concatenate([NO_INDEXES, *(numbers(b[name]) for b in sent)]) for name in _SENT[1:]
        }
        own = [
            {name: c[columns["output"] == n] for name, c in columns.items()} for n in range(len(self.targets))
        ]
        restatements = [
            self._restatement(target, PublishedRows(*(rows[name] for name in _SENT[4:])))
            for target, rows in zip(self.targets, own, strict=True)
        ]
        with ExitStack() as stack:
            files = [stack.enter_context(_RowFiles(target, f"rows-{task:05}")) for target in self.targets]
            for chunk in chunks:
                for restatement, file in zip(restatements, files, strict=True):
                    for rows in restatement.rows(chunk):
                        file.write(rows)
                yield chunk
        for target, restatement, file, places in zip(self.targets, restatements, files, own, strict=True):
            gone = restatement.replaced()
            deletes = _write_deletes(target, task, places["file"][gone], places["position"][gone])
            written[target.published.output.name] = RowsManifest(file.written, deletes, [], [file.first_end])

    def _restatement(self, target: _Target, rows: PublishedRows) -> CurrentRestatement | HistoryRestatement:
        schema, refresh = target.published.new, self.refresh
        if target.published.output is CURRENT:
            return CurrentRestatement(schema, self.run, rows, self.now, refresh.rebuilds_current)
        bounds = refresh.truncations, refresh.history_since, refresh.rebuilds_history_from
        return HistoryRestatement(schema, self.run, rows, *bounds)

    def copies(
        self, run: RunContext, executor: Executor[Dataset], replaced: list[DeleteFile]
    ) -> RowsManifest:
        """Of the published rows of the history table that stay."""
        target, deletes = self.targets[-1], [entry.file.location for entry in replaced]
        files = [replace(file, deletes=[*file.deletes, *deletes]) for file in target.published.files(run)]
        tasks = scan_tasks(files, executor.cores)

        def copy(task: int) -> list[DataFile]:
            with _RowFiles(target, f"copies-{task:05}") as copies:
                for rows in (rows for file in tasks[task] for rows in target.published.read(file)):
                    copies.write(self._truncated(target.published, rows).drop_columns(POSITION))
            return copies.written

        return RowsManifest(copies=[f for own in executor.map(copy, range(len(tasks))) for f in own])


def _write_deletes(target: _Target, task: int, files: Ints, positions: Ints) -> list[DeleteFile]:
    """Data files that lose few rows share a delete file, as a small run's keys are spread over them all."""
    order, folder, written = arrays.order_by(files, positions), target.deletes_folder, list[DeleteFile]()
    with TaskFile(folder, f"deletes-{task:05}", partial(deletes_writer, is_shared=True)) as shared:
        for own in (order[part] for part in arrays.run_slices(files[order])):
            path = target.files[files[own[0]]].location
            if len(own) > _MOST_SHARED_DELETES:
                written += deletes_at(path, positions[own], folder)
            else:
                shared.write(pa.record_batch([pa.repeat(path, len(own)), positions[own]], POSITION_DELETES))
    return [*written, *(DeleteFile(file, None) for file in shared.written)]
