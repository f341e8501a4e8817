"""Upkeep: retention, compaction, and the removal of old snapshots, dropped tables and abandoned staging."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from pyarrow import fs

from cdclog import times
from cdclog.cql.schema import Table
from cdclog.locations import filesystem, remove_folder
from cdclog.pipeline.events.holds import last_foldable_run
from cdclog.pipeline.failures import explained
from cdclog.pipeline.past import Past
from cdclog.pipeline.publish import finish_interrupted
from cdclog.pipeline.run import Run
from cdclog.store.runs import Runs
from cdclog.store.warehouse import Warehouse

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_LONGEST_AUDIT = 86_400 * times.SECOND

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableUpkeep:
    expired_rows: int = 0
    compacted_files: int = 0
    removed_snapshots: int = 0


@dataclass(frozen=True)
class ExpireSummary:
    """What was removed or, in a dry run, would be."""

    dry_run: bool
    tables: dict[str, TableUpkeep] = field(default_factory=dict)
    dropped_tables: int = 0  # Iceberg tables
    abandoned_runs: list[int] = field(default_factory=list)


def expire(warehouse: Warehouse, dry_run: bool) -> ExpireSummary:
    with _alone(warehouse, dry_run), explained(warehouse):
        if not dry_run:
            finish_interrupted(warehouse)
        upkeep = _Upkeep(warehouse, dry_run, times.now())
        published = warehouse.published()
        tables = {name: upkeep.table(table) for name, table in sorted(published.schema.tables.items())}
        if published.retired and not dry_run:
            upkeep.purge(published.retired)
        return ExpireSummary(dry_run, tables, len(published.retired), _clear_staging(warehouse, dry_run))


@contextmanager
def _alone(warehouse: Warehouse, dry_run: bool) -> Iterator[None]:
    """Hold the lock, at a moment when no scheduled run is between its stages."""
    awaited = None
    while True:
        with warehouse.locked():
            if dry_run or not (in_flight := Runs(warehouse).in_flight()):
                yield
                return
        if awaited != in_flight[0].id:
            awaited = in_flight[0].id
            logger.info("Waiting for run %d, which Airflow has under way", awaited)
        time.sleep(2)


@dataclass
class _Upkeep:
    warehouse: Warehouse
    dry_run: bool
    now: int

    @cached_property
    def spark(self) -> SparkSession:
        from cdclog.pipeline.spark import session

        return session(self.warehouse)

    def table(self, table: Table) -> TableUpkeep:
        stored, ttl = (
            self.warehouse.published().stored(table),
            table.log_version.cdc.ttl if table.log_version else 0,
        )
        cutoff = self.now - ttl * times.SECOND
        last_run = Runs(self.warehouse).last_published_by(cutoff) if ttl and stored.writes else None
        if last_run is not None:
            last_run = last_foldable_run(Past(self.warehouse, table, stored), last_run)
        if last_run is None and not stored.needs_upkeep:
            return TableUpkeep()
        from cdclog.pipeline.table_upkeep import TableKeeper

        logger.info("%s %s", "Examining" if self.dry_run else "Tidying", table.full_name)
        keeper = TableKeeper(self.spark, self.warehouse, table, self.dry_run)
        expired = 0 if last_run is None else keeper.apply_retention(last_run, cutoff)
        return TableUpkeep(expired, *keeper.tidy())

    def purge(self, identifiers: tuple[str, ...]) -> None:
        from cdclog.store.iceberg import IcebergTable

        for identifier in identifiers:
            IcebergTable(self.spark, identifier).purge()
        self.warehouse.publish(replace(self.warehouse.published(), retired=()))


def _clear_staging(warehouse: Warehouse, dry_run: bool) -> list[int]:
    names, runs = _names_in(warehouse.staging), Runs(warehouse)
    wanted = {record.id for record in (*runs.in_flight(), runs.unfinished()) if record}
    abandoned = sorted({int(name) for name in names if name.isdecimal()} - wanted)
    for id_ in () if dry_run else abandoned:
        run = Run(warehouse, id_)
        run.forget("plan")
        remove_folder(run.staging)
        if not ((record := runs.get(id_)) and record.is_decided):
            remove_folder(run.rejects)
    if not dry_run:
        _clear_waiting(warehouse)
        for started in filter(str.isdecimal, _names_in(warehouse.audit_staging)):
            if int(started) < times.now() - _LONGEST_AUDIT:
                remove_folder(f"{warehouse.audit_staging}/{started}")
    return abandoned


def _clear_waiting(warehouse: Warehouse) -> None:
    """Each run that changes a table's waiting rows writes them anew."""
    wanted = {stored.waiting.folder for stored in warehouse.published().tables.values() if stored.waiting}
    for name in _names_in(warehouse.waiting):
        if (folder := f"{warehouse.waiting}/{name}") not in wanted:
            remove_folder(folder)


def _names_in(folder: str) -> list[str]:
    system, path = filesystem(folder)
    return [info.base_name for info in system.get_file_info(fs.FileSelector(path, allow_not_found=True))]
