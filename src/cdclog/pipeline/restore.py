"""Makes the catalog agree with what the state store says is published."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from pyspark.sql import SparkSession

from cdclog.errors import DivergedError
from cdclog.filesystem import from_spark, names_in, size_of
from cdclog.iceberg.identifiers import PROBE_TABLE
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.scan import open_table
from cdclog.iceberg.table import IcebergTable, Parent, catalog_tables
from cdclog.pipeline.outputs import outputs_of
from cdclog.state_store.published import Published, TableState
from cdclog.warehouse import Warehouse


@dataclass
class Restored:
    published: Published  # for the caller to publish
    restored: list[str] = field(default_factory=list)  # Iceberg tables
    lost_outputs: list[SnapshotRef] = field(default_factory=list)  # which the next run computes again
    lost_pending: list[str] = field(default_factory=list)  # CQL tables
    failures: list[str] = field(default_factory=list)


def restore_tables(spark: SparkSession, warehouse: Warehouse, planned: Iterable[str] = ()) -> Restored:
    """No file is removed, so nothing that this does is beyond repair. `planned` are a failed run's tables."""
    result = Restored(published := warehouse.state.published())
    wanted = {PROBE_TABLE, *published.retired, *(ref.identifier for ref in published.refs)}
    for stray in catalog_tables(spark, {*published.schema.tables, *planned}):
        if stray.identifier not in wanted and stray.is_debris(warehouse.storage):
            warehouse.state.require_unchanged()
            stray.unregister()
            result.restored.append(stray.identifier)
    for name, table in sorted(published.schema.tables.items()):
        try:
            stored = _restore_table(spark, warehouse, name, published.stored(table), result)
        except DivergedError as error:
            result.failures.append(str(error))
        else:
            result.published = result.published.with_stored(table, stored)
    result.published = result.published.after_repair(published, warehouse.state.runs.last_published())
    return result


def _restore_table(
    spark: SparkSession, warehouse: Warehouse, name: str, stored: TableState, result: Restored
) -> TableState:
    outputs = {}
    for output, ref in outputs_of(stored):
        if restored := _restore(spark, warehouse, ref, result):
            outputs[output.name] = restored
        elif output.is_derived:
            IcebergTable(spark, ref.identifier).unregister()
            result.lost_outputs.append(ref)
        else:
            raise DivergedError(
                f"files of the stored writes of {name} are gone from {warehouse.storage}/{ref.folder}: "
                f"restore them from a backup, or start the table again with a file that says "
                f"DROP TABLE {name};"
            )
    if stored.pending and not names_in(stored.pending.folder):
        result.lost_pending.append(name)
        stored = replace(stored, pending=None)
    return stored.with_outputs(outputs)


def _restore(
    spark: SparkSession, warehouse: Warehouse, ref: SnapshotRef, result: Restored
) -> SnapshotRef | None:
    """None if its rows are no longer all there."""
    table = IcebergTable(spark, ref.identifier)
    if table.load() and not table.folder_in(warehouse.storage):
        raise DivergedError(
            f"the Iceberg table {ref.identifier} is not this warehouse's: rename it with Iceberg's tools, "
            "or give this warehouse another [catalog], and run `cdclog repair` again"
        )
    if not _is_whole(ref, warehouse):
        is_compacted = table.is_only_compacted(ref) and _is_whole(table.ref(), warehouse)
        return table.ref() if is_compacted else None
    try:
        table.require(Parent(warehouse.identity.id, ref))
    except DivergedError:
        result.restored.append(ref.identifier)
        return table.restore(ref, warehouse.identity.id, warehouse.state.require_unchanged)
    return ref


def _is_whole(ref: SnapshotRef, warehouse: Warehouse) -> bool:
    try:
        tasks = list(open_table(ref, warehouse.settings.catalog).scan().plan_files())
    except FileNotFoundError:
        return False
    files = (file for task in tasks for file in (task.file, *task.delete_files))
    return all(size_of(from_spark(file.file_path)) == file.file_size_in_bytes for file in files)
