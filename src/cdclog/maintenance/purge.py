"""Makes what a table no longer shows leave its files: deleted rows, and every older snapshot."""

import logging
import re
from collections.abc import Iterator

from pyiceberg.table import FileScanTask, StaticTable

from cdclog.cql.schema.model import Table
from cdclog.execution.selection import Executors
from cdclog.filesystem import files_below, remove_file
from cdclog.iceberg import procedures
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.scan import open_table
from cdclog.maintenance.compaction import Compaction
from cdclog.maintenance.table import TableMaintenance
from cdclog.pipeline.checkpoint import remove_checkpoints
from cdclog.pipeline.outputs import outputs_of

# Data, delete and manifest files, and Hadoop's checksums of them. A metadata file holds no value.
_FILE = re.compile(r"(.*/)\.?([^/]*\.(?:parquet|avro))(?:\.crc)?")

logger = logging.getLogger(__name__)


def purge(executors: Executors, table: Table) -> None:
    """Call this under the lock, with no run unfinished. If it is killed, the next call finishes the job."""
    logger.info("Purging the files of %s", table.full_name)
    _Purge(executors.spark, executors.warehouse, table, dry_run=False).run()


class _Rewrite(Compaction):
    """Of each file that has a deleted row."""

    def _is_wasteful(self, task: FileScanTask) -> bool:
        return bool(task.delete_files)

    @property
    def _backfill(self) -> list[tuple[int, int]]:
        return []


class _Purge(TableMaintenance):
    def run(self) -> None:
        self._record(in_maintenance=True, needs_purge=True, checkpoint=None)
        remove_checkpoints(self._warehouse, self._table)
        self._executor.concurrently(self._rewrite, self._compactions(_Rewrite))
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
