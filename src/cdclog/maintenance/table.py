"""The upkeep of one table's log and stored writes. What is not yet published when it is killed is undone."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.execution.spark_session import column, task_count
from cdclog.iceberg import procedures
from cdclog.iceberg.data_files import log_fields
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.table import Change, IcebergTable, Parent
from cdclog.maintenance.retention import Retention
from cdclog.pipeline.position_deletes import POSITION, by_location, write_deletes
from cdclog.warehouse import Warehouse

_LOG_ORDER = [
    log_schema.GENERATION,
    log_schema.STREAM_ID,
    log_schema.WRITETIME,
    log_schema.TIME,
    log_schema.SEQUENCE,
]
_GROUP = [log_schema.WRITETIME, log_schema.TIME]


class TableMaintenance:
    def __init__(self, spark: SparkSession, warehouse: Warehouse, table: Table, dry_run: bool) -> None:
        self._spark, self._warehouse, self._table, self._dry_run = spark, warehouse, table, dry_run
        self._stored = warehouse.state.published().stored(table)
        self._log = IcebergTable(spark, self._stored.log.identifier) if self._stored.log else None
        self._writes = IcebergTable(spark, self._stored.writes.identifier) if self._stored.writes else None
        self._orders = {t: order for t, order in ((self._log, _LOG_ORDER), (self._writes, ["token"])) if t}
        for pin in self._stored.pins:
            IcebergTable(spark, pin.identifier).require(self._parent(pin))
        # Whoever is reading now keeps their snapshot until the next upkeep.
        self._snapshots = {iceberg: procedures.snapshot_times(iceberg) for iceberg in self._orders}
        if not dry_run:
            self._undo_interrupted()

    def _parent(self, pin: SnapshotRef) -> Parent:
        return Parent(self._warehouse.identity.id, pin, self._stored.in_upkeep)

    def _undo_interrupted(self) -> None:
        if not self._stored.in_upkeep:
            return
        self._record()  # fences out a publisher, whose commit this could otherwise undo
        for pin in self._stored.pins:
            IcebergTable(self._spark, pin.identifier).restore(pin, self._warehouse.identity.id)
        if self._log and (log := self._stored.log):
            # Format 1 may have kept a column under a name that Iceberg reserves, and so cannot read.
            fields = log_fields(self._table, self._stored)
            if json.loads(fields.iceberg) != json.loads(log.schema):
                self._log.commit(Change(fields), self._parent(log), "")
        self._record_pins()

    def apply_retention(self, last_run: int, cutoff: int) -> int:
        """Returns how many log rows expire."""
        stored = self._stored
        assert self._log and self._writes and stored.log and stored.writes
        retention = Retention(self._table, self._writes.read(stored.writes), last_run, cutoff)
        horizons = retention.horizons().localCheckpoint()
        if horizons.isEmpty():
            return 0
        log = self._log.read(stored.log).select(*map(column, _GROUP), *POSITION)
        expired = log.join(retention.expired_groups(horizons), _GROUP, "left_semi")
        if self._dry_run:
            return expired.count()
        folded = {
            "horizon": max(stored.horizon, cutoff),
            "folded_run": max(stored.folded_run, retention.last_folded_run(horizons)),
            "folded_epoch": self._table.current.epoch,
            "truncated_until": max(stored.truncated_until, retention.last_truncated(horizons)),
        }
        self._record(in_upkeep=True, needs_upkeep=True)
        deletes = write_deletes(expired, f"{self._warehouse.storage}/{stored.log.folder}/data")
        change = Change(log_fields(self._table, stored), deletes=by_location(deletes))
        left = self._log.commit(change, self._parent(stored.log), "").rows
        remaining = retention.remaining_writes(horizons, task_count(self._spark, stored.writes.rows))
        remaining.writeTo(self._writes.name).overwrite(F.lit(True))
        self._record_pins(**folded)
        return stored.log.rows - left

    def tidy(self) -> tuple[int, int]:
        """Returns how many files are compacted, and how many snapshots removed."""
        if not self._stored.needs_upkeep:
            return 0, 0
        snapshots = sum(len(made[:-1]) for made in self._snapshots.values())
        if self._dry_run:
            return sum(map(procedures.small_files, self._orders)), snapshots
        self._record(in_upkeep=True)
        files = sum(procedures.compact(iceberg, order) for iceberg, order in self._orders.items())
        self._record_pins()
        for iceberg, made in self._snapshots.items():
            procedures.expire_snapshots(iceberg, before_millis=max(made, default=0))
        self._record_pins(needs_upkeep=any(len(procedures.snapshot_times(t)) > 1 for t in self._orders))
        return files, snapshots

    def _record_pins(self, **changes: Any) -> None:
        pins = {"log": self._log and self._log.pin(), "writes": self._writes and self._writes.pin()}
        self._record(in_upkeep=False, **pins, **changes)

    def _record(self, **changes: Any) -> None:
        self._stored = replace(self._stored, **changes)
        with self._warehouse.state.transaction():
            self._warehouse.state.publish(
                self._warehouse.state.published().with_stored(self._table, self._stored)
            )
