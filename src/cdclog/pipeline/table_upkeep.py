"""The upkeep of one table's log and stored writes. A kill between any two steps loses nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from cdclog.cql.schema import Table
from cdclog.log import public
from cdclog.pipeline.retention import Retention
from cdclog.pipeline.spark import task_count
from cdclog.store.iceberg import IcebergTable
from cdclog.store.warehouse import Warehouse

_LOG_ORDER = [public.GENERATION, public.STREAM_ID, public.WRITETIME, public.TIME, public.SEQUENCE]


class TableKeeper:
    def __init__(self, spark: SparkSession, warehouse: Warehouse, table: Table, dry_run: bool) -> None:
        self._spark, self._warehouse, self._table, self._dry_run = spark, warehouse, table, dry_run
        self._stored = warehouse.published().stored(table)
        self._log = IcebergTable(spark, self._stored.log.identifier) if self._stored.log else None
        self._writes = IcebergTable(spark, self._stored.writes.identifier) if self._stored.writes else None
        self._orders = {t: order for t, order in ((self._log, _LOG_ORDER), (self._writes, ["token"])) if t}
        # Whoever is reading now keeps their snapshot until the next upkeep.
        self._snapshots = {iceberg: iceberg.snapshot_times() for iceberg in self._orders}

    def apply_retention(self, last_run: int, cutoff: int) -> int:
        """Returns how many log rows expire."""
        assert self._log and self._writes and self._stored.writes
        retention = Retention(self._table, self._writes.read(), last_run, cutoff)
        horizons = retention.horizons().localCheckpoint()
        if horizons.isEmpty():
            return 0
        groups = retention.expired_groups(horizons)
        expired = self._log.read().join(groups, [public.WRITETIME, public.TIME], "left_semi").count()
        if not self._dry_run:
            # The writes go last: they are how a second attempt finds the log rows.
            self._record(
                horizon=max(self._stored.horizon, cutoff),
                folded_run=max(self._stored.folded_run, retention.last_folded_run(horizons)),
                folded_epoch=self._table.current.epoch,
                needs_upkeep=True,
            )
            self._log.delete(groups)
            remaining = retention.remaining_writes(
                horizons, task_count(self._spark, self._stored.writes.rows)
            )
            remaining.writeTo(self._writes.name).overwrite(F.lit(True))
        return expired

    def tidy(self) -> tuple[int, int]:
        """Returns how many files are compacted, and how many snapshots removed."""
        if not self._stored.needs_upkeep:
            return 0, 0
        snapshots = sum(len(made[:-1]) for made in self._snapshots.values())
        if self._dry_run:
            return sum(iceberg.small_files() for iceberg in self._orders), snapshots
        files = sum(iceberg.compact(order) for iceberg, order in self._orders.items())
        self._record_pins()
        for iceberg, made in self._snapshots.items():
            iceberg.expire_snapshots(before_millis=max(made, default=0))
        self._record_pins(needs_upkeep=any(len(iceberg.snapshot_times()) > 1 for iceberg in self._orders))
        return files, snapshots

    def _record_pins(self, **changes: Any) -> None:
        self._record(log=self._log and self._log.pin(), writes=self._writes and self._writes.pin(), **changes)

    def _record(self, **changes: Any) -> None:
        self._stored = replace(self._stored, **changes)
        self._warehouse.publish(self._warehouse.published().with_stored(self._table, self._stored))
