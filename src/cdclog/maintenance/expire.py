"""`cdclog expire`: retention, compaction, purges, and removing old snapshots and leftovers."""

import logging
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from cdclog import times
from cdclog.cql.schema.model import Table
from cdclog.errors import CdclogError, InputError, PlatformError
from cdclog.execution.errors import explained
from cdclog.execution.selection import Executors
from cdclog.filesystem import names_in, remove_folder
from cdclog.maintenance.column_purge import ColumnPurge
from cdclog.maintenance.redaction import ask_for_redaction, redact
from cdclog.maintenance.reports_and_rejects import expire_reports_and_rejects
from cdclog.options import TableOptions
from cdclog.pipeline.checkpoint import remove_old_checkpoints
from cdclog.pipeline.cleanup import abandoned_runs, clean_up
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.exclusion import refusal, unused_exclusions
from cdclog.pipeline.plan import remember_retention
from cdclog.pipeline.runner import recover, restate
from cdclog.query.time_travel import MutationScan
from cdclog.sinks import offsets
from cdclog.text import counted
from cdclog.warehouse import Warehouse

_LONGEST_AUDIT = 86_400 * times.SECOND

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableUpkeep:
    expired_rows: int = 0
    compacted_files: int = 0
    removed_snapshots: int = 0
    expired_versions: int = 0  # rows of the history table


@dataclass(frozen=True)
class ExpireSummary:
    """What was removed or, in a dry run, would be."""

    dry_run: bool
    tables: dict[str, TableUpkeep] = field(default_factory=dict)
    dropped_tables: int = 0  # Iceberg tables
    abandoned_runs: list[int] = field(default_factory=list)
    expired_reports: int = 0
    expired_rejects: int = 0
    redacted_rejects: int = 0


def expire(
    warehouse: Warehouse, dry_run: bool, forget_sink: str | None = None, forget_consumer: str | None = None
) -> ExpireSummary:
    """One table that fails does not hold up the others."""
    if dry_run and (forget_sink, forget_consumer) != (None, None):
        raise InputError("a dry run cannot forget a sink or a consumer: give one or the other")
    if forget_sink is not None:
        _forget(warehouse, forget_sink)
    if forget_consumer is not None and not warehouse.state.consumers.forget(forget_consumer):
        raise InputError(f"the warehouse has no consumer {forget_consumer}: `cdclog status` lists them")
    with alone(warehouse, dry_run), explained(warehouse):
        if not dry_run:
            recover(warehouse)
            remember_retention(warehouse)
        maintenance = _Maintenance(warehouse, Executors(warehouse), dry_run, times.now())
        published = warehouse.state.published()
        settings, schema = warehouse.settings, published.schema
        for warning in (*settings.unused_table_entries(schema.tables), *unused_exclusions(settings, schema)):
            logger.warning(warning)
        tables, failures = {}, []
        for name, table in sorted(published.schema.tables.items()):
            try:
                with explained(warehouse):
                    tables[name] = maintenance.table(table)
            except CdclogError as error:
                warehouse.state.require_unchanged()
                failures.append(f"{name}: {error}")
        abandoned = abandoned_runs(warehouse)
        if published.retired:
            verb, names = "Would remove" if dry_run else "Removing", ", ".join(published.retired)
            logger.info("%s the Iceberg tables of what was dropped or turned off: %s", verb, names)
        if not dry_run:
            # A table that differs may mean that this database is an old copy, which knows too little.
            remove_leftovers(maintenance.executors, is_current=not failures)
            if not failures and any(own.needs_rebuild for own in warehouse.state.published().tables.values()):
                restate(warehouse)
        tidied = expire_reports_and_rejects(warehouse, maintenance.now, dry_run)
        if not dry_run:
            redact(warehouse)
        if failures:
            raise PlatformError("\n".join([*failures, f"{counted(len(tables), 'other table')} did not fail"]))
        return ExpireSummary(dry_run, tables, len(published.retired), abandoned, *tidied)


