"""Iceberg tables, through Spark."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, StructField, StructType

from cdclog.store.names import CATALOG, quoted
from cdclog.store.warehouse import Pin

RUN_PROPERTY = "cdclog.run"

_BRANCH = "cdclog_publishing"
_FILE_BYTES = 64 * 2**20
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
class IcebergTable:
    spark: SparkSession
    identifier: str  # quoted, without the catalog

    @property
    def name(self) -> str:
        return f"{CATALOG}.{self.identifier}"

    def _java(self) -> Any:
        """Iceberg's own table object, for what its SQL cannot say, or can only with a Spark job."""
        jvm: Any = self.spark._jvm
        sessions = jvm.org.apache.spark.sql.SparkSession
        # Iceberg looks the catalog up in the thread's active session, whichever one it is given.
        active = sessions.getActiveSession()
        sessions.setActiveSession(self.spark._jsparkSession)
        try:
            return jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(
                self.spark._jsparkSession, self.name
            )
        finally:
            sessions.setActiveSession(active.get() if active.isDefined() else None)

    def exists(self) -> bool:
        return self.spark.catalog.tableExists(self.name)

    def read(self) -> DataFrame:
        return self.spark.table(self.name)

    def summary(self) -> dict[str, str]:
        snapshot = self._java().currentSnapshot()
        return dict(snapshot.summary()) if snapshot else {}

    def pin(self) -> Pin:
        summary = self.summary()
        rows = int(summary.get("total-records", 0)) - int(summary.get("total-position-deletes", 0))
        return Pin(self.identifier, self._java().operations().current().metadataFileLocation(), rows)

    def commit(
        self,
        rows: DataFrame,
        run: int,
        location: str,
        replace_all: bool = False,
        retracted: DataFrame | None = None,
    ) -> None:
        """Make a run's change visible in one step, unless an earlier attempt already has.

        `retracted` has some of the table's columns; rows equal to one of its own in those are removed.
        """

        def writer(name: str) -> Any:
            return rows.writeTo(name).option(f"snapshot-property.{RUN_PROPERTY}", str(run))

        if not self.exists():
            creation = writer(self.name).using("iceberg").tableProperty("location", location)
            for key, value in _PROPERTIES.items():
                creation = creation.tableProperty(key, value)
            creation.create()
            return
        if self.summary().get(RUN_PROPERTY) != str(run):
            self._evolve(rows.schema)
            if replace_all:
                writer(self.name).overwrite(F.lit(True))
            elif retracted is None:
                writer(self.name).append()
            else:
                self.spark.sql(f"ALTER TABLE {self.name} CREATE OR REPLACE BRANCH {_BRANCH}")
                self.delete(retracted, f"{self.name}.branch_{_BRANCH}")
                writer(f"{self.name}.branch_{_BRANCH}").append()
                self._java().manageSnapshots().fastForwardBranch("main", _BRANCH).commit()
        if retracted is not None:
            self.spark.sql(f"ALTER TABLE {self.name} DROP BRANCH IF EXISTS {_BRANCH}")

    def delete(self, keys: DataFrame, target: str | None = None) -> None:
        matches = " AND ".join(f"stored.{quoted(name)} = doomed.{quoted(name)}" for name in keys.columns)
        self.spark.sql(
            f"MERGE INTO {target or self.name} stored USING {{keys}} doomed "
            f"ON {matches} WHEN MATCHED THEN DELETE",
            keys=keys,
        )

    def _evolve(self, wanted: StructType) -> None:
        """Columns with the same name but another comment are different columns."""
        stored = {(field.name, _comment(field)): field for field in self.read().schema}
        keys = [(field.name, _comment(field)) for field in wanted]
        changes = [f"DROP COLUMN {quoted(name)}" for name, comment in stored if (name, comment) not in keys]
        for number, (key, field) in enumerate(zip(keys, wanted, strict=True)):
            if key in stored:
                changes += _nested_changes(quoted(field.name), stored[key].dataType, field.dataType)
            else:
                comment = f" COMMENT {_literal(key[1])}" if key[1] else ""
                after = quoted(wanted[number - 1].name)
                changes.append(
                    f"ADD COLUMN {quoted(field.name)} {_ddl(field.dataType)}{comment} AFTER {after}"
                )
        for change in changes:
            self.spark.sql(f"ALTER TABLE {self.name} {change}")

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


def _comment(field: StructField) -> str:
    return str(field.metadata.get("comment", ""))


def _literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _ddl(type_: DataType) -> str:
    match type_:
        case StructType():
            return f"struct<{', '.join(f'{quoted(field.name)}: {_ddl(field.dataType)}' for field in type_)}>"
        case ArrayType():
            return f"array<{_ddl(type_.elementType)}>"
        case MapType():
            return f"map<{_ddl(type_.keyType)}, {_ddl(type_.valueType)}>"
    return type_.simpleString()


def _nested_changes(path: str, old: DataType, new: DataType) -> Iterator[str]:
    """User types gain fields at the end and have them renamed; fields never move."""
    if isinstance(old, ArrayType) and isinstance(new, ArrayType):
        yield from _nested_changes(f"{path}.element", old.elementType, new.elementType)
    elif isinstance(old, MapType) and isinstance(new, MapType):
        yield from _nested_changes(f"{path}.value", old.valueType, new.valueType)
    elif isinstance(old, StructType) and isinstance(new, StructType):
        pairs = list(zip(old, new, strict=False))
        renamed = [
            (was.name, f"cdc$renaming_{n}", now.name)
            for n, (was, now) in enumerate(pairs)
            if was.name != now.name
        ]
        # By way of a spare name, as two fields may have swapped theirs.
        yield from (
            f"RENAME COLUMN {path}.{quoted(was)} TO {quoted(spare)}"
            for was, spare, _ in renamed
            if was != spare
        )
        yield from (f"RENAME COLUMN {path}.{quoted(spare)} TO {quoted(now)}" for _, spare, now in renamed)
        for was, now in pairs:
            yield from _nested_changes(f"{path}.{quoted(now.name)}", was.dataType, now.dataType)
        yield from (
            f"ADD COLUMN {path}.{quoted(field.name)} {_ddl(field.dataType)}"
            for field in new.fields[len(old) :]
        )
