"""Iceberg tables, through Spark. Each change is one compare-and-swap on the table's metadata."""

from __future__ import annotations

import json
from collections.abc import Callable, Container, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame, SparkSession

from cdclog import py4j_bridge
from cdclog.cql.schema.model import LOG_SUFFIX
from cdclog.errors import DivergedError
from cdclog.filesystem import for_spark, from_spark, is_same_place
from cdclog.iceberg.catalog import attempting, unusable
from cdclog.iceberg.field_ids import Numbered
from cdclog.iceberg.identifiers import CATALOG, CATALOG_CONF, HISTORY_SUFFIX, PRIVATE_NAMESPACE, quoted
from cdclog.iceberg.manifests import Change, DeleteFile, SortOrder
from cdclog.iceberg.refs import SnapshotRef

WAREHOUSE_PROPERTY = "cdclog.warehouse"  # of a table
RUN_PROPERTY, NONCE_PROPERTY = "cdclog.run", "cdclog.nonce"  # of a snapshot
FILE_BYTES_PROPERTY = "write.target-file-size-bytes"

_SUFFIXES = (LOG_SUFFIX, HISTORY_SUFFIX)
_FORMAT_1_BRANCH = "cdclog_publishing"
# The least that a file weighs when a scan is divided. Each run leaves a small file, and Iceberg's 4 MB would
# start a task for every four of them, which costs far more in Python than reading them does.
_FILE_OPEN_BYTES = 512 * 2**10
_PROPERTIES = {
    "format-version": "2",
    # Rows arrive in the order that they should be stored in.
    "write.distribution-mode": "none",
    FILE_BYTES_PROPERTY: str(64 * 2**20),
    # Every run adds a manifest or two, and every plan reads them all.
    "commit.manifest.min-count-to-merge": "8",
    "write.metadata.delete-after-commit.enabled": "true",
}


@dataclass(frozen=True)
class Parent:
    """What a table must be for a warehouse to write to it."""

    warehouse: str  # its id
    ref: SnapshotRef | None  # None if there must be no table yet
    in_maintenance: bool = False  # so that the snapshots of an interrupted `expire` may follow, to be undone


