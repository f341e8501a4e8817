"""Retention and file compaction for one table. What is not yet published when it is killed is undone."""

import secrets
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cdclog.cql.schema.model import Table
from cdclog.engine.log_schema import WRITETIME
from cdclog.execution.spark import SparkDataset, SparkExecutor
from cdclog.iceberg import procedures
from cdclog.iceberg.data_files import log_fields
from cdclog.iceberg.manifests import Change
from cdclog.iceberg.predicates import FILE, POSITION
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.table import NONCE_PROPERTY, IcebergTable, Parent
from cdclog.maintenance.retention import Retention
from cdclog.pipeline.log_files import LOG_POSITIONS, write_deletes
from cdclog.pipeline.outputs import LOG, MUTATIONS, Output, outputs_of
from cdclog.warehouse import Warehouse


class TableMaintenance:
    def __init__(self, executor: SparkExecutor, warehouse: Warehouse, table: Table, dry_run: bool) -> None:
        self._executor, self._warehouse, self._table, self._dry_run = executor, warehouse, table, dry_run
        self._stored = warehouse.state.published().stored(table)
        self._tables: dict[Output, IcebergTable] = {}
        for output, ref in outputs_of(self._stored):
            self._tables[output] = IcebergTable(executor.session, ref.identifier)
            self._tables[output].require(self._parent(ref))
        # Whoever is reading now keeps their snapshot until the next maintenance.
        self._snapshots = {iceberg: procedures.snapshot_times(iceberg) for iceberg in self._tables.values()}
        if not dry_run:
            self._undo_interrupted()
            self._rename_reserved_columns()

    def _parent(self, ref: SnapshotRef) -> Parent:
        return Parent(self._warehouse.identity.id, ref, self._stored.in_maintenance)

    def _undo_interrupted(self) -> None:
        if not self._stored.in_maintenance:
            return
        self._record()  # fences out a publisher, whose commit this could otherwise undo
        id_, fence = self._warehouse.identity.id, self._warehouse.state.require_unchanged
        outputs = {o.name: self._tables[o].restore(ref, id_, fence) for o, ref in outputs_of(self._stored)}
        self._record(in_maintenance=False, outputs=outputs)

    def _rename_reserved_columns(self) -> None:
        if (log := self._stored.log) and log.has_reserved_names:
            self._record(in_maintenance=True)
            log = self._tables[LOG].commit(Change(log_fields(self._table, log)), self._parent(log), "")
            self._record(in_maintenance=False, outputs=self._stored.outputs | {LOG.name: log})

    def apply_retention(self, last_run: int, cutoff: int) -> int:
        """Returns how many log rows expire."""
        stored = self._stored
        assert stored.log and stored.writes
        mutations = self._tables[MUTATIONS]
        retention = Retention(self._table, mutations.read(stored.writes), last_run, cutoff)
        watermarks = retention.watermarks().localCheckpoint()
        if watermarks.isEmpty():
            return 0
        batches = retention.expired_batches(watermarks)
        log = self._executor.read_table(stored.log, LOG_POSITIONS, (WRITETIME, "<", cutoff + 1))
        expired = log.frame.join(batches, batches.columns, "left_semi").select(FILE, POSITION)
        if self._dry_run:
            return expired.count()
        compacted = {
            "compaction_watermark": max(stored.compaction_watermark, cutoff),
            "compacted_run": max(stored.compacted_run, retention.last_compacted_run(watermarks)),
            "compacted_epoch": self._table.current.epoch,
            "truncated_until": max(stored.truncated_until, retention.last_truncated(watermarks)),
        }
        self._record(in_maintenance=True, needs_maintenance=True)
        nonce = secrets.token_hex(6)
        self._delete_from_log(stored.log, expired.localCheckpoint(), nonce)
        mutations.overwrite(retention.remaining_writes(watermarks, stored.writes.rows), stored.writes, nonce)
        self._record_outputs(nonce, **compacted)
        return stored.log.rows - self._stored.outputs[LOG.name].rows

    def _delete_from_log(self, ref: SnapshotRef, rows: DataFrame, nonce: str) -> None:
        """A file that loses all its rows is dropped, and the others get position deletes."""
        log = self._tables[LOG]
        sizes = procedures.data_files(log).select(F.col("file_path").alias(FILE), "record_count")
        counts = rows.groupBy(FILE).count().join(sizes, FILE, "inner")
        whole = counts.where(F.col("count") == F.col("record_count")).select(FILE).localCheckpoint()
        rest = SparkDataset(rows.join(F.broadcast(whole), FILE, "left_anti"))
        deletes = write_deletes(rest, f"{self._warehouse.storage}/{ref.folder}/data")
        change = Change(log_fields(self._table, ref), deletes=deletes, summary={NONCE_PROPERTY: nonce})
        log.commit(change, self._parent(ref), "")
        log.remove_files({row[FILE] for row in whole.collect()}, nonce)

    def compact(self) -> tuple[int, int]:
        """Returns how many files are compacted, and how many snapshots removed."""
        if not self._stored.needs_maintenance:
            return 0, 0
        snapshots = sum(len(made[:-1]) for made in self._snapshots.values())
        if self._dry_run:
            return sum(map(procedures.small_files, self._snapshots)), snapshots
        self._record(in_maintenance=True)
        files = sum(procedures.compact(iceberg, output.order) for output, iceberg in self._tables.items())
        self._record_outputs()
        for iceberg, made in self._snapshots.items():
            procedures.expire_snapshots(iceberg, before_millis=max(made, default=0))
        has_old = any(len(procedures.snapshot_times(iceberg)) > 1 for iceberg in self._snapshots)
        self._record_outputs(needs_maintenance=has_old)
        return files, snapshots

    def _record_outputs(self, nonce: str | None = None, **changes: Any) -> None:
        outputs = {o.name: self._tables[o].maintained(ref, nonce) for o, ref in outputs_of(self._stored)}
        self._record(in_maintenance=False, outputs=outputs, **changes)

    def _record(self, **changes: Any) -> None:
        self._stored = replace(self._stored, **changes)
        state = self._warehouse.state
        state.publish(state.published().with_stored(self._table, self._stored))