def compact_files(warehouse: Warehouse) -> None:
    """The part of `expire` that removes no row, and leaves readers their snapshots for a set time."""
    from cdclog.maintenance.table import TableMaintenance

    with warehouse.locked(), explained(warehouse):
        recover(warehouse)
        published, kept_since = (
            warehouse.state.published(),
            times.now() - warehouse.settings.snapshot_retention,
        )
        for table in published.schema.tables.values():
            if (stored := published.stored(table)).needs_maintenance and stored.restate_from is None:
                logger.info("Compacting the files of %s", table.full_name)
                TableMaintenance(Executors(warehouse).spark, warehouse, table, False).compact(kept_since)


def _forget(warehouse: Warehouse, sink: str) -> None:
    if sink not in warehouse.state.sink_offsets.all():
        known = (
            f"\n{id_} is {delivery.destination}" for id_, delivery in offsets.to_topics(warehouse).items()
        )
        raise InputError(f"the warehouse has no offset of a sink {sink}{''.join(known)}")
    warehouse.state.sink_offsets.forget(sink)


@contextmanager
def alone(warehouse: Warehouse, dry_run: bool) -> Iterator[None]:
    """Hold the lock, at a moment when no scheduled run is between its stages."""
    awaited = None
    while True:
        with warehouse.locked():
            if dry_run or not (in_flight := warehouse.state.runs.in_flight()):
                yield
                return
        if awaited != in_flight[0].id:
            awaited = in_flight[0].id
            logger.info("Waiting for run %d, which Airflow has under way", awaited)
        time.sleep(2)


@dataclass
class _Maintenance:
    warehouse: Warehouse
    executors: Executors
    dry_run: bool
    now: int

    def table(self, table: Table) -> TableUpkeep:
        upkeep = self._upkeep(table)
        self._purge(table)  # After retention, which may have compacted a condition that was in the way.
        return upkeep

    def _purge(self, table: Table) -> None:
        warehouse = self.warehouse
        stored = warehouse.state.published().stored(table)
        options = warehouse.settings.table_options(table.full_name, stored.options)
        refused = refusal(warehouse, table, stored)
        columns = ColumnPurge.due(
            MutationScan(warehouse, table, stored), stored.options if refused else options
        )
        if columns or stored.needs_purge:
            verb = "would purge" if self.dry_run else "purging"
            logger.info("%s: %s its files of %s", table.full_name, verb, columns or "deleted rows")
            if not self.dry_run:
                from cdclog.maintenance.purge import purge

                remember_retention(warehouse)
                if columns:
                    ask_for_redaction(warehouse)
                purge(self.executors, table, columns)
        if refused:
            raise InputError(str(refused).removeprefix(f"{table.full_name}: "))

    def _upkeep(self, table: Table) -> TableUpkeep:
        stored = self.warehouse.state.published().stored(table)
        options = self.warehouse.settings.table_options(table.full_name, stored.options)
        retention, last_run = log_retention(table, options), None
        cutoff = self.now - retention
        if (
            retention < times.FOREVER
            and stored.writes
            and (due := self.warehouse.state.runs.last_published(by=cutoff))
        ):
            last_run = last_compactable_run(MutationScan(self.warehouse, table, stored), due)
        history_retention = options.history_retention if stored.history else None
        is_due = last_run is not None or history_retention is not None
        # A log that awaits a restatement is left to the next run first.
        if stored.restate_from is not None or not (is_due or stored.needs_maintenance):
            return TableUpkeep()
        from cdclog.maintenance.table import TableMaintenance

        logger.info("%s %s", "Examining" if self.dry_run else "Maintaining", table.full_name)
        maintenance = TableMaintenance(self.executors.spark, self.warehouse, table, self.dry_run)
        expired = 0 if last_run is None else maintenance.apply_retention(last_run, cutoff)
        if last_run is not None and stored.reverted and stored.reverted.rows:
            maintenance.expire_reverted(last_run, cutoff)
        versions = (
            0 if history_retention is None else maintenance.expire_versions(self.now - history_retention)
        )
        upkeep = TableUpkeep(expired, *maintenance.compact(), versions)
        if not self.dry_run and (expired or versions or stored.needs_maintenance):
            maintenance.remove_orphans()
        return upkeep


