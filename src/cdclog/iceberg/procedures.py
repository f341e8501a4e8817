"""Iceberg's maintenance procedures."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import functions as F

from cdclog.iceberg.identifiers import CATALOG, quoted
from cdclog.iceberg.table import FILE_BYTES, IcebergTable


def compact(table: IcebergTable, order: Sequence[str]) -> int:
    """Rewrite small files and those with deleted rows. Returns how many files were replaced."""
    options = "map('min-input-files', '2', 'delete-file-threshold', '1', 'remove-dangling-deletes', 'true')"
    sort_order = _literal(", ".join(map(quoted, order)))
    arguments = f"strategy => 'sort', sort_order => {sort_order}, options => {options}"
    return int(_call(table, "rewrite_data_files", arguments)[0][0])


def small_files(table: IcebergTable) -> int:
    """About how many files `compact` would replace."""
    files = table.spark.table(f"{table.name}.data_files")
    count = files.where(F.col("file_size_in_bytes") < FILE_BYTES * 3 // 4).count()
    return count if count > 1 else 0


def snapshot_times(table: IcebergTable) -> list[int]:
    """When each snapshot was made, in milliseconds, oldest first."""
    return sorted(snapshot.timestampMillis() for snapshot in table.load().snapshots().iterator())


def expire_snapshots(table: IcebergTable, before_millis: int) -> None:
    _call(
        table, "expire_snapshots", f"older_than => timestamp_millis({before_millis}), stream_results => true"
    )
    # By default this spares files under three days old, which a run could be about to commit.
    _call(table, "remove_orphan_files", "stream_results => true")


def _call(table: IcebergTable, procedure: str, arguments: str) -> list[Any]:
    sql = f"CALL {CATALOG}.system.{procedure}(table => {_literal(table.name)}, {arguments})"
    return table.spark.sql(sql).take(1)


def _literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
