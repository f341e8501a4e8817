"""Makes what a table no longer shows leave its files: deleted rows, columns' values and old snapshots."""

import re
import uuid
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from pyiceberg.table import FileScanTask, StaticTable

from cdclog.cql.schema.model import Table
from cdclog.execution.selection import Executors
from cdclog.filesystem import files_below, remove_file, remove_folder
from cdclog.iceberg import procedures
from cdclog.iceberg.data_files import mutations_writer
from cdclog.iceberg.manifests import row_groups
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.scan import open_table
from cdclog.iceberg.task_file import TaskFile
from cdclog.maintenance.column_purge import ColumnPurge
from cdclog.maintenance.compaction import Compaction
from cdclog.maintenance.table import TableMaintenance
from cdclog.pipeline.checkpoint import remove_checkpoints
from cdclog.pipeline.outputs import MUTATIONS, outputs_of
from cdclog.state_store.published import PendingRows

# Data, delete and manifest files, and Hadoop's checksums of them. A metadata file holds no value.
_FILE = re.compile(r"(.*/)\.?([^/]*\.(?:parquet|avro))(?:\.crc)?")


def purge(executors: Executors, table: Table, columns: ColumnPurge | None = None) -> None:
    """Call this under the lock, with no run unfinished. If it is killed, the next call finishes the job."""
    _Purge(executors.spark, executors.warehouse, table, dry_run=False).run(columns)


class _Rewrite(Compaction):
    """Of each file that has a deleted row, or of all if their rows are edited."""

    def _is_wasteful(self, task: FileScanTask) -> bool:
        return bool(self.edit or task.delete_files)

    @property
    def _backfill(self) -> list[tuple[int, int]]:
        return []


class _Purge(TableMaintenance):
    def run(self, columns: ColumnPurge | None) -> None:
        self._record(in_maintenance=True, needs_purge=True, checkpoint=None)
        remove_checkpoints(self._warehouse, self._table)
        rewrites = self._compactions(_Rewrite, columns.rows if columns else None)
        self._executor.concurrently(self._rewrite, rewrites)
        if columns:
            self._record_columns(columns)
        else:
            self._record_outputs()
        for iceberg in self._tables.values():
            procedures.expire_snapshots(iceberg, before_millis=max(procedures.snapshot_times(iceberg)) + 1)
        self._record_outputs()
        for _, ref in outputs_of(self._stored):
            self._remove_unreferenced(ref)
        self._remove_empty_run_folders()
        self._record(needs_purge=False)

    def _rewrite(self, rewrite: Compaction) -> None:
        rewrite.run(self._executor)
        rewrite.iceberg.rewrite_manifests()

    def _record_columns(self, columns: ColumnPurge) -> None:
        """With the outputs, in one publication, as all must have the same placeholders."""
        old = self._stored.pending
        last_run = self._stored.published_run or self._warehouse.state.runs.last_published()
        pending = self._rewrite_pending(old, columns) if old and not columns.is_ignored else None
        self._stored = columns.state(self._stored, last_run)
        self._record_outputs(feed_since=last_run if columns.is_ignored else 0, pending=pending)
        if old:
            remove_folder(old.folder)

    def _rewrite_pending(self, old: PendingRows, columns: ColumnPurge) -> PendingRows:
        folder = f"{old.folder.rpartition('-')[0]}-{uuid.uuid4().hex}"

        def rewrite(location: str) -> None:
            batches = (columns.rows(MUTATIONS, b) for group in row_groups(location) for b in group)
            first = next(batches)
            with TaskFile(folder, "pending", partial(mutations_writer, schema=first.schema)) as file:
                for batch in chain([first], batches):
                    file.write(batch)

        self._executor.map(rewrite, old.files())
        return replace(old, folder=folder)

    def _remove_unreferenced(self, ref: SnapshotRef) -> None:
        """Iceberg's removal of orphans would spare what an attempt has left in the last three days."""
        warehouse, folder = self._warehouse, f"{self._warehouse.storage}/{ref.folder}"
        referenced = _referenced(open_table(ref, warehouse.settings.catalog))
        kept = {location.rpartition(ref.folder)[2] for location in referenced}
        found = list(filter(None, map(_FILE.fullmatch, files_below(folder))))
        warehouse.state.require_unchanged()
        for file in found:
            if file[1] + file[2] not in kept:
                remove_file(folder + file[0])


def _referenced(table: StaticTable) -> Iterator[str]:
    snapshot = table.current_snapshot()
    assert snapshot
    yield snapshot.manifest_list
    for manifest in snapshot.manifests(table.io):
        yield manifest.manifest_path
        yield from (entry.data_file.file_path for entry in manifest.fetch_manifest_entry(table.io))