def log_retention(table: Table, options: TableOptions) -> int:
    """In microseconds, or FOREVER."""
    if options.retention is not None:
        return options.retention
    return (table.log_version.cdc.ttl if table.log_version else 0) * times.SECOND or times.FOREVER


def _remove_retired(executors: Executors, identifiers: tuple[str, ...]) -> None:
    from cdclog.iceberg.table import IcebergTable

    warehouse = executors.warehouse
    for table in (IcebergTable(executors.spark.session, identifier) for identifier in identifiers):
        if folder := table.folder_in(warehouse.storage):
            remove_folder(f"{warehouse.storage}/{folder}")
        table.unregister()
    warehouse.state.publish(replace(warehouse.state.published(), retired=()))


def remove_leftovers(executors: Executors, is_current: bool = True) -> None:
    """The files of failed runs and of retired tables, and old checkpoints and pending rows."""
    warehouse = executors.warehouse
    for id_ in abandoned_runs(warehouse):
        clean_up(RunContext(warehouse, id_))
    if retired := warehouse.state.published().retired:
        _remove_retired(executors, retired)
    for started in filter(str.isdecimal, names_in(warehouse.audit_staging)):
        if int(started) < times.now() - _LONGEST_AUDIT:
            remove_folder(f"{warehouse.audit_staging}/{started}")
    if is_current:
        remove_old_checkpoints(warehouse)
    # Each run that changes a table's pending rows writes them anew.
    found = names_in(warehouse.pending) if is_current else []
    tables = warehouse.state.published().tables
    wanted = {stored.pending.folder for stored in tables.values() if stored.pending}
    warehouse.state.require_unchanged()
    for name in set(found) - {folder.rpartition("/")[2] for folder in wanted}:
        remove_folder(f"{warehouse.pending}/{name}")


def last_compactable_run(history: MutationScan, due: int) -> int | None:
    """The last of the runs up to `due` that may be compacted: retention waits for the slowest reader."""
    last, state, name = due, history.warehouse.state, history.table.full_name

    def has_writes_after(run: int) -> bool:
        return any(history.scan(["run"], ("run", ">=", run + 1), ("run", "<", due + 1)))

    feed_since = state.published().feed_since.get(name, 0)
    for consumer, position in state.consumers.positions(name).items():
        # Such a run has written the rows of earlier runs again.
        awaits_restatement = position < history.stored.restated_run
        if position >= feed_since and (awaits_restatement or has_writes_after(position)):
            last = min(last, 0 if awaits_restatement else position)
            logger.warning(
                "some of the log of %s is kept past its retention, as the consumer %s has yet to read it: "
                "let it read on, or give it up with `cdclog expire --forget-consumer %s`",
                *(name, consumer, shlex.quote(consumer)),
            )
    for id_, delivery in offsets.to_topics(history.warehouse).items():
        if delivery.table_id != history.table.id:
            continue
        reached = delivery.reached
        # A TRUNCATE is sent as a delete of each row, so the rows must still be there.
        awaits_truncate = reached.view.epoch < history.table.current.epoch
        awaits_revert = 0 < reached.run < history.stored.reverted_run
        holds_all = awaits_truncate or awaits_revert or reached.is_overtaken(history, times.now())
        if holds_all or has_writes_after(reached.run):
            last = min(last, 0 if holds_all else reached.run)
            logger.warning(
                "some of the log of %s is kept past its retention, as %s has not been sent it: "
                "export to that topic, or give it up with `cdclog expire --forget-sink %s`",
                *(history.table.full_name, delivery.destination, id_),
            )
    return last or None
