"""Adds a run's checked files to Iceberg, where they already lie. Each step may be repeated without harm."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from cdclog.cql.schema.model import Table
from cdclog.execution.spark_session import concurrently
from cdclog.iceberg.data_files import log_fields, writes_fields
from cdclog.iceberg.identifiers import log_identifier, writes_identifier
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.table import NONCE_PROPERTY, RUN_PROPERTY, Change, IcebergTable, Parent
from cdclog.pipeline.context import Checked, RunContext
from cdclog.pipeline.position_deletes import by_location


@dataclass(frozen=True)
class _TableCommit:
    table: IcebergTable
    change: Change
    parent: Parent
    location: str  # if it is yet to be made

    def commit(self) -> SnapshotRef:
        return self.table.commit(self.change, self.parent, self.location)


class Commit:
    """`renames` retires the logs that the run drops."""

    def __init__(
        self, run: RunContext, checked: Checked, tables: list[Table], renames: dict[SnapshotRef, str]
    ) -> None:
        self._run, self._checked, self._renames = run, checked, renames
        self._summary = {RUN_PROPERTY: str(run.id), NONCE_PROPERTY: run.plan.nonce}
        self._targets = [(self._writes(table), self._log(table)) for table in tables]

    def require_parents(self) -> None:
        """Each commit asserts its parent too. This refuses before the run has decided anything."""
        freed = {pin.identifier for pin in self._renames}
        for target in self._all():
            if target.table.identifier not in freed:
                target.table.require(target.parent)

    def apply(self) -> list[tuple[SnapshotRef | None, SnapshotRef | None]]:
        """Returns where each table's writes and its log now stand."""
        spark, storage = self._run.spark, self._run.warehouse.storage
        retired = {pin: IcebergTable(spark, name) for pin, name in self._renames.items()}
        new = [*retired.values(), *(target.table for target in self._all() if not target.parent.pin)]
        for table in {table.identifier.partition(".")[0]: table for table in new}.values():
            table.create_namespace()
        for pin, name in retired.items():
            # After an earlier attempt, another table may have taken the old name.
            if (table := IcebergTable(spark, pin.identifier)).folder_in(storage) == pin.folder:
                table.rename(name)

        def commit(
            pair: tuple[_TableCommit | None, _TableCommit | None],
        ) -> tuple[SnapshotRef | None, SnapshotRef | None]:
            writes, log = pair
            return writes.commit() if writes else None, log.commit() if log else None

        return concurrently(spark, commit, self._targets)

    def _all(self) -> Iterator[_TableCommit]:
        return (target for pair in self._targets for target in pair if target)

    def _writes(self, table: Table) -> _TableCommit | None:
        stored, intake = self._run.base.stored(table), self._checked.intake.tables.get(table.id)
        if not (intake or stored.writes):
            return None
        files = [file.location for file in intake.files] if intake else []
        change = Change(writes_fields(table, stored), files, summary=self._summary)
        folder = self._run.plan.folders[table.id].writes
        return self._target(table, writes_identifier(table), stored.writes, change, folder)

    def _log(self, table: Table) -> _TableCommit | None:
        if not table.log_version:
            return None
        stored = self._run.base.stored(table)
        logs = [e.logs[table.id] for e in self._checked.emitted.values() if table.id in e.logs]
        change = Change(
            log_fields(table, stored),
            [file.location for log in logs for file in log.rows],
            by_location(entry for log in logs for entry in log.deletes),
            self._run.restarts_log(table),
            self._summary,
        )
        return self._target(
            table, log_identifier(table), stored.log, change, self._run.plan.folders[table.id].log
        )

    def _target(
        self, table: Table, identifier: str, pin: SnapshotRef | None, change: Change, folder: str
    ) -> _TableCommit:
        run, warehouse = self._run, self._run.warehouse
        parent = Parent(warehouse.identity.id, pin, run.base.stored(table).in_upkeep)
        return _TableCommit(
            IcebergTable(run.spark, identifier), change, parent, f"{warehouse.storage}/{folder}"
        )
