"""Iceberg tables, through Spark."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from cdclog.errors import PlatformError
from cdclog.locations import files_in, from_spark, move_files
from cdclog.store.field_ids import Numbered
from cdclog.store.names import CATALOG, quoted
from cdclog.store.warehouse import Pin

RUN_PROPERTY = "cdclog.run"

_BRANCH = "cdclog_publishing"
_FILE_BYTES = 64 * 2**20
# The least that a file weighs when a scan is divided. Each run leaves a small file, and Iceberg's 4 MB would
# start a task for every four of them, which costs far more in Python than reading them does.
_FILE_OPEN_BYTES = 512 * 2**10
_PROPERTIES = {
    "format-version": "2",
    # Rows arrive in the order that they should be stored in.
    "write.distribution-mode": "none",
    "write.target-file-size-bytes": str(_FILE_BYTES),
    # A late write replaces a few rows of many files.
    "write.merge.mode": "merge-on-read",
    "write.metadata.delete-after-commit.enabled": "true",
}


@dataclass(frozen=True)
class Change:
    """What one run does to one table."""

    run: int
    fields: Numbered
    files: dict[str, str]  # where each is staged, by the name that it gets in the table
    replace_all: bool = False
    # Has some of the table's columns. Rows equal to one of its own in those are removed.
    retracted: DataFrame | None = None


@dataclass(frozen=True)
class IcebergTable:
    spark: SparkSession
    identifier: str  # quoted, without the catalog

    @property
    def name(self) -> str:
        return f"{CATALOG}.{self.identifier}"

    @property
    def _api(self) -> Any:
        """Iceberg's Java API, for what its SQL cannot say, or can only with a Spark job."""
        jvm: Any = self.spark._jvm
        return jvm.org.apache.iceberg

    @contextmanager
    def _in_session(self) -> Iterator[Any]:
        """Iceberg looks the catalog up in the thread's active session, whichever one it is given."""
        jvm: Any = self.spark._jvm
        sessions = jvm.org.apache.spark.sql.SparkSession
        active = sessions.getActiveSession()
        sessions.setActiveSession(self.spark._jsparkSession)
        try:
            yield self.spark._jsparkSession
        finally:
            sessions.setActiveSession(active.get() if active.isDefined() else None)

    @cached_property
    def _address(self) -> tuple[Any, Any]:
        """Iceberg's own catalog object, and the table's identifier in it."""
        with self._in_session() as session:
            util = self._api.spark.Spark3Util
            found = util.catalogAndIdentifier(session, self.name)
            return found.catalog().icebergCatalog(), util.identifierToTableIdentifier(found.identifier())

    def _java(self) -> Any:
        catalog, identifier = self._address
        return catalog.loadTable(identifier)

    def exists(self) -> bool:
        catalog, identifier = self._address
        return bool(catalog.tableExists(identifier))

    def create_namespace(self) -> None:
        catalog, identifier = self._address
        if not catalog.namespaceExists(identifier.namespace()):
            catalog.createNamespace(identifier.namespace())

    def read(self, snapshot: int | None = None) -> DataFrame:
        reader = self.spark.read.option("file-open-cost", _FILE_OPEN_BYTES)
        return (reader if snapshot is None else reader.option("versionAsOf", snapshot)).table(self.name)

    def pin(self) -> Pin:
        table = self._java()
        snapshot, metadata = table.currentSnapshot(), table.operations().current()
        summary = snapshot.summary() if snapshot else {}
        rows = int(summary.get("total-records") or 0) - int(summary.get("total-position-deletes") or 0)
        schema = json.loads(self._api.SchemaParser.toJson(table.schema()))
        fields = json.dumps({"type": "struct", "fields": schema["fields"]})
        return Pin(self.identifier, metadata.metadataFileLocation(), rows, fields, metadata.lastColumnId())

    def require(self, published: Pin | None) -> None:
        """Raises unless the table has the columns it was published with, or never was and is absent."""
        found = self.pin() if self.exists() else None
        if len({pin and (pin.schema, pin.last_column_id) for pin in (found, published)}) > 1:
            problem = "has been altered or dropped" if published else "already exists, and was made"
            raise PlatformError(
                f"the Iceberg table {self.identifier} {problem} by something other than this warehouse"
            )

    def commit(self, change: Change, location: str) -> None:
        """Make a run's change visible in one step, unless an earlier attempt already has."""
        schema = self._api.SchemaParser.fromJson(change.fields.iceberg)
        if not self.exists():
            catalog, identifier = self._address
            builder = catalog.buildTable(identifier, schema).withLocation(location)
            creation = builder.withProperties(_PROPERTIES).createTransaction()
            self._append(creation.table(), change, schema)
            creation.commitTransaction()
            return
        table = self._java()
        if not (snapshot := table.currentSnapshot()) or snapshot.summary().get(RUN_PROPERTY) != str(
            change.run
        ):
            self._evolve(table, schema, change.fields.last_id)
            if change.replace_all or change.retracted is None:
                self._append(table, change, schema)
            else:
                table.manageSnapshots().replaceBranch(_BRANCH, "main").commit()
                self.delete(change.retracted, f"{self.name}.branch_{_BRANCH}")
                table.refresh()
                self._append(table, change, schema, _BRANCH)
                table.manageSnapshots().fastForwardBranch("main", _BRANCH).removeBranch(_BRANCH).commit()

    def _evolve(self, table: Any, schema: Any, last_id: int) -> None:
        if not table.schema().sameSchema(schema):
            operations = table.operations()
            base = operations.current()
            builder = self._api.TableMetadata.buildFrom(base).setCurrentSchema(schema, last_id)
            operations.commit(base, builder.build())

    def _append(self, table: Any, change: Change, schema: Any, branch: str = "main") -> None:
        if not table.schema().sameSchema(schema):
            raise PlatformError(f"the catalog gave {self.identifier} other field ids than it was asked to")
        api, folder = self._api, f"{table.location()}/data/run-{change.run}"
        move_files({source: f"{from_spark(folder)}/{name}" for name, source in change.files.items()})
        update = table.newOverwrite() if change.replace_all else table.newAppend()
        if change.replace_all:
            update.overwriteByRowFilter(api.expressions.Expressions.alwaysTrue())
        measure, wanted = api.parquet.ParquetUtil.fileMetrics, api.MetricsConfig.forTable(table)
        # An earlier attempt may have moved some of them.
        for name in files_in(from_spark(folder)):
            file = table.io().newInputFile(f"{folder}/{name}")
            if (metrics := measure(file, wanted)).recordCount():
                entry = api.DataFiles.builder(table.spec()).withInputFile(file).withMetrics(metrics).build()
                (update.addFile if change.replace_all else update.appendFile)(entry)
        update.set(RUN_PROPERTY, str(change.run)).toBranch(branch).commit()

    def delete(self, keys: DataFrame, target: str | None = None) -> None:
        matches = " AND ".join(f"stored.{quoted(name)} = doomed.{quoted(name)}" for name in keys.columns)
        self.spark.sql(
            f"MERGE INTO {target or self.name} stored USING {{keys}} doomed "
            f"ON {matches} WHEN MATCHED THEN DELETE",
            keys=keys,
        )

    def rename(self, identifier: str) -> None:
        """Does nothing if an earlier attempt has, though another table may since have taken the old name."""
        if not IcebergTable(self.spark, identifier).exists():
            self.spark.sql(f"ALTER TABLE {self.name} RENAME TO {identifier}")

    def purge(self) -> None:
        self.spark.sql(f"DROP TABLE IF EXISTS {self.name} PURGE")

    def compact(self, order: list[str]) -> int:
        """Rewrite small files and those with deleted rows. Returns how many files were replaced."""
        options = (
            "map('min-input-files', '2', 'delete-file-threshold', '1', 'remove-dangling-deletes', 'true')"
        )
        sort_order = _literal(", ".join(map(quoted, order)))
        return int(
            self._call(
                "rewrite_data_files", f"strategy => 'sort', sort_order => {sort_order}, options => {options}"
            )[0][0]
        )

    def small_files(self) -> int:
        """About how many files `compact` would replace."""
        small = self.spark.table(f"{self.name}.data_files").where(
            F.col("file_size_in_bytes") < _FILE_BYTES * 3 // 4
        )
        return count if (count := small.count()) > 1 else 0

    def snapshot_times(self) -> list[int]:
        """When each snapshot was made, in milliseconds, oldest first."""
        snapshots = self._java().snapshots().iterator()
        return sorted(snapshot.timestampMillis() for snapshot in snapshots)

    def expire_snapshots(self, before_millis: int) -> None:
        self._call(
            "expire_snapshots", f"older_than => timestamp_millis({before_millis}), stream_results => true"
        )
        # By default this spares recent files, which a writer that we do not know of could be about to commit.
        self._call("remove_orphan_files", "stream_results => true")

    def _call(self, procedure: str, arguments: str) -> list[Any]:
        return self.spark.sql(
            f"CALL {CATALOG}.system.{procedure}(table => {_literal(self.name)}, {arguments})"
        ).take(1)


def _literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