@dataclass(frozen=True)
class IcebergTable:
    spark: SparkSession
    identifier: str  # quoted, without the catalog

    @property
    def name(self) -> str:
        return f"{CATALOG}.{self.identifier}"

    @cached_property
    def _api(self) -> Any:
        """Iceberg's Java API, for what its SQL cannot say, or can only with a Spark job."""
        return py4j_bridge.jvm(self.spark).org.apache.iceberg

    def attempting(self, action: str) -> AbstractContextManager[None]:
        return attempting(action, lambda: catalog_properties(self.spark))

    @cached_property
    def _address(self) -> tuple[Any, Any]:
        """Iceberg's own catalog object, and the table's identifier in it."""
        # Iceberg looks the catalog up in the thread's active session, whichever one it is given.
        with self.attempting("open the catalog"), py4j_bridge.active_session(self.spark) as session:
            # On its own first, as Iceberg takes a catalog that fails to start for a namespace.
            catalog = py4j_bridge.catalog_manager(self.spark).catalog(CATALOG).icebergCatalog()
            util = self._api.spark.Spark3Util
            identifier = util.catalogAndIdentifier(session, self.name).identifier()
            return catalog, util.identifierToTableIdentifier(identifier)

    def load(self, strict: bool = False) -> Any:
        """The Java table, or None. An entry whose metadata file is gone counts as none, unless `strict`."""
        catalog, identifier = self._address
        try:
            return catalog.loadTable(identifier)
        except Py4JJavaError as error:
            kind = error.java_exception.getClass().getSimpleName()
            if kind == "NotFoundException" and strict:
                raise self._diverged("has had its files removed") from None
            if kind in ("NoSuchTableException", "NotFoundException"):
                return None
            raise

    def folder_in(self, storage: str) -> str | None:
        """Relative to the storage, if the table lies there."""
        location = for_spark(from_spark(table.location())) if (table := self.load()) else ""
        folder = location.removeprefix(f"{for_spark(storage)}/")
        return folder if folder.startswith("tables/") else None

    def is_debris(self, *storages: str) -> bool:
        """Whether the table lies in one of these storages, or nowhere."""
        return not self.load() or any(map(self.folder_in, storages))

    def create_namespace(self) -> None:
        catalog, identifier = self._address
        with self.attempting(f"create the namespace {identifier.namespace()} in the catalog"):
            if not catalog.namespaceExists(identifier.namespace()):
                catalog.createNamespace(identifier.namespace())

    def read(self, ref: SnapshotRef | None = None) -> DataFrame:
        """A published snapshot stays the same, whatever is committed meanwhile."""
        reader = self.spark.read.option("file-open-cost", _FILE_OPEN_BYTES)
        if ref:
            if not (table := self.load()) or not table.snapshot(snapshot := self._snapshot_of(ref, table)):
                raise self._diverged("has been altered or dropped")
            reader = reader.option("versionAsOf", snapshot)
        return reader.table(self.name)

    def ref(self) -> SnapshotRef:
        return self._ref(self.load().operations().current())

    def _ref(self, metadata: Any) -> SnapshotRef:
        snapshot = metadata.currentSnapshot()
        summary = snapshot.summary() if snapshot else {}
        rows = int(summary.get("total-records") or 0) - int(summary.get("total-position-deletes") or 0)
        schema = json.loads(self._api.SchemaParser.toJson(metadata.schema()))
        fields = json.dumps({"type": "struct", "fields": schema["fields"]})
        ids = metadata.lastColumnId(), snapshot.snapshotId() if snapshot else None
        return SnapshotRef(self.identifier, metadata.metadataFileLocation(), rows, fields, *ids)

    def _snapshot_of(self, ref: SnapshotRef, table: Any) -> int:
        parse = self._api.TableMetadataParser.read
        return ref.snapshot or int(parse(table.io(), ref.metadata).currentSnapshot().snapshotId())

    def require(self, parent: Parent) -> None:
        self._require(self.load(strict=True), parent)

    def _require(self, table: Any, parent: Parent, coming: Numbered | None = None) -> None:
        """An earlier attempt may have left the columns that are `coming`, or only their ids."""
        if not (ref := parent.ref):
            if table:
                raise self._diverged("already exists, and was made")
            return
        if not table:
            raise self._diverged("has been altered or dropped")
        metadata = table.operations().current()
        if metadata.property(WAREHOUSE_PROPERTY, parent.warehouse) != parent.warehouse:
            raise self._diverged("has been taken over")
        found, wanted = self._ref(metadata), self._snapshot_of(ref, table)
        has_columns = found.schema == ref.schema or parent.in_maintenance
        has_columns |= bool(coming and found.has_fields(coming.iceberg))
        if not has_columns or found.last_column_id > (coming.last_id if coming else ref.last_column_id):
            raise self._diverged("has been altered or dropped")
        self._require_descent(
            metadata, wanted, lambda s: parent.in_maintenance and not s.summary().containsKey(RUN_PROPERTY)
        )

    def _require_descent(self, metadata: Any, ancestor: int, may_follow: Callable[[Any], bool]) -> None:
        snapshot = metadata.currentSnapshot()
        while snapshot and snapshot.snapshotId() != ancestor:
            is_allowed = snapshot.parentId() and may_follow(snapshot)
            snapshot = metadata.snapshot(snapshot.parentId()) if is_allowed else None
        if not snapshot:
            raise self._diverged("has been rolled back or written to")

    def maintained(self, ref: SnapshotRef, nonce: str | None = None) -> SnapshotRef:
        """Where the table stands, if it has only been compacted since `ref`, or changed with the nonce.

        Any other snapshot may be that of a process which has lost its lock, and must not be published.
        """

        def is_own(snapshot: Any) -> bool:
            if nonce:
                return bool(snapshot.summary().get(NONCE_PROPERTY) == nonce)
            return bool(snapshot.operation() == "replace")

        metadata = (table := self.load(strict=True)).operations().current()
        self._require_descent(metadata, self._snapshot_of(ref, table), is_own)
        if nonce and not is_own(metadata.currentSnapshot()):
            raise self._diverged("has been rolled back")
        return self._ref(metadata)

    def _diverged(self, problem: str) -> DivergedError:
        return DivergedError(
            f"the Iceberg table {self.identifier} {problem} by something other than this warehouse: "
            "run `cdclog repair` to put the tables back as they were published"
        )

    def commit(self, change: Change, parent: Parent, location: str) -> SnapshotRef:
        """Make the change visible in one step, on top of the parent, unless an earlier attempt has."""
        table, schema = self.load(strict=True), self._api.SchemaParser.fromJson(change.fields.iceberg)
        if table and change.summary and (snapshot := table.currentSnapshot()):
            summary = snapshot.summary()
            if all(summary.getOrDefault(key, "") == value for key, value in change.summary.items()):
                return self._ref(table.operations().current())
        if not (table and parent.ref):
            self._require(table, parent)
            creation = self._creation(schema, parent.warehouse, location)
            self._apply(creation.table(), change)
            creation.commitTransaction()
            return self.ref()
        transaction, operations = table.newTransaction(), table.operations()
        self._require(transaction.table(), parent, change.fields)
        base = transaction.startMetadata()
        snapshot = self._snapshot_of(parent.ref, table)
        start = self._reset(base, snapshot, schema, change.fields.last_id, parent.warehouse)
        transaction.table().operations().commit(base, start)
        self._apply(transaction.table(), change)
        # The transaction's own commit would carry the change over to a newer parent.
        operations.commit(base, transaction.currentMetadata())
        return self._ref(operations.current())

    def require_creatable(self, fields: Numbered, warehouse: str, location: str) -> None:
        """Stages the table's creation and drops it, as a catalog may refuse some names or namespaces."""
        with self.attempting(f"create {self.identifier} in the catalog"):
            self._creation(self._api.SchemaParser.fromJson(fields.iceberg), warehouse, location)

    def _creation(self, schema: Any, warehouse: str, location: str) -> Any:
        """A transaction that makes the table just as its files, which are written already, expect it."""
        catalog, identifier = self._address
        builder = catalog.buildTable(identifier, schema).withLocation(for_spark(location))
        creation = builder.withProperties(_PROPERTIES | {WAREHOUSE_PROPERTY: warehouse}).createTransaction()
        metadata = creation.currentMetadata()
        for what, is_kept in {
            "field ids": metadata.schema().sameSchema(schema),
            "location": is_same_place(from_spark(metadata.location()), location),
            "format version": metadata.formatVersion() == 2,
        }.items():
            if not is_kept:
                raise unusable(f"does not give a new table the {what} that it is asked to")
        return creation

    def _reset(self, base: Any, snapshot: int, schema: Any, last_id: int, warehouse: str) -> Any:
        """Metadata with this snapshot and these columns. A column's id is never given out again."""
        builder = self._api.TableMetadata.buildFrom(base).setBranchSnapshot(snapshot, "main")
        builder.setCurrentSchema(schema, max(last_id, base.lastColumnId()))
        return builder.removeRef(_FORMAT_1_BRANCH).setProperties({WAREHOUSE_PROPERTY: warehouse}).build()

    def _apply(self, table: Any, change: Change) -> None:
        if change.order:  # First, as a wide table keeps the bounds only of its first and its sorted columns.
            self._declare(table, change.order)
        files = [file.location for file in change.files]
        deletes = {entry.file.location: entry.data_file for entry in change.deletes}
        self._add(table, files, deletes, change.replace_all, change.summary)

    def declare(self, order: SortOrder) -> None:
        self._declare(self.load(), order)

    def _declare(self, table: Any, order: SortOrder) -> None:
        terms, update = self._api.expressions.Expressions, table.replaceSortOrder()
        days = [terms.day(order.day_of)] if order.day_of else []
        for term in (*days, *map(terms.ref, order.columns)):
            update.asc(term, self._api.NullOrder.NULLS_FIRST)
        update.commit()

    def _add(
        self,
        table: Any,
        files: Sequence[str],
        deletes: Mapping[str, str | None],
        replace_all: bool = False,
        summary: Mapping[str, str] | None = None,
    ) -> None:
        api = self._api
        if replace_all:
            update = table.newOverwrite().overwriteByRowFilter(api.expressions.Expressions.alwaysTrue())
            add = update.addFile
        elif deletes:
            update = table.newRowDelta()
            add = update.addRows
        else:
            update = table.newAppend()
            add = update.appendFile

        for location in files:
            add(self._data_file(table, location).build())
        for location, data_file in deletes.items():
            update.addDeletes(self._delete_file(table, location, data_file))
        for key, value in (summary or {}).items():
            update.set(key, value)
        update.commit()

    def _data_file(self, table: Any, location: str) -> Any:
        api = self._api
        return self._measured(
            table, api.DataFiles.builder(table.spec()), location, api.MetricsConfig.forTable(table)
        )

    def _delete_file(self, table: Any, location: str, data_file: str | None) -> Any:
        builder = self._api.FileMetadata.deleteFileBuilder(table.spec()).ofPositionDeletes()
        builder = self._measured(table, builder, location, self._api.MetricsConfig.forPositionDelete())
        return builder.withReferencedDataFile(data_file).build()

    def _measured(self, table: Any, builder: Any, location: str, wanted: Any) -> Any:
        file = table.io().newInputFile(for_spark(location))
        return builder.withInputFile(file).withMetrics(
            self._api.parquet.ParquetUtil.fileMetrics(file, wanted)
        )

    def replace_files(self, ref: SnapshotRef, old: Set[str], new: Sequence[str]) -> None:
        """With files in the table's sort order, which hold the rows that the old ones had left at `ref`."""
        table = self.load()
        snapshot = self._snapshot_of(ref, table)
        update = table.newRewrite().validateFromSnapshot(snapshot)
        applied, still_needed = (self._api.util.DeleteFileSet.create() for _ in range(2))
        for task in _each(table.newScan().useSnapshot(snapshot).planFiles()):
            if is_replaced := (file := task.file()).location() in old:
                update.deleteFile(file)
            (applied if is_replaced else still_needed).addAll(task.deletes())
        applied.removeAll(still_needed)
        for file in applied.toArray():
            update.deleteFile(file)
        for location in new:
            update.addFile(self._data_file(table, location).withSortOrder(table.sortOrder()).build())
        update.commit()

    def replace_deletes(self, ref: SnapshotRef, new: Sequence[DeleteFile]) -> None:
        """All that it has at `ref`, with others that delete the same rows."""
        table = self.load()
        update = table.newRewrite().validateFromSnapshot(snapshot := self._snapshot_of(ref, table))
        for file in self._delete_files(table, table.snapshot(snapshot)).values():
            update.deleteFile(file)
        for entry in new:
            update.addFile(self._delete_file(table, entry.file.location, entry.data_file))
        update.commit()

    def _delete_files(self, table: Any, snapshot: Any) -> dict[str, Any]:
        manifests, read = snapshot.deleteManifests(table.io()), self._api.ManifestFiles.readDeleteManifest
        return {f.location(): f for m in manifests for f in _each(read(m, table.io(), table.specs()))}

    def fill(self, files: Sequence[str], deletes: Mapping[str, str | None]) -> SnapshotRef:
        """The first snapshot of a table that was registered empty."""
        self._add(self.load(), files, deletes)
        return self.ref()

    def restore(self, ref: SnapshotRef, warehouse: str, fence: Callable[[], object]) -> SnapshotRef:
        """Make the published snapshot and columns current again. Their files must all be there.

        `fence` raises if another writer has taken over. It runs once the table is read, so that a newer
        publication fails either it or the commit.
        """
        table = self.load()
        if not (table and table.snapshot(self._snapshot_of(ref, table))):
            fence()
            self.register(ref.metadata)
            table = self.load()
        operations, schema = table.operations(), self._api.SchemaParser.fromJson(ref.schema)
        base, snapshot = operations.current(), self._snapshot_of(ref, table)
        fence()
        operations.commit(base, self._reset(base, snapshot, schema, ref.last_column_id, warehouse))
        return self._ref(operations.current())

    def remove_files(self, data_files: Set[str], nonce: str) -> None:
        """From the next snapshot on. None of them may have deletes."""
        if not data_files:
            return
        table = self.load()
        update = table.newDelete().validateFilesExist().set(NONCE_PROPERTY, nonce)
        for task in _each(table.newScan().planFiles()):
            if (file := task.file()).location() in data_files:
                # Never by its path: Py4J would choose a protected overload, which deletes the file itself.
                update.deleteFile(file)
        update.commit()

    def remove_dangling_deletes(self) -> None:
        """They would count as deleted rows. Iceberg's own option for this skips unpartitioned tables."""
        table = self.load()
        files = self._delete_files(table, table.currentSnapshot())
        for task in _each(table.newScan().planFiles()) if files else ():
            for file in task.deletes():
                files.pop(file.location(), None)
        if files:
            update = table.newRewrite()
            for file in files.values():
                update.deleteFile(file)
            update.commit()

    def rewrite_manifests(self) -> None:
        """A manifest goes on listing a file that was removed, with the bounds of its columns.

        Spark's procedure would leave a table with a single manifest as it is.
        """
        in_one_cluster = py4j_bridge.jvm(self.spark).com.google.common.base.Functions.constant("")
        self.load().rewriteManifests().clusterBy(in_one_cluster).commit()

    def is_only_compacted(self, ref: SnapshotRef) -> bool:
        """Whether another engine has rewritten the published rows into other files, as far as can be told."""
        if not ((table := self.load()) and (snapshot := table.currentSnapshot())):
            return False
        found = self._ref(table.operations().current())
        return snapshot.operation() == "replace" and (found.rows, found.schema) == (ref.rows, ref.schema)

    def register(self, metadata: str) -> None:
        """Point the catalog's entry at a metadata file."""
        catalog, identifier = self._address
        self.create_namespace()
        self.unregister()
        catalog.registerTable(identifier, metadata)

    def unregister(self) -> None:
        """Its files stay."""
        catalog, identifier = self._address
        catalog.dropTable(identifier, False)

    def rename(self, other: IcebergTable) -> None:
        catalog, identifier = self._address
        catalog.renameTable(identifier, other._address[1])


def _each(closeable: Any) -> Iterator[Any]:
    with closing(closeable):
        yield from closeable.iterator()


def catalog_properties(spark: SparkSession) -> dict[str, str]:
    prefix, conf = f"{CATALOG_CONF}.", spark.conf.getAll
    return {key.removeprefix(prefix): value for key, value in conf.items() if key.startswith(prefix)}


def catalog_tables(spark: SparkSession, known: Container[str] = ()) -> list[IcebergTable]:
    """Those whose names a warehouse could have given. `known` has the full names of its CQL tables."""
    catalog, _ = IcebergTable(spark, f"{PRIVATE_NAMESPACE}.any")._address
    found = []
    for namespace in catalog.listNamespaces():
        keyspace = namespace.level(0)
        for name in sorted(names := {identifier.name() for identifier in catalog.listTables(namespace)}):
            is_current = f"{keyspace}.{name}" in known or any(name + suffix in names for suffix in _SUFFIXES)
            if keyspace == PRIVATE_NAMESPACE:
                found.append(IcebergTable(spark, f"{keyspace}.{name}"))
            elif is_current or name.endswith(_SUFFIXES):
                found.append(IcebergTable(spark, f"{quoted(keyspace)}.{quoted(name)}"))
    return found
