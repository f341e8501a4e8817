"""Merges an output's small files, and rewrites those with many deletes.

Iceberg's `rewrite_data_files` would take ten times as long, as it converts every row, and runs wait for this.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.table import FileScanTask, StaticTable

from cdclog.cql.schema.model import Table
from cdclog.execution.external_sort import coalesced, sorted_batches
from cdclog.execution.selection import packed
from cdclog.execution.shuffle import scan_tasks
from cdclog.execution.spark import SparkExecutor
from cdclog.iceberg import procedures, scan
from cdclog.iceberg.manifests import DeleteFile, NewFile
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.table import FILE_BYTES_PROPERTY, IcebergTable
from cdclog.options import TableOptions
from cdclog.pipeline.deletes import deletes_at
from cdclog.pipeline.outputs import Output
from cdclog.times import SECOND
from cdclog.warehouse import Warehouse

# Less than Iceberg's three quarters, by which all that a large run writes would be written again.
_SMALL_SHARE = 1 / 8
_DELETED_SHARE, _MANY_DELETE_FILES = 0.3, 100
_ROW_GROUP_BYTES = 16 * 2**20
_DAY, _DAY_COLUMN = 86_400 * SECOND, "cdc$day"

Edit = Callable[[Output, pa.RecordBatch], pa.RecordBatch]


@dataclass(frozen=True)
class Compaction:
    """Of the files that an output has at a snapshot."""

    warehouse: Warehouse
    table: Table
    output: Output
    iceberg: IcebergTable
    ref: SnapshotRef
    options: TableOptions
    edit: Edit | None = None  # with one, every file is written again

    @cached_property
    def groups(self) -> list[list[FileScanTask]]:
        """Each becomes one file. They go by time, so that retention and late writes can skip most."""
        chosen = sorted(filter(self._is_wasteful, self._files), key=lambda task: self._times(task)[1])
        # Rows that have not ended stay apart, so that a run can skip the files of those that have.
        kinds = ([task for task in chosen if self._has_nulls(task) == kind] for kind in (False, True))
        groups = [
            g for own in kinds for g in packed(own, lambda t: t.file.file_size_in_bytes, self._file_bytes)
        ]
        return [group for group in groups if self.edit or len(group) > 1 or group[0].delete_files]

    def run(self, executor: SparkExecutor) -> int:
        """Returns how many files were replaced."""
        if not self._has_scattered_deletes:
            return self._rewrite(executor)
        self._merge_deletes(executor)
        return replace(self, ref=self.iceberg.maintained(self.ref))._rewrite(executor)

    def _rewrite(self, executor: SparkExecutor) -> int:
        self.iceberg.declare(order := self.output.order)
        if order.day_of and (backfill := self._backfill):
            replaced = procedures.sort_files(self.iceberg, order.day_of, backfill)
            return replaced + replace(self, ref=self.iceberg.maintained(self.ref))._merge(executor)
        return self._merge(executor)

    @property
    def _has_scattered_deletes(self) -> bool:
        """A run's deletes may be for many data files at once, which hides how many rows each has lost."""
        uses = Counter(file.file_path for task in self._files for file in task.delete_files)
        is_shared = max(uses.values(), default=0) > 1
        return is_shared or any(len(task.delete_files) >= _MANY_DELETE_FILES for task in self._files)

    def _merge_deletes(self, executor: SparkExecutor) -> None:
        """Into one file for each data file."""
        files = [file for file in scan.file_scans(self._files, pa.schema([])) if file.deletes]
        tasks, folder = scan_tasks(files, executor.cores), self._folder

        def merge(number: int) -> list[DeleteFile]:
            return [
                d
                for file in tasks[number]
                for d in deletes_at(file.location, file.deleted_positions(), folder)
            ]

        merged = executor.map(merge, range(len(tasks)))
        self.iceberg.replace_deletes(self.ref, [entry for own in merged for entry in own])

    @property
    def _folder(self) -> str:
        return f"{self.warehouse.storage}/{self.ref.folder}/data"

    def _merge(self, executor: SparkExecutor) -> int:
        table, output, folder, edit = self.table, self.output, self._folder, self.edit
        schema, day_of = output.fields(table, self.ref, self.options).arrow, output.order.day_of
        groups = [list(scan.file_scans(group, schema)) for group in self.groups]

        def with_day(batch: pa.RecordBatch) -> pa.RecordBatch:
            return batch.append_column(_DAY_COLUMN, pc.floor_temporal(batch[day_of], unit="day"))

        def merge(number: int) -> list[str]:
            found = (batch for file in groups[number] for batch in file.read())
            rows = filter(len, (edit(output, batch) for batch in found)) if edit else found
            order = [_DAY_COLUMN, *output.order.columns] if day_of else output.order.columns
            in_order = sorted_batches(map(with_day, rows) if day_of else rows, order)
            count = 0
            with NewFile(folder, "merged") as sink, output.writer(sink, table, schema) as writer:
                for batch in coalesced(in_order, lambda batch: batch.nbytes / _ROW_GROUP_BYTES):
                    per_group = len(batch) * _ROW_GROUP_BYTES // batch.nbytes + 1
                    writer.write_batch(batch.select(schema.names), row_group_size=per_group)
                    count += len(batch)
            return [sink.written.location] if count else []

        if old := {file.location for group in groups for file in group}:
            new = [file for own in executor.map(merge, range(len(groups))) for file in own]
            self.iceberg.replace_files(self.ref, old, new)
        return len(old)

    @cached_property
    def _snapshot(self) -> StaticTable:
        return scan.open_table(self.ref, self.warehouse.settings.catalog)

    @cached_property
    def _files(self) -> list[FileScanTask]:
        return list(self._snapshot.scan().plan_files())

    @cached_property
    def _file_bytes(self) -> int:
        return int(self.iceberg.load().properties()[FILE_BYTES_PROPERTY])

    def _is_wasteful(self, task: FileScanTask) -> bool:
        return (
            task.file.file_size_in_bytes < self._file_bytes * _SMALL_SHARE
            or sum(file.record_count for file in task.delete_files) >= task.file.record_count * _DELETED_SHARE
        )

    @property
    def _backfill(self) -> list[tuple[int, int]]:
        """The times of the unsorted files that span over a day, if they are too much to merge into one."""
        unsorted = [task for task in self._files if not task.file.sort_order_id]
        found = [task for task in unsorted if (times := self._times(task))[1] - times[0] > _DAY]
        is_large = sum(task.file.file_size_in_bytes for task in found) > self._file_bytes
        return list(map(self._times, found)) if is_large else []

    @cached_property
    def _time_field(self) -> int:
        return self._snapshot.schema().find_field(self.output.time_column).field_id

    def _has_nulls(self, task: FileScanTask) -> bool:
        return bool((task.file.null_value_counts or {}).get(self._time_field))

    def _times(self, task: FileScanTask) -> tuple[int, int]:
        """A file's first and last timestamp, if it has statistics."""
        column = self._time_field
        bounds = task.file.lower_bounds or {}, task.file.upper_bounds or {}
        first, last = (int.from_bytes(own.get(column, b""), "little", signed=True) for own in bounds)
        return first, last
